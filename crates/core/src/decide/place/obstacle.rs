//! What stops the next pod of a set, once as much of the job as fits is placed.

use super::gang::Gang;
use super::plan::Plan;
use super::pod_groups::GroupFault;
use crate::budget::Exhausted;
use crate::decide::explain::MainCause;
use crate::decide::{Blocker, Diagnosis, Reason, ReasonCounts};
use crate::index::{Slot, difference};
use crate::rules::Cause;

pub struct Obstacle {
    pub cause: ObstacleCause,
    pub reasons: ReasonCounts,
    /// The node that comes closest to taking the pod, and what keeps the pod off it.
    pub closest: Option<(Slot, Vec<Blocker>)>,
}

pub enum ObstacleCause {
    /// The job's topology leaves out no candidate.
    Anywhere(MainCause),
    /// This is the cause among the nodes that the required topology allows.
    WithinTopology(MainCause),
    NoNodeHasTopologyLabels,
    PodGroup(GroupFault),
}

impl Obstacle {
    pub(super) fn to_next_pod(gang: &Gang<'_>, plan: &mut Plan, set: usize) -> Result<Self, Exhausted> {
        let allowed = plan.allowed_nodes(gang, gang.group_of(set));
        let outside_count = difference(&gang.members[set].admitted.candidates, &allowed).count_ones(..);
        plan.with_next_pod(gang, set, &allowed, |pipeline| Self::new(&Diagnosis::new(pipeline), outside_count))
    }

    /// `outside_count` is how many nodes the job's topology keeps from being candidates.
    pub(in crate::decide) fn new(diagnosis: &Diagnosis<'_>, outside_count: usize) -> Self {
        let pipeline = diagnosis.pipeline;
        let inside_count = pipeline.candidates.count_ones(..);
        let mut reasons = ReasonCounts::of(&diagnosis.reported(), pipeline.cycle);
        reasons.add(Reason::OutsideTopologyDomain, outside_count);
        if let Some(rejection) = &pipeline.pre_filter_rejection {
            reasons.add(Reason::PreFilter(rejection.message.clone()), inside_count);
        }

        // In thousandths of the request, so that different resources can be added up.
        let lack = |cause: &Cause, node: Slot| {
            let (Cause::Taken(resource) | Cause::TooSmall(resource)) = cause else { return 0 };
            let free = pipeline.cycle.cluster.resources.get(resource).free.at(node).max(0);
            1000 - (1000.0 * free as f64 / pipeline.cycle.requests.of(resource).max(1) as f64) as i64
        };
        // A node that is only full is closer than one that the pod can never use.
        let distance = |&node: &Slot| {
            let on_node = diagnosis.findings_on(node);
            let lasting = on_node.clone().filter(|rejection| !rejection.cause.is_transient());
            (
                lasting.count(),
                on_node.clone().count(),
                on_node.map(|rejection| lack(&rejection.cause, node)).sum::<i64>(),
            )
        };
        let closest_node = pipeline.cycle.nodes().in_order(&pipeline.candidates).min_by_key(distance);
        let closest = closest_node.map(|node| (node, diagnosis.blockers(node)));

        let cause = if outside_count == 0 {
            ObstacleCause::Anywhere(MainCause::of(diagnosis))
        } else if inside_count == 0 {
            ObstacleCause::NoNodeHasTopologyLabels
        } else {
            ObstacleCause::WithinTopology(MainCause::of(diagnosis))
        };
        Self { cause, reasons, closest: closest.filter(|(_, blockers)| !blockers.is_empty()) }
    }
}
