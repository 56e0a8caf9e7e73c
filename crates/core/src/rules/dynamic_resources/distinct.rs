//! Shares out devices under `distinctAttribute` constraints, by backtracking in the scheduler's own order.
//!
//! The order matters because of a fault in the scheduler, which lasted until Kubernetes 1.37: it remembers only one
//! value for each request, that of the latest device, and forgets even that when it takes the device back.

use itertools::Itertools;

use super::claims::AttributeConstraint;
use super::effort::{CutShort, Effort};
use super::ledger::{Ledger, Pick, Stock};
use super::search::{DeviceDemand, value_of};
use crate::model::{Attribute, Behaviour};

/// A value that a constraint has seen on a picked device.
struct SeenValue<'a> {
    constraint: usize,
    demand: usize,
    value: &'a Attribute,
}

struct Backtracking<'s, 'a> {
    demands: &'s [DeviceDemand<'a>],
    constraints: &'s [&'s AttributeConstraint<'a>],
    stock: Stock<'s, 'a>,
    ledger: Ledger<'s, 'a>,
    seen: Vec<SeenValue<'a>>,
    remembers_every_value: bool,
}

/// Gives each demand as many devices as it wants, with no value of a constraint's attribute twice.
pub fn assign<'a>(
    demands: &[DeviceDemand<'a>],
    constraints: &[&AttributeConstraint<'a>],
    stock: Stock<'_, 'a>,
    effort: &mut Effort<'_>,
) -> Result<Option<Vec<Pick>>, CutShort> {
    let mut search = Backtracking {
        demands,
        constraints,
        stock,
        ledger: Ledger::new(stock, demands),
        seen: Vec::new(),
        remembers_every_value: stock.features.has(Behaviour::DistinctAttributeHoldsWithinRequest),
    };
    effort.pay(5 * constraints.len() * demands.iter().map(|demand| demand.candidates.len()).sum::<usize>())?;
    if !constraints.iter().all(|constraint| search.may_have_enough_values(constraint)) {
        return Ok(None);
    }
    let is_assigned = search.begin_demand(0, effort)?;
    Ok(is_assigned.then_some(search.ledger.picks))
}

impl Backtracking<'_, '_> {
    fn may_have_enough_values(&self, constraint: &AttributeConstraint<'_>) -> bool {
        let covered = self.demands.iter().filter(|demand| constraint.covers(demand.option));
        let remembered = |demand: &DeviceDemand<'_>| if self.remembers_every_value { demand.wanted } else { 1 };
        // A value that the scheduler may forget can be used again.
        let may_forget = covered.clone().any(|demand| remembered(demand) < demand.wanted);

        let candidates = covered.clone().flat_map(|demand| &demand.candidates);
        let values = candidates.filter_map(|&device| value_of(constraint, device, self.stock));
        may_forget || values.unique().count() >= covered.map(remembered).sum()
    }

    fn begin_demand(&mut self, demand: usize, effort: &mut Effort<'_>) -> Result<bool, CutShort> {
        match self.demands.get(demand) {
            Some(next) => self.pick_more(demand, 0, next.wanted, effort),
            None => Ok(true),
        }
    }

    /// Picks `lacking` more devices for the demand, from its candidate `first` on, and then serves the later demands.
    fn pick_more(
        &mut self,
        demand: usize,
        first: usize,
        lacking: usize,
        effort: &mut Effort<'_>,
    ) -> Result<bool, CutShort> {
        if lacking == 0 {
            return self.begin_demand(demand + 1, effort);
        }
        let candidates = &self.demands[demand].candidates;
        let last_useful = (candidates.len() + 1).saturating_sub(lacking);
        for (index, &device) in candidates.iter().enumerate().take(last_useful).skip(first) {
            effort.make_moves(1 + self.constraints.len() * self.seen.len() / 16)?;
            let pick = Pick { device, demand };
            if !self.has_new_values(pick) || !self.ledger.try_pick(pick) {
                continue;
            }

            let seen_before = self.seen.len();
            self.remember(pick);
            if self.pick_more(demand, index + 1, lacking - 1, effort)? {
                return Ok(true);
            }
            self.ledger.undo_last_pick();
            if self.remembers_every_value {
                self.seen.truncate(seen_before);
            } else {
                self.seen.retain(|seen| seen.demand != demand);
            }
        }
        Ok(false)
    }

    /// The positions of the constraints that cover the demand.
    fn constraints_on(&self, demand: usize) -> impl Iterator<Item = usize> {
        self.constraints.iter().positions(move |constraint| constraint.covers(self.demands[demand].option))
    }

    /// Whether the device has each attribute, with a value that has not been seen.
    fn has_new_values(&self, pick: Pick) -> bool {
        self.constraints_on(pick.demand).all(|constraint| {
            let value = value_of(self.constraints[constraint], pick.device, self.stock);
            value
                .is_some_and(|value| !self.seen.iter().any(|seen| seen.constraint == constraint && seen.value == value))
        })
    }

    fn remember(&mut self, Pick { device, demand }: Pick) {
        if !self.remembers_every_value {
            self.seen.retain(|seen| seen.demand != demand);
        }
        for constraint in self.constraints_on(demand).collect_vec() {
            if let Some(value) = value_of(self.constraints[constraint], device, self.stock) {
                self.seen.push(SeenValue { constraint, demand, value });
            }
        }
    }
}
