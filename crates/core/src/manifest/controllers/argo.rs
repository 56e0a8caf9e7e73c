//! Argo's Workflow. Its steps come and go, so the largest has to start, and the other GPU steps are tried beside it.

use std::cmp::Reverse;

use itertools::Itertools;

use super::document::{Cursor, Document};
use crate::manifest::{Invalid, PodSet, Workload, defaults};
use crate::model::{Accelerators, Container, Meta, PodSpec, Text, Warning, WarningKind, names};
use crate::words::quote_safely;

pub fn workflow(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    read(document, &document.root().get("spec"), workload)
}

pub fn cron_workflow(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    read(document, &document.root().get("spec/workflowSpec"), workload)
}

fn read(document: &Document<'_>, spec: &Cursor<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    let referenced = referenced_spec(document, &spec.get("workflowTemplateRef"))?;
    let templates = referenced.as_ref().unwrap_or(spec).get("templates").required()?.items()?;
    let shared: Vec<PodSpec> = [spec].into_iter().chain(&referenced).map(Cursor::read).try_collect()?;
    for holder in templates.iter().chain([spec]) {
        holder.get("podSpecPatch").warn_if_set("the pods are judged without it", workload);
        holder.get("resource/manifest").warn_if_set("ask about that manifest by itself", workload);
    }

    let has_pod = |template: &&Cursor<'_>| {
        ["container", "script", "containerSet"].iter().any(|field| template.get(field).is_set())
    };
    // A workflow with no such step still runs pods of Argo's own, which ask for nothing.
    let steps = if templates.iter().any(|template| has_pod(&template)) {
        templates.iter().filter(has_pod).collect()
    } else {
        vec![&templates[0]]
    };
    let mut sets: Vec<_> = steps.into_iter().map(|template| step_pod(template, &shared, &owner)).try_collect()?;

    let gpus_of = |set: &PodSet| {
        Accelerators::default().count(&set.pod.spec.requests()) + set.pod.spec.resource_claims.len() as i64
    };
    sets.sort_by_cached_key(|set| {
        Reverse((gpus_of(set), [names::CPU, names::MEMORY].map(|name| set.pod.spec.requests().of(name))))
    });
    if sets.len() > 1 {
        let message = format!(
            "of the workflow's {} steps, only one pod of the largest, {}, has to start",
            sets.len(),
            quote_safely(&sets[0].name)
        );
        workload.warnings.push(Warning::new(WarningKind::NotModelled, message));
    }
    let other_gpu_steps =
        sets.split_off(1).into_iter().filter(|set| gpus_of(set) > 0).map(|set| PodSet { min_count: Some(0), ..set });
    workload.pod_sets.extend(sets.into_iter().chain(other_gpu_steps));
    Ok(())
}

fn referenced_spec<'a>(document: &Document<'a>, reference: &Cursor<'_>) -> Result<Option<Cursor<'a>>, Invalid> {
    let Some(name) = reference.get("name").read::<Option<Text>>()? else { return Ok(None) };
    let kind =
        if reference.get("clusterScope").value.is_true() { "ClusterWorkflowTemplate" } else { "WorkflowTemplate" };
    let template = document.sibling(&kind.into(), &name).ok_or_else(|| {
        Invalid::new(
            reference.path(),
            format_args!("the pods are defined by the {kind} {name:?}: add it to the manifest"),
        )
    })?;
    Ok(Some(template.get("spec")))
}

/// `shared` are the workflow's own settings for its pods. A step's take their place.
fn step_pod(template: &Cursor<'_>, shared: &[PodSpec], owner: &Meta) -> Result<PodSet, Invalid> {
    let mut set = template.bare_spec(owner, template.value["name"].as_str().unwrap_or("step"), 1)?;
    let pod = &mut set.pod.spec;
    // In a workflow this orders workflows, and is not the pod's.
    pod.priority = None;
    for field in ["container", "script"] {
        pod.containers.extend(template.get(field).read::<Option<Container>>()?);
    }
    for field in ["containerSet/containers", "sidecars"] {
        pod.containers.extend(template.get(field).read::<Vec<Container>>()?);
    }
    for workflow in shared {
        inherit(&mut pod.node_selector, &workflow.node_selector);
        inherit(&mut pod.affinity, &workflow.affinity);
        inherit(&mut pod.tolerations, &workflow.tolerations);
        inherit(&mut pod.scheduler_name, &workflow.scheduler_name);
        inherit(&mut pod.resource_claims, &workflow.resource_claims);
    }
    set.complete_containers();
    defaults::pod_template(&mut set.pod.spec);
    Ok(set)
}

fn inherit<T: Clone + Default + PartialEq>(own: &mut T, of_workflow: &T) {
    if *own == T::default() {
        own.clone_from(of_workflow);
    }
}
