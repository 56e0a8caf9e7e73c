//! The reasons for which a filter rejects a node, and the scheduler's message for each.

use std::fmt;

use crate::model::{Behaviour, Features, Plugin, Text};

/// Why a node fails a filter.
///
/// There is a variant for each reason that the scheduler gives. A reason has two where waiting helps in one case
/// and not in the other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// The node has `spec.unschedulable` set.
    Cordoned,
    /// The node has a taint that the pod does not tolerate.
    Taint,
    /// The same, for a taint that passes with time.
    TemporaryTaint,
    /// Every term of the node affinity lists nodes by name, and none lists this node.
    NotNamed,
    /// The node does not match the `addedAffinity` of the scheduler's profile.
    EnforcedNodeAffinity,
    /// The node does not match the pod's node selector or required node affinity.
    NodeAffinity,
    /// Another pod holds a host port that the pod needs.
    Ports,
    /// The node already runs as many pods as it allows.
    TooManyPods,
    /// The node is large enough, but other pods hold the resource.
    Taken(Text),
    /// The node would lack the resource even if it were empty.
    TooSmall(Text),
    /// Another pod on the node mounts the same inline disk.
    DiskInUse,
    /// Another pod uses a ReadWriteOncePod claim of this pod.
    ClaimInUse,
    /// The node lacks this CSI driver, which keeps pods off the nodes that lack it.
    CsiDriverMissing(Text),
    /// The pod's volumes would exceed a CSI driver's attach limit.
    VolumeLimit,
    /// The node does not match the node affinity of a bound PersistentVolume.
    VolumeAffinity,
    /// A claim is bound to a PersistentVolume that does not exist.
    VolumeMissing,
    /// No volume can be bound or provisioned for a claim on this node.
    NoVolumeToBind,
    /// No CSIStorageCapacity that the node can reach is large enough for a claim.
    NoStorage,
    /// The node is outside the zones or regions in a PersistentVolume's labels.
    VolumeZone,
    /// The node lacks the label that a topology spread constraint names.
    NoTopologyKey,
    /// The pod would take the node's domain beyond a constraint's `maxSkew`.
    Skew,
    /// No pod in the node's domain satisfies the pod's required affinity.
    PodAffinity,
    /// A pod in the node's domain matches the pod's required anti-affinity.
    PodAntiAffinity,
    /// The required anti-affinity of a pod in the node's domain matches this pod.
    ExistingPodAntiAffinity,
    /// The pod's claims cannot be allocated on the node.
    Devices(DeviceCause),
    /// Landfall could not tell whether they can. This cause is its own, and not the scheduler's.
    DevicesUnsettled,
    /// The claim is allocated to other nodes. With no pod using it, the scheduler releases it.
    ClaimElsewhere { is_idle: bool },
    /// The node's kubelet does not declare a feature that the pod needs.
    UndeclaredFeature,
    /// Too few of the node's shared cards suit the pod. If they are taken, enough would on an empty node.
    NoCard { is_taken: bool },
    /// The pod names the node, whose kubelet refuses it for something that no plugin checks.
    KubeletRefuses { is_transient: bool },
}

/// Why a pod's claims cannot be allocated on a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceCause {
    pub problem: DeviceProblem,
    /// Whether the node can reach an invalid pool. The scheduler then blames that, whatever the problem.
    pub sees_invalid_pool: bool,
    /// The extended resource that a DeviceClass serves, if the node is short of that.
    pub resource: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceProblem {
    /// The node has the devices, but other claims hold them, their capacity or their counters.
    Taken,
    /// Even if all were free, it would take devices with a taint that the request does not tolerate.
    Tainted,
    /// The node has such devices, but in a pool that is incomplete or invalid.
    FaultyPool,
    /// The node has such devices, but not enough, or none that go together.
    TooFew,
    /// The node has no device at all for one of the requests.
    Absent,
}

impl Cause {
    /// The plugin that reports this cause.
    pub fn plugin(&self) -> Plugin {
        match self {
            Self::Cordoned => Plugin::NodeUnschedulable,
            Self::Taint | Self::TemporaryTaint => Plugin::TaintToleration,
            Self::NotNamed | Self::EnforcedNodeAffinity | Self::NodeAffinity => Plugin::NodeAffinity,
            Self::Ports => Plugin::NodePorts,
            Self::TooManyPods | Self::Taken(_) | Self::TooSmall(_) | Self::NoCard { .. } => Plugin::NodeResourcesFit,
            Self::DiskInUse | Self::ClaimInUse => Plugin::VolumeRestrictions,
            Self::CsiDriverMissing(_) | Self::VolumeLimit => Plugin::NodeVolumeLimits,
            Self::KubeletRefuses { .. } => Plugin::NodeName,
            Self::UndeclaredFeature => Plugin::NodeDeclaredFeatures,
            Self::VolumeAffinity | Self::VolumeMissing | Self::NoVolumeToBind | Self::NoStorage => {
                Plugin::VolumeBinding
            }
            Self::VolumeZone => Plugin::VolumeZone,
            Self::NoTopologyKey | Self::Skew => Plugin::PodTopologySpread,
            Self::PodAffinity | Self::PodAntiAffinity | Self::ExistingPodAntiAffinity => Plugin::InterPodAffinity,
            Self::Devices(_) | Self::DevicesUnsettled | Self::ClaimElsewhere { .. } => Plugin::DynamicResources,
        }
    }

    /// Whether the status is Unschedulable rather than UnschedulableAndUnresolvable. The scheduler tries preemption
    /// only on nodes that fail for such causes.
    pub fn invites_preemption(&self, features: Features) -> bool {
        match self {
            // No eviction can cure these two, but the scheduler tries all the same.
            Self::TooSmall(_) => !features.has(Behaviour::SmallNodesAreUnresolvable),
            Self::CsiDriverMissing(_) => true,
            _ => self.is_cured_by_preemption(),
        }
    }

    fn is_cured_by_preemption(&self) -> bool {
        matches!(
            self,
            Self::Ports
                | Self::TooManyPods
                | Self::Taken(_)
                | Self::DiskInUse
                | Self::ClaimInUse
                | Self::VolumeLimit
                | Self::Skew
                | Self::PodAntiAffinity
                | Self::ExistingPodAntiAffinity
        )
    }

    /// Whether the cause would go away if running pods left, or with time.
    pub fn is_transient(&self) -> bool {
        self.is_cured_by_preemption()
            || matches!(
                self,
                Self::Devices(DeviceCause { problem: DeviceProblem::Taken, .. })
                    | Self::ClaimElsewhere { .. }
                    | Self::TemporaryTaint
                    | Self::NoCard { is_taken: true }
                    | Self::KubeletRefuses { is_transient: true }
            )
    }

    /// Whether the scheduler would report both causes for one node. It reports only a node's first cause, except
    /// that NodeResourcesFit and VolumeBinding report all of theirs.
    pub fn is_reported_with(&self, other: &Self) -> bool {
        self.plugin() == other.plugin() && matches!(self.plugin(), Plugin::NodeResourcesFit | Plugin::VolumeBinding)
    }
}

/// Writes the reason as it appears in a FailedScheduling event.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Taken(resource) | Self::TooSmall(resource) => return write!(f, "Insufficient {resource}"),
            Self::CsiDriverMissing(driver) => return write!(f, "{driver} CSI driver is not installed on the node"),
            Self::UndeclaredFeature => "node(s) didn't match Pod's required features",
            Self::KubeletRefuses { .. } => "the kubelet refuses the pod",
            Self::NoCard { .. } => "node(s) had no shared GPU with enough left",
            Self::Cordoned => "node(s) were unschedulable",
            Self::Taint | Self::TemporaryTaint => "node(s) had untolerated taint(s)",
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
            Self::Devices(cause) if cause.sees_invalid_pool => "invalid resource pools were encountered",
            Self::Devices(_) => "cannot allocate all claims",
            Self::DevicesUnsettled => "not known whether all claims can be allocated",
            Self::ClaimElsewhere { .. } => "resourceclaim not available on the node",
        })
    }
}
