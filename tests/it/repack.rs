//! Tests of PlanRepack.

use itertools::Itertools;
use serde_json::json;

use crate::proto::pinned_pod::Pin;
use crate::proto::plan_repack_response::Reason;
use crate::proto::{FixStepKind, PlanRepackRequest, PlanRepackResponse};
use crate::support::{Object, Server, assert_mentions, holder, job_of, manifest, node, object, pod, whole_cards};

/// Builds a running pod that a ReplicaSet of the same name would replace.
fn running(name: &str, gpus: u32, node: &str) -> Object {
    pod(name).gpus(gpus).label("app", name).owned_by(&object("apps/v1", "ReplicaSet", name)).on(node)
}

fn cluster_of(nodes: &[&str], others: impl IntoIterator<Item = Object>) -> Vec<Object> {
    nodes.iter().map(|name| node(name).gpus(8)).chain(others).collect()
}

async fn repack_with(cluster: &[Object], pods: u32, options: PlanRepackRequest) -> PlanRepackResponse {
    let request = PlanRepackRequest { workload: manifest(job_of(pods, &pod("large").gpus(8))), ..options };
    Server::on(cluster).await.placement().plan_repack(request).await.unwrap().into_inner()
}

async fn repack(cluster: &[Object]) -> PlanRepackResponse {
    repack_with(cluster, 1, PlanRepackRequest::default()).await
}

fn moves(answer: &PlanRepackResponse) -> Vec<(&str, &str)> {
    answer.moves.iter().map(|one| (one.pod.trim_start_matches("default/"), &*one.to)).collect()
}

#[tokio::test]
async fn the_fewest_gpus_move_and_then_the_fewest_pods() {
    let pods = [
        running("a1", 1, "a"),
        running("a2", 1, "a"),
        running("b1", 2, "b"),
        running("c1", 3, "c").resource("cpu", "8"),
    ];
    let cluster = cluster_of(&["a", "b", "c"], pods);
    let answer = repack(&cluster).await;
    assert_eq!((moves(&answer), answer.proven), (vec![("b1", "a")], true));
    assert_eq!((&answer.cordon[..], &*answer.assignments[0].node), (&["b".to_owned()][..], "b"));
    assert_mentions(&answer.commands.join("\n"), &["kubectl cordon b", "pods/b1/eviction", "kubectl uncordon b"]);

    let forecast = Server::on(&cluster).await.forecast(pod("large").gpus(8)).await;
    assert_eq!(forecast.fix_kinds()[0], [FixStepKind::Repack]);
}

#[tokio::test]
async fn a_pinned_pod_never_moves_and_is_named() {
    let plain = || running("small", 1, "a");
    let rule = json!({"maxUnavailable": 0, "selector": {"matchLabels": {"app": "small"}}});
    let budget = object("policy/v1", "PodDisruptionBudget", "small").namespace("default").spec(rule);
    let job = object("batch/v1", "Job", "once").namespace("default").spec(json!({"backoffLimit": 0}));
    let with_volume = |source: &str| plain().spec(json!({"volumes": [{"name": "data", source: {}}]}));

    for (objects, pin) in [
        (vec![pod("small").gpus(1).on("a")], Pin::NoController),
        (vec![plain().annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")], Pin::Annotation),
        (vec![plain().annotated("karpenter.sh/do-not-disrupt", "true")], Pin::Annotation),
        (vec![plain().annotated("descheduler.alpha.kubernetes.io/prefer-no-eviction", "")], Pin::Annotation),
        (vec![with_volume("emptyDir")], Pin::LocalData),
        (vec![with_volume("hostPath")], Pin::LocalData),
        (vec![plain(), budget], Pin::DisruptionBudget),
        (vec![plain().owned_by(&job), job.clone()], Pin::JobWouldFail),
    ] {
        let answer = repack(&cluster_of(&["a", "b"], objects.into_iter().chain([pod("bare").gpus(4).on("b")]))).await;
        assert_eq!((answer.fits, answer.proven, answer.reason()), (false, true, Reason::Pinned), "{pin:?}");
        assert_eq!((&*answer.nearest[0].name, answer.nearest[0].pods[0].pin()), ("a", pin));
    }
}

#[tokio::test]
async fn moves_together_stay_within_a_disruption_budget_and_the_options() {
    let rule = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}});
    let budget = object("policy/v1", "PodDisruptionBudget", "web").namespace("default").spec(rule);
    let pods = [
        running("web-1", 1, "a").label("app", "web"),
        running("web-2", 1, "a").label("app", "web"),
        running("other", 3, "b").namespace("batch"),
        budget.with(json!({"status": {"disruptionsAllowed": 1}})),
    ];
    let cluster = cluster_of(&["a", "b"], pods);
    assert_eq!(moves(&repack(&cluster).await), [("batch/other", "a")]);

    let only_default = PlanRepackRequest { namespaces: vec!["default".into()], ..Default::default() };
    assert!(!repack_with(&cluster, 1, only_default).await.fits);
    assert_eq!(repack_with(&cluster, 2, PlanRepackRequest::default()).await.reason(), Reason::TooFewGpus);
}

#[tokio::test]
async fn a_gang_moves_whole() {
    let member = |name, gpus, node| running(name, gpus, node).label("jobset.sigs.k8s.io/jobset-name", "train");
    let pods = [member("w0", 1, "a"), member("w1", 2, "b"), pod("bare").gpus(1).on("b")];
    let answer = repack(&cluster_of(&["a", "b"], pods)).await;
    assert_eq!(moves(&answer), [("w0", "b"), ("w1", "b")]);
    assert_eq!(answer.moves.iter().map(|one| one.with_previous).collect_vec(), [false, true]);
}

#[tokio::test]
async fn one_move_makes_room_for_the_next() {
    let pods = [
        running("four", 4, "a"),
        running("one", 1, "b"),
        pod("bare-b").gpus(4).resource("cpu", "32").on("b"),
        pod("bare-c").gpus(5).on("c"),
    ];
    assert_eq!(moves(&repack(&cluster_of(&["a", "b", "c"], pods)).await), [("one", "c"), ("four", "b")]);
}

#[tokio::test]
async fn an_order_that_a_tie_could_break_is_not_used() {
    // `any` ties between b and c. If it went first and took c, `picky` would have no node.
    let picky = running("picky", 1, "a").spec(json!({"nodeSelector": {"disk": "ssd"}}));
    let with_disk = |name| node(name).gpus(8).label("disk", "ssd");
    let bare = |node| pod(&format!("bare-{node}")).gpus(6).on(node);
    let cluster =
        [with_disk("a"), node("b").gpus(8), with_disk("c"), running("any", 2, "a"), picky, bare("b"), bare("c")];
    let answer = repack(&cluster).await;
    assert_eq!((moves(&answer), answer.proven), (vec![("picky", "c"), ("any", "b")], true));
}

#[tokio::test]
async fn gpus_that_dra_serves_under_the_same_name_keep_a_shortage_from_being_proven() {
    let with_plugin = [node("plugin").gpus(1), node("a"), node("b"), whole_cards("a", 8), whole_cards("b", 8)];
    let holders = ["a", "b"].map(|name| holder(&format!("on-{name}"), name, json!({})));
    let server = Server::with_devices("1.36.0", &[&with_plugin[..], holders.as_flattened()].concat()).await;
    let request = PlanRepackRequest { workload: manifest(job_of(1, &pod("large").gpus(8))), ..Default::default() };
    let answer = server.placement().plan_repack(request).await.unwrap().into_inner();
    assert_eq!(answer.reason(), Reason::Pinned, "{}", answer.summary);
}
