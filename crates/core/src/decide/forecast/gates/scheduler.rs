//! The scheduler: binds a workload's pods one after another, after the Pending pods that are ahead of them.

mod backlog;
mod binder;

use std::collections::VecDeque;

use itertools::Itertools;

pub use self::backlog::Backlog;
use self::binder::{Binder, Turn};
use crate::decide::forecast::trial::Trial;
use crate::decide::forecast::{Gate, Hold, HoldCause, SetProgress, Submission, Unschedulable};
use crate::decide::place::{self, JobQuery, Obstacle, Placement, TopologyRequest};
use crate::decide::{Reservation, Unanswered, Verdict};
use crate::index::{Slot, Snapshot};
use crate::manifest::PodSet;
use crate::model::{Key, Kind, PodInfo, Text, WarningKind, names};

/// The schedulers that start all of a job's pods or none.
const GANG_SCHEDULERS: [&str; 2] = ["volcano", names::KAI_SCHEDULER];

pub fn pass(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<(), Unanswered> {
    if hold_gated_sets(submission) {
        return Ok(());
    }
    let Some(first) = submission.sets.iter().flat_map(|set| set.to_bind.front()).min_by_key(|pod| pod.shared.priority)
    else {
        return Ok(());
    };
    let is_gang = is_gang(first, submission);
    backlog::bind_pods_ahead_of(first, trial, submission)?;
    if is_gang { bind_all_or_none(trial, submission) } else { bind_one_by_one(trial, submission) }
}

/// Returns whether any set has scheduling gates.
fn hold_gated_sets(submission: &mut Submission) -> bool {
    let earlier_holds = submission.holds.len();
    for (position, progress) in submission.sets.iter().enumerate() {
        let gates = progress.to_bind.front().map_or(&[][..], |pod| &pod.spec().scheduling_gates);
        if !gates.is_empty() {
            let names = gates.iter().map(|gate| gate.name.clone()).collect();
            submission.holds.push(HoldCause::SchedulingGates(names).for_now().on_set(position));
        }
    }
    submission.holds.len() > earlier_holds
}

fn is_gang(pod: &PodInfo, submission: &Submission) -> bool {
    let is_service = submission.id.is(Kind::Deployment) || submission.id.is(Kind::StatefulSet);
    pod.spec().group_ref().is_some()
        || pod.labels.contains(names::COSCHEDULING_GROUP)
        || GANG_SCHEDULERS.contains(&pod.spec().scheduler_name.as_str()) && !is_service
}

/// A pod can need another set's pod to be bound first, so the sets are tried again for as long as any gets further.
fn bind_one_by_one(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<(), Unanswered> {
    loop {
        let mut holds = Vec::new();
        let mut has_bound_since_a_failure = false;
        for (position, progress) in submission.sets.iter_mut().enumerate() {
            let Turn { landings, victims, failure } = take_turn(trial, progress)?;
            has_bound_since_a_failure |= !holds.is_empty() && !landings.is_empty();
            submission.victims.extend(victims);
            landings.into_iter().for_each(|(pod, node)| progress.land(pod, node));
            holds.extend(failure.map(|failure| unschedulable(trial, progress, failure).on_set(position)));
        }
        if !has_bound_since_a_failure {
            submission.holds.extend(holds);
            return Ok(());
        }
    }
}

fn take_turn(trial: &mut Trial<'_>, progress: &mut SetProgress) -> Result<Turn, Unanswered> {
    if progress.pinned_to.is_empty() {
        return Binder::bind_in_turn(trial, &mut progress.to_bind);
    }
    let mut whole = Turn::default();
    for (pod, node) in progress.to_bind.drain(..).zip(progress.pinned_to.drain(..)) {
        let turn = Binder::bind_on(node, trial, &mut VecDeque::from([pod]))?;
        whole.landings.extend(turn.landings);
        whole.victims.extend(turn.victims);
        whole.failure = whole.failure.or(turn.failure);
    }
    Ok(whole)
}

fn bind_all_or_none(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<(), Unanswered> {
    if submission.sets.iter().any(|set| set.bound + (set.to_bind.len() as u32) < set.needed) {
        return Ok(());
    }
    let waiting_set = |progress: &SetProgress| PodSet {
        min_count: Some(progress.needed.saturating_sub(progress.bound)),
        ..progress.for_placing(progress.to_bind.len() as u32)
    };
    let sets = submission.sets.iter().map(waiting_set).collect_vec();
    let placement = with_job(trial, &sets, trial.cluster(), place::place)?;
    // Admitting and binding the pods warns of the kinds that are missing.
    for warning in placement.warnings.iter().filter(|warning| warning.kind != WarningKind::MissingKind) {
        trial.warning_log.add(warning.clone());
    }

    for assignment in &placement.assignments {
        let progress = &mut submission.sets[assignment.set];
        let mut pods: VecDeque<_> = progress.to_bind.drain(..assignment.count as usize).collect();
        let landings = Binder::bind_on(assignment.node, trial, &mut pods)?.landings;
        landings.into_iter().for_each(|(pod, node)| progress.land(pod, node));
    }
    submission.holds.extend(hold_of_placement(trial, &submission.sets, placement));
    Ok(())
}

/// Asks about these pod sets as one job, in some state of the fork.
pub(super) fn with_job<R>(
    trial: &Trial<'_>,
    sets: &[PodSet],
    cluster: &Snapshot,
    ask: impl FnOnce(&JobQuery<'_>) -> R,
) -> R {
    // The last position is no real job's, so these pods take the place of none that are bound.
    ask(&JobQuery {
        query: trial.query_about(&sets[0], cluster),
        sets,
        topology: &TopologyRequest::default(),
        position: usize::MAX - 1,
    })
}

fn hold_of_placement(trial: &Trial<'_>, sets: &[SetProgress], placement: Placement) -> Option<Hold> {
    let (position, obstacle) =
        placement.sets.into_iter().enumerate().find_map(|(position, set)| Some((position, set.obstacle?)))?;
    let failure = Failure { obstacle, cluster: trial.cluster().clone(), terminating: Vec::new() };
    Some(unschedulable(trial, &sets[position], failure).on_set(position))
}

/// Why one pod gets no node.
struct Failure {
    obstacle: Obstacle,
    cluster: Snapshot,
    terminating: Vec<Key>,
}

fn unschedulable(
    trial: &Trial<'_>,
    progress: &SetProgress,
    Failure { obstacle, cluster, terminating }: Failure,
) -> Hold {
    let taken_by = trial.backlog.as_ref().map(|backlog| backlog.bound.clone()).unwrap_or_default();
    let namespace_selector = progress.namespace_selector.clone();
    HoldCause::Unschedulable(Box::new(Unschedulable { obstacle, cluster, taken_by, terminating, namespace_selector }))
        .for_now()
}

/// Finds out whether the nodes could ever hold the workload, even if an earlier gate keeps its pods from being tried.
pub fn judge_waiting(trial: &Trial<'_>, submission: &mut Submission) -> Result<(), Unanswered> {
    // Until the queue has chosen flavors, it is not known which taints the pods will tolerate.
    let lacks_flavors =
        submission.queue.is_some() && submission.sets.iter().any(|set| set.bound == 0 && set.to_bind.is_empty());
    if lacks_flavors || submission.holds.iter().any(|hold| hold.is_lasting) {
        return Ok(());
    }
    let sets = sets_needed_at_once(submission);
    let verdict = match with_job(trial, &sets, trial.cluster(), place::verdict) {
        // The API server would refuse pods that have not reached it yet. It is only a guess that this still holds by then.
        Err(Unanswered::Invalid(_)) => return Ok(()),
        verdict => verdict?,
    };
    if verdict != Verdict::Never {
        return Ok(());
    }
    if !submission.holds.iter().any(|hold| matches!(hold.cause, HoldCause::Unschedulable(_))) {
        let own_sets = &sets[..submission.sets.len()];
        let placement = with_job(trial, own_sets, trial.query.cluster, place::place)?;
        submission.holds.extend(hold_of_placement(trial, &submission.sets, placement));
    }
    for hold in &mut submission.holds {
        hold.is_lasting |= hold.cause.gate() == Gate::Scheduler && !matches!(hold.cause, HoldCause::SchedulingGates(_));
    }
    Ok(())
}

/// The pods that have to be on nodes together. For a rollout that is stuck, they are its old pods and one more new one.
fn sets_needed_at_once(submission: &Submission) -> Vec<PodSet> {
    let mut bound_old_pods = submission.old_pods.iter().filter(|pod| pod.is_bound());
    let Some(old_pod) = bound_old_pods.next() else {
        return submission.sets.iter().map(|progress| progress.for_placing(progress.needed)).collect();
    };
    let mut pod = old_pod.to_pod();
    pod.spec.node_name = Text::default();
    let count = 1 + bound_old_pods.count() as u32;
    let old = PodSet { name: "old".into(), count, pod, passed_api_admission: true, ..PodSet::default() };
    let new = &submission.sets[0];
    vec![new.for_placing(new.bound + 1), old]
}

/// Binds pods where another answer has put them. Only the node's gate looks at them after that.
pub fn assume_landings(trial: &mut Trial<'_>, submission: &mut Submission, landings: &[(&Text, Slot)]) {
    hold_gated_sets(submission);
    for &(set_name, node) in landings {
        if let Some(progress) = submission.sets.iter_mut().find(|progress| progress.set.name == *set_name)
            && let Some(pod) = progress.to_bind.pop_front()
        {
            if !pod.spec().volumes.is_empty() {
                trial.fork.bind(pod.clone(), node, Reservation::default());
            }
            progress.land(pod, node);
        }
    }
}

impl SetProgress {
    fn land(&mut self, pod: PodInfo, node: Slot) {
        self.bound += 1;
        self.nodes.push(node);
        self.to_run.push((pod, node));
    }
}
