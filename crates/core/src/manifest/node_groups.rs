//! Node groups, from a file or a request.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::invalid::{Path, from_value};
use super::{Invalid, defaults, text};
use crate::model::{Node, NodeGroup};

const MAX_GROUPS: usize = 200;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct File {
    node_groups: Vec<Entry>,
}

/// A group as it is written.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    #[serde(default)]
    pub template: Value,
    pub max_nodes: Option<u32>,
    pub price: Option<f64>,
}

pub fn entries(text: &str) -> Result<Vec<Entry>, Invalid> {
    let files = text::documents(text)?.into_iter().map(|document| from_value::<File>(&document, Path::ROOT));
    let entries: Vec<_> = files.map_ok(|file| file.node_groups).flatten_ok().try_collect()?;
    if entries.is_empty() { Err(Invalid::new("nodeGroups", "must list at least one group")) } else { Ok(entries) }
}

/// `field` is the list's name where the entries came from.
pub fn read(entries: &[Entry], field: &str) -> Result<Vec<NodeGroup>, Invalid> {
    let (field, mut invalid) = (Path::ROOT.field(field), Invalid::default());
    if entries.len() > MAX_GROUPS {
        return Err(Invalid::new(field, format_args!("must have at most {MAX_GROUPS} entries")));
    }
    invalid.require(entries.iter().map(|entry| &entry.name).all_unique(), field, "has two groups of one name");
    let mut groups = Vec::new();
    for (at, Entry { name, template, max_nodes, price }) in field.each(entries) {
        invalid.require(!name.is_empty(), at.field("name"), "is required");
        invalid.require(price.is_none_or(|it| it.is_finite() && it >= 0.0), at.field("price"), "must be 0 or more");
        let mut template: Option<Node> = from_value(template, at.field("template"))?;
        if let Some(node) = &mut template {
            defaults::node(node);
            invalid.require(
                !node.status.allocatable.is_empty(),
                at.field("template.status.allocatable"),
                "is required",
            );
        }
        groups.push(NodeGroup { name: name.into(), template, max_nodes: *max_nodes, price: *price });
    }
    invalid.into_result().map(|()| groups)
}
