//! The message `landfall.v1.ScoredNode`, written by hand so that a Score response is cheap to build and encode.
//!
//! The type that prost generates allocates a map for each node and a string for each plugin. This one keeps the map
//! as the list of entries that it is on the wire. `docs/performance.md` has what that gains.
//!
//! A field that is added to the proto must be added here too. A test fails until it is.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, encode_varint, encoded_len_varint};
use prost::{DecodeError, Message};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// A node with its total score.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Generated", from = "Generated")]
pub struct ScoredNode {
    pub name: SmolStr,
    pub score: i32,
    /// Each plugin's name, with its weighted score.
    pub plugins: Vec<(SmolStr, i32)>,
}

/// The type that prost would generate. Decoding and JSON go through it, since their speed does not matter.
#[derive(Message, Serialize, Deserialize)]
struct Generated {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int32, tag = 2)]
    score: i32,
    #[prost(btree_map = "string, int32", tag = 3)]
    plugins: BTreeMap<String, i32>,
}

/// A field starts with a key, which holds its number and its wire type. An entry of the map is itself a message with
/// a string as field 1 and a number as field 2, so it has the same first two keys.
const NAME_KEY: u8 = 1 << 3 | WireType::LengthDelimited as u8;
const SCORE_KEY: u8 = 2 << 3 | WireType::Varint as u8;
const PLUGINS_KEY: u8 = 3 << 3 | WireType::LengthDelimited as u8;

/// A varint below this takes one byte, which is the number itself.
const ONE_BYTE_LIMIT: u64 = 0x80;

impl ScoredNode {
    /// The scores as the map that the proto declares.
    pub fn scores_by_plugin(&self) -> BTreeMap<String, i32> {
        self.plugins.iter().map(|(name, score)| (name.to_string(), *score)).collect()
    }
}

impl From<ScoredNode> for Generated {
    fn from(node: ScoredNode) -> Self {
        Self { plugins: node.scores_by_plugin(), name: node.name.into(), score: node.score }
    }
}

impl From<Generated> for ScoredNode {
    fn from(Generated { name, score, plugins }: Generated) -> Self {
        let plugins = plugins.into_iter().map(|(name, score)| (name.into(), score)).collect();
        Self { name: name.into(), score, plugins }
    }
}

/// Writes a field's key and the varint after it, which is the field's value or the length of its content.
#[inline(always)]
fn put_key_and_varint(key: u8, varint: u64, buffer: &mut impl BufMut) {
    if varint < ONE_BYTE_LIMIT {
        buffer.put_slice(&[key, varint as u8]);
    } else {
        buffer.put_u8(key);
        encode_varint(varint, buffer);
    }
}

fn key_and_varint_len(varint: u64) -> usize {
    if varint < ONE_BYTE_LIMIT { 2 } else { 1 + encoded_len_varint(varint) }
}

/// Writes fields 1 and 2, of the node or of an entry of its map.
#[inline(always)]
fn put_name_and_score(name: &str, score: i32, buffer: &mut impl BufMut) {
    put_key_and_varint(NAME_KEY, name.len() as u64, buffer);
    buffer.put_slice(name.as_bytes());
    put_key_and_varint(SCORE_KEY, score as u64, buffer);
}

fn name_and_score_len(name: &str, score: i32) -> usize {
    key_and_varint_len(name.len() as u64) + name.len() + key_and_varint_len(score as u64)
}

impl Message for ScoredNode {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        put_name_and_score(&self.name, self.score, buffer);
        for (plugin, score) in &self.plugins {
            put_key_and_varint(PLUGINS_KEY, name_and_score_len(plugin, *score) as u64, buffer);
            put_name_and_score(plugin, *score, buffer);
        }
    }

    fn encoded_len(&self) -> usize {
        let mut total = name_and_score_len(&self.name, self.score);
        for (plugin, score) in &self.plugins {
            let entry_len = name_and_score_len(plugin, *score);
            total += key_and_varint_len(entry_len as u64) + entry_len;
        }
        total
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut generated = Generated { name: self.name.to_string(), score: self.score, plugins: BTreeMap::new() };
        generated.merge_field(tag, wire_type, buffer, context)?;

        let merged = Self::from(generated);
        self.name = merged.name;
        self.score = merged.score;
        self.plugins.extend(merged.plugins);
        Ok(())
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn what_is_written_reads_back_whatever_the_lengths_and_signs() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut name_and_score = || {
            let name = SmolStr::from("é".repeat(random.usize(..100)));
            let score = random.i32(..) >> random.u32(..32);
            (name, score)
        };
        for count in (0..9).cycle().take(500) {
            let (name, score) = name_and_score();
            let node = ScoredNode { name, score, plugins: (0..count).map(|_| name_and_score()).collect() };
            let bytes = node.encode_to_vec();
            assert_eq!(bytes.len(), node.encoded_len());
            assert_eq!(ScoredNode::decode(&*bytes).unwrap(), node);
            assert_eq!(Generated::decode(&*bytes).unwrap().plugins, node.scores_by_plugin());
        }
    }

    #[test]
    fn the_proto_has_no_field_that_is_missing_here() {
        let files = prost_types::FileDescriptorSet::decode(crate::proto::DESCRIPTORS).unwrap().file;
        let mut messages = files.iter().flat_map(|file| &file.message_type);
        let message = messages.find(|message| message.name() == "ScoredNode").unwrap();
        let fields = message.field.iter().map(|field| (field.name(), field.number())).collect_vec();
        assert_eq!(fields, [("name", 1), ("score", 2), ("plugins", 3)]);
    }
}
