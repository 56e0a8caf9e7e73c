//! Manifests that are within the API server's limits and can be made as costly as one likes. Each takes its size, and
//! suits the load test's fleet. The tests of the server use this file too.

#![allow(dead_code, reason = "each test binary uses a part")]

use serde_json::{Value, json};

const HOST: &str = "kubernetes.io/hostname";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// A way to make a pod costly, by name.
pub type CostlyPod = (&'static str, fn(usize) -> Value);

pub const COSTLY_PODS: [CostlyPod; 14] = [
    ("equal anti-affinity terms", equal_anti_affinity),
    ("different anti-affinity terms", |size| pod_affinity("podAntiAffinity", REQUIRED, repeat(size, broad_term))),
    ("affinity terms", |size| pod_affinity("podAffinity", REQUIRED, repeat(size, unmet_term))),
    ("preferred terms", preferred_terms),
    ("namespaces and values", namespaces_and_values),
    ("spread constraints", spread_constraints),
    ("node selector", node_selector),
    ("node affinity terms", |size| {
        node_affinity(repeat(size, |index| node_term(HOST, "In", numbered("no", index..index + 1))))
    }),
    ("node affinity values", |size| node_affinity(vec![node_term(HOST, "In", numbered("no", 0..size))])),
    ("preferred node affinity", preferred_node_affinity),
    ("tolerations", |size| pod(json!({"tolerations": repeat(size, |index| json!({"key": format!("key-{index}")}))}))),
    ("host ports", host_ports),
    ("inline disks", inline_disks),
    ("containers", containers),
];

fn repeat(count: usize, item: impl Fn(usize) -> Value) -> Vec<Value> {
    (0..count).map(item).collect()
}

fn numbered(prefix: &str, numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{prefix}-{number}")).collect()
}

fn labels(count: usize) -> Value {
    numbered("k", 0..count).into_iter().map(|key| (key, "v")).collect()
}

/// A pod with these fields in its spec, and with one container unless they say otherwise.
pub fn pod(mut spec: Value) -> Value {
    if spec["containers"].is_null() {
        spec["containers"] = json!([{"name": "main", "image": "app:1"}]);
    }
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "costly", "labels": {"app": "costly"}}, "spec": spec})
}

fn pod_affinity(field: &str, list: &str, terms: Vec<Value>) -> Value {
    pod(json!({"affinity": {field: {list: terms}}}))
}

/// Every term matches every pod of the cluster.
pub fn equal_anti_affinity(size: usize) -> Value {
    let term = json!({"labelSelector": {}, "namespaceSelector": {}, "topologyKey": HOST});
    pod_affinity("podAntiAffinity", REQUIRED, vec![term; size])
}

/// A term that matches every pod, and that no other term equals.
fn broad_term(index: usize) -> Value {
    let selector = json!({"matchExpressions": [{"key": format!("k{index}"), "operator": "DoesNotExist"}]});
    json!({"labelSelector": selector, "namespaceSelector": {}, "topologyKey": HOST})
}

fn unmet_term(index: usize) -> Value {
    json!({"labelSelector": {"matchLabels": {format!("k{index}"): "v"}}, "topologyKey": HOST})
}

fn preferred_terms(size: usize) -> Value {
    pod_affinity(
        "podAffinity",
        PREFERRED,
        repeat(size, |index| json!({"weight": 1, "podAffinityTerm": broad_term(index)})),
    )
}

fn namespaces_and_values(size: usize) -> Value {
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": numbered("no", 0..size)}]});
    let term = json!({"labelSelector": selector, "namespaces": numbered("team", 0..size), "topologyKey": HOST});
    pod_affinity("podAntiAffinity", REQUIRED, vec![term])
}

fn spread_constraints(size: usize) -> Value {
    let constraint = |index: usize| {
        json!({
            "maxSkew": 1,
            "topologyKey": format!("k{index}"),
            "whenUnsatisfiable": if index.is_multiple_of(2) { "DoNotSchedule" } else { "ScheduleAnyway" },
            "labelSelector": broad_term(index)["labelSelector"],
        })
    };
    pod(json!({"topologySpreadConstraints": repeat(size, constraint)}))
}

pub fn node_selector(size: usize) -> Value {
    pod(json!({"nodeSelector": labels(size)}))
}

fn node_term(key: &str, operator: &str, values: Vec<String>) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
}

fn node_affinity(terms: Vec<Value>) -> Value {
    pod(json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}))
}

fn preferred_node_affinity(size: usize) -> Value {
    let preference = |index| json!({"weight": 1 + index % 100, "preference": node_term(HOST, "In", vec![format!("node-{index:05}")])});
    pod(json!({"affinity": {"nodeAffinity": {PREFERRED: repeat(size, preference)}}}))
}

fn host_ports(size: usize) -> Value {
    let ports = repeat(size, |index| json!({"containerPort": 1000 + index, "hostPort": 1000 + index}));
    pod(json!({"containers": [{"name": "main", "image": "app:1", "ports": ports}]}))
}

fn inline_disks(size: usize) -> Value {
    let disk = |index| json!({"name": format!("v{index}"), "gcePersistentDisk": {"pdName": format!("d{index}")}});
    pod(json!({"volumes": repeat(size, disk)}))
}

/// Together the containers ask for more than any node has, so Explain looks for smaller requests.
fn containers(size: usize) -> Value {
    let resources = json!({"requests": {"cpu": "10", "memory": "1Gi"}});
    let container = |index| json!({"name": format!("c{index}"), "image": "pytorch:2.5", "resources": resources});
    pod(json!({"containers": repeat(size, container)}))
}

/// A node for a what-if change to add, and then to copy.
pub fn node_with_labels(name: &str, count: usize) -> Value {
    let metadata = json!({"name": name, "labels": labels(count)});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"allocatable": {"pods": 110}}})
}

/// A LeaderWorkerSet of 1,000 groups that each get a pod set of their own, with this many values in a node affinity.
pub fn leader_worker_set(values: usize) -> Value {
    let worker = node_affinity(vec![node_term("k", "NotIn", numbered("v", 0..values))]);
    let metadata = json!({"annotations": {"kueue.x-k8s.io/podset-preferred-topology": "example.com/rack"}});
    let template = json!({"size": 2, "workerTemplate": {"metadata": metadata, "spec": worker["spec"]}});
    json!({
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": {"name": "costly"},
        "spec": {"replicas": 1000, "leaderWorkerTemplate": template},
    })
}

/// A pod with a device claim that has this many selectors, each with a pattern that is costly to compile.
pub fn costly_patterns(size: usize) -> Value {
    let selector = |index| {
        let expression = format!(r#"!device.driver.matches("\\w{{{}}}")"#, 200 + index);
        json!({"cel": {"expression": expression}})
    };
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "any", "selectors": repeat(size, selector)}});
    let in_group = |kind, spec| json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": "any"}, "spec": spec});
    let items = [
        in_group("DeviceClass", json!({})),
        in_group("ResourceClaim", json!({"devices": {"requests": [request]}})),
        pod(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "any"}]})),
    ];
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

/// Eight devices of one node, for [`costly_patterns`] to be tried on.
pub fn device_slice(node: &str) -> Value {
    let spec = json!({
        "driver": "gpu.example.com",
        "nodeName": node,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": repeat(8, |index| json!({"name": format!("gpu-{index}")})),
    });
    json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec})
}
