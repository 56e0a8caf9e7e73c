//! The device allocator pays for its work out of the call's budget, and stops when that runs out.

use landfall_core::budget::{Budget, Exhausted, MAX_BYTES};
use landfall_core::decide::Pipeline;
use landfall_core::index::Snapshot;
use landfall_core::manifest::Decoder;
use landfall_core::model::{Kind, Pod, Profile};
use landfall_core::rules::{Cycle, WarningLog};
use serde_json::{Value, json};

/// A cluster whose nodes each have eleven devices, and whose template `wanted` has these requests.
fn cluster(node_count: usize, requests: Value) -> Snapshot {
    let mut cluster = Snapshot::default();
    let mut add = |kind, name: &str, mut object: Value| {
        object["metadata"]["name"] = name.into();
        cluster.apply(&Decoder::default().decode(kind, &object.to_string()).unwrap());
    };
    add(Kind::DeviceClass, "gpu", json!({}));
    add(Kind::ResourceClaimTemplate, "wanted", json!({"spec": {"spec": {"devices": {"requests": requests}}}}));

    // One slice serves every node, which keeps a large cluster quick to build.
    let devices: Value = (0..11).map(|index| json!({"name": format!("gpu-{index}")})).collect();
    let pool = json!({"name": "all", "resourceSliceCount": 1});
    add(
        Kind::ResourceSlice,
        "all",
        json!({"spec": {"driver": "gpu", "allNodes": true, "pool": pool, "devices": devices}}),
    );
    for index in 0..node_count {
        add(Kind::Node, &format!("node-{index}"), json!({"status": {"allocatable": {"pods": 1}}}));
    }
    cluster
}

/// Filters a pod that claims `wanted`, and returns what has then run out.
fn exhausted_by_filter(cluster: &Snapshot, budget: &Budget) -> Option<Exhausted> {
    let spec = json!({"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "wanted"}]});
    let pod: Pod = serde_json::from_value(json!({"metadata": {"namespace": "default"}, "spec": spec})).unwrap();
    let profile = Profile::default();
    let warning_log = WarningLog::default();
    let cycle = Cycle::new(cluster, &pod, &profile, &warning_log, budget);
    Pipeline::new(&cycle, cluster.nodes.all()).feasible();
    budget.exhausted()
}

#[test]
fn a_claim_fits_in_a_small_budget_only_on_a_small_cluster() {
    let one_device = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]);
    assert_eq!(exhausted_by_filter(&cluster(100, one_device.clone()), &Budget::small()), None);
    assert_eq!(exhausted_by_filter(&cluster(5000, one_device), &Budget::small()), Some(Exhausted::Steps));
}

#[test]
fn a_search_on_a_single_node_pays_as_it_goes() {
    let options: Value = (0..8).map(|index| json!({"name": format!("o{index}"), "deviceClassName": "gpu"})).collect();
    let requests = (0..12).map(|index| json!({"name": format!("r{index}"), "firstAvailable": options})).collect();
    let budget = Budget::of(200_000, MAX_BYTES);
    assert_eq!(exhausted_by_filter(&cluster(1, requests), &budget), Some(Exhausted::Steps));
}
