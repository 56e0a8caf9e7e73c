//! The devices that each node can reach through Dynamic Resource Allocation, and which are taken.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;

use super::column::Column;
use super::{Nodes, Slot};
use crate::model::{Device, Map, Object, ResourceSlice, Text};

/// A bit for each device of a slice, which the API server limits to 128.
pub type DeviceMask = u128;

/// Driver and pool name.
type PoolKey = (Text, Text);

/// A slice, with fingerprints that let a selector's verdict on one slice stand for every slice that it cannot tell
/// from it, even though their devices differ in serial numbers.
pub struct SliceFacts {
    pub slice: Arc<ResourceSlice>,
    /// Of the driver, the number of devices and the names of `columns`.
    pub outline: u128,
    /// Of each attribute and capacity across the devices, by its name without the domain.
    pub columns: Map<u128>,
    pub uses_unmodelled_features: bool,
}

/// A slice of its pool's newest generation.
#[derive(Clone)]
pub struct Offer {
    pub facts: Arc<SliceFacts>,
    pub taken: DeviceMask,
    pub pool_is_incomplete: bool,
    /// Two of the pool's devices have one name.
    pub pool_is_invalid: bool,
}

#[derive(Clone, Default)]
struct PoolState {
    slices: Vec<Arc<SliceFacts>>,
    /// The name of each allocated device, once for each claim that holds it.
    held: Vec<Text>,
}

#[derive(Clone, Default)]
pub struct Devices {
    pools: OrdMap<PoolKey, Arc<PoolState>>,
    /// Under the empty name are the slices that are not tied to one node.
    by_node: OrdMap<Text, Arc<[Offer]>>,
    by_slot: Column<Option<Arc<[Offer]>>>,
}

fn fingerprint(value: impl Hash) -> u128 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    let low = hasher.finish();
    hasher.write_u8(0);
    u128::from(hasher.finish()) << 64 | u128::from(low)
}

impl SliceFacts {
    fn new(slice: &Arc<ResourceSlice>) -> Self {
        let (spec, mut columns) = (&slice.spec, Map::<u128>::new());
        for (at, device) in spec.devices.iter().enumerate() {
            let attributes = device.attributes.iter().map(|(name, value)| (name, Some(value), None));
            let capacities = device.capacity.iter().map(|(name, value)| (name, None, Some(value)));
            for cell in attributes.chain(capacities) {
                let column = columns.or_default(Device::short_name(cell.0));
                *column = fingerprint((*column, at, cell));
            }
        }
        let is_special =
            |it: &Device| !it.taints.is_empty() || !it.consumes_counters.is_empty() || it.allow_multiple_allocations;
        Self {
            slice: slice.clone(),
            outline: fingerprint((&spec.driver, spec.devices.len(), columns.keys().collect_vec())),
            columns,
            uses_unmodelled_features: spec.per_device_node_selection || spec.devices.iter().any(is_special),
        }
    }

    pub fn devices(&self) -> &[Device] {
        &self.slice.spec.devices
    }
}

impl PoolState {
    fn offers(&self) -> Vec<Offer> {
        let current = self.slices.iter().max_set_by_key(|facts| facts.slice.spec.pool.generation);
        let pool_is_invalid = !current.iter().flat_map(|facts| facts.devices()).map(|device| &device.name).all_unique();
        let offer = |facts: &&Arc<SliceFacts>| Offer {
            facts: Arc::clone(facts),
            taken: facts
                .devices()
                .iter()
                .rev()
                .fold(0, |mask, it| mask << 1 | DeviceMask::from(self.held.contains(&it.name))),
            pool_is_incomplete: facts.slice.spec.pool.resource_slice_count != current.len() as i64,
            pool_is_invalid,
        };
        current.iter().map(offer).collect()
    }
}

impl Devices {
    pub fn local(&self, slot: Slot) -> &[Offer] {
        self.by_slot.get(slot).map_or(&[], |offers| offers)
    }

    pub fn shared(&self) -> &[Offer] {
        self.by_node.get("").map_or(&[], |offers| offers)
    }

    pub(super) fn seat_node(&mut self, slot: Slot, name: Option<&Text>) {
        let offers = name.and_then(|name| self.by_node.get(name)).cloned();
        if offers.is_some() || self.by_slot.get(slot).is_some() {
            self.by_slot.set(slot, offers);
        }
    }

    pub(super) fn change(&mut self, object: &Object, exists: bool, nodes: &Nodes) {
        match object {
            Object::ResourceSlice(slice) => {
                self.change_pool(&slice.spec.driver, &slice.spec.pool.name, nodes, |pool| {
                    pool.slices.retain(|facts| facts.slice.metadata.name != slice.metadata.name);
                    pool.slices.extend(exists.then(|| Arc::new(SliceFacts::new(slice))));
                })
            }
            Object::ResourceClaim(claim) => {
                let results = claim.status.allocation.iter().flat_map(|allocation| &allocation.devices.results);
                for result in results.filter(|result| !result.admin_access) {
                    self.change_pool(&result.driver, &result.pool, nodes, |pool| {
                        if exists {
                            pool.held.push(result.device.clone());
                        } else if let Some(at) = pool.held.iter().position(|name| *name == result.device) {
                            pool.held.swap_remove(at);
                        }
                    });
                }
            }
            _ => {}
        }
    }

    fn change_pool(&mut self, driver: &Text, name: &Text, nodes: &Nodes, change: impl FnOnce(&mut PoolState)) {
        let key = (driver.clone(), name.clone());
        let pool = Arc::make_mut(self.pools.entry(key.clone()).or_default());
        let node_of = |facts: &Arc<SliceFacts>| facts.slice.spec.node_name.clone();
        let mut touched = pool.slices.iter().map(node_of).collect_vec();
        change(pool);
        touched.extend(pool.slices.iter().map(node_of));
        let fresh = pool.offers();
        if pool.slices.is_empty() && pool.held.is_empty() {
            self.pools.remove(&key);
        }
        for node in touched.into_iter().unique() {
            let is_of_other_pool =
                |it: &&Offer| (&it.facts.slice.spec.driver, &it.facts.slice.spec.pool.name) != (driver, name);
            let others = self.by_node.get(&node).into_iter().flat_map(|offers| offers.iter()).filter(is_of_other_pool);
            let offers = others.chain(fresh.iter().filter(|offer| node_of(&offer.facts) == node));
            let offers: Arc<[Offer]> =
                offers.sorted_by_key(|offer| &offer.facts.slice.metadata.name).cloned().collect();
            if offers.is_empty() {
                self.by_node.remove(&node);
            } else {
                self.by_node.insert(node.clone(), offers);
            }
            if let Some(slot) = nodes.slot(&node) {
                self.seat_node(slot, Some(&node));
            }
        }
    }
}
