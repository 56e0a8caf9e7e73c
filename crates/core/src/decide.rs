//! Decisions: synchronous functions of a snapshot and a workload.
//!
//! They return typed values that name pods in full. Hiding names and making sentences is left to the caller.

mod admitted;
mod diagnosis;
mod dry_run;
pub mod explain;
mod fit_error;
pub mod forecast;
mod fork;
pub mod gpu_report;
pub mod impact;
mod inventory;
pub mod kueue;
mod least_harm;
pub mod pending;
mod pipeline;
pub mod place;
mod pod_group;
mod preempt;
mod rank;
mod reasons;
pub mod repack;
pub mod scale;
mod slices;
mod unanswered;
mod waiting;
pub mod what_if;

pub use self::{
    admitted::{AdmittedPod, Candidates, PodQuery, blind_spots},
    diagnosis::{Blocker, Diagnosis},
    fit_error::{FitError, PostFilterResult},
    fork::{Excess, Fork, JobFailure, QuotaFault, QuotaRefusal, Replacement, Reservation},
    inventory::{GpuCount, GpuType, gpu_inventory},
    least_harm::rank_by_least_harm,
    pipeline::Pipeline,
    preempt::{NoPreemption, Preemption},
    rank::{Ranked, rank},
    reasons::{Reason, ReasonCounts},
    slices::GpuSlices,
    unanswered::Unanswered,
    waiting::Verdict,
};
