//! A cluster as it would be after some changes.

use std::sync::Arc;

use smol_str::format_smolstr;

use crate::index::{Slot, Snapshot};
use crate::manifest::node_edits::NodeEdit;
use crate::model::{Event, Key, Kind, Node, PodInfo, Text};

const MAX_ADDED_NODES: usize = 10_000;

pub enum Change {
    AddNodes(Vec<Node>),
    CopyNode { node: Text, count: usize },
    RemoveNode(Text),
    Edit { node: Text, edit: NodeEdit },
    Drain(Text),
    RemovePod(Key),
}

pub struct Eviction {
    pub pod: Arc<PodInfo>,
    pub node: Text,
    pub cause: String,
    pub after_seconds: i64,
}

pub struct WhatIf {
    /// Without the pods that are evicted at once.
    pub cluster: Snapshot,
    pub evictions: Vec<Eviction>,
    added_nodes: usize,
}

impl WhatIf {
    pub fn new(cluster: &Snapshot) -> Self {
        Self { cluster: cluster.clone(), evictions: Vec::new(), added_nodes: 0 }
    }

    /// The error is for the person who asked.
    pub fn apply(&mut self, change: Change) -> Result<(), String> {
        match change {
            Change::AddNodes(nodes) => nodes.into_iter().try_for_each(|node| self.add(node))?,
            Change::CopyNode { node, count } => self.copy(&node, count)?,
            Change::Edit { node, edit } => {
                let slot = self.edit(&node, &edit)?;
                if let NodeEdit::AddTaint(taint) = edit {
                    self.evict(slot, &format!("taint {taint}"), |pod| taint.evicts_after(&pod.spec().tolerations));
                }
            }
            Change::Drain(node) => {
                let slot = self.edit(&node, &NodeEdit::Cordon(true))?;
                self.evict(slot, "drain", |pod| (!pod.belongs_to_node()).then_some(0));
            }
            Change::RemoveNode(node) => {
                let slot = self.slot(&node)?;
                self.evict(slot, "the node's removal", |pod| (!pod.belongs_to_node()).then_some(0));
                let rest =
                    self.cluster.pods_by_node.on(slot).iter().map(|pod| Event::Delete(Kind::Pod, pod.key.clone()));
                let gone: Vec<_> = rest.chain([Event::Delete(Kind::Node, Key::new("", &node))]).collect();
                self.cluster.extend(gone);
            }
            Change::RemovePod(key) => {
                if !self.cluster.apply(&Event::Delete(Kind::Pod, key.clone())) {
                    return Err(format!("there is no pod {key}"));
                }
                self.evictions.retain(|eviction| eviction.pod.key != key);
            }
        }
        Ok(())
    }

    fn slot(&self, node: &str) -> Result<Slot, String> {
        self.cluster.nodes.slot(node).ok_or_else(|| format!("there is no node {node}"))
    }

    fn edit(&mut self, name: &str, edit: &NodeEdit) -> Result<Slot, String> {
        let slot = self.slot(name)?;
        let mut node = Node::clone(self.cluster.nodes.get(slot));
        edit.apply(&mut node)?;
        self.cluster.apply(&Event::apply(node));
        Ok(slot)
    }

    fn add(&mut self, node: Node) -> Result<(), String> {
        self.make_room_for(1)?;
        if self.slot(node.name()).is_ok() {
            return Err(format!("there is already a node {}", node.name()));
        }
        self.added_nodes += 1;
        self.cluster.apply(&Event::apply(node));
        Ok(())
    }

    fn make_room_for(&self, nodes: usize) -> Result<(), String> {
        let is_within = self.added_nodes.saturating_add(nodes) <= MAX_ADDED_NODES;
        is_within.then_some(()).ok_or_else(|| format!("a request can add at most {MAX_ADDED_NODES} nodes"))
    }

    fn copy(&mut self, original: &str, count: usize) -> Result<(), String> {
        self.make_room_for(count)?;
        let mut node = Node::clone(self.cluster.nodes.get(self.slot(original)?));
        node.set_cordon(false);
        node.status.images.clear();
        let unused =
            (1..).map(|number| format_smolstr!("{original}-copy-{number}")).filter(|name| self.slot(name).is_err());
        for name in unused.take(count).collect::<Vec<_>>() {
            self.add(node.renamed(&name))?;
        }
        Ok(())
    }

    fn evict(&mut self, node: Slot, cause: &str, after: impl Fn(&PodInfo) -> Option<i64>) {
        for pod in self.cluster.pods_by_node.on(node).to_vec() {
            let Some(after_seconds) = after(&pod) else { continue };
            if after_seconds == 0 {
                self.cluster.apply(&Event::Delete(Kind::Pod, pod.key.clone()));
            }
            // One that is on its way out already has its replacement.
            if !pod.is_terminating {
                self.evictions.push(Eviction {
                    pod,
                    node: self.cluster.nodes.name(node).clone(),
                    cause: cause.into(),
                    after_seconds,
                });
            }
        }
    }
}
