//! The handlers that judge one pod at a time: Filter, Score, Explain and Impact.

use landfall_core::budget::Budget;
use landfall_core::decide::explain::{self, Explanation};
use landfall_core::decide::{self, AdmittedPod, Pipeline, PodQuery, impact};
use landfall_core::index::Snapshot;
use landfall_core::manifest::Invalid;

use super::requests::{self, ParsedRequest};
use super::responses::count;
use super::{CallError, Engine, sentences};
use crate::proto::{
    ExplainRequest, ExplainResponse, FilterRequest, FilterResponse, ImpactRequest, ImpactResponse, Ranking,
    ScoreRequest, ScoreResponse, SnapshotInfo,
};

impl Engine {
    pub fn filter(&self, request: FilterRequest, budget: &Budget) -> Result<FilterResponse, CallError> {
        let FilterRequest { workload, limit, candidates, freshness, what_if } = request;
        let limit = requests::limit(limit)?;
        let (revision, snapshot_info) = self.view(freshness)?;
        let parsed = ParsedRequest::new(self, &revision.snapshot, workload, candidates, what_if, budget)?;
        let pod_set = parsed.pod_set_info();

        parsed.with_admitted_pod(|admitted| {
            let cycle = admitted.cycle();
            let pipeline = Pipeline::new(&cycle, &admitted.candidates);
            let feasible = admitted.feasible(&pipeline);
            let unknown_count = count(pipeline.unsettled().count_ones(..));
            let nodes = cycle.nodes();
            FilterResponse {
                snapshot: Some(snapshot_info),
                warnings: self.encoder(cycle.cluster).warnings(admitted.warnings()),
                pod_set: Some(pod_set),
                feasible_count: count(feasible.count_ones(..)),
                unknown_count,
                nodes: nodes.in_order(&feasible).take(limit).map(|node| nodes.name(node).to_string()).collect(),
                candidate_count: count(admitted.candidates.count_ones(..)),
            }
        })
    }

    pub fn score(&self, request: ScoreRequest, budget: &Budget) -> Result<ScoreResponse, CallError> {
        // A request that is wrong in itself is refused as such, even by a replica that is not ready.
        limit_and_ranking(&request)?;
        let (revision, snapshot_info) = self.view(request.freshness)?;
        self.score_in(&revision.snapshot, snapshot_info, request, budget)
    }

    pub(super) fn score_in(
        &self,
        cluster: &Snapshot,
        snapshot_info: SnapshotInfo,
        request: ScoreRequest,
        budget: &Budget,
    ) -> Result<ScoreResponse, CallError> {
        let (limit, ranking) = limit_and_ranking(&request)?;
        let ScoreRequest { workload, candidates, what_if, .. } = request;
        let parsed = ParsedRequest::new(self, cluster, workload, candidates, what_if, budget)?;
        let pod_set = parsed.pod_set_info();

        parsed.with_admitted_pod(|admitted| {
            if ranking == Ranking::GpuPacking {
                admitted.rank_by_gpu_packing();
            }
            let cycle = admitted.cycle();
            let pipeline = Pipeline::new(&cycle, &admitted.candidates);
            let feasible = admitted.feasible(&pipeline);
            let unknown_count = count(pipeline.unsettled().count_ones(..));
            let (best, tied_for_first) = if ranking == Ranking::LeastHarm {
                let mut ranked = decide::rank_by_least_harm(&cycle, &feasible);
                ranked.truncate(limit);
                (ranked, usize::from(!feasible.is_clear()))
            } else {
                let ranked = decide::rank(&cycle, &feasible, limit);
                (ranked.best, ranked.tied_for_first)
            };
            let encoder = self.encoder(cycle.cluster);
            ScoreResponse {
                snapshot: Some(snapshot_info),
                warnings: encoder.warnings(admitted.warnings()),
                pod_set: Some(pod_set),
                feasible_count: count(feasible.count_ones(..)),
                unknown_count,
                nodes: best.iter().map(|node| encoder.scored_node(node)).collect(),
                candidate_count: count(admitted.candidates.count_ones(..)),
                tied_for_first: count(tied_for_first),
            }
        })
    }

    pub fn explain(&self, request: ExplainRequest, budget: &Budget) -> Result<ExplainResponse, CallError> {
        let ExplainRequest { workload, nodes, candidates, freshness, what_if } = request;
        let (revision, snapshot_info) = self.view(freshness)?;
        let parsed = ParsedRequest::new(self, &revision.snapshot, workload, candidates, what_if, budget)?;
        let admitted = AdmittedPod::new(parsed.query())?;
        let asked = requests::nodes(&admitted.cluster, &nodes)?;

        let explanation = explain::explain(parsed.query(), &admitted, &asked)?;
        let caveat = self.caveat_of_one_pod(parsed.query(), &explanation, &admitted)?;
        let encoder = self.encoder(&admitted.cluster);
        Ok(ExplainResponse {
            caveat,
            snapshot: Some(snapshot_info),
            warnings: encoder.warnings(admitted.warnings()),
            pod_set: Some(parsed.pod_set_info()),
            candidate_count: count(admitted.candidates.count_ones(..)),
            ..encoder.explanation(explanation)
        })
    }

    fn caveat_of_one_pod(
        &self,
        query: PodQuery<'_>,
        explanation: &Explanation,
        admitted: &AdmittedPod<'_>,
    ) -> Result<String, CallError> {
        let Some(node) = explanation.node() else { return Ok(String::new()) };
        let caveat = self.caveat(query, &[(&query.set.name, node)], &admitted.warnings())?;
        let pod_count: u64 = query.workload.pod_sets.iter().map(|set| u64::from(set.count)).sum();
        Ok(if caveat.is_empty() && pod_count > 1 { sentences::forecast::only_one_pod(pod_count) } else { caveat })
    }

    pub fn impact(&self, request: ImpactRequest, budget: &Budget) -> Result<ImpactResponse, CallError> {
        let (revision, snapshot_info) = self.view(request.freshness)?;
        let changes = request.what_if.unwrap_or_default();
        let what_if = requests::what_if(&revision.snapshot, changes, &self.visibility, budget)?;
        let impact = impact::impact(what_if, &self.settings, budget)?;
        Ok(ImpactResponse { snapshot: Some(snapshot_info), ..self.encoder(&revision.snapshot).impact(impact) })
    }
}

fn limit_and_ranking(request: &ScoreRequest) -> Result<(usize, Ranking), Invalid> {
    let limit = requests::limit(request.limit)?;
    let ranking = Ranking::try_from(request.ranking).map_err(|_| Invalid::new("ranking", "unknown value"))?;
    Ok((limit, ranking))
}
