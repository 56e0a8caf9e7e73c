//! Decisions: synchronous functions of a snapshot and a workload.

mod admitted;
mod diagnosis;
mod dry_run;
mod explain;
mod impact;
mod inventory;
mod message;
mod pipeline;
pub mod place;
mod preempt;
mod rank;
pub mod scale;
mod unanswered;
mod what_if;

pub use self::{
    admitted::{AdmittedPod, Candidates, PodQuery, blind_spots, cluster_version},
    diagnosis::{Blocker, Diagnosis},
    explain::{
        Contribution, Explanation, Fix, GpuShortage, NodeReport, Pitfall, PitfallKind, Role, Source, Step, Verdict,
        explain, main_cause,
    },
    impact::{Displacement, impact},
    inventory::gpu_inventory,
    message::FitError,
    pipeline::Pipeline,
    rank::{Ranked, rank},
    unanswered::Unanswered,
    what_if::{Change, WhatIf},
};
