//! The fleet as a cloud runs it: with attach limits and disks, GPUs through DRA too, quotas, and Kueue's queues. The
//! benchmarks use this file too.

use serde_json::{Value, json};

use super::fleet::{Fleet, GPU, NAMESPACES, PODS_PER_NODE, PRODUCT, REPLICAS};

const DISK_DRIVER: &str = "disk.example.com";
const GPU_DRIVER: &str = "gpu.nvidia.com";
const DEVICES: &str = "resource.k8s.io/v1";
const STORAGE: &str = "storage.k8s.io/v1";
const KUEUE: &str = "kueue.x-k8s.io/v1beta2";

const PODS_PER_DISK: usize = 30;
/// The claims that wait for a pod.
const WAITING_DISKS: usize = 100;
const SHARE_OF_CARDS_CLAIMED: f64 = 0.3;
/// What each ResourceClaimTemplate asks for: a pattern for the model, how many cards, and whether on one NUMA node.
const CARD_CLAIMS: [(&str, u32, bool); 4] =
    [("h100", 1, false), (".100", 2, true), ("l4", 2, false), ("a100", 4, true)];

const NODES_PER_QUEUE: usize = 50;
const QUEUES_PER_COHORT: usize = 20;
const WORKLOADS_PER_QUEUE: usize = 50;
const ADMITTED_PER_QUEUE: usize = 40;

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"]["name"] = name.into();
    if !namespace.is_empty() {
        fields["metadata"]["namespace"] = namespace.into();
    }
    fields
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("a generated object has a name")
}

/// Every object of a cluster of this many nodes. The same size always gives the same objects.
pub fn objects(nodes: usize) -> impl Iterator<Item = Value> {
    let mut fleet = Fleet::new(nodes);
    let mut random = fastrand::Rng::with_seed(3);
    let nodes_and_pods = (0..nodes + nodes * PODS_PER_NODE).flat_map(move |index| match index.checked_sub(nodes) {
        None => with_drivers(fleet.node(index), &mut random),
        Some(number) => {
            let mut pod = fleet.running_pod(&format!("pod-{number}"), number / REPLICAS);
            pod["apiVersion"] = "v1".into();
            if number.is_multiple_of(PODS_PER_DISK) { with_disk(pod) } else { vec![pod] }
        }
    });
    nodes_and_pods.chain(classes_and_templates()).chain(quotas()).chain(queues(nodes.div_ceil(NODES_PER_QUEUE)))
}

/// The node, what its drivers publish, and the claims that hold some of its cards.
fn with_drivers(node: Value, random: &mut fastrand::Rng) -> Vec<Value> {
    let name = name_of(&node).to_owned();
    let driver = json!({ "name": DISK_DRIVER, "nodeID": name, "allocatable": { "count": 25 } });
    let mut objects = vec![object(STORAGE, "CSINode", "", &name, json!({ "spec": { "drivers": [driver] } }))];

    let mut devices = Vec::new();
    for card in 0..node["status"]["capacity"][GPU].as_u64().unwrap_or(0) {
        let device = format!("gpu-{card}");
        let uuid = format!("{name}-{card}");
        let product = &node["metadata"]["labels"][PRODUCT];
        let attributes =
            json!({ "productName": { "string": product }, "uuid": { "string": uuid }, "numa": { "int": card / 4 } });
        devices.push(json!({ "name": device, "attributes": attributes }));

        if random.f64() < SHARE_OF_CARDS_CLAIMED {
            let results = json!([{ "request": "gpus", "driver": GPU_DRIVER, "pool": name, "device": device }]);
            let status = json!({ "allocation": { "devices": { "results": results } } });
            objects.push(object(DEVICES, "ResourceClaim", "serving", &uuid, json!({ "status": status })));
        }
    }
    if !devices.is_empty() {
        let pool = json!({ "name": name, "generation": 1, "resourceSliceCount": 1 });
        let spec = json!({ "driver": GPU_DRIVER, "nodeName": name, "pool": pool, "devices": devices });
        objects.push(object(DEVICES, "ResourceSlice", "", &name, json!({ "spec": spec })));
    }
    objects.insert(0, object("v1", "Node", "", &name, node));
    objects
}

fn disk_claim(namespace: &str, name: &str) -> Value {
    let size = json!({ "requests": { "storage": "50Gi" } });
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "storageClassName": "disk", "resources": size });
    object("v1", "PersistentVolumeClaim", namespace, name, json!({ "spec": spec }))
}

fn mount(pod: &mut Value, claim: &str) {
    pod["spec"]["volumes"] = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }]);
}

/// The pod, a claim that it mounts, and the claim's volume.
fn with_disk(mut pod: Value) -> Vec<Value> {
    let name = name_of(&pod).to_owned();
    let namespace = pod["metadata"]["namespace"].as_str().expect("a generated pod has a namespace");
    let mut claim = disk_claim(namespace, &name);
    claim["metadata"]["annotations"] = json!({ "pv.kubernetes.io/bind-completed": "yes" });
    claim["spec"]["volumeName"] = name.as_str().into();
    claim["status"] = json!({ "phase": "Bound" });

    let spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": { "storage": "50Gi" },
        "claimRef": { "namespace": namespace, "name": name },
        "csi": { "driver": DISK_DRIVER, "volumeHandle": name },
        "storageClassName": "disk",
    });
    let volume = object("v1", "PersistentVolume", "", &name, json!({ "spec": spec, "status": { "phase": "Bound" } }));
    mount(&mut pod, &name);
    vec![volume, claim, pod]
}

fn classes_and_templates() -> Vec<Value> {
    let cel = |expression: String| json!([{ "cel": { "expression": expression } }]);
    let disks = json!({ "provisioner": DISK_DRIVER, "volumeBindingMode": "WaitForFirstConsumer" });
    let gpus = json!({ "spec": { "selectors": cel(format!("device.driver == '{GPU_DRIVER}'")) } });
    let mut objects =
        vec![object(STORAGE, "StorageClass", "", "disk", disks), object(DEVICES, "DeviceClass", "", GPU_DRIVER, gpus)];
    objects.extend((0..WAITING_DISKS).map(|number| disk_claim("default", &format!("data-{number}"))));

    for (number, (model, count, on_one_numa_node)) in CARD_CLAIMS.into_iter().enumerate() {
        let selectors = cel(format!("device.attributes['{GPU_DRIVER}'].productName.lowerAscii().matches('{model}')"));
        let exactly = json!({ "deviceClassName": GPU_DRIVER, "count": count, "selectors": selectors });
        let mut devices = json!({ "requests": [{ "name": "gpus", "exactly": exactly }] });
        if on_one_numa_node {
            devices["constraints"] = json!([{ "matchAttribute": format!("{GPU_DRIVER}/numa") }]);
        }
        let fields = json!({ "spec": { "spec": { "devices": devices } } });
        objects.push(object(DEVICES, "ResourceClaimTemplate", "default", &format!("gpus-{number}"), fields));
    }
    objects
}

fn quotas() -> [Value; NAMESPACES.len()] {
    let gpus = format!("requests.{GPU}");
    let hard = json!({ &gpus: "100k", "requests.cpu": "1M" });
    let status = json!({ "hard": hard, "used": { &gpus: 1000, "requests.cpu": 5000 } });
    let fields = json!({ "spec": { "hard": hard }, "status": status });
    NAMESPACES.map(|namespace| object("v1", "ResourceQuota", namespace, "compute", fields.clone()))
}

/// A flavor, and this many ClusterQueues with their LocalQueues and Workloads. Each has eight GPUs of its quota left, and
/// may not borrow. Its pending Workloads are too large for that.
pub fn queues(count: usize) -> impl Iterator<Item = Value> {
    let flavor = object(KUEUE, "ResourceFlavor", "", "h100", json!({ "spec": { "nodeLabels": { PRODUCT: "H100" } } }));
    std::iter::once(flavor).chain((0..count).flat_map(queue))
}

fn queue(index: usize) -> Vec<Value> {
    let name = format!("queue-{index}");
    let quotas = json!([
        { "name": GPU, "nominalQuota": ADMITTED_PER_QUEUE + 8, "borrowingLimit": 0 },
        { "name": "cpu", "nominalQuota": 1000 },
        { "name": "memory", "nominalQuota": "10Ti" },
    ]);
    let group =
        json!({ "coveredResources": [GPU, "cpu", "memory"], "flavors": [{ "name": "h100", "resources": quotas }] });
    let spec = json!({
        "cohortName": format!("cohort-{}", index / QUEUES_PER_COHORT),
        "namespaceSelector": {},
        "preemption": { "withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any" },
        "resourceGroups": [group],
    });

    let mut objects = vec![
        object(KUEUE, "ClusterQueue", "", &name, json!({ "spec": spec })),
        object(KUEUE, "LocalQueue", "default", &name, json!({ "spec": { "clusterQueue": name } })),
    ];
    objects.extend((0..WORKLOADS_PER_QUEUE).map(|number| kueue_workload(&name, number)));
    objects
}

fn kueue_workload(queue: &str, number: usize) -> Value {
    const LONG_AGO: &str = "2026-01-01T00:00:00Z";
    let is_admitted = number < ADMITTED_PER_QUEUE;
    let set = json!({ "name": "main", "count": if is_admitted { 1 } else { 32 }, "template": only_a_gpu() });
    let mut fields =
        json!({ "metadata": { "creationTimestamp": LONG_AGO }, "spec": { "queueName": queue, "podSets": [set] } });
    if is_admitted {
        let assignment = json!({ "name": "main", "count": 1, "flavors": { GPU: "h100" }, "resourceUsage": { GPU: 1 } });
        let condition = |name| json!({ "type": name, "status": "True", "lastTransitionTime": LONG_AGO });
        fields["status"] = json!({
            "admission": { "clusterQueue": queue, "podSetAssignments": [assignment] },
            "conditions": [condition("QuotaReserved"), condition("Admitted")],
        });
    }
    object(KUEUE, "Workload", "default", &format!("{queue}-{number}"), fields)
}

/// Builds a pod that asks for one GPU and nothing else.
pub fn only_a_gpu() -> Value {
    let container = json!({ "name": "main", "image": "job:1", "resources": { "limits": { GPU: 1 } } });
    json!({ "spec": { "containers": [container], "tolerations": [{ "key": GPU, "operator": "Exists" }] } })
}

/// Makes the pod mount one of the claims that wait for their first pod.
pub fn with_volume_claim(mut pod: Value, index: usize) -> Value {
    pod["metadata"]["namespace"] = "default".into();
    mount(&mut pod, &format!("data-{}", index % WAITING_DISKS));
    pod
}

/// Makes the pod get its GPUs through DRA, from one of the ResourceClaimTemplates.
pub fn with_device_claim(mut pod: Value, index: usize) -> Value {
    let template = format!("gpus-{}", index % CARD_CLAIMS.len());
    pod["metadata"]["namespace"] = "default".into();
    pod["spec"]["containers"][0]["resources"]["limits"] = json!({});
    pod["spec"]["resourceClaims"] = json!([{ "name": "gpus", "resourceClaimTemplateName": template }]);
    pod
}

/// Builds a Job of this many such pods.
pub fn job(mut pod: Value, count: u32) -> Value {
    pod["spec"]["restartPolicy"] = "Never".into();
    let template = json!({ "metadata": { "labels": pod["metadata"]["labels"] }, "spec": pod["spec"] });
    object("batch/v1", "Job", "default", "train", json!({ "spec": { "parallelism": count, "template": template } }))
}

/// Submits the Job to one of Kueue's queues.
pub fn in_queue(mut job: Value, queue: usize) -> Value {
    job["metadata"]["labels"] = json!({ "kueue.x-k8s.io/queue-name": format!("queue-{queue}") });
    job
}
