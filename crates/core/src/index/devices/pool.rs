//! One pool of devices: its slices, whether they make a sound whole, and the claims that hold its devices.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;

use super::counters::PoolCounters;
use super::{Offer, SliceFacts};
use crate::index::Direction;
use crate::model::{AllocatedDevice, DeviceTaintRule, Key, Map, Quantity, ResourceSlice, Text};

/// Why the scheduler takes no device from a pool. All but the first make the pool invalid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PoolFault {
    /// The newest generation has another number of slices than its `resourceSliceCount`.
    Incomplete {
        slices: usize,
        expected: i64,
    },
    DuplicateDevice(Text),
    DuplicateCounterSet(Text),
    MissingCounterSet(Text),
    MissingCounter {
        set: Text,
        counter: Text,
    },
}

/// What follows from a pool's slices alone.
#[derive(Default)]
pub struct PoolLayout {
    /// The slices of the newest generation, in order of name.
    pub(super) slices: Vec<Arc<SliceFacts>>,
    /// This is set if the pool is incomplete, and is then [`PoolFault::Incomplete`].
    pub incomplete: Option<PoolFault>,
    /// This is set if the pool is invalid.
    pub invalid: Option<PoolFault>,
    pub counters: PoolCounters,
    pub has_binding_conditions: bool,
    /// For each device's name, the position of its slice and its own position there.
    pub(super) positions: HashMap<Text, (usize, usize)>,
    /// For each group of counters, whether its devices are in more than one slice.
    pub(super) spans_slices: Vec<bool>,
}

/// A claim's hold on one device.
#[derive(Clone)]
pub struct Holder {
    pub claim: Key,
    pub device: Text,
    /// What it consumes of a shared device, or `None` if it has the whole device.
    pub share: Option<Map<Quantity>>,
}

/// A pool as it is now. Its offers share one of these.
pub struct Pool {
    pub layout: Arc<PoolLayout>,
    pub holders: Vec<Holder>,
    /// What is left of each counter, by group.
    pub counters_left: Vec<Vec<Quantity>>,
    /// Whether some counter is below zero. The scheduler then allocates no device that draws on any counter of the pool.
    pub is_overdrawn: bool,
}

/// The objects that make up a pool.
#[derive(Clone, Default)]
pub(super) struct PoolObjects {
    layout: Arc<PoolLayout>,
    /// The slices of earlier generations.
    outdated: Vec<Arc<SliceFacts>>,
    holders: Vec<Holder>,
    /// The node names under which its offers were last published.
    published_for: Vec<Text>,
}

impl PoolLayout {
    fn new(slices: Vec<Arc<SliceFacts>>) -> Self {
        let mut layout = Self::default();
        let mut counts = slices.iter().map(|facts| facts.slice.spec.pool.resource_slice_count);
        if let Some(expected) = counts.find(|&count| count != slices.len() as i64) {
            layout.incomplete = Some(PoolFault::Incomplete { slices: slices.len(), expected });
        }
        layout.has_binding_conditions = slices.iter().any(|facts| facts.with_binding_conditions != 0);

        for (slice, facts) in slices.iter().enumerate() {
            for (position, device) in facts.devices().iter().enumerate() {
                if layout.positions.insert(device.name.clone(), (slice, position)).is_some() {
                    layout.invalid.get_or_insert(PoolFault::DuplicateDevice(device.name.clone()));
                }
            }
        }
        match PoolCounters::of(&slices) {
            Ok(counters) => layout.counters = counters,
            // The counters may be in a slice that is yet to come.
            Err(_) if layout.incomplete.is_some() => {}
            Err(fault) => _ = layout.invalid.get_or_insert(fault),
        }

        let mut first_slices = vec![None; layout.counters.groups.len()];
        layout.spans_slices = vec![false; first_slices.len()];
        for &(slice, position) in layout.positions.values() {
            if let Some(draws) = layout.counters.draws(slice, position) {
                layout.spans_slices[draws.group] |= *first_slices[draws.group].get_or_insert(slice) != slice;
            }
        }
        Self { slices, ..layout }
    }

    /// An incomplete pool is not checked any further, so that fault comes first.
    pub fn fault(&self) -> Option<&PoolFault> {
        self.incomplete.as_ref().or(self.invalid.as_ref())
    }
}

impl Pool {
    fn new(layout: Arc<PoolLayout>, holders: Vec<Holder>) -> Self {
        let counters = &layout.counters;
        let mut counters_left = (0..counters.groups.len()).map(|group| counters.values(group)).collect_vec();
        if !counters_left.is_empty() {
            // A shared device draws once, however many claims have a share.
            for &(slice, device) in holders.iter().filter_map(|holder| layout.positions.get(&holder.device)).unique() {
                if let Some(draws) = counters.draws(slice, device) {
                    draws.take_from(&mut counters_left[draws.group]);
                }
            }
        }
        let is_overdrawn = counters_left.iter().flatten().any(|left| *left < Quantity::ZERO);
        Self { layout, holders, counters_left, is_overdrawn }
    }

    /// The group of counters on which the device of this name draws.
    pub fn group_of(&self, device: &Text) -> Option<usize> {
        let &(slice, position) = self.layout.positions.get(device)?;
        Some(self.layout.counters.draws(slice, position)?.group)
    }
}

impl PoolObjects {
    pub fn is_empty(&self) -> bool {
        self.layout.slices.is_empty() && self.holders.is_empty()
    }

    pub fn change_slice(&mut self, slice: &Arc<ResourceSlice>, direction: Direction) {
        let mut slices = [&self.layout.slices[..], &self.outdated].concat();
        slices.retain(|facts| facts.slice.metadata.name != slice.metadata.name);
        if direction == Direction::Add {
            slices.push(Arc::new(SliceFacts::new(slice)));
        }
        slices.sort_by(|a, b| a.slice.metadata.name.cmp(&b.slice.metadata.name));

        let generation_of = |facts: &Arc<SliceFacts>| facts.slice.spec.pool.generation;
        let newest = slices.iter().map(generation_of).max();
        let (current, outdated) = slices.into_iter().partition(|facts| Some(generation_of(facts)) == newest);
        self.layout = Arc::new(PoolLayout::new(current));
        self.outdated = outdated;
    }

    /// Adds or removes a claim, whose `results` are those in this pool.
    pub fn change_claim(&mut self, claim: &Key, results: &[&AllocatedDevice], direction: Direction) {
        if direction == Direction::Remove {
            self.holders.retain(|holder| holder.claim != *claim);
            return;
        }
        for result in results {
            let share = result.share_id.as_ref().map(|_| result.consumed_capacity.clone());
            self.holders.push(Holder { claim: claim.clone(), device: result.device.clone(), share });
        }
    }

    /// Makes the pool's offers, by node name. A node that had offers before and has none now gets an empty list.
    pub fn publish(&mut self, rules: &[&DeviceTaintRule]) -> BTreeMap<Text, Vec<Offer>> {
        let pool = Arc::new(Pool::new(self.layout.clone(), self.holders.clone()));
        let current = self.layout.slices.iter().enumerate().map(|(position, facts)| (Some(position), facts));
        let outdated = self.outdated.iter().map(|facts| (None, facts));
        let holders = self.holders.iter().into_group_map_by(|holder| &holder.device);

        let mut by_node = BTreeMap::<Text, Vec<Offer>>::new();
        for (position, facts) in current.chain(outdated) {
            // A slice without devices matters to its nodes only if it shows them a faulty pool.
            if facts.devices().is_empty() && self.layout.fault().is_none() {
                continue;
            }
            for (node, offer) in Offer::new(&pool, facts, position, &holders, rules).by_node() {
                by_node.entry(node).or_default().push(offer);
            }
        }

        for node in std::mem::replace(&mut self.published_for, by_node.keys().cloned().collect()) {
            by_node.entry(node).or_default();
        }
        by_node
    }
}
