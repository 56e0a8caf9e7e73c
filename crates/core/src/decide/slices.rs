//! Finds where a request for GPUs would be met by slices of cards, which some nodes offer under the name of whole ones.

use std::fmt;

use crate::index::{NodeSet, Nodes};
use crate::model::{Accelerators, GpuUnit, Operator, Requirement, RequirementRef, SliceLabel, Text};
use crate::rules::Cycle;

/// A request for whole cards that some nodes would meet with slices.
pub struct GpuSlices {
    pub resource: Text,
    pub requested: i64,
    /// All such nodes, among those that were asked about.
    pub nodes: NodeSet,
    /// The first of them by name, and what its slices are.
    pub example: Text,
    pub unit: GpuUnit,
}

impl GpuSlices {
    /// Looks at the nodes of `among`. A pod that selects slices by a label, and asks for just one, means to have it.
    pub fn among(among: &NodeSet, cycle: &Cycle<'_>) -> Option<Self> {
        cycle.requests.iter().filter(|&(_, &requested)| requested > 0).find_map(|(resource, &requested)| {
            let mut nodes = sliced_nodes(cycle.nodes(), resource);
            nodes.intersect_with(among);
            let example = cycle.nodes().get(cycle.nodes().in_order(&nodes).next()?).clone();
            if requested == 1 && selects_slices(cycle, resource) {
                return None;
            }
            let unit = cycle.accelerators().unit_on(&example, resource)?;
            Some(Self { resource: resource.clone(), requested, nodes, example: example.name().clone(), unit })
        })
    }
}

/// The nodes on which the resource counts slices, though its name says cards.
pub fn sliced_nodes(nodes: &Nodes, resource: &str) -> NodeSet {
    let mut sliced = nodes.none();
    for label in Accelerators::slice_labels(resource) {
        let index = nodes.label_index(label.key);
        for (_, domain) in index.values().filter(|(value, _)| (label.shows_slices)(value)) {
            index.members(domain).add_to(&mut sliced);
        }
    }
    sliced
}

/// Whether the pod's node selector or required affinity names a label that shows slices.
fn selects_slices(cycle: &Cycle<'_>, resource: &str) -> bool {
    let spec = &cycle.pod.spec;
    let terms = spec.affinity.node_affinity.required.iter().flat_map(|required| &required.node_selector_terms);
    let in_terms = terms.flat_map(|term| &term.match_expressions).map(Requirement::to_ref);
    let mut requirements = spec.node_selector.iter().map(RequirementRef::equals).chain(in_terms);

    requirements.any(|RequirementRef { key, operator, values }| {
        let is_named = |label: &SliceLabel| label.key == key && values.iter().any(|value| (label.shows_slices)(value));
        operator == Operator::In && Accelerators::slice_labels(resource).any(is_named)
    })
}

/// It is both a pitfall of Explain and a warning of Place, so it has its words here.
impl fmt::Display for GpuSlices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, requested, nodes, example, unit } = self;
        let slices = match (unit, requested) {
            (GpuUnit::TimeSlice, 1) => "is a time slice of a card that other pods use too",
            (GpuUnit::TimeSlice, _) => "are time slices, perhaps all of one card",
            (_, 1) => "is one slice of a partitioned card",
            _ => "are slices of partitioned cards, not whole ones",
        };
        write!(f, "on {example}, its {requested} {resource} {slices}")?;
        match nodes.count_ones(..) - 1 {
            0 => Ok(()),
            1 => f.write_str("; 1 more node would give it slices too"),
            others => write!(f, "; {others} more nodes would give it slices too"),
        }
    }
}
