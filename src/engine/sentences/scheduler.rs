//! kube-scheduler's FailedScheduling message, to the letter.

use std::collections::BTreeMap;

use itertools::Itertools;
use landfall_core::decide::explain::MainCause;
use landfall_core::decide::{FitError, NoPreemption, PostFilterResult, Reason, ReasonCounts};

use super::detail::details;
use crate::engine::PodVisibility;

/// The whole message. For a pod with a `nodeName`, which the scheduler never sees, the words are Landfall's.
pub fn message(fit_error: &FitError, visibility: &PodVisibility) -> String {
    match fit_error {
        FitError::NoSuchNode(node) => format!("nodeName skips the scheduler, and there is no node {node}"),
        FitError::KubeletRefuses { node, blockers } => {
            let why = details(blockers.iter().map(|blocker| &blocker.detail), visibility);
            format!("nodeName skips the scheduler, and {node} cannot run the pod: {why}")
        }
        FitError::NoNodes => "no nodes available to schedule pods".into(),
        FitError::Unschedulable { candidate_count, post_filters, .. } => {
            let opening = filter_message(fit_error).unwrap_or_default();
            let afterwards = post_filter_message(post_filters, *candidate_count);
            if afterwards.is_empty() { opening } else { format!("{opening} {afterwards}") }
        }
    }
}

/// The message's first sentence, "0/9 nodes are available: ...", if it has one.
pub fn filter_message(fit_error: &FitError) -> Option<String> {
    let FitError::Unschedulable { candidate_count, pre_filter_message, reasons, .. } = fit_error else { return None };
    Some(match pre_filter_message {
        Some(message) => format!("0/{candidate_count} nodes are available: {message}."),
        None => nodes_available(reasons, *candidate_count),
    })
}

fn post_filter_message(results: &[PostFilterResult], candidate_count: usize) -> String {
    let mut parts = Vec::new();
    for result in results {
        parts.push(match result {
            // A success or an error drops what earlier plugins have said.
            PostFilterResult::Preempts { reported_node: None, .. } => return String::new(),
            PostFilterResult::Preempts { reported_node: Some(node), preemption } => {
                let victims = preemption.victims.len();
                return format!(
                    "preemption: found a potential placement for pod on node {node}, preempting {victims} victims"
                );
            }
            PostFilterResult::ClaimStateNotFound => return "not found".into(),
            PostFilterResult::NoClaimsToDeallocate => "no new claims to deallocate".into(),
            PostFilterResult::ClaimDeallocated => "deallocation of ResourceClaim completed".into(),
            PostFilterResult::ClaimsStillUnschedulable => "still not schedulable".into(),
            PostFilterResult::CannotPreempt(why) => format!("preemption: {}", no_preemption(why, candidate_count)),
        });
    }
    parts.join(", ")
}

fn no_preemption(why: &NoPreemption, candidate_count: usize) -> String {
    match why {
        NoPreemption::PolicyIsNever => "not eligible due to preemptionPolicy=Never.".into(),
        NoPreemption::VictimIsTerminating => "not eligible due to a terminating pod on the nominated node.".into(),
        NoPreemption::NoNode(reasons) => nodes_available(reasons, candidate_count),
    }
}

/// The scheduler sorts the entries as text, counts included, so 10 comes before 2.
fn nodes_available(reasons: &ReasonCounts, candidate_count: usize) -> String {
    if reasons.iter().next().is_none() {
        return format!("0/{candidate_count} nodes are available:");
    }
    let entries = counts_by_words(reasons).into_iter().map(|(words, count)| format!("{count} {words}"));
    format!("0/{candidate_count} nodes are available: {}.", entries.sorted().format(", "))
}

/// Adds up the reasons that the scheduler has the same words for.
pub fn counts_by_words(reasons: &ReasonCounts) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for (reason, nodes) in reasons.iter() {
        let words = match reason {
            Reason::Filter(cause) => cause.to_string(),
            Reason::UntoleratedTaint { key, value } => format!("node(s) had untolerated taint {{{key}: {value}}}"),
            Reason::NodeHasPodUsingClaim => {
                "node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode".into()
            }
            Reason::VolumeNodeAffinityConflict => "node(s) had volume node affinity conflict".into(),
            Reason::PreFilter(message) => message.clone(),
            Reason::PreemptionNotHelpful => "Preemption is not helpful for scheduling".into(),
            Reason::NoPreemptionVictims => "No preemption victims found for incoming pod".into(),
            Reason::OutsideTopologyDomain => "node(s) were outside the topology domain".into(),
        };
        *counts.entry(words).or_default() += nodes;
    }
    counts
}

/// Why a pod fits nowhere, in words that quote nothing of its spec.
pub fn nameless_cause(cause: &MainCause, reasons: &ReasonCounts, candidate_count: usize) -> String {
    match cause {
        MainCause::PreFilter { plugin, .. } => {
            format!("The scheduler's {plugin} plugin stops before it looks at any node.")
        }
        _ if reasons.iter().next().is_none() => "No node can take it.".into(),
        _ => nodes_available(reasons, candidate_count),
    }
}
