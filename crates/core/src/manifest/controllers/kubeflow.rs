//! Kubeflow's PyTorchJob and MPIJob: a pod set for each replica type.

use super::document::{Cursor, Document};
use super::min_available;
use crate::manifest::{Invalid, Workload};

const LABEL_PREFIX: &str = "training.kubeflow.org/";
const WORKER: &str = "Worker";

/// What differs between the two kinds.
struct Framework<'a> {
    /// The map from each replica type to its template and count.
    replica_specs: Cursor<'a>,
    /// The replica type that is not `Worker`.
    leader_type: &'static str,
    /// The number of workers if the job states none. The other type has one.
    default_workers: u32,
    /// The fewest workers with which an elastic job starts.
    min_workers: Option<u32>,
    /// The MPI operator gives every pod a `job-role` label, and the training operator only the master.
    workers_have_role_label: bool,
    /// The port that the operator adds, with its name.
    port: Option<(&'static str, i32)>,
}

pub fn pytorch_job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let spec = document.root().get("spec");
    let framework = Framework {
        replica_specs: spec.get("pytorchReplicaSpecs"),
        leader_type: "Master",
        default_workers: 1,
        min_workers: spec.get("elasticPolicy/minReplicas").count()?,
        workers_have_role_label: false,
        port: Some(("pytorchjob-port", 23456)),
    };
    read(document, &framework, workload)
}

pub fn mpi_job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let framework = Framework {
        replica_specs: document.root().get("spec/mpiReplicaSpecs"),
        leader_type: "Launcher",
        default_workers: 0,
        min_workers: None,
        workers_have_role_label: true,
        port: None,
    };
    read(document, &framework, workload)
}

fn read(document: &Document<'_>, framework: &Framework<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    let mut sets = Vec::new();
    for replica_type in framework.replica_types()? {
        let replica_spec = framework.replica_specs.get(replica_type);
        let name = replica_type.to_lowercase();
        let is_worker = replica_type.eq_ignore_ascii_case(WORKER);
        let default_count = if is_worker { framework.default_workers } else { 1 };
        let count = replica_spec.get("replicas").count()?.unwrap_or(default_count);

        let mut set = replica_spec.get("template").template(&owner, &name, count, workload)?;
        if let Some((port_name, number)) = framework.port {
            set.add_default_port(&replica_spec.get("template"), port_name, number);
        }
        set.add_labels(LABEL_PREFIX, &[("job-name", &owner.name), ("replica-type", &name), ("replica-index", "0")]);
        if !is_worker || framework.workers_have_role_label {
            set.add_labels(LABEL_PREFIX, &[("job-role", &name)]);
        }
        set.min_count = if is_worker { framework.min_workers } else { Some(count) };
        sets.push(set);
    }

    let min_available = document.root().get("spec/runPolicy/schedulingPolicy/minAvailable");
    min_available::distribute(&mut sets, &min_available, workload)?;
    workload.pod_sets.extend(sets);
    Ok(())
}

impl<'a> Framework<'a> {
    /// The replica types as the job writes them, which may be in any letter case.
    fn replica_types(&self) -> Result<Vec<&'a str>, Invalid> {
        let leader_type = self.leader_type;
        let types: Vec<&str> = self.replica_specs.value.fields().iter().map(|(key, _)| *key).collect();
        let is_known = |name: &&str| name.eq_ignore_ascii_case(leader_type) || name.eq_ignore_ascii_case(WORKER);
        if types.is_empty() || !types.iter().all(is_known) {
            let message = format_args!("must have {leader_type}, {WORKER} or both");
            return Err(Invalid::new(self.replica_specs.path(), message));
        }
        Ok(types)
    }
}
