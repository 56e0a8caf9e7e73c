//! Tests of how Landfall decides whether the API server runs the ExtendedResourceToleration admission plugin.

use serde_json::{Value, json};

use crate::proto::extended_resource_toleration::Basis;
use crate::proto::{FilterRequest, WarningKind};
use crate::support::{
    GPU, Object, Server, TempFile, assert_mentions, finish, landfall, list, message, node, of_kind, pod, program,
};

const GKE: &str = "v1.34.1-gke.1000";
const EKS: &str = "v1.34.1-eks-113cf36";
const PLAIN: &str = "v1.34.1";

fn gpu_node(kubelet_version: &str) -> Object {
    let status = json!({"status": {"nodeInfo": {"kubeletVersion": kubelet_version}}});
    node("gpu").gpus(8).taint(GPU, "present", "NoSchedule").with(status)
}

fn api_server(version: &str) -> Object {
    Object(json!({"apiVersion": "landfall/v1", "kind": "ClusterInfo", "kubernetesVersion": version}))
}

/// A running GPU pod with these tolerations, in this order.
fn running(name: &str, tolerations: &[Value]) -> Object {
    pod(name).gpus(1).spec(json!({"tolerations": tolerations})).on("gpu")
}

fn default_toleration(condition: &str) -> Value {
    let key = format!("node.kubernetes.io/{condition}");
    json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
}

fn gpu_toleration() -> Value {
    json!({"key": GPU, "operator": "Exists", "effect": "NoSchedule"})
}

/// The plugin puts its toleration after the defaults.
fn admitted_with_plugin(name: &str) -> Object {
    running(name, &[default_toleration("not-ready"), default_toleration("unreachable"), gpu_toleration()])
}

fn admitted_without_plugin(name: &str) -> Object {
    let own = json!({"key": GPU, "value": "present", "effect": "NoSchedule"});
    running(name, &[own, default_toleration("not-ready"), default_toleration("unreachable")])
}

#[tokio::test]
async fn the_pods_decide_and_then_the_provider() {
    let by_hand = running("a", &[gpu_toleration(), default_toleration("not-ready"), default_toleration("unreachable")]);
    let merged_by_runtime_class = running("a", &[json!({"operator": "Exists"})]).spec(json!({"runtimeClassName": "r"}));
    let ungated_by_kueue = admitted_with_plugin("a").label("kueue.x-k8s.io/managed", "true");
    let aks_node = gpu_node(PLAIN).label("kubernetes.azure.com/cluster", "MC_ml");
    let mostly_with = vec![admitted_with_plugin("a"), admitted_with_plugin("b"), admitted_without_plugin("c")];

    for (node, others, is_enabled, basis, phrase) in [
        (gpu_node(GKE), vec![], true, Basis::Provider, "GKE"),
        (gpu_node(EKS), vec![], true, Basis::Provider, "EKS"),
        (aks_node, vec![api_server(PLAIN)], true, Basis::Provider, "AKS"),
        (gpu_node(PLAIN), vec![api_server(GKE)], true, Basis::Provider, "GKE"),
        (gpu_node(EKS), vec![api_server(PLAIN)], false, Basis::Default, "default"),
        (gpu_node(PLAIN), vec![], false, Basis::Default, "default"),
        (gpu_node(GKE), vec![admitted_without_plugin("a")], false, Basis::Pods, "lack"),
        (gpu_node(PLAIN), vec![admitted_with_plugin("a")], true, Basis::Pods, "have"),
        (gpu_node(PLAIN), mostly_with, true, Basis::Pods, "have"),
        (gpu_node(PLAIN), vec![by_hand], false, Basis::Default, "default"),
        (gpu_node(PLAIN), vec![ungated_by_kueue], false, Basis::Default, "default"),
        (gpu_node(GKE), vec![merged_by_runtime_class], true, Basis::Provider, "GKE"),
    ] {
        let cluster = [vec![node], others].concat();
        let server = Server::on(&cluster).await;
        let status = server.status().await.extended_resource_toleration.unwrap();
        assert_eq!((status.enabled, status.basis()), (is_enabled, basis), "{}", list(&cluster));
        assert_mentions(&status.reason, &[phrase]);

        let answer = server.filter(pod("p").gpus(1)).await;
        assert_eq!(answer.feasible_count, u32::from(is_enabled));
        let advice = of_kind(&answer.warnings, WarningKind::ExtendedResourceToleration);
        assert_eq!(advice.len(), usize::from(basis == Basis::Default), "only a guess draws the advice");
    }
}

#[tokio::test]
async fn a_what_if_does_not_remove_the_evidence() {
    let server = Server::on(&[gpu_node(PLAIN), admitted_with_plugin("a")]).await;
    let workload = json!({"manifest": pod("p").gpus(8).to_string()});
    let request: FilterRequest =
        message(json!({"workload": workload, "whatIf": {"changes": [{"removePod": "default/a"}]}}));
    assert_eq!(server.placement().filter(request).await.unwrap().into_inner().nodes, ["gpu"]);
}

#[test]
fn the_flag_and_its_variable_override_either_way_and_draw_no_advice() {
    let manifest = TempFile::new(pod("p").gpus(1).to_string());
    for (version, flag, variable, code) in [
        (GKE, Some("--extended-resource-toleration=false"), "", 1),
        (GKE, None, "false", 1),
        (GKE, None, "", 0),
        (PLAIN, Some("--extended-resource-toleration"), "false", 0),
        (PLAIN, Some("--extended-resource-toleration=true"), "", 0),
        (PLAIN, None, "true", 0),
    ] {
        let cluster = TempFile::new(list(&[gpu_node(version)]));
        let mut command = program();
        command.env("LANDFALL_EXTENDED_RESOURCE_TOLERATION", variable);
        let outcome =
            finish(command.arg("filter").args(flag).args(["-f", manifest.path(), "--cluster", cluster.path()]));
        assert_eq!(outcome.code, code, "{version} {flag:?} {variable}: {}", outcome.stderr);
        assert!(!outcome.stderr.contains("--extended-resource-toleration"), "{}", outcome.stderr);
    }
}

#[test]
fn a_pending_pod_has_been_admitted_and_draws_no_advice() {
    let cluster = TempFile::new(list(&[gpu_node(PLAIN), pod("stuck").gpus(1)]));
    for flags in [&[][..], &["--extended-resource-toleration"]] {
        let outcome = landfall(&[&["explain", "--cluster", cluster.path()], flags, &["stuck"]].concat());
        assert_eq!(outcome.code, 1, "{}", outcome.stderr);
        assert!(!outcome.stderr.contains("--extended-resource-toleration"), "{}", outcome.stderr);
    }
}

#[test]
fn status_says_what_was_assumed_and_why() {
    let cluster = TempFile::new(list(&[gpu_node(EKS)]));
    let status = |flags: &[&str]| landfall(&[&["status", "--cluster", cluster.path()], flags].concat()).stdout;
    assert_mentions(&status(&[]), &["ExtendedResourceToleration is on", "EKS"]);
    let overridden = status(&["--extended-resource-toleration=false"]);
    assert_mentions(&overridden, &["ExtendedResourceToleration is off", "--extended-resource-toleration"]);
}
