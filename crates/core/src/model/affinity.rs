//! A pod's node affinity, pod affinity and anti-affinity, and topology spread constraints.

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

    /// Whether a spread constraint leaves out the nodes that the pod's node affinity, or their taints, rule out.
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

    /// Kubernetes' `PreferredSchedulingTerm`.
    pub struct NodePreference {
        pub weight: i32,
        pub preference: NodeTerm,
    }

    /// Kubernetes' `PodAffinity` and `PodAntiAffinity`, which have the same fields.
    pub struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Vec<PodTerm>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        pub preferred: Vec<PodPreference>,
    }

    /// Kubernetes' `WeightedPodAffinityTerm`.
    pub struct PodPreference {
        pub weight: i32,
        pub pod_affinity_term: PodTerm,
    }

    /// Kubernetes' `PodAffinityTerm`.
    pub struct PodTerm {
        pub label_selector: Option<LabelSelector>,
        pub namespaces: Vec<Text>,
        pub namespace_selector: Option<LabelSelector>,
        pub topology_key: Text,
        pub match_label_keys: Vec<Text>,
        pub mismatch_label_keys: Vec<Text>,
    }

    /// Kubernetes' `TopologySpreadConstraint`.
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

/// What a pod affinity term says of the topology domains that hold a pod that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TermKind {
    /// The term is required affinity.
    Requires,
    /// The term is required anti-affinity.
    Forbids,
    /// The term is preferred, with this weight. The weight is negative for anti-affinity.
    Prefers(i32),
}

impl Affinity {
    /// Every term of the pod's affinity and then of its anti-affinity, required ones before preferred ones.
    pub fn pod_terms(&self) -> impl Iterator<Item = (TermKind, &PodTerm)> {
        let affinity = self.pod_affinity.terms(TermKind::Requires, TermKind::Prefers);
        let anti_affinity =
            self.pod_anti_affinity.terms(TermKind::Forbids, |weight| TermKind::Prefers(weight.saturating_neg()));
        affinity.chain(anti_affinity)
    }

    pub fn pod_terms_mut(&mut self) -> impl Iterator<Item = &mut PodTerm> {
        self.pod_affinity.terms_mut().chain(self.pod_anti_affinity.terms_mut())
    }
}

impl PodAffinity {
    fn terms(
        &self,
        required_kind: TermKind,
        preferred_kind: impl Fn(i32) -> TermKind,
    ) -> impl Iterator<Item = (TermKind, &PodTerm)> {
        let required = self.required.iter().map(move |term| (required_kind, term));
        let preferred =
            self.preferred.iter().map(move |entry| (preferred_kind(entry.weight), &entry.pod_affinity_term));
        required.chain(preferred)
    }

    fn terms_mut(&mut self) -> impl Iterator<Item = &mut PodTerm> {
        let preferred = self.preferred.iter_mut().map(|entry| &mut entry.pod_affinity_term);
        self.required.iter_mut().chain(preferred)
    }
}

impl PodTerm {
    /// The namespaces that the term lists. One that says nothing about namespaces means that of the pod that has it.
    pub fn listed_namespaces<'a>(&'a self, own_namespace: &'a Text) -> &'a [Text] {
        if self.namespaces.is_empty() && self.namespace_selector.is_none() {
            std::slice::from_ref(own_namespace)
        } else {
            &self.namespaces
        }
    }

    /// Whether the term's label selector matches a pod with these labels, whatever its namespace.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.label_selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

/// A term of a pod that is in the cluster already. Its namespaces are written out, so that it means the same whichever
/// pod has it, and equal terms can be stored once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExistingPodTerm {
    pub term_kind: TermKind,
    pub term: PodTerm,
}

impl ExistingPodTerm {
    pub fn new(term_kind: TermKind, term: &PodTerm, own_namespace: &Text) -> Self {
        let namespaces = term.listed_namespaces(own_namespace).to_vec();
        Self { term_kind, term: PodTerm { namespaces, ..term.clone() } }
    }

    /// Whether the term matches a pod that has `labels`, in a namespace that has `namespace_labels`.
    pub fn matches(&self, namespace: &Text, namespace_labels: &Labels, labels: &Labels) -> bool {
        let term = &self.term;
        let covers_namespace = term.namespaces.contains(namespace)
            || term.namespace_selector.as_ref().is_some_and(|selector| selector.matches(namespace_labels));
        covers_namespace && term.selects(labels)
    }
}
