//! The registry: one descriptor for each kind of cluster object that Landfall reads.
//!
//! Watching, snapshot files, the stream, `landfall status` and the RBAC rules all follow from this table. To add a kind,
//! write its model type, add a row here, and run `UPDATE_RBAC=1 cargo test -p landfall-core --test rbac`.
//!
//! Rows are in the order in which a snapshot is sent. Pods come last, so that they find their nodes already there.

use super::kind_info::{KeptMetadata, KindInfo, OtherVersion};
use super::{device_v1beta1, kueue, names, shared_gpus};
use crate::model;

/// The descriptor of a kind that makes pods. Its owner is kept, since workloads make other workloads.
const fn workload(api_version: &'static str, name: &'static str, plural: &'static str) -> KindInfo {
    KindInfo {
        metadata: KeptMetadata { owner_references: true, ..KeptMetadata::NAME_ONLY },
        ..KindInfo::namespaced(api_version, name, plural)
    }
}

const KUEUE_V1BETA2: &str = "kueue.x-k8s.io/v1beta2";
const KUEUE_V1BETA1: &str = "kueue.x-k8s.io/v1beta1";
const ADMISSION_V1: &str = "admissionregistration.k8s.io/v1";
const ADMISSION_V1BETA1: &str = "admissionregistration.k8s.io/v1beta1";

kinds! {
    ClusterInfo(model::ClusterInfo, without_metadata) =
        KindInfo::cluster_scoped("landfall/v1", "ClusterInfo", "clusterinfos");

    Node(model::Node) = KindInfo {
        is_required: true,
        metadata: KeptMetadata {
            labels: true,
            annotations: &[shared_gpus::HAMI_CARDS, shared_gpus::HAMI_CORDONED],
            ..KeptMetadata::NAME_ONLY
        },
        ..KindInfo::cluster_scoped("v1", "Node", "nodes")
    };

    Namespace(model::Namespace) = KindInfo {
        // The UID of kube-system identifies the cluster.
        metadata: KeptMetadata {
            uid: true,
            labels: true,
            deletion_timestamp: true,
            annotations: &[
                names::NAMESPACE_NODE_SELECTORS[0],
                names::NAMESPACE_NODE_SELECTORS[1],
                names::DEFAULT_TOLERATIONS,
                names::ALLOWED_TOLERATIONS,
            ],
            ..KeptMetadata::NAME_ONLY
        },
        ..KindInfo::cluster_scoped("v1", "Namespace", "namespaces")
    };

    PriorityClass(model::PriorityClass) =
        KindInfo::cluster_scoped("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses");

    RuntimeClass(model::RuntimeClass) = KindInfo::cluster_scoped("node.k8s.io/v1", "RuntimeClass", "runtimeclasses");

    LimitRange(model::LimitRange) = KindInfo::namespaced("v1", "LimitRange", "limitranges");

    ResourceQuota(model::ResourceQuota) = KindInfo::namespaced("v1", "ResourceQuota", "resourcequotas");

    ServiceAccount(model::ServiceAccount) = KindInfo::namespaced("v1", "ServiceAccount", "serviceaccounts");

    MutatingWebhookConfiguration(model::MutatingWebhookConfiguration) =
        KindInfo::cluster_scoped(ADMISSION_V1, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");

    ValidatingWebhookConfiguration(model::ValidatingWebhookConfiguration) =
        KindInfo::cluster_scoped(ADMISSION_V1, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");

    MutatingAdmissionPolicy(model::MutatingAdmissionPolicy) = KindInfo {
        other_versions: &[OtherVersion::alike::<model::MutatingAdmissionPolicy>(ADMISSION_V1BETA1)],
        ..KindInfo::cluster_scoped(ADMISSION_V1, "MutatingAdmissionPolicy", "mutatingadmissionpolicies")
    };

    MutatingAdmissionPolicyBinding(model::MutatingAdmissionPolicyBinding) = KindInfo {
        other_versions: &[OtherVersion::alike::<model::MutatingAdmissionPolicyBinding>(ADMISSION_V1BETA1)],
        ..KindInfo::cluster_scoped(ADMISSION_V1, "MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings")
    };

    ValidatingAdmissionPolicy(model::ValidatingAdmissionPolicy) =
        KindInfo::cluster_scoped(ADMISSION_V1, "ValidatingAdmissionPolicy", "validatingadmissionpolicies");

    ValidatingAdmissionPolicyBinding(model::ValidatingAdmissionPolicyBinding) =
        KindInfo::cluster_scoped(ADMISSION_V1, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");

    Service(model::Service) = KindInfo::namespaced("v1", "Service", "services");

    ReplicationController(model::ReplicationController) =
        KindInfo::namespaced("v1", "ReplicationController", "replicationcontrollers");

    ReplicaSet(model::ReplicaSet) = workload("apps/v1", "ReplicaSet", "replicasets");

    StatefulSet(model::StatefulSet) = workload("apps/v1", "StatefulSet", "statefulsets");

    DaemonSet(model::DaemonSet) = KindInfo::namespaced("apps/v1", "DaemonSet", "daemonsets");

    Job(model::Job) = workload("batch/v1", "Job", "jobs");

    Deployment(model::Deployment) = workload("apps/v1", "Deployment", "deployments");

    CronJob(model::CronJob) = workload("batch/v1", "CronJob", "cronjobs");

    JobSet(model::JobSet) = workload("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets");

    PyTorchJob(model::PyTorchJob) = workload("kubeflow.org/v1", "PyTorchJob", "pytorchjobs");

    MpiJob(model::MpiJob) = KindInfo {
        other_versions: &[OtherVersion::alike::<model::MpiJob>("kubeflow.org/v1")],
        ..workload("kubeflow.org/v2beta1", "MPIJob", "mpijobs")
    };

    TfJob(model::TfJob) = workload("kubeflow.org/v1", "TFJob", "tfjobs");

    JaxJob(model::JaxJob) = workload("kubeflow.org/v1", "JAXJob", "jaxjobs");

    XgBoostJob(model::XgBoostJob) = workload("kubeflow.org/v1", "XGBoostJob", "xgboostjobs");

    PaddleJob(model::PaddleJob) = workload("kubeflow.org/v1", "PaddleJob", "paddlejobs");

    Notebook(model::Notebook) = workload("kubeflow.org/v1", "Notebook", "notebooks");

    InferenceService(model::InferenceService) =
        workload("serving.kserve.io/v1beta1", "InferenceService", "inferenceservices");

    TrainJob(model::TrainJob) = workload("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs");

    TrainingRuntime(model::TrainingRuntime) =
        KindInfo::namespaced("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", "trainingruntimes");

    ClusterTrainingRuntime(model::ClusterTrainingRuntime) =
        KindInfo::cluster_scoped("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes");

    RayCluster(model::RayCluster) = workload("ray.io/v1", "RayCluster", "rayclusters");

    RayJob(model::RayJob) = workload("ray.io/v1", "RayJob", "rayjobs");

    RayService(model::RayService) = workload("ray.io/v1", "RayService", "rayservices");

    LeaderWorkerSet(model::LeaderWorkerSet) =
        workload("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets");

    VolcanoJob(model::VolcanoJob) = workload("batch.volcano.sh/v1alpha1", "Job", "jobs");

    PodDisruptionBudget(model::PodDisruptionBudget) =
        KindInfo::namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");

    StorageClass(model::StorageClass) = KindInfo {
        // Of several default classes, the newest wins.
        metadata: KeptMetadata {
            creation_timestamp: true,
            annotations: &[names::DEFAULT_STORAGE_CLASS],
            ..KeptMetadata::NAME_ONLY
        },
        ..KindInfo::cluster_scoped("storage.k8s.io/v1", "StorageClass", "storageclasses")
    };

    CsiNode(model::CsiNode) = KindInfo::cluster_scoped("storage.k8s.io/v1", "CSINode", "csinodes");

    CsiDriver(model::CsiDriver) = KindInfo::cluster_scoped("storage.k8s.io/v1", "CSIDriver", "csidrivers");

    CsiStorageCapacity(model::CsiStorageCapacity) =
        KindInfo::namespaced("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities");

    VolumeAttachment(model::VolumeAttachment) =
        KindInfo::cluster_scoped("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments");

    PersistentVolume(model::PersistentVolume) = KindInfo {
        metadata: KeptMetadata {
            labels: true,
            deletion_timestamp: true,
            annotations: &[names::BETA_STORAGE_CLASS],
            ..KeptMetadata::NAME_ONLY
        },
        ..KindInfo::cluster_scoped("v1", "PersistentVolume", "persistentvolumes")
    };

    PersistentVolumeClaim(model::PersistentVolumeClaim) = KindInfo {
        metadata: KeptMetadata {
            uid: true,
            owner_references: true,
            deletion_timestamp: true,
            annotations: &[names::BIND_COMPLETED, names::SELECTED_NODE, names::BETA_STORAGE_CLASS],
            ..KeptMetadata::NAME_ONLY
        },
        ..KindInfo::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    };

    // In resource.k8s.io, v1beta2 has the fields of v1. v1beta1 nests them differently.
    DeviceClass(model::DeviceClass) = KindInfo {
        other_versions: &[
            OtherVersion::alike::<model::DeviceClass>("resource.k8s.io/v1beta2"),
            device_v1beta1::CLASS,
        ],
        // Of several classes that serve one extended resource, the newest wins.
        metadata: KeptMetadata { creation_timestamp: true, ..KeptMetadata::NAME_ONLY },
        ..KindInfo::cluster_scoped("resource.k8s.io/v1", "DeviceClass", "deviceclasses")
    };

    ResourceSlice(model::ResourceSlice) = KindInfo {
        other_versions: &[
            OtherVersion::alike::<model::ResourceSlice>("resource.k8s.io/v1beta2"),
            device_v1beta1::SLICE,
        ],
        ..KindInfo::cluster_scoped("resource.k8s.io/v1", "ResourceSlice", "resourceslices")
    };

    DeviceTaintRule(model::DeviceTaintRule) = KindInfo {
        other_versions: &[
            OtherVersion::alike::<model::DeviceTaintRule>("resource.k8s.io/v1beta2"),
            OtherVersion::alike::<model::DeviceTaintRule>("resource.k8s.io/v1alpha3"),
        ],
        ..KindInfo::cluster_scoped("resource.k8s.io/v1", "DeviceTaintRule", "devicetaintrules")
    };

    ResourceClaim(model::ResourceClaim) = KindInfo {
        other_versions: &[
            OtherVersion::alike::<model::ResourceClaim>("resource.k8s.io/v1beta2"),
            device_v1beta1::CLAIM,
        ],
        metadata: KeptMetadata { owner_references: true, deletion_timestamp: true, ..KeptMetadata::NAME_ONLY },
        ..KindInfo::namespaced("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
    };

    ResourceClaimTemplate(model::ResourceClaimTemplate) = KindInfo {
        other_versions: &[
            OtherVersion::alike::<model::ResourceClaimTemplate>("resource.k8s.io/v1beta2"),
            device_v1beta1::CLAIM_TEMPLATE,
        ],
        ..KindInfo::namespaced("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")
    };

    // Only in v1alpha1 does a Workload hold the groups that the scheduler reads. Later it holds templates for PodGroups.
    SchedulingWorkload(model::SchedulingWorkload) = KindInfo {
        other_versions: &[
            OtherVersion::alike::<model::SchedulingWorkload>("scheduling.k8s.io/v1beta1"),
            OtherVersion::alike::<model::SchedulingWorkload>("scheduling.k8s.io/v1alpha3"),
            OtherVersion::alike::<model::SchedulingWorkload>("scheduling.k8s.io/v1alpha2"),
        ],
        ..KindInfo::namespaced("scheduling.k8s.io/v1alpha1", "Workload", "workloads")
    };

    PodGroup(model::PodGroup) = KindInfo {
        other_versions: &[
            OtherVersion::alike::<model::PodGroup>("scheduling.k8s.io/v1alpha3"),
            OtherVersion::alike::<model::PodGroup>("scheduling.k8s.io/v1alpha2"),
        ],
        ..KindInfo::namespaced("scheduling.k8s.io/v1beta1", "PodGroup", "podgroups")
    };

    ResourceFlavor(kueue::ResourceFlavor) = KindInfo {
        other_versions: &[OtherVersion::alike::<kueue::ResourceFlavor>(KUEUE_V1BETA1)],
        ..KindInfo::cluster_scoped(KUEUE_V1BETA2, "ResourceFlavor", "resourceflavors")
    };

    Topology(kueue::Topology) = KindInfo {
        other_versions: &[OtherVersion::alike::<kueue::Topology>(KUEUE_V1BETA1)],
        ..KindInfo::cluster_scoped(KUEUE_V1BETA2, "Topology", "topologies")
    };

    AdmissionCheck(kueue::AdmissionCheck) = KindInfo {
        other_versions: &[OtherVersion::alike::<kueue::AdmissionCheck>(KUEUE_V1BETA1)],
        ..KindInfo::cluster_scoped(KUEUE_V1BETA2, "AdmissionCheck", "admissionchecks")
    };

    WorkloadPriorityClass(kueue::WorkloadPriorityClass) = KindInfo {
        other_versions: &[OtherVersion::alike::<kueue::WorkloadPriorityClass>(KUEUE_V1BETA1)],
        ..KindInfo::cluster_scoped(KUEUE_V1BETA2, "WorkloadPriorityClass", "workloadpriorityclasses")
    };

    Cohort(kueue::Cohort) = KindInfo {
        other_versions: &[OtherVersion::alike::<kueue::Cohort>(KUEUE_V1BETA1)],
        ..KindInfo::cluster_scoped(KUEUE_V1BETA2, "Cohort", "cohorts")
    };

    ClusterQueue(kueue::ClusterQueue) = KindInfo {
        other_versions: &[OtherVersion::alike::<kueue::ClusterQueue>(KUEUE_V1BETA1)],
        ..KindInfo::cluster_scoped(KUEUE_V1BETA2, "ClusterQueue", "clusterqueues")
    };

    LocalQueue(kueue::LocalQueue) = KindInfo {
        other_versions: &[OtherVersion::alike::<kueue::LocalQueue>(KUEUE_V1BETA1)],
        ..KindInfo::namespaced(KUEUE_V1BETA2, "LocalQueue", "localqueues")
    };

    KueueWorkload(kueue::KueueWorkload) = KindInfo {
        other_versions: &[OtherVersion::alike::<kueue::KueueWorkload>(KUEUE_V1BETA1)],
        // Queues order Workloads by age, and then by UID.
        metadata: KeptMetadata { uid: true, owner_references: true, creation_timestamp: true, ..KeptMetadata::NAME_ONLY },
        ..KindInfo::namespaced(KUEUE_V1BETA2, "Workload", "workloads")
    };

    VolcanoQueue(model::VolcanoQueue) = KindInfo::cluster_scoped("scheduling.volcano.sh/v1beta1", "Queue", "queues");

    VolcanoPodGroup(model::VolcanoPodGroup) =
        KindInfo::namespaced("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups");

    KaiQueue(model::KaiQueue) = KindInfo::cluster_scoped("scheduling.run.ai/v2", "Queue", "queues");

    CoschedulingPodGroup(model::CoschedulingPodGroup) =
        KindInfo::namespaced("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups");

    NodeResourceTopology(model::NodeResourceTopology) = KindInfo {
        other_versions: &[OtherVersion::alike::<model::NodeResourceTopology>("topology.node.k8s.io/v1alpha1")],
        ..KindInfo::cluster_scoped("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "noderesourcetopologies")
    };

    NodePool(model::NodePool) = KindInfo {
        metadata: KeptMetadata { deletion_timestamp: true, ..KeptMetadata::NAME_ONLY },
        ..KindInfo::cluster_scoped("karpenter.sh/v1", "NodePool", "nodepools")
    };

    NodeClaim(model::NodeClaim) = KindInfo {
        metadata: KeptMetadata { labels: true, deletion_timestamp: true, ..KeptMetadata::NAME_ONLY },
        ..KindInfo::cluster_scoped("karpenter.sh/v1", "NodeClaim", "nodeclaims")
    };

    AutoscalerStatus(model::AutoscalerStatus) = KindInfo {
        field_selector: Some("metadata.name=cluster-autoscaler-status"),
        ..KindInfo::namespaced("v1", "ConfigMap", "configmaps")
    };

    Pod(model::PodInfo, without_metadata) = KindInfo {
        is_required: true,
        // Finished pods hold nothing, and a busy batch cluster has many.
        field_selector: Some("status.phase!=Succeeded,status.phase!=Failed"),
        metadata: KeptMetadata {
            labels: true,
            owner_references: true,
            creation_timestamp: true,
            deletion_timestamp: true,
            annotations: &[
                names::VOLCANO_GROUP,
                names::VOLCANO_QUEUE,
                names::SAFE_TO_EVICT,
                names::DO_NOT_DISRUPT,
                names::DO_NOT_EVICT,
                names::PREFER_NO_EVICTION,
                shared_gpus::HAMI_ALLOCATED,
                shared_gpus::KAI_FRACTION,
                shared_gpus::KAI_MEMORY,
                shared_gpus::KAI_CARD_COUNT,
            ],
            annotation_prefixes: &[names::KUEUE_POD_SET, "nvidia.com/use-gpu", "nvidia.com/nouse-gpu"],
            ..KeptMetadata::NAME_ONLY
        },
        ..KindInfo::namespaced("v1", "Pod", "pods")
    };
}
