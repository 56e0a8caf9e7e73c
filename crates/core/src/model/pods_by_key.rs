use std::hash::BuildHasher;

use imbl::OrdMap;
use smallvec::SmallVec;

use super::{Key, Object};

/// Pods are most of a cluster's objects and nearly all of its changes, and nothing needs them in order. A tree of
/// hashes is searched and copied without touching a name.
#[derive(Clone, Default)]
pub struct PodsByKey {
    by_hash: OrdMap<u64, SmallVec<[Object; 1]>>,
    len: usize,
}

/// The same in every process, so that a follower receives pods in the order of its own tree.
fn hash(key: &Key) -> u64 {
    let hash = foldhash::quality::FixedState::default().hash_one(key);
    // Tests have collisions aplenty.
    if cfg!(test) { hash % 64 } else { hash }
}

fn has_key(object: &Object, key: &Key) -> bool {
    matches!(object, Object::Pod(pod) if pod.key == *key)
}

impl PodsByKey {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.by_hash.get(&hash(key))?.iter().find(|pod| has_key(pod, key))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.by_hash.values().flatten()
    }

    pub fn insert(&mut self, key: &Key, pod: Object) -> Option<Object> {
        let mut alike = self.by_hash.insert(hash(key), SmallVec::from_buf([pod])).unwrap_or_default();
        let old = alike.iter().position(|held| has_key(held, key)).map(|at| alike.swap_remove(at));
        if !alike.is_empty() {
            self.by_hash[&hash(key)].append(&mut alike);
        }
        self.len += usize::from(old.is_none());
        old
    }

    pub fn remove(&mut self, key: &Key) -> Option<Object> {
        let mut alike = self.by_hash.remove(&hash(key))?;
        let old = alike.iter().position(|held| has_key(held, key)).map(|at| alike.swap_remove(at));
        if !alike.is_empty() {
            self.by_hash.insert(hash(key), alike);
        }
        self.len -= usize::from(old.is_some());
        old
    }
}
