//! The words of an answer, made from a decision's typed values. Each has typed fields beside it on the wire.
//!
//! The wording may change, except in [`scheduler`], which repeats kube-scheduler's own.

mod detail;
mod devices;
mod fix;
pub mod forecast;
mod jobs;
mod main_cause;
pub mod pending;
mod pitfall;
pub mod queue;
mod ranking;
pub mod repack;
pub mod scheduler;

use itertools::Itertools;
use landfall_core::manifest::Path;
use landfall_core::model::{NodeTerm, Requirement};
use landfall_core::words::plural;

pub use self::{
    detail::detail,
    fix::{fix_step, kubectl_command},
    jobs::{eviction_cause, gap, job_failure, obstacle, outlook},
    main_cause::{main_cause, stage},
    pitfall::pitfall,
    ranking::{landing, standing},
};

/// A node affinity term, with each requirement in kubectl's syntax.
fn node_term(term: &NodeTerm) -> String {
    term.match_expressions.iter().chain(&term.match_fields).map(Requirement::to_ref).join(" and ")
}

/// A JSON pointer as people write the path of a field.
fn field_path(pointer: &str) -> String {
    Path::Pointer(pointer).to_string()
}
