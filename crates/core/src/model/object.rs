//! Cluster objects of any kind, and the events that change them.
//!
//! The `kinds!` macro here turns the table in `registry.rs` into the enums [`Kind`] and [`Object`].

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::kind_info::group_of;
use super::{ClusterInfo, Key, Kind, Meta, Object, Pod, PodInfo, Text};

/// A type that [`Object`] can hold.
pub trait Stored: Sized {
    const KIND: Kind;

    /// The object as this type, if it is of this kind.
    fn within(object: &Object) -> Option<&Arc<Self>>;
}

/// A type that begins with the usual `metadata`.
pub trait HasMeta {
    fn meta_mut(&mut self) -> &mut Meta;
}

/// Declares the kinds, from rows of the form `Variant(ModelType) = descriptor;`.
///
/// A model type has a `metadata` field and reads from the JSON of its descriptor's `api_version`. One that is marked
/// `without_metadata` brings its own `key` method instead, and `manifest::Decoder` builds it.
macro_rules! kinds {
    ($($kind:ident($model:ty $(, $marker:ident)?) = $descriptor:expr;)*) => {
        /// A kind of cluster object that Landfall reads.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($kind,)* }

        /// One cluster object. A clone shares it.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Object { $($kind(std::sync::Arc<$model>),)* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            /// The kind's descriptor.
            pub const fn info(self) -> KindInfo {
                match self { $(Self::$kind => const { $descriptor },)* }
            }

            /// Decodes the version that the model type follows. A kind that is `without_metadata` has none.
            pub fn decoder(self) -> Option<super::DecodeFn> {
                match self { $(Self::$kind => kinds!(@decoder $model $(, $marker)?),)* }
            }
        }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$kind(_) => Kind::$kind,)* }
            }

            pub fn key(&self) -> super::Key {
                match self { $(Self::$kind(body) => body.key(),)* }
            }
        }

        /// An object is written as Kubernetes JSON, which reads back to an equal object.
        impl serde::Serialize for Object {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Self::$kind(body) => super::object::WithType::new(Kind::$kind, body).serialize(serializer),)*
                }
            }
        }

        $(
            impl super::Stored for $model {
                const KIND: Kind = Kind::$kind;

                fn within(object: &Object) -> Option<&std::sync::Arc<Self>> {
                    if let Object::$kind(body) = object { Some(body) } else { None }
                }
            }

            impl From<$model> for Object {
                fn from(body: $model) -> Self {
                    Self::$kind(std::sync::Arc::new(body))
                }
            }

            kinds!(@metadata $model $(, $marker)?);
        )*
    };

    (@decoder $model:ty, without_metadata) => { None };
    (@decoder $model:ty) => { Some(super::kind_info::decode_as::<$model, $model>) };

    (@metadata $model:ty, without_metadata) => {};
    (@metadata $model:ty) => {
        impl super::HasMeta for $model {
            fn meta_mut(&mut self) -> &mut super::Meta {
                &mut self.metadata
            }
        }

        impl $model {
            pub fn key(&self) -> super::Key {
                self.metadata.key()
            }
        }
    };
}

/// An object's fields, led by its `apiVersion` and `kind`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WithType<'a, T> {
    api_version: &'static str,
    kind: &'static str,
    #[serde(flatten)]
    body: &'a T,
}

impl<'a, T> WithType<'a, T> {
    pub(super) fn new(kind: Kind, body: &'a T) -> Self {
        let info = kind.info();
        Self { api_version: info.api_version, kind: info.name, body }
    }
}

impl Pod {
    pub fn key(&self) -> Key {
        self.metadata.key()
    }
}

impl PodInfo {
    pub(super) fn key(&self) -> Key {
        self.key.clone()
    }
}

impl ClusterInfo {
    /// There is only one, so it has no name.
    pub(super) fn key(&self) -> Key {
        Key::default()
    }
}

impl Kind {
    /// The kinds that an API server has, which are all but Landfall's own `ClusterInfo`.
    pub fn watched() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|&kind| kind != Self::ClusterInfo)
    }

    /// The kind of this name in this API group. In another group the name is another kind, as Knative's Service is.
    pub fn in_group(group: &str, name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.info().name == name && kind.group() == group)
    }

    /// The kind of an object, if Landfall reads it at this version. An empty `api_version` is taken on trust, unless
    /// two groups have a kind of that name.
    pub fn of_object(api_version: &str, name: &str) -> Option<Self> {
        if api_version.is_empty() {
            return Self::ALL.iter().copied().find(|kind| kind.info().name == name && !kind.needs_group());
        }

        let kind = Self::in_group(group_of(api_version), name)?;
        kind.info().api_versions().any(|readable| readable == api_version).then_some(kind)
    }

    /// The API group, which is empty for the core group.
    pub fn group(self) -> &'static str {
        self.info().group()
    }

    /// Whether the bare name could mean another kind. A kind of the first schema always owns its bare name, since
    /// followers of that schema know no groups.
    fn needs_group(self) -> bool {
        let shares_name = |other: &Self| *other != self && other.info().name == self.info().name;
        !self.is_in_first_schema() && Self::ALL.iter().any(shares_name)
    }

    /// A name that no other kind has: the bare one, or else with its group, as in `Workload.kueue.x-k8s.io`.
    pub fn unique_name(self) -> Text {
        let name = self.info().name;
        if self.needs_group() { smol_str::format_smolstr!("{name}.{}", self.group()) } else { Text::new_static(name) }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.unique_name())
    }
}

/// One change to a cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// Adds the object, or replaces the one of the same kind and key.
    Apply(Object),
    Delete(Kind, Key),
}

impl Event {
    pub fn apply(object: impl Into<Object>) -> Self {
        Self::Apply(object.into())
    }

    /// The kind and key of the object that changes.
    pub fn subject(&self) -> (Kind, Key) {
        match self {
            Self::Apply(object) => (object.kind(), object.key()),
            Self::Delete(kind, key) => (*kind, key.clone()),
        }
    }
}
