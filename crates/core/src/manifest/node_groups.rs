//! Reads and validates node groups, which come from a `--node-groups` file or with a PlanScaleUp request.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::invalid::{Path, from_value};
use super::{Invalid, defaults, text};
use crate::model::{Node, NodeGroup};

const MAX_GROUPS: usize = 200;

/// One document of a node-groups file.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct File {
    node_groups: Vec<Entry>,
}

/// A [`NodeGroup`] as it is written, before it is validated.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    /// A Node, or `null`.
    #[serde(default)]
    pub template: Value,
    pub max_nodes: Option<u32>,
    pub price: Option<f64>,
}

/// Returns the entries of all the documents of a node-groups file.
pub fn entries(text: &str) -> Result<Vec<Entry>, Invalid> {
    let mut entries = Vec::new();
    for document in text::documents(text)? {
        let file: File = from_value(&document, Path::ROOT)?;
        entries.extend(file.node_groups);
    }

    if entries.is_empty() {
        return Err(Invalid::new("nodeGroups", "must list at least one group"));
    }
    Ok(entries)
}

/// Validates the entries and reads their templates. Errors call the list `list_name`, as its file or request does.
pub fn read(entries: &[Entry], list_name: &str) -> Result<Vec<NodeGroup>, Invalid> {
    let list_path = Path::ROOT.field(list_name);
    if entries.len() > MAX_GROUPS {
        return Err(Invalid::new(list_path, format_args!("must have at most {MAX_GROUPS} entries")));
    }
    let mut invalid = Invalid::default();
    invalid.require(entries.iter().map(|entry| &entry.name).all_unique(), list_path, "has two groups of one name");

    let mut groups = Vec::new();
    for (path, entry) in list_path.each(entries) {
        invalid.require(!entry.name.is_empty(), path.field("name"), "is required");
        let has_valid_price = entry.price.is_none_or(|price| price.is_finite() && price >= 0.0);
        invalid.require(has_valid_price, path.field("price"), "must be 0 or more");

        let mut template: Option<Node> = from_value(&entry.template, path.field("template"))?;
        if let Some(node) = &mut template {
            defaults::node(node);
            let has_resources = !node.status.allocatable.is_empty();
            invalid.require(has_resources, path.field("template.status.allocatable"), "is required");
        }
        let name = entry.name.as_str().into();
        groups.push(NodeGroup { name, template, max_nodes: entry.max_nodes, price: entry.price });
    }

    invalid.into_result()?;
    Ok(groups)
}
