//! Keys that are equal for nodes on which a search must end the same way, so that it is made for only one of them.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::candidates::{NodeDevices, Usable, shareable_devices};
use super::claims::ConstraintKind;
use super::counting::fingerprint_of;
use super::ledger::{DeviceId, Stock};
use super::search::value_of;
use crate::index::{DeviceMask, devices_in, fingerprint};
use crate::model::Device;

/// Records all that a search reads of the current node, device by device. This is quick, since the index has
/// fingerprints of it all, but it tells apart nodes that differ only in which of their cards are busy.
pub fn fill_exact_key(key: &mut Vec<u128>, devices: &NodeDevices<'_>, stock: Stock<'_, '_>) {
    let claims = &devices.claims;
    key.clear();
    key.push(stock.usable.counts_other_claims().into());
    key.extend(wanted_counts(devices, stock.usable).map(|wanted| wanted as u128));

    for (index, offer) in devices.offers.iter().enumerate() {
        let mut in_play = 0;
        for option in 0..claims.options.len() {
            let mask = devices.candidates(index, option).usable(stock.usable);
            key.push(mask);
            in_play |= mask;
        }

        key.push(offer.facts.layout_fingerprint);
        for constraint in &claims.constraints {
            let values = offer.facts.value_fingerprints.get(Device::short_name(constraint.attribute));
            key.push(values.copied().unwrap_or(0));
        }
        if in_play & shareable_devices(offer, stock.features) != 0 {
            key.push(offer.facts.capacity_fingerprint);
            key.push(offer.consumed_fingerprint);
        }

        // A group's counters cannot run out if only one device draws on them, and only once.
        let mut counters = 0_u128;
        for group in &offer.groups {
            let drawing = in_play & group.devices;
            if group.is_split {
                counters =
                    counters.wrapping_add(fingerprint((fingerprint_of(group, stock.usable), stock.pool_of(index))));
            } else if drawing.count_ones() > 1 || claims.has_admin_access {
                counters = counters.wrapping_add(fingerprint_of(group, stock.usable));
            }
        }
        key.push(counters);
    }
}

/// A key that ignores the order of cards, and of the devices on each. It costs a look at every device.
///
/// There is none with `distinctAttribute`, since the order can then matter.
pub fn unordered_key(devices: &NodeDevices<'_>, stock: Stock<'_, '_>) -> Option<u128> {
    if devices.claims.constraints.iter().any(|constraint| constraint.kind == ConstraintKind::Distinct) {
        return None;
    }

    // A sum of fingerprints is the same in any order.
    let mut by_group = BTreeMap::<_, u128>::new();
    for offer in 0..devices.offers.len() {
        let options = 0..devices.claims.options.len();
        let masks = options.map(|option| devices.candidates(offer, option).usable(stock.usable)).collect_vec();
        for position in devices_in(masks.iter().fold(0, |all, mask| all | mask)) {
            let id = DeviceId { offer, position };
            let sum = by_group.entry(stock.group_of(id)).or_default();
            *sum = sum.wrapping_add(device_fingerprint(id, &masks, devices, stock));
        }
    }

    let groups = by_group.into_iter().map(|(group, sum)| fingerprint((sum, group.map(|group| stock.counters(group)))));
    let wanted = wanted_counts(devices, stock.usable).collect_vec();
    Some(fingerprint((wanted, groups.fold(0, u128::wrapping_add))))
}

/// How many devices each option wants, which is none if its request does not apply on the node.
fn wanted_counts(devices: &NodeDevices<'_>, usable: Usable) -> impl Iterator<Item = usize> {
    devices.claims.requests.iter().flat_map(move |request| {
        let applies = request.applies_on(devices.node);
        request.options.clone().map(move |option| if applies { devices.wanted(option, usable) } else { 0 })
    })
}

/// `masks` has the usable devices of the device's offer, for each option.
fn device_fingerprint(id: DeviceId, masks: &[DeviceMask], devices: &NodeDevices<'_>, stock: Stock<'_, '_>) -> u128 {
    let options = masks.iter().positions(|mask| (mask >> id.position) & 1 == 1).collect_vec();
    let values = devices.claims.constraints.iter().map(|constraint| value_of(constraint, id, stock)).collect_vec();
    let draws = stock.draws(id).filter(|_| !stock.has_shares(id)).map(|draws| &draws.amounts);

    let capacity = &stock.device(id).capacity;
    let room =
        stock.is_shareable(id).then(|| (capacity, capacity.keys().map(|name| stock.consumed(id, name)).collect_vec()));
    fingerprint((options, values, draws, room))
}
