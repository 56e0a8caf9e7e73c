//! Tests of `nvidia.com/gpu` when a DeviceClass serves it, alone or beside a device plugin.

use itertools::Itertools;
use serde_json::json;

use crate::proto::{FixStepKind, GpuShortage, ImpactRequest, ScoreRequest, Verdict};
use crate::support::{
    GPU, NOWHERE, Object, Server, assert_mentions, cel, holder, job_of, message, node, object, pod, shareable_card,
    slice, whole_cards,
};

/// Builds a running pod of a ReplicaSet that has one GPU, and the claim that the scheduler made for it.
fn running(name: &str, node: &str, device: &str) -> [Object; 2] {
    let [pod, claim] = holder(name, node, json!({"device": device}));
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "owner", "controller": true});
    [pod.gpus(1).with(json!({"metadata": {"ownerReferences": [owner]}})), claim]
}

/// Two nodes with four cards through DRA and one with two through a device plugin. Each has one card in use.
async fn mixed_cluster() -> Server {
    let mut objects = vec![node("cpu"), node("plugin").gpus(2), pod("old").gpus(1).on("plugin")];
    for name in ["dra-1", "dra-2"] {
        objects.extend([node(name), whole_cards(name, 4)]);
        objects.extend(running(&format!("on-{name}"), name, "gpu-0"));
    }
    Server::with_devices("1.36.3", &objects).await
}

#[tokio::test]
async fn the_funnel_and_the_shortage_count_both_sorts_of_node_together() {
    let server = mixed_cluster().await;

    let answer = server.explain(pod("train").gpus(4), &[]).await;
    let funnel = answer.funnel.iter().map(|stage| format!("{} {}", stage.remaining, stage.label)).join(", ");
    assert_eq!(funnel, format!("4 nodes, 3 have {GPU}, 2 are large enough in {GPU}, 0 have enough {GPU} free"));
    assert_eq!((answer.verdict(), answer.gpu_shortage()), (Verdict::NotNow, GpuShortage::Fragmented));
    assert_mentions(&answer.summary, &["6 free on 2 suitable nodes, at most 3"]);
    let steps = answer.fixes.iter().map(|fix| fix.steps[0].kind()).collect_vec();
    assert_eq!(steps, [FixStepKind::FreeDevices, FixStepKind::RequestLess]);

    let answer = server.explain(pod("train").gpus(5), &[]).await;
    assert_eq!((answer.verdict(), answer.gpu_shortage()), (Verdict::Never, GpuShortage::Absent));
    assert_mentions(&answer.summary, &["the largest suitable node has 4"]);
}

#[tokio::test]
async fn place_capacity_and_status_count_every_card_once() {
    let server = mixed_cluster().await;
    let worker = pod("train").gpus(1);

    let capacity = server.capacity(&worker, "").await;
    assert_eq!((capacity.count, capacity.exact, capacity.gpus.unwrap().free), (7, true, 7));
    assert_eq!(server.place(job_of(7, &worker)).await.layout(), "dra-1:3 dra-2:3 plugin:1");
    assert_eq!(server.place(job_of(8, &worker)).await.verdict(), Verdict::NotNow);
    assert_eq!(server.place(job_of(11, &worker)).await.verdict(), Verdict::Never);

    // This node offers the same two cards in both ways.
    let server = Server::with_devices("1.36.3", &[node("both").gpus(2), whole_cards("both", 2)]).await;
    assert_eq!(server.status().await.gpus.iter().map(|stock| stock.total).collect_vec(), [2]);
    assert_eq!(server.capacity(&worker, "").await.gpus.unwrap().free, 2);
}

#[tokio::test]
async fn evicted_pods_give_up_their_devices_and_their_replacements_take_one_each() {
    let mut objects = vec![node("from"), whole_cards("from", 2), node("to"), whole_cards("to", 1)];
    objects.extend(running("first", "from", "gpu-0"));
    objects.extend(running("second", "from", "gpu-1"));
    let server = Server::with_devices("1.36.3", &objects).await;
    let drain = json!({"drain": "from"});

    let request: ImpactRequest = message(json!({"whatIf": {"changes": [drain]}}));
    let evictions = server.placement().impact(request).await.unwrap().into_inner().evictions;
    assert_eq!(evictions.iter().map(|eviction| &eviction.lands_on).collect_vec(), ["to", ""]);

    let fix = server.explain(pod("train").gpus(2), &[]).await.fixes.remove(0);
    assert_mentions(&fix.steps[0].description, &["Free 2 devices on from"]);
}

#[tokio::test]
async fn packing_prefers_the_node_whose_devices_are_fullest() {
    let mut objects = vec![node("a"), whole_cards("a", 4), node("b"), whole_cards("b", 4)];
    objects.extend(running("busy", "b", "gpu-0"));
    let server = Server::with_devices("1.36.3", &objects).await;

    let workload = json!({"manifest": pod("train").gpus(1).to_string()});
    let request: ScoreRequest = message(json!({"workload": workload, "ranking": "RANKING_GPU_PACKING"}));
    let answer = server.placement().score(request).await.unwrap().into_inner();
    assert_eq!((answer.nodes[0].name.as_str(), answer.tied_for_first), ("b", 1));
}

#[tokio::test]
async fn an_init_container_reuses_devices_and_containers_may_share_one() {
    let objects = [node("shared"), slice("shared", [shareable_card()]), node("whole"), whole_cards("whole", 3)];
    let server = Server::with_devices("1.36.3", &objects).await;
    let container =
        |name: &str, gpus: u32| json!({"name": name, "image": "app:1", "resources": {"limits": {GPU: gpus}}});
    let with_init = |gpus| {
        let containers = [container("one", 1), container("two", 1)];
        pod("train").spec(json!({"initContainers": [container("init", gpus)], "containers": containers}))
    };

    assert_eq!(server.fits_on(with_init(3)).await, ["shared", "whole"]);
    assert_eq!(server.fits_on(with_init(4)).await, NOWHERE);
}

#[tokio::test]
async fn of_two_classes_that_serve_one_resource_the_newer_wins() {
    let class = |name: &str, created: &str, selects: &str| {
        let spec = json!({"extendedResourceName": "example.com/chip", "selectors": cel(selects)});
        object("resource.k8s.io/v1", "DeviceClass", name)
            .with(json!({"metadata": {"creationTimestamp": created}, "spec": spec}))
    };
    let classes = [class("a-old", "2024-01-01T00:00:00Z", "false"), class("b-new", "2025-01-01T00:00:00Z", "true")];
    let server = Server::with_devices("1.36.3", &[&[node("a"), whole_cards("a", 1)][..], &classes].concat()).await;

    assert_eq!(server.fits_on(pod("train").resource("example.com/chip", "1")).await, ["a"]);
    assert_eq!(server.fits_on(pod("train").resource("deviceclass.resource.kubernetes.io/a-old", "1")).await, NOWHERE);
}
