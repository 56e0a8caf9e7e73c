//! Kubeflow's PyTorchJob and MPIJob: a pod set for each role.

use super::document::{Cursor, Document, share_minimum};
use crate::manifest::{Invalid, PodSet, Workload};

pub fn pytorch_job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let spec = document.root().at("spec");
    let fewest_workers = spec.at("elasticPolicy/minReplicas").count()?;
    read(document, &spec.at("pytorchReplicaSpecs"), "Master", fewest_workers, workload)
}

pub fn mpi_job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    read(document, &document.root().at("spec/mpiReplicaSpecs"), "Launcher", None, workload)
}

fn read(
    document: &Document<'_>,
    roles: &Cursor<'_>,
    chief: &str,
    fewest_workers: Option<u32>,
    workload: &mut Workload,
) -> Result<(), Invalid> {
    let (owner, mut sets) = (document.identity(workload)?, Vec::new());
    let known = [chief, "Worker"];
    let given = Some(roles.value.fields().iter().map(|(key, _)| key)).filter(|keys| keys.len() > 0);
    let given = given.filter(|it| it.clone().all(|key| known.iter().any(|role| role.eq_ignore_ascii_case(key))));
    let given = given.ok_or_else(|| Invalid::new(roles.path(), format_args!("must have {chief}, Worker or both")))?;
    for key in given {
        let (role, name) = (roles.at(key), key.to_lowercase());
        let count = role.at("replicas").count()?.unwrap_or(1);
        let set = role.at("template").template(&owner, &name, count, workload)?.labelled(
            "training.kubeflow.org/",
            [("job-name", &*owner.name), ("replica-type", &name), ("replica-index", "0")],
        );
        // The MPI operator labels every pod with its role, and the training operator only the master.
        let has_role = chief == "Launcher" || name != "worker";
        let set = set.labelled("training.kubeflow.org/", has_role.then_some(("job-role", &*name)));
        sets.push(PodSet { min_count: if name == "worker" { fewest_workers } else { Some(count) }, ..set });
    }
    share_minimum(&mut sets, &document.root().at("spec/runPolicy/schedulingPolicy/minAvailable"), workload)?;
    workload.pod_sets.extend(sets);
    Ok(())
}
