//! The cluster's nodes, indexed by name, label, taint, image, declared feature and kubelet version.

use std::sync::{Arc, LazyLock};

use imbl::OrdMap;
use itertools::{Either, Itertools};
use once_cell::race::OnceBox;

use super::column::Column;
use super::node_sets::set_membership;
use super::{LabelIndex, NodeSet, Slot, StoredNodeSet};
use crate::model::{
    Node, NodeSelector, NodeTerm, Operator, PodSpec, Requirement, RequirementRef, Taint, Text, Toleration, Version,
};

/// The nodes, and everything about them that does not depend on their pods.
#[derive(Clone, Default)]
pub struct Nodes {
    /// The slots that are in use.
    live: NodeSet,
    records: Column<Option<Arc<Node>>>,
    /// The names are also kept outside the records, so that naming the best nodes takes only one cache miss for each.
    names: Column<Option<Text>>,
    by_name: OrdMap<Text, Slot>,
    by_label: OrdMap<Text, Arc<LabelIndex>>,
    by_taint: OrdMap<Taint, StoredNodeSet>,
    /// The key is an image's name and its size, since nodes can report different sizes for one name.
    by_image: OrdMap<(Text, i64), StoredNodeSet>,
    by_kubelet: OrdMap<Version, StoredNodeSet>,
    by_declared_feature: OrdMap<Text, StoredNodeSet>,
    cordoned: StoredNodeSet,
    /// The cache behind [`Nodes::ordinals`]. It is filled on first use, with no lock, and dropped when a name is added.
    ordinals: Arc<OnceBox<Vec<u32>>>,
}

impl Nodes {
    pub fn all(&self) -> &NodeSet {
        &self.live
    }

    /// An empty set with room for every node.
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

    /// For each slot, the node's position in order of name. These numbers are much cheaper to compare than names.
    pub fn ordinals(&self) -> &[u32] {
        self.ordinals.get_or_init(|| {
            let mut ordinals = vec![0; self.live.len()];
            for (ordinal, &slot) in self.by_name.values().enumerate() {
                ordinals[slot] = ordinal as u32;
            }
            Box::new(ordinals)
        })
    }

    /// The members of `set`, in order of name.
    pub fn in_order<'a>(&'a self, set: &'a NodeSet) -> impl Iterator<Item = Slot> + 'a {
        // Sorting a few members is quicker than walking every name.
        let is_small = set.ones().nth(self.len() / 64).is_none();
        if is_small {
            Either::Left(set.ones().sorted_by_key(|&slot| self.name(slot)))
        } else {
            Either::Right(self.by_name.values().copied().filter(|&slot| set.contains(slot)))
        }
    }

    /// The index of one label key. It is empty for a key that no node has.
    pub fn label_index(&self, key: &str) -> &LabelIndex {
        static NONE: LazyLock<LabelIndex> = LazyLock::new(LabelIndex::default);
        self.by_label.get(key).map_or(&NONE, |index| index)
    }

    pub fn label_keys(&self) -> impl Iterator<Item = &Text> {
        self.by_label.keys()
    }

    /// Every taint in the cluster, with the nodes that carry it.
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

    /// The nodes that have the feature in `status.declaredFeatures`, if any do.
    pub fn declaring(&self, feature: &str) -> Option<&StoredNodeSet> {
        self.by_declared_feature.get(feature)
    }

    pub fn newest_kubelet(&self) -> Option<Version> {
        self.by_kubelet.get_max().map(|(version, _)| *version)
    }

    /// Keeps in `nodes` those whose labels meet every requirement.
    pub fn retain<'r>(&self, nodes: &mut NodeSet, requirements: impl IntoIterator<Item = RequirementRef<'r>>) {
        for requirement in requirements {
            let mut named = self.none();
            self.label_index(requirement.key).add_named_by(requirement, &mut named);
            apply_operator(nodes, &named, requirement.operator);
        }
    }

    /// The nodes whose labels meet every requirement.
    pub fn passing<'r>(&self, requirements: impl IntoIterator<Item = RequirementRef<'r>>) -> NodeSet {
        let mut nodes = self.live.clone();
        self.retain(&mut nodes, requirements);
        nodes
    }

    /// The nodes that the pod selects, and whose taints it or `more_tolerations` tolerate.
    pub fn suiting(&self, pod: &PodSpec, more_tolerations: &[Toleration]) -> NodeSet {
        let mut suitable = self.passing(pod.node_selector.iter().map(RequirementRef::equals));
        if let Some(required) = &pod.affinity.node_affinity.required {
            suitable.intersect_with(&self.matching(required));
        }
        for (taint, tainted) in self.taints().filter(|(taint, _)| taint.blocks_scheduling()) {
            if !taint.is_tolerated_by(&pod.tolerations) && !taint.is_tolerated_by(more_tolerations) {
                tainted.remove_from(&mut suitable);
            }
        }
        suitable
    }

    /// The nodes that match a node selector term. An empty or invalid term matches none.
    pub fn matching_term(&self, term: &NodeTerm) -> NodeSet {
        if term.is_empty() || !term.is_parsable() {
            return self.none();
        }
        let mut nodes = self.passing(term.match_expressions.iter().map(Requirement::to_ref));
        for field in &term.match_fields {
            let named = self.set_of(field.values.iter().filter_map(|name| self.slot(name)));
            apply_operator(&mut nodes, &named, field.operator);
        }
        nodes
    }

    /// The nodes that match any term of the selector.
    pub fn matching(&self, selector: &NodeSelector) -> NodeSet {
        let mut by_term = selector.node_selector_terms.iter().map(|term| self.matching_term(term));
        let mut nodes = by_term.next().unwrap_or_else(|| self.none());
        for of_term in by_term {
            nodes.union_with(&of_term);
        }
        nodes
    }

    /// Adds a node, or replaces the one of the same name, which keeps its slot. Returns the slot.
    pub(super) fn insert(&mut self, node: &Arc<Node>) -> Slot {
        let slot = self.slot(node.name()).unwrap_or_else(|| self.assign_slot(node.name()));
        let old = self.records.update(slot, |record| record.replace(node.clone()));
        self.reindex(slot, &old.unwrap_or_default(), node);
        slot
    }

    /// Gives the lowest free slot to a new name.
    fn assign_slot(&mut self, name: &Text) -> Slot {
        let slot = self.live.zeroes().next().unwrap_or(self.live.len());
        self.live.grow_and_insert(slot);
        self.by_name.insert(name.clone(), slot);
        self.names.set(slot, Some(name.clone()));
        self.ordinals = Arc::default();
        slot
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        let old = self.records.update(slot, Option::take).unwrap_or_default();
        self.reindex(slot, &old, &Node::default());
        self.by_name.remove(old.name());
        self.names.set(slot, None);
        self.live.remove(slot);
    }

    /// Updates the indexes for a node that changes from `old` to `new`. A default node stands for one that is absent.
    fn reindex(&mut self, slot: Slot, old: &Node, new: &Node) {
        self.reindex_labels(slot, old, new);
        self.cordoned.set(slot, new.spec.unschedulable);

        let images_changed = old.status.images != new.status.images;
        let features_changed = old.status.declared_features != new.status.declared_features;
        for (node, is_member) in [(old, false), (new, true)] {
            for taint in &node.spec.taints {
                set_membership(&mut self.by_taint, taint, slot, is_member);
            }
            if let Ok(version) = node.status.node_info.kubelet_version.parse() {
                set_membership(&mut self.by_kubelet, &version, slot, is_member);
            }
            if features_changed {
                for feature in &node.status.declared_features {
                    set_membership(&mut self.by_declared_feature, feature, slot, is_member);
                }
            }
            if images_changed {
                for image in &node.status.images {
                    for name in &image.names {
                        set_membership(&mut self.by_image, &(name.clone(), image.size_bytes), slot, is_member);
                    }
                }
            }
        }
    }

    /// Touches only the labels that differ, so that the other keys' indexes stay shared with older snapshots.
    fn reindex_labels(&mut self, slot: Slot, old: &Node, new: &Node) {
        for (key, value) in old.metadata.labels.iter() {
            if new.label(key) != Some(value) {
                let index = Arc::make_mut(self.by_label.entry(key.clone()).or_default());
                index.remove(slot);
                if index.nodes.is_empty() {
                    self.by_label.remove(key);
                }
            }
        }
        for (key, value) in new.metadata.labels.iter() {
            if old.label(key) != Some(value) {
                Arc::make_mut(self.by_label.entry(key.clone()).or_default()).insert(slot, value);
            }
        }
    }
}

/// Keeps the `named` nodes or, for a negative operator, all the others.
fn apply_operator(nodes: &mut NodeSet, named: &NodeSet, operator: Operator) {
    match operator {
        Operator::NotIn | Operator::DoesNotExist => nodes.difference_with(named),
        _ => nodes.intersect_with(named),
    }
}
