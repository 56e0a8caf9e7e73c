//! The small map with string keys that holds labels, annotations and resource lists.

use serde::de::{DeserializeOwned, MapAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::codec::{FromMap, map_only};
use super::{Quantity, Text};

/// Up to this many entries, a scan is faster than a binary search: most keys differ in length, and need no closer look.
const MAX_SCANNED: usize = 16;

pub type Labels = Map<Text>;
pub type ResourceList = Map<Quantity>;

/// A few entries, sorted by key. A `BTreeMap` would take ten times the memory for the usual two or three.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Map<V>(Vec<(Text, V)>);

impl<V> Map<V> {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Sorts the entries by key. Of two entries with one key, the later wins.
    fn sorted(mut entries: Vec<(Text, V)>) -> Self {
        if !entries.is_sorted_by(|(key, _), (next_key, _)| key < next_key) {
            // The sort is stable and `dedup_by` keeps the first of equal keys, so the later entry has to come first.
            entries.reverse();
            entries.sort_by(|(key, _), (other_key, _)| key.cmp(other_key));
            entries.dedup_by(|(key, _), (other_key, _)| key == other_key);
        }
        Self(entries)
    }

    /// Where the key is, or else where it would be inserted.
    fn position(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(stored, _)| stored.as_str().cmp(key))
    }

    pub fn get(&self, key: &str) -> Option<&V> {
        if self.0.len() <= MAX_SCANNED {
            return self.0.iter().find(|(stored, _)| stored == key).map(|(_, value)| value);
        }
        self.position(key).ok().map(|position| self.value_at(position))
    }

    /// The value for `key`, which is first set to the default if it has none.
    pub fn or_default(&mut self, key: &str) -> &mut V
    where
        V: Default,
    {
        match self.position(key) {
            Ok(position) => self.value_at_mut(position),
            Err(_) => self.or_insert(key, V::default()),
        }
    }

    pub fn contains(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// The value for `key`, which is first set to `value` if it has none.
    pub fn or_insert(&mut self, key: &str, value: V) -> &mut V {
        match self.position(key) {
            Ok(position) => self.value_at_mut(position),
            Err(position) => {
                self.0.insert(position, (key.into(), value));
                self.value_at_mut(position)
            }
        }
    }

    pub fn insert(&mut self, key: &str, value: V) {
        match self.position(key) {
            Ok(position) => *self.value_at_mut(position) = value,
            Err(position) => self.0.insert(position, (key.into(), value)),
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<V> {
        let position = self.position(key).ok()?;
        let (_, value) = self.0.remove(position);
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &V)> + Clone {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &Text> + Clone {
        self.0.iter().map(|(key, _)| key)
    }

    /// The value at a position in the order of the keys.
    pub fn value_at(&self, position: usize) -> &V {
        let (_, value) = &self.0[position];
        value
    }

    fn value_at_mut(&mut self, position: usize) -> &mut V {
        let (_, value) = &mut self.0[position];
        value
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Copies the entries of `defaults` whose keys are missing here.
    pub fn fill_from(&mut self, defaults: &Self)
    where
        V: Clone,
    {
        for (key, value) in defaults.iter() {
            self.or_insert(key, value.clone());
        }
    }
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self::new()
    }
}

/// Sorts once, where inserting the entries one by one would move the map's tail for each.
impl<K: Into<Text>, V> Extend<(K, V)> for Map<V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        let mut all = std::mem::take(&mut self.0);
        all.extend(entries.into_iter().map(|(key, value)| (key.into(), value)));
        *self = Self::sorted(all);
    }
}

impl<K: Into<Text>, V> FromIterator<(K, V)> for Map<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self::sorted(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

impl<V: Serialize> Serialize for Map<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<V: DeserializeOwned + Default> FromMap for Map<V> {
    fn from_map<'de, A: MapAccess<'de>>(mut map: A) -> Result<Self, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Text, Option<V>>()? {
            entries.push((key, value.unwrap_or_default()));
        }
        Ok(Self::sorted(entries))
    }
}

impl<'de, V: DeserializeOwned + Default> Deserialize<'de> for Map<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        map_only(deserializer)
    }
}
