//! Allocation on one node after another, doing the work once for all nodes whose devices look alike.

use foldhash::HashMap;
use itertools::Itertools;

use super::claims::{Ask, Claims, Request};
use super::search::{self, Demand, Found};
use super::selector::Selectors;
use crate::index::{DeviceMask, NodeSet, Offer, Slot};
use crate::model::{Attribute, Device, SliceSpec, WarningKind};
use crate::rules::{Cause, Cycle, Detail};

const MAX_DEVICES_PER_CLAIM: usize = 32;
const MAX_OPTIONS: i64 = 8;
/// Search steps for one answer, over all nodes.
const SEARCH_STEPS: usize = 1_000_000;

#[derive(Clone)]
pub enum Outcome {
    Fits { merit: i64 },
    Fails(Cause),
}

/// One device, given to one request.
pub struct Grant<'a> {
    pub request: &'a Request<'a>,
    pub slice: &'a SliceSpec,
    pub device: &'a Device,
}

pub struct Allocator<'a> {
    cycle: &'a Cycle<'a>,
    claims: &'a Claims<'a>,
    selectors: Selectors<'a>,
    shared: Vec<(&'a Offer, NodeSet)>,
    /// By everything that a search reads.
    searched: HashMap<Vec<u128>, Outcome>,
    steps_left: usize,
    /// The node at hand: its offers and, for each offer and then each ask, the devices that match.
    offers: Vec<&'a Offer>,
    matches: Vec<DeviceMask>,
    signature: Vec<u128>,
}

/// What one ask finds on the node at hand.
#[derive(Clone, Copy)]
struct Supply {
    wanted: usize,
    matching: usize,
    free: usize,
}

impl<'a> Allocator<'a> {
    pub fn new(cycle: &'a Cycle<'a>, claims: &'a Claims<'a>) -> Self {
        let shared = cycle.cluster.devices.shared().iter().map(|offer| match &offer.facts.slice.spec.node_selector {
            Some(selector) => (offer, cycle.nodes().matching(selector)),
            None => (offer, cycle.nodes().all().clone()),
        });
        let (searched, offers, matches, signature) = Default::default();
        let selectors = Selectors::new(&claims.asks, cycle.warning_log);
        Self {
            cycle,
            claims,
            selectors,
            shared: shared.collect(),
            searched,
            steps_left: SEARCH_STEPS,
            offers,
            matches,
            signature,
        }
    }

    /// Returns whether the node has an invalid pool.
    fn visit(&mut self, node: Slot) -> bool {
        let shared = self.shared.iter().filter(|(_, nodes)| nodes.contains(node)).map(|(offer, _)| *offer);
        self.offers.clear();
        self.offers.extend(self.cycle.cluster.devices.local(node).iter().chain(shared));
        let has_invalid = self.offers.iter().any(|offer| offer.pool_is_invalid);
        let skips_incomplete = self.cycle.version.minor >= 35;
        self.offers.retain(|offer| !(offer.pool_is_invalid || skips_incomplete && offer.pool_is_incomplete));
        self.matches.clear();
        for offer in &self.offers {
            let before = self.matches.len();
            self.selectors.match_slice(&offer.facts, offer.taken, &mut self.matches);
            if offer.facts.uses_unmodelled_features && self.matches[before..].iter().any(|&mask| mask != 0) {
                let message = "some devices use taints, shared counters, shared capacity or per-device nodes, which are not evaluated";
                self.cycle.warning_log.warn(WarningKind::NotModelled, message);
            }
        }
        has_invalid
    }

    fn requests_on(&self, node: Slot) -> impl Iterator<Item = &'a Request<'a>> + Clone + use<'a> {
        self.claims
            .requests
            .iter()
            .filter(move |request| request.replaces.is_none_or(|it| it.allocatable.at(node) == 0))
    }

    /// Each offer, with its devices that match the ask.
    fn matching(&self, ask: usize) -> impl Iterator<Item = (&'a Offer, DeviceMask)> {
        self.offers.iter().copied().zip(self.matches.iter().copied().skip(ask).step_by(self.claims.asks.len()))
    }

    fn supply(&self, ask: usize) -> Supply {
        let (Ask { count, is_admin, .. }, mut matching, mut free) = (&self.claims.asks[ask], 0, 0);
        for (offer, mask) in self.matching(ask) {
            matching += mask.count_ones() as usize;
            free += (if *is_admin { mask } else { mask & !offer.taken }).count_ones() as usize;
        }
        Supply { wanted: count.unwrap_or(matching.max(1)), matching, free }
    }

    pub fn allocate(&mut self, node: Slot) -> Outcome {
        let (has_invalid, is_lenient) = (self.visit(node), self.cycle.version.minor >= 35);
        let outcome = self.count(node).unwrap_or_else(|| self.search(node));
        match outcome {
            _ if has_invalid && !is_lenient => self.error("a device pool lists one name twice"),
            Outcome::Fails(_) if has_invalid => Outcome::Fails(Cause::InvalidDevicePool),
            outcome => outcome,
        }
    }

    fn error(&self, cause: &str) -> Outcome {
        self.cycle
            .warning_log
            .warn(WarningKind::SchedulerError, format!("the scheduler may stop with an error: {cause}"));
        Outcome::Fails(Cause::DevicesLacking)
    }

    /// Settles the node by counting, where that is enough.
    fn count(&self, node: Slot) -> Option<Outcome> {
        let (mut merit, mut is_taken, mut requests) = (0, false, 0);
        for request in self.requests_on(node) {
            let wants_all = request.options.clone().any(|ask| self.claims.asks[ask].count.is_none());
            if wants_all && self.offers.iter().any(|offer| offer.pool_is_incomplete) {
                return Some(self.error("a claim asks for all devices, and a pool is incomplete"));
            }
            let mut supplies = request.options.clone().map(|ask| self.supply(ask));
            match supplies.clone().find_position(|it| it.free >= it.wanted) {
                Some((_, it)) if it.wanted > MAX_DEVICES_PER_CLAIM => {
                    return Some(self.error("a claim gets at most 32 devices"));
                }
                Some((option, _)) => merit += request.merit(option),
                None if supplies.any(|it| it.matching >= it.wanted) => is_taken = true,
                None => return Some(Outcome::Fails(Cause::DevicesLacking)),
            }
            requests += 1;
        }
        let is_simple = requests <= 1 && self.claims.constraints.is_empty();
        is_simple.then_some(if is_taken { Outcome::Fails(Cause::DevicesTaken) } else { Outcome::Fits { merit } })
    }

    fn search(&mut self, node: Slot) -> Outcome {
        let mut signature = std::mem::take(&mut self.signature);
        signature.clear();
        signature.extend(
            self.claims.requests.iter().filter_map(|it| Some(u128::from(it.replaces?.allocatable.at(node) == 0))),
        );
        signature.extend_from_slice(&self.matches);
        for Offer { facts, taken, .. } in &self.offers {
            let columns = self.claims.constraints.iter().map(|it| facts.columns.get(Device::short_name(it.attribute)));
            signature
                .extend([facts.outline, *taken].into_iter().chain(columns.map(|column| column.copied().unwrap_or(0))));
        }
        let outcome = self.searched.get(&signature).cloned().unwrap_or_else(|| {
            let outcome = self.search_afresh(node);
            self.searched.insert(signature.clone(), outcome.clone());
            outcome
        });
        self.signature = signature;
        outcome
    }

    fn search_afresh(&mut self, node: Slot) -> Outcome {
        for is_emptied in [false, true] {
            match self.find(node, is_emptied) {
                Found::Nothing => {}
                _ if is_emptied => return Outcome::Fails(Cause::DevicesTaken),
                Found::Options(chosen, _) => {
                    let merit = self.requests_on(node).zip(chosen).map(|(it, option)| it.merit(option)).sum();
                    return Outcome::Fits { merit };
                }
                Found::OutOfSteps => {
                    let message =
                        "the search for devices hit its bound; nodes that it did not settle are assumed to fit";
                    self.cycle.warning_log.warn(WarningKind::SearchBounded, message);
                    return Outcome::Fits { merit: 0 };
                }
            }
        }
        Outcome::Fails(Cause::DevicesLacking)
    }

    /// Those of the node at hand, in the order in which they are numbered.
    fn devices(&self) -> Vec<(&'a SliceSpec, &'a Device)> {
        let slices = self.offers.iter().map(|&offer| &offer.facts.slice.spec);
        slices.flat_map(|slice| slice.devices.iter().map(move |device| (slice, device))).collect()
    }

    fn find(&mut self, node: Slot, is_emptied: bool) -> Found {
        let devices = self.devices();
        let values_of =
            |attribute| devices.iter().map(|(slice, device)| device.attribute(&slice.driver, attribute)).collect_vec();
        let constraints: Vec<(&[usize], Vec<Option<&Attribute>>)> =
            self.claims.constraints.iter().map(|it| (&it.asks[..], values_of(it.attribute))).collect();
        let demands =
            self.requests_on(node).map(|it| it.options.clone().map(|ask| self.demand(ask, is_emptied)).collect());
        search::allocate(&demands.collect_vec(), &constraints, &mut self.steps_left)
    }

    /// The devices that the pod would take from others on a node that fits.
    pub fn choose(&mut self, node: Slot) -> Vec<Grant<'a>> {
        self.visit(node);
        let Found::Options(chosen, mut holders) = self.find(node, false) else { return Vec::new() };
        let (requests, devices) = (self.requests_on(node).collect_vec(), self.devices());
        holders.retain(|_, &mut at| !self.claims.asks[requests[at].options.start + chosen[at]].is_admin);
        let grant = |(device, request): (usize, usize)| {
            let (slice, device) = devices[device];
            Grant { request: requests[request], slice, device }
        };
        holders.into_iter().sorted().map(grant).collect()
    }

    /// The node's free devices could serve no more copies of the pod than this.
    pub fn most_copies(&mut self, node: Slot) -> usize {
        self.visit(node);
        let of_option = |ask: usize| match self.supply(ask) {
            _ if self.claims.asks[ask].is_admin => usize::MAX,
            Supply { free, wanted, .. } => free / wanted,
        };
        let own = self.requests_on(node).filter(|request| request.shared.is_none());
        own.map(|it| it.options.clone().map(of_option).fold(0, usize::saturating_add)).min().unwrap_or(usize::MAX)
    }

    /// Devices are numbered through the node's offers. With `is_emptied`, none is taken.
    fn demand(&self, ask: usize, is_emptied: bool) -> Demand {
        let (is_admin, mut candidates, mut first) = (self.claims.asks[ask].is_admin, Vec::new(), 0);
        for (offer, mask) in self.matching(ask) {
            let (usable, count) =
                (if is_admin || is_emptied { mask } else { mask & !offer.taken }, offer.facts.devices().len());
            candidates.extend((0..count).filter(|at| usable >> at & 1 == 1).map(|at| first + at));
            first += count;
        }
        Demand { ask, wanted: self.supply(ask).wanted, circle: self.claims.circle(ask), candidates }
    }

    /// The requests that the node cannot meet even alone or, if there are none, all of them.
    pub fn shortfalls(&mut self, node: Slot) -> Vec<Detail> {
        self.visit(node);
        let nearest = |request: &Request<'_>| {
            request.options.clone().map(|it| self.supply(it)).min_by_key(|it| it.wanted.saturating_sub(it.free))
        };
        let supplies = self.requests_on(node).filter_map(|request| Some((request, nearest(request)?)));
        let telling = supplies.max_set_by_key(|(_, supply)| supply.free < supply.wanted).into_iter();
        let detail = |(request, Supply { wanted, matching, free }): (&Request<'_>, Supply)| Detail::Devices {
            claim: request.claim.clone(),
            request: request.name.clone(),
            wanted,
            matching,
            free,
        };
        telling.map(detail).collect()
    }
}

impl Request<'_> {
    fn merit(&self, option: usize) -> i64 {
        if self.is_prioritised { MAX_OPTIONS - option as i64 } else { 0 }
    }
}
