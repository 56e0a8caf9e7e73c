//! Times Forecast, PlanRepack and Pending from manifest text to response, at 5,000 nodes and 150,000 pods. Each printed ratio is to
//! the first row.

mod common;

use common::fleet::{GPU, NODES, PRODUCT, gpu_pod};
use common::{Fleet, Timings, engine, workload};
use landfall::bench::proto::{ForecastRequest, Outcome, PendingRequest, PlanRepackRequest};
use landfall::bench::{Budget, Engine, Kind, Snapshot};
use serde_json::{Value, json};

const PODS: u32 = 64;
const CLUSTER_QUEUES: usize = 1000;
const QUEUES_PER_COHORT: usize = 20;
const WORKLOADS_PER_QUEUE: usize = 50;
const ADMITTED_PER_QUEUE: usize = 40;
const PENDING_OWNERS: usize = 200;
const PENDING_PODS_PER_OWNER: usize = 50;

fn main() {
    let mut fleet = Fleet::new(NODES);
    let mut snapshot = fleet.snapshot();
    let urgent = json!({ "metadata": { "name": "urgent" }, "value": 1000 });
    snapshot.apply(&fleet.decode(Kind::PriorityClass, &urgent.to_string()));

    let roomy = engine(snapshot.clone());
    let baseline = time_forecast(&roomy, Outcome::Starts, |index| job(gpu_pod(index, 1), PODS));
    baseline.report("Forecast, 64 pods that start", &baseline);

    let full = engine(with_a_pod_on_each_gpu_node(&mut fleet, snapshot.clone()));
    let preempting = |index| {
        let mut pod = gpu_pod(index, 8);
        pod["spec"]["priorityClassName"] = "urgent".into();
        job(pod, PODS)
    };
    time_forecast(&full, Outcome::StartsByPreempting, preempting).report("64 pods that preempt", &baseline);
    time_forecast(&full, Outcome::Waits, |index| job(gpu_pod(index, 8), PODS)).report("64 pods that wait", &baseline);

    let repacks =
        (0..20).map(|index| PlanRepackRequest { workload: workload(job(gpu_pod(index, 8), 8)), ..Default::default() });
    let repack = Timings::of(repacks, |request| {
        let answer = full.plan_repack(request, &Budget::default()).unwrap();
        assert_eq!((answer.moved_gpus, answer.proven), (8, true), "{}", answer.summary);
    });
    repack.report("PlanRepack for 64 GPUs", &baseline);

    let queued = engine(with_queues(&mut fleet, snapshot.clone()));
    time_forecast(&queued, Outcome::Starts, |index| queued_job(index, 8, ""))
        .report("Kueue admits: 1,000 ClusterQueues, 50,000 Workloads", &baseline);
    time_forecast(&queued, Outcome::StartsByPreempting, |index| queued_job(index, 16, "urgent"))
        .report("Kueue preempts", &baseline);

    let backlogged = engine(with_pending_pods(&mut fleet, snapshot));
    let pending = Timings::of(0..5, |_| {
        let answer = backlogged.pending(PendingRequest::default(), &Budget::default()).unwrap();
        assert_eq!(answer.pods as usize, PENDING_OWNERS * PENDING_PODS_PER_OWNER);
    });
    pending.report("Pending: 10,000 pods of 200 owners", &baseline);
}

fn time_forecast(engine: &Engine, expected: Outcome, manifest: impl Fn(usize) -> Value) -> Timings {
    let requests = (0..100).map(|index| ForecastRequest { workload: workload(manifest(index)), ..Default::default() });
    Timings::of(requests, |request| {
        let answer = engine.forecast(request, &Budget::default()).unwrap();
        assert_eq!(answer.outcome(), expected, "{:?}", answer.workloads[0].holds);
    })
}

fn job(mut pod: Value, count: u32) -> Value {
    pod["spec"]["restartPolicy"] = "Never".into();
    let spec = json!({ "parallelism": count, "template": { "spec": pod["spec"] } });
    json!({ "kind": "Job", "metadata": { "name": "train" }, "spec": spec })
}

/// Leaves no node with eight free GPUs.
fn with_a_pod_on_each_gpu_node(fleet: &mut Fleet, mut snapshot: Snapshot) -> Snapshot {
    let gpus = snapshot.resources.get(GPU);
    let whole = snapshot.nodes.all().ones().filter(|&node| gpus.free.at(node) == 8);
    for node in whole.map(|node| snapshot.nodes.name(node).clone()).collect::<Vec<_>>() {
        let mut pod = gpu_pod(0, 1);
        pod["metadata"]["name"] = format!("filler-{node}").into();
        pod["metadata"]["ownerReferences"] =
            json!([{ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "filler", "controller": true }]);
        pod["spec"]["nodeName"] = node.as_str().into();
        snapshot.apply(&fleet.decode(Kind::Pod, &pod.to_string()));
    }
    snapshot
}

/// Each ClusterQueue has eight GPUs of its quota left, and may not borrow. Its pending Workloads are too large for that.
fn with_queues(fleet: &mut Fleet, mut snapshot: Snapshot) -> Snapshot {
    let mut add = |kind, name: &str, spec: Value, status: Value| {
        let is_namespaced = matches!(kind, Kind::LocalQueue | Kind::KueueWorkload);
        let namespace = if is_namespaced { "default" } else { "" };
        let metadata = json!({ "name": name, "namespace": namespace, "creationTimestamp": "2026-01-01T00:00:00Z" });
        let object =
            json!({ "apiVersion": "kueue.x-k8s.io/v1beta2", "metadata": metadata, "spec": spec, "status": status });
        snapshot.apply(&fleet.decode(kind, &object.to_string()));
    };
    add(Kind::ResourceFlavor, "h100", json!({ "nodeLabels": { PRODUCT: "H100" } }), json!({}));

    for index in 0..CLUSTER_QUEUES {
        let queue = format!("queue-{index}");
        let quota = json!({ "name": GPU, "nominalQuota": ADMITTED_PER_QUEUE + 8, "borrowingLimit": 0 });
        let spec = json!({
            "cohortName": format!("cohort-{}", index / QUEUES_PER_COHORT),
            "namespaceSelector": {},
            "preemption": { "withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any" },
            "resourceGroups": [{ "coveredResources": [GPU], "flavors": [{ "name": "h100", "resources": [quota] }] }],
        });
        add(Kind::ClusterQueue, &queue, spec, json!({}));
        add(Kind::LocalQueue, &queue, json!({ "clusterQueue": queue }), json!({}));

        for number in 0..WORKLOADS_PER_QUEUE {
            let is_admitted = number < ADMITTED_PER_QUEUE;
            let set = json!({ "name": "main", "count": if is_admitted { 1 } else { 32 }, "template": only_a_gpu() });
            let status = if is_admitted { admitted_to(&queue) } else { json!({}) };
            add(
                Kind::KueueWorkload,
                &format!("{queue}-{number}"),
                json!({ "queueName": queue, "podSets": [set] }),
                status,
            );
        }
    }
    snapshot
}

fn only_a_gpu() -> Value {
    let container = json!({ "name": "main", "image": "job:1", "resources": { "limits": { GPU: 1 } } });
    json!({ "spec": { "containers": [container], "tolerations": [{ "key": GPU, "operator": "Exists" }] } })
}

fn admitted_to(queue: &str) -> Value {
    let assignment = json!({ "name": "main", "count": 1, "flavors": { GPU: "h100" }, "resourceUsage": { GPU: 1 } });
    let condition = |name| json!({ "type": name, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z" });
    json!({
        "admission": { "clusterQueue": queue, "podSetAssignments": [assignment] },
        "conditions": [condition("QuotaReserved"), condition("Admitted")],
    })
}

fn queued_job(index: usize, count: u32, priority_class: &str) -> Value {
    let mut pod = only_a_gpu();
    pod["spec"]["priorityClassName"] = priority_class.into();
    let mut job = job(pod, count);
    job["metadata"]["labels"] = json!({ "kueue.x-k8s.io/queue-name": format!("queue-{}", index * 7 % CLUSTER_QUEUES) });
    job
}

fn with_pending_pods(fleet: &mut Fleet, mut snapshot: Snapshot) -> Snapshot {
    for owner in 0..PENDING_OWNERS {
        let mut pod = common::fleet::unschedulable_pod(owner);
        let name = format!("job-{owner}");
        pod["metadata"]["ownerReferences"] =
            json!([{ "apiVersion": "batch/v1", "kind": "Job", "name": name, "controller": true }]);
        for number in 0..PENDING_PODS_PER_OWNER {
            pod["metadata"]["name"] = format!("{name}-{number}").into();
            snapshot.apply(&fleet.decode(Kind::Pod, &pod.to_string()));
        }
    }
    snapshot
}
