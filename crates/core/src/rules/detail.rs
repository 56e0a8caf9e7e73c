//! The names and numbers behind one node's failure of one scheduler plugin.

use super::shared_gpus::CardShortfall;
use super::{DeviceShortfall, KubeletRefusal};
use crate::model::{Gate, HostPort, Key, LabelSelector, Quantity, Requirement, Taint, Text};

/// What exactly stands between a pod and one node.
///
/// A `constraint` or `term` is a position in the pod's own list of them. A `key` is a topology key, and a `domain` is
/// the node's value for it.
#[derive(Clone, Debug, PartialEq)]
pub enum Detail {
    Cordon,
    /// The pod does not tolerate this taint.
    Taint(Taint),
    /// The same, for a taint that passes with time.
    TemporaryTaint(Taint),
    /// The node's label, whose value is `actual`, does not meet a requirement.
    Label {
        origin: Origin,
        requirement: Requirement,
        actual: Option<Text>,
    },
    /// Every term of a node affinity is empty, and an empty term matches nothing.
    EmptyTerm,
    /// The pod `holder` has a host port that this pod needs.
    Port {
        port: HostPort,
        holder: Key,
    },
    /// The node has too little of a resource free.
    Shortfall {
        resource: Text,
        requested: i64,
        used: i64,
        allocatable: i64,
        capacity: i64,
    },
    /// The node lacks the label that a spread constraint counts by.
    NoTopologyKey {
        constraint: usize,
        key: Text,
    },
    /// The domain has `count` matching pods, too many more than the `minimum`. `counts` lists other domains too.
    Skew {
        constraint: usize,
        key: Text,
        domain: Text,
        count: i64,
        minimum: i64,
        max_skew: i32,
        counts: Vec<(Text, i64)>,
    },
    /// Required pod affinity finds no matching pod in the domain.
    UnmetPodAffinity {
        term: usize,
        selector: LabelSelector,
        key: Text,
        domain: Option<Text>,
    },
    /// Required anti-affinity keeps this pod away from `pod`. Without a `term`, the rule is that other pod's.
    PodAntiAffinity {
        term: Option<usize>,
        pod: Key,
        key: Text,
        domain: Text,
    },
    /// The pod `holder` has exclusive use of a volume.
    VolumeInUse {
        volume: Text,
        holder: Key,
    },
    /// The node's CSINode does not list the driver of one of the pod's volumes.
    CsiDriverMissing {
        driver: Text,
    },
    /// The pod's `new` volumes would take the node past a CSI driver's limit.
    VolumeLimit {
        driver: Text,
        attached: usize,
        new: usize,
        limit: i64,
    },
    /// The node cannot reach the volume that a claim is bound to.
    VolumeElsewhere {
        claim: Text,
        volume: Text,
        /// Where the volume is, as labels of nodes.
        location: String,
    },
    /// A claim is bound to a volume that does not exist.
    VolumeMissing {
        claim: Text,
        volume: Text,
    },
    /// No volume can be found or provisioned on the node for an unbound claim.
    NoVolume {
        claim: Text,
        class: Text,
        size: Quantity,
    },
    /// A request of a ResourceClaim wants more devices than the node can give it.
    Devices(Box<DeviceShortfall>),
    /// Landfall could not tell whether the node can give the pod its devices. A warning says why.
    DevicesUnsettled,
    /// A ResourceClaim is already allocated, to devices that have not become ready.
    BindingFailed {
        claim: Text,
        failure: BindingFailure,
    },
    /// A ResourceClaim is already allocated, and not to devices that the node can reach.
    ClaimElsewhere {
        claim: Text,
    },
    /// The node does not declare the feature of this name.
    UndeclaredFeature(Gate),
    KubeletRefuses(KubeletRefusal),
    Cards(CardShortfall),
    /// The pod would fit, but for these pods that are nominated to the node.
    Nominated {
        pods: Vec<Key>,
    },
}

/// Why the scheduler gives up on an allocated device. Each variant has the name of a condition.
#[derive(Clone, Debug, PartialEq)]
pub enum BindingFailure {
    /// The driver reports one of the device's `bindingFailureConditions`.
    Reported(Text),
    /// One of its `bindingConditions` has not come true in time.
    TimedOut(Text),
}

/// Where a requirement on a node's labels is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    NodeSelector,
    /// In `matchExpressions` of a required node affinity term.
    Expression {
        term: usize,
        index: usize,
    },
    /// In `matchFields` of such a term.
    Field {
        term: usize,
        index: usize,
    },
    /// In the `addedAffinity` of the scheduler's profile.
    SchedulerProfile,
}
