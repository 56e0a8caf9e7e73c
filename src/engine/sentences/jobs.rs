//! Words for the answers about many pods: a job's obstacle, a node group's outlook, and an eviction.

use landfall_core::decide::JobFailure;
use landfall_core::decide::place::{GroupFault, ObstacleCause};
use landfall_core::decide::scale::{Assessment, Gap, GapKind, Outlook, PoolRefusal};
use landfall_core::decide::what_if::EvictionCause;
use landfall_core::words::quote_safely;

use super::detail::details;
use super::main_cause;
use crate::engine::PodVisibility;

pub fn obstacle(cause: &ObstacleCause, visibility: &PodVisibility) -> String {
    match cause {
        ObstacleCause::Anywhere(cause) => main_cause(cause, visibility),
        ObstacleCause::WithinTopology(cause) => {
            format!("Within the required topology: {}", main_cause(cause, visibility))
        }
        ObstacleCause::NoNodeHasTopologyLabels => "No candidate has the labels of the required topology.".into(),
        ObstacleCause::PodGroup(GroupFault::Missing { group }) => {
            format!("The {group} does not exist, and its pods wait until it does.")
        }
        ObstacleCause::PodGroup(GroupFault::TooFewPods { group, min_count, pods }) => {
            let noun = if *pods == 1 { "pod" } else { "pods" };
            format!(
                "The {group} has {pods} {noun}, and its minCount is {min_count}: none starts until it has that many."
            )
        }
    }
}

/// Why a node group cannot help. It is empty if the group can.
pub fn outlook(assessment: &Assessment, visibility: &PodVisibility) -> String {
    match &assessment.outlook {
        Outlook::CanHelp => String::new(),
        Outlook::Possible => "Karpenter may launch a node, but no live one shows a machine that would do".into(),
        Outlook::PoolRefuses(refusal) => pool_refusal(refusal),
        Outlook::Backoff(reason) => format!("Cluster Autoscaler has backed off from it: {}", quote_safely(reason)),
        Outlook::NoTemplate => "it has no template, and no live node to copy".into(),
        Outlook::AtMaximum => "it is at its maximum".into(),
        Outlook::TemplateGap => assessment.gaps.first().map(gap).unwrap_or_default(),
        Outlook::NotConsidered => "a new node would not be a candidate, or the pod's claims are in the way".into(),
        Outlook::Blocked => {
            let blocking = assessment.blockers.iter().map(|blocker| &blocker.detail);
            format!("on a new node, {}", details(blocking, visibility))
        }
    }
}

fn pool_refusal(refusal: &PoolRefusal) -> String {
    match refusal {
        PoolRefusal::Unused => "the NodePool is not Ready, is being deleted, or has a fixed size".into(),
        PoolRefusal::PodIgnored => "Karpenter ignores a pod that has device claims or picks its node by name".into(),
        PoolRefusal::Taint(taint) => format!("the pod does not tolerate the NodePool's taint {taint}"),
        PoolRefusal::Requirement(key) => format!("the NodePool's requirements on {key} rule out what the pod selects"),
        PoolRefusal::UndeclaredLabel(key) => {
            format!("the NodePool does not declare {key}, so Karpenter does not know that its nodes get that label")
        }
        PoolRefusal::Limit { resource, used, limit } => {
            format!("the NodePool's limit of {limit} {resource} leaves too little room, with {used} in use")
        }
    }
}

pub fn gap(gap: &Gap) -> String {
    let kind = match gap.kind {
        GapKind::Resource => "resource",
        GapKind::Taint => "taint",
        GapKind::Label => "label",
    };
    let who_has_it = match (gap.is_needed, gap.is_on_live_nodes) {
        (true, true) => "the job needs and the live nodes have",
        (true, false) => "the job needs",
        (false, _) => "the live nodes have",
    };
    format!("the template lacks the {kind} {}, which {who_has_it}", gap.name)
}

/// It completes "evicted by".
pub fn eviction_cause(cause: &EvictionCause, visibility: &PodVisibility) -> String {
    match cause {
        EvictionCause::Taint(taint) => format!("taint {taint}"),
        EvictionCause::Drain => "drain".into(),
        EvictionCause::NodeRemoval => "the node's removal".into(),
        EvictionCause::Labels => "the node's new labels".into(),
        EvictionCause::Preemption(pod) => format!("the replacement of {}", visibility.name(pod)),
    }
}

pub fn job_failure(failure: JobFailure) -> String {
    match failure {
        JobFailure::BackoffLimit(limit) => {
            format!("Its Job would pass its backoffLimit of {limit} and fail, which ends the Job's other pods too.")
        }
        JobFailure::BackoffLimitPerIndex => "Its Job's backoffLimitPerIndex is 0, so its index would fail.".into(),
        JobFailure::PodFailurePolicy => "Its Job's podFailurePolicy fails the Job or the index on an eviction.".into(),
    }
}
