//! If this manifest is applied now, does it start, and if not, when?
//!
//! Each workload of the manifest becomes a [`Submission`], and goes through the [`gates`] that a real one meets, on one
//! fork that they all share. A gate lets some or all of its pods on, perhaps changed, and leaves a [`Hold`] for the rest.
//! Start times and fixes are found by doing all that again, on a changed cluster or manifest.

mod fixes;
mod gates;
mod hold;
mod start_time;
mod submission;
mod trial;

use std::cmp::Reverse;

use itertools::Itertools;
use jiff::Timestamp;

use self::trial::{Depth, Trial};
pub use self::{
    fixes::GateStep,
    gates::{Certainty, GangFault, GangHold, Hazard, NewNodes, QueueDecision, SecurityViolation},
    hold::{Gate, Hold, HoldCause, QuotaHold, Unschedulable},
    submission::{Change, SetProgress, Submission, WorkloadId},
};
use super::explain::Fix;
use super::place::JobQuery;
use super::{PodQuery, Unanswered};
use crate::index::Slot;
use crate::manifest::{Admission, Invalid, Workload};
use crate::model::{Kind, Text, Warning, WarningKind};

/// Only this many of a manifest's held workloads get a start time and fixes, since each costs several forecasts.
const MAX_ADVISED_WORKLOADS: usize = 3;

/// What becomes of a workload, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Starts,
    StartsByPreempting,
    StartsAfterScaleUp,
    Waits,
    Never,
}

impl Outcome {
    pub fn starts_now(self) -> bool {
        self <= Self::StartsByPreempting
    }
}

pub struct Forecast {
    /// In the manifest's order.
    pub workloads: Vec<WorkloadForecast>,
    /// The kinds that could have held a workload, and that the source could not read.
    pub unchecked: Vec<Kind>,
    pub warnings: Vec<Warning>,
}

pub struct WorkloadForecast {
    pub submission: Submission,
    /// Set if it waits, and the deadlines of running work bound the wait.
    pub starts_by: Option<Timestamp>,
    pub fixes: Vec<Fix>,
}

/// The query's `set` is ignored.
pub fn forecast(query: PodQuery<'_>) -> Result<Forecast, Unanswered> {
    check_manifest(query)?;
    let mut trial = Trial::new(query, Depth::Reasons)?;
    let submissions = trial.submit_all()?;

    let mut workloads = Vec::new();
    let mut advised = 0;
    for submission in submissions {
        let mut workload = WorkloadForecast { submission, starts_by: None, fixes: Vec::new() };
        if workload.submission.outcome() >= Outcome::Waits && advised < MAX_ADVISED_WORKLOADS {
            advised += 1;
            workload.starts_by = start_time::find(query, &workload.submission)?;
            workload.fixes = fixes::find(query, &workload.submission)?;
        }
        workloads.push(workload);
    }
    query.budget.check()?;
    Ok(Forecast { workloads, unchecked: trial.unchecked_kinds(), warnings: trial.warnings() })
}

/// The worst outcome that [`forecast`] would give, without the work of finding start times and fixes.
pub fn outcome(query: PodQuery<'_>) -> Result<Outcome, Unanswered> {
    check_manifest(query)?;
    let submissions = Trial::new(query, Depth::Reasons)?.submit_all()?;
    query.budget.check()?;
    Ok(submissions.iter().map(Submission::outcome).max().unwrap_or(Outcome::Starts))
}

/// For an answer that has judged the nodes alone: the first hold of any other gate, with the workload that it holds.
///
/// `landings` are where that answer puts pods, each with the name of its pod set.
pub fn first_other_hold(query: PodQuery<'_>, landings: &[(&Text, Slot)]) -> Result<Option<Submission>, Unanswered> {
    check_size(query.workload)?;
    let mut trial = Trial::new(query, Depth::Outcome)?;
    for mut submission in Submission::all_of(query.workload) {
        gates::pass_without_scheduling(&mut trial, &mut submission, landings)?;
        if submission.deciding_hold().is_some() {
            return Ok(Some(submission));
        }
    }
    Ok(None)
}

/// Refuses a manifest that is wrong in itself, so that no gate's hold hides that.
fn check_manifest(query: PodQuery<'_>) -> Result<(), Invalid> {
    let workload = query.workload;
    check_size(workload)?;
    if let Some(warning) = workload.warnings.iter().find(|warning| warning.kind == WarningKind::WouldBeRefused) {
        return Err(Invalid::new("", &warning.message));
    }
    workload.pod_sets.iter().try_for_each(|set| Admission::check_alone(set, query.cluster.features()))
}

/// A trial keeps something for each pod, and a few bytes can ask for billions.
fn check_size(workload: &Workload) -> Result<(), Invalid> {
    JobQuery::check_size(workload.pod_sets.iter().map(|set| u64::from(set.count)).sum())
}

impl Trial<'_> {
    /// Takes each workload through the gates, and returns them in the manifest's order.
    ///
    /// Those of a higher priority go first, since they would take the room from the others in the end.
    fn submit_all(&mut self) -> Result<Vec<Submission>, Unanswered> {
        let mut submissions = Submission::all_of(self.query.workload);
        let catalog = &self.fork.snapshot().catalog;
        let priority_of = |submission: &Submission| {
            submission.sets.iter().map(|progress| Admission::priority_of(&progress.set.pod.spec, catalog)).max()
        };
        let order = (0..submissions.len()).sorted_by_cached_key(|&index| Reverse(priority_of(&submissions[index])));
        for index in order {
            gates::pass_all(self, &mut submissions[index])?;
        }
        Ok(submissions)
    }

    /// What becomes of the workload of one document, with the rest of the manifest applied too.
    fn submit(mut self, document: usize) -> Result<Option<Submission>, Unanswered> {
        Ok(self.submit_all()?.into_iter().find(|submission| submission.document == document))
    }
}
