//! One pod set of a job: its pods, and how they bear on each other.

use std::borrow::Cow;

use itertools::Itertools;
use smol_str::format_smolstr;

use crate::decide::{AdmittedPod, Pipeline};
use crate::index::{LabelIndex, Snapshot};
use crate::manifest::{PER_POD_LABELS, PodSet};
use crate::model::{
    Binding, Catalog, ExistingPodTerm, LabelSelector, PersistentVolumeClaim, Plugin, Pod, PodInfo, PodInterners,
    PodSpec, PodStatus, PodTerm, Profile, SpreadConstraint, TermKind, Text, Version, WarningKind, WhenUnsatisfiable,
    names,
};
use crate::rules::{Cycle, WarningLog};

#[derive(Clone)]
pub struct Member<'a> {
    /// With its pod admitted.
    pub set: PodSet,
    pub admitted: &'a AdmittedPod<'a>,
    pub warning_log: &'a WarningLog,
    /// One of its pods, not yet on a node.
    pub pod_info: PodInfo,
    /// Anti-affinity terms that allow only one of its pods in a domain.
    pub exclusive: Vec<(PodTerm, &'a LabelIndex)>,
    /// The keys over which its pods must spread.
    pub spread: Vec<&'a LabelIndex>,
    /// Keys over which one of its pods may or may not keep out the next.
    pub maybe_exclusive_keys: Vec<&'a LabelIndex>,
    /// The keys over which its pods must follow the first, unless they have other company.
    pub self_affinity_keys: Vec<&'a LabelIndex>,
    profile: &'a Profile,
    version: Version,
    position: usize,
    /// It is one pod that the cluster holds already, waiting for a node.
    is_waiting: bool,
}

impl<'a> Member<'a> {
    pub fn new(set: &PodSet, admitted: &'a AdmittedPod<'a>, position: usize) -> Self {
        let Cycle { cluster, profile, version, warning_log, .. } = admitted.cycle();
        let mut pod = admitted.pod.clone();
        let is_waiting = set.is_admitted
            && set.count == 1
            && cluster.pod(&pod.key()).is_some_and(|it| !matches!(it.binding, Binding::Bound(_)));
        if !is_waiting {
            pod.status = PodStatus::default();
        }
        let (meta, spec, nodes) = (&pod.metadata, &pod.spec, &cluster.nodes);
        let applies = |plugin| spec.node_name.is_empty() && profile.filters.contains(&plugin);
        let selecting_itself = |terms: &[PodTerm]| {
            let found = terms.iter().filter(|term| applies(Plugin::InterPodAffinity) && term.selects(&meta.labels));
            found.map(|term| (term.clone(), nodes.label_index(&term.topology_key))).collect_vec()
        };
        let (exclusive, maybe_exclusive_keys): (Vec<_>, Vec<_>) =
            selecting_itself(&spec.affinity.pod_anti_affinity.required)
                .into_iter()
                .partition(|(term, _)| reaches(term, &pod, &pod, &cluster.catalog));
        let keys = |terms: Vec<(PodTerm, &'a LabelIndex)>| terms.into_iter().map(|(_, topology)| topology).collect();
        let spread = hard_spread(&pod, profile).filter(|it| applies(Plugin::PodTopologySpread) && counts(it, &pod));
        let member = Self {
            admitted,
            warning_log,
            pod_info: PodInfo::new(pod.clone(), &mut PodInterners::default()),
            exclusive,
            spread: spread.map(|it| nodes.label_index(&it.topology_key)).collect(),
            maybe_exclusive_keys: keys(maybe_exclusive_keys),
            self_affinity_keys: keys(selecting_itself(&spec.affinity.pod_affinity.required)),
            profile,
            version,
            position,
            is_waiting,
            set: PodSet { pod, ..set.clone() },
        };
        member.warn_of_per_pod_labels();
        member
    }

    pub fn spec(&self) -> &PodSpec {
        &self.set.pod.spec
    }

    pub fn min_count(&self) -> u32 {
        self.set.min_count.unwrap_or(u32::MAX).min(self.set.count)
    }

    /// Larger pods are harder to place.
    pub fn bulk(&self) -> (i64, usize, i64, i64, u32) {
        let (requests, claims) = (&self.pod_info.shared.requests, self.spec().resource_claims.len());
        (requests.gpus(), claims, requests.of(names::CPU), requests.of(names::MEMORY), self.set.count)
    }

    pub fn cycle<'c>(&'c self, cluster: &'c Snapshot, pod: &'c Pod) -> Cycle<'c> {
        Cycle::new(cluster, pod, self.profile, self.version, self.warning_log)
    }

    /// Unless it is the waiting pod itself, a name that no real pod can have, so that it takes the place of none.
    pub fn name(&self, index: u32) -> Text {
        match self.position {
            _ if self.is_waiting => self.set.pod.metadata.name.clone(),
            0 => format_smolstr!("{}[{index}]", self.set.name),
            position => format_smolstr!("{}[{index}] of job {}", self.set.name, position + 1),
        }
    }

    /// The set as if it began with this pod. Only volume claims tell its pods apart.
    pub fn starting_at(&self, index: u32) -> Cow<'_, PodSet> {
        if self.set.stateful_claims.is_empty() && self.spec().volumes.iter().all(|it| it.ephemeral.is_none()) {
            return Cow::Borrowed(&self.set);
        }
        let mut set = self.set.with_claims_of_replica(index);
        set.pod.metadata.name = self.name(index);
        Cow::Owned(set)
    }

    /// Whether the next pod takes more than resources and ports, so that only the rules can tell if another fits.
    pub fn takes_claims(&self, pipeline: &Pipeline<'_>) -> bool {
        let is_for_all = |claim: &PersistentVolumeClaim| {
            claim.is_bound() && claim.spec.access_modes.iter().all(|mode| mode != "ReadWriteOncePod")
        };
        !self.set.stateful_claims.is_empty()
            || pipeline.filters.iter().any(|(plugin, _)| *plugin == Plugin::DynamicResources)
            || self.spec().volumes.iter().any(|volume| volume.has_disk() || volume.ephemeral.is_some())
            || pipeline.cycle.volume_claims().any(|(_, _, claim)| claim.is_some_and(|claim| !is_for_all(claim)))
    }

    /// Whether pods of `other` could be the company that this set's affinity requires.
    pub fn may_follow(&self, other: &Self) -> bool {
        let terms = &self.spec().affinity.pod_affinity.required;
        !terms.is_empty() && terms.iter().all(|term| term.selects(&other.set.pod.metadata.labels))
    }

    /// Whether pods of `other` could even out a spread for this set.
    pub fn spreads_with(&self, other: &Self) -> bool {
        hard_spread(&self.set.pod, self.profile).any(|constraint| counts(constraint, &other.set.pod))
    }

    /// Whether the two are judged by the same rules.
    pub fn is_scheduled_like(&self, other: &Self) -> bool {
        std::ptr::eq(self.profile, other.profile) && self.set.pod.metadata.namespace == other.set.pod.metadata.namespace
    }

    /// Whether one of its pods may fit only after some other pod of the job, or only before.
    pub fn minds_order(&self) -> bool {
        let affinity = &self.spec().affinity;
        !affinity.pod_affinity.required.is_empty()
            || affinity.pod_anti_affinity.required.iter().any(|term| term.namespace_selector.is_some())
            || hard_spread(&self.set.pod, self.profile).next().is_some()
    }

    /// For the sake of the warning that [`AdmittedPod::feasible`] gives.
    pub fn note_cloud_tolerations(&self) {
        self.admitted.feasible(&Pipeline::new(&self.admitted.cycle(), &self.admitted.candidates));
    }

    fn warn_of_per_pod_labels(&self) {
        let affinity = &self.spec().affinity;
        let terms = affinity.pod_affinity.required.iter().chain(&affinity.pod_anti_affinity.required);
        let spread = hard_spread(&self.set.pod, self.profile).flat_map(|it| &it.label_selector);
        let tests = terms.flat_map(|term| &term.label_selector).chain(spread).flat_map(LabelSelector::requirements);
        for test in tests.filter(|test| self.set.count > 1 && PER_POD_LABELS.contains(&test.key.as_str())) {
            let (key, set) = (test.key, &self.set.name);
            let message =
                format!("{key} may differ among the pods of {set}; all are judged with the first one's value");
            self.warning_log.warn(WarningKind::NotModelled, message);
        }
    }
}

/// Whether `owner`'s term, once `owner` is on a node, matches `pod`.
pub fn reaches(term: &PodTerm, owner: &Pod, pod: &Pod, catalog: &Catalog) -> bool {
    let (term, meta) = (ExistingPodTerm::new(TermKind::Forbids, term, &owner.metadata.namespace), &pod.metadata);
    term.matches(&meta.namespace, catalog.namespace_labels(&meta.namespace), &meta.labels)
}

fn hard_spread<'a>(pod: &'a Pod, profile: &'a Profile) -> impl Iterator<Item = &'a SpreadConstraint> {
    let own = &pod.spec.topology_spread_constraints[..];
    let constraints = if own.is_empty() { profile.default_constraints.as_deref().unwrap_or_default() } else { own };
    constraints.iter().filter(|it| it.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule)
}

/// Whether the constraint may count the pod. A profile's has no selector until it is applied.
fn counts(constraint: &SpreadConstraint, pod: &Pod) -> bool {
    constraint.label_selector.as_ref().is_none_or(|selector| selector.matches(&pod.metadata.labels))
}
