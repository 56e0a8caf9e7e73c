//! When a waiting workload starts at the latest, going by the deadlines of the work that runs now.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;

use super::trial::{Depth, Trial};
use super::{Gate, HoldCause, Outcome, Submission};
use crate::budget::{Budget, Exhausted};
use crate::decide::kueue::{Decision, Kueue, Request};
use crate::decide::{Fork, PodQuery, Unanswered};
use crate::index::{Relation, Snapshot};
use crate::model::kueue::KueueWorkload;
use crate::model::{Job, Key, Kind, PodInfo};

const STEPS_PER_RELEASE: usize = 500;
/// With more Workloads than this that could get freed quota first, no time is given.
const MAX_RIVALS: usize = 100;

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
    let request = submission.queue.as_ref().and_then(|queue| queue.request.as_ref()).filter(|_| !releases.is_empty());
    let rivals = request.map(|request| kueue_in(query.cluster, query).rivals_of(request)).unwrap_or_default();
    if rivals.len() > MAX_RIVALS {
        return Ok(None);
    }
    let starts_after = |from: &Fork, batch: &[Release]| -> Result<(Fork, bool), Unanswered> {
        query.budget.spend(batch.len() * STEPS_PER_RELEASE)?;
        let mut fork = from.clone();
        batch.iter().try_for_each(|release| release.apply(&mut fork, query.budget))?;
        let mut with_rivals = fork.clone();
        for rival in &rivals {
            admit_if_it_fits(rival, &mut with_rivals, query)?;
        }
        let trial = Trial::new(PodQuery { cluster: with_rivals.snapshot(), ..query }, Depth::Outcome)?;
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
    fn apply(&self, fork: &mut Fork, budget: &Budget) -> Result<(), Exhausted> {
        let catalog = &fork.snapshot().catalog;
        match self.kind {
            Kind::Pod => drop(fork.evict(&self.key)),
            Kind::Job => fork.delete_workloads_of("Job", &self.key),
            _ => {
                if let Some(workload) = catalog.get::<KueueWorkload>(&self.key.namespace, &self.key.name).cloned() {
                    fork.evict_workload(&workload, budget)?;
                }
            }
        }
        Ok(())
    }
}

fn kueue_in<'a>(cluster: &'a Snapshot, query: PodQuery<'a>) -> Kueue<'a> {
    Kueue { cluster, config: query.settings.kueue.as_ref(), budget: query.budget }
}

/// A Workload that is admitted here is taken to run for ever, so the time that is found stays a bound.
fn admit_if_it_fits(workload: &KueueWorkload, fork: &mut Fork, query: PodQuery<'_>) -> Result<(), Exhausted> {
    let kueue = kueue_in(fork.snapshot(), query);
    let request = Request::of_workload(workload, kueue);
    let Decision { cluster_queue, result } = kueue.decide(&request)?;
    if let Some(grant) = result.ok().filter(|grant| grant.victims.is_empty()) {
        fork.put(grant.to_workload(&request, &cluster_queue));
    }
    Ok(())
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
        releases.extend(deadlines.into_iter().map(|(name, time)| Release {
            time,
            kind: Kind::Job,
            key: Key::new(namespace, name),
        }));
    }
    let workloads = cluster
        .links
        .all(Relation::WorkloadDeadline)
        .filter_map(|(_, key)| cluster.catalog.get::<KueueWorkload>(&key.namespace, &key.name));
    releases.extend(workloads.filter_map(|workload| {
        Some(Release { time: workload.deadline()?, kind: Kind::KueueWorkload, key: workload.key() })
    }));
    releases.sort_by_key(|release| release.time);
    Ok(releases)
}
