//! Searches for a way to share out one node's devices among several requests.
//!
//! The scheduler backtracks over single devices. Here only two things are searched for: which option each request
//! uses, and which value each `matchAttribute` constraint settles on. What is then left is a bipartite matching of
//! requests and devices, which is decided exactly in polynomial time.

use foldhash::HashMap;
use itertools::Itertools;

use super::claims::{ExclusionGroup, OptionIndex};
use crate::model::Attribute;

/// A device's position among all the devices of the node.
type DeviceNumber = usize;

/// What one option of one request needs, and the devices that it could use.
#[derive(Clone)]
pub struct DeviceDemand {
    pub option: OptionIndex,
    pub wanted: usize,
    /// Demands compete for devices only within their group.
    pub exclusion_group: ExclusionGroup,
    pub candidates: Vec<DeviceNumber>,
}

impl DeviceDemand {
    fn has_enough_candidates(&self) -> bool {
        self.candidates.len() >= self.wanted
    }
}

/// A `matchAttribute` constraint on one node.
pub struct SameValueConstraint<'a> {
    /// The options whose devices must all have the same value.
    pub options: &'a [OptionIndex],
    /// The attribute's value on each device, by its number. A device without the attribute cannot be used.
    pub values: Vec<Option<&'a Attribute>>,
}

impl SameValueConstraint<'_> {
    fn covers(&self, demand: &DeviceDemand) -> bool {
        self.options.contains(&demand.option)
    }
}

/// For each device that is given out, the position of the request that holds it.
pub type Holders = HashMap<DeviceNumber, usize>;

pub enum SearchResult {
    Found {
        /// For each request, the position of the option that it uses. These are the earliest that work.
        choices: Vec<usize>,
        /// One way to share out the devices, within the ordinary exclusion group.
        holders: Holders,
    },
    Impossible,
    OutOfSteps,
}

struct OutOfSteps;

/// Searches for an allocation. `requests` has each request's options, most preferred first.
pub fn allocate(
    requests: &[Vec<DeviceDemand>],
    constraints: &[SameValueConstraint<'_>],
    steps_left: &mut usize,
) -> SearchResult {
    let viable_options =
        requests.iter().map(|options| options.iter().enumerate().filter(|(_, demand)| demand.has_enough_candidates()));

    for combination in viable_options.multi_cartesian_product() {
        let demands = combination.iter().map(|&(_, demand)| demand.clone()).collect_vec();
        match satisfy_constraints(&demands, constraints, steps_left) {
            Ok(Some(holders)) => {
                let choices = combination.into_iter().map(|(choice, _)| choice).collect();
                return SearchResult::Found { choices, holders };
            }
            Ok(None) => {}
            Err(OutOfSteps) => return SearchResult::OutOfSteps,
        }
    }
    SearchResult::Impossible
}

fn spend(steps_left: &mut usize, steps: usize) -> Result<(), OutOfSteps> {
    *steps_left = steps_left.checked_sub(steps).ok_or(OutOfSteps)?;
    Ok(())
}

/// Tries each value for the first constraint that covers any demand, and for each goes on to the later constraints.
/// Returns `None` if no values let the devices be shared out.
fn satisfy_constraints(
    demands: &[DeviceDemand],
    constraints: &[SameValueConstraint<'_>],
    steps_left: &mut usize,
) -> Result<Option<Holders>, OutOfSteps> {
    spend(steps_left, demands.len())?;
    if !demands.iter().all(DeviceDemand::has_enough_candidates) {
        return Ok(None);
    }

    let next_constraint = constraints.iter().enumerate().find_map(|(index, constraint)| {
        let first_covered = demands.iter().find(|demand| constraint.covers(demand))?;
        Some((index, first_covered))
    });
    let Some((index, first_covered)) = next_constraint else { return assign_devices(demands, steps_left) };
    let constraint = &constraints[index];

    for value in first_covered.candidates.iter().filter_map(|&device| constraint.values[device]).unique() {
        let mut narrowed = demands.to_vec();
        for demand in narrowed.iter_mut().filter(|demand| constraint.covers(demand)) {
            demand.candidates.retain(|&device| constraint.values[device] == Some(value));
        }
        if let Some(holders) = satisfy_constraints(&narrowed, &constraints[index + 1..], steps_left)? {
            return Ok(Some(holders));
        }
    }
    Ok(None)
}

/// Gives each demand as many devices as it wants. Returns `None` if that is impossible.
fn assign_devices(demands: &[DeviceDemand], steps_left: &mut usize) -> Result<Option<Holders>, OutOfSteps> {
    let mut by_group = HashMap::<ExclusionGroup, Holders>::default();
    for (index, demand) in demands.iter().enumerate() {
        let holders = by_group.entry(demand.exclusion_group).or_default();
        for _ in 0..demand.wanted {
            if !assign_one_more(index, demands, holders, &mut Vec::new(), steps_left)? {
                return Ok(None);
            }
        }
    }
    Ok(Some(by_group.remove(&ExclusionGroup::Ordinary).unwrap_or_default()))
}

/// Finds one more device for the demand at `index`, and returns whether it could.
///
/// If all its candidates are held, it takes one from a holder that can get another instead: an augmenting path.
/// `visited` has the demands that this attempt has already tried to move.
fn assign_one_more(
    index: usize,
    demands: &[DeviceDemand],
    holders: &mut Holders,
    visited: &mut Vec<usize>,
    steps_left: &mut usize,
) -> Result<bool, OutOfSteps> {
    spend(steps_left, 1)?;
    visited.push(index);

    let candidates = &demands[index].candidates;
    if let Some(&free) = candidates.iter().find(|device| !holders.contains_key(device)) {
        holders.insert(free, index);
        return Ok(true);
    }
    for &device in candidates {
        let holder = holders[&device];
        if !visited.contains(&holder) && assign_one_more(holder, demands, holders, visited, steps_left)? {
            holders.insert(device, index);
            return Ok(true);
        }
    }
    Ok(false)
}
