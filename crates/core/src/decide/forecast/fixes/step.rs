//! The steps of a fix that answer a gate other than the scheduler's filters.

use crate::decide::explain::FixStep;
use crate::decide::forecast::SecurityViolation;
use crate::decide::repack::Move;
use crate::model::{Key, Kind, Quantity, Text};

#[derive(Clone, PartialEq)]
pub enum GateStep {
    RunFewerPods {
        set: Text,
        old: u32,
        new: u32,
    },
    /// Has a Deployment delete its old pods before it makes new ones.
    UseRecreate,
    /// Has a Deployment replace its pods one at a time, with none extra.
    RollWithoutSurge,
    /// Deletes the workload of this name, and then applies the manifest.
    DeleteFirst,
    /// Unsets the field at this JSON pointer, which suspends or pauses the workload.
    Resume(&'static str),
    RemoveSchedulingGates,
    RemovePriorityClass,
    MeetPodSecurity(Vec<SecurityViolation>),
    /// Gives each container that lacks a limit of this resource one that equals its request.
    SetLimit(Text),
    /// Keeps the pods off a node, by its host name.
    AvoidNode(Text),
    /// Names another LocalQueue of the namespace.
    UseQueue(Text),
    /// Makes the topology level that a pod set requires one that it prefers.
    PreferTopology(Text),

    /// `is_in_manifest` says whether the manifest has the quota. If not, the step is for whoever runs the cluster.
    RaiseQuota {
        quota: Key,
        resource: Text,
        old: Quantity,
        new: Quantity,
        is_in_manifest: bool,
    },
    RaiseNominalQuota {
        cluster_queue: Text,
        flavor: Text,
        resource: Text,
        old: Quantity,
        new: Quantity,
    },
    /// Deletes Pending pods that hold quota.
    DeletePendingPods(Vec<Key>),
    /// Cordons these nodes, moves the pods, and uncordons.
    Repack {
        cordon: Vec<Text>,
        moves: Vec<Move>,
    },
    Create {
        kind: Kind,
        name: Text,
    },
}

impl GateStep {
    pub fn changes_cluster(&self) -> bool {
        matches!(
            self,
            Self::DeleteFirst
                | Self::RaiseQuota { is_in_manifest: false, .. }
                | Self::RaiseNominalQuota { .. }
                | Self::DeletePendingPods(_)
                | Self::Repack { .. }
                | Self::Create { .. }
        )
    }

    /// If `later` goes further in the same way, makes this step go that far and returns true.
    pub(super) fn absorb(&mut self, later: &Self) -> bool {
        match (self, later) {
            (Self::RunFewerPods { set, new, .. }, Self::RunFewerPods { set: later_set, new: fewer, .. })
                if set == later_set =>
            {
                *new = *fewer;
                true
            }
            (
                Self::RaiseQuota { quota, resource, new, .. },
                Self::RaiseQuota { quota: later_quota, resource: later_resource, new: more, .. },
            ) if quota == later_quota && resource == later_resource => {
                *new = *more;
                true
            }
            (
                Self::RaiseNominalQuota { flavor, resource, new, .. },
                Self::RaiseNominalQuota { flavor: later_flavor, resource: later_resource, new: more, .. },
            ) if flavor == later_flavor && resource == later_resource => {
                *new = *more;
                true
            }
            _ => false,
        }
    }
}

impl From<GateStep> for FixStep {
    fn from(step: GateStep) -> Self {
        Self::AtGate(step)
    }
}
