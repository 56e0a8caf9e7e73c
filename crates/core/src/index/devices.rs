//! The devices that each node can reach through Dynamic Resource Allocation, and what state they are in.
//!
//! Slices, claims and taint rules change a `pool`, which is then published again as one `offer` for each of its slices.
//! An offer has all that the allocator needs as bit masks, so that a decision looks no name up.

mod alike;
mod counters;
mod offer;
mod pool;
mod slice_facts;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;

use self::alike::AlikeNodes;
use self::pool::PoolObjects;
pub use self::{
    counters::Draws,
    offer::{Offer, OfferedGroup, OfferedTaint, TaintSource},
    pool::{Pool, PoolFault},
    slice_facts::SliceFacts,
};
use super::column::Column;
use super::{Direction, Nodes, Slot};
use crate::model::{DeviceTaintRule, Object, ResourceClaim, ResourceSlice, Text};

/// A set of one ResourceSlice's devices, with a bit for each. The API server limits a slice to 128 devices.
pub type DeviceMask = u128;

/// A pool is identified by its driver and its name.
type PoolKey = (Text, Text);

/// The devices of all ResourceSlices, by pool and by node.
#[derive(Clone, Default)]
pub struct DeviceIndex {
    pools: OrdMap<PoolKey, Arc<PoolObjects>>,
    /// The taint rules, by the pool that they name. Those that name none are under `None`.
    taint_rules: OrdMap<Option<Text>, Vec<Arc<DeviceTaintRule>>>,
    /// The offers by node name, whether or not the node exists. Those not tied to one node have the empty name.
    by_node: OrdMap<Text, Arc<[Offer]>>,
    /// The same offers by slot, for the nodes that exist.
    by_slot: Column<Option<Arc<[Offer]>>>,
    pub alike: AlikeNodes,
    /// How many slices have a device that allows multiple allocations.
    slices_with_shareable_devices: usize,
}

/// A hash that is wide enough to stand in for the value, with no check for collisions.
pub fn fingerprint(value: impl Hash) -> u128 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    let low = hasher.finish();
    hasher.write_u8(0);
    let high = hasher.finish();
    (u128::from(high) << 64) | u128::from(low)
}

/// The positions in their slice of the devices of a mask, in order.
pub fn devices_in(mut mask: DeviceMask) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        if mask == 0 {
            return None;
        }
        let position = mask.trailing_zeros() as usize;
        mask &= mask - 1;
        Some(position)
    })
}

/// The mask of the devices at these positions in their slice.
pub fn mask_of(positions: impl IntoIterator<Item = usize>) -> DeviceMask {
    positions.into_iter().fold(0, |mask, position| mask | 1 << position)
}

impl DeviceIndex {
    /// The offers that are tied to the node, in the order in which the scheduler tries them.
    pub fn local(&self, slot: Slot) -> &[Offer] {
        self.by_slot.get(slot).map_or(&[], |offers| offers)
    }

    /// The offers that are not tied to one node, in the same order.
    pub fn shared(&self) -> &[Offer] {
        self.by_node.get("").map_or(&[], |offers| offers)
    }

    /// Whether any device allows multiple allocations.
    pub fn has_shareable_devices(&self) -> bool {
        self.slices_with_shareable_devices > 0
    }

    /// Gives the slot the offers of the node with this name, or clears it if the node is gone.
    pub(super) fn set_node(&mut self, slot: Slot, name: Option<&Text>) {
        let offers = name.and_then(|name| self.by_node.get(name)).cloned();
        let before = self.by_slot.get(slot);
        if before.map(Arc::as_ptr) != offers.as_ref().map(Arc::as_ptr) {
            self.alike.replace(slot, before.map_or(&[], |offers| offers), offers.as_deref().unwrap_or_default());
            self.by_slot.set(slot, offers);
        }
    }

    /// Adds or removes a ResourceSlice, a ResourceClaim or a DeviceTaintRule. Other objects change nothing.
    pub(super) fn change(&mut self, object: &Object, direction: Direction, nodes: &Nodes) {
        match object {
            Object::ResourceSlice(slice) => self.change_slice(slice, direction, nodes),
            Object::ResourceClaim(claim) => self.change_claim(claim, direction, nodes),
            Object::DeviceTaintRule(rule) => self.change_taint_rule(rule, direction, nodes),
            _ => {}
        }
    }

    fn change_slice(&mut self, slice: &Arc<ResourceSlice>, direction: Direction, nodes: &Nodes) {
        if slice.spec.devices.iter().any(|device| device.allow_multiple_allocations) {
            match direction {
                Direction::Add => self.slices_with_shareable_devices += 1,
                Direction::Remove => self.slices_with_shareable_devices -= 1,
            }
        }
        let key = (slice.spec.driver.clone(), slice.spec.pool.name.clone());
        self.update_pool(key, nodes, |pool| pool.change_slice(slice, direction));
    }

    fn change_claim(&mut self, claim: &ResourceClaim, direction: Direction, nodes: &Nodes) {
        let Some(allocation) = &claim.status.allocation else { return };
        // Admin access does not take a device away from other claims.
        let results = allocation.devices.results.iter().filter(|result| !result.admin_access);
        for (key, results) in results.into_group_map_by(|result| (result.driver.clone(), result.pool.clone())) {
            self.update_pool(key, nodes, |pool| pool.change_claim(&claim.metadata.key(), &results, direction));
        }
    }

    fn change_taint_rule(&mut self, rule: &Arc<DeviceTaintRule>, direction: Direction, nodes: &Nodes) {
        let named_pool = rule.spec.device_selector.as_ref().and_then(|selector| selector.pool.clone());
        let rules = self.taint_rules.entry(named_pool.clone()).or_default();
        match (rules.binary_search_by_key(&&rule.metadata.name, |listed| &listed.metadata.name), direction) {
            (Err(position), Direction::Add) => rules.insert(position, rule.clone()),
            (Ok(position), Direction::Remove) => _ = rules.remove(position),
            _ => {}
        }
        if rules.is_empty() {
            self.taint_rules.remove(&named_pool);
        }

        let affected = self.pools.keys().filter(|(driver, pool)| rule.may_select(driver, pool));
        for key in affected.cloned().collect_vec() {
            self.update_pool(key, nodes, |_| {});
        }
    }

    /// Applies `change` to a pool, and renews the offers of every node that had or now has one of its devices.
    fn update_pool(&mut self, key: PoolKey, nodes: &Nodes, change: impl FnOnce(&mut PoolObjects)) {
        let (driver, name) = &key;
        let rules = [None, Some(name.clone())].into_iter().filter_map(|pool| self.taint_rules.get(&pool)).flatten();
        let rules = rules.filter(|rule| rule.may_select(driver, name)).map(|rule| &**rule).collect_vec();

        let pool = Arc::make_mut(self.pools.entry(key.clone()).or_default());
        change(pool);
        let offers_by_node = pool.publish(&rules);
        if pool.is_empty() {
            self.pools.remove(&key);
        }

        for (node, offers) in offers_by_node {
            self.replace_offers(&node, &key, offers);
            if let Some(slot) = nodes.slot(&node) {
                self.set_node(slot, Some(&node));
            }
        }
    }

    /// Replaces the node's offers from one pool.
    fn replace_offers(&mut self, node: &Text, (driver, pool_name): &PoolKey, mut offers: Vec<Offer>) {
        let is_of_other_pool = |offer: &&Offer| offer.spec().driver != *driver || offer.spec().pool.name != *pool_name;
        let current = self.by_node.get(node).into_iter().flat_map(|offers| offers.iter());
        offers.extend(current.filter(is_of_other_pool).cloned());
        offers.sort_by(|a, b| a.rank().cmp(&b.rank()));

        if offers.is_empty() {
            self.by_node.remove(node);
        } else {
            self.by_node.insert(node.clone(), offers.into());
        }
    }
}
