//! From a workload to the pod that the scheduler would see, and the cluster in which it would see it.

use std::borrow::Cow;
use std::sync::LazyLock;

use itertools::Itertools;

use super::pod_group::GroupState;
use super::{Fork, Pipeline};
use crate::budget::Budget;
use crate::index::shared_gpus::Sharing;
use crate::index::{NodeSet, Snapshot, TolerationPlugin, intersection};
use crate::manifest::{Admission, Invalid, PodSet, Workload};
use crate::model::shared_gpus::{CardAsk, HAMI_RESOURCES};
use crate::model::{
    Binding, Catalog, Coverage, Effect, Gate, GpuUnit, Kind, LabelSelector, Namespace, Pod, PodSpec, Profile, Schema,
    Settings, Taint, Warning, WarningKind, names,
};
use crate::rules::{Cycle, WarningLog};
use crate::words::quote_safely;

/// A caller's limit on the nodes that a pod may land on.
#[derive(Default)]
pub struct Candidates {
    /// Empty for any.
    pub names: Vec<String>,
    pub selector: LabelSelector,
}

/// A question about the first pod of one pod set.
#[derive(Clone, Copy)]
pub struct PodQuery<'a> {
    pub cluster: &'a Snapshot,
    pub settings: &'a Settings,
    pub workload: &'a Workload,
    /// One of the workload's pod sets.
    pub set: &'a PodSet,
    pub candidates: &'a Candidates,
    pub budget: &'a Budget,
}

/// A pod that has been through the API server's admission, with all that scheduling it needs.
pub struct AdmittedPod<'a> {
    /// With the objects that would be created along with the pod.
    pub cluster: Cow<'a, Snapshot>,
    pub pod: Pod,
    pub profile: Cow<'a, Profile>,
    pub candidates: NodeSet,
    /// Whether the pod has yet to be admitted, by an API server that may or may not run ExtendedResourceToleration.
    may_gain_tolerations: bool,
    warning_log: WarningLog,
    budget: &'a Budget,
}

/// Counts the objects that the source could not decode. It names none, since they can be of any namespace.
fn skipped_objects(catalog: &Catalog) -> Option<Warning> {
    let info = catalog.info().filter(|info| info.skipped_count > 0)?;
    let message = format!("{} of the cluster's objects could not be read", info.skipped_count);
    Some(Warning::new(WarningKind::SkippedObjects, message))
}

/// What the source could not read of the cluster, whatever the question.
pub fn blind_spots(cluster: &Snapshot) -> Vec<Warning> {
    let catalog = &cluster.catalog;
    let denied = Kind::ALL.iter().copied().filter(|&kind| catalog.coverage(kind) == Coverage::Denied).collect_vec();
    Warning::of_missing_kinds(catalog, &denied).chain(skipped_objects(catalog)).collect()
}

impl<'a> AdmittedPod<'a> {
    pub fn new(query: PodQuery<'a>) -> Result<Self, Invalid> {
        Self::of_pod(query.set.pod.clone(), query)
    }

    /// As [`Self::new`], for a caller who can spare the set's pod and so saves a copy of it.
    pub fn of_pod(mut pod: Pod, query: PodQuery<'a>) -> Result<Self, Invalid> {
        let PodQuery { settings, workload, set, budget, .. } = query;
        let warning_log = WarningLog::default();
        for warning in &workload.warnings {
            warning_log.add(warning.clone());
        }
        let mut warnings = query.cluster.feature_index.warnings();
        let cluster = cluster_at_creation(&pod, query);

        let toleration_plugin = cluster.toleration_evidence.plugin(settings);
        let tolerates_extended_resources = toleration_plugin.is_enabled();
        let may_gain_tolerations = !set.passed_api_admission && toleration_plugin == TolerationPlugin::NoEvidence;

        let mut consulted = Vec::new();
        let mut admission = Admission {
            catalog: &cluster.catalog,
            tolerates_extended_resources,
            features: cluster.features(),
            consulted: &mut consulted,
            warnings: &mut warnings,
        };
        admission.admit(&mut pod, set)?;
        for warning in warnings {
            warning_log.add(warning);
        }
        warning_log.consult(&consulted);

        let profile = Cow::Borrowed(profile_for(&pod.spec, settings, &warning_log));
        let candidates = query.candidates.among(&cluster, &warning_log);
        let admitted = Self { cluster, pod, profile, candidates, may_gain_tolerations, warning_log, budget };
        admitted.warn_of_spec();
        admitted.warn_of_cluster();
        Ok(admitted)
    }

    pub fn cycle(&self) -> Cycle<'_> {
        self.cycle_for(&self.cluster, &self.pod)
    }

    /// A cycle under this pod's profile, for a fork of its cluster or for another pod of its set.
    pub fn cycle_for<'c>(&'c self, cluster: &'c Snapshot, pod: &'c Pod) -> Cycle<'c> {
        Cycle::new(cluster, pod, &self.profile, &self.warning_log, self.budget)
    }

    pub fn warning_log(&self) -> &WarningLog {
        &self.warning_log
    }

    /// Changes the profile to one that prefers the nodes whose GPUs are fullest.
    pub fn rank_by_gpu_packing(&mut self) {
        let requests = self.pod.spec.requests();
        let gpus = requests.keys().filter(|name| self.cluster.accelerators.is_gpu(name));
        self.profile = Cow::Owned(self.profile.packing(gpus));
        if !self.pod.spec.resource_claims.is_empty() {
            let message = "GPU packing counts extended resources, not devices from claims";
            self.warning_log.warn(WarningKind::NotModelled, message);
        }
    }

    /// The nodes on which the pod fits. If there are none, this warns where admission might change that.
    pub fn feasible(&self, pipeline: &Pipeline<'_>) -> NodeSet {
        let feasible = pipeline.feasible();
        if feasible.is_clear() {
            self.warn_if_only_a_resource_taint_blocks(pipeline.cycle);
        }
        feasible
    }

    /// As [`Self::feasible`] does, for a caller who has judged the pod in some other way.
    pub fn warn_if_only_a_resource_taint_blocks(&self, cycle: &Cycle<'_>) {
        if !self.may_gain_tolerations {
            return;
        }
        let is_named_for_a_request = |taint: &&Taint| {
            taint.effect == Effect::NoSchedule
                && cycle.requests.contains(&taint.key)
                && names::is_extended(&taint.key)
                && !taint.is_tolerated_by(&self.pod.spec.tolerations)
        };
        let mut taints = self.cluster.nodes.taints().map(|(taint, _)| taint);
        let Some(taint) = taints.find(is_named_for_a_request) else { return };

        let mut tolerant = self.pod.clone();
        Admission::tolerate_extended_resources(&mut tolerant.spec);
        let unheard = WarningLog::default();
        let cycle = Cycle::new(&self.cluster, &tolerant, &self.profile, &unheard, self.budget);
        if !Pipeline::new(&cycle, &self.candidates).feasible().is_clear() {
            let message = format!(
                "only the taint {taint} is in the way, and nothing shows whether the API server tolerates it for you, \
                 through the ExtendedResourceToleration admission plugin: if it does, run with \
                 --extended-resource-toleration"
            );
            self.warning_log.warn(WarningKind::ExtendedResourceToleration, message);
        }
    }

    /// The list is complete only once the decision is made.
    pub fn warnings(&self) -> Vec<Warning> {
        if self.pod.spec.group_ref().is_some()
            && let Some(warning) = GroupState::of(&self.cycle()).and_then(|group| group.warning_for_single_pod())
        {
            self.warning_log.add(warning);
        }
        self.warnings_within_job()
    }

    /// As [`Self::warnings`], for an answer that judges the pod together with the rest of its pod group.
    pub fn warnings_within_job(&self) -> Vec<Warning> {
        self.warning_log.warnings(&self.cluster.catalog)
    }

    fn warn_of_spec(&self) {
        let spec = &self.pod.spec;
        let requested = spec.all_containers().flat_map(|container| container.resources.requests.keys());
        let shared_gpus = &self.cluster.shared_gpus;
        let sharing = shared_gpus.sharing(spec, &self.pod.metadata.annotations);
        for resource in requested.filter(|name| self.cluster.accelerators.unit(name) == Some(GpuUnit::Fraction)) {
            let message = match sharing {
                Some(Sharing::Hami(..)) if HAMI_RESOURCES.contains(&resource.as_str()) => continue,
                _ if HAMI_RESOURCES.contains(&resource.as_str()) => {
                    format!("{resource} is HAMi's, and HAMi would not schedule this pod")
                }
                _ => format!("{resource} is handed out card by card; Landfall compares only each node's total"),
            };
            self.warning_log.warn(WarningKind::FractionalGpu, message);
        }
        if let Some(message) = sharing_caveat(sharing, &self.pod) {
            self.warning_log.warn(WarningKind::FractionalGpu, message);
        }
        if !spec.scheduling_gates.is_empty() {
            let message = "the pod waits until its schedulingGates are lifted; this answer is for then";
            self.warning_log.warn(WarningKind::SchedulingGated, message);
        }
        if !spec.affinity.node_affinity.preferred.iter().all(|term| term.preference.is_parsable()) {
            let message = "a preferred node affinity term has a value that the scheduler cannot parse: \
                           with two or more feasible nodes it stops with an error, and the pod stays Pending";
            self.warning_log.warn(WarningKind::SchedulerError, message);
        }
    }

    fn warn_of_cluster(&self) {
        let catalog = &self.cluster.catalog;
        self.warning_log.consult(&[Kind::Node, Kind::Pod]);
        if let Some(warning) = skipped_objects(catalog) {
            self.warning_log.add(warning);
        }
        if catalog.schema() < Schema::FEATURES
            && self.cluster.features().is_on(Gate::InPlacePodLevelResourcesVerticalScaling)
            && self.cluster.feature_index.evidence_of(Gate::PodLevelResources).is_some()
        {
            let message = "pods with pod-level requests may be resizing, which the source does not say: it comes from \
                           an earlier release of Landfall, so upgrade the upstream or take a new snapshot";
            self.warning_log.warn(WarningKind::NotModelled, message);
        }
        // A global default priority or a LimitRange's bounds can affect any pod. That is too slim a chance to warn of
        // on every answer from a file without them, but not when they are known to be hidden.
        for kind in [Kind::PriorityClass, Kind::LimitRange] {
            if catalog.coverage(kind) == Coverage::Denied {
                self.warning_log.consult(&[kind]);
            }
        }
        let namespace = &self.pod.metadata.namespace;
        let lists_namespaces = catalog.named::<Namespace>(names::DEFAULT_NAMESPACE).is_some();
        if lists_namespaces && catalog.named::<Namespace>(namespace).is_none() {
            let message = format!("the cluster has no namespace {namespace:?}; create it first");
            self.warning_log.warn(WarningKind::UnknownName, message);
        }
    }
}

/// What is not reproduced of how a pod gets its shared cards.
fn sharing_caveat(sharing: Option<Sharing<'_>>, pod: &Pod) -> Option<&'static str> {
    match sharing {
        Some(Sharing::Hami(asks, _)) if asks.len() > 1 => {
            Some("HAMi may choose other cards for the pod's several containers")
        }
        Some(Sharing::Hami(..)) => None,
        Some(Sharing::Kai(_)) => {
            Some("by its annotation gpu-fraction or gpu-memory the pod shares a card; KAI may choose another node")
        }
        None if pod.metadata.annotations.is_empty() => None,
        None => CardAsk::of_kai_pod(&pod.metadata.annotations)
            .map(|_| "only kai-scheduler reads gpu-fraction and gpu-memory, so this pod gets no GPU by them"),
    }
}

/// The cluster once the manifest's other objects and the pod's own claims exist.
fn cluster_at_creation<'a>(pod: &Pod, query: PodQuery<'a>) -> Cow<'a, Snapshot> {
    let mut fork = None;
    // The manifest of a running pod, as `kubectl get` prints it, must not compete with itself.
    if !pod.spec.node_name.is_empty()
        && let Some(running) = query.cluster.pod(&pod.metadata.key())
        && running.binding == Binding::Bound(pod.spec.node_name.clone())
    {
        fork.insert(Fork::of(query.cluster)).evict(&running.key);
    }
    for object in query.workload.companions.iter().cloned().chain(query.set.own_claims(pod)) {
        fork.get_or_insert_with(|| Fork::of(query.cluster)).create(object);
    }
    match fork {
        Some(fork) => Cow::Owned(fork.into_snapshot()),
        None => Cow::Borrowed(query.cluster),
    }
}

fn profile_for<'a>(spec: &PodSpec, settings: &'a Settings, warning_log: &WarningLog) -> &'a Profile {
    static KUBELET: LazyLock<Profile> = LazyLock::new(Profile::default);
    if !spec.node_name.is_empty() {
        let node = &spec.node_name;
        let message =
            format!("nodeName skips the scheduler: this answer is whether the kubelet of {node} admits the pod");
        warning_log.warn(WarningKind::SchedulerSkipped, message);
        return &KUBELET;
    }
    let profile = settings.profile(&spec.scheduler_name).unwrap_or_else(|| {
        let wanted = if spec.scheduler_name.is_empty() { names::DEFAULT_SCHEDULER } else { &spec.scheduler_name };
        let fallback = settings.fallback_profile();
        let message = format!(
            "there is no profile for the scheduler {wanted:?}; this is the answer of {}",
            fallback.scheduler_name
        );
        warning_log.warn(WarningKind::OtherScheduler, message);
        fallback
    });
    for warning in &profile.warnings {
        warning_log.add(warning.clone());
    }
    profile
}

impl Candidates {
    fn among(&self, cluster: &Snapshot, warning_log: &WarningLog) -> NodeSet {
        let nodes = &cluster.nodes;
        let selected = nodes.passing(self.selector.requirements());
        if selected.is_clear() && !self.selector.is_empty() {
            warning_log.warn(WarningKind::UnknownName, format!("no node has the labels {}", self.selector));
        }
        if self.names.is_empty() {
            return selected;
        }
        let (slots, unknown): (Vec<_>, Vec<_>) =
            self.names.iter().map(|name| nodes.slot(name).ok_or(name)).partition_result();
        if let Some(first) = unknown.first() {
            let message = format!("there is no node {:?}; unknown candidates: {}", quote_safely(first), unknown.len());
            warning_log.warn(WarningKind::UnknownName, message);
        }
        intersection(&nodes.set_of(slots), &selected)
    }
}
