//! Tests of `landfall snapshot`, and of reading the files that it has written in the past.

use std::fs;

use serde_json::json;

use crate::support::{
    Server, TempFile, ZONE, assert_error, assert_mentions, landfall, landfall_reading, list, node, object, pod,
    pod_claiming,
};

/// A file that release 0.1 wrote, with an object of every kind. Users keep such files, so never regenerate it.
const RELEASED: &str = "tests/fixtures/snapshot-0.1.json";

/// Checks the answers of a server that holds [`RELEASED`]. Each check depends on different kinds in the file.
async fn assert_answers_as_released(server: &Server) {
    let status = server.status().await;
    assert_eq!((status.objects.len(), status.objects.values().sum::<u32>()), (22, 29), "{:?}", status.objects);

    let in_ml = json!({"labelSelector": {}, "namespaceSelector": {"matchLabels": {"team": "ml"}}, "topologyKey": ZONE});
    let near_ml = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [in_ml]}});
    let [claimant, _] = pod_claiming(json!({}));

    for (probe, nodes) in [
        (pod("anywhere").gpus(7), &["east", "west"][..]),
        (pod("gpus-in-use").gpus(8), &[]),
        (pod("port-in-use").host_port(6379), &["west"]),
        (pod("repelled").label("app", "batch"), &["east"]),
        (pod("namespace-labels").spec(json!({"affinity": near_ml})), &["east"]),
        (pod("runtime-class").spec(json!({"runtimeClassName": "kata"})), &["west"]),
        (pod("limit-range").namespace("ml"), &[]),
        (pod("storage-capacity").mounting("scratch"), &["east"]),
        (pod("attach-limit").mounting("corpus"), &["east"]),
        (claimant, &["west"]),
    ] {
        let answer = server.filter(&probe).await;
        assert_eq!(answer.nodes, nodes, "{probe}");
        assert_eq!(answer.warnings, [], "{probe}");
    }

    let cache = pod("p").namespace("ml").label("app", "cache").resource("cpu", "1");
    assert_eq!(server.scores_by("PodTopologySpread", &cache).await, [132, 200]);
    assert_eq!(server.scores_by("TaintToleration", &cache).await, [300, 0]);
    assert_eq!(server.scores_by("ImageLocality", &cache).await, [0, 38]);

    for (api_version, kind) in [("v1", "ReplicationController"), ("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet")]
    {
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": "web", "uid": "1", "controller": true});
        let owned = pod("p").label("app", "web").with(json!({"metadata": {"ownerReferences": [owner]}}));
        assert_eq!(server.scores_by("PodTopologySpread", owned).await, [200, 132], "{kind}");
    }

    let urgent = pod("p").gpus(8).spec(json!({"priorityClassName": "high"}));
    let plan = server.explain(urgent, &["east"]).await.preemption.unwrap();
    assert_eq!(plan.victims, ["default/web"], "a budget protects the pod in the east");

    let pending = landfall(&["filter", "waiting", "--server", &server.address, "-o", "json"]);
    assert_eq!(pending.json()["nodes"], json!(["west"]));
}

#[tokio::test]
async fn a_file_written_by_release_0_1_keeps_its_meaning() {
    assert_answers_as_released(&Server::start(&["--cluster", RELEASED]).await).await;
}

#[tokio::test]
async fn every_kind_survives_the_stream_and_a_snapshot_taken_from_a_server() {
    let server = Server::start(&["--cluster", RELEASED]).await;
    let copy = TempFile::new(landfall(&["snapshot", "--server", &server.address]).stdout);
    assert_answers_as_released(&Server::start(&["--cluster", copy.path()]).await).await;
}

#[test]
fn a_snapshot_holds_no_environment_commands_or_secrets() {
    let private = json!({"env": [{"name": "TOKEN", "value": "private"}], "command": ["private"], "args": ["private"]});
    let with_private_parts = |name| {
        let volumes = json!([{"name": "key", "secret": {"secretName": "private"}}]);
        let rest = json!({"metadata": {"annotations": {"last-applied": "private"}}, "spec": {"volumes": volumes}});
        pod(name).container(private.clone()).with(rest)
    };
    let secret = object("v1", "Secret", "key").with(json!({"stringData": {"key": "private"}}));
    let cluster = list(&[node("a"), with_private_parts("running").on("a"), with_private_parts("waiting"), secret]);
    let written = landfall_reading(cluster, &["snapshot", "--cluster", "-"]).stdout;

    assert_mentions(&written, &["running", "waiting"]);
    assert!(!written.contains("private"), "{written}");
}

#[test]
fn an_existing_file_is_replaced_only_by_a_whole_snapshot() {
    let output = TempFile::new("yesterday's");
    assert_error(&landfall_reading("{\"items\": [", &["snapshot", "--cluster", "-", "-o", output.path()]), &["JSON"]);
    assert_eq!(fs::read_to_string(output.path()).unwrap(), "yesterday's");
    assert_eq!(landfall(&["snapshot", "--demo", "-o", output.path()]).code, 0);
    assert_eq!(fs::read_to_string(output.path()).unwrap(), landfall(&["snapshot", "--demo"]).stdout);
}

#[tokio::test]
async fn the_clusters_identity_and_each_kinds_state_survive_a_snapshot_and_the_stream() {
    let kube_system = object("v1", "Namespace", "kube-system").with(json!({"metadata": {"uid": "production"}}));
    let quota = object("v1", "ResourceQuota", "gpus").spec(json!({"hard": {"requests.nvidia.com/gpu": "8"}}));
    let old_claim = object("resource.k8s.io/v1alpha2", "ResourceClaim", "claim");
    let no_pods = json!({"apiVersion": "v1", "kind": "PodList", "items": []});
    let dump = format!("{}{no_pods}", list(&[node("a"), kube_system, quota, old_claim]));

    let written = landfall_reading(dump, &["snapshot", "--cluster", "-"]).stdout;
    assert_mentions(&written, &[r#""hard":{"requests.nvidia.com/gpu":"8"}"#]);
    let file = TempFile::new(written);
    let upstream = Server::start(&["--cluster", file.path()]).await;
    let follower = Server::start(&["--upstream", &upstream.address]).await;

    assert_eq!(follower.filter(pod("p")).await.snapshot.unwrap().cluster_id, "production");
    let status = landfall(&["status", "--server", &follower.address]).stdout;
    let words = status.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_mentions(
        &words,
        &[
            "Cluster production",
            "empty Pod supplied Node, Namespace, ResourceQuota unknown PriorityClass",
            "unsupported version ResourceClaim",
        ],
    );
}
