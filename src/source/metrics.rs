//! The sources' counters: what went wrong, and why a stream had to be opened again.
//!
//! Every label is one of a fixed set of names, so nothing in a cluster can add a series.

use landfall_core::model::Kind;
use metrics::{counter, describe_counter};

const ERRORS: &str = "landfall_source_errors_total";
const RECONNECTS: &str = "landfall_source_reconnects_total";

/// What a source was reading when it failed.
#[derive(Clone, Copy)]
pub enum Reading {
    Kind(Kind),
    /// The API server's version and the state of its history.
    Probe,
    /// The stream of another replica.
    Upstream,
}

pub fn count_error(reading: Reading, reason: &'static str) {
    let kind = match reading {
        Reading::Kind(kind) => kind.to_string(),
        Reading::Probe => "probe".to_owned(),
        Reading::Upstream => "upstream".to_owned(),
    };

    describe_counter!(ERRORS, "The source's failed requests, and the objects that it could not decode.");
    counter!(ERRORS, "kind" => kind, "reason" => reason).increment(1);
}

pub fn count_reconnect(reason: &'static str) {
    describe_counter!(RECONNECTS, "Watches and upstream streams that ended early, and had to be opened again.");
    counter!(RECONNECTS, "reason" => reason).increment(1);
}
