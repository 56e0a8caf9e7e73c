//! The handlers, from manifest text to response, at 5,000 nodes and 150,000 pods. Ratios are to the first row.

mod common;

use common::*;
use landfall::bench::{Engine, Kind, Snapshot, proto::*};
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
    Timings::of(requests, |it| assert_eq!(plain.filter(it).unwrap().feasible_count, 0))
        .report("Filter: fits nowhere", &baseline);
    explain(&plain, |index| gpu_pod(index, 1).to_string(), |it| it.feasible_count > 0)
        .report("Explain: fits", &baseline);
    explain(&plain, |index| misfit_pod(index).to_string(), |it| !it.fixes.is_empty())
        .report("Explain with fixes: five sorts of misfit", &baseline);
    explain(&plain, preemptor, |it| it.preemption.is_some())
        .report("Explain with a preemption plan and fixes", &baseline);
    let with_devices = engine(add_devices(snapshot, &mut fleet));
    for (name, is_constrained) in
        [("Score: a claim for 8 of 40,000 devices", false), ("Score: the same with matchAttribute", true)]
    {
        score(&with_devices, 300, |index| claimant(index, is_constrained)).report(name, &baseline);
    }
}

fn score(engine: &Engine, count: usize, manifest: impl Fn(usize) -> String) -> Timings {
    let requests =
        (0..count).map(|index| ScoreRequest { workload: workload(manifest(index)), limit: 10, ..Default::default() });
    Timings::of(requests, |request| assert_eq!(engine.score(request).unwrap().nodes.len(), 10))
}

fn explain(engine: &Engine, manifest: impl Fn(usize) -> String, is_right: fn(&ExplainResponse) -> bool) -> Timings {
    let requests = (0..300).map(|index| ExplainRequest { workload: workload(manifest(index)), ..Default::default() });
    Timings::of(requests, |request| assert!(is_right(&engine.explain(request).unwrap())))
}

fn spread_pod(index: usize) -> String {
    with_spread(gpu_pod(index, 1)).to_string()
}

/// Wants nearly all the CPU of the largest nodes, so that about 700 of them are candidates, with many victims each.
fn preemptor(index: usize) -> String {
    let mut pod = with_spread(gpu_pod(index, 8));
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = 191.into();
    pod["spec"]["priorityClassName"] = "system-cluster-critical".into();
    pod.to_string()
}

/// Eight devices on every node, each with a serial number of its own, and one in ten allocated.
fn add_devices(mut snapshot: Snapshot, fleet: &mut Fleet) -> Snapshot {
    let mut random = fastrand::Rng::with_seed(2);
    let mut add = |kind, object: Value| snapshot.apply(&fleet.decode(kind, &object.to_string()));
    let is_gpu = json!([{ "cel": { "expression": format!("device.driver == '{DRIVER}'") } }]);
    add(Kind::DeviceClass, json!({ "metadata": { "name": DRIVER }, "spec": { "selectors": is_gpu } }));
    for (index, node) in (0..NODES).map(node_name).enumerate() {
        let (product, memory) = [("H100", "80Gi"), ("A100", "80Gi"), ("A100", "40Gi")][index % 3];
        let device = |at: usize| {
            let attributes = json!({
                "productName": { "string": product }, "uuid": { "string": format!("GPU-{index}-{at}") },
                "index": { "int": at }, "fabric": { "int": 0 }, "driverVersion": { "version": "570.86.15" },
            });
            json!({ "name": format!("gpu-{at}"), "attributes": attributes, "capacity": { "memory": { "value": memory } } })
        };
        let pool = json!({ "name": node, "generation": 1, "resourceSliceCount": 1 });
        let spec = json!({ "driver": DRIVER, "nodeName": node, "pool": pool, "devices": (0..8).map(device).collect::<Value>() });
        add(Kind::ResourceSlice, json!({ "metadata": { "name": node }, "spec": spec }));
        for at in (0..8).filter(|_| random.usize(..10) == 0) {
            let results = json!([{ "driver": DRIVER, "pool": node, "device": format!("gpu-{at}") }]);
            let status = json!({ "allocation": { "devices": { "results": results } } });
            add(Kind::ResourceClaim, json!({ "metadata": { "name": format!("{node}-{at}") }, "status": status }));
        }
    }
    snapshot
}

/// No other rule keeps it off any but the cordoned nodes, so nearly every device is looked at.
fn claimant(index: usize, is_constrained: bool) -> String {
    let selectors = [
        format!("device.attributes['{DRIVER}'].productName.lowerAscii().matches('^.100$')"),
        format!("device.capacity['{DRIVER}'].memory.compareTo(quantity('{}Gi')) >= 0", 41 + index % 39),
    ];
    let selectors = selectors.map(|expression| json!({ "cel": { "expression": expression } }));
    let mut devices = json!({ "requests": [{ "name": "gpus", "exactly": { "deviceClassName": DRIVER, "count": 8, "selectors": selectors } }] });
    if is_constrained {
        devices["constraints"] = json!([{ "matchAttribute": format!("{DRIVER}/fabric") }]);
    }
    let claim = json!({ "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": { "name": "gpus" }, "spec": { "devices": devices } });
    let spec = json!({
        "containers": [{ "name": "main", "image": "job:1" }],
        "tolerations": [{ "key": GPU, "operator": "Exists" }, { "key": "dedicated", "operator": "Exists" }],
        "resourceClaims": [{ "name": "gpus", "resourceClaimName": "gpus" }],
    });
    format!("{claim}\n{}", json!({ "kind": "Pod", "metadata": { "name": "claimant" }, "spec": spec }))
}
