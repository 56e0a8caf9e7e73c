//! Times the RPCs for whole jobs from manifest text to response, at 5,000 nodes and 150,000 pods, and measures what
//! open watches cost. Each printed ratio is to the first row.

mod common;

use std::sync::Arc;
use std::time::{Duration, Instant};

use common::cloud::{self, job, with_device_claim};
use common::fleet::{BLOCK, GPU, NODES, PRODUCT, RACK, REPLICAS, ZONE, by_host_toward, gpu_pod};
use common::{Fleet, Timings, engine, with_objects, workload};
use futures::StreamExt;
use landfall::bench::proto::{
    CapacityRequest, PlaceQueueRequest, PlaceRequest, QueuedJob, TopologyRequest, Verdict, WatchRequest,
};
use landfall::bench::{Budget, Engine, Kind, Settings, Snapshot, Watches, Workers, Writer};
use serde_json::{Value, json};

const PODS: u32 = 1024;
const WATCHES: usize = 1000;
const DELTAS_PER_SECOND: u32 = 1000;
const LOAD_LASTS: Duration = Duration::from_secs(10);

fn main() {
    let snapshot = with_objects(Snapshot::default(), cloud::objects(NODES));
    let engine = engine(snapshot.clone());

    let baseline = time_capacity(&engine, 1000, plain, "");
    baseline.report("Capacity", &baseline);
    time_capacity(&engine, 1000, plain, PRODUCT).report("Capacity by GPU model", &baseline);
    time_capacity(&engine, 300, with_anti_affinity, "").report("Capacity with anti-affinity", &baseline);
    time_capacity(&engine, 20, spread, "").report("Capacity with zone spread", &baseline);
    time_capacity(&engine, 20, claiming, "").report("Capacity with device claims", &baseline);
    time_capacity(&engine, 20, claiming_a_pair, "").report("The same with matchAttribute", &baseline);

    report_place(&engine, &baseline);
    time_queue(&engine).report("PlaceQueue: 100 jobs of 64 pods", &baseline);
    tokio::runtime::Runtime::new().unwrap().block_on(watches(snapshot, Fleet::new(NODES)));
}

fn time_capacity(engine: &Engine, runs: usize, pod: fn(usize) -> Value, group_by: &str) -> Timings {
    let budget = Budget::default();
    let requests = (0..runs).map(|index| CapacityRequest {
        workload: workload(pod(index)),
        group_by: group_by.into(),
        ..Default::default()
    });
    Timings::of(requests, |request| assert!(engine.capacity(request, &budget).unwrap().count > PODS))
}

fn report_place(engine: &Engine, baseline: &Timings) {
    let budget = Budget::default();
    let time = |manifest: fn(usize) -> Value, topology: &TopologyRequest, should_fit: bool| {
        let requests = (0..100).map(|index| PlaceRequest {
            workload: workload(manifest(index)),
            topology: Some(topology.clone()),
            ..Default::default()
        });
        Timings::of(requests, |request| assert_eq!(engine.place(request, &budget).unwrap().fits, should_fit))
    };
    let fitting = |name, manifest, topology| time(manifest, topology, true).report(name, baseline);
    let not_fitting = |name, manifest, topology| time(manifest, topology, false).report(name, baseline);

    let anywhere = TopologyRequest { levels: [ZONE, BLOCK, RACK].map(Into::into).into(), ..Default::default() };
    let one_zone = TopologyRequest { required: ZONE.into(), ..anywhere.clone() };
    let racks_preferred = TopologyRequest { preferred: RACK.into(), ..anywhere.clone() };
    let plain_job = |index| job(plain(index), PODS);
    let anti_affinity_job = |index| job(with_anti_affinity(index), PODS);

    fitting("Place 1,024 pods", plain_job, &anywhere);
    fitting("Place 1,024 pods and a launcher", with_launcher, &anywhere);
    fitting("Place 1,024 pods in one zone", plain_job, &one_zone);
    fitting("Place 1,024 pods with anti-affinity, racks preferred", anti_affinity_job, &racks_preferred);
    not_fitting("Place 1,024 pods with anti-affinity, no zone holds them", anti_affinity_job, &one_zone);
    fitting("Place 1,024 pods with zone spread", |index| job(spread(index), PODS), &anywhere);
    fitting("Place 1,024 pods with device claims", |index| job(claiming(index), PODS), &anywhere);
    fitting("The same with matchAttribute", |index| job(claiming_a_pair(index), PODS), &anywhere);
    fitting("Place 1,024 pods with a disk each", |index| job(with_own_disk(index), PODS), &anywhere);
    not_fitting("Place 100,000 pods, which do not fit", |index| job(plain(index), 100_000), &anywhere);
}

fn time_queue(engine: &Engine) -> Timings {
    let budget = Budget::default();
    let queued = |index| QueuedJob { workload: workload(job(plain(index), 64)), ..Default::default() };
    let requests = (0..20).map(|_| PlaceQueueRequest { jobs: (0..100).map(queued).collect(), ..Default::default() });
    Timings::of(requests, |request| {
        let answer = engine.place_queue(request, &budget).unwrap();
        assert!(answer.jobs.iter().all(|job| job.starts));
    })
}

fn plain(index: usize) -> Value {
    let mut pod = gpu_pod(index, 1);
    pod["metadata"]["labels"]["app"] = "train".into();
    pod
}

fn with_anti_affinity(index: usize) -> Value {
    let mut pod = plain(index);
    pod["spec"]["affinity"]["podAntiAffinity"] = by_host_toward("train");
    pod
}

fn spread(index: usize) -> Value {
    let mut pod = plain(index);
    let selector = json!({ "matchLabels": { "app": "train" } });
    pod["spec"]["topologySpreadConstraints"] =
        json!([{ "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector }]);
    pod
}

/// A pod that claims one H100.
fn claiming(index: usize) -> Value {
    with_device_claim(plain(index), 0)
}

/// A pod that claims two cards on one NUMA node.
fn claiming_a_pair(index: usize) -> Value {
    with_device_claim(plain(index), 1)
}

fn with_own_disk(index: usize) -> Value {
    let size = json!({ "requests": { "storage": "50Gi" } });
    let claim = json!({ "spec": { "accessModes": ["ReadWriteOnce"], "storageClassName": "disk", "resources": size } });
    let mut pod = plain(index);
    pod["spec"]["volumes"] = json!([{ "name": "scratch", "ephemeral": { "volumeClaimTemplate": claim } }]);
    pod
}

fn template(pod: &Value) -> Value {
    json!({ "metadata": { "labels": pod["metadata"]["labels"] }, "spec": pod["spec"] })
}

fn with_launcher(index: usize) -> Value {
    let launcher = template(&gpu_pod(index, 0));
    let worker = template(&plain(index));
    let roles = json!({ "Launcher": { "template": launcher }, "Worker": { "replicas": PODS, "template": worker } });
    json!({ "kind": "MPIJob", "metadata": { "name": "train" }, "spec": { "mpiReplicaSpecs": roles } })
}

/// Returns the CPU time that the whole process has used, or `None` on a system other than Linux.
fn cpu_time() -> Option<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let user_and_system = stat.rsplit(") ").next()?.split(' ').skip(11).take(2);
    Some(TICK * user_and_system.map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<u32>>()?)
}

/// Publishes deltas at a steady rate, and prints the share of a core that the process uses meanwhile.
fn churn(name: &str, writer: &mut Writer, fleet: &mut Fleet) {
    let pods = (0..DELTAS_PER_SECOND * LOAD_LASTS.as_secs() as u32).map(|index| {
        let pod = fleet.running_pod(&format!("pod-{index}"), index as usize / REPLICAS).to_string();
        (index, fleet.decode(Kind::Pod, &pod))
    });
    let events = pods.collect::<Vec<_>>();
    let began = Instant::now();
    let before = cpu_time();

    for (index, event) in events {
        let due = Duration::from_secs(1) * index / DELTAS_PER_SECOND;
        std::thread::sleep(due.saturating_sub(began.elapsed()));
        writer.apply(vec![event]);
    }

    if let Some((before, after)) = before.zip(cpu_time()) {
        println!("{name:56} {:.2} of a core", (after - before).div_duration_f64(began.elapsed()));
    }
}

/// Measures the cost of deltas with and without open watches, and the time from a change to its verdict. No two watches
/// are for the same job. Half of the jobs fit, and half are waiting.
async fn watches(snapshot: Snapshot, mut fleet: Fleet) {
    let mut writer = Writer::default();
    writer.confirm_forever();
    writer.start(snapshot);
    churn("1,000 deltas a second, no watch", &mut writer, &mut fleet);
    let engine = Arc::new(Engine::new(writer.reader().clone(), Settings::default(), String::new()));
    let watches = Watches::new(Workers::new(std::thread::available_parallelism().unwrap()));
    let mut streams = Vec::new();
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

    // No node has 16 GPUs until this one is added, so it changes the probe's verdict.
    let mut node = fleet.node(NODES);
    node["status"]["allocatable"][GPU] = 16.into();
    node["spec"] = json!({});
    node["metadata"]["labels"][PRODUCT] = "H100".into();
    let began = Instant::now();
    writer.apply(vec![fleet.decode(Kind::Node, &node.to_string())]);
    assert!(probe.next().await.unwrap().unwrap().fits);
    println!("{:56} {:.1?}", "From a change to its verdict, under that load", began.elapsed());
}
