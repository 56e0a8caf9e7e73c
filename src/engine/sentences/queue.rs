//! Words for what a queue decides.

use itertools::Itertools;
use landfall_core::decide::forecast::{GangFault, GangHold, QueueDecision};
use landfall_core::decide::kueue::{FlavorFault, FlavorReason, QueueFault, Refusal, Shortage};
use landfall_core::index::queues::Inactive;
use landfall_core::words::{plural, quote_safely, readable};

use super::fix::holders;
use crate::engine::PodVisibility;

const MAX_NAMED_FLAVORS: usize = 4;

/// Empty unless the workload gets its quota.
pub fn admission(decision: &QueueDecision, visibility: &PodVisibility) -> String {
    if !decision.has_quota || decision.cluster_queue.is_empty() {
        return String::new();
    }
    let flavors =
        decision.sets.iter().flat_map(|(_, set)| set.flavors.iter()).map(|(_, flavor)| flavor).unique().join(" and ");
    let mut sentence = format!("ClusterQueue {} admits it", decision.cluster_queue);
    if !flavors.is_empty() {
        sentence += &format!(" on flavor {flavors}");
    }
    if decision.is_borrowing {
        sentence += ", borrowing from its cohort";
    }
    if !decision.victims.is_empty() {
        sentence += &format!(", once it has preempted {}", holders(&decision.victims, visibility));
    }
    sentence + "."
}

pub fn refusal(refusal: &Refusal, local_queue: &str, queue: &str, visibility: &PodVisibility) -> String {
    let local = quote_safely(local_queue);
    match &refusal.fault {
        QueueFault::NoQueueName => "Kueue holds every job of this namespace, and this one names no queue.".into(),
        QueueFault::NoPriorityClass(name) => {
            format!("The WorkloadPriorityClass {} does not exist.", quote_safely(name))
        }
        QueueFault::NoLocalQueue => format!("The namespace has no LocalQueue {local}."),
        QueueFault::LocalQueueStopped => format!("The LocalQueue {local} is stopped."),
        QueueFault::NoClusterQueue => {
            format!("The LocalQueue {local} leads to the ClusterQueue {queue}, which does not exist.")
        }
        QueueFault::Inactive(Inactive::Stopped) => format!("The ClusterQueue {queue} is stopped."),
        QueueFault::Inactive(Inactive::CohortCycle) => format!("The cohorts above ClusterQueue {queue} form a cycle."),
        QueueFault::Inactive(Inactive::Lacks(kind, name)) => {
            format!("The ClusterQueue {queue} is inactive, since its {kind} {name} is missing or not active.")
        }
        QueueFault::NamespaceNotSelected => {
            format!("The namespaceSelector of ClusterQueue {queue} leaves this namespace out.")
        }
        QueueFault::InvalidRequests(words) => format!("Kueue finds it inadmissible: {words}."),
        QueueFault::Deactivated => "Its Workload has been deactivated.".into(),
        QueueFault::Behind(head) => {
            format!("ClusterQueue {queue} is StrictFIFO, and {} waits at its head.", visibility.name(head))
        }
        QueueFault::Starved(head) => {
            format!(
                "{} waits at the head of another queue of the cohort, and holds back the quota that it needs.",
                visibility.name(head)
            )
        }
        QueueFault::NoQuota(_) if refusal.is_lasting => {
            format!("ClusterQueue {queue} could not admit it even if nothing else ran.")
        }
        QueueFault::NoQuota(_) => {
            format!("ClusterQueue {queue} has no room for it now, and nothing that it may preempt would do.")
        }
        QueueFault::AwaitsChecks(checks) => {
            format!("It has its quota, and waits for the admission check {}.", checks.join(" and "))
        }
    }
}

/// A sentence for each flavor, and one for who is ahead.
pub fn notes(refusal: &Refusal) -> Vec<String> {
    let reasons = if let QueueFault::NoQuota(reasons) = &refusal.fault { &reasons[..] } else { &[] };
    // A flavor that only lacks quota is nearer than one that does not suit the pods.
    let is_mismatch =
        |reason: &&FlavorReason| !matches!(reason.fault, FlavorFault::Quota(_) | FlavorFault::Topology { .. });
    let by_flavor = reasons.iter().sorted_by_key(is_mismatch).chunk_by(|reason| &reason.flavor);
    let of_flavor = by_flavor.into_iter().take(MAX_NAMED_FLAVORS).map(|(flavor, reasons)| {
        let faults = reasons.map(|reason| flavor_fault(&reason.fault)).join("; ");
        if flavor.is_empty() { format!("It {faults}.") } else { format!("Flavor {flavor} {faults}.") }
    });
    let ahead =
        (refusal.ahead > 0).then(|| format!("Ahead of it in the queue: {}.", plural(refusal.ahead as u64, "Workload")));
    of_flavor.chain(ahead).collect()
}

fn flavor_fault(fault: &FlavorFault) -> String {
    match fault {
        FlavorFault::Uncovered(resource) => format!("has no quota at all for {resource}"),
        FlavorFault::Taint(taint) => format!("has the taint {taint}, which the pod does not tolerate"),
        FlavorFault::Labels => "has node labels that the pod's selector rules out".into(),
        FlavorFault::LacksTopology => "has no topology with the level that the pod asks for".into(),
        FlavorFault::NeedsTopology => "is only for pods that ask for a topology".into(),
        FlavorFault::Topology { level, most, wanted } => format!("has room for {most} of {wanted} pods, by {level}"),
        FlavorFault::Quota(shortage) => {
            let Shortage { resource, requested, used, nominal, potential, .. } = shortage;
            let [asked, used, nominal, borrowable, most] =
                [*requested, *used, *nominal, shortage.borrowable(), *potential]
                    .map(|amount| readable(resource, amount));
            if requested > potential {
                format!("can give at most {most} {resource}, of the {asked} needed")
            } else {
                format!("is short of {resource}: {asked} needed, {used} of {nominal} used, {borrowable} to borrow")
            }
        }
    }
}

pub fn gang_hold(GangHold { scheduler, name, fault }: &GangHold) -> String {
    let name = quote_safely(name);
    match fault {
        GangFault::NoQueue => format!("{scheduler} has no queue {name}."),
        GangFault::QueueNotOpen(state) => format!("{scheduler}'s queue {name} is {state}."),
        GangFault::QueueHasChildren => format!("{scheduler}'s queue {name} has child queues, and so takes no jobs."),
        GangFault::NoPodGroup => format!("{scheduler}'s PodGroup {name} does not exist."),
        GangFault::TooFewPods { min_member, pods } => {
            format!("{scheduler}'s PodGroup {name} has a minMember of {min_member}, and only {}.", plural(*pods, "pod"))
        }
        GangFault::OverBound { bound, resource, requested, used, most } => {
            format!(
                "It needs {requested} {resource}, and {scheduler}'s queue {name} has a {bound} of {most}, with {used} in use."
            )
        }
    }
}
