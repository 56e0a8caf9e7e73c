//! `landfall.v1.ScoredNode`, with its map as the list of entries that it is on the wire. The generated type allocates a
//! tree for each node and a string for each plugin, which costs about as much as scoring does.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, encode_varint, encoded_len_varint};
use prost::{DecodeError, Message};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Generated", from = "Generated")]
pub struct ScoredNode {
    pub name: SmolStr,
    pub score: i32,
    pub plugins: Vec<(SmolStr, i32)>,
}

/// What prost would generate. It does all the reading, and the JSON.
#[derive(Message, Serialize, Deserialize)]
struct Generated {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int32, tag = 2)]
    score: i32,
    #[prost(btree_map = "string, int32", tag = 3)]
    plugins: BTreeMap<String, i32>,
}

/// The keys of the fields on the wire. A map's entry has the first two as well.
const NAME: u8 = 1 << 3 | WireType::LengthDelimited as u8;
const SCORE: u8 = 2 << 3 | WireType::Varint as u8;
const PLUGINS: u8 = 3 << 3 | WireType::LengthDelimited as u8;

impl ScoredNode {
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

#[inline(always)]
fn put_field(key: u8, number: u64, into: &mut impl BufMut) {
    if number < 0x80 {
        into.put_slice(&[key, number as u8]);
    } else {
        into.put_u8(key);
        encode_varint(number, into);
    }
}

fn field_len(number: u64) -> usize {
    1 + encoded_len_varint(number)
}

#[inline(always)]
fn put_pair(name: &str, score: i32, into: &mut impl BufMut) {
    put_field(NAME, name.len() as u64, into);
    into.put_slice(name.as_bytes());
    put_field(SCORE, score as u64, into);
}

fn pair_len(name: &str, score: i32) -> usize {
    field_len(name.len() as u64) + name.len() + field_len(score as u64)
}

impl Message for ScoredNode {
    fn encode_raw(&self, into: &mut impl BufMut) {
        put_pair(&self.name, self.score, into);
        for (name, score) in &self.plugins {
            put_field(PLUGINS, pair_len(name, *score) as u64, into);
            put_pair(name, *score, into);
        }
    }

    fn encoded_len(&self) -> usize {
        let entries = self.plugins.iter().map(|(name, score)| pair_len(name, *score));
        pair_len(&self.name, self.score) + entries.map(|len| field_len(len as u64) + len).sum::<usize>()
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        from: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut node = Generated { name: self.name.to_string(), score: self.score, plugins: BTreeMap::new() };
        node.merge_field(tag, wire_type, from, context)?;
        let Self { name, score, plugins } = node.into();
        (self.name, self.score) = (name, score);
        self.plugins.extend(plugins);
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
        let mut pair = || ("é".repeat(random.usize(..100)).into(), random.i32(..) >> random.u32(..32));
        for count in (0..9).cycle().take(500) {
            let (name, score) = pair();
            let node = ScoredNode { name, score, plugins: (0..count).map(|_| pair()).collect() };
            let bytes = node.encode_to_vec();
            assert_eq!(bytes.len(), node.encoded_len());
            assert_eq!(ScoredNode::decode(&*bytes).unwrap(), node);
            assert_eq!(Generated::decode(&*bytes).unwrap().plugins, node.scores_by_plugin());
        }
    }

    #[test]
    fn the_proto_has_no_field_that_is_missing_here() {
        let files = prost_types::FileDescriptorSet::decode(crate::proto::DESCRIPTORS).unwrap().file;
        let message = files.iter().flat_map(|file| &file.message_type).find(|it| it.name() == "ScoredNode").unwrap();
        let fields = message.field.iter().map(|field| (field.name(), field.number())).collect_vec();
        assert_eq!(fields, [("name", 1), ("score", 2), ("plugins", 3)]);
    }
}
