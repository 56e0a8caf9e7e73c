//! What scoring reads of a node's CPU and memory, in one cache line.
//!
//! Scoring visits nodes that lie far apart, so with a column for each amount it would miss the cache for each.

use super::column::{Blank, Column};
use super::{LANES, NodeSet, Slot, lanes};
use crate::index::PercentDivisor;
use crate::model::{Amounts, SharedPodSpec, names};

const RESOURCES: [&str; 2] = [names::CPU, names::MEMORY];

/// One resource on one node.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Usage {
    pub allocatable: PercentDivisor,
    pub used: i64,
    /// With the amounts that NodeResourcesFit assumes of containers that request nothing.
    pub scored: i64,
}

#[derive(Clone, Copy, Default, PartialEq)]
#[repr(align(64))]
struct Row([Usage; RESOURCES.len()]);

impl Blank for Row {
    fn is_blank(&self) -> bool {
        *self == Self::default()
    }
}

/// A node with its row, found once for all scorers.
#[derive(Clone, Copy)]
pub struct NodeRow<'a> {
    pub slot: Slot,
    row: &'a Row,
}

impl NodeRow<'_> {
    pub(super) fn load(self, place: usize) -> Usage {
        self.row.0[place]
    }
}

/// Sums wrap, so that taking away what was added restores a value even after an absurd amount.
#[derive(Clone, Default)]
pub struct UsageRows(Column<Row>);

impl UsageRows {
    /// The resource's place in a row, if it has one.
    pub fn place_of(resource: &str) -> Option<usize> {
        RESOURCES.iter().position(|name| *name == resource)
    }

    /// Those of one word of a node set.
    fn rows(&self, word: usize) -> &[Row; LANES] {
        static EMPTY: [Row; LANES] = [Row([Usage { allocatable: PercentDivisor::new(0), used: 0, scored: 0 }; _]); _];
        self.0.chunk(word).unwrap_or(&EMPTY)
    }

    pub fn site(&self, slot: Slot) -> NodeRow<'_> {
        NodeRow { slot, row: &self.rows(slot / LANES)[slot % LANES] }
    }

    pub fn sites(&self, nodes: &NodeSet) -> Vec<NodeRow<'_>> {
        let mut sites = Vec::with_capacity(nodes.count_ones(..));
        for (word, &bits) in nodes.as_slice().iter().enumerate().filter(|&(_, &bits)| bits != 0) {
            let rows = self.rows(word);
            sites.extend(lanes(bits).map(|lane| NodeRow { slot: word * LANES + lane, row: &rows[lane] }));
        }
        // Reads the rows with no work in between, so that their cache misses overlap.
        std::hint::black_box(sites.iter().fold(0, |all, site| all | site.load(0).used));
        sites
    }

    pub fn offer(&mut self, slot: Slot, amounts: &Amounts, sign: i64) {
        self.0.update(slot, |Row(usage_rows)| {
            for (load, name) in usage_rows.iter_mut().zip(RESOURCES) {
                let change = amounts.of(name).wrapping_mul(sign);
                load.allocatable = PercentDivisor::new(load.allocatable.amount().wrapping_add(change));
            }
        });
    }

    pub fn occupy(&mut self, slot: Slot, pod: &SharedPodSpec, sign: i64) {
        self.0.update(slot, |Row(usage_rows)| {
            for ((load, name), scored) in usage_rows.iter_mut().zip(RESOURCES).zip([pod.scored_cpu, pod.scored_memory])
            {
                load.used = load.used.wrapping_add(pod.requests.of(name).wrapping_mul(sign));
                load.scored = load.scored.wrapping_add(scored.wrapping_mul(sign));
            }
        });
    }

    /// As they would be with no pod on any node.
    pub fn vacated(&self) -> Self {
        Self(self.0.map(|Row(usage_rows)| {
            Row(usage_rows.map(|load| Usage { allocatable: load.allocatable, ..Usage::default() }))
        }))
    }
}
