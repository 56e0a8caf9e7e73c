//! What one cluster's control plane does, of all that differs between releases and between feature gates.
//!
//! The two tables here are the only place that knows which release brought what. A rule asks [`Features`] about an
//! entry by name, and never compares a version number.

mod evidence;
mod flags;

use std::fmt;

pub(super) use self::evidence::gates_shown_by_pod;
pub use self::{
    evidence::gates_shown_by,
    flags::{BadGate, FeatureFlags, GateSetting},
};
use super::Version;

/// Declares [`Gate`] from rows of the form `Name: the first minor release in which it is on by default`.
macro_rules! gates {
    ($($(#[doc = $doc:literal])* $name:ident: $on_since:expr,)*) => {
        /// A feature gate of Kubernetes that Landfall models, under its own name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Gate { $($(#[doc = $doc])* $name,)* }

        impl Gate {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            /// This is `None` for a gate that is still off by default.
            const fn on_since_minor(self) -> Option<u32> {
                match self { $(Self::$name => $on_since,)* }
            }
        }
    };
}

/// Declares [`Behaviour`] from rows of the form `Name: (minor, patch)`, which give the first release that has it.
macro_rules! behaviours {
    ($($(#[doc = $doc:literal])* $name:ident: ($minor:literal, $patch:literal),)*) => {
        /// Something that Kubernetes began to do in one release, with no gate to turn it off.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Behaviour { $($(#[doc = $doc])* $name,)* }

        impl Behaviour {
            const fn since(self) -> Version {
                match self { $(Self::$name => Version::new($minor, $patch),)* }
            }
        }
    };
}

gates! {
    // Dynamic Resource Allocation.
    DynamicResourceAllocation: Some(34),
    DRAAdminAccess: Some(34),
    DRAPrioritizedList: Some(34),
    DRAConsumableCapacity: Some(36),
    DRADeviceBindingConditions: Some(36),
    DRADeviceTaints: Some(36),
    DRAExtendedResource: Some(36),
    DRAPartitionableDevices: Some(36),
    DRADeviceTaintRules: Some(37),
    DRAFractionalCapacityRange: Some(37),

    // Gangs.
    GenericWorkload: None,
    /// Releases 1.35 and 1.36 need this as well as `GenericWorkload`.
    GangScheduling: None,
    TopologyAwareWorkloadScheduling: None,

    // A pod's resources.
    InPlacePodVerticalScaling: Some(33),
    PodLevelResources: Some(34),
    InPlacePodLevelResourcesVerticalScaling: Some(36),
    PodLevelResourcesFixDefaulting: Some(37),

    // Declared features, and the fields of a pod that need one.
    NodeDeclaredFeatures: Some(36),
    ContainerRestartRules: Some(35),
    RestartAllContainersOnContainerExits: Some(36),
    UserNamespacesSupport: Some(33),
    UserNamespacesHostNetworkSupport: None,
    VolumeBindMountOptions: None,

    // Volumes.
    ImageVolume: Some(35),
    StorageCapacityScoring: Some(37),
    VolumeLimitScaling: Some(37),

    // The rest.
    MatchLabelKeysInPodTopologySpreadSelectorMerge: Some(34),
    NominatedNodeNameForExpectation: Some(35),
    /// The scheduler may reuse the ranking of the pod before. An answer is for one pod alone, so no rule reads this.
    OpportunisticBatching: Some(35),
    TaintTolerationComparisonOperators: None,
}

behaviours! {
    /// A node's `attachable-volumes-csi-*` resources are no longer attach limits.
    AttachLimitsComeOnlyFromCsiNodes: (32, 0),
    /// A volume that has a VolumeAttachment counts against the attach limit, even if no pod mounts it.
    VolumeAttachmentsCount: (32, 0),
    /// NodeResourcesFit's score adds a running pod's sidecars to its app containers, as the filter does.
    SidecarsAddToScoredRequests: (32, 0),
    /// The scheduler's message counts the nodes that PreFilter leaves out because node affinity does not name them.
    MessageCountsUnnamedNodes: (32, 0),
    /// The message about a volume's node affinity has its present words.
    VolumeAffinityIsReworded: (33, 0),
    /// NodeResourcesBalancedAllocation does not score a pod that requests nothing.
    BalanceSkipsBestEffortPods: (33, 0),
    /// The API server refuses a value in required node affinity that no label could have.
    NodeAffinityValuesAreValidated: (33, 0),
    /// The host ports of sidecars count, as those of app containers do.
    SidecarPortsCount: (33, 6),
    /// With ContainerRestartRules off, a container's `restartPolicy` is dropped rather than refused.
    DisabledRestartPolicyIsDropped: (34, 0),
    /// Preemption is not tried on a node that would be too small even if it were empty.
    SmallNodesAreUnresolvable: (34, 0),
    /// The message about a ReadWriteOncePod claim that is in use has its present words.
    ClaimInUseIsReworded: (34, 0),
    /// The scheduler's message does not name the untolerated taints.
    MessageHidesTaints: (34, 2),
    /// DynamicResources scores a node by the `firstAvailable` options that it can serve.
    FirstAvailableIsScored: (35, 0),
    /// A pool that is incomplete or invalid gives no devices.
    FaultyPoolsAreSkipped: (35, 0),
    /// NodeResourcesBalancedAllocation scores the change that the pod makes, rather than the outcome.
    BalanceScoresTheChange: (36, 0),
    /// A pod names its group with `schedulingGroup`, and has no `workloadRef`.
    PodGroupsReplaceWorkloadRef: (36, 0),
    /// `GenericWorkload` alone turns gang scheduling on.
    GangsNeedOnlyGenericWorkload: (37, 0),
    /// ImageLocality counts the images of a pod's image volumes.
    ImageVolumesCountForLocality: (36, 0),
    /// ImageLocality's upper bound grows with each image volume, as it does with each container.
    ImageVolumesRaiseLocalityBound: (37, 0),
    /// During a resize, a pod holds the largest of its three totals, rather than the sum of each container's largest.
    ResizesCompareTotals: (37, 0),
    /// DynamicResources adds nothing to the scheduler's message when it has no claim to deallocate.
    DynamicResourcesFailsSilently: (37, 0),
    /// The scheduler's message says on which node preemption has succeeded.
    MessageReportsPreemption: (37, 0),
    /// A victim is charged to no further PodDisruptionBudget once it violates one.
    PreemptionStopsAtViolatedBudget: (37, 0),
    /// `allocationMode: All` fails if a matching shared device has too little room, rather than leaving it out.
    AllNeedsEverySharedDevice: (37, 0),
    /// `distinctAttribute` compares all the devices of a request, and not only the latest.
    DistinctAttributeHoldsWithinRequest: (37, 0),
    /// A DeviceTaintRule without a selector matches no device, rather than all.
    TaintRulesNeedSelector: (37, 1),
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A set of gates, with one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GateSet(u64);

const _: () = assert!(Gate::ALL.len() <= u64::BITS as usize);

impl GateSet {
    pub fn contains(self, gate: Gate) -> bool {
        self.0 & (1 << gate as u32) != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Gate> {
        Gate::ALL.iter().copied().filter(move |&gate| self.contains(gate))
    }

    pub const fn set(&mut self, gate: Gate, is_member: bool) {
        let bit = 1 << gate as u32;
        self.0 = if is_member { self.0 | bit } else { self.0 & !bit };
    }

    /// Adds the gate if `condition` holds, and otherwise leaves it as it is.
    fn insert_if(&mut self, gate: Gate, condition: bool) {
        if condition {
            self.set(gate, true);
        }
    }
}

/// The release that a cluster behaves as, and the gates that are on in it. A snapshot keeps its own up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    version: Version,
    gates: GateSet,
}

impl Default for Features {
    fn default() -> Self {
        const { Self::of_release(Version::DEFAULT) }
    }
}

impl Features {
    /// The defaults of a release. One that is older or newer than all in the tables has those of the nearest.
    pub const fn of_release(version: Version) -> Self {
        let mut gates = GateSet(0);
        let mut index = 0;
        while index < Gate::ALL.len() {
            let gate = Gate::ALL[index];
            gates.set(gate, matches!(gate.on_since_minor(), Some(minor) if version.minor >= minor));
            index += 1;
        }
        Self { version, gates }
    }

    /// These features with one gate turned on or off.
    #[must_use]
    pub fn with(mut self, gate: Gate, is_on: bool) -> Self {
        self.gates.set(gate, is_on);
        self
    }

    pub fn is_on(self, gate: Gate) -> bool {
        self.gates.contains(gate)
    }

    pub fn has(self, behaviour: Behaviour) -> bool {
        self.version >= behaviour.since()
    }

    /// The release, for showing to people. A rule asks for a [`Gate`] or a [`Behaviour`] instead.
    pub fn version(self) -> Version {
        self.version
    }
}
