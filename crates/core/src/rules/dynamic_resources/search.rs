//! Whether some devices can be shared out among some requests.
//!
//! The scheduler backtracks over single devices. Only the options and the constraints' values need a search: once they
//! are chosen, what is left is a bipartite matching, which is decided exactly in polynomial time.

use foldhash::HashMap;
use itertools::Itertools;

use crate::model::Attribute;

/// One option of one request.
#[derive(Clone)]
pub struct Demand {
    pub ask: usize,
    pub wanted: usize,
    /// Demands compete for devices only within their circle.
    pub circle: Option<usize>,
    pub candidates: Vec<usize>,
}

/// The asks whose devices must have one value, and each device's value.
pub type Agreement<'a> = (&'a [usize], Vec<Option<&'a Attribute>>);

/// The position of the request that holds each device, in the circle of ordinary requests.
pub type Holders = HashMap<usize, usize>;

pub enum Found {
    /// The option chosen for each request, the earliest that work, and one way to share out the devices.
    Options(Vec<usize>, Holders),
    Nothing,
    OutOfSteps,
}

struct OutOfSteps;

pub fn allocate(requests: &[Vec<Demand>], agreements: &[Agreement<'_>], steps_left: &mut usize) -> Found {
    let viable =
        requests.iter().map(|options| options.iter().enumerate().filter(|(_, it)| it.candidates.len() >= it.wanted));
    for choice in viable.multi_cartesian_product() {
        let demands = choice.iter().map(|&(_, demand)| demand.clone()).collect_vec();
        match agree(&demands, agreements, steps_left) {
            Ok(Some(holders)) => {
                return Found::Options(choice.into_iter().map(|(option, _)| option).collect(), holders);
            }
            Ok(None) => {}
            Err(OutOfSteps) => return Found::OutOfSteps,
        }
    }
    Found::Nothing
}

fn spend(steps_left: &mut usize, steps: usize) -> Result<(), OutOfSteps> {
    *steps_left = steps_left.checked_sub(steps).ok_or(OutOfSteps)?;
    Ok(())
}

/// Tries each value for the first agreement, then goes on to the rest.
fn agree(
    demands: &[Demand],
    agreements: &[Agreement<'_>],
    steps_left: &mut usize,
) -> Result<Option<Holders>, OutOfSteps> {
    spend(steps_left, demands.len())?;
    if demands.iter().any(|demand| demand.candidates.len() < demand.wanted) {
        return Ok(None);
    }
    let binding =
        agreements.iter().enumerate().find_map(|(at, it)| Some((at, demands.iter().find(|d| it.0.contains(&d.ask))?)));
    let Some((at, first)) = binding else { return match_up(demands, steps_left) };
    let (asks, values) = &agreements[at];
    for value in first.candidates.iter().filter_map(|&device| values[device]).unique() {
        let mut narrowed = demands.to_vec();
        for demand in narrowed.iter_mut().filter(|demand| asks.contains(&demand.ask)) {
            demand.candidates.retain(|&device| values[device] == Some(value));
        }
        if let Some(holders) = agree(&narrowed, &agreements[at + 1..], steps_left)? {
            return Ok(Some(holders));
        }
    }
    Ok(None)
}

fn match_up(demands: &[Demand], steps_left: &mut usize) -> Result<Option<Holders>, OutOfSteps> {
    let mut circles = HashMap::<_, HashMap<_, _>>::default();
    for (at, demand) in demands.iter().enumerate() {
        for _ in 0..demand.wanted {
            if !take_one(at, demands, circles.entry(demand.circle).or_default(), &mut Vec::new(), steps_left)? {
                return Ok(None);
            }
        }
    }
    Ok(Some(circles.remove(&None).unwrap_or_default()))
}

/// Finds one more device for a demand, moving other demands to other devices if it has to.
fn take_one(
    demand: usize,
    demands: &[Demand],
    holders: &mut Holders,
    asked: &mut Vec<usize>,
    steps_left: &mut usize,
) -> Result<bool, OutOfSteps> {
    spend(steps_left, 1)?;
    asked.push(demand);
    let candidates = &demands[demand].candidates;
    if let Some(&free) = candidates.iter().find(|device| !holders.contains_key(device)) {
        holders.insert(free, demand);
        return Ok(true);
    }
    for &device in candidates {
        let holder = holders[&device];
        if !asked.contains(&holder) && take_one(holder, demands, holders, asked, steps_left)? {
            holders.insert(device, demand);
            return Ok(true);
        }
    }
    Ok(false)
}
