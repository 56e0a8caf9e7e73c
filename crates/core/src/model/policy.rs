//! Objects that change a pod on its way in, group it with others, or protect it from preemption.

use jiff::Timestamp;

use super::{LabelSelector, Labels, Map, Meta, Pod, PreemptionPolicy, ResourceList, Text, Toleration};

api_structs! {
    pub struct Namespace {
        pub metadata: Meta,
    }

    pub struct ServiceAccount {
        pub metadata: Meta,
    }

    pub struct PriorityClass {
        pub metadata: Meta,
        pub value: i32,
        pub global_default: bool,
        pub preemption_policy: Option<PreemptionPolicy>,
    }

    pub struct RuntimeClass {
        pub metadata: Meta,
        pub overhead: Option<Overhead>,
        pub scheduling: RuntimeScheduling,
    }

    pub struct Overhead {
        pub pod_fixed: ResourceList,
    }

    pub struct RuntimeScheduling {
        pub node_selector: Labels,
        pub tolerations: Vec<Toleration>,
    }

    pub struct LimitRange {
        pub metadata: Meta,
        pub spec: LimitRangeSpec,
    }

    pub struct LimitRangeSpec {
        pub limits: Vec<Limit>,
    }

    /// One item of a LimitRange.
    pub struct Limit {
        /// What is limited: `Container`, `Pod` or `PersistentVolumeClaim`.
        #[serde(rename = "type")]
        pub subject: Text,
        pub min: ResourceList,
        pub max: ResourceList,
        pub default: ResourceList,
        pub default_request: ResourceList,
        pub max_limit_request_ratio: ResourceList,
    }

    pub struct Service {
        pub metadata: Meta,
        pub spec: SelectsByLabels,
    }

    pub struct ReplicationController {
        pub metadata: Meta,
        pub spec: SelectsByLabels,
    }

    /// The spec of an object of which only a plain map of labels is read.
    pub struct SelectsByLabels {
        pub selector: Labels,
    }

    pub struct DaemonSet {
        pub metadata: Meta,
        pub spec: DaemonSetSpec,
    }

    pub struct DaemonSetSpec {
        pub template: Pod,
    }

    pub struct PodDisruptionBudget {
        pub metadata: Meta,
        pub spec: BudgetSpec,
        pub status: BudgetStatus,
    }

    pub struct BudgetSpec {
        pub selector: Option<LabelSelector>,
    }

    pub struct BudgetStatus {
        pub disruptions_allowed: i32,
        /// The pods whose eviction has been allowed and already charged to the budget, by name.
        pub disrupted_pods: Map<Timestamp>,
        pub current_healthy: i32,
        pub expected_pods: i32,
    }
}
