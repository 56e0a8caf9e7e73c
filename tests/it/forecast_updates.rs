//! Tests Forecast of workloads that the cluster has already: updates, rollouts, and questions by name.

use serde_json::{Value, json};

use crate::proto::hold::Cause;
use crate::proto::workload_forecast::Change;
use crate::proto::{FixStepKind, Outcome};
use crate::support::{
    Object, Server, TempFile, assert_error, assert_mentions, job_of, landfall, list, node, object, pod, quota,
    replicated,
};

fn server_pod(version: u32) -> Object {
    let secret = json!([{"name": "TOKEN", "value": format!("hunter{version}")}]);
    pod("chat").gpus(2).container(json!({"env": secret, "args": ["--password=hunter"]}))
}

/// A node of this many GPUs, on which a Deployment of version 1 runs.
fn running_deployment(gpus: u32, replicas: u32) -> Vec<Object> {
    let as_stored = server_pod(1)
        .container(json!({"imagePullPolicy": "IfNotPresent", "terminationMessagePolicy": "File"}))
        .spec(json!({"dnsPolicy": "ClusterFirst", "securityContext": {}, "terminationGracePeriodSeconds": 30}));
    let deployment = replicated("Deployment", replicas, &as_stored);
    let replica_set = object("apps/v1", "ReplicaSet", "chat-5f").namespace("default").owned_by(&deployment);
    let pods =
        (0..replicas).map(|index| server_pod(1).named(&format!("chat-5f-{index}")).on("a").owned_by(&replica_set));
    pods.collect::<Vec<_>>().into_iter().chain([node("a").gpus(gpus), deployment, replica_set]).collect()
}

fn update(replicas: u32, strategy: Value) -> Object {
    replicated("Deployment", replicas, &server_pod(2)).spec(json!({"strategy": strategy}))
}

#[tokio::test]
async fn an_unchanged_workload_starts_and_only_its_extra_replicas_need_room() {
    let server = Server::on(&running_deployment(6, 2)).await;
    let scaled_to = async |replicas| server.forecast(replicated("Deployment", replicas, &server_pod(1))).await;
    assert_eq!(scaled_to(2).await.change(), Change::KeepsPods);
    assert_eq!(scaled_to(3).await.counts(), (Outcome::Starts, 3, 3));
    assert_eq!(scaled_to(4).await.counts(), (Outcome::Never, 4, 3));
}

#[tokio::test]
async fn a_rollout_that_waits_for_its_own_gpus_never_ends_unless_its_strategy_frees_them() {
    let server = Server::on(&running_deployment(4, 2)).await;
    let stuck = server.forecast(update(2, json!(null))).await;
    assert_eq!((stuck.change(), stuck.counts()), (Change::ReplacesPods, (Outcome::Never, 1, 0)));
    assert_eq!(stuck.fix_kinds(), [[FixStepKind::RollWithoutSurge], [FixStepKind::UseRecreate]]);

    for strategy in [json!({"type": "Recreate"}), json!({"rollingUpdate": {"maxUnavailable": "50%"}})] {
        assert_eq!(server.forecast(update(2, strategy)).await.counts(), (Outcome::Starts, 2, 2));
    }
    // One spare place is enough, since each old pod makes way for the next new one.
    let roomier = Server::on(&running_deployment(6, 2)).await;
    assert_eq!(roomier.forecast(update(2, json!(null))).await.counts(), (Outcome::Starts, 2, 2));
}

#[tokio::test]
async fn a_rollout_needs_quota_for_its_surge_and_can_lose_its_room_to_a_pending_pod() {
    let tight = quota("team", json!({"requests.nvidia.com/gpu": 4}));
    let server = Server::on(&[running_deployment(8, 2), vec![tight]].concat()).await;
    assert_eq!(server.forecast(update(2, json!(null))).await.held_by(), (Outcome::Never, Cause::Quota));

    let contested = Server::on(&[running_deployment(2, 1), vec![pod("waiting").gpus(2)]].concat()).await;
    assert_eq!(contested.forecast(update(1, json!({"type": "Recreate"}))).await.counts(), (Outcome::Waits, 1, 0));
}

#[tokio::test]
async fn a_stateful_set_goes_one_pod_at_a_time() {
    let fresh = Server::on(&[node("a").gpus(4)]).await;
    let four = replicated("StatefulSet", 4, &server_pod(1));
    assert_eq!(fresh.forecast(&four).await.counts(), (Outcome::Never, 3, 2));
    assert_eq!(
        fresh.forecast(four.spec(json!({"podManagementPolicy": "Parallel"}))).await.counts(),
        (Outcome::Never, 4, 2)
    );

    let stored = replicated("StatefulSet", 2, &server_pod(1));
    let running = |name| server_pod(1).named(name).on("a").owned_by(&stored);
    let server = Server::on(&[node("a").gpus(5), running("chat-0"), running("chat-1"), stored.clone()]).await;
    let larger = replicated("StatefulSet", 2, &server_pod(2).gpus(3));
    assert_eq!(server.forecast(replicated("StatefulSet", 2, &server_pod(2))).await.counts(), (Outcome::Starts, 2, 2));
    assert_eq!(server.forecast(&larger).await.counts(), (Outcome::Never, 2, 1));
    let partitioned = larger.spec(json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}}));
    assert_eq!(server.forecast(partitioned).await.outcome(), Outcome::Starts);
}

#[tokio::test]
async fn a_job_that_exists_cannot_be_changed_or_run_again() {
    let finished = json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}});
    let server = Server::on(&[node("a").gpus(8), job_of(1, &server_pod(1)).namespace("default").with(finished)]).await;
    assert_eq!(server.forecast(job_of(1, &server_pod(1))).await.held_by(), (Outcome::Never, Cause::Finished));
    let changed = server.forecast(job_of(1, &server_pod(2))).await;
    assert_eq!(changed.held_by(), (Outcome::Never, Cause::Immutable));
    assert_eq!(changed.fix_kinds(), [[FixStepKind::DeleteFirst]]);
}

#[test]
fn a_workload_is_asked_about_by_name_in_a_snapshot_that_holds_none_of_its_secrets() {
    let refused = job_of(2, &server_pod(1).named("train")).namespace("default");
    let objects =
        [running_deployment(8, 2), vec![refused, quota("team", json!({"requests.nvidia.com/gpu": 4}))]].concat();
    let dump = TempFile::new(list(&objects));
    let snapshot = landfall(&["snapshot", "--cluster", dump.path(), "-o", "-"]).stdout;
    assert!(snapshot.contains("chat") && !snapshot.contains("hunter"));

    let snapshot = TempFile::new(snapshot);
    let ask = |arguments: &[&str]| landfall(&[&["forecast", "--cluster", snapshot.path()], arguments].concat());
    for name in ["deployment/chat", "deploy/chat", "Deployments.apps/chat", "pod/chat-5f-0"] {
        assert_eq!(ask(&[name]).code, 0, "{name}");
    }
    let held = ask(&["job/train"]);
    assert_eq!(held.code, 1);
    assert_mentions(&held.stdout, &["ResourceQuota team"]);
    assert_error(&ask(&["deploy/absent"]), &["Deployment default/absent"]);

    // The digest still tells that a variable has changed.
    for (version, change) in [(1, "CHANGE_KEEPS_PODS"), (2, "CHANGE_REPLACES_PODS")] {
        let manifest = TempFile::new(replicated("Deployment", 2, &server_pod(version)).to_string());
        assert_eq!(ask(&["-f", manifest.path(), "-o", "json"]).json()["workloads"][0]["change"], change);
    }
}
