//! What adds nodes to a cluster: Karpenter's NodePools and NodeClaims, and Cluster Autoscaler's status.

use super::{Condition, Meta, ResourceList, Taint, Text};

api_structs! {
    pub struct NodePool {
        pub metadata: Meta,
        pub spec: NodePoolSpec,
        pub status: NodePoolStatus,
    }

    pub struct NodePoolSpec {
        pub template: NodeClaimTemplate,
        /// Caps the capacity of all its nodes together. The key `nodes` caps their number.
        pub limits: ResourceList,
        /// Pools of a higher weight are tried first.
        pub weight: i32,
        /// A pool with this has a fixed size, and adds no node for a pod.
        pub replicas: Option<i64>,
    }

    pub struct NodeClaimTemplate {
        pub metadata: Meta,
        pub spec: NodeClaimSpec,
    }

    pub struct NodePoolStatus {
        pub conditions: Vec<Condition>,
    }

    /// A node that Karpenter has asked a cloud for.
    pub struct NodeClaim {
        pub metadata: Meta,
        pub spec: NodeClaimSpec,
        pub status: NodeClaimStatus,
    }

    pub struct NodeClaimSpec {
        pub requirements: Vec<PoolRequirement>,
        pub taints: Vec<Taint>,
        /// Something on the node removes these once it has started.
        pub startup_taints: Vec<Taint>,
    }

    pub struct PoolRequirement {
        pub key: Text,
        /// One of Kubernetes' operators, `Gte` or `Lte`.
        pub operator: Text,
        pub values: Vec<Text>,
        /// A pod has to leave Karpenter at least this many values to choose from.
        pub min_values: usize,
    }

    pub struct NodeClaimStatus {
        /// Empty until the node has registered.
        pub node_name: Text,
        pub capacity: ResourceList,
        pub allocatable: ResourceList,
        pub conditions: Vec<Condition>,
    }

    /// The one ConfigMap that Landfall reads.
    pub struct AutoscalerStatus {
        pub metadata: Meta,
        /// The decoder turns this into `node_groups`, and empties it.
        pub data: AutoscalerStatusData,
        pub node_groups: Vec<GroupStatus>,
    }

    pub struct AutoscalerStatusData {
        /// YAML, or free text before Cluster Autoscaler 1.30.
        pub status: Text,
    }

    pub struct GroupStatus {
        /// The cloud's name for the group, which is no label of its nodes.
        pub name: Text,
        pub health: GroupHealth,
        pub scale_up: GroupScaleUp,
    }

    pub struct GroupHealth {
        /// How many nodes have been asked of the cloud, whether or not they have come.
        pub cloud_provider_target: u32,
        pub max_size: u32,
    }

    pub struct GroupScaleUp {
        /// `InProgress`, `Unhealthy`, `Backoff` or `NoActivity`.
        pub status: Text,
        pub backoff_info: BackoffInfo,
    }

    pub struct BackoffInfo {
        pub error_code: Text,
    }
}

impl AutoscalerStatus {
    pub const NAME: &str = "cluster-autoscaler-status";
}

impl NodePool {
    /// The label that names the pool on its nodes and claims.
    pub const LABEL: &str = "karpenter.sh/nodepool";
}

impl NodeClaim {
    /// Whether its machine exists, and has yet to become a node that is ready for pods.
    pub fn is_in_flight(&self) -> bool {
        let is_initialized = self.status.conditions.iter().any(|condition| condition.is_true("Initialized"));
        !is_initialized && !self.status.allocatable.is_empty() && self.metadata.deletion_timestamp.is_none()
    }
}
