//! The shared counters of one pool, numbered so that an allocation looks no name up.
//!
//! Counter sets are put in groups such that no device draws on two. A group is usually the one set of one card. Devices
//! of different groups never compete for a counter, so each group can be judged alone.

use std::sync::Arc;

use foldhash::HashMap;

use super::{PoolFault, SliceFacts};
use crate::model::{CounterSet, Device, Quantity, Text};

/// One counter of one set, with its value when nothing is allocated.
pub struct SharedCounter {
    pub set: Text,
    pub name: Text,
    pub value: Quantity,
}

/// What one device draws while it is allocated.
#[derive(Hash)]
pub struct Draws {
    /// A position in [`PoolCounters::groups`].
    pub group: usize,
    /// Each counter's position in that group, with the amount.
    pub amounts: Box<[(usize, Quantity)]>,
}

/// The counters of a pool's newest generation.
#[derive(Default)]
pub struct PoolCounters {
    pub groups: Vec<Vec<SharedCounter>>,
    /// What each device draws, by the position of its slice and then its own. It is empty for a slice that draws nothing.
    draws: Vec<Vec<Option<Draws>>>,
}

/// Where a counter set's counters are: in which group, and from which position.
#[derive(Clone, Copy)]
struct SetLocation<'a> {
    set: &'a CounterSet,
    group: usize,
    first: usize,
}

impl Draws {
    /// The first counter of which too little is `left` in the group, with the amount that the device draws.
    pub fn first_lacking(&self, left: &[Quantity]) -> Option<(usize, Quantity)> {
        self.amounts.iter().copied().find(|&(counter, amount)| amount > left[counter])
    }

    pub fn take_from(&self, left: &mut [Quantity]) {
        for &(counter, amount) in &self.amounts {
            left[counter] = left[counter] - amount;
        }
    }

    pub fn give_back(&self, left: &mut [Quantity]) {
        for &(counter, amount) in &self.amounts {
            left[counter] = left[counter] + amount;
        }
    }
}

impl PoolCounters {
    /// Fails if the pool names a set twice, or if a device draws on a set or counter that does not exist.
    pub(super) fn of(slices: &[Arc<SliceFacts>]) -> Result<Self, PoolFault> {
        let sets: Vec<_> = slices.iter().flat_map(|facts| &facts.slice.spec.shared_counters).collect();
        let mut counters = Self::default();
        let mut locations = HashMap::default();
        let mut group_by_leader = HashMap::default();
        for (&set, leader) in sets.iter().zip(group_leaders(&sets, slices)?) {
            let next_group = group_by_leader.len();
            let group = *group_by_leader.entry(leader).or_insert(next_group);
            counters.groups.resize_with(group_by_leader.len(), Vec::new);
            locations.insert(&set.name, SetLocation { set, group, first: counters.groups[group].len() });

            for (name, counter) in set.counters.iter() {
                let counter = SharedCounter { set: set.name.clone(), name: name.clone(), value: counter.value };
                counters.groups[group].push(counter);
            }
        }

        for facts in slices {
            let devices = if facts.with_counters == 0 { &[] } else { facts.devices() };
            let draws = devices.iter().map(|device| draws_of(device, &locations));
            counters.draws.push(draws.collect::<Result<_, _>>()?);
        }
        Ok(counters)
    }

    pub(super) fn draws(&self, slice: usize, device: usize) -> Option<&Draws> {
        self.draws.get(slice)?.get(device)?.as_ref()
    }

    /// The values of a group's counters when nothing is allocated.
    pub fn values(&self, group: usize) -> Vec<Quantity> {
        self.groups[group].iter().map(|counter| counter.value).collect()
    }
}

/// For each set, the position of one set that stands for its whole group. This is a union-find.
fn group_leaders(sets: &[&CounterSet], slices: &[Arc<SliceFacts>]) -> Result<Vec<usize>, PoolFault> {
    let mut positions = HashMap::default();
    for (position, set) in sets.iter().enumerate() {
        if positions.insert(&set.name, position).is_some() {
            return Err(PoolFault::DuplicateCounterSet(set.name.clone()));
        }
    }

    let mut parents: Vec<usize> = (0..sets.len()).collect();
    let leader_of = |parents: &mut [usize], mut set: usize| {
        while parents[set] != set {
            parents[set] = parents[parents[set]];
            set = parents[set];
        }
        set
    };
    for device in slices.iter().flat_map(|facts| facts.devices()) {
        let mut drawn_on = device.consumes_counters.iter().filter_map(|used| positions.get(&used.counter_set));
        let Some(&first) = drawn_on.next() else { continue };
        for &other in drawn_on {
            let leader = leader_of(&mut parents, other);
            parents[leader] = leader_of(&mut parents, first);
        }
    }
    Ok((0..sets.len()).map(|set| leader_of(&mut parents, set)).collect())
}

fn draws_of(device: &Device, locations: &HashMap<&Text, SetLocation<'_>>) -> Result<Option<Draws>, PoolFault> {
    let mut group = None;
    let mut amounts = Vec::new();
    // The API server refuses an entry without counters. Only an earlier release of Landfall writes one.
    for used in device.consumes_counters.iter().filter(|used| !used.counters.is_empty()) {
        let Some(location) = locations.get(&used.counter_set) else {
            return Err(PoolFault::MissingCounterSet(used.counter_set.clone()));
        };
        group = Some(location.group);

        for (name, counter) in used.counters.iter() {
            let Some(position) = location.set.counters.keys().position(|known| known == name) else {
                return Err(PoolFault::MissingCounter { set: used.counter_set.clone(), counter: name.clone() });
            };
            amounts.push((location.first + position, counter.value));
        }
    }
    Ok(group.map(|group| Draws { group, amounts: amounts.into() }))
}
