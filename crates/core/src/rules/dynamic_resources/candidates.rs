//! Works out, for one node at a time, which of its devices each option of each request could use.
//!
//! Each device is judged alone here. Whether several can be had together is for `counting` and `search`.

mod grouping;

use std::rc::Rc;

use foldhash::HashMap;
use itertools::Itertools;

use super::claims::{ClaimRequest, Claims, OptionIndex, RequestOption};
use super::selector::Selectors;
use crate::index::{DeviceMask, NodeSet, Offer, OfferedTaint, Slot, devices_in, mask_of};
use crate::model::{Behaviour, Features, Gate, Quantity, Schema};
use crate::rules::Cycle;

/// What an option's selectors say of the devices of one slice.
#[derive(Clone, Copy, Default)]
pub struct Selection {
    pub matched: DeviceMask,
    /// The devices that no selector rules out, but on which one could not be evaluated. A node that fits only with
    /// such devices is reported as unsettled.
    pub unsettled: DeviceMask,
    /// Whether a selector ends in an error on some device.
    pub has_error: bool,
}

/// The devices of one offer, as one option sees them.
#[derive(Clone, Copy, Default)]
pub struct Candidates {
    /// These pass the selectors, or may. The other masks matter only within this one.
    pub selected: DeviceMask,
    /// These would do if they were free and had no taint.
    pub matching: DeviceMask,
    pub unsettled: DeviceMask,
    /// These have a taint that the option does not tolerate.
    pub tainted: DeviceMask,
    /// These cannot be had now, for whatever other claims hold.
    pub busy: DeviceMask,
    /// These are busy because shares have left too little of their capacity.
    pub full: DeviceMask,
}

/// The devices that an allocation may use. Trying more than the free ones tells why a node fails.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Usable {
    /// The free devices, less those on which a selector could not be evaluated.
    SurelyFree,
    Free,
    /// The devices that would be free if no other claim were allocated.
    Untainted,
    /// Those, and the tainted ones too.
    Matching,
}

/// The devices of one slice that have too little capacity for one option.
#[derive(Clone, Copy, Default)]
struct LackingRoom {
    even_unused: DeviceMask,
    now: DeviceMask,
}

/// The offers that are not tied to one node, each with the nodes that can reach it.
pub struct SharedOffers<'a> {
    offers: Vec<(&'a Offer, NodeSet)>,
    /// The nodes that can reach any of them.
    reaching_any: NodeSet,
}

/// The devices of the current node. Its lists are reused, so that the next node needs no allocation.
pub struct NodeDevices<'a> {
    pub cycle: &'a Cycle<'a>,
    pub claims: Rc<Claims<'a>>,
    selectors: Selectors<'a>,
    shared_offers: SharedOffers<'a>,
    /// The key is an option, and the fingerprints of an offer's capacities and of what its shares consume.
    lacking_room: HashMap<(OptionIndex, u128, u128), LackingRoom>,
    selections: Vec<Selection>,

    pub node: Slot,
    /// The offers from which the scheduler allocates.
    pub offers: Vec<&'a Offer>,
    /// The offers of incomplete and invalid pools. Before the scheduler skipped those, they are in `offers` too.
    pub faulty_offers: Vec<&'a Offer>,
    /// One entry for each offer, and within it for each option.
    candidates: Vec<Candidates>,
    /// Whether a selector could not be evaluated on some device.
    pub has_unsettled: bool,
    has_selector_error: bool,
    /// Whether a selected device has lost fields on its way through an earlier release of Landfall.
    pub has_lost_fields: bool,
}

impl Usable {
    /// Whether the claims that are allocated keep their devices, shares and counters.
    pub fn counts_other_claims(self) -> bool {
        matches!(self, Self::SurelyFree | Self::Free)
    }
}

impl Candidates {
    pub fn usable(&self, usable: Usable) -> DeviceMask {
        match usable {
            Usable::SurelyFree => self.matching & !(self.tainted | self.busy | self.unsettled),
            Usable::Free => self.matching & !(self.tainted | self.busy),
            Usable::Untainted => self.matching & !self.tainted,
            Usable::Matching => self.matching,
        }
    }
}

impl<'a> SharedOffers<'a> {
    pub fn new(cycle: &Cycle<'a>) -> Self {
        let nodes = cycle.nodes();
        let offers = cycle.cluster.devices.shared().iter();
        let affordable = offers.take_while(|_| cycle.budget.spend(nodes.len() / 8).is_ok());
        let with_nodes = affordable.map(|offer| match &offer.node_selector {
            Some(selector) => (offer, nodes.matching(selector)),
            None => (offer, nodes.all().clone()),
        });
        let offers = with_nodes.collect_vec();

        let mut reaching_any = NodeSet::new();
        for (_, reaching) in &offers {
            reaching_any.union_with(reaching);
        }
        Self { offers, reaching_any }
    }

    pub fn len(&self) -> usize {
        self.offers.len()
    }

    pub fn reached_by(&self, node: Slot) -> impl Iterator<Item = &'a Offer> {
        self.offers.iter().filter(move |(_, nodes)| nodes.contains(node)).map(|(offer, _)| *offer)
    }
}

impl<'a> NodeDevices<'a> {
    pub fn new(cycle: &'a Cycle<'a>, claims: Rc<Claims<'a>>) -> Self {
        Self {
            cycle,
            selectors: Selectors::new(&claims.options, cycle),
            claims,
            shared_offers: SharedOffers::new(cycle),
            lacking_room: HashMap::default(),
            selections: Vec::new(),
            node: 0,
            offers: Vec::new(),
            faulty_offers: Vec::new(),
            candidates: Vec::new(),
            has_unsettled: false,
            has_selector_error: false,
            has_lost_fields: false,
        }
    }

    /// Makes `node` the current node. Returns about how many of the budget's steps that took.
    pub fn load(&mut self, node: Slot) -> usize {
        self.node = node;
        self.list_offers();
        self.candidates.clear();
        self.has_unsettled = false;
        self.has_selector_error = false;
        self.has_lost_fields = false;

        let mut steps = self.shared_offers.len();
        for index in 0..self.offers.len() {
            steps += self.add_candidates(self.offers[index]);
        }
        steps
    }

    fn list_offers(&mut self) {
        self.offers.clear();
        self.faulty_offers.clear();
        let local = self.cycle.cluster.devices.local(self.node);
        for offer in local.iter().chain(self.shared_offers.reached_by(self.node)) {
            if offer.is_outdated() {
                continue;
            }
            if offer.pool.layout.fault().is_some() {
                self.faulty_offers.push(offer);
                if self.cycle.features.has(Behaviour::FaultyPoolsAreSkipped) {
                    continue;
                }
            }
            self.offers.push(offer);
        }
        if self.offers.len() > local.len() {
            self.offers.sort_by_key(|&offer| offer.rank());
        }
    }

    /// Appends the offer's candidates for every option, and returns the steps that it took.
    fn add_candidates(&mut self, offer: &'a Offer) -> usize {
        let features = self.cycle.features;
        let supported = supported_devices(offer, features);
        let taken = taken_devices(offer, features);
        self.selections.clear();
        self.selectors.match_slice(&offer.facts, taken | !supported, &mut self.selections);

        let mut steps = 0;
        for (index, option) in self.claims.options.iter().enumerate() {
            let Selection { matched, unsettled, has_error } = self.selections[index];
            let selected = (matched | unsettled) & supported;
            steps += 5 + offer.groups.len() + offer.taints.len() * (1 + option.tolerations.len());

            let mut lacking = LackingRoom::default();
            if selected & shareable_devices(offer, features) != 0 || !option.capacity.named.is_empty() {
                let key = (index, offer.facts.capacity_fingerprint, offer.consumed_fingerprint);
                lacking = *self.lacking_room.entry(key).or_insert_with(|| {
                    steps += 20 * offer.facts.devices().len();
                    LackingRoom::of(offer, option)
                });
            }
            let mut tainted = 0;
            if !offer.taints.is_empty() {
                tainted = untolerated_taints(offer, option, features).fold(0, |all, taint| all | taint.devices);
            }

            // Admin access ignores who has the device, but not what is left of its counters and capacity.
            let held = if option.has_admin_access { 0 } else { taken };
            self.candidates.push(Candidates {
                selected,
                matching: selected & !(lacking.even_unused | offer.exceeding_counters),
                unsettled,
                tainted,
                busy: held | offer.lacking_counters | lacking.now,
                full: lacking.now,
            });
            self.has_unsettled |= selected & unsettled != 0;
            self.has_selector_error |= has_error;
            if selected != 0 && offer.facts.has_gated_fields {
                self.has_lost_fields |= self.claims.schema < Schema::DEVICES;
            }
        }
        steps
    }

    /// Counts one of the current node's devices as taken, until the next node is loaded.
    pub fn take(&mut self, offer: &Offer, position: usize) {
        let by_offer = self.candidates.chunks_mut(self.claims.options.len());
        for (_, by_option) in self.offers.iter().zip(by_offer).filter(|(listed, _)| std::ptr::eq(**listed, offer)) {
            for candidates in by_option {
                candidates.busy |= 1 << position;
            }
        }
    }

    /// The requests that have to be met on this node.
    pub fn requests(&self) -> impl Iterator<Item = &ClaimRequest<'a>> + Clone {
        self.claims.requests.iter().filter(|request| request.applies_on(self.node))
    }

    pub fn candidates(&self, offer_index: usize, option: OptionIndex) -> &Candidates {
        &self.candidates[offer_index * self.claims.options.len() + option]
    }

    /// Each offer, with its candidates for the option.
    pub fn offers_for(&self, option: OptionIndex) -> impl Iterator<Item = (&'a Offer, &Candidates)> + Clone {
        self.offers.iter().enumerate().map(move |(index, &offer)| (offer, self.candidates(index, option)))
    }

    /// How many devices the option could use, each taken alone.
    pub fn count(&self, option: OptionIndex, usable: Usable) -> usize {
        let mut count = 0;
        for index in 0..self.offers.len() {
            count += self.candidates(index, option).usable(usable).count_ones() as usize;
        }
        count
    }

    /// How many devices the option wants. One that wants all that match needs at least one.
    pub fn wanted(&self, option: OptionIndex, usable: Usable) -> usize {
        if let Some(count) = self.claims.options[option].count {
            return count;
        }
        let leaves_out_full =
            usable.counts_other_claims() && !self.cycle.features.has(Behaviour::AllNeedsEverySharedDevice);
        let wanted_of = |candidates: &Candidates| {
            let left_out = if leaves_out_full { candidates.full } else { 0 };
            (candidates.matching & !left_out).count_ones() as usize
        };
        self.offers_for(option).map(|(_, candidates)| wanted_of(candidates)).sum::<usize>().max(1)
    }

    /// The first offer of a faulty pool that has a device which some option selects.
    pub fn wanted_faulty_offer(&mut self) -> Option<&'a Offer> {
        self.faulty_offers.iter().copied().find(|offer| {
            self.selections.clear();
            // The scheduler evaluates no selector here, so none of their errors is reported.
            self.selectors.match_slice(&offer.facts, DeviceMask::MAX, &mut self.selections);
            self.selections.iter().any(|selection| (selection.matched | selection.unsettled) & offer.devices != 0)
        })
    }

    pub fn invalid_offer(&self) -> Option<&'a Offer> {
        self.faulty_offers.iter().copied().find(|offer| offer.pool.layout.incomplete.is_none())
    }
}

impl LackingRoom {
    fn of(offer: &Offer, option: &RequestOption<'_>) -> Self {
        let devices = offer.facts.devices();
        let is_too_small =
            |&position: &usize| option.capacity.first_lacking(&devices[position], |_| Quantity::ZERO).is_some();
        let is_full = |&position: &usize| {
            option.capacity.first_lacking(&devices[position], |name| offer.consumed(position, name)).is_some()
        };
        Self {
            even_unused: mask_of((0..devices.len()).filter(is_too_small)),
            now: mask_of(devices_in(offer.with_shares).filter(is_full)),
        }
    }
}

/// The offer's devices, less those that need a feature which is off.
fn supported_devices(offer: &Offer, features: Features) -> DeviceMask {
    let mut devices = offer.devices;
    if offer.facts.has_gated_fields && !features.is_on(Gate::DRAPartitionableDevices) {
        devices &= if offer.spec().per_device_node_selection { 0 } else { !offer.facts.with_counters };
    }
    if offer.facts.with_binding_conditions != 0 && !features.is_on(Gate::DRADeviceBindingConditions) {
        devices &= !offer.facts.with_binding_conditions;
    }
    devices
}

/// The devices that several requests may share.
pub fn shareable_devices(offer: &Offer, features: Features) -> DeviceMask {
    if offer.facts.shareable != 0 && features.is_on(Gate::DRAConsumableCapacity) { offer.facts.shareable } else { 0 }
}

/// The devices that a claim has to itself. Without consumable capacity, a share counts as the whole device.
pub fn taken_devices(offer: &Offer, features: Features) -> DeviceMask {
    if offer.with_shares == 0 || features.is_on(Gate::DRAConsumableCapacity) {
        offer.taken
    } else {
        offer.taken | offer.with_shares
    }
}

/// The offer's taints that are in force and that the option does not tolerate. The pod's tolerations play no part.
pub fn untolerated_taints<'o>(
    offer: &'o Offer,
    option: &RequestOption<'_>,
    features: Features,
) -> impl Iterator<Item = &'o OfferedTaint> {
    offer.taints_in_force(features).filter(|offered| !offered.taint.is_tolerated_by(option.tolerations))
}
