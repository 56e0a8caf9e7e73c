//! Decisions: synchronous functions of a snapshot and a workload.

mod explain;
mod impact;
mod message;
mod pipeline;
pub mod place;
mod preempt;
mod rank;
mod rehearsal;
pub mod scale;
mod stock;
mod subject;
mod survey;
mod what_if;

pub use self::{
    explain::*,
    impact::{Displacement, impact},
    message::Failure,
    pipeline::Pipeline,
    rank::{Ranked, rank},
    stock::gpu_stock,
    subject::{Candidates, Question, Subject, blind_spots, cluster_version},
    survey::{Blocker, Survey},
    what_if::{Change, Hypothesis},
};
