//! Times Forecast, PlanRepack and Pending from manifest text to response, at 5,000 nodes and 150,000 pods. Each printed ratio is to
//! the first row.

mod common;

use common::cloud::{in_queue, job, only_a_gpu, queues};
use common::fleet::{GPU, NODES, gpu_pod};
use common::{Fleet, Timings, engine, with_objects, workload};
use landfall::bench::proto::{ForecastRequest, Outcome, PendingRequest, PlanRepackRequest};
use landfall::bench::{Budget, Engine, Kind, Snapshot};
use serde_json::{Value, json};

const PODS: u32 = 64;
const CLUSTER_QUEUES: usize = 1000;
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

    let queued = engine(with_objects(snapshot.clone(), queues(CLUSTER_QUEUES)));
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

fn queued_job(index: usize, count: u32, priority_class: &str) -> Value {
    let mut pod = only_a_gpu();
    pod["spec"]["priorityClassName"] = priority_class.into();
    in_queue(job(pod, count), index * 7 % CLUSTER_QUEUES)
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
