//! A generated fleet, and a stopwatch.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use landfall::bench::{Decoder, Engine, Event, Kind, Settings, Snapshot, proto};
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    decoder: Decoder,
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
        Self { nodes, random: fastrand::Rng::with_seed(1), decoder: Decoder::default() }
    }

    pub fn decode(&mut self, kind: Kind, json: &str) -> Event {
        self.decoder.decode(kind, json).expect("the fleet's objects are valid")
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

    pub fn snapshot(&mut self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for index in 0..self.nodes {
            let node = self.node(index).to_string();
            snapshot.apply(&self.decode(Kind::Node, &node));
        }
        for index in 0..self.nodes * PODS_PER_NODE {
            let pod = self.resident(&format!("pod-{index}"), index / REPLICAS).to_string();
            snapshot.apply(&self.decode(Kind::Pod, &pod));
        }
        snapshot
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

pub fn engine(snapshot: Snapshot) -> Engine {
    Engine::fixed(snapshot, Settings::default(), "a benchmark".into())
}

pub fn workload(manifest: impl ToString) -> Option<proto::Workload> {
    Some(proto::Workload {
        source: Some(proto::workload::Source::Manifest(manifest.to_string())),
        ..Default::default()
    })
}

pub struct Timings(Vec<Duration>);

impl Timings {
    /// Times `work` once on each input. Making the inputs is not timed; dropping the outputs is.
    pub fn of<I, O>(inputs: impl IntoIterator<Item = I>, mut work: impl FnMut(I) -> O) -> Self {
        let time = |input| {
            let began = Instant::now();
            black_box(work(input));
            began.elapsed()
        };
        let mut times: Vec<_> = inputs.into_iter().map(time).collect();
        times.sort();
        Self(times)
    }

    pub fn median(&self) -> Duration {
        self.0[self.0.len() / 2]
    }

    /// Prints the median and the 99th percentile, and the median as a multiple of `baseline`'s from the same run.
    pub fn report(&self, name: &str, baseline: &Self) {
        let (median, p99) = (self.median(), self.0[self.0.len() * 99 / 100]);
        println!(
            "{name:56} median {median:>9.1?}  p99 {p99:>9.1?}  {:>7.2}x",
            median.div_duration_f64(baseline.median())
        );
    }
}
