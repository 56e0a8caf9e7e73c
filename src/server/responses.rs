//! From decisions to the wire.

mod blocker;

use crate::decide::{Explanation, Ranked};
use crate::index::Nodes;
use crate::model::{Quantity, Warning, WarningKind};
use crate::proto;

pub fn count(number: impl TryInto<u32>) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

pub fn warnings(warnings: Vec<Warning>) -> Vec<proto::Warning> {
    use proto::WarningKind as Wire;
    let warning = |Warning { kind, message, field }| {
        let kind = match kind {
            WarningKind::UnknownField => Wire::UnknownField,
            WarningKind::OtherScheduler => Wire::OtherScheduler,
            WarningKind::MissingKind => Wire::MissingKind,
            WarningKind::FractionalGpu => Wire::FractionalGpu,
            WarningKind::SchedulerSkipped => Wire::SchedulerSkipped,
            WarningKind::SchedulingGated => Wire::SchedulingGated,
            WarningKind::SchedulerError => Wire::SchedulerError,
            WarningKind::NotModelled => Wire::NotModelled,
            WarningKind::KubernetesVersion => Wire::KubernetesVersion,
            WarningKind::SkippedObjects => Wire::SkippedObjects,
            WarningKind::SearchBounded => Wire::SearchBounded,
            WarningKind::NotDeterministic => Wire::NotDeterministic,
            WarningKind::UnknownName => Wire::UnknownName,
        };
        proto::Warning { kind: kind.into(), message, field }
    };
    warnings.into_iter().map(warning).collect()
}

/// Scores fit in 32 bits, because a profile's weights are bounded.
pub fn scored_node(ranked: &Ranked, nodes: &Nodes) -> proto::ScoredNode {
    let plugins = ranked.parts.iter().map(|(plugin, score)| (plugin.to_string(), *score as i32)).collect();
    proto::ScoredNode { name: nodes.name(ranked.node).to_string(), score: ranked.total as i32, plugins }
}

pub fn explanation(it: Explanation, nodes: &Nodes) -> proto::ExplainResponse {
    let requests = it.requests.iter().map(|(resource, &amount)| proto::ResourceRequest {
        resource: resource.to_string(),
        amount,
        quantity: Quantity::from_amount(resource, amount).to_string(),
    });
    let reports = it.reports.into_iter().map(|(node, blockers)| proto::NodeReport {
        name: nodes.name(node).to_string(),
        blockers: blockers.into_iter().map(Into::into).collect(),
    });
    let (scheduler_message, plan) = it.failure.map(|failure| (failure.message, failure.preemption)).unwrap_or_default();
    proto::ExplainResponse {
        feasible_count: count(it.feasible_count),
        scheduler_message,
        requests: requests.collect(),
        reasons: it
            .reasons
            .into_iter()
            .map(|(reason, nodes)| proto::ReasonCount { reason, nodes: count(nodes) })
            .collect(),
        nodes: reports.collect(),
        preemption: plan.map(|plan| proto::Preemption {
            node: nodes.name(plan.node).to_string(),
            victims: itertools::sorted(plan.victims.iter().map(|pod| pod.key.to_string())).collect(),
            budget_violations: count(plan.budget_violations),
        }),
        ..Default::default()
    }
}
