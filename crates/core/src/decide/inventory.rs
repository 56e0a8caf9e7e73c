//! How many GPUs a cluster has, and how many are free.
//!
//! A device plugin's GPUs are counted as it offers them: cards, or slices. Those of DRA are counted as cards. A driver may offer one card as many devices, whole and in partitions, or let several
//! claims share it. It is still one GPU, and is free only while no claim has any part of it.

use std::collections::BTreeMap;

use crate::index::{DeviceMask, Offer, Resource, Slot, Snapshot, devices_in};
use crate::model::{Accelerators, Device, Features, GpuUnit, Text, names};

/// What the GPUs in one row of the inventory have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuType {
    /// Empty if nothing names it.
    pub model: Text,
    /// An extended resource, or the name of a DRA driver.
    pub resource: Text,
    pub unit: GpuUnit,
}

/// The GPUs of each type, on each node that has any.
pub type GpuInventory = BTreeMap<GpuType, BTreeMap<Slot, GpuCount>>;

#[derive(Clone, Copy, Default)]
pub struct GpuCount {
    /// What the node offers. A device plugin leaves out its unhealthy devices, and a DRA driver does not.
    pub total: i64,
    pub free: i64,
    pub used: i64,
    /// Installed and unused, but not to be had.
    pub unhealthy: i64,
}

impl GpuCount {
    pub fn plus(self, other: Self) -> Self {
        Self {
            total: self.total.saturating_add(other.total),
            free: self.free.saturating_add(other.free),
            used: self.used.saturating_add(other.used),
            unhealthy: self.unhealthy.saturating_add(other.unhealthy),
        }
    }
}

/// One GPU that a DRA driver offers.
pub struct Card<'a> {
    driver: &'a Text,
    model: Option<&'a Text>,
    /// Whether a claim has any of its devices, or a share of one.
    is_held: bool,
    /// Whether any of its devices is free of taints, and in a sound pool.
    is_usable: bool,
}

impl Card<'_> {
    pub fn is_free(&self) -> bool {
        self.is_usable && !self.is_held
    }
}

/// Counts the cluster's GPUs.
pub fn gpu_inventory(cluster: &Snapshot) -> GpuInventory {
    let accelerators = &cluster.accelerators;
    let mut inventory = GpuInventory::new();
    let mut add = |node: Slot, device_model: Option<&Text>, resource: &Text, count: GpuCount| {
        let record = cluster.nodes.get(node);
        let model = device_model.or_else(|| accelerators.model_on(record, resource)).cloned().unwrap_or_default();
        let unit = accelerators.unit_on(record, resource).unwrap_or(GpuUnit::Card);
        let of_type = inventory.entry(GpuType { model, resource: resource.clone(), unit }).or_default();
        let on_node = of_type.entry(node).or_default();
        *on_node = on_node.plus(count);
    };

    // Device plugins offer GPUs as extended resources.
    let mut without_plugin = cluster.nodes.all().clone();
    for (name, resource) in cluster.resources.offered().filter(|(name, _)| accelerators.is_gpu(name)) {
        // A cluster that is moving from a device plugin to DRA can offer a node's cards in both ways.
        let is_also_class = cluster.has_device_class_for(name);
        let whole_cards = Accelerators::same_cards_as(name).map(|cards| cluster.resources.get(cards));
        let is_counted_as_cards = |node| whole_cards.is_some_and(|cards| cards.allocatable.at(node) > 0);
        let other_names: Vec<&Resource> = offered_again(cluster, name).collect();

        for node in resource.present_on(cluster.nodes.all()).ones().filter(|&node| !is_counted_as_cards(node)) {
            let held_otherwise = other_names.iter().map(|other| cards_held(other, resource, node));
            let mut free = held_otherwise.fold(resource.free.at(node), i64::saturating_sub);
            if is_also_class && resource.allocatable.at(node) > 0 {
                without_plugin.remove(node);
                free = free.saturating_sub(cards_on(cluster, node).filter(|card| card.is_held).count() as i64);
            }
            let total = resource.allocatable.at(node);
            let free = free.clamp(0, total.max(0));
            add(node, None, name, GpuCount { total, free, used: total - free, unhealthy: resource.unhealthy(node) });
        }
    }

    // DRA drivers offer them as devices in ResourceSlices.
    for node in without_plugin.ones() {
        for card in cards_on(cluster, node) {
            let unhealthy = i64::from(!card.is_usable && !card.is_held);
            let count = GpuCount { total: 1, free: card.is_free().into(), used: card.is_held.into(), unhealthy };
            add(node, card.model, card.driver, count);
        }
    }
    inventory
}

/// The other resources under which nodes offer the same cards.
fn offered_again<'a>(cluster: &'a Snapshot, cards: &'a str) -> impl Iterator<Item = &'a Resource> {
    let others = cluster.resources.offered().filter(move |(name, _)| Accelerators::same_cards_as(name) == Some(cards));
    others.map(|(_, resource)| resource)
}

/// The fewest of the node's `cards` that can hold what its pods use of `parts`.
fn cards_held(parts: &Resource, cards: &Resource, node: Slot) -> i64 {
    let parts_per_card = (parts.allocatable.at(node) / cards.allocatable.at(node).max(1)).max(1);
    parts.used(node).max(0).saturating_add(parts_per_card - 1) / parts_per_card
}

/// The GPUs that DRA drivers offer on the node.
pub fn cards_on(cluster: &Snapshot, node: Slot) -> impl Iterator<Item = Card<'_>> {
    let mut cards = BTreeMap::new();
    let offers = cluster.devices.local(node).iter();
    for offer in offers.filter(|offer| cluster.accelerators.is_gpu(&offer.spec().driver) && !offer.is_outdated()) {
        let spec = offer.spec();
        let usable = usable_devices(offer, cluster.features());
        for position in devices_in(offer.devices) {
            let device = &spec.devices[position];
            for name in card_names(device) {
                let model = string_attribute(device, "productName");
                let new_card = Card { driver: &spec.driver, model, is_held: false, is_usable: false };
                let card = cards.entry((&spec.driver, &spec.pool.name, name)).or_insert(new_card);
                card.is_held |= ((offer.taken | offer.with_shares) >> position) & 1 == 1;
                card.is_usable |= (usable >> position) & 1 == 1;
            }
        }
    }
    cards.into_values()
}

fn usable_devices(offer: &Offer, features: Features) -> DeviceMask {
    if offer.pool.layout.fault().is_some() {
        return 0;
    }
    offer.taints_in_force(features).fold(offer.devices, |usable, offered| usable & !offered.devices)
}

/// Names the cards that a device is, or is part of. A driver gives each card a counter set if it makes partitions on
/// demand, and NVIDIA's gives a fixed partition the UUID of its card.
fn card_names(device: &Device) -> Vec<&Text> {
    if device.consumes_counters.is_empty() {
        vec![string_attribute(device, names::PARENT_CARD).unwrap_or(&device.name)]
    } else {
        device.consumes_counters.iter().map(|used| &used.counter_set).collect()
    }
}

fn string_attribute<'a>(device: &'a Device, name: &str) -> Option<&'a Text> {
    device.attributes.get(name)?.string.as_ref()
}
