//! An object's metadata, and the key that names it.

use std::fmt;
use std::sync::LazyLock;

use jiff::Timestamp;
use serde::de::{IgnoredAny, MapAccess};
use serde::{Deserialize, Deserializer, Serialize};

use super::codec::{FromMap, map_only};
use super::{KeptMetadata, Kind, Labels, Map, Text, names};

api_structs! {
    /// Kubernetes' `ObjectMeta`. A kind's descriptor says which parts of it are kept.
    pub struct Meta {
        pub name: Text,
        pub generate_name: Text,
        pub namespace: Text,
        pub uid: Text,
        pub labels: Labels,
        pub annotations: Annotations,
        pub owner_references: Vec<OwnerReference>,
        pub creation_timestamp: Option<Timestamp>,
        pub deletion_timestamp: Option<Timestamp>,
    }

    pub struct OwnerReference {
        pub api_version: Text,
        pub kind: Text,
        pub name: Text,
        pub controller: bool,
    }
}

impl Meta {
    pub fn named(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), ..Self::default() }
    }

    pub fn key(&self) -> Key {
        Key { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn annotation(&self, key: &str) -> Option<&Text> {
        self.annotations.get(key)
    }

    pub fn annotate(&mut self, key: &str, value: Text) {
        self.annotations.0.insert(key, value);
    }

    /// One of Kueue's annotations of a pod set, by the end of its key.
    pub fn kueue_annotation(&self, name: &str) -> Option<&Text> {
        let has_name = |key: &Text| key.strip_prefix(names::KUEUE_POD_SET) == Some(name);
        self.annotations.iter().find(|(key, _)| has_name(key)).map(|(_, value)| value)
    }
}

/// Holds only the annotations that some kind's descriptor names. The others can be large, and can hold secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Annotations(Map<Text>);

impl Annotations {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&Text> {
        self.0.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.iter()
    }

    /// Adds the entries of `other`, in place of any that have their keys.
    pub fn merge(&mut self, other: &Self) {
        self.0.extend(other.iter().map(|(key, value)| (key.clone(), value.clone())));
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        if !self.0.keys().all(|key| is_kept(key)) {
            let kept = self.iter().filter(|(key, _)| is_kept(key));
            self.0 = kept.map(|(key, value)| (key.clone(), value.clone())).collect();
        }
    }
}

/// Metadata is parsed before its kind is known, so parsing keeps what any kind would.
fn is_kept_by_any_kind(key: &str) -> bool {
    static WITH_ANNOTATIONS: LazyLock<Vec<KeptMetadata>> = LazyLock::new(|| {
        let of_each_kind = Kind::ALL.iter().map(|kind| kind.info().metadata);
        of_each_kind.filter(KeptMetadata::keeps_any_annotations).collect()
    });

    WITH_ANNOTATIONS.iter().any(|kept| kept.keeps_annotation(key))
}

impl FromMap for Annotations {
    fn from_map<'de, A: MapAccess<'de>>(mut map: A) -> Result<Self, A::Error> {
        let mut kept = Vec::new();
        while let Some(key) = map.next_key::<Text>()? {
            if is_kept_by_any_kind(&key) {
                kept.push((key, map.next_value()?));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Self(kept.into_iter().collect()))
    }
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        map_only(deserializer)
    }
}

/// Names an object within its kind. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Text,
    pub name: Text,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// `None` if that is beyond the last time that Kubernetes can write.
pub fn seconds_after(time: Timestamp, seconds: i64) -> Option<Timestamp> {
    time.checked_add(jiff::SignedDuration::from_secs(seconds)).ok()
}
