//! A sentence for each likely mistake in a pod's spec.

use landfall_core::decide::explain::{Pitfall, TolerationFault, UnknownLabel};
use landfall_core::model::{Text, names};

use super::node_term;

pub fn pitfall(pitfall: &Pitfall) -> String {
    match pitfall {
        Pitfall::NodeName => "nodeName skips the scheduler: NoSchedule taints and cordons are ignored, and a pod that \
                              does not fit fails instead of waiting. A nodeSelector on kubernetes.io/hostname pins it \
                              without that."
            .into(),
        Pitfall::UnknownLabel(unknown) => unknown_label(unknown),
        Pitfall::TolerationMismatch { taint, fault } => {
            format!("The toleration meant for the taint {taint} {}, so it does not match.", toleration_fault(fault))
        }
        Pitfall::LabelUsedAsTaint { key } => format!(
            "The toleration for {key} does nothing: that is a label, which takes a nodeSelector, and no node has such \
             a taint."
        ),
        Pitfall::AffinityWithoutToleration { is_preference, taint } => format!(
            "Every node that the pod {} is tainted, as with {taint}: affinity attracts, but only a toleration permits.",
            if *is_preference { "prefers" } else { "selects" }
        ),
        Pitfall::NotInAcrossTerms { first, second, node } => format!(
            "Terms are ORed, so {} and {} each let in what the other keeps out, such as {node}: put them in one term.",
            node_term(first),
            node_term(second)
        ),
        Pitfall::Millibytes { resource, quantity } => {
            // CPU is the resource that is counted in thousandths.
            let thousandths = quantity.amount(names::CPU);
            format!(
                "It asks for {} bytes of {resource}. If that was written {thousandths}m, where m means thousandths, \
                 did you mean {thousandths}Mi?",
                quantity.as_f64()
            )
        }
        Pitfall::EvictedAfterLanding { node, seconds, taint } => {
            format!("It can land on {node} and be evicted {seconds} s later, when its toleration of {taint} runs out.")
        }
        Pitfall::WildcardBeatsCordon { node } => format!(
            "A toleration without a key also tolerates a cordon, so it can land on {node} while that is being drained."
        ),
        Pitfall::TolerationDoesNotAttract { taint, node } => format!(
            "A toleration permits but does not attract: despite tolerating {taint}, it can land on {node}. Add a \
             nodeSelector to keep it on those nodes."
        ),
        Pitfall::CpuPodOnGpuNode { node } => format!(
            "It asks for no GPU, but can land on GPU nodes such as {node} and take the CPU and memory that their GPUs \
             need."
        ),
        Pitfall::GpuSlices(slices) => format!("It may not get whole GPUs: {slices}. A selector can name the model."),
        Pitfall::UnmetPreference { term, is_met_by_other_nodes } => format!(
            "{} meets the preference for {}; a preference never makes a pod wait.",
            if *is_met_by_other_nodes { "No node that it fits on" } else { "No node" },
            node_term(term)
        ),
        Pitfall::AntiAffinityForSpread { key, domains } => format!(
            "Required anti-affinity allows one replica per {key}, so at most {domains}, and can stall a rolling update; \
             topologySpreadConstraints spread without a cap."
        ),
    }
}

pub fn unknown_label(unknown: &UnknownLabel) -> String {
    let ending = |nearest: &Option<Text>| match nearest {
        Some(nearest) => format!("; did you mean {nearest}?"),
        None => ".".into(),
    };
    match unknown {
        UnknownLabel::IsTaint(taint) => {
            format!(
                "No node has the label {}: {taint} is a taint, which takes a toleration, not a selector.",
                taint.key
            )
        }
        UnknownLabel::Key { key, nearest } => format!("No node has the label {key}{}", ending(nearest)),
        UnknownLabel::Value { key, value, nearest } => {
            format!("No node has the label {key}={value}{}", ending(nearest))
        }
    }
}

/// It follows "the toleration".
pub fn toleration_fault(fault: &TolerationFault) -> String {
    match fault {
        TolerationFault::Key(key) => format!("has the key {key}"),
        TolerationFault::Effect(effect) => format!("has the effect {effect}"),
        TolerationFault::NoValue => "has no value and no `operator: Exists`".into(),
        TolerationFault::Value(value) => format!("has the value {value:?}"),
    }
}
