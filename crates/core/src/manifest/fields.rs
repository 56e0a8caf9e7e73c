//! Finds misspelt and misplaced fields, which the API server would drop or refuse.
//!
//! The tables list every field that Kubernetes has at each level that placement reads, up to 1.36.

use super::invalid::Path;
use super::{Invalid, Tree};
use crate::model::{Kind, Warning, WarningKind};
use crate::words::{likeness, quote_safely};

/// The most containers, terms, tolerations and the like in one list.
pub const MAX_LIST_LENGTH: usize = 1000;
const MAX_WARNINGS: usize = 20;

pub struct Level {
    /// How a message refers to it.
    place: &'static str,
    nested: &'static [(&'static str, &'static Level)],
    plain: &'static [&'static str],
}

/// Fields of releases after 1.34 that change placement in ways that Landfall does not model.
const NOT_MODELLED: [&str; 3] = ["workloadRef", "schedulingGroup", "restartPolicyRules"];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

macro_rules! levels {
    ($($vis:vis $name:ident $place:literal { $($key:expr => $child:ident),* } [$($plain:ident)*])*) => {$(
        $vis static $name: Level = Level { place: $place, nested: &[$(($key, &$child)),*], plain: &[$(stringify!($plain)),*] };
    )*};
}

levels! {
    pub POD "the top level" { "metadata" => METADATA, "spec" => POD_SPEC } [apiVersion kind status]
    pub TEMPLATE "the pod template" { "metadata" => METADATA, "spec" => POD_SPEC } []
    // Templates are checked apart, since other kinds embed them too.
    pub DEPLOYMENT "the top level" { "metadata" => METADATA, "spec" => DEPLOYMENT_SPEC } [apiVersion kind status]
    pub STATEFUL_SET "the top level" { "metadata" => METADATA, "spec" => STATEFUL_SET_SPEC } [apiVersion kind status]
    pub JOB "the top level" { "metadata" => METADATA, "spec" => JOB_SPEC } [apiVersion kind status]
    pub CRON_JOB "the top level" { "metadata" => METADATA, "spec" => CRON_JOB_SPEC } [apiVersion kind status]
    DEPLOYMENT_SPEC "the workload's spec" { "selector" => SELECTOR }
        [replicas template strategy minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds]
    STATEFUL_SET_SPEC "the workload's spec" { "selector" => SELECTOR }
        [replicas template volumeClaimTemplates serviceName podManagementPolicy updateStrategy revisionHistoryLimit
         minReadySeconds persistentVolumeClaimRetentionPolicy ordinals]
    JOB_SPEC "the job's spec" { "selector" => SELECTOR }
        [template parallelism completions completionMode activeDeadlineSeconds podFailurePolicy successPolicy backoffLimit
         backoffLimitPerIndex maxFailedIndexes manualSelector ttlSecondsAfterFinished suspend podReplacementPolicy managedBy]
    CRON_JOB_SPEC "the workload's spec" { "jobTemplate" => JOB }
        [schedule timeZone startingDeadlineSeconds concurrencyPolicy suspend successfulJobsHistoryLimit failedJobsHistoryLimit]
    METADATA "metadata" {}
        [name namespace labels annotations generateName uid resourceVersion generation creationTimestamp deletionTimestamp
         deletionGracePeriodSeconds ownerReferences finalizers managedFields selfLink]
    POD_SPEC "the pod's spec" {
        "containers" => CONTAINER, "initContainers" => CONTAINER, "tolerations" => TOLERATION, "affinity" => AFFINITY,
        "topologySpreadConstraints" => SPREAD, "resources" => RESOURCES, "volumes" => VOLUME, "resourceClaims" => CLAIM
    } [nodeSelector nodeName restartPolicy priorityClassName priority preemptionPolicy runtimeClassName overhead schedulerName
       schedulingGates hostNetwork hostPID hostIPC hostUsers hostname hostnameOverride hostAliases subdomain setHostnameAsFQDN
       ephemeralContainers terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy dnsConfig serviceAccountName
       serviceAccount automountServiceAccountToken shareProcessNamespace securityContext imagePullSecrets readinessGates
       enableServiceLinks os]
    CONTAINER "a container" { "resources" => RESOURCES, "ports" => PORT }
        [name image command args env envFrom workingDir volumeMounts volumeDevices imagePullPolicy restartPolicy resizePolicy
         livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy securityContext
         stdin stdinOnce tty]
    RESOURCES "a container's resources" {} [requests limits claims]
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
    CLAIM_SOURCE "a volume's persistentVolumeClaim" {} [claimName readOnly]
    VOLUME "a volume" { "persistentVolumeClaim" => CLAIM_SOURCE }
        [name emptyDir configMap secret projected hostPath ephemeral csi image nfs downwardAPI gcePersistentDisk
         awsElasticBlockStore gitRepo iscsi glusterfs rbd flexVolume cinder cephfs flocker fc azureFile azureDisk
         vsphereVolume quobyte photonPersistentDisk portworxVolume scaleIO storageos]
    VOLUME_CLAIM "the top level" { "metadata" => METADATA, "spec" => VOLUME_CLAIM_SPEC } [apiVersion kind status]
    VOLUME_CLAIM_SPEC "the claim's spec" { "selector" => SELECTOR, "resources" => RESOURCES }
        [accessModes storageClassName volumeName volumeMode volumeAttributesClassName dataSource dataSourceRef]
    DEVICE_CLAIM "the top level" { "metadata" => METADATA, "spec" => DEVICE_CLAIM_SPEC } [apiVersion kind status]
    DEVICE_CLAIM_TEMPLATE "the top level" { "metadata" => METADATA, "spec" => DEVICE_CLAIM } [apiVersion kind]
    DEVICE_CLAIM_SPEC "the claim's spec" { "devices" => DEVICES } []
    DEVICES "devices" { "requests" => DEVICE_REQUEST, "constraints" => DEVICE_CONSTRAINT } [config]
    DEVICE_REQUEST "a device request" { "exactly" => DEVICE_ASK, "firstAvailable" => DEVICE_ASK } [name]
    DEVICE_ASK "exactly or firstAvailable" { "selectors" => DEVICE_SELECTOR }
        [name deviceClassName allocationMode count adminAccess tolerations capacity]
    DEVICE_CONSTRAINT "a device constraint" {} [requests matchAttribute distinctAttribute]
    DEVICE_SELECTOR "a device selector" {} [cel]
    DEVICE_CLASS "the top level" { "metadata" => METADATA, "spec" => DEVICE_CLASS_SPEC } [apiVersion kind]
    DEVICE_CLASS_SPEC "the class's spec" { "selectors" => DEVICE_SELECTOR } [config extendedResourceName]
    PRIORITY_CLASS "the top level" { "metadata" => METADATA } [apiVersion kind value globalDefault description preemptionPolicy]
    RUNTIME_CLASS "the top level" { "metadata" => METADATA, "scheduling" => RUNTIME_SCHEDULING } [apiVersion kind handler overhead]
    RUNTIME_SCHEDULING "scheduling" { "tolerations" => TOLERATION } [nodeSelector]
    STORAGE_CLASS "the top level" { "metadata" => METADATA }
        [apiVersion kind provisioner parameters reclaimPolicy mountOptions allowVolumeExpansion volumeBindingMode
         allowedTopologies]
}

pub fn of_companion(kind: Kind) -> Option<&'static Level> {
    Some(match kind {
        Kind::PersistentVolumeClaim => &VOLUME_CLAIM,
        Kind::ResourceClaim => &DEVICE_CLAIM,
        Kind::ResourceClaimTemplate => &DEVICE_CLAIM_TEMPLATE,
        Kind::DeviceClass => &DEVICE_CLASS,
        Kind::PriorityClass => &PRIORITY_CLASS,
        Kind::RuntimeClass => &RUNTIME_CLASS,
        Kind::StorageClass => &STORAGE_CLASS,
        _ => return None,
    })
}

impl Level {
    fn fields(&self) -> impl Iterator<Item = &'static str> {
        self.nested.iter().map(|(name, _)| *name).chain(self.plain.iter().copied())
    }

    fn sources(&self, volume: &[(&str, Tree<'_>)]) -> usize {
        volume
            .iter()
            .filter(|(key, value)| *key != "name" && !value.is_null() && self.fields().any(|it| it == *key))
            .count()
    }

    /// Warns of each unknown field under `value`, and refuses a list that is too long.
    pub fn check(&self, value: &Tree<'_>, path: Path<'_>, warnings: &mut Vec<Warning>) -> Result<(), Invalid> {
        match value {
            Tree::List(items) if items.len() > MAX_LIST_LENGTH => {
                Err(Invalid::new(path, format_args!("has more than the limit of {MAX_LIST_LENGTH} entries")))
            }
            Tree::List(items) => path.each(items).try_for_each(|(path, item)| self.check(item, path, warnings)),
            Tree::Map(fields) if std::ptr::eq(self, &VOLUME) && self.sources(fields) > 1 => {
                Err(Invalid::new(path, "must have only one source"))
            }
            Tree::Map(fields) => fields.iter().try_for_each(|(key, value)| {
                if let Some((_, level)) = self.nested.iter().find(|(name, _)| name == key) {
                    return level.check(value, path.field(key), warnings);
                }
                if !self.plain.contains(key) && warnings.len() < MAX_WARNINGS {
                    warnings.push(self.unknown(key, quote_safely(path.field(key))));
                }
                Ok(())
            }),
            _ => Ok(()),
        }
    }

    #[cold]
    fn unknown(&self, key: &str, path: String) -> Warning {
        if NOT_MODELLED.contains(&key) {
            return Warning::new(WarningKind::NotModelled, format!("{path} is not evaluated")).at(path);
        }
        let hint = self.hint(key).map(|hint| format!("; {hint}")).unwrap_or_default();
        Warning::new(WarningKind::UnknownField, format!("unknown field {path} has no effect{hint}")).at(path)
    }

    fn hint(&self, key: &str) -> Option<String> {
        let mut levels = vec![self, &POD_SPEC, &POD, &JOB_SPEC, &DEPLOYMENT_SPEC];
        // Breadth first, so that of equally good homes the nearest wins.
        let mut next = 0;
        while let Some(level) = levels.get(next).copied() {
            levels.extend(level.nested.iter().map(|(_, child)| *child));
            next += 1;
        }
        if std::ptr::eq(self, &RESOURCES) && crate::model::names::is_tracked(key) {
            return Some("it belongs under requests or limits".into());
        }
        let is_here = |level| std::ptr::eq(level, self);
        // A near spelling here is likelier than the exact name elsewhere, but a distant one is not.
        let merit = |level, field| likeness(key, field) - if is_here(level) { 0.0 } else { 0.19 };
        let candidates =
            levels.iter().flat_map(|&level| level.fields().map(move |field| (merit(level, field), level, field)));
        let (_, level, field) = candidates.filter(|it| it.0 >= 0.6).min_by(|a, b| b.0.total_cmp(&a.0))?;
        Some(match (is_here(level), field == key) {
            (true, _) => format!("did you mean {field}?"),
            (false, true) => format!("{field} belongs in {}", level.place),
            (false, false) => format!("did you mean {field}, in {}?", level.place),
        })
    }
}
