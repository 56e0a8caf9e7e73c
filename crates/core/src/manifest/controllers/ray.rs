//! KubeRay's RayCluster, RayService and RayJob: a head, a pod set for each worker group, and perhaps a submitter.

use super::document::{Cursor, Document};
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::{Container, Meta, Quantity, Resources, Text, names};

const METRICS_PORT: i32 = 8080;

// What the operator requests for the containers that it adds.
const ADDED_CONTAINER_CPU: Quantity = Quantity::from_millis(500);
const AUTOSCALER_MEMORY: Quantity = Quantity::from_units(512 << 20);
const SUBMITTER_MEMORY: Quantity = Quantity::from_units(200 << 20);

pub fn cluster(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    let sets = cluster_pods(&document.root().get("spec"), &owner, workload)?;
    workload.pod_sets.extend(sets);
    Ok(())
}

pub fn service(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    let sets = cluster_pods(&document.root().get("spec/rayClusterConfig").required()?, &owner, workload)?;
    workload.pod_sets.extend(sets);
    Ok(())
}

pub fn job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    job_pods(&document.root().get("spec"), document.metadata(workload)?, workload)
}

pub fn cron_job(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    job_pods(&document.root().get("spec/jobTemplate"), document.metadata(workload)?, workload)
}

fn job_pods(spec: &Cursor<'_>, owner: Meta, workload: &mut Workload) -> Result<(), Invalid> {
    let uses_existing_cluster = !spec.get("clusterSelector").value.fields().is_empty();
    let mut sets = Vec::new();
    if !uses_existing_cluster {
        sets = cluster_pods(&spec.get("rayClusterSpec").required()?, &owner, workload)?;
    }

    // The submitter is a pod of its own, a container of the head, or in the other modes nothing at all.
    let submitter = added_container("ray-job-submitter", SUBMITTER_MEMORY, sets.first());
    let mode: Text = spec.get("submissionMode").read()?;
    if mode.is_empty() || mode == "K8sJobMode" {
        sets.push(submitter_pod(&spec.get("submitterPodTemplate"), submitter, &owner, workload)?);
    } else if uses_existing_cluster {
        return Err(Invalid::new("spec.clusterSelector", "the job runs on a cluster that exists, and makes no pod"));
    } else if mode == "SidecarMode" {
        let head = &mut sets[0];
        head.pod.spec.containers.push(submitter);
    }

    workload.pod_sets.extend(sets);
    Ok(())
}

fn submitter_pod(
    template: &Cursor<'_>,
    default_container: Container,
    owner: &Meta,
    workload: &mut Workload,
) -> Result<PodSet, Invalid> {
    if template.is_set() {
        return template.template(owner, "submitter", 1, workload);
    }
    let mut set = template.absent_template(owner, "submitter");
    set.pod.spec.containers.push(default_container);
    Ok(set)
}

/// Reads a RayCluster's `spec`. The head comes first, and then each worker group that is not suspended.
fn cluster_pods(spec: &Cursor<'_>, owner: &Meta, workload: &mut Workload) -> Result<Vec<PodSet>, Invalid> {
    let mut head = spec.get("headGroupSpec/template").template(owner, "head", 1, workload)?;
    add_ray_labels(&mut head, owner, "head", "headgroup");
    head.add_default_port(&spec.get("headGroupSpec/template"), "metrics", METRICS_PORT);

    let autoscales = spec.get("enableInTreeAutoscaling").value.is_true();
    if autoscales {
        let mut autoscaler = added_container("autoscaler", AUTOSCALER_MEMORY, Some(&head));
        if let Some(resources) = spec.get("autoscalerOptions/resources").read()? {
            autoscaler.resources = resources;
        }
        head.pod.spec.containers.push(autoscaler);
    }

    let mut sets = vec![head];
    for group in spec.get("workerGroupSpecs").items()? {
        if group.get("suspend").value.is_true() {
            continue;
        }
        let name_field = group.get("groupName").required()?;
        let name = name_field.value.as_str().ok_or_else(|| Invalid::new(name_field.path(), "must be a string"))?;

        let min_replicas = group.get("minReplicas").count()?.unwrap_or(0);
        let max_replicas = group.get("maxReplicas").count()?.unwrap_or(u32::MAX);
        let replicas = group.get("replicas").count()?.unwrap_or(0).max(min_replicas).min(max_replicas);
        let pods_per_replica = group.get("numOfHosts").count()?.unwrap_or(1);

        let count = replicas.saturating_mul(pods_per_replica);
        let mut set = group.get("template").template(owner, name, count, workload)?;
        add_ray_labels(&mut set, owner, "worker", name);
        set.add_default_port(&group.get("template"), "metrics", METRICS_PORT);
        if autoscales {
            set.min_count = Some(min_replicas.saturating_mul(pods_per_replica));
        }
        sets.push(set);
    }
    Ok(sets)
}

fn add_ray_labels(set: &mut PodSet, owner: &Meta, node_type: &str, group: &str) {
    let labels = [("cluster", owner.name.as_str()), ("is-ray-node", "yes"), ("node-type", node_type), ("group", group)];
    set.add_labels("ray.io/", &labels);
}

/// A container that the operator adds, with its default requests and the head's image.
fn added_container(name: &str, memory: Quantity, head: Option<&PodSet>) -> Container {
    let requests = [(names::CPU, ADDED_CONTAINER_CPU), (names::MEMORY, memory)];
    let image = head.and_then(|head| head.pod.spec.containers.first()).map(|container| container.image.clone());
    Container {
        name: name.into(),
        image: image.unwrap_or_else(|| "rayproject/ray".into()),
        resources: Resources { requests: requests.into_iter().collect(), ..Resources::default() },
        ..Container::default()
    }
}
