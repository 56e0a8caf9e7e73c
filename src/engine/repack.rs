//! The handler of PlanRepack.

use landfall_core::budget::Budget;
use landfall_core::decide::place;
use landfall_core::decide::repack::{self, Move, NoPlan, NoPlanReason, Pin, RepackOptions, RepackOutcome};
use landfall_core::index::Snapshot;
use landfall_core::model::Text;

use super::requests::ParsedJob;
use super::responses::count;
use super::{CallError, Engine, sentences};
use crate::proto::plan_repack_response::Reason;
use crate::proto::{PinnedNode, PinnedPod, PlanRepackRequest, PlanRepackResponse, PodMove, QueuedJob, pinned_pod};

const MAX_PINS_LISTED: usize = 16;

impl Engine {
    pub fn plan_repack(&self, request: PlanRepackRequest, budget: &Budget) -> Result<PlanRepackResponse, CallError> {
        let PlanRepackRequest {
            workload,
            topology,
            candidates,
            freshness,
            what_if,
            max_moves,
            namespaces,
            max_priority,
        } = request;
        let options = RepackOptions {
            max_moves: if max_moves == 0 { repack::MAX_PODS } else { max_moves.min(repack::MAX_PODS) } as usize,
            namespaces: namespaces.into_iter().map(Text::from).collect(),
            max_priority,
            ..RepackOptions::default()
        };
        let (revision, snapshot_info) = self.view(freshness)?;
        let parsed =
            ParsedJob::new(self, &revision.snapshot, QueuedJob { workload, topology, candidates }, what_if, budget)?;
        let job = parsed.query();
        let repack = repack::plan(&job, &options)?;

        let encoder = self.encoder(job.query.cluster);
        let answer = PlanRepackResponse {
            snapshot: Some(snapshot_info.clone()),
            warnings: encoder.warnings(repack.warnings),
            summary: sentences::repack::summary(&repack.outcome),
            ..PlanRepackResponse::default()
        };
        let plan = match repack.outcome {
            RepackOutcome::Plan(plan) => plan,
            RepackOutcome::NoPlan(no_plan) => return Ok(self.without_plan(no_plan, job.query.cluster, answer)),
        };
        let placement = place::place(&job.in_cluster(&plan.cluster))?;
        let cordon: Vec<_> = plan.cordon.iter().map(|&node| plan.cluster.nodes.name(node).to_string()).collect();
        Ok(PlanRepackResponse {
            fits: true,
            proven: plan.holds_for_all_ties,
            moved_gpus: count(plan.moves.iter().map(|one| one.gpus).sum::<i64>()),
            commands: sentences::repack::commands(&cordon, &plan.moves, &self.visibility).unwrap_or_default(),
            moves: plan.moves.iter().map(|one| self.pod_move(one)).collect(),
            assignments: encoder.placement(placement, snapshot_info).assignments,
            cordon,
            ..answer
        })
    }

    fn pod_move(&self, one: &Move) -> PodMove {
        PodMove {
            pod: self.visibility.name(&one.pod),
            pod_ref: Some(self.visibility.pod_ref(&one.pod)),
            gpus: count(one.gpus),
            from: one.from.to_string(),
            to: one.to.to_string(),
            tied_nodes: count(one.tied_nodes),
            with_previous: one.is_with_previous,
        }
    }

    fn without_plan(&self, no_plan: NoPlan, cluster: &Snapshot, answer: PlanRepackResponse) -> PlanRepackResponse {
        let nearest = no_plan.nearest.into_iter().map(|pinned| {
            let pins = pinned.pods.iter().filter_map(|(pod, pin)| Some((pod, pin.as_ref()?)));
            let pods = pins.take(MAX_PINS_LISTED).map(|(pod, pin)| PinnedPod {
                pod: Some(self.visibility.pod_ref(&pod.key)),
                pin: pin_kind(pin).into(),
                description: sentences::repack::pin(pin, &self.visibility),
            });
            PinnedNode {
                name: cluster.nodes.name(pinned.node).to_string(),
                missing_gpus: count(pinned.missing_gpus),
                pods: pods.collect(),
            }
        });
        let reason = match no_plan.reason {
            NoPlanReason::NeverFits => Reason::NeverFits,
            NoPlanReason::TooFewGpus { .. } => Reason::TooFewGpus,
            NoPlanReason::Pinned => Reason::Pinned,
            NoPlanReason::SearchRanOut => Reason::SearchRanOut,
        };
        PlanRepackResponse {
            proven: reason != Reason::SearchRanOut,
            reason: reason.into(),
            nearest: nearest.collect(),
            ..answer
        }
    }
}

fn pin_kind(pin: &Pin) -> pinned_pod::Pin {
    match pin {
        Pin::NoController => pinned_pod::Pin::NoController,
        Pin::BelongsToNode => pinned_pod::Pin::BelongsToNode,
        Pin::Annotation(_) => pinned_pod::Pin::Annotation,
        Pin::LocalData => pinned_pod::Pin::LocalData,
        Pin::DisruptionBudget(_) => pinned_pod::Pin::DisruptionBudget,
        Pin::JobWouldFail => pinned_pod::Pin::JobWouldFail,
        Pin::Critical => pinned_pod::Pin::Critical,
        Pin::Terminating => pinned_pod::Pin::Terminating,
        Pin::Excluded => pinned_pod::Pin::Excluded,
        Pin::Gang => pinned_pod::Pin::Gang,
        Pin::OldSource => pinned_pod::Pin::OldSource,
        Pin::NoRoom => pinned_pod::Pin::NoRoom,
    }
}
