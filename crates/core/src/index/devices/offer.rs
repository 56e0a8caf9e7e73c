//! The devices of one ResourceSlice as some nodes see them now: which are taken, shared, tainted or short of counters.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use itertools::Itertools;

use super::pool::Holder;
use super::{DeviceMask, Draws, Pool, SliceFacts, devices_in, fingerprint, mask_of};
use crate::model::{
    Behaviour, Device, DeviceTaint, DeviceTaintRule, Features, Gate, Map, NodeSelector, Quantity, SliceSpec, Text,
};

/// A slice and the state of its devices. With `perDeviceNodeSelection`, a slice makes one for each choice of nodes.
#[derive(Clone)]
pub struct Offer {
    pub facts: Arc<SliceFacts>,
    pub pool: Arc<Pool>,
    /// The slice's position in the pool's newest generation, or `None` if it is of an earlier one.
    position: Option<usize>,
    /// The devices that this offer is of.
    pub devices: DeviceMask,
    /// Which nodes can reach an offer that is not tied to one node. `None` means all.
    pub node_selector: Option<NodeSelector>,
    /// The devices that a claim has whole.
    pub taken: DeviceMask,
    /// The devices of which a claim has a share.
    pub with_shares: DeviceMask,
    /// What the shares add up to on each device. It is empty if there are none.
    consumed: Vec<Map<Quantity>>,
    pub consumed_fingerprint: u128,
    /// The devices that draw more of some counter than is left.
    pub lacking_counters: DeviceMask,
    /// The devices that draw more of some counter than there is even with nothing allocated.
    pub exceeding_counters: DeviceMask,
    pub groups: Vec<OfferedGroup>,
    /// The taints that keep devices from being allocated.
    pub taints: Vec<OfferedTaint>,
}

/// The devices of one slice that draw on one group of counters: usually a card and its partitions.
#[derive(Clone)]
pub struct OfferedGroup {
    /// The group's position in its pool.
    pub group: usize,
    pub devices: DeviceMask,
    /// Whether devices of other offers may draw on the same counters.
    pub is_split: bool,
    /// The fingerprint of what each device draws, and of the counters' values with nothing allocated.
    pub layout_fingerprint: u128,
    /// The fingerprint of all that, of what is left of the counters, and of which devices have shares.
    pub state_fingerprint: u128,
}

/// One taint, with the devices of a slice that have it.
#[derive(Clone, Hash)]
pub struct OfferedTaint {
    pub taint: DeviceTaint,
    pub source: TaintSource,
    pub devices: DeviceMask,
}

/// Who has put a taint on a device.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum TaintSource {
    Driver,
    /// The DeviceTaintRule of this name.
    Rule(Text),
    /// A rule without a `deviceSelector`, which matches every device or none, depending on the release.
    RuleWithoutSelector(Text),
}

impl TaintSource {
    pub fn rule(&self) -> Option<&Text> {
        match self {
            Self::Driver => None,
            Self::Rule(name) | Self::RuleWithoutSelector(name) => Some(name),
        }
    }
}

impl Offer {
    /// An offer of all the slice's devices. `holders` are the pool's, by device name.
    pub(super) fn new(
        pool: &Arc<Pool>,
        facts: &Arc<SliceFacts>,
        position: Option<usize>,
        holders: &HashMap<&Text, Vec<&Holder>>,
        rules: &[&DeviceTaintRule],
    ) -> Self {
        let mut offer = Self {
            facts: facts.clone(),
            pool: pool.clone(),
            position,
            devices: mask_of(0..facts.devices().len()),
            node_selector: facts.slice.spec.node_selector.clone(),
            taken: 0,
            with_shares: 0,
            consumed: Vec::new(),
            consumed_fingerprint: 0,
            lacking_counters: 0,
            exceeding_counters: 0,
            groups: Vec::new(),
            taints: blocking_taints(facts.devices(), rules),
        };
        offer.add_holders(holders);
        offer.add_counters();
        offer
    }

    fn add_holders(&mut self, holders: &HashMap<&Text, Vec<&Holder>>) {
        let devices = self.facts.devices();
        for (position, device) in devices.iter().enumerate() {
            for holder in holders.get(&device.name).into_iter().flatten() {
                let Some(share) = &holder.share else {
                    self.taken |= 1 << position;
                    continue;
                };
                self.with_shares |= 1 << position;
                self.consumed.resize_with(devices.len(), Map::new);
                self.consumed[position].add(share);
            }
        }
        if self.with_shares != 0 {
            self.consumed_fingerprint = fingerprint((self.with_shares, &self.consumed));
        }
    }

    fn add_counters(&mut self) {
        let mut devices_by_group = BTreeMap::<usize, DeviceMask>::new();
        for device in devices_in(self.facts.with_counters) {
            if let Some(draws) = self.draws(device) {
                *devices_by_group.entry(draws.group).or_default() |= 1 << device;
            }
        }

        for (group, devices) in devices_by_group {
            let values = self.pool.layout.counters.values(group);
            let left = &self.pool.counters_left[group];
            let drawing = devices_in(devices).filter_map(|device| Some((device, self.draws(device)?))).collect_vec();
            let drawing_more_than = |amounts: &[Quantity]| {
                let too_large = drawing.iter().filter(|(_, draws)| draws.first_lacking(amounts).is_some());
                mask_of(too_large.map(|&(device, _)| device))
            };
            let lacking = if self.pool.is_overdrawn { devices } else { drawing_more_than(left) };
            let exceeding = drawing_more_than(&values);
            let layout_fingerprint = fingerprint((&drawing, &values));

            // A device with a share has drawn its counters already.
            self.lacking_counters |= lacking & !self.with_shares;
            self.exceeding_counters |= exceeding;
            self.groups.push(OfferedGroup {
                group,
                devices,
                is_split: self.pool.layout.spans_slices[group] || self.spec().per_device_node_selection,
                layout_fingerprint,
                state_fingerprint: fingerprint((layout_fingerprint, left, devices & self.with_shares)),
            });
        }
    }

    /// The offer under the name of its node, or the offers that it splits into. The name is empty for several nodes.
    pub(super) fn by_node(self) -> Vec<(Text, Self)> {
        if !self.spec().per_device_node_selection {
            return vec![(self.spec().node_name.clone(), self)];
        }

        let mut devices_by_nodes = BTreeMap::<_, DeviceMask>::new();
        for (position, device) in self.facts.devices().iter().enumerate() {
            *devices_by_nodes.entry((&device.node_name, &device.node_selector)).or_default() |= 1 << position;
        }
        let parts = devices_by_nodes.into_iter().map(|((node, selector), devices)| {
            (node.clone(), Self { devices, node_selector: selector.clone(), ..self.clone() })
        });
        parts.collect()
    }

    pub fn spec(&self) -> &SliceSpec {
        &self.facts.slice.spec
    }

    /// Whether the pool has a newer generation, so that nothing is allocated from this slice.
    pub fn is_outdated(&self) -> bool {
        self.position.is_none()
    }

    /// The scheduler tries pools by driver and name, those with binding conditions last, and their slices by name.
    pub fn rank(&self) -> impl Ord {
        let spec = self.spec();
        (self.pool.layout.has_binding_conditions, &spec.driver, &spec.pool.name, &self.facts.slice.metadata.name)
    }

    /// The taints that a scheduler with these features heeds.
    pub fn taints_in_force(&self, features: Features) -> impl Iterator<Item = &OfferedTaint> {
        let heeds_rules = features.is_on(Gate::DRADeviceTaintRules);
        self.taints.iter().filter(move |offered| {
            let is_heeded = match offered.source {
                TaintSource::Driver => true,
                TaintSource::Rule(_) => heeds_rules,
                TaintSource::RuleWithoutSelector(_) => heeds_rules && !features.has(Behaviour::TaintRulesNeedSelector),
            };
            is_heeded && features.is_on(Gate::DRADeviceTaints)
        })
    }

    pub fn draws(&self, device: usize) -> Option<&Draws> {
        self.pool.layout.counters.draws(self.position?, device)
    }

    /// How much of one of a device's capacities its shares consume.
    pub fn consumed(&self, device: usize, capacity: &str) -> Quantity {
        self.consumed.get(device).and_then(|consumed| consumed.get(capacity)).copied().unwrap_or_default()
    }
}

/// The driver's taints and then the rules'. The rules are those that may select devices of this pool.
fn blocking_taints(devices: &[Device], rules: &[&DeviceTaintRule]) -> Vec<OfferedTaint> {
    let mut devices_by_taint = BTreeMap::<&DeviceTaint, DeviceMask>::new();
    for (position, device) in devices.iter().enumerate() {
        for taint in &device.taints {
            *devices_by_taint.entry(taint).or_default() |= 1 << position;
        }
    }
    let of_driver = devices_by_taint.into_iter().map(|(taint, devices)| OfferedTaint {
        taint: taint.clone(),
        source: TaintSource::Driver,
        devices,
    });

    let of_rules = rules.iter().map(|rule| {
        let selector = rule.spec.device_selector.as_ref();
        let named = selector.and_then(|selector| selector.device.as_ref());
        let selected = devices.iter().positions(|device| named.is_none_or(|name| *name == device.name));
        let name = rule.metadata.name.clone();
        let source = if selector.is_some() { TaintSource::Rule(name) } else { TaintSource::RuleWithoutSelector(name) };
        OfferedTaint { taint: rule.spec.taint.clone(), source, devices: mask_of(selected) }
    });
    of_driver.chain(of_rules).filter(|offered| offered.devices != 0 && offered.taint.blocks_allocation()).collect()
}
