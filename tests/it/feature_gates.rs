//! Tests of where a cluster's feature gates come from: its release, its stored objects, and `--feature-gates`.

use serde_json::json;

use crate::proto::feature_gate::Reason;
use crate::proto::subscribe_response::Body;
use crate::proto::{FilterRequest, WarningKind};
use crate::support::{
    GPU, Object, Server, Upstream, apply, assert_error, assert_mentions, assert_warns, delete, documents, ending,
    eventually, gpu_class, landfall, landfall_reading, list, manifest, message, node, pod, slice,
};

const RESTART_ALL: &str = "RestartAllContainersOnContainerExits";

/// Each gate that differs from the release's default, with the kind that shows it, or else `flag`.
async fn changed_gates(server: &Server) -> Vec<String> {
    let mut changed = Vec::new();
    for gate in server.status().await.feature_gates {
        let reason = match gate.reason.unwrap() {
            Reason::Flag(_) => "flag".into(),
            Reason::SeenInKind(kind) => kind,
        };
        changed.push(format!("{}={} {reason}", gate.name, gate.enabled));
    }
    changed
}

/// A class that gives the devices of `slice` to pods that ask for [`GPU`], which needs the gate DRAExtendedResource.
fn class_of_gpus() -> Object {
    gpu_class().spec(json!({"extendedResourceName": GPU}))
}

#[tokio::test]
async fn a_stored_object_turns_its_gate_on_unless_the_flag_says_otherwise() {
    let cluster = [node("a"), slice("a", [json!({})]), class_of_gpus()];

    let server = Server::on(&cluster).await;
    assert_eq!(changed_gates(&server).await, ["DRAExtendedResource=true DeviceClass"]);
    assert_eq!(server.fits_on(pod("p").gpus(1)).await, ["a"]);

    let flags = ["--kubernetes-version", "1.36", "--feature-gates", "DRAExtendedResource=false,ImageVolume=true"];
    let server = Server::configured(&cluster, &flags).await;
    assert_eq!(changed_gates(&server).await, ["DRAExtendedResource=false flag"]);
    assert!(server.fits_on(pod("p").gpus(1)).await.is_empty());
}

#[tokio::test]
async fn a_manifests_object_is_no_evidence() {
    let server = Server::on(&[node("a"), slice("a", [json!({})])]).await;
    assert!(server.fits_on(documents(&[class_of_gpus(), pod("p").gpus(1)])).await.is_empty());
}

#[tokio::test]
async fn a_what_if_that_removes_the_evidence_leaves_the_gate_on() {
    let sized = pod("running").spec(json!({"resources": {"requests": {"cpu": "1"}}})).on("a");
    let server = Server::configured(&[node("a"), sized], &["--kubernetes-version", "1.33"]).await;

    let too_large = pod("p").spec(json!({"resources": {"requests": {"cpu": "65"}}}));
    let what_if = message(json!({"changes": [{"removePod": "default/running"}]}));
    let request = FilterRequest { workload: manifest(too_large), what_if, ..Default::default() };
    assert_eq!(server.placement().filter(request).await.unwrap().into_inner().feasible_count, 0);
}

#[tokio::test]
async fn a_follower_keeps_its_gates_and_its_pods_sizes_in_step_with_the_stream() {
    let info = |version| Object(json!({"kind": "ClusterInfo", "schema": 99, "kubernetesVersion": version}));
    let declaring = node("b").resource("cpu", "1").with(json!({"status": {"declaredFeatures": [RESTART_ALL]}}));
    let sidecar = json!({"name": "proxy", "image": "proxy:1", "restartPolicy": "Always",
        "ports": [{"containerPort": 80, "hostPort": 80}]});
    let running = pod("running").spec(json!({"initContainers": [sidecar]})).on("a");
    let wanting_the_port = pod("p").resource("cpu", "2").host_port(80);

    let mut upstream = Upstream::start();
    let follower = Server::listening(&["--upstream", &upstream.url]).await;
    let feed = upstream.next_subscription().await;
    feed.send(1, Body::Snapshot(ending([info("v1.34.3"), node("a"), declaring, running].map(apply))));
    let follower = follower.ready().await;
    assert_eq!(changed_gates(&follower).await, ["NodeDeclaredFeatures=true Node"]);
    assert!(follower.fits_on(&wanting_the_port).await.is_empty());

    // Before 1.33.6 a sidecar's port is not held.
    feed.send(2, Body::Delta(ending([apply(info("v1.33.5")), delete("Node", "", "b")])));
    eventually("the delta", async || (follower.status().await.kubernetes_version == "v1.33.5").then_some(())).await;
    assert!(changed_gates(&follower).await.is_empty());
    assert_eq!(follower.fits_on(&wanting_the_port).await, ["a"]);
}

#[test]
fn status_says_why_each_gate_differs_also_of_a_snapshot() {
    let cluster = list(&[node("a").with(json!({"status": {"declaredFeatures": [RESTART_ALL]}}))]);
    let snapshot = landfall_reading(cluster, &["snapshot", "--cluster", "-"]).stdout;
    let status = landfall_reading(snapshot, &["status", "--cluster", "-", "--feature-gates", "ImageVolume=true"]);
    assert_mentions(
        &status.stdout,
        &["ImageVolume=true (set by --feature-gates)", "NodeDeclaredFeatures=true (a Node of the cluster uses it)"],
    );
}

#[test]
fn an_unknown_gate_is_refused_with_the_nearest_name() {
    let status = |gates| landfall(&["status", "--demo", "--feature-gates", gates]);
    assert_error(&status("ImageVolume=true,DRADeviceTaint=true"), &["DRADeviceTaint", "did you mean DRADeviceTaints?"]);
    assert_error(&status("ImageVolume"), &["ImageVolume=true"]);
}

#[tokio::test]
async fn a_gate_that_is_not_modelled_is_a_warning() {
    let server = Server::configured(&[node("a")], &["--feature-gates", "DRAListTypeAttributes=true"]).await;
    assert_warns(&server.filter(pod("p")).await.warnings, WarningKind::NotModelled, &["DRAListTypeAttributes"]);
    assert_warns(&server.status().await.warnings, WarningKind::NotModelled, &["DRAListTypeAttributes"]);
}

#[tokio::test]
async fn a_field_that_the_api_server_would_drop_is_a_warning() {
    let server = Server::configured(&[node("a")], &["--kubernetes-version", "1.33"]).await;
    let answer = server.filter(pod("p").spec(json!({"resources": {"requests": {"cpu": "65"}}}))).await;
    assert_eq!(answer.nodes, ["a"]);
    assert_warns(&answer.warnings, WarningKind::UnknownField, &["spec.resources", "PodLevelResources=true"]);
}

#[tokio::test]
async fn a_source_that_drops_declared_features_is_not_taken_to_have_none() {
    let earlier = Object(json!({"apiVersion": "landfall/v1", "kind": "ClusterInfo", "kubernetesVersion": "v1.36.3"}));
    let rules = json!([{"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [88]}}]);
    let restarting = pod("p").container(json!({"restartPolicy": "Never", "restartPolicyRules": rules}));

    let answer = Server::on(&[node("a"), earlier]).await.filter(restarting).await;
    assert_eq!(answer.nodes, ["a"]);
    assert_warns(&answer.warnings, WarningKind::NotModelled, &[RESTART_ALL, "earlier release"]);
}
