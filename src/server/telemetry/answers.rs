//! What metrics and traces record of an answer: its snapshot, its verdict and its warnings.

use opentelemetry::KeyValue;

use super::counters::{count_verdict, count_warning, verdict_name};
use super::traces::CallSpan;
use crate::proto::{
    CapacityResponse, ExplainResponse, FilterResponse, ImpactResponse, PlaceQueueResponse, PlaceResponse,
    PlanScaleUpResponse, ScoreResponse, SnapshotInfo, StatusResponse, Verdict, Warning,
};
use crate::server::method::Method;

/// The response of a unary method.
pub trait Answer {
    const METHOD: Method;

    fn snapshot(&self) -> Option<&SnapshotInfo>;

    fn warnings(&self) -> &[Warning];

    /// Returns `None` for a method that gives no verdict.
    fn verdict(&self) -> Option<Verdict>;
}

/// Counts an answer, and describes it on the current call's span.
pub fn record_answer<A: Answer>(answer: &A) {
    let verdict = answer.verdict();
    if let Some(verdict) = verdict {
        count_verdict(A::METHOD, verdict);
    }
    for warning in answer.warnings() {
        count_warning(warning.kind());
    }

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

/// Some methods do not say why a workload does not fit, so their "no" is `Unspecified`.
fn fits_or_not(fits: bool) -> Option<Verdict> {
    Some(if fits { Verdict::Fits } else { Verdict::Unspecified })
}

/// Implements [`Answer`] for responses, which all have the fields `snapshot` and `warnings`.
macro_rules! answers {
    ($($response:ty: $method:ident, $verdict:expr;)*) => {$(
        impl Answer for $response {
            const METHOD: Method = Method::$method;

            fn snapshot(&self) -> Option<&SnapshotInfo> {
                self.snapshot.as_ref()
            }

            fn warnings(&self) -> &[Warning] {
                &self.warnings
            }

            fn verdict(&self) -> Option<Verdict> {
                let verdict: fn(&Self) -> Option<Verdict> = $verdict;
                verdict(self)
            }
        }
    )*};
}

answers! {
    FilterResponse: FILTER, |answer| fits_or_not(answer.feasible_count > 0);
    ScoreResponse: SCORE, |answer| fits_or_not(answer.feasible_count > 0);
    ExplainResponse: EXPLAIN, |answer| Some(answer.verdict());
    PlaceResponse: PLACE, |answer| Some(answer.verdict());
    ImpactResponse: IMPACT, |_| None;
    PlaceQueueResponse: PLACE_QUEUE, |_| None;
    CapacityResponse: CAPACITY, |_| None;
    PlanScaleUpResponse: PLAN_SCALE_UP, |_| None;
    StatusResponse: STATUS, |_| None;
}
