//! Times the Cluster Autoscaler expander on a very large request, and compares the GPUs that its choices leave idle
//! with those that the autoscaler's own `least-waste` expander would.

mod common;

use common::fleet::{GPU, NODES};
use common::{Fleet, Timings, engine};
use landfall::bench::proto::grpcplugin::{self, BestOptionsRequest};
use landfall::bench::{Budget, Engine};
use prost::Message;

/// What a machine offers or a pod requests. Sizes are ordered by GPUs, then cores, then memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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

    let baseline = time_large_request(&engine, |_group, index| format!("0-{index}"));
    baseline.report("100 groups, each with the same 1,000 pods", &baseline);
    time_large_request(&engine, |group, index| format!("{group}-{index}"))
        .report("100 groups, each with 1,000 pods of its own", &baseline);

    compare_with_least_waste(&engine);
}

/// Times decoding and answering a request of 100 node groups with 1,000 pods each.
fn time_large_request(engine: &Engine, pod_name: fn(usize, usize) -> String) -> Timings {
    let mut request = BestOptionsRequest::default();
    for group in 0..100 {
        let pods = (0..1000).map(|index| pod(&pod_name(group, index), Size::new(1, 4, 16)));
        add_option(&mut request, MACHINES[group % MACHINES.len()], 1000, pods);
    }

    let bytes = prost::bytes::Bytes::from(request.encode_to_vec());
    Timings::of(0..5, |_| {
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
    [gpus, cpu, memory].concat()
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

/// Adds to the request the option of growing a new node group of this machine by `nodes`, for these pods.
fn add_option(request: &mut BestOptionsRequest, machine: Size, nodes: u64, pods: impl Iterator<Item = Vec<u8>>) {
    let id = format!("group-{}", request.options.len());
    let metadata = field(1, &id);
    let status = resources(2, machine);
    request.node_bytes_map.insert(id.clone(), [field(1, metadata), field(3, status)].concat().into());

    request.options.push(grpcplugin::Option {
        node_group_id: id,
        node_count: nodes as i32,
        pod_bytes: pods.map(Into::into).collect(),
        ..Default::default()
    });
}

/// The result of packing pods onto new nodes of one machine type.
struct Packing {
    /// The pods that the machine is large enough for.
    pods: Vec<Size>,
    nodes: u64,
    idle_gpus: u64,
    /// The share of CPU that is left over, plus the share of memory. This is what `least-waste` minimises.
    waste: f64,
}

/// Packs the pods that fit, largest first, as the autoscaler's estimator does.
fn pack(machine: Size, pods: &[Size]) -> Packing {
    let mut fitting: Vec<_> = pods.iter().copied().filter(|&pod| machine.holds(pod)).collect();
    fitting.sort_by(|left, right| right.cmp(left));

    let mut free_by_node: Vec<Size> = Vec::new();
    for &pod in &fitting {
        match free_by_node.iter_mut().find(|free| free.holds(pod)) {
            Some(free) => *free = free.minus(pod),
            None => free_by_node.push(machine.minus(pod)),
        }
    }

    let nodes = free_by_node.len() as u64;
    let total_free = |resource: fn(&Size) -> u64| free_by_node.iter().map(resource).sum::<u64>();
    let share_free = |resource: fn(&Size) -> u64| total_free(resource) as f64 / (nodes * resource(&machine)) as f64;
    Packing {
        pods: fitting,
        nodes,
        idle_gpus: total_free(|size| size.gpus),
        waste: share_free(|size| size.cores) + share_free(|size| size.memory_gib),
    }
}

/// Makes up to twelve pending pods, of two sizes.
fn random_pods(random: &mut fastrand::Rng) -> Vec<Size> {
    let mut random_size = || {
        let gpus = random.choice([1, 1, 1, 2, 4]).unwrap();
        Size::new(gpus, gpus * random.u64(2..=12), gpus * random.u64(8..=64))
    };
    let sizes = [random_size(), random_size()];
    (0..random.usize(1..=12)).map(|_| random.choice(sizes).unwrap()).collect()
}

/// Lets both expanders choose in 500 random scale-ups. Landfall must never cover fewer pods, nor leave more GPUs idle
/// when it covers as many.
fn compare_with_least_waste(engine: &Engine) {
    let mut covers_more = 0;
    let mut covers_equally = 0;
    let mut idles_fewer = 0;
    let mut our_idle_gpus = 0;
    let mut their_idle_gpus = 0;

    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let pods = random_pods(&mut random);
        let mut request = BestOptionsRequest::default();
        let mut packings = Vec::new();
        for machine in random.choose_multiple(MACHINES, 5) {
            let packing = pack(machine, &pods);
            if packing.nodes > 0 {
                add_option(&mut request, machine, packing.nodes, packing.pods.iter().map(|&size| pod("p", size)));
                packings.push(packing);
            }
        }

        let Some(theirs) = packings.iter().min_by(|left, right| left.waste.total_cmp(&right.waste)) else { continue };
        let (best, _reason) = engine.best_options(&request, &Budget::default()).unwrap();
        let ours = &packings[best[0]];
        if ours.pods.len() > theirs.pods.len() {
            covers_more += 1;
            continue;
        }

        assert!(ours.pods.len() == theirs.pods.len() && ours.idle_gpus <= theirs.idle_gpus, "worse on seed {seed}");
        covers_equally += 1;
        idles_fewer += usize::from(ours.idle_gpus < theirs.idle_gpus);
        our_idle_gpus += ours.idle_gpus;
        their_idle_gpus += theirs.idle_gpus;
    }

    println!(
        "{covers_more} scale-ups cover more pods than least-waste; \
         of {covers_equally} at equal coverage, {idles_fewer} idle fewer GPUs"
    );
    println!("idle GPUs at equal coverage: Landfall {our_idle_gpus}, least-waste {their_idle_gpus}");
}
