//! Kueue's queues, and the objects that they name. Each type has the fields of both v1beta1 and v1beta2.

mod config;
mod workload;

pub use self::config::{FairStrategy, KueueConfig, ResourceTransformation};
pub use self::workload::{KueuePodSet, KueueWorkload, PodSetAssignment, PodSetTopology, QuotaAdmission};
use super::{Condition, LabelSelector, Labels, Meta, Quantity, Taint, Text, Toleration};

api_structs! {
    pub struct LocalQueue {
        pub metadata: Meta,
        pub spec: LocalQueueSpec,
    }

    pub struct LocalQueueSpec {
        pub cluster_queue: Text,
        pub stop_policy: Text,
    }

    pub struct ClusterQueue {
        pub metadata: Meta,
        pub spec: ClusterQueueSpec,
        pub status: ClusterQueueStatus,
    }

    pub struct ClusterQueueSpec {
        pub cohort_name: Text,
        /// What v1beta1 calls `cohortName`.
        pub cohort: Text,
        pub resource_groups: Vec<ResourceGroup>,
        pub queueing_strategy: Text,
        /// Without one, no namespace may use the queue.
        pub namespace_selector: Option<LabelSelector>,
        pub flavor_fungibility: FlavorFungibility,
        pub preemption: QueuePreemption,
        /// In v1beta1, checks that apply to every flavor.
        pub admission_checks: Vec<Text>,
        pub admission_checks_strategy: AdmissionChecksStrategy,
        pub stop_policy: Text,
        pub fair_sharing: FairSharing,
        pub admission_scope: AdmissionScope,
    }

    pub struct ClusterQueueStatus {
        /// Kueue writes this only if fair sharing is on.
        pub fair_sharing: Option<FairSharing>,
    }

    /// Resources that a pod set gets from one flavor together.
    pub struct ResourceGroup {
        pub covered_resources: Vec<Text>,
        /// In the order in which they are tried.
        pub flavors: Vec<FlavorQuotas>,
    }

    pub struct FlavorQuotas {
        pub name: Text,
        pub resources: Vec<ResourceQuotas>,
    }

    pub struct ResourceQuotas {
        pub name: Text,
        pub nominal_quota: Quantity,
        pub borrowing_limit: Option<Quantity>,
        pub lending_limit: Option<Quantity>,
    }

    pub struct FlavorFungibility {
        pub when_can_borrow: Text,
        pub when_can_preempt: Text,
        pub preference: Text,
    }

    pub struct QueuePreemption {
        pub reclaim_within_cohort: VictimPolicy,
        pub borrow_within_cohort: BorrowWithinCohort,
        pub within_cluster_queue: VictimPolicy,
    }

    pub struct BorrowWithinCohort {
        pub policy: VictimPolicy,
        pub max_priority_threshold: Option<i32>,
    }

    pub struct AdmissionChecksStrategy {
        pub admission_checks: Vec<AdmissionCheckRule>,
    }

    pub struct AdmissionCheckRule {
        pub name: Text,
        /// Empty for all.
        pub on_flavors: Vec<Text>,
    }

    pub struct FairSharing {
        /// The default is 1.
        pub weight: Option<Quantity>,
    }

    pub struct AdmissionScope {
        pub admission_mode: Text,
    }

    pub struct Cohort {
        pub metadata: Meta,
        pub spec: CohortSpec,
    }

    pub struct CohortSpec {
        pub parent_name: Text,
        pub resource_groups: Vec<ResourceGroup>,
        pub fair_sharing: FairSharing,
    }

    pub struct ResourceFlavor {
        pub metadata: Meta,
        pub spec: FlavorSpec,
    }

    pub struct FlavorSpec {
        pub node_labels: Labels,
        pub node_taints: Vec<Taint>,
        pub tolerations: Vec<Toleration>,
        pub topology_name: Text,
    }

    pub struct WorkloadPriorityClass {
        pub metadata: Meta,
        pub value: i32,
    }

    pub struct AdmissionCheck {
        pub metadata: Meta,
        pub spec: AdmissionCheckSpec,
        pub status: AdmissionCheckStatus,
    }

    pub struct AdmissionCheckSpec {
        pub controller_name: Text,
    }

    pub struct AdmissionCheckStatus {
        pub conditions: Vec<Condition>,
    }

    pub struct Topology {
        pub metadata: Meta,
        pub spec: TopologySpec,
    }

    pub struct TopologySpec {
        /// Widest first.
        pub levels: Vec<TopologyLevel>,
    }

    pub struct TopologyLevel {
        pub node_label: Text,
    }
}

api_enums! {
    /// Which Workloads a ClusterQueue may preempt.
    #[derive(Default)]
    pub enum VictimPolicy {
        #[default]
        #[serde(alias = "")]
        Never,
        LowerPriority,
        LowerOrNewerEqualPriority,
        Any,
    }
}

fn is_stopped(stop_policy: &str) -> bool {
    stop_policy.starts_with("Hold")
}

impl LocalQueue {
    /// The label by which a workload names its LocalQueue.
    pub const LABEL: &str = "kueue.x-k8s.io/queue-name";

    pub fn is_stopped(&self) -> bool {
        is_stopped(&self.spec.stop_policy)
    }
}

impl ClusterQueue {
    pub fn is_stopped(&self) -> bool {
        is_stopped(&self.spec.stop_policy)
    }

    /// Empty if it is in no cohort.
    pub fn cohort_name(&self) -> &Text {
        if self.spec.cohort_name.is_empty() { &self.spec.cohort } else { &self.spec.cohort_name }
    }

    pub fn is_strict_fifo(&self) -> bool {
        self.spec.queueing_strategy == "StrictFIFO"
    }

    pub fn flavor_names(&self) -> impl Iterator<Item = &Text> {
        self.spec.resource_groups.iter().flat_map(|group| &group.flavors).map(|flavor| &flavor.name)
    }

    /// The names of the admission checks that apply to a workload, given which flavors it has.
    pub fn checks_for(&self, has_flavor: impl Fn(&Text) -> bool) -> impl Iterator<Item = &Text> {
        let rules = self.spec.admission_checks_strategy.admission_checks.iter();
        let applying = rules.filter(move |rule| rule.on_flavors.is_empty() || rule.on_flavors.iter().any(&has_flavor));
        self.spec.admission_checks.iter().chain(applying.map(|rule| &rule.name))
    }
}

impl AdmissionCheck {
    pub fn is_active(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.is_true("Active"))
    }

    /// Whether it finds the workload its nodes, here or in another cluster, so that Kueue looks for none before.
    pub fn provides_nodes(&self) -> bool {
        ["kueue.x-k8s.io/provisioning-request", "kueue.x-k8s.io/multikueue"]
            .contains(&self.spec.controller_name.as_str())
    }
}
