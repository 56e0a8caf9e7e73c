//! KubeRay's RayCluster and RayJob: a head, a pod set for each worker group, and perhaps a submitter.

use super::document::{Cursor, Document};
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::{Container, Meta, Quantity, Resources, Text, names};

const AUTOSCALER_MEBIBYTES: i64 = 512;
const SUBMITTER_MEBIBYTES: i64 = 200;

pub fn cluster(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let sets = groups(&document.root().at("spec"), &document.identity(workload)?, workload)?;
    workload.pod_sets.extend(sets);
    Ok(())
}

pub fn job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let (owner, spec) = (document.identity(workload)?, document.root().at("spec"));
    let (cluster, template) = (spec.at("rayClusterSpec"), spec.at("submitterPodTemplate"));
    let reuses_cluster = !spec.at("clusterSelector").value.fields().is_empty();
    let mut sets = if reuses_cluster { Vec::new() } else { groups(&cluster.required()?, &owner, workload)? };
    let submitter = helper("ray-job-submitter", SUBMITTER_MEBIBYTES, sets.first());
    match (spec.at("submissionMode").read::<Text>()?.as_str(), sets.first_mut()) {
        ("" | "K8sJobMode", _) if template.is_set() => {
            sets.push(template.template(&owner, "submitter", 1, workload)?)
        }
        ("" | "K8sJobMode", _) => {
            let mut set = template.absent_template(&owner, "submitter");
            set.pod.spec.containers.push(submitter);
            sets.push(set);
        }
        ("SidecarMode", Some(head)) => head.pod.spec.containers.push(submitter),
        (_, None) => {
            return Err(Invalid::new(
                "spec.clusterSelector",
                "the job runs on a cluster that exists, and makes no pod",
            ));
        }
        _ => {}
    }
    workload.pod_sets.extend(sets);
    Ok(())
}

/// The head comes first.
fn groups(spec: &Cursor<'_>, owner: &Meta, workload: &mut Workload) -> Result<Vec<PodSet>, Invalid> {
    let labels =
        |kind, group| [("cluster", &*owner.name), ("is-ray-node", "yes"), ("node-type", kind), ("group", group)];
    let head = spec.at("headGroupSpec/template").template(owner, "head", 1, workload)?;
    let mut head = head.labelled("ray.io/", labels("head", "headgroup"));
    let scales = spec.at("enableInTreeAutoscaling").value.is_true();
    if scales {
        let mut autoscaler = helper("autoscaler", AUTOSCALER_MEBIBYTES, Some(&head));
        autoscaler.resources =
            spec.at("autoscalerOptions/resources").read::<Option<_>>()?.unwrap_or(autoscaler.resources);
        head.pod.spec.containers.push(autoscaler);
    }
    let mut sets = vec![head];
    for group in spec.at("workerGroupSpecs").items()?.iter().filter(|group| !group.at("suspend").value.is_true()) {
        let name = group.at("groupName").required()?;
        let name = name.value.as_str().ok_or_else(|| Invalid::new(name.path(), "must be a string"))?;
        let (fewest, most) = (group.at("minReplicas").count()?.unwrap_or(0), group.at("maxReplicas").count()?);
        let replicas = group.at("replicas").count()?.unwrap_or(0).max(fewest).min(most.unwrap_or(u32::MAX));
        let hosts = group.at("numOfHosts").count()?.unwrap_or(1);
        let set = group.at("template").template(owner, name, replicas.saturating_mul(hosts), workload)?;
        let min_count = scales.then(|| fewest.saturating_mul(hosts));
        sets.push(PodSet { min_count, ..set.labelled("ray.io/", labels("worker", name)) });
    }
    Ok(sets)
}

/// A container that the operator adds, with its default requests and the head's image.
fn helper(name: &str, mebibytes: i64, head: Option<&PodSet>) -> Container {
    let requests = [(names::CPU, Quantity::from_millis(500)), (names::MEMORY, Quantity::from_units(mebibytes << 20))];
    let image = head.and_then(|head| head.pod.spec.containers.first()).map(|container| container.image.clone());
    Container {
        name: name.into(),
        image: image.unwrap_or_else(|| "rayproject/ray".into()),
        resources: Resources { requests: requests.into_iter().collect(), ..Resources::default() },
        ..Container::default()
    }
}
