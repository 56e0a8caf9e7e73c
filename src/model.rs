//! Plain values: the part of each Kubernetes object that placement reads, under Kubernetes' own field names.

/// Declares structs that read and write as Kubernetes objects do: camelCase names, every field optional,
/// `null` the same as absent, and a list never taken for a map.
macro_rules! api_structs {
    ($($(#[$meta:meta])* pub struct $name:ident { $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(remote = "Self", rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name {$(
            $(#[$field_meta])*
            #[serde(default, deserialize_with = "crate::model::codec::null_as_default")]
            #[serde(skip_serializing_if = "crate::model::codec::is_default")]
            pub $field: $type,
        )*}

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }

        impl crate::model::codec::FromMap for $name {
            fn from_map<'de, A: serde::de::MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
                Self::deserialize(serde::de::value::MapAccessDeserializer::new(map))
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                crate::model::codec::map_only(deserializer)
            }
        }
    )*};
}

/// Declares enums that Kubernetes writes as their variants' names.
macro_rules! api_enums {
    ($($(#[$meta:meta])* pub enum $name:ident $body:tt)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name $body

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )*};
}

pub(crate) use api_structs;

mod affinity;
mod audience;
mod catalog;
pub mod codec;
mod device;
mod map;
mod meta;
pub mod names;
mod node;
mod node_group;
mod object;
mod pod;
mod pods_by_key;
mod policy;
mod pool;
mod profile;
mod quantity;
mod requests;
mod resident;
mod selector;
mod storage;
mod taint;
mod version;
mod warning;
mod whole;

pub use self::{
    affinity::*, audience::*, catalog::*, device::*, map::*, meta::*, node::*, node_group::*, object::*, pod::*,
    policy::*, pool::*, profile::*, quantity::*, requests::*, resident::*, selector::*, storage::*, taint::*,
    version::*, warning::*, whole::*,
};

/// A string that is cheap to clone, and needs no allocation when short.
pub type Text = smol_str::SmolStr;
