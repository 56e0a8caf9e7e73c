//! Flags that change a private copy of the cluster.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use itertools::Itertools;

use super::arguments::read_text;
use crate::proto::{ClusterChange, CopyNode, NodeEdit, WhatIf, cluster_change::Change};

/// The changes apply in the order of this list, and each can be repeated.
#[derive(Args)]
#[command(next_help_heading = "What if (nothing is changed in the real cluster)")]
pub struct WhatIfFlags {
    /// Add the Node objects of this file
    #[arg(long, value_name = "FILE")]
    add_nodes: Vec<PathBuf>,
    /// Add empty copies of a node
    #[arg(long, value_name = "NODE[=COUNT]", value_parser = parse_copies)]
    copy_node: Vec<CopyNode>,
    /// Remove a pod
    #[arg(long, value_name = "NAMESPACE/NAME")]
    remove_pod: Vec<String>,
    /// As kubectl label: NODE pool=train, or NODE pool- to remove
    #[arg(long, num_args = 2, value_names = ["NODE", "LABEL"])]
    label: Vec<String>,
    /// As kubectl taint: NODE gpu=true:NoSchedule, or NODE gpu- to remove
    #[arg(long, num_args = 2, value_names = ["NODE", "TAINT"])]
    taint: Vec<String>,
    /// Mark a node schedulable
    #[arg(long, value_name = "NODE")]
    uncordon: Vec<String>,
    /// Mark a node unschedulable
    #[arg(long, value_name = "NODE")]
    cordon: Vec<String>,
    /// Cordon a node and evict its pods
    #[arg(long, value_name = "NODE")]
    drain: Vec<String>,
    /// Remove a node with its pods
    #[arg(long, value_name = "NODE")]
    remove_node: Vec<String>,
}

/// Parses `NODE` or `NODE=COUNT`.
fn parse_copies(text: &str) -> anyhow::Result<CopyNode> {
    let (node, count) = text.split_once('=').unwrap_or((text, "1"));
    let count: std::num::NonZeroU32 = count.parse().context("the count must be 1 or more")?;
    Ok(CopyNode { node: node.into(), count: count.get() })
}

impl WhatIfFlags {
    /// Returns `None` if none of the flags is given.
    pub fn read(self) -> anyhow::Result<Option<WhatIf>> {
        let mut changes = Vec::new();
        for path in &self.add_nodes {
            changes.push(Change::AddNodes(read_text(path)?));
        }
        changes.extend(self.copy_node.into_iter().map(Change::CopyNode));
        changes.extend(self.remove_pod.into_iter().map(Change::RemovePod));
        changes.extend(node_edits(self.label).map(Change::Label));
        changes.extend(node_edits(self.taint).map(Change::Taint));
        changes.extend(self.uncordon.into_iter().map(Change::Uncordon));
        changes.extend(self.cordon.into_iter().map(Change::Cordon));
        changes.extend(self.drain.into_iter().map(Change::Drain));
        changes.extend(self.remove_node.into_iter().map(Change::RemoveNode));
        if changes.is_empty() {
            return Ok(None);
        }

        let changes = changes.into_iter().map(|change| ClusterChange { change: Some(change) }).collect();
        Ok(Some(WhatIf { changes }))
    }
}

/// Pairs up the values of a flag that takes two, which clap gives as one list.
fn node_edits(values: Vec<String>) -> impl Iterator<Item = NodeEdit> {
    values.into_iter().tuples().map(|(node, edit)| NodeEdit { node, edit })
}
