//! Decisions: synchronous functions of a snapshot and a workload.

mod explain;
mod message;
mod pipeline;
mod preempt;
mod rank;
mod rehearsal;
mod stock;
mod subject;
mod survey;

pub use self::{
    explain::{Explanation, explain},
    message::Failure,
    pipeline::Pipeline,
    rank::{Ranked, rank},
    stock::gpu_stock,
    subject::{Candidates, Question, Subject, blind_spots, cluster_version},
    survey::{Blocker, Survey},
};
