//! Builds the objects that gates read, and calls Forecast.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Object, Server, manifest, object};
use crate::proto::hold::Cause;
use crate::proto::{FixStepKind, ForecastRequest, ForecastResponse, Outcome, WorkloadForecast};

pub fn namespace(name: &str) -> Object {
    object("v1", "Namespace", name)
}

pub fn priority_class(name: &str, value: i32) -> Object {
    object("scheduling.k8s.io/v1", "PriorityClass", name).with(json!({"value": value}))
}

/// Builds a quota of the namespace `default` that its controller has not counted yet.
pub fn quota(name: &str, hard: Value) -> Object {
    object("v1", "ResourceQuota", name).namespace("default").spec(json!({"hard": hard}))
}

/// Builds a Deployment or a StatefulSet of the pod. It takes the pod's name, which is also the label `app`.
pub fn replicated(kind: &str, replicas: u32, pod: &Object) -> Object {
    let name = pod.0["metadata"]["name"].as_str().unwrap();
    let template = pod.clone().label("app", name).template();
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", kind, name).namespace("default").spec(spec)
}

impl Object {
    pub fn owned_by(self, owner: &Object) -> Self {
        let Object(owner) = owner;
        let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "controller": true});
        self.with(json!({"metadata": {"ownerReferences": [reference]}}))
    }

    pub fn annotated(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    pub fn named(self, name: &str) -> Self {
        self.with(json!({"metadata": {"name": name}}))
    }
}

impl Server {
    pub async fn forecast_all(&self, text: impl ToString) -> ForecastResponse {
        let request = ForecastRequest { workload: manifest(text), ..Default::default() };
        self.placement().forecast(request).await.unwrap().into_inner()
    }

    /// For a manifest of one workload.
    pub async fn forecast(&self, text: impl ToString) -> WorkloadForecast {
        self.forecast_all(text).await.workloads.into_iter().exactly_one().unwrap()
    }
}

impl WorkloadForecast {
    /// The outcome, with how many pods are created and how many get a node.
    pub fn counts(&self) -> (Outcome, u32, u32) {
        (self.outcome(), self.created_pods, self.started_pods)
    }

    /// The outcome, and the cause that decides it.
    pub fn held_by(&self) -> (Outcome, Cause) {
        (self.outcome(), self.holds.first().map_or(Cause::Unspecified, |hold| hold.cause()))
    }

    pub fn fix_kinds(&self) -> Vec<Vec<FixStepKind>> {
        self.fixes.iter().map(|fix| fix.steps.iter().map(|step| step.kind()).collect()).collect()
    }
}
