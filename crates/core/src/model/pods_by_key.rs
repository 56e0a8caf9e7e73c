//! The catalog's pods, found by a hash of their namespace and name.
//!
//! Pods are most of a cluster's objects and nearly all of its changes, and nothing needs them in order. A tree of
//! hashes is searched and copied without touching a name.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use imbl::OrdMap;
use smallvec::SmallVec;

use super::{Key, Object};

/// The pods whose keys have one hash. There is nearly always just one.
type Bucket = SmallVec<[Object; 1]>;

/// The default hasher is the same in every process, so that a follower receives pods in the order of its own tree.
#[derive(Clone, Default)]
pub struct PodsByKey<S = FixedState> {
    hasher: S,
    by_hash: OrdMap<u64, Bucket>,
    len: usize,
}

impl<S: BuildHasher> PodsByKey<S> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        let bucket = self.by_hash.get(&self.hasher.hash_one(key))?;
        bucket.iter().find(|pod| has_key(pod, key))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.by_hash.values().flatten()
    }

    /// Returns the pod that this one replaces.
    pub fn insert(&mut self, key: &Key, pod: Object) -> Option<Object> {
        // This searches the tree once, unless hashes collide.
        let hash = self.hasher.hash_one(key);
        let mut displaced = self.by_hash.insert(hash, Bucket::from_buf([pod])).unwrap_or_default();
        let replaced = take(&mut displaced, key);
        if !displaced.is_empty() {
            self.by_hash[&hash].append(&mut displaced);
        }

        if replaced.is_none() {
            self.len += 1;
        }
        replaced
    }

    pub fn remove(&mut self, key: &Key) -> Option<Object> {
        let hash = self.hasher.hash_one(key);
        let mut bucket = self.by_hash.remove(&hash)?;
        let removed = take(&mut bucket, key);
        if !bucket.is_empty() {
            self.by_hash.insert(hash, bucket);
        }

        if removed.is_some() {
            self.len -= 1;
        }
        removed
    }
}

fn has_key(object: &Object, key: &Key) -> bool {
    matches!(object, Object::Pod(pod) if pod.key == *key)
}

fn take(bucket: &mut Bucket, key: &Key) -> Option<Object> {
    let index = bucket.iter().position(|pod| has_key(pod, key))?;
    Some(bucket.swap_remove(index))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::hash::{BuildHasherDefault, Hasher};

    use super::*;
    use crate::model::{Meta, Pod, PodInfo, PodInterners};

    /// Has only four values, so that most keys collide.
    #[derive(Default)]
    struct CollidingHasher(u64);

    impl Hasher for CollidingHasher {
        fn write(&mut self, bytes: &[u8]) {
            self.0 += bytes.iter().copied().map(u64::from).sum::<u64>();
        }

        fn finish(&self) -> u64 {
            self.0 % 4
        }
    }

    #[test]
    fn pods_whose_hashes_collide_behave_as_in_a_plain_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pods = PodsByKey::<BuildHasherDefault<CollidingHasher>>::default();
        let mut expected = BTreeMap::new();

        for step in 0..1000 {
            let key = Key::new("default", &format!("pod-{}", random.u8(..20)));
            if random.bool() {
                let mut pod = Pod { metadata: Meta::named(&key.namespace, &key.name), ..Pod::default() };
                pod.metadata.labels.insert("step", step.to_string().into());
                let pod = Object::from(PodInfo::new(pod, &mut PodInterners::default()));
                assert_eq!(pods.insert(&key, pod.clone()), expected.insert(key, pod));
            } else {
                assert_eq!(pods.remove(&key), expected.remove(&key));
            }

            assert_eq!(pods.len(), expected.len());
            assert_eq!(pods.iter().count(), expected.len());
            assert!(expected.iter().all(|(key, pod)| pods.get(key) == Some(pod)));
        }
    }
}
