//! Reads a request's what-if changes, and makes them on a fork.

use std::borrow::Cow;

use landfall_core::budget::Budget;
use landfall_core::decide::what_if::{ChangeError, ClusterChange, WhatIf};
use landfall_core::index::Snapshot;
use landfall_core::manifest::Invalid;
use landfall_core::manifest::node_edits::{self, NodeEdit};
use landfall_core::model::Key;

use super::check_may_name;
use crate::engine::{CallError, PodVisibility};
use crate::proto::{self, cluster_change::Change};

const MAX_CHANGES: usize = 1000;

/// The cluster with the changes made. Without any it is not forked.
pub fn cluster_after<'a>(
    cluster: &'a Snapshot,
    changes: Option<proto::WhatIf>,
    visibility: &PodVisibility,
    budget: &Budget,
) -> Result<Cow<'a, Snapshot>, CallError> {
    match changes {
        Some(changes) if !changes.changes.is_empty() => {
            Ok(Cow::Owned(what_if(cluster, changes, visibility, budget)?.fork.into_snapshot()))
        }
        _ => Ok(Cow::Borrowed(cluster)),
    }
}

pub fn what_if<'a>(
    cluster: &Snapshot,
    proto::WhatIf { changes }: proto::WhatIf,
    visibility: &PodVisibility,
    budget: &'a Budget,
) -> Result<WhatIf<'a>, CallError> {
    if changes.len() > MAX_CHANGES {
        return Err(Invalid::new("what_if.changes", format_args!("must have at most {MAX_CHANGES} entries")).into());
    }
    let mut what_if = WhatIf::new(cluster, budget);
    for (index, change) in changes.into_iter().enumerate() {
        let invalid = |problem: String| Invalid::new(format_args!("what_if.changes[{index}]"), problem);
        let change = read(change, budget).map_err(|problem| CallError::of_reader(invalid(problem), budget))?;
        if let ClusterChange::RemovePod(pod) = &change {
            check_may_name(pod, visibility)?;
        }
        match what_if.apply(change) {
            Ok(()) => {}
            Err(ChangeError::Exhausted(exhausted)) => return Err(exhausted.into()),
            Err(error) => return Err(invalid(error.to_string()).into()),
        }
    }
    Ok(what_if)
}

fn read(change: proto::ClusterChange, budget: &Budget) -> Result<ClusterChange, String> {
    let edit_node = |node: String, edit| ClusterChange::EditNode { node: node.into(), edit };
    Ok(match change.change.ok_or("is empty")? {
        Change::AddNodes(manifest) => {
            ClusterChange::AddNodes(node_edits::read_nodes(&manifest, budget).map_err(|error| error.to_string())?)
        }
        Change::CopyNode(copy) => ClusterChange::CopyNode { node: copy.node.into(), count: copy.count.max(1) as usize },
        Change::RemoveNode(node) => ClusterChange::RemoveNode(node.into()),
        Change::Taint(taint) => edit_node(taint.node, NodeEdit::taint(&taint.edit)?),
        Change::Label(label) => edit_node(label.node, NodeEdit::label(&label.edit)?),
        Change::Cordon(node) => edit_node(node, NodeEdit::Cordon(true)),
        Change::Uncordon(node) => edit_node(node, NodeEdit::Cordon(false)),
        Change::Drain(node) => ClusterChange::Drain(node.into()),
        Change::RemovePod(pod) => {
            let (namespace, name) = pod.split_once('/').ok_or_else(|| format!("{pod:?} is not NAMESPACE/NAME"))?;
            ClusterChange::RemovePod(Key::new(namespace, name))
        }
    })
}
