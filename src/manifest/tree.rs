//! A parsed document. Building `serde_json::Value`, which allocates every string and hashes every key, would cost a
//! call more than its decision does.

use std::{fmt, ops};

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::{Error, Number, Value};

use crate::model::Text;

/// Up to here, looking at the earlier keys is the cheapest way to find a repeated one.
const MOST_SCANNED: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Tree {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    Text(Text),
    List(Vec<Tree>),
    /// As written, except that a repeated key has its first place and its last value.
    Map(Vec<(Text, Tree)>),
}

impl Tree {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Empty for anything but a list.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// Empty for anything but a map.
    pub fn fields(&self) -> &[(Text, Self)] {
        if let Self::Map(fields) = self { fields } else { &[] }
    }

    /// For editing, and for writing out.
    pub fn to_value(&self) -> Value {
        serde_json::to_value(self).expect("a tree's keys are strings")
    }
}

impl From<Value> for Tree {
    fn from(value: Value) -> Self {
        Self::deserialize(value).expect("any JSON value is a tree")
    }
}

/// `Null` for a field that is not there.
impl ops::Index<&str> for Tree {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        self.fields().iter().find(|(held, _)| held == key).map_or(&Self::Null, |(_, value)| value)
    }
}

impl PartialEq<&str> for Tree {
    fn eq(&self, text: &&str) -> bool {
        self.as_str() == Some(text)
    }
}

impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(it) => it.serialize(serializer),
            Self::Number(it) => it.serialize(serializer),
            Self::Text(it) => it.serialize(serializer),
            Self::List(it) => it.serialize(serializer),
            Self::Map(fields) => serializer.collect_map(fields.iter().map(|(key, value)| (key, value))),
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Builder)
    }
}

struct Builder;

impl<'de> Visitor<'de> for Builder {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_none<E>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_bool<E>(self, it: bool) -> Result<Tree, E> {
        Ok(Tree::Bool(it))
    }

    fn visit_i64<E>(self, it: i64) -> Result<Tree, E> {
        Ok(Tree::Number(it.into()))
    }

    fn visit_u64<E>(self, it: u64) -> Result<Tree, E> {
        Ok(Tree::Number(it.into()))
    }

    fn visit_f64<E>(self, it: f64) -> Result<Tree, E> {
        Ok(Number::from_f64(it).map_or(Tree::Null, Tree::Number))
    }

    fn visit_str<E>(self, it: &str) -> Result<Tree, E> {
        Ok(Tree::Text(it.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Tree, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(Tree::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let (mut fields, mut may_repeat) = (Vec::<(Text, Tree)>::new(), false);
        while let Some((key, value)) = map.next_entry()? {
            may_repeat = may_repeat || fields.len() > MOST_SCANNED || fields.iter().any(|(held, _)| *held == key);
            fields.push((key, value));
        }
        Ok(Tree::Map(if may_repeat {
            indexmap::IndexMap::<_, _>::from_iter(fields).into_iter().collect()
        } else {
            fields
        }))
    }
}

/// With serde_json's errors, so that a message is the same whichever way an object was read.
impl<'de> Deserializer<'de> for &'de Tree {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Tree::Null => visitor.visit_unit(),
            Tree::Bool(it) => visitor.visit_bool(*it),
            Tree::Number(it) => it.deserialize_any(visitor),
            Tree::Text(it) => visitor.visit_borrowed_str(it),
            Tree::List(items) => visitor.visit_seq(SeqDeserializer::new(items.iter())),
            Tree::Map(fields) => {
                visitor.visit_map(MapDeserializer::new(fields.iter().map(|it| (it.0.as_str(), &it.1))))
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    /// Kubernetes' enums are all strings.
    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_enum(de::value::StrDeserializer::new(&Text::deserialize(self)?))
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

impl<'de> IntoDeserializer<'de, Error> for &'de Tree {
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
        let long: String = (0..100).map(|at| format!(r#""k{}": {at}, "#, at % 40)).collect();
        for text in [r#"{"b": 1, "a": [null, true, -2, 0.5, "\n", {}], "b": 2}"#, &format!(r#"{{{long} "z": []}}"#)] {
            let (tree, value) = (serde_json::from_str::<Tree>(text).unwrap(), text.parse::<Value>().unwrap());
            assert_eq!(serde_json::to_string(&tree).unwrap(), value.to_string());
            assert_eq!(Value::deserialize(&tree).unwrap(), value);
        }
    }
}
