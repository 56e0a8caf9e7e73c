//! Decides whether a pod's claims can be allocated on a node, for one node after another.
//!
//! Counting the matching devices settles most nodes. The rest need a search, whose result is kept for all the nodes
//! whose devices look the same.

use foldhash::HashMap;
use itertools::Itertools;

use super::claims::{ClaimRequest, Claims, OptionIndex};
use super::search::{self, DeviceDemand, SameValueConstraint, SearchResult};
use super::selector::Selectors;
use crate::index::{DeviceMask, NodeSet, Offer, Slot};
use crate::model::{Behaviour, Device, SliceSpec, WarningKind};
use crate::rules::{Cause, Cycle, Detail};

/// The most devices that the API allows in one claim's allocation.
const MAX_DEVICES_PER_CLAIM: usize = 32;
/// The most search steps that one allocator takes, over all nodes.
const MAX_SEARCH_STEPS: usize = 1_000_000;

/// Whether the claims can be allocated on a node.
#[derive(Clone)]
pub enum NodeVerdict {
    /// `score` is the node's raw score, which is higher for earlier `firstAvailable` subrequests.
    Fits {
        score: i64,
    },
    Fails(Cause),
}

/// One device, given to one request.
pub struct Grant<'a> {
    pub request: &'a ClaimRequest<'a>,
    pub slice: &'a SliceSpec,
    pub device: &'a Device,
}

/// Tries one pod's claims on nodes. Each public method first loads its node, which becomes the current node.
pub struct Allocator<'a> {
    cycle: &'a Cycle<'a>,
    claims: &'a Claims<'a>,
    selectors: Selectors<'a>,
    /// The offers that are not tied to one node, each with the nodes that can reach it.
    shared_offers: Vec<(&'a Offer, NodeSet)>,
    /// The verdicts of earlier searches, by the key that [`Allocator::fill_search_key`] makes.
    searched: HashMap<Vec<u128>, NodeVerdict>,
    steps_left: usize,

    // These describe the current node. They are fields so that the next node needs no allocation.
    offers: Vec<&'a Offer>,
    /// The devices that match, for each offer and within it for each option.
    matches: Vec<DeviceMask>,
    has_invalid_pool: bool,
    search_key: Vec<u128>,
}

/// How many devices one option wants on the current node, and how many it finds.
#[derive(Clone, Copy)]
struct DeviceCounts {
    wanted: usize,
    matching: usize,
    free: usize,
}

impl DeviceCounts {
    fn has_enough_free(self) -> bool {
        self.free >= self.wanted
    }
}

/// The devices that a search may use.
#[derive(Clone, Copy, PartialEq)]
enum Usable {
    FreeDevices,
    /// All of them, as if no other claim were allocated. This tells whether waiting could help.
    AllDevices,
}

impl<'a> Allocator<'a> {
    pub fn new(cycle: &'a Cycle<'a>, claims: &'a Claims<'a>) -> Self {
        let with_nodes = |offer: &'a Offer| match &offer.facts.slice.spec.node_selector {
            Some(selector) => (offer, cycle.nodes().matching(selector)),
            None => (offer, cycle.nodes().all().clone()),
        };
        Self {
            cycle,
            claims,
            selectors: Selectors::new(&claims.options, cycle.warning_log),
            shared_offers: cycle.cluster.devices.shared().iter().map(with_nodes).collect(),
            searched: HashMap::default(),
            steps_left: MAX_SEARCH_STEPS,
            offers: Vec::new(),
            matches: Vec::new(),
            has_invalid_pool: false,
            search_key: Vec::new(),
        }
    }

    pub fn allocate(&mut self, node: Slot) -> NodeVerdict {
        self.load_node(node);
        let verdict = self.decide_by_counting(node).unwrap_or_else(|| self.decide_by_cached_search(node));
        if !self.has_invalid_pool {
            return verdict;
        }

        if !self.skips_bad_pools() {
            return self.scheduler_error("a device pool lists one name twice");
        }
        match verdict {
            NodeVerdict::Fits { .. } => verdict,
            NodeVerdict::Fails(_) => NodeVerdict::Fails(Cause::InvalidDevicePool),
        }
    }

    /// The devices that the pod would take on a node that fits. Those with admin access are left out, since they stay
    /// free for other claims.
    pub fn choose(&mut self, node: Slot) -> Vec<Grant<'a>> {
        self.load_node(node);
        let SearchResult::Found { choices, holders } = self.search(node, Usable::FreeDevices) else {
            return Vec::new();
        };
        let requests = self.requests_on(node).collect_vec();
        let devices = self.numbered_devices();

        let mut grants = Vec::new();
        for (device_number, request_index) in holders.into_iter().sorted() {
            let request = requests[request_index];
            let option = &self.claims.options[request.options.start + choices[request_index]];
            if !option.has_admin_access {
                let (slice, device) = devices[device_number];
                grants.push(Grant { request, slice, device });
            }
        }
        grants
    }

    /// An upper bound on the number of copies of the pod that the node's free devices could serve.
    pub fn max_copies(&mut self, node: Slot) -> usize {
        self.load_node(node);
        let copies_by_option = |option: OptionIndex| {
            if self.claims.options[option].has_admin_access {
                return usize::MAX;
            }
            let counts = self.count_devices(option);
            counts.free / counts.wanted
        };
        let copies_by_request =
            |request: &ClaimRequest<'_>| request.options.clone().map(copies_by_option).fold(0, usize::saturating_add);

        // A shared claim is allocated once, however many copies use it.
        let unshared = self.requests_on(node).filter(|request| request.shared.is_none());
        unshared.map(copies_by_request).min().unwrap_or(usize::MAX)
    }

    /// Describes the requests that the node cannot meet even alone. If there are none, they fail only together, and all
    /// are described.
    pub fn shortfalls(&mut self, node: Slot) -> Vec<Detail> {
        self.load_node(node);
        let mut requests = Vec::new();
        for request in self.requests_on(node) {
            let options = request.options.clone().map(|option| self.count_devices(option));
            if let Some(closest) = options.min_by_key(|counts| counts.wanted.saturating_sub(counts.free)) {
                requests.push((request, closest));
            }
        }
        if requests.iter().any(|(_, counts)| !counts.has_enough_free()) {
            requests.retain(|(_, counts)| !counts.has_enough_free());
        }

        let describe = |(request, DeviceCounts { wanted, matching, free }): (&ClaimRequest<'_>, DeviceCounts)| {
            Detail::Devices { claim: request.claim.clone(), request: request.name.clone(), wanted, matching, free }
        };
        requests.into_iter().map(describe).collect()
    }

    /// From Kubernetes 1.35 on, the scheduler passes over invalid and incomplete pools.
    fn skips_bad_pools(&self) -> bool {
        self.cycle.features.has(Behaviour::FaultyPoolsAreSkipped)
    }

    /// Makes `node` the current node: lists the offers that it can use, and matches their devices with every option.
    fn load_node(&mut self, node: Slot) {
        let shared = self.shared_offers.iter().filter(|(_, nodes)| nodes.contains(node)).map(|(offer, _)| *offer);
        self.offers.clear();
        self.offers.extend(self.cycle.cluster.devices.local(node).iter().chain(shared));

        self.has_invalid_pool = self.offers.iter().any(|offer| offer.pool_is_invalid);
        let skips_incomplete = self.skips_bad_pools();
        self.offers.retain(|offer| !(offer.pool_is_invalid || (skips_incomplete && offer.pool_is_incomplete)));

        self.matches.clear();
        for offer in &self.offers {
            let start = self.matches.len();
            self.selectors.match_slice(&offer.facts, offer.taken, &mut self.matches);
            if offer.facts.uses_unmodelled_features && self.matches[start..].iter().any(|&mask| mask != 0) {
                let message = "some devices use taints, shared counters, shared capacity or per-device nodes, which are not evaluated";
                self.cycle.warning_log.warn(WarningKind::NotModelled, message);
            }
        }
    }

    fn requests_on(&self, node: Slot) -> impl Iterator<Item = &'a ClaimRequest<'a>> + Clone + use<'a> {
        self.claims.requests.iter().filter(move |request| request.applies_on(node))
    }

    /// Each offer of the current node, with its devices that match the option.
    fn matching_devices(&self, option: OptionIndex) -> impl Iterator<Item = (&'a Offer, DeviceMask)> {
        let masks = self.matches.iter().copied().skip(option).step_by(self.claims.options.len());
        self.offers.iter().copied().zip(masks)
    }

    fn count_devices(&self, option_index: OptionIndex) -> DeviceCounts {
        let option = &self.claims.options[option_index];
        let mut matching = 0;
        let mut free = 0;
        for (offer, mask) in self.matching_devices(option_index) {
            let free_mask = if option.has_admin_access { mask } else { mask & !offer.taken };
            matching += mask.count_ones() as usize;
            free += free_mask.count_ones() as usize;
        }
        // A request for all matching devices needs at least one.
        DeviceCounts { wanted: option.count.unwrap_or(matching.max(1)), matching, free }
    }

    /// Warns that the scheduler would abort its attempt, and counts the node as failing.
    fn scheduler_error(&self, reason: &str) -> NodeVerdict {
        let message = format!("the scheduler may stop with an error: {reason}");
        self.cycle.warning_log.warn(WarningKind::SchedulerError, message);
        NodeVerdict::Fails(Cause::DevicesLacking)
    }

    /// Judges each request alone. Returns `None` if that is not enough, because requests may compete for devices or
    /// have constraints.
    fn decide_by_counting(&self, node: Slot) -> Option<NodeVerdict> {
        let mut score = 0;
        let mut needs_taken_devices = false;
        let mut request_count = 0;
        for request in self.requests_on(node) {
            let wants_all = request.options.clone().any(|option| self.claims.options[option].count.is_none());
            if wants_all && self.offers.iter().any(|offer| offer.pool_is_incomplete) {
                return Some(self.scheduler_error("a claim asks for all devices, and a pool is incomplete"));
            }

            let mut options = request.options.clone().map(|option| self.count_devices(option));
            if let Some((choice, counts)) = options.clone().find_position(|counts| counts.has_enough_free()) {
                if counts.wanted > MAX_DEVICES_PER_CLAIM {
                    return Some(self.scheduler_error("a claim gets at most 32 devices"));
                }
                score += request.score_of(choice);
            } else if options.any(|counts| counts.matching >= counts.wanted) {
                needs_taken_devices = true;
            } else {
                return Some(NodeVerdict::Fails(Cause::DevicesLacking));
            }
            request_count += 1;
        }

        if request_count > 1 || !self.claims.constraints.is_empty() {
            None
        } else if needs_taken_devices {
            Some(NodeVerdict::Fails(Cause::DevicesTaken))
        } else {
            Some(NodeVerdict::Fits { score })
        }
    }

    fn decide_by_cached_search(&mut self, node: Slot) -> NodeVerdict {
        self.fill_search_key(node);
        if let Some(verdict) = self.searched.get(&self.search_key) {
            return verdict.clone();
        }
        let verdict = self.decide_by_search(node);
        self.searched.insert(self.search_key.clone(), verdict.clone());
        verdict
    }

    /// Records everything that a search reads of the current node: which requests apply, which devices match and are
    /// taken, and the values of the attributes that constraints name.
    fn fill_search_key(&mut self, node: Slot) {
        let key = &mut self.search_key;
        key.clear();
        for request in &self.claims.requests {
            if request.extended_resource.is_some() {
                key.push(request.applies_on(node).into());
            }
        }
        key.extend_from_slice(&self.matches);
        for Offer { facts, taken, .. } in &self.offers {
            key.push(facts.layout_fingerprint);
            key.push(*taken);
            for constraint in &self.claims.constraints {
                let values = facts.value_fingerprints.get(Device::short_name(constraint.attribute));
                key.push(values.copied().unwrap_or(0));
            }
        }
    }

    fn decide_by_search(&mut self, node: Slot) -> NodeVerdict {
        match self.search(node, Usable::FreeDevices) {
            SearchResult::Found { choices, .. } => {
                let scores = self.requests_on(node).zip(choices).map(|(request, choice)| request.score_of(choice));
                NodeVerdict::Fits { score: scores.sum() }
            }
            SearchResult::OutOfSteps => {
                let message = "the search for devices hit its bound; nodes that it did not settle are assumed to fit";
                self.cycle.warning_log.warn(WarningKind::SearchBounded, message);
                NodeVerdict::Fits { score: 0 }
            }
            SearchResult::Impossible => match self.search(node, Usable::AllDevices) {
                SearchResult::Impossible => NodeVerdict::Fails(Cause::DevicesLacking),
                SearchResult::Found { .. } | SearchResult::OutOfSteps => NodeVerdict::Fails(Cause::DevicesTaken),
            },
        }
    }

    fn search(&mut self, node: Slot, usable: Usable) -> SearchResult {
        let devices = self.numbered_devices();
        let mut constraints = Vec::new();
        for constraint in &self.claims.constraints {
            let values = devices.iter().map(|(slice, device)| device.attribute(&slice.driver, constraint.attribute));
            constraints.push(SameValueConstraint { options: &constraint.options, values: values.collect() });
        }

        let mut requests = Vec::new();
        for request in self.requests_on(node) {
            requests.push(request.options.clone().map(|option| self.demand(option, usable)).collect());
        }
        search::allocate(&requests, &constraints, &mut self.steps_left)
    }

    /// The devices of all the current node's offers. A search knows a device by its position in this list.
    fn numbered_devices(&self) -> Vec<(&'a SliceSpec, &'a Device)> {
        let slices = self.offers.iter().map(|&offer| &offer.facts.slice.spec);
        slices.flat_map(|slice| slice.devices.iter().map(move |device| (slice, device))).collect()
    }

    /// Describes one option to the search.
    fn demand(&self, option: OptionIndex, usable: Usable) -> DeviceDemand {
        let may_use_taken = usable == Usable::AllDevices || self.claims.options[option].has_admin_access;
        let mut candidates = Vec::new();
        let mut first_number = 0;
        for (offer, matching) in self.matching_devices(option) {
            let mask = if may_use_taken { matching } else { matching & !offer.taken };
            let device_count = offer.facts.devices().len();
            let in_slice = (0..device_count).filter(|index| (mask >> index) & 1 == 1);
            candidates.extend(in_slice.map(|index| first_number + index));
            first_number += device_count;
        }

        let wanted = self.count_devices(option).wanted;
        DeviceDemand { option, wanted, exclusion_group: self.claims.exclusion_group(option), candidates }
    }
}
