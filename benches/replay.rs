//! Replays Alibaba's `openb` trace under each ranking, by the protocol of Weng et al., USENIX ATC 2023.
//!
//!     cargo bench --features bench --bench replay -- FOLDER_WITH_THE_TWO_CSV_FILES
//!
//! The GPU nodes start empty. The pods are shuffled, and random copies are added until they ask for 130% of the GPUs.
//! Nothing leaves or is retried, and constraints on the model are left out. A share of a card is a fraction of KAI's.

mod common;

use std::path::{Path, PathBuf};

use common::fleet::GPU;
use common::{engine, workload};
use landfall::bench::proto::{FilterRequest, Ranking, ScoreRequest};
use landfall::bench::{Budget, Decoder, Event, Fork, Kind, Object, Reservation, Snapshot};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

const SEEDS: std::ops::Range<u64> = 42..52;
const ARRIVAL_PERCENT: u64 = 130;
/// The trace counts GPUs in thousandths.
const WHOLE_GPU: u64 = 1000;

#[derive(Deserialize)]
struct TraceNode {
    #[serde(rename = "sn")]
    name: String,
    cpu_milli: u64,
    memory_mib: u64,
    gpu: u64,
}

#[derive(Clone, Copy, Deserialize)]
struct TracePod {
    cpu_milli: u64,
    memory_mib: u64,
    num_gpu: u64,
    gpu_milli: u64,
}

#[derive(Clone, Copy, Debug)]
enum Policy {
    Scheduler,
    /// The published baseline: the node with the least left of CPU and GPU, each as a share of the largest node's.
    BestFit,
    LeastHarm,
}

/// What one replay ends with.
struct Tally {
    allocated_percent: f64,
    refused_large_pods: f64,
}

fn main() {
    let Some(folder) = std::env::args().skip(1).find(|argument| !argument.starts_with("--")).map(PathBuf::from) else {
        return eprintln!("replay: skipped, since no folder of the trace was given");
    };
    let mut nodes: Vec<TraceNode> = read(&folder.join("openb_node_list_all_node.csv"));
    nodes.retain(|node| node.gpu > 0);
    let pods: Vec<TracePod> = read(&folder.join("openb_pod_list_gpuspec33.csv"));

    for policy in [Policy::LeastHarm, Policy::BestFit, Policy::Scheduler] {
        let tallies: Vec<Tally> = std::thread::scope(|scope| {
            let (nodes, pods) = (&nodes, &pods);
            let runs: Vec<_> = SEEDS.map(|seed| scope.spawn(move || replay(nodes, pods, policy, seed))).collect();
            runs.into_iter().map(|run| run.join().unwrap()).collect()
        });
        let mean = |figure: fn(&Tally) -> f64| tallies.iter().map(figure).sum::<f64>() / tallies.len() as f64;
        let allocated = || tallies.iter().map(|tally| tally.allocated_percent);
        println!(
            "{policy:?}: {:.2}% allocated ({:.2} to {:.2}), {:.1} 8-GPU pods refused",
            mean(|tally| tally.allocated_percent),
            allocated().fold(f64::MAX, f64::min),
            allocated().fold(0.0, f64::max),
            mean(|tally| tally.refused_large_pods),
        );
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Vec<T> {
    let rows = csv::Reader::from_path(path).and_then(|reader| reader.into_deserialize().collect());
    rows.unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

impl TracePod {
    fn gpu_thousandths(self) -> u64 {
        self.num_gpu * self.gpu_milli
    }

    fn manifest(self, number: usize) -> String {
        let requests = json!({ "cpu": format!("{}m", self.cpu_milli), "memory": format!("{}Mi", self.memory_mib) });
        let container = json!({ "name": "main", "image": "job:1", "resources": { "requests": requests } });
        let metadata = json!({ "name": format!("pod-{number}"), "namespace": "default" });
        let mut pod = json!({ "kind": "Pod", "metadata": metadata, "spec": { "containers": [container] } });
        if self.gpu_milli == WHOLE_GPU {
            pod["spec"]["containers"][0]["resources"]["limits"] = json!({ GPU: self.num_gpu });
        } else if self.num_gpu > 0 {
            pod["metadata"]["annotations"] =
                json!({ "gpu-fraction": (self.gpu_milli as f64 / WHOLE_GPU as f64).to_string() });
            pod["spec"]["schedulerName"] = "kai-scheduler".into();
        }
        pod.to_string()
    }
}

fn arrivals(pods: &[TracePod], capacity: u64, seed: u64) -> Vec<TracePod> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut arrivals = pods.to_vec();
    random.shuffle(&mut arrivals);
    let mut asked: u64 = arrivals.iter().map(|pod| pod.gpu_thousandths()).sum();
    while asked * 100 < capacity * ARRIVAL_PERCENT {
        let copy = *random.choice(pods).unwrap();
        asked += copy.gpu_thousandths();
        arrivals.push(copy);
    }
    arrivals
}

fn replay(nodes: &[TraceNode], pods: &[TracePod], policy: Policy, seed: u64) -> Tally {
    let mut decoder = Decoder::default();
    let mut empty = Snapshot::default();
    for node in nodes {
        let memory = format!("{}Mi", node.memory_mib);
        let allocatable =
            json!({ "cpu": format!("{}m", node.cpu_milli), "memory": memory, "pods": 1000, GPU: node.gpu });
        let node = json!({ "metadata": { "name": node.name }, "status": { "allocatable": allocatable } });
        empty.apply(&decoder.decode(Kind::Node, &node.to_string()).unwrap());
    }

    // Nodes get their slots in the order in which they are added.
    let mut free_gpus: Vec<u64> = nodes.iter().map(|node| node.gpu * WHOLE_GPU).collect();
    let capacity: u64 = free_gpus.iter().sum();
    let mut cluster = Fork::of(&empty);
    let mut refused_large_pods = 0.0;
    for (number, pod) in arrivals(pods, capacity, seed).into_iter().enumerate() {
        let manifest = pod.manifest(number);
        let Some(node) = choose(policy, &manifest, cluster.snapshot(), &free_gpus) else {
            refused_large_pods += f64::from(pod.num_gpu == 8);
            continue;
        };
        let Ok(Event::Apply(Object::Pod(decoded))) = decoder.decode(Kind::Pod, &manifest) else { panic!("a bad pod") };
        cluster.bind((*decoded).clone(), node, Reservation::default());
        free_gpus[node] = free_gpus[node].checked_sub(pod.gpu_thousandths()).expect("no node gives more than it has");
    }
    let allocated = capacity - free_gpus.iter().sum::<u64>();
    Tally { allocated_percent: 100.0 * allocated as f64 / capacity as f64, refused_large_pods }
}

/// The slot of the node that the policy gives the pod.
fn choose(policy: Policy, manifest: &str, cluster: &Snapshot, free_gpus: &[u64]) -> Option<usize> {
    const LARGEST_MILLICORES: f64 = 128_000.0;
    const LARGEST_GPUS: f64 = 8.0 * WHOLE_GPU as f64;

    let engine = engine(cluster.clone());
    let ranking = match policy {
        Policy::Scheduler => Ranking::Unspecified,
        Policy::LeastHarm => Ranking::LeastHarm,
        Policy::BestFit => {
            let request = FilterRequest { workload: workload(manifest), limit: u16::MAX.into(), ..Default::default() };
            let feasible = engine.filter(request, &Budget::default()).unwrap().nodes;
            let cpu = cluster.resources.get("cpu");
            let left =
                |node: usize| cpu.free.at(node) as f64 / LARGEST_MILLICORES + free_gpus[node] as f64 / LARGEST_GPUS;
            let slots = feasible.iter().filter_map(|name| cluster.nodes.slot(name));
            return slots.min_by(|&one, &other| left(one).total_cmp(&left(other)));
        }
    };
    let request =
        ScoreRequest { workload: workload(manifest), limit: 1, ranking: ranking.into(), ..Default::default() };
    cluster.nodes.slot(&engine.score(request, &Budget::default()).unwrap().nodes.first()?.name)
}
