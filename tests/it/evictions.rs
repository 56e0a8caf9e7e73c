//! Tests of what follows an eviction: the claims that it frees, its replacement, and what holds up a drain.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::eviction::{Hold, Outcome, Trigger};
use crate::proto::{
    DrainFlag, FilterRequest, FixStepKind, ImpactRequest, ImpactResponse, MainCauseKind, PlanScaleUpRequest, Verdict,
    WarningKind,
};
use crate::support::{
    NOWHERE, Object, Server, TempFile, allocated_claim, assert_mentions, assert_warns, gpu_class, gpu_request, job_of,
    landfall, list, message, node, object, pod, pod_claiming, slice, zonal_class,
};

fn owned_by(kind: &str, pod: Object) -> Object {
    let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": "owner", "controller": true});
    pod.with(json!({"metadata": {"ownerReferences": [owner]}}))
}

fn replica(name: &str) -> Object {
    owned_by("ReplicaSet", pod(name).label("app", "web"))
}

async fn impact(cluster: &[Object], changes: Value) -> ImpactResponse {
    let request: ImpactRequest = message(json!({"whatIf": {"changes": changes}}));
    Server::on(cluster).await.placement().impact(request).await.unwrap().into_inner()
}

async fn drain(cluster: &[Object]) -> ImpactResponse {
    impact(cluster, json!([{"drain": "a"}])).await
}

fn outcomes(answer: &ImpactResponse) -> Vec<(Outcome, &str)> {
    answer.evictions.iter().map(|eviction| (eviction.outcome(), eviction.lands_on.as_str())).collect()
}

/// Returns the nodes `a` and `b` with one device each, a claim template, and a new pod that uses the template.
fn device_cluster() -> (Vec<Object>, Object) {
    let [claiming, template] = pod_claiming(gpu_request(1, json!([])));
    let cluster = vec![node("a"), node("b"), gpu_class(), template, slice("a", [json!({})]), slice("b", [json!({})])];
    (cluster, claiming)
}

/// Returns a ReplicaSet's pod that runs on the node, and the claim that was made for it from the template.
fn holding_device(claiming: &Object, name: &str, node: &str) -> [Object; 2] {
    let claim_name = format!("{name}-claim");
    let entry = &claiming.0["spec"]["resourceClaims"][0]["name"];
    let status = json!({"resourceClaimStatuses": [{"name": entry, "resourceClaimName": claim_name}]});
    let running = claiming.clone().on(node).with(json!({"metadata": {"name": name}, "status": status}));
    let claim = allocated_claim(&claim_name, node).with(json!({"status": {"reservedFor": [{"name": name}]}}));
    [owned_by("ReplicaSet", running), claim]
}

#[tokio::test]
async fn replacements_get_new_claims_and_never_the_same_device() {
    let (mut cluster, claiming) = device_cluster();
    cluster.extend([node("c"), slice("c", [json!({})])]);
    cluster.extend(holding_device(&claiming, "first", "a"));
    cluster.extend(holding_device(&claiming, "second", "c"));

    let answer = impact(&cluster, json!([{"drain": "a"}, {"drain": "c"}])).await;
    assert_eq!(outcomes(&answer), [(Outcome::Lands, "b"), (Outcome::FitsNowhere, "")]);
}

#[tokio::test]
async fn removing_a_pod_frees_its_devices() {
    let (mut cluster, claiming) = device_cluster();
    cluster.extend(holding_device(&claiming, "first", "a"));
    cluster.extend(holding_device(&claiming, "second", "b"));
    let server = Server::on(&cluster).await;
    assert_eq!(server.fits_on(&claiming).await, NOWHERE);

    let changes = json!({"changes": [{"removePod": "default/first"}]});
    let request: FilterRequest = message(json!({"workload": {"manifest": claiming.to_string()}, "whatIf": changes}));
    assert_eq!(server.placement().filter(request).await.unwrap().into_inner().nodes, ["a"]);
}

#[tokio::test]
async fn a_shared_claim_moves_only_when_all_its_pods_leave() {
    let (mut cluster, _) = device_cluster();
    let sharing =
        |name| replica(name).spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "shared"}]}));
    let claim = json!({
        "spec": {"devices": gpu_request(1, json!([]))},
        "status": {"reservedFor": [{"name": "one"}, {"name": "two"}]},
    });
    cluster.extend([allocated_claim("shared", "a").with(claim), sharing("one").on("a")]);

    let both_leave = [cluster.clone(), vec![sharing("two").on("a")]].concat();
    assert_eq!(outcomes(&drain(&both_leave).await), [(Outcome::Lands, "b"); 2]);
    let one_stays = [cluster, vec![owned_by("DaemonSet", sharing("two")).on("a")]].concat();
    assert_eq!(outcomes(&drain(&one_stays).await), [(Outcome::FitsNowhere, "")]);
}

#[tokio::test]
async fn a_replacement_gets_a_new_ephemeral_volume() {
    let template = json!({"spec": {"storageClassName": "disks", "accessModes": ["ReadWriteOnce"]}});
    let with_scratch =
        replica("p").spec(json!({"volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]}));
    let pinned = json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "a"}}});
    let old_claim = object("v1", "PersistentVolumeClaim", "p-scratch").namespace("default").with(template).with(pinned);
    let in_zone = |name| node(name).label("topology.kubernetes.io/zone", "east");

    for mode in ["WaitForFirstConsumer", "Immediate"] {
        let class = zonal_class("disks", "east").with(json!({"volumeBindingMode": mode}));
        let answer = drain(&[in_zone("a"), in_zone("b"), class, old_claim.clone(), with_scratch.clone().on("a")]).await;
        assert_eq!(outcomes(&answer), [(Outcome::Lands, "b")], "{mode}");
    }
}

#[tokio::test]
async fn a_replacement_preempts_and_its_victim_needs_a_node_in_turn() {
    let urgent = replica("urgent").gpus(8).spec(json!({"priority": 1000})).on("a");
    let cluster = [node("a").gpus(8), node("b").gpus(8), node("c").gpus(4), urgent, replica("batch").gpus(4).on("b")];

    let answer = drain(&cluster).await;
    assert_eq!(outcomes(&answer), [(Outcome::LandsByPreempting, "b"), (Outcome::Lands, "c")]);
    assert_eq!(answer.evictions[0].victims[0].name, "batch");
    assert_eq!(answer.evictions[1].trigger(), Trigger::Preemption);
}

#[tokio::test]
async fn a_job_replaces_its_pods_only_while_it_has_retries() {
    let on_disruption =
        |action| json!({"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    let on_exit_code =
        |operator| json!({"rules": [{"action": "FailJob", "onExitCodes": {"operator": operator, "values": [42]}}]});
    let pods = [owned_by("Job", pod("one")).on("a"), owned_by("Job", pod("two")).on("a")];

    for (spec, failed, outcome) in [
        (json!({}), 4, Outcome::Lands),
        (json!({}), 5, Outcome::JobFails),
        (json!({"backoffLimit": 1}), 0, Outcome::JobFails),
        (json!({"backoffLimit": 0, "podFailurePolicy": on_disruption("Ignore")}), 0, Outcome::Lands),
        (json!({"podFailurePolicy": on_disruption("FailJob")}), 0, Outcome::JobFails),
        (json!({"podFailurePolicy": on_exit_code("In")}), 0, Outcome::Lands),
        (json!({"podFailurePolicy": on_exit_code("NotIn")}), 0, Outcome::JobFails),
        (json!({"backoffLimitPerIndex": 0}), 0, Outcome::JobFails),
        (json!({"backoffLimitPerIndex": 1}), 20, Outcome::Lands),
    ] {
        let job = object("batch/v1", "Job", "owner").namespace("default");
        let job = job.with(json!({"spec": spec, "status": {"failed": failed}}));
        let answer = drain(&[&[node("a"), node("b"), job], &pods[..]].concat()).await;
        assert!(answer.evictions.iter().map(|eviction| eviction.outcome()).eq([outcome; 2]), "{spec}: {answer:#?}");
    }

    let without_jobs = drain(&[&[node("a"), node("b")], &pods[..]].concat()).await;
    assert_warns(&without_jobs.warnings, WarningKind::MissingKind, &["jobs"]);
}

fn budget(name: &str, allowed: u32) -> Object {
    let budget = object("policy/v1", "PodDisruptionBudget", name).namespace("default");
    budget
        .with(json!({"spec": {"selector": {"matchLabels": {"app": "web"}}}, "status": {"disruptionsAllowed": allowed}}))
}

#[tokio::test]
async fn a_budget_delays_a_drain_if_replacements_run_and_otherwise_blocks_it() {
    let holds = async |others: &[Object]| {
        let cluster = [&[node("a"), replica("one").on("a"), replica("two").on("a")], others].concat();
        drain(&cluster).await.evictions.iter().map(|eviction| eviction.hold()).collect_vec()
    };
    assert_eq!(holds(&[node("b"), budget("web", 2)]).await, [Hold::Unspecified; 2]);
    assert_eq!(holds(&[node("b"), budget("web", 1)]).await, [Hold::Unspecified, Hold::Delayed]);
    assert_eq!(holds(&[budget("web", 1)]).await, [Hold::Unspecified, Hold::Blocked]);
    assert_eq!(holds(&[node("b"), budget("web", 0)]).await, [Hold::Blocked; 2]);
    assert_eq!(holds(&[node("b"), budget("web", 2), budget("all", 2)]).await, [Hold::SeveralBudgets; 2]);

    let cluster = [node("a"), node("b"), budget("web", 0), replica("one").on("a")];
    let tainted = impact(&cluster, json!([{"taint": {"node": "a", "edit": "repair:NoExecute"}}])).await;
    assert_eq!(tainted.evictions[0].hold(), Hold::Unspecified);

    let outcome = landfall(&["impact", "--cluster", TempFile::new(list(&cluster)).path(), "--drain", "a"]);
    assert_eq!(outcome.code, 1);
    assert_mentions(&outcome.stdout, &["The drain would not finish", "blocked by budget default/web"]);
}

#[tokio::test]
async fn a_drain_names_the_flags_that_kubectl_would_ask_for() {
    let with_data = replica("cache").spec(json!({"volumes": [{"name": "data", "emptyDir": {}}]})).on("a");
    let mut cluster = vec![node("a"), node("b"), replica("plain").on("a")];
    assert_eq!(drain(&cluster).await.drain_flags().count(), 0);

    cluster.extend([with_data, pod("bare").on("a"), owned_by("DaemonSet", pod("agent")).on("a")]);
    let flags = drain(&cluster).await.drain_flags().collect_vec();
    assert_eq!(flags, [DrainFlag::IgnoreDaemonSets, DrainFlag::DeleteEmptyDirData, DrainFlag::Force]);

    let text = landfall(&["impact", "--cluster", TempFile::new(list(&cluster)).path(), "--drain", "a"]).stdout;
    assert_mentions(&text, &["--ignore-daemonsets", "emptyDir data of default/cache", "no controller: default/bare"]);
}

#[tokio::test]
async fn a_daemon_sets_pod_leaves_for_a_taint_or_a_label_and_needs_no_other_node() {
    let agent = owned_by("DaemonSet", pod("agent")).spec(json!({"nodeSelector": {"agent": "on"}})).on("a");
    let cluster = [node("a").label("agent", "on"), agent];

    let relabelled = impact(&cluster, json!([{"label": {"node": "a", "edit": "agent-"}}])).await;
    assert_eq!(outcomes(&relabelled), [(Outcome::NotNeeded, "")]);
    assert_eq!(relabelled.evictions[0].trigger(), Trigger::Labels);
    assert_eq!(impact(&cluster, json!([{"label": {"node": "a", "edit": "other=label"}}])).await.evictions, []);

    let file = TempFile::new(list(&cluster));
    assert_eq!(landfall(&["impact", "--cluster", file.path(), "--taint", "a", "repair:NoExecute"]).code, 0);
}

#[tokio::test]
async fn waiting_does_not_free_what_a_daemon_sets_pod_holds() {
    let holder = pod("holder").resource("cpu", "1").host_port(9100).on("a");
    let of_daemon_set = Server::on(&[node("a"), owned_by("DaemonSet", holder.clone())]).await;
    let of_replica_set = Server::on(&[node("a"), owned_by("ReplicaSet", holder)]).await;

    for job in [pod("p").resource("cpu", "64"), pod("p").host_port(9100)] {
        let explained = of_daemon_set.explain(&job, &[]).await;
        assert_eq!(explained.verdict(), Verdict::Never, "{job}");
        assert!(explained.fixes.iter().flat_map(|fix| &fix.steps).all(|step| step.pods.is_empty()));
        assert_eq!(of_daemon_set.place(job_of(1, &job)).await.verdict(), Verdict::Never, "{job}");

        assert_eq!(of_replica_set.explain(&job, &[]).await.verdict(), Verdict::NotNow, "{job}");
        assert_eq!(of_replica_set.place(job_of(1, &job)).await.verdict(), Verdict::NotNow, "{job}");
    }

    let too_large = pod("p").resource("cpu", "64");
    assert_eq!(of_daemon_set.explain(&too_large, &[]).await.main_cause(), MainCauseKind::HeldByDaemonSets);
    let fixes = of_replica_set.explain(&too_large, &[]).await.fixes;
    let step = &fixes[0].steps[0];
    assert_eq!((step.kind(), &*step.node, &*step.key, step.amount), (FixStepKind::FreeResource, "a", "cpu", 1000));
    assert_eq!((&*step.pods[0].namespace, &*step.pods[0].name), ("default", "holder"));
}

#[tokio::test]
async fn a_new_nodes_daemon_pods_get_their_limit_range_defaults() {
    let daemon_set = object("apps/v1", "DaemonSet", "agent").namespace("system");
    let daemon_set = daemon_set.spec(json!({"template": pod("agent").template()}));
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]});
    let limit_range = object("v1", "LimitRange", "defaults").namespace("system").spec(limits);
    let group = json!({"name": "pool", "template": node("template").to_string()});
    let request = json!({"workload": {"manifest": pod("p").resource("cpu", "63").to_string()}, "groups": [group]});

    for (cluster, fits) in [(vec![daemon_set.clone()], true), (vec![daemon_set, limit_range], false)] {
        let cluster = [cluster, vec![node("small").resource("cpu", "1")]].concat();
        let server = Server::on(&cluster).await;
        let request: PlanScaleUpRequest = message(request.clone());
        assert_eq!(server.placement().plan_scale_up(request).await.unwrap().into_inner().fits, fits);
    }
}
