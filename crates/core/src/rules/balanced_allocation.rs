//! The NodeResourcesBalancedAllocation plugin: prefers nodes whose resources would be used in equal proportions.
//!
//! The floating-point operations are in the scheduler's order, and the order matters: fractions of 53% and 35%
//! score 90, where exact arithmetic gives 91.

use smallvec::SmallVec;

use super::node_resources_fit::is_scored;
use super::scores::MAX_SCORE;
use super::{Cycle, Scores};
use crate::index::{NodeRow, UsageReader};
use crate::model::Behaviour;

/// A resource that counts in the score, and the amount of it that the pod requests.
struct ScoredResource<'a> {
    reader: UsageReader<'a>,
    requested: i64,
}

pub fn score<'a>(cycle: &'a Cycle<'a>) -> Option<Scores<'a>> {
    let mut resources = SmallVec::<[ScoredResource<'a>; 4]>::new();
    for name in &cycle.profile.balanced_resources {
        let requested = cycle.requests.of(name);
        if is_scored(name, requested) {
            resources.push(ScoredResource { reader: UsageReader::new(cycle.scored_resources(), name), requested });
        }
    }
    let is_best_effort = resources.iter().all(|resource| resource.requested == 0);
    if is_best_effort && cycle.features.has(Behaviour::BalanceSkipsBestEffortPods) {
        return None;
    }

    if cycle.features.has(Behaviour::BalanceScoresTheChange) {
        Some(Scores::per_node(move |node| change_in_balance(&resources, node)))
    } else {
        Some(Scores::per_node(move |node| balance(&resources, node, |resource| resource.requested)))
    }
}

/// The score from Kubernetes 1.36 on. It is 75 if the pod leaves the balance as it is, and more if the pod improves it.
fn change_in_balance(resources: &[ScoredResource<'_>], node: NodeRow<'_>) -> i64 {
    let with_pod = balance(resources, node, |resource| resource.requested);
    let without_pod = balance(resources, node, |_| 0);
    let half = MAX_SCORE / 2;
    half + (half + with_pod - without_pod) / 2
}

/// Scores 100 if the node would use the same fraction of every resource, and less as the fractions diverge. `added`
/// gives the amount to add to a resource's usage. A resource that the node has none of is left out.
#[inline]
fn balance(resources: &[ScoredResource<'_>], node: NodeRow<'_>, added: impl Fn(&ScoredResource<'_>) -> i64) -> i64 {
    let fraction_used = |resource: &ScoredResource<'_>| {
        let usage = resource.reader.read(node);
        let used = usage.used.saturating_add(added(resource));
        (usage.allocatable > 0).then(|| (used as f64 / usage.allocatable as f64).clamp(0.0, 1.0))
    };
    // Nearly every profile balances just CPU and memory, which needs no list.
    let deviation = if let [first, second] = resources
        && let Some(first) = fraction_used(first)
        && let Some(second) = fraction_used(second)
    {
        standard_deviation(&[first, second])
    } else {
        standard_deviation(&resources.iter().filter_map(fraction_used).collect::<SmallVec<[f64; 4]>>())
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
