use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;

use super::node_sets::PodNodes;
use super::{Slot, short_hash};
use crate::model::{ExistingPodTerm, Labels, Operator, Text};

/// Where terms go that require no label of the pods that they match.
const UNANCHORED: u32 = 0;

/// The affinity terms of residents. Equal ones are stored once, under a label that they require.
#[derive(Clone, Default)]
pub struct Terms {
    by_anchor: OrdMap<u32, OrdMap<Arc<ExistingPodTerm>, PodNodes>>,
    /// How many depend on the labels of namespaces.
    selecting_namespaces: isize,
}

/// `None` for a term that can match nothing.
fn anchor(term: &ExistingPodTerm) -> Option<u32> {
    let tests = term.term.label_selector.as_ref()?.requirements();
    let mut required = tests.filter(|test| matches!(test.operator, Operator::In | Operator::Exists));
    let with_value =
        required.clone().find_map(|test| Some(short_hash((test.key, test.values.iter().exactly_one().ok()?))));
    Some(with_value.or_else(|| required.next().map(|test| short_hash(test.key))).unwrap_or(UNANCHORED))
}

impl Terms {
    /// The terms that match a pod, each with the nodes of the pods that carry it.
    pub fn matching(
        &self,
        namespace: &Text,
        namespace_labels: &Labels,
        labels: &Labels,
    ) -> Vec<(Arc<ExistingPodTerm>, PodNodes)> {
        let of_labels = labels.iter().flat_map(|(key, value)| [short_hash((key, value)), short_hash(key)]);
        let anchors = of_labels.chain([UNANCHORED]).sorted_unstable().dedup();
        let near = anchors.filter_map(|anchor| self.by_anchor.get(&anchor)).flatten();
        near.filter(|(term, _)| term.matches(namespace, namespace_labels, labels))
            .map(|(term, pod_nodes)| (term.clone(), pod_nodes.clone()))
            .collect()
    }

    pub fn any_selects_namespaces(&self) -> bool {
        self.selecting_namespaces > 0
    }

    pub(super) fn change(&mut self, slot: Slot, term: &Arc<ExistingPodTerm>, arrives: bool) {
        let Some(anchor) = anchor(term) else { return };
        if term.term.namespace_selector.as_ref().is_some_and(|selector| !selector.is_empty()) {
            self.selecting_namespaces += if arrives { 1 } else { -1 };
        }
        let terms = self.by_anchor.entry(anchor).or_default();
        let pod_nodes = terms.entry(term.clone()).or_default();
        pod_nodes.change(slot, arrives);
        if pod_nodes.is_empty() {
            terms.remove(term);
        }
        if terms.is_empty() {
            self.by_anchor.remove(&anchor);
        }
    }
}
