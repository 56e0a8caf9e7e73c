//! Reduces a workload of the cluster to its [`Excerpt`], and reads an excerpt back as a manifest.

mod digest;

use itertools::Itertools;
use serde_json::{Map, Value, json};

pub use self::digest::template_digest;
use super::{Invalid, Workload};
use crate::model::{Catalog, Excerpt, Key, Kind, Object, names};

/// The fields that are dropped with all that is under them, since they have no bearing on whether a pod starts.
const DROPPED: [&str; 9] = [
    "env",
    "envFrom",
    "command",
    "args",
    "lifecycle",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
    "volumeMounts",
];

/// The fields whose text is kept, at any depth under them. Other text is blanked, since it can be a secret.
const KEPT_TEXT: &[&str] = &[
    "affinity",
    "apiGroup",
    "completionMode",
    "ephemeral",
    "image",
    "kind",
    "labels",
    "launcherCreationPolicy",
    "minResources",
    "name",
    "groupName",
    "nodeName",
    "nodeSelector",
    "numProcPerNode",
    "overhead",
    "persistentVolumeClaim",
    "podFailurePolicy",
    "podManagementPolicy",
    "ports",
    "preemptionPolicy",
    "priorityClass",
    "priorityClassName",
    "queue",
    "resizePolicy",
    "resourceClaims",
    "resources",
    "resourcesPerNode",
    "restartPolicy",
    "restartPolicyRules",
    "rolloutStrategy",
    "runtime",
    "runtimeClassName",
    "schedulerName",
    "schedulingGroup",
    "securityContext",
    "selector",
    "serviceAccount",
    "serviceAccountName",
    "startupPolicy",
    "strategy",
    "submissionMode",
    "tolerations",
    "topologySpreadConstraints",
    "updateStrategy",
    "volumeClaimPolicies",
    "volumeClaimTemplates",
    "workloadRef",
];

/// The annotations that are kept begin with one of these, or are one of these.
const KEPT_ANNOTATIONS: [&str; 9] = [
    "kueue.x-k8s.io/",
    "alpha.jobset.sigs.k8s.io/",
    "leaderworkerset.sigs.k8s.io/",
    "scheduling.volcano.sh/",
    "scheduling.k8s.io/",
    "kai.scheduler/",
    "nvidia.com/",
    "gpu-fraction",
    "gpu-memory",
];

/// The excerpt of an object of this kind. It is empty if the object has no pods in it, as an earlier release wrote it.
pub fn of(kind: Kind, mut object: Value) -> Excerpt {
    let Some(template_digest) = template_digest(kind, &object) else { return Excerpt::default() };
    let metadata = &object["metadata"];
    let mut document = json!({
        "apiVersion": object["apiVersion"].as_str().unwrap_or(kind.info().api_version),
        "kind": kind.info().name,
        "metadata": {
            "name": metadata["name"],
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
        },
    });
    document["spec"] = object["spec"].take();
    prune(&mut document["metadata"]);
    prune(&mut document["spec"]);
    Excerpt { document: document.to_string().into(), template_digest }
}

fn prune(value: &mut Value) {
    match value {
        Value::String(text) => text.clear(),
        Value::Array(items) => items.iter_mut().for_each(prune),
        Value::Object(fields) => prune_fields(fields),
        _ => {}
    }
}

fn prune_fields(fields: &mut Map<String, Value>) {
    fields.retain(|key, field| !DROPPED.contains(&key.as_str()) && !field.is_null());
    for (key, field) in fields.iter_mut().filter(|(key, _)| !KEPT_TEXT.contains(&key.as_str())) {
        match field {
            Value::Object(annotations) if key == "annotations" => {
                annotations.retain(|key, _| KEPT_ANNOTATIONS.iter().any(|start| key.starts_with(start)));
            }
            _ => prune(field),
        }
    }
    fields.retain(|_, field| field != "");
}

impl Excerpt {
    pub fn to_document(&self) -> Value {
        serde_json::from_str(&self.document).unwrap_or_default()
    }
}

impl Workload {
    /// The workload that the cluster holds as this object. `None` if the source kept no excerpt of it.
    pub fn of_stored(object: &Object, catalog: &Catalog) -> Option<Result<Self, Invalid>> {
        if let Object::Pod(pod) = object {
            return Some(Ok(Self::of_pod_info(pod)));
        }
        let namespace = object.key().namespace;
        let document = match object {
            Object::KueueWorkload(_) | Object::DaemonSet(_) => json!(object),
            _ => object.excerpt().filter(|excerpt| !excerpt.is_empty())?.to_document(),
        };
        let runtime = runtime_of(&document, &namespace, catalog);
        let workload = Self::from_documents([document].into_iter().chain(runtime).collect(), &namespace);
        // The API server has taken the object, so what would be a warning about a manifest is no news.
        Some(workload.map(|workload| Self { is_excerpt: true, warnings: Vec::new(), ..workload }))
    }
}

/// The cluster's training runtimes that the documents name and do not hold.
pub(super) fn missing_runtimes(documents: &[Value], namespace: &str, catalog: &Catalog) -> Vec<Value> {
    let identity = |document: &Value| (document["kind"].to_string(), document["metadata"]["name"].to_string());
    let jobs = documents.iter().filter(|document| document["kind"] == "TrainJob");
    let namespace_of = |job: &Value| {
        job["metadata"]["namespace"]
            .as_str()
            .unwrap_or(if namespace.is_empty() { names::DEFAULT_NAMESPACE } else { namespace })
            .to_owned()
    };
    let distinct = jobs.unique_by(|job| job["spec"]["runtimeRef"].to_string());
    let runtimes = distinct.filter_map(|job| runtime_of(job, &namespace_of(job), catalog));
    runtimes.filter(|runtime| !documents.iter().map(identity).contains(&identity(runtime))).collect()
}

/// The training runtime that holds a TrainJob's templates.
fn runtime_of(document: &Value, namespace: &str, catalog: &Catalog) -> Option<Value> {
    let reference = &document["spec"]["runtimeRef"];
    let name = reference["name"].as_str()?;
    let runtime = if reference["kind"] == "TrainingRuntime" {
        catalog.object(Kind::TrainingRuntime, &Key::new(namespace, name))
    } else {
        catalog.object(Kind::ClusterTrainingRuntime, &Key::new("", name))
    };
    Some(runtime?.excerpt()?.to_document())
}
