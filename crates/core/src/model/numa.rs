//! A NodeResourceTopology: what each NUMA node of one node has, and whether its kubelet keeps a pod within one.

use super::{Meta, Quantity, Text};

api_structs! {
    pub struct NodeResourceTopology {
        pub metadata: Meta,
        pub attributes: Vec<TopologyAttribute>,
        /// The older way to give the policy and the scope, in one word.
        pub topology_policies: Vec<Text>,
        pub zones: Vec<NumaZone>,
    }

    pub struct TopologyAttribute {
        pub name: Text,
        pub value: Text,
    }

    pub struct NumaZone {
        pub resources: Vec<ZoneResource>,
    }

    pub struct ZoneResource {
        pub name: Text,
        pub allocatable: Quantity,
        pub available: Quantity,
    }
}

/// The policies of the kubelet's topology manager under which it refuses pods.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NumaPolicy {
    /// A request has to be met within one NUMA node.
    SingleNumaNode,
    /// A request has to be met within as few NUMA nodes as could hold it on an idle machine.
    Restricted,
}

impl NodeResourceTopology {
    /// `None` if the kubelet admits pods however they are aligned.
    pub fn policy(&self) -> Option<NumaPolicy> {
        let has_older = |start: &str| self.topology_policies.iter().any(|policy| policy.starts_with(start));
        match self.attribute("topologyManagerPolicy") {
            Some("single-numa-node") => Some(NumaPolicy::SingleNumaNode),
            Some("restricted") => Some(NumaPolicy::Restricted),
            None if has_older("SingleNUMANode") => Some(NumaPolicy::SingleNumaNode),
            None if has_older("Restricted") => Some(NumaPolicy::Restricted),
            _ => None,
        }
    }

    /// Whether the kubelet aligns a pod as a whole, and not each container alone.
    pub fn aligns_whole_pods(&self) -> bool {
        match self.attribute("topologyManagerScope") {
            Some(scope) => scope == "pod",
            None => self.topology_policies.iter().any(|policy| policy.ends_with("PodLevel")),
        }
    }

    fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|attribute| attribute.name == name).map(|attribute| attribute.value.as_str())
    }
}
