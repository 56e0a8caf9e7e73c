//! Measures what it costs to apply pod deltas to the index. Each printed ratio is to the first row.

mod common;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use common::fleet::{NODES, PODS_PER_NODE, REPLICAS};
use common::{Fleet, Timings};
use landfall::bench::{Event, Kind, Writer};

const DELTAS: usize = 20_000;
/// The sizes of batch to time. A watcher publishes together whatever has queued up, to about the larger of these.
const BATCHES: [usize; 2] = [50, 500];

/// Pods that come and go on a fleet. Every new pod has a new name, and the oldest is deleted to make way for it.
struct Churn {
    fleet: Fleet,
    writer: Writer,
    /// The event that will delete each running pod, oldest first.
    live: VecDeque<Event>,
    created: usize,
    has_unique_labels: bool,
}

impl Churn {
    fn new(nodes: usize) -> Self {
        let mut fleet = Fleet::new(nodes);
        let mut writer = Writer::default();
        writer.start(fleet.snapshot());
        Self { fleet, writer, live: VecDeque::new(), created: 0, has_unique_labels: false }
    }

    /// Returns a new pod's JSON. The pods are scattered over the apps and over the order of names.
    fn next_pod(&mut self) -> String {
        self.created += 1;
        let scattered = self.created.wrapping_mul(2_654_435_761) % (self.fleet.nodes * PODS_PER_NODE);
        let name = format!("pod-{scattered}-{}", self.created);
        let mut pod = self.fleet.running_pod(&name, scattered / REPLICAS);
        if self.has_unique_labels {
            pod["metadata"]["labels"]["job-name"] = name.into();
        }
        pod.to_string()
    }

    /// Returns the event that adds the pod and, once a thousand are running, the one that deletes the oldest.
    fn events(&mut self, pod: &str) -> impl Iterator<Item = Event> + use<> {
        let arrival = self.fleet.decode(Kind::Pod, pod);
        let (kind, key) = arrival.subject();
        self.live.push_back(Event::Delete(kind, key));
        let departure = if self.live.len() > 1000 { self.live.pop_front() } else { None };
        [arrival].into_iter().chain(departure)
    }

    /// Times events that are each a revision of their own. The time includes freeing the revision before.
    fn time_single_deltas(&mut self) -> Timings {
        let pods: Vec<_> = (0..DELTAS / 2).map(|_| self.next_pod()).collect();
        let events: Vec<_> = pods.iter().flat_map(|pod| self.events(pod)).collect();
        Timings::of(events, |event| self.writer.apply(vec![event]))
    }

    /// Returns the time to decode and publish [`DELTAS`] events, in batches of `size`.
    fn time_batches(&mut self, size: usize) -> Duration {
        let pods: Vec<_> = (0..DELTAS / 2).map(|_| self.next_pod()).collect();
        let began = Instant::now();
        for pods in pods.chunks(size / 2) {
            let events = pods.iter().flat_map(|pod| self.events(pod)).collect();
            self.writer.apply(events);
        }
        began.elapsed()
    }
}

fn resident_mib() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
    match kib.and_then(|kib| kib.parse::<u64>().ok()) {
        Some(kib) => (kib / 1024).to_string(),
        None => "?".into(),
    }
}

fn main() {
    let mut churn = Churn::new(NODES);
    let baseline = churn.time_single_deltas();
    baseline.report("publish one pod delta, 5,000 nodes", &baseline);
    churn.has_unique_labels = true;
    churn.time_single_deltas().report("the same, with a label unique to each pod", &baseline);

    for size in BATCHES.into_iter().cycle().take(5) {
        let time: Duration = (0..1_000_000 / DELTAS).map(|_| churn.time_batches(size)).sum();
        let rate = 1e6 / time.as_secs_f64();
        let mib = resident_mib();
        println!(
            "a million deltas with ever-new names and labels, in batches of {size:3}: {rate:6.0} a second, then {mib} MiB"
        );
    }

    drop(churn);
    let mut large = Churn::new(10 * NODES);
    large.time_single_deltas().report("publish one pod delta, 50,000 nodes", &baseline);
    large.has_unique_labels = true;
    large.time_single_deltas().report("the same, with a label unique to each pod", &baseline);
}
