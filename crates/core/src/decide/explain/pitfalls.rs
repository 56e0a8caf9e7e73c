//! Finds what a pod's spec allows, and its author probably did not mean.

use foldhash::HashSet;
use itertools::Itertools;

use super::near_miss::{self, TolerationFault, UnknownLabel, failed_toleration};
use crate::decide::GpuSlices;
use crate::index::{NodeSet, Nodes, StoredNodeSet, difference, filtered};
use crate::model::{NodeTerm, Operator, PodSpec, Quantity, Requirement, RequirementRef, Taint, Text, names};
use crate::rules::{Cycle, node_affinity};

/// How many label requirements are looked up, since each can cost a search for a near match.
const MAX_LABELS_CHECKED: usize = 32;
/// Looking for a misspelling compares every character of one key with every one of the other, this many in a step.
const COMPARISONS_PER_STEP: usize = 4;

/// One likely mistake. Where it has a `node`, that is an example: the first by name.
pub enum Pitfall {
    /// The pod has a `nodeName`, which skips the scheduler.
    NodeName,
    UnknownLabel(UnknownLabel),
    TolerationMismatch {
        taint: Taint,
        fault: TolerationFault,
    },
    /// A toleration has the key of a label, which no taint has.
    LabelUsedAsTaint {
        key: Text,
    },
    /// Every node that the pod selects, or prefers, has a taint that it does not tolerate.
    AffinityWithoutToleration {
        is_preference: bool,
        taint: Taint,
    },
    /// Two terms only exclude nodes. Terms are ORed, so each lets in what the other keeps out.
    NotInAcrossTerms {
        first: NodeTerm,
        second: NodeTerm,
        node: Text,
    },
    /// A number of bytes is so small that it was probably written with `m` for `Mi`.
    Millibytes {
        resource: Text,
        quantity: Quantity,
    },
    EvictedAfterLanding {
        node: Text,
        seconds: i64,
        taint: Taint,
    },
    /// A toleration without a key lets the pod onto a cordoned node.
    WildcardBeatsCordon {
        node: Text,
    },
    /// The pod tolerates dedicated nodes, but can also land off them.
    TolerationDoesNotAttract {
        taint: Taint,
        node: Text,
    },
    CpuPodOnGpuNode {
        node: Text,
    },
    /// Some nodes that it fits on would give it slices, where it asks for whole GPUs.
    GpuSlices(GpuSlices),
    /// No feasible node meets a preferred term.
    UnmetPreference {
        term: NodeTerm,
        is_met_by_other_nodes: bool,
    },
    /// Required anti-affinity to the pod's own kind caps its replicas at the number of domains.
    AntiAffinityForSpread {
        key: Text,
        domains: usize,
    },
}

/// At most one of each kind: the first instance is enough to teach the rule.
pub fn find(cycle: &Cycle<'_>, feasible: &NodeSet) -> Vec<Pitfall> {
    let inspection = Inspection { cycle, spec: &cycle.pod.spec, nodes: cycle.nodes(), feasible };
    let (taints_used_as_labels, unknown_labels): (Vec<_>, Vec<_>) =
        inspection.unknown_labels().partition(|unknown| matches!(unknown, UnknownLabel::IsTaint(_)));
    let found = [
        inspection.has_node_name().then_some(Pitfall::NodeName),
        taints_used_as_labels.into_iter().next().map(Pitfall::UnknownLabel),
        unknown_labels.into_iter().next().map(Pitfall::UnknownLabel),
        GpuSlices::among(feasible, cycle).map(Pitfall::GpuSlices),
        inspection.toleration_mismatch(),
        inspection.label_used_as_taint(),
        inspection.affinity_without_toleration(),
        inspection.not_in_across_terms(),
        inspection.millibytes(),
        inspection.evicted_after_landing(),
        inspection.wildcard_beats_cordon(),
        inspection.toleration_does_not_attract(),
        inspection.cpu_pod_on_gpu_node(),
        inspection.unmet_preference(),
        inspection.anti_affinity_for_spread(),
    ];
    found.into_iter().flatten().collect()
}

struct Inspection<'a> {
    cycle: &'a Cycle<'a>,
    spec: &'a PodSpec,
    nodes: &'a Nodes,
    feasible: &'a NodeSet,
}

impl<'a> Inspection<'a> {
    fn has_node_name(&self) -> bool {
        !self.spec.node_name.is_empty()
    }

    fn required_terms(&self) -> impl Iterator<Item = &'a NodeTerm> + Clone + use<'a> {
        self.spec.affinity.node_affinity.required.iter().flat_map(|required| &required.node_selector_terms)
    }

    fn preferred_terms(&self) -> impl Iterator<Item = &'a NodeTerm> + use<'a> {
        let preferred = self.spec.affinity.node_affinity.preferred.iter();
        preferred.map(|weighted| &weighted.preference).filter(|term| !term.is_empty())
    }

    /// The cluster's taints, for as long as the budget pays for comparing each with every toleration.
    fn taints(&self) -> impl Iterator<Item = (&'a Taint, &'a StoredNodeSet)> {
        self.nodes.taints().take_while(|_| self.cycle.budget.spend(1 + self.spec.tolerations.len()).is_ok())
    }

    fn nodes_matching(&self, term: &NodeTerm) -> NodeSet {
        node_affinity::nodes_matching_term(term, self.cycle)
    }

    fn untolerated_taints(&self) -> impl Iterator<Item = (&'a Taint, &'a StoredNodeSet)> {
        self.taints().filter(|(taint, _)| !taint.is_tolerated_by(&self.spec.tolerations))
    }

    /// The first of `nodes` by name.
    fn example(&self, nodes: &NodeSet) -> Option<Text> {
        self.nodes.in_order(nodes).next().map(|node| self.nodes.name(node).clone())
    }

    fn unknown_labels(&self) -> impl Iterator<Item = UnknownLabel> {
        let in_selector = self.spec.node_selector.iter().map(RequirementRef::equals);
        let terms = self.required_terms().chain(self.preferred_terms());
        let in_terms = terms.flat_map(|term| &term.match_expressions).map(Requirement::to_ref);
        let requirements = in_selector.chain(in_terms).take(MAX_LABELS_CHECKED);
        requirements.filter_map(|requirement| near_miss::unknown_label(requirement, self.nodes))
    }

    fn toleration_mismatch(&self) -> Option<Pitfall> {
        let key_bytes: usize = self.spec.tolerations.iter().map(|toleration| toleration.key.len()).sum();
        self.untolerated_taints().find_map(|(taint, _)| {
            self.cycle.budget.spend(key_bytes * taint.key.len() / COMPARISONS_PER_STEP).ok()?;
            let fault = failed_toleration(taint, self.cycle)?.fault;
            Some(Pitfall::TolerationMismatch { taint: taint.clone(), fault })
        })
    }

    fn label_used_as_taint(&self) -> Option<Pitfall> {
        let is_label = |key: &Text| !self.nodes.label_index(key).nodes.is_empty();
        let taint_keys: HashSet<&Text> = self.nodes.taints().map(|(taint, _)| &taint.key).collect();
        let is_taint = |key: &Text| names::is_system_taint(key) || taint_keys.contains(key);
        let mut keys = self.spec.tolerations.iter().map(|toleration| &toleration.key);
        let key = keys.find(|key| is_label(key) && !is_taint(key))?;
        Some(Pitfall::LabelUsedAsTaint { key: key.clone() })
    }

    fn affinity_without_toleration(&self) -> Option<Pitfall> {
        if self.has_node_name() {
            return None;
        }
        let blocking = self.untolerated_taints().filter(|(taint, _)| taint.blocks_scheduling()).collect_vec();
        let selects_nodes = !self.spec.node_selector.is_empty() || self.required_terms().next().is_some();
        if selects_nodes && let Some(taint) = self.taint_closing(self.cycle.selected_nodes(), &blocking) {
            return Some(Pitfall::AffinityWithoutToleration { is_preference: false, taint });
        }
        let taint =
            self.preferred_terms().find_map(|term| self.taint_closing(&self.nodes_matching(term), &blocking))?;
        Some(Pitfall::AffinityWithoutToleration { is_preference: true, taint })
    }

    /// If the `blocking` taints keep the pod off every one of `nodes`, one of them that Kubernetes did not set.
    fn taint_closing(&self, nodes: &NodeSet, blocking: &[(&Taint, &StoredNodeSet)]) -> Option<Taint> {
        self.cycle.budget.spend(blocking.len() * nodes.as_slice().len()).ok()?;
        let mut open = nodes.clone();
        for (_, tainted) in blocking {
            tainted.remove_from(&mut open);
        }
        if !open.is_clear() {
            return None;
        }
        let is_tolerable = |taint: &Taint| self.cycle.cluster.is_meant_to_be_tolerated(taint);
        let &(taint, _) = blocking.iter().find(|(taint, tainted)| is_tolerable(taint) && tainted.intersects(nodes))?;
        Some(taint.clone())
    }

    fn not_in_across_terms(&self) -> Option<Pitfall> {
        let excludes =
            |requirement: &Requirement| matches!(requirement.operator, Operator::NotIn | Operator::DoesNotExist);
        let only_excludes = |term: &&NodeTerm| {
            !term.is_empty() && term.match_expressions.iter().chain(&term.match_fields).all(excludes)
        };
        self.required_terms().filter(only_excludes).tuple_windows().find_map(|(first, second)| {
            let by_first = self.nodes_matching(first);
            let by_second = self.nodes_matching(second);
            let let_in_by_second = self.example(&difference(&by_second, &by_first));
            let node = let_in_by_second.or_else(|| self.example(&difference(&by_first, &by_second)))?;
            Some(Pitfall::NotInAcrossTerms { first: first.clone(), second: second.clone(), node })
        })
    }

    fn millibytes(&self) -> Option<Pitfall> {
        let all = self.spec.all_containers().map(|container| &container.resources).chain([&self.spec.resources]);
        let mut quantities = all.flat_map(|resources| resources.requests.iter().chain(resources.limits.iter()));
        // The suffix is gone by now, but nobody means to ask for less than a kilobyte.
        let is_tiny = |quantity: Quantity| quantity > Quantity::ZERO && quantity < Quantity::from_units(1000);
        let (name, quantity) = quantities.find(|&(name, &quantity)| names::is_bytes(name) && is_tiny(quantity))?;
        Some(Pitfall::Millibytes { resource: name.clone(), quantity: *quantity })
    }

    fn evicted_after_landing(&self) -> Option<Pitfall> {
        self.taints().find_map(|(taint, tainted)| {
            let seconds = taint.evicts_after(&self.spec.tolerations)?;
            let node = self.example(&tainted.within(self.feasible))?;
            Some(Pitfall::EvictedAfterLanding { node, seconds, taint: taint.clone() })
        })
    }

    fn wildcard_beats_cordon(&self) -> Option<Pitfall> {
        let mut tolerations = self.spec.tolerations.iter();
        if !tolerations.any(|toleration| toleration.key.is_empty() && toleration.tolerates(&Taint::cordon())) {
            return None;
        }
        let node = self.example(&self.nodes.cordoned().within(self.feasible))?;
        Some(Pitfall::WildcardBeatsCordon { node })
    }

    fn toleration_does_not_attract(&self) -> Option<Pitfall> {
        if self.has_node_name() || !self.spec.resource_claims.is_empty() {
            return None;
        }
        let is_tolerated_by_key = |taint: &Taint| {
            self.spec.tolerations.iter().any(|toleration| !toleration.key.is_empty() && toleration.tolerates(taint))
        };
        let dedicates_nodes =
            |taint: &Taint| taint.blocks_scheduling() && self.cycle.cluster.is_meant_to_be_tolerated(taint);
        let tolerated =
            self.taints().filter(|(taint, _)| dedicates_nodes(taint) && is_tolerated_by_key(taint)).collect_vec();

        let mut elsewhere = self.feasible.clone();
        for (_, tainted) in &tolerated {
            tainted.remove_from(&mut elsewhere);
        }
        // Requesting the resource that a taint is named for is what attracts the pod.
        let (taint, _) = tolerated.into_iter().find(|(taint, _)| self.cycle.requests.of(&taint.key) == 0)?;
        Some(Pitfall::TolerationDoesNotAttract { taint: taint.clone(), node: self.example(&elsewhere)? })
    }

    fn cpu_pod_on_gpu_node(&self) -> Option<Pitfall> {
        if self.cycle.asks_for_gpus() || !self.spec.resource_claims.is_empty() {
            return None;
        }
        let cluster = self.cycle.cluster;
        let is_gpu = |name: &Text| cluster.accelerators.is_gpu(name);
        let has_gpu_devices = |node| cluster.devices.local(node).iter().any(|offer| is_gpu(&offer.spec().driver));
        let mut with_gpus = filtered(self.feasible, has_gpu_devices);
        for (_, resource) in cluster.resources.offered().filter(|(name, _)| is_gpu(name)) {
            with_gpus.union_with(&resource.present_on(self.feasible));
        }
        Some(Pitfall::CpuPodOnGpuNode { node: self.example(&with_gpus)? })
    }

    fn unmet_preference(&self) -> Option<Pitfall> {
        self.preferred_terms().find_map(|term| {
            let meeting = self.nodes_matching(term);
            let is_met_by_other_nodes = !meeting.is_clear();
            let is_unmet = meeting.is_clear() || !self.feasible.is_clear() && meeting.is_disjoint(self.feasible);
            is_unmet.then(|| Pitfall::UnmetPreference { term: term.clone(), is_met_by_other_nodes })
        })
    }

    fn anti_affinity_for_spread(&self) -> Option<Pitfall> {
        let own_labels = &self.cycle.pod.metadata.labels;
        let mut terms = self.spec.affinity.pod_anti_affinity.required.iter();
        let key = &terms.find(|term| term.selects(own_labels) && term.namespaces.is_empty())?.topology_key;
        let domains = self.nodes.label_index(key).count_domains(self.cycle.selected_nodes());
        Some(Pitfall::AntiAffinityForSpread { key: key.clone(), domains })
    }
}
