//! Generates a cluster, and pods to ask about, as Kubernetes JSON. The benchmarks use this file too.

use serde_json::{Value, json};

pub const NODES: usize = 5000;
pub const PODS_PER_NODE: usize = 30;
/// The number of pods in each app.
pub const REPLICAS: usize = 50;

pub const GPU: &str = "nvidia.com/gpu";
pub const PRODUCT: &str = "nvidia.com/gpu.product";
pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const BLOCK: &str = "example.com/block";
pub const RACK: &str = "example.com/rack";

pub const NAMESPACES: [&str; 4] = ["default", "vision", "speech", "serving"];
/// The name of each image, and its size in bytes.
const IMAGES: [(&str, u64); 3] = [("pytorch:2.5", 7_800_000_000), ("vllm:1", 640_000_000), ("nginx:1", 70_000_000)];

const NODES_PER_RACK: usize = 16;
const NODES_PER_BLOCK: usize = 256;

/// The hardware of a node. One without GPUs has no product.
struct Machine {
    product: &'static str,
    gpus: u32,
    cores: u32,
    memory_gib: u32,
}

const MACHINES: [Machine; 6] = [
    Machine { product: "H100", gpus: 8, cores: 192, memory_gib: 2000 },
    Machine { product: "A100", gpus: 8, cores: 96, memory_gib: 1100 },
    Machine { product: "L4", gpus: 4, cores: 48, memory_gib: 180 },
    Machine { product: "T4", gpus: 1, cores: 8, memory_gib: 28 },
    Machine { product: "", gpus: 0, cores: 64, memory_gib: 256 },
    Machine { product: "", gpus: 0, cores: 16, memory_gib: 61 },
];

/// Returns the node's pool, which is also its index in [`MACHINES`]. The racks belong to each pool in turn.
fn pool_of(node: usize) -> usize {
    node / NODES_PER_RACK % MACHINES.len()
}

/// A generator of nodes of six machine types, in racks of 16, and of the many small apps that run on them. One app in
/// fifty has anti-affinity by host. The same size always gives the same fleet.
pub struct Fleet {
    pub nodes: usize,
    random: fastrand::Rng,
}

pub fn node_name(index: usize) -> String {
    format!("node-{index:05}")
}

/// Builds a required pod affinity or anti-affinity, by host, toward the pods of an app.
pub fn by_host_toward(app: &str) -> Value {
    let term = json!({ "topologyKey": HOST, "labelSelector": { "matchLabels": { "app": app } } });
    json!({ "requiredDuringSchedulingIgnoredDuringExecution": [term] })
}

impl Fleet {
    pub fn new(nodes: usize) -> Self {
        Self { nodes, random: fastrand::Rng::with_seed(1) }
    }

    pub fn node(&mut self, index: usize) -> Value {
        let name = node_name(index);
        let Machine { product, gpus, cores, memory_gib } = MACHINES[pool_of(index)];
        let block = index / NODES_PER_BLOCK;
        let mut labels = json!({
            HOST: name,
            ZONE: format!("zone-{}", block % 3),
            BLOCK: format!("b{block}"),
            RACK: format!("r{}", index / NODES_PER_RACK),
            "cloud.google.com/gke-nodepool": format!("pool-{}", pool_of(index)),
        });
        let mut capacity = json!({ "cpu": cores, "memory": format!("{memory_gib}Gi"), "pods": 110 });

        let mut taints = Vec::new();
        if gpus > 0 {
            labels[PRODUCT] = product.into();
            capacity[GPU] = gpus.into();
            taints.push(json!({ "key": GPU, "value": "present", "effect": "NoSchedule" }));
        }

        for (key, effect, probability) in [("spot", "PreferNoSchedule", 0.2), ("dedicated", "NoSchedule", 0.1)] {
            if self.random.f64() < probability {
                taints.push(json!({ "key": key, "value": "true", "effect": effect }));
            }
        }

        let mut images = Vec::new();
        for (image, size) in IMAGES {
            if self.random.f64() < 0.35 {
                images.push(json!({ "names": [image], "sizeBytes": size }));
            }
        }

        json!({
            "metadata": { "name": name, "labels": labels },
            "spec": { "unschedulable": self.random.f64() < 0.03, "taints": taints },
            "status": { "capacity": capacity, "allocatable": capacity, "images": images },
        })
    }

    /// Builds a replica of `app` that runs on a random node. On a node with eight GPUs, one pod in twenty holds a GPU.
    pub fn running_pod(&mut self, name: &str, app: usize) -> Value {
        let node = self.random.usize(..self.nodes);
        let mut pod = pod_of(name, app);
        let resources = &mut pod["spec"]["containers"][0]["resources"];
        resources["requests"] =
            json!({ "cpu": format!("{}m", 50 + app % 7 * 40), "memory": format!("{}Mi", 128 << (app % 3)) });
        if MACHINES[pool_of(node)].gpus == 8 && self.random.usize(..20) == 0 {
            resources["limits"] = json!({ GPU: 1 });
        }
        pod["spec"]["nodeName"] = node_name(node).into();
        pod["spec"]["priority"] = (app % 4 * 100).into();
        if app.is_multiple_of(50) {
            pod["spec"]["affinity"] = json!({ "podAntiAffinity": by_host_toward(&format!("app-{app}")) });
        }
        pod
    }
}

fn pod_of(name: &str, app: usize) -> Value {
    let labels = json!({
        "app": format!("app-{app}"),
        "pod-template-hash": format!("{:x}", app * 7919),
        "tier": format!("t{}", app % 6),
    });
    let (image, _size) = IMAGES[app % IMAGES.len()];
    json!({
        "kind": "Pod",
        "metadata": { "name": name, "namespace": NAMESPACES[app % NAMESPACES.len()], "labels": labels },
        "spec": { "containers": [{ "name": "main", "image": image }] },
    })
}

/// Builds a pod that requires one of three GPU models and prefers a zone. Each `index` gives a different pod.
pub fn gpu_pod(index: usize, gpus: u32) -> Value {
    let mut pod = pod_of(&format!("query-{index}"), index * 7 % 3000);
    let term =
        |key: &str, values: Value| json!({ "matchExpressions": [{ "key": key, "operator": "In", "values": values }] });
    let spec = &mut pod["spec"];
    let zone = format!("zone-{}", index % 3);
    spec["containers"][0]["resources"] =
        json!({ "requests": { "cpu": format!("{}m", 500 + index), "memory": "4Gi" }, "limits": { GPU: gpus } });
    spec["tolerations"] = json!([{ "key": GPU, "operator": "Exists" }]);

    let any_model = term(PRODUCT, json!(["H100", "A100", "L4"]));
    let in_zone = term(ZONE, json!([zone]));
    spec["affinity"]["nodeAffinity"] = json!({
        "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [any_model] },
        "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 50, "preference": in_zone }],
    });
    pod
}

/// Gives the pod anti-affinity by host toward its own app, and topology spread over zones and racks.
pub fn with_spread(mut pod: Value) -> Value {
    let app = pod["metadata"]["labels"]["app"].as_str().unwrap().to_owned();
    let selector = json!({ "matchLabels": { "app": app } });
    let spread = |key, max_skew, when_unsatisfiable| {
        json!({
            "topologyKey": key,
            "maxSkew": max_skew,
            "whenUnsatisfiable": when_unsatisfiable,
            "labelSelector": selector,
        })
    };
    pod["spec"]["topologySpreadConstraints"] =
        json!([spread(ZONE, 5, "DoNotSchedule"), spread(RACK, 1, "ScheduleAnyway")]);
    pod["spec"]["affinity"]["podAntiAffinity"] = by_host_toward(&app);
    pod
}

/// Builds a pod that fits nowhere, for one of five reasons.
pub fn unschedulable_pod(index: usize) -> Value {
    let mut pod = with_spread(gpu_pod(index, 2));
    let spec = &mut pod["spec"];
    match index % 5 {
        0 => spec["tolerations"] = json!([]),
        1 => spec["nodeSelector"] = json!({ PRODUCT: "h100" }),
        2 => spec["containers"][0]["resources"]["limits"][GPU] = 16.into(),
        3 => spec["containers"][0]["resources"]["requests"]["cpu"] = 191.into(),
        _ => spec["affinity"]["podAffinity"] = by_host_toward("no-such-app"),
    }
    pod
}
