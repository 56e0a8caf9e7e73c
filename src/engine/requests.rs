//! From the wire to the model.

use std::borrow::Cow;

use landfall_core::decide::{self, AdmittedPod, Candidates, Change, PodQuery};
use landfall_core::index::{Slot, Snapshot};
use landfall_core::manifest::node_edits::{self, NodeEdit};
use landfall_core::manifest::{Invalid, Workload};
use landfall_core::model::{Binding, Key, names};
use landfall_core::visibility::PodVisibility;
use landfall_core::words::quote_safely;
use serde_json::{Value, json};

use super::{CallError, Engine};
use crate::proto::{self, workload::Source};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: u32 = 100_000;
const MAX_CHANGES: usize = 1000;
const MAX_EXPLAINED_NODES: usize = 1000;

pub fn limit(asked: u32) -> Result<usize, Invalid> {
    match asked {
        0 => Ok(DEFAULT_LIMIT),
        1..=MAX_LIMIT => Ok(asked as usize),
        _ => Err(Invalid::new("limit", format_args!("must be at most {MAX_LIMIT}"))),
    }
}

pub fn nodes(cluster: &Snapshot, names: &[String]) -> Result<Vec<Slot>, CallError> {
    if names.len() > MAX_EXPLAINED_NODES {
        return Err(Invalid::new("nodes", format_args!("must have at most {MAX_EXPLAINED_NODES} entries")).into());
    }
    let slot = |name: &String| {
        cluster.nodes.slot(name).ok_or_else(|| CallError::not_found(format!("there is no node {}", quote_safely(name))))
    };
    names.iter().map(slot).collect()
}

pub fn what_if_fork(
    cluster: &Snapshot,
    what_if: proto::WhatIf,
    visibility: &PodVisibility,
) -> Result<decide::WhatIf, CallError> {
    if what_if.changes.len() > MAX_CHANGES {
        return Err(Invalid::new("what_if.changes", format_args!("must have at most {MAX_CHANGES} entries")).into());
    }
    let mut what_if_fork = decide::WhatIf::new(cluster);
    for (at, wire) in what_if.changes.into_iter().enumerate() {
        let change = change(wire);
        if let Ok(Change::RemovePod(pod)) = &change {
            check_may_name(pod, visibility)?;
        }
        let applied = change.and_then(|change| what_if_fork.apply(change));
        applied.map_err(|error| Invalid::new(format_args!("what_if.changes[{at}]"), error))?;
    }
    Ok(what_if_fork)
}

/// Whether the call then succeeded would tell whether the pod exists.
fn check_may_name(pod: &Key, visibility: &PodVisibility) -> Result<(), CallError> {
    let refusal = || format!("naming a pod needs permission to list the pods of {}", quote_safely(&pod.namespace));
    match visibility.permission(pod) {
        Some(true) => Ok(()),
        Some(false) => Err(CallError::permission_denied(refusal())),
        None => Err(CallError::unavailable(format!("{}, which the API server could not check", refusal()))),
    }
}

fn change(wire: proto::ClusterChange) -> Result<Change, String> {
    use proto::cluster_change::Change as Wire;
    let edit = |node: String, edit| Change::Edit { node: node.into(), edit };
    Ok(match wire.change.ok_or("is empty")? {
        Wire::AddNodes(manifest) => {
            Change::AddNodes(node_edits::read_nodes(&manifest).map_err(|error| error.to_string())?)
        }
        Wire::CopyNode(it) => Change::CopyNode { node: it.node.into(), count: it.count.max(1) as usize },
        Wire::RemoveNode(node) => Change::RemoveNode(node.into()),
        Wire::Taint(it) => edit(it.node, NodeEdit::taint(&it.edit)?),
        Wire::Label(it) => edit(it.node, NodeEdit::label(&it.edit)?),
        Wire::Cordon(node) => edit(node, NodeEdit::Cordon(true)),
        Wire::Uncordon(node) => edit(node, NodeEdit::Cordon(false)),
        Wire::Drain(node) => Change::Drain(node.into()),
        Wire::RemovePod(pod) => {
            let (namespace, name) = pod.split_once('/').ok_or_else(|| format!("{pod:?} is not NAMESPACE/NAME"))?;
            Change::RemovePod(Key::new(namespace, name))
        }
    })
}

fn candidates(proto::Candidates { names, label_selector }: proto::Candidates) -> Result<Candidates, Invalid> {
    let selector = label_selector.parse().map_err(|error| Invalid::new("candidates.label_selector", error))?;
    Ok(Candidates { names, selector })
}

/// The parts that all placement requests have.
pub struct Parsed<'a> {
    engine: &'a Engine,
    cluster: Cow<'a, Snapshot>,
    workload: Workload,
    set: usize,
    candidates: Candidates,
}

impl<'a> Parsed<'a> {
    pub fn new(
        engine: &'a Engine,
        cluster: &'a Snapshot,
        workload: Option<proto::Workload>,
        candidates: Option<proto::Candidates>,
        what_if: Option<proto::WhatIf>,
    ) -> Result<Self, CallError> {
        let cluster = match what_if.filter(|it| !it.changes.is_empty()) {
            Some(what_if) => Cow::Owned(what_if_fork(cluster, what_if, &engine.visibility)?.cluster),
            None => Cow::Borrowed(cluster),
        };
        let proto::Workload { source, namespace, pod_set } = workload.unwrap_or_default();
        let workload = match source {
            Some(Source::Manifest(text)) => Workload::parse(&text, &namespace)?,
            Some(Source::Shape(shape)) => of_shape(shape, &namespace)?,
            Some(Source::PendingPod(name)) => of_pending_pod(&cluster, &namespace, &name, &engine.visibility)?,
            None => return Err(Invalid::new("workload", "needs a manifest, a shape or a pending_pod").into()),
        };
        let candidates = candidates.map_or_else(|| Ok(Candidates::default()), self::candidates)?;
        Ok(Self { engine, cluster, set: workload.choose(&pod_set)?, workload, candidates })
    }

    pub fn query(&self) -> PodQuery<'_> {
        let Self { engine: Engine { settings, visibility, .. }, cluster, workload, set, candidates } = self;
        PodQuery { cluster, settings, workload, set: &workload.pod_sets[*set], candidates, visibility }
    }

    /// Leaves the set without its pod, so no other question can follow.
    pub fn take_admitted(&mut self) -> Result<AdmittedPod<'_>, Invalid> {
        AdmittedPod::of_pod(std::mem::take(&mut self.workload.pod_sets[self.set].pod), self.query())
    }

    pub fn pod_set(&self) -> proto::PodSetInfo {
        let (sets, chosen) = (&self.workload.pod_sets, &self.workload.pod_sets[self.set]);
        let others = sets.iter().filter(|set| set.name != chosen.name).map(|set| set.name.to_string()).collect();
        proto::PodSetInfo { name: chosen.name.to_string(), count: chosen.count, others }
    }
}

/// Goes by way of a manifest, so that a shape gets the same defaults and checks.
fn of_shape(shape: proto::PodShape, namespace: &str) -> Result<Workload, Invalid> {
    fn present<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
        fields.into_iter().filter(|(_, value)| !value.is_null() && *value != "").collect()
    }
    let gpu = if shape.gpu_resource.is_empty() { names::NVIDIA_GPU } else { &shape.gpu_resource };
    let tolerations = shape.tolerations.iter().map(|it| {
        let texts = [("key", &it.key), ("operator", &it.operator), ("value", &it.value), ("effect", &it.effect)];
        present(
            texts
                .map(|(name, text)| (name, json!(text)))
                .into_iter()
                .chain([("tolerationSeconds", json!(it.toleration_seconds))]),
        )
    });
    let resources = json!({
        "requests": present([(names::CPU, json!(shape.cpu)), (names::MEMORY, json!(shape.memory))]),
        "limits": present([(gpu, json!((shape.gpus > 0).then_some(shape.gpus)))]),
    });
    let spec = json!({
        "containers": [{ "name": "main", "image": "unspecified", "resources": resources }],
        "nodeSelector": shape.node_selector,
        "tolerations": tolerations.collect::<Value>(),
    });
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "shape" }, "spec": spec });
    let mut workload = Workload::from_documents(vec![pod], namespace)?;
    workload.pod_sets[0].count = shape.replicas.max(1);
    Ok(workload)
}

fn of_pending_pod(
    cluster: &Snapshot,
    namespace: &str,
    name: &str,
    visibility: &PodVisibility,
) -> Result<Workload, CallError> {
    let key = Key::new(if namespace.is_empty() { names::DEFAULT_NAMESPACE } else { namespace }, name);
    check_may_name(&key, visibility)?;
    let pod = cluster
        .pod(&key)
        .ok_or_else(|| CallError::not_found(format!("there is no unfinished pod {}", quote_safely(&key))))?;
    match &pod.binding {
        Binding::Bound(node) => {
            Err(CallError::failed_precondition(quote_safely(format_args!("{key} is already scheduled, on {node}"))))
        }
        _ => Ok(Workload::of_pod_info(pod)),
    }
}
