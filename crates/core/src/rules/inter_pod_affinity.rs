//! The InterPodAffinity plugin: places a pod near some pods and away from others.
//!
//! This file finds the existing pods that a term of the incoming pod matches. `filter` applies the required terms,
//! and `score` the preferred ones. Both also apply existing pods' terms to the incoming pod.

mod filter;
mod required_terms;
mod score;

use std::borrow::Cow;

pub use self::{filter::prepare, score::score};
use super::Cycle;
use crate::index::{LabelGroup, Namespaces};
use crate::model::{Kind, LabelSelector, Labels, Namespace, PodTerm, Text};

/// An affinity or anti-affinity term of the incoming pod, with its namespace selector resolved to names.
struct IncomingTerm<'a> {
    spec: &'a PodTerm,
    /// The namespaces in which the term looks for pods, or `None` for all of them.
    namespaces: Option<Cow<'a, [Text]>>,
}

impl<'a> IncomingTerm<'a> {
    fn new(spec: &'a PodTerm, cycle: &Cycle<'a>) -> Self {
        let listed = spec.listed_namespaces(cycle.namespace());
        let namespaces = match &spec.namespace_selector {
            None => Some(Cow::Borrowed(listed)),
            // The scheduler also tries the selector on an empty set of labels, so one made only of NotIn and
            // DoesNotExist matches every namespace (kubernetes/kubernetes#141526).
            Some(selector) if selector.matches(&Labels::new()) => None,
            Some(selector) => {
                cycle.warning_log.consult(&[Kind::Namespace]);
                let steps_per_namespace = 1 + selector.size();
                let all = cycle.cluster.catalog.all::<Namespace>();
                let all = all.take_while(|_| cycle.budget.spend(steps_per_namespace).is_ok());
                let selected = all.filter(|namespace| selector.matches(&namespace.metadata.labels));
                Some(selected.map(|namespace| &namespace.metadata.name).chain(listed).cloned().collect())
            }
        };
        Self { spec, namespaces }
    }

    fn topology_key(&self) -> &'a Text {
        &self.spec.topology_key
    }

    /// What one call of [`Self::matches`] costs, in a budget's steps.
    fn steps_per_match(&self) -> usize {
        let namespace_count = self.namespaces.as_deref().map_or(0, <[Text]>::len);
        1 + namespace_count + self.spec.label_selector.as_ref().map_or(0, LabelSelector::size)
    }

    /// Whether the term matches a pod with this namespace and these labels.
    fn matches(&self, namespace: &Text, labels: &Labels) -> bool {
        self.namespaces.as_ref().is_none_or(|names| names.contains(namespace)) && self.spec.selects(labels)
    }

    /// Whether any node has the term's topology key. If none has, no pod is in any of its domains.
    fn has_domains(&self, cycle: &Cycle<'a>) -> bool {
        !cycle.nodes().label_index(self.topology_key()).nodes.is_empty()
    }

    /// The groups of existing pods that the term matches. A term without a label selector matches none.
    fn matching_groups(&self, cycle: &Cycle<'a>) -> Vec<&'a LabelGroup> {
        let Some(selector) = &self.spec.label_selector else { return Vec::new() };
        let namespaces = self.namespaces.as_deref().map_or(Namespaces::Any, Namespaces::Only);
        cycle.cluster.label_groups.selected_by(selector, namespaces, cycle.budget)
    }
}
