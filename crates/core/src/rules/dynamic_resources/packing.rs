//! Shares out devices that bear on each other through counters or shared capacity.
//!
//! The search goes through the devices card by card, and decides for each which demands get it. All that earlier cards
//! pass on to later ones is how many devices each demand still lacks, so a state that has failed once is not tried
//! again. That keeps a hopeless claim from costing a look at every subset of the devices.

use foldhash::HashSet;

use super::effort::{CutShort, Effort};
use super::ledger::{Ledger, Pick, Stock};
use super::search::DeviceDemand;
use crate::index::fingerprint;

/// A pick that the search may make or pass over.
#[derive(Clone, Copy)]
struct Choice {
    pick: Pick,
    /// How many choices for the same demand come after it.
    later_for_demand: usize,
}

struct Packing<'s, 'a> {
    /// In order of group of counters, then of device, then of demand.
    choices: Vec<Choice>,
    ledger: Ledger<'s, 'a>,
    /// How many more devices each demand needs.
    lacking: Vec<usize>,
    /// Most searches never go back, so states are recorded only once one has.
    has_gone_back: bool,
    visited: HashSet<u128>,
}

/// Gives each demand as many devices as it wants. Returns `None` if that is impossible.
pub fn pack<'a>(
    demands: &[DeviceDemand<'a>],
    stock: Stock<'_, 'a>,
    effort: &mut Effort<'_>,
) -> Result<Option<Vec<Pick>>, CutShort> {
    let mut picks = Vec::new();
    for (demand, DeviceDemand { candidates, .. }) in demands.iter().enumerate() {
        picks.extend(candidates.iter().map(|&device| Pick { device, demand }));
    }
    effort.pay(5 * picks.len())?;
    picks.sort_by_cached_key(|pick| (stock.group_of(pick.device), pick.device));

    let mut later: Vec<_> = demands.iter().map(|demand| demand.candidates.len()).collect();
    let choices = picks.into_iter().map(|pick| {
        later[pick.demand] -= 1;
        Choice { pick, later_for_demand: later[pick.demand] }
    });
    let mut packing = Packing {
        choices: choices.collect(),
        ledger: Ledger::new(stock, demands),
        lacking: demands.iter().map(|demand| demand.wanted).collect(),
        has_gone_back: false,
        visited: HashSet::default(),
    };
    let is_packed = packing.fill_from(0, effort)?;
    Ok(is_packed.then_some(packing.ledger.picks))
}

impl Packing<'_, '_> {
    /// Tries to meet what the demands still lack with the choices from `first` on.
    fn fill_from(&mut self, first: usize, effort: &mut Effort<'_>) -> Result<bool, CutShort> {
        if self.lacking.iter().all(|&lacking| lacking == 0) {
            return Ok(true);
        }
        for index in first..self.choices.len() {
            effort.make_moves(1)?;
            if self.has_gone_back && self.is_visited_again(index) {
                return Ok(false);
            }

            let Choice { pick, later_for_demand } = self.choices[index];
            if self.lacking[pick.demand] > 0 && self.ledger.try_pick(pick) {
                self.lacking[pick.demand] -= 1;
                if self.fill_from(index + 1, effort)? {
                    return Ok(true);
                }
                self.lacking[pick.demand] += 1;
                self.ledger.undo_last_pick();
                self.has_gone_back = true;
            }
            if self.lacking[pick.demand] > later_for_demand {
                return Ok(false);
            }
        }
        Ok(false)
    }

    /// Records the state before a device's first choice, and says whether the search has been in it before.
    fn is_visited_again(&mut self, index: usize) -> bool {
        let device = self.choices[index].pick.device;
        if index > 0 && self.choices[index - 1].pick.device == device {
            return false;
        }
        !self.visited.insert(fingerprint((index, &self.lacking, self.ledger.counters_of(device))))
    }
}
