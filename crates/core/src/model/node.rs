use std::sync::Arc;

use super::{Meta, ResourceList, Taint, Text, names};

api_structs! {
    pub struct Node {
        pub metadata: Meta,
        pub spec: NodeSpec,
        pub status: NodeStatus,
    }

    pub struct NodeSpec {
        pub unschedulable: bool,
        pub taints: Vec<Taint>,
    }

    pub struct NodeStatus {
        pub capacity: ResourceList,
        pub allocatable: ResourceList,
        pub images: Vec<Arc<Image>>,
        pub node_info: NodeInfo,
    }

    pub struct Image {
        pub names: Vec<Text>,
        pub size_bytes: i64,
    }

    pub struct NodeInfo {
        pub kubelet_version: Text,
    }
}

impl Node {
    pub fn name(&self) -> &Text {
        &self.metadata.name
    }

    pub fn label(&self, key: &str) -> Option<&Text> {
        self.metadata.labels.get(key)
    }

    pub fn renamed(&self, name: &Text) -> Self {
        let mut node = self.clone();
        node.metadata.labels.insert(names::HOSTNAME, name.clone());
        node.metadata.name = name.clone();
        node
    }

    /// With the taint that the node controller keeps in step with the flag.
    pub fn set_cordon(&mut self, is_cordoned: bool) {
        self.spec.unschedulable = is_cordoned;
        self.spec.taints.retain(|taint| taint.key != names::UNSCHEDULABLE);
        self.spec.taints.extend(is_cordoned.then(Taint::cordon));
    }

    pub fn gpu_model(&self) -> Option<&Text> {
        names::GPU_MODEL_LABELS.iter().find_map(|key| self.label(key))
    }
}
