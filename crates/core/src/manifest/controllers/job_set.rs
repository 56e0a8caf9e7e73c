//! JobSet: a pod set for each replicated job.

use super::builtin::job_pods;
use super::document::{Cursor, Document, UNBORN};
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::{Meta, Text};

const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";

pub fn read(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let sets = replicated_jobs(&document.root(), &document.identity(workload)?, workload)?;
    workload.pod_sets.extend(sets);
    Ok(())
}

/// One set for each entry of `spec.replicatedJobs`, in order.
pub fn replicated_jobs(job_set: &Cursor<'_>, owner: &Meta, workload: &mut Workload) -> Result<Vec<PodSet>, Invalid> {
    let (jobs, mut sets) = (job_set.at("spec/replicatedJobs").required()?.items()?, Vec::new());
    for annotated in jobs.iter().map(|job| job.at("template")).chain([job_set.clone()]) {
        annotated.at("metadata/annotations").entry(EXCLUSIVE).disregard("jobs may share a domain", workload);
    }
    for job in jobs {
        job.at("dependsOn").disregard("all pod sets are counted as running at once", workload);
        let (name, replicas) = (job.at("name").required()?.read::<Text>()?, job.at("replicas").count()?.unwrap_or(1));
        let first = Meta::named(&owner.namespace, &format!("{}-{name}-0", owner.name));
        let set = job_pods(&job.at("template/spec"), &first, workload)?.labelled(
            "jobset.sigs.k8s.io/",
            [("jobset-name", &*owner.name), ("replicatedjob-name", &name), ("job-index", "0"), ("job-key", UNBORN)],
        );
        sets.push(PodSet { name, count: set.count.saturating_mul(replicas), ..set });
    }
    Ok(sets)
}
