//! Which Workloads Kueue evicts for a head. This file has what [`classic`] preemption and [`fair`] sharing have in common.

mod classic;
mod fair;

use itertools::Itertools;

use super::flavors::Assignment;
use super::ledger::Ledger;
use super::{Head, Victim, topology};
use crate::budget::Exhausted;
use crate::index::queues::{Holder, VictimOrder};
use crate::model::kueue::VictimPolicy;

const STEPS_PER_VICTIM: usize = 100;

/// A holder that may be evicted, with its place in the order of victims.
type Candidate<'a> = (&'a VictimOrder, &'a Holder);

/// A search for victims.
struct Search<'h, 'a> {
    head: &'h Head<'a>,
    /// With the victims so far taken out.
    ledger: Ledger<'a>,
    /// How much the head needs of each pair.
    needed: Vec<(usize, i64)>,
    /// The pairs that it lacks. A victim has to use one of them.
    contested: Vec<usize>,
    /// Set if its pods need room in a topology too.
    assignment: Option<&'h Assignment>,
    victims: Vec<Victim<'a>>,
}

/// Empty if no victims would do.
pub fn victims_for<'a>(
    head: &Head<'a>,
    ledger: &Ledger<'a>,
    assignment: &Assignment,
) -> Result<Vec<Victim<'a>>, Exhausted> {
    let contested = assignment
        .choices()
        .filter(|choice| choice.mode.needs_preemption())
        .map(|choice| choice.pair)
        .unique()
        .collect();
    find(head, ledger, assignment.usage(), contested, Some(assignment))
}

/// As [`victims_for`], if the head needed nothing but this.
pub fn victims_for_pair<'a>(
    head: &Head<'a>,
    ledger: &Ledger<'a>,
    pair: usize,
    amount: i64,
) -> Result<Vec<Victim<'a>>, Exhausted> {
    find(head, ledger, vec![(pair, amount)], vec![pair], None)
}

fn find<'a>(
    head: &Head<'a>,
    ledger: &Ledger<'a>,
    needed: Vec<(usize, i64)>,
    contested: Vec<usize>,
    assignment: Option<&Assignment>,
) -> Result<Vec<Victim<'a>>, Exhausted> {
    let policies = &head.queue.spec.preemption;
    let never_preempts =
        policies.within_cluster_queue == VictimPolicy::Never && policies.reclaim_within_cohort == VictimPolicy::Never;
    if never_preempts || ledger.is_empty {
        return Ok(Vec::new());
    }
    head.kueue.budget.spend(head.tree.nodes.len() * head.tree.pairs.len())?;
    let mut search = Search { head, ledger: ledger.clone(), needed, contested, assignment, victims: Vec::new() };
    let is_enough = match head.kueue.fair_strategies() {
        [] => classic::search(&mut search)?,
        strategies => fair::search(&mut search, strategies)?,
    };
    Ok(if is_enough { search.victims } else { Vec::new() })
}

impl<'a> Search<'_, 'a> {
    /// The holders of one ClusterQueue that the head's policy lets it evict, in order.
    fn candidates_in(&self, queue: usize) -> impl Iterator<Item = Candidate<'a>> + use<'a> {
        let Head { kueue, tree, node, request, .. } = *self.head;
        let policies = &self.head.queue.spec.preemption;
        let policy = if queue == node { policies.within_cluster_queue } else { policies.reclaim_within_cohort };
        let priority = request.priority();
        let queued_at = request.order.queued_at;

        let is_open = policy != VictimPolicy::Never && tree.nodes[queue].inactive.is_none();
        let holders = kueue
            .cluster
            .queues
            .use_of(&tree.nodes[queue].name)
            .filter(|_| is_open)
            .into_iter()
            .flat_map(|used| &used.holders);
        // The running ones are in order of priority, so none after the first that is too high can qualify.
        let low_enough = holders.take_while(move |(order, _)| {
            !order.is_running || policy == VictimPolicy::Any || order.priority <= priority
        });

        let contested = self.contested.iter().map(|&pair| &tree.pairs[pair]).collect_vec();
        low_enough.map(|(order, holder)| (order, &**holder)).filter(move |(order, holder)| {
            let is_newer_equal = || order.priority == priority && queued_at < holder.workload.queued_at();
            let is_allowed = policy == VictimPolicy::Any
                || order.priority < priority
                || policy == VictimPolicy::LowerOrNewerEqualPriority && is_newer_equal();
            is_allowed && holder.quota.iter().any(|(pair, _)| contested.contains(&pair))
        })
    }

    fn evict(&mut self, victim: Victim<'a>) -> Result<(), Exhausted> {
        self.ledger.release(victim);
        self.victims.push(victim);
        self.head.kueue.budget.spend(STEPS_PER_VICTIM)
    }

    fn fits(&self, may_borrow: bool) -> Result<bool, Exhausted> {
        let node = self.head.node;
        let borrows = || self.needed.iter().any(|&(pair, amount)| self.ledger.borrows_with(node, pair, amount));
        if !self.ledger.has_available(node, &self.needed) || !may_borrow && borrows() {
            return Ok(false);
        }
        match self.assignment {
            Some(assignment) => Ok(topology::assign(self.head, &self.ledger, assignment)?.is_ok()),
            None => Ok(true),
        }
    }

    /// Puts back each victim that turns out not to be needed, from the last but one to the first.
    fn spare_the_needless(&mut self, may_borrow: bool) -> Result<(), Exhausted> {
        for position in (0..self.victims.len().saturating_sub(1)).rev() {
            let victim = self.victims[position];
            self.ledger.put_back(victim);
            if self.fits(may_borrow)? {
                self.victims.swap_remove(position);
            } else {
                self.ledger.release(victim);
            }
        }
        Ok(())
    }
}
