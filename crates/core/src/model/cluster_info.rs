//! What a source says about its own view of the cluster: which kinds it could read, and which fields it kept.
//!
//! `ClusterInfo` in `proto/landfall/v1/cluster.proto` is the contract for this JSON.

use serde::{Deserialize, Serialize};

use super::{Kind, Text};

/// Numbers the kinds and fields that a release of Landfall keeps. Each schema has all that the earlier ones have.
///
/// A source of an earlier schema drops the newer fields without a sign, so their absence proves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schema(pub u32);

impl Schema {
    /// Release 0.1, whose streams and snapshot files carry no number.
    pub const FIRST: Self = Self(1);
    /// Adds what evictions depend on: Jobs, the health counts and policy of a PodDisruptionBudget, a pod's `emptyDir`
    /// volumes and `resourceClaimStatuses`, and a ResourceClaim's `reservedFor`.
    pub const EVICTIONS: Self = Self(2);
    /// Adds DeviceTaintRules, and the taints, counters, shares, nodes and binding conditions of devices and claims.
    pub const DEVICES: Self = Self(3);
    /// The same schema also adds a node's `declaredFeatures`, a container's restart rules and mount options, a pod's own
    /// size and `PodScheduled` condition, and a CSIDriver's `preventPodSchedulingIfMissing`.
    pub const FEATURES: Self = Self::DEVICES;
    /// It also adds what a forecast reads: the excerpts of workloads, deadlines, a node's conditions, a namespace's
    /// annotations, and the kinds of queues and provisioners.
    pub const FORECAST: Self = Self::DEVICES;
    /// And what pins a pod to its node: its `hostPath` volumes, and the annotations against eviction.
    pub const REPACK: Self = Self::DEVICES;
    /// What this release keeps. A release that keeps more kinds or fields than the last must raise it.
    pub const CURRENT: Self = Self::DEVICES;
}

impl Default for Schema {
    fn default() -> Self {
        Self::FIRST
    }
}

impl Kind {
    /// The kinds of [`Schema::FIRST`], which knows each by its bare name. This list never changes.
    const OF_FIRST_SCHEMA: [Self; 24] = [
        Self::Pod,
        Self::Node,
        Self::ClusterInfo,
        Self::Namespace,
        Self::PriorityClass,
        Self::RuntimeClass,
        Self::LimitRange,
        Self::Service,
        Self::ReplicationController,
        Self::ReplicaSet,
        Self::StatefulSet,
        Self::DaemonSet,
        Self::PodDisruptionBudget,
        Self::StorageClass,
        Self::CsiNode,
        Self::CsiDriver,
        Self::CsiStorageCapacity,
        Self::VolumeAttachment,
        Self::PersistentVolume,
        Self::PersistentVolumeClaim,
        Self::DeviceClass,
        Self::ResourceSlice,
        Self::ResourceClaim,
        Self::ResourceClaimTemplate,
    ];

    pub fn is_in_first_schema(self) -> bool {
        Self::OF_FIRST_SCHEMA.contains(&self)
    }

    /// The kind that a source of the first schema means by this name.
    pub fn in_first_schema(name: &str) -> Option<Self> {
        Self::OF_FIRST_SCHEMA.into_iter().find(|kind| kind.info().name == name)
    }
}

/// How a source fared with one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum KindState {
    /// The source has every object of the kind. There may be none.
    #[serde(rename = "KIND_STATE_SUPPLIED")]
    Supplied,
    /// The API server has no such kind, so the cluster has no such objects.
    #[serde(rename = "KIND_STATE_NOT_INSTALLED")]
    NotInstalled,
    /// The cluster has the kind only at versions that Landfall cannot read.
    #[serde(rename = "KIND_STATE_UNSUPPORTED_VERSION")]
    UnsupportedVersion,
    /// The source is not allowed to list and watch the kind.
    #[serde(rename = "KIND_STATE_FORBIDDEN")]
    Forbidden,
    /// Requests for the kind fail or go unanswered. Any objects that the source has may be out of date.
    #[serde(rename = "KIND_STATE_UNAVAILABLE")]
    Unavailable,
    /// The source says nothing of the kind, or gives a state from a later release.
    #[default]
    #[serde(rename = "KIND_STATE_UNSPECIFIED", other)]
    Unknown,
}

/// Whether the absence of an object means that the cluster has none. It is what a decision needs of a [`KindState`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// An object that the source lacks does not exist.
    Supplied,
    /// The source has no object of the kind, and does not say whether it looked.
    Unknown,
    /// The source looked, and could not read the kind.
    Denied,
}

impl KindState {
    pub fn coverage(self) -> Coverage {
        match self {
            Self::Supplied | Self::NotInstalled => Coverage::Supplied,
            Self::UnsupportedVersion | Self::Forbidden | Self::Unavailable => Coverage::Denied,
            Self::Unknown => Coverage::Unknown,
        }
    }
}

api_structs! {
    /// What a source knows about its own view of the cluster. It travels as one more object, without a name.
    pub struct ClusterInfo {
        /// The version that the API server behaves as.
        pub kubernetes_version: Text,
        /// The UID of the namespace kube-system, if the source knows it.
        pub cluster_id: Text,
        /// The lowest schema of the programs that the objects have passed through.
        pub schema: Schema,
        pub kinds: Vec<KindStatus>,
        /// What the first schema has in place of `kinds`: the bare names of those that are [`Coverage::Supplied`].
        pub supplied_kinds: Vec<Text>,
        /// Likewise, the bare names of those that are [`Coverage::Denied`].
        pub denied_kinds: Vec<Text>,
        /// How many objects are left out because they could not be decoded.
        pub skipped_count: u32,
        /// The first few of those, each with its problem.
        pub skipped: Vec<Text>,
    }

    /// What a source says of one kind.
    pub struct KindStatus {
        pub group: Text,
        pub kind: Text,
        pub state: KindState,
        /// With [`KindState::UnsupportedVersion`], each `apiVersion` at which the cluster has the kind.
        pub served_versions: Vec<Text>,
    }
}

impl ClusterInfo {
    const MAX_SKIPPED_NAMED: usize = 3;

    /// For a source that has whole objects, and has said nothing of any kind yet.
    pub fn of_whole_objects() -> Self {
        Self { schema: Schema::CURRENT, ..Self::default() }
    }

    /// Counts an object that could not be decoded.
    pub fn skip(&mut self, problem: Text) {
        self.skipped_count = self.skipped_count.saturating_add(1);
        if self.skipped.len() < Self::MAX_SKIPPED_NAMED {
            self.skipped.push(problem);
        }
    }

    /// Records the state of a kind that has none yet.
    pub fn add_kind(&mut self, kind: Kind, state: KindState, served_versions: Vec<Text>) {
        let name = Text::new_static(kind.info().name);

        // A follower of the first schema passes these lists on whole, even as it drops the kinds that it does not know.
        if kind.is_in_first_schema() {
            match state.coverage() {
                Coverage::Supplied => self.supplied_kinds.push(name.clone()),
                Coverage::Denied => self.denied_kinds.push(name.clone()),
                Coverage::Unknown => {}
            }
        }

        self.kinds.push(KindStatus { group: Text::new_static(kind.group()), kind: name, state, served_versions });
    }

    pub fn status(&self, kind: Kind) -> Option<&KindStatus> {
        self.kinds.iter().find(|status| status.kind == kind.info().name && status.group == kind.group())
    }

    pub fn state(&self, kind: Kind) -> KindState {
        if let Some(status) = self.status(kind) {
            return status.state;
        }

        let is_among = |names: &[Text]| kind.is_in_first_schema() && names.iter().any(|name| name == kind.info().name);
        if is_among(&self.denied_kinds) {
            KindState::Forbidden
        } else if is_among(&self.supplied_kinds) {
            KindState::Supplied
        } else {
            KindState::Unknown
        }
    }

    /// Takes back what this release cannot vouch for: the kinds that it drops, and the fields of a later schema.
    pub fn limit_to_this_release(&mut self) {
        self.schema = self.schema.clamp(Schema::FIRST, Schema::CURRENT);
        self.kinds.retain(|status| Kind::in_group(&status.group, &status.kind).is_some());
        self.supplied_kinds.retain(|name| Kind::in_first_schema(name).is_some());
        self.denied_kinds.retain(|name| Kind::in_first_schema(name).is_some());
    }
}
