//! The sentences of a repack, and its kubectl commands.

use itertools::Itertools;
use landfall_core::decide::repack::{Move, NoPlanReason, Pin, RepackOutcome};
use landfall_core::model::{Key, names};
use serde_json::json;

use super::plural;
use crate::engine::PodVisibility;

pub fn summary(outcome: &RepackOutcome) -> String {
    let plan = match outcome {
        RepackOutcome::Plan(plan) if plan.moves.is_empty() => return "It fits already, with nothing moved.".into(),
        RepackOutcome::Plan(plan) => plan,
        RepackOutcome::NoPlan(no_plan) => return why_none(no_plan.reason),
    };
    let gpus: i64 = plan.moves.iter().map(|one| one.gpus).sum();
    let doubt = if plan.holds_for_all_ties { "" } else { " Not every way of breaking the scheduler's ties was tried." };
    format!(
        "It fits after moving {} with {}.{doubt}",
        plural(plan.moves.len() as u64, "pod"),
        plural(gpus.unsigned_abs(), "GPU")
    )
}

fn why_none(reason: NoPlanReason) -> String {
    match reason {
        NoPlanReason::NeverFits => "No plan exists: it would not fit even on empty nodes.".into(),
        NoPlanReason::TooFewGpus { free, needed } => {
            format!(
                "No plan exists: it needs {}, and the whole cluster has {free} free.",
                plural(needed.unsigned_abs(), "GPU")
            )
        }
        NoPlanReason::Pinned => "No plan exists: pods that may not move hold too many of its nodes.".into(),
        NoPlanReason::SearchRanOut => "No plan was found before the search ran out, though one may exist.".into(),
    }
}

pub fn pin(pin: &Pin, visibility: &PodVisibility) -> String {
    match pin {
        Pin::NoController => "has no controller to replace it".into(),
        Pin::BelongsToNode => "is a DaemonSet's pod or a static one".into(),
        Pin::Annotation(key) => format!("is marked with {key}"),
        Pin::LocalData => "has data on the node".into(),
        Pin::DisruptionBudget(budget) => format!("is held by the disruption budget {}", visibility.name(budget)),
        Pin::JobWouldFail => "is of a Job that would fail".into(),
        Pin::Critical => "has a system-critical priority".into(),
        Pin::Terminating => "is Terminating".into(),
        Pin::Excluded => "is outside the namespaces or priorities that may move".into(),
        Pin::Gang => "is of a gang with a member that may not move".into(),
        Pin::OldSource => "may be marked not to be evicted: upgrade the upstream, or take a new snapshot".into(),
        Pin::NoRoom => "found no other node".into(),
    }
}

/// `None` if a name is hidden, or is no name of Kubernetes and so could pass for a flag or a path.
pub fn commands(cordon: &[String], moves: &[Move], visibility: &PodVisibility) -> Option<Vec<String>> {
    let for_nodes = |verb: &str| {
        let are_sound = cordon.iter().all(|node| names::is_dns_subdomain(node));
        let words = ["kubectl", verb].into_iter().chain(cordon.iter().map(String::as_str));
        shlex::try_join(words).ok().filter(|_| are_sound && !cordon.is_empty())
    };
    let mut commands = vec![for_nodes("cordon")?];
    for together in moves.chunk_by(|_, next| next.is_with_previous) {
        let pods = together.iter().map(|one| &one.pod).collect_vec();
        for pod in &pods {
            let is_sound = names::is_dns_subdomain(&pod.name) && names::is_dns_subdomain(&pod.namespace);
            commands.push(eviction(pod).filter(|_| is_sound && visibility.may_see(pod))?);
        }
        let wait = ["kubectl", "wait", "--for=delete", "--timeout=10m", "-n", &pods[0].namespace, "pod"];
        commands.push(shlex::try_join(wait.into_iter().chain(pods.iter().map(|pod| pod.name.as_str()))).ok()?);
    }
    commands.push(for_nodes("uncordon")?);
    Some(commands)
}

/// Goes through the Eviction API, which checks disruption budgets again as `kubectl delete` would not.
fn eviction(Key { namespace, name }: &Key) -> Option<String> {
    let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}).to_string();
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
    Some(format!(
        "echo {} | kubectl create -f - --raw {}",
        shlex::try_quote(&body).ok()?,
        shlex::try_quote(&path).ok()?
    ))
}
