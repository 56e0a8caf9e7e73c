//! Every field that Kubernetes has in the objects that placement reads, up to 1.36.

use super::{PREFERRED, REQUIRED, Schema};

/// Declares a [`Schema`] from each `NAME "description" { "field" => ITS_SCHEMA, ... } [the other fields]`.
macro_rules! schemas {
    ($($vis:vis $name:ident $description:literal { $($key:expr => $child:ident),* } [$($leaf:ident)*])*) => {$(
        $vis static $name: Schema = Schema {
            description: $description,
            children: &[$(($key, &$child)),*],
            leaves: &[$(stringify!($leaf)),*],
        };
    )*};
}

schemas! {
    pub POD "the top level" { "metadata" => METADATA, "spec" => POD_SPEC } [apiVersion kind status]
    pub TEMPLATE "the pod template" { "metadata" => METADATA, "spec" => POD_SPEC } []

    // A workload's `template` is a leaf here. Its reader checks it against TEMPLATE, as the readers of custom kinds do.
    pub DEPLOYMENT "the top level" { "metadata" => METADATA, "spec" => DEPLOYMENT_SPEC } [apiVersion kind status]
    pub STATEFUL_SET "the top level" { "metadata" => METADATA, "spec" => STATEFUL_SET_SPEC } [apiVersion kind status]
    pub JOB "the top level" { "metadata" => METADATA, "spec" => JOB_SPEC } [apiVersion kind status]
    pub CRON_JOB "the top level" { "metadata" => METADATA, "spec" => CRON_JOB_SPEC } [apiVersion kind status]
    pub DEPLOYMENT_SPEC "the workload's spec" { "selector" => SELECTOR }
        [replicas template strategy minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds]
    STATEFUL_SET_SPEC "the workload's spec" { "selector" => SELECTOR }
        [replicas template volumeClaimTemplates serviceName podManagementPolicy updateStrategy revisionHistoryLimit
         minReadySeconds persistentVolumeClaimRetentionPolicy ordinals]
    pub JOB_SPEC "the job's spec" { "selector" => SELECTOR }
        [template parallelism completions completionMode activeDeadlineSeconds podFailurePolicy successPolicy backoffLimit
         backoffLimitPerIndex maxFailedIndexes manualSelector ttlSecondsAfterFinished suspend podReplacementPolicy managedBy]
    CRON_JOB_SPEC "the workload's spec" { "jobTemplate" => JOB }
        [schedule timeZone startingDeadlineSeconds concurrencyPolicy suspend successfulJobsHistoryLimit failedJobsHistoryLimit]

    METADATA "metadata" {}
        [name namespace labels annotations generateName uid resourceVersion generation creationTimestamp deletionTimestamp
         deletionGracePeriodSeconds ownerReferences finalizers managedFields selfLink]
    pub POD_SPEC "the pod's spec" {
        "containers" => CONTAINER, "initContainers" => CONTAINER, "tolerations" => TOLERATION, "affinity" => AFFINITY,
        "topologySpreadConstraints" => SPREAD, "resources" => RESOURCES, "volumes" => VOLUME, "resourceClaims" => CLAIM,
        "workloadRef" => WORKLOAD_REF, "schedulingGroup" => SCHEDULING_GROUP
    } [nodeSelector nodeName restartPolicy priorityClassName priority preemptionPolicy runtimeClassName overhead schedulerName
       schedulingGates hostNetwork hostPID hostIPC hostUsers hostname hostnameOverride hostAliases subdomain setHostnameAsFQDN
       ephemeralContainers terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy dnsConfig serviceAccountName
       serviceAccount automountServiceAccountToken shareProcessNamespace securityContext imagePullSecrets readinessGates
       enableServiceLinks os]
    CONTAINER "a container" { "resources" => RESOURCES, "ports" => PORT }
        [name image command args env envFrom workingDir volumeMounts volumeDevices imagePullPolicy restartPolicy resizePolicy
         livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy securityContext
         stdin stdinOnce tty restartPolicyRules]
    pub RESOURCES "a container's resources" {} [requests limits claims]
    PORT "a container's port" {} [containerPort hostPort hostIP protocol name]
    TOLERATION "a toleration" {} [key operator value effect tolerationSeconds]
    AFFINITY "affinity" { "nodeAffinity" => NODE_AFFINITY, "podAffinity" => POD_AFFINITY, "podAntiAffinity" => POD_AFFINITY } []
    NODE_AFFINITY "nodeAffinity, podAffinity or podAntiAffinity" { REQUIRED => NODE_SELECTOR, PREFERRED => NODE_PREFERENCE } []
    NODE_SELECTOR "required node affinity" { "nodeSelectorTerms" => NODE_TERM } []
    NODE_PREFERENCE "an entry of preferred node affinity" { "preference" => NODE_TERM } [weight]
    NODE_TERM "a selector term" { "matchExpressions" => REQUIREMENT, "matchFields" => REQUIREMENT } []
    REQUIREMENT "an entry of matchExpressions" {} [key operator values]
    POD_AFFINITY "podAffinity or podAntiAffinity" { REQUIRED => POD_TERM, PREFERRED => POD_PREFERENCE } []
    POD_PREFERENCE "an entry of preferred pod affinity" { "podAffinityTerm" => POD_TERM } [weight]
    POD_TERM "a pod affinity term" { "labelSelector" => SELECTOR, "namespaceSelector" => SELECTOR }
        [topologyKey namespaces matchLabelKeys mismatchLabelKeys]
    SELECTOR "a label selector" { "matchExpressions" => REQUIREMENT } [matchLabels]
    SPREAD "a topology spread constraint" { "labelSelector" => SELECTOR }
        [maxSkew topologyKey whenUnsatisfiable minDomains nodeAffinityPolicy nodeTaintsPolicy matchLabelKeys]
    CLAIM "an entry of resourceClaims" {} [name resourceClaimName resourceClaimTemplateName]
    WORKLOAD_REF "workloadRef" {} [name podGroup podGroupReplicaKey]
    SCHEDULING_GROUP "schedulingGroup" {} [podGroupName]
    CLAIM_SOURCE "a volume's persistentVolumeClaim" {} [claimName readOnly]
    pub VOLUME "a volume" { "persistentVolumeClaim" => CLAIM_SOURCE }
        [name emptyDir configMap secret projected hostPath ephemeral csi image nfs downwardAPI gcePersistentDisk
         awsElasticBlockStore gitRepo iscsi glusterfs rbd flexVolume cinder cephfs flocker fc azureFile azureDisk
         vsphereVolume quobyte photonPersistentDisk portworxVolume scaleIO storageos]

    // The objects that can come with a workload.
    pub VOLUME_CLAIM "the top level" { "metadata" => METADATA, "spec" => VOLUME_CLAIM_SPEC } [apiVersion kind status]
    VOLUME_CLAIM_SPEC "the claim's spec" { "selector" => SELECTOR, "resources" => RESOURCES }
        [accessModes storageClassName volumeName volumeMode volumeAttributesClassName dataSource dataSourceRef]
    pub DEVICE_CLAIM "the top level" { "metadata" => METADATA, "spec" => DEVICE_CLAIM_SPEC } [apiVersion kind status]
    pub DEVICE_CLAIM_TEMPLATE "the top level" { "metadata" => METADATA, "spec" => DEVICE_CLAIM } [apiVersion kind]
    DEVICE_CLAIM_SPEC "the claim's spec" { "devices" => DEVICES } []
    DEVICES "devices" { "requests" => DEVICE_REQUEST, "constraints" => DEVICE_CONSTRAINT } [config]
    DEVICE_REQUEST "a device request" { "exactly" => DEVICE_ASK, "firstAvailable" => DEVICE_ASK } [name]
    DEVICE_ASK "exactly or firstAvailable" { "selectors" => DEVICE_SELECTOR }
        [name deviceClassName allocationMode count adminAccess tolerations capacity]
    DEVICE_CONSTRAINT "a device constraint" {} [requests matchAttribute distinctAttribute]
    DEVICE_SELECTOR "a device selector" {} [cel]
    pub V1BETA1_CLAIM "the top level" { "metadata" => METADATA, "spec" => V1BETA1_CLAIM_SPEC } [apiVersion kind status]
    pub V1BETA1_CLAIM_TEMPLATE "the top level" { "metadata" => METADATA, "spec" => V1BETA1_CLAIM } [apiVersion kind]
    V1BETA1_CLAIM_SPEC "the claim's spec" { "devices" => V1BETA1_DEVICES } []
    V1BETA1_DEVICES "devices" { "requests" => V1BETA1_REQUEST, "constraints" => DEVICE_CONSTRAINT } [config]
    V1BETA1_REQUEST "a device request" { "selectors" => DEVICE_SELECTOR, "firstAvailable" => DEVICE_ASK }
        [name deviceClassName allocationMode count adminAccess tolerations capacity]
    pub DEVICE_CLASS "the top level" { "metadata" => METADATA, "spec" => DEVICE_CLASS_SPEC } [apiVersion kind]
    DEVICE_CLASS_SPEC "the class's spec" { "selectors" => DEVICE_SELECTOR } [config extendedResourceName]
    pub POD_GROUP "the top level" { "metadata" => METADATA, "spec" => POD_GROUP_SPEC } [apiVersion kind status]
    POD_GROUP_SPEC "the group's spec" { "schedulingPolicy" => GROUP_POLICY, "schedulingConstraints" => GROUP_CONSTRAINTS }
        [podGroupTemplateRef workloadRef parentCompositePodGroupName resourceClaims disruptionMode priorityClassName priority
         preemptionPolicy]
    GROUP_POLICY "schedulingPolicy" {} [basic gang]
    GROUP_CONSTRAINTS "schedulingConstraints" {} [topology]
    pub PRIORITY_CLASS "the top level" { "metadata" => METADATA } [apiVersion kind value globalDefault description preemptionPolicy]
    pub RUNTIME_CLASS "the top level" { "metadata" => METADATA, "scheduling" => RUNTIME_SCHEDULING } [apiVersion kind handler overhead]
    RUNTIME_SCHEDULING "scheduling" { "tolerations" => TOLERATION } [nodeSelector]
    pub STORAGE_CLASS "the top level" { "metadata" => METADATA }
        [apiVersion kind provisioner parameters reclaimPolicy mountOptions allowVolumeExpansion volumeBindingMode
         allowedTopologies]
}
