//! When a waiting workload starts at the latest, going by the deadlines of the work that runs now.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;

use super::trial::{Depth, Trial};
use super::{Gate, HoldCause, Outcome, Submission};
use crate::budget::Exhausted;
use crate::decide::{Fork, PodQuery, Unanswered};
use crate::index::Relation;
use crate::model::{Job, Key, Kind, PodInfo};

const STEPS_PER_RELEASE: usize = 500;

/// An object that is gone, with all that it holds, by some time.
struct Release {
    time: Timestamp,
    kind: Kind,
    key: Key,
}

/// `None` if the workload would still wait when every deadline has passed.
pub fn find(query: PodQuery<'_>, submission: &Submission) -> Result<Option<Timestamp>, Unanswered> {
    let waits_for_a_person =
        |cause: &HoldCause| cause.gate() == Gate::Controller || matches!(cause, HoldCause::SchedulingGates(_));
    if submission.outcome() != Outcome::Waits || submission.holds.iter().any(|hold| waits_for_a_person(&hold.cause)) {
        return Ok(None);
    }
    let releases = releases(query)?;
    let starts_after = |from: &Fork, batch: &[Release]| -> Result<(Fork, bool), Unanswered> {
        query.budget.spend(batch.len() * STEPS_PER_RELEASE)?;
        let mut fork = from.clone();
        batch.iter().for_each(|release| release.apply(&mut fork));
        let trial = Trial::new(PodQuery { cluster: fork.snapshot(), ..query }, Depth::Outcome)?;
        let starts = trial.submit(submission.document)?.is_some_and(|again| again.outcome().starts_now());
        Ok((fork, starts))
    };

    // Doubles the batch until one is enough, and then bisects that one. So the work grows with the wait.
    let mut too_early = Fork::of(query.cluster);
    let mut released = 0;
    let mut enough: Option<usize> = None;
    loop {
        let next = match enough {
            Some(enough) if enough - released <= 1 => return Ok(Some(releases[enough - 1].time)),
            Some(enough) => usize::midpoint(released, enough),
            None if released == releases.len() => return Ok(None),
            None => (4 * released).max(submission.total(|set| set.needed) as usize).clamp(1, releases.len()),
        };
        match starts_after(&too_early, &releases[released..next])? {
            (_, true) => enough = Some(next),
            (fork, false) => (too_early, released) = (fork, next),
        }
    }
}

impl Release {
    fn apply(&self, fork: &mut Fork) {
        if self.kind == Kind::Pod {
            fork.evict(&self.key);
        } else {
            fork.delete(self.kind, self.key.clone());
        }
    }
}

/// Everything that has a deadline, earliest first.
fn releases(query: PodQuery<'_>) -> Result<Vec<Release>, Exhausted> {
    let cluster = query.cluster;
    let of_pod = |pod: &Arc<PodInfo>, time| Release { time, kind: Kind::Pod, key: pod.key.clone() };
    let pods = cluster.links.all(Relation::PodDeadline).filter_map(|(_, key)| cluster.pod(key));
    let mut releases = pods.filter_map(|pod| Some(of_pod(pod, pod.deadline()?))).collect_vec();

    for (namespace, jobs) in &cluster.links.all(Relation::JobDeadline).chunk_by(|(namespace, _)| &namespace.name) {
        let deadline_of = |key: &Key| cluster.catalog.get::<Job>(namespace, &key.name)?.deadline();
        let deadlines: HashMap<_, _> = jobs.filter_map(|(_, key)| Some((&key.name, deadline_of(key)?))).collect();
        let pods = cluster.pods_in(namespace, query.budget)?.into_iter();
        releases.extend(pods.filter_map(|pod| Some(of_pod(pod, *deadlines.get(pod.job_name()?)?))));
    }
    releases.sort_by_key(|release| release.time);
    Ok(releases)
}
