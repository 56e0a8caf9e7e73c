//! Decides whether a pod's claims can be allocated on a node.
//!
//! Counting the usable devices settles most nodes. The rest need a search, whose result is kept for all the nodes
//! whose devices look the same.

use std::rc::Rc;

use foldhash::HashMap;
use itertools::Itertools;

use super::candidates::{NodeDevices, Usable};
use super::claims::{ClaimRequest, Claims, MAX_DEVICES_PER_CLAIM, OptionIndex};
use super::counting::{Enough, GroupLimits};
use super::effort::{CutShort, Effort};
use super::ledger::{DeviceId, Stock};
use super::likeness;
use super::search::{DeviceDemand, Search, Solution};
use crate::index::{Offer, Slot, devices_in};
use crate::model::{Behaviour, Text, WarningKind};
use crate::rules::{Cycle, DeviceCause, DeviceProblem};

/// What judging any node costs, in the budget's steps.
const STEPS_PER_NODE: usize = 20;
/// What a key that ignores the order of devices costs, for each device.
const STEPS_PER_KEYED_DEVICE: usize = 30;

/// Whether the claims can be allocated on a node.
#[derive(Clone, Copy, PartialEq)]
pub enum NodeVerdict {
    /// `score` is the node's raw score, which is higher for earlier `firstAvailable` subrequests.
    Fits {
        score: i64,
    },
    Fails,
    /// Landfall could not tell. A warning says why.
    Unsettled,
}

/// One device, given to one option of one request.
pub struct Grant<'a> {
    /// A position in [`Claims::requests`].
    pub request: usize,
    pub option: OptionIndex,
    pub offer: &'a Offer,
    /// The device's position in its slice.
    pub position: usize,
}

/// Tries one pod's claims on nodes. Its methods are about the node that was loaded last.
pub struct Allocator<'a> {
    pub devices: NodeDevices<'a>,
    cycle: &'a Cycle<'a>,
    claims: Rc<Claims<'a>>,
    effort: Effort<'a>,
    group_limits: GroupLimits,
    /// The verdicts of earlier searches, by each of the two keys that `likeness` makes.
    by_exact_key: HashMap<Vec<u128>, NodeVerdict>,
    by_unordered_key: HashMap<u128, NodeVerdict>,
    /// This is a field so that the next node needs no allocation.
    exact_key: Vec<u128>,
}

impl<'a> Allocator<'a> {
    pub fn new(cycle: &'a Cycle<'a>, claims: Rc<Claims<'a>>) -> Self {
        Self {
            devices: NodeDevices::new(cycle, claims.clone()),
            cycle,
            claims,
            effort: Effort::new(cycle.budget),
            group_limits: GroupLimits::default(),
            by_exact_key: HashMap::default(),
            by_unordered_key: HashMap::default(),
            exact_key: Vec::new(),
        }
    }

    /// Loads a node. Fails once the call's budget has run out.
    pub fn load(&mut self, node: Slot) -> Result<(), CutShort> {
        let steps = self.devices.load(node);
        self.pay(STEPS_PER_NODE + steps)
    }

    pub fn pay(&mut self, steps: usize) -> Result<(), CutShort> {
        self.effort.pay(steps)
    }

    pub fn judge(&mut self) -> NodeVerdict {
        let verdict = self.judge_free_devices();
        if verdict == NodeVerdict::Unsettled {
            self.cycle.warning_log.leave_unsettled();
        }
        verdict
    }

    fn judge_free_devices(&mut self) -> NodeVerdict {
        if self.devices.has_lost_fields {
            return NodeVerdict::Unsettled;
        }
        if let Some(reason) = self.scheduler_error() {
            let message = format!("the scheduler may stop with an error: {reason}");
            self.cycle.warning_log.warn(WarningKind::SchedulerError, message);
            return NodeVerdict::Fails;
        }
        // With `All`, one more matching device can make a node fail as well as fit.
        if self.devices.has_unsettled && self.claims.wants_all {
            return NodeVerdict::Unsettled;
        }

        let verdict = self.decide(Usable::Free);
        match verdict {
            NodeVerdict::Fails => verdict,
            _ if self.claims.is_truncated => NodeVerdict::Unsettled,
            NodeVerdict::Unsettled => {
                let message = "the search for devices hit its bound, so it is not known whether some nodes fit";
                self.cycle.warning_log.warn(WarningKind::SearchBounded, message);
                verdict
            }
            NodeVerdict::Fits { .. } if self.devices.has_unsettled => match self.decide(Usable::SurelyFree) {
                NodeVerdict::Fails => NodeVerdict::Unsettled,
                without_doubtful_devices => without_doubtful_devices,
            },
            NodeVerdict::Fits { .. } => verdict,
        }
    }

    /// Why the scheduler would abort its whole attempt on reaching this node. Landfall counts the node as failing.
    fn scheduler_error(&self) -> Option<&'static str> {
        let devices = &self.devices;
        if !devices.faulty_offers.is_empty() && devices.requests().next().is_some() {
            if self.claims.wants_all {
                return Some("a claim asks for all devices, and a pool is incomplete or invalid");
            }
            let has_invalid_pool = devices.faulty_offers.iter().any(|offer| offer.pool.layout.invalid.is_some());
            if has_invalid_pool && !self.cycle.features.has(Behaviour::FaultyPoolsAreSkipped) {
                return Some("a device pool lists one name twice");
            }
        }

        if !self.claims.may_be_oversized {
            return None;
        }
        let fewest = |request: &ClaimRequest<'_>| {
            request.options.clone().map(|option| devices.wanted(option, Usable::Free)).min().unwrap_or(0)
        };
        let by_claim = devices.requests().chunk_by(|request| self.claims.options[request.options.start].claim_start);
        let mut totals = by_claim.into_iter().map(|(_, requests)| requests.map(fewest).fold(0, usize::saturating_add));
        totals.any(|total| total > MAX_DEVICES_PER_CLAIM).then_some("a claim gets at most 32 devices")
    }

    /// Tells why a node fails, by finding the least that would have to change for it to fit.
    pub fn cause(&mut self) -> DeviceCause {
        let has_error = self.scheduler_error().is_some();
        let (problem, short_of) = if !has_error && self.decide(Usable::Untainted) != NodeVerdict::Fails {
            (DeviceProblem::Taken, Usable::Free)
        } else if !has_error && self.decide(Usable::Matching) != NodeVerdict::Fails {
            (DeviceProblem::Tainted, Usable::Untainted)
        } else if self.faulty_offer().is_some() {
            (DeviceProblem::FaultyPool, Usable::Matching)
        } else if self.has_request_without_any_device() {
            (DeviceProblem::Absent, Usable::Matching)
        } else {
            (DeviceProblem::TooFew, Usable::Matching)
        };

        let reports_invalid_pools = self.cycle.features.has(Behaviour::FaultyPoolsAreSkipped);
        DeviceCause {
            problem,
            sees_invalid_pool: reports_invalid_pools && self.devices.invalid_offer().is_some(),
            resource: self.short_resource(short_of),
        }
    }

    /// An offer of a faulty pool that is in the pod's way.
    pub fn faulty_offer(&mut self) -> Option<&'a Offer> {
        let first = self.devices.faulty_offers.first().copied()?;
        self.devices.wanted_faulty_offer().or(self.claims.wants_all.then_some(first))
    }

    fn has_request_without_any_device(&self) -> bool {
        let finds_none = |option| self.devices.offers_for(option).all(|(_, candidates)| candidates.selected == 0);
        self.devices.requests().any(|request| request.options.clone().all(finds_none))
    }

    /// The first extended resource of which the node has too few devices, even with no other request.
    fn short_resource(&mut self, usable: Usable) -> Option<Text> {
        let Self { devices, group_limits, effort, .. } = self;
        let mut extended = devices.requests().filter(|request| request.extended_resource.is_some());
        let short = extended
            .find(|request| group_limits.has_enough(devices, request.options.start, usable, effort) == Enough::No)?;
        Some(short.claim.clone())
    }

    /// The most devices that the option could have together, if no other request competed for them.
    pub fn most_at_once(&mut self, option: OptionIndex, usable: Usable) -> usize {
        self.group_limits.most_at_once(&self.devices, option, usable, &mut self.effort).count
    }

    /// The devices that the pod would take on a node that fits. Those with admin access are left out, since they stay
    /// free for other claims.
    pub fn choose(&mut self) -> Vec<Grant<'a>> {
        // The node is known to fit, so the search must not be cut short by what earlier ones have used up.
        self.effort = Effort::new(self.cycle.budget);
        let Ok(Some(Solution { choices, picks })) = self.search(Usable::SurelyFree) else { return Vec::new() };
        let requests =
            self.claims.requests.iter().positions(|request| request.applies_on(self.devices.node)).collect_vec();

        let mut grants = Vec::new();
        for pick in picks.into_iter().sorted_by_key(|pick| (pick.device, pick.demand)) {
            let request = requests[pick.demand];
            let option = self.claims.requests[request].options.start + choices[pick.demand];
            if !self.claims.options[option].has_admin_access {
                let DeviceId { offer, position } = pick.device;
                grants.push(Grant { request, option, offer: self.devices.offers[offer], position });
            }
        }
        grants
    }

    /// An upper bound on the number of copies of the pod that the node's free devices could serve.
    pub fn max_copies(&mut self) -> usize {
        let Self { devices, claims, group_limits, effort, .. } = self;
        let mut most = usize::MAX;
        // A shared claim is allocated once, however many copies use it.
        for request in devices.requests().filter(|request| request.shared.is_none()) {
            let mut copies = 0_usize;
            for index in request.options.clone() {
                let option = &claims.options[index];
                let of_option = if option.has_admin_access {
                    usize::MAX
                } else if option.count.is_none() && devices.cycle.cluster.devices.has_shareable_devices() {
                    // As devices fill up, `All` may want fewer of them.
                    group_limits.most_allocations(devices, index, effort)
                } else {
                    group_limits.most_allocations(devices, index, effort) / devices.wanted(index, Usable::Free)
                };
                copies = copies.saturating_add(of_option);
            }
            most = most.min(copies);
        }
        most
    }

    fn decide(&mut self, usable: Usable) -> NodeVerdict {
        self.decide_by_counting(usable).unwrap_or_else(|| self.decide_by_cached_search(usable))
    }

    /// Judges each request alone. Returns `None` if that is not enough, because requests may compete for devices or
    /// have constraints.
    fn decide_by_counting(&mut self, usable: Usable) -> Option<NodeVerdict> {
        let Self { devices, claims, group_limits, effort, .. } = self;
        let mut score = 0;
        let mut is_settled = claims.constraints.is_empty();
        for (position, request) in devices.requests().enumerate() {
            let first_viable = request.options.clone().find_map(|option| {
                if devices.wanted(option, usable) > MAX_DEVICES_PER_CLAIM {
                    return None;
                }
                let enough = group_limits.has_enough(devices, option, usable, effort);
                if enough == Enough::No { None } else { Some((option, enough)) }
            });
            let Some((option, enough)) = first_viable else { return Some(NodeVerdict::Fails) };
            score += request.score_of(option - request.options.start);
            is_settled &= position == 0 && enough == Enough::Yes;
        }
        is_settled.then_some(NodeVerdict::Fits { score })
    }

    fn decide_by_cached_search(&mut self, usable: Usable) -> NodeVerdict {
        let stock = Stock { offers: &self.devices.offers, usable, features: self.cycle.features };
        likeness::fill_exact_key(&mut self.exact_key, &self.devices, stock);
        if let Some(&verdict) = self.by_exact_key.get(&self.exact_key) {
            return verdict;
        }

        let mut unordered_key = None;
        if self.effort.has_made_costly_search() {
            let device_count: usize = stock.offers.iter().map(|offer| offer.facts.devices().len()).sum();
            _ = self.effort.pay(STEPS_PER_KEYED_DEVICE * device_count);
            unordered_key = likeness::unordered_key(&self.devices, stock);
        }
        let known = unordered_key.and_then(|key| self.by_unordered_key.get(&key).copied());
        let verdict = known.unwrap_or_else(|| self.decide_by_search(usable));

        self.by_exact_key.insert(self.exact_key.clone(), verdict);
        self.by_unordered_key.extend(unordered_key.map(|key| (key, verdict)));
        verdict
    }

    fn decide_by_search(&mut self, usable: Usable) -> NodeVerdict {
        match self.search(usable) {
            Ok(Some(Solution { choices, .. })) => {
                let scores = self.devices.requests().zip(choices).map(|(request, choice)| request.score_of(choice));
                NodeVerdict::Fits { score: scores.sum() }
            }
            Ok(None) => NodeVerdict::Fails,
            Err(CutShort) => NodeVerdict::Unsettled,
        }
    }

    fn search(&mut self, usable: Usable) -> Result<Option<Solution>, CutShort> {
        let mut requests: Vec<Vec<_>> = Vec::new();
        for request in self.devices.requests() {
            requests.push(request.options.clone().map(|option| self.demand(option, usable)).collect());
        }
        self.effort.pay(requests.iter().flatten().map(|demand| 10 + demand.candidates.len()).sum())?;

        let stock = Stock { offers: &self.devices.offers, usable, features: self.cycle.features };
        Search { stock, constraints: &self.claims.constraints, effort: &mut self.effort }.run(&requests)
    }

    /// Describes one option to the search.
    fn demand(&self, option: OptionIndex, usable: Usable) -> DeviceDemand<'a> {
        let mut candidates = Vec::new();
        for (offer, (_, in_offer)) in self.devices.offers_for(option).enumerate() {
            candidates.extend(devices_in(in_offer.usable(usable)).map(|position| DeviceId { offer, position }));
        }
        DeviceDemand {
            option,
            claim_start: self.claims.options[option].claim_start,
            wanted: self.devices.wanted(option, usable),
            capacity: self.claims.options[option].capacity,
            exclusion_group: self.claims.exclusion_group(option),
            candidates,
        }
    }
}
