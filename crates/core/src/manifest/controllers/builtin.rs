//! Kubernetes' own workloads, with the labels and owners that their controllers give to pods.

use smol_str::format_smolstr;

use super::document::{Cursor, Document, UNBORN};
use crate::manifest::{Invalid, PodSet, Workload, validate};
use crate::model::{
    ClaimSource, KindInfo, LabelSelector, Meta, Object, OwnerReference, ReplicaSet, Selects, StatefulSet, Text, Volume,
    Warning, WarningKind,
};

pub fn pod(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    document.pod(workload).map(|set| workload.pod_sets.push(set))
}

pub fn deployment(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let (owner, mut set, mut selector) = replicas(document, workload)?;
    set.pod.metadata.labels.insert("pod-template-hash", UNBORN.into());
    selector.match_labels.insert("pod-template-hash", UNBORN.into());
    let metadata = Meta::named(&owner.namespace, &format!("{}-{UNBORN}", owner.name));
    add_owned(workload, set, ReplicaSet { metadata, spec: Selects { selector: Some(selector) } });
    Ok(())
}

pub fn replica_set(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let (metadata, set, selector) = replicas(document, workload)?;
    add_owned(workload, set, ReplicaSet { metadata, spec: Selects { selector: Some(selector) } });
    Ok(())
}

pub fn stateful_set(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let (metadata, mut set, selector) = replicas(document, workload)?;
    let spec = document.root().at("spec");
    let ordinal = spec.at("ordinals/start").count()?.unwrap_or(0);
    let pod = &mut set.pod.metadata;
    pod.name = format_smolstr!("{}-{ordinal}", metadata.name);
    pod.labels.insert("statefulset.kubernetes.io/pod-name", pod.name.clone());
    pod.labels.insert("apps.kubernetes.io/pod-index", format_smolstr!("{ordinal}"));
    pod.labels.insert("controller-revision-hash", UNBORN.into());
    set.stateful_claims = spec.at("volumeClaimTemplates").read()?;
    for claim in &mut set.stateful_claims {
        let claim_name = format_smolstr!("{}-{}", claim.metadata.name, pod.name);
        let name = std::mem::replace(&mut claim.metadata.name, claim_name.clone());
        validate::companion(&claim.clone().into())?;
        set.pod.spec.volumes.retain(|volume| volume.name != name);
        set.pod.spec.volumes.push(Volume {
            name,
            persistent_volume_claim: Some(ClaimSource { claim_name }),
            ..Volume::default()
        });
    }
    add_owned(workload, set, StatefulSet { metadata, spec: Selects { selector: Some(selector) } });
    Ok(())
}

impl PodSet {
    /// The set with the volume claims that a StatefulSet gives a later pod. Their names end in its ordinal.
    pub fn with_claims_of_replica(&self, index: u32) -> Self {
        let mut set = self.clone();
        for claim in &mut set.stateful_claims {
            let name = &mut claim.metadata.name;
            let Some((stem, first)) = name.rsplit_once('-') else { continue };
            let renamed = format_smolstr!("{stem}-{}", first.parse().unwrap_or(0) + u64::from(index));
            let sources = set.pod.spec.volumes.iter_mut().flat_map(|volume| &mut volume.persistent_volume_claim);
            sources.filter(|source| source.claim_name == *name).for_each(|source| source.claim_name = renamed.clone());
            *name = renamed;
        }
        set
    }
}

pub fn job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.identity(workload)?;
    check_restart_policy(&document.root().at("spec"), workload);
    let set = job_pods(&document.root().at("spec"), &owner, workload)?;
    let minimum = document.root().at("metadata/annotations").entry("kueue.x-k8s.io/job-min-parallelism");
    let min_count = minimum.read::<Option<Text>>()?.map(|text| text.parse()).transpose();
    let min_count =
        min_count.map_err(|_| Invalid::new("metadata.annotations", "job-min-parallelism must be a whole number"))?;
    workload.pod_sets.push(PodSet { min_count, ..set });
    Ok(())
}

pub fn cron_job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let cron = document.identity(workload)?;
    check_restart_policy(&document.root().at("spec/jobTemplate/spec"), workload);
    let job = Meta::named(&cron.namespace, &format!("{}-{UNBORN}", cron.name));
    let set = job_pods(&document.root().at("spec/jobTemplate/spec"), &job, workload)?;
    workload.pod_sets.push(PodSet { name: cron.name, ..set });
    Ok(())
}

/// It has no bearing on placement, but is the commonest reason for a Job to be refused.
fn check_restart_policy(job_spec: &Cursor<'_>, workload: &mut Workload) {
    let policy = job_spec.at("template/spec/restartPolicy");
    if !matches!(policy.value.as_str(), Some("Never" | "OnFailure")) {
        let message = format!("the API server will refuse this Job until {} is Never or OnFailure", policy.path());
        workload.warnings.push(Warning::new(WarningKind::WouldBeRefused, message).at(policy.path().to_string()));
    }
}

/// The pods of a Job's `spec` that run at once.
pub fn job_pods(spec: &Cursor<'_>, job: &Meta, workload: &mut Workload) -> Result<PodSet, Invalid> {
    let count = spec.at("parallelism").count()?.unwrap_or(1).min(spec.at("completions").count()?.unwrap_or(u32::MAX));
    let mut set = spec.at("template").template(job, &job.name, count, workload)?;
    let labels = &mut set.pod.metadata.labels;
    if !spec.at("manualSelector").value.is_true() {
        for prefix in ["", "batch.kubernetes.io/"] {
            labels.or_insert(&format!("{prefix}job-name"), job.name.clone());
            labels.or_insert(&format!("{prefix}controller-uid"), UNBORN.into());
        }
    }
    if *spec.at("completionMode").value == "Indexed" {
        labels.insert("batch.kubernetes.io/job-completion-index", "0".into());
    }
    Ok(set)
}

/// What Deployments, ReplicaSets and StatefulSets have in common.
fn replicas(document: &Document<'_>, workload: &mut Workload) -> Result<(Meta, PodSet, LabelSelector), Invalid> {
    let (owner, spec) = (document.identity(workload)?, document.root().at("spec"));
    let count = spec.at("replicas").count()?.unwrap_or(1);
    let set = spec.at("template").template(&owner, &owner.name, count, workload)?;
    let (field, mut invalid) = (spec.at("selector"), Invalid::default());
    let selector: LabelSelector = field.read()?;
    validate::label_selector(&selector, field.path(), &mut invalid);
    invalid.require(!selector.is_empty(), field.path(), "is required");
    invalid.require(selector.matches(&set.pod.metadata.labels), field.path(), "does not match the template's labels");
    invalid.into_result().map(|()| (owner, set, selector))
}

/// The owner has to exist, because the scheduler spreads pods by their owner's selector.
fn add_owned(workload: &mut Workload, mut set: PodSet, owner: impl Into<Object>) {
    let owner = owner.into();
    let KindInfo { api_version, name: kind, .. } = owner.kind().info();
    let reference =
        OwnerReference { api_version: api_version.into(), kind: kind.into(), name: owner.key().name, controller: true };
    set.pod.metadata.owner_references.push(reference);
    workload.pod_sets.push(set);
    workload.companions.push(owner);
}
