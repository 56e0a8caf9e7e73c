//! Kueue's Workload: the pod sets of one job, and the quota that they have been given.

use std::sync::Arc;

use jiff::Timestamp;

use crate::model::{Labels, Meta, Pod, ResourceList, Text, seconds_after};

api_structs! {
    pub struct KueueWorkload {
        pub metadata: Meta,
        pub spec: WorkloadSpec,
        pub status: WorkloadStatus,
    }

    pub struct WorkloadSpec {
        pub pod_sets: Vec<KueuePodSet>,
        pub queue_name: Text,
        pub priority: i32,
        /// The default is true.
        pub active: Option<bool>,
        pub maximum_execution_time_seconds: Option<i64>,
    }

    pub struct KueuePodSet {
        pub name: Text,
        /// The default is 1.
        pub count: Option<u32>,
        pub min_count: Option<u32>,
        /// Only its spec is kept, so that alike jobs share one.
        pub template: Arc<Pod>,
        pub topology_request: PodSetTopology,
    }

    /// How close together the pods of a set have to be. Each level is the key of a node label.
    pub struct PodSetTopology {
        pub required: Text,
        pub preferred: Text,
        pub unconstrained: bool,
        /// Each slice of `podSetSliceSize` pods has to be within one domain of this level.
        pub pod_set_slice_required_topology: Text,
        pub pod_set_slice_size: u32,
        /// A leader and its workers have the same name here, and are placed together.
        pub pod_set_group_name: Text,
    }

    pub struct WorkloadStatus {
        pub admission: Option<QuotaAdmission>,
        /// After decoding, only those that are true are left.
        pub conditions: Vec<TimedCondition>,
        pub reclaimable_pods: Vec<ReclaimablePods>,
        pub admission_checks: Vec<CheckState>,
        pub requeue_state: RequeueState,
        pub accumulated_past_execution_time_seconds: i64,
    }

    pub struct QuotaAdmission {
        pub cluster_queue: Text,
        pub pod_set_assignments: Vec<PodSetAssignment>,
    }

    pub struct PodSetAssignment {
        pub name: Text,
        pub count: Option<u32>,
        /// The flavor of each resource.
        pub flavors: Labels,
        pub resource_usage: ResourceList,
        pub topology_assignment: Option<TopologyAssignment>,
    }

    pub struct TopologyAssignment {
        pub levels: Vec<Text>,
        /// The form of v1beta1.
        pub domains: Vec<DomainAssignment>,
        /// The form of v1beta2.
        pub slices: Vec<DomainSlice>,
    }

    pub struct DomainAssignment {
        /// The domain's label value at each level.
        pub values: Vec<Text>,
        pub count: u32,
    }

    /// Several domains, with what they have in common written once.
    pub struct DomainSlice {
        pub domain_count: usize,
        pub values_per_level: Vec<SliceValues>,
        pub pod_counts: SliceCounts,
    }

    pub struct SliceValues {
        pub universal: Text,
        pub individual: Option<IndividualValues>,
    }

    pub struct IndividualValues {
        pub prefix: Text,
        pub roots: Vec<Text>,
        pub suffix: Text,
    }

    pub struct SliceCounts {
        pub universal: u32,
        pub individual: Vec<u32>,
    }

    pub struct TimedCondition {
        #[serde(rename = "type")]
        pub kind: Text,
        pub status: Text,
        pub reason: Text,
        pub last_transition_time: Option<Timestamp>,
    }

    /// Pods that have finished, and whose quota is free again.
    pub struct ReclaimablePods {
        pub name: Text,
        pub count: u32,
    }

    pub struct CheckState {
        pub name: Text,
        pub state: Text,
    }

    pub struct RequeueState {
        /// Set while it backs off after an eviction.
        pub requeue_at: Option<Timestamp>,
    }
}

impl KueueWorkload {
    fn condition(&self, kind: &str) -> Option<&TimedCondition> {
        self.status.conditions.iter().find(|condition| condition.kind == kind && condition.status == "True")
    }

    pub fn has_condition(&self, kind: &str) -> bool {
        self.condition(kind).is_some()
    }

    pub fn is_active(&self) -> bool {
        self.spec.active != Some(false)
    }

    /// The quota that it holds. An evicted Workload holds it until its pods have stopped.
    pub fn reservation(&self) -> Option<&QuotaAdmission> {
        let holds_quota = self.is_active() && self.has_condition("QuotaReserved") && !self.has_condition("Finished");
        self.status.admission.as_ref().filter(|_| holds_quota)
    }

    pub fn reserved_at(&self) -> Option<Timestamp> {
        self.condition("QuotaReserved")?.last_transition_time
    }

    /// Whether it is in its queue, waiting for quota.
    pub fn is_pending(&self) -> bool {
        self.is_active() && !self.has_condition("QuotaReserved") && !self.has_condition("Finished")
    }

    /// The time by which its queue orders it: its creation, unless it was evicted for being slow to start.
    pub fn queued_at(&self) -> Timestamp {
        let was_slow =
            |evicted: &&TimedCondition| matches!(evicted.reason.as_str(), "PodsReadyTimeout" | "AdmissionCheck");
        let evicted_at = self.condition("Evicted").filter(was_slow).and_then(|evicted| evicted.last_transition_time);
        evicted_at.or(self.metadata.creation_timestamp).unwrap_or(Timestamp::MIN)
    }

    /// When Kueue stops it, if it runs and has a maximum execution time.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.reservation()?;
        let left = self
            .spec
            .maximum_execution_time_seconds?
            .saturating_sub(self.status.accumulated_past_execution_time_seconds);
        seconds_after(self.condition("Admitted")?.last_transition_time?, left)
    }

    /// How many pods of a set have finished.
    pub fn reclaimable(&self, set: &str) -> u32 {
        self.status.reclaimable_pods.iter().find(|pods| pods.name == set).map_or(0, |pods| pods.count)
    }

    /// A Workload that has been given this quota just now.
    pub fn just_admitted(metadata: Meta, priority: i32, admission: QuotaAdmission) -> Self {
        let reserved =
            TimedCondition { kind: "QuotaReserved".into(), status: "True".into(), ..TimedCondition::default() };
        Self {
            metadata,
            spec: WorkloadSpec { priority, ..WorkloadSpec::default() },
            status: WorkloadStatus {
                admission: Some(admission),
                conditions: vec![reserved],
                ..WorkloadStatus::default()
            },
        }
    }
}

impl PodSetTopology {
    /// Reads Kueue's annotations on a pod template.
    pub fn of_template(metadata: &Meta) -> Self {
        let text = |name: &str| metadata.kueue_annotation(name).cloned().unwrap_or_default();
        Self {
            required: text("required-topology"),
            preferred: text("preferred-topology"),
            unconstrained: text("unconstrained-topology") == "true",
            pod_set_slice_required_topology: text("slice-required-topology"),
            pod_set_slice_size: text("slice-size").parse().unwrap_or(0),
            pod_set_group_name: text("group-name"),
        }
    }

    /// Whether it asks for topology-aware scheduling at all.
    pub fn is_requested(&self) -> bool {
        self.unconstrained
            || [&self.required, &self.preferred, &self.pod_set_slice_required_topology]
                .iter()
                .any(|level| !level.is_empty())
    }
}

impl PodSetAssignment {
    /// Sets the domains, each as its label values with its number of pods.
    pub fn set_domains(&mut self, levels: Vec<Text>, domains: &[(Vec<Text>, u32)]) {
        let domains = domains.iter().map(|(values, count)| DomainAssignment { values: values.clone(), count: *count });
        self.topology_assignment = Some(TopologyAssignment { levels, domains: domains.collect(), slices: Vec::new() });
    }
}

impl TopologyAssignment {
    /// Each domain's label values, with its number of pods.
    pub fn each_domain(&self) -> impl Iterator<Item = (Vec<Text>, u32)> {
        let plain = self.domains.iter().map(|domain| (domain.values.clone(), domain.count));
        plain.chain(self.slices.iter().flat_map(DomainSlice::each_domain))
    }
}

impl DomainSlice {
    fn each_domain(&self) -> impl Iterator<Item = (Vec<Text>, u32)> {
        // Domains differ in some value, so there are no more of them than are listed, whatever the count says.
        let listed =
            self.values_per_level.iter().filter_map(|level| Some(level.individual.as_ref()?.roots.len())).min();
        (0..self.domain_count.min(listed.unwrap_or(1))).map(|index| {
            let value_at = |level: &SliceValues| match &level.individual {
                Some(values) => smol_str::format_smolstr!("{}{}{}", values.prefix, values.roots[index], values.suffix),
                None => level.universal.clone(),
            };
            let count = self.pod_counts.individual.get(index).copied().unwrap_or(self.pod_counts.universal);
            (self.values_per_level.iter().map(value_at).collect(), count)
        })
    }
}
