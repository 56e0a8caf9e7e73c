//! `landfall.v1.ScoredNode`, with its map as the list of entries that it is on the wire. The generated type allocates a
//! tree for each node and a string for each plugin, which costs about as much as scoring does.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Hash, prost::Message, Serialize, Deserialize)]
#[serde(into = "Json", from = "Json")]
pub struct ScoredNode {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(int32, tag = 2)]
    pub score: i32,
    #[prost(message, repeated, tag = 3)]
    pub plugins: Vec<PluginScore>,
}

#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub struct PluginScore {
    #[prost(bytes = "bytes", tag = 1)]
    pub name: Bytes,
    #[prost(int32, tag = 2)]
    pub score: i32,
}

impl ScoredNode {
    pub fn scores_by_plugin(&self) -> BTreeMap<String, i32> {
        self.plugins.iter().map(|it| (String::from_utf8_lossy(&it.name).into(), it.score)).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Json {
    name: String,
    score: i32,
    plugins: BTreeMap<String, i32>,
}

impl From<ScoredNode> for Json {
    fn from(node: ScoredNode) -> Self {
        Self { plugins: node.scores_by_plugin(), name: node.name, score: node.score }
    }
}

impl From<Json> for ScoredNode {
    fn from(Json { name, score, plugins }: Json) -> Self {
        let plugins = plugins.into_iter().map(|(name, score)| PluginScore { name: name.into(), score });
        Self { name, score, plugins: plugins.collect() }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use prost::Message;

    #[test]
    fn the_proto_has_no_field_that_is_missing_here() {
        let files = prost_types::FileDescriptorSet::decode(crate::proto::DESCRIPTORS).unwrap().file;
        let message = files.iter().flat_map(|file| &file.message_type).find(|it| it.name() == "ScoredNode").unwrap();
        let fields = message.field.iter().map(|field| (field.name(), field.number())).collect_vec();
        assert_eq!(fields, [("name", 1), ("score", 2), ("plugins", 3)]);
    }
}
