//! What scoring reads of a node's CPU and memory, in one cache line.
//!
//! Scoring visits nodes that lie far apart, so with a column for each amount it would miss the cache for each.

use super::column::{Blank, Column};
use super::{NodeSet, Slot};
use crate::model::{Amounts, Shape, Whole, names};

const RESOURCES: [&str; 2] = [names::CPU, names::MEMORY];

/// One resource on one node.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Load {
    pub allocatable: Whole,
    pub used: i64,
    /// With the amounts that NodeResourcesFit assumes of containers that request nothing.
    pub scored: i64,
}

#[derive(Clone, Copy, Default, PartialEq)]
#[repr(align(64))]
struct Row([Load; RESOURCES.len()]);

impl Blank for Row {
    fn is_blank(&self) -> bool {
        *self == Self::default()
    }
}

/// Sums wrap, so that taking away what was added restores a value even after an absurd amount.
#[derive(Clone, Default)]
pub struct Loads(Column<Row>);

impl Loads {
    /// The resource's place in a row, if it has one.
    pub fn place_of(resource: &str) -> Option<usize> {
        RESOURCES.iter().position(|name| *name == resource)
    }

    pub fn at(&self, slot: Slot, place: usize) -> Load {
        self.0.find(slot).map(|row| row.0[place]).unwrap_or_default()
    }

    /// Reads the nodes' rows with no work in between, so that their cache misses overlap.
    pub fn warm(&self, nodes: &NodeSet) {
        std::hint::black_box(nodes.ones().fold(0, |all, node| all | self.at(node, 0).used));
    }

    pub fn offer(&mut self, slot: Slot, amounts: &Amounts, sign: i64) {
        self.0.update(slot, |Row(loads)| {
            for (load, name) in loads.iter_mut().zip(RESOURCES) {
                let change = amounts.of(name).wrapping_mul(sign);
                load.allocatable = Whole::new(load.allocatable.amount().wrapping_add(change));
            }
        });
    }

    pub fn occupy(&mut self, slot: Slot, pod: &Shape, sign: i64) {
        self.0.update(slot, |Row(loads)| {
            for ((load, name), scored) in loads.iter_mut().zip(RESOURCES).zip([pod.scored_cpu, pod.scored_memory]) {
                load.used = load.used.wrapping_add(pod.requests.of(name).wrapping_mul(sign));
                load.scored = load.scored.wrapping_add(scored.wrapping_mul(sign));
            }
        });
    }

    /// As they would be with no pod on any node.
    pub fn vacated(&self) -> Self {
        Self(self.0.map(|Row(loads)| Row(loads.map(|load| Load { allocatable: load.allocatable, ..Load::default() }))))
    }
}
