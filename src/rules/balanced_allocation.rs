//! NodeResourcesBalancedAllocation. The order of the floating-point operations is the scheduler's, and it matters:
//! fractions of 53% and 35% score 90, where exact arithmetic gives 91.

use smallvec::SmallVec;

use super::node_resources_fit::is_scored;
use super::scores::MAX_SCORE;
use super::{Cycle, Scores};

pub fn score<'a>(cycle: &Cycle<'a>) -> Option<Scores<'a>> {
    let requested = cycle.profile.balanced_resources.iter().map(|name| (name, cycle.requests.of(name)));
    let scored = requested.filter(|&(name, amount)| is_scored(name, amount));
    let parts: SmallVec<[_; 4]> = scored.map(|(name, amount)| (cycle.cluster.resources.get(name), amount)).collect();
    if parts.iter().all(|&(_, amount)| amount == 0) {
        return None;
    }
    let scores_the_change = cycle.version.minor >= 36;
    Some(Scores::PerNode(Box::new(move |nodes, scores| {
        let mut amounts = SmallVec::<[_; 2]>::new();
        parts
            .iter()
            .for_each(|(it, asked)| amounts.push((it.allocatable.gather(nodes), it.free.gather(nodes), *asked)));
        let mut fractions = Vec::with_capacity(amounts.len());
        let mut balance_on = |at: usize, with_pod: bool| {
            fractions.clear();
            for (allocatable, free, asked) in amounts.iter().filter(|(allocatable, ..)| allocatable[at] > 0) {
                let used = allocatable[at].saturating_sub(free[at]).saturating_add(if with_pod { *asked } else { 0 });
                fractions.push((used as f64 / allocatable[at] as f64).clamp(0.0, 1.0));
            }
            balance(&fractions)
        };
        for (at, score) in scores.iter_mut().enumerate() {
            let (with, half) = (balance_on(at, true), MAX_SCORE / 2);
            *score = if scores_the_change { half + (half + with - balance_on(at, false)) / 2 } else { with };
        }
    })))
}

fn balance(fractions: &[f64]) -> i64 {
    let deviation = match *fractions {
        [] | [_] => 0.0,
        [first, second] => ((first - second) / 2.0).abs(),
        _ => {
            let count = fractions.len() as f64;
            let mean = fractions.iter().sum::<f64>() / count;
            (fractions.iter().map(|fraction| (fraction - mean) * (fraction - mean)).sum::<f64>() / count).sqrt()
        }
    };
    ((1.0 - deviation) * MAX_SCORE as f64) as i64
}
