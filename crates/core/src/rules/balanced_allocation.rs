//! The NodeResourcesBalancedAllocation plugin: prefers nodes whose resources would be used in equal proportions.
//!
//! The floating-point operations are in the scheduler's order, and the order matters: fractions of 53% and 35%
//! score 90, where exact arithmetic gives 91.

use smallvec::SmallVec;

use super::node_resources_fit::is_scored;
use super::scores::MAX_SCORE;
use super::{Cycle, Scores};
use crate::index::{Usage, UsageReader};

/// One resource's usage on a node, and the amount of it that the pod requests.
type UsageAndRequest = (Usage, i64);

pub fn score<'a>(cycle: &Cycle<'a>) -> Option<Scores<'a>> {
    let requests = cycle.profile.balanced_resources.iter().map(|name| (name.as_str(), cycle.requests.of(name)));
    let scored_requests = requests.filter(|&(name, amount)| is_scored(name, amount));
    if scored_requests.clone().all(|(_, amount)| amount == 0) {
        return None;
    }

    let reader = UsageReader::new(&cycle.cluster.resources, scored_requests);
    if cycle.version.minor >= 36 {
        Some(Scores::from_usage(reader, change_in_balance))
    } else {
        Some(Scores::from_usage(reader, balance_with_pod))
    }
}

/// The score from Kubernetes 1.36 on. It is 75 if the pod leaves the balance as it is, and more if the pod improves it.
#[inline(always)]
fn change_in_balance(resources: &[UsageAndRequest]) -> i64 {
    let half = MAX_SCORE / 2;
    half + (half + balance_with_pod(resources) - balance_without_pod(resources)) / 2
}

#[inline(always)]
fn balance_with_pod(resources: &[UsageAndRequest]) -> i64 {
    balance(resources, |(usage, requested)| fraction_used(usage, requested))
}

fn balance_without_pod(resources: &[UsageAndRequest]) -> i64 {
    balance(resources, |(usage, _)| fraction_used(usage, 0))
}

/// The share of a resource that is in use once `requested` is added, or `None` if the node has none of it.
fn fraction_used(usage: Usage, requested: i64) -> Option<f64> {
    let allocatable = usage.allocatable.amount();
    if allocatable <= 0 {
        return None;
    }
    let used = usage.used.saturating_add(requested);
    Some((used as f64 / allocatable as f64).clamp(0.0, 1.0))
}

/// Scores 100 when all the fractions are equal, and less as they diverge.
#[inline(always)]
fn balance(resources: &[UsageAndRequest], fraction: impl Fn(UsageAndRequest) -> Option<f64>) -> i64 {
    // The default profile has two resources, and needs no list.
    let deviation = if let [first, second] = *resources {
        match (fraction(first), fraction(second)) {
            (Some(first), Some(second)) => standard_deviation(&[first, second]),
            _ => 0.0,
        }
    } else {
        let fractions: SmallVec<[f64; 4]> = resources.iter().copied().filter_map(fraction).collect();
        standard_deviation(&fractions)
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
            let sum_of_squares: f64 = fractions.iter().map(|fraction| (fraction - mean) * (fraction - mean)).sum();
            (sum_of_squares / count).sqrt()
        }
    }
}
