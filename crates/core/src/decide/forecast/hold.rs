//! Why a gate does not let a workload, or some of its pods, through.

use std::sync::Arc;

use super::{GangHold, Hazard, SecurityViolation};
use crate::decide::kueue::Refusal;
use crate::decide::place::Obstacle;
use crate::decide::{QuotaFault, QuotaRefusal};
use crate::index::Snapshot;
use crate::model::{Key, Kind, Labels, PodInfo, Text};

/// The components that a workload has to get past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    ApiServer,
    /// The workload's own controller.
    Controller,
    Queue,
    Scheduler,
    /// The kubelet, the attach controller and the device plugin.
    Node,
}

pub struct Hold {
    pub cause: HoldCause,
    /// Whether waiting cannot lift it.
    pub is_lasting: bool,
    /// The position of the pod set that it holds. `None` if it holds the whole workload.
    pub set: Option<usize>,
}

pub enum HoldCause {
    /// The workload or its pods need this object, which does not exist or is being deleted.
    Missing {
        kind: Kind,
        name: Text,
    },
    /// An object of this name exists, and its pods cannot be changed.
    Immutable,
    /// The Job exists and has finished, so applying it again runs nothing.
    Finished,
    /// An admission plugin refuses the pods because of one of the cluster's objects, in these words.
    Refused(String),
    PodSecurity {
        level: Text,
        violations: Vec<SecurityViolation>,
    },
    Quota(QuotaHold),
    /// GKE lets a pod have this critical priority class only where a quota covers the class.
    NoQuotaForPriority(Text),
    /// The field at this JSON pointer, such as `suspend`, keeps the controller from making pods.
    Suspended(&'static str),
    Kueue(Refusal),
    GangScheduler(GangHold),
    SchedulingGates(Vec<Text>),
    Unschedulable(Box<Unschedulable>),
    /// The pod gets this node, and does not run there.
    OnNode {
        node: Text,
        hazard: Hazard,
    },
}

pub struct QuotaHold {
    pub refusal: QuotaRefusal,
    /// The kind of object that was refused.
    pub subject: Text,
    /// The other pods that use most of what is lacking, Pending ones first.
    pub holders: Vec<Arc<PodInfo>>,
    pub holder_count: usize,
}

/// What keeps the first pod that gets no node from having one.
pub struct Unschedulable {
    pub obstacle: Obstacle,
    /// The cluster as that pod met it.
    pub cluster: Snapshot,
    /// Pending pods that are ahead in the scheduler's queue, and that take room first.
    pub taken_by: Vec<Key>,
    /// Pods that are being deleted, and still hold GPUs on nodes that would suit the pod.
    pub terminating: Vec<Key>,
    /// The part of the pod's node selector that its namespace adds.
    pub namespace_selector: Labels,
}

impl HoldCause {
    pub fn gate(&self) -> Gate {
        match self {
            Self::Missing { .. }
            | Self::Immutable
            | Self::Refused(_)
            | Self::PodSecurity { .. }
            | Self::Quota(_)
            | Self::NoQuotaForPriority(_) => Gate::ApiServer,
            Self::Finished | Self::Suspended(_) => Gate::Controller,
            Self::Kueue(_) | Self::GangScheduler(_) => Gate::Queue,
            Self::SchedulingGates(_) | Self::Unschedulable(_) => Gate::Scheduler,
            Self::OnNode { .. } => Gate::Node,
        }
    }

    /// As a hold on a whole workload, which only a change can lift.
    pub(super) fn for_good(self) -> Hold {
        Hold { cause: self, is_lasting: true, set: None }
    }

    /// As a hold on a whole workload, which may pass.
    pub(super) fn for_now(self) -> Hold {
        Hold { cause: self, is_lasting: false, set: None }
    }
}

impl Hold {
    /// `objects` is how many like the refused one the workload needs at once.
    pub(super) fn of_quota(refusal: QuotaRefusal, subject: &str, objects: u32) -> Self {
        let is_lasting = match &refusal.fault {
            QuotaFault::Unstated(_) => true,
            QuotaFault::Exceeded(excesses) => {
                excesses.iter().any(|excess| excess.requested.times(objects) > excess.hard)
            }
        };
        let hold = QuotaHold { refusal, subject: subject.into(), holders: Vec::new(), holder_count: 0 };
        Self { cause: HoldCause::Quota(hold), is_lasting, set: None }
    }

    pub(super) fn on_set(self, set: usize) -> Self {
        Self { set: Some(set), ..self }
    }
}
