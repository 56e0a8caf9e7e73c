//! The main cause when labels or taints keep the pod off every suitable node.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{LastStage, MainCause, NODES_SAMPLED, SelectorFault};
use crate::decide::explain::near_miss::{self, FailedToleration, failed_toleration};
use crate::index::NodeSet;
use crate::model::{Operator, Requirement, Taint, names};
use crate::rules::{Cycle, Detail, Origin, node_affinity};

const MAX_TAINTS_COMPARED: usize = 32;

/// A taint that keeps the pod off some suitable nodes.
struct BlockingTaint<'a> {
    taint: &'a Taint,
    nodes: NodeSet,
    failed_toleration: Option<FailedToleration>,
}

impl LastStage<'_> {
    pub(super) fn not_selected(&self) -> MainCause {
        let sample = self.cycle.nodes().in_order(self.suitable).take(NODES_SAMPLED);
        let on_nearest_node =
            sample.map(|node| self.details(node).collect_vec()).min_by_key(Vec::len).unwrap_or_default();

        let fault =
            fault_in_one_requirement(&on_nearest_node, self.cycle).unwrap_or_else(|| match on_nearest_node.first() {
                Some(detail @ (Detail::EmptyTerm | Detail::Label { origin: Origin::SchedulerProfile, .. })) => {
                    SelectorFault::Detail(detail.clone())
                }
                _ => {
                    let spec = &self.cycle.pod.spec;
                    let required = spec.affinity.node_affinity.required.iter();
                    let terms =
                        required.flat_map(|selector| &selector.node_selector_terms).filter(|term| !term.is_empty());
                    SelectorFault::NoneMatchesAll {
                        node_selector: spec.node_selector.clone(),
                        terms: terms.cloned().collect(),
                    }
                }
            });
        MainCause::NotSelected { fault, is_among_device_nodes: *self.suitable != self.diagnosis.pipeline.candidates }
    }

    /// The most telling taint is one that the author tried to tolerate, or else the only one on most nodes.
    pub(super) fn tainted(&self) -> MainCause {
        let blocking = self.blocking_taints();
        let nodes_blocked_only_by = |one: &BlockingTaint<'_>| {
            let mut nodes = one.nodes.clone();
            for other in blocking.iter().filter(|other| other.taint != one.taint) {
                nodes.difference_with(&other.nodes);
            }
            nodes.count_ones(..)
        };
        let most_telling = blocking.iter().min_by_key(|one| {
            (one.failed_toleration.is_none(), one.taint.is_system(), Reverse(nodes_blocked_only_by(one)))
        });
        let Some(most_telling) = most_telling else { return self.by_example() };
        MainCause::Tainted {
            nodes: self.suitable_nodes(),
            taint: most_telling.taint.clone(),
            count: most_telling.nodes.count_ones(..),
            fault: most_telling.failed_toleration.as_ref().map(|failed| failed.fault.clone()),
        }
    }

    fn blocking_taints(&self) -> Vec<BlockingTaint<'_>> {
        let tolerations = &self.cycle.pod.spec.tolerations;
        let taints = self.cycle.nodes().taints().take_while(|_| self.cycle.budget.spend(1 + tolerations.len()).is_ok());
        let lasting = taints.filter(|(taint, _)| !self.cycle.cluster.is_temporary(taint));
        let blocking = lasting.filter(|(taint, nodes)| {
            taint.blocks_scheduling() && !taint.is_tolerated_by(tolerations) && nodes.intersects(self.suitable)
        });
        let described = blocking.take(MAX_TAINTS_COMPARED).map(|(taint, nodes)| BlockingTaint {
            taint,
            nodes: nodes.within(self.suitable),
            failed_toleration: failed_toleration(taint, self.cycle),
        });
        described.collect()
    }
}

/// Looks among one node's unmet requirements for one that is wrong in itself.
fn fault_in_one_requirement(details: &[Detail], cycle: &Cycle<'_>) -> Option<SelectorFault> {
    let nodes = cycle.nodes();
    let is_paid_for = |requirement: &&&Requirement| {
        cycle.budget.spend(node_affinity::steps_to_apply(requirement.to_ref(), cycle)).is_ok()
    };
    let on_labels = details.iter().filter_map(|detail| match detail {
        Detail::Label { requirement, .. } if requirement.key != names::NAME_FIELD => Some(requirement),
        _ => None,
    });
    let requirements: Vec<&Requirement> = on_labels.collect_vec();

    if let Some(&requirement) = requirements.iter().find(|requirement| !requirement.to_ref().is_parsable()) {
        return Some(SelectorFault::BoundIsNoInteger(requirement.clone()));
    }
    for &requirement in
        requirements.iter().take_while(is_paid_for).filter(|one| matches!(one.operator, Operator::Gt | Operator::Lt))
    {
        let mut labels = nodes.label_index(&requirement.key).values().map(|(value, _)| value);
        if let Some(label) = labels.find(|value| value.parse::<i64>().is_err()) {
            return Some(SelectorFault::LabelIsNoInteger { requirement: requirement.clone(), label: label.clone() });
        }
    }
    let mut met_nowhere = requirements
        .iter()
        .take_while(is_paid_for)
        .map(|one| one.to_ref())
        .filter(|&one| nodes.passing([one]).is_clear());
    met_nowhere.find_map(|requirement| near_miss::unknown_label(requirement, nodes)).map(SelectorFault::UnknownLabel)
}
