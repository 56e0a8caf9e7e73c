use std::sync::Arc;

use imbl::OrdMap;
use itertools::Either;

use super::pods_by_key::PodsByKey;
use super::{ClusterInfo, Key, Kind, Labels, Namespace, Object, Stored};

/// Every object of a cluster, by kind and key. A clone shares all of it.
#[derive(Clone, Default)]
pub struct Catalog {
    by_kind: [OrdMap<Key, Object>; Kind::ALL.len()],
    pods: PodsByKey,
}

/// Whether the absence of an object means that the cluster has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Supplied,
    /// The source has no object of the kind, and does not say whether it looked.
    Unknown,
    Denied,
}

impl Catalog {
    pub fn object(&self, kind: Kind, key: &Key) -> Option<&Object> {
        if kind == Kind::Pod { self.pods.get(key) } else { self.by_kind[kind as usize].get(key) }
    }

    /// In order of key, except for pods.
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

    pub fn insert(&mut self, key: Key, object: Object) -> Option<Object> {
        match object.kind() {
            Kind::Pod => self.pods.insert(&key, object),
            kind => self.by_kind[kind as usize].insert(key, object),
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) -> Option<Object> {
        if kind == Kind::Pod { self.pods.remove(key) } else { self.by_kind[kind as usize].remove(key) }
    }

    pub fn get<T: Stored>(&self, namespace: &str, name: &str) -> Option<&Arc<T>> {
        self.object(T::KIND, &Key::new(namespace, name)).and_then(T::within)
    }

    /// A cluster-wide object.
    pub fn named<T: Stored>(&self, name: &str) -> Option<&Arc<T>> {
        self.get("", name)
    }

    pub fn all<'a, T: Stored + 'a>(&'a self) -> impl Iterator<Item = &'a Arc<T>> {
        self.objects(T::KIND).filter_map(T::within)
    }

    pub fn in_namespace<'a, T: Stored + 'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a Arc<T>> {
        const { assert!(!matches!(T::KIND, Kind::Pod), "pods are not kept by namespace") };
        let from_first = self.by_kind[T::KIND as usize].range(Key::new(namespace, "")..);
        from_first.take_while(move |(key, _)| key.namespace == namespace).filter_map(|(_, object)| T::within(object))
    }

    pub fn namespace_labels(&self, namespace: &str) -> &Labels {
        static NONE: Labels = Labels::new();
        self.named::<Namespace>(namespace).map_or(&NONE, |namespace| &namespace.metadata.labels)
    }

    pub fn info(&self) -> Option<&Arc<ClusterInfo>> {
        self.by_kind[Kind::ClusterInfo as usize].get_min().and_then(|(_, info)| ClusterInfo::within(info))
    }

    pub fn coverage(&self, kind: Kind) -> Coverage {
        let name = kind.info().name;
        match self.info() {
            Some(info) if info.denied_kinds.iter().any(|denied| denied == name) => Coverage::Denied,
            Some(info) if info.supplied_kinds.iter().any(|supplied| supplied == name) => Coverage::Supplied,
            _ if self.count(kind) == 0 => Coverage::Unknown,
            _ => Coverage::Supplied,
        }
    }
}
