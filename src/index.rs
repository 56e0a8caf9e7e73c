//! The immutable [`Snapshot`], and the single [`Writer`] that makes the next one from events.
//!
//! Every structure here is persistent: a clone shares everything, and a change copies only the path to what changed.
//! So publishing a delta and forking for a what-if are the same cheap operation.

mod cohorts;
mod column;
mod devices;
mod gauge;
mod journal;
mod links;
mod loads;
mod members;
mod meters;
mod nodes;
mod residents;
mod resources;
mod snapshot;
mod terms;
mod topology;
mod writer;

pub use self::{
    cohorts::{Cohort, Namespaces},
    column::{LANES, lanes},
    devices::{DeviceMask, Offer, SliceFacts},
    journal::{Delta, Position},
    links::Relation,
    loads::{Load, Site},
    members::{Members, Seats},
    meters::Meters,
    nodes::Nodes,
    resources::Resource,
    snapshot::Snapshot,
    topology::{Domain, Topology},
    writer::{Reader, Revision, STALE_AFTER, Writer},
};

/// A node's place in every column and set. It is reused once the node is gone, so it must not affect an answer.
pub type Slot = usize;
pub type NodeSet = fixedbitset::FixedBitSet;

pub fn intersection(a: &NodeSet, b: &NodeSet) -> NodeSet {
    let mut both = a.clone();
    both.intersect_with(b);
    both
}

pub fn difference(a: &NodeSet, b: &NodeSet) -> NodeSet {
    let mut only_a = a.clone();
    only_a.difference_with(b);
    only_a
}

/// The members of `among` for which `keep` holds, asked one at a time: for what set algebra cannot express.
pub fn filtered(among: &NodeSet, mut keep: impl FnMut(Slot) -> bool) -> NodeSet {
    let mut kept = NodeSet::with_capacity(among.len());
    kept.extend(among.ones().filter(|&slot| keep(slot)));
    kept
}

/// For indexes whose hits are verified, so that a collision costs time and nothing else.
fn short_hash(value: impl std::hash::Hash) -> u32 {
    use std::hash::BuildHasher;
    foldhash::quality::FixedState::default().hash_one(value) as u32
}
