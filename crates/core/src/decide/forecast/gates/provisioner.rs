//! The provisioner: whether nodes would come for the pods that have none. A cloud can always be out of stock, so this
//! never promises one.

use itertools::Itertools;

use super::scheduler::with_job;
use crate::decide::Unanswered;
use crate::decide::forecast::trial::Trial;
use crate::decide::forecast::{HoldCause, SetProgress, Submission};
use crate::decide::scale::{self, Assessment, Outlook, Provisioner, ScaleUp};
use crate::model::{Kind, Text};

/// How sure it is that nodes come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    /// No group can give the pods nodes.
    ProvenNo,
    /// Nothing rules it out, but nothing shows a machine that would do, or that the group grows by itself.
    Possible,
    /// A group that grows by itself has room, and a node like its live ones would do.
    Likely,
    /// The nodes have been asked for, or are starting.
    OnItsWay,
}

pub struct NewNodes {
    pub certainty: Certainty,
    /// Each group that would grow, and by how many nodes. The number is 0 where it is not known.
    pub additions: Vec<(Text, u32)>,
    pub starting_nodes: Vec<Text>,
    /// What each group could do for the pods.
    pub assessments: Vec<Assessment>,
}

impl NewNodes {
    pub fn would_come(&self) -> bool {
        self.certainty != Certainty::ProvenNo
    }
}

pub fn pass(trial: &mut Trial<'_>, submission: &mut Submission) -> Result<(), Unanswered> {
    // No autoscaler adds a node for a DaemonSet.
    if submission.id.is(Kind::DaemonSet)
        || !submission.holds.iter().any(|hold| matches!(hold.cause, HoldCause::Unschedulable(_)))
    {
        return Ok(());
    }
    trial.consult(&[Kind::NodePool, Kind::NodeClaim, Kind::AutoscalerStatus]);

    // Once a rollout's next pods run, old ones make way for the rest.
    let is_rolling = !submission.old_pods.is_empty();
    let lacking = |progress: &SetProgress| {
        if is_rolling { progress.created } else { progress.needed }.saturating_sub(progress.bound)
    };
    let sets =
        submission.sets.iter().filter(|set| lacking(set) > 0).map(|set| set.for_placing(lacking(set))).collect_vec();
    if sets.is_empty() {
        return Ok(());
    }
    let plan = match with_job(trial, &sets, trial.cluster(), scale::plan_by_provisioners) {
        Err(Unanswered::Invalid(_)) => None,
        plan => plan?,
    };
    submission.new_nodes = plan.map(NewNodes::of).filter(|nodes| nodes.would_come() || !nodes.assessments.is_empty());

    // A group in backoff is tried again.
    let mut assessments = submission.new_nodes.iter().flat_map(|nodes| &nodes.assessments);
    if assessments.any(|group| matches!(group.outlook, Outlook::Backoff(_))) {
        submission
            .holds
            .iter_mut()
            .filter(|hold| matches!(hold.cause, HoldCause::Unschedulable(_)))
            .for_each(|hold| hold.is_lasting = false);
    }
    Ok(())
}

impl NewNodes {
    fn of(ScaleUp { mut additions, placement, assessments, starting_nodes, .. }: ScaleUp) -> Self {
        let growing = || {
            additions
                .iter()
                .filter_map(|(name, count)| Some((assessments.iter().find(|group| group.name == *name)?, *count)))
        };
        // Placing them together can find room that the scheduler, going pod by pod, does not.
        let fits_on_new_nodes =
            !(placement.assignments.is_empty() || additions.is_empty() && starting_nodes.is_empty());

        let certainty = if !fits_on_new_nodes {
            let possible = assessments.iter().filter(|group| matches!(group.outlook, Outlook::Possible));
            additions = possible.map(|group| (group.name.clone(), 0)).collect();
            if additions.is_empty() { Certainty::ProvenNo } else { Certainty::Possible }
        } else if growing().all(|(group, count)| count <= group.incoming) {
            Certainty::OnItsWay
        } else if growing().any(|(group, _)| group.provisioner == Provisioner::PerhapsClusterAutoscaler) {
            Certainty::Possible
        } else {
            Certainty::Likely
        };
        Self { certainty, additions, starting_nodes, assessments }
    }
}
