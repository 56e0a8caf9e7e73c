//! The gates, in the order in which a workload meets them.
//!
//! Each is a module with one function, `pass`, which takes the [`Trial`] and the [`Submission`]. It moves on the pods
//! that wait for it, changes the fork as its component would change the cluster, and leaves a hold for what it stops.

#[expect(clippy::result_large_err, reason = "a hold ends a pod set's turn, so at most one is made for each")]
mod api_server;
mod controller;
mod node;
mod provisioner;
mod queue;
mod scheduler;

pub use self::{
    api_server::SecurityViolation,
    node::Hazard,
    provisioner::{Certainty, NewNodes},
    queue::{GangFault, GangHold, Managed, PodGrant, QueueDecision},
    scheduler::Backlog,
};
use super::trial::{Depth, Trial};
use super::{Change, Submission};
use crate::decide::Unanswered;
use crate::index::Slot;
use crate::model::Text;

type Pass = fn(&mut Trial<'_>, &mut Submission) -> Result<(), Unanswered>;

/// The gates that each pod meets. A rollout sends its pods through them in several waves.
const FOR_EACH_POD: [Pass; 4] = [api_server::pass, queue::pass_pods, scheduler::pass, node::pass];

pub fn pass_all(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<(), Unanswered> {
    if let Some(mut controller) = start(trial, submission)? {
        controller.next_wave(trial, submission);
        loop {
            trial.query.budget.check()?;
            submission.holds.clear();
            FOR_EACH_POD.iter().try_for_each(|pass| pass(trial, submission))?;
            if !controller.next_wave(trial, submission) {
                break;
            }
        }
        // An elastic job starts without the pods that are held.
        if submission.old_pods.is_empty() && submission.sets.iter().all(|set| set.running >= set.needed) {
            submission.holds.clear();
        }
    }

    if trial.depth == Depth::Reasons && !submission.holds.is_empty() {
        api_server::name_quota_holders(trial, submission)?;
        scheduler::judge_waiting(trial, submission)?;
        provisioner::pass(trial, submission)?;
    }
    Ok(())
}

/// As [`pass_all`], with pods that are taken to get the nodes in `landings`.
pub fn pass_without_scheduling(
    trial: &mut Trial<'_>,
    submission: &mut Submission,
    landings: &[(&Text, Slot)],
) -> Result<(), Unanswered> {
    let Some(mut controller) = start(trial, submission)? else { return Ok(()) };
    // Where an update's pods land depends on which of its old ones have left by then.
    if submission.change == Change::ReplacesPods {
        return Ok(());
    }
    controller.request_all(submission);
    api_server::pass(trial, submission)?;
    queue::pass_pods(trial, submission)?;
    scheduler::assume_landings(trial, submission, landings);
    node::pass(trial, submission)
}

/// Takes the workload itself through the gates that it meets before it has pods. `None` if one holds it.
fn start(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<Option<controller::Controller>, Unanswered> {
    let controller = controller::Controller::new(trial, submission)?;
    if submission.holds.is_empty() {
        api_server::pass_workload(trial, submission);
    }
    if submission.holds.is_empty() {
        queue::pass(trial, submission)?;
    }
    if submission.holds.is_empty() {
        controller.check_suspension(trial, submission);
    }
    Ok(submission.holds.is_empty().then_some(controller))
}
