//! Tests of the gRPC services, as a caller sees them.

use itertools::Itertools;
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_reflection::pb::v1::{self as reflection, server_reflection_client::ServerReflectionClient};

use crate::proto::{
    ExplainRequest, ExplainResponse, FilterRequest, FilterResponse, ScoreRequest, ScoreResponse, SubscribeRequest,
    WarningKind,
};
use crate::support::{
    GPU, GPU_DRIVER, Object, Server, ZONE, allocated_claim, assert_mentions, assert_warns, faulty_fields, final_status,
    message, node, pod, slice,
};

/// Builds thirty nodes in three pools. Their load gives five different scores to six nodes each, in an order that
/// differs from that of their names.
fn fleet() -> Vec<Object> {
    let node_and_load = |index: usize| {
        let name = format!("n{index:02}");
        let load = pod(&name).resource("cpu", &(index * 3 % 5 * 10).to_string()).on(&name);
        [node(&name).label("pool", ["a", "b", "c"][index % 3]), load]
    };
    (0..30).flat_map(node_and_load).collect()
}

/// Builds a request from its JSON fields. Unless they include a workload, it asks about a pod that fits anywhere.
fn request<T: serde::de::DeserializeOwned>(mut fields: Value) -> T {
    fields.as_object_mut().unwrap().entry("workload").or_insert(json!({"shape": {"cpu": "1"}}));
    message(fields)
}

async fn filter(server: &Server, fields: Value) -> Result<FilterResponse, Status> {
    Ok(server.placement().filter(request::<FilterRequest>(fields)).await?.into_inner())
}

async fn score(server: &Server, fields: Value) -> Result<ScoreResponse, Status> {
    Ok(server.placement().score(request::<ScoreRequest>(fields)).await?.into_inner())
}

async fn explain(server: &Server, fields: Value) -> Result<ExplainResponse, Status> {
    Ok(server.placement().explain(request::<ExplainRequest>(fields)).await?.into_inner())
}

#[tokio::test]
async fn health_and_reflection_both_know_each_service() {
    use reflection::{server_reflection_request::MessageRequest, server_reflection_response::MessageResponse};
    let server = Server::start(&["--demo"]).await;
    let reflect = async |query| {
        let request = reflection::ServerReflectionRequest { message_request: Some(query), host: String::new() };
        let mut client = ServerReflectionClient::new(server.channel.clone());
        let mut replies = client.server_reflection_info(tokio_stream::once(request)).await.unwrap().into_inner();
        replies.message().await.unwrap().unwrap().message_response.unwrap()
    };
    let MessageResponse::ListServicesResponse(listed) = reflect(MessageRequest::ListServices("".into())).await else {
        panic!("expected a list of services");
    };

    for service in ["landfall.v1.PlacementService", "landfall.v1.ClusterService"] {
        assert!(listed.service.iter().any(|entry| entry.name == service), "{listed:?}");
        let described = reflect(MessageRequest::FileContainingSymbol(service.into())).await;
        assert!(matches!(described, MessageResponse::FileDescriptorResponse(_)), "{described:?}");
        let mut health = HealthClient::new(server.channel.clone());
        let health = health.check(HealthCheckRequest { service: service.into() }).await.unwrap();
        assert_eq!(health.get_ref().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
async fn a_limit_shortens_the_list_but_not_the_count() {
    let server = Server::on(&fleet()).await;
    for (limit, length) in [(0, 20), (1, 1), (29, 29), (100_000, 30)] {
        let answer = filter(&server, json!({"limit": limit})).await.unwrap();
        assert_eq!(answer.nodes, (0..length).map(|index| format!("n{index:02}")).collect_vec());
        assert_eq!((answer.feasible_count, answer.candidate_count), (30, 30));
        assert_eq!(score(&server, json!({"limit": limit})).await.unwrap().nodes.len(), length);
    }
}

#[tokio::test]
async fn any_limit_gives_a_prefix_of_the_full_ranking_and_counts_every_tie() {
    let server = Server::on(&fleet()).await;
    let full = score(&server, json!({"limit": 100})).await.unwrap().nodes;
    assert_eq!(
        full[..7].iter().map(|node| &node.name).collect_vec(),
        ["n00", "n05", "n10", "n15", "n20", "n25", "n02"]
    );

    for limit in 1..=30 {
        let answer = score(&server, json!({"limit": limit})).await.unwrap();
        assert_eq!(answer.nodes, full[..limit]);
        assert_eq!((answer.tied_for_first, answer.feasible_count), (6, 30));
    }
}

#[tokio::test]
async fn a_pod_that_fits_nowhere_is_an_answer() {
    let server = Server::on(&[node("a").gpus(4), node("b").gpus(4), node("c").taint("k", "v", "NoSchedule")]).await;
    let large = pod("large").gpus(8).resource("cpu", "1500m");
    let ranked = server.score(&large).await;
    assert_eq!((ranked.nodes.len(), ranked.tied_for_first, ranked.candidate_count), (0, 0, 3));

    let explained = server.explain(&large, &[]).await;
    assert_eq!(
        explained.reasons.iter().map(|reason| (reason.nodes, &*reason.reason)).collect_vec(),
        [(2, "Insufficient nvidia.com/gpu"), (1, "node(s) had untolerated taint(s)")]
    );
    assert_eq!(
        explained.requests.iter().map(|request| (&*request.resource, request.amount, &*request.quantity)).collect_vec(),
        [("cpu", 1500, "1500m"), (GPU, 8, "8")]
    );
}

#[tokio::test]
async fn candidates_narrow_by_name_by_label_or_by_both() {
    let server = Server::on(&fleet()).await;
    for (candidates, expected) in [
        (json!({"names": ["n07", "n03", "n03"]}), vec!["n03", "n07"]),
        (json!({"labelSelector": "pool!=a,kubernetes.io/hostname in (n00,n01,n02)"}), vec!["n01", "n02"]),
        (json!({"names": ["n03", "n07"], "labelSelector": "pool=b"}), vec!["n07"]),
        (json!({"labelSelector": "!pool"}), vec![]),
    ] {
        let fields = json!({"candidates": candidates});
        let count = expected.len() as u32;
        assert_eq!(filter(&server, fields.clone()).await.unwrap().nodes, expected);
        let ranked = score(&server, fields.clone()).await.unwrap();
        assert_eq!(ranked.nodes.iter().map(|node| &node.name).sorted().collect_vec(), expected);
        let explained = explain(&server, fields).await.unwrap();
        assert_eq!((explained.candidate_count, explained.feasible_count), (count, count));
    }
}

#[tokio::test]
async fn pods_outside_the_candidates_still_count_for_affinity() {
    let cache = pod("cache").label("app", "cache").on("a");
    let nodes = [("a", "east"), ("b", "east"), ("c", "west")].map(|(name, zone)| node(name).label(ZONE, zone));
    let server = Server::on(&[&nodes[..], &[cache]].concat()).await;
    let near_cache = pod("p").requiring("podAffinity", "cache", ZONE).to_string();
    let answer = filter(&server, json!({"workload": {"manifest": near_cache}, "candidates": {"names": ["b", "c"]}}));
    assert_eq!(answer.await.unwrap().nodes, ["b"]);
}

#[tokio::test]
async fn a_shape_is_judged_as_the_pod_that_it_describes() {
    let mig = "nvidia.com/mig-1g.10gb";
    let trainer = |name| node(name).label("pool", "train").resource(mig, "7");
    let tainted = |name, team| trainer(name).taint("team", team, "NoSchedule");
    let server = Server::on(&[tainted("ours", "ml"), tainted("theirs", "web"), node("x").resource(mig, "7")]).await;
    let selector = json!({"pool": "train"});
    let tolerations = json!([{"key": "team", "value": "ml"}]);
    let shape = json!({"gpus": 2, "gpuResource": mig, "cpu": "8", "memory": "64Gi", "replicas": 3,
                       "nodeSelector": selector, "tolerations": tolerations});
    let same = pod("p").resource(mig, "2").resource("cpu", "8").resource("memory", "64Gi");
    let same = same.spec(json!({"nodeSelector": selector, "tolerations": tolerations}));

    let answer = score(&server, json!({"workload": {"shape": shape}})).await.unwrap();
    assert_eq!((answer.feasible_count, &*answer.nodes[0].name, answer.pod_set.unwrap().count), (1, "ours", 3));
    assert_eq!(answer.nodes, server.score(&same).await.nodes);

    let plain_gpu = explain(&server, json!({"workload": {"shape": {"gpus": 1}}})).await.unwrap();
    assert_eq!(plain_gpu.requests.iter().map(|request| (&*request.resource, request.amount)).collect_vec(), [(GPU, 1)]);
}

#[tokio::test]
async fn a_bad_request_names_its_field() {
    let server = Server::on(&fleet()).await;
    for (fields, field) in [
        (json!({"limit": 100_001}), "limit"),
        (json!({"workload": {}}), "workload"),
        (json!({"workload": {"shape": {}, "podSet": "other"}}), "workload.pod_set"),
        (json!({"candidates": {"labelSelector": "pool in ("}}), "candidates.label_selector"),
    ] {
        assert_eq!(faulty_fields(&filter(&server, fields.clone()).await.unwrap_err()), [field]);
        assert_eq!(faulty_fields(&score(&server, fields).await.unwrap_err()), [field]);
    }

    assert_eq!(faulty_fields(&explain(&server, json!({"nodes": vec!["n00"; 1001]})).await.unwrap_err()), ["nodes"]);
    assert_eq!(explain(&server, json!({"nodes": ["n99"]})).await.unwrap_err().code(), Code::NotFound);

    let bad_shape = filter(&server, json!({"workload": {"shape": {"memory": "16GB"}}})).await.unwrap_err();
    assert_eq!(bad_shape.code(), Code::InvalidArgument);
    assert_mentions(bad_shape.message(), &["memory", "16GB"]);
}

#[tokio::test]
async fn a_pod_that_the_api_server_would_refuse_has_each_faulty_path_listed() {
    let server = Server::on(&[node("a")]).await;
    let faulty = pod("p").resource(GPU, "0.5").spec(json!({"tolerations": [{"operator": "Equal", "value": "x"}]}));
    let status = server.refusal(faulty).await;
    let fields = faulty_fields(&status);

    for expected in ["spec.containers[0].resources.limits[nvidia.com/gpu]", "spec.tolerations[0].operator"] {
        assert!(fields.iter().any(|field| field == expected), "{fields:?}");
        assert_mentions(status.message(), &[expected]);
    }
}

#[tokio::test]
async fn a_pending_pod_can_be_asked_about_by_name() {
    let waiting = pod("waiting").namespace("ml").gpus(8);
    let server = Server::on(&[node("a").gpus(8), node("b").gpus(8), pod("running").gpus(1).on("a"), waiting]).await;
    let by_name = async |namespace, name| {
        filter(&server, json!({"workload": {"namespace": namespace, "pendingPod": name}})).await
    };

    assert_eq!(by_name("ml", "waiting").await.unwrap().nodes, ["b"]);
    assert_eq!(by_name("", "waiting").await.unwrap_err().code(), Code::NotFound);
    assert_eq!(by_name("", "running").await.unwrap_err().code(), Code::FailedPrecondition);
}

#[tokio::test]
async fn with_a_node_name_the_answer_is_the_kubelets() {
    let server = Server::on(&[
        node("reserved").gpus(8).taint("team", "ml", "NoSchedule").spec(json!({"unschedulable": true})),
        node("draining").taint("drain", "", "NoExecute"),
        pod("agent").gpus(1).host_port(9400).on("reserved"),
    ])
    .await;
    let pinned = |node| pod("p").spec(json!({"nodeName": node}));

    let admitted = server.filter(pinned("reserved").gpus(7)).await;
    assert_eq!(admitted.nodes, ["reserved"]);
    assert_warns(&admitted.warnings, WarningKind::SchedulerSkipped, &["kubelet", "reserved"]);

    for (refused, cause) in [
        (pinned("reserved").gpus(8), GPU),
        (pinned("reserved").host_port(9400), "9400"),
        (pinned("reserved").spec(json!({"nodeSelector": {"pool": "train"}})), "pool"),
        (pinned("draining"), "NoExecute"),
        (pinned("gone"), "no node gone"),
    ] {
        let explained = server.explain(&refused, &[]).await;
        assert_eq!(explained.feasible_count, 0, "{refused}");
        assert_mentions(&explained.scheduler_message, &[cause]);
    }
}

#[tokio::test]
async fn status_counts_objects_and_gpus_by_model() {
    let h100 = |name| node(name).gpus(8).label("nvidia.com/gpu.product", "H100");
    let finished = pod("done").gpus(8).on("b").with(json!({"status": {"phase": "Succeeded"}}));
    let devices = slice("c", vec![json!({"attributes": {"productName": {"string": "B200"}}}); 4]);
    let held = [pod("busy").gpus(3).on("a"), allocated_claim("held", "c")];
    let server = Server::on(&[&[h100("a"), h100("b"), node("c"), finished, devices][..], &held].concat()).await;

    let status = server.status().await;
    assert_eq!(json!(status.objects), json!({"Node": 3, "Pod": 1, "ResourceSlice": 1, "ResourceClaim": 1}));

    let inventory = status.gpus.iter().map(|gpus| (&*gpus.model, &*gpus.resource, gpus.nodes, gpus.free, gpus.total));
    assert_eq!(inventory.sorted().collect_vec(), [("B200", GPU_DRIVER, 1, 3, 4), ("H100", GPU, 2, 13, 16)]);
}

#[tokio::test]
async fn every_answer_names_its_snapshot_and_a_file_never_ages() {
    let server = Server::start(&["--demo"]).await;
    let restarted = Server::start(&["--demo"]).await;
    let snapshot = server.status().await.snapshot.unwrap();
    assert_eq!((snapshot.revision, snapshot.age_ms, snapshot.stale), (1, 0, false));
    assert_eq!(server.filter(pod("p")).await.snapshot.as_ref(), Some(&snapshot));
    assert_eq!(server.score(pod("p")).await.snapshot.as_ref(), Some(&snapshot));
    assert_eq!(server.explain(pod("p"), &[]).await.snapshot.as_ref(), Some(&snapshot));
    assert_ne!(restarted.status().await.snapshot.unwrap().epoch, snapshot.epoch);
}

#[cfg(unix)]
#[tokio::test]
async fn on_sigterm_subscribers_are_told_to_go_elsewhere_and_the_exit_is_clean() {
    let server = Server::on(&[node("a")]).await;
    let mut stream = server.cluster().subscribe(SubscribeRequest::default()).await.unwrap().into_inner();
    assert_eq!(server.terminate().await, Some(0));
    assert_eq!(final_status(&mut stream).await.code(), Code::Unavailable);
}
