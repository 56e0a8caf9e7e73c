//! KServe's InferenceService and LLMInferenceService: a pod set for each component, at its fewest replicas.

use super::document::{Cursor, Document};
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::{Container, Meta, PodSpec, Quantity, Text, Warning, WarningKind, names};
use crate::words::quote_safely;

const COMPONENTS: [&str; 3] = ["predictor", "transformer", "explainer"];
/// The fields of a component that describe its server's container, where a serving runtime gives the rest.
const SERVERS: [&str; 13] = [
    "model",
    "sklearn",
    "xgboost",
    "tensorflow",
    "pytorch",
    "triton",
    "onnx",
    "huggingface",
    "pmml",
    "lightgbm",
    "paddle",
    "alibi",
    "art",
];
/// What KServe's webhook requests and limits for a server that states nothing else.
const DEFAULT_RESOURCES: [(&str, Quantity); 2] =
    [(names::CPU, Quantity::from_units(1)), (names::MEMORY, Quantity::from_units(2 << 30))];

pub fn inference_service(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    let spec = document.root().get("spec");
    // Before v1beta1 the components were one level down.
    let spec = if spec.get("default").is_set() { spec.get("default") } else { spec };
    spec.get("predictor").required()?;

    for (name, component) in
        COMPONENTS.map(|name| (name, spec.get(name))).into_iter().filter(|(_, component)| component.is_set())
    {
        // A component that scales to zero still needs one pod to answer.
        let count = component.get("minReplicas").count()?.unwrap_or(1).max(1);
        let mut set = component.bare_spec(&owner, name, count)?;
        if let Some(server) = SERVERS.iter().map(|field| component.get(field)).find(Cursor::is_set) {
            add_server(document, &server, &mut set, workload)?;
        }
        set.add_labels("", &[("component", name), ("serving.kserve.io/inferenceservice", &owner.name)]);
        set.complete_containers();
        fill_default_resources(&mut set.pod.spec.containers[0]);

        let workers = workers_of(&component.get("workerSpec"), &mut set, &owner)?;
        workload.pod_sets.extend([set].into_iter().chain(workers));
    }
    Ok(())
}

/// Adds the server's container, laid over that of its runtime if the manifest has that.
fn add_server(
    document: &Document<'_>,
    server: &Cursor<'_>,
    set: &mut PodSet,
    workload: &mut Workload,
) -> Result<(), Invalid> {
    let mut container = Container {
        name: "kserve-container".into(),
        resources: server.get("resources").read()?,
        ..Container::default()
    };
    let name: Text = server.get("runtime").read()?;
    let spec = &mut set.pod.spec;

    if let Some(runtime) =
        ["ServingRuntime", "ClusterServingRuntime"].into_iter().find_map(|kind| document.sibling(&kind.into(), &name))
    {
        let PodSpec { mut containers, node_selector, tolerations, .. } = runtime.get("spec").read()?;
        if let Some(position) = containers.iter().position(|other| other.name == container.name) {
            let base = containers.remove(position).resources;
            container.resources.requests.fill_from(&base.requests);
            container.resources.limits.fill_from(&base.limits);
        }
        spec.containers.extend(containers);
        spec.node_selector.fill_from(&node_selector);
        spec.tolerations.extend(tolerations);
    } else {
        let format = server.value["modelFormat"]["name"].as_str();
        let runtime = match format.filter(|_| name.is_empty()) {
            Some(format) => format!("the ServingRuntime for the format {format}"),
            None if name.is_empty() => format!("the ServingRuntime for {}", server.path()),
            None => format!("the ServingRuntime {name}"),
        };
        let message =
            format!("{} is not in the manifest: it may add resources or selectors to the pods", quote_safely(runtime));
        workload.warnings.push(Warning::new(WarningKind::NotModelled, message));
    }
    spec.containers.insert(0, container);
    Ok(())
}

fn fill_default_resources(container: &mut Container) {
    let resources = &mut container.resources;
    for (name, default) in DEFAULT_RESOURCES {
        let limit = resources.limits.get(name).copied();
        let request = *resources.requests.or_insert(name, limit.map_or(default, |limit| limit.min(default)));
        resources.limits.or_insert(name, request.max(default));
    }
}

/// A predictor that spans nodes has a head and workers, each with the GPUs of one stage of the pipeline.
fn workers_of(worker_spec: &Cursor<'_>, head: &mut PodSet, owner: &Meta) -> Result<Option<PodSet>, Invalid> {
    if !worker_spec.is_set() {
        return Ok(None);
    }
    let stages = worker_spec.get("pipelineParallelSize").count()?.unwrap_or(2);
    let gpus = Quantity::from_units(worker_spec.get("tensorParallelSize").count()?.unwrap_or(1).into());
    let mut workers = worker_spec.bare_spec(owner, "worker", head.count.saturating_mul(stages.saturating_sub(1)))?;
    workers.complete_containers();
    for set in [head, &mut workers] {
        let limits = &mut set.pod.spec.containers[0].resources.limits;
        if !limits.keys().any(|name| names::is_extended(name)) {
            limits.insert(names::NVIDIA_GPU, gpus);
        }
    }
    Ok(Some(workers))
}

pub fn llm_inference_service(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    let spec = document.root().get("spec");
    let bases: Vec<_> = spec.value["baseRefs"].items().iter().filter_map(|base| base["name"].as_str()).collect();
    if !bases.is_empty() {
        let message = format!(
            "the LLMInferenceServiceConfig {} is not read: it may add to the pods",
            quote_safely(bases.join(", "))
        );
        workload.warnings.push(Warning::new(WarningKind::NotModelled, message));
    }

    let prefill = Some(("prefill", spec.get("prefill"))).filter(|(_, stage)| stage.is_set());
    for (name, stage) in [("decode", spec.clone())].into_iter().chain(prefill) {
        let replicas = stage.get("replicas").count()?.unwrap_or(1);
        let parallelism = |field: &str| stage.get("parallelism").get(field).count();
        let group_size = match parallelism("data")? {
            Some(ranks) => ranks / parallelism("dataLocal")?.unwrap_or(1).max(1),
            None => parallelism("pipeline")?.unwrap_or(1),
        };

        let mut sets = vec![stage.get("template").bare_spec(&owner, name, replicas)?];
        if stage.get("worker").is_set() {
            let count = replicas.saturating_mul(group_size.saturating_sub(1));
            sets.push(stage.get("worker").bare_spec(&owner, &format!("{name}-worker"), count)?);
        }
        sets.iter_mut().for_each(PodSet::complete_containers);
        workload.pod_sets.extend(sets);
    }
    Ok(())
}
