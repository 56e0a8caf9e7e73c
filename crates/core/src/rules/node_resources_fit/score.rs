//! NodeResourcesFit's score: a weighted mean over the profile's resources, by one of three strategies.

use smallvec::SmallVec;

use crate::index::UsageReader;
use crate::model::{FitStrategy, names};
use crate::rules::scores::MAX_SCORE;
use crate::rules::{Cycle, Scores};

/// A resource that counts in the score, with the pod's request for it and the weight that the profile gives it.
struct ScoredResource<'a> {
    reader: UsageReader<'a>,
    requested: i64,
    weight: i64,
}

/// Whether a resource that the profile lists counts in a score. A scalar resource counts only if the pod requests it.
pub fn is_scored(resource: &str, requested: i64) -> bool {
    resource != names::PODS && (requested > 0 || !names::is_scalar(resource))
}

pub fn score<'a>(cycle: &'a Cycle<'a>) -> Scores<'a> {
    match &cycle.profile.fit_strategy {
        FitStrategy::LeastAllocated => {
            weighted_mean(cycle, |allocatable, used| Some(percent(allocatable - used, allocatable)))
        }
        FitStrategy::MostAllocated => weighted_mean(cycle, |allocatable, used| Some(percent(used, allocatable))),
        FitStrategy::RequestedToCapacityRatio(shape) => weighted_mean(cycle, |allocatable, used| {
            // With this strategy, the scheduler leaves out a resource that scores 0.
            let score = interpolate(shape, percent(used, allocatable));
            if score == 0 { None } else { Some(score) }
        }),
    }
}

/// Scores each node by the weighted mean of `resource_score` over the resources that the node has.
///
/// `resource_score` is given the node's allocatable amount, and how much of it would be used with the pod there. If it
/// returns `None`, the resource is left out together with its weight.
fn weighted_mean<'a>(cycle: &'a Cycle<'a>, resource_score: impl Fn(i64, i64) -> Option<i64> + 'a) -> Scores<'a> {
    let requests = cycle.pod.spec.scored_requests();
    let mut resources = SmallVec::<[ScoredResource<'a>; 4]>::new();
    for (name, weight) in cycle.profile.fit_weights.iter() {
        let requested = requests.of(name);
        if is_scored(name, requested) {
            let reader = UsageReader::new(cycle.scored_resources(), name);
            resources.push(ScoredResource { reader, requested, weight: *weight });
        }
    }
    let rounds_half_up = matches!(cycle.profile.fit_strategy, FitStrategy::RequestedToCapacityRatio(_));

    Scores::per_node(move |node| {
        let mut sum = 0;
        let mut counted_weight = 0;
        for resource in &resources {
            let usage = resource.reader.read(node);
            if usage.allocatable <= 0 {
                continue;
            }
            let used = usage.scored.saturating_add(resource.requested).clamp(0, usage.allocatable);
            if let Some(score) = resource_score(usage.allocatable, used) {
                sum += score * resource.weight;
                counted_weight += resource.weight;
            }
        }

        if counted_weight == 0 {
            0
        } else if rounds_half_up {
            (2 * sum + counted_weight) / (2 * counted_weight)
        } else {
            sum / counted_weight
        }
    })
}

/// The share that `part` is of a positive `whole`, rounded down. With an absurd amount the product overflows, as the
/// scheduler's does, so the result is kept within the range of a score.
fn percent(part: i64, whole: i64) -> i64 {
    (part.wrapping_mul(MAX_SCORE) / whole).clamp(0, MAX_SCORE)
}

/// Reads the score for `utilization` off a shape, whose points are pairs of utilization and score. The line is straight
/// between the points, and flat beyond the first and the last.
pub fn interpolate(shape: &[(i64, i64)], utilization: i64) -> i64 {
    let Some(next) = shape.iter().position(|&(point, _)| utilization <= point) else {
        return shape.last().map_or(0, |&(_, score)| score);
    };
    let (end, end_score) = shape[next];
    if next == 0 {
        return end_score;
    }
    let (start, start_score) = shape[next - 1];
    start_score + (end_score - start_score) * (utilization - start) / (end - start)
}
