//! The DynamicResources plugin: rejects nodes whose devices cannot satisfy all of the pod's ResourceClaims together.
//!
//! `claims` lists what the pod requests, with what `extended` adds for resources that a DeviceClass serves. `allocator`
//! tries that on the nodes that `survey` picks: `candidates` tells it which devices each request could use, and `search`
//! whether they can be shared out. `shortfall` says why they cannot, and `reservation` writes down how they can.

mod allocated;
mod allocator;
mod candidates;
mod capacity;
mod claims;
mod copies;
mod counting;
mod distinct;
mod effort;
mod extended;
mod ledger;
mod likeness;
mod packing;
mod reservation;
mod search;
mod selector;
mod shortfall;
mod survey;

use std::cell::{OnceCell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;

use self::{
    allocator::{Allocator, NodeVerdict},
    claims::Claims,
};
pub use self::{
    claims::RequestOwner,
    copies::{DeviceCopies, device_copies},
    extended::{class_behind, resources_for_scoring, supply_of},
    shortfall::{BlockingTaint, DeviceShortfall, FaultyPool, LackingCapacity, LackingCounter},
};
use super::scores::RawScores;
use super::{Cause, Cycle, Detail, Filter, PreFilterRejection, Prepared, Rejection, Scores};
use crate::index::{NodeSet, Slot, difference};
use crate::model::{Behaviour, Meta, Object, ResourceClaim};

struct DynamicResources<'a> {
    cycle: &'a Cycle<'a>,
    claims: Rc<Claims<'a>>,
    /// All the methods share it, so that no selector is evaluated twice and no search ends in two ways.
    allocator: OnceCell<RefCell<Allocator<'a>>>,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Result<Prepared<'a>, PreFilterRejection> {
    let claims = Claims::of(cycle)?;
    if cycle.pod.spec.resource_claims.is_empty() && claims.requests.is_empty() {
        return Ok(None);
    }
    Ok(Some(Box::new(DynamicResources { cycle, claims: Rc::new(claims), allocator: OnceCell::new() })))
}

impl<'a> DynamicResources<'a> {
    fn allocator(&self) -> RefMut<'_, Allocator<'a>> {
        self.allocator.get_or_init(|| RefCell::new(Allocator::new(self.cycle, self.claims.clone()))).borrow_mut()
    }

    /// The members of `among` on which the unallocated claims are not known to fit, by cause.
    fn allocation_failures(&self, among: &NodeSet) -> BTreeMap<Cause, NodeSet> {
        let causes = self.allocator().survey(among, |allocator| match allocator.judge() {
            NodeVerdict::Fits { .. } => None,
            NodeVerdict::Fails => Some(Cause::Devices(allocator.cause())),
            NodeVerdict::Unsettled => Some(Cause::DevicesUnsettled),
        });
        causes.into_iter().filter_map(|(cause, nodes)| Some((cause?, nodes))).collect()
    }

    /// A claim that is already allocated holds the pod to the nodes that can reach its devices, and to none if they
    /// have failed to become ready.
    fn unavailable_on<'s>(&self, claim: &'s ResourceClaim, among: &NodeSet) -> Option<Rejection<'s>> {
        let name = &claim.metadata.name;
        let cause = Cause::ClaimElsewhere { is_idle: claim.status.reserved_for.is_empty() };
        if let Some(failure) = allocated::binding_failure(claim, self.cycle) {
            let explain = move |_| Detail::BindingFailed { claim: name.clone(), failure: failure.clone() };
            return Some(Rejection::new(cause, among.clone(), explain));
        }

        let selector = claim.status.allocation.as_ref()?.node_selector.as_ref()?;
        let failing = difference(among, &self.cycle.nodes().matching(selector));
        Some(Rejection::new(cause, failing, |_| Detail::ClaimElsewhere { claim: name.clone() }))
    }
}

impl Filter for DynamicResources<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let mut rejections = Vec::new();
        if !self.claims.requests.is_empty() {
            for (cause, nodes) in self.allocation_failures(among) {
                rejections.push(if cause == Cause::DevicesUnsettled {
                    Rejection::new(cause, nodes, |_| Detail::DevicesUnsettled)
                } else {
                    Rejection::with_details(cause, nodes, |node| shortfall::details(&mut self.allocator(), node))
                });
            }
        }
        rejections.extend(self.claims.allocated.iter().filter_map(|claim| self.unavailable_on(claim, among)));
        rejections
    }

    fn retain(&self, nodes: &mut NodeSet) {
        for claim in &self.claims.allocated {
            if let Some(rejection) = self.unavailable_on(claim, nodes) {
                nodes.difference_with(&rejection.nodes);
            }
        }
        if !self.claims.requests.is_empty() {
            for (verdict, judged) in self.allocator().survey(nodes, Allocator::judge) {
                if !matches!(verdict, NodeVerdict::Fits { .. }) {
                    nodes.difference_with(&judged);
                }
            }
        }
    }

    fn limit_copies(&self, nodes: &NodeSet, room: &mut [u32]) {
        for (most, with_that_room) in self.allocator().survey(nodes, Allocator::max_copies) {
            for node in with_that_room.ones() {
                room[node] = most.min(room[node] as usize) as u32;
            }
        }
    }

    fn reserve(&self, node: Slot, pod: &str) -> Vec<Object> {
        let mut allocator = self.allocator();
        if allocator.load(node).is_err() {
            return Vec::new();
        }
        let pod = Meta::named(self.cycle.namespace(), pod);
        reservation::claims(&self.claims, &allocator.choose(), pod, node, self.cycle)
    }
}

/// A node scores higher the earlier the `firstAvailable` subrequests that it can satisfy.
pub fn score<'a>(cycle: &'a Cycle<'a>, feasible: &NodeSet) -> Option<Scores<'a>> {
    if !cycle.features.has(Behaviour::FirstAvailableIsScored) || cycle.pod.spec.resource_claims.is_empty() {
        return None;
    }
    // Claims that were allocated earlier count too, but only if there is something left to allocate.
    let claims = Claims::of(cycle).ok().filter(|claims| !claims.requests.is_empty())?;
    let of_allocated: i64 = claims.allocated.iter().map(|claim| allocated::score(claim)).sum();
    if of_allocated == 0 && !claims.requests.iter().any(|request| request.is_prioritised) {
        return None;
    }

    let mut raw_scores = RawScores::new(feasible);
    for (verdict, nodes) in Allocator::new(cycle, Rc::new(claims)).survey(feasible, Allocator::judge) {
        if let NodeVerdict::Fits { score } = verdict {
            raw_scores.add(&nodes, of_allocated + score);
        }
    }
    Some(raw_scores.normalised())
}
