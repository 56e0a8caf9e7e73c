//! The handler of ScoreBatch.

use std::num::NonZero;
use std::sync::LazyLock;
use std::thread;

use itertools::Itertools;
use landfall_core::budget::Budget;
use landfall_core::decide;
use landfall_core::manifest::Invalid;

use super::score::Scoring;
use super::{CallError, Engine, requests};
use crate::proto::{
    ScoreBatchRequest, ScoreBatchResponse, ScoreError, ScoreRequest, ScoreResponse, ScoreResult, score_result,
};

const MAX_REQUESTS: usize = 1000;
const MAX_LISTED_NODES: usize = 100_000;
/// Starting a thread costs about as much as one pod, so each gets at least this many.
const MIN_REQUESTS_PER_THREAD: usize = 32;
/// How many requests go through the stages of scoring together. More gain nothing.
const GROUP: usize = 16;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));

impl Engine {
    pub fn score_batch(&self, batch: ScoreBatchRequest, budget: &Budget) -> Result<ScoreBatchResponse, CallError> {
        check_size(&batch.requests)?;
        let (revision, snapshot_info) = self.view(batch.freshness)?;
        let cluster = &revision.snapshot;

        // Whether a caller may name a pod is asked of the API server, from the call's own thread.
        let names_pods = batch
            .requests
            .iter()
            .any(|request| requests::may_name_pods(request.workload.as_ref(), request.what_if.as_ref()));
        let threads = if names_pods { 1 } else { (batch.requests.len() / MIN_REQUESTS_PER_THREAD).clamp(1, *CORES) };
        let per_thread = batch.requests.len().div_ceil(threads).max(1);
        let chunks = batch.requests.into_iter().chunks(per_thread);
        let mut parts = chunks.into_iter().map(|chunk| (chunk.collect_vec(), budget.share(threads)));
        let score_part = |(requests, share): (Vec<ScoreRequest>, Budget)| {
            let scoring = Scoring { engine: self, cluster, snapshot_info: &snapshot_info, budget: &share };
            let results = requests.chunks(GROUP).flat_map(|group| results_of_group(group, scoring)).collect_vec();
            (results, share)
        };

        let scored = thread::scope(|scope| {
            let own_part = parts.next();
            let others = parts.map(|part| scope.spawn(|| score_part(part))).collect_vec();
            let joined =
                others.into_iter().map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            own_part.map(score_part).into_iter().chain(joined).collect_vec()
        });
        let mut results = Vec::new();
        for (of_part, share) in scored {
            budget.settle(&share)?;
            results.extend(of_part);
        }
        let warnings = self.encoder(cluster).warnings(decide::blind_spots(cluster));
        Ok(ScoreBatchResponse { snapshot: Some(snapshot_info), warnings, results })
    }
}

/// Scores the requests together. If one of them fails, or they are too costly for that, each is scored alone.
fn results_of_group(group: &[ScoreRequest], scoring: Scoring<'_>) -> Vec<ScoreResult> {
    if scoring.budget.exhausted().is_none() && group.iter().all(|request| request.freshness.is_none()) {
        // What one request would free again is held for all of them at once, so each may take only its part.
        let trial_budget = scoring.budget.share(GROUP);
        let outcome = Scoring { budget: &trial_budget, ..scoring }.several(group);
        if scoring.budget.spend(trial_budget.steps_spent()).is_ok()
            && let Ok(responses) = outcome
        {
            return responses.into_iter().map(|response| score_result(Ok(response))).collect();
        }
    }
    group.iter().map(|request| score_result(score_alone(request, scoring))).collect()
}

fn score_alone(request: &ScoreRequest, scoring: Scoring<'_>) -> Result<ScoreResponse, CallError> {
    scoring.budget.check()?;
    if request.freshness.is_some() {
        return Err(Invalid::new("freshness", "must be unset: the batch's own holds for all").into());
    }
    // The memory of one request is free again for the next.
    let own_budget = scoring.budget.share(1);
    let outcome = Scoring { budget: &own_budget, ..scoring }.one(request.clone());
    scoring.budget.settle(&own_budget)?;
    outcome
}

fn score_result(outcome: Result<ScoreResponse, CallError>) -> ScoreResult {
    let result = match outcome {
        Ok(response) => score_result::Result::Response(response),
        Err(CallError(status)) => {
            score_result::Result::Error(ScoreError { code: status.code().into(), message: status.message().into() })
        }
    };
    ScoreResult { result: Some(result) }
}

fn check_size(batch: &[ScoreRequest]) -> Result<(), Invalid> {
    if batch.len() > MAX_REQUESTS {
        return Err(Invalid::new("requests", format_args!("must have at most {MAX_REQUESTS} entries")));
    }
    // A limit that is wrong in itself is that request's own error.
    let listed: usize = batch.iter().map(|request| requests::limit(request.limit).unwrap_or(0)).sum();
    if listed > MAX_LISTED_NODES {
        return Err(Invalid::new("requests", format_args!("their limits must add up to at most {MAX_LISTED_NODES}")));
    }
    Ok(())
}
