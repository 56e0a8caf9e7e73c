//! Builders for nodes, pods and other Kubernetes objects, and for the files and requests that carry them.

use std::fmt;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::{Workload, workload::Source};

pub const GPU: &str = "nvidia.com/gpu";

/// A Kubernetes object under construction. It displays as its JSON.
#[derive(Clone, Debug)]
pub struct Object(pub Value);

pub fn object(api_version: &str, kind: &str, name: &str) -> Object {
    Object(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}))
}

/// Builds a node with 64 cores, 256Gi of memory and no GPUs.
pub fn node(name: &str) -> Object {
    let node = object("v1", "Node", name).label("kubernetes.io/hostname", name);
    node.resource("cpu", "64").resource("memory", "256Gi").resource("pods", "110")
}

/// Builds a pod of one container that requests nothing.
pub fn pod(name: &str) -> Object {
    object("v1", "Pod", name).namespace("default").spec(json!({"containers": [{"name": "main", "image": "app:1"}]}))
}

impl Object {
    /// Applies a JSON merge patch: maps merge, lists are replaced, and null removes.
    pub fn with(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0, &patch);
        self
    }

    pub fn spec(self, patch: Value) -> Self {
        self.with(json!({"spec": patch}))
    }

    /// Patches a pod's first container.
    pub fn container(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0["spec"]["containers"][0], &patch);
        self
    }

    pub fn namespace(self, namespace: &str) -> Self {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// Sets how much of a resource a node offers, or a pod requests.
    pub fn resource(self, name: &str, quantity: &str) -> Self {
        let amount = json!({name: quantity});
        match self.0["kind"].as_str() {
            Some("Node") => self.with(json!({"status": {"capacity": amount, "allocatable": amount}})),
            _ => self.container(json!({"resources": {"requests": amount, "limits": amount}})),
        }
    }

    pub fn gpus(self, count: u32) -> Self {
        self.resource(GPU, &count.to_string())
    }

    /// Gives a node this one taint.
    pub fn taint(self, key: &str, value: &str, effect: &str) -> Self {
        self.spec(json!({"taints": [{"key": key, "value": value, "effect": effect}]}))
    }

    pub fn host_port(self, port: u16) -> Self {
        self.container(json!({"ports": [{"containerPort": port, "hostPort": port}]}))
    }

    /// Gives a pod a required `podAffinity` or `podAntiAffinity` toward the pods of an app.
    pub fn requiring(self, affinity: &str, app: &str, topology_key: &str) -> Self {
        let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology_key});
        self.spec(json!({"affinity": {affinity: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}))
    }

    /// Binds a pod to the node, and marks it as running.
    pub fn on(self, node: &str) -> Self {
        self.with(json!({"spec": {"nodeName": node}, "status": {"phase": "Running"}}))
    }

    /// Returns a pod's labels and spec, in the form of a controller's pod template.
    pub fn template(&self) -> Value {
        json!({"metadata": {"labels": self.0["metadata"]["labels"]}, "spec": self.0["spec"]})
    }
}

impl fmt::Display for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Returns the text of a cluster file, as kubectl writes it.
pub fn list(objects: &[Object]) -> String {
    format!(r#"{{"apiVersion":"v1","items":[{}],"kind":"List"}}"#, objects.iter().join(",\n"))
}

/// Returns the text of a manifest with one document for each object.
pub fn documents(objects: &[Object]) -> String {
    objects.iter().join("\n---\n")
}

/// Makes a request's `workload` field from an object or from text.
pub fn manifest(text: impl ToString) -> Option<Workload> {
    Some(Workload { source: Some(Source::Manifest(text.to_string())), ..Workload::default() })
}

/// Makes any message of the API from its JSON form.
#[track_caller]
pub fn message<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}
