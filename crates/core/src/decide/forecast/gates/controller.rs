//! The workload's controller: which pods it has already, which it asks for, and which it deletes to make way.

mod existing;
mod strategy;

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::Itertools;

use self::existing::Existing;
use self::strategy::Strategy;
use crate::decide::Unanswered;
use crate::decide::forecast::trial::Trial;
use crate::decide::forecast::{Change, HoldCause, SetProgress, Submission};
use crate::manifest::{GENERATED, PER_POD_LABELS};
use crate::model::{Binding, Job, Kind, PodInfo, WarningKind};

/// The fields with which the various kinds are told to make no pods.
const SUSPEND_FIELDS: [&str; 3] = ["/spec/suspend", "/spec/runPolicy/suspend", "/spec/jobTemplate/spec/suspend"];
const PAUSED: &str = "/spec/paused";

pub struct Controller {
    strategy: Strategy,
    /// For each pod set, the indexes of the pods that have yet to be asked for.
    missing: Vec<VecDeque<u32>>,
}

impl Controller {
    /// Sorts the workload's present pods into those that stay and those that are to be replaced.
    pub fn new(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<Self, Unanswered> {
        let document = trial.document(submission.document);
        let mut strategy = Strategy::of(&submission.id, document, submission.sets[0].set.count);
        if submission.id.is(Kind::Job) {
            // Only Kueue starts a Job with fewer pods than its parallelism.
            submission.sets[0].needed = submission.sets[0].set.count;
        }

        if submission.id.is(Kind::DaemonSet) {
            pin_to_each_node(trial, &mut submission.sets[0]);
        }

        let mut kept = Vec::new();
        if let Some(existing) = Existing::find(trial, submission)? {
            submission.change = existing.change;
            if trial.replaces {
                submission.change = Change::ReplacesPods;
                strategy = Strategy::AllAtOnce;
            } else {
                check_update(trial, submission, &existing);
            }
            (submission.old_pods, kept) = existing
                .pods
                .into_iter()
                .partition(|pod| submission.change == Change::ReplacesPods && strategy.replaces(pod));
        }

        let mut kept_by_set = kept.into_iter().into_group_map_by(|pod| set_of(pod, &submission.sets));
        let mut missing = Vec::new();
        for (position, progress) in submission.sets.iter_mut().enumerate() {
            let kept = kept_by_set.remove(&position).unwrap_or_default();
            missing.push(strategy.missing_indexes(progress.set.count, &kept, &submission.old_pods));
            adopt(trial, progress, kept, &strategy);
        }
        strategy.sort_for_deletion(&mut submission.old_pods, submission.sets[0].set.count);
        Ok(Self { strategy, missing })
    }

    pub fn check_suspension(&self, trial: &Trial<'_>, submission: &mut Submission) {
        let document = trial.document(submission.document);
        let paused = (submission.change != Change::KeepsPods).then_some(PAUSED);
        // Kueue resumes a job that it admits. A CronJob's own field is not the job's.
        let is_lifted = |field: &&str| {
            submission.queue.is_some() && !(submission.id.is(Kind::CronJob) && *field == SUSPEND_FIELDS[0])
        };
        let mut fields = SUSPEND_FIELDS.into_iter().filter(|field| !is_lifted(field)).chain(paused);
        if let Some(field) = fields.find(|field| document.pointer(field).is_some_and(|value| value == true)) {
            submission.holds.push(HoldCause::Suspended(field).for_now());
        }
    }

    /// Deletes the old pods and asks for the new ones that the strategy allows now. Returns false if there are none.
    pub fn next_wave(&mut self, trial: &mut Trial<'_>, submission: &mut Submission) -> bool {
        let old_count = submission.old_pods.len();
        let deletions = self.strategy.deletions(&submission.sets[0], &submission.old_pods, self.missing[0].len());
        for pod in submission.old_pods.drain(old_count - deletions..) {
            trial.fork.evict(&pod.key);
            trial.fork.delete_workloads_of("Pod", &pod.key);
        }
        if deletions > 0
            && let Some(backlog) = &mut trial.backlog
        {
            backlog.retry();
        }

        let mut has_asked = false;
        for (progress, missing) in submission.sets.iter_mut().zip(&mut self.missing) {
            let count = self.strategy.creations(progress, submission.old_pods.len(), missing.len());
            progress.to_create.extend(missing.drain(..count));
            has_asked |= count > 0;
        }
        deletions > 0 || has_asked
    }

    /// Asks for every pod at once, whatever the strategy.
    pub fn request_all(&mut self, submission: &mut Submission) {
        for (progress, missing) in submission.sets.iter_mut().zip(&mut self.missing) {
            progress.to_create.extend(missing.drain(..).take(progress.set.count as usize));
        }
    }
}

/// A DaemonSet wants a pod on each node that it selects and tolerates. With no such node, one pod shows why.
fn pin_to_each_node(trial: &Trial<'_>, progress: &mut SetProgress) {
    let nodes = &trial.cluster().nodes;
    let spec = &progress.set.pod.spec;
    progress.pinned_to = nodes.in_order(&nodes.suiting(spec, &[])).collect();
    progress.set.count = progress.pinned_to.len().max(1) as u32;
    progress.needed = progress.set.count;
}

/// Holds an update that the API server refuses or that does nothing, and counts what a Job has done already.
fn check_update(trial: &Trial<'_>, submission: &mut Submission, existing: &Existing) {
    let id = &submission.id;
    let job = trial.query.cluster.catalog.get::<Job>(&id.key.namespace, &id.key.name).filter(|_| id.is(Kind::Job));
    if existing.change == Change::ReplacesPods {
        if id.is(Kind::Job) || id.is(Kind::Pod) {
            submission.holds.push(HoldCause::Immutable.for_good());
        } else if ![Kind::Deployment, Kind::StatefulSet, Kind::DaemonSet].into_iter().any(|kind| id.is(kind)) {
            let message =
                format!("{} {} exists with other pods, and is taken to replace them all at once", id.kind, id.key);
            trial.warning_log.warn(WarningKind::NotModelled, message);
        }
    } else if job.is_some_and(|job| job.is_finished()) {
        submission.holds.push(HoldCause::Finished.for_good());
    } else if let Some(job) = job {
        let left = match job.spec.completions {
            Some(completions) => u32::try_from(completions.saturating_sub(job.status.succeeded)).unwrap_or(0),
            // Without completions, a Job makes no more pods once one has succeeded.
            None if job.status.succeeded > 0 => existing.pods.len() as u32,
            None => u32::MAX,
        };
        let progress = &mut submission.sets[0];
        progress.resize(progress.set.count.min(left));
    }
}

/// The position of the pod set whose labels the pod has.
fn set_of(pod: &PodInfo, sets: &[SetProgress]) -> usize {
    let has_labels_of = |progress: &SetProgress| {
        let labels = progress.set.pod.metadata.labels.iter();
        let mut shared =
            labels.filter(|(key, value)| !value.contains(GENERATED) && !PER_POD_LABELS.contains(&key.as_str()));
        shared.all(|(key, value)| pod.labels.get(key).is_none_or(|own| own == value))
    };
    sets.iter().position(has_labels_of).unwrap_or(0)
}

/// Counts the pods that the set has already, and deletes those that it no longer wants.
fn adopt(trial: &mut Trial<'_>, progress: &mut SetProgress, mut pods: Vec<Arc<PodInfo>>, strategy: &Strategy) {
    let wanted = progress.set.count;
    strategy.sort_for_deletion(&mut pods, wanted);
    for pod in pods {
        if progress.created == wanted || strategy.is_surplus(&pod, wanted) {
            trial.fork.evict(&pod.key);
            continue;
        }
        progress.created += 1;
        if let Binding::Bound(node) = &pod.binding {
            progress.bound += 1;
            progress.running += 1;
            progress.nodes.extend(trial.cluster().nodes.slot(node));
        } else {
            progress.to_bind.push_back(existing::as_asked_about(&pod, progress));
        }
    }
}
