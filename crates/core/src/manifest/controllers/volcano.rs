//! Volcano's Job: a pod set for each task.

use smol_str::format_smolstr;

use super::document::{Cursor, Document};
use super::min_available;
use crate::manifest::{Invalid, Workload};
use crate::model::{Meta, Text};

/// The port that each of these plugins gives the pods.
const PLUGIN_PORTS: [(&str, i32); 4] = [("pytorch", 23456), ("tensorflow", 2222), ("mpi", 22), ("ray", 6379)];

pub fn job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    job_pods(&document.root().get("spec"), document.metadata(workload)?, workload)
}

pub fn cron_job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    job_pods(&document.root().get("spec/jobTemplate/spec"), document.metadata(workload)?, workload)
}

fn job_pods(spec: &Cursor<'_>, owner: Meta, workload: &mut Workload) -> Result<(), Invalid> {
    let scheduler_name = spec.get("schedulerName").read::<Option<Text>>()?.unwrap_or_else(|| "volcano".into());
    let priority_class_name: Text = spec.get("priorityClassName").read()?;
    spec.get("networkTopology").warn_if_set("give the topology in the request, as node labels", workload);
    spec.get("volumes").warn_if_set("the pods are placed without those volumes", workload);

    let mut sets = Vec::new();
    for (index, task) in spec.get("tasks").required()?.items()?.iter().enumerate() {
        task.get("dependsOn").warn_if_set("all pod sets are counted as running at once", workload);
        task.get("partitionPolicy").warn_if_set("the task is placed as a whole", workload);
        let name = task.get("name").read::<Option<Text>>()?.unwrap_or_else(|| format_smolstr!("default{index}"));
        let count = task.get("replicas").count()?.unwrap_or(0);

        let mut set = task.get("template").template(&owner, &name, count, workload)?;
        set.min_count = task.get("minAvailable").count()?;
        set.add_labels(
            "volcano.sh/",
            &[
                ("job-name", &owner.name),
                ("job-namespace", &owner.namespace),
                ("task-spec", &name),
                ("task-index", "0"),
            ],
        );

        // A task's template inherits these from the job.
        let pod_spec = &mut set.pod.spec;
        if pod_spec.scheduler_name.is_empty() {
            pod_spec.scheduler_name = scheduler_name.clone();
        }
        if pod_spec.priority_class_name.is_empty() {
            pod_spec.priority_class_name = priority_class_name.clone();
        }
        for (plugin, port) in PLUGIN_PORTS {
            if spec.value["plugins"].fields().iter().any(|(name, _)| *name == plugin)
                && (plugin != "ray" || name == "head")
            {
                set.add_port(port);
            }
        }
        set.complete_containers();
        sets.push(set);
    }

    // A minimum of 0 is none at all. One below the sum of the tasks' own takes their place.
    let min_available = spec.get("minAvailable");
    if let Some(minimum) = min_available.count()?.filter(|&minimum| minimum > 0) {
        let of_tasks: u64 = sets.iter().map(|set| u64::from(set.min_count.unwrap_or(set.count))).sum();
        for set in &mut sets {
            set.min_count = (u64::from(minimum) >= of_tasks).then(|| set.min_count.unwrap_or(set.count));
        }
        min_available::distribute(&mut sets, &min_available, workload)?;
    }
    workload.pod_sets.extend(sets);
    Ok(())
}
