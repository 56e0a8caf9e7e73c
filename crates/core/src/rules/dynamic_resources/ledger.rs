//! Keeps account of the devices that a search has picked so far, with the counters and capacity that they use up.

use super::candidates::{Usable, shareable_devices};
use super::search::DeviceDemand;
use crate::index::{Draws, Offer};
use crate::model::{Device, Features, Quantity, Text};

/// One device of the node that is being searched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId {
    /// A position among the node's offers.
    pub offer: usize,
    /// The device's position in its slice.
    pub position: usize,
}

/// One group of counters of the node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId {
    /// The position of the node's first offer from the same pool.
    pool: usize,
    group: usize,
}

/// The devices that a search works with.
#[derive(Clone, Copy)]
pub struct Stock<'s, 'a> {
    pub offers: &'s [&'a Offer],
    pub usable: Usable,
    pub features: Features,
}

/// One device, given to one demand.
#[derive(Clone, Copy)]
pub struct Pick {
    pub device: DeviceId,
    /// A position among the demands.
    pub demand: usize,
}

pub struct Ledger<'s, 'a> {
    stock: Stock<'s, 'a>,
    demands: &'s [DeviceDemand<'a>],
    pub picks: Vec<Pick>,
    /// What is left of the counters, for the groups that have been looked at.
    counters: Vec<(GroupId, Vec<Quantity>)>,
}

impl<'a> Stock<'_, 'a> {
    pub fn device(self, id: DeviceId) -> &'a Device {
        &self.offers[id.offer].facts.devices()[id.position]
    }

    pub fn is_shareable(self, id: DeviceId) -> bool {
        (shareable_devices(self.offers[id.offer], self.features) >> id.position) & 1 == 1
    }

    /// Whether another claim has a share of the device, and so has drawn its counters.
    pub fn has_shares(self, id: DeviceId) -> bool {
        self.usable.counts_other_claims() && (self.offers[id.offer].with_shares >> id.position) & 1 == 1
    }

    /// What other claims consume of one of the device's capacities.
    pub fn consumed(self, id: DeviceId, capacity: &str) -> Quantity {
        if self.has_shares(id) { self.offers[id.offer].consumed(id.position, capacity) } else { Quantity::ZERO }
    }

    pub fn draws(self, id: DeviceId) -> Option<&'a Draws> {
        self.offers[id.offer].draws(id.position)
    }

    pub fn group_of(self, id: DeviceId) -> Option<GroupId> {
        Some(GroupId { group: self.draws(id)?.group, pool: self.pool_of(id.offer) })
    }

    /// The position of the first offer that is from the same pool as this one.
    pub fn pool_of(self, offer: usize) -> usize {
        let pool = &*self.offers[offer].pool;
        self.offers[..offer].iter().position(|earlier| std::ptr::eq(&*earlier.pool, pool)).unwrap_or(offer)
    }

    /// What is left of a group's counters before the search picks anything.
    pub fn counters(self, GroupId { pool, group }: GroupId) -> Vec<Quantity> {
        let pool = &self.offers[pool].pool;
        if self.usable.counts_other_claims() {
            pool.counters_left[group].clone()
        } else {
            pool.layout.counters.values(group)
        }
    }
}

impl<'s, 'a> Ledger<'s, 'a> {
    pub fn new(stock: Stock<'s, 'a>, demands: &'s [DeviceDemand<'a>]) -> Self {
        Self { stock, demands, picks: Vec::new(), counters: Vec::new() }
    }

    /// Records the pick if the earlier ones leave room for it, and says whether they do.
    pub fn try_pick(&mut self, pick: Pick) -> bool {
        let is_free = if self.stock.is_shareable(pick.device) { self.has_capacity(pick) } else { self.is_unheld(pick) };
        if !is_free {
            return false;
        }
        if let Some(draws) = self.due_draws(pick.device) {
            let left = self.counters_of(pick.device);
            if draws.first_lacking(left).is_some() {
                return false;
            }
            draws.take_from(left);
        }
        self.picks.push(pick);
        true
    }

    pub fn undo_last_pick(&mut self) {
        if let Some(pick) = self.picks.pop()
            && let Some(draws) = self.due_draws(pick.device)
        {
            draws.give_back(self.counters_of(pick.device));
        }
    }

    /// What is left of the group of counters that the device draws on. It is empty if the device draws on none.
    pub fn counters_of(&mut self, device: DeviceId) -> &mut [Quantity] {
        let Some(group) = self.stock.group_of(device) else { return &mut [] };
        let index = self.counters.iter().rposition(|(known, _)| *known == group).unwrap_or_else(|| {
            self.counters.push((group, self.stock.counters(group)));
            self.counters.len() - 1
        });
        &mut self.counters[index].1
    }

    /// The demands that have picked the device so far.
    fn holders_of(&self, device: DeviceId) -> impl Iterator<Item = &'s DeviceDemand<'a>> {
        self.picks.iter().filter(move |pick| pick.device == device).map(|pick| &self.demands[pick.demand])
    }

    fn is_unheld(&self, pick: Pick) -> bool {
        let group = self.demands[pick.demand].exclusion_group;
        self.holders_of(pick.device).all(|holder| holder.exclusion_group != group)
    }

    fn has_capacity(&self, pick: Pick) -> bool {
        let device = self.stock.device(pick.device);
        let consumed = |name: &Text| {
            let holders = self.holders_of(pick.device);
            let picked = holders.filter_map(|holder| holder.capacity.amount(name, device.capacity.get(name)?));
            picked.fold(self.stock.consumed(pick.device, name), |sum, amount| sum + amount)
        };
        self.demands[pick.demand].capacity.first_lacking(device, consumed).is_none()
    }

    /// What picking the device now would draw. A shared device draws only for its first share.
    fn due_draws(&self, device: DeviceId) -> Option<&'a Draws> {
        let draws = self.stock.draws(device)?;
        let has_drawn = self.stock.has_shares(device)
            || self.stock.is_shareable(device) && self.holders_of(device).next().is_some();
        if has_drawn { None } else { Some(draws) }
    }
}
