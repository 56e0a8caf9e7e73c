//! Counts how many devices one option could have at once, when they compete for counters.
//!
//! Each group of counters is counted alone, and a cluster has only a few different states of a group. So a node with
//! partitionable cards costs a few lookups more than one with whole cards, and needs no search of its own.

use foldhash::HashMap;

use super::candidates::{NodeDevices, Usable, shareable_devices};
use super::capacity::CapacityRequest;
use super::claims::{ExclusionGroup, OptionIndex};
use super::effort::{CutShort, Effort};
use super::ledger::{DeviceId, Stock};
use super::packing;
use super::search::DeviceDemand;
use crate::index::{DeviceMask, Offer, OfferedGroup, devices_in};
use crate::model::{Gate, Quantity};

/// Whether an option can have as many devices as it wants, if no other request competes for them.
#[derive(Clone, Copy, PartialEq)]
pub enum Enough {
    Yes,
    No,
    /// Only a search can tell.
    Perhaps,
}

/// How many of some devices of one group can be allocated together. The key is the group's fingerprint and the devices.
#[derive(Default)]
pub struct GroupLimits(HashMap<(u128, DeviceMask), Option<usize>>);

/// A number of devices that is never too low.
#[derive(Clone, Copy)]
pub struct UpperBound {
    pub count: usize,
    is_exact: bool,
}

impl GroupLimits {
    pub fn has_enough(
        &mut self,
        devices: &NodeDevices<'_>,
        option: OptionIndex,
        usable: Usable,
        effort: &mut Effort<'_>,
    ) -> Enough {
        let wanted = devices.wanted(option, usable);
        if devices.count(option, usable) < wanted {
            return Enough::No;
        }
        if has_independent_devices(devices, option, usable, wanted) {
            return Enough::Yes;
        }
        match self.most_at_once(devices, option, usable, effort) {
            UpperBound { count, .. } if count < wanted => Enough::No,
            UpperBound { is_exact: true, .. } => Enough::Yes,
            UpperBound { is_exact: false, .. } => Enough::Perhaps,
        }
    }

    /// The most devices that the option could have together.
    pub fn most_at_once(
        &mut self,
        devices: &NodeDevices<'_>,
        option: OptionIndex,
        usable: Usable,
        effort: &mut Effort<'_>,
    ) -> UpperBound {
        let mut bound = UpperBound { count: 0, is_exact: true };
        for (offer, candidates) in devices.offers_for(option) {
            let mask = candidates.usable(usable);
            bound.count += (mask & !offer.facts.with_counters).count_ones() as usize;

            for group in &offer.groups {
                let in_group = mask & group.devices;
                let mut most = in_group.count_ones() as usize;
                if most > 1 {
                    let known = self.0.entry((fingerprint_of(group, usable), in_group)).or_insert_with(|| {
                        // Each device has room for the option, so only the counters are left to heed.
                        let features = devices.cycle.features.with(Gate::DRAConsumableCapacity, false);
                        most_of_group(in_group, Stock { offers: &[offer], usable, features }, effort).ok()
                    });
                    bound.is_exact &= known.is_some();
                    most = known.unwrap_or(most);
                }
                bound.count += most;
                bound.is_exact &= !group.is_split;
            }
        }
        bound
    }

    /// The most times that the option could be given a device, over any number of pods.
    pub fn most_allocations(
        &mut self,
        devices: &NodeDevices<'_>,
        option: OptionIndex,
        effort: &mut Effort<'_>,
    ) -> usize {
        let capacity = devices.claims.options[option].capacity;
        let mut most = self.most_at_once(devices, option, Usable::Free, effort).count;
        for (offer, candidates) in devices.offers_for(option) {
            let shareable = candidates.usable(Usable::Free) & shareable_devices(offer, devices.cycle.features);
            for position in devices_in(shareable) {
                // The device's first share is counted already.
                most = most.saturating_add(most_shares(offer, position, capacity).saturating_sub(1));
            }
        }
        most
    }
}

/// The fingerprint of all that a search reads of a group.
pub fn fingerprint_of(group: &OfferedGroup, usable: Usable) -> u128 {
    if usable.counts_other_claims() { group.state_fingerprint } else { group.layout_fingerprint }
}

/// Whether there are `wanted` usable devices of which no two draw on one group.
fn has_independent_devices(devices: &NodeDevices<'_>, option: OptionIndex, usable: Usable, wanted: usize) -> bool {
    let mut found = 0;
    for (index, offer) in devices.offers.iter().enumerate() {
        let mask = devices.candidates(index, option).usable(usable);
        found += (mask & !offer.facts.with_counters).count_ones() as usize;
        for group in &offer.groups {
            if mask & group.devices != 0 && !group.is_split {
                found += 1;
            }
        }
    }
    found >= wanted
}

/// How many of these devices, which are of the stock's only offer and can each be had alone, can be had together.
fn most_of_group(devices: DeviceMask, stock: Stock<'_, '_>, effort: &mut Effort<'_>) -> Result<usize, CutShort> {
    let mut demands = [DeviceDemand {
        option: 0,
        claim_start: 0,
        wanted: devices.count_ones() as usize,
        capacity: CapacityRequest::none(),
        exclusion_group: ExclusionGroup::Ordinary,
        candidates: devices_in(devices).map(|position| DeviceId { offer: 0, position }).collect(),
    }];

    // This bisects, after trying all of them first: partitions of one size seldom overlap.
    effort.begin_search();
    let mut fits = 1;
    let mut fails = demands[0].wanted + 1;
    while fails - fits > 1 {
        if packing::pack(&demands, stock, effort)?.is_some() {
            fits = demands[0].wanted;
        } else {
            fails = demands[0].wanted;
        }
        demands[0].wanted = fits.midpoint(fails);
    }
    Ok(fits)
}

/// How many more shares of this size the device has room for.
fn most_shares(offer: &Offer, position: usize, request: CapacityRequest<'_>) -> usize {
    let mut most = usize::MAX;
    for (name, capacity) in offer.facts.devices()[position].capacity.iter() {
        if let Some(amount) = request.amount(name, capacity)
            && amount > Quantity::ZERO
        {
            most = most.min((capacity.value - offer.consumed(position, name)).holds(amount));
        }
    }
    most
}
