//! One pod set of a gang: its pods, and how they bear on each other through affinity and spread.

use std::borrow::Cow;

use itertools::Itertools;
use smol_str::format_smolstr;

use crate::decide::{AdmittedPod, Pipeline};
use crate::index::LabelIndex;
use crate::manifest::{PER_POD_LABELS, PodSet};
use crate::model::{
    Binding, Catalog, ExistingPodTerm, Key, LabelSelector, PersistentVolumeClaim, Plugin, Pod, PodInfo, PodInterners,
    PodSpec, PodStatus, PodTerm, Profile, SpreadConstraint, TermKind, Text, WarningKind, WhenUnsatisfiable, names,
};

/// A pod set. Each `LabelIndex` in it stands for a topology key.
#[derive(Clone)]
pub struct Member<'a> {
    /// With its pod admitted.
    pub set: PodSet,
    pub admitted: &'a AdmittedPod<'a>,
    /// One of its pods, not yet on a node.
    pub pod_info: PodInfo,
    /// Anti-affinity terms that match the set's own pods, so that a domain holds only one of them.
    pub exclusive_terms: Vec<(PodTerm, &'a LabelIndex)>,
    /// The keys of anti-affinity terms that select its own labels, but perhaps not its own namespace.
    pub maybe_exclusive_keys: Vec<&'a LabelIndex>,
    /// The keys of the hard spread constraints that count its own pods.
    pub spread_keys: Vec<&'a LabelIndex>,
    /// The keys of affinity terms that match its own pods. Unless other pods match too, the rest follow the first.
    pub self_affinity_keys: Vec<&'a LabelIndex>,
    job_position: usize,
    /// The set is a single Pending pod that the cluster holds already.
    is_existing_pod: bool,
}

/// What makes a pod set hard to place, most important first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberSize {
    gpus: i64,
    resource_claims: usize,
    cpu: i64,
    memory: i64,
    pods: u32,
}

impl<'a> Member<'a> {
    pub fn new(set: &PodSet, admitted: &'a AdmittedPod<'a>, job_position: usize, interners: &mut PodInterners) -> Self {
        let cluster = &*admitted.cluster;
        let profile = &*admitted.profile;
        let mut pod = admitted.pod.clone();
        let is_pending = |existing: &PodInfo| !matches!(existing.binding, Binding::Bound(_));
        let is_existing_pod = set.passed_api_admission
            && set.count == 1
            && cluster.pod(&pod.metadata.key()).is_some_and(|pod| is_pending(pod));
        if !is_existing_pod {
            pod.status = PodStatus::default();
        }

        let is_filtered_by = |plugin| pod.spec.node_name.is_empty() && profile.filters.contains(&plugin);
        let selects_itself =
            |term: &&PodTerm| is_filtered_by(Plugin::InterPodAffinity) && term.selects(&pod.metadata.labels);
        let key_of = |term: &PodTerm| cluster.nodes.label_index(&term.topology_key);
        let affinity = &pod.spec.affinity;
        let anti_affinity = affinity.pod_anti_affinity.required.iter().filter(selects_itself).unique();
        let (exclusive, maybe_exclusive): (Vec<_>, Vec<_>) =
            anti_affinity.partition(|term| term_matches(term, &pod, &pod, &cluster.catalog));
        let spread = hard_spread(&pod, profile)
            .filter(|constraint| is_filtered_by(Plugin::PodTopologySpread) && may_count(constraint, &pod));

        let member = Self {
            admitted,
            pod_info: PodInfo::new(pod.clone(), interners),
            exclusive_terms: exclusive.into_iter().map(|term| (term.clone(), key_of(term))).collect(),
            maybe_exclusive_keys: distinct_keys(maybe_exclusive.into_iter().map(key_of)),
            spread_keys: spread.map(|constraint| cluster.nodes.label_index(&constraint.topology_key)).collect(),
            self_affinity_keys: distinct_keys(affinity.pod_affinity.required.iter().filter(selects_itself).map(key_of)),
            job_position,
            is_existing_pod,
            set: PodSet { pod, ..set.clone() },
        };
        member.warn_of_per_pod_labels();
        member
    }

    pub fn spec(&self) -> &PodSpec {
        &self.set.pod.spec
    }

    fn profile(&self) -> &Profile {
        &self.admitted.profile
    }

    pub fn min_count(&self) -> u32 {
        self.set.required_count()
    }

    pub fn size(&self) -> MemberSize {
        let requests = &self.pod_info.shared.requests;
        MemberSize {
            gpus: self.admitted.cluster.accelerators.count(requests),
            resource_claims: self.spec().resource_claims.len(),
            cpu: requests.of(names::CPU),
            memory: requests.of(names::MEMORY),
            pods: self.set.count,
        }
    }

    /// How many of its anti-affinity terms and spread constraints keep its own pods apart.
    pub fn separating_rule_count(&self) -> usize {
        self.exclusive_terms.len() + self.maybe_exclusive_keys.len() + self.spread_keys.len()
    }

    /// How many labels, terms, ports and volumes the cluster's index records for each of its pods.
    pub fn indexed_entries(&self) -> usize {
        let PodInfo { labels, shared, .. } = &self.pod_info;
        labels.len() + shared.terms.len() + shared.host_ports.len() + self.spec().volumes.len()
    }

    /// A new pod gets a name that no real pod can have, so that it takes the place of none.
    pub fn pod_name(&self, index: u32) -> Text {
        match self.job_position {
            _ if self.is_existing_pod => self.set.pod.metadata.name.clone(),
            0 => format_smolstr!("{}[{index}]", self.set.name),
            position => format_smolstr!("{}[{index}] of job {}", self.set.name, position + 1),
        }
    }

    /// The set as if it began with this pod.
    pub fn starting_at(&self, index: u32) -> Cow<'_, PodSet> {
        self.set.starting_at(index, || self.pod_name(index))
    }

    /// The pod of this index, as the cluster's index would keep it.
    pub fn pod(&self, index: u32) -> PodInfo {
        let pod = match self.starting_at(index) {
            Cow::Borrowed(_) => self.pod_info.clone(),
            Cow::Owned(set) => PodInfo::new(set.pod, &mut PodInterners::default()),
        };
        PodInfo { key: Key { name: self.pod_name(index), ..pod.key }, ..pod }
    }

    /// Whether the next pod takes more than resources and ports.
    pub fn takes_claims(&self, pipeline: &Pipeline<'_>) -> bool {
        pipeline.has_filter(Plugin::DynamicResources) || self.takes_volumes(pipeline)
    }

    /// Whether the next pod takes a volume, or an attachment, that the one after it cannot have too.
    pub fn takes_volumes(&self, pipeline: &Pipeline<'_>) -> bool {
        let serves_every_pod = |claim: &PersistentVolumeClaim| {
            claim.is_bound() && claim.spec.access_modes.iter().all(|mode| mode != "ReadWriteOncePod")
        };
        let mut existing_claims = pipeline.cycle.volume_claims().filter_map(|(_, _, claim)| claim);
        !self.set.stateful_claims.is_empty()
            || self.spec().volumes.iter().any(|volume| volume.has_disk() || volume.ephemeral.is_some())
            || existing_claims.any(|claim| !serves_every_pod(claim))
    }

    /// Whether pods of `other` could be the ones that this set's required affinity asks for.
    pub fn has_affinity_to(&self, other: &Self) -> bool {
        let terms = &self.spec().affinity.pod_affinity.required;
        !terms.is_empty() && terms.iter().all(|term| term.selects(&other.set.pod.metadata.labels))
    }

    /// Whether pods of `other` could even out a spread for this set.
    pub fn spreads_with(&self, other: &Self) -> bool {
        hard_spread(&self.set.pod, self.profile()).any(|constraint| may_count(constraint, &other.set.pod))
    }

    /// Whether the two have the same profile and namespace, and so are judged by the same rules.
    pub fn is_scheduled_like(&self, other: &Self) -> bool {
        std::ptr::eq(self.profile(), other.profile())
            && self.set.pod.metadata.namespace == other.set.pod.metadata.namespace
    }

    /// Whether one of its pods may fit only after some other pod of the job, or only before.
    pub fn depends_on_order(&self) -> bool {
        let affinity = &self.spec().affinity;
        !affinity.pod_affinity.required.is_empty()
            || affinity.pod_anti_affinity.required.iter().any(|term| term.namespace_selector.is_some())
            || hard_spread(&self.set.pod, self.profile()).next().is_some()
    }

    pub fn warn(&self, kind: WarningKind, message: impl Into<String>) {
        self.admitted.warning_log().warn(kind, message);
    }

    /// For a set that does not fit.
    pub fn warn_if_only_a_resource_taint_blocks(&self) {
        let cycle = self.admitted.cycle();
        if Pipeline::new(&cycle, &self.admitted.candidates).feasible().is_clear() {
            self.admitted.warn_if_only_a_resource_taint_blocks(&cycle);
        }
    }

    fn warn_of_per_pod_labels(&self) {
        if self.set.count <= 1 {
            return;
        }
        let affinity = &self.spec().affinity;
        let terms = affinity.pod_affinity.required.iter().chain(&affinity.pod_anti_affinity.required);
        let of_terms = terms.flat_map(|term| &term.label_selector);
        let of_spread = hard_spread(&self.set.pod, self.profile()).flat_map(|constraint| &constraint.label_selector);
        let keys = of_terms.chain(of_spread).flat_map(LabelSelector::requirements).map(|requirement| requirement.key);
        for key in keys.filter(|key| PER_POD_LABELS.contains(&key.as_str())).unique() {
            let set = &self.set.name;
            let message =
                format!("{key} may differ among the pods of {set}; all are judged with the first one's value");
            self.warn(WarningKind::NotModelled, message);
        }
    }
}

/// Each topology key once, so that work on a set's keys grows with the cluster's labels and not with the set's terms.
pub fn distinct_keys<'a>(keys: impl Iterator<Item = &'a LabelIndex>) -> Vec<&'a LabelIndex> {
    keys.unique_by(|&key| std::ptr::from_ref(key)).collect()
}

/// Whether `owner`'s anti-affinity term, once `owner` is on a node, matches `pod`.
pub fn term_matches(term: &PodTerm, owner: &Pod, pod: &Pod, catalog: &Catalog) -> bool {
    let term = ExistingPodTerm::new(TermKind::Forbids, term, &owner.metadata.namespace);
    let namespace = &pod.metadata.namespace;
    term.matches(namespace, catalog.namespace_labels(namespace), &pod.metadata.labels)
}

/// The pod's `DoNotSchedule` spread constraints or, if it has no constraints at all, the profile's.
fn hard_spread<'a>(pod: &'a Pod, profile: &'a Profile) -> impl Iterator<Item = &'a SpreadConstraint> {
    let own = &pod.spec.topology_spread_constraints[..];
    let constraints = if own.is_empty() { profile.default_constraints.as_deref().unwrap_or_default() } else { own };
    constraints.iter().filter(|constraint| constraint.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule)
}

/// Whether the constraint may count the pod. A profile's constraint has no selector until it is applied.
fn may_count(constraint: &SpreadConstraint, pod: &Pod) -> bool {
    constraint.label_selector.as_ref().is_none_or(|selector| selector.matches(&pod.metadata.labels))
}
