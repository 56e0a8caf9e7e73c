//! Reads a request's workload, in any of its forms: a manifest, a shape, or the name of a Pending pod or a workload.

use landfall_core::budget::Budget;
use landfall_core::index::Snapshot;
use landfall_core::manifest::{Context, Invalid, Workload};
use landfall_core::model::{Binding, Coverage, Key, Kind, names};
use landfall_core::words::quote_safely;
use serde_json::{Map, Value, json};

use super::check_may_name;
use crate::engine::{CallError, Engine, PodVisibility};
use crate::proto::{self, workload::Source};

pub fn read(
    source: Option<Source>,
    namespace: &str,
    cluster: &Snapshot,
    engine: &Engine,
    budget: &Budget,
) -> Result<Workload, CallError> {
    let visibility = &engine.visibility;
    let context = Context { namespace, custom_kinds: &engine.settings.workload_kinds, catalog: Some(&cluster.catalog) };
    match source {
        Some(Source::Manifest(text)) => {
            Workload::parse_in(&text, context, budget).map_err(|invalid| CallError::of_reader(invalid, budget))
        }
        Some(Source::Shape(shape)) => Ok(of_shape(&shape, namespace)?),
        Some(Source::PendingPod(name)) => of_pending_pod(cluster, namespace, &name, visibility),
        Some(Source::Object(name)) => of_object(cluster, namespace, &name, visibility),
        None => Err(Invalid::new("workload", "needs a manifest, a shape, a pending_pod or an object").into()),
    }
}

/// Goes by way of a manifest, so that a shape gets the same defaults and checks.
fn of_shape(shape: &proto::PodShape, namespace: &str) -> Result<Workload, Invalid> {
    let mut limits = Map::new();
    if shape.gpus > 0 {
        let resource = if shape.gpu_resource.is_empty() { names::NVIDIA_GPU } else { &shape.gpu_resource };
        limits.insert(resource.into(), shape.gpus.into());
    }
    let requests = without_empty([(names::CPU, &shape.cpu), (names::MEMORY, &shape.memory)]);
    let spec = json!({
        "containers": [{ "name": "main", "image": "unspecified", "resources": { "requests": requests, "limits": limits } }],
        "nodeSelector": shape.node_selector,
        "tolerations": shape.tolerations.iter().map(toleration).collect::<Value>(),
    });
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "shape" }, "spec": spec });

    let mut workload = Workload::from_documents(vec![pod], namespace)?;
    workload.pod_sets[0].count = shape.replicas.max(1);
    Ok(workload)
}

fn toleration(toleration: &proto::Toleration) -> Value {
    let proto::Toleration { key, operator, value, effect, toleration_seconds } = toleration;
    let mut fields = without_empty([("key", key), ("operator", operator), ("value", value), ("effect", effect)]);
    if let Some(seconds) = toleration_seconds {
        fields.insert("tolerationSeconds".into(), json!(seconds));
    }
    fields.into()
}

/// A JSON object of the fields that are set. On the wire, an unset string is an empty one.
fn without_empty<const N: usize>(fields: [(&str, &String); N]) -> Map<String, Value> {
    let set = fields.into_iter().filter(|(_, text)| !text.is_empty());
    set.map(|(name, text)| (name.into(), json!(text))).collect()
}

fn of_pending_pod(
    cluster: &Snapshot,
    namespace: &str,
    name: &str,
    visibility: &PodVisibility,
) -> Result<Workload, CallError> {
    let key = key_in(namespace, name);
    check_may_name(&key, visibility)?;
    let Some(pod) = cluster.pod(&key) else {
        return Err(CallError::not_found(format!("there is no unfinished pod {}", quote_safely(&key))));
    };
    if let Binding::Bound(node) = &pod.binding {
        return Err(CallError::failed_precondition(quote_safely(format_args!(
            "{key} is already scheduled, on {node}"
        ))));
    }
    Ok(Workload::of_pod_info(pod))
}

fn key_in(namespace: &str, name: &str) -> Key {
    Key::new(if namespace.is_empty() { names::DEFAULT_NAMESPACE } else { namespace }, name)
}

/// `reference` is `KIND/NAME`.
fn of_object(
    cluster: &Snapshot,
    namespace: &str,
    reference: &str,
    visibility: &PodVisibility,
) -> Result<Workload, CallError> {
    let parsed = reference.split_once('/').and_then(|(kind, name)| Some((Kind::of_workload_named(kind)?, name)));
    let Some((kind, name)) = parsed else {
        let message =
            format_args!("{reference:?} is not KIND/NAME with a kind that Landfall keeps, as deployment/chat is");
        return Err(Invalid::new("workload.object", message).into());
    };
    let key = key_in(namespace, name);
    check_may_name(&key, visibility)?;

    let described = quote_safely(format_args!("{} {key}", kind.info().name));
    let Some(object) = cluster.catalog.object(kind, &key) else {
        return Err(match cluster.catalog.coverage(kind) {
            Coverage::Supplied => CallError::not_found(format!("there is no {described}")),
            _ => CallError::not_found(format!(
                "there is no {described} in the source, which has no {}",
                kind.info().resource()
            )),
        });
    };
    match Workload::of_stored(object, &cluster.catalog) {
        Some(workload) => Ok(workload?),
        None => Err(CallError::failed_precondition(format!(
            "the source has no template of {described}: ask about its owner, or take a new snapshot"
        ))),
    }
}
