//! What metrics and traces record of an answer: its snapshot, its verdict and its warnings.

use opentelemetry::KeyValue;

use super::counters::{count_verdict, count_warning, verdict_name};
use super::traces::CallSpan;
use crate::proto::{
    CapacityResponse, Caveats, ExplainResponse, FilterResponse, ForecastResponse, GpusResponse, ImpactResponse,
    Outcome, PendingResponse, PlaceQueueResponse, PlaceResponse, PlanRepackResponse, PlanScaleUpResponse,
    ScoreBatchResponse, ScoreResponse, StatusResponse, Verdict,
};
use crate::server::method::Method;

/// The response of a unary method.
pub trait Answer: Caveats {
    const METHOD: Method;

    /// Returns `None` for a method that gives no verdict.
    fn verdict(&self) -> Option<Verdict>;
}

/// Counts an answer, and describes it on the current call's span.
pub fn record_answer<A: Answer>(answer: &A) {
    let verdict = answer.verdict();
    if let Some(verdict) = verdict {
        count_verdict(A::METHOD, verdict);
    }
    count_warnings(answer);

    CallSpan::annotate(|| {
        let snapshot = answer.snapshot().cloned().unwrap_or_default();
        let mut attributes = vec![
            KeyValue::new("landfall.epoch", snapshot.epoch as i64),
            KeyValue::new("landfall.revision", snapshot.revision as i64),
            KeyValue::new("landfall.stale", snapshot.stale),
            KeyValue::new("landfall.warnings", answer.warnings().len() as i64),
        ];
        if let Some(verdict) = verdict {
            attributes.push(KeyValue::new("landfall.verdict", verdict_name(verdict)));
        }
        attributes
    });
}

pub fn count_warnings(answer: &impl Caveats) {
    for warning in answer.warnings() {
        count_warning(warning.kind());
    }
}

/// Some methods do not say why a workload does not fit, so their "no" is `Unspecified`.
fn of_counts(feasible_nodes: u32, unknown_nodes: u32) -> Option<Verdict> {
    Some(match (feasible_nodes, unknown_nodes) {
        (0, 0) => Verdict::Unspecified,
        (0, _) => Verdict::Unknown,
        _ => Verdict::Fits,
    })
}

fn of_outcome(outcome: Outcome) -> Option<Verdict> {
    match outcome {
        Outcome::Starts => Some(Verdict::Fits),
        Outcome::StartsByPreempting => Some(Verdict::FitsByPreempting),
        Outcome::StartsAfterScaleUp | Outcome::Waits => Some(Verdict::NotNow),
        Outcome::Never => Some(Verdict::Never),
        Outcome::Unspecified => None,
    }
}

/// Implements [`Answer`] for responses, from each one's method and how to tell its verdict.
macro_rules! answers {
    ($($response:ty: $method:literal, $verdict:expr;)*) => {$(
        impl Answer for $response {
            const METHOD: Method = Method::named($method);

            fn verdict(&self) -> Option<Verdict> {
                let verdict: fn(&Self) -> Option<Verdict> = $verdict;
                verdict(self)
            }
        }
    )*};
}

answers! {
    FilterResponse: "Filter", |answer| of_counts(answer.feasible_count, answer.unknown_count);
    ScoreResponse: "Score", |answer| of_counts(answer.feasible_count, answer.unknown_count);
    ExplainResponse: "Explain", |answer| Some(answer.verdict());
    PlaceResponse: "Place", |answer| Some(answer.verdict());
    ForecastResponse: "Forecast", |answer| of_outcome(answer.outcome());
    PendingResponse: "Pending", |_| None;
    PlanRepackResponse: "PlanRepack", |_| None;
    GpusResponse: "Gpus", |_| None;
    ScoreBatchResponse: "ScoreBatch", |_| None;
    ImpactResponse: "Impact", |_| None;
    PlaceQueueResponse: "PlaceQueue", |_| None;
    CapacityResponse: "Capacity", |_| None;
    PlanScaleUpResponse: "PlanScaleUp", |_| None;
    StatusResponse: "Status", |_| None;
}
