//! Times Score, Filter and Explain from manifest text to response, at 5,000 nodes and 150,000 pods.
//!
//! Each printed ratio is to the first row.

mod common;

use common::fleet::{GPU, NODES, gpu_pod, node_name, unschedulable_pod, with_spread};
use common::{Fleet, Timings, engine, workload};
use landfall::bench::proto::{ExplainRequest, ExplainResponse, FilterRequest, ScoreRequest};
use landfall::bench::{Budget, Engine, Kind, Snapshot};
use serde_json::{Value, json};

const DRIVER: &str = "gpu.nvidia.com";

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
        .report("Explain with fixes: five sorts of misfit", &baseline);
    explain(&plain, preemptor, |answer| answer.preemption.is_some())
        .report("Explain with a preemption plan and fixes", &baseline);

    let with_devices = engine(add_devices(snapshot, &mut fleet));
    score(&with_devices, 300, |index| pod_with_claim(index, None))
        .report("Score: a claim for 8 of 40,000 devices", &baseline);
    score(&with_devices, 300, |index| pod_with_claim(index, Some("fabric")))
        .report("Score: the same with matchAttribute", &baseline);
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

/// Adds eight devices to every node. Each has a serial number of its own, and one in ten is allocated.
fn add_devices(mut snapshot: Snapshot, fleet: &mut Fleet) -> Snapshot {
    let mut random = fastrand::Rng::with_seed(2);
    let mut add = |kind, object: Value| snapshot.apply(&fleet.decode(kind, &object.to_string()));
    let is_gpu = json!([{ "cel": { "expression": format!("device.driver == '{DRIVER}'") } }]);
    add(Kind::DeviceClass, json!({ "metadata": { "name": DRIVER }, "spec": { "selectors": is_gpu } }));

    for (index, node) in (0..NODES).map(node_name).enumerate() {
        let (product, memory) = [("H100", "80Gi"), ("A100", "80Gi"), ("A100", "40Gi")][index % 3];
        let device = |slot: usize| {
            let attributes = json!({
                "productName": { "string": product }, "uuid": { "string": format!("GPU-{index}-{slot}") },
                "index": { "int": slot }, "fabric": { "int": 0 }, "driverVersion": { "version": "570.86.15" },
            });
            let capacity = json!({ "memory": { "value": memory } });
            json!({ "name": format!("gpu-{slot}"), "attributes": attributes, "capacity": capacity })
        };
        let pool = json!({ "name": node, "generation": 1, "resourceSliceCount": 1 });
        let devices: Value = (0..8).map(device).collect();
        let spec = json!({ "driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices });
        add(Kind::ResourceSlice, json!({ "metadata": { "name": node }, "spec": spec }));

        for slot in 0..8 {
            if random.usize(..10) != 0 {
                continue;
            }
            let results = json!([{ "driver": DRIVER, "pool": node, "device": format!("gpu-{slot}") }]);
            let status = json!({ "allocation": { "devices": { "results": results } } });
            add(Kind::ResourceClaim, json!({ "metadata": { "name": format!("{node}-{slot}") }, "status": status }));
        }
    }

    snapshot
}

/// Builds a pod and its claim for eight devices, which may have to share an attribute. No other rule keeps the pod off
/// any but the cordoned nodes, so nearly every device is looked at.
fn pod_with_claim(index: usize, match_attribute: Option<&str>) -> String {
    let selectors = [
        format!("device.attributes['{DRIVER}'].productName.lowerAscii().matches('^.100$')"),
        format!("device.capacity['{DRIVER}'].memory.compareTo(quantity('{}Gi')) >= 0", 41 + index % 39),
    ];
    let selectors = selectors.map(|expression| json!({ "cel": { "expression": expression } }));
    let exactly = json!({ "deviceClassName": DRIVER, "count": 8, "selectors": selectors });
    let mut devices = json!({ "requests": [{ "name": "gpus", "exactly": exactly }] });
    if let Some(attribute) = match_attribute {
        devices["constraints"] = json!([{ "matchAttribute": format!("{DRIVER}/{attribute}") }]);
    }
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
