//! Preemption under fair sharing: from whichever queue has the highest share, for as long as that leaves things fairer.

use std::cmp::Ordering;
use std::iter::Peekable;

use super::{Candidate, Search};
use crate::budget::Exhausted;
use crate::decide::kueue::Victim;
use crate::decide::kueue::ledger::Share;
use crate::model::kueue::FairStrategy;

type Stream<'a> = Peekable<Box<dyn Iterator<Item = Candidate<'a>> + 'a>>;

/// The candidates that are left, and where to look for the next.
struct Targets<'a> {
    /// By node. `None` for a cohort.
    streams: Vec<Option<Stream<'a>>>,
    /// By node, the children that may still have a target.
    open_children: Vec<Vec<usize>>,
    /// By node, its share if that has not changed since it was worked out.
    shares: Vec<Option<Share>>,
}

/// Returns whether the victims are enough.
pub fn search(search: &mut Search<'_, '_>, strategies: &[FairStrategy]) -> Result<bool, Exhausted> {
    let own = search.head.node;
    let candidates_of = |queue: usize| {
        let is_source = search.head.tree.nodes[queue].queue.is_some()
            && (queue == own || search.ledger.borrows_any(queue, &search.contested));
        is_source.then(|| stream(search.candidates_in(queue)))
    };
    let streams = (0..search.head.tree.nodes.len()).map(candidates_of).collect();

    // Shares are compared as they would be with the head admitted.
    search.ledger.add_all(own, &search.needed, 1);
    let mut rejected = vec![Vec::new(); search.head.tree.nodes.len()];
    let mut is_enough = first_strategy(search, Targets::new(search, streams), strategies[0], &mut rejected)?;
    if !is_enough && strategies.len() > 1 {
        let streams = rejected.into_iter().map(|candidates| Some(stream(candidates.into_iter()))).collect();
        is_enough = second_strategy(search, Targets::new(search, streams))?;
    }
    search.ledger.add_all(own, &search.needed, -1);

    if is_enough {
        search.spare_the_needless(true)?;
    }
    Ok(is_enough)
}

fn stream<'a>(candidates: impl Iterator<Item = Candidate<'a>> + 'a) -> Stream<'a> {
    (Box::new(candidates) as Box<dyn Iterator<Item = _>>).peekable()
}

/// Adds the candidates that the strategy turns down to `rejected`, by queue.
fn first_strategy<'a>(
    search: &mut Search<'_, 'a>,
    mut targets: Targets<'a>,
    strategy: FairStrategy,
    rejected: &mut [Vec<Candidate<'a>>],
) -> Result<bool, Exhausted> {
    let own = search.head.node;
    let is_within_nominal = !search.ledger.borrows_any(own, &search.contested);
    while let Some(queue) = targets.next_queue(search)? {
        while let Some(candidate) = targets.pop(queue) {
            let victim = (queue, candidate.1);
            search.head.kueue.budget.spend(super::STEPS_PER_VICTIM)?;
            if queue != own && !is_within_nominal && !is_fair(search, strategy, victim) {
                rejected[queue].push(candidate);
                continue;
            }
            if targets.evict(search, victim)? {
                return Ok(true);
            }
            break;
        }
    }
    Ok(false)
}

/// Takes at most one victim from each queue.
fn second_strategy<'a>(search: &mut Search<'_, 'a>, mut targets: Targets<'a>) -> Result<bool, Exhausted> {
    while let Some(queue) = targets.next_queue(search)? {
        let victim = targets.pop(queue).map(|(_, holder)| (queue, holder));
        targets.streams[queue] = None;
        if let Some(victim) = victim.filter(|&victim| is_fair(search, FairStrategy::LessThanInitialShare, victim))
            && targets.evict(search, victim)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Compares the shares of the two subtrees, just below their common ancestor, that the head and the victim are in.
fn is_fair<'a>(search: &mut Search<'_, 'a>, strategy: FairStrategy, victim: Victim<'a>) -> bool {
    let tree = search.head.tree;
    let side_of = |node: usize, other: usize| {
        tree.path(node).take_while(|&above| tree.path(other).all(|shared| shared != above)).last().unwrap_or(node)
    };
    let own_share = search.ledger.share(side_of(search.head.node, victim.0));
    let target = side_of(victim.0, search.head.node);
    match strategy {
        FairStrategy::LessThanInitialShare => own_share.compare(search.ledger.share(target)).is_lt(),
        FairStrategy::LessThanOrEqualToFinalShare => {
            search.ledger.release(victim);
            let final_share = search.ledger.share(target);
            search.ledger.put_back(victim);
            own_share.compare(final_share).is_le()
        }
    }
}

impl<'a> Targets<'a> {
    fn new(search: &Search<'_, 'a>, streams: Vec<Option<Stream<'a>>>) -> Self {
        let open_children = search.head.tree.nodes.iter().map(|node| node.children.clone()).collect();
        Self { shares: vec![None; streams.len()], streams, open_children }
    }

    fn peek(&mut self, queue: usize) -> Option<Candidate<'a>> {
        self.streams[queue].as_mut()?.peek().copied()
    }

    fn pop(&mut self, queue: usize) -> Option<Candidate<'a>> {
        self.streams[queue].as_mut()?.next()
    }

    /// Returns whether the head fits now.
    fn evict(&mut self, search: &mut Search<'_, 'a>, victim: Victim<'a>) -> Result<bool, Exhausted> {
        search.evict(victim)?;
        search.head.tree.path(victim.0).for_each(|node| self.shares[node] = None);
        search.ledger.add_all(search.head.node, &search.needed, -1);
        let fits = search.fits(true);
        search.ledger.add_all(search.head.node, &search.needed, 1);
        fits
    }

    /// Descends from the root, each time to the child with the highest share that has candidates.
    fn next_queue(&mut self, search: &Search<'_, 'a>) -> Result<Option<usize>, Exhausted> {
        let tree = search.head.tree;
        let mut node = 0;
        while tree.nodes[node].queue.is_none() {
            search.head.kueue.budget.spend(self.open_children[node].len())?;
            node = match (self.best_child(search, node), tree.nodes[node].parent) {
                (Some(child), _) => child,
                (None, None) => return Ok(None),
                (None, Some(parent)) => {
                    self.open_children[parent].retain(|&child| child != node);
                    0
                }
            };
        }
        Ok(self.peek(node).map(|_| node))
    }

    fn best_child(&mut self, search: &Search<'_, 'a>, cohort: usize) -> Option<usize> {
        let tree = search.head.tree;
        let own = search.head.node;
        let mut best: Option<(usize, Share)> = None;
        let mut children = std::mem::take(&mut self.open_children[cohort]);
        children.retain(|&child| {
            let share = *self.shares[child].get_or_insert_with(|| search.ledger.share(child));
            let has_candidates = tree.nodes[child].queue.is_none() || self.peek(child).is_some();
            let is_open = has_candidates && (share.is_borrowing || tree.path(own).any(|node| node == child));
            if is_open
                && best.is_none_or(|(leader, highest)| {
                    share.compare(highest).then_with(|| self.break_tie(child, leader, own)).is_gt()
                })
            {
                best = Some((child, share));
            }
            is_open
        });
        self.open_children[cohort] = children;
        best.map(|(child, _)| child)
    }

    /// Greater if `child` goes before `other`: a cohort before a queue, and of two queues the one with the likelier victim.
    fn break_tie(&mut self, child: usize, other: usize, own: usize) -> Ordering {
        let mut place_of = |node: usize| self.peek(node).map(|(order, _)| (order.is_running, node == own, order));
        let of_child = place_of(child);
        place_of(other).cmp(&of_child)
    }
}
