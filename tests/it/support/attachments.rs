//! Builders for the volumes and devices that pods claim.

use serde_json::{Value, json};

use super::{Object, object, pod};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const CSI_DRIVER: &str = "disk.example.com";
pub const GPU_DRIVER: &str = "gpu.example.com";

/// Builds a StorageClass that provisions in one zone, once a pod has a node.
pub fn zonal_class(name: &str, zone: &str) -> Object {
    object("storage.k8s.io/v1", "StorageClass", name).with(json!({
        "provisioner": CSI_DRIVER,
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]}],
    }))
}

/// Builds an unbound PersistentVolumeClaim for 1Gi.
pub fn volume_claim(name: &str, class: &str) -> Object {
    object("v1", "PersistentVolumeClaim", name).namespace("default").spec(json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }))
}

/// Builds a PersistentVolumeClaim, and the volume `pv-NAME` in one zone to which it is bound.
pub fn bound_volume(name: &str, zone: &str) -> [Object; 2] {
    let volume = format!("pv-{name}");
    let in_zone = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
    [
        volume_claim(name, "").with(json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": volume},
            "status": {"phase": "Bound"},
        })),
        object("v1", "PersistentVolume", &volume).spec(json!({
            "csi": {"driver": CSI_DRIVER, "volumeHandle": volume},
            "claimRef": {"namespace": "default", "name": name},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
        })),
    ]
}

impl Object {
    /// Gives a pod this one volume.
    pub fn mounting(self, claim: &str) -> Self {
        self.spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
    }
}

/// Builds the DeviceClass `gpu`, which selects every device of [`GPU_DRIVER`].
pub fn gpu_class() -> Object {
    let selectors = cel(&format!("device.driver == '{GPU_DRIVER}'"));
    object("resource.k8s.io/v1", "DeviceClass", "gpu").spec(json!({"selectors": selectors}))
}

/// Builds a list of device selectors that holds this one CEL expression.
pub fn cel(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

/// Builds a node's ResourceSlice. Its devices are named `gpu-0`, `gpu-1` and so on, and have the given fields.
pub fn slice(node: &str, devices: impl IntoIterator<Item = Value>) -> Object {
    let named = |(index, device)| Object(device).with(json!({"name": format!("gpu-{index}")})).0;
    object("resource.k8s.io/v1", "ResourceSlice", node).spec(json!({
        "driver": GPU_DRIVER,
        "nodeName": node,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": devices.into_iter().enumerate().map(named).collect::<Value>(),
    }))
}

/// Builds the `devices` field of a ResourceClaim whose one request is named `gpus`.
pub fn gpu_request(count: u32, selectors: Value) -> Value {
    let exactly = json!({"deviceClassName": "gpu", "count": count, "selectors": selectors});
    json!({"requests": [{"name": "gpus", "exactly": exactly}]})
}

/// Builds a ResourceClaim that has been allocated the device `gpu-0` of the node.
pub fn allocated_claim(name: &str, node: &str) -> Object {
    let result = json!({"request": "gpus", "driver": GPU_DRIVER, "pool": node, "device": "gpu-0"});
    let on_node = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    object("resource.k8s.io/v1", "ResourceClaim", name).namespace("default").with(json!({
        "spec": {"devices": gpu_request(1, json!([]))},
        "status": {"allocation": {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [on_node]}}},
    }))
}

/// Builds a pod, and the ResourceClaimTemplate from which it gets its claim `accelerators`.
pub fn pod_claiming(devices: Value) -> [Object; 2] {
    [
        pod("train").spec(json!({"resourceClaims": [{"name": "accelerators", "resourceClaimTemplateName": "wanted"}]})),
        object("resource.k8s.io/v1", "ResourceClaimTemplate", "wanted").spec(json!({"spec": {"devices": devices}})),
    ]
}
