//! A parsed JSON document that lives in an arena and borrows its strings from its text.
//!
//! It stands in for `serde_json::Value`, which allocates every string and hashes every key. Building one of those would
//! cost a small call more than its decision does.

use std::{fmt, ops};

use bumpalo::{Bump, collections::Vec};
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::{Error, Number, Value};

/// In a map of up to this many keys, looking at the earlier ones is the cheapest way to find a repeated one.
const MAX_SCANNED: usize = 32;
/// The room that a new list or map starts with.
const USUAL_LENGTH: usize = 4;

/// A JSON value.
#[derive(Debug, PartialEq)]
pub enum Tree<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a str),
    List(&'a [Tree<'a>]),
    /// The entries in the order in which they were written, except that a repeated key has its first place and its
    /// last value.
    Map(&'a [(&'a str, Tree<'a>)]),
}

impl<'a> Tree<'a> {
    pub fn of_json(json: &'a str, arena: &'a Bump) -> Result<Self, Error> {
        let mut parser = serde_json::Deserializer::from_str(json);
        let tree = Builder { arena }.deserialize(&mut parser)?;
        parser.end().map(|()| tree)
    }

    pub fn of_value(value: &'a Value, arena: &'a Bump) -> Self {
        Builder { arena }.deserialize(value).expect("any JSON value is a tree")
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    pub fn as_str(&self) -> Option<&'a str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The items of a list. Any other value has none.
    pub fn items(&self) -> &'a [Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// The entries of a map. Any other value has none.
    pub fn fields(&self) -> &'a [(&'a str, Self)] {
        if let Self::Map(fields) = self { fields } else { &[] }
    }

    /// A copy that can be edited and written out.
    pub fn to_value(&self) -> Value {
        serde_json::to_value(self).expect("a tree's keys are strings")
    }
}

/// Looks up a field, and gives `Null` for one that is not there.
impl ops::Index<&str> for Tree<'_> {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        self.fields().iter().find(|(name, _)| *name == key).map_or(&Self::Null, |(_, value)| value)
    }
}

impl PartialEq<&str> for Tree<'_> {
    fn eq(&self, text: &&str) -> bool {
        self.as_str() == Some(text)
    }
}

impl Serialize for Tree<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => flag.serialize(serializer),
            Self::Number(number) => number.serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Map(fields) => serializer.collect_map(fields.iter().map(|(key, value)| (key, value))),
        }
    }
}

/// Builds a tree in the arena from whatever a deserializer gives it.
#[derive(Clone, Copy)]
struct Builder<'a> {
    arena: &'a Bump,
}

impl<'a> DeserializeSeed<'a> for Builder<'a> {
    type Value = Tree<'a>;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<Tree<'a>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Builder<'a> {
    type Value = Tree<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Tree::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(Tree::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Tree::Number(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Tree::Number(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        Ok(Number::from_f64(number).map_or(Tree::Null, Tree::Number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Self::Value, E> {
        Ok(Tree::Text(text))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Tree::Text(self.arena.alloc_str(text)))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::with_capacity_in(USUAL_LENGTH, self.arena);
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Tree::List(items.into_bump_slice()))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::with_capacity_in(USUAL_LENGTH, self.arena);
        let mut may_repeat = false;
        while let Some(key) = map.next_key_seed(self)? {
            let key = key.as_str().ok_or_else(|| de::Error::custom("a key must be a string"))?;
            may_repeat = may_repeat || fields.len() > MAX_SCANNED || fields.iter().any(|(earlier, _)| *earlier == key);
            fields.push((key, map.next_value_seed(self)?));
        }

        if may_repeat {
            fields = Vec::from_iter_in(indexmap::IndexMap::<_, _>::from_iter(fields), self.arena);
        }
        Ok(Tree::Map(fields.into_bump_slice()))
    }
}

/// Reads typed values from a tree. The errors are serde_json's, so that a message is the same whichever way an object
/// was read.
impl<'de> Deserializer<'de> for &'de Tree<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Tree::Null => visitor.visit_unit(),
            Tree::Bool(flag) => visitor.visit_bool(*flag),
            Tree::Number(number) => number.deserialize_any(visitor),
            Tree::Text(text) => visitor.visit_borrowed_str(text),
            Tree::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter())),
            Tree::Map(fields) => {
                visitor.visit_map(MapDeserializer::new(fields.iter().map(|(key, value)| (*key, value))))
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    /// Kubernetes' enums are all strings.
    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_enum(de::value::StrDeserializer::new(<&str>::deserialize(self)?))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct identifier
    }
}

impl<'de> IntoDeserializer<'de, Error> for &'de Tree<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_holds_what_a_json_value_does_repeated_keys_included() {
        let long: String = (0..100).map(|index| format!(r#""k{}": {index}, "#, index % 40)).collect();
        for text in [r#"{"b": 1, "a": [null, true, -2, 0.5, "\n", {}], "b": 2}"#, &format!(r#"{{{long} "z": []}}"#)] {
            let arena = Bump::new();
            let tree = Tree::of_json(text, &arena).unwrap();
            let value: Value = text.parse().unwrap();
            assert_eq!(tree, Tree::of_value(&value, &arena));
            assert_eq!(serde_json::to_string(&tree).unwrap(), value.to_string());
            assert_eq!(Value::deserialize(&tree).unwrap(), value);
        }
    }
}
