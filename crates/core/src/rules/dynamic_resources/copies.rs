//! Counts the copies of a pod that a node's devices serve one after another, without a fork.
//!
//! That can be done where each copy has claims of its own, for whole devices that only its node can reach. A copy then
//! changes nothing but which of the node's devices are taken.

use std::rc::Rc;

use super::allocator::{Allocator, Grant, NodeVerdict};
use super::claims::Claims;
use crate::index::NodeSet;
use crate::model::names;
use crate::rules::Cycle;

/// What the devices of one node hold.
#[derive(Clone, Copy, PartialEq)]
pub struct DeviceCopies {
    /// How many copies get their devices.
    pub count: u32,
    /// How many free GPUs each of them takes, if that is one number and they are whole cards.
    pub cards_each: Option<u32>,
}

/// The members of `nodes` by what their devices hold. Returns `None` if only placing the pods can tell.
pub fn device_copies<'a>(cycle: &'a Cycle<'a>, nodes: &NodeSet) -> Option<Vec<(DeviceCopies, NodeSet)>> {
    let claims = Claims::of(cycle).ok()?;
    if !claims.allocated.is_empty() || !claims.unallocated.is_empty() || claims.has_admin_access {
        return None;
    }
    let answers = Allocator::new(cycle, Rc::new(claims)).survey(nodes, fill_node);
    answers.into_iter().map(|(copies, nodes)| Some((copies?, nodes))).collect()
}

/// Allocates devices on the loaded node, for one copy after another.
fn fill_node(allocator: &mut Allocator<'_>) -> Option<DeviceCopies> {
    if allocator.devices.requests().next().is_none() {
        return Some(DeviceCopies { count: u32::MAX, cards_each: Some(0) });
    }
    if !allocator.devices.selects_only_whole_local_devices() {
        return None;
    }

    let mut copies = DeviceCopies { count: 0, cards_each: Some(0) };
    loop {
        match allocator.judge() {
            NodeVerdict::Fits { .. } => {}
            NodeVerdict::Fails => return Some(copies),
            NodeVerdict::Unsettled => return None,
        }
        let grants = allocator.choose();
        if grants.is_empty() {
            return None;
        }
        for grant in &grants {
            allocator.devices.take(grant.offer, grant.position);
        }

        let cards = cards_among(&grants, allocator.devices.cycle);
        let is_as_before = copies.count == 0 || copies.cards_each == cards;
        copies = DeviceCopies { count: copies.count + 1, cards_each: cards.filter(|_| is_as_before) };
    }
}

/// How many of the devices are GPUs. Returns `None` if one may be part of a card, or a tainted card.
fn cards_among(grants: &[Grant<'_>], cycle: &Cycle<'_>) -> Option<u32> {
    let mut cards = 0;
    for Grant { offer, .. } in grants.iter().filter(|grant| cycle.accelerators().is_gpu(&grant.offer.spec().driver)) {
        if offer.facts.value_fingerprints.contains(names::PARENT_CARD) || !offer.taints.is_empty() {
            return None;
        }
        cards += 1;
    }
    Some(cards)
}
