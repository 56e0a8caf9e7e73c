//! A cluster as it would be after changes that a caller proposes, and the pods that those changes evict.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use smol_str::format_smolstr;

use super::Fork;
use crate::budget::{Budget, Exhausted};
use crate::index::{Slot, Snapshot};
use crate::manifest::node_edits::NodeEdit;
use crate::model::{DaemonSet, Key, Node, PodInfo, RequirementRef, Taint, Text};

const MAX_ADDED_NODES: usize = 10_000;
/// Indexing a node takes one of the budget's steps for this much of the memory that it needs.
const BYTES_PER_STEP: usize = 4;

pub enum ClusterChange {
    AddNodes(Vec<Node>),
    CopyNode { node: Text, count: usize },
    RemoveNode(Text),
    EditNode { node: Text, edit: NodeEdit },
    Drain(Text),
    RemovePod(Key),
}

/// Why a change cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error("there is no node {0}")]
    NoSuchNode(Text),
    #[error("there is no pod {0}")]
    NoSuchPod(Key),
    #[error("there is already a node {0}")]
    NodeExists(Text),
    #[error("a request can add at most {MAX_ADDED_NODES} nodes")]
    TooManyNodes,
    #[error("{0}")]
    BadEdit(String),
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
}

/// A running pod that has to leave its node.
pub struct Eviction {
    pub pod: Arc<PodInfo>,
    pub node: Text,
    pub cause: EvictionCause,
    /// How long its toleration lets it stay.
    pub after_seconds: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EvictionCause {
    Taint(Taint),
    Drain,
    NodeRemoval,
    /// The node's labels no longer match the pod's DaemonSet, whose controller deletes it.
    Labels,
    /// The replacement of this evicted pod preempts it.
    Preemption(Key),
}

/// Changes that have been made so far, on a fork.
pub struct WhatIf<'a> {
    /// The pods that are evicted at once have left it. Those that a toleration lets stay for a while have not.
    pub fork: Fork,
    /// The soonest eviction of each pod.
    pub evictions: BTreeMap<Key, Eviction>,
    /// Whether a drained node runs a DaemonSet's pod, which the drain leaves.
    pub drains_past_daemon_sets: bool,
    budget: &'a Budget,
    added_nodes: usize,
    /// For each node that has been copied, the number in the name of its last copy.
    last_copy_numbers: HashMap<Text, usize>,
}

impl<'a> WhatIf<'a> {
    pub fn new(cluster: &Snapshot, budget: &'a Budget) -> Self {
        Self {
            fork: Fork::of(cluster),
            evictions: BTreeMap::new(),
            drains_past_daemon_sets: false,
            budget,
            added_nodes: 0,
            last_copy_numbers: HashMap::default(),
        }
    }

    pub fn apply(&mut self, change: ClusterChange) -> Result<(), ChangeError> {
        self.budget.check()?;
        match change {
            ClusterChange::AddNodes(nodes) => self.add_nodes(nodes),
            ClusterChange::CopyNode { node, count } => self.copy_node(node, count),
            ClusterChange::RemoveNode(node) => self.remove_node(&node),
            ClusterChange::EditNode { node, edit } => self.edit_node(self.slot(&node)?, &edit),
            ClusterChange::Drain(node) => self.drain(self.slot(&node)?),
            ClusterChange::RemovePod(key) => {
                // The caller takes the pod to be gone, so it needs no new node.
                self.evictions.remove(&key);
                self.fork.evict(&key).map(drop).ok_or(ChangeError::NoSuchPod(key))
            }
        }
    }

    fn cluster(&self) -> &Snapshot {
        self.fork.snapshot()
    }

    fn slot(&self, node: &Text) -> Result<Slot, ChangeError> {
        self.cluster().nodes.slot(node).ok_or_else(|| ChangeError::NoSuchNode(node.clone()))
    }

    fn add_nodes(&mut self, nodes: Vec<Node>) -> Result<(), ChangeError> {
        for node in nodes {
            self.pay_for_nodes(&node, 1)?;
            if self.cluster().nodes.slot(node.name()).is_some() {
                return Err(ChangeError::NodeExists(node.name().clone()));
            }
            self.fork.put_node(node);
        }
        Ok(())
    }

    fn copy_node(&mut self, original: Text, count: usize) -> Result<(), ChangeError> {
        let mut node = Node::clone(self.cluster().nodes.get(self.slot(&original)?));
        node.set_cordon(false);
        node.status.images.clear();
        self.pay_for_nodes(&node, count)?;

        let number = self.last_copy_numbers.entry(original.clone()).or_default();
        for _ in 0..count {
            self.budget.check()?;
            let name = loop {
                *number += 1;
                let name = format_smolstr!("{original}-copy-{number}");
                if self.fork.snapshot().nodes.slot(&name).is_none() {
                    break name;
                }
            };
            self.fork.put_node(node.renamed(&name));
        }
        Ok(())
    }

    /// Refuses `count` more nodes like this one, before any is made, if they would pass a limit.
    fn pay_for_nodes(&mut self, node: &Node, count: usize) -> Result<(), ChangeError> {
        self.added_nodes = self.added_nodes.saturating_add(count);
        if self.added_nodes > MAX_ADDED_NODES {
            return Err(ChangeError::TooManyNodes);
        }
        let bytes = count.saturating_mul(Fork::bytes_for(node));
        self.budget.reserve_bytes(bytes)?;
        Ok(self.budget.spend(bytes / BYTES_PER_STEP)?)
    }

    fn edit_node(&mut self, slot: Slot, edit: &NodeEdit) -> Result<(), ChangeError> {
        let mut node = Node::clone(self.cluster().nodes.get(slot));
        self.budget.spend(Fork::bytes_for(&node) / BYTES_PER_STEP)?;
        edit.apply(&mut node).map_err(ChangeError::BadEdit)?;
        let mut daemons = self.pods_on(slot);
        daemons.retain(|pod| self.daemon_set_selects(pod, slot));
        self.fork.put_node(node);

        for pod in daemons {
            if !self.daemon_set_selects(&pod, slot) {
                self.evict(pod, slot, EvictionCause::Labels, 0);
            }
        }
        if let NodeEdit::AddTaint(taint) = edit {
            for pod in self.pods_on(slot) {
                if let Some(seconds) = taint.evicts_after(&pod.spec().tolerations) {
                    self.evict(pod, slot, EvictionCause::Taint(taint.clone()), seconds);
                }
            }
        }
        Ok(())
    }

    /// Whether the pod is a DaemonSet's, and the node has the labels that the DaemonSet asks for.
    fn daemon_set_selects(&self, pod: &PodInfo, node: Slot) -> bool {
        let Some(name) = pod.daemon_set_name() else { return false };
        let cluster = self.cluster();
        // The controller overwrites each pod's node affinity, so only the DaemonSet itself has the original.
        let daemon_set = cluster.catalog.get::<DaemonSet>(&pod.key.namespace, name);
        let spec = daemon_set.map_or(pod.spec(), |daemon_set| &daemon_set.spec.template.spec);

        let labels = &cluster.nodes.get(node).metadata.labels;
        let affinity = spec.affinity.node_affinity.required.as_ref();
        spec.node_selector.iter().all(|label| RequirementRef::equals(label).matches(labels))
            && affinity.is_none_or(|required| cluster.nodes.matching(required).contains(node))
    }

    fn drain(&mut self, node: Slot) -> Result<(), ChangeError> {
        self.edit_node(node, &NodeEdit::Cordon(true))?;
        self.evict_movable_pods(node, &EvictionCause::Drain);
        self.drains_past_daemon_sets |= self.pods_on(node).iter().any(|pod| pod.daemon_set_name().is_some());
        Ok(())
    }

    fn remove_node(&mut self, name: &Text) -> Result<(), ChangeError> {
        let node = self.slot(name)?;
        self.evict_movable_pods(node, &EvictionCause::NodeRemoval);
        self.fork.remove_node(node);
        Ok(())
    }

    fn pods_on(&self, node: Slot) -> Vec<Arc<PodInfo>> {
        self.cluster().pods_by_node.on(node).to_vec()
    }

    fn evict_movable_pods(&mut self, node: Slot, cause: &EvictionCause) {
        for pod in self.pods_on(node) {
            if !pod.belongs_to_node() {
                self.evict(pod, node, cause.clone(), 0);
            }
        }
    }

    fn evict(&mut self, pod: Arc<PodInfo>, node: Slot, cause: EvictionCause, after_seconds: i64) {
        if after_seconds == 0 {
            self.fork.evict(&pod.key);
        }
        let leaves_sooner = self.evictions.get(&pod.key).is_some_and(|other| other.after_seconds <= after_seconds);
        // A terminating pod has its replacement already.
        if !leaves_sooner && !pod.is_terminating {
            let node = self.cluster().nodes.name(node).clone();
            self.evictions.insert(pod.key.clone(), Eviction { pod, node, cause, after_seconds });
        }
    }
}
