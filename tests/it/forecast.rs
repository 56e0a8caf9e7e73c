//! Tests Forecast through the API server and the scheduler, with its start times, its fixes and its command.

use itertools::Itertools;
use serde_json::{Value, json};
use tonic::Code;

use crate::proto::hold::Cause;
use crate::proto::{FixStepKind, ForecastRequest, Outcome, Verdict, WarningKind};
use crate::support::{
    Object, Server, TempFile, assert_error, assert_mentions, assert_warns, documents, gpu_class, gpu_request,
    job_claiming, job_of, landfall, list, manifest, namespace, node, object, of_kind, pod, priority_class, quota,
    replicated, volume_claim, whole_cards,
};

const GPUS: &str = "requests.nvidia.com/gpu";

fn trainers(count: u32, gpus: u32) -> Object {
    job_of(count, &pod("train").gpus(gpus))
}

#[tokio::test]
async fn a_job_starts_only_if_every_pod_gets_a_node() {
    let server = Server::on(&[node("a").gpus(8), node("b").gpus(8), pod("busy").gpus(4).on("b")]).await;
    assert_eq!(server.forecast(trainers(3, 4)).await.counts(), (Outcome::Starts, 3, 3));
    assert_eq!(server.forecast(trainers(5, 4)).await.counts(), (Outcome::Never, 5, 3));

    let waiting = server.forecast(trainers(4, 4)).await;
    assert_eq!(waiting.counts(), (Outcome::Waits, 4, 3));
    assert_eq!(waiting.starts_by, None);
    assert_eq!(waiting.fix_kinds()[0], [FixStepKind::RunFewerPods]);
    assert_eq!(server.forecast(&waiting.fixes[0].manifest).await.counts(), (Outcome::Starts, 3, 3));
}

#[tokio::test]
async fn a_quota_refuses_in_the_api_servers_words_and_names_its_pending_holders_first() {
    let holders = [pod("running").gpus(4).on("a"), pod("stuck").gpus(1).spec(json!({"nodeSelector": {"no": "such"}}))];
    let server = Server::on(&[&holders[..], &[node("a").gpus(16), quota("team", json!({GPUS: 9}))]].concat()).await;

    let answer = server.forecast(trainers(3, 2)).await;
    assert_eq!(answer.counts(), (Outcome::Waits, 2, 2));
    assert_eq!(
        answer.quota_message,
        format!("exceeded quota: team, requested: {GPUS}=2, used: {GPUS}=9, limited: {GPUS}=9")
    );
    assert_eq!(answer.holds[0].pods.iter().map(|pod| &pod.name).collect_vec(), ["stuck", "running"]);
    assert_eq!(answer.fixes[0].steps[0].kind(), FixStepKind::RaiseQuota);
    assert_eq!(answer.fixes[0].steps[0].amount, 11);
    assert_eq!(server.forecast(trainers(5, 2)).await.outcome(), Outcome::Never);
}

#[tokio::test]
async fn a_quota_demands_what_it_limits_and_covers_only_its_scopes() {
    let is_urgent = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["urgent"]});
    let server = Server::on(&[
        node("a"),
        priority_class("urgent", 9),
        quota("limits", json!({"limits.memory": "2000M", "cpu": "2k"})).spec(json!({"scopes": ["Terminating"]})),
        quota("urgent", json!({"pods": 0})).spec(json!({"scopeSelector": {"matchExpressions": [is_urgent]}})),
    ])
    .await;
    let message_for = async |pod: Object| server.forecast(job_of(3, &pod)).await.quota_message;
    let timed = pod("p").spec(json!({"activeDeadlineSeconds": 60}));

    assert_eq!(message_for(pod("p")).await, "");
    assert_eq!(
        message_for(timed.clone()).await,
        "failed quota: limits: must specify cpu for: main; limits.memory for: main"
    );
    assert_eq!(
        message_for(timed.resource("cpu", "1").resource("memory", "700M")).await,
        "exceeded quota: limits, requested: limits.memory=700M, used: limits.memory=1400M, limited: limits.memory=2G"
    );
    assert_mentions(&message_for(pod("p").spec(json!({"priorityClassName": "urgent"}))).await, &["quota: urgent"]);
}

#[tokio::test]
async fn quotas_count_jobs_storage_and_devices() {
    let hard =
        json!({"count/deployments.apps": 0, "requests.storage": "25Gi", "gpu.deviceclass.resource.k8s.io/devices": 2});
    let storage_class = object("storage.k8s.io/v1", "StorageClass", "fast")
        .with(json!({"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"}));
    let server = Server::on(&[node("a"), gpu_class(), whole_cards("a", 8), storage_class, quota("team", hard)]).await;

    assert_eq!(server.forecast(replicated("Deployment", 1, &pod("web"))).await.counts(), (Outcome::Never, 0, 0));
    let claim = volume_claim("data", "fast").spec(json!({"resources": {"requests": {"storage": "10Gi"}}}));
    let stateful = replicated("StatefulSet", 3, &pod("db")).spec(json!({"volumeClaimTemplates": [claim.0]}));
    let answer = server.forecast(stateful).await;
    assert_eq!(answer.counts(), (Outcome::Never, 2, 2));
    assert_mentions(&answer.quota_message, &["used: requests.storage=20Gi"]);

    // A pod whose claim is refused exists, and stays Pending.
    let claiming = job_claiming(3, gpu_request(1, json!([])));
    assert_eq!(server.forecast(claiming).await.counts(), (Outcome::Never, 3, 2));
}

#[tokio::test]
async fn what_the_clusters_objects_refuse_is_an_outcome_and_a_wrong_manifest_is_an_error() {
    let range = object("v1", "LimitRange", "small")
        .namespace("default")
        .spec(json!({"limits": [{"type": "Container", "default": {"cpu": "1"}}]}));
    let account = object("v1", "ServiceAccount", "default").namespace("default");
    let server = Server::on(&[node("a"), namespace("default"), range, account]).await;

    let above_default = pod("p").container(json!({"resources": {"requests": {"cpu": "2"}}}));
    let answer = server.forecast(&above_default).await;
    assert_eq!(answer.held_by(), (Outcome::Never, Cause::Refused));
    assert_mentions(&answer.holds[0].summary, &["LimitRange small"]);
    assert_eq!(answer.fix_kinds(), [[FixStepKind::SetLimit]]);

    for field in ["priorityClassName", "runtimeClassName"] {
        assert_eq!(
            server.forecast(pod("p").spec(json!({field: "absent"}))).await.held_by(),
            (Outcome::Never, Cause::Refused)
        );
    }
    let with_account = pod("p").spec(json!({"serviceAccountName": "trainer"}));
    assert_eq!(server.forecast(&with_account).await.held_by(), (Outcome::Never, Cause::Missing));
    assert_eq!(server.forecast(pod("p").namespace("new")).await.held_by(), (Outcome::Never, Cause::Missing));
    let with_both =
        [namespace("new"), object("v1", "ServiceAccount", "trainer").namespace("new"), with_account.namespace("new")];
    assert_eq!(server.forecast(documents(&with_both)).await.outcome(), Outcome::Starts);

    let wrong = above_default.container(json!({"resources": {"limits": {"cpu": "1"}}}));
    let request = ForecastRequest { workload: manifest(wrong), ..Default::default() };
    assert_eq!(server.placement().forecast(request).await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn a_namespace_adds_its_selector_and_tolerations() {
    let tolerations = json!([{"key": "team", "operator": "Exists"}]).to_string();
    let team = namespace("default")
        .annotated("scheduler.alpha.kubernetes.io/node-selector", "pool=team")
        .annotated("scheduler.alpha.kubernetes.io/defaultTolerations", &tolerations);
    let server =
        Server::on(&[team, node("a").gpus(8), node("b").label("pool", "team").taint("team", "", "NoSchedule")]).await;

    assert_eq!(server.forecast(pod("p")).await.assignments[0].node, "b");
    let answer = server.forecast(pod("p").gpus(1)).await;
    assert_eq!(answer.held_by(), (Outcome::Never, Cause::Unschedulable));
    assert_mentions(&answer.holds[0].notes[0], &["namespace adds pool=team"]);
    let conflicting = pod("p").spec(json!({"nodeSelector": {"pool": "other"}}));
    assert_eq!(server.forecast(conflicting).await.held_by(), (Outcome::Never, Cause::Refused));
}

#[tokio::test]
async fn pod_security_refuses_what_gpu_jobs_trip_on_and_its_fix_is_taken() {
    let enforcing = |level: &str| namespace(level).label("pod-security.kubernetes.io/enforce", level);
    let server =
        Server::on(&[node("a"), enforcing("baseline"), enforcing("restricted"), enforcing("privileged")]).await;
    let context = |context: Value| pod("p").container(json!({"securityContext": context}));

    for (refused, field) in [
        (pod("p").spec(json!({"hostIPC": true})), "hostIPC"),
        (pod("p").spec(json!({"volumes": [{"name": "dev", "hostPath": {"path": "/dev"}}]})), "volumes[0].hostPath"),
        (pod("p").host_port(80), "hostPort"),
        (context(json!({"privileged": true})), "privileged"),
        (context(json!({"capabilities": {"add": ["CHOWN", "IPC_LOCK"]}})), "capabilities.add[1]"),
    ] {
        assert_eq!(server.forecast(refused.clone().namespace("privileged")).await.outcome(), Outcome::Starts);
        let answer = server.forecast(refused.namespace("baseline")).await;
        assert_eq!(answer.held_by(), (Outcome::Never, Cause::PodSecurity));
        assert_mentions(&answer.holds[0].summary, &["baseline", field]);
    }
    let plain = server.forecast(pod("p").namespace("restricted")).await;
    assert_mentions(&plain.holds[0].summary, &["runAsNonRoot", "allowPrivilegeEscalation"]);
    assert_eq!(server.forecast(&plain.fixes[0].manifest).await.outcome(), Outcome::Starts);
}

#[tokio::test]
async fn a_webhook_is_warned_of_only_if_it_matches_the_pod() {
    let rule = json!({"operations": ["CREATE"], "apiGroups": [""], "resources": ["pods"]});
    let webhook = json!({"rules": [rule], "objectSelector": {"matchLabels": {"inject": "yes"}}});
    let injector = object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mesh")
        .with(json!({"webhooks": [webhook]}));
    let server = Server::on(&[node("a"), injector]).await;

    assert!(of_kind(&server.forecast_all(pod("p")).await.warnings, WarningKind::AdmissionWebhook).is_empty());
    let answer = server.forecast_all(pod("p").label("inject", "yes")).await;
    assert_warns(&answer.warnings, WarningKind::AdmissionWebhook, &["mesh"]);
    assert!(answer.unchecked.iter().any(|what| what.contains("webhooks")));
}

#[tokio::test]
async fn each_pod_preempts_in_its_turn() {
    let spot = |name: &str, node: &str| pod(name).gpus(4).on(node).spec(json!({"priority": 1}));
    let mut cluster = vec![priority_class("high", 9), node("a").gpus(8), node("b").gpus(8)];
    cluster.extend([
        spot("a1", "a"),
        spot("a2", "a"),
        spot("b1", "b"),
        pod("kept").gpus(4).on("b").spec(json!({"priority": 99})),
    ]);
    let server = Server::on(&cluster).await;
    let urgent = |count| job_of(count, &pod("p").gpus(4).spec(json!({"priorityClassName": "high"})));

    let answer = server.forecast(urgent(3)).await;
    assert_eq!(answer.counts(), (Outcome::StartsByPreempting, 3, 3));
    assert_eq!(answer.victims.iter().map(|pod| &pod.name).sorted().collect_vec(), ["a1", "a2", "b1"]);
    assert_eq!(server.forecast(urgent(4)).await.counts(), (Outcome::Waits, 4, 3));
}

#[tokio::test]
async fn pending_pods_that_are_ahead_and_the_rest_of_the_manifest_take_room_first() {
    let server = Server::on(&[node("a").gpus(8), priority_class("high", 9), pod("earlier").gpus(4)]).await;
    let answer = server.forecast(trainers(2, 4)).await;
    assert_eq!(answer.counts(), (Outcome::Waits, 2, 1));
    assert_eq!(answer.holds[0].pods[0].name, "earlier");

    let urgent = job_of(2, &pod("urgent").gpus(4).spec(json!({"priorityClassName": "high"})));
    let both = server.forecast_all(documents(&[trainers(1, 4), urgent])).await;
    assert_eq!(
        both.workloads.iter().map(|workload| workload.outcome()).collect_vec(),
        [Outcome::Waits, Outcome::Starts]
    );
    assert_eq!(both.outcome(), Outcome::Waits);
}

#[tokio::test]
async fn a_suspended_or_gated_job_waits() {
    let server = Server::on(&[node("a").gpus(8)]).await;
    let suspended = server.forecast(trainers(2, 1).spec(json!({"suspend": true}))).await;
    assert_eq!((suspended.counts(), suspended.fix_kinds()), ((Outcome::Waits, 0, 0), vec![vec![FixStepKind::Resume]]));

    let gated = job_of(2, &pod("p").spec(json!({"schedulingGates": [{"name": "example.com/approval"}]})));
    assert_eq!(server.forecast(gated).await.counts(), (Outcome::Waits, 2, 0));
    assert_eq!(server.forecast(trainers(1, 9).spec(json!({"suspend": true}))).await.outcome(), Outcome::Never);
}

#[tokio::test]
async fn the_start_time_is_the_first_deadline_that_frees_enough() {
    let started = json!({"status": {"startTime": "2040-01-01T00:00:00Z"}});
    let timed = |name: &str, seconds: u32| {
        pod(name).gpus(2).on("a").spec(json!({"activeDeadlineSeconds": seconds})).with(started.clone())
    };
    let job =
        job_of(1, &pod("sweep")).namespace("default").spec(json!({"activeDeadlineSeconds": 200})).with(started.clone());
    let of_job = pod("sweep-0").gpus(2).on("a").owned_by(&job);
    let server = Server::on(&[
        node("a").gpus(8),
        timed("short", 100),
        timed("long", 300),
        job,
        of_job,
        pod("endless").gpus(2).on("a"),
    ])
    .await;

    const START: i64 = 2_208_988_800;
    for (pods, seconds) in [(1, Some(100)), (2, Some(200)), (3, Some(300)), (4, None)] {
        let answer = server.forecast(trainers(pods, 2)).await;
        assert_eq!((answer.outcome(), answer.starts_by.map(|time| time.seconds - START)), (Outcome::Waits, seconds));
    }
}

#[tokio::test]
async fn explain_and_place_keep_their_verdicts_and_point_to_the_forecast() {
    let server = Server::on(&[node("a").gpus(8), quota("team", json!({GPUS: 4}))]).await;
    let explained = server.explain(trainers(3, 2), &[]).await;
    let placed = server.place(trainers(3, 2)).await;
    assert_eq!((explained.verdict(), placed.verdict()), (Verdict::Fits, Verdict::Fits));
    for caveat in [explained.caveat, placed.caveat] {
        assert_mentions(&caveat, &["ResourceQuota team", "forecast"]);
    }
    assert_mentions(&server.explain(trainers(2, 2), &[]).await.caveat, &["one of 2 pods"]);
    assert_eq!(server.place(trainers(2, 2)).await.caveat, "");
}

#[tokio::test]
async fn a_kind_that_may_not_be_read_is_in_the_headline() {
    let forbidden = json!({"kind": "ResourceQuota", "state": "KIND_STATE_FORBIDDEN"});
    let info = Object(json!({"apiVersion": "landfall/v1", "kind": "ClusterInfo", "schema": 3, "kinds": [forbidden]}));
    let cluster = TempFile::new(list(&[info, node("a"), pod("other").on("a")]));
    let job = TempFile::new(pod("p").to_string());
    let outcome = landfall(&["forecast", "--cluster", cluster.path(), "-f", job.path()]);
    assert_eq!(outcome.code, 0);
    assert_eq!(
        outcome.stdout.lines().next(),
        Some("STARTS: Pod default/p runs 1 pod on 1 node. Not checked: resourcequotas.")
    );
}

#[test]
fn the_command_exits_with_the_outcome_and_prints_a_fix() {
    let cluster = TempFile::new(list(&[node("a").gpus(8), pod("busy").gpus(4).on("a")]));
    let run = |command: &str, job: Object, more: &[&str]| {
        let job = TempFile::new(job.to_string());
        landfall(&[&[command, "--cluster", cluster.path(), "-f", job.path()], more].concat())
    };
    assert_eq!(run("forecast", trainers(2, 2), &[]).code, 0);
    let waiting = run("forecast", trainers(3, 2), &[]);
    assert_eq!(waiting.code, 1);
    insta::assert_snapshot!(waiting.stdout, @"
    WAITS: Job default/train gets nodes for 2 of 3 pods.
      Scheduler  It needs 2 nvidia.com/gpu, but they are taken: 0 free on a.
                 Closest is a: needs 2 nvidia.com/gpu, 0 of 8 free.

    Any one of these makes it start
      1. Run 2 pods of train instead of 3
      Add --fix 1 to print that changed manifest.
    ");
    assert_eq!(run("forecast", trainers(3, 2), &["--fix", "1"]).json()["spec"]["parallelism"], 2);
    assert_error(
        &run("forecast", trainers(1, 1).spec(json!({"template": {"spec": {"restartPolicy": null}}})), &[]),
        &["restartPolicy"],
    );

    let suspended = trainers(1, 1).spec(json!({"suspend": true}));
    assert_eq!((run("wait", suspended.clone(), &[]).code, run("wait", suspended, &["--forecast"]).code), (0, 1));
}
