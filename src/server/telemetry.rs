//! A replica's metrics and traces. `docs/operations.md` lists the metrics.

mod answers;
mod counters;
mod gauges;
mod traces;

pub use self::answers::{Answer, count_warnings, record_answer};
pub use self::counters::{
    ReloadOutcome, ReviewOutcome, Shed, count_call, count_refused_handshake, count_reload, count_review, count_savings,
    start_counting,
};
pub use self::gauges::Gauges;
pub use self::traces::{CallSpan, Traces};

/// The names that gRPC gives its status codes, indexed by the code's number.
const CODE_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

pub fn code_name(code: tonic::Code) -> &'static str {
    CODE_NAMES[code as usize]
}
