//! Tests that whatever could change an answer but was not evaluated comes back as a typed warning.
//!
//! Warnings that belong to one topic are tested with it: fields, devices, versions, profiles and the stream.

use serde_json::json;

use crate::proto::{FilterRequest, WarningKind};
use crate::support::{
    Object, Server, assert_mentions, assert_only_missing_kind_warnings, assert_warns, faulty_fields, message, node,
    object, pod,
};

fn cluster_info(fields: serde_json::Value) -> Object {
    Object(json!({"apiVersion": "landfall/v1", "kind": "ClusterInfo"})).with(fields)
}

#[tokio::test]
async fn a_plain_pod_on_a_complete_cluster_draws_none() {
    let server = Server::on(&[node("a"), pod("other").on("a")]).await;
    assert_eq!(server.score(pod("p").resource("cpu", "1").resource("memory", "1Gi")).await.warnings, []);
}

#[tokio::test]
async fn a_pod_with_a_warning_still_gets_an_answer_and_the_same_warning_from_every_call() {
    let default_namespace = object("v1", "Namespace", "default");
    let server = Server::on(&[node("a").resource("nvidia.com/gpumem", "80000"), default_namespace]).await;
    let unparsable = json!({"matchExpressions": [{"key": "generation", "operator": "Gt", "values": ["1.5"]}]});
    let preferred =
        json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": unparsable}]});
    let with = |spec| pod("p").spec(spec);

    for (workload, kind, phrase) in [
        (with(json!({"schedulerName": "volcano"})), WarningKind::OtherScheduler, "volcano"),
        (pod("p").resource("nvidia.com/gpumem", "4000"), WarningKind::FractionalGpu, "nvidia.com/gpumem"),
        (with(json!({"schedulingGates": [{"name": "quota"}]})), WarningKind::SchedulingGated, "schedulingGates"),
        (with(json!({"affinity": {"nodeAffinity": preferred}})), WarningKind::SchedulerError, "Pending"),
        (with(json!({"workloadRef": {"name": "gang"}})), WarningKind::UnknownField, "workloadRef"),
        (pod("p").namespace("reserch"), WarningKind::UnknownName, "reserch"),
    ] {
        let filtered = server.filter(&workload).await;
        assert_eq!(filtered.nodes, ["a"]);
        for warnings in
            [filtered.warnings, server.score(&workload).await.warnings, server.explain(&workload, &[]).await.warnings]
        {
            assert_warns(&warnings, kind, &[phrase]);
        }
    }
}

#[tokio::test]
async fn a_candidate_that_is_no_node_is_named() {
    let server = Server::on(&[node("a")]).await;
    let request: FilterRequest = message(json!({"workload": {"shape": {}}, "candidates": {"names": ["a", "b-7"]}}));
    let answer = server.placement().filter(request).await.unwrap().into_inner();
    assert_eq!(answer.nodes, ["a"]);
    assert_warns(&answer.warnings, WarningKind::UnknownName, &["b-7"]);
}

#[tokio::test]
async fn a_dump_without_a_kind_that_the_answer_needs_is_told_what_to_add() {
    let server = Server::on(&[node("a")]).await;
    assert_warns(&server.filter(pod("p")).await.warnings, WarningKind::MissingKind, &["pods", "dump"]);

    let mounting = server.filter(pod("p").mounting("corpus")).await;
    assert_warns(&mounting.warnings, WarningKind::MissingKind, &["persistentvolumeclaims"]);
    for (field, kind) in [("priorityClassName", "priorityclasses"), ("runtimeClassName", "runtimeclasses")] {
        let status = server.refusal(pod("p").spec(json!({field: "special"}))).await;
        assert_eq!(faulty_fields(&status), [format!("spec.{field}")]);
        assert_mentions(status.message(), &["special", kind]);
    }
}

#[tokio::test]
async fn a_kind_that_the_source_may_not_read_is_a_warning_and_never_a_no() {
    let denied = cluster_info(json!({"deniedKinds": ["PersistentVolumeClaim", "RuntimeClass"]}));
    let server = Server::on(&[node("a"), denied]).await;
    let answer = server.filter(pod("p").mounting("corpus").spec(json!({"runtimeClassName": "kata"}))).await;
    assert_eq!(answer.nodes, ["a"]);

    for warnings in [answer.warnings, server.status().await.warnings] {
        assert_warns(
            &warnings,
            WarningKind::MissingKind,
            &["may not read", "persistentvolumeclaims", "runtimeclasses"],
        );
    }

    let unaffected = server.filter(pod("p")).await.warnings;
    assert!(unaffected.iter().all(|warning| !warning.message.contains("may not read")), "{unaffected:?}");
}

#[tokio::test]
async fn an_image_of_two_sizes_makes_the_score_depend_on_history() {
    let holding =
        |name, size: u64| node(name).with(json!({"status": {"images": [{"names": ["app:1"], "sizeBytes": size}]}}));
    let server = Server::on(&[holding("a", 500 << 20), holding("b", 900 << 20)]).await;
    assert_warns(&server.score(pod("p")).await.warnings, WarningKind::NotDeterministic, &["app:1"]);
    assert_only_missing_kind_warnings(&server.filter(pod("p")).await.warnings);
}

#[tokio::test]
async fn preemption_among_more_nodes_than_the_scheduler_samples_depends_on_chance() {
    let full_node = |index| {
        let name = format!("n{index}");
        [node(&name).gpus(1), pod(&name).gpus(1).on(&name)]
    };
    let server = Server::on(&(0..120).flat_map(full_node).collect::<Vec<_>>()).await;
    let urgent = pod("p").gpus(1).spec(json!({"priorityClassName": "system-node-critical"}));
    let explained = server.explain(urgent, &["n0"]).await;

    assert_eq!(explained.preemption.unwrap().victims.len(), 1);
    assert_warns(&explained.warnings, WarningKind::NotDeterministic, &[]);
}
