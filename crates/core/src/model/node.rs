//! The fields of a Node that placement reads.

use std::sync::Arc;

use super::{Condition, Meta, ResourceList, Taint, Text, names};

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
        /// Nodes that have the same image share one copy of its entry.
        pub images: Vec<Arc<Image>>,
        pub node_info: NodeInfo,
        pub declared_features: Vec<Text>,
        /// After decoding, only those that are true are left.
        pub conditions: Vec<Condition>,
    }

    /// Kubernetes' `ContainerImage`: an image that the node has pulled.
    pub struct Image {
        pub names: Vec<Text>,
        pub size_bytes: i64,
    }

    /// Kubernetes' `NodeSystemInfo`, which is not the scheduler's `NodeInfo`.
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

    pub fn has_condition(&self, kind: &str) -> bool {
        self.status.conditions.iter().any(|condition| condition.is_true(kind))
    }

    /// A copy of the node under another name, with a hostname label to match.
    pub fn renamed(&self, name: &Text) -> Self {
        let mut node = self.clone();
        node.metadata.labels.insert(names::HOSTNAME, name.clone());
        node.metadata.name = name.clone();
        node
    }

    /// Cordons or uncordons the node, and adds or removes the taint that the node controller keeps in step with that.
    pub fn set_cordon(&mut self, is_cordoned: bool) {
        self.spec.unschedulable = is_cordoned;
        self.spec.taints.retain(|taint| taint.key != names::UNSCHEDULABLE);
        if is_cordoned {
            self.spec.taints.push(Taint::cordon());
        }
    }
}
