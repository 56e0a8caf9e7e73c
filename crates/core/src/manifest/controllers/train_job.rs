//! Kubeflow's TrainJob: the JobSet of the runtime that it names, with the job's size and patches.

use super::document::{Cursor, Document};
use super::job_set::replicated_jobs;
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::{Pod, Text};

/// The name of the training container, and by convention of its replicated job.
const NODE: &str = "node";
const STEP: &str = "trainer.kubeflow.org/trainjob-ancestor-step";

pub fn read(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let (owner, spec) = (document.identity(workload)?, document.root().at("spec"));
    let runtime = runtime(document, &spec.at("runtimeRef"))?.at("spec");
    let mut sets = replicated_jobs(&runtime.at("template"), &owner, workload)?;
    let nodes = spec.at("trainer/numNodes").count()?.or(runtime.at("mlPolicy/numNodes").count()?).unwrap_or(1);
    let (mpi, resources) = (runtime.at("mlPolicy/mpi"), spec.at("trainer/resourcesPerNode"));
    let launcher_trains = mpi.at("runLauncherAsNode").value.is_true();
    for (set, job) in sets.iter_mut().zip(runtime.at("template/spec/replicatedJobs").items()?) {
        // Under MPI, it is the launcher that is marked as the trainer.
        let is_marked = *job.at("template/metadata/labels").entry(STEP).value == "trainer";
        let is_trainer = set.name == NODE || is_marked && !mpi.is_set();
        if is_trainer {
            set.count = if launcher_trains { nodes.saturating_sub(1).max(1) } else { nodes };
        }
        let trains = is_trainer || is_marked && launcher_trains;
        for container in set.pod.spec.containers.iter_mut().filter(|it| it.name == NODE) {
            if trains && resources.is_set() {
                container.resources = resources.read()?;
            }
            if let Some(image) = spec.at("trainer/image").read::<Option<Text>>()?.filter(|_| trains || is_marked) {
                container.image = image;
            }
        }
    }
    for (target, template) in patches(&spec)? {
        let set = sets.iter_mut().find(|set| *target.value == set.name.as_str());
        let set = set.ok_or_else(|| Invalid::new(target.path(), "names no replicated job of the runtime"))?;
        patch(set, &template)?;
    }
    spec.at("podSpecOverrides").disregard("Landfall reads runtimePatches and podTemplateOverrides", workload);
    workload.pod_sets.extend(sets);
    Ok(())
}

fn runtime<'a>(document: &Document<'a>, reference: &Cursor<'_>) -> Result<Cursor<'a>, Invalid> {
    let name: Text = reference.at("name").required()?.read()?;
    let kind = reference.at("kind").read::<Option<Text>>()?.unwrap_or_else(|| "ClusterTrainingRuntime".into());
    document.sibling(&kind, &name).ok_or_else(|| {
        let command = format!("kubectl get {} {name} -o yaml", kind.to_lowercase());
        let message =
            format!("the pods are defined by the {kind} {name:?}: add the output of `{command}` to the manifest");
        Invalid::new(reference.path(), message)
    })
}

/// Each part of a pod template that the job lays over the runtime's, after the name of the replicated job that it is for.
fn patches<'a>(spec: &Cursor<'a>) -> Result<Vec<(Cursor<'a>, Cursor<'a>)>, Invalid> {
    let mut patches = Vec::new();
    for entry in spec.at("podTemplateOverrides").items()? {
        patches.extend(entry.at("targetJobs").items()?.iter().map(|job| (job.at("name"), entry.clone())));
    }
    for entry in spec.at("runtimePatches").items()? {
        let jobs = entry.at("trainingRuntimeSpec/template/spec/replicatedJobs").items()?;
        patches.extend(jobs.iter().map(|job| (job.at("name"), job.at("template/spec/template"))));
    }
    Ok(patches)
}

/// A strategic merge of the fields that a TrainJob may patch and that placement reads.
fn patch(set: &mut PodSet, template: &Cursor<'_>) -> Result<(), Invalid> {
    let (Pod { metadata, spec, .. }, pod) = (template.read()?, &mut set.pod);
    metadata.labels.iter().for_each(|(key, value)| pod.metadata.labels.insert(key, value.clone()));
    metadata.annotations.iter().for_each(|(key, value)| pod.metadata.annotate(key, value.clone()));
    spec.node_selector.iter().for_each(|(key, value)| pod.spec.node_selector.insert(key, value.clone()));
    pod.spec.volumes.retain(|volume| spec.volumes.iter().all(|it| it.name != volume.name));
    pod.spec.volumes.extend(spec.volumes);
    pod.spec.scheduling_gates.retain(|gate| !spec.scheduling_gates.contains(gate));
    pod.spec.scheduling_gates.extend(spec.scheduling_gates);
    replace(&mut pod.spec.tolerations, spec.tolerations);
    let (own, new) = (&mut pod.spec.affinity, spec.affinity);
    replace(&mut own.node_affinity.required, new.node_affinity.required);
    replace(&mut own.node_affinity.preferred, new.node_affinity.preferred);
    for (own, new) in [(&mut own.pod_affinity, new.pod_affinity), (&mut own.pod_anti_affinity, new.pod_anti_affinity)] {
        replace(&mut own.required, new.required);
        replace(&mut own.preferred, new.preferred);
    }
    Ok(())
}

fn replace<T: Default + PartialEq>(own: &mut T, new: T) {
    if new != T::default() {
        *own = new;
    }
}
