//! The other Workloads that wait, as far as they keep a head from being admitted.
//!
//! A BestEffortFIFO queue sets aside what it cannot admit, so only the heads of StrictFIFO queues are in the way.

use std::cmp::Ordering;
use std::sync::Arc;

use itertools::Itertools;

use super::flavors::{Mode, ScanStart};
use super::ledger::Ledger;
use super::{Head, Kueue, Nomination, Request};
use crate::budget::Exhausted;
use crate::index::queues::{QueueOrder, Tree};
use crate::model::Key;
use crate::model::kueue::{KueueWorkload, VictimPolicy};

const MAX_COUNTED: usize = 1000;

/// The Workloads that wait in one ClusterQueue, in order, without those that it has set aside whatever its strategy.
fn waiting<'a>(
    kueue: Kueue<'a>,
    tree: &'a Tree,
    node: usize,
) -> impl Iterator<Item = (&'a QueueOrder, &'a Arc<KueueWorkload>)> {
    let member = &tree.nodes[node];
    let selector = member.queue.as_ref().and_then(|queue| queue.spec.namespace_selector.as_ref());
    let is_selected = move |local: &&Key| {
        selector.is_some_and(|selector| selector.matches(kueue.cluster.catalog.namespace_labels(&local.namespace)))
    };
    let with_pending = member.local_queues.iter().filter(move |local| kueue.cluster.queues.pending_count(local) > 0);
    let queues = with_pending.filter(is_selected).map(move |local| kueue.cluster.queues.pending_in(local));
    queues
        .kmerge_by(|one, other| one.0 < other.0)
        .filter(|(_, workload)| workload.status.requeue_state.requeue_at.is_none())
}

fn ahead_of<'h>(head: &'h Head<'_>) -> impl Iterator<Item = &'h Arc<KueueWorkload>> {
    let own = &head.request.order;
    let earlier = waiting(head.kueue, head.tree, head.node).take_while(move |(order, _)| *order < own);
    earlier.filter(|(order, _)| order.key != own.key).map(|(_, workload)| workload)
}

pub fn count_ahead_of(head: &Head<'_>) -> usize {
    ahead_of(head).take(MAX_COUNTED).count()
}

/// The Workload that a StrictFIFO queue keeps trying in place of this one.
pub fn blocker_of(head: &Head<'_>) -> Option<Key> {
    if head.queue.is_strict_fifo() { ahead_of(head).next().map(|workload| workload.key()) } else { None }
}

impl<'a> Kueue<'a> {
    /// The Workloads that wait in the cohort tree of the request's queue and that may get freed quota before it does.
    pub fn rivals_of(self, request: &Request) -> Vec<Arc<KueueWorkload>> {
        let catalog = &self.cluster.catalog;
        let local_queue =
            catalog.get::<crate::model::kueue::LocalQueue>(&request.order.key.namespace, &request.local_queue);
        let Some((tree, own)) =
            local_queue.and_then(|local| self.cluster.queues.forest(catalog).find(&local.spec.cluster_queue))
        else {
            return Vec::new();
        };
        // Another queue's Workload can go first whatever its age, if it borrows less.
        let in_queue = |node: usize| {
            waiting(self, tree, node).take_while(move |(order, _)| node != own || **order < request.order)
        };
        let in_order = (0..tree.nodes.len()).map(in_queue).kmerge_by(|one, other| one.0 < other.0);
        in_order.filter(|(order, _)| order.key != request.order.key).map(|(_, workload)| workload.clone()).collect()
    }
}

/// The head of another queue that goes first in the cycle and holds so much that the nomination no longer fits.
pub fn rival_that_starves<'a>(
    head: &Head<'a>,
    nomination: &Nomination<'a>,
    ledger: &Ledger<'a>,
) -> Result<Option<Key>, Exhausted> {
    let Head { kueue, tree, .. } = *head;
    let is_rival = |&node: &usize| {
        let member = &tree.nodes[node];
        node != head.node
            && member.inactive.is_none()
            && member.queue.as_ref().is_some_and(|queue| queue.is_strict_fifo())
    };
    let needed = nomination.assignment.usage();
    let mut held = None;

    for node in (0..tree.nodes.len()).filter(is_rival) {
        let Some((_, workload)) = waiting(kueue, tree, node).next() else { continue };
        let request = Request::of_workload(workload, kueue);
        let rival = Head::new(kueue, tree, node, &request);
        if request.invalid.is_some() {
            continue;
        }
        let theirs = rival.nominate(ledger, &ScanStart::new())?;
        if theirs.assignment.mode == Mode::NoFit || cycle_order(ledger, (&rival, &theirs), (head, nomination)).is_gt() {
            continue;
        }
        let held = held.get_or_insert_with(|| ledger.without(&nomination.victims));
        hold_quota(&rival, &theirs, held);
        if !held.has_available(head.node, &needed) {
            return Ok(Some(workload.key()));
        }
    }
    Ok(None)
}

/// A head that waits for preemption holds quota for the cycle, unless it can always take that back later.
fn hold_quota<'a>(head: &Head<'_>, nomination: &Nomination<'_>, ledger: &mut Ledger<'a>) {
    let usage = nomination.assignment.usage();
    if nomination.gets_quota() {
        // What its victims give up goes to it.
        if nomination.victims.is_empty() {
            ledger.add_all(head.node, &usage, 1);
        }
        return;
    }
    if head.queue.spec.preemption.reclaim_within_cohort == VictimPolicy::Any {
        return;
    }
    for (pair, amount) in usage {
        let quota = head.tree.quota(head.node, pair);
        let unused = quota.nominal.saturating_sub(ledger.usage(head.node, pair));
        let most = match nomination.assignment.borrowing_level() {
            0 => unused.max(0),
            _ => quota.borrowing_limit.map_or(i64::MAX, |limit| unused.saturating_add(limit)),
        };
        ledger.add(head.node, pair, amount.min(most));
    }
}

type Entry<'e, 'a> = (&'e Head<'a>, &'e Nomination<'a>);

/// Less if the first of two heads commits first in a cycle.
fn cycle_order(ledger: &Ledger<'_>, one: Entry<'_, '_>, other: Entry<'_, '_>) -> Ordering {
    let by_age = one.0.request.order.cmp(&other.0.request.order);
    if one.0.kueue.fair_strategies().is_empty() {
        return one.1.assignment.borrowing_level().cmp(&other.1.assignment.borrowing_level()).then(by_age);
    }

    // Each is judged by its subtree just below their common ancestor, as that would be with it admitted.
    let standing = |(head, nomination): Entry<'_, '_>, (rival, _): Entry<'_, '_>| {
        let tree = head.tree;
        let side = tree
            .path(head.node)
            .take_while(|&node| tree.path(rival.node).all(|shared| shared != node))
            .last()
            .unwrap_or(head.node);
        let usage = nomination.assignment.usage();
        let mut admitted = ledger.clone();
        admitted.add_all(head.node, &usage, 1);
        (usage.iter().any(|&(pair, amount)| amount > 0 && admitted.borrows_with(side, pair, 0)), admitted.share(side))
    };
    let (one_borrows, one_share) = standing(one, other);
    let (other_borrows, other_share) = standing(other, one);
    one_borrows.cmp(&other_borrows).then(one_share.compare(other_share)).then(by_age)
}
