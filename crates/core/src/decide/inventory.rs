//! How many GPUs a cluster has, and how many are free.

use std::collections::{BTreeMap, BTreeSet};

use crate::index::{Slot, Snapshot};
use crate::model::{Text, names};

#[derive(Default)]
pub struct GpuInventory {
    pub nodes: BTreeSet<Slot>,
    pub total: i64,
    pub free: i64,
}

/// By model and then by resource name or DRA driver.
pub fn gpu_inventory(cluster: &Snapshot) -> BTreeMap<(Text, Text), GpuInventory> {
    let mut stock = BTreeMap::<_, GpuInventory>::new();
    let mut add = |node: Slot, model: Option<&Text>, resource: &Text, total: i64, free: i64| {
        let model = model.or(cluster.nodes.get(node).gpu_model()).cloned().unwrap_or_default();
        let entry = stock.entry((model, resource.clone())).or_default();
        entry.nodes.insert(node);
        (entry.total, entry.free) = (entry.total.saturating_add(total), entry.free.saturating_add(free.max(0)));
    };
    for (name, resource) in cluster.resources.offered().filter(|(name, _)| names::is_gpu(name)) {
        for node in cluster.nodes.all().ones().filter(|&node| resource.allocatable.at(node) > 0) {
            add(node, None, name, resource.allocatable.at(node), resource.free.at(node));
        }
    }
    for node in cluster.nodes.all().ones() {
        for offer in cluster.devices.local(node).iter().filter(|offer| offer.facts.slice.offers_gpus()) {
            for (at, device) in offer.facts.devices().iter().enumerate() {
                let model = device.attributes.get("productName").and_then(|it| it.string.as_ref());
                add(node, model, &offer.facts.slice.spec.driver, 1, i64::from(offer.taken >> at & 1 == 0));
            }
        }
    }
    stock
}
