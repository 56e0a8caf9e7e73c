//! Encodes the answer of Explain.

use itertools::Itertools;
use landfall_core::decide::Preemption;
use landfall_core::decide::explain::{
    Contribution, Contributor, Explanation, FunnelRow, GpuShortage, MainCause, NodeReport, Pitfall, RequestSource,
    ResourceRequest, Stage, Standing, Summary, UnknownLabel,
};
use landfall_core::model::Quantity;

use super::{Encoder, count, reason_counts};
use crate::engine::sentences;
use crate::proto::{self, FunnelStageKind, MainCauseKind, PitfallKind, contribution, node_report};

/// How many of the nodes that fail alike are named.
const NAMED_ALIKE: usize = 5;

same_variants! {
    GpuShortage => proto::GpuShortage { Absent, Unhealthy, Taken, Fragmented }
    Contributor => contribution::Role { Container, Sidecar, InitContainer, Pod, Overhead }
    RequestSource => contribution::Source { Request, Limit, LimitRange }
    Standing => node_report::Standing {
        Blocked, KubeletAdmits, First, TiedForFirst, Behind, NotCandidate, NotExamined, NominatedElsewhere,
    }
    Stage => FunnelStageKind {
        Candidates, Offers, HasDevices, Selected, LargeEnough, Uncordoned, Tolerated, ReachesVolumes, HasTopologyKeys,
        MeetsPodAffinity, HasFree, HasFreeDevices, HasFreePorts, HasFreeVolumes, KeepsSpread, MeetsAntiAffinity,
        PassesPreFilter, DeclaresFeatures, HasSoundDevices, IsSettled, IsReady,
    }
}

impl From<&Pitfall> for PitfallKind {
    fn from(pitfall: &Pitfall) -> Self {
        match pitfall {
            Pitfall::NodeName => Self::NodeName,
            Pitfall::UnknownLabel(UnknownLabel::IsTaint(_)) => Self::TaintUsedAsLabel,
            Pitfall::UnknownLabel(_) => Self::UnknownLabel,
            Pitfall::TolerationMismatch { .. } => Self::TolerationMismatch,
            Pitfall::LabelUsedAsTaint { .. } => Self::LabelUsedAsTaint,
            Pitfall::AffinityWithoutToleration { .. } => Self::AffinityWithoutToleration,
            Pitfall::NotInAcrossTerms { .. } => Self::NotInAcrossTerms,
            Pitfall::Millibytes { .. } => Self::Millibytes,
            Pitfall::EvictedAfterLanding { .. } => Self::EvictedAfterLanding,
            Pitfall::WildcardBeatsCordon { .. } => Self::WildcardBeatsCordon,
            Pitfall::TolerationDoesNotAttract { .. } => Self::TolerationDoesNotAttract,
            Pitfall::GpuSlices(_) => Self::GpuSlices,
            Pitfall::CpuPodOnGpuNode { .. } => Self::CpuPodOnGpuNode,
            Pitfall::UnmetPreference { .. } => Self::UnmetPreference,
            Pitfall::AntiAffinityForSpread { .. } => Self::AntiAffinityForSpread,
        }
    }
}

impl From<&MainCause> for MainCauseKind {
    fn from(cause: &MainCause) -> Self {
        match cause {
            MainCause::NoNodes | MainCause::NoSuchNode { .. } => Self::NoNodes,
            MainCause::Kubelet { .. } => Self::Kubelet,
            MainCause::PreFilter { .. } => Self::PreFilter,
            MainCause::NotOffered { .. } => Self::ResourceNotOffered,
            MainCause::Unhealthy { .. } => Self::DevicesUnhealthy,
            MainCause::TooSmall { .. } => Self::NodesTooSmall,
            MainCause::HeldByDaemonSets { .. } => Self::HeldByDaemonSets,
            MainCause::NoRoom { .. } | MainCause::Taken { .. } => Self::ResourceTaken,
            MainCause::Fragmented { .. } => Self::Fragmented,
            MainCause::NotSelected { .. } => Self::NodeAffinity,
            MainCause::Cordoned { .. } => Self::Cordoned,
            MainCause::Tainted { .. } => Self::Tainted,
            MainCause::Unsettled { .. } => Self::Unknown,
            MainCause::Other { stage, .. } => match stage {
                Stage::HasDevices | Stage::HasSoundDevices | Stage::HasFreeDevices => Self::ResourceClaims,
                Stage::ReachesVolumes | Stage::HasFreeVolumes => Self::Volumes,
                Stage::HasTopologyKeys | Stage::KeepsSpread => Self::TopologySpread,
                Stage::MeetsPodAffinity => Self::PodAffinity,
                Stage::MeetsAntiAffinity => Self::PodAntiAffinity,
                Stage::HasFreePorts => Self::HostPorts,
                Stage::DeclaresFeatures => Self::DeclaredFeatures,
                Stage::Tolerated => Self::Tainted,
                Stage::IsReady => Self::TemporaryTaint,
                _ => Self::ResourceTaken,
            },
        }
    }
}

impl Encoder<'_> {
    /// Fills in all that the explanation says. The caller adds the snapshot, the warnings and the pod set.
    pub fn explanation(self, explanation: Explanation) -> proto::ExplainResponse {
        let mut response = proto::ExplainResponse {
            verdict: proto::Verdict::from(&explanation.verdict).into(),
            feasible_count: count(explanation.feasible_count),
            unknown_count: count(explanation.unsettled_count),
            requests: explanation.requests.into_iter().map(resource_request).collect(),
            reasons: reason_counts(&explanation.reasons),
            funnel: explanation.funnel.iter().map(funnel_stage).collect(),
            nodes: explanation.reports.into_iter().map(|report| self.node_report(report)).collect(),
            fixes: explanation.fixes.into_iter().map(|fix| self.fix(fix)).collect(),
            pitfalls: explanation.pitfalls.iter().map(pitfall).collect(),
            ..Default::default()
        };
        match &explanation.summary {
            Summary::Lands(landing) => response.summary = sentences::landing(landing),
            Summary::Fails(cause) => {
                response.summary = sentences::main_cause(cause, self.visibility);
                response.set_main_cause(cause.into());
                if let Some(shortage) = &cause.gpu_shortage(&self.cluster.accelerators) {
                    response.set_gpu_shortage(shortage.into());
                }
            }
        }
        if let Some(fit_error) = &explanation.fit_error {
            response.scheduler_message = sentences::scheduler::message(fit_error, self.visibility);
            response.scheduler_filter_message = sentences::scheduler::filter_message(fit_error).unwrap_or_default();
            response.preemption = fit_error.preemption().map(|plan| self.preemption(plan));
        }
        response
    }

    fn preemption(self, preemption: &Preemption) -> proto::Preemption {
        let victim_refs = self.victim_refs(preemption);
        proto::Preemption {
            node: self.node_name(preemption.node),
            victims: victim_refs.iter().map(ToString::to_string).collect(),
            victim_refs,
            budget_violations: count(preemption.budget_violations),
        }
    }

    /// They are in the order of their names as shown, so that the order gives no hidden name away.
    pub(super) fn victim_refs(self, preemption: &Preemption) -> Vec<proto::PodRef> {
        let victims = preemption.victims.iter().map(|pod| self.visibility.pod_ref(&pod.key));
        victims.sorted_by_cached_key(ToString::to_string).collect()
    }

    fn node_report(self, report: NodeReport) -> proto::NodeReport {
        proto::NodeReport {
            name: self.node_name(report.node),
            blockers: self.blockers(report.blockers),
            score: report.score.map(|score| self.scored_node(&score)),
            standing: node_report::Standing::from(&report.standing).into(),
            remark: sentences::standing(&report.standing),
            alike_count: count(report.alike.len()),
            alike: report.alike.iter().take(NAMED_ALIKE).map(|&node| self.node_name(node)).collect(),
        }
    }
}

fn funnel_stage(FunnelRow { stage, remaining }: &FunnelRow) -> proto::FunnelStage {
    let resource = match stage {
        Stage::Offers(resource) | Stage::LargeEnough(resource) | Stage::HasFree(resource) => resource.name.to_string(),
        _ => String::new(),
    };
    let kind = FunnelStageKind::from(stage).into();
    proto::FunnelStage { label: sentences::stage(stage), remaining: count(*remaining), kind, resource }
}

fn pitfall(pitfall: &Pitfall) -> proto::Pitfall {
    proto::Pitfall { kind: PitfallKind::from(pitfall).into(), message: sentences::pitfall(pitfall) }
}

fn resource_request(ResourceRequest { resource, amount, contributions }: ResourceRequest) -> proto::ResourceRequest {
    let contribution = |Contribution { contributor, container, quantity, source }| proto::Contribution {
        role: contribution::Role::from(&contributor).into(),
        container: container.into(),
        quantity: quantity.to_string(),
        source: contribution::Source::from(&source).into(),
    };
    proto::ResourceRequest {
        amount,
        quantity: Quantity::from_amount(&resource, amount).to_string(),
        resource: resource.into(),
        contributions: contributions.into_iter().map(contribution).collect(),
    }
}
