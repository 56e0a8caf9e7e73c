//! Dynamic Resource Allocation: whether a node's devices can satisfy all of a pod's claims together.

mod allocator;
mod analysis;
mod cel_library;
mod claims;
mod reservation;
mod search;
mod selector;

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

pub use self::claims::class_behind;
use self::{
    allocator::{Allocator, Outcome},
    claims::Claims,
};
use super::scores::RawScores;
use super::{Cause, Cycle, Detail, Filter, PreFilterRejection, Prepared, Rejection, Scores};
use crate::index::{NodeSet, Slot, difference};
use crate::model::{Meta, Object};

struct Devices<'a> {
    cycle: &'a Cycle<'a>,
    claims: Claims<'a>,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Result<Prepared<'a>, PreFilterRejection> {
    let claims = Claims::of(cycle)?;
    Ok((!cycle.pod.spec.resource_claims.is_empty() || !claims.requests.is_empty())
        .then(|| Box::new(Devices { cycle, claims }) as _))
}

impl Filter for Devices<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let (nodes, mut rejections) = (self.cycle.nodes(), Vec::new());
        if !self.claims.requests.is_empty() {
            let mut allocator = Allocator::new(self.cycle, &self.claims);
            let mut failing =
                [Cause::InvalidDevicePool, Cause::DevicesLacking, Cause::DevicesTaken].map(|it| (it, nodes.none()));
            for node in among.ones() {
                if let Outcome::Fails(cause) = allocator.allocate(node) {
                    failing.iter_mut().filter(|(it, _)| *it == cause).for_each(|(_, nodes)| nodes.insert(node));
                }
            }
            let allocator = Rc::new(RefCell::new(allocator));
            rejections.extend(failing.map(|(cause, nodes)| {
                let allocator = allocator.clone();
                Rejection::with_details(cause, nodes, move |node| allocator.borrow_mut().shortfalls(node))
            }));
        }
        for claim in &self.claims.allocated {
            let Some(selector) = claim.status.allocation.as_ref().and_then(|it| it.node_selector.as_ref()) else {
                continue;
            };
            let cause = Cause::ClaimElsewhere { is_idle: claim.status.reserved_for.is_empty() };
            let explain = |_| Detail::ClaimElsewhere { claim: claim.metadata.name.clone() };
            rejections.push(Rejection::new(cause, difference(among, &nodes.matching(selector)), explain));
        }
        rejections
    }

    fn limit_copies(&self, nodes: &NodeSet, room: &mut [u32]) {
        let mut allocator = Allocator::new(self.cycle, &self.claims);
        for node in nodes.ones() {
            room[node] = allocator.most_copies(node).min(room[node] as usize) as u32;
        }
    }

    fn reserve(&self, node: Slot, pod: &str) -> Vec<Object> {
        let grants = Allocator::new(self.cycle, &self.claims).choose(node);
        reservation::claims(
            &self.claims,
            &grants,
            Meta::named(self.cycle.namespace(), pod),
            self.cycle.nodes().name(node),
        )
    }
}

/// From 1.35, a node is better the earlier the `firstAvailable` options that it can grant.
pub fn score<'a>(cycle: &'a Cycle<'a>, feasible: &NodeSet) -> Option<Scores<'a>> {
    if cycle.version.minor < 35 || cycle.pod.spec.resource_claims.is_empty() {
        return None;
    }
    let claims =
        Claims::of(cycle).ok().filter(|claims| claims.requests.iter().any(|request| request.is_prioritised))?;
    let (mut allocator, mut by_merit) = (Allocator::new(cycle, &claims), BTreeMap::new());
    for node in feasible.ones() {
        if let Outcome::Fits { merit } = allocator.allocate(node) {
            by_merit.entry(merit).or_insert_with(|| cycle.nodes().none()).insert(node);
        }
    }
    let mut raw_scores = RawScores::new(feasible);
    by_merit.iter().for_each(|(merit, nodes)| raw_scores.add(nodes, *merit));
    Some(raw_scores.normalised())
}
