//! The kinds that placement reads, and the events that change them.

use std::{fmt, sync::Arc};

use serde::{Serialize, Serializer};

use super::{
    CsiDriver, CsiNode, CsiStorageCapacity, DaemonSet, DeviceClass, Key, LimitRange, Meta, Namespace, Node,
    PersistentVolume, PersistentVolumeClaim, Pod, PodDisruptionBudget, PodInfo, PriorityClass, ReplicaSet,
    ReplicationController, ResourceClaim, ResourceClaimTemplate, ResourceSlice, RuntimeClass, Service, StatefulSet,
    StorageClass, Text, VolumeAttachment,
};

/// How the API server knows a kind.
pub struct KindInfo {
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
    pub is_namespaced: bool,
}

/// A type that [`Object`] can hold.
pub trait Stored: Sized {
    const KIND: Kind;

    fn within(object: &Object) -> Option<&Arc<Self>>;
}

macro_rules! kinds {
    ($($kind:ident($type:ty) = $name:literal, $api_version:literal, $plural:literal, $is_namespaced:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($kind,)* }

        #[derive(Clone, Debug, PartialEq)]
        pub enum Object { $($kind(Arc<$type>),)* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            pub const fn info(self) -> KindInfo {
                match self {$(
                    Self::$kind => KindInfo {
                        name: $name,
                        api_version: $api_version,
                        plural: $plural,
                        is_namespaced: $is_namespaced,
                    },
                )*}
            }
        }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$kind(_) => Kind::$kind,)* }
            }

            pub fn key(&self) -> Key {
                match self { $(Self::$kind(body) => body.key(),)* }
            }
        }

        /// As Kubernetes JSON, which reads back to an equal object.
        impl Serialize for Object {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Self::$kind(body) => Typed { api_version: $api_version, kind: $name, body }.serialize(serializer),)*
                }
            }
        }

        $(
            impl Stored for $type {
                const KIND: Kind = Kind::$kind;

                fn within(object: &Object) -> Option<&Arc<Self>> {
                    if let Object::$kind(body) = object { Some(body) } else { None }
                }
            }

            impl From<$type> for Object {
                fn from(body: $type) -> Self {
                    Self::$kind(Arc::new(body))
                }
            }
        )*
    };
}

// Pods come last: in this order, a snapshot's pods find their nodes already there.
kinds! {
    ClusterInfo(ClusterInfo) = "ClusterInfo", "landfall/v1", "clusterinfos", false;
    Node(Node) = "Node", "v1", "nodes", false;
    Namespace(Namespace) = "Namespace", "v1", "namespaces", false;
    PriorityClass(PriorityClass) = "PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", false;
    RuntimeClass(RuntimeClass) = "RuntimeClass", "node.k8s.io/v1", "runtimeclasses", false;
    LimitRange(LimitRange) = "LimitRange", "v1", "limitranges", true;
    Service(Service) = "Service", "v1", "services", true;
    ReplicationController(ReplicationController) = "ReplicationController", "v1", "replicationcontrollers", true;
    ReplicaSet(ReplicaSet) = "ReplicaSet", "apps/v1", "replicasets", true;
    StatefulSet(StatefulSet) = "StatefulSet", "apps/v1", "statefulsets", true;
    DaemonSet(DaemonSet) = "DaemonSet", "apps/v1", "daemonsets", true;
    PodDisruptionBudget(PodDisruptionBudget) = "PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", true;
    StorageClass(StorageClass) = "StorageClass", "storage.k8s.io/v1", "storageclasses", false;
    CsiNode(CsiNode) = "CSINode", "storage.k8s.io/v1", "csinodes", false;
    CsiDriver(CsiDriver) = "CSIDriver", "storage.k8s.io/v1", "csidrivers", false;
    CsiStorageCapacity(CsiStorageCapacity) = "CSIStorageCapacity", "storage.k8s.io/v1", "csistoragecapacities", true;
    VolumeAttachment(VolumeAttachment) = "VolumeAttachment", "storage.k8s.io/v1", "volumeattachments", false;
    PersistentVolume(PersistentVolume) = "PersistentVolume", "v1", "persistentvolumes", false;
    PersistentVolumeClaim(PersistentVolumeClaim) = "PersistentVolumeClaim", "v1", "persistentvolumeclaims", true;
    DeviceClass(DeviceClass) = "DeviceClass", "resource.k8s.io/v1", "deviceclasses", false;
    ResourceSlice(ResourceSlice) = "ResourceSlice", "resource.k8s.io/v1", "resourceslices", false;
    ResourceClaim(ResourceClaim) = "ResourceClaim", "resource.k8s.io/v1", "resourceclaims", true;
    ResourceClaimTemplate(ResourceClaimTemplate) = "ResourceClaimTemplate", "resource.k8s.io/v1", "resourceclaimtemplates", true;
    Pod(PodInfo) = "Pod", "v1", "pods", true;
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Typed<'a, T> {
    api_version: &'a str,
    kind: &'a str,
    #[serde(flatten)]
    body: &'a T,
}

/// A type that begins with the usual `metadata`.
pub trait HasMeta {
    fn meta_mut(&mut self) -> &mut Meta;
}

macro_rules! with_metadata {
    ($($type:ty),*) => {$(
        impl HasMeta for $type {
            fn meta_mut(&mut self) -> &mut Meta {
                &mut self.metadata
            }
        }

        impl $type {
            pub fn key(&self) -> Key {
                self.metadata.key()
            }
        }
    )*};
}

with_metadata! {
    Pod, Node, Namespace, PriorityClass, RuntimeClass, LimitRange, Service, ReplicationController, ReplicaSet, StatefulSet,
    DaemonSet, PodDisruptionBudget, StorageClass, CsiNode, CsiDriver, CsiStorageCapacity, VolumeAttachment, PersistentVolume,
    PersistentVolumeClaim, DeviceClass, ResourceSlice, ResourceClaim, ResourceClaimTemplate
}

impl PodInfo {
    fn key(&self) -> Key {
        self.key.clone()
    }
}

impl Kind {
    /// An empty `api_version` is taken on trust. Another one is another kind, as Knative's Service is.
    pub fn find(api_version: &str, name: &str) -> Option<Self> {
        let matches = |info: KindInfo| info.name == name && (api_version.is_empty() || info.api_version == api_version);
        Self::ALL.iter().copied().find(|kind| matches(kind.info()))
    }

    /// Empty for the core group.
    pub fn group(self) -> &'static str {
        self.info().api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.info().name)
    }
}

api_structs! {
    /// What a source knows about its own view of the cluster. It travels as one more object, without a name.
    pub struct ClusterInfo {
        pub kubernetes_version: Text,
        /// Kinds that the source reads, even if the cluster has none.
        pub supplied_kinds: Vec<Text>,
        /// Kinds that the source was not allowed to read.
        pub denied_kinds: Vec<Text>,
        /// How many objects are left out because they could not be decoded.
        pub skipped_count: u32,
        /// The first few of those.
        pub skipped: Vec<Text>,
    }
}

impl ClusterInfo {
    const MAX_NAMED: usize = 3;

    pub fn skip(&mut self, problem: Text) {
        self.skipped_count = self.skipped_count.saturating_add(1);
        if self.skipped.len() < Self::MAX_NAMED {
            self.skipped.push(problem);
        }
    }

    fn key(&self) -> Key {
        Key::default()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// Adds the object, or replaces the one of the same kind and key.
    Apply(Object),
    Delete(Kind, Key),
}

impl Event {
    pub fn apply(object: impl Into<Object>) -> Self {
        Self::Apply(object.into())
    }

    pub fn subject(&self) -> (Kind, Key) {
        match self {
            Self::Apply(object) => (object.kind(), object.key()),
            Self::Delete(kind, key) => (*kind, key.clone()),
        }
    }
}
