//! Searches the autoscaler's later loops for the cheapest way to serve the pods that an option leaves.

use foldhash::HashMap;
use itertools::Itertools;

use super::bill::{Bill, millionths};
use super::market::{Market, Purchase};
use crate::budget::{Budget, Exhausted};

/// How many shapes the search may pack in all, shared equally by the options. Past that it follows its first guess.
const EFFORT: usize = 200_000;
/// What packing one shape costs, in a budget's steps.
const STEPS_PER_SHAPE: usize = 100;
/// A scale-up of more loops than this is finished by first guesses, which keeps the recursion shallow.
const MAX_LOOPS_SEARCHED: usize = 16;

pub struct LookAhead<'a> {
    market: &'a Market,
    budget: &'a Budget,
    effort_left: usize,
    cheapest: HashMap<State, Bill>,
}

/// Where a scale-up stands between two loops.
#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    waiting: Vec<u32>,
    /// The groups with a limit that have been grown, in order.
    full_groups: Vec<usize>,
}

impl<'a> LookAhead<'a> {
    pub fn new(market: &'a Market, budget: &'a Budget) -> Self {
        Self { market, budget, effort_left: 0, cheapest: HashMap::default() }
    }

    /// The bill of the whole scale-up, if the autoscaler takes this option now.
    pub fn beginning_with(&mut self, option: usize) -> Result<Bill, Exhausted> {
        self.effort_left = EFFORT / self.market.groups.len();
        let (bill, state) = self.after(&[], option, self.market.offered_purchase(option));
        Ok(bill.plus(self.finish(state, 0)?))
    }

    fn after(&self, full_groups: &[usize], group: usize, purchase: Purchase) -> (Bill, State) {
        let now_full = self.market.groups[group].max_nodes.map(|_| group);
        let full_groups = full_groups.iter().copied().chain(now_full).sorted().collect();
        (purchase.bill, State { waiting: purchase.waiting, full_groups })
    }

    fn finish(&mut self, state: State, loops: usize) -> Result<Bill, Exhausted> {
        if let Some(&known) = self.cheapest.get(&state) {
            return Ok(known);
        }
        if loops == MAX_LOOPS_SEARCHED {
            return self.finish_by_first_guesses(state);
        }

        let mut bills = Vec::new();
        for (bill, next) in self.next_loops(&state)? {
            // A loop that serves every pod costs nothing to follow.
            let is_last = next.waiting.iter().all(|&count| count == 0);
            if is_last {
                bills.push(bill);
            } else if bills.is_empty() || self.effort_left > 0 {
                bills.push(bill.plus(self.finish(next, loops + 1)?));
            }
        }
        let cheapest =
            bills.into_iter().min_by_key(Bill::order).unwrap_or_else(|| self.market.unserved(&state.waiting));
        self.cheapest.insert(state, cheapest);
        Ok(cheapest)
    }

    fn finish_by_first_guesses(&mut self, mut state: State) -> Result<Bill, Exhausted> {
        let mut total = Bill::default();
        while let Some((bill, next)) = self.next_loops(&state)?.into_iter().next() {
            total = total.plus(bill);
            state = next;
        }
        Ok(total.plus(self.market.unserved(&state.waiting)))
    }

    /// The cheapest way to each state that one more loop can reach, with the least wasteful first.
    fn next_loops(&mut self, state: &State) -> Result<Vec<(Bill, State)>, Exhausted> {
        let mut loops = Vec::new();
        for (position, group) in self.market.groups.iter().enumerate() {
            let shapes = group.shapes.iter().filter(|taken| state.waiting[taken.shape] > 0).count();
            self.budget.spend(state.waiting.len() + shapes * STEPS_PER_SHAPE)?;
            if shapes == 0 || state.full_groups.contains(&position) {
                continue;
            }
            self.effort_left = self.effort_left.saturating_sub(shapes);
            let purchase = self.market.purchase(position, &state.waiting);
            if purchase.waiting != state.waiting {
                loops.push(self.after(&state.full_groups, position, purchase));
            }
        }
        loops.sort_by_cached_key(|(bill, _)| bill.order());
        let mut loops = loops.into_iter().unique_by(|(_, next)| next.clone()).collect_vec();
        loops.sort_by_cached_key(|(bill, _)| (bill.idle_gpus(), millionths(bill.waste())));
        Ok(loops)
    }
}
