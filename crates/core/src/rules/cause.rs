use std::fmt;

use crate::model::{Plugin, Text};

/// Why a node fails, as finely as the scheduler tells failures apart, or as waiting does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Cordoned,
    Taint,
    /// The node is not among those that every affinity term names.
    NotNamed,
    EnforcedNodeAffinity,
    NodeAffinity,
    Ports,
    TooManyPods,
    /// The node is large enough, but other pods hold the resource.
    Taken(Text),
    TooSmall(Text),
    DiskInUse,
    ClaimInUse,
    VolumeLimit,
    VolumeAffinity,
    VolumeMissing,
    NoVolumeToBind,
    NoStorage,
    VolumeZone,
    NoTopologyKey,
    Skew,
    PodAffinity,
    PodAntiAffinity,
    ExistingPodAntiAffinity,
    DevicesTaken,
    DevicesLacking,
    InvalidDevicePool,
    /// The claim is allocated to other nodes. With no pod using it, the scheduler releases it.
    ClaimElsewhere {
        is_idle: bool,
    },
}

impl Cause {
    pub fn plugin(&self) -> Plugin {
        use Cause::*;
        match self {
            Cordoned => Plugin::NodeUnschedulable,
            Taint => Plugin::TaintToleration,
            NotNamed | EnforcedNodeAffinity | NodeAffinity => Plugin::NodeAffinity,
            Ports => Plugin::NodePorts,
            TooManyPods | Taken(_) | TooSmall(_) => Plugin::NodeResourcesFit,
            DiskInUse | ClaimInUse => Plugin::VolumeRestrictions,
            VolumeLimit => Plugin::NodeVolumeLimits,
            VolumeAffinity | VolumeMissing | NoVolumeToBind | NoStorage => Plugin::VolumeBinding,
            VolumeZone => Plugin::VolumeZone,
            NoTopologyKey | Skew => Plugin::PodTopologySpread,
            PodAffinity | PodAntiAffinity | ExistingPodAntiAffinity => Plugin::InterPodAffinity,
            DevicesTaken | DevicesLacking | InvalidDevicePool | ClaimElsewhere { .. } => Plugin::DynamicResources,
        }
    }

    /// The scheduler tries preemption only on nodes that fail for such causes.
    pub fn invites_preemption(&self) -> bool {
        use Cause::*;
        matches!(
            self,
            Ports
                | TooManyPods
                | Taken(_)
                | DiskInUse
                | ClaimInUse
                | VolumeLimit
                | Skew
                | PodAntiAffinity
                | ExistingPodAntiAffinity
        )
    }

    /// It would go away if running pods left.
    pub fn is_transient(&self) -> bool {
        self.invites_preemption() || matches!(self, Self::DevicesTaken | Self::ClaimElsewhere { .. })
    }

    /// The scheduler reports a node's first cause only, except that two plugins report all of theirs.
    pub fn is_reported_with(&self, other: &Self) -> bool {
        self.plugin() == other.plugin() && matches!(self.plugin(), Plugin::NodeResourcesFit | Plugin::VolumeBinding)
    }
}

/// The scheduler's words.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Taken(resource) | Self::TooSmall(resource) => return write!(f, "Insufficient {resource}"),
            Self::Cordoned => "node(s) were unschedulable",
            Self::Taint => "node(s) had untolerated taint(s)",
            Self::NotNamed => "node(s) didn't satisfy plugin(s) [NodeAffinity]",
            Self::EnforcedNodeAffinity => "node(s) didn't match scheduler-enforced node affinity",
            Self::NodeAffinity => "node(s) didn't match Pod's node affinity/selector",
            Self::Ports => "node(s) didn't have free ports for the requested pod ports",
            Self::TooManyPods => "Too many pods",
            Self::DiskInUse => "node(s) had no available disk",
            Self::ClaimInUse => {
                "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
            }
            Self::VolumeLimit => "node(s) exceed max volume count",
            Self::VolumeAffinity => "node(s) didn't match PersistentVolume's node affinity",
            Self::VolumeMissing => "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)",
            Self::NoVolumeToBind => "node(s) didn't find available persistent volumes to bind",
            Self::NoStorage => "node(s) did not have enough free storage",
            Self::VolumeZone => "node(s) had no available volume zone",
            Self::NoTopologyKey => "node(s) didn't match pod topology spread constraints (missing required label)",
            Self::Skew => "node(s) didn't match pod topology spread constraints",
            Self::PodAffinity => "node(s) didn't match pod affinity rules",
            Self::PodAntiAffinity => "node(s) didn't match pod anti-affinity rules",
            Self::ExistingPodAntiAffinity => "node(s) didn't satisfy existing pods anti-affinity rules",
            Self::DevicesTaken | Self::DevicesLacking => "cannot allocate all claims",
            Self::InvalidDevicePool => "invalid resource pools were encountered",
            Self::ClaimElsewhere { .. } => "resourceclaim not available on the node",
        })
    }
}
