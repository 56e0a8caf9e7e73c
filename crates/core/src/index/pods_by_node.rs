//! The pods on each node, with each node's lowest pod priority and the host ports in use.

use std::sync::Arc;

use imbl::OrdMap;

use super::column::Column;
use super::node_sets::set_membership;
use super::{Direction, Slot, StoredNodeSet};
use crate::model::{HostPort, PodInfo, Protocol};

/// The pods that are bound to each node.
#[derive(Clone, Default)]
pub struct PodsByNode {
    by_slot: Column<Option<Arc<Vec<Arc<PodInfo>>>>>,
    lowest_priority: Column<Option<i32>>,
    /// The nodes on which each host port is in use.
    by_port: OrdMap<HostPort, StoredNodeSet>,
}

impl PodsByNode {
    /// The node's pods, in no particular order.
    pub fn on(&self, slot: Slot) -> &[Arc<PodInfo>] {
        self.by_slot.get(slot).map_or(&[], |pods| pods)
    }

    /// The first pod by name, of those on the node for which `matches` holds.
    pub fn first_on(&self, slot: Slot, matches: impl Fn(&PodInfo) -> bool) -> Option<&Arc<PodInfo>> {
        self.on(slot).iter().filter(|pod| matches(pod)).min_by_key(|pod| &pod.key)
    }

    /// The lowest priority of any pod on the node, or `None` if it has no pods.
    pub fn lowest_priority(&self, slot: Slot) -> Option<i32> {
        self.lowest_priority.at(slot)
    }

    /// For each port in use that conflicts with `port`, the nodes on which it is in use.
    pub fn port_holders<'a>(&'a self, port: &'a HostPort) -> impl Iterator<Item = &'a StoredNodeSet> {
        // Ports sort by number first, and this is the lowest with that number.
        let first = HostPort { port: port.port, protocol: Protocol::Tcp, ip: "".into() };
        let same_number = self.by_port.range(first..).take_while(|(held, _)| held.port == port.port);
        same_number.filter(|(held, _)| held.conflicts_with(port)).map(|(_, members)| members)
    }

    /// Adds a pod to the node or removes it. A pod is removed by identity, so it must be the `Arc` that was added.
    pub(super) fn change(&mut self, slot: Slot, pod: &Arc<PodInfo>, direction: Direction) {
        self.by_slot.update(slot, |entry| {
            let pods = Arc::make_mut(entry.get_or_insert_default());
            match direction {
                Direction::Add => pods.push(pod.clone()),
                Direction::Remove => pods.retain(|held| !Arc::ptr_eq(held, pod)),
            }
            if pods.is_empty() {
                *entry = None;
            }
        });

        self.update_lowest_priority(slot, pod.shared.priority, direction);
        for port in &pod.shared.host_ports {
            let is_in_use =
                direction == Direction::Add || self.on(slot).iter().any(|other| other.shared.host_ports.contains(port));
            set_membership(&mut self.by_port, port, slot, is_in_use);
        }
    }

    /// Updates the node's lowest priority after a pod with `priority` was added or removed.
    fn update_lowest_priority(&mut self, slot: Slot, priority: i32, direction: Direction) {
        let before = self.lowest_priority(slot);
        let priorities = || self.on(slot).iter().map(|pod| pod.shared.priority);
        let after = match direction {
            Direction::Add => Some(before.map_or(priority, |lowest| lowest.min(priority))),
            // Usually another pod has the same priority, and finding it ends the scan early.
            Direction::Remove if priorities().any(|other| Some(other) == before) => before,
            Direction::Remove => priorities().min(),
        };
        if after != before {
            self.lowest_priority.set(slot, after);
        }
    }
}
