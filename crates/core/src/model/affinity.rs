//! How a pod asks for some nodes, and for some neighbours.

use super::{LabelSelector, Labels, NodeSelector, NodeTerm, Text};

api_enums! {
    #[derive(Default)]
    pub enum WhenUnsatisfiable {
        #[default]
        #[serde(rename = "")]
        Unset,
        DoNotSchedule,
        ScheduleAnyway,
    }

    pub enum InclusionPolicy {
        Honor,
        Ignore,
    }
}

api_structs! {
    pub struct Affinity {
        pub node_affinity: NodeAffinity,
        pub pod_affinity: PodAffinity,
        pub pod_anti_affinity: PodAffinity,
    }

    pub struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Option<NodeSelector>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        pub preferred: Vec<NodePreference>,
    }

    pub struct NodePreference {
        pub weight: i32,
        pub preference: NodeTerm,
    }

    pub struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Vec<PodTerm>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        pub preferred: Vec<PodPreference>,
    }

    pub struct PodPreference {
        pub weight: i32,
        pub pod_affinity_term: PodTerm,
    }

    pub struct PodTerm {
        pub label_selector: Option<LabelSelector>,
        pub namespaces: Vec<Text>,
        pub namespace_selector: Option<LabelSelector>,
        pub topology_key: Text,
        pub match_label_keys: Vec<Text>,
        pub mismatch_label_keys: Vec<Text>,
    }

    pub struct SpreadConstraint {
        pub max_skew: i32,
        pub topology_key: Text,
        pub when_unsatisfiable: WhenUnsatisfiable,
        pub label_selector: Option<LabelSelector>,
        pub min_domains: Option<i32>,
        pub node_affinity_policy: Option<InclusionPolicy>,
        pub node_taints_policy: Option<InclusionPolicy>,
        pub match_label_keys: Vec<Text>,
    }
}

/// What a term does to the domains that hold a pod it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TermKind {
    Requires,
    Forbids,
    /// Negative for anti-affinity.
    Prefers(i32),
}

impl Affinity {
    pub fn pod_terms(&self) -> impl Iterator<Item = (TermKind, &PodTerm)> {
        [(&self.pod_affinity, TermKind::Requires, 1), (&self.pod_anti_affinity, TermKind::Forbids, -1)]
            .into_iter()
            .flat_map(|(rules, term_kind, sign)| {
                let preferred = rules.preferred.iter();
                let preferred =
                    preferred.map(move |p| (TermKind::Prefers(p.weight.saturating_mul(sign)), &p.pod_affinity_term));
                rules.required.iter().map(move |term| (term_kind, term)).chain(preferred)
            })
    }

    pub fn pod_terms_mut(&mut self) -> impl Iterator<Item = &mut PodTerm> {
        [&mut self.pod_affinity, &mut self.pod_anti_affinity].into_iter().flat_map(|rules| {
            rules.required.iter_mut().chain(rules.preferred.iter_mut().map(|p| &mut p.pod_affinity_term))
        })
    }
}

impl PodTerm {
    /// The namespaces that the term lists, or its owner's when it says nothing about namespaces.
    pub fn listed_namespaces<'a>(&'a self, owner: &'a Text) -> &'a [Text] {
        if self.namespaces.is_empty() && self.namespace_selector.is_none() {
            std::slice::from_ref(owner)
        } else {
            &self.namespaces
        }
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.label_selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

/// A resident's term in a form that does not depend on its owner, so that equal ones can be stored once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExistingPodTerm {
    pub term_kind: TermKind,
    pub term: PodTerm,
}

impl ExistingPodTerm {
    pub fn new(term_kind: TermKind, term: &PodTerm, owner: &Text) -> Self {
        Self { term_kind, term: PodTerm { namespaces: term.listed_namespaces(owner).to_vec(), ..term.clone() } }
    }

    pub fn matches(&self, namespace: &Text, namespace_labels: &Labels, labels: &Labels) -> bool {
        let selects_namespace = |selector: &LabelSelector| selector.matches(namespace_labels);
        (self.term.namespaces.contains(namespace)
            || self.term.namespace_selector.as_ref().is_some_and(selects_namespace))
            && self.term.selects(labels)
    }
}
