//! How many GPUs a cluster has, and how many are free.
//!
//! A device plugin's GPUs are counted as it offers them: cards, or slices. Those of DRA are counted as cards. A driver may offer one card as many devices, whole and in partitions, or let several
//! claims share it. It is still one GPU, and is free only while no claim has any part of it.

use std::collections::{BTreeMap, BTreeSet};

use crate::index::{DeviceMask, Offer, Resource, Slot, Snapshot, devices_in};
use crate::model::{Accelerators, Device, DeviceClass, Features, GpuUnit, Text};

/// What the GPUs in one row of the inventory have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuType {
    /// Empty if nothing names it.
    pub model: Text,
    /// An extended resource, or the name of a DRA driver.
    pub resource: Text,
    pub unit: GpuUnit,
}

/// The GPUs of one type.
#[derive(Default)]
pub struct GpuInventory {
    /// The nodes that have any of them.
    pub nodes: BTreeSet<Slot>,
    pub total: i64,
    pub free: i64,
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
pub fn gpu_inventory(cluster: &Snapshot) -> BTreeMap<GpuType, GpuInventory> {
    let accelerators = &cluster.accelerators;
    let mut inventory = BTreeMap::<_, GpuInventory>::new();
    let mut add = |node: Slot, device_model: Option<&Text>, resource: &Text, total: i64, free: i64| {
        let record = cluster.nodes.get(node);
        let model = device_model.or_else(|| accelerators.model_on(record, resource)).cloned().unwrap_or_default();
        let unit = accelerators.unit_on(record, resource).unwrap_or(GpuUnit::Card);
        let entry = inventory.entry(GpuType { model, resource: resource.clone(), unit }).or_default();
        entry.nodes.insert(node);
        entry.total = entry.total.saturating_add(total);
        entry.free = entry.free.saturating_add(free.max(0));
    };

    // Device plugins offer GPUs as extended resources.
    let mut without_plugin = cluster.nodes.all().clone();
    for (name, resource) in cluster.resources.offered().filter(|(name, _)| accelerators.is_gpu(name)) {
        // A cluster that is moving from a device plugin to DRA can offer a node's cards in both ways.
        let is_also_class =
            cluster.catalog.all::<DeviceClass>().any(|class| class.spec.extended_resource_name == *name);
        let whole_cards = Accelerators::same_cards_as(name).map(|cards| cluster.resources.get(cards));
        let is_counted_as_cards = |node| whole_cards.is_some_and(|cards| cards.allocatable.at(node) > 0);
        let other_names: Vec<&Resource> = offered_again(cluster, name).collect();

        let offering = cluster.nodes.all().ones().filter(|&node| resource.allocatable.at(node) > 0);
        for node in offering.filter(|&node| !is_counted_as_cards(node)) {
            let held_otherwise = other_names.iter().map(|other| cards_held(other, resource, node));
            let mut free = held_otherwise.fold(resource.free.at(node), i64::saturating_sub);
            if is_also_class {
                without_plugin.remove(node);
                free = free.saturating_sub(cards_on(cluster, node).filter(|card| card.is_held).count() as i64);
            }
            add(node, None, name, resource.allocatable.at(node), free);
        }
    }

    // DRA drivers offer them as devices in ResourceSlices.
    for node in without_plugin.ones() {
        for card in cards_on(cluster, node) {
            add(node, card.model, card.driver, 1, i64::from(card.is_free()));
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
    let parts_per_card = (parts.allocatable.at(node) / cards.allocatable.at(node)).max(1);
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
        vec![string_attribute(device, "parentUUID").unwrap_or(&device.name)]
    } else {
        device.consumes_counters.iter().map(|used| &used.counter_set).collect()
    }
}

fn string_attribute<'a>(device: &'a Device, name: &str) -> Option<&'a Text> {
    device.attributes.get(name)?.string.as_ref()
}
