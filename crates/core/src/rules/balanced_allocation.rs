//! NodeResourcesBalancedAllocation. The order of the floating-point operations is the scheduler's, and it matters:
//! fractions of 53% and 35% score 90, where exact arithmetic gives 91.

use smallvec::SmallVec;

use super::node_resources_fit::is_scored;
use super::scores::MAX_SCORE;
use super::{Cycle, Scores};
use crate::index::{Usage, UsageReader};

pub fn score<'a>(cycle: &Cycle<'a>) -> Option<Scores<'a>> {
    let requested = cycle.profile.balanced_resources.iter().map(|name| (name.as_str(), cycle.requests.of(name)));
    let scored = requested.filter(|&(name, amount)| is_scored(name, amount));
    if scored.clone().all(|(_, amount)| amount == 0) {
        return None;
    }
    let (usage_reader, half) = (UsageReader::new(&cycle.cluster.resources, scored), MAX_SCORE / 2);
    let gain = move |usage_rows: &[_]| half + (half + balance_with_pod(usage_rows) - balance_as_it_is(usage_rows)) / 2;
    Some(match cycle.version.minor {
        ..36 => Scores::metered(usage_reader, balance_with_pod),
        _ => Scores::metered(usage_reader, gain),
    })
}

#[inline(always)]
fn balance_with_pod(usage_rows: &[(Usage, i64)]) -> i64 {
    balance(usage_rows, |(load, asked)| fraction(load, asked))
}

fn balance_as_it_is(usage_rows: &[(Usage, i64)]) -> i64 {
    balance(usage_rows, |(load, _)| fraction(load, 0))
}

fn fraction(Usage { allocatable, used, .. }: Usage, asked: i64) -> Option<f64> {
    let all = allocatable.amount();
    (all > 0).then(|| (used.saturating_add(asked) as f64 / all as f64).clamp(0.0, 1.0))
}

#[inline(always)]
fn balance(usage_rows: &[(Usage, i64)], fraction: impl Fn((Usage, i64)) -> Option<f64>) -> i64 {
    let deviation = match *usage_rows {
        [first, second] => fraction(first).zip(fraction(second)).map_or(0.0, |(a, b)| standard_deviation(&[a, b])),
        _ => standard_deviation(&usage_rows.iter().copied().filter_map(fraction).collect::<SmallVec<[_; 4]>>()),
    };
    ((1.0 - deviation) * MAX_SCORE as f64) as i64
}

#[inline(always)]
fn standard_deviation(fractions: &[f64]) -> f64 {
    match *fractions {
        [] | [_] => 0.0,
        [first, second] => ((first - second) / 2.0).abs(),
        _ => {
            let count = fractions.len() as f64;
            let mean = fractions.iter().sum::<f64>() / count;
            (fractions.iter().map(|fraction| (fraction - mean) * (fraction - mean)).sum::<f64>() / count).sqrt()
        }
    }
}
