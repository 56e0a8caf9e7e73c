use std::borrow::Cow;
use std::sync::Arc;

use imbl::OrdMap;
use itertools::Either;
use smallvec::SmallVec;

use super::{NodeSet, Slot};

/// Beyond this a bitset is faster, and at 5,000 nodes not much larger.
const MAX_LISTED: usize = 32;

/// A stored set of nodes. Were every host name a bitset, memory would grow with the square of the node count.
#[derive(Clone)]
pub enum StoredNodeSet {
    Few(SmallVec<[u32; 4]>),
    Many(Arc<NodeSet>, usize),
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
            Self::Many(_, count) => *count,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn contains(&self, slot: Slot) -> bool {
        match self {
            Self::Few(slots) => slots.contains(&(slot as u32)),
            Self::Many(set, _) => set.contains(slot),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        match self {
            Self::Few(slots) => Either::Left(slots.iter().map(|&slot| slot as Slot)),
            Self::Many(set, _) => Either::Right(set.ones()),
        }
    }

    pub fn set(&mut self, slot: Slot, is_member: bool) {
        if self.contains(slot) == is_member {
            return;
        }
        match self {
            Self::Few(slots) if !is_member => slots.retain(|held| *held as Slot != slot),
            Self::Few(slots) if slots.len() < MAX_LISTED => slots.push(slot as u32),
            Self::Few(_) => *self = Self::Many(Arc::new(self.iter().chain([slot]).collect()), MAX_LISTED + 1),
            Self::Many(set, count) => {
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
            Self::Many(set, _) => nodes.union_with(set),
        }
    }

    pub fn remove_from(&self, nodes: &mut NodeSet) {
        match self {
            Self::Few(_) => self.iter().for_each(|slot| nodes.remove(slot)),
            Self::Many(set, _) => nodes.difference_with(set),
        }
    }

    pub fn intersects(&self, nodes: &NodeSet) -> bool {
        match self {
            Self::Few(_) => self.iter().any(|slot| nodes.contains(slot)),
            Self::Many(set, _) => !set.is_disjoint(nodes),
        }
    }

    /// Its length may differ from that of other sets.
    pub fn as_set(&self) -> Cow<'_, NodeSet> {
        match self {
            Self::Few(_) => Cow::Owned(self.iter().collect()),
            Self::Many(set, _) => Cow::Borrowed(set),
        }
    }

    pub fn within(&self, nodes: &NodeSet) -> NodeSet {
        let mut both = NodeSet::with_capacity(nodes.len());
        self.add_to(&mut both);
        both.intersect_with(nodes);
        both
    }
}

/// Adds or removes a member of one group, and drops the group with its last member.
pub fn regroup<K: Ord + Clone>(groups: &mut OrdMap<K, StoredNodeSet>, key: &K, slot: Slot, is_member: bool) {
    let members = groups.entry(key.clone()).or_default();
    members.set(slot, is_member);
    if members.is_empty() {
        groups.remove(key);
    }
}

/// The node of each pod in some group of pods: a node appears once per pod.
#[derive(Clone, Default)]
pub struct PodNodes(Arc<Vec<u32>>);

impl PodNodes {
    pub fn iter(&self) -> impl Iterator<Item = Slot> + Clone {
        self.0.iter().map(|&slot| slot as Slot)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn change(&mut self, slot: Slot, arrives: bool) {
        let slots = Arc::make_mut(&mut self.0);
        if arrives {
            slots.push(slot as u32);
        } else if let Some(at) = slots.iter().position(|&held| held as Slot == slot) {
            slots.swap_remove(at);
        }
    }
}
