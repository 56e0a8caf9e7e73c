//! Kubernetes' own workloads, with the labels and owners that their controllers give to pods.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use smol_str::format_smolstr;

use super::document::{Cursor, Document, GENERATED, generated_child};
use crate::manifest::{Invalid, PodSet, Workload, validate};
use crate::model::{
    ClaimSource, Effect, LabelSelector, Meta, Object, OwnerReference, PersistentVolumeClaim, ReplicaSet, Selects,
    StatefulSet, Text, Toleration, Volume, Warning, WarningKind,
};

const POD_TEMPLATE_HASH: &str = "pod-template-hash";
/// With this annotation, Kueue may admit a Job with fewer pods than its `parallelism`.
const MIN_PARALLELISM: &str = "kueue.x-k8s.io/job-min-parallelism";

/// The conditions of a node that the DaemonSet controller has its pods tolerate.
const DAEMON_TOLERATIONS: [(&str, Effect); 6] = [
    ("not-ready", Effect::NoExecute),
    ("unreachable", Effect::NoExecute),
    ("disk-pressure", Effect::NoSchedule),
    ("memory-pressure", Effect::NoSchedule),
    ("pid-pressure", Effect::NoSchedule),
    ("unschedulable", Effect::NoSchedule),
];

pub fn pod(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let set = document.pod(workload)?;
    workload.pod_sets.push(set);
    Ok(())
}

/// A Deployment's pods belong to the ReplicaSet of a new revision.
pub fn deployment(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let Replicas { owner, mut set, mut selector } = Replicas::read(document, workload)?;
    set.pod.metadata.labels.insert(POD_TEMPLATE_HASH, GENERATED.into());
    selector.match_labels.insert(POD_TEMPLATE_HASH, GENERATED.into());

    let spec = Selects { selector: Some(selector) };
    let replica_set = ReplicaSet { metadata: generated_child(&owner), spec, ..ReplicaSet::default() };
    add_with_owner(workload, set, replica_set.into());
    Ok(())
}

pub fn replica_set(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let Replicas { owner, set, selector } = Replicas::read(document, workload)?;
    let replica_set = ReplicaSet { metadata: owner, spec: Selects { selector: Some(selector) }, ..Default::default() };
    add_with_owner(workload, set, replica_set.into());
    Ok(())
}

/// The set has one pod. Only a cluster can say on how many nodes it runs, so a forecast works that out.
pub fn daemon_set(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    let mut set = document.root().get("spec/template").template(&owner, &owner.name, 1, workload)?;
    let of_condition = |(condition, effect)| Toleration::of_key(&format!("node.kubernetes.io/{condition}"), effect);
    set.pod.spec.tolerations.extend(DAEMON_TOLERATIONS.map(of_condition));
    workload.pod_sets.push(set);
    Ok(())
}

pub fn stateful_set(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let Replicas { owner, mut set, selector } = Replicas::read(document, workload)?;
    let spec = document.root().get("spec");

    let ordinal = spec.get("ordinals/start").count()?.unwrap_or(0);
    let metadata = &mut set.pod.metadata;
    metadata.name = format_smolstr!("{}-{ordinal}", owner.name);
    metadata.labels.insert("statefulset.kubernetes.io/pod-name", metadata.name.clone());
    metadata.labels.insert("apps.kubernetes.io/pod-index", format_smolstr!("{ordinal}"));
    metadata.labels.insert("controller-revision-hash", GENERATED.into());
    set.add_stateful_claims(spec.get("volumeClaimTemplates").read()?)?;

    let stateful_set =
        StatefulSet { metadata: owner, spec: Selects { selector: Some(selector) }, ..Default::default() };
    add_with_owner(workload, set, stateful_set.into());
    Ok(())
}

impl PodSet {
    /// Gives the pod a claim and a volume for each of a StatefulSet's claim templates. Such a volume takes the place
    /// of any earlier one of its name.
    fn add_stateful_claims(&mut self, templates: Vec<PersistentVolumeClaim>) -> Result<(), Invalid> {
        let mut claim_volumes = Vec::new();
        for mut claim in templates {
            let name = claim.metadata.name.clone();
            let claim_name = format_smolstr!("{name}-{}", self.pod.metadata.name);
            claim.metadata.name = claim_name.clone();
            validate::companion(&claim.clone().into())?;

            self.stateful_claims.push(claim);
            let persistent_volume_claim = Some(ClaimSource { claim_name });
            claim_volumes.push(Volume { name, persistent_volume_claim, ..Volume::default() });
        }

        let mut claimed_names = HashSet::default();
        claim_volumes.reverse();
        claim_volumes.retain(|volume| claimed_names.insert(volume.name.clone()));
        let volumes = &mut self.pod.spec.volumes;
        volumes.retain(|volume| !claimed_names.contains(&volume.name));
        volumes.extend(claim_volumes.into_iter().rev());
        Ok(())
    }

    /// The set as if it began with the pod of this index and name. It is borrowed if no volume claim tells its pods apart.
    pub fn starting_at(&self, index: u32, name: impl FnOnce() -> Text) -> Cow<'_, Self> {
        let has_ephemeral_volume = self.pod.spec.volumes.iter().any(|volume| volume.ephemeral.is_some());
        if self.stateful_claims.is_empty() && !has_ephemeral_volume {
            return Cow::Borrowed(self);
        }
        let mut set = self.with_claims_of_replica(index);
        set.pod.metadata.name = name();
        Cow::Owned(set)
    }

    /// The set with the volume claims that a StatefulSet gives its pod number `index`, counted from its first. A
    /// claim's name ends in its pod's ordinal.
    fn with_claims_of_replica(&self, index: u32) -> Self {
        let mut set = self.clone();
        let mut new_names = HashMap::default();
        for claim in &mut set.stateful_claims {
            let Some((stem, first_ordinal)) = claim.metadata.name.rsplit_once('-') else { continue };
            let ordinal = first_ordinal.parse().unwrap_or(0) + u64::from(index);
            let new_name = format_smolstr!("{stem}-{ordinal}");
            let old_name = std::mem::replace(&mut claim.metadata.name, new_name.clone());
            new_names.insert(old_name, new_name);
        }

        for source in set.pod.spec.volumes.iter_mut().flat_map(|volume| &mut volume.persistent_volume_claim) {
            if let Some(new_name) = new_names.get(&source.claim_name) {
                source.claim_name = new_name.clone();
            }
        }
        set
    }
}

pub fn job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let job = document.metadata(workload)?;
    let spec = document.root().get("spec");
    check_restart_policy(&spec, workload);
    let mut set = job_pods(&spec, &job, workload)?;

    let annotation = document.root().get("metadata/annotations").entry(MIN_PARALLELISM);
    if let Some(text) = annotation.read::<Option<Text>>()? {
        let Ok(min_count) = text.parse() else {
            return Err(Invalid::new("metadata.annotations", "job-min-parallelism must be a whole number"));
        };
        set.min_count = Some(min_count);
    }
    workload.pod_sets.push(set);
    Ok(())
}

/// A CronJob's pods are those of one run.
pub fn cron_job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let cron_job = document.metadata(workload)?;
    let job_spec = document.root().get("spec/jobTemplate/spec");
    check_restart_policy(&job_spec, workload);
    let set = job_pods(&job_spec, &generated_child(&cron_job), workload)?;
    workload.pod_sets.push(PodSet { name: cron_job.name, ..set });
    Ok(())
}

/// A Job's `restartPolicy` has no bearing on placement, but it is the commonest reason for a Job to be refused.
fn check_restart_policy(job_spec: &Cursor<'_>, workload: &mut Workload) {
    let policy = job_spec.get("template/spec/restartPolicy");
    if !matches!(policy.value.as_str(), Some("Never" | "OnFailure")) {
        let message = format!("the API server will refuse this Job until {} is Never or OnFailure", policy.path());
        workload.warnings.push(Warning::new(WarningKind::WouldBeRefused, message).at(policy.path().to_string()));
    }
}

/// Reads a Job's `spec` as the pods that run at once.
pub fn job_pods(spec: &Cursor<'_>, job: &Meta, workload: &mut Workload) -> Result<PodSet, Invalid> {
    let parallelism = spec.get("parallelism").count()?.unwrap_or(1);
    let completions = spec.get("completions").count()?.unwrap_or(u32::MAX);
    let mut set = spec.get("template").template(job, &job.name, parallelism.min(completions), workload)?;

    let labels = &mut set.pod.metadata.labels;
    if !spec.get("manualSelector").value.is_true() {
        // The API server sets each of these labels under its old key and its new one.
        for prefix in ["", "batch.kubernetes.io/"] {
            labels.or_insert(&format!("{prefix}job-name"), job.name.clone());
            labels.or_insert(&format!("{prefix}controller-uid"), GENERATED.into());
        }
    }
    if *spec.get("completionMode").value == "Indexed" {
        labels.insert("batch.kubernetes.io/job-completion-index", "0".into());
    }
    Ok(set)
}

/// What Deployments, ReplicaSets and StatefulSets have in common.
struct Replicas {
    owner: Meta,
    set: PodSet,
    selector: LabelSelector,
}

impl Replicas {
    fn read(document: &Document<'_>, workload: &mut Workload) -> Result<Self, Invalid> {
        let owner = document.metadata(workload)?;
        let spec = document.root().get("spec");
        let count = spec.get("replicas").count()?.unwrap_or(1);
        let set = spec.get("template").template(&owner, &owner.name, count, workload)?;

        let selector_field = spec.get("selector");
        let selector: LabelSelector = selector_field.read()?;
        let path = selector_field.path();
        let mut invalid = Invalid::default();
        validate::check_label_selector(&selector, path, &mut invalid);
        invalid.require(!selector.is_empty(), path, "is required");
        invalid.require(selector.matches(&set.pod.metadata.labels), path, "does not match the template's labels");
        invalid.into_result()?;

        Ok(Self { owner, set, selector })
    }
}

/// Adds the pod set and the object that controls it. The owner has to exist, because the scheduler's default topology
/// spread goes by the owner's selector.
fn add_with_owner(workload: &mut Workload, mut set: PodSet, owner: Object) {
    let kind = owner.kind().info();
    set.pod.metadata.owner_references.push(OwnerReference {
        api_version: kind.api_version.into(),
        kind: kind.name.into(),
        name: owner.key().name,
        controller: true,
    });
    workload.pod_sets.push(set);
    workload.companions.push(owner);
}
