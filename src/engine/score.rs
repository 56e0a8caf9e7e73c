//! The handler of Score, in stages that ScoreBatch shares: parse, admit, filter, rank and respond.

use itertools::{Itertools, izip};
use landfall_core::budget::Budget;
use landfall_core::decide::{self, AdmittedPod, Ranked};
use landfall_core::index::Snapshot;
use landfall_core::manifest::Invalid;
use landfall_core::model::Pod;
use landfall_core::rules::Cycle;

use super::filtered::{Filtered, filter};
use super::requests::{self, ParsedRequest};
use super::responses::count;
use super::{CallError, Engine};
use crate::proto::{Ranking, ScoreRequest, ScoreResponse, SnapshotInfo};

/// What every stage of scoring works with.
#[derive(Clone, Copy)]
pub(super) struct Scoring<'a> {
    pub engine: &'a Engine,
    pub cluster: &'a Snapshot,
    pub snapshot_info: &'a SnapshotInfo,
    pub budget: &'a Budget,
}

/// A parsed Score request.
struct Question<'a> {
    parsed: ParsedRequest<'a>,
    limit: usize,
    ranking: Ranking,
}

/// The best of the feasible nodes, in order.
struct Best {
    nodes: Vec<Ranked>,
    tied_for_first: usize,
}

impl Engine {
    pub fn score(&self, request: ScoreRequest, budget: &Budget) -> Result<ScoreResponse, CallError> {
        // A request that is wrong in itself is refused as such, even by a replica that is not ready.
        limit_and_ranking(&request)?;
        let (revision, snapshot_info) = self.view(request.freshness)?;
        Scoring { engine: self, cluster: &revision.snapshot, snapshot_info: &snapshot_info, budget }.one(request)
    }
}

impl<'a> Scoring<'a> {
    /// Scores one pod.
    pub fn one(self, request: ScoreRequest) -> Result<ScoreResponse, CallError> {
        let (question, pod) = self.parse(request)?;
        let admitted = question.admit(pod)?;
        let cycle = admitted.cycle();
        let filtered = filter(&admitted, &cycle);
        let best = question.rank(&cycle, &filtered);
        let response = self.respond(&question, &admitted, &filtered, &best);
        self.budget.check()?;
        Ok(response)
    }

    /// Scores several pods, and fails if any of them does.
    ///
    /// All of them go through one stage before any starts the next. The code and data of one stage fit the processor's
    /// caches, and those of a whole Score do not. `docs/performance.md` has what that gains.
    pub fn several(self, requests: &[ScoreRequest]) -> Result<Vec<ScoreResponse>, CallError> {
        let parsed = requests.iter().map(|request| self.parse(request.clone()));
        let (questions, pods): (Vec<_>, Vec<_>) = parsed.try_collect()?;
        let admitted: Vec<_> = izip!(&questions, pods).map(|(question, pod)| question.admit(pod)).try_collect()?;
        let cycles = admitted.iter().map(AdmittedPod::cycle).collect_vec();
        let filtered = izip!(&admitted, &cycles).map(|(admitted, cycle)| filter(admitted, cycle)).collect_vec();
        let best = izip!(&questions, &cycles, &filtered)
            .map(|(question, cycle, filtered)| question.rank(cycle, filtered))
            .collect_vec();
        let responses = izip!(&questions, &admitted, &filtered, &best)
            .map(|(question, admitted, filtered, best)| self.respond(question, admitted, filtered, best))
            .collect();
        self.budget.check()?;
        Ok(responses)
    }

    fn parse(self, request: ScoreRequest) -> Result<(Question<'a>, Pod), CallError> {
        let (limit, ranking) = limit_and_ranking(&request)?;
        let ScoreRequest { workload, candidates, what_if, .. } = request;
        let mut parsed = ParsedRequest::new(self.engine, self.cluster, workload, candidates, what_if, self.budget)?;
        let pod = parsed.take_pod();
        Ok((Question { parsed, limit, ranking }, pod))
    }

    fn respond(
        self,
        question: &Question<'_>,
        admitted: &AdmittedPod<'_>,
        filtered: &Filtered,
        best: &Best,
    ) -> ScoreResponse {
        let encoder = self.engine.encoder(&admitted.cluster);
        ScoreResponse {
            snapshot: Some(self.snapshot_info.clone()),
            warnings: encoder.warnings(admitted.warnings()),
            pod_set: Some(question.parsed.pod_set_info()),
            feasible_count: count(filtered.feasible.count_ones(..)),
            unknown_count: filtered.unknown_count,
            nodes: best.nodes.iter().map(|node| encoder.scored_node(node)).collect(),
            candidate_count: count(admitted.candidates.count_ones(..)),
            tied_for_first: count(best.tied_for_first),
        }
    }
}

impl Question<'_> {
    fn admit(&self, pod: Pod) -> Result<AdmittedPod<'_>, Invalid> {
        let mut admitted = AdmittedPod::of_pod(pod, self.parsed.query())?;
        if self.ranking == Ranking::GpuPacking {
            admitted.rank_by_gpu_packing();
        }
        Ok(admitted)
    }

    fn rank<'a>(&self, cycle: &'a Cycle<'a>, filtered: &Filtered) -> Best {
        let feasible = &filtered.feasible;
        if self.ranking == Ranking::LeastHarm {
            let mut nodes = decide::rank_by_least_harm(cycle, feasible);
            nodes.truncate(self.limit);
            // A batch holds several of these lists at once, and each had room for every feasible node.
            nodes.shrink_to_fit();
            Best { nodes, tied_for_first: usize::from(!feasible.is_clear()) }
        } else {
            let ranked = decide::rank(cycle, feasible, self.limit);
            Best { nodes: ranked.best, tied_for_first: ranked.tied_for_first }
        }
    }
}

fn limit_and_ranking(request: &ScoreRequest) -> Result<(usize, Ranking), Invalid> {
    let limit = requests::limit(request.limit)?;
    let ranking = Ranking::try_from(request.ranking).map_err(|_| Invalid::new("ranking", "unknown value"))?;
    Ok((limit, ranking))
}
