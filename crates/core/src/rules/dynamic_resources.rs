//! The DynamicResources plugin: rejects nodes whose devices cannot satisfy all of the pod's ResourceClaims together.
//!
//! `claims` lists what the pod requests, and `allocator` tries that on each node. To do so it asks `selector` which
//! devices match a request, and `search` whether they can be shared out. `reservation` writes down the result.

mod allocator;
mod analysis;
mod cel_device;
mod cel_library;
mod claims;
mod reservation;
mod search;
mod selector;

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

pub use self::claims::class_behind;
use self::{
    allocator::{Allocator, NodeVerdict},
    claims::Claims,
};
use super::scores::RawScores;
use super::{Cause, Cycle, Detail, Filter, PreFilterRejection, Prepared, Rejection, Scores};
use crate::index::{NodeSet, Slot, difference};
use crate::model::{Behaviour, Meta, Object};

struct DynamicResources<'a> {
    cycle: &'a Cycle<'a>,
    claims: Claims<'a>,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Result<Prepared<'a>, PreFilterRejection> {
    let claims = Claims::of(cycle)?;
    if cycle.pod.spec.resource_claims.is_empty() && claims.requests.is_empty() {
        return Ok(None);
    }
    Ok(Some(Box::new(DynamicResources { cycle, claims })))
}

impl DynamicResources<'_> {
    /// The members of `among` on which the unallocated claims cannot be allocated, by cause.
    fn allocation_failures(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let causes = [Cause::InvalidDevicePool, Cause::DevicesLacking, Cause::DevicesTaken];
        let mut failing = causes.map(|cause| (cause, self.cycle.nodes().none()));
        let mut allocator = Allocator::new(self.cycle, &self.claims);
        for node in among.ones() {
            if let NodeVerdict::Fails(cause) = allocator.allocate(node)
                && let Some((_, nodes)) = failing.iter_mut().find(|(listed, _)| *listed == cause)
            {
                nodes.insert(node);
            }
        }

        // The explanations share the allocator, so that no selector is evaluated again.
        let allocator = Rc::new(RefCell::new(allocator));
        let mut rejections = Vec::new();
        for (cause, nodes) in failing {
            let allocator = allocator.clone();
            rejections.push(Rejection::with_details(cause, nodes, move |node| allocator.borrow_mut().shortfalls(node)));
        }
        rejections
    }
}

impl Filter for DynamicResources<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let mut rejections = if self.claims.requests.is_empty() { Vec::new() } else { self.allocation_failures(among) };

        // A claim that is already allocated only holds the pod to the nodes that can reach its devices.
        for claim in &self.claims.allocated {
            if let Some(allocation) = &claim.status.allocation
                && let Some(selector) = &allocation.node_selector
            {
                let cause = Cause::ClaimElsewhere { is_idle: claim.status.reserved_for.is_empty() };
                let failing = difference(among, &self.cycle.nodes().matching(selector));
                let explain = |_| Detail::ClaimElsewhere { claim: claim.metadata.name.clone() };
                rejections.push(Rejection::new(cause, failing, explain));
            }
        }
        rejections
    }

    fn limit_copies(&self, nodes: &NodeSet, room: &mut [u32]) {
        let mut allocator = Allocator::new(self.cycle, &self.claims);
        for node in nodes.ones() {
            room[node] = allocator.max_copies(node).min(room[node] as usize) as u32;
        }
    }

    fn reserve(&self, node: Slot, pod: &str) -> Vec<Object> {
        let grants = Allocator::new(self.cycle, &self.claims).choose(node);
        let pod = Meta::named(self.cycle.namespace(), pod);
        reservation::claims(&self.claims, &grants, pod, self.cycle.nodes().name(node))
    }
}

/// From Kubernetes 1.35 on, a node scores higher the earlier the `firstAvailable` subrequests that it can satisfy.
pub fn score<'a>(cycle: &'a Cycle<'a>, feasible: &NodeSet) -> Option<Scores<'a>> {
    if !cycle.features.has(Behaviour::FirstAvailableIsScored) || cycle.pod.spec.resource_claims.is_empty() {
        return None;
    }
    let claims = Claims::of(cycle).ok()?;
    if !claims.requests.iter().any(|request| request.is_prioritised) {
        return None;
    }

    let mut allocator = Allocator::new(cycle, &claims);
    let mut nodes_by_score = BTreeMap::new();
    for node in feasible.ones() {
        if let NodeVerdict::Fits { score } = allocator.allocate(node) {
            nodes_by_score.entry(score).or_insert_with(|| cycle.nodes().none()).insert(node);
        }
    }

    let mut raw_scores = RawScores::new(feasible);
    for (score, nodes) in nodes_by_score {
        raw_scores.add(&nodes, score);
    }
    Some(raw_scores.normalised())
}
