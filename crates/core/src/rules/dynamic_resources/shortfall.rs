//! Says why a node cannot meet a request for devices: how many it has, and which taint, counter, capacity or pool is in
//! the way.

use std::cmp::Reverse;

use itertools::Itertools;

use super::allocator::Allocator;
use super::candidates::{NodeDevices, Usable, taken_devices, untolerated_taints};
use super::claims::{ClaimRequest, OptionIndex, RequestOwner};
use crate::index::{Offer, PoolFault, Slot, TaintSource, devices_in};
use crate::model::{DeviceTaint, Key, Quantity, Text};
use crate::rules::Detail;

/// A request that wants more devices than the node can give it.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceShortfall {
    /// The claim's name in the pod, or the extended resource.
    pub claim: Text,
    /// The request's name, or the DeviceClass that serves the extended resource.
    pub request: Text,
    pub owner: RequestOwner,
    /// The position among the request's options of the one that comes closest. The rest is about that one.
    pub option: usize,
    pub wanted: usize,
    pub matching: usize,
    /// How many of the matching devices could be had together now.
    pub free: usize,
    pub taint: Option<BlockingTaint>,
    pub counter: Option<LackingCounter>,
    pub capacity: Option<LackingCapacity>,
    pub pool: Option<FaultyPool>,
    /// The claims that hold what any of the pod's requests could use on the node. Those that hold a card alone are first.
    pub holders: Vec<Key>,
}

/// Of the taints that the request does not tolerate, the one that keeps it from most devices.
#[derive(Clone, Debug, PartialEq)]
pub struct BlockingTaint {
    pub taint: DeviceTaint,
    pub source: TaintSource,
    pub driver: Text,
    pub pool: Text,
    /// The matching devices of that pool that have the taint.
    pub devices: Vec<Text>,
}

/// A device that no claim has, but that draws more of a shared counter than can be spared.
#[derive(Clone, Debug, PartialEq)]
pub struct LackingCounter {
    pub device: Text,
    pub set: Text,
    pub counter: Text,
    pub needed: Quantity,
    /// What is left once other claims, and the request's earlier devices, have drawn theirs.
    pub left: Quantity,
}

/// A device that has too little of a capacity left, or does not hand it out in such an amount.
#[derive(Clone, Debug, PartialEq)]
pub struct LackingCapacity {
    pub device: Text,
    pub capacity: Text,
    /// The amount after rounding by the device's policy, or as it was requested if the policy allows none so large.
    pub needed: Quantity,
    pub left: Quantity,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FaultyPool {
    pub driver: Text,
    pub name: Text,
    pub fault: PoolFault,
}

/// Describes the requests that the node cannot meet even alone. If there are none, they fail only together, and all are
/// described.
pub fn details(allocator: &mut Allocator<'_>, node: Slot) -> Vec<Detail> {
    if allocator.load(node).is_err() {
        return Vec::new();
    }
    let claims = allocator.devices.claims.clone();
    let pool = allocator.faulty_offer().or(allocator.devices.invalid_offer()).and_then(faulty_pool);
    let holders = holders(&allocator.devices);

    let mut shortfalls = Vec::new();
    for request in claims.requests.iter().filter(|request| request.applies_on(node)) {
        let options = request.options.clone().map(|option| shortfall(allocator, request, option));
        shortfalls.extend(options.min_by_key(|shortfall| shortfall.wanted.saturating_sub(shortfall.free)));
    }
    if shortfalls.iter().any(|shortfall| shortfall.free < shortfall.wanted) {
        shortfalls.retain(|shortfall| shortfall.free < shortfall.wanted);
    }

    let complete = |shortfall| DeviceShortfall { pool: pool.clone(), holders: holders.clone(), ..shortfall };
    shortfalls.into_iter().map(|shortfall| Detail::Devices(Box::new(complete(shortfall)))).collect()
}

fn shortfall(allocator: &mut Allocator<'_>, request: &ClaimRequest<'_>, option: OptionIndex) -> DeviceShortfall {
    let free = allocator.most_at_once(option, Usable::Free);
    let devices = &allocator.devices;
    DeviceShortfall {
        claim: request.claim.clone(),
        request: request.name.clone(),
        owner: request.owner.clone(),
        option: option - request.options.start,
        wanted: devices.wanted(option, Usable::Free),
        matching: devices.count(option, Usable::Matching),
        free,
        taint: blocking_taint(devices, option),
        counter: lacking_counter(devices, option),
        capacity: lacking_capacity(devices, option),
        pool: None,
        holders: Vec::new(),
    }
}

fn faulty_pool(offer: &Offer) -> Option<FaultyPool> {
    let fault = offer.pool.layout.fault()?.clone();
    Some(FaultyPool { driver: offer.spec().driver.clone(), name: offer.spec().pool.name.clone(), fault })
}

fn blocking_taint(devices: &NodeDevices<'_>, option: OptionIndex) -> Option<BlockingTaint> {
    let mut found = Vec::new();
    for (offer, candidates) in devices.offers_for(option) {
        for offered in untolerated_taints(offer, &devices.claims.options[option], devices.cycle.features) {
            let blocked = offered.devices & candidates.matching;
            if blocked != 0 {
                found.push((offer, offered, blocked, blocked & !candidates.busy));
            }
        }
    }

    let (offer, offered, blocked, _) =
        found.into_iter().min_by_key(|(_, _, blocked, free)| Reverse((free.count_ones(), blocked.count_ones())))?;
    Some(BlockingTaint {
        taint: offered.taint.clone(),
        source: offered.source.clone(),
        driver: offer.spec().driver.clone(),
        pool: offer.spec().pool.name.clone(),
        devices: devices_in(blocked).map(|position| offer.facts.devices()[position].name.clone()).collect(),
    })
}

/// Takes the selected devices in order, and describes the first for which a counter runs out.
fn lacking_counter(devices: &NodeDevices<'_>, option: OptionIndex) -> Option<LackingCounter> {
    for (offer, candidates) in devices.offers_for(option) {
        let held = taken_devices(offer, devices.cycle.features) | offer.with_shares;
        for group in &offer.groups {
            let mut left = offer.pool.counters_left[group.group].clone();
            for position in devices_in(candidates.selected & group.devices & !held & !candidates.tainted) {
                let draws = offer.draws(position)?;
                let Some((index, needed)) = draws.first_lacking(&left) else {
                    draws.take_from(&mut left);
                    continue;
                };
                let counter = &offer.pool.layout.counters.groups[group.group][index];
                return Some(LackingCounter {
                    device: offer.facts.devices()[position].name.clone(),
                    set: counter.set.clone(),
                    counter: counter.name.clone(),
                    needed,
                    left: left[index],
                });
            }
        }
    }
    None
}

/// Of the selected devices that lack capacity, describes the one that has most left.
fn lacking_capacity(devices: &NodeDevices<'_>, option: OptionIndex) -> Option<LackingCapacity> {
    let request = devices.claims.options[option].capacity;
    let mut found = Vec::new();
    for (offer, candidates) in devices.offers_for(option) {
        for position in devices_in(candidates.selected & (candidates.full | !candidates.matching)) {
            let device = &offer.facts.devices()[position];
            let Some(name) = request.first_lacking(device, |name| offer.consumed(position, name)) else { continue };
            let capacity = device.capacity.get(name);
            let rounded = capacity.and_then(|capacity| request.amount(name, capacity));
            found.push(LackingCapacity {
                device: device.name.clone(),
                capacity: name.clone(),
                needed: rounded.or(request.named.get(name).copied()).unwrap_or_default(),
                left: capacity.map_or(Quantity::ZERO, |capacity| capacity.value - offer.consumed(position, name)),
            });
        }
    }
    found.into_iter().min_by_key(|lacking| Reverse(lacking.left))
}

/// The claims that hold an untainted matching device, or counters that one draws on.
fn holders(devices: &NodeDevices<'_>) -> Vec<Key> {
    let mut by_card: Vec<Vec<&Key>> = Vec::new();
    for (index, offer) in devices.offers.iter().enumerate() {
        let options = devices.requests().flat_map(|request| request.options.clone());
        let wanted = options.fold(0, |all, option| all | devices.candidates(index, option).usable(Usable::Untainted));
        let pool = &offer.pool;

        for position in devices_in(wanted & !offer.facts.with_counters) {
            let of_device = pool.holders.iter().filter(|holder| holder.device == offer.facts.devices()[position].name);
            by_card.push(of_device.map(|holder| &holder.claim).sorted().collect());
        }
        for group in offer.groups.iter().filter(|group| wanted & group.devices != 0) {
            let of_group = pool.holders.iter().filter(|holder| pool.group_of(&holder.device) == Some(group.group));
            by_card.push(of_group.map(|holder| &holder.claim).sorted().collect());
        }
    }
    by_card.into_iter().sorted_by_key(Vec::len).flatten().unique().cloned().collect()
}
