//! The serde helpers behind `api_structs!`.
//!
//! serde's derive writes a large function for each struct. Reading one manifest runs a dozen of them, each once, so
//! loading their code into the CPU's cache is most of the cost. These helpers let the structs share that code.

use std::{fmt, marker::PhantomData};

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, Visitor};

/// Tells serde which fields to leave out when it writes a struct.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The JSON keys of a struct's fields. As a seed, it reads a key as its position among them, or `None` if unknown.
pub struct FieldNames {
    pub names: &'static [&'static str],
    /// Whether an unknown key is an error.
    pub refuses_others: bool,
}

impl<'de> DeserializeSeed<'de> for &FieldNames {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Option<usize>, D::Error> {
        deserializer.deserialize_identifier(self)
    }
}

impl Visitor<'_> for &FieldNames {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a field's name")
    }

    #[inline(never)]
    fn visit_str<E: Error>(self, key: &str) -> Result<Option<usize>, E> {
        match self.names.iter().position(|name| *name == key) {
            None if self.refuses_others => Err(E::unknown_field(key, self.names)),
            position => Ok(position),
        }
    }
}

/// Reads the map's next value into `field`. A `null` gives the field its default.
#[inline(never)]
pub fn assign<'de, A: MapAccess<'de>, T: Deserialize<'de> + Default>(
    field: &mut T,
    map: &mut A,
) -> Result<(), A::Error> {
    *field = map.next_value::<Option<T>>()?.unwrap_or_default();
    Ok(())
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
