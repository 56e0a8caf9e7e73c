//! Volcano's Job: a pod set for each task.

use smol_str::format_smolstr;

use super::document::{Document, share_minimum};
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::Text;

pub fn job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let (owner, spec, mut sets) = (document.identity(workload)?, document.root().at("spec"), Vec::new());
    let scheduler = spec.at("schedulerName").read::<Option<Text>>()?.unwrap_or_else(|| "volcano".into());
    let priority_class: Text = spec.at("priorityClassName").read()?;
    spec.at("networkTopology").disregard("give the topology in the request, as node labels", workload);
    spec.at("volumes").disregard("the pods are placed without those volumes", workload);
    for (at, task) in spec.at("tasks").required()?.items()?.iter().enumerate() {
        task.at("dependsOn").disregard("all pod sets are counted as running at once", workload);
        task.at("partitionPolicy").disregard("the task is placed as a whole", workload);
        let name = task.at("name").read::<Option<Text>>()?.unwrap_or_else(|| format_smolstr!("default{at}"));
        let count = task.at("replicas").count()?.unwrap_or(0);
        let labels = [
            ("job-name", &*owner.name),
            ("job-namespace", &owner.namespace),
            ("task-spec", &name),
            ("task-index", "0"),
        ];
        let mut set = task.at("template").template(&owner, &name, count, workload)?.labelled("volcano.sh/", labels);
        let pod = &mut set.pod.spec;
        for (own, inherited) in [(&mut pod.scheduler_name, &scheduler), (&mut pod.priority_class_name, &priority_class)]
        {
            if own.is_empty() {
                own.clone_from(inherited);
            }
        }
        sets.push(PodSet { min_count: task.at("minAvailable").count()?, ..set });
    }
    share_minimum(&mut sets, &spec.at("minAvailable"), workload)?;
    workload.pod_sets.extend(sets);
    Ok(())
}
