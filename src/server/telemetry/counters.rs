//! The counters and histograms, which are updated as things happen. Every label's value
//! comes from a fixed list, never from a request.

use std::sync::OnceLock;
use std::time::Duration;

use landfall_core::decide::scale::expander::Choice;
use metrics::{Counter, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tonic::{Code, Status};

use super::{CODE_NAMES, code_name};
use crate::proto::{Verdict, WarningKind};
use crate::server::method::Method;

const CALLS: &str = "landfall_calls_total";
const DURATION: &str = "landfall_call_duration_seconds";
const VERDICTS: &str = "landfall_verdicts_total";
const WARNINGS: &str = "landfall_warnings_total";
const SHED: &str = "landfall_shed_total";
const REVIEWS: &str = "landfall_reviews_total";
const HANDSHAKES: &str = "landfall_refused_handshakes_total";
const RELOADS: &str = "landfall_certificate_reloads_total";
const DIFFERENCES: &str = "landfall_expander_differences_total";
const SAVED_GPUS: &str = "landfall_expander_saved_gpus";
const SAVED_PRICE: &str = "landfall_expander_saved_price";

/// The upper bounds of the buckets of call durations, in seconds.
const BUCKETS: [f64; 17] =
    [5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// Installs the process's recorder; until then, nothing is counted. The handle's `run_upkeep` must be called regularly,
/// or recorded durations pile up.
pub fn start_counting() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    describe_counter!(CALLS, "Calls, by gRPC status. A stream counts when it opens.");
    describe_histogram!(DURATION, "Time from a call's headers to its answer.");
    describe_counter!(VERDICTS, "Answers, by whether the workload fits.");
    describe_counter!(WARNINGS, "Warnings in answers, by their type.");
    describe_counter!(SHED, "Calls refused for overload, by the limit that they met.");
    describe_counter!(REVIEWS, "Token and access reviews asked of the API server.");
    describe_counter!(HANDSHAKES, "TLS handshakes that either side refused.");
    describe_counter!(RELOADS, "Changes to the certificate files.");
    describe_counter!(DIFFERENCES, "The expander's choices that least-waste would not have made.");
    describe_gauge!(SAVED_GPUS, "GPUs that the expander's choices save against least-waste's, summed since the start.");
    describe_gauge!(SAVED_PRICE, "The same in price, over the choices in which every option had one.");
    // A series that first appears at 1 shows no increase, so an alert would miss the first refusal.
    counter!(HANDSHAKES).increment(0);
    Ok(handle)
}

/// The series of one method. Finding a series by its labels would cost more than counting in it, so each is found once.
struct MethodSeries {
    calls: [OnceLock<Counter>; CODE_NAMES.len()],
    duration: OnceLock<Histogram>,
    verdicts: [OnceLock<Counter>; 6],
}

static SERIES: [MethodSeries; Method::COUNT] = [const {
    MethodSeries {
        calls: [const { OnceLock::new() }; _],
        duration: OnceLock::new(),
        verdicts: [const { OnceLock::new() }; _],
    }
}; _];

pub fn count_call(method: Method, code: Code, elapsed: Duration) {
    let MethodSeries { calls, duration, .. } = &SERIES[method.index()];
    calls[code as usize]
        .get_or_init(|| counter!(CALLS, "method" => method.name(), "code" => code_name(code)))
        .increment(1);
    duration.get_or_init(|| histogram!(DURATION, "method" => method.name())).record(elapsed);
}

pub fn count_verdict(method: Method, verdict: Verdict) {
    let series = &SERIES[method.index()].verdicts[verdict as usize];
    series
        .get_or_init(|| counter!(VERDICTS, "method" => method.name(), "verdict" => verdict_name(verdict)))
        .increment(1);
}

/// Filter and Score do not say why a pod does not fit, so their "no" is `Unspecified`.
pub fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Fits => "fits",
        Verdict::FitsByPreempting => "fits_by_preempting",
        Verdict::NotNow => "not_now",
        Verdict::Never => "never",
        Verdict::Unknown => "unknown",
        Verdict::Unspecified => "does_not_fit",
    }
}

/// The series of each kind of warning, by the kind's number. There is room for many more kinds than exist.
static WARNING_SERIES: [OnceLock<Counter>; 64] = [const { OnceLock::new() }; _];

pub fn count_warning(kind: WarningKind) {
    let find_series = || {
        let name = kind.as_str_name().trim_start_matches("WARNING_KIND_").to_ascii_lowercase();
        counter!(WARNINGS, "type" => name)
    };
    match WARNING_SERIES.get(kind as usize) {
        Some(series) => series.get_or_init(find_series).increment(1),
        None => find_series().increment(1),
    }
}

/// What came of a token review or an access review.
#[derive(Clone, Copy)]
pub enum ReviewOutcome {
    Allowed,
    Denied,
    /// The API server gave no answer.
    Failed,
}

pub fn count_review(outcome: ReviewOutcome) {
    let outcome = match outcome {
        ReviewOutcome::Allowed => "allowed",
        ReviewOutcome::Denied => "denied",
        ReviewOutcome::Failed => "failed",
    };
    counter!(REVIEWS, "outcome" => outcome).increment(1);
}

/// A saving can be negative, as when more GPUs come at a lower price, so the sums are gauges.
pub fn count_savings(choice: &Choice, is_shadow: bool) {
    let mode = if is_shadow { "shadow" } else { "active" };
    counter!(DIFFERENCES, "mode" => mode).increment(u64::from(!choice.best.contains(&choice.least_waste)));
    gauge!(SAVED_GPUS, "mode" => mode).increment(choice.saved_gpus() as f64);
    gauge!(SAVED_PRICE, "mode" => mode).increment(choice.saved_price().unwrap_or(0.0));
}

pub fn count_refused_handshake() {
    counter!(HANDSHAKES).increment(1);
}

/// What came of a change to the certificate files.
#[derive(Clone, Copy)]
pub enum ReloadOutcome {
    Loaded,
    Failed,
}

pub fn count_reload(outcome: ReloadOutcome) {
    let outcome = match outcome {
        ReloadOutcome::Loaded => "ok",
        ReloadOutcome::Failed => "failed",
    };
    counter!(RELOADS, "outcome" => outcome).increment(1);
}

/// The limit for which a call is shed, that is, refused to keep an overloaded replica responsive.
#[derive(Clone, Copy)]
pub enum Shed {
    Calls,
    Bytes,
    Queue,
    Reviews,
}

impl Shed {
    /// Counts the refusal, and returns the call's status. That is UNAVAILABLE, which clients and proxies retry.
    pub fn refuse(self) -> Status {
        let (reason, message) = match self {
            Self::Calls => ("calls", "overloaded: too many calls are in flight; try again"),
            Self::Bytes => ("bytes", "overloaded: too many large requests are in flight; try again"),
            Self::Queue => ("queue", "overloaded: calls of this kind are waiting too long; try again"),
            Self::Reviews => ("reviews", "overloaded: too many new tokens are being checked; try again"),
        };
        counter!(SHED, "reason" => reason).increment(1);
        Status::unavailable(message)
    }
}
