//! JobSet: a pod set for each replicated job.

use smol_str::format_smolstr;

use super::builtin::job_pods;
use super::check_pod_set_count;
use super::document::{Cursor, Document, GENERATED};
use crate::manifest::expansion::size_of_pod;
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::{
    ClaimSource, LabelSelector, Meta, PersistentVolumeClaim, PodSpec, Text, Volume, api_structs, names,
};

const EXCLUSIVE_TOPOLOGY: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
const JOB_KEY: &str = "jobset.sigs.k8s.io/job-key";
/// A generous estimate of what a claim and its volume take in memory.
const BYTES_PER_CLAIM: usize = 4 << 10;

api_structs! {
    pub struct VolumeClaimPolicy {
        /// Each Job of these entries gets claims of its own. With none, all Jobs share one claim for each template.
        pub target_replicated_jobs: Vec<Text>,
        pub templates: Vec<PersistentVolumeClaim>,
    }
}

pub fn read(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    let sets = replicated_jobs(&document.root(), &owner, workload)?;
    complete_jobs(&document.root(), sets, &owner, document, workload)
}

/// Returns one set for each entry of `spec.replicatedJobs`, in order. A set holds the pods of all that entry's Jobs.
pub fn replicated_jobs(job_set: &Cursor<'_>, owner: &Meta, workload: &mut Workload) -> Result<Vec<PodSet>, Invalid> {
    let jobs = job_set.get("spec/replicatedJobs").required()?.items()?;
    let mut sets = Vec::new();
    for job in jobs {
        job.get("dependsOn").warn_if_set("all pod sets are counted as running at once", workload);
        let name_field = job.get("name").required()?;
        let name: Text = name_field.read()?;
        if !names::is_label_value(&name) {
            // It becomes a label, and a part of the name of every pod and of every pod's claims.
            return Err(Invalid::new(name_field.path(), "must be up to 63 letters, digits, '-', '_' and '.'"));
        }
        let replicas = job.get("replicas").count()?.unwrap_or(1);

        let first_job = Meta::named(&owner.namespace, &format!("{}-{name}-0", owner.name));
        let mut set = job_pods(&job.get("template/spec"), &first_job, workload)?;
        set.add_labels(
            "jobset.sigs.k8s.io/",
            &[("jobset-name", &owner.name), ("replicatedjob-name", &name), ("job-index", "0"), ("job-key", GENERATED)],
        );
        set.name = name;
        set.count = set.count.saturating_mul(replicas);
        sets.push(set);
    }
    Ok(sets)
}

/// Adds the sets of [`replicated_jobs`] to the workload, with their volumes. Where the Jobs of one entry differ in
/// anything that placement reads, each gets a set of its own.
pub fn complete_jobs(
    job_set: &Cursor<'_>,
    sets: Vec<PodSet>,
    owner: &Meta,
    document: &Document<'_>,
    workload: &mut Workload,
) -> Result<(), Invalid> {
    let policies: Vec<VolumeClaimPolicy> = job_set.get("spec/volumeClaimPolicies").read()?;
    for (mut set, job) in sets.into_iter().zip(job_set.get("spec/replicatedJobs").items()?) {
        let annotated =
            |object: &Cursor<'_>| object.value["metadata"]["annotations"][EXCLUSIVE_TOPOLOGY].as_str().map(Text::from);
        let exclusive_key = annotated(&job.get("template")).or_else(|| annotated(job_set));
        let shared = policies.iter().filter(|policy| policy.target_replicated_jobs.is_empty());
        mount_claims(&mut set, shared, &owner.name, document, workload)?;

        let own_policies = policies.iter().filter(|policy| policy.target_replicated_jobs.contains(&set.name));
        let replicas = job.get("replicas").count()?.unwrap_or(1).max(1);
        if exclusive_key.is_none() && own_policies.clone().next().is_none() && !tells_jobs_apart(&set.pod.spec) {
            workload.pod_sets.push(set);
            continue;
        }
        check_pod_set_count(workload.pod_sets.len().saturating_add(replicas as usize))?;
        document.expansion().charge(size_of_pod(&set.pod).saturating_mul(replicas as usize))?;
        for index in 0..replicas {
            let job_name = format!("{}-{}-{index}", owner.name, set.name);
            let mut one_job = set_of_job(&set, &job_name, index, replicas);
            if let Some(topology_key) = &exclusive_key {
                one_job.keep_exclusive(JOB_KEY, &format!("{GENERATED}-{}", workload.pod_sets.len()), topology_key);
            }
            mount_claims(&mut one_job, own_policies.clone(), &job_name, document, workload)?;
            workload.pod_sets.push(one_job);
        }
    }
    Ok(())
}

/// Whether the pod's affinity or spread goes by a label that each Job has its own value of.
fn tells_jobs_apart(pod: &PodSpec) -> bool {
    let terms = pod
        .affinity
        .pod_terms()
        .map(|(_, term)| (&term.label_selector, [&term.match_label_keys[..], &term.mismatch_label_keys]));
    let constraints = pod
        .topology_spread_constraints
        .iter()
        .map(|spread| (&spread.label_selector, [&spread.match_label_keys[..], &[]]));
    terms.chain(constraints).any(|(selector, listed)| {
        let selected = selector.iter().flat_map(LabelSelector::requirements).map(|requirement| requirement.key);
        let mut keys = selected.chain(listed.into_iter().flatten());
        keys.any(|key| ["job-name", "controller-uid", "job-index", "job-key"].iter().any(|name| key.ends_with(name)))
    })
}

fn set_of_job(set: &PodSet, job_name: &str, index: u32, replicas: u32) -> PodSet {
    let mut one_job = PodSet { count: set.count / replicas, ..set.clone() };
    if replicas > 1 {
        one_job.name = format_smolstr!("{}-{index}", set.name);
    }
    let uid = format!("{GENERATED}-{index}");
    for prefix in ["", "batch.kubernetes.io/"] {
        one_job.add_labels(prefix, &[("job-name", job_name), ("controller-uid", &uid)]);
    }
    one_job.add_labels("jobset.sigs.k8s.io/", &[("job-index", &index.to_string()), ("job-key", &uid)]);
    one_job
}

/// Gives the pods a volume for each template of the policies. Its claim is named for the template and then `owner_name`.
fn mount_claims<'p>(
    set: &mut PodSet,
    policies: impl Iterator<Item = &'p VolumeClaimPolicy>,
    owner_name: &str,
    document: &Document<'_>,
    workload: &mut Workload,
) -> Result<(), Invalid> {
    for template in policies.flat_map(|policy| &policy.templates) {
        document.expansion().charge(BYTES_PER_CLAIM)?;
        let name = template.metadata.name.clone();
        let claim_name = format_smolstr!("{name}-{owner_name}");
        let metadata = Meta::named(&set.pod.metadata.namespace, &claim_name);
        workload.companions.push(PersistentVolumeClaim { metadata, ..template.clone() }.into());
        set.pod.spec.volumes.retain(|volume| volume.name != name);
        set.pod.spec.volumes.push(Volume {
            name,
            persistent_volume_claim: Some(ClaimSource { claim_name }),
            ..Volume::default()
        });
    }
    Ok(())
}
