//! The handlers that judge one pod at a time: Filter, Explain and Impact.

use landfall_core::budget::Budget;
use landfall_core::decide::explain::{self, Explanation};
use landfall_core::decide::{AdmittedPod, PodQuery, impact};

use super::filtered::{Filtered, filter};
use super::requests::{self, ParsedRequest};
use super::responses::count;
use super::{CallError, Engine, sentences};
use crate::proto::{ExplainRequest, ExplainResponse, FilterRequest, FilterResponse, ImpactRequest, ImpactResponse};

impl Engine {
    pub fn filter(&self, request: FilterRequest, budget: &Budget) -> Result<FilterResponse, CallError> {
        let FilterRequest { workload, limit, candidates, freshness, what_if } = request;
        let limit = requests::limit(limit)?;
        let (revision, snapshot_info) = self.view(freshness)?;
        let mut parsed = ParsedRequest::new(self, &revision.snapshot, workload, candidates, what_if, budget)?;
        let admitted = AdmittedPod::of_pod(parsed.take_pod(), parsed.query())?;

        let cycle = admitted.cycle();
        let Filtered { feasible, unknown_count } = filter(&admitted, &cycle);
        let warnings = self.encoder(cycle.cluster).warnings(admitted.warnings());
        budget.check()?;

        let nodes = cycle.nodes();
        Ok(FilterResponse {
            snapshot: Some(snapshot_info),
            warnings,
            pod_set: Some(parsed.pod_set_info()),
            feasible_count: count(feasible.count_ones(..)),
            unknown_count,
            nodes: nodes.in_order(&feasible).take(limit).map(|node| nodes.name(node).to_string()).collect(),
            candidate_count: count(admitted.candidates.count_ones(..)),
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
