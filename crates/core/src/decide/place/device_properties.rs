//! Property tests of the shortcuts for device claims: alike nodes are judged together, and copies of a pod are counted
//! without a fork. Each must agree with taking one node and one pod at a time.

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{JobQuery, TopologyRequest, capacity, place};
use crate::budget::Budget;
use crate::decide::inventory::{Card, cards_on};
use crate::decide::{AdmittedPod, Candidates, Fork, Pipeline, PodQuery, Reservation};
use crate::index::{NodeSet, Slot, Snapshot};
use crate::manifest::{Decoder, PodSet, Workload};
use crate::model::{Event, FeatureFlags, Key, Kind, PodInfo, PodInterners, Settings};
use crate::rules::Cause;

const CASES: u64 = 150;
const NODES: usize = 24;
const GPU_DRIVER: &str = "gpu.nvidia.com";
const NIC_DRIVER: &str = "nic.example.com";

struct Case {
    cluster: Snapshot,
    workload: Workload,
    settings: Settings,
    candidates: Candidates,
    budget: Budget,
}

/// What sets one model of node apart, besides its number of cards.
#[derive(Clone, Copy, PartialEq)]
enum Trait {
    Plain,
    WithNics,
    Tainted,
    Partitioned,
    Shareable,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn slices(node: &str, cards: usize, model_trait: Trait, product: &str) -> Vec<Value> {
    let card = |index: usize| {
        let uuid = format!("{node}-{index}");
        let attributes = json!({"product": {"string": product}, "uuid": {"string": uuid}, "numa": {"int": index / 2}});
        let mut device = json!({"name": format!("gpu-{index}"), "attributes": attributes});
        match model_trait {
            Trait::Tainted if index == 0 => device["taints"] = json!([{"key": "broken", "effect": "NoSchedule"}]),
            Trait::Partitioned => {
                device["consumesCounters"] = json!([{"counterSet": "card", "counters": {"slots": {"value": "1"}}}]);
            }
            Trait::Shareable => {
                device["allowMultipleAllocations"] = true.into();
                device["capacity"] = json!({"memory": {"value": "2", "requestPolicy": {"default": "1"}}});
            }
            _ => {}
        }
        device
    };
    let slice = |name: &str, driver: &str, slice_count: u32, mut spec: Value| {
        spec["driver"] = driver.into();
        spec["nodeName"] = node.into();
        spec["pool"] = json!({"name": node, "generation": 1, "resourceSliceCount": slice_count});
        json!({"metadata": {"name": format!("{node}-{name}")}, "spec": spec})
    };

    let devices = json!({"devices": (0..cards).map(card).collect_vec()});
    let counters = json!({"sharedCounters": [{"name": "card", "counters": {"slots": {"value": "2"}}}]});
    let nics = json!({"devices": [{"name": "nic-0"}, {"name": "nic-1"}]});
    match model_trait {
        Trait::Partitioned => vec![slice("gpus", GPU_DRIVER, 2, devices), slice("counters", GPU_DRIVER, 2, counters)],
        Trait::WithNics => vec![slice("gpus", GPU_DRIVER, 1, devices), slice("nics", NIC_DRIVER, 1, nics)],
        _ => vec![slice("gpus", GPU_DRIVER, 1, devices)],
    }
}

/// Nodes of two models, whose slices and claims have changed a few times.
fn random_cluster(random: &mut Rng) -> Snapshot {
    use Trait::*;
    let mut events = Vec::new();
    let mut decoder = Decoder::default();
    let mut object = |kind, object: Value| decoder.decode(kind, &object.to_string()).unwrap();
    for (class, driver) in [("gpu", GPU_DRIVER), ("nic", NIC_DRIVER)] {
        let selectors = json!([{"cel": {"expression": format!("device.driver == '{driver}'")}}]);
        events.push(object(Kind::DeviceClass, json!({"metadata": {"name": class}, "spec": {"selectors": selectors}})));
    }

    let traits = [Plain, Plain, WithNics, WithNics, Tainted, Partitioned, Shareable];
    let models = [(); 2].map(|()| (pick(random, &[2, 4]), pick(random, &traits)));
    for node in (0..NODES).map(|index| format!("n{index}")) {
        let allocatable = json!({"pods": random.u32(2..6)});
        events.push(object(Kind::Node, json!({"metadata": {"name": node}, "status": {"allocatable": allocatable}})));
        let (cards, model_trait) = pick(random, &models);
        for _version in 0..2 {
            let product = pick(random, &["a", "a", "b"]);
            let published = slices(&node, cards, model_trait, product).into_iter();
            events.extend(published.map(|slice| object(Kind::ResourceSlice, slice)));
        }
        for number in 0..random.usize(..3) {
            let name = format!("{node}-{number}");
            let (driver, prefix) = pick(random, &[(GPU_DRIVER, "gpu"), (GPU_DRIVER, "gpu"), (NIC_DRIVER, "nic")]);
            let result =
                json!({"driver": driver, "pool": node, "device": format!("{prefix}-{}", random.usize(..cards))});
            let status = json!({"allocation": {"devices": {"results": [result]}}});
            let metadata = json!({"name": name, "namespace": "default"});
            events.push(object(Kind::ResourceClaim, json!({"metadata": metadata, "status": status})));
            if random.usize(..4) == 0 {
                events.push(Event::Delete(Kind::ResourceClaim, Key::new("default", &name)));
            }
        }
    }
    random.shuffle(&mut events);
    let mut cluster = Snapshot::default();
    cluster.extend(events);
    cluster
}

fn random_devices(random: &mut Rng) -> Value {
    let mut requests = Vec::new();
    for number in 0..pick(random, &[1, 1, 2]) {
        let class = if number == 0 { "gpu" } else { pick(random, &["gpu", "nic"]) };
        let mut exactly = json!({"deviceClassName": class, "count": random.u32(1..=2)});
        let test = pick(random, &["", "", "product == 'a'", "numa == 0", "uuid.endsWith('1-1')"]);
        if class == "gpu" && !test.is_empty() {
            exactly["selectors"] =
                json!([{"cel": {"expression": format!("device.attributes['{GPU_DRIVER}'].{test}")}}]);
        }
        match random.u32(..8) {
            0 => exactly["tolerations"] = json!([{"operator": "Exists"}]),
            1 => exactly = json!({"deviceClassName": class, "allocationMode": "All"}),
            _ => {}
        }
        requests.push(json!({"name": format!("r{number}"), "exactly": exactly}));
    }
    let on_one_numa_node = json!({"requests": ["r0"], "matchAttribute": format!("{GPU_DRIVER}/numa")});
    json!({"requests": requests, "constraints": (random.u32(..3) == 0).then_some([on_one_numa_node])})
}

impl Case {
    fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let feature_flags = FeatureFlags { version: Some("1.36.0".parse().unwrap()), gates: Vec::new() };
        let settings = Settings { feature_flags, ..Settings::default() };
        let mut cluster = random_cluster(random);
        cluster.configure(&settings);

        let template = json!({
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaimTemplate",
            "metadata": {"name": "devices"},
            "spec": {"spec": {"devices": random_devices(random)}},
        });
        let spec = json!({
            "containers": [{"name": "main", "image": "app"}],
            "resourceClaims": [{"name": "devices", "resourceClaimTemplateName": "devices"}],
        });
        let pod = json!({"kind": "Pod", "metadata": {"name": "p"}, "spec": spec});
        let workload = Workload::from_documents(vec![template, pod], "").unwrap();
        Self { cluster, workload, settings, candidates: Candidates::default(), budget: Budget::default() }
    }

    fn query(&self) -> PodQuery<'_> {
        let Self { cluster, workload, settings, candidates, budget } = self;
        PodQuery { cluster, settings, workload, set: &workload.pod_sets[0], candidates, budget }
    }
}

/// Each of `nodes` that fails, with each cause.
fn failures(admitted: &AdmittedPod<'_>, nodes: &NodeSet) -> Vec<(Slot, Cause)> {
    let cycle = admitted.cycle();
    let pipeline = Pipeline::new(&cycle, nodes);
    let rejections = pipeline.filters.iter().flat_map(|(_, filter)| filter.rejections(nodes));
    let by_node = rejections.flat_map(|rejection| rejection.nodes.into_ones().zip(std::iter::repeat(rejection.cause)));
    by_node.sorted().collect()
}

/// Binds copies of the pod on each node for as long as the rules allow. Returns how many that is, by slot.
fn fill_one_by_one(admitted: &AdmittedPod<'_>, fork: &mut Fork) -> Vec<u32> {
    let nodes = &admitted.cluster.nodes;
    let mut counts = vec![0; nodes.all().len()];
    for node in nodes.all().ones() {
        loop {
            let mut pod = admitted.pod.clone();
            pod.metadata.name = format!("copy-{node}-{}", counts[node]).into();
            let reservation = {
                let cycle = admitted.cycle_for(fork.snapshot(), &pod);
                let pipeline = Pipeline::new(&cycle, &nodes.set_of([node]));
                if pipeline.feasible().is_clear() {
                    break;
                }
                Reservation::on(node, &pipeline, &pod.metadata.name)
            };
            fork.bind(PodInfo::new(pod, &mut PodInterners::default()), node, reservation);
            counts[node] += 1;
        }
    }
    counts
}

#[test]
fn nodes_that_are_judged_together_fail_as_each_does_alone() {
    let mut causes = Vec::new();
    for seed in 0..CASES {
        let case = Case::new(seed);
        let admitted = AdmittedPod::new(case.query()).unwrap();
        let nodes = &case.cluster.nodes;
        let alone = nodes.all().ones().flat_map(|node| failures(&admitted, &nodes.set_of([node]))).collect_vec();
        assert_eq!(failures(&admitted, nodes.all()), alone, "seed {seed}");
        causes.extend(alone.into_iter().map(|(_, cause)| cause));
    }
    assert!(causes.into_iter().sorted().dedup().count() >= 4, "the cases are one-sided");
}

#[test]
fn copies_that_are_counted_are_those_that_can_be_bound_one_by_one() {
    let mut fitting_cases = 0;
    for seed in 0..CASES {
        let case = Case::new(seed);
        let admitted = AdmittedPod::new(case.query()).unwrap();
        let mut fork = Fork::of(&admitted.cluster);
        let counts = fill_one_by_one(&admitted, &mut fork);
        let total: u32 = counts.iter().sum();
        let cards_left = (0..counts.len()).flat_map(|node| cards_on(fork.snapshot(), node)).filter(Card::is_free);

        let counted = capacity(case.query(), None).unwrap().total;
        assert_eq!((counted.pods, counted.unusable_gpus), (total.into(), cards_left.count() as u64), "seed {seed}");
        if total == 0 {
            continue;
        }

        let sets = [PodSet { count: total, ..case.query().set.clone() }];
        let job = JobQuery { query: case.query(), sets: &sets, topology: &TopologyRequest::default(), position: 0 };
        let mut placed = vec![0; counts.len()];
        for assignment in place(&job).unwrap().assignments {
            placed[assignment.node] += assignment.count;
        }
        assert_eq!(placed, counts, "seed {seed}");

        let running = super::place_and_start(&job).unwrap().1.unwrap();
        for node in 0..counts.len() {
            let taken = |cluster: &Snapshot| cluster.devices.local(node).iter().map(|offer| offer.taken).collect_vec();
            assert_eq!(taken(&running), taken(fork.snapshot()), "seed {seed}");
        }
        fitting_cases += 1;
    }
    assert!(fitting_cases > CASES / 2, "the cases are one-sided");
}
