//! A generated cluster, and pods to ask about, as Kubernetes JSON. The benchmarks use it too.

use serde_json::{Value, json};

pub const NODES: usize = 5000;
pub const PODS_PER_NODE: usize = 30;
pub const REPLICAS: usize = 50;

pub const GPU: &str = "nvidia.com/gpu";
pub const PRODUCT: &str = "nvidia.com/gpu.product";
pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const BLOCK: &str = "example.com/block";
pub const RACK: &str = "example.com/rack";

const NAMESPACES: [&str; 4] = ["default", "vision", "speech", "serving"];
const IMAGES: [(&str, u64); 3] = [("pytorch:2.5", 7_800_000_000), ("vllm:1", 640_000_000), ("nginx:1", 70_000_000)];
/// Product, GPUs, cores and GiB.
const SHAPES: [(&str, u32, u32, u32); 6] = [
    ("H100", 8, 192, 2000),
    ("A100", 8, 96, 1100),
    ("L4", 4, 48, 180),
    ("T4", 1, 8, 28),
    ("", 0, 64, 256),
    ("", 0, 16, 61),
];

/// Nodes of six shapes in racks of 16, running many small apps of which one in fifty is kept apart by host.
/// The same size always gives the same fleet.
pub struct Fleet {
    pub nodes: usize,
    random: fastrand::Rng,
}

pub fn node_name(index: usize) -> String {
    format!("node-{index:05}")
}

pub fn apart(app: &str) -> Value {
    let term = json!({ "topologyKey": HOST, "labelSelector": { "matchLabels": { "app": app } } });
    json!({ "requiredDuringSchedulingIgnoredDuringExecution": [term] })
}

impl Fleet {
    pub fn new(nodes: usize) -> Self {
        Self { nodes, random: fastrand::Rng::with_seed(1) }
    }

    pub fn node(&mut self, index: usize) -> Value {
        let (name, (product, gpus, cores, gib)) = (node_name(index), SHAPES[index / 16 % SHAPES.len()]);
        let mut labels = json!({ HOST: name, ZONE: format!("zone-{}", index / 256 % 3) });
        (labels[BLOCK], labels[RACK]) = (format!("b{}", index / 256).into(), format!("r{}", index / 16).into());
        let (mut room, mut taints) = (json!({ "cpu": cores, "memory": format!("{gib}Gi"), "pods": 110 }), Vec::new());
        labels["cloud.google.com/gke-nodepool"] = format!("pool-{}", index / 16 % SHAPES.len()).into();
        if gpus > 0 {
            (labels[PRODUCT], room[GPU]) = (product.into(), gpus.into());
            taints.push(json!({ "key": GPU, "value": "present", "effect": "NoSchedule" }));
        }
        for (key, effect, odds) in [("spot", "PreferNoSchedule", 0.2), ("dedicated", "NoSchedule", 0.1)] {
            taints.extend((self.random.f64() < odds).then(|| json!({ "key": key, "value": "true", "effect": effect })));
        }
        let images = IMAGES.iter().filter(|_| self.random.f64() < 0.35);
        let images: Value = images.map(|(name, size)| json!({ "names": [name], "sizeBytes": size })).collect();
        json!({
            "metadata": { "name": name, "labels": labels },
            "spec": { "unschedulable": self.random.f64() < 0.03, "taints": taints },
            "status": { "capacity": room, "allocatable": room, "images": images },
        })
    }

    /// A running replica of `app` on a random node. One in twenty of those on a large GPU node holds a GPU.
    pub fn resident(&mut self, name: &str, app: usize) -> Value {
        let (node, mut pod) = (self.random.usize(..self.nodes), pod_of(name, app));
        let resources = &mut pod["spec"]["containers"][0]["resources"];
        resources["requests"] =
            json!({ "cpu": format!("{}m", 50 + app % 7 * 40), "memory": format!("{}Mi", 128 << (app % 3)) });
        if SHAPES[node / 16 % SHAPES.len()].1 == 8 && self.random.usize(..20) == 0 {
            resources["limits"] = json!({ GPU: 1 });
        }
        pod["spec"]["nodeName"] = node_name(node).into();
        pod["spec"]["priority"] = (app % 4 * 100).into();
        if app.is_multiple_of(50) {
            pod["spec"]["affinity"] = json!({ "podAntiAffinity": apart(&format!("app-{app}")) });
        }
        pod
    }
}

fn pod_of(name: &str, app: usize) -> Value {
    let labels = json!({ "app": format!("app-{app}"), "pod-template-hash": format!("{:x}", app * 7919), "tier": format!("t{}", app % 6) });
    json!({
        "kind": "Pod",
        "metadata": { "name": name, "namespace": NAMESPACES[app % NAMESPACES.len()], "labels": labels },
        "spec": { "containers": [{ "name": "main", "image": IMAGES[app % IMAGES.len()].0 }] },
    })
}

/// A pod that wants some of three GPU models and prefers a zone. No two `index`es give the same one.
pub fn gpu_pod(index: usize, gpus: u32) -> Value {
    let mut pod = pod_of(&format!("query-{index}"), index * 7 % 3000);
    let term =
        |key: &str, values: Value| json!({ "matchExpressions": [{ "key": key, "operator": "In", "values": values }] });
    let (spec, zone) = (&mut pod["spec"], format!("zone-{}", index % 3));
    spec["containers"][0]["resources"] =
        json!({ "requests": { "cpu": format!("{}m", 500 + index), "memory": "4Gi" }, "limits": { GPU: gpus } });
    spec["tolerations"] = json!([{ "key": GPU, "operator": "Exists" }]);
    spec["affinity"]["nodeAffinity"] = json!({
        "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term(PRODUCT, json!(["H100", "A100", "L4"]))] },
        "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 50, "preference": term(ZONE, json!([zone])) }],
    });
    pod
}

/// The same pod, kept apart from its app by host and spread over zones and racks.
pub fn with_spread(mut pod: Value) -> Value {
    let app = pod["metadata"]["labels"]["app"].as_str().unwrap().to_owned();
    let spread = |key, skew, when| json!({ "topologyKey": key, "maxSkew": skew, "whenUnsatisfiable": when, "labelSelector": { "matchLabels": { "app": app } } });
    pod["spec"]["topologySpreadConstraints"] =
        json!([spread(ZONE, 5, "DoNotSchedule"), spread(RACK, 1, "ScheduleAnyway")]);
    pod["spec"]["affinity"]["podAntiAffinity"] = apart(&app);
    pod
}

/// A pod that fits nowhere, for one of five reasons.
pub fn misfit_pod(index: usize) -> Value {
    let mut pod = with_spread(gpu_pod(index, 2));
    let spec = &mut pod["spec"];
    match index % 5 {
        0 => spec["tolerations"] = json!([]),
        1 => spec["nodeSelector"] = json!({ PRODUCT: "h100" }),
        2 => spec["containers"][0]["resources"]["limits"][GPU] = 16.into(),
        3 => spec["containers"][0]["resources"]["requests"]["cpu"] = 191.into(),
        _ => spec["affinity"]["podAffinity"] = apart("no-such-app"),
    }
    pod
}
