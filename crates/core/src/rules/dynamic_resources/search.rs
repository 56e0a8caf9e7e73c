//! Searches for a way to share out one node's devices among several requests.
//!
//! The scheduler backtracks over single devices. Here only two things are searched for: which option each request
//! uses, and which value each `matchAttribute` constraint settles on. With ordinary devices, what is then left is a
//! bipartite matching of requests and devices, which is decided exactly in polynomial time. Counters and shared
//! capacity go on to `packing`, and `distinctAttribute` to `distinct`.

use foldhash::HashMap;
use itertools::Itertools;

use super::capacity::CapacityRequest;
use super::claims::{AttributeConstraint, ConstraintKind, ExclusionGroup, MAX_DEVICES_PER_CLAIM, OptionIndex};
use super::effort::{CutShort, Effort};
use super::ledger::{DeviceId, Pick, Stock};
use super::{distinct, packing};
use crate::model::Attribute;

/// Looking at this many candidates counts as one move.
const CANDIDATES_PER_MOVE: usize = 8;

/// What one option of one request needs, and the devices that it could use.
#[derive(Clone)]
pub struct DeviceDemand<'a> {
    pub option: OptionIndex,
    /// The first option of the same claim.
    pub claim_start: OptionIndex,
    pub wanted: usize,
    pub capacity: CapacityRequest<'a>,
    /// Demands compete for devices only within their group.
    pub exclusion_group: ExclusionGroup,
    pub candidates: Vec<DeviceId>,
}

/// A way to meet all the requests.
pub struct Solution {
    /// For each request, the position of the option that it uses. These are the earliest that work.
    pub choices: Vec<usize>,
    /// The demand of each pick is the position of its request.
    pub picks: Vec<Pick>,
}

/// For each device that is given out, the position of the demand that holds it.
type Holders = HashMap<DeviceId, usize>;

pub struct Search<'s, 'a> {
    pub stock: Stock<'s, 'a>,
    pub constraints: &'s [AttributeConstraint<'a>],
    pub effort: &'s mut Effort<'a>,
}

impl DeviceDemand<'_> {
    fn has_enough_candidates(&self) -> bool {
        self.candidates.len() >= self.wanted
    }
}

/// The device's value for the constraint's attribute. A device without one cannot be used.
pub fn value_of<'a>(
    constraint: &AttributeConstraint<'_>,
    device: DeviceId,
    stock: Stock<'_, 'a>,
) -> Option<&'a Attribute> {
    stock.device(device).attribute(&stock.offers[device.offer].spec().driver, constraint.attribute)
}

impl<'a> Search<'_, 'a> {
    /// `requests` has each request's options, most preferred first. Returns `None` if they cannot all be met.
    pub fn run(&mut self, requests: &[Vec<DeviceDemand<'a>>]) -> Result<Option<Solution>, CutShort> {
        self.effort.begin_search();
        let viable_options = requests
            .iter()
            .map(|options| options.iter().enumerate().filter(|(_, demand)| demand.has_enough_candidates()));

        for combination in viable_options.multi_cartesian_product() {
            let demands = combination.iter().map(|&(_, demand)| demand.clone()).collect_vec();
            self.pay_to_look_at(&demands)?;
            let mut claims = demands.chunk_by(|a, b| a.claim_start == b.claim_start);
            if claims.any(|claim| claim.iter().map(|demand| demand.wanted).sum::<usize>() > MAX_DEVICES_PER_CLAIM) {
                continue;
            }
            if let Some(picks) = self.settle_values(&demands, 0)? {
                let choices = combination.into_iter().map(|(choice, _)| choice).collect();
                return Ok(Some(Solution { choices, picks }));
            }
        }
        Ok(None)
    }

    fn pay_to_look_at(&mut self, demands: &[DeviceDemand<'_>]) -> Result<(), CutShort> {
        let candidates: usize = demands.iter().map(|demand| demand.candidates.len()).sum();
        self.effort.make_moves(demands.len() + candidates / CANDIDATES_PER_MOVE)
    }

    /// Tries each value for the next `matchAttribute` constraint from `first` on that covers any demand, and for each
    /// goes on to the later constraints. Returns `None` if no values let the devices be shared out.
    fn settle_values(&mut self, demands: &[DeviceDemand<'a>], first: usize) -> Result<Option<Vec<Pick>>, CutShort> {
        if !demands.iter().all(DeviceDemand::has_enough_candidates) {
            return Ok(None);
        }
        let later = self.constraints.iter().enumerate().skip(first);
        let mut same_value = later.filter(|(_, constraint)| constraint.kind == ConstraintKind::Match);
        let next = same_value.find_map(|(index, constraint)| {
            let first_covered = demands.iter().find(|demand| constraint.covers(demand.option))?;
            Some((index, constraint, first_covered))
        });
        let Some((index, constraint, first_covered)) = next else { return self.assign(demands) };

        let stock = self.stock;
        for value in first_covered.candidates.iter().filter_map(|&device| value_of(constraint, device, stock)).unique()
        {
            self.pay_to_look_at(demands)?;
            let mut narrowed = demands.to_vec();
            for demand in narrowed.iter_mut().filter(|demand| constraint.covers(demand.option)) {
                demand.candidates.retain(|&device| value_of(constraint, device, stock) == Some(value));
            }
            if let Some(picks) = self.settle_values(&narrowed, index + 1)? {
                return Ok(Some(picks));
            }
        }
        Ok(None)
    }

    /// Gives each demand its devices. Each way of doing so heeds more than the one before it, and costs more.
    fn assign(&mut self, demands: &[DeviceDemand<'a>]) -> Result<Option<Vec<Pick>>, CutShort> {
        let stock = self.stock;
        let mut candidates = demands.iter().flat_map(|demand| &demand.candidates);
        let has_shareable = candidates.clone().any(|&device| stock.is_shareable(device));
        let needs_packing = has_shareable || candidates.any(|&device| stock.draws(device).is_some());

        // A matching that ignores counters can only prove that there is no way, which one demand alone never needs.
        let mut picks = Some(Vec::new());
        if !needs_packing || (!has_shareable && demands.len() > 1) {
            picks = self.find_matching(demands)?;
        }
        if needs_packing && picks.is_some() {
            picks = packing::pack(demands, stock, self.effort)?;
        }

        let applies = |constraint: &&AttributeConstraint<'_>| {
            constraint.kind == ConstraintKind::Distinct && demands.iter().any(|demand| constraint.covers(demand.option))
        };
        let distinct = self.constraints.iter().filter(applies).collect_vec();
        if !distinct.is_empty() && picks.is_some() {
            picks = distinct::assign(demands, &distinct, stock, self.effort)?;
        }
        Ok(picks)
    }

    /// Gives each demand as many devices as it wants, and each device to one demand of an exclusion group.
    fn find_matching(&mut self, demands: &[DeviceDemand<'_>]) -> Result<Option<Vec<Pick>>, CutShort> {
        let mut by_group = HashMap::<ExclusionGroup, Holders>::default();
        for (index, demand) in demands.iter().enumerate() {
            let holders = by_group.entry(demand.exclusion_group).or_default();
            for _ in 0..demand.wanted {
                if !self.assign_one_more(index, demands, holders, &mut Vec::new())? {
                    return Ok(None);
                }
            }
        }
        Ok(Some(by_group.into_values().flatten().map(|(device, demand)| Pick { device, demand }).collect()))
    }

    /// Finds one more device for the demand at `index`, and returns whether it could.
    ///
    /// If all its candidates are held, it takes one from a holder that can get another instead: an augmenting path.
    /// `visited` has the demands that this attempt has already tried to move.
    fn assign_one_more(
        &mut self,
        index: usize,
        demands: &[DeviceDemand<'_>],
        holders: &mut Holders,
        visited: &mut Vec<usize>,
    ) -> Result<bool, CutShort> {
        self.effort.make_moves(1 + holders.len() / CANDIDATES_PER_MOVE)?;
        visited.push(index);

        let candidates = &demands[index].candidates;
        if let Some(&free) = candidates.iter().find(|device| !holders.contains_key(device)) {
            holders.insert(free, index);
            return Ok(true);
        }
        for &device in candidates {
            let holder = holders[&device];
            if !visited.contains(&holder) && self.assign_one_more(holder, demands, holders, visited)? {
                holders.insert(device, index);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
