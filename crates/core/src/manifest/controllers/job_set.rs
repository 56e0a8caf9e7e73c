//! JobSet: a pod set for each replicated job.

use super::builtin::job_pods;
use super::document::{Cursor, Document, GENERATED};
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::{Meta, Text, names};

const EXCLUSIVE_TOPOLOGY: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";

pub fn read(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    let sets = replicated_jobs(&document.root(), &owner, workload)?;
    workload.pod_sets.extend(sets);
    Ok(())
}

/// Returns one set for each entry of `spec.replicatedJobs`, in order. A set holds the pods of all that entry's Jobs.
pub fn replicated_jobs(job_set: &Cursor<'_>, owner: &Meta, workload: &mut Workload) -> Result<Vec<PodSet>, Invalid> {
    let jobs = job_set.get("spec/replicatedJobs").required()?.items()?;
    for job in &jobs {
        warn_of_exclusive_topology(&job.get("template"), workload);
    }
    warn_of_exclusive_topology(job_set, workload);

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

/// The annotation can be on the JobSet or on a Job's template.
fn warn_of_exclusive_topology(object: &Cursor<'_>, workload: &mut Workload) {
    object.get("metadata/annotations").entry(EXCLUSIVE_TOPOLOGY).warn_if_set("jobs may share a domain", workload);
}
