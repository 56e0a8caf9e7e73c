//! Each node's CPU and memory usage, packed into a row of one cache line for scoring.
//!
//! Scoring visits nodes that lie far apart, so with a column for each amount it would miss the cache for each.

use std::hint::black_box;

use super::column::{Blank, Column};
use super::{Direction, LANES, NodeSet, Slot, lanes};
use crate::model::{Amounts, SharedPodSpec, names};

/// The resources in a row, in order.
const RESOURCES: [&str; 2] = [names::CPU, names::MEMORY];

/// One resource on one node.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Usage {
    pub allocatable: i64,
    /// The sum of the requests of the node's pods.
    pub used: i64,
    /// The same sum, with the default amounts that NodeResourcesFit's score assumes for containers that request none.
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

/// A node with its row, which is looked up once and then read by every score plugin.
#[derive(Clone, Copy)]
pub struct NodeRow<'a> {
    pub slot: Slot,
    row: &'a Row,
}

impl NodeRow<'_> {
    /// The usage of the resource at `position`, which comes from [`UsageRows::position_of`].
    pub(super) fn usage(self, position: usize) -> Usage {
        self.row.0[position]
    }
}

/// The rows of all nodes. Sums wrap, so that subtracting even an absurd amount again restores the value.
#[derive(Clone, Default)]
pub struct UsageRows(Column<Row>);

impl UsageRows {
    /// The resource's position in a row, if it has one.
    pub fn position_of(resource: &str) -> Option<usize> {
        RESOURCES.iter().position(|name| *name == resource)
    }

    /// The rows of the nodes in one word of a `NodeSet`.
    fn chunk(&self, word: usize) -> &[Row; LANES] {
        static EMPTY: [Row; LANES] = [Row([Usage { allocatable: 0, used: 0, scored: 0 }; _]); _];
        self.0.chunk(word).unwrap_or(&EMPTY)
    }

    pub fn row(&self, slot: Slot) -> NodeRow<'_> {
        NodeRow { slot, row: &self.chunk(slot / LANES)[slot % LANES] }
    }

    pub fn rows(&self, nodes: &NodeSet) -> Vec<NodeRow<'_>> {
        let mut rows = Vec::with_capacity(nodes.count_ones(..));
        for (word, &bits) in nodes.as_slice().iter().enumerate() {
            if bits != 0 {
                let chunk = self.chunk(word);
                rows.extend(lanes(bits).map(|lane| NodeRow { slot: word * LANES + lane, row: &chunk[lane] }));
            }
        }
        // Scoring would wait for one row after another to reach the cache. So short a loop waits for many at once.
        black_box(rows.iter().fold(0, |bits, node| bits ^ node.usage(0).allocatable));
        rows
    }

    /// Adds or removes a node's allocatable amounts.
    pub fn change_node(&mut self, slot: Slot, allocatable: &Amounts, direction: Direction) {
        self.0.update(slot, |Row(usages)| {
            for (usage, name) in usages.iter_mut().zip(RESOURCES) {
                usage.allocatable = usage.allocatable.wrapping_add(direction.signed(allocatable.of(name)));
            }
        });
    }

    /// Adds or removes a pod's requests.
    pub fn change_pod(&mut self, slot: Slot, pod: &SharedPodSpec, direction: Direction) {
        let scored_requests = [pod.scored_cpu, pod.scored_memory];
        self.0.update(slot, |Row(usages)| {
            for (position, usage) in usages.iter_mut().enumerate() {
                usage.used = usage.used.wrapping_add(direction.signed(pod.requests.of(RESOURCES[position])));
                usage.scored = usage.scored.wrapping_add(direction.signed(scored_requests[position]));
            }
        });
    }
}
