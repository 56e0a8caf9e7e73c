//! How many GPUs a cluster has, and how many are free.

use std::collections::{BTreeMap, BTreeSet};

use crate::index::{Slot, Snapshot};
use crate::model::{Text, names};

/// The GPUs of one model that are offered under one resource name or DRA driver.
#[derive(Default)]
pub struct GpuInventory {
    /// The nodes that have any of them.
    pub nodes: BTreeSet<Slot>,
    pub total: i64,
    pub free: i64,
}

/// Counts the cluster's GPUs. The key is the model, and then the resource name or DRA driver.
pub fn gpu_inventory(cluster: &Snapshot) -> BTreeMap<(Text, Text), GpuInventory> {
    let mut inventory = BTreeMap::<_, GpuInventory>::new();
    let mut add = |node: Slot, device_model: Option<&Text>, resource: &Text, total: i64, free: i64| {
        let model = device_model.or(cluster.nodes.get(node).gpu_model()).cloned().unwrap_or_default();
        let entry = inventory.entry((model, resource.clone())).or_default();
        entry.nodes.insert(node);
        entry.total = entry.total.saturating_add(total);
        entry.free = entry.free.saturating_add(free.max(0));
    };

    // Device plugins offer GPUs as extended resources.
    for (name, resource) in cluster.resources.offered().filter(|(name, _)| names::is_gpu(name)) {
        for node in cluster.nodes.all().ones().filter(|&node| resource.allocatable.at(node) > 0) {
            add(node, None, name, resource.allocatable.at(node), resource.free.at(node));
        }
    }

    // DRA drivers offer them as devices in ResourceSlices.
    for node in cluster.nodes.all().ones() {
        for offer in cluster.devices.local(node).iter().filter(|offer| offer.facts.slice.offers_gpus()) {
            for (index, device) in offer.facts.devices().iter().enumerate() {
                let model = device.attributes.get("productName").and_then(|attribute| attribute.string.as_ref());
                let is_free = (offer.taken >> index) & 1 == 0;
                add(node, model, &offer.facts.slice.spec.driver, 1, i64::from(is_free));
            }
        }
    }
    inventory
}
