//! Times the Cluster Autoscaler expander on large requests, and compares whole scale-ups under it and under the
//! autoscaler's own `least-waste` expander.

mod common;

use std::cmp::Ordering::{Equal, Greater, Less};
use std::cmp::Reverse;

use common::fleet::{GPU, NODES};
use common::{Fleet, Timings, engine};
use landfall::bench::proto::grpcplugin::{self, BestOptionsRequest};
use landfall::bench::{Budget, Engine};
use prost::Message;

/// What a machine offers or a pod requests.
#[derive(Clone, Copy, PartialEq)]
struct Size {
    gpus: u64,
    cores: u64,
    memory_gib: u64,
}

impl Size {
    const fn new(gpus: u64, cores: u64, memory_gib: u64) -> Self {
        Self { gpus, cores, memory_gib }
    }

    fn holds(self, pod: Self) -> bool {
        pod.gpus <= self.gpus && pod.cores <= self.cores && pod.memory_gib <= self.memory_gib
    }

    fn minus(self, pod: Self) -> Self {
        Self::new(self.gpus - pod.gpus, self.cores - pod.cores, self.memory_gib - pod.memory_gib)
    }
}

const CPU_MACHINE: Size = Size::new(0, 16, 64);
const MACHINES: [Size; 8] = [
    Size::new(1, 8, 32),
    Size::new(1, 32, 128),
    Size::new(2, 24, 170),
    Size::new(2, 64, 256),
    Size::new(4, 48, 192),
    Size::new(4, 96, 768),
    Size::new(8, 64, 488),
    Size::new(8, 192, 2048),
];

fn main() {
    let engine = engine(Fleet::new(NODES).snapshot());

    let ten_sizes = |index: u64| Size::new([0, 1, 1, 2, 4][index as usize % 5], 2 + index % 10, 16);
    let all_different = |index: u64| Size::new([0, 1, 1, 2, 4][index as usize % 5], 1 + index % 40, 8 + index / 40);
    let baseline = time_large_request(&engine, ten_sizes);
    baseline.report("50 groups, 1,000 pods of 10 sizes", &baseline);
    time_large_request(&engine, all_different).report("50 groups, 1,000 pods of 1,000 sizes", &baseline);

    compare_with_least_waste(&engine);
}

/// Times decoding and answering a request of 50 node groups, each with those of 1,000 pods that it can hold.
fn time_large_request(engine: &Engine, size_of_pod: fn(u64) -> Size) -> Timings {
    let pods: Vec<_> = (0..1000).map(|number| (number, size_of_pod(number))).collect();
    let mut request = BestOptionsRequest::default();
    for group in 0..50 {
        let machine = MACHINES[group % MACHINES.len()];
        let machine = Size { cores: machine.cores + 2 * (group / MACHINES.len()) as u64, ..machine };
        add_option(&mut request, &pack(machine, &pods));
    }

    let bytes = prost::bytes::Bytes::from(request.encode_to_vec());
    Timings::of(0..21, |_| {
        engine.best_options(&BestOptionsRequest::decode(bytes.clone()).unwrap(), &Budget::default()).unwrap()
    })
}

/// Encodes a length-delimited protobuf field. The autoscaler sends pods and nodes in Kubernetes' protobuf encoding, so
/// the field numbers below are those of `k8s.io/api/core/v1`.
fn field(number: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::bytes::encode(number, &content.as_ref().to_vec(), &mut encoded);
    encoded
}

/// Encodes a map from resource names to quantities, as the field of this number.
fn resources(number: u32, size: Size) -> Vec<u8> {
    let entry = |name: &str, quantity: String| field(number, [field(1, name), field(2, field(1, quantity))].concat());
    let gpus = entry(GPU, size.gpus.to_string());
    let cpu = entry("cpu", size.cores.to_string());
    let memory = entry("memory", format!("{}Gi", size.memory_gib));
    if size.gpus > 0 { [gpus, cpu, memory].concat() } else { [cpu, memory].concat() }
}

/// Encodes a pod of about 1 KB, most of it environment. Like a real pod, it has a name and a token volume of its own.
fn pod(name: &str, size: Size) -> Vec<u8> {
    let variable = |index| field(7, [field(1, format!("VARIABLE_{index}")), field(2, "x".repeat(24))].concat());
    let environment = (0..16).flat_map(variable).collect();
    let limits_and_requests = [resources(1, size), resources(2, size)].concat();
    let container = [field(1, "main"), field(2, "job:1"), environment, field(8, limits_and_requests)].concat();

    let volume = field(1, format!("token-{name}"));
    let toleration = [field(1, GPU), field(2, "Exists")].concat();
    let spec = [field(1, volume), field(2, container), field(22, toleration)].concat();
    let metadata = field(1, name);
    [field(1, metadata), field(2, spec)].concat()
}

/// Adds to the request the option of growing a new node group by the packing's nodes.
fn add_option(request: &mut BestOptionsRequest, packing: &Packing) {
    let id = format!("group-{}", request.options.len());
    let metadata = field(1, &id);
    let status = resources(2, packing.machine);
    request.node_bytes_map.insert(id.clone(), [field(1, metadata), field(3, status)].concat().into());

    request.options.push(grpcplugin::Option {
        node_group_id: id,
        node_count: packing.nodes as i32,
        pod_bytes: packing.pods.iter().map(|&(number, size)| pod(&format!("pod-{number}"), size).into()).collect(),
        ..Default::default()
    });
}

/// A pod's number, and what it requests.
type Pod = (u64, Size);

/// The result of packing pods onto new nodes of one machine type.
struct Packing {
    machine: Size,
    /// The pods that the machine is large enough for.
    pods: Vec<Pod>,
    nodes: u64,
    idle_gpus: u64,
    /// The share of CPU that is left over, plus the share of memory. This is what `least-waste` minimises.
    waste: f64,
}

/// Packs the pods that fit, largest first, as the autoscaler's estimator does.
fn pack(machine: Size, pods: &[Pod]) -> Packing {
    let mut fitting: Vec<_> = pods.iter().copied().filter(|&(_, size)| machine.holds(size)).collect();
    fitting.sort_by_key(|(_, size)| Reverse(size.cores * machine.memory_gib + size.memory_gib * machine.cores));

    let mut free_by_node: Vec<Size> = Vec::new();
    for &(_, size) in &fitting {
        match free_by_node.iter_mut().find(|free| free.holds(size)) {
            Some(free) => *free = free.minus(size),
            None => free_by_node.push(machine.minus(size)),
        }
    }

    let nodes = free_by_node.len() as u64;
    let total_free = |resource: fn(&Size) -> u64| free_by_node.iter().map(resource).sum::<u64>();
    let share_free = |resource: fn(&Size) -> u64| total_free(resource) as f64 / (nodes * resource(&machine)) as f64;
    Packing {
        machine,
        pods: fitting,
        nodes,
        idle_gpus: total_free(|size| size.gpus),
        waste: share_free(|size| size.cores) + share_free(|size| size.memory_gib),
    }
}

/// Makes up to 36 pending pods, of three sizes. Two sizes in seven ask for no GPU.
fn random_pods(random: &mut fastrand::Rng) -> Vec<Pod> {
    let mut random_size = || {
        let gpus = random.choice([0, 0, 1, 1, 2, 4, 8]).unwrap();
        Size::new(gpus, gpus.max(1) * random.u64(2..=12), gpus.max(1) * random.u64(8..=64))
    };
    let sizes = [random_size(), random_size(), random_size()];
    (0..random.u64(1..=36)).map(|number| (number, random.choice(sizes).unwrap())).collect()
}

/// Plays the autoscaler's loops until every pod has a node, and returns the GPUs that are then idle.
///
/// `narrow` gives the positions of the options that an expander keeps, and `least-waste` settles what is left.
fn scale_up(machines: &[Size], mut pods: Vec<Pod>, narrow: impl Fn(&[Packing]) -> Vec<usize>) -> u64 {
    let mut idle_gpus = 0;
    while !pods.is_empty() {
        let packings = machines.iter().map(|&machine| pack(machine, &pods));
        let options: Vec<_> = packings.filter(|packing| packing.nodes > 0).collect();
        let kept = narrow(&options).into_iter().map(|position| &options[position]);
        let chosen = kept.min_by(|left, right| left.waste.total_cmp(&right.waste)).expect("one machine holds any pod");
        idle_gpus += chosen.idle_gpus;
        pods.retain(|pod| !chosen.pods.contains(pod));
    }
    idle_gpus
}

/// Plays 500 random scale-ups under each expander, and counts them all.
fn compare_with_least_waste(engine: &Engine) {
    let ask_landfall = |options: &[Packing]| {
        let mut request = BestOptionsRequest::default();
        options.iter().for_each(|packing| add_option(&mut request, packing));
        engine.best_options(&request, &Budget::default()).unwrap().best
    };
    let play = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let pods = random_pods(&mut random);
        let [smaller @ .., largest] = MACHINES;
        let machines = [random.choose_multiple(smaller, 3), vec![largest, CPU_MACHINE]].concat();
        let ours = scale_up(&machines, pods.clone(), ask_landfall);
        (ours, scale_up(&machines, pods, |options| (0..options.len()).collect()))
    };

    let (ours, theirs): (Vec<u64>, Vec<u64>) = (0..500).map(play).unzip();
    let count = |order| ours.iter().zip(&theirs).filter(|(ours, theirs)| ours.cmp(theirs) == order).count();
    println!("idle GPUs: Landfall {}, least-waste {}", ours.iter().sum::<u64>(), theirs.iter().sum::<u64>());
    println!("fewer in {}, as many in {}, more in {}", count(Less), count(Equal), count(Greater));
}
