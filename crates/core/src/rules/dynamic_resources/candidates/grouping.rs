//! What the claims can tell apart: among nodes, and among the devices of one node.

use super::{NodeDevices, shareable_devices};
use crate::index::{DeviceMask, NodeSet, Offer, Slot, difference};
use crate::model::{Device, Text};

impl<'a> NodeDevices<'a> {
    /// The members of `among` that differ from `node` only in what other claims hold, as far as these claims can tell.
    /// Returns `None` if the node has to be looked at alone.
    pub fn nodes_like(&self, node: Slot, among: &NodeSet) -> Option<NodeSet> {
        let with_shared_offers = &self.shared_offers.reaching_any;
        if with_shared_offers.contains(node) {
            return None;
        }
        let index = &self.cycle.cluster.devices;
        let is_read = |name: &str| {
            let mut constrained = self.claims.constraints.iter().map(|constraint| constraint.attribute);
            self.selectors.reads(name) || constrained.any(|attribute| Device::short_name(attribute) == name)
        };
        let mut alike = index.alike.like(index.local(node), is_read, among)?;
        alike.difference_with(with_shared_offers);

        // A request for an extended resource applies only where no device plugin offers it.
        for resource in self.claims.requests.iter().filter_map(|request| request.extended_resource) {
            let mut with_plugin = alike.clone();
            resource.retain_large_enough(&mut with_plugin, 1);
            alike = if with_plugin.contains(node) { with_plugin } else { difference(&alike, &with_plugin) };
        }
        Some(alike)
    }

    /// The drivers of which the claims want any devices on the current node, so that only the number of free ones
    /// matters. Returns `None` if it also matters which are free.
    pub fn counted_drivers(&self) -> Option<Vec<&'a Text>> {
        if self.has_selector_error || self.has_unsettled || !self.faulty_offers.is_empty() {
            return None;
        }
        let mut drivers = Vec::new();
        for (index, offer) in self.offers.iter().enumerate() {
            let driver = &offer.spec().driver;
            if self.selected_in(index) != 0 && !drivers.contains(&driver) {
                drivers.push(driver);
            }
        }

        let has_constraints = !drivers.is_empty() && !self.claims.constraints.is_empty();
        (!has_constraints && drivers.iter().all(|driver| self.are_interchangeable(driver))).then_some(drivers)
    }

    /// Whether each option would take any of the driver's devices on the current node, or else none of them.
    fn are_interchangeable(&self, driver: &Text) -> bool {
        let is_of_driver = |offer: &Offer| offer.spec().driver == *driver;
        let is_plain = |offer: &Offer| {
            !offer.facts.has_gated_fields && offer.taints.is_empty() && offer.with_shares == 0 && !offer.is_outdated()
        };
        let takes_all_or_none = |option| {
            let mut of_driver = self.offers_for(option).filter(|(offer, _)| is_of_driver(offer));
            of_driver.clone().all(|(offer, candidates)| candidates.matching == offer.devices)
                || of_driver.all(|(_, candidates)| candidates.selected == 0)
        };

        let local = self.cycle.cluster.devices.local(self.node);
        local.iter().filter(|offer| is_of_driver(offer)).all(is_plain)
            && (0..self.claims.options.len()).all(takes_all_or_none)
    }

    /// Whether allocating one of the selected devices affects no other device, and no other node.
    pub fn selects_only_whole_local_devices(&self) -> bool {
        self.offers.iter().enumerate().all(|(index, offer)| {
            let selected = self.selected_in(index);
            let in_parts = offer.facts.with_counters | shareable_devices(offer, self.cycle.features);
            selected == 0 || selected & in_parts == 0 && !offer.spec().node_name.is_empty()
        })
    }

    /// The devices of one offer that any option selects.
    fn selected_in(&self, offer_index: usize) -> DeviceMask {
        let options = 0..self.claims.options.len();
        options.fold(0, |all, option| all | self.candidates(offer_index, option).selected)
    }
}
