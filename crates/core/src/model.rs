//! Plain values: the part of each Kubernetes object that placement reads, under Kubernetes' own field names.

/// Declares structs that read and write as Kubernetes objects do: camelCase names, every field optional,
/// `null` the same as absent, and a list never taken for a map.
macro_rules! api_structs {
    ($(
        $(#[doc = $doc:literal])* $(#[serde($strictness:ident)])?
        pub struct $name:ident {
            $($(#[doc = $field_doc:literal])* $(#[serde(rename = $key:literal)])? pub $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {$(
            $(#[doc = $field_doc])*
            #[serde($(rename = $key,)? skip_serializing_if = "crate::model::codec::is_default")]
            pub $field: $type,
        )*}

        impl crate::model::codec::FromMap for $name {
            fn from_map<'de, A: serde::de::MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
                /// The same fields, each of which may be absent or `null`.
                #[derive(serde::Deserialize)]
                #[serde(rename_all = "camelCase" $(, $strictness)?)]
                struct Fields {$(
                    $(#[serde(rename = $key)])?
                    $field: Option<$type>,
                )*}

                let entries = serde::de::value::MapAccessDeserializer::new(map);
                let Fields { $($field,)* } = serde::Deserialize::deserialize(entries)?;
                Ok(Self { $($field: $field.unwrap_or_default(),)* })
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                crate::model::codec::map_only(deserializer)
            }
        }
    )*};
}

/// Declares enums that Kubernetes writes as their variants' names.
macro_rules! api_enums {
    ($($(#[$meta:meta])* pub enum $name:ident $body:tt)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name $body

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )*};
}

pub(crate) use api_structs;

mod accelerator;
mod affinity;
mod catalog;
mod cluster_info;
pub mod codec;
mod controllers;
mod copy_on_write;
mod device;
pub mod device_v1beta1;
mod features;
mod gang_queues;
mod held_requests;
mod interner;
mod job;
mod kind_info;
pub mod kueue;
mod map;
mod meta;
pub mod names;
mod node;
mod node_group;
mod numa;
#[macro_use]
mod object;
mod pod;
mod pod_group;
mod pod_info;
mod pods_by_key;
mod policy;
mod profile;
mod provisioner;
mod quantity;
mod quota;
mod registry;
mod requests;
mod selector;
pub mod shared_gpus;
mod storage;
mod taint;
mod version;
mod warning;
mod webhook;

pub use self::{
    accelerator::{Accelerator, Accelerators, BadAccelerator, GpuUnit, SliceLabel},
    affinity::{
        Affinity, ExistingPodTerm, InclusionPolicy, NodeAffinity, NodePreference, PodAffinity, PodPreference, PodTerm,
        SpreadConstraint, TermKind, WhenUnsatisfiable,
    },
    catalog::Catalog,
    cluster_info::{ClusterInfo, Coverage, KindState, KindStatus, Schema},
    controllers::{
        ClusterTrainingRuntime, CronJob, Deployment, Excerpt, InferenceService, JaxJob, JobSet, LeaderWorkerSet,
        MpiJob, Notebook, PaddleJob, PyTorchJob, RayCluster, RayJob, RayService, ReplicaSet, Selects, StatefulSet,
        TfJob, TrainJob, TrainingRuntime, VolcanoJob, XgBoostJob,
    },
    copy_on_write::CopyOnWrite,
    device::{
        AllocatedDevice, AllocatedDeviceStatus, AllocatedDevices, Allocation, AllocationMode, Attribute,
        CapacityPolicy, CapacityRange, CapacityRequirements, CelSelector, ClaimSpec, ClaimStatus, ClaimTemplateSpec,
        Counter, CounterSet, CounterUse, Device, DeviceAsk, DeviceCapacity, DeviceClaim, DeviceClass, DeviceClassSpec,
        DeviceConstraint, DevicePool, DeviceRequest, DeviceSelector, DeviceTaint, DeviceTaintRule, DeviceTaintRuleSpec,
        DeviceTaintSelector, DeviceToleration, ResourceClaim, ResourceClaimTemplate, ResourceSlice, SliceSpec,
    },
    features::{BadGate, Behaviour, FeatureFlags, Features, Gate, GateSet, GateSetting, gates_shown_by},
    gang_queues::{CoschedulingPodGroup, GangSpec, KaiQueue, KaiShare, VolcanoPodGroup, VolcanoQueue},
    interner::Interner,
    job::{Job, JobSpec, JobStatus, OnExitCodes, OnPodCondition, PodFailurePolicy, PodFailureRule},
    kind_info::{DecodeFn, KeptMetadata, KindInfo, Malformed, OtherVersion, group_of, parse_object},
    map::{Labels, Map, ResourceList},
    meta::{Annotations, Key, Meta, OwnerReference, seconds_after},
    node::{Image, Node, NodeInfo, NodeSpec, NodeStatus},
    node_group::NodeGroup,
    numa::{NodeResourceTopology, NumaPolicy, NumaZone},
    object::{Event, HasMeta, Stored},
    pod::{
        Condition, Container, ContainerPort, ContainerStatus, HostPort, Named, Pod, PodClaim, PodSpec, PodStatus,
        PreemptionPolicy, Protocol, Resources, RestartRule,
    },
    pod_group::{
        GangPolicy, GroupConstraints, GroupPolicy, GroupRef, GroupTopology, PodGroup, PodGroupSpec, SchedulingGroup,
        SchedulingWorkload, SchedulingWorkloadSpec, WorkloadPodGroup, WorkloadRef,
    },
    pod_info::{Binding, PodInfo, PodInterners, SharedPodSpec, Template},
    policy::{
        BudgetSpec, BudgetStatus, DaemonSet, DaemonSetSpec, Limit, LimitRange, LimitRangeSpec, Namespace, Overhead,
        PodDisruptionBudget, PriorityClass, ReplicationController, RuntimeClass, RuntimeScheduling, SelectsByLabels,
        Service, ServiceAccount,
    },
    profile::{FitStrategy, Plugin, Profile, Settings},
    provisioner::{AutoscalerStatus, GroupStatus, NodeClaim, NodePool, PoolRequirement},
    quantity::{NotAQuantity, Quantity},
    quota::{QuotaCharge, ResourceQuota, ResourceQuotaSpec, ResourceQuotaStatus, ScopeRequirement, ScopeSelector},
    registry::{Kind, Object},
    requests::{Amounts, is_pod_level_resource},
    selector::{LabelSelector, NodeSelector, NodeTerm, NotASelector, Operator, Requirement, RequirementRef},
    storage::{
        AttachmentSource, AttachmentSpec, ClaimReference, ClaimSource, CsiDriver, CsiDriverSpec, CsiNode,
        CsiNodeDriver, CsiNodeSpec, CsiSource, CsiStorageCapacity, Disk, EphemeralSource, ImageSource,
        PersistentVolume, PersistentVolumeClaim, Phase, StorageClass, TopologyTerm, Volume, VolumeAffinity,
        VolumeAttachment, VolumeClaimSpec, VolumeSpec,
    },
    taint::{Effect, Taint, Toleration, TolerationOperator},
    version::{NotAVersion, Version},
    warning::{Warning, WarningKind},
    webhook::{
        MutatingAdmissionPolicy, MutatingAdmissionPolicyBinding, MutatingWebhookConfiguration, PolicyBindingSpec,
        RequestMatcher, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding, ValidatingWebhookConfiguration,
    },
};

/// A string that is cheap to clone, and needs no allocation when short.
pub type Text = smol_str::SmolStr;
