use std::sync::Arc;

use imbl::OrdMap;

use super::column::Column;
use super::node_sets::regroup;
use super::{LANES, Slot, StoredNodeSet};
use crate::model::{HostPort, PodInfo, Protocol};

/// The pods on each node, and what they hold besides resources.
#[derive(Clone, Default)]
pub struct PodsByNode {
    by_slot: Column<Option<Arc<Vec<Arc<PodInfo>>>>>,
    lowest_priority: Column<Option<i32>>,
    by_port: OrdMap<HostPort, StoredNodeSet>,
}

/// Copying a list raises every entry's reference count, and atomic writes take their cache misses one at a time.
/// Reading the counts first lets the misses overlap, which matters once the index outgrows the cache.
fn warm<'a, T: 'a>(entries: impl IntoIterator<Item = &'a Arc<T>>) {
    std::hint::black_box(entries.into_iter().map(Arc::strong_count).sum::<usize>());
}

impl PodsByNode {
    /// In no particular order.
    pub fn on(&self, slot: Slot) -> &[Arc<PodInfo>] {
        self.by_slot.get(slot).map_or(&[], |pods| pods)
    }

    /// Of the node's pods that `matches`, the first by name.
    pub fn first_on(&self, slot: Slot, matches: impl Fn(&PodInfo) -> bool) -> Option<&Arc<PodInfo>> {
        self.on(slot).iter().filter(|pod| matches(pod)).min_by_key(|pod| &pod.key)
    }

    pub fn lowest_priority(&self, slot: Slot) -> Option<i32> {
        self.lowest_priority.at(slot)
    }

    /// The nodes on which `port` is taken.
    pub fn port_holders<'a>(&'a self, port: &'a HostPort) -> impl Iterator<Item = &'a StoredNodeSet> {
        let first = HostPort { port: port.port, protocol: Protocol::Tcp, ip: "".into() };
        let same_number = self.by_port.range(first..).take_while(|(held, _)| held.port == port.port);
        same_number.filter(|(held, _)| held.conflicts_with(port)).map(|(_, members)| members)
    }

    pub(super) fn change(&mut self, slot: Slot, pod: &Arc<PodInfo>, arrives: bool) {
        let copies_chunk = self.by_slot.is_shared(slot / LANES);
        if copies_chunk {
            warm(self.by_slot.chunk(slot / LANES).into_iter().flatten().flatten());
        }
        if copies_chunk || self.by_slot.get(slot).is_some_and(|pods| Arc::strong_count(pods) > 1) {
            warm(self.on(slot));
        }
        self.by_slot.update(slot, |entry| {
            let pods = Arc::make_mut(entry.get_or_insert_default());
            if arrives {
                pods.push(pod.clone())
            } else {
                pods.retain(|held| !Arc::ptr_eq(held, pod))
            }
            entry.take_if(|pods| pods.is_empty());
        });
        let (priority, lowest) = (pod.shared.priority, self.lowest_priority(slot));
        let remaining = || self.on(slot).iter().map(|pod| pod.shared.priority);
        let now_lowest = match arrives {
            true => Some(lowest.map_or(priority, |lowest| lowest.min(priority))),
            false if remaining().any(|other| Some(other) == lowest) => lowest,
            false => remaining().min(),
        };
        if now_lowest != lowest {
            self.lowest_priority.set(slot, now_lowest);
        }
        for port in &pod.shared.host_ports {
            let is_held = arrives || self.on(slot).iter().any(|pod| pod.shared.host_ports.contains(port));
            regroup(&mut self.by_port, port, slot, is_held);
        }
    }
}
