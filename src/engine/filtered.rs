//! The stage that Filter and Score share: running the scheduler's filters for an admitted pod.

use landfall_core::decide::{AdmittedPod, Pipeline};
use landfall_core::index::NodeSet;
use landfall_core::rules::Cycle;

use super::responses::count;

/// What the filters made of the candidates.
pub(super) struct Filtered {
    pub feasible: NodeSet,
    /// How many nodes pass every filter that could be evaluated, and have one that could not be.
    pub unknown_count: u32,
}

pub(super) fn filter<'a>(admitted: &AdmittedPod<'_>, cycle: &'a Cycle<'a>) -> Filtered {
    let pipeline = Pipeline::new(cycle, &admitted.candidates);
    let feasible = admitted.feasible(&pipeline);
    Filtered { feasible, unknown_count: count(pipeline.unsettled().count_ones(..)) }
}
