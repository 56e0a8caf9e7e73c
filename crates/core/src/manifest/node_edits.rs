//! Changes to nodes, in the words of `kubectl apply`, `kubectl taint` and `kubectl label`.

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::workload::unpack_lists;
use super::{Decoder, Invalid, text};
use crate::model::{Effect, Event, Kind, Node, Object, Taint, Text, names};

pub enum NodeEdit {
    AddTaint(Taint),
    /// With `Effect::Any`, every taint of the key.
    RemoveTaint(Text, Effect),
    SetLabel(Text, Text),
    RemoveLabel(Text),
    Cordon(bool),
}

fn key_and_value(text: &str) -> Option<(Text, Option<Text>)> {
    let (key, value) = text.split_once('=').map_or((text, None), |(key, value)| (key, Some(value)));
    (names::is_qualified_name(key) && value.is_none_or(names::is_label_value))
        .then(|| (key.into(), value.map(Into::into)))
}

impl NodeEdit {
    pub fn taint(text: &str) -> Result<Self, String> {
        let (spec, removes) = text.strip_suffix('-').map_or((text, false), |spec| (spec, true));
        let (pair, effect) = spec.split_once(':').unwrap_or((spec, ""));
        match (key_and_value(pair), Effect::deserialize(StrDeserializer::<Error>::new(effect))) {
            (Some((key, _)), Ok(effect)) if removes => Ok(Self::RemoveTaint(key, effect)),
            (Some((key, value)), Ok(effect)) if effect != Effect::Any => {
                Ok(Self::AddTaint(Taint { key, value: value.unwrap_or_default(), effect }))
            }
            _ => Err(format!(
                "{text:?} is not KEY[=VALUE]:EFFECT, with NoSchedule, PreferNoSchedule or NoExecute, or KEY[:EFFECT]- to remove"
            )),
        }
    }

    pub fn label(text: &str) -> Result<Self, String> {
        match (key_and_value(text), text.strip_suffix('-').and_then(key_and_value)) {
            (Some((key, Some(value))), _) => Ok(Self::SetLabel(key, value)),
            (_, Some((key, None))) => Ok(Self::RemoveLabel(key)),
            _ => Err(format!("{text:?} is not KEY=VALUE, or KEY- to remove")),
        }
    }

    /// Removing what is not there is an error, since it is most likely a typing mistake.
    pub fn apply(&self, node: &mut Node) -> Result<(), String> {
        let taints = &mut node.spec.taints;
        match self {
            Self::AddTaint(taint) => {
                taints.retain(|it| (&it.key, it.effect) != (&taint.key, taint.effect));
                taints.push(taint.clone());
            }
            Self::RemoveTaint(key, effect) => {
                if taints.extract_if(.., |it| it.key == *key && [Effect::Any, it.effect].contains(effect)).count() == 0
                {
                    return Err(format!("{} has no such taint {key}", node.name()));
                }
            }
            Self::SetLabel(key, value) => node.metadata.labels.insert(key, value.clone()),
            Self::RemoveLabel(key) => {
                node.metadata.labels.remove(key).ok_or_else(|| format!("{} has no label {key}", node.name()))?;
            }
            Self::Cordon(is_cordoned) => node.set_cordon(*is_cordoned),
        }
        Ok(())
    }
}

pub fn read_nodes(manifest: &str) -> Result<Vec<Node>, Invalid> {
    let (mut decoder, mut nodes) = (Decoder::default(), Vec::new());
    for document in unpack_lists(text::documents(manifest)?).iter().filter(|document| document["kind"] == "Node") {
        if let Event::Apply(Object::Node(node)) = decoder.decode(Kind::Node, &document.to_string())? {
            nodes.push(std::sync::Arc::unwrap_or_clone(node));
        }
    }
    if nodes.is_empty() { Err(Invalid::new("", "the text holds no Node")) } else { Ok(nodes) }
}
