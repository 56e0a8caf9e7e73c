//! Builders for the devices of Kubernetes 1.36 and later: partitions, shares and taints, and the claims that hold them.

use serde_json::{Value, json};

use super::{
    GPU, GPU_DRIVER, Object, Server, allocated_claim, cel, documents, gpu_class, gpu_request, job_of, object, pod,
    pod_claiming, slice,
};

impl Server {
    /// Starts a server that behaves as this release of Kubernetes, on these objects and the DeviceClass `gpu`, which
    /// also serves `nvidia.com/gpu`.
    pub async fn with_devices(version: &str, objects: &[Object]) -> Self {
        let class = gpu_class().spec(json!({"extendedResourceName": GPU}));
        Self::configured(&[&[class], objects].concat(), &["--kubernetes-version", version]).await
    }
}

/// Builds a node's slice of this many cards that have nothing special.
pub fn whole_cards(node: &str, count: usize) -> Object {
    slice(node, vec![json!({}); count])
}

/// Builds the two slices of a node on which each card `gpu-N` is offered whole, and as `gpu-N-left` and `gpu-N-right`.
pub fn partitionable_cards(node: &str, count: usize) -> [Object; 2] {
    let one = json!({"value": "1"});
    let mut sets = Vec::new();
    let mut devices = Vec::new();
    for card in (0..count).map(|index| format!("gpu-{index}")) {
        let both = json!({"left": one, "right": one});
        sets.push(json!({"name": card, "counters": both}));
        let parts =
            [("", "whole", both), ("-left", "half", json!({"left": one})), ("-right", "half", json!({"right": one}))];
        for (suffix, size, counters) in parts {
            devices.push(json!({
                "name": format!("{card}{suffix}"),
                "attributes": {"size": {"string": size}},
                "consumesCounters": [{"counterSet": card, "counters": counters}],
            }));
        }
    }

    let empty = slice(node, []).spec(json!({"pool": {"resourceSliceCount": 2}}));
    let counters = empty.clone().with(json!({"metadata": {"name": format!("{node}-counters")}}));
    [empty.spec(json!({"devices": devices})), counters.spec(json!({"sharedCounters": sets}))]
}

/// Builds a request for devices of [`partitionable_cards`] whose size is `whole` or `half`.
pub fn sized_request(count: u32, size: &str) -> Value {
    gpu_request(count, cel(&format!("device.attributes['{GPU_DRIVER}'].size == '{size}'")))
}

/// Builds a device of 40Gi that claims can share in steps of 10Gi, and of which they get 10Gi unless they say.
pub fn shareable_card() -> Value {
    let policy = json!({"default": "10Gi", "validRange": {"min": "10Gi", "step": "10Gi"}});
    json!({"allowMultipleAllocations": true, "capacity": {"memory": {"value": "40Gi", "requestPolicy": policy}}})
}

/// Builds a request for one device, with more fields for its `exactly`.
pub fn request_with(fields: Value) -> Value {
    let mut request = gpu_request(1, json!([]));
    json_patch::merge(&mut request["requests"][0]["exactly"], &fields);
    request
}

pub fn share_request(memory: &str) -> Value {
    request_with(json!({"capacity": {"requests": {"memory": memory}}}))
}

/// Builds a running pod and the claim of the same name that it owns. `result` has the device's name, and any share.
pub fn holder(name: &str, node: &str, result: Value) -> [Object; 2] {
    let mut claim = allocated_claim(name, node).with(json!({
        "metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "controller": true}]},
        "status": {"reservedFor": [{"resource": "pods", "name": name}]},
    }));
    json_patch::merge(&mut claim.0["status"]["allocation"]["devices"]["results"][0], &result);
    [pod(name).on(node), claim]
}

pub fn taint_rule(name: &str, selector: Value) -> Object {
    let spec = json!({"deviceSelector": selector, "taint": {"key": "drain", "effect": "NoSchedule"}});
    object("resource.k8s.io/v1", "DeviceTaintRule", name).spec(spec)
}

/// Returns the manifest of a pod with a claim for these devices.
pub fn claiming(devices: Value) -> String {
    documents(&pod_claiming(devices))
}

/// Returns the manifest of a Job whose pods each have a claim for these devices.
pub fn job_claiming(count: u32, devices: Value) -> String {
    let [pod, template] = pod_claiming(devices);
    documents(&[job_of(count, &pod), template])
}
