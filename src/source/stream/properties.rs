//! Properties of the index and the stream, through the real writer, subscription and follower.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use itertools::Itertools;
use landfall_core::budget::Budget;
use landfall_core::index::{Namespaces, Snapshot};
use landfall_core::manifest::Decoder;
use landfall_core::model::{Event, Key, Kind, Object, Settings};
use serde_json::{Value, json};
use tonic::Code;

use crate::engine::{CallError, Engine};
use crate::proto::{
    ExplainRequest, ExplainResponse, FilterRequest, Freshness, ScoreRequest, ScoreResponse, Workload, workload,
};
use crate::server::rpc::subscription;
use crate::source::{file, stream::Follower};
use crate::store::{Reader, STALE_AFTER, Writer};

/// The objects and pods of the recorded cases. Names recur between cases, so mixing them replaces objects too.
fn recorded() -> (Vec<Object>, Vec<String>) {
    let cases = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).unwrap();

    let mut objects = Vec::new();
    let mut pods = Vec::new();
    for case in cases.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).sorted() {
        let cluster = file::read(File::open(case.join("cluster.json")).unwrap()).unwrap();
        objects.extend(cluster.objects().cloned());

        let list: Value = serde_json::from_slice(&fs::read(case.join("pods.json")).unwrap()).unwrap();
        pods.extend(list["items"].as_array().unwrap().iter().map(Value::to_string));
    }
    (objects, pods)
}

fn manifest(text: &str) -> Option<Workload> {
    Some(Workload { source: Some(workload::Source::Manifest(text.into())), ..Workload::default() })
}

fn engine(reader: &Reader) -> Engine {
    Engine::new(reader.clone(), Settings::default(), String::new())
}

/// Everything that is said about a pod, less which snapshot said it.
fn answers(engine: &Engine, pod: &str) -> Result<(ScoreResponse, ExplainResponse), String> {
    let describe = |error: CallError| error.0.message().to_owned();

    let request = ScoreRequest { workload: manifest(pod), limit: 1000, ..Default::default() };
    let score = engine.score(request, &Budget::default()).map_err(describe)?;

    let request = ExplainRequest { workload: manifest(pod), ..Default::default() };
    let explanation = engine.explain(request, &Budget::default()).map_err(describe)?;

    Ok((ScoreResponse { snapshot: None, ..score }, ExplainResponse { snapshot: None, ..explanation }))
}

/// A follower whose connection can be cut at any message.
#[derive(Default)]
struct Replica {
    follower: Follower,
    writer: Writer,
    connection: Option<subscription::Messages>,
}

impl Replica {
    async fn receive_one(&mut self, upstream: &Reader) {
        let messages = self.connection.get_or_insert_with(|| {
            let resume_after = self.follower.subscribe().resume_after.map(Into::into);
            subscription::Subscribers::default().start(upstream.clone(), resume_after).unwrap()
        });
        self.follower.receive(messages.next().await.unwrap().unwrap(), &mut self.writer).unwrap();
        self.writer.publish();
    }

    async fn catch_up(&mut self, upstream: &Reader) {
        let position = |reader: &Reader| reader.current().map(|revision| revision.position);
        while position(self.writer.reader()) != position(upstream) {
            self.receive_one(upstream).await;
        }
    }
}

fn random_events(random: &mut Rng, objects: &[Object], count: usize) -> Vec<Event> {
    let event = |_| {
        let object = random.choice(objects).unwrap();
        if random.u8(..3) == 0 { Event::Delete(object.kind(), object.key()) } else { Event::Apply(object.clone()) }
    };
    (0..count).map(event).collect()
}

#[tokio::test(start_paused = true)]
async fn any_history_with_cuts_and_resumes_answers_as_a_fresh_index_of_its_end() {
    let (objects, pods) = recorded();
    let mut fitting = 0;
    for seed in 0..6 {
        let mut random = Rng::with_seed(seed);
        let mut writer = Writer::default();
        let mut replica = Replica::default();

        writer.start(Snapshot::default());
        for _ in 0..120 {
            match random.u8(..40) {
                0 => writer.start(writer.reader().current().unwrap().snapshot.clone()),
                // This is large enough to be sent in several parts, so that a cut can fall between them.
                1 => writer.apply(random_events(&mut random, &objects, 1500)),
                2..8 => replica.connection = None,
                8..24 => replica.receive_one(writer.reader()).await,
                _ => writer.apply(random_events(&mut random, &objects, 40)),
            }
        }
        replica.catch_up(writer.reader()).await;

        let mut remaining =
            writer.reader().current().unwrap().snapshot.objects().cloned().map(Event::Apply).collect_vec();
        random.shuffle(&mut remaining);
        let mut fresh = Snapshot::default();
        fresh.extend(remaining);
        let fresh = Engine::fixed(fresh, Settings::default(), String::new());

        for pod in random.choose_multiple(&pods, 40) {
            let expected = answers(&fresh, pod);
            assert_eq!(answers(&engine(writer.reader()), pod), expected, "the writer, seed {seed}: {pod}");
            assert_eq!(answers(&engine(replica.writer.reader()), pod), expected, "the follower, seed {seed}: {pod}");
            fitting += usize::from(expected.is_ok_and(|(score, _)| score.feasible_count > 1));
        }
    }
    assert!(fitting > 40, "too few pods fit for scores to have been compared: {fitting}");
}

#[test]
fn deleting_every_object_leaves_nothing_behind() {
    let (mut objects, _) = recorded();
    let mut snapshot = Snapshot::default();
    snapshot.extend(objects.iter().cloned().map(Event::Apply));
    Rng::with_seed(1).shuffle(&mut objects);
    snapshot.extend(objects.iter().map(|object| Event::Delete(object.kind(), object.key())));

    let is_unshared = |object: &Object| match object {
        Object::Pod(pod) => Arc::strong_count(pod) == 1,
        Object::Node(node) => Arc::strong_count(node) == 1,
        Object::ResourceSlice(slice) => Arc::strong_count(slice) == 1,
        _ => true,
    };
    assert!(objects.iter().all(is_unshared));
    assert_eq!(snapshot.nodes.label_keys().count(), 0);
    assert_eq!(snapshot.nodes.taints().count(), 0);
    assert_eq!(snapshot.resources.offered().count(), 0);
    assert_eq!(snapshot.label_groups.matching(Namespaces::Any, std::iter::empty()).count(), 0);
}

fn gpu_pod(name: &str, node: &str) -> String {
    let container = json!({ "name": "main", "image": "job:1", "resources": { "limits": { "nvidia.com/gpu": 1 } } });
    json!({ "kind": "Pod", "metadata": { "name": name }, "spec": { "nodeName": node, "containers": [container] } })
        .to_string()
}

/// A writer on `count` nodes of one GPU each, named by their numbers.
fn one_gpu_nodes(count: usize) -> Writer {
    let mut snapshot = Snapshot::default();
    for name in 0..count {
        let allocatable = json!({ "nvidia.com/gpu": 1, "pods": 9 });
        let node = json!({ "metadata": { "name": name.to_string() }, "status": { "allocatable": allocatable } });
        snapshot.apply(&Decoder::default().decode(Kind::Node, &node.to_string()).unwrap());
    }

    let mut writer = Writer::default();
    writer.start(snapshot);
    writer
}

#[test]
fn readers_never_see_half_a_batch() {
    const NODES: usize = 200;
    const PODS: usize = 50;

    // Each batch moves every pod, so only between batches are exactly `PODS` nodes full.
    let mut random = Rng::with_seed(3);
    let mut decoder = Decoder::default();
    let mut reshuffle = move || {
        let mut nodes = (0..NODES).collect_vec();
        random.shuffle(&mut nodes);

        let mut departures = Vec::new();
        let mut arrivals = Vec::new();
        for (number, node) in nodes[..PODS].iter().enumerate() {
            let name = format!("pod-{number}");
            departures.push(Event::Delete(Kind::Pod, Key::new("default", &name)));
            arrivals.push(decoder.decode(Kind::Pod, &gpu_pod(&name, &node.to_string())).unwrap());
        }
        [departures, arrivals].concat()
    };

    let mut writer = one_gpu_nodes(NODES);
    writer.apply(reshuffle());

    let engine = engine(writer.reader());
    let read_many_revisions = || {
        let mut seen = Vec::new();
        while seen.len() < 40 {
            let request = FilterRequest { workload: manifest(&gpu_pod("new", "")), ..Default::default() };
            let answer = engine.filter(request, &Budget::default()).unwrap();
            assert_eq!(answer.feasible_count as usize, NODES - PODS);

            let revision = answer.snapshot.unwrap().revision;
            assert!(seen.last().is_none_or(|&last| last <= revision));
            if seen.last() != Some(&revision) {
                seen.push(revision);
            }
        }
    };

    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                writer.apply(reshuffle());
            }
        });
        let readers = [scope.spawn(read_many_revisions), scope.spawn(read_many_revisions)];
        let outcomes = readers.map(|reader| reader.join());
        is_done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
}

#[tokio::test(start_paused = true)]
async fn a_follower_is_as_stale_as_its_upstream() {
    let mut writer = one_gpu_nodes(1);
    let mut replica = Replica::default();
    let ask = |replica: &Replica| {
        let freshness = Some(Freshness { refuse_stale: true, at_least: None });
        let request = FilterRequest { workload: manifest(&gpu_pod("new", "")), freshness, ..Default::default() };
        engine(replica.writer.reader()).filter(request, &Budget::default()).map(drop).map_err(|status| status.0.code())
    };
    assert_eq!(ask(&replica), Err(Code::Unavailable));

    // Each wait for a heartbeat moves the clock on.
    for _ in 0..30 {
        writer.confirm(Duration::ZERO);
        replica.receive_one(writer.reader()).await;
        assert_eq!(ask(&replica), Ok(()));
    }

    while writer.reader().age() <= STALE_AFTER {
        replica.receive_one(writer.reader()).await;
    }
    assert_eq!(ask(&replica), Err(Code::Unavailable));
}
