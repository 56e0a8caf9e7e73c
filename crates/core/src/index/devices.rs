//! The devices that each node can reach through Dynamic Resource Allocation, and which are taken.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;

use super::column::Column;
use super::{Direction, Nodes, Slot};
use crate::model::{Device, Map, Object, ResourceClaim, ResourceSlice, Text};

/// A set of one ResourceSlice's devices, with a bit for each. The API server limits a slice to 128 devices.
pub type DeviceMask = u128;

/// A pool is identified by its driver and its name.
type PoolKey = (Text, Text);

/// A ResourceSlice, with fingerprints of its contents.
///
/// Most nodes' slices differ only in attributes such as serial numbers. With a fingerprint for each attribute, a
/// selector is evaluated once for all the slices that agree on the attributes that it reads.
pub struct SliceFacts {
    pub slice: Arc<ResourceSlice>,
    /// The fingerprint of the driver, the number of devices, and the names in `value_fingerprints`.
    pub layout_fingerprint: u128,
    /// For each attribute and capacity, the fingerprint of its values on all the devices. The key is its name without
    /// the domain.
    pub value_fingerprints: Map<u128>,
    /// Whether the slice uses device taints, shared counters, shared capacity or per-device node selection.
    pub uses_unmodelled_features: bool,
}

/// A slice from which devices can be allocated, because it belongs to its pool's newest generation.
#[derive(Clone)]
pub struct Offer {
    pub facts: Arc<SliceFacts>,
    /// The devices that are allocated to some claim.
    pub taken: DeviceMask,
    /// Whether the pool has another number of slices than its `resourceSliceCount`.
    pub pool_is_incomplete: bool,
    /// Whether two of the pool's devices have the same name.
    pub pool_is_invalid: bool,
}

/// One pool's slices, of every generation, and its allocated devices.
#[derive(Clone, Default)]
struct PoolState {
    slices: Vec<Arc<SliceFacts>>,
    /// The name of each allocated device, once for each claim that holds it.
    allocated: Vec<Text>,
}

/// The devices of all ResourceSlices, by pool and by node.
#[derive(Clone, Default)]
pub struct DeviceIndex {
    pools: OrdMap<PoolKey, Arc<PoolState>>,
    /// The offers by node name, whether or not the node exists. Those not tied to one node have the empty name.
    by_node: OrdMap<Text, Arc<[Offer]>>,
    /// The same offers by slot, for the nodes that exist.
    by_slot: Column<Option<Arc<[Offer]>>>,
}

/// A hash that is wide enough to stand in for the value, with no check for collisions.
fn fingerprint(value: impl Hash) -> u128 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    let low = hasher.finish();
    hasher.write_u8(0);
    let high = hasher.finish();
    (u128::from(high) << 64) | u128::from(low)
}

impl SliceFacts {
    fn new(slice: &Arc<ResourceSlice>) -> Self {
        let spec = &slice.spec;
        let mut value_fingerprints = Map::<u128>::new();
        for (index, device) in spec.devices.iter().enumerate() {
            let attributes = device.attributes.iter().map(|(name, value)| (name, Some(value), None));
            let capacities = device.capacity.iter().map(|(name, value)| (name, None, Some(value)));
            for (name, attribute, capacity) in attributes.chain(capacities) {
                let so_far = value_fingerprints.or_default(Device::short_name(name));
                *so_far = fingerprint((*so_far, index, name, attribute, capacity));
            }
        }

        let is_unmodelled = |device: &Device| {
            !device.taints.is_empty() || !device.consumes_counters.is_empty() || device.allow_multiple_allocations
        };
        Self {
            slice: slice.clone(),
            layout_fingerprint: fingerprint((
                &spec.driver,
                spec.devices.len(),
                value_fingerprints.keys().collect_vec(),
            )),
            value_fingerprints,
            uses_unmodelled_features: spec.per_device_node_selection || spec.devices.iter().any(is_unmodelled),
        }
    }

    pub fn devices(&self) -> &[Device] {
        &self.slice.spec.devices
    }
}

impl PoolState {
    /// Makes an offer of each slice in the newest generation.
    fn offers(&self) -> Vec<Offer> {
        let newest = self.slices.iter().max_set_by_key(|facts| facts.slice.spec.pool.generation);
        let pool_is_invalid = !newest.iter().flat_map(|facts| facts.devices()).map(|device| &device.name).all_unique();
        let offer = |facts: &&Arc<SliceFacts>| Offer {
            facts: Arc::clone(facts),
            taken: self.taken_in(facts),
            pool_is_incomplete: facts.slice.spec.pool.resource_slice_count != newest.len() as i64,
            pool_is_invalid,
        };
        newest.iter().map(offer).collect()
    }

    fn taken_in(&self, facts: &SliceFacts) -> DeviceMask {
        // The last device is shifted in first, so that the first ends up in the lowest bit.
        let mut taken = 0;
        for device in facts.devices().iter().rev() {
            taken = (taken << 1) | DeviceMask::from(self.allocated.contains(&device.name));
        }
        taken
    }

    /// The node name of each slice.
    fn node_names(&self) -> impl Iterator<Item = Text> {
        self.slices.iter().map(|facts| facts.slice.spec.node_name.clone())
    }
}

impl DeviceIndex {
    /// The offers that are tied to the node, in order of slice name.
    pub fn local(&self, slot: Slot) -> &[Offer] {
        self.by_slot.get(slot).map_or(&[], |offers| offers)
    }

    /// The offers that are not tied to one node, in order of slice name.
    pub fn shared(&self) -> &[Offer] {
        self.by_node.get("").map_or(&[], |offers| offers)
    }

    /// Gives the slot the offers of the node with this name, or clears it if the node is gone.
    pub(super) fn set_node(&mut self, slot: Slot, name: Option<&Text>) {
        let offers = name.and_then(|name| self.by_node.get(name)).cloned();
        if offers.is_some() || self.by_slot.get(slot).is_some() {
            self.by_slot.set(slot, offers);
        }
    }

    /// Adds or removes a ResourceSlice or a ResourceClaim. Other objects change nothing.
    pub(super) fn change(&mut self, object: &Object, direction: Direction, nodes: &Nodes) {
        match object {
            Object::ResourceSlice(slice) => self.change_slice(slice, direction, nodes),
            Object::ResourceClaim(claim) => self.change_claim(claim, direction, nodes),
            _ => {}
        }
    }

    fn change_slice(&mut self, slice: &Arc<ResourceSlice>, direction: Direction, nodes: &Nodes) {
        self.update_pool(&slice.spec.driver, &slice.spec.pool.name, nodes, |pool| {
            pool.slices.retain(|facts| facts.slice.metadata.name != slice.metadata.name);
            if direction == Direction::Add {
                pool.slices.push(Arc::new(SliceFacts::new(slice)));
            }
        });
    }

    fn change_claim(&mut self, claim: &ResourceClaim, direction: Direction, nodes: &Nodes) {
        let Some(allocation) = &claim.status.allocation else { return };
        // Admin access does not take a device away from other claims.
        for result in allocation.devices.results.iter().filter(|result| !result.admin_access) {
            self.update_pool(&result.driver, &result.pool, nodes, |pool| {
                if direction == Direction::Add {
                    pool.allocated.push(result.device.clone());
                } else if let Some(index) = pool.allocated.iter().position(|name| *name == result.device) {
                    pool.allocated.swap_remove(index);
                }
            });
        }
    }

    /// Applies `change` to a pool, and renews the offers of every node that had or now has one of its slices.
    fn update_pool(&mut self, driver: &Text, name: &Text, nodes: &Nodes, change: impl FnOnce(&mut PoolState)) {
        let key = (driver.clone(), name.clone());
        let pool = Arc::make_mut(self.pools.entry(key.clone()).or_default());
        let mut affected_nodes = pool.node_names().collect_vec();
        change(pool);
        affected_nodes.extend(pool.node_names());

        let pool_offers = pool.offers();
        if pool.slices.is_empty() && pool.allocated.is_empty() {
            self.pools.remove(&key);
        }

        for node in affected_nodes.into_iter().unique() {
            self.replace_offers(&node, &key, &pool_offers);
            if let Some(slot) = nodes.slot(&node) {
                self.set_node(slot, Some(&node));
            }
        }
    }

    /// Replaces the node's offers from one pool with those of `pool_offers` that are for this node.
    fn replace_offers(&mut self, node: &Text, (driver, pool_name): &PoolKey, pool_offers: &[Offer]) {
        let is_of_other_pool = |offer: &&Offer| {
            let spec = &offer.facts.slice.spec;
            spec.driver != *driver || spec.pool.name != *pool_name
        };
        let kept = self.by_node.get(node).into_iter().flat_map(|offers| offers.iter()).filter(is_of_other_pool);
        let renewed = pool_offers.iter().filter(|offer| offer.facts.slice.spec.node_name == *node);
        let offers: Arc<[Offer]> =
            kept.chain(renewed).sorted_by_key(|offer| &offer.facts.slice.metadata.name).cloned().collect();

        if offers.is_empty() {
            self.by_node.remove(node);
        } else {
            self.by_node.insert(node.clone(), offers);
        }
    }
}
