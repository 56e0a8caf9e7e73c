//! Tests of each typed reason that Explain gives for a node, with its names and numbers.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::{
    CSI_DRIVER, GPU, Object, Server, ZONE, allocated_claim, bound_volume, documents, gpu_class, gpu_request, node,
    object, pod, pod_claiming, slice, volume_claim, zonal_class,
};

/// Checks the one blocker on node `a`. `expected` has those of its JSON fields that matter.
async fn assert_blocked(cluster: &[Object], workload: impl ToString, expected: Value) {
    let blockers = Server::on(cluster).await.blockers(workload, "a").await;
    let [blocker] = &blockers[..] else { panic!("expected one blocker, got {blockers:#?}") };
    assert!(!blocker.message.is_empty() && !blocker.reason.is_empty(), "{blocker:#?}");

    // Merging the expected fields into the blocker changes nothing if it has them already.
    let actual = json!(blocker);
    assert_eq!(actual, Object(actual.clone()).with(expected).0);
}

fn east(name: &str) -> Object {
    node(name).label(ZONE, "east")
}

#[tokio::test]
async fn a_cordon() {
    let expected = json!({"plugin": "NodeUnschedulable", "reason": "node(s) were unschedulable", "cordon": {}});
    assert_blocked(&[node("a").spec(json!({"unschedulable": true}))], pod("p"), expected).await;
}

#[tokio::test]
async fn a_taint_is_named() {
    let taint = json!({"key": "team", "value": "ml", "effect": "NoSchedule"});
    let expected = json!({"plugin": "TaintToleration", "transient": false, "taint": taint});
    assert_blocked(&[node("a").taint("team", "ml", "NoSchedule")], pod("p"), expected).await;
}

#[tokio::test]
async fn a_label_mismatch_gives_what_the_node_has_instead() {
    let western = pod("p").spec(json!({"nodeSelector": {ZONE: "west"}}));
    for (node, actual) in [(east("a"), json!("east")), (node("a"), Value::Null)] {
        let label = json!({"key": ZONE, "operator": "In", "values": ["west"], "actual": actual});
        assert_blocked(&[node], &western, json!({"plugin": "NodeAffinity", "label": label})).await;
    }
}

#[tokio::test]
async fn of_several_affinity_terms_the_closest_is_reported() {
    let has = |key| json!({"key": key, "operator": "Exists"});
    let terms = json!([{"matchExpressions": [has("x"), has("y")]}, {"matchExpressions": [has(ZONE), has("z")]}]);
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    let selective = pod("p").spec(json!({"affinity": {"nodeAffinity": affinity}}));
    assert_blocked(&[east("a")], selective, json!({"label": {"key": "z", "operator": "Exists"}})).await;
}

#[tokio::test]
async fn a_port_conflict_names_its_holder() {
    let cluster = [node("a"), pod("agent").namespace("monitoring").host_port(9400).on("a")];
    let port = json!({"port": 9400, "protocol": "TCP", "hostIp": "0.0.0.0", "holder": "monitoring/agent"});
    let expected = json!({"plugin": "NodePorts", "transient": true, "port": port});
    assert_blocked(&cluster, pod("p").host_port(9400), expected).await;
}

#[tokio::test]
async fn a_shortfall_is_transient_only_if_the_empty_node_would_do() {
    let one_unhealthy = node("a").gpus(8).with(json!({"status": {"allocatable": {GPU: "7"}}}));
    let cluster = [one_unhealthy, pod("busy").gpus(3).on("a")];

    for (requested, transient) in [("7", true), ("8", false)] {
        let numbers =
            json!({"resource": GPU, "requested": requested, "used": "3", "allocatable": "7", "capacity": "8"});
        let expected = json!({"reason": "Insufficient nvidia.com/gpu", "transient": transient, "shortfall": numbers});
        assert_blocked(&cluster, pod("p").resource(GPU, requested), expected).await;
    }
}

#[tokio::test]
async fn a_spread_violation_gives_the_counts_by_domain() {
    let web = |name| pod(name).label("app", "web");
    let constraint = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule",
                            "labelSelector": {"matchLabels": {"app": "web"}}});
    let spread_out = web("p").spec(json!({"topologySpreadConstraints": [constraint]}));
    let cluster = [east("a"), node("b").label(ZONE, "west"), web("1").on("a"), web("2").on("a"), web("3").on("b")];
    let spread = json!({"topologyKey": ZONE, "domain": "east", "count": "2", "minimum": "1", "maxSkew": 1,
                        "counts": {"east": "2", "west": "1"}});

    assert_blocked(&cluster, &spread_out, json!({"plugin": "PodTopologySpread", "spread": spread})).await;

    let unlabelled = json!({"transient": false, "spread": {"topologyKey": ZONE, "domain": null}});
    assert_blocked(&[node("a")], &spread_out, unlabelled).await;
}

#[tokio::test]
async fn unmet_pod_affinity_gives_the_selector_and_domain() {
    let expected = json!({"podAffinity": {"selector": "app=cache", "topologyKey": ZONE, "domain": "east"}});
    assert_blocked(&[east("a")], pod("p").requiring("podAffinity", "cache", ZONE), expected).await;
}

#[tokio::test]
async fn pod_anti_affinity_names_the_other_pod_and_whose_rule_it_is() {
    let web = |name| pod(name).label("app", "web");
    let avoiding_web = |name| pod(name).requiring("podAntiAffinity", "web", ZONE);

    for (running, incoming, theirs) in
        [(web("other"), avoiding_web("p"), false), (avoiding_web("other"), web("p"), true)]
    {
        let conflict = json!({"pod": "default/other", "topologyKey": ZONE, "domain": "east", "theirs": theirs});
        let expected = json!({"plugin": "InterPodAffinity", "transient": true, "podAntiAffinity": conflict});
        assert_blocked(&[east("a"), east("b"), running.on("b")], incoming, expected).await;
    }
}

#[tokio::test]
async fn a_volume_in_another_zone_is_named_with_its_claim() {
    let [claim, volume] = bound_volume("corpus", "west");
    let expected = json!({"plugin": "VolumeBinding", "volume": {"claim": "corpus", "volume": "pv-corpus"}});
    assert_blocked(&[east("a"), claim, volume], pod("p").mounting("corpus"), expected).await;
}

#[tokio::test]
async fn a_claim_that_cannot_be_provisioned_gives_its_class_and_size() {
    let cluster = [east("a"), zonal_class("fast", "west"), volume_claim("scratch", "fast")];
    let expected = json!({"volume": {"claim": "scratch", "storageClass": "fast", "sizeBytes": "1073741824"}});
    assert_blocked(&cluster, pod("p").mounting("scratch"), expected).await;
}

#[tokio::test]
async fn an_exclusive_volume_names_its_holder() {
    let [claim, volume] = bound_volume("corpus", "east");
    let claim = claim.spec(json!({"accessModes": ["ReadWriteOncePod"]}));
    let cluster = [east("a"), east("b"), claim, volume, pod("reader").mounting("corpus").on("b")];
    let expected = json!({"transient": true, "volume": {"claim": "corpus", "holder": "default/reader"}});
    assert_blocked(&cluster, pod("p").mounting("corpus"), expected).await;
}

#[tokio::test]
async fn an_attach_limit_gives_its_numbers() {
    let drivers = json!({"drivers": [{"name": CSI_DRIVER, "allocatable": {"count": 2}}]});
    let mut cluster = vec![east("a"), object("storage.k8s.io/v1", "CSINode", "a").spec(drivers)];
    cluster.extend(["one", "two", "three"].into_iter().flat_map(|name| bound_volume(name, "east")));
    cluster.extend(["one", "two"].map(|name| pod(name).mounting(name).on("a")));
    let limit = json!({"driver": CSI_DRIVER, "attached": 2, "requested": 1, "limit": "2"});
    assert_blocked(&cluster, pod("p").mounting("three"), json!({"transient": true, "volumeLimit": limit})).await;
}

#[tokio::test]
async fn a_device_shortfall_counts_matching_and_free_devices() {
    let cluster = [node("a"), gpu_class(), slice("a", vec![json!({}); 4]), allocated_claim("held", "a")];
    for (requested, transient) in [(4, true), (5, false)] {
        let devices =
            json!({"claim": "accelerators", "request": "gpus", "requested": requested, "matching": 4, "free": 3});
        let expected = json!({"plugin": "DynamicResources", "transient": transient, "devices": devices});
        assert_blocked(&cluster, documents(&pod_claiming(gpu_request(requested, json!([])))), expected).await;
    }
}

#[tokio::test]
async fn a_nomination_names_the_pod_that_preempted_first() {
    let nominee = pod("urgent").gpus(8).with(json!({"spec": {"priority": 10}, "status": {"nominatedNodeName": "a"}}));
    let expected = json!({"nomination": {"pods": ["default/urgent"]}});
    assert_blocked(&[node("a").gpus(8), nominee], pod("p").gpus(1), expected).await;
}

#[tokio::test]
async fn a_node_lists_every_blocker_where_the_scheduler_stops_at_the_first() {
    let blocked = node("a").taint("team", "ml", "NoSchedule").spec(json!({"unschedulable": true}));
    let server = Server::on(&[blocked, east("b").gpus(1).resource("cpu", "128")]).await;
    let demanding = pod("p").gpus(1).resource("cpu", "100").spec(json!({"nodeSelector": {ZONE: "east"}}));
    let explained = server.explain(demanding, &["a", "b"]).await;
    let plugins = |index: usize| {
        let blockers = &explained.nodes[index].blockers;
        blockers.iter().map(|blocker| &blocker.plugin).sorted().join(" ")
    };

    assert_eq!(plugins(0), "NodeAffinity NodeResourcesFit NodeResourcesFit NodeUnschedulable TaintToleration");
    assert_eq!(plugins(1), "");
    assert_eq!(explained.scheduler_message, "");
}
