//! The serde helpers behind `api_structs!`, which make a struct read and write as a Kubernetes object does.

use std::{fmt, marker::PhantomData};

use serde::de::{Deserializer, MapAccess, Visitor};

/// Tells serde which fields to leave out when it writes a struct.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A type that is read from the entries of a JSON object.
pub trait FromMap: Default {
    fn from_map<'de, A: MapAccess<'de>>(map: A) -> Result<Self, A::Error>;
}

/// Reads a `T` from a JSON object and from nothing else. A derived struct would also accept a list, and fill its
/// fields by position.
pub fn map_only<'de, D: Deserializer<'de>, T: FromMap>(deserializer: D) -> Result<T, D::Error> {
    struct MapVisitor<T>(PhantomData<T>);

    impl<'de, T: FromMap> Visitor<'de> for MapVisitor<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map")
        }

        /// As in Go, `null` in a list is an empty entry.
        fn visit_unit<E>(self) -> Result<T, E> {
            Ok(T::default())
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            T::from_map(map)
        }
    }

    deserializer.deserialize_any(MapVisitor(PhantomData))
}
