//! From a workload to the pod that the scheduler would see, and the cluster in which it would see it.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;

use super::Pipeline;
use crate::index::{NodeSet, Snapshot, intersection};
use crate::manifest::{Admission, Invalid, PodSet, Workload};
use crate::model::{
    Binding, Catalog, Coverage, Effect, Event, Kind, LabelSelector, Namespace, Pod, PodInfo, PodSpec, Profile,
    Settings, Taint, Version, Warning, WarningKind, names,
};
use crate::rules::{Cycle, WarningLog};
use crate::visibility::PodVisibility;
use crate::words::quote_safely;

/// Narrows the nodes on which a pod may land.
#[derive(Default)]
pub struct Candidates {
    /// Empty for any.
    pub names: Vec<String>,
    pub selector: LabelSelector,
}

#[derive(Clone, Copy)]
pub struct PodQuery<'a> {
    pub cluster: &'a Snapshot,
    pub settings: &'a Settings,
    pub workload: &'a Workload,
    pub set: &'a PodSet,
    pub candidates: &'a Candidates,
    pub visibility: &'a PodVisibility,
}

pub struct AdmittedPod<'a> {
    /// With the objects that would be created along with the pod.
    pub cluster: Cow<'a, Snapshot>,
    pub pod: Pod,
    pub profile: Cow<'a, Profile>,
    pub candidates: NodeSet,
    version: Version,
    warning_log: WarningLog,
}

/// The version to behave as.
pub fn cluster_version(cluster: &Snapshot, settings: &Settings, warning_log: &WarningLog) -> Version {
    let version = settings.version.or_else(|| cluster.version()).unwrap_or(Version::DEFAULT);
    let (oldest, newest) = Version::MODELLED_MINORS.into_inner();
    let nearest = version.minor.clamp(oldest, newest);
    if nearest != version.minor {
        let message =
            format!("the cluster runs {version}; Landfall models 1.{oldest} to 1.{newest}, and answers as 1.{nearest}");
        warning_log.warn(WarningKind::KubernetesVersion, message);
    }
    version
}

fn skipped_objects(catalog: &Catalog, visibility: &PodVisibility) -> Option<Warning> {
    let info = catalog.info().filter(|info| info.skipped_count > 0)?;
    let mut message = format!("{} of the cluster's objects could not be read", info.skipped_count);
    // They can be of any namespace.
    if !visibility.is_restricted() {
        message += &format!(": {}", info.skipped.join("; "));
    }
    Some(Warning::new(WarningKind::SkippedObjects, message))
}

/// What the source could not read of the cluster, whatever the question.
pub fn blind_spots(cluster: &Snapshot, visibility: &PodVisibility) -> Vec<Warning> {
    let catalog = &cluster.catalog;
    let denied = Kind::ALL.iter().copied().filter(|&kind| catalog.coverage(kind) == Coverage::Denied).collect_vec();
    Warning::of_missing_kinds(catalog, &denied).chain(skipped_objects(catalog, visibility)).collect()
}

impl<'a> AdmittedPod<'a> {
    pub fn new(query: PodQuery<'a>) -> Result<Self, Invalid> {
        Self::of_pod(query.set.pod.clone(), query)
    }

    /// For a caller who has taken the pod out of its set, which costs less than a copy.
    pub fn of_pod(mut pod: Pod, query: PodQuery<'a>) -> Result<Self, Invalid> {
        let PodQuery { cluster, settings, workload, set, candidates, visibility } = query;
        let (warning_log, mut cluster, mut consulted) =
            (WarningLog::new(visibility), Cow::Borrowed(cluster), Vec::new());
        workload.warnings.iter().for_each(|warning| warning_log.add(warning.clone()));
        let version = cluster_version(&cluster, settings, &warning_log);
        for object in workload.companions.iter().cloned().chain(set.own_claims(&pod)) {
            if let Some(created) = Admission::create(&cluster.catalog, object) {
                cluster.to_mut().apply(&Event::Apply(created));
            }
        }
        // The manifest of a running pod, as `kubectl get` prints it, must not compete with itself.
        let is_this_pod = |it: &Arc<PodInfo>| it.binding == Binding::Bound(pod.spec.node_name.clone());
        if !pod.spec.node_name.is_empty() && cluster.pod(&pod.key()).is_some_and(is_this_pod) {
            cluster.to_mut().apply(&Event::Delete(Kind::Pod, pod.key()));
        }
        Admission { catalog: &cluster.catalog, settings, version, consulted: &mut consulted }.admit(&mut pod, set)?;
        warning_log.consult(&consulted);
        let profile = Cow::Borrowed(profile_for(&pod.spec, settings, &warning_log));
        let admitted =
            Self { candidates: candidates.among(&cluster, &warning_log), cluster, pod, profile, version, warning_log };
        admitted.note_doubts();
        Ok(admitted)
    }

    pub fn cycle(&self) -> Cycle<'_> {
        Cycle::new(&self.cluster, &self.pod, &self.profile, self.version, &self.warning_log)
    }

    pub fn rank_by_gpu_packing(&mut self) {
        let requests = self.pod.spec.requests();
        self.profile = Cow::Owned(self.profile.packing(requests.keys().filter(|name| names::is_gpu(name))));
        if !self.pod.spec.resource_claims.is_empty() {
            self.warning_log
                .warn(WarningKind::NotModelled, "GPU packing counts extended resources, not devices from claims");
        }
    }

    /// The nodes on which the pod fits. If there are none, notes whether a cloud's admission would change that.
    pub fn feasible(&self, pipeline: &Pipeline<'_>) -> NodeSet {
        let (feasible, requests) = (pipeline.feasible(), &pipeline.cycle.requests);
        let is_implied = |taint: &&Taint| {
            taint.effect == Effect::NoSchedule
                && requests.contains(&taint.key)
                && names::is_extended(&taint.key)
                && !taint.is_tolerated_by(&self.pod.spec.tolerations)
        };
        if feasible.is_clear()
            && let Some(taint) = self.cluster.nodes.taints().map(|(taint, _)| taint).find(is_implied)
        {
            let (mut pod, warning_log) = (self.pod.clone(), WarningLog::default());
            Admission::tolerate_extended_resources(&mut pod.spec);
            let cycle = Cycle::new(&self.cluster, &pod, &self.profile, self.version, &warning_log);
            if !Pipeline::new(&cycle, &self.candidates).feasible().is_clear() {
                let message = format!(
                    "only the taint {taint} is in the way. GKE, EKS and AKS tolerate it for you, through the \
                     ExtendedResourceToleration admission plugin: for those, run with --extended-resource-toleration"
                );
                self.warning_log.warn(WarningKind::ExtendedResourceToleration, message);
            }
        }
        feasible
    }

    /// Complete only once the decision is made.
    pub fn warnings(&self) -> Vec<Warning> {
        self.warning_log.warnings(&self.cluster.catalog)
    }

    fn note_doubts(&self) {
        let (Self { warning_log, cluster, .. }, spec, namespace) = (self, &self.pod.spec, &self.pod.metadata.namespace);
        warning_log.consult(&[Kind::Node, Kind::Pod]);
        let requested = spec.all_containers().flat_map(|container| container.resources.requests.keys());
        for resource in requested.filter(|name| names::is_gpu_fraction(name)) {
            let message = format!("{resource} is handed out card by card; Landfall compares only each node's total");
            warning_log.warn(WarningKind::FractionalGpu, message);
        }
        if !spec.scheduling_gates.is_empty() {
            warning_log.warn(
                WarningKind::SchedulingGated,
                "the pod waits until its schedulingGates are lifted; this answer is for then",
            );
        }
        if !spec.affinity.node_affinity.preferred.iter().all(|it| it.preference.is_parsable()) {
            let message = "a preferred node affinity term has a value that the scheduler cannot parse: \
                           with two or more feasible nodes it stops with an error, and the pod stays Pending";
            warning_log.warn(WarningKind::SchedulerError, message);
        }
        if self.version.minor >= 36 && spec.host_network && spec.host_users == Some(false) {
            warning_log.warn(
                WarningKind::NotModelled,
                "hostNetwork with hostUsers: false needs a declared node feature, which is not evaluated",
            );
        }
        let catalog = &cluster.catalog;
        skipped_objects(catalog, &warning_log.visibility).into_iter().for_each(|warning| warning_log.add(warning));
        // A global default priority or a LimitRange's bounds can affect any pod. That is too slim a chance to warn of
        // on every answer from a file without them, but not when they are known to be hidden.
        for kind in
            [Kind::PriorityClass, Kind::LimitRange].into_iter().filter(|&it| catalog.coverage(it) == Coverage::Denied)
        {
            warning_log.consult(&[kind]);
        }
        let lists_namespaces = catalog.named::<Namespace>(names::DEFAULT_NAMESPACE).is_some();
        if lists_namespaces && catalog.named::<Namespace>(namespace).is_none() {
            warning_log
                .warn(WarningKind::UnknownName, format!("the cluster has no namespace {namespace:?}; create it first"));
        }
    }
}

fn profile_for<'a>(spec: &PodSpec, settings: &'a Settings, warning_log: &WarningLog) -> &'a Profile {
    static KUBELET: std::sync::LazyLock<Profile> = std::sync::LazyLock::new(Profile::default);
    if !spec.node_name.is_empty() {
        let message = format!(
            "nodeName skips the scheduler: this answer is whether the kubelet of {} admits the pod",
            spec.node_name
        );
        warning_log.warn(WarningKind::SchedulerSkipped, message);
        return &KUBELET;
    }
    let profile = settings.profile(&spec.scheduler_name).unwrap_or_else(|| {
        let (wanted, stand_in) = (&spec.scheduler_name, settings.fallback_profile());
        let wanted = if wanted.is_empty() { names::DEFAULT_SCHEDULER } else { wanted };
        let message = format!(
            "there is no profile for the scheduler {wanted:?}; this is the answer of {}",
            stand_in.scheduler_name
        );
        warning_log.warn(WarningKind::OtherScheduler, message);
        stand_in
    });
    profile.warnings.iter().for_each(|warning| warning_log.add(warning.clone()));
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
            warning_log.warn(
                WarningKind::UnknownName,
                format!("there is no node {:?}; unknown candidates: {}", quote_safely(first), unknown.len()),
            );
        }
        intersection(&nodes.set_of(slots), &selected)
    }
}
