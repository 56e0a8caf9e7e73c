//! Which residents a pod's terms match, and which residents' terms match the pod.

mod filter;
mod score;

use std::borrow::Cow;

pub use self::{filter::prepare, score::score};
use super::Cycle;
use crate::index::{LabelGroup, Namespaces};
use crate::model::{Kind, Labels, Namespace, PodTerm, Text};

/// A term of the incoming pod, with its namespaces resolved.
struct Term<'a> {
    term: &'a PodTerm,
    /// `None` for all.
    namespaces: Option<Cow<'a, [Text]>>,
}

impl<'a> Term<'a> {
    fn new(term: &'a PodTerm, cycle: &Cycle<'a>) -> Self {
        let listed = term.listed_namespaces(cycle.namespace());
        let namespaces = match &term.namespace_selector {
            None => Some(Cow::Borrowed(listed)),
            // The scheduler also tries the selector on an empty set of labels, so one made only of NotIn and
            // DoesNotExist matches every namespace (kubernetes/kubernetes#141526).
            Some(selector) if selector.matches(&Labels::new()) => None,
            Some(selector) => {
                cycle.warning_log.consult(&[Kind::Namespace]);
                let selected =
                    cycle.cluster.catalog.all::<Namespace>().filter(|it| selector.matches(&it.metadata.labels));
                Some(selected.map(|namespace| &namespace.metadata.name).chain(listed).cloned().collect())
            }
        };
        Self { term, namespaces }
    }

    fn key(&self) -> &'a Text {
        &self.term.topology_key
    }

    fn matches(&self, namespace: &Text, labels: &Labels) -> bool {
        self.namespaces.as_ref().is_none_or(|names| names.contains(namespace)) && self.term.selects(labels)
    }

    fn label_groups(&self, cycle: &Cycle<'a>) -> Vec<&'a LabelGroup> {
        let namespaces = self.namespaces.as_deref().map_or(Namespaces::Any, Namespaces::Only);
        let label_groups = &cycle.cluster.label_groups;
        self.term
            .label_selector
            .iter()
            .flat_map(|selector| label_groups.matching(namespaces, selector.requirements()))
            .collect()
    }
}
