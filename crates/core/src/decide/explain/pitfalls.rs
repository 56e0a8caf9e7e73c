//! What a pod's spec allows, and its author probably did not mean.

use itertools::Itertools;

use super::near_miss::{self, Unmet, failed_toleration};
use crate::index::{NodeSet, Nodes, StoredNodeSet, difference, filtered};
use crate::model::{NodeTerm, Operator, PodSpec, PodTerm, Quantity, Requirement, RequirementRef, Taint, Text, names};
use crate::rules::Cycle;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PitfallKind {
    TolerationDoesNotAttract,
    AffinityWithoutToleration,
    TaintUsedAsLabel,
    LabelUsedAsTaint,
    TolerationMismatch,
    UnknownLabel,
    NotInAcrossTerms,
    UnmetPreference,
    WildcardBeatsCordon,
    EvictedAfterLanding,
    CpuPodOnGpuNode,
    Millibytes,
    NodeName,
    AntiAffinityForSpread,
}

pub struct Pitfall {
    pub kind: PitfallKind,
    pub message: String,
}

/// At most one of each kind: the first instance is enough to teach the rule.
pub fn find(cycle: &Cycle<'_>, feasible: &NodeSet) -> Vec<Pitfall> {
    use PitfallKind::*;
    let it = Inspection { cycle, spec: &cycle.pod.spec, nodes: cycle.nodes(), feasible };
    let found = [
        (NodeName, it.node_name()),
        (TaintUsedAsLabel, it.unmet_label(true)),
        (UnknownLabel, it.unmet_label(false)),
        (TolerationMismatch, it.toleration_mismatch()),
        (LabelUsedAsTaint, it.label_used_as_taint()),
        (AffinityWithoutToleration, it.affinity_without_toleration()),
        (NotInAcrossTerms, it.not_in_across_terms()),
        (Millibytes, it.millibytes()),
        (EvictedAfterLanding, it.evicted_after_landing()),
        (WildcardBeatsCordon, it.wildcard_beats_cordon()),
        (TolerationDoesNotAttract, it.toleration_does_not_attract()),
        (CpuPodOnGpuNode, it.cpu_pod_on_gpu_node()),
        (UnmetPreference, it.unmet_preference()),
        (AntiAffinityForSpread, it.anti_affinity_for_spread()),
    ];
    found.into_iter().filter_map(|(kind, message)| Some(Pitfall { kind, message: message? })).collect()
}

struct Inspection<'a> {
    cycle: &'a Cycle<'a>,
    spec: &'a PodSpec,
    nodes: &'a Nodes,
    feasible: &'a NodeSet,
}

fn describe(term: &NodeTerm) -> String {
    term.match_expressions.iter().chain(&term.match_fields).map(Requirement::to_ref).join(" and ")
}

impl<'a> Inspection<'a> {
    fn required_terms(&self) -> impl Iterator<Item = &'a NodeTerm> + Clone + use<'a> {
        self.spec.affinity.node_affinity.required.iter().flat_map(|required| &required.node_selector_terms)
    }

    fn preferred_terms(&self) -> impl Iterator<Item = &'a NodeTerm> + use<'a> {
        self.spec.affinity.node_affinity.preferred.iter().map(|it| &it.preference).filter(|term| !term.is_empty())
    }

    fn untolerated(&self) -> impl Iterator<Item = (&'a Taint, &'a StoredNodeSet)> {
        self.nodes.taints().filter(|(taint, _)| !taint.is_tolerated_by(&self.spec.tolerations))
    }

    /// The first of `nodes` by name.
    fn example(&self, nodes: &NodeSet) -> Option<&'a Text> {
        self.nodes.in_order(nodes).next().map(|node| self.nodes.name(node))
    }

    fn node_name(&self) -> Option<String> {
        let message = "nodeName skips the scheduler: NoSchedule taints and cordons are ignored, and a pod that does not fit fails \
                       instead of waiting. A nodeSelector on kubernetes.io/hostname pins it without that.";
        (!self.spec.node_name.is_empty()).then(|| message.into())
    }

    fn unmet_label(&self, as_taint: bool) -> Option<String> {
        let in_terms = self.required_terms().chain(self.preferred_terms()).flat_map(|term| &term.match_expressions);
        // Each costs a search for a near match.
        let mut tests = self
            .spec
            .node_selector
            .iter()
            .map(RequirementRef::equals)
            .chain(in_terms.map(Requirement::to_ref))
            .take(32);
        tests.find_map(|test| {
            let unmet =
                near_miss::unmet(test, self.nodes).filter(|unmet| matches!(unmet, Unmet::IsTaint(_)) == as_taint)?;
            Some(unmet.sentence(test.key))
        })
    }

    fn toleration_mismatch(&self) -> Option<String> {
        self.untolerated().find_map(|(taint, _)| {
            let fault = failed_toleration(taint, self.cycle)?.fault;
            Some(format!("The toleration meant for the taint {taint} {fault}, so it does not match."))
        })
    }

    fn label_used_as_taint(&self) -> Option<String> {
        let is_label_only = |key: &&Text| {
            !self.nodes.label_index(key).nodes.is_empty() && !self.nodes.taints().any(|(it, _)| it.key == **key)
        };
        let key = self
            .spec
            .tolerations
            .iter()
            .map(|it| &it.key)
            .filter(|key| !names::is_system_taint(key))
            .find(is_label_only)?;
        Some(format!(
            "The toleration for {key} does nothing: that is a label, which takes a nodeSelector, and no node has such a taint."
        ))
    }

    fn affinity_without_toleration(&self) -> Option<String> {
        let selects = !self.spec.node_selector.is_empty() || self.required_terms().next().is_some();
        let required = selects.then(|| ("selects", self.cycle.selected_nodes().clone()));
        let preferred = self.preferred_terms().map(|term| ("prefers", self.nodes.matching_term(term)));
        let blocking = self.untolerated().filter(|(taint, _)| taint.blocks_scheduling()).collect_vec();
        required.into_iter().chain(preferred).filter(|_| self.spec.node_name.is_empty()).find_map(|(verb, picked)| {
            let mut open = picked.clone();
            blocking.iter().for_each(|(_, nodes)| nodes.remove_from(&mut open));
            let (taint, _) = blocking.iter().find(|(taint, nodes)| open.is_clear() && !taint.is_system() && nodes.intersects(&picked))?;
            Some(format!("Every node that the pod {verb} is tainted, as with {taint}: affinity attracts, but only a toleration permits."))
        })
    }

    fn not_in_across_terms(&self) -> Option<String> {
        let excludes = |it: &Requirement| matches!(it.operator, Operator::NotIn | Operator::DoesNotExist);
        let only_excludes = |term: &&NodeTerm| {
            !term.is_empty() && term.match_expressions.iter().chain(&term.match_fields).all(excludes)
        };
        let exclusions = self
            .required_terms()
            .filter(only_excludes)
            .map(|term| (term, self.nodes.matching_term(term)))
            .collect_vec();
        exclusions.iter().tuple_windows().find_map(|((first, by_first), (second, by_second))| {
            let let_in = self.example(&difference(by_second, by_first)).or_else(|| self.example(&difference(by_first, by_second)))?;
            let (first, second) = (describe(first), describe(second));
            Some(format!("Terms are ORed, so {first} and {second} each let in what the other keeps out, such as {let_in}: put them in one term."))
        })
    }

    fn millibytes(&self) -> Option<String> {
        let all = self.spec.all_containers().map(|container| &container.resources).chain([&self.spec.resources]);
        let mut quantities = all.flat_map(|resources| resources.requests.iter().chain(resources.limits.iter()));
        // The suffix is gone by now, but nobody means to ask for less than a kilobyte.
        let is_tiny = |quantity: Quantity| quantity > Quantity::ZERO && quantity < Quantity::from_units(1000);
        let (name, quantity) = quantities.find(|&(name, &quantity)| names::is_bytes(name) && is_tiny(quantity))?;
        let meant = quantity.amount(names::CPU);
        Some(format!(
            "It asks for {} bytes of {name}. If that was written {meant}m, where m means thousandths, did you mean {meant}Mi?",
            quantity.as_f64()
        ))
    }

    fn evicted_after_landing(&self) -> Option<String> {
        self.nodes.taints().find_map(|(taint, nodes)| {
            let (seconds, node) =
                (taint.evicts_after(&self.spec.tolerations)?, self.example(&nodes.within(self.feasible))?);
            Some(format!(
                "It can land on {node} and be evicted {seconds} s later, when its toleration of {taint} runs out."
            ))
        })
    }

    fn wildcard_beats_cordon(&self) -> Option<String> {
        self.spec.tolerations.iter().find(|it| it.key.is_empty() && it.tolerates(&Taint::cordon()))?;
        let node = self.example(&self.nodes.cordoned().within(self.feasible))?;
        Some(format!(
            "A toleration without a key also tolerates a cordon, so it can land on {node} while that is being drained."
        ))
    }

    fn toleration_does_not_attract(&self) -> Option<String> {
        let is_by_name =
            |taint: &Taint| self.spec.tolerations.iter().any(|it| !it.key.is_empty() && it.tolerates(taint));
        let dedicated = self
            .nodes
            .taints()
            .filter(|(taint, _)| taint.blocks_scheduling() && !taint.is_system() && is_by_name(taint));
        let (dedicated, mut elsewhere) = (dedicated.collect_vec(), self.feasible.clone());
        dedicated.iter().for_each(|(_, nodes)| nodes.remove_from(&mut elsewhere));
        // Requesting the resource that a taint is named for is what attracts the pod.
        let (taint, _) = dedicated.iter().find(|(taint, _)| self.cycle.requests.of(&taint.key) == 0)?;
        let node = self
            .example(&elsewhere)
            .filter(|_| self.spec.node_name.is_empty() && self.spec.resource_claims.is_empty())?;
        Some(format!(
            "A toleration permits but does not attract: despite tolerating {taint}, it can land on {node}. Add a nodeSelector to keep it on those nodes."
        ))
    }

    fn cpu_pod_on_gpu_node(&self) -> Option<String> {
        let asks_for_gpus = self
            .cycle
            .requests
            .iter()
            .any(|(name, &amount)| amount > 0 && (names::is_gpu(name) || names::is_gpu_fraction(name)));
        if asks_for_gpus || !self.spec.resource_claims.is_empty() {
            return None;
        }
        let cluster = self.cycle.cluster;
        let mut with_gpus =
            filtered(self.feasible, |node| cluster.devices.local(node).iter().any(|it| it.facts.slice.offers_gpus()));
        for (_, resource) in cluster.resources.offered().filter(|(name, _)| names::is_gpu(name)) {
            with_gpus.union_with(&resource.present_on(self.feasible));
        }
        let node = self.example(&with_gpus)?;
        Some(format!(
            "It asks for no GPU, but can land on GPU nodes such as {node} and take the CPU and memory that their GPUs need."
        ))
    }

    fn unmet_preference(&self) -> Option<String> {
        self.preferred_terms().find_map(|term| {
            let meeting = self.nodes.matching_term(term);
            let whom = match meeting.is_clear() {
                true => "No node",
                false if !self.feasible.is_clear() && meeting.is_disjoint(self.feasible) => "No node that it fits on",
                false => return None,
            };
            Some(format!("{whom} meets the preference for {}; a preference never makes a pod wait.", describe(term)))
        })
    }

    fn anti_affinity_for_spread(&self) -> Option<String> {
        let mut terms = self.spec.affinity.pod_anti_affinity.required.iter();
        let is_about_itself =
            |term: &&PodTerm| term.selects(&self.cycle.pod.metadata.labels) && term.namespaces.is_empty();
        let key = &terms.find(is_about_itself)?.topology_key;
        let domains = self.nodes.label_index(key).count_domains(self.cycle.selected_nodes());
        Some(format!(
            "Required anti-affinity allows one replica per {key}, so at most {domains}, and can stall a rolling update; topologySpreadConstraints spread without a cap."
        ))
    }
}
