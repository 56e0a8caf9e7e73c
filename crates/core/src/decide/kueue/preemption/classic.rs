//! Preemption without fair sharing: first from the queues that borrow, and then from the head's own.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Candidate, Search};
use crate::budget::Exhausted;
use crate::model::kueue::VictimPolicy;

/// By what right a queue's Workloads are evicted. Victims are taken in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Right {
    /// The head fits the quota of a subtree that the queue is outside of.
    Hierarchy,
    /// The queue borrows, and the head would too.
    Priority,
    OwnQueue,
}

/// A ClusterQueue that has candidates.
struct Source {
    queue: usize,
    right: Right,
    /// The lowest node that is above both it and the head.
    common_ancestor: usize,
}

/// Returns whether the victims are enough.
pub fn search(search: &mut Search<'_, '_>) -> Result<bool, Exhausted> {
    let node = search.head.node;
    let sources = sources(search);
    let has = |right: Right| sources.iter().any(|source| source.right == right);
    let only_reclaims = search.head.queue.spec.preemption.borrow_within_cohort.policy == VictimPolicy::Never;
    let is_at_nominal = search.contested.iter().any(|&pair| search.ledger.borrows_with(node, pair, 1));

    let passes: &[bool] = if !has(Right::Hierarchy) && !has(Right::Priority) || only_reclaims && is_at_nominal {
        &[true]
    } else if only_reclaims && !has(Right::Hierarchy) {
        &[false, true]
    } else {
        &[true, false]
    };
    let before = search.ledger.clone();
    for &may_borrow in passes {
        if evict_until_it_fits(search, &sources, may_borrow)? {
            search.spare_the_needless(may_borrow)?;
            return Ok(true);
        }
        search.ledger.clone_from(&before);
        search.victims.clear();
    }
    Ok(false)
}

fn sources(search: &Search<'_, '_>) -> Vec<Source> {
    let tree = search.head.tree;
    let own = search.head.node;
    let holding_subtree = search.ledger.lowest_that_holds(own, &search.needed);

    let source_at = |queue: usize| {
        let common_ancestor = tree.path(queue).find(|&ancestor| tree.path(own).any(|node| node == ancestor))?;
        // A node comes after its ancestors, so the greater position is the lower node.
        let right = match holding_subtree {
            _ if queue == own => Right::OwnQueue,
            Some(subtree) if subtree > common_ancestor => Right::Hierarchy,
            _ => Right::Priority,
        };
        Some(Source { queue, right, common_ancestor })
    };
    let queues = (0..tree.nodes.len()).filter(|&node| tree.nodes[node].queue.is_some());
    let borrowing = queues.filter_map(source_at).filter(|source| source.is_over_quota(search));
    borrowing.filter(|source| search.candidates_in(source.queue).next().is_some()).collect()
}

impl Source {
    /// Another queue loses Workloads only while it, and each cohort between it and the head's, borrows what is contested.
    fn is_over_quota(&self, search: &Search<'_, '_>) -> bool {
        let mut below_ancestor = search.head.tree.path(self.queue).take_while(|&node| node != self.common_ancestor);
        below_ancestor.all(|node| search.ledger.borrows_any(node, &search.contested))
    }
}

fn evict_until_it_fits(search: &mut Search<'_, '_>, sources: &[Source], may_borrow: bool) -> Result<bool, Exhausted> {
    let borrowing = &search.head.queue.spec.preemption.borrow_within_cohort;
    let own_priority = search.head.request.priority();
    let yields_to_a_borrower = |priority: i32| {
        borrowing.policy != VictimPolicy::Never
            && priority < own_priority
            && borrowing.max_priority_threshold.is_none_or(|most| priority <= most)
    };
    let mut streams: Vec<_> = sources
        .iter()
        .map(|source| {
            let is_allowed = move |(order, _): &Candidate<'_>| {
                !may_borrow || source.right != Right::Priority || yields_to_a_borrower(order.priority)
            };
            search.candidates_in(source.queue).filter(is_allowed).peekable()
        })
        .collect();

    // Each queue's candidates are in order already, so this merges them, and never looks at most.
    let entry = |position: usize, (order, _): &Candidate<'_>| {
        Reverse((order.is_running, sources[position].right, (*order).clone(), position))
    };
    let mut next: BinaryHeap<_> =
        streams.iter_mut().enumerate().filter_map(|(position, stream)| Some(entry(position, stream.peek()?))).collect();
    while let Some(Reverse((.., position))) = next.pop() {
        let source = &sources[position];
        let Some((_, holder)) = streams[position].next().filter(|_| source.is_over_quota(search)) else { continue };
        search.evict((source.queue, holder))?;
        if search.fits(may_borrow)? {
            return Ok(true);
        }
        next.extend(streams[position].peek().map(|candidate| entry(position, candidate)));
    }
    Ok(false)
}
