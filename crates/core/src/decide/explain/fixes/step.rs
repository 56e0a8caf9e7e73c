//! The steps that a fix can have, and how far each strays from what the user meant.

use crate::decide::forecast::GateStep;
use crate::model::{DeviceTaint, HostPort, Key, Kind, Requirement, Taint, Text};

/// One change, to the workload or to the cluster.
#[derive(Clone, PartialEq)]
pub enum FixStep {
    RemoveNodeName,
    Tolerate(Taint),
    /// Rewrites a toleration that was meant for this taint.
    CorrectToleration(Taint),
    /// Changes a requirement of the node selector or affinity: to what was meant, or else to what a node has.
    ReplaceRequirement {
        old: Requirement,
        new: Requirement,
        is_correction: bool,
    },
    RemoveFromNodeSelector(Requirement),
    RemoveFromNodeAffinity(Requirement),
    RemoveEmptyNodeAffinity,
    ChangeHostPort {
        old: HostPort,
        new: i32,
    },
    RaiseMaxSkew {
        key: Text,
        old: i32,
        new: i64,
    },
    /// Makes the spread constraint over this key `ScheduleAnyway`.
    SoftenSpread {
        key: Text,
    },
    /// Makes a required pod affinity or anti-affinity term a preferred one.
    SoftenPodTerm {
        kind: PodTermKind,
        index: usize,
        key: Text,
    },
    RequestLess {
        resource: Text,
        old: i64,
        new: i64,
    },
    RenameResource {
        old: Text,
        new: Text,
    },
    RemoveResource(Text),
    /// Adds a toleration to a request of a ResourceClaim or template. One that is not in the manifest is in the
    /// cluster, and has to be created again.
    TolerateDeviceTaint {
        taint: DeviceTaint,
        kind: Kind,
        name: Text,
        request: Text,
        is_in_manifest: bool,
    },

    Uncordon {
        node: Text,
    },
    /// Mends the condition for which Kubernetes has given the node this taint.
    RepairNode {
        node: Text,
        taint_key: Text,
    },
    RemoveTaint {
        node: Text,
        taint: Taint,
    },
    /// Waits for a temporary taint to pass.
    AwaitTaint {
        node: Text,
        taint: Taint,
    },
    SetLabel {
        node: Text,
        key: Text,
        value: Text,
    },
    RemoveLabel {
        node: Text,
        key: Text,
    },
    RepairDevices {
        node: Text,
        resource: Text,
        count: i64,
    },
    /// Frees this much of a resource, which these pods hold.
    FreeResource {
        node: Text,
        resource: Text,
        amount: i64,
        pods: Vec<Key>,
        are_all_terminating: bool,
    },
    /// Frees this many DRA devices, which these ResourceClaims hold.
    FreeDevices {
        node: Text,
        count: usize,
        claims: Vec<Key>,
    },
    /// Deletes the DeviceTaintRule that taints these devices or, without one, mends what their driver reports.
    RemoveDeviceTaint {
        node: Text,
        taint: DeviceTaint,
        rule: Option<Text>,
        devices: Vec<Text>,
    },
    /// Waits for a pod to finish, or moves it.
    MovePod(Key),
    AddNodes {
        group: Text,
        count: u32,
    },
    /// A step that only a forecast offers.
    AtGate(GateStep),
}

#[derive(Clone, Copy, PartialEq)]
pub enum PodTermKind {
    Affinity,
    AntiAffinity,
}

impl PodTermKind {
    /// Its field in a pod's `affinity`.
    pub fn field(self) -> &'static str {
        match self {
            Self::Affinity => "podAffinity",
            Self::AntiAffinity => "podAntiAffinity",
        }
    }
}

impl FixStep {
    pub fn changes_cluster(&self) -> bool {
        self.node().is_some()
            || matches!(self, Self::AtGate(step) if step.changes_cluster())
            || matches!(
                self,
                Self::MovePod(_) | Self::AddNodes { .. } | Self::TolerateDeviceTaint { is_in_manifest: false, .. }
            )
    }

    /// The node that the step changes, if it is about one.
    pub fn node(&self) -> Option<&Text> {
        match self {
            Self::Uncordon { node }
            | Self::RepairNode { node, .. }
            | Self::RemoveTaint { node, .. }
            | Self::AwaitTaint { node, .. }
            | Self::SetLabel { node, .. }
            | Self::RemoveLabel { node, .. }
            | Self::RepairDevices { node, .. }
            | Self::FreeResource { node, .. }
            | Self::RemoveDeviceTaint { node, .. }
            | Self::FreeDevices { node, .. } => Some(node),
            _ => None,
        }
    }

    /// Whether the two are the same step, or differ only in how far they go or where.
    pub(super) fn is_variant_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::RequestLess { resource: a, .. }, Self::RequestLess { resource: b, .. })
            | (Self::FreeResource { resource: a, .. }, Self::FreeResource { resource: b, .. })
            | (Self::RaiseMaxSkew { key: a, .. }, Self::RaiseMaxSkew { key: b, .. }) => a == b,
            (Self::AwaitTaint { taint: a, .. }, Self::AwaitTaint { taint: b, .. }) => a == b,
            (Self::ChangeHostPort { old: a, .. }, Self::ChangeHostPort { old: b, .. }) => a == b,
            _ => self == other,
        }
    }

    pub(super) fn costing(self, cost: u32) -> CostedStep {
        CostedStep { step: self, cost }
    }
}

/// A step with its [`cost`]. Fixes are ranked by the sum of their steps' costs.
#[derive(Clone, PartialEq)]
pub struct CostedStep {
    pub step: FixStep,
    pub cost: u32,
}

/// What can be done about one blocker.
pub enum Remedy {
    Step(CostedStep),
    /// An earlier step has removed this blocker too.
    AlreadyDone,
    Impossible,
}

/// How far a step strays from what the user meant.
pub mod cost {
    /// Mends an evident mistake.
    pub const CORRECT: u32 = 10;
    /// Changes nothing that would not change by itself.
    pub const WAIT: u32 = 15;
    pub const TOLERATE: u32 = 20;
    pub const FREE_ROOM: u32 = 40;
    /// Loosens a constraint.
    pub const RELAX: u32 = 45;
    pub const MOVE_POD: u32 = 45;
    pub const ADD_NODES: u32 = 48;
    /// Gives a constraint up.
    pub const REMOVE_CONSTRAINT: u32 = 50;
    pub const UNCORDON: u32 = 50;
    pub const REPAIR_DEVICES: u32 = 50;
    /// Up to 40 is added to this, by how much of the request is given up.
    pub const REQUEST_LESS: u32 = 50;
    /// This is added to a step that leads to slices of cards, where the pod asks for whole ones.
    pub const SETTLE_FOR_SLICES: u32 = 80;
    pub const REMOVE_RESOURCE: u32 = 90;
    pub const RECONFIGURE_NODE: u32 = 95;
}
