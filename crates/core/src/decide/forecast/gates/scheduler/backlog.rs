//! The cluster's Pending pods, which take room before a new pod of the same or a lower priority does.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;
use indexmap::IndexMap;
use jiff::Timestamp;

use super::binder::Binder;
use crate::decide::Unanswered;
use crate::decide::forecast::Submission;
use crate::decide::forecast::trial::Trial;
use crate::model::{Binding, Key, PodInfo};

const STEPS_PER_POD: usize = 50;

#[derive(Default)]
pub struct Backlog {
    /// Alike pods, in the order of the scheduler's queue.
    groups: Vec<VecDeque<PodInfo>>,
    /// How many of the first groups have been tried since room was last freed.
    tried: usize,
    /// The pods that have been given a node.
    pub bound: Vec<Key>,
}

/// A pod's place in the scheduler's queue. One that has yet to be created comes after its equals.
fn queue_order(pod: &PodInfo) -> (Reverse<i32>, Timestamp) {
    let is_new = pod.key.name.ends_with(']');
    (Reverse(pod.shared.priority), if is_new { Timestamp::MAX } else { pod.pending_since.unwrap_or(Timestamp::MIN) })
}

impl Backlog {
    /// A nominated pod is left out, since every scheduling cycle already leaves room for it.
    fn of(trial: &Trial<'_>) -> Result<Self, Unanswered> {
        let mut groups = IndexMap::<_, VecDeque<PodInfo>, foldhash::fast::RandomState>::default();
        for pod in trial.query.cluster.unbound_pods() {
            trial.query.budget.spend(STEPS_PER_POD)?;
            let spec = pod.spec();
            let is_tried =
                spec.scheduling_gates.is_empty() && trial.query.settings.profile(&spec.scheduler_name).is_some();
            // The pods of a gang take no room until all of them fit, and that cannot be told from one.
            if pod.binding == Binding::Pending && is_tried && !pod.is_terminating && spec.group_ref().is_none() {
                groups.entry(Arc::as_ptr(&pod.shared)).or_default().push_back(PodInfo::clone(pod));
            }
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        for group in &mut groups {
            group.make_contiguous().sort_by_key(queue_order);
        }
        groups.sort_by_key(|group| queue_order(&group[0]));
        Ok(Self { groups, ..Self::default() })
    }

    /// To be called when room has been freed.
    pub fn retry(&mut self) {
        self.tried = 0;
    }
}

/// Binds the Pending pods that come before `pod` in the queue and that fit, other than the workload's own.
pub fn bind_pods_ahead_of(pod: &PodInfo, trial: &mut Trial<'_>, submission: &Submission) -> Result<(), Unanswered> {
    let mut backlog = trial.backlog.take().map_or_else(|| Backlog::of(trial), Ok)?;
    let own_pods =
        submission.sets.iter().flat_map(|set| &set.to_bind).chain(submission.old_pods.iter().map(Arc::as_ref));
    let own_keys: HashSet<&Key> =
        if backlog.groups.is_empty() { HashSet::default() } else { own_pods.map(|own| &own.key).collect() };

    while let Some(group) = backlog.groups.get_mut(backlog.tried) {
        let is_waiting = |other: &PodInfo| trial.cluster().pod(&other.key).is_some_and(|now| !now.is_bound());
        if group.front().is_some_and(|first| own_keys.contains(&first.key) || !is_waiting(first)) {
            group.retain(|other| !own_keys.contains(&other.key) && is_waiting(other));
        }
        if group.front().is_some_and(|first| queue_order(first) >= queue_order(pod)) {
            break;
        }
        let landings = Binder::bind_without_preempting(trial, group)?;
        backlog.bound.extend(landings.into_iter().map(|(bound, _)| bound.key));
        backlog.tried += 1;
    }
    trial.backlog = Some(backlog);
    Ok(())
}
