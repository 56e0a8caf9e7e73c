//! Kubeflow's TrainJob: the JobSet of the runtime that it names, with the job's size and patches.

use foldhash::HashSet;

use super::document::{Cursor, Document};
use super::job_set::{complete_jobs, replicated_jobs};
use crate::manifest::expansion::size_of_tree;
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::{Affinity, Pod, PodAffinity, Resources, Text};

/// The name of the training container, and by convention of its replicated job.
const NODE: &str = "node";
/// The label by which a runtime marks one of its replicated jobs as the trainer.
const ANCESTOR_STEP: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The port that the torch, JAX and XGBoost plugins give the trainer.
const TRAINER_PORT: i32 = 29500;
/// Merging a patch takes time in proportion to all that came before it, so their number is bounded.
const MAX_PATCHES: usize = 64;

pub fn read(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    let spec = document.root().get("spec");
    let runtime = find_runtime(document, &spec.get("runtimeRef"))?;
    let runtime_spec = runtime.get("spec");

    // Any number of jobs can name one runtime. Each goes through it once, and once more for each of its patches.
    let patches = patches(&spec)?;
    document.expansion().charge(size_of_tree(runtime.value).saturating_mul(1 + patches.len()))?;

    let mut sets = replicated_jobs(&runtime_spec.get("template"), &owner, workload)?;
    apply_trainer(&spec.get("trainer"), &runtime_spec, &mut sets)?;
    for Patch { job_name, template } in patches {
        let Some(set) = sets.iter_mut().find(|set| *job_name.value == set.name.as_str()) else {
            return Err(Invalid::new(job_name.path(), "names no replicated job of the runtime"));
        };
        merge_pod(&mut set.pod, template.read()?);
    }

    spec.get("podSpecOverrides").warn_if_set("Landfall reads runtimePatches and podTemplateOverrides", workload);
    complete_jobs(&runtime_spec.get("template"), sets, &owner, document, workload)
}

/// The runtime is among the documents: it is the manifest's own, or has been added from the cluster.
fn find_runtime<'a>(document: &Document<'a>, reference: &Cursor<'_>) -> Result<Cursor<'a>, Invalid> {
    let name: Text = reference.get("name").required()?.read()?;
    let kind = reference.get("kind").read::<Option<Text>>()?.unwrap_or_else(|| "ClusterTrainingRuntime".into());
    document.sibling(&kind, &name).ok_or_else(|| {
        let command = format!("kubectl get {} {name} -o yaml", kind.to_lowercase());
        let message =
            format!("the pods are defined by the {kind} {name:?}: add the output of `{command}` to the manifest");
        Invalid::new(reference.path(), message)
    })
}

/// Applies the job's `spec.trainer` to the runtime's pod sets: the number of nodes, their resources and their image.
fn apply_trainer(trainer: &Cursor<'_>, runtime_spec: &Cursor<'_>, sets: &mut [PodSet]) -> Result<(), Invalid> {
    let own_node_count = trainer.get("numNodes").count()?;
    let default_node_count = runtime_spec.get("mlPolicy/numNodes").count()?;
    let node_count = own_node_count.or(default_node_count).unwrap_or(1);
    let resources = trainer.get("resourcesPerNode");
    let image: Option<Text> = trainer.get("image").read()?;
    let mpi = runtime_spec.get("mlPolicy/mpi");
    let launcher_is_node = mpi.get("runLauncherAsNode").value.is_true();

    for (set, job) in sets.iter_mut().zip(runtime_spec.get("template/spec/replicatedJobs").items()?) {
        // Under MPI, the job that is marked as the trainer is the launcher, and the nodes are another job.
        let is_marked = *job.get("template/metadata/labels").entry(ANCESTOR_STEP).value == "trainer";
        let is_nodes = set.name == NODE || (is_marked && !mpi.is_set());
        // The resources go to the job that is marked, and to the nodes too only if the launcher is one of them.
        let runs_training = is_marked || is_nodes && (launcher_is_node || !mpi.is_set());

        if is_nodes {
            set.count = if launcher_is_node { node_count.saturating_sub(1).max(1) } else { node_count };
        }
        if is_nodes
            && ["torch", "jax", "xgboost"].iter().any(|plugin| runtime_spec.get("mlPolicy").get(plugin).is_set())
        {
            set.add_port(TRAINER_PORT);
        }
        for container in set.pod.spec.containers.iter_mut().filter(|container| container.name == NODE) {
            if runs_training && resources.is_set() {
                let Resources { mut requests, mut limits, claims } = resources.read()?;
                requests.fill_from(&container.resources.requests);
                limits.fill_from(&container.resources.limits);
                container.resources.requests = requests;
                container.resources.limits = limits;
                replace_if_set(&mut container.resources.claims, claims);
            }
            if let Some(image) = &image
                && (is_nodes || is_marked)
            {
                container.image = image.clone();
            }
        }
    }
    Ok(())
}

/// A part of a pod template that the TrainJob lays over the runtime's.
struct Patch<'a> {
    /// The name of the replicated job that the patch is for.
    job_name: Cursor<'a>,
    template: Cursor<'a>,
}

/// The patches of `podTemplateOverrides`, and then those of `runtimePatches`.
fn patches<'a>(spec: &Cursor<'a>) -> Result<Vec<Patch<'a>>, Invalid> {
    let mut patches = Vec::new();
    let mut add = |job: &Cursor<'a>, template: Cursor<'a>| {
        if patches.len() == MAX_PATCHES {
            return Err(Invalid::new(job.path(), format_args!("is over the limit of {MAX_PATCHES} patches")));
        }
        patches.push(Patch { job_name: job.get("name"), template });
        Ok(())
    };

    for entry in spec.get("podTemplateOverrides").items()? {
        for job in entry.get("targetJobs").items()? {
            add(&job, entry.clone())?;
        }
    }
    for entry in spec.get("runtimePatches").items()? {
        for job in entry.get("trainingRuntimeSpec/template/spec/replicatedJobs").items()? {
            add(&job, job.get("template/spec/template"))?;
        }
    }
    Ok(patches)
}

/// A strategic merge of the fields that a TrainJob may patch and that placement reads.
fn merge_pod(pod: &mut Pod, patch: Pod) {
    let Pod { metadata, spec, .. } = patch;
    let spec = spec.into_owned();

    // Maps are merged by key.
    pod.metadata.labels.extend(metadata.labels.iter().map(|(key, value)| (key.clone(), value.clone())));
    pod.spec.node_selector.extend(spec.node_selector.iter().map(|(key, value)| (key.clone(), value.clone())));
    pod.metadata.annotations.merge(&metadata.annotations);

    // These lists are merged by name, and any other list is replaced whole.
    merge_by_name(&mut pod.spec.volumes, spec.volumes, |volume| &volume.name);
    merge_by_name(&mut pod.spec.scheduling_gates, spec.scheduling_gates, |gate| &gate.name);
    replace_if_set(&mut pod.spec.tolerations, spec.tolerations);
    merge_affinity(&mut pod.spec.affinity, spec.affinity);
}

fn merge_affinity(affinity: &mut Affinity, patch: Affinity) {
    replace_if_set(&mut affinity.node_affinity.required, patch.node_affinity.required);
    replace_if_set(&mut affinity.node_affinity.preferred, patch.node_affinity.preferred);
    merge_pod_affinity(&mut affinity.pod_affinity, patch.pod_affinity);
    merge_pod_affinity(&mut affinity.pod_anti_affinity, patch.pod_anti_affinity);
}

fn merge_pod_affinity(affinity: &mut PodAffinity, patch: PodAffinity) {
    replace_if_set(&mut affinity.required, patch.required);
    replace_if_set(&mut affinity.preferred, patch.preferred);
}

fn merge_by_name<T>(list: &mut Vec<T>, patch: Vec<T>, name_of: fn(&T) -> &Text) {
    let patched_names: HashSet<&Text> = patch.iter().map(name_of).collect();
    list.retain(|entry| !patched_names.contains(name_of(entry)));
    list.extend(patch);
}

fn replace_if_set<T: Default + PartialEq>(field: &mut T, patch: T) {
    if patch != T::default() {
        *field = patch;
    }
}
