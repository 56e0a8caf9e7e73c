//! The usage of one tree of cohorts and ClusterQueues, and what follows from it: what is available, borrowed and fair.
//!
//! A `node` and a `pair` are positions in the [`Tree`]. Amounts saturate.

use std::cmp::Ordering;

use super::{Kueue, Victim};
use crate::budget::Exhausted;
use crate::index::queues::{Holder, Tree};

const STEPS_PER_QUEUE: usize = 30;

#[derive(Clone)]
pub struct Ledger<'a> {
    pub tree: &'a Tree,
    /// By [`Tree::cell`]. A cohort's is what its children use beyond what they keep for themselves.
    usage: Vec<i64>,
    /// Whether it stands for a tree in which nothing runs.
    pub is_empty: bool,
    /// The holders that have been taken out, and that have room in some topology.
    pub released_room: Vec<&'a Holder>,
}

/// A node's dominant resource share: the most that it borrows of any resource, as a part of what it could.
#[derive(Clone, Copy)]
pub struct Share {
    ratio: f64,
    weight: f64,
    pub is_borrowing: bool,
}

impl<'a> Ledger<'a> {
    pub fn empty(tree: &'a Tree) -> Self {
        Self { tree, usage: vec![0; tree.nodes.len() * tree.pairs.len()], is_empty: true, released_room: Vec::new() }
    }

    pub fn now(tree: &'a Tree, kueue: Kueue<'a>) -> Result<Self, Exhausted> {
        kueue.budget.spend(tree.nodes.len() * (STEPS_PER_QUEUE + tree.pairs.len()))?;
        let mut ledger = Self { is_empty: false, ..Self::empty(tree) };
        for (node, member) in tree.nodes.iter().enumerate().filter(|(_, member)| member.queue.is_some()) {
            for (named, amount) in kueue.cluster.queues.use_of(&member.name).into_iter().flat_map(|used| &used.usage) {
                if let Some(pair) = tree.pairs.get_index_of(named) {
                    ledger.add(node, pair, *amount);
                }
            }
        }
        Ok(ledger)
    }

    pub fn usage(&self, node: usize, pair: usize) -> i64 {
        self.usage[self.tree.cell(node, pair)]
    }

    /// A negative amount takes usage away.
    pub fn add(&mut self, node: usize, pair: usize, mut amount: i64) {
        for node in self.tree.path(node) {
            let beyond_kept = |usage: i64| usage.saturating_sub(self.tree.quota(node, pair).kept).max(0);
            let before = self.usage(node, pair);
            let after = before.saturating_add(amount);
            amount = beyond_kept(after) - beyond_kept(before);
            self.usage[self.tree.cell(node, pair)] = after;
        }
    }

    /// `sign` is 1 to add the amounts, and -1 to take them away.
    pub fn add_all(&mut self, node: usize, amounts: &[(usize, i64)], sign: i64) {
        amounts.iter().for_each(|&(pair, amount)| self.add(node, pair, amount.saturating_mul(sign)));
    }

    pub fn release(&mut self, (node, holder): Victim<'a>) {
        self.add_quota_of(node, holder, -1);
        if !holder.room.is_empty() {
            self.released_room.push(holder);
        }
    }

    pub fn put_back(&mut self, (node, holder): Victim<'a>) {
        self.add_quota_of(node, holder, 1);
        self.released_room.retain(|released| !std::ptr::eq(*released, holder));
    }

    fn add_quota_of(&mut self, node: usize, holder: &Holder, sign: i64) {
        for (named, amount) in &holder.quota {
            if let Some(pair) = self.tree.pairs.get_index_of(named) {
                self.add(node, pair, amount.saturating_mul(sign));
            }
        }
    }

    pub fn without(&self, victims: &[Victim<'a>]) -> Self {
        let mut ledger = self.clone();
        victims.iter().for_each(|&victim| ledger.release(victim));
        ledger
    }

    /// The unused part of what the node does not lend.
    pub fn unused_kept(&self, node: usize, pair: usize) -> i64 {
        self.tree.quota(node, pair).kept.saturating_sub(self.usage(node, pair)).max(0)
    }

    /// What the node can get now, borrowing included.
    pub fn available(&self, node: usize, pair: usize) -> i64 {
        self.signed_available(node, pair).max(0)
    }

    fn signed_available(&self, node: usize, pair: usize) -> i64 {
        let quota = self.tree.quota(node, pair);
        let usage = self.usage(node, pair);
        let Some(parent) = self.tree.nodes[node].parent else { return quota.subtree.saturating_sub(usage) };
        let lent_and_unused = quota.subtree.saturating_sub(usage.max(quota.kept));
        let within_limit = quota.borrowing_limit.map_or(i64::MAX, |limit| lent_and_unused.saturating_add(limit));
        self.unused_kept(node, pair).saturating_add(self.signed_available(parent, pair).min(within_limit))
    }

    pub fn has_available(&self, node: usize, amounts: &[(usize, i64)]) -> bool {
        amounts.iter().all(|&(pair, amount)| amount <= self.available(node, pair))
    }

    /// Whether the node would be above its own quota with this much more.
    pub fn borrows_with(&self, node: usize, pair: usize, amount: i64) -> bool {
        self.usage(node, pair).saturating_add(amount) > self.tree.quota(node, pair).subtree
    }

    pub fn borrows_any(&self, node: usize, pairs: &[usize]) -> bool {
        pairs.iter().any(|&pair| self.borrows_with(node, pair, 0))
    }

    /// The lowest node from `queue` up whose own quota holds the amounts, if any does.
    pub fn lowest_that_holds(&self, queue: usize, amounts: &[(usize, i64)]) -> Option<usize> {
        let mut left = smallvec::SmallVec::<[_; 8]>::from_slice(amounts);
        self.tree.path(queue).find(|&node| {
            let holds_them = left.iter().all(|&(pair, amount)| !self.borrows_with(node, pair, amount));
            for (pair, amount) in &mut left {
                *amount = amount.saturating_sub(self.unused_kept(node, *pair)).max(0);
            }
            holds_them
        })
    }

    /// How far up the tree the queue has to go for this much, as a height. It is 0 if it need not borrow.
    pub fn borrowing_level(&self, queue: usize, pair: usize, amount: i64) -> u32 {
        self.tree.nodes[self.lowest_that_holds(queue, &[(pair, amount)]).unwrap_or(0)].height
    }

    pub fn share(&self, node: usize) -> Share {
        let mut share = Share { ratio: 0.0, weight: self.tree.nodes[node].weight, is_borrowing: false };
        let Some(parent) = self.tree.nodes[node].parent else { return share };
        for pairs in &self.tree.pairs_by_resource {
            let total =
                |of_pair: &dyn Fn(usize) -> i64| pairs.iter().map(|&pair| of_pair(pair)).fold(0, i64::saturating_add);
            let borrowed =
                total(&|pair| self.usage(node, pair).saturating_sub(self.tree.quota(node, pair).subtree).max(0));
            if borrowed > 0 {
                share.is_borrowing = true;
                let lendable = total(&|pair| self.tree.quota(parent, pair).potential);
                // Kueue works in thousandths, and ties depend on the rounding.
                share.ratio =
                    share.ratio.max(if lendable > 0 { borrowed as f64 * 1000.0 / lendable as f64 } else { 0.0 });
            }
        }
        share
    }
}

impl Share {
    /// A node that borrows at weight 0 ranks above all others.
    pub fn compare(self, other: Self) -> Ordering {
        let rank = |Self { ratio, weight, .. }: Self| {
            if weight == 0.0 { (ratio > 0.0, ratio) } else { (false, ratio / weight) }
        };
        rank(self).partial_cmp(&rank(other)).unwrap_or(Ordering::Equal)
    }
}
