//! Tests that what Landfall cannot settle about devices is headed as unknown, and never as fitting.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::{MainCauseKind, Verdict, WarningKind};
use crate::support::{
    Object, Server, TempFile, assert_mentions, assert_warns, cel, claiming, documents, gpu_class, gpu_request,
    landfall_reading, list, node, object, pod, pod_claiming, slice, whole_cards,
};

/// Twelve requests of eight options each cannot share eleven devices, but only trying all 8^12 choices shows it.
fn too_hard_to_search() -> Value {
    let options = (0..8).map(|index| json!({"name": format!("o{index}"), "deviceClassName": "gpu"})).collect_vec();
    let requests = (0..12).map(|index| json!({"name": format!("r{index}"), "firstAvailable": options})).collect_vec();
    json!({"requests": requests})
}

#[tokio::test]
async fn a_search_that_hits_its_bound_leaves_its_node_unknown() {
    let server = Server::with_devices("1.36.3", &[node("a"), whole_cards("a", 11), node("b")]).await;
    let answer = server.filter(claiming(too_hard_to_search())).await;
    assert_eq!((answer.feasible_count, answer.unknown_count), (0, 1));
    assert_warns(&answer.warnings, WarningKind::SearchBounded, &["hit its bound"]);
}

/// A pod with 65 requests for one device each, which is one more than Landfall evaluates.
fn too_many_requests() -> [Object; 2] {
    let [_, template] = pod_claiming(gpu_request(1, json!([])));
    let claims = (0..65).map(|index| json!({"name": format!("c{index}"), "resourceClaimTemplateName": "wanted"}));
    [pod("train").spec(json!({"resourceClaims": claims.collect_vec()})), template]
}

#[tokio::test]
async fn an_unsettled_node_is_unknown_in_every_rpc() {
    let server = Server::with_devices("1.36.3", &[node("a"), whole_cards("a", 64), node("b")]).await;
    let manifest = documents(&too_many_requests());

    let scored = server.score(&manifest).await;
    assert_eq!((scored.feasible_count, scored.unknown_count), (0, 1));

    let explained = server.explain(&manifest, &[]).await;
    assert_eq!((explained.verdict(), explained.main_cause()), (Verdict::Unknown, MainCauseKind::Unknown));
    assert_eq!(explained.scheduler_message, "");

    let placed = server.place(&manifest).await;
    assert_eq!((placed.verdict(), placed.fits, placed.proven), (Verdict::Unknown, false, false));
    assert!(!server.capacity(&manifest, "").await.exact);
}

#[test]
fn the_command_line_heads_too_many_requests_as_unknown() {
    let cluster = TempFile::new(list(&[gpu_class(), node("a"), whole_cards("a", 64)]));
    for command in ["filter", "score", "explain", "place"] {
        let outcome =
            landfall_reading(documents(&too_many_requests()), &[command, "--cluster", cluster.path(), "-f", "-"]);
        assert_eq!(outcome.code, 1, "{command}");
        assert_mentions(outcome.stdout.lines().next().unwrap(), &["UNKNOWN"]);
    }
}

#[tokio::test]
async fn a_node_that_fails_for_certain_is_not_unknown() {
    let nodes = [
        node("few"),
        whole_cards("few", 63),
        node("tainted").taint("a", "b", "NoSchedule"),
        whole_cards("tainted", 64),
    ];
    let answer = Server::with_devices("1.36.3", &nodes).await.filter(documents(&too_many_requests())).await;
    assert_eq!((answer.feasible_count, answer.unknown_count), (0, 0));
}

#[tokio::test]
async fn a_selector_that_cannot_be_evaluated_leaves_only_its_own_devices_in_doubt() {
    let server = Server::with_devices("1.36.3", &[node("a"), whole_cards("a", 1), node("b")]).await;
    let too_deep = cel(&format!("{}false{}", "(".repeat(2000), ")".repeat(2000)));
    let doubtful = json!({"name": "doubtful", "deviceClassName": "gpu", "selectors": too_deep});
    let plain = json!({"name": "plain", "deviceClassName": "gpu"});

    for (options, counts) in [(json!([doubtful]), (0, 1)), (json!([doubtful, plain]), (1, 0))] {
        let answer = server.filter(claiming(json!({"requests": [{"name": "gpus", "firstAvailable": options}]}))).await;
        assert_eq!((answer.feasible_count, answer.unknown_count), counts);
    }
}

#[tokio::test]
async fn devices_that_an_earlier_release_has_stripped_are_unknown() {
    let info = object("landfall/v1", "ClusterInfo", "").with(json!({"kubernetesVersion": "1.36.3", "schema": 2}));
    let stripped = slice("a", [json!({"taints": [{"key": "xid"}], "consumesCounters": [{"counterSet": "gpu-0"}]})]);
    let server = Server::on(&[info, gpu_class(), node("a"), stripped, node("b"), whole_cards("b", 1)]).await;

    let answer = server.filter(claiming(gpu_request(1, json!([])))).await;
    assert_eq!((answer.nodes, answer.unknown_count), (vec!["b".to_owned()], 1));
    assert!(answer.warnings.iter().any(|warning| warning.message.contains("has dropped the taints")));
}
