use std::fmt;

use jiff::Timestamp;
use serde::de::{IgnoredAny, MapAccess};
use serde::{Deserialize, Deserializer, Serialize};

use super::codec::{FromMap, map_only};
use super::{Labels, Map, Text, names};

api_structs! {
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
        self.annotations.0.get(key)
    }

    pub fn annotate(&mut self, key: &str, value: Text) {
        self.annotations.0.insert(key, value);
    }

    /// One of Kueue's annotations of a pod set, by the end of its key.
    pub fn kueue_annotation(&self, name: &str) -> Option<&Text> {
        let mut all = self.annotations.iter();
        all.find_map(|(key, value)| (key.strip_prefix(names::KUEUE_POD_SET)? == name).then_some(value))
    }
}

/// Only the annotations that placement reads. The others can be large, and can hold secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Annotations(Map<Text>);

impl Annotations {
    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.iter()
    }
}

impl FromMap for Annotations {
    fn from_map<'de, A: MapAccess<'de>>(mut map: A) -> Result<Self, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = map.next_key::<Text>()? {
            if names::READ_ANNOTATIONS.contains(&key.as_str()) || key.starts_with(names::KUEUE_POD_SET) {
                kept.insert(&key, map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Self(kept))
    }
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        map_only(deserializer)
    }
}

/// Names an object within its kind. The namespace is empty for a cluster-wide one.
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
