//! The queue: Kueue's own decision, and the limits of the gang schedulers that are certain.
//!
//! Kueue suspends a job until it is admitted, so it comes before the job's pods exist. The pods of a Deployment and its
//! like are made first, and then held by a scheduling gate. Either way each pod ends up with its flavors' selectors.

mod gang_schedulers;
mod managed;

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::Itertools;

pub use self::gang_schedulers::{GangFault, GangHold};
pub use self::managed::Managed;
use crate::decide::Unanswered;
use crate::decide::forecast::trial::Trial;
use crate::decide::forecast::{Hold, HoldCause, SetProgress, Submission};
use crate::decide::kueue::{Decision, FlavorFault, Grant, QueueFault, Refusal, Request, SetGrant};
use crate::model::kueue::{ClusterQueue, KueueWorkload, ResourceFlavor};
use crate::model::{Catalog, Key, Kind, Labels, PodInfo, PodInterners, Text, Toleration, WarningKind};

const KUEUE_GATES: &str = "kueue.x-k8s.io/";

/// What Kueue decides, over all the Workloads that it makes of one submission.
#[derive(Default)]
pub struct QueueDecision {
    pub local_queue: Text,
    pub cluster_queue: Text,
    /// Whether every one of them gets its quota, at once or by preempting.
    pub has_quota: bool,
    pub is_borrowing: bool,
    pub victims: Vec<Key>,
    /// What has been granted, each with its pod set's name.
    pub sets: Vec<(Text, SetGrant)>,
    /// What the last of them asked for.
    pub(in crate::decide::forecast) request: Option<Request>,
}

/// What admission adds to some of a set's pods.
pub struct PodGrant {
    pods: u32,
    node_selector: Labels,
    tolerations: Vec<Toleration>,
}

/// For a workload that has no pods yet.
pub fn pass(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<(), Unanswered> {
    gang_schedulers::check(trial, submission)?;
    let Some(managed) = Managed::of(trial, submission) else { return Ok(()) };
    submission.queue =
        Some(QueueDecision { local_queue: managed.local_queue.clone(), has_quota: true, ..QueueDecision::default() });
    for progress in &mut submission.sets {
        let (gated, free) = std::mem::take(&mut progress.to_bind).into_iter().partition(is_gated_by_kueue);
        (progress.to_ungate, progress.to_bind) = (Some(gated), free);
    }

    if trial.replaces {
        trial.fork.delete_workloads_of(&submission.id.kind, &submission.id.key);
    }
    let existing = managed.existing_workload(trial, submission);
    if let Some(workload) = existing.as_ref().filter(|workload| workload.reservation().is_some()) {
        keep_admission(trial, submission, workload);
    } else if !managed.gates_pods {
        let whole =
            submission.sets.iter().enumerate().map(|(position, progress)| (position, progress.set.count)).collect_vec();
        admit(trial, submission, &managed, &whole)?;
    }
    submission.managed = Some(managed);
    Ok(())
}

/// For the pods that the API server has taken.
pub fn pass_pods(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<(), Unanswered> {
    let Some(managed) = submission.managed.clone() else { return Ok(()) };
    loop {
        submission.sets.iter_mut().for_each(ungate);
        let Some(waiting) =
            submission.sets.iter().position(|set| set.to_ungate.as_ref().is_some_and(|pods| !pods.is_empty()))
        else {
            return Ok(());
        };
        let unit = managed.unit_with(waiting, submission);
        if !managed.gates_pods || !admit(trial, submission, &managed, &unit)? {
            return Ok(());
        }
    }
}

fn is_gated_by_kueue(pod: &PodInfo) -> bool {
    pod.spec().scheduling_gates.iter().any(|gate| gate.name.starts_with(KUEUE_GATES))
}

/// Submits one Workload, of so many pods of each of these sets. Returns whether its pods may go on.
fn admit(
    trial: &mut Trial<'_>,
    submission: &mut Submission,
    managed: &Managed,
    unit: &[(usize, u32)],
) -> Result<bool, Unanswered> {
    let request = match managed.request(trial, submission, unit) {
        Ok(request) => request,
        Err(fault) => return Ok(refuse(submission, Refusal { fault, is_lasting: true, ahead: 0 })),
    };
    let Decision { cluster_queue, result } = trial.kueue().decide(&request)?;
    warn_of_hidden_settings(trial, &cluster_queue, &request, &result);
    let decision = submission.queue.get_or_insert_default();
    decision.cluster_queue = cluster_queue.clone();
    decision.request = Some(request.clone());
    let grant = match result {
        Ok(grant) => grant,
        Err(refusal) => return Ok(refuse(submission, refusal)),
    };

    for victim in &grant.victims {
        trial.fork.evict_workload(victim, trial.query.budget)?;
    }
    trial.fork.put(grant.to_workload(&request, &cluster_queue));
    decision.has_quota = true;
    decision.is_borrowing |= grant.is_borrowing;
    decision.victims.extend(grant.victims.iter().map(|victim| victim.key()));
    for ((&(position, asked), set), granted) in unit.iter().zip(&request.sets).zip(&grant.sets) {
        decision.record(&set.name, granted);
        let progress = &mut submission.sets[position];
        if granted.count < asked {
            progress.resize(granted.count);
        }
        progress.grants.extend(pod_grants(granted, &trial.cluster().catalog));
    }
    Ok(await_checks(submission, grant.checks))
}

fn refuse(submission: &mut Submission, refusal: Refusal) -> bool {
    submission.queue.get_or_insert_default().has_quota = false;
    submission.holds.push(Hold { is_lasting: refusal.is_lasting, cause: HoldCause::Kueue(refusal), set: None });
    false
}

/// Returns whether there is no check to wait for.
fn await_checks(submission: &mut Submission, checks: Vec<Text>) -> bool {
    if checks.is_empty() {
        return true;
    }
    submission.sets.iter_mut().for_each(|progress| progress.grants.clear());
    let refusal = Refusal { fault: QueueFault::AwaitsChecks(checks), is_lasting: false, ahead: 0 };
    submission.holds.push(HoldCause::Kueue(refusal).for_now());
    false
}

/// A workload that holds its quota already keeps its flavors.
fn keep_admission(trial: &Trial<'_>, submission: &mut Submission, workload: &KueueWorkload) {
    let decision = submission.queue.get_or_insert_default();
    let admission = workload.reservation().expect("the caller has checked");
    decision.cluster_queue = admission.cluster_queue.clone();
    for (progress, assignment) in submission.sets.iter_mut().zip(&admission.pod_set_assignments) {
        let count = assignment.count.unwrap_or(progress.set.count);
        let granted = SetGrant { count, flavors: assignment.flavors.clone(), levels: Vec::new(), domains: Vec::new() };
        progress.grants.extend(pod_grants(&SetGrant { count: u32::MAX, ..granted.clone() }, &trial.cluster().catalog));
        decision.record(&assignment.name, &granted);
    }
    let unready = workload.status.admission_checks.iter().filter(|check| check.state != "Ready");
    await_checks(submission, unready.map(|check| check.name.clone()).collect());
}

impl QueueDecision {
    fn record(&mut self, name: &Text, granted: &SetGrant) {
        match self
            .sets
            .iter_mut()
            .find(|(earlier_name, earlier)| earlier_name == name && earlier.flavors == granted.flavors)
        {
            Some((_, earlier)) => {
                earlier.count += granted.count;
                earlier.domains.extend_from_slice(&granted.domains);
            }
            None => self.sets.push((name.clone(), granted.clone())),
        }
    }
}

/// One for each domain or, without a topology, one for all the pods.
fn pod_grants(granted: &SetGrant, catalog: &Catalog) -> Vec<PodGrant> {
    let names = granted.flavors.iter().map(|(_, flavor)| flavor).unique();
    let flavors = names.filter_map(|name| catalog.named::<ResourceFlavor>(name)).collect_vec();
    let anywhere = [(Vec::new(), granted.count)];
    let domains = if granted.domains.is_empty() { &anywhere[..] } else { &granted.domains };

    let grant_in = |(values, pods): &(Vec<Text>, u32)| {
        let of_flavors = flavors.iter().flat_map(|flavor| flavor.spec.node_labels.iter());
        let labels = of_flavors.chain(granted.levels.iter().zip(values));
        PodGrant {
            pods: *pods,
            node_selector: labels.map(|(key, value)| (key.clone(), value.clone())).collect(),
            tolerations: flavors.iter().flat_map(|flavor| &flavor.spec.tolerations).cloned().collect(),
        }
    };
    domains.iter().map(grant_in).collect()
}

/// Gives each waiting pod what has been granted to it, and sends it on to the scheduler.
fn ungate(progress: &mut SetProgress) {
    let Some(waiting) = &mut progress.to_ungate else { return };
    while let Some(grant) = progress.grants.front_mut() {
        let pods = waiting.drain(..waiting.len().min(grant.pods as usize)).collect::<VecDeque<_>>();
        grant.pods -= pods.len() as u32;
        for (_, alike) in &pods.into_iter().chunk_by(|pod| Arc::as_ptr(&pod.shared)) {
            let mut shared = None;
            for pod in alike {
                let shared = shared.get_or_insert_with(|| grant.applied_to(&pod).shared).clone();
                progress.to_bind.push_back(PodInfo { shared, ..pod });
            }
        }
        if grant.pods > 0 {
            return;
        }
        progress.grants.pop_front();
    }
}

impl PodGrant {
    fn applied_to(&self, pod: &PodInfo) -> PodInfo {
        let mut pod = pod.to_pod();
        pod.spec.scheduling_gates.retain(|gate| !gate.name.starts_with(KUEUE_GATES));
        pod.spec.node_selector.fill_from(&self.node_selector);
        pod.spec.tolerations.extend_from_slice(&self.tolerations);
        PodInfo::new(pod, &mut PodInterners::default())
    }
}

/// Warns where something that Landfall cannot see, or does not reproduce, could change this very decision.
fn warn_of_hidden_settings(
    trial: &mut Trial<'_>,
    cluster_queue: &Text,
    request: &Request,
    result: &Result<Grant, Refusal>,
) {
    trial.consult(&[Kind::ClusterQueue, Kind::Cohort, Kind::ResourceFlavor, Kind::KueueWorkload]);
    let kueue = trial.kueue();
    let warn = |message: &str| trial.warning_log.warn(WarningKind::NotModelled, message);
    let reasons = match result {
        Err(Refusal { fault: QueueFault::NoQuota(reasons), .. }) => &reasons[..],
        _ => &[],
    };
    let queue = kueue.cluster.catalog.named::<ClusterQueue>(cluster_queue);
    if result.is_err() && queue.is_some_and(|queue| queue.spec.admission_scope.admission_mode.starts_with("UsageBased"))
    {
        warn(
            "the ClusterQueue orders Workloads by past usage, which is not reproduced: they are taken by priority and age",
        );
    }
    if let Some(config) = kueue.config {
        if config.blocks_admission && result.is_ok() {
            warn("with waitForPodsReady.blockAdmission, admission also waits until all admitted pods are ready");
        }
        return;
    }
    if reasons.iter().any(|reason| matches!(reason.fault, FlavorFault::Uncovered(_))) {
        warn(
            "Kueue's configuration may exclude or transform the resource that has no quota: give it with --kueue-config",
        );
    }
    if request.sets.iter().any(|set| !set.spec.resource_claims.is_empty()) {
        warn("only Kueue's configuration says which quota device claims take: give it with --kueue-config");
    }
    if !kueue.fair_strategies().is_empty() && result.as_ref().is_ok_and(|grant| !grant.victims.is_empty()) {
        warn("fair sharing is taken to have its default strategies: give Kueue's configuration with --kueue-config");
    }
}
