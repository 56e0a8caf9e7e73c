//! Tests of Kubernetes' own gangs: the Workload of 1.35, and the PodGroup of later releases.

use serde_json::{Value, json};

use crate::proto::{
    MainCauseKind, PlaceQueueRequest, PlaceResponse, PlanScaleUpRequest, QueuedJob, Verdict, WarningKind,
};
use crate::support::{
    Object, Server, ZONE, assert_only_missing_kind_warnings, assert_warns, documents, faulty_fields, job_of,
    landfall_reading, manifest, message, node, object, of_kind, pod,
};

const GATES_ON: [&str; 2] =
    ["--feature-gates", "GenericWorkload=true,GangScheduling=true,TopologyAwareWorkloadScheduling=true"];

fn gang(min_count: i32) -> Object {
    object("scheduling.k8s.io/v1beta1", "PodGroup", "team")
        .spec(json!({"schedulingPolicy": {"gang": {"minCount": min_count}}}))
}

fn in_one_zone(group: Object) -> Object {
    group.spec(json!({"schedulingConstraints": {"topology": [{"key": ZONE}]}}))
}

fn member(name: &str, gpus: u32) -> Object {
    pod(name).gpus(gpus).spec(json!({"schedulingGroup": {"podGroupName": "team"}}))
}

fn workers(count: u32) -> Object {
    job_of(count, &member("worker", 8))
}

/// Three nodes of eight GPUs, of which two are in zone `east`, and the other objects.
fn cluster(others: &[Object]) -> Vec<Object> {
    let nodes = [("a", "west"), ("b", "east"), ("c", "east")].map(|(name, zone)| node(name).gpus(8).label(ZONE, zone));
    [&nodes, others].concat()
}

fn obstacle_of(answer: &PlaceResponse) -> (MainCauseKind, &str) {
    let obstacle = answer.pod_sets[0].obstacle.as_ref().unwrap();
    (obstacle.main_cause(), &obstacle.summary)
}

#[tokio::test]
async fn min_count_is_the_jobs_minimum_at_every_version_of_the_api() {
    for version in ["v1alpha2", "v1alpha3", "v1beta1"] {
        // A stored group shows that the gates are on.
        let group = gang(2).with(json!({"apiVersion": format!("scheduling.k8s.io/{version}")}));
        let answer = Server::on(&cluster(&[group])).await.place(workers(5)).await;
        assert_eq!((answer.fits, answer.pod_sets[0].min_count, &*answer.progress()), (true, 2, "worker 3/5"));
        assert_only_missing_kind_warnings(&answer.warnings);
    }

    let server = Server::configured(&cluster(&[]), &GATES_ON).await;
    assert!(server.place(documents(&[gang(3), workers(5)])).await.fits);
    let answer = server.place(documents(&[gang(4), workers(5)])).await;
    assert_eq!((answer.verdict(), answer.proven), (Verdict::Never, true));

    let basic =
        object("scheduling.k8s.io/v1beta1", "PodGroup", "team").spec(json!({"schedulingPolicy": {"basic": {}}}));
    assert_eq!(server.place(documents(&[basic, workers(5)])).await.pod_sets[0].min_count, 5);
}

#[tokio::test]
async fn each_replica_key_of_a_workloads_group_is_a_gang_of_its_own() {
    let groups = json!([{"name": "workers", "policy": {"gang": {"minCount": 2}}}]);
    let workload = object("scheduling.k8s.io/v1alpha1", "Workload", "train").spec(json!({"podGroups": groups}));
    let server = Server::on(&cluster(&[workload])).await;
    let replica = |name: &str, key: &str| {
        let reference = json!({"name": "train", "podGroup": "workers", "podGroupReplicaKey": key});
        job_of(3, &pod(name).gpus(8).spec(json!({"workloadRef": reference})))
    };

    assert!(server.place(documents(&[replica("one", "k0"), replica("two", "k0")])).await.fits);
    assert!(!server.place(documents(&[replica("one", "k0"), replica("two", "k1")])).await.fits);
}

#[tokio::test]
async fn any_mix_of_a_groups_pod_sets_counts_towards_min_count() {
    let server = Server::configured(&cluster(&[]), &GATES_ON).await;
    let homeless = job_of(2, &member("small", 1).spec(json!({"nodeSelector": {ZONE: "north"}})));
    let answer = server.place(documents(&[gang(3), homeless.clone(), workers(4)])).await;
    assert_eq!((answer.fits, &*answer.progress()), (true, "small 0/2, worker 3/4"));

    let answer = server.place(documents(&[gang(4), homeless.clone(), workers(4)])).await;
    assert_eq!((answer.verdict(), answer.proven), (Verdict::NotNow, false), "not every mix was tried");
    assert_eq!(server.place(documents(&[gang(6), homeless, workers(4)])).await.verdict(), Verdict::Never);
}

#[tokio::test]
async fn bound_members_count_and_settle_the_topology_domain() {
    let server = Server::on(&cluster(&[gang(3), member("first", 8).on("a")])).await;
    let answer = server.place(workers(2)).await;
    assert_eq!((answer.pod_sets[0].min_count, &*answer.layout()), (2, "b:1 c:1"));

    let server = Server::on(&cluster(&[in_one_zone(gang(2)), member("first", 1).on("a")])).await;
    assert_eq!(server.place(job_of(1, &member("small", 1))).await.layout(), "a:1");
    assert_eq!(server.place(workers(1)).await.verdict(), Verdict::NotNow);
}

#[tokio::test]
async fn a_topology_constraint_keeps_all_the_groups_sets_in_one_domain() {
    let server = Server::configured(&cluster(&[]), &GATES_ON).await;
    let job = |min_count, worker_count| {
        documents(&[in_one_zone(gang(min_count)), job_of(1, &member("leader", 8)), workers(worker_count)])
    };
    assert_eq!(server.place(job(2, 1)).await.layout(), "b:1 c:1");
    assert_eq!(server.place(job(3, 2)).await.verdict(), Verdict::Never);

    let on_one_node = json!({"required": "kubernetes.io/hostname"});
    assert!(!server.place_within(job(2, 1), on_one_node).await.fits, "the request's topology holds too");

    let without_gate = ["--feature-gates", "GenericWorkload=true,GangScheduling=true"];
    let answer = Server::configured(&cluster(&[]), &without_gate).await.place(job(3, 2)).await;
    assert!(answer.fits);
    assert_warns(&answer.warnings, WarningKind::NotModelled, &["TopologyAwareWorkloadScheduling"]);
}

#[tokio::test]
async fn a_missing_group_or_too_few_pods_is_said_plainly() {
    let server = Server::configured(&cluster(&[]), &GATES_ON).await;
    for (text, phrase) in [
        (documents(&[workers(1)]), "PodGroup \"team\" does not exist"),
        (documents(&[gang(3), workers(2)]), "has 2 pods, and its minCount is 3"),
    ] {
        let answer = server.place(&text).await;
        let (cause, summary) = obstacle_of(&answer);
        assert_eq!((answer.verdict(), cause), (Verdict::Never, MainCauseKind::PodGroup));
        assert!(summary.contains(phrase), "{summary}");

        let printed = landfall_reading(text, &[&["place", "--demo", "-f", "-"], &GATES_ON[..]].concat()).stdout;
        assert!(printed.lines().next().unwrap().contains(phrase), "{printed}");
    }

    let status = server.refusal(documents(&[gang(0), workers(1)])).await;
    assert!(faulty_fields(&status)[0].ends_with("gang.minCount"), "{status}");
}

#[tokio::test]
async fn other_pending_members_make_up_the_number_but_are_not_placed() {
    let answer = Server::on(&cluster(&[gang(3), member("waiting", 8)])).await.place(workers(2)).await;
    assert!(answer.fits);
    assert_warns(&answer.warnings, WarningKind::NotModelled, &["1 of its other Pending pods"]);
}

#[tokio::test]
async fn with_the_gate_off_the_field_is_dropped() {
    let answer = Server::on(&cluster(&[])).await.place(documents(&[gang(2), workers(5)])).await;
    assert_eq!((answer.fits, answer.pod_sets[0].min_count), (false, 5));
    assert_warns(&answer.warnings, WarningKind::UnknownField, &["schedulingGroup", "GenericWorkload"]);
}

#[tokio::test]
async fn an_answer_about_one_pod_says_that_it_is_one_of_a_gang() {
    let server = Server::on(&cluster(&[gang(2)])).await;
    let explained = server.explain(workers(2), &[]).await;
    assert_warns(&explained.warnings, WarningKind::SchedulingGated, &["one of a gang", "2 pods", "team"]);
    assert!(of_kind(&server.place(workers(2)).await.warnings, WarningKind::SchedulingGated).is_empty());
}

#[tokio::test]
async fn a_queue_and_a_scale_up_go_by_min_count() {
    let server = Server::on(&cluster(&[gang(2)])).await;
    let queued = |job: Object| QueuedJob { workload: manifest(job), ..Default::default() };
    let request = PlaceQueueRequest { jobs: vec![queued(workers(2)), queued(workers(1))], ..Default::default() };
    let outcomes = server.placement().place_queue(request).await.unwrap().into_inner().jobs;
    assert!(outcomes.iter().all(|outcome| outcome.starts), "the second job joins the pods of the first");

    let template: Value = node("new").gpus(8).0;
    let groups = vec![message(json!({"name": "more", "template": template.to_string(), "maxNodes": 50}))];
    let workload = manifest(documents(&[gang(5), workers(20)]));
    let request = PlanScaleUpRequest { workload, groups, ..Default::default() };
    let plan = server.placement().plan_scale_up(request).await.unwrap().into_inner();
    assert_eq!(plan.additions[0].nodes, 2);
}
