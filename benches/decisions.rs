//! Times Score, Filter and Explain from manifest text to response, at 5,000 nodes and 150,000 pods.
//!
//! Each printed ratio is to the first row.

mod common;

use std::ops::Range;

use common::fleet::{GPU, NODES, gpu_pod, node_name, unschedulable_pod, with_spread};
use common::{Fleet, Timings, engine, workload};
use landfall::bench::proto::{ExplainRequest, ExplainResponse, FilterRequest, ScoreRequest};
use landfall::bench::{Budget, Engine, Kind, Snapshot};
use serde_json::{Value, json};

const DRIVER: &str = "gpu.nvidia.com";
/// The quarters of a card that each of its partitions covers: two halves, and four quarters.
const PARTITIONS: [Range<usize>; 6] = [0..2, 2..4, 0..1, 1..2, 2..3, 3..4];

fn main() {
    let mut fleet = Fleet::new(NODES);
    let snapshot = fleet.snapshot();
    let plain = engine(snapshot.clone());
    let baseline = score(&plain, 2000, |index| gpu_pod(index, 1).to_string());
    baseline.report("Score: GPUs, node affinity", &baseline);
    score(&plain, 2000, spread_pod).report("Score: the same with anti-affinity and spread", &baseline);

    let requests =
        (0..2000).map(|index| FilterRequest { workload: workload(gpu_pod(index, 16)), ..Default::default() });
    Timings::of(requests, |request| assert_eq!(plain.filter(request, &Budget::default()).unwrap().feasible_count, 0))
        .report("Filter: fits nowhere", &baseline);

    explain(&plain, |index| gpu_pod(index, 1).to_string(), |answer| answer.feasible_count > 0)
        .report("Explain: fits", &baseline);
    explain(&plain, |index| unschedulable_pod(index).to_string(), |answer| !answer.fixes.is_empty())
        .report("Explain with fixes: five pods that fit nowhere", &baseline);
    explain(&plain, preemptor, |answer| answer.preemption.is_some())
        .report("Explain with a preemption plan and fixes", &baseline);

    time_claims(&snapshot, &mut fleet, &baseline);
}

/// Times claims on nodes with whole cards, and on the same nodes with cards that can also be had in partitions.
fn time_claims(snapshot: &Snapshot, fleet: &mut Fleet, baseline: &Timings) {
    let whole = engine(add_devices(snapshot.clone(), fleet, &[]));
    let partitionable = engine(add_devices(snapshot.clone(), fleet, &PARTITIONS));
    let eight_cards = |index| pod_with_claim(json!({ "requests": [cards(index, 8)] }));
    let eight_on_a_fabric = |index| {
        let constraints = json!([{ "matchAttribute": format!("{DRIVER}/fabric") }]);
        pod_with_claim(json!({ "requests": [cards(index, 8)], "constraints": constraints }))
    };

    score(&whole, 300, eight_cards).report("Score: a claim for 8 of 40,000 devices", baseline);
    score(&whole, 300, eight_on_a_fabric).report("Score: the same with matchAttribute", baseline);
    score(&partitionable, 300, eight_cards).report("Score: a claim for 8 of 40,000 partitionable cards", baseline);
    score(&partitionable, 300, eight_on_a_fabric).report("Score: the same with matchAttribute", baseline);
    score(&partitionable, 300, |_| pod_with_claim(json!({ "requests": [quarters(12)] })))
        .report("Score: a claim for 12 partitions of those cards", baseline);

    // Each request could be met alone, so counting does not refuse it.
    let hopeless = |index| pod_with_claim(json!({ "requests": [cards(index, 5), quarters(13)] }));
    let requests = (0..30).map(|index| FilterRequest { workload: workload(hopeless(index)), ..Default::default() });
    let refuse = |request| {
        let answer = partitionable.filter(request, &Budget::default()).unwrap();
        assert_eq!((answer.feasible_count, answer.unknown_count), (0, 0));
    };
    Timings::of(requests, refuse).report("Filter: a hopeless claim for cards and partitions", baseline);
}

fn score(engine: &Engine, count: usize, manifest: impl Fn(usize) -> String) -> Timings {
    let requests =
        (0..count).map(|index| ScoreRequest { workload: workload(manifest(index)), limit: 10, ..Default::default() });
    Timings::of(requests, |request| assert_eq!(engine.score(request, &Budget::default()).unwrap().nodes.len(), 10))
}

fn explain(engine: &Engine, manifest: impl Fn(usize) -> String, is_right: fn(&ExplainResponse) -> bool) -> Timings {
    let requests = (0..300).map(|index| ExplainRequest { workload: workload(manifest(index)), ..Default::default() });
    Timings::of(requests, |request| assert!(is_right(&engine.explain(request, &Budget::default()).unwrap())))
}

fn spread_pod(index: usize) -> String {
    with_spread(gpu_pod(index, 1)).to_string()
}

/// Builds a pod that wants nearly all the CPU of the largest nodes. About 700 of them are candidates for preemption,
/// with many victims each.
fn preemptor(index: usize) -> String {
    let mut pod = with_spread(gpu_pod(index, 8));
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = 191.into();
    pod["spec"]["priorityClassName"] = "system-cluster-critical".into();
    pod.to_string()
}

/// Adds eight cards to every node, each offered whole and in these partitions. Each card has a serial number of its own,
/// and one in ten has one of its devices allocated.
fn add_devices(mut snapshot: Snapshot, fleet: &mut Fleet, partitions: &[Range<usize>]) -> Snapshot {
    let mut random = fastrand::Rng::with_seed(2);
    let mut add = |kind, object: Value| snapshot.apply(&fleet.decode(kind, &object.to_string()));
    let is_gpu = json!([{ "cel": { "expression": format!("device.driver == '{DRIVER}'") } }]);
    add(Kind::DeviceClass, json!({ "metadata": { "name": DRIVER }, "spec": { "selectors": is_gpu } }));

    for (index, node) in (0..NODES).map(node_name).enumerate() {
        let pool =
            json!({ "name": node, "generation": 1, "resourceSliceCount": if partitions.is_empty() { 1 } else { 2 } });
        let devices: Value = (0..8).flat_map(|card| devices_of_card(index, card, partitions)).collect();
        let spec = json!({ "driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices });
        add(Kind::ResourceSlice, json!({ "metadata": { "name": node }, "spec": spec }));
        if !partitions.is_empty() {
            let sets: Value =
                (0..8).map(|card| json!({ "name": format!("gpu-{card}"), "counters": counters(0..4) })).collect();
            let spec = json!({ "driver": DRIVER, "nodeName": node, "pool": pool, "sharedCounters": sets });
            add(Kind::ResourceSlice, json!({ "metadata": { "name": format!("{node}-counters") }, "spec": spec }));
        }

        for card in 0..8 {
            if random.usize(..10) != 0 {
                continue;
            }
            let device = format!("gpu-{card}-{}", index % (partitions.len() + 1));
            let results = json!([{ "driver": DRIVER, "pool": node, "device": device }]);
            let status = json!({ "allocation": { "devices": { "results": results } } });
            add(Kind::ResourceClaim, json!({ "metadata": { "name": format!("{node}-{card}") }, "status": status }));
        }
    }

    snapshot
}

/// Builds the whole card, and then each of its partitions.
fn devices_of_card(node: usize, card: usize, partitions: &[Range<usize>]) -> Vec<Value> {
    let (product, memory) = [("H100", 80), ("A100", 80), ("A100", 40)][node % 3];
    let mut devices = Vec::new();
    for (number, quarters) in std::iter::once(&(0..4)).chain(partitions).enumerate() {
        let attributes = json!({
            "productName": { "string": product }, "uuid": { "string": format!("GPU-{node}-{card}") },
            "index": { "int": card }, "fabric": { "int": 0 }, "driverVersion": { "version": "570.86.15" },
        });
        let capacity = json!({ "memory": { "value": format!("{}Gi", memory * quarters.len() / 4) } });
        let mut device =
            json!({ "name": format!("gpu-{card}-{number}"), "attributes": attributes, "capacity": capacity });
        if !partitions.is_empty() {
            device["consumesCounters"] =
                json!([{ "counterSet": format!("gpu-{card}"), "counters": counters(quarters.clone()) }]);
        }
        devices.push(device);
    }
    devices
}

fn counters(quarters: Range<usize>) -> Value {
    quarters.map(|quarter| (format!("quarter-{quarter}"), json!({ "value": "1" }))).collect()
}

/// Builds a request for whole cards of 80Gi. Its selector differs from one call to the next.
fn cards(index: usize, count: usize) -> Value {
    request("cards", count, &format!("compareTo(quantity('{}Gi')) >= 0", 41 + index % 39))
}

/// Builds a request for partitions of 20Gi, which are quarters of those cards.
fn quarters(count: usize) -> Value {
    request("quarters", count, "compareTo(quantity('20Gi')) == 0")
}

fn request(name: &str, count: usize, memory_test: &str) -> Value {
    let selectors = [
        format!("device.attributes['{DRIVER}'].productName.lowerAscii().matches('^.100$')"),
        format!("device.capacity['{DRIVER}'].memory.{memory_test}"),
    ];
    let selectors = selectors.map(|expression| json!({ "cel": { "expression": expression } }));
    json!({ "name": name, "exactly": { "deviceClassName": DRIVER, "count": count, "selectors": selectors } })
}

/// Builds a pod and its claim. No other rule keeps the pod off any but the cordoned nodes, so nearly every device is
/// looked at.
fn pod_with_claim(devices: Value) -> String {
    let claim = json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": { "name": "gpus" },
        "spec": { "devices": devices },
    });

    let spec = json!({
        "containers": [{ "name": "main", "image": "job:1" }],
        "tolerations": [{ "key": GPU, "operator": "Exists" }, { "key": "dedicated", "operator": "Exists" }],
        "resourceClaims": [{ "name": "gpus", "resourceClaimName": "gpus" }],
    });

    format!("{claim}\n{}", json!({ "kind": "Pod", "metadata": { "name": "claimant" }, "spec": spec }))
}
