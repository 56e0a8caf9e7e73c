//! Finds the nodes whose own devices are alike, so that the allocator need look at only one of them.
//!
//! Two nodes are alike if they have the same setup, and the same values for the attributes that a claim reads. The setup
//! is all that seldom changes: drivers, numbers of devices, capacities, taints and the pools' faults. What claims hold
//! is kept apart from it, as a count of free devices and as a fingerprint.

use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;

use super::{Offer, fingerprint};
use crate::index::amount_column::AmountColumn;
use crate::index::column::Column;
use crate::index::node_sets::set_membership;
use crate::index::{Direction, NodeSet, Slot, StoredNodeSet, difference};
use crate::model::{Map, Text};

/// With fewer nodes than this, it is quicker to look at each than to work with sets.
const MIN_ALIKE_NODES: usize = 4;

/// The nodes by their own devices. Devices that several nodes can reach play no part.
#[derive(Clone, Default)]
pub struct AlikeNodes {
    with_devices: StoredNodeSet,
    /// The key is the fingerprint of a setup, or of one attribute's values on all of a node's devices.
    by_fingerprint: OrdMap<u128, StoredNodeSet>,
    /// For each node, the fingerprint of what claims hold of its devices.
    usage: Column<Option<u128>>,
    /// For each driver, how many of its devices on each node no claim has whole.
    free_by_driver: Arc<Map<AmountColumn>>,
}

impl AlikeNodes {
    /// The members of `among` that are like a node with these offers, in the attributes for which `is_read` holds.
    /// Returns `None` if the cluster has hardly any such nodes.
    pub fn like(&self, offers: &[Offer], is_read: impl Fn(&str) -> bool, among: &NodeSet) -> Option<NodeSet> {
        let mut alike = among.clone();
        if offers.is_empty() {
            self.with_devices.remove_from(&mut alike);
            return Some(alike);
        }

        let read = attribute_names(offers).filter(|name| is_read(name));
        let fingerprints = read.map(|name| values_fingerprint(offers, name)).chain([setup_fingerprint(offers)]);
        for fingerprint in fingerprints {
            let sharing = self.by_fingerprint.get(&fingerprint).filter(|nodes| nodes.len() >= MIN_ALIKE_NODES)?;
            alike.intersect_with(&sharing.as_set());
        }
        Some(alike)
    }

    /// Keeps in `nodes` those that have as many free devices of the driver as `node` has.
    pub fn retain_as_free_as(&self, node: Slot, driver: &str, nodes: &mut NodeSet) {
        let Some(free) = self.free_by_driver.get(driver) else { return };
        let count = free.at(node);
        if count > 0 {
            free.retain_at_least(nodes, count);
        }
        let mut with_more = nodes.clone();
        free.retain_at_least(&mut with_more, count + 1);
        *nodes = difference(nodes, &with_more);
    }

    /// A value that is the same for alike nodes on which claims hold the same.
    pub fn usage(&self, node: Slot) -> Option<u128> {
        self.usage.at(node)
    }

    /// Records that a node's offers have changed.
    pub(super) fn replace(&mut self, slot: Slot, old: &[Offer], new: &[Offer]) {
        self.with_devices.set(slot, !new.is_empty());
        self.usage.set(slot, (!new.is_empty()).then(|| usage_fingerprint(new)));

        // Most changes are those of a claim, and leave the slices as they are.
        let has_same_slices = old.len() == new.len()
            && old.iter().zip(new).all(|(before, after)| Arc::ptr_eq(&before.facts, &after.facts));
        let has_same_setup = has_same_slices && setup_fingerprint(old) == setup_fingerprint(new);
        for (offers, direction) in [(old, Direction::Remove), (new, Direction::Add)] {
            self.change_free(slot, offers, direction);
            if !has_same_setup && !offers.is_empty() {
                self.change_fingerprints(slot, offers, direction);
            }
        }
    }

    fn change_fingerprints(&mut self, slot: Slot, offers: &[Offer], direction: Direction) {
        let of_values = attribute_names(offers).map(|name| values_fingerprint(offers, name));
        for fingerprint in of_values.chain([setup_fingerprint(offers)]) {
            set_membership(&mut self.by_fingerprint, &fingerprint, slot, direction == Direction::Add);
        }
    }

    fn change_free(&mut self, slot: Slot, offers: &[Offer], direction: Direction) {
        for offer in offers {
            let free_by_driver = Arc::make_mut(&mut self.free_by_driver);
            let driver = &offer.spec().driver;
            let free = free_by_driver.or_default(driver);
            free.add(slot, direction.signed((offer.devices & !offer.taken).count_ones().into()));
            if free.is_empty() {
                free_by_driver.remove(driver);
            }
        }
    }
}

/// The names of the offers' attributes and capacities, without their domains.
fn attribute_names(offers: &[Offer]) -> impl Iterator<Item = &Text> {
    offers.iter().map(|offer| offer.facts.value_fingerprints.keys()).kmerge().dedup()
}

fn values_fingerprint(offers: &[Offer], name: &str) -> u128 {
    let by_offer = offers.iter().map(|offer| offer.facts.value_fingerprints.get(name));
    fingerprint((name, by_offer.collect_vec()))
}

fn setup_fingerprint(offers: &[Offer]) -> u128 {
    let by_offer = offers.iter().map(|offer| {
        let facts = &offer.facts;
        let slice = (facts.layout_fingerprint, facts.capacity_fingerprint, facts.has_gated_fields);
        let devices = (offer.devices, facts.with_counters, facts.with_binding_conditions, offer.with_shares != 0);

        let layout = &offer.pool.layout;
        let first_of_pool = offers.iter().position(|other| Arc::ptr_eq(&other.pool, &offer.pool));
        let pool = (first_of_pool, offer.is_outdated(), layout.incomplete.is_some(), layout.invalid.is_some());
        (slice, devices, pool, offer.spec().per_device_node_selection, &offer.taints)
    });
    fingerprint(by_offer.collect_vec())
}

fn usage_fingerprint(offers: &[Offer]) -> u128 {
    let by_offer = offers.iter().map(|offer| {
        let groups = offer.groups.iter().map(|group| (group.group, group.is_split, group.state_fingerprint));
        (offer.taken, offer.consumed_fingerprint, offer.lacking_counters, groups.collect_vec())
    });
    fingerprint(by_offer.collect_vec())
}
