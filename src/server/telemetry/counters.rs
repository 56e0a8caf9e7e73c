//! Metrics of what happens. Every label's value comes from a fixed list, never from a request.

use std::sync::OnceLock;
use std::time::Duration;

use metrics::{Counter, Histogram, counter, describe_counter, describe_histogram, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tonic::{Code, Status};

use super::{CODE_NAMES, code_name};
use crate::proto::Verdict;
use crate::server::rpc::method::Method;

const CALLS: &str = "landfall_calls_total";
const DURATION: &str = "landfall_call_duration_seconds";
const VERDICTS: &str = "landfall_verdicts_total";
const SHED: &str = "landfall_shed_total";
const REVIEWS: &str = "landfall_reviews_total";
const HANDSHAKES: &str = "landfall_refused_handshakes_total";
const RELOADS: &str = "landfall_certificate_reloads_total";

const BUCKETS: [f64; 17] =
    [5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// Until this is called, nothing is counted. The handle needs upkeep, or the durations pile up.
pub fn start_counting() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    describe_counter!(CALLS, "Calls, by gRPC status. A stream counts when it opens.");
    describe_histogram!(DURATION, "Time from a call's headers to its answer.");
    describe_counter!(VERDICTS, "Answers, by whether the workload fits.");
    describe_counter!(SHED, "Calls refused for overload, by the limit that they met.");
    describe_counter!(REVIEWS, "Token and access reviews asked of the API server.");
    describe_counter!(HANDSHAKES, "TLS handshakes that either side refused.");
    describe_counter!(RELOADS, "Changes to the certificate files.");
    Ok(handle)
}

/// Finding a series by its labels would cost more than counting in it, so each is found once.
struct Series {
    calls: [OnceLock<Counter>; CODE_NAMES.len()],
    duration: OnceLock<Histogram>,
    verdicts: [OnceLock<Counter>; 5],
}

static SERIES: [Series; Method::COUNT] = [const {
    Series {
        calls: [const { OnceLock::new() }; _],
        duration: OnceLock::new(),
        verdicts: [const { OnceLock::new() }; _],
    }
}; _];

pub fn count_call(method: Method, code: Code, took: Duration) {
    let Series { calls, duration, .. } = &SERIES[method.index()];
    calls[code as usize]
        .get_or_init(|| counter!(CALLS, "method" => method.name(), "code" => code_name(code)))
        .increment(1);
    duration.get_or_init(|| histogram!(DURATION, "method" => method.name())).record(took);
}

/// Filter and Score do not say why a pod does not fit, so their "no" is `Unspecified`.
pub fn count_verdict(method: Method, verdict: Verdict) {
    let name = match verdict {
        Verdict::Fits => "fits",
        Verdict::FitsByPreempting => "fits_by_preempting",
        Verdict::NotNow => "not_now",
        Verdict::Never => "never",
        Verdict::Unspecified => "does_not_fit",
    };
    let series = &SERIES[method.index()].verdicts[verdict as usize];
    series.get_or_init(|| counter!(VERDICTS, "method" => method.name(), "verdict" => name)).increment(1);
}

/// `None` if the API server gave no answer.
pub fn count_review(is_allowed: Option<bool>) {
    counter!(REVIEWS, "outcome" => is_allowed.map_or("failed", |yes| if yes { "allowed" } else { "denied" }))
        .increment(1);
}

pub fn count_refused_handshake() {
    counter!(HANDSHAKES).increment(1);
}

pub fn count_reload(is_ok: bool) {
    counter!(RELOADS, "outcome" => if is_ok { "ok" } else { "failed" }).increment(1);
}

/// The limit that a call has met.
#[derive(Clone, Copy)]
pub enum Shed {
    Calls,
    Bytes,
    Queue,
    Reviews,
}

impl Shed {
    /// UNAVAILABLE is the status that clients and proxies retry.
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
