//! How long the expander takes on a very large request, and how many GPUs its choices leave idle.

mod common;

use common::*;
use landfall::bench::proto::grpcplugin::{self, BestOptionsRequest};
use landfall::bench::{Cancellation, Engine};
use prost::Message;

/// GPUs, cores and GiB.
type Size = [u64; 3];

const MACHINES: [Size; 8] =
    [[1, 8, 32], [1, 32, 128], [2, 24, 170], [2, 64, 256], [4, 48, 192], [4, 96, 768], [8, 64, 488], [8, 192, 2048]];

fn field(number: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::bytes::encode(number, &content.as_ref().to_vec(), &mut encoded);
    encoded
}

fn resources(number: u32, [gpus, cores, gib]: Size) -> Vec<u8> {
    let amounts = [(GPU, gpus.to_string()), ("cpu", cores.to_string()), ("memory", format!("{gib}Gi"))];
    amounts.map(|(name, amount)| field(number, [field(1, name), field(2, field(1, amount))].concat())).concat()
}

/// About 1 KB, most of it environment, with a name and a token volume of its own as real pods have.
fn pod(name: &str, size: Size) -> Vec<u8> {
    let environment =
        (0..16).flat_map(|at| field(7, [field(1, format!("VARIABLE_{at}")), field(2, "x".repeat(24))].concat()));
    let container = [
        field(1, "main"),
        field(2, "job:1"),
        environment.collect(),
        field(8, [1, 2].map(|it| resources(it, size)).concat()),
    ];
    let toleration = [field(1, GPU), field(2, "Exists")].concat();
    let spec = [field(1, field(1, format!("token-{name}"))), field(2, container.concat()), field(22, toleration)];
    [field(1, field(1, name)), field(2, spec.concat())].concat()
}

fn add_option(request: &mut BestOptionsRequest, machine: Size, nodes: u64, pods: impl Iterator<Item = Vec<u8>>) {
    let id = format!("group-{}", request.options.len());
    request
        .node_bytes_map
        .insert(id.clone(), [field(1, field(1, &id)), field(3, resources(2, machine))].concat().into());
    let pod_bytes = pods.map(Into::into).collect();
    request.options.push(grpcplugin::Option {
        node_group_id: id,
        node_count: nodes as i32,
        pod_bytes,
        ..Default::default()
    });
}

fn main() {
    let engine = engine(Fleet::new(NODES).snapshot());
    let time = |are_shared: bool| {
        let mut request = BestOptionsRequest::default();
        for group in 0..100 {
            let pods = (0..1000).map(|at| pod(&format!("{}-{at}", if are_shared { 0 } else { group }), [1, 4, 16]));
            add_option(&mut request, MACHINES[group % MACHINES.len()], 1000, pods);
        }
        let bytes = prost::bytes::Bytes::from(request.encode_to_vec());
        Timings::of(0..5, |_| {
            engine.best_options(&BestOptionsRequest::decode(bytes.clone()).unwrap(), &Cancellation::default()).unwrap()
        })
    };
    let baseline = time(true);
    baseline.report("100 groups, each with the same 1,000 pods", &baseline);
    time(false).report("100 groups, each with 1,000 pods of its own", &baseline);
    compare(&engine);
}

struct Outcome {
    covered: usize,
    idle_gpus: u64,
    /// The share of CPU that is left over, plus the share of memory: what `least-waste` minimises.
    waste: f64,
}

/// Packs the pods that fit, largest first, as the autoscaler's estimator does. Returns them with the node count.
fn pack(machine: Size, pods: &[Size]) -> (Vec<Size>, u64, Outcome) {
    let holds = |room: &Size, pod: &Size| room.iter().zip(pod).all(|(room, pod)| pod <= room);
    let (mut fitting, mut rooms) =
        (pods.iter().copied().filter(|pod| holds(&machine, pod)).collect::<Vec<_>>(), Vec::new());
    fitting.sort_by(|a, b| b.cmp(a));
    for pod in &fitting {
        let at = rooms.iter().position(|room| holds(room, pod)).unwrap_or(rooms.len());
        rooms.resize(rooms.len().max(at + 1), machine);
        rooms[at] = std::array::from_fn(|resource| rooms[at][resource] - pod[resource]);
    }
    let (nodes, left) = (rooms.len() as u64, |resource: usize| rooms.iter().map(|room| room[resource]).sum::<u64>());
    let waste = [1, 2].iter().map(|&it| left(it) as f64 / (nodes * machine[it]) as f64).sum();
    let outcome = Outcome { covered: fitting.len(), idle_gpus: left(0), waste };
    (fitting, nodes, outcome)
}

fn compare(engine: &Engine) {
    let (mut equal, mut better, mut covers_more, mut idle) = (0, 0, 0, [0, 0]);
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let shapes = [(); 2].map(|()| {
            let gpus = random.choice([1, 1, 1, 2, 4]).unwrap();
            [gpus, gpus * random.u64(2..=12), gpus * random.u64(8..=64)]
        });
        let pods: Vec<_> = (0..random.usize(1..=12)).map(|_| random.choice(shapes).unwrap()).collect();
        let (mut request, mut outcomes) = (BestOptionsRequest::default(), Vec::new());
        for machine in random.choose_multiple(MACHINES, 5) {
            let (fitting, nodes, outcome) = pack(machine, &pods);
            if nodes > 0 {
                add_option(&mut request, machine, nodes, fitting.iter().map(|&size| pod("p", size)));
                outcomes.push(outcome);
            }
        }
        let Some(theirs) = outcomes.iter().min_by(|a, b| a.waste.total_cmp(&b.waste)) else { continue };
        let ours = &outcomes[engine.best_options(&request, &Cancellation::default()).unwrap().0[0]];
        assert!((ours.covered, theirs.idle_gpus) >= (theirs.covered, ours.idle_gpus), "worse on seed {seed}");
        if ours.covered > theirs.covered {
            covers_more += 1;
        } else {
            (equal, better) = (equal + 1, better + usize::from(ours.idle_gpus < theirs.idle_gpus));
            idle = [idle[0] + ours.idle_gpus, idle[1] + theirs.idle_gpus];
        }
    }
    println!(
        "{covers_more} scale-ups cover more pods than least-waste; of {equal} at equal coverage, {better} idle fewer GPUs"
    );
    println!("idle GPUs at equal coverage: Landfall {}, least-waste {}", idle[0], idle[1]);
}
