//! The compact forms in which the index stores nodes: as a set, and as a list with one entry for each pod.

use std::borrow::Cow;
use std::sync::Arc;

use imbl::OrdMap;
use itertools::Either;
use smallvec::SmallVec;

use super::{Direction, NodeSet, Slot};

/// The most nodes that are stored as a list. Beyond this a bitset is faster, and at 5,000 nodes not much larger.
const MAX_LISTED: usize = 32;

/// A set of nodes that is kept in the index: a list while it is small, and then a bitset. If every hostname label had
/// a bitset, memory would grow with the square of the number of nodes.
#[derive(Clone)]
pub enum StoredNodeSet {
    Few(SmallVec<[u32; 4]>),
    Many { set: Arc<NodeSet>, count: usize },
}

impl Default for StoredNodeSet {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl StoredNodeSet {
    pub fn len(&self) -> usize {
        match self {
            Self::Few(slots) => slots.len(),
            Self::Many { count, .. } => *count,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn contains(&self, slot: Slot) -> bool {
        match self {
            Self::Few(slots) => slots.contains(&(slot as u32)),
            Self::Many { set, .. } => set.contains(slot),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        match self {
            Self::Few(slots) => Either::Left(slots.iter().map(|&slot| slot as Slot)),
            Self::Many { set, .. } => Either::Right(set.ones()),
        }
    }

    /// Adds the node or removes it. Nothing is copied if that changes nothing.
    pub fn set(&mut self, slot: Slot, is_member: bool) {
        if self.contains(slot) == is_member {
            return;
        }
        match self {
            Self::Few(slots) if !is_member => slots.retain(|held| *held as Slot != slot),
            Self::Few(slots) if slots.len() < MAX_LISTED => slots.push(slot as u32),
            Self::Few(_) => {
                let set = Arc::new(self.iter().chain([slot]).collect());
                *self = Self::Many { set, count: MAX_LISTED + 1 };
            }
            Self::Many { set, count } => {
                let set = Arc::make_mut(set);
                set.grow(slot + 1);
                set.set(slot, is_member);
                *count = if is_member { *count + 1 } else { *count - 1 };
            }
        }
    }

    pub fn add_to(&self, nodes: &mut NodeSet) {
        match self {
            Self::Few(_) => nodes.extend(self.iter()),
            Self::Many { set, .. } => nodes.union_with(set),
        }
    }

    pub fn remove_from(&self, nodes: &mut NodeSet) {
        match self {
            Self::Few(_) => self.iter().for_each(|slot| nodes.remove(slot)),
            Self::Many { set, .. } => nodes.difference_with(set),
        }
    }

    pub fn intersects(&self, nodes: &NodeSet) -> bool {
        match self {
            Self::Few(_) => self.iter().any(|slot| nodes.contains(slot)),
            Self::Many { set, .. } => !set.is_disjoint(nodes),
        }
    }

    /// The members as a bitset, whose length may differ from that of other sets.
    pub fn as_set(&self) -> Cow<'_, NodeSet> {
        match self {
            Self::Few(_) => Cow::Owned(self.iter().collect()),
            Self::Many { set, .. } => Cow::Borrowed(set),
        }
    }

    /// The members that are also in `nodes`.
    pub fn within(&self, nodes: &NodeSet) -> NodeSet {
        let mut both = NodeSet::with_capacity(nodes.len());
        self.add_to(&mut both);
        both.intersect_with(nodes);
        both
    }
}

/// Adds a node to the set under `key`, or removes it. A set that becomes empty is dropped from the map.
pub fn set_membership<K: Ord + Clone>(sets: &mut OrdMap<K, StoredNodeSet>, key: &K, slot: Slot, is_member: bool) {
    let members = sets.entry(key.clone()).or_default();
    members.set(slot, is_member);
    if members.is_empty() {
        sets.remove(key);
    }
}

/// The node of each pod in some group of pods: a node appears once per pod.
#[derive(Clone, Default)]
pub struct PodNodes(Arc<Vec<u32>>);

impl PodNodes {
    pub fn iter(&self) -> impl Iterator<Item = Slot> + Clone {
        self.0.iter().map(|&slot| slot as Slot)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds or removes one pod on the node.
    pub fn change(&mut self, slot: Slot, direction: Direction) {
        let slots = Arc::make_mut(&mut self.0);
        if direction == Direction::Add {
            slots.push(slot as u32);
        } else if let Some(index) = slots.iter().position(|&held| held as Slot == slot) {
            slots.swap_remove(index);
        }
    }
}
