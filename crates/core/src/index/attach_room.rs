//! For each node, how many more volumes it can surely attach, whatever their drivers.
//!
//! This is a lower bound: the node's tightest limit, less every claim that its pods mount and every VolumeAttachment,
//! though some of those are one volume or of another driver. It spares most nodes the exact count.

use super::amount_column::AmountColumn;
use super::{Direction, NodeSet, Slot};
use crate::model::{CsiNode, PodInfo};

/// Stands for the limit of a node that has none.
const NO_LIMIT: i64 = 1 << 20;

#[derive(Clone, Default)]
pub struct AttachRoom(AmountColumn);

impl AttachRoom {
    /// Keeps in `nodes` those that surely have room for this many more volumes, which must be at least one.
    pub fn retain_sure(&self, nodes: &mut NodeSet, volumes: usize) {
        self.0.retain_at_least(nodes, volumes as i64);
    }

    /// For a node that comes or goes while these objects name it.
    pub(super) fn change_node(
        &mut self,
        slot: Slot,
        csi_node: Option<&CsiNode>,
        attachments: usize,
        direction: Direction,
    ) {
        self.add(slot, csi_node.map_or(NO_LIMIT, tightest_limit) - attachments as i64, direction);
    }

    pub(super) fn change_csi_node(&mut self, slot: Slot, csi_node: &CsiNode, direction: Direction) {
        self.add(slot, tightest_limit(csi_node) - NO_LIMIT, direction);
    }

    pub(super) fn change_attachment(&mut self, slot: Slot, direction: Direction) {
        self.add(slot, -1, direction);
    }

    pub(super) fn change_pod(&mut self, slot: Slot, pod: &PodInfo, direction: Direction) {
        let volumes = pod.spec().volumes.iter();
        let claims = volumes.filter(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some());
        self.add(slot, -(claims.count() as i64), direction);
    }

    fn add(&mut self, slot: Slot, amount: i64, direction: Direction) {
        self.0.add(slot, if direction == Direction::Add { amount } else { -amount });
    }
}

fn tightest_limit(csi_node: &CsiNode) -> i64 {
    let limits = csi_node.spec.drivers.iter().filter_map(|driver| driver.allocatable.get("count").copied());
    limits.fold(NO_LIMIT, i64::min).max(0)
}
