//! Volcano's Job: a pod set for each task.

use smol_str::format_smolstr;

use super::document::Document;
use super::min_available;
use crate::manifest::{Invalid, Workload};
use crate::model::Text;

pub fn job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    let spec = document.root().get("spec");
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
        sets.push(set);
    }

    min_available::distribute(&mut sets, &spec.get("minAvailable"), workload)?;
    workload.pod_sets.extend(sets);
    Ok(())
}
