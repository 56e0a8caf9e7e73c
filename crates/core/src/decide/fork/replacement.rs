//! What a pod's controller does once the pod is evicted.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::Fork;
use crate::model::{Job, PodFailureRule, PodInfo, PodInterners, PodStatus};

/// The `backoffLimit` of a Job that sets neither it nor `backoffLimitPerIndex`.
const DEFAULT_BACKOFF_LIMIT: i32 = 6;
/// An evicted container exits with one of these: it ends on SIGTERM, or is killed after its grace period.
const EVICTION_EXIT_CODES: [i32; 2] = [143, 137];

/// What takes the place of an evicted pod.
pub enum Replacement {
    /// Its controller makes this pod, which will get new claims and ephemeral volumes from its templates.
    Pod(Arc<PodInfo>),
    /// It has no controller. This is the pod as it would be if someone created it again.
    NoController(Arc<PodInfo>),
    /// It is a DaemonSet's pod or a static one, which is of no use on another node.
    NotNeeded,
    /// Its Job makes no other.
    JobFails(JobFailure),
}

/// Why a Job does not replace an evicted pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobFailure {
    /// The Job is out of retries, and fails.
    BackoffLimit(i32),
    /// `backoffLimitPerIndex` is 0, so the pod's index fails.
    BackoffLimitPerIndex,
    /// A rule of the `podFailurePolicy` fails the Job or the pod's index.
    PodFailurePolicy,
}

impl Fork {
    /// What follows `pod`, which has been evicted from this fork.
    ///
    /// Evict all the pods that go together first, since a Job counts each of them against its retries.
    pub fn replacement_for(&self, pod: &PodInfo) -> Replacement {
        if pod.belongs_to_node() {
            return Replacement::NotNeeded;
        }
        if pod.controller().is_none() {
            return Replacement::NoController(created_again(pod));
        }
        match self.job_of(pod).and_then(|job| job_failure(job)) {
            Some(failure) => Replacement::JobFails(failure),
            None => Replacement::Pod(created_again(pod)),
        }
    }

    /// A Job counts a deleted pod as failed, unless its `podFailurePolicy` says to ignore it.
    pub(super) fn count_job_failure(&mut self, pod: &PodInfo) {
        // The Job has counted a terminating pod already.
        if pod.is_terminating {
            return;
        }
        if let Some(job) = self.job_of(pod)
            && action_on_eviction(job) != Some("Ignore")
        {
            let mut job = Job::clone(job);
            job.status.failed = job.status.failed.saturating_add(1);
            self.put(job);
        }
    }

    fn job_of(&self, pod: &PodInfo) -> Option<&Arc<Job>> {
        self.snapshot.catalog.get(&pod.key.namespace, pod.job_name()?)
    }
}

/// The pod as a new one of the same template: on no node, and with no claims made for it yet.
fn created_again(evicted: &PodInfo) -> Arc<PodInfo> {
    let mut pod = evicted.to_pod();
    // No real pod can have such a name, so it inherits no claim and takes no other pod's place.
    pod.metadata.name = format_smolstr!("{}[new]", pod.metadata.name);
    pod.metadata.deletion_timestamp = None;
    pod.spec.node_name = "".into();
    pod.status = PodStatus::default();
    Arc::new(PodInfo::new(pod, &mut PodInterners::default()))
}

/// `job` has counted the eviction already.
fn job_failure(job: &Job) -> Option<JobFailure> {
    match action_on_eviction(job) {
        Some("Ignore") => return None,
        Some("FailJob" | "FailIndex") => return Some(JobFailure::PodFailurePolicy),
        _ => {}
    }
    let per_index = job.spec.backoff_limit_per_index;
    let default_limit = if per_index.is_some() { i32::MAX } else { DEFAULT_BACKOFF_LIMIT };
    let limit = job.spec.backoff_limit.unwrap_or(default_limit);
    if job.status.failed > limit {
        return Some(JobFailure::BackoffLimit(limit));
    }
    (per_index == Some(0)).then_some(JobFailure::BackoffLimitPerIndex)
}

/// The action of the first rule of the Job's `podFailurePolicy` that an evicted pod is sure to match.
fn action_on_eviction(job: &Job) -> Option<&str> {
    let rule = job.spec.pod_failure_policy.rules.iter().find(|rule| matches_eviction(rule))?;
    Some(&rule.action)
}

fn matches_eviction(rule: &PodFailureRule) -> bool {
    if let Some(exit_codes) = &rule.on_exit_codes {
        let wants_listed = exit_codes.operator == "In";
        return EVICTION_EXIT_CODES.iter().all(|code| exit_codes.values.contains(code) == wants_listed);
    }
    // A drain, a taint, a preemption and a node's removal all give the pod this condition.
    let mut patterns = rule.on_pod_conditions.iter();
    patterns
        .any(|pattern| pattern.condition_type == "DisruptionTarget" && matches!(pattern.status.as_str(), "True" | ""))
}
