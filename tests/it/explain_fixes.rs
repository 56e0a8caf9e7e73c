//! Tests of the fixes that Explain offers: which ones, in what order, and that each does what it says.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::{ExplainRequest, Fix, WarningKind};
use crate::support::{GPU, Server, assert_mentions, assert_warns, message, node, of_kind, pod};

fn steps(fix: &Fix) -> String {
    fix.steps.iter().map(|step| &step.description).join(" + ")
}

#[tokio::test]
async fn on_recorded_clusters_nearly_every_unschedulable_pod_gets_a_fix_and_every_manifest_fits() {
    let mut unschedulable = 0;
    let mut with_fix = 0;
    let mut with_manifest = 0;

    for case in ["nodes-1", "pods-1"].map(|case| format!("{}/tests/cases/{case}", env!("CARGO_MANIFEST_DIR"))) {
        let server = Server::start(&["--cluster", &format!("{case}/cluster.json")]).await;
        let pods: Value = serde_json::from_slice(&std::fs::read(format!("{case}/pods.json")).unwrap()).unwrap();
        for pod in pods["items"].as_array().unwrap() {
            if server.filter(pod).await.feasible_count > 0 {
                continue;
            }
            let fixes = server.explain(pod, &[]).await.fixes;
            let manifests = fixes.iter().filter(|fix| !fix.manifest.is_empty()).collect_vec();
            unschedulable += 1;
            with_fix += usize::from(!fixes.is_empty());
            with_manifest += usize::from(!manifests.is_empty());

            for fix in manifests {
                assert_eq!(server.filter(&fix.manifest).await.feasible_count, fix.opens, "{}", steps(fix));

                let patch: json_patch::Patch = serde_json::from_str(&fix.patch).unwrap();
                let mut patched = pod.clone();
                json_patch::patch(&mut patched, &patch).unwrap();
                assert_eq!(patched, serde_json::from_str::<Value>(&fix.manifest).unwrap());
            }
        }
    }

    assert!(unschedulable > 50, "only {unschedulable} pods are unschedulable");
    assert!(with_fix * 100 >= unschedulable * 95, "{with_fix} of {unschedulable} have a fix");
    assert!(with_manifest * 2 >= unschedulable, "{with_manifest} of {unschedulable} have a manifest");
}

#[tokio::test]
async fn what_keeps_the_intent_comes_first() {
    let gpu_node = |name: &str, gpus| node(name).gpus(gpus).label("disk", "ssd");
    let cluster = [
        gpu_node("small", 4),
        gpu_node("spinning", 8).label("disk", "hdd"),
        gpu_node("reserved", 8).taint("team", "ml", "NoSchedule"),
        gpu_node("meant", 8).taint("tier", "gold", "NoSchedule"),
    ];
    let workload = pod("p")
        .gpus(8)
        .spec(json!({"nodeSelector": {"disk": "ssd"}, "tolerations": [{"key": "tier", "value": "Gold"}]}));
    let server = Server::on(&cluster).await;
    let offered = server.explain(&workload, &[]).await.fixes.iter().map(steps).collect_vec();
    let expected = ["Correct the toleration", "Tolerate the taint team=ml", "Change disk", "Ask for 4"];

    for (fix, start) in offered.iter().zip_eq(expected) {
        assert!(fix.starts_with(start), "{offered:#?}");
    }
}

#[tokio::test]
async fn several_changes_come_together_and_leave_other_documents_alone() {
    let server = Server::on(&[node("a").gpus(8).label("model", "H100").taint("on", "true", "NoSchedule")]).await;
    let text = "kind: ConfigMap\nmetadata: {name: c}\ndata: {answer: 'no', mode: '0755', size: '1e3'}\n---\n\
        kind: Job\nmetadata: {name: j}\nspec:\n  template:\n    spec:\n      nodeSelector: {model: h100}\n      \
        containers: [{name: main, image: job, resources: {limits: {nvidia.com/gpu: 1}}}]\n";
    let fix = server.explain(text, &[]).await.fixes.remove(0);

    assert_eq!(steps(&fix), r#"Tolerate the taint on=true:NoSchedule + Correct model from "h100" to "H100""#);
    assert_mentions(&fix.patch, &["/spec/template/spec/nodeSelector/model"]);
    // Unquoted, kubectl would read each of these as something other than a string.
    assert_mentions(
        &fix.manifest.replace('\'', "\""),
        &[r#""no""#, r#""0755""#, r#""1e3""#, r#"key: "on""#, r#""true""#],
    );
    assert_eq!(server.fits_on(&fix.manifest).await, ["a"]);
}

#[tokio::test]
async fn system_taints_are_never_tolerated_and_gpus_never_given_up() {
    let keys =
        ["node-role.kubernetes.io/control-plane", "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];
    let tainted = |(index, key)| node(&format!("n{index}")).gpus(8).taint(key, "", "NoSchedule");
    let mut cluster = keys.into_iter().enumerate().map(tainted).collect_vec();
    let cordoned = node("cordoned").gpus(8).spec(json!({"unschedulable": true}));
    cluster.push(cordoned.taint("node.kubernetes.io/unschedulable", "", "NoSchedule"));
    cluster.extend([node("cpu"), node("full").gpus(1), pod("busy").gpus(1).on("full")]);

    let fixes = Server::on(&cluster).await.explain(pod("p").gpus(1), &[]).await.fixes;
    assert!(fixes.iter().all(|fix| fix.manifest.is_empty() && fix.patch.is_empty()), "{fixes:#?}");

    let commands = fixes.iter().flat_map(|fix| &fix.steps).map(|step| step.command.as_str()).collect_vec();
    assert_eq!(commands, ["", "kubectl uncordon cordoned", ""]);
    assert_mentions(&steps(&fixes[2]), &["Repair n1"]);
    assert_mentions(&steps(&fixes[0]), &["Free 1 nvidia.com/gpu on full", "default/busy"]);
}

#[tokio::test]
async fn a_command_survives_the_shell_whatever_a_node_is_called() {
    let name = "a b'; rm -rf $HOME";
    let server =
        Server::on(&[node("a").with(json!({"metadata": {"name": name}})).taint("team", "ml", "NoSchedule")]).await;
    let fixes = server.explain(pod("p"), &[]).await.fixes;
    let command = &fixes.iter().flat_map(|fix| &fix.steps).find(|step| step.changes_cluster).unwrap().command;
    assert_eq!(shlex::split(command).unwrap(), ["kubectl", "taint", "nodes", name, "team=ml:NoSchedule-"]);
}

#[tokio::test]
async fn a_pending_pod_gets_advice_but_no_manifest_made_from_its_excerpt() {
    let server = Server::on(&[node("a").taint("team", "ml", "NoSchedule"), pod("waiting")]).await;
    let request: ExplainRequest = message(json!({"workload": {"pendingPod": "waiting"}}));
    let answer = server.placement().explain(request).await.unwrap().into_inner();
    let fix = &answer.fixes[0];

    assert_eq!(
        (steps(fix).as_str(), fix.opens, fix.manifest.as_str()),
        ("Tolerate the taint team=ml:NoSchedule", 1, "")
    );
}

#[tokio::test]
async fn a_gpu_taint_alone_points_to_extended_resource_toleration() {
    let server = Server::on(&[node("a").gpus(8).taint(GPU, "present", "NoSchedule")]).await;
    let kind = WarningKind::ExtendedResourceToleration;
    assert_warns(&server.filter(pod("p").gpus(1)).await.warnings, kind, &["--extended-resource-toleration"]);
    assert!(of_kind(&server.filter(pod("p").gpus(9)).await.warnings, kind).is_empty());
}
