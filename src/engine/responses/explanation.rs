use landfall_core::decide::{self, Explanation, NodeReport};
use landfall_core::index::Nodes;
use landfall_core::model::Quantity;
use landfall_core::visibility::PodVisibility;

use super::{count, scored_node};
use crate::proto::{self, contribution};

const NAMED_ALIKE: usize = 5;

same_variants! {
    decide::Verdict => proto::Verdict { Fits, FitsByPreempting, NotNow, Never }
    decide::GpuShortage => proto::GpuShortage { Absent, Unhealthy, Taken, Fragmented }
    decide::Role => contribution::Role { Container, Sidecar, InitContainer, Pod, Overhead }
    decide::Source => contribution::Source { Request, Limit, LimitRange }
    decide::PitfallKind => proto::PitfallKind {
        TolerationDoesNotAttract, AffinityWithoutToleration, TaintUsedAsLabel, LabelUsedAsTaint,
        TolerationMismatch, UnknownLabel, NotInAcrossTerms, UnmetPreference, WildcardBeatsCordon, EvictedAfterLanding,
        CpuPodOnGpuNode, Millibytes, NodeName, AntiAffinityForSpread,
    }
}

pub fn explanation(it: Explanation, nodes: &Nodes, visibility: &PodVisibility) -> proto::ExplainResponse {
    let requests = it.requests.into_iter().map(|(resource, amount, contributions)| proto::ResourceRequest {
        amount,
        quantity: Quantity::from_amount(&resource, amount).to_string(),
        resource: resource.into(),
        contributions: contributions.into_iter().map(Into::into).collect(),
    });
    let pitfalls = it.pitfalls.into_iter().map(|decide::Pitfall { kind, message }| proto::Pitfall {
        kind: proto::PitfallKind::from(kind).into(),
        message,
    });
    let (scheduler_message, plan) = it.failure.map(|failure| (failure.message, failure.preemption)).unwrap_or_default();
    proto::ExplainResponse {
        verdict: proto::Verdict::from(it.verdict).into(),
        summary: it.summary,
        gpu_shortage: it.gpu_shortage.map_or(proto::GpuShortage::Unspecified, Into::into).into(),
        feasible_count: count(it.feasible_count),
        scheduler_message,
        requests: requests.collect(),
        reasons: it
            .reasons
            .into_iter()
            .map(|(reason, nodes)| proto::ReasonCount { reason, nodes: count(nodes) })
            .collect(),
        funnel: it
            .funnel
            .into_iter()
            .map(|(label, nodes)| proto::FunnelStage { label, remaining: count(nodes) })
            .collect(),
        nodes: it.reports.into_iter().map(|report| node_report(report, nodes)).collect(),
        preemption: plan.map(|plan| proto::Preemption {
            node: nodes.name(plan.node).to_string(),
            victims: itertools::sorted(plan.victims.iter().map(|pod| visibility.redact(&pod.key).to_string()))
                .collect(),
            budget_violations: count(plan.budget_violations),
        }),
        fixes: it.fixes.into_iter().map(Into::into).collect(),
        pitfalls: pitfalls.collect(),
        ..Default::default()
    }
}

fn node_report(it: NodeReport, nodes: &Nodes) -> proto::NodeReport {
    proto::NodeReport {
        name: nodes.name(it.node).to_string(),
        blockers: it.blockers.into_iter().map(Into::into).collect(),
        score: it.score.map(|score| scored_node(&score, nodes)),
        remark: it.remark,
        alike_count: count(it.alike.len()),
        alike: it.alike.iter().take(NAMED_ALIKE).map(|&node| nodes.name(node).to_string()).collect(),
    }
}

impl From<decide::Contribution> for proto::Contribution {
    fn from(it: decide::Contribution) -> Self {
        Self {
            role: contribution::Role::from(it.role).into(),
            container: it.container.into(),
            quantity: it.quantity.to_string(),
            source: contribution::Source::from(it.source).into(),
        }
    }
}

impl From<decide::Fix> for proto::Fix {
    fn from(it: decide::Fix) -> Self {
        let step = |decide::Step { description, changes_cluster, command, .. }| proto::FixStep {
            description,
            changes_cluster,
            command: command.unwrap_or_default(),
        };
        Self {
            steps: it.steps.into_iter().map(step).collect(),
            opens: count(it.opens),
            manifest: it.manifest.unwrap_or_default(),
            patch: it.patch.unwrap_or_default(),
        }
    }
}
