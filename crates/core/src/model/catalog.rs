//! Every object of a cluster, by kind and key, and how far the source vouches for each kind.

use std::sync::Arc;

use imbl::OrdMap;
use itertools::Either;

use super::pods_by_key::PodsByKey;
use super::{ClusterInfo, Coverage, Key, Kind, KindState, Labels, Namespace, Object, Schema, Stored, names};

const KIND_COUNT: usize = Kind::ALL.len();

/// Every object of a cluster. A clone shares all of it.
#[derive(Clone)]
pub struct Catalog {
    /// The entry for pods is empty, since they are in `pods`.
    by_kind: [OrdMap<Key, Object>; KIND_COUNT],
    pods: PodsByKey,
    /// What the `ClusterInfo` says of each kind, kept apart so that a decision compares no names.
    reported_states: [KindState; KIND_COUNT],
}

impl Default for Catalog {
    fn default() -> Self {
        Self {
            by_kind: std::array::from_fn(|_| OrdMap::new()),
            pods: PodsByKey::default(),
            reported_states: [KindState::Unknown; KIND_COUNT],
        }
    }
}

impl Catalog {
    pub fn object(&self, kind: Kind, key: &Key) -> Option<&Object> {
        if kind == Kind::Pod { self.pods.get(key) } else { self.by_kind[kind as usize].get(key) }
    }

    /// The objects of one kind, in order of key. Pods are in no useful order.
    pub fn objects(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        if kind == Kind::Pod {
            Either::Left(self.pods.iter())
        } else {
            Either::Right(self.by_kind[kind as usize].values())
        }
    }

    pub fn count(&self, kind: Kind) -> usize {
        if kind == Kind::Pod { self.pods.len() } else { self.by_kind[kind as usize].len() }
    }

    /// Returns the object that this one replaces.
    pub fn insert(&mut self, key: Key, object: Object) -> Option<Object> {
        if let Object::ClusterInfo(info) = &object {
            self.reported_states = std::array::from_fn(|index| info.state(Kind::ALL[index]));
        }

        match object.kind() {
            Kind::Pod => self.pods.insert(&key, object),
            kind => self.by_kind[kind as usize].insert(key, object),
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) -> Option<Object> {
        if kind == Kind::Pod {
            return self.pods.remove(key);
        }

        let removed = self.by_kind[kind as usize].remove(key)?;
        if kind == Kind::ClusterInfo {
            self.reported_states = [KindState::Unknown; KIND_COUNT];
        }
        Some(removed)
    }

    pub fn get<T: Stored>(&self, namespace: &str, name: &str) -> Option<&Arc<T>> {
        self.object(T::KIND, &Key::new(namespace, name)).and_then(T::within)
    }

    /// Finds a cluster-scoped object.
    pub fn named<T: Stored>(&self, name: &str) -> Option<&Arc<T>> {
        self.get("", name)
    }

    pub fn all<'a, T: Stored + 'a>(&'a self) -> impl Iterator<Item = &'a Arc<T>> {
        self.objects(T::KIND).filter_map(T::within)
    }

    pub fn in_namespace<'a, T: Stored + 'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a Arc<T>> {
        const { assert!(!matches!(T::KIND, Kind::Pod), "pods are not kept by namespace") };

        self.objects_in(T::KIND, namespace).filter_map(T::within)
    }

    /// The objects of a kind other than Pod in one namespace.
    pub fn objects_in(&self, kind: Kind, namespace: &str) -> impl Iterator<Item = &Object> {
        let from_first = self.by_kind[kind as usize].range(Key::new(namespace, "")..);
        from_first.take_while(move |(key, _)| key.namespace == namespace).map(|(_, object)| object)
    }

    /// A namespace that does not exist has no labels.
    pub fn namespace_labels(&self, namespace: &str) -> &Labels {
        static NONE: Labels = Labels::new();
        self.named::<Namespace>(namespace).map_or(&NONE, |namespace| &namespace.metadata.labels)
    }

    /// What the source says about itself, if anything.
    pub fn info(&self) -> Option<&Arc<ClusterInfo>> {
        let (_key, object) = self.by_kind[Kind::ClusterInfo as usize].get_min()?;
        ClusterInfo::within(object)
    }

    /// Which fields the objects still have. A source with no `ClusterInfo` is not Landfall, and gives whole objects.
    pub fn schema(&self) -> Schema {
        self.info().map_or(Schema::CURRENT, |info| info.schema)
    }

    /// The UID of the namespace kube-system, or empty if the source does not know it.
    pub fn cluster_id(&self) -> &str {
        match self.info() {
            Some(info) if !info.cluster_id.is_empty() => &info.cluster_id,
            _ => self.named::<Namespace>(names::SYSTEM_NAMESPACE).map_or("", |namespace| &namespace.metadata.uid),
        }
    }

    /// How the source fared with a kind. One that says nothing of it, but has some objects, is taken to have all.
    pub fn state(&self, kind: Kind) -> KindState {
        match self.reported_states[kind as usize] {
            KindState::Unknown if self.count(kind) > 0 => KindState::Supplied,
            state => state,
        }
    }

    pub fn coverage(&self, kind: Kind) -> Coverage {
        self.state(kind).coverage()
    }
}
