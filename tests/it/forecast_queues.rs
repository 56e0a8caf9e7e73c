//! Tests Forecast through Kueue, and through the limits of Volcano, KAI and coscheduling.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::hold::Cause;
use crate::proto::{FixStepKind, Outcome, QueueDecision, WorkloadForecast};
use crate::support::{
    GPU, KUEUE, Object, Server, TempFile, admitted_workload, assert_error, assert_mentions, documents, flavor, job_of,
    landfall, list, node, object, pod, queue, queued_job, replicated, waiting_workload,
};

/// Two flavors, each with one node of 32 GPUs, and these objects.
fn cluster(parts: &[&[Object]]) -> Vec<Object> {
    let models =
        ["a100", "h100"].into_iter().flat_map(|model| [flavor(model), node(model).gpus(32).label("model", model)]);
    models.chain(parts.concat()).collect()
}

fn decision(answer: &WorkloadForecast) -> &QueueDecision {
    answer.queue.as_ref().unwrap()
}

fn gpu_flavors(answer: &WorkloadForecast) -> Vec<(&str, u32)> {
    decision(answer).pod_sets.iter().map(|set| (set.flavors[GPU].as_str(), set.count)).collect()
}

fn with_priority(workload: Object, priority: i32) -> Object {
    workload.spec(json!({"priority": priority}))
}

#[tokio::test]
async fn an_admitted_job_gets_the_first_flavor_with_room_and_lands_on_its_nodes() {
    let server = Server::on(&cluster(&[
        &queue("team", &[("a100", 4), ("h100", 8)], json!({})),
        &[admitted_workload("old", "team", "h100", 2)],
    ]))
    .await;
    let answer = server.forecast(queued_job("team", 6)).await;
    assert_eq!((answer.counts(), gpu_flavors(&answer)), ((Outcome::Starts, 6, 6), vec![("h100", 6)]));
    assert_eq!(answer.assignments[0].node, "h100");

    let waiting = server.forecast(queued_job("team", 7)).await;
    assert_eq!((waiting.counts(), decision(&waiting).admitted), ((Outcome::Waits, 0, 0), false));
    assert_eq!(waiting.fix_kinds(), [[FixStepKind::RunFewerPods], [FixStepKind::RaiseNominalQuota]]);
    let limit = waiting.holds[0].limits.iter().find(|limit| limit.name == "h100").unwrap();
    assert_eq!([&limit.requested, &limit.used, &limit.limit, &limit.borrowable], ["7", "2", "8", "0"]);
    assert_eq!(server.forecast(queued_job("team", 9)).await.outcome(), Outcome::Never);
}

#[tokio::test]
async fn a_job_can_be_admitted_and_then_find_no_node_of_its_flavor() {
    let server =
        Server::on(&cluster(&[&queue("team", &[("a100", 64)], json!({})), &[pod("outside").gpus(30).on("a100")]]))
            .await;
    let answer = server.forecast(queued_job("team", 4)).await;
    assert!(decision(&answer).admitted);
    assert_eq!((answer.held_by(), answer.started_pods), ((Outcome::Waits, Cause::Unschedulable), 2));
}

#[tokio::test]
async fn the_refusals_before_quota_name_their_cause_and_offer_another_queue() {
    let [_, dangling] = queue("dangling", &[], json!({}));
    let server = Server::on(&cluster(&[
        &queue("open", &[("a100", 8)], json!({})),
        &queue("held", &[("a100", 8)], json!({"stopPolicy": "Hold"})),
        &queue("flavorless", &[("b200", 8)], json!({})),
        &queue("private", &[("a100", 8)], json!({"namespaceSelector": null})),
        &[dangling],
    ]))
    .await;
    for (name, outcome, phrase) in [
        ("absent", Outcome::Never, "no LocalQueue absent"),
        ("dangling", Outcome::Never, "does not exist"),
        ("held", Outcome::Waits, "stopped"),
        ("flavorless", Outcome::Never, "ResourceFlavor b200"),
        ("private", Outcome::Never, "namespaceSelector"),
    ] {
        let answer = server.forecast(queued_job(name, 1)).await;
        assert_eq!(answer.held_by(), (outcome, Cause::Kueue), "{name}");
        assert_mentions(&answer.holds[0].summary, &[phrase]);
        assert_mentions(&answer.fixes[0].steps[0].description, &["LocalQueue open"]);
    }
    assert!(server.forecast(job_of(1, &pod("unqueued").gpus(1))).await.queue.is_none());
}

#[tokio::test]
async fn borrowing_keeps_to_the_limits_of_a_tree_at_either_api_version() {
    let lending = json!([{"coveredResources": [GPU], "flavors": [{"name": "a100", "resources": [{"name": GPU, "nominalQuota": 8, "lendingLimit": 3}]}]}]);
    let [old_style, local] = queue("team", &[("a100", 2)], json!({"cohort": "lab"}));
    let server = Server::on(&cluster(&[
        &[old_style.with(json!({"apiVersion": "kueue.x-k8s.io/v1beta1"})), local],
        &queue("lender", &[], json!({"cohortName": "company", "resourceGroups": lending})),
        &[object(KUEUE, "Cohort", "lab").spec(json!({"parentName": "company"}))],
    ]))
    .await;
    assert!(!decision(&server.forecast(queued_job("team", 2)).await).borrowing);
    assert!(decision(&server.forecast(queued_job("team", 5)).await).borrowing);
    assert_eq!(server.forecast(queued_job("team", 6)).await.outcome(), Outcome::Never);
}

#[tokio::test]
async fn finished_and_reclaimable_pods_hold_no_quota_and_an_evicted_workload_goes_first() {
    let with_condition = |workload: Object, kind: &str| {
        let mut workload = workload;
        workload.0["status"]["conditions"].as_array_mut().unwrap().push(json!({"type": kind, "status": "True"}));
        workload
    };
    let server = Server::on(&cluster(&[
        &queue("team", &[("a100", 8)], json!({"preemption": {"withinClusterQueue": "LowerPriority"}})),
        &[
            with_condition(admitted_workload("done", "team", "a100", 8), "Finished"),
            with_priority(admitted_workload("half", "team", "a100", 4), -9)
                .with(json!({"status": {"reclaimablePods": [{"name": "main", "count": 2}]}})),
            with_priority(with_condition(admitted_workload("leaving", "team", "a100", 2), "Evicted"), -1),
        ],
    ]))
    .await;
    assert_eq!(server.forecast(queued_job("team", 4)).await.outcome(), Outcome::Starts);
    let preempting = server.forecast(queued_job("team", 6)).await;
    assert_eq!(
        (preempting.outcome(), &decision(&preempting).preempts[..]),
        (Outcome::StartsByPreempting, &["default/leaving".to_owned()][..])
    );
}

#[tokio::test]
async fn a_victims_pods_leave_their_nodes() {
    let job = job_of(1, &pod("spot"));
    let running = pod("spot-0").gpus(32).on("a100").label("batch.kubernetes.io/job-name", "spot");
    let server = Server::on(&cluster(&[
        &queue("owner", &[("a100", 32)], json!({"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}})),
        &queue("guest", &[("a100", 0)], json!({"cohortName": "all"})),
        &[admitted_workload("job-spot", "guest", "a100", 32).owned_by(&job), running],
    ]))
    .await;
    assert_eq!(server.forecast(queued_job("owner", 8)).await.counts(), (Outcome::StartsByPreempting, 8, 8));
}

#[tokio::test]
async fn fair_sharing_preempts_a_borrower_only_for_a_smaller_share() {
    let preempting = json!({"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}});
    let hoard = (0..4)
        .map(|index| {
            admitted_workload(&format!("w{index}"), "hoarder", "a100", 2)
                .with(json!({"metadata": {"uid": index.to_string()}}))
        })
        .collect_vec();
    let objects = cluster(&[
        &queue("team", &[("a100", 0)], preempting),
        &queue("hoarder", &[("a100", 0)], json!({"cohortName": "all"})),
        &queue("idle", &[("a100", 8)], json!({"cohortName": "all"})),
        &hoard,
    ]);
    assert_eq!(Server::on(&objects).await.forecast(queued_job("team", 4)).await.outcome(), Outcome::Waits);

    let config = TempFile::new(
        "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nfairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare]}",
    );
    let fair = Server::configured(&objects, &["--kueue-config", config.path()]).await;
    assert_eq!(decision(&fair.forecast(queued_job("team", 4)).await).preempts, ["default/w0", "default/w1"]);
    assert_eq!(fair.forecast(queued_job("team", 5)).await.outcome(), Outcome::Waits);
}

#[tokio::test]
async fn a_strict_fifo_head_blocks_its_own_queue_and_starves_a_borrower() {
    let server = Server::on(&cluster(&[
        &queue("strict", &[("a100", 8)], json!({"cohortName": "all", "queueingStrategy": "StrictFIFO"})),
        &queue("guest", &[("a100", 0)], json!({"cohortName": "all"})),
        &[admitted_workload("running", "strict", "a100", 4), waiting_workload("head", "strict", 6)],
        &[object(KUEUE, "WorkloadPriorityClass", "urgent").with(json!({"value": 1}))],
    ]))
    .await;
    assert_eq!(decision(&server.forecast(queued_job("strict", 1)).await).behind, "default/head");
    assert!(
        decision(&server.forecast(queued_job("strict", 1).label("kueue.x-k8s.io/priority-class", "urgent")).await)
            .admitted
    );
    assert_mentions(
        &server.forecast(queued_job("guest", 1)).await.holds[0].summary,
        &["default/head", "another queue"],
    );
}

#[tokio::test]
async fn partial_admission_shrinks_the_job_and_a_check_keeps_it_waiting() {
    let check = object(KUEUE, "AdmissionCheck", "budget")
        .with(json!({"status": {"conditions": [{"type": "Active", "status": "True"}]}}));
    let on_h100 = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "budget", "onFlavors": ["h100"]}]}});
    let server = Server::on(&cluster(&[
        &queue("team", &[("a100", 5), ("h100", 8)], on_h100),
        &queue("small", &[("a100", 5)], json!({})),
        &[check],
    ]))
    .await;

    let elastic = queued_job("small", 8).annotated("kueue.x-k8s.io/job-min-parallelism", "2");
    assert_eq!(server.forecast(elastic).await.counts(), (Outcome::Starts, 5, 5));
    assert_eq!(server.forecast(queued_job("team", 5)).await.outcome(), Outcome::Starts);
    let checked = server.forecast(queued_job("team", 6)).await;
    assert_eq!((checked.counts(), decision(&checked).admitted), ((Outcome::Waits, 0, 0), true));
}

#[tokio::test]
async fn several_pod_sets_add_up_and_a_deployment_is_admitted_pod_by_pod() {
    let server = Server::on(&cluster(&[&queue("team", &[("a100", 4), ("h100", 4)], json!({}))])).await;
    let role = |replicas: u32, gpus: u32| json!({"replicas": replicas, "template": pod("p").gpus(gpus).template()});
    let roles = json!({"pytorchReplicaSpecs": {"Master": role(1, 2), "Worker": role(3, 1)}});
    let pytorch = object("kubeflow.org/v1", "PyTorchJob", "ddp").queued_in("team").spec(roles);
    assert_eq!(gpu_flavors(&server.forecast(pytorch).await), [("a100", 1), ("h100", 3)]);

    let serving = server.forecast(replicated("Deployment", 5, &pod("chat").gpus(2)).queued_in("team")).await;
    assert_eq!((serving.counts(), gpu_flavors(&serving)), ((Outcome::Waits, 5, 4), vec![("a100", 2), ("h100", 2)]));

    let two_jobs = server
        .forecast_all(documents(&[
            queued_job("team", 4),
            queued_job("team", 4).named("second"),
            queued_job("team", 1).named("third"),
        ]))
        .await;
    assert_eq!(
        two_jobs.workloads.iter().map(|job| job.outcome()).collect_vec(),
        [Outcome::Starts, Outcome::Starts, Outcome::Waits]
    );
}

/// Two racks of two nodes with 4 GPUs each, of which a Workload has 3 on `r1-a`.
fn racks() -> Vec<Object> {
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    let nodes = ["r1-a", "r1-b", "r2-a", "r2-b"]
        .map(|name| node(name).gpus(4).label("model", "a100").label("rack", &name[..2]).with(ready.clone()));
    let levels = json!({"levels": [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]});
    let slice = json!({"domainCount": 1, "podCounts": {"individual": [3]}, "valuesPerLevel": [{"individual": {"prefix": "r1-", "roots": ["a"]}}]});
    let mut running = admitted_workload("running", "team", "a100", 3);
    running.0["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"] =
        json!({"levels": ["kubernetes.io/hostname"], "slices": [slice]});
    let objects = [
        flavor("a100").spec(json!({"topologyName": "fabric"})),
        object(KUEUE, "Topology", "fabric").spec(levels),
        running,
    ];
    [&nodes[..], &objects, &queue("team", &[("a100", 16)], json!({}))].concat()
}

fn domains(answer: &WorkloadForecast, set: usize) -> String {
    let domains: &BTreeMap<_, _> = &decision(answer).pod_sets[set].domains;
    domains.iter().map(|(domain, pods)| format!("{domain}:{pods}")).join(" ")
}

#[tokio::test]
async fn a_topology_gives_each_pod_the_tightest_domain_and_a_looser_one_is_a_fix() {
    let server = Server::on(&racks()).await;
    let asking = |pods, annotations: Value| {
        queued_job("team", pods).spec(json!({"template": {"metadata": {"annotations": annotations}}}))
    };
    let required = json!({"kueue.x-k8s.io/podset-required-topology": "rack"});

    let tight = server.forecast(asking(5, required.clone())).await;
    assert_eq!((domains(&tight, 0), tight.assignments.len()), ("r1-a:1 r1-b:4".into(), 2));
    assert_eq!(domains(&server.forecast(queued_job("team", 1)).await, 0), "r1-a:1");
    let too_wide = server.forecast(asking(9, required.clone())).await;
    assert_eq!(
        (too_wide.outcome(), &too_wide.fix_kinds()[0][..]),
        (Outcome::Never, &[FixStepKind::PreferTopology][..])
    );

    let grouped = |replicas: u32, gpus: u32| {
        let template = pod("p").gpus(gpus).template();
        let mut role = json!({"replicas": replicas, "template": template});
        role["template"]["metadata"]["annotations"] =
            json!({"kueue.x-k8s.io/podset-required-topology": "rack", "kueue.x-k8s.io/podset-group-name": "g"});
        role
    };
    let roles = json!({"pytorchReplicaSpecs": {"Master": grouped(1, 2), "Worker": grouped(4, 1)}});
    let together = server.forecast(object("kubeflow.org/v1", "PyTorchJob", "ddp").queued_in("team").spec(roles)).await;
    assert!(domains(&together, 0).starts_with("r2-") && !domains(&together, 1).contains("r1-"), "{together:?}");
}

#[tokio::test]
async fn the_start_time_follows_the_queue() {
    let timed = |name: &str, seconds: u32| {
        admitted_workload(name, "team", "a100", 4).spec(json!({"maximumExecutionTimeSeconds": seconds}))
    };
    let objects = cluster(&[&queue("team", &[("a100", 8)], json!({})), &[timed("short", 60), timed("long", 600)]]);
    let seconds_until_start = async |objects: &[Object]| {
        let answer = Server::on(objects).await.forecast(queued_job("team", 4)).await;
        answer.starts_by.map(|time| time.seconds - 2_208_988_800)
    };
    assert_eq!(seconds_until_start(&objects).await, Some(60));
    assert_eq!(seconds_until_start(&[objects, vec![waiting_workload("earlier", "team", 4)]].concat()).await, Some(600));
}

#[test]
fn a_waiting_workload_is_asked_about_by_name_and_the_configuration_is_read_from_its_config_map() {
    let objects = cluster(&[
        &queue("team", &[("a100", 8)], json!({"queueingStrategy": "StrictFIFO"})),
        &[waiting_workload("first", "team", 9), waiting_workload("second", "team", 1)],
    ]);
    let dump = TempFile::new(list(&objects));
    let ask = |arguments: &[&str]| landfall(&[&["forecast", "--cluster", dump.path()], arguments].concat());
    assert_mentions(&ask(&["workload/first"]).stdout, &["NEVER", "at most 8 nvidia.com/gpu"]);
    assert_mentions(&ask(&["wl/second"]).stdout, &["WAITS", "default/first waits at its head"]);

    let dump = TempFile::new(list(&cluster(&[&queue("team", &[("a100", 8)], json!({}))])));
    let job = TempFile::new(job_of(1, &pod("p").gpus(1).resource("cpu", "1")).queued_in("team").to_string());
    let ask = |more: &[&str]| landfall(&[&["forecast", "--cluster", dump.path(), "-f", job.path()], more].concat());
    assert_mentions(&ask(&[]).stderr, &["--kueue-config"]);
    let data = json!({"data": {"controller_manager_config.yaml": "kind: Configuration\nresources: {excludeResourcePrefixes: [cpu]}"}});
    let config = TempFile::new(object("v1", "ConfigMap", "kueue-manager-config").with(data).to_string());
    assert_eq!(ask(&["--kueue-config", config.path()]).code, 0);
    assert_error(&ask(&["--kueue-config", job.path()]), &["Kueue's Configuration"]);
}

#[tokio::test]
async fn volcanos_queue_limits_are_checked_and_a_pass_says_that_it_is_not_reproduced() {
    let volcano_queue = |name: &str, state: &str| {
        let queue =
            object("scheduling.volcano.sh/v1beta1", "Queue", name).spec(json!({"capability": {GPU: 8, "cpu": 0}}));
        queue.with(json!({"status": {"state": state, "allocated": {GPU: 4}}}))
    };
    let server = Server::on(&cluster(&[&[volcano_queue("open", "Open"), volcano_queue("closed", "Closed")]])).await;
    let job = |queue: &str, pods: u32| {
        let task = json!({"replicas": pods, "template": pod("p").gpus(1).resource("cpu", "1").template()});
        object("batch.volcano.sh/v1alpha1", "Job", "gang").spec(json!({"queue": queue, "tasks": [task]}))
    };
    for (queue, pods, outcome) in [
        ("absent", 1, Outcome::Never),
        ("closed", 1, Outcome::Waits),
        ("open", 5, Outcome::Waits),
        ("open", 9, Outcome::Never),
    ] {
        assert_eq!(
            server.forecast(job(queue, pods)).await.held_by(),
            (outcome, Cause::GangScheduler),
            "{queue} {pods}"
        );
    }
    let passing = server.forecast_all(job("open", 4)).await;
    assert_eq!(passing.outcome(), Outcome::Starts);
    assert!(passing.unchecked.iter().any(|what| what.contains("not reproduced")));
}

#[tokio::test]
async fn kais_limit_and_quota_hold_at_each_level_and_a_gang_needs_its_minimum() {
    let kai_queue = |name: &str, parent: &str, quota: i32, limit: i32| {
        object("scheduling.run.ai/v2", "Queue", name)
            .spec(json!({"parentQueue": parent, "resources": {"gpu": {"quota": quota, "limit": limit}}}))
    };
    let group =
        object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "ring").namespace("default").spec(json!({"minMember": 3}));
    let inference = object("scheduling.k8s.io/v1", "PriorityClass", "inference").with(json!({"value": 125}));
    let server =
        Server::on(&cluster(&[&[kai_queue("lab", "", -1, 6), kai_queue("team", "lab", 2, -1), group, inference]]))
            .await;
    let outcome = async |queue: &str, pods: u32, class: &str| {
        let pod = pod("p")
            .gpus(1)
            .label("kai.scheduler/queue", queue)
            .spec(json!({"schedulerName": "kai-scheduler", "priorityClassName": class}));
        server.forecast(job_of(pods, &pod)).await.outcome()
    };
    assert_eq!([outcome("team", 6, "").await, outcome("team", 7, "").await], [Outcome::Starts, Outcome::Never]);
    assert_eq!(
        [outcome("team", 2, "inference").await, outcome("team", 3, "inference").await],
        [Outcome::Starts, Outcome::Never]
    );
    assert_eq!(outcome("lab", 1, "").await, Outcome::Never);

    let member = pod("p").gpus(30).label("scheduling.x-k8s.io/pod-group", "ring");
    assert_eq!(server.forecast(job_of(2, &member)).await.held_by(), (Outcome::Never, Cause::GangScheduler));
    assert_eq!(server.forecast(job_of(3, &member)).await.counts(), (Outcome::Never, 3, 0));
}

#[tokio::test]
async fn a_job_without_an_api_version_is_queued_like_any_other() {
    let mut cluster = vec![node("a").gpus(8).label("model", "h100"), flavor("h100")];
    cluster.extend(queue("team", &[("h100", 2)], json!({})));
    let job = queued_job("team", 4).with(json!({"apiVersion": null}));
    assert_eq!(Server::on(&cluster).await.forecast(job).await.held_by(), (Outcome::Never, Cause::Kueue));
}
