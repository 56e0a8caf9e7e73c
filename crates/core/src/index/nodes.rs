use std::sync::{Arc, LazyLock};

use imbl::OrdMap;
use itertools::{Either, Itertools};
use once_cell::race::OnceBox;

use super::column::Column;
use super::node_sets::regroup;
use super::{LabelIndex, NodeSet, Slot, StoredNodeSet};
use crate::model::{Node, NodeSelector, NodeTerm, Operator, Requirement, RequirementRef, Taint, Text, Version};

/// What is true of nodes whatever runs on them.
#[derive(Clone, Default)]
pub struct Nodes {
    live: NodeSet,
    records: Column<Option<Arc<Node>>>,
    /// Apart from the records, so that naming the best nodes takes one cache miss for each.
    names: Column<Option<Text>>,
    by_name: OrdMap<Text, Slot>,
    by_label: OrdMap<Text, Arc<LabelIndex>>,
    by_taint: OrdMap<Taint, StoredNodeSet>,
    by_image: OrdMap<(Text, i64), StoredNodeSet>,
    by_kubelet: OrdMap<Version, StoredNodeSet>,
    cordoned: StoredNodeSet,
    /// Filled on first use, with no lock, and replaced when a name is added.
    ordinals: Arc<OnceBox<Vec<u32>>>,
}

impl Nodes {
    pub fn all(&self) -> &NodeSet {
        &self.live
    }

    pub fn none(&self) -> NodeSet {
        NodeSet::with_capacity(self.live.len())
    }

    pub fn set_of(&self, slots: impl IntoIterator<Item = Slot>) -> NodeSet {
        let mut set = self.none();
        set.extend(slots);
        set
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn slot(&self, name: &str) -> Option<Slot> {
        self.by_name.get(name).copied()
    }

    pub fn get(&self, slot: Slot) -> &Arc<Node> {
        self.records.get(slot).expect("a slot comes from this snapshot's live nodes")
    }

    pub fn name(&self, slot: Slot) -> &Text {
        self.names.get(slot).expect("a slot comes from this snapshot's live nodes")
    }

    /// By slot, numbers that are in the order of the nodes' names, and much cheaper to compare.
    pub fn ordinals(&self) -> &[u32] {
        self.ordinals.get_or_init(|| {
            let mut ordinals = vec![0; self.live.len()];
            self.by_name.values().zip(0..).for_each(|(&slot, ordinal)| ordinals[slot] = ordinal);
            Box::new(ordinals)
        })
    }

    /// The members of `set`, by name.
    pub fn in_order<'a>(&'a self, set: &'a NodeSet) -> impl Iterator<Item = Slot> + 'a {
        if set.ones().nth(self.len() / 64).is_none() {
            Either::Left(set.ones().sorted_by_key(|&slot| self.name(slot)))
        } else {
            Either::Right(self.by_name.values().copied().filter(|&slot| set.contains(slot)))
        }
    }

    /// Empty for a key that no node has.
    pub fn label_index(&self, key: &str) -> &LabelIndex {
        static NONE: LazyLock<LabelIndex> = LazyLock::new(LabelIndex::default);
        self.by_label.get(key).map_or(&NONE, |topology| topology)
    }

    pub fn label_keys(&self) -> impl Iterator<Item = &Text> {
        self.by_label.keys()
    }

    pub fn taints(&self) -> impl Iterator<Item = (&Taint, &StoredNodeSet)> {
        self.by_taint.iter()
    }

    pub fn cordoned(&self) -> &StoredNodeSet {
        &self.cordoned
    }

    /// Each size under which the image is reported, with the nodes that report it.
    pub fn image(&self, name: &Text) -> impl Iterator<Item = (i64, &StoredNodeSet)> + use<'_> {
        let sizes = (name.clone(), i64::MIN)..=(name.clone(), i64::MAX);
        self.by_image.range(sizes).map(|((_, size), members)| (*size, members))
    }

    pub fn newest_kubelet(&self) -> Option<Version> {
        self.by_kubelet.get_max().map(|(version, _)| *version)
    }

    /// Keeps in `nodes` those that pass every test.
    pub fn retain<'t>(&self, nodes: &mut NodeSet, tests: impl IntoIterator<Item = RequirementRef<'t>>) {
        for test in tests {
            let mut named = self.none();
            self.label_index(test.key).add_named_by(test, &mut named);
            keep_or_drop(nodes, &named, test.operator);
        }
    }

    pub fn passing<'t>(&self, tests: impl IntoIterator<Item = RequirementRef<'t>>) -> NodeSet {
        let mut nodes = self.live.clone();
        self.retain(&mut nodes, tests);
        nodes
    }

    pub fn matching_term(&self, term: &NodeTerm) -> NodeSet {
        if term.is_empty() || !term.is_parsable() {
            return self.none();
        }
        let mut nodes = self.passing(term.match_expressions.iter().map(Requirement::to_ref));
        for field in &term.match_fields {
            let named = self.set_of(field.values.iter().filter_map(|name| self.slot(name)));
            keep_or_drop(&mut nodes, &named, field.operator);
        }
        nodes
    }

    pub fn matching(&self, selector: &NodeSelector) -> NodeSet {
        let by_term = selector.node_selector_terms.iter().map(|term| self.matching_term(term));
        let union = |mut nodes: NodeSet, more| {
            nodes.union_with(&more);
            nodes
        };
        by_term.reduce(union).unwrap_or_else(|| self.none())
    }

    /// Returns the slot, which is the old one if a node had this name.
    pub(super) fn insert(&mut self, node: &Arc<Node>) -> Slot {
        let slot = self.slot(node.name()).unwrap_or_else(|| {
            let slot = self.live.zeroes().next().unwrap_or(self.live.len());
            self.live.grow_and_insert(slot);
            self.by_name.insert(node.name().clone(), slot);
            self.names.set(slot, Some(node.name().clone()));
            self.ordinals = Arc::default();
            slot
        });
        let old = self.records.update(slot, |record| record.replace(node.clone()));
        self.reindex(slot, &old.unwrap_or_default(), node);
        slot
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        let old = self.records.update(slot, Option::take).unwrap_or_default();
        self.reindex(slot, &old, &Node::default());
        self.by_name.remove(old.name());
        self.names.set(slot, None);
        self.live.remove(slot);
    }

    fn reindex(&mut self, slot: Slot, old: &Node, new: &Node) {
        for (key, _) in old.metadata.labels.iter().filter(|&(key, value)| new.label(key) != Some(value)) {
            let topology = Arc::make_mut(self.by_label.entry(key.clone()).or_default());
            topology.remove(slot);
            if topology.nodes.is_empty() {
                self.by_label.remove(key);
            }
        }
        for (key, value) in new.metadata.labels.iter().filter(|&(key, value)| old.label(key) != Some(value)) {
            Arc::make_mut(self.by_label.entry(key.clone()).or_default()).insert(slot, value);
        }
        self.cordoned.set(slot, new.spec.unschedulable);
        let images_changed = old.status.images != new.status.images;
        for (node, is_member) in [(old, false), (new, true)] {
            for taint in &node.spec.taints {
                regroup(&mut self.by_taint, taint, slot, is_member);
            }
            if let Ok(version) = node.status.node_info.kubelet_version.parse() {
                regroup(&mut self.by_kubelet, &version, slot, is_member);
            }
            for image in node.status.images.iter().filter(|_| images_changed) {
                for name in &image.names {
                    regroup(&mut self.by_image, &(name.clone(), image.size_bytes), slot, is_member);
                }
            }
        }
    }
}

fn keep_or_drop(nodes: &mut NodeSet, named: &NodeSet, operator: Operator) {
    match operator {
        Operator::NotIn | Operator::DoesNotExist => nodes.difference_with(named),
        _ => nodes.intersect_with(named),
    }
}
