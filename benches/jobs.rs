//! Whole jobs, from manifest text to response, at 5,000 nodes and 150,000 pods. Ratios are to the first row.

mod common;

use std::sync::Arc;
use std::time::{Duration, Instant};

use common::*;
use futures::StreamExt;
use landfall::bench::{Cancellation, Engine, Kind, Settings, Snapshot, Watches, Workers, Writer, proto::*};
use serde_json::{Value, json};

const PODS: u32 = 1024;
const WATCHES: usize = 1000;
const DELTAS_PER_SECOND: u32 = 1000;
const LOAD_LASTS: Duration = Duration::from_secs(10);

fn main() {
    let mut fleet = Fleet::new(NODES);
    let snapshot = fleet.snapshot();
    let (engine, cancellation) = (engine(snapshot.clone()), Cancellation::default());
    let capacity = |runs, pod: fn(usize) -> Value, group_by: &str| {
        let request =
            |index| CapacityRequest { workload: workload(pod(index)), group_by: group_by.into(), ..Default::default() };
        Timings::of((0..runs).map(request), |it| assert!(engine.capacity(it, &cancellation).unwrap().count > PODS))
    };
    let baseline = capacity(1000, plain, "");
    baseline.report("Capacity", &baseline);
    capacity(1000, plain, PRODUCT).report("Capacity by GPU model", &baseline);
    capacity(300, kept_apart, "").report("Capacity with anti-affinity", &baseline);
    capacity(5, spread, "").report("Capacity with zone spread", &baseline);
    let place = |name, manifest: &dyn Fn(usize) -> Value, [required, preferred]: [&str; 2], fits| {
        let levels = [ZONE, BLOCK, RACK].map(Into::into).into();
        let topology =
            TopologyRequest { levels, required: required.into(), preferred: preferred.into(), pod_sets: vec![] };
        let request = |index| PlaceRequest {
            workload: workload(manifest(index)),
            topology: Some(topology.clone()),
            ..Default::default()
        };
        Timings::of((0..100).map(request), |it| assert_eq!(engine.place(it, &cancellation).unwrap().fits, fits))
            .report(name, &baseline);
    };
    place("Place 1,024 pods", &|it| job(plain(it), PODS), ["", ""], true);
    place("Place 1,024 pods and a launcher", &with_launcher, ["", ""], true);
    place("Place 1,024 pods in one zone", &|it| job(plain(it), PODS), [ZONE, ""], true);
    place("Place 1,024 pods with anti-affinity, racks preferred", &|it| job(kept_apart(it), PODS), ["", RACK], true);
    place(
        "Place 1,024 pods with anti-affinity, no zone holds them",
        &|it| job(kept_apart(it), PODS),
        [ZONE, ""],
        false,
    );
    place("Place 1,024 pods with zone spread", &|it| job(spread(it), PODS), ["", ""], true);
    place("Place 100,000 pods, which do not fit", &|it| job(plain(it), 100_000), ["", ""], false);
    let queued = |index| QueuedJob { workload: workload(job(plain(index), 64)), ..Default::default() };
    let queues = (0..20).map(|_| PlaceQueueRequest { jobs: (0..100).map(queued).collect(), ..Default::default() });
    Timings::of(queues, |it| assert!(engine.place_queue(it, &cancellation).unwrap().jobs.iter().all(|job| job.starts)))
        .report("PlaceQueue: 100 jobs of 64 pods", &baseline);
    tokio::runtime::Runtime::new().unwrap().block_on(watches(snapshot, fleet));
}

fn plain(index: usize) -> Value {
    let mut pod = gpu_pod(index, 1);
    pod["metadata"]["labels"]["app"] = "train".into();
    pod
}

fn kept_apart(index: usize) -> Value {
    let mut pod = plain(index);
    pod["spec"]["affinity"]["podAntiAffinity"] = apart("train");
    pod
}

fn spread(index: usize) -> Value {
    let (mut pod, selector) = (plain(index), json!({ "matchLabels": { "app": "train" } }));
    pod["spec"]["topologySpreadConstraints"] =
        json!([{ "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector }]);
    pod
}

fn template(pod: &Value) -> Value {
    json!({ "metadata": { "labels": pod["metadata"]["labels"] }, "spec": pod["spec"] })
}

fn job(pod: Value, count: u32) -> Value {
    json!({ "kind": "Job", "metadata": { "name": "train" }, "spec": { "parallelism": count, "template": template(&pod) } })
}

fn with_launcher(index: usize) -> Value {
    let (launcher, worker) = (template(&gpu_pod(index, 0)), template(&plain(index)));
    let roles = json!({ "Launcher": { "template": launcher }, "Worker": { "replicas": PODS, "template": worker } });
    json!({ "kind": "MPIJob", "metadata": { "name": "train" }, "spec": { "mpiReplicaSpecs": roles } })
}

/// The whole process's, on Linux.
fn cpu_time() -> Option<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let user_and_system = stat.rsplit(") ").next()?.split(' ').skip(11).take(2);
    Some(TICK * user_and_system.map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<u32>>()?)
}

/// Publishes deltas at a steady rate, and prints the share of a core that the process uses meanwhile.
fn churn(name: &str, writer: &mut Writer, fleet: &mut Fleet) {
    let pods = (0..DELTAS_PER_SECOND * LOAD_LASTS.as_secs() as u32).map(|index| {
        let pod = fleet.resident(&format!("pod-{index}"), index as usize / REPLICAS).to_string();
        (index, fleet.decode(Kind::Pod, &pod))
    });
    let (events, began, before) = (pods.collect::<Vec<_>>(), Instant::now(), cpu_time());
    for (index, event) in events {
        std::thread::sleep((Duration::from_secs(1) * index / DELTAS_PER_SECOND).saturating_sub(began.elapsed()));
        writer.apply(vec![event]);
    }
    if let Some((before, after)) = before.zip(cpu_time()) {
        println!("{name:56} {:.2} of a core", (after - before).div_duration_f64(began.elapsed()));
    }
}

/// No two watches are for the same job. Half fit, and half are waiting.
async fn watches(snapshot: Snapshot, mut fleet: Fleet) {
    let mut writer = Writer::default();
    writer.confirm_forever();
    writer.start(snapshot);
    churn("1,000 deltas a second, no watch", &mut writer, &mut fleet);
    let engine = Arc::new(Engine::new(writer.reader().clone(), Settings::default(), String::new()));
    let (watches, mut streams) =
        (Watches::new(Workers::new(std::thread::available_parallelism().unwrap())), Vec::new());
    let open = async |manifest: Value| {
        let request = WatchRequest { workload: workload(manifest), ..Default::default() };
        let mut stream = watches.open(engine.clone(), request).await.unwrap();
        (stream.next().await.unwrap().unwrap().verdict(), stream)
    };
    for index in 0..WATCHES {
        let (count, expected) = if index % 2 == 0 { (8, Verdict::Fits) } else { (700, Verdict::NotNow) };
        let (verdict, stream) = open(job(gpu_pod(index, 8), count)).await;
        assert_eq!(verdict, expected);
        streams.push(stream);
    }
    let (_, mut probe) = open(job(gpu_pod(0, 16), 1)).await;
    churn("1,000 deltas a second, 1,000 watches", &mut writer, &mut fleet);
    let mut node = fleet.node(NODES);
    (node["status"]["allocatable"][GPU], node["spec"], node["metadata"]["labels"][PRODUCT]) =
        (16.into(), json!({}), "H100".into());
    let began = Instant::now();
    writer.apply(vec![fleet.decode(Kind::Node, &node.to_string())]);
    assert!(probe.next().await.unwrap().unwrap().fits);
    println!("{:56} {:.1?}", "From a change to its verdict, under that load", began.elapsed());
}
