//! Words for a forecast: how far a workload gets, what holds it, and whether nodes would come.

use std::sync::Arc;

use itertools::Itertools;
use landfall_core::decide::QuotaFault;
use landfall_core::decide::forecast::{
    Certainty, Change, Hazard, Hold, HoldCause, NewNodes, QueueDecision, QuotaHold, SecurityViolation, Submission,
    Unschedulable,
};
use landfall_core::model::{Kind, PodInfo, Warning, WarningKind};
use landfall_core::words::{plural, quote_safely};

use super::detail::kubelet_refusal;
use super::fix::holders;
use super::{field_path, obstacle, outlook, queue};
use crate::engine::PodVisibility;

const MAX_NAMED_GROUPS: usize = 3;
const MAX_NAMED_VIOLATIONS: usize = 6;

/// The workload, and how many of its pods get how far.
pub fn progress(submission: &Submission) -> String {
    let workload = quote_safely(format_args!("{} {}", submission.id.kind, submission.id.key));
    let wanted = submission.total(|set| set.set.count);
    let created = submission.total(|set| set.created);
    let bound = submission.total(|set| set.bound);
    let running = submission.total(|set| set.running);
    let pods = plural(wanted, "pod");
    let nodes = plural(submission.sets.iter().flat_map(|set| &set.nodes).unique().count() as u64, "node");
    let old_pods = plural(submission.old_pods.len() as u64, "old pod");

    let outcome = match submission.change {
        Change::ReplacesPods if !submission.old_pods.is_empty() && !submission.is_refused() => {
            format!("is stuck in its rollout, with {running} of {pods} replaced and {old_pods} left")
        }
        _ if submission.holds.is_empty() && wanted == 0 => "asks for no pods".into(),
        _ if submission.holds.is_empty() && running < wanted => format!("runs {running} of up to {pods}, on {nodes}"),
        Change::Creates if submission.holds.is_empty() => format!("runs {pods} on {nodes}"),
        Change::KeepsPods if submission.holds.is_empty() => {
            format!("exists with these pods, and runs {wanted} on {nodes}")
        }
        Change::ReplacesPods if submission.holds.is_empty() => format!("rolls out {pods} on {nodes}"),
        _ if submission.queue.as_ref().is_some_and(|queue| !queue.has_quota) && bound == 0 => "is not admitted".into(),
        _ if created == 0 && wanted == 1 => "gets no pod".into(),
        _ if created == 0 => format!("gets none of its {pods}"),
        _ if running < bound && wanted == 1 => "gets a node, and does not run there".into(),
        _ if running < bound => format!("gets nodes for {bound} of {pods}, and {running} would run"),
        _ if created < wanted && bound < created => format!("gets {created} of {pods} created, and nodes for {bound}"),
        _ if created < wanted => format!("gets only {created} of {pods} created"),
        _ if bound == 0 && wanted == 1 => "gets no node".into(),
        _ => format!("gets nodes for {bound} of {pods}"),
    };
    format!("{workload} {outcome}.")
}

/// `decision` is that of the held workload's queue, if it has one.
pub fn hold(hold: &Hold, decision: Option<&QueueDecision>, visibility: &PodVisibility) -> String {
    match &hold.cause {
        HoldCause::Missing { kind, name } => format!("The {kind} {} does not exist.", quote_safely(name)),
        HoldCause::Immutable => "One of this name exists with other containers, and those cannot be changed.".into(),
        HoldCause::Finished => "A Job of this name has finished, and applying it again runs nothing.".into(),
        HoldCause::Refused(words) => format!("The pod is refused: {}.", quote_safely(words)),
        HoldCause::PodSecurity { level, violations } => pod_security(level, violations),
        HoldCause::Quota(hold) => quota(hold),
        HoldCause::NoQuotaForPriority(class) => {
            format!("GKE allows the priority class {class} only in a namespace with a ResourceQuota that covers it.")
        }
        HoldCause::Suspended(field) => format!("It makes no pods while {} is true.", field_path(field)),
        HoldCause::Kueue(refusal) => {
            let (local_queue, cluster_queue) =
                decision.map(|queue| (queue.local_queue.as_str(), queue.cluster_queue.as_str())).unwrap_or_default();
            queue::refusal(refusal, local_queue, cluster_queue, visibility)
        }
        HoldCause::GangScheduler(hold) => queue::gang_hold(hold),
        HoldCause::SchedulingGates(gates) => {
            format!(
                "The pods wait until their schedulingGates are lifted: {}.",
                quote_safely(gates.iter().format(", "))
            )
        }
        HoldCause::Unschedulable(hold) => obstacle(&hold.obstacle.cause, visibility),
        HoldCause::OnNode { node, hazard: found } => {
            format!("A pod lands on {node} and does not run: {}.", hazard(found, visibility))
        }
    }
}

fn pod_security(level: &str, violations: &[SecurityViolation]) -> String {
    let is_demanded = |violation: &&SecurityViolation| violation.allowed.as_ref().is_some_and(|value| !value.is_null());
    let (demanded, forbidden): (Vec<_>, Vec<_>) = violations.iter().take(MAX_NAMED_VIOLATIONS).partition(is_demanded);
    let clause = |(verb, fields): (&str, Vec<&SecurityViolation>)| {
        let paths = fields.iter().map(|violation| field_path(&violation.pointer)).join(", ");
        (!fields.is_empty()).then(|| format!("{verb} {paths}"))
    };
    let clauses = [("forbids", forbidden), ("demands", demanded)].into_iter().filter_map(clause).join(", and ");
    format!("The namespace enforces the Pod Security level {level}, which {clauses}.")
}

fn quota(QuotaHold { refusal, subject, .. }: &QuotaHold) -> String {
    let name = &refusal.quota.metadata.name;
    match &refusal.fault {
        QuotaFault::Unstated(missing) => {
            let resources = missing.iter().map(|(resource, _)| resource).join(", ");
            let containers = quote_safely(missing.iter().flat_map(|(_, containers)| containers).unique().format(", "));
            format!(
                "ResourceQuota {name} limits {resources}, so every container has to state that, and these do not: {containers}."
            )
        }
        QuotaFault::Exceeded(excesses) => {
            let each = excesses.iter().map(|excess| {
                let [requested, used, hard] =
                    [excess.requested, excess.used, excess.hard].map(|amount| excess.print(amount));
                format!("it needs {requested} {}, with {used} of {hard} in use by then", excess.resource)
            });
            format!("ResourceQuota {name} refuses the next {subject}: {}.", each.format("; "))
        }
    }
}

fn hazard(hazard: &Hazard, visibility: &PodVisibility) -> String {
    match hazard {
        Hazard::KubeletRefuses(refusal) => kubelet_refusal(refusal),
        Hazard::VolumeAttachedElsewhere { claim, node, holder } => {
            let user = holder.as_ref().map(|holder| format!(", for {}", visibility.name(holder))).unwrap_or_default();
            format!("the ReadWriteOnce volume of claim {claim} is attached to {node}{user}")
        }
        Hazard::ClaimNeverBinds { claim } => {
            format!("claim {claim} is WaitForFirstConsumer, and never binds since nodeName skips the scheduler")
        }
        Hazard::SeveralMpsShares { resource, requested } => {
            format!("the node shares its GPUs by MPS, which gives a container one {resource} and not {requested}")
        }
        Hazard::SplitAcrossNuma { resource, requested, most_free, .. } => {
            format!(
                "the kubelet keeps a pod's {requested} {resource} together, and its NUMA nodes have at most {most_free} free together"
            )
        }
    }
}

/// Sentences that say who is in the way, and where the obstacle comes from.
pub fn notes(hold: &Hold, visibility: &PodVisibility) -> Vec<String> {
    match &hold.cause {
        HoldCause::Quota(quota) if !quota.holders.is_empty() => {
            let name = |pod: &Arc<PodInfo>| visibility.name(&pod.key) + if pod.is_bound() { "" } else { " (Pending)" };
            let others = quota.holder_count - quota.holders.len();
            let more = if others > 0 { format!(" and {others} more") } else { String::new() };
            vec![format!("The quota is held by {}{more}.", quota.holders.iter().map(name).format(", "))]
        }
        HoldCause::Kueue(refusal) => queue::notes(refusal),
        HoldCause::Unschedulable(hold) => unschedulable_notes(hold, visibility),
        _ => Vec::new(),
    }
}

fn unschedulable_notes(hold: &Unschedulable, visibility: &PodVisibility) -> Vec<String> {
    let mut notes = Vec::new();
    if !hold.namespace_selector.is_empty() {
        let labels = hold.namespace_selector.iter().map(|(key, value)| format!("{key}={value}")).join(",");
        notes.push(format!("The namespace adds {} to the pod's node selector.", quote_safely(labels)));
    }
    if !hold.taken_by.is_empty() {
        notes.push(format!("Pending pods that are ahead take room first: {}.", holders(&hold.taken_by, visibility)));
    }
    if !hold.terminating.is_empty() {
        notes.push(format!("GPUs are still held by what is Terminating: {}.", holders(&hold.terminating, visibility)));
    }
    notes
}

pub fn new_nodes(nodes: &NewNodes, visibility: &PodVisibility) -> String {
    let addition = |(group, count): &(_, u32)| format!("{} to {group}", plural(*count, "node"));
    let groups = || nodes.additions.iter().take(MAX_NAMED_GROUPS).map(|(group, _)| group).join(" or ");
    match nodes.certainty {
        Certainty::OnItsWay => match nodes.starting_nodes.first() {
            Some(node) => format!("Nodes are on their way: it fits once they are ready, such as {node}."),
            None => format!("Nodes are on their way: {} has asked the cloud for them.", groups()),
        },
        Certainty::Likely => {
            format!(
                "A scale-up is likely to add {}, if the cloud has them.",
                nodes.additions.iter().map(addition).format(" and ")
            )
        }
        Certainty::Possible => {
            format!("Nodes of {} are possible: nothing rules them out, and nothing proves that they come.", groups())
        }
        Certainty::ProvenNo => {
            let reason = |group| Some(outlook(group, visibility)).filter(|reason| !reason.is_empty());
            let reasons = nodes.assessments.iter().take(MAX_NAMED_GROUPS).map(|group| {
                format!("{}: {}", group.name, reason(group).unwrap_or_else(|| "it cannot grow by enough".into()))
            });
            format!("No scale-up helps. {}.", reasons.format(". "))
        }
    }
}

/// What could turn a yes into a no and was not checked, each in a few words.
pub fn unchecked(kinds: &[Kind], warnings: &[Warning]) -> Vec<String> {
    let of_warning = |warning: &Warning| match warning.kind {
        WarningKind::OtherScheduler => Some("its own scheduler, which is not reproduced"),
        WarningKind::AdmissionWebhook => Some("admission webhooks and policies"),
        WarningKind::MissingKind if kinds.is_empty() => Some("kinds that the source lacks"),
        WarningKind::NotModelled | WarningKind::SearchBounded | WarningKind::SchedulerError => {
            Some("what the warnings name")
        }
        _ => None,
    };
    let of_kinds = kinds.iter().map(|kind| kind.info().plural);
    of_kinds.chain(warnings.iter().filter_map(of_warning)).unique().map(String::from).collect()
}

/// For an answer that says that the nodes have room.
pub fn caveat(held: Option<&Submission>, warnings: &[Warning], visibility: &PodVisibility) -> String {
    if let Some(first) = held.and_then(Submission::deciding_hold) {
        format!(
            "But it would not start now. {} `landfall forecast` says more.",
            hold(first, held.and_then(|held| held.queue.as_ref()), visibility)
        )
    } else if warnings.iter().any(|warning| warning.kind == WarningKind::OtherScheduler) {
        "But it is for another scheduler, whose answer may differ. `landfall forecast` checks its queue.".into()
    } else {
        String::new()
    }
}

pub fn only_one_pod(pod_count: u64) -> String {
    format!("That is one of {pod_count} pods: `landfall forecast` says whether they all start.")
}
