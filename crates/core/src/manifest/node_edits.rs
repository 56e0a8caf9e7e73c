//! Changes to nodes for a what-if question, in the syntax of `kubectl apply`, `kubectl taint` and `kubectl label`.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

use super::{Decoder, Invalid, text};
use crate::budget::Budget;
use crate::model::{Effect, Event, Kind, Node, Object, Taint, Text, names};

/// One change to a node that exists.
pub enum NodeEdit {
    /// Adds the taint, in place of any that has its key and effect.
    AddTaint(Taint),
    /// Removes the taint of this key and effect. With `Effect::Any`, it removes every taint of the key.
    RemoveTaint(Text, Effect),
    /// Sets the label of this key to this value.
    SetLabel(Text, Text),
    RemoveLabel(Text),
    /// Cordons the node with `true`, and uncordons it with `false`.
    Cordon(bool),
}

impl NodeEdit {
    /// Reads an argument of `kubectl taint`.
    pub fn taint(text: &str) -> Result<Self, String> {
        let edit = match text.strip_suffix('-') {
            Some(removed) => parse_taint(removed).map(|taint| Self::RemoveTaint(taint.key, taint.effect)),
            None => parse_taint(text).filter(|taint| taint.effect != Effect::Any).map(Self::AddTaint),
        };
        edit.ok_or_else(|| {
            format!(
                "{text:?} is not KEY[=VALUE]:EFFECT, with NoSchedule, PreferNoSchedule or NoExecute, or KEY[:EFFECT]- \
                 to remove"
            )
        })
    }

    /// Reads an argument of `kubectl label`.
    pub fn label(text: &str) -> Result<Self, String> {
        if let Some((key, value)) = text.split_once('=')
            && names::is_qualified_name(key)
            && names::is_label_value(value)
        {
            return Ok(Self::SetLabel(key.into(), value.into()));
        }
        if let Some(key) = text.strip_suffix('-')
            && names::is_qualified_name(key)
        {
            return Ok(Self::RemoveLabel(key.into()));
        }
        Err(format!("{text:?} is not KEY=VALUE, or KEY- to remove"))
    }

    /// Changes the node. Removing what is not there is an error, since it is most likely a typing mistake.
    pub fn apply(&self, node: &mut Node) -> Result<(), String> {
        let taints = &mut node.spec.taints;
        match self {
            Self::AddTaint(new) => {
                taints.retain(|taint| taint.key != new.key || taint.effect != new.effect);
                taints.push(new.clone());
            }
            Self::RemoveTaint(key, effect) => {
                let is_meant = |taint: &Taint| taint.key == *key && (*effect == Effect::Any || *effect == taint.effect);
                if !taints.iter().any(is_meant) {
                    return Err(format!("{} has no such taint {key}", node.name()));
                }
                taints.retain(|taint| !is_meant(taint));
            }
            Self::SetLabel(key, value) => node.metadata.labels.insert(key, value.clone()),
            Self::RemoveLabel(key) => {
                if node.metadata.labels.remove(key).is_none() {
                    return Err(format!("{} has no label {key}", node.name()));
                }
            }
            Self::Cordon(is_cordoned) => node.set_cordon(*is_cordoned),
        }
        Ok(())
    }
}

/// Reads `KEY[=VALUE][:EFFECT]`.
fn parse_taint(text: &str) -> Option<Taint> {
    let (key_and_value, effect) = text.split_once(':').unwrap_or((text, ""));
    let (key, value) = key_and_value.split_once('=').unwrap_or((key_and_value, ""));
    if !names::is_qualified_name(key) || !names::is_label_value(value) {
        return None;
    }
    let effect = Effect::deserialize(StrDeserializer::<Error>::new(effect)).ok()?;
    Some(Taint { key: key.into(), value: value.into(), effect })
}

/// Reads the Nodes of a manifest, and passes over its other objects. There must be at least one.
pub fn read_nodes(manifest: &str, budget: &Budget) -> Result<Vec<Node>, Invalid> {
    let documents = text::objects_within(manifest, budget)?;
    let mut decoder = Decoder::default();
    let mut nodes = Vec::new();
    for document in documents.iter().filter(|document| document["kind"] == "Node") {
        if let Event::Apply(Object::Node(node)) = decoder.decode(Kind::Node, &document.to_string())? {
            nodes.push(Arc::unwrap_or_clone(node));
        }
    }

    if nodes.is_empty() {
        return Err(Invalid::new("", "the text holds no Node"));
    }
    Ok(nodes)
}
