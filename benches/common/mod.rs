//! What the benchmarks share: the load test's generated fleet, decoded into a snapshot, and a way to time calls.

#![allow(dead_code, reason = "each benchmark uses a part")]

#[path = "../../loadtest/cloud.rs"]
pub mod cloud;
#[path = "../../loadtest/fleet.rs"]
pub mod fleet;

use std::hint::black_box;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use landfall::bench::{Decoder, Engine, Event, Kind, Settings, Snapshot, proto};
use serde_json::Value;

use self::fleet::{PODS_PER_NODE, REPLICAS};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The load test's fleet, decoded in this process rather than sent to a server.
pub struct Fleet {
    objects: fleet::Fleet,
    decoder: Decoder,
}

impl Fleet {
    pub fn new(nodes: usize) -> Self {
        Self { objects: fleet::Fleet::new(nodes), decoder: Decoder::default() }
    }

    pub fn decode(&mut self, kind: Kind, json: &str) -> Event {
        self.decoder.decode(kind, json).expect("the fleet's objects are valid")
    }

    pub fn snapshot(&mut self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for index in 0..self.nodes {
            let node = self.node(index).to_string();
            snapshot.apply(&self.decode(Kind::Node, &node));
        }

        for index in 0..self.nodes * PODS_PER_NODE {
            let pod = self.running_pod(&format!("pod-{index}"), index / REPLICAS).to_string();
            snapshot.apply(&self.decode(Kind::Pod, &pod));
        }

        snapshot
    }
}

impl Deref for Fleet {
    type Target = fleet::Fleet;

    fn deref(&self) -> &Self::Target {
        &self.objects
    }
}

impl DerefMut for Fleet {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.objects
    }
}

/// Adds objects that have an `apiVersion` and a `kind` to a snapshot.
pub fn with_objects(mut snapshot: Snapshot, objects: impl Iterator<Item = Value>) -> Snapshot {
    let mut decoder = Decoder::default();
    for object in objects {
        let text = |field: &str| object[field].as_str().expect("the object names its kind");
        let kind = Kind::of_object(text("apiVersion"), text("kind")).expect("Landfall reads the kind");
        snapshot.apply(&decoder.decode(kind, &object.to_string()).expect("the object is valid"));
    }
    snapshot
}

pub fn engine(snapshot: Snapshot) -> Engine {
    Engine::fixed(snapshot, Settings::default(), "a benchmark".into())
}

pub fn workload(manifest: impl ToString) -> Option<proto::Workload> {
    Some(proto::Workload {
        source: Some(proto::workload::Source::Manifest(manifest.to_string())),
        ..Default::default()
    })
}

/// The durations of many runs of one piece of work, shortest first.
pub struct Timings(Vec<Duration>);

impl Timings {
    /// Times `work` once on each input. Making the inputs is not timed; dropping the outputs is.
    pub fn of<I, O>(inputs: impl IntoIterator<Item = I>, mut work: impl FnMut(I) -> O) -> Self {
        let time = |input| {
            let began = Instant::now();
            black_box(work(input));
            began.elapsed()
        };
        let mut times: Vec<_> = inputs.into_iter().map(time).collect();
        times.sort();
        Self(times)
    }

    pub fn median(&self) -> Duration {
        self.0[self.0.len() / 2]
    }

    /// Prints the median and the 99th percentile, and the median as a multiple of `baseline`'s from the same run.
    pub fn report(&self, name: &str, baseline: &Self) {
        let median = self.median();
        let p99 = self.0[self.0.len() * 99 / 100];
        println!(
            "{name:56} median {median:>9.1?}  p99 {p99:>9.1?}  {:>7.2}x",
            median.div_duration_f64(baseline.median())
        );
    }
}
