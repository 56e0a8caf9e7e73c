//! Tests that a manifest which stands for far more than its text is refused, with the limit named, and that large
//! manifests of an ordinary sort are not.

use landfall_core::budget::{Budget, Cancellation, Exhausted};
use landfall_core::manifest::Workload;
use serde_json::{Value, json};
use tonic::Code;

use crate::proto::{PlaceQueueRequest, PlanScaleUpRequest, ScoreBatchRequest, score_result};
use crate::support::{
    Object, Server, assert_mentions, assert_only_missing_kind_warnings, list, message, node, object, pod,
};

/// A pod whose node affinity lists this many values.
fn pod_with_values(count: usize) -> Object {
    let values: Vec<_> = (0..count).map(|index| format!("v{index}")).collect();
    let term = json!({"matchExpressions": [{"key": "k", "operator": "NotIn", "values": values}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    pod("p").spec(json!({"affinity": {"nodeAffinity": required}}))
}

/// A LeaderWorkerSet that asks for a topology, so that each group gets a pod set of its own.
fn leader_worker_set(groups: u32, worker: &Object) -> Object {
    let mut template = worker.template();
    template["metadata"] = json!({"annotations": {"kueue.x-k8s.io/podset-preferred-topology": "rack"}});
    let spec = json!({"replicas": groups, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template}});
    object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "serve").spec(spec)
}

fn runtime(node_pod: &Object) -> Object {
    let job = json!({"name": "node", "template": {"spec": {"template": node_pod.template()}}});
    object("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "torch")
        .spec(json!({"template": {"spec": {"replicatedJobs": [job]}}}))
}

fn train_job() -> Object {
    object("trainer.kubeflow.org/v1alpha1", "TrainJob", "train").spec(json!({"runtimeRef": {"name": "torch"}}))
}

fn resources(count: usize) -> Value {
    (0..count).map(|index| (format!("example.com/r{index}"), 1)).collect()
}

fn pod_with_containers(count: usize) -> Object {
    let containers: Vec<_> = (0..count).map(|index| json!({"name": format!("c{index}"), "image": "app"})).collect();
    pod("p").spec(json!({"containers": containers}))
}

fn limit_range(defaults: Value) -> Object {
    object("v1", "LimitRange", "defaults").spec(json!({"limits": [{"type": "Container", "default": defaults}]}))
}

#[tokio::test]
async fn a_manifest_that_multiplies_is_refused_with_the_limit_named() {
    let server = Server::on(&[node("a")]).await;
    let with = |first: Object, others: Vec<Object>| [vec![first], others].concat();
    let many_targets = json!({"podTemplateOverrides": [{"targetJobs": vec![json!({"name": "node"}); 65]}]});
    let empty_volumes = pod("p").spec(json!({"volumes": vec![json!({}); 1000]}));

    for (objects, limit) in [
        (vec![leader_worker_set(1000, &pod_with_values(2000))], "32 MiB"),
        (vec![leader_worker_set(2_000_000_000, &pod("p"))], "1000 pod sets"),
        (with(runtime(&pod_with_values(5000)), vec![train_job(); 500]), "32 MiB"),
        (vec![runtime(&pod("p")), train_job().spec(many_targets)], "64 patches"),
        (vec![empty_volumes; 200], "32 MiB"),
        (with(limit_range(resources(500)), vec![pod_with_containers(1000); 2]), "32 MiB"),
        (vec![limit_range(resources(5000)), pod("p")], "32 KiB"),
        (with(pod("p"), vec![limit_range(resources(1)); 101]), "100 LimitRanges"),
        (vec![pod("p").container(json!({"resources": {"limits": resources(101)}}))], "100 different resources"),
    ] {
        assert_mentions(server.refusal(list(&objects)).await.message(), &["limit", limit]);
    }
}

#[tokio::test]
async fn large_manifests_of_an_ordinary_sort_are_read() {
    let server = Server::on(&[node("a").gpus(8)]).await;

    // Fields that placement does not read are not copied, and cost nothing.
    let env = vec![json!({"name": "NAME", "value": "x".repeat(100)}); 500];
    let worker = pod_with_values(20).gpus(8).container(json!({"env": env}));
    let answer = server.filter(leader_worker_set(1000, &worker)).await;
    assert_eq!(answer.pod_set.unwrap().others.len(), 999);

    let mut jobs = vec![train_job(); 1000];
    jobs.push(runtime(&pod("p")));
    let answer = server.filter(list(&jobs)).await;
    assert_eq!(answer.pod_set.unwrap().others.last().unwrap(), "node#1000");
    assert_only_missing_kind_warnings(&answer.warnings);
}

#[tokio::test]
async fn the_warnings_do_not_grow_with_the_manifest() {
    let unread =
        |index: usize| object("example.com/v1", "Other", &format!("o{index}")).spec(json!({"containers": [0]}));
    let objects: Vec<_> = (0..500).map(unread).chain([pod("p")]).collect();
    let answer = Server::on(&[node("a")]).await.filter(list(&objects)).await;
    assert!(answer.warnings.len() < 60, "{}", answer.warnings.len());
    assert!(answer.warnings.iter().any(|warning| warning.message.contains("450 more warnings")));
}

#[tokio::test]
async fn the_requests_of_a_batch_may_together_expand_to_more_than_one_call_holds_at_once() {
    let server = Server::on(&[node("a")]).await;
    let workload = json!({"manifest": leader_worker_set(100, &pod_with_values(7000)).to_string()});
    let batch: ScoreBatchRequest = message(json!({"requests": vec![json!({"workload": workload}); 10]}));
    let results = server.placement().score_batch(batch).await.unwrap().into_inner().results;
    let answered = results.iter().filter(|result| matches!(result.result, Some(score_result::Result::Response(_))));
    assert_eq!(answered.count(), 10, "{results:?}");
}

#[tokio::test]
async fn all_the_texts_of_one_call_share_its_budget() {
    let server = Server::on(&[node("a")]).await;

    // Each of these is within a manifest's own limit.
    let job = json!({"workload": {"manifest": leader_worker_set(100, &pod_with_values(7000)).to_string()}});
    let queue: PlaceQueueRequest = message(json!({"jobs": vec![job; 10]}));
    let refusal = server.placement().place_queue(queue).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert_mentions(refusal.message(), &["limit of 128 MiB"]);

    let template = format!("kind: Node\na: &a {}\nb: [{}]", "x".repeat(10_000), "*a, ".repeat(500));
    let groups = vec![json!({"name": "g", "template": template}); 100];
    let plan: PlanScaleUpRequest = message(json!({"workload": {"shape": {}}, "groups": groups}));
    let refusal = server.placement().plan_scale_up(plan).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
}

#[test]
fn a_small_budget_covers_an_ordinary_pod_but_nothing_that_expands() {
    let outcome = |manifest: &str| {
        let budget = Budget::small();
        (Workload::parse(manifest, "", &budget).is_ok(), budget.exhausted())
    };
    let yaml = "kind: Pod\nmetadata: {name: &name p}\nspec: {containers: [{name: c, image: app}]}";
    assert_eq!(outcome(yaml), (true, None));
    assert_eq!(outcome(&pod_with_values(100).to_string()), (true, None));
    assert_eq!(outcome(&yaml.replace("name: c", "name: *name")), (false, Some(Exhausted::Bytes)));
    assert_eq!(outcome(&leader_worker_set(1000, &pod("p")).to_string()), (false, Some(Exhausted::Bytes)));
}

#[test]
fn reading_stops_once_the_caller_has_left() {
    let cancellation = Cancellation::default();
    cancellation.cancel();
    let budget = Budget::default().with_cancellation(cancellation);
    assert!(Workload::parse(&pod("p").to_string(), "", &budget).is_err());
    assert_eq!(budget.exhausted(), Some(Exhausted::Cancelled));
}
