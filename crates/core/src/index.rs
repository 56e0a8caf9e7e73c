//! The index of a cluster: an immutable [`Snapshot`], laid out so that a rule can judge thousands of nodes at once.
//!
//! Every structure here is persistent: a clone shares everything, and a change copies only the path to what changed.
//! So publishing a delta and forking for a what-if are the same cheap operation.

mod amount_column;
mod attach_room;
mod column;
mod devices;
mod direction;
mod features;
mod gpu_shapes;
mod label_groups;
mod label_index;
mod links;
mod node_owned;
mod node_sets;
mod nodes;
mod ownership;
mod pods_by_node;
pub mod queues;
mod resources;
pub mod shared_gpus;
mod snapshot;
mod temporary_taints;
mod terms;
mod toleration_evidence;
mod usage_reader;
mod usage_rows;

pub use self::{
    column::{LANES, lanes},
    devices::{
        DeviceMask, Draws, Offer, OfferedGroup, OfferedTaint, Pool, PoolFault, SliceFacts, TaintSource, devices_in,
        fingerprint, mask_of,
    },
    direction::Direction,
    features::{ChangedGate, FeatureIndex, GateReason},
    gpu_shapes::GpuShape,
    label_groups::{LabelGroup, Namespaces},
    label_index::{Domain, LabelIndex},
    links::Relation,
    node_sets::{PodNodes, StoredNodeSet},
    nodes::Nodes,
    resources::{Resource, Resources},
    snapshot::Snapshot,
    toleration_evidence::{Provider, TolerationPlugin},
    usage_reader::UsageReader,
    usage_rows::{NodeRow, Usage},
};

/// A node's number, which is its position in every column and set. The number is reused once the node is gone, so it
/// must not affect an answer.
pub type Slot = usize;

/// A set of nodes, with one bit for each slot.
pub type NodeSet = fixedbitset::FixedBitSet;

pub fn intersection(a: &NodeSet, b: &NodeSet) -> NodeSet {
    let mut both = a.clone();
    both.intersect_with(b);
    both
}

/// The members of `a` that are not in `b`.
pub fn difference(a: &NodeSet, b: &NodeSet) -> NodeSet {
    let mut only_a = a.clone();
    only_a.difference_with(b);
    only_a
}

/// The members of `among` for which `keep` holds. It visits each node, so use it only where set operations will not do.
pub fn filtered(among: &NodeSet, mut keep: impl FnMut(Slot) -> bool) -> NodeSet {
    let mut kept = NodeSet::with_capacity(among.len());
    kept.extend(among.ones().filter(|&slot| keep(slot)));
    kept
}

/// Hashes a value into a small index key. Callers must verify each hit, so that a collision costs only time.
fn short_hash(value: impl std::hash::Hash) -> u32 {
    use std::hash::BuildHasher;
    foldhash::quality::FixedState::default().hash_one(value) as u32
}
