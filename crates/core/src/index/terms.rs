//! The affinity and anti-affinity terms of existing pods, indexed by the labels of the pods that they match.
//!
//! Each term is filed under its anchor: the hash of one label, or label key, that a pod must have to match it.

use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;

use super::node_sets::PodNodes;
use super::{Direction, Slot, short_hash};
use crate::model::{ExistingPodTerm, Labels, Operator, RequirementRef, Text};

/// The anchor of the terms that require no label. They are tried on every pod.
const UNANCHORED: u32 = 0;

/// The terms of all bound pods. Equal terms are stored once, with the nodes of the pods that carry them.
#[derive(Clone, Default)]
pub struct TermIndex {
    by_anchor: OrdMap<u32, OrdMap<Arc<ExistingPodTerm>, PodNodes>>,
    /// How many of the pods' terms depend on the labels of namespaces.
    selecting_namespaces: i64,
}

/// Chooses the term's anchor. Returns `None` for a term without a selector, which matches nothing.
fn anchor(existing: &ExistingPodTerm) -> Option<u32> {
    let needs_label =
        |requirement: &RequirementRef<'_>| matches!(requirement.operator, Operator::In | Operator::Exists);
    let mut requirements = existing.term.label_selector.as_ref()?.requirements().filter(needs_label);

    // Fewer pods have a key with one given value than have the key at all, so that makes the better anchor.
    for requirement in requirements.clone() {
        if let [value] = requirement.values {
            return Some(short_hash((requirement.key, value)));
        }
    }
    Some(requirements.next().map_or(UNANCHORED, |requirement| short_hash(requirement.key)))
}

impl TermIndex {
    /// The terms that match a pod, each with the nodes of the pods that carry it.
    pub fn matching(
        &self,
        namespace: &Text,
        namespace_labels: &Labels,
        labels: &Labels,
    ) -> Vec<(Arc<ExistingPodTerm>, PodNodes)> {
        let of_labels = labels.iter().flat_map(|(key, value)| [short_hash((key, value)), short_hash(key)]);
        let anchors = of_labels.chain([UNANCHORED]).sorted_unstable().dedup();
        let candidates = anchors.filter_map(|anchor| self.by_anchor.get(&anchor)).flatten();
        let matching = candidates.filter(|(term, _)| term.matches(namespace, namespace_labels, labels));
        matching.map(|(term, pod_nodes)| (term.clone(), pod_nodes.clone())).collect()
    }

    /// Whether any term depends on the labels of namespaces.
    pub fn any_selects_namespaces(&self) -> bool {
        self.selecting_namespaces > 0
    }

    /// Adds or removes one term of a pod on the node.
    pub(super) fn change(&mut self, slot: Slot, term: &Arc<ExistingPodTerm>, direction: Direction) {
        let Some(anchor) = anchor(term) else { return };
        if term.term.namespace_selector.as_ref().is_some_and(|selector| !selector.is_empty()) {
            self.selecting_namespaces += direction.signed(1);
        }

        let terms = self.by_anchor.entry(anchor).or_default();
        let pod_nodes = terms.entry(term.clone()).or_default();
        pod_nodes.change(slot, direction);
        if pod_nodes.is_empty() {
            terms.remove(term);
        }
        if terms.is_empty() {
            self.by_anchor.remove(&anchor);
        }
    }
}
