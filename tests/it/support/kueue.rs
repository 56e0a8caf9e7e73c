//! Builds Kueue's objects. Each ClusterQueue has a LocalQueue of its name in the namespace `default`.

use serde_json::{Value, json};

use super::{GPU, Object, job_of, object, pod};

pub const KUEUE: &str = "kueue.x-k8s.io/v1beta2";

/// Builds a flavor of the nodes that have its name as the label `model`.
pub fn flavor(name: &str) -> Object {
    object(KUEUE, "ResourceFlavor", name).spec(json!({"nodeLabels": {"model": name}}))
}

/// Builds a ClusterQueue with this many GPUs of each flavor, and its LocalQueue.
pub fn queue(name: &str, gpus: &[(&str, u32)], spec: Value) -> [Object; 2] {
    let flavors: Vec<_> = gpus
        .iter()
        .map(|(flavor, count)| json!({"name": flavor, "resources": [{"name": GPU, "nominalQuota": count}]}))
        .collect();
    let groups = json!([{"coveredResources": [GPU], "flavors": flavors}]);
    let cluster_queue =
        object(KUEUE, "ClusterQueue", name).spec(json!({"namespaceSelector": {}, "resourceGroups": groups}));
    [
        cluster_queue.spec(spec),
        object(KUEUE, "LocalQueue", name).namespace("default").spec(json!({"clusterQueue": name})),
    ]
}

/// Builds a Workload that waits, of pods with one GPU each.
pub fn waiting_workload(name: &str, queue: &str, pods: u32) -> Object {
    let set = json!({"name": "main", "count": pods, "template": pod(name).gpus(1).template()});
    let workload =
        object(KUEUE, "Workload", name).namespace("default").spec(json!({"queueName": queue, "podSets": [set]}));
    workload.with(json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}}))
}

pub fn admitted_workload(name: &str, queue: &str, flavor: &str, pods: u32) -> Object {
    let assignment = json!({"name": "main", "count": pods, "flavors": {GPU: flavor}, "resourceUsage": {GPU: pods}});
    let conditions = ["QuotaReserved", "Admitted"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": "2040-01-01T00:00:00Z"}));
    let admission = json!({"clusterQueue": queue, "podSetAssignments": [assignment]});
    waiting_workload(name, queue, pods).with(json!({"status": {"admission": admission, "conditions": conditions}}))
}

/// Builds a Job for the queue, of pods with one GPU each.
pub fn queued_job(queue: &str, pods: u32) -> Object {
    job_of(pods, &pod("train").gpus(1)).queued_in(queue).spec(json!({"suspend": true}))
}

impl Object {
    pub fn queued_in(self, queue: &str) -> Self {
        self.label("kueue.x-k8s.io/queue-name", queue)
    }
}
