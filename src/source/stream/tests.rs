//! What a follower takes from upstreams of other releases, of other clusters, and that are behind it.

use std::time::Duration;

use itertools::Itertools;
use landfall_core::index::Snapshot;
use landfall_core::model::{Catalog, ClusterInfo, Event, Kind, KindState, Schema, Warning};
use prost::Message;
use serde_json::{Value, json};

use super::{Follower, Rejection};
use crate::proto::change::Action;
use crate::proto::subscribe_response::Body;
use crate::proto::{self, Batch, Change, Heartbeat, SubscribeResponse};
use crate::source::file;
use crate::store::{Position, Writer};

/// What release 0.1 sent while it watched a real API server: length-delimited messages. Never record it again.
const RELEASED_STREAM: &[u8] = include_bytes!("../../../tests/fixtures/stream-0.1.binpb");
/// What `landfall snapshot` of that release wrote at the end of that stream.
const RELEASED_FILE: &[u8] = include_bytes!("../../../tests/fixtures/stream-0.1-end.json");

#[derive(Default)]
struct Replica {
    follower: Follower,
    writer: Writer,
}

impl Replica {
    fn receive(&mut self, message: SubscribeResponse) -> Result<(), Rejection> {
        let outcome = self.follower.receive(message, &mut self.writer);
        self.writer.publish();
        outcome
    }

    fn snapshot(&self) -> Snapshot {
        self.writer.reader().current().unwrap().snapshot.clone()
    }

    fn catalog(&self) -> Catalog {
        self.snapshot().catalog
    }

    fn node_names(&self) -> Vec<String> {
        self.catalog().objects(Kind::Node).map(|node| node.key().name.to_string()).collect()
    }

    fn resume_after(&mut self) -> Option<u64> {
        self.follower.subscribe().resume_after.map(|position| position.revision)
    }
}

fn message(epoch: u64, revision: u64, body: Body) -> SubscribeResponse {
    super::message(Position { epoch, revision }, Duration::ZERO, Schema::CURRENT, body)
}

fn batch(changes: impl IntoIterator<Item = Change>) -> Batch {
    Batch { changes: changes.into_iter().collect(), more: false }
}

fn apply(group: &str, kind: &str, object: Value) -> Change {
    Change { group: group.into(), kind: kind.into(), action: Some(Action::Apply(object.to_string())) }
}

fn named(group: &str, kind: &str, name: &str) -> Change {
    apply(group, kind, json!({"metadata": {"name": name}}))
}

/// A snapshot of the cluster with this identity, which has one node.
fn snapshot_of(cluster_id: &str, node: &str) -> Body {
    let info = apply("landfall", "ClusterInfo", json!({"clusterId": cluster_id}));
    Body::Snapshot(batch([info, named("", "Node", node)]))
}

fn released_messages() -> Vec<SubscribeResponse> {
    let mut bytes = RELEASED_STREAM;
    let mut messages = Vec::new();
    while !bytes.is_empty() {
        messages.push(SubscribeResponse::decode_length_delimited(&mut bytes).unwrap());
    }
    messages
}

#[test]
fn the_stream_and_the_file_of_release_0_1_open_whole_and_agree() {
    let mut replica = Replica::default();
    for message in released_messages() {
        replica.receive(message).unwrap();
    }

    let followed = replica.snapshot();
    let opened = file::read(RELEASED_FILE).unwrap();
    assert_eq!(followed.objects().collect_vec(), opened.objects().collect_vec());

    let written: Value = serde_json::from_slice(RELEASED_FILE).unwrap();
    assert_eq!(opened.objects().count(), written["items"].as_array().unwrap().len());
    assert_eq!(replica.node_names(), ["added"]);
}

#[test]
fn release_0_1_vouches_only_for_the_kinds_and_fields_that_it_kept() {
    let catalog = file::read(RELEASED_FILE).unwrap().catalog;
    assert_eq!(catalog.schema(), Schema::FIRST);
    assert_eq!(catalog.state(Kind::LimitRange), KindState::Supplied);
    assert_eq!(catalog.state(Kind::ReplicationController), KindState::Forbidden);
    assert_eq!(catalog.state(Kind::Job), KindState::Unknown);

    let warning = Warning::of_missing_kinds(&catalog, &[Kind::Job]).next().unwrap();
    assert!(warning.message.contains("earlier release"), "{warning:?}");
}

#[test]
fn a_follower_of_release_0_1_is_told_of_no_kind_that_it_would_drop_or_mistake() {
    let mut info = ClusterInfo::of_whole_objects();
    for kind in Kind::watched() {
        info.add_kind(kind, KindState::Supplied, Vec::new());
    }
    let released = file::read(RELEASED_FILE).unwrap();
    let released = released.catalog.info().unwrap();
    let released_names = released.supplied_kinds.iter().chain(&released.denied_kinds).sorted().collect_vec();
    assert_eq!(info.supplied_kinds.iter().sorted().collect_vec(), released_names);

    for kind in Kind::watched() {
        let change = super::to_change(&Event::Delete(kind, Default::default()));
        assert_eq!(super::kind_of(&change), Some(kind));

        let is_known_by_name = released_names.iter().any(|name| **name == change.kind);
        assert_eq!(is_known_by_name, kind.is_in_first_schema(), "{kind}");
    }
}

#[test]
fn a_kind_is_known_by_its_group_as_well_as_its_name() {
    let mut replica = Replica::default();
    let changes = [
        named("", "Node", "core"),
        named("longhorn.io", "Node", "storage"),
        named("batch", "Job", "bare"),
        named("batch", "Job.batch", "qualified"),
        named("batch.volcano.sh", "Job", "volcano"),
        named("", "Job", "of-no-group"),
    ];
    replica.receive(message(1, 1, Body::Snapshot(batch(changes)))).unwrap();

    assert_eq!(replica.node_names(), ["core"]);
    let jobs = replica.catalog().objects(Kind::Job).map(|job| job.key().name).collect_vec();
    assert_eq!(jobs, ["bare", "qualified"]);
}

#[test]
fn a_follower_passes_on_no_kind_or_schema_of_a_later_release() {
    let status = |group, kind, state| json!({"group": group, "kind": kind, "state": state});
    let kinds = [
        status("example.com", "Queue", "KIND_STATE_SUPPLIED"),
        status("batch", "Job", "KIND_STATE_SUPPLIED"),
        status("", "Service", "KIND_STATE_OF_THE_FUTURE"),
    ];
    let info = apply("landfall", "ClusterInfo", json!({"schema": 99, "kinds": kinds, "suppliedKinds": ["Queue"]}));

    let mut replica = Replica::default();
    replica.receive(message(1, 1, Body::Snapshot(batch([info])))).unwrap();

    let catalog = replica.catalog();
    assert_eq!(catalog.schema(), Schema::CURRENT);
    assert_eq!(catalog.state(Kind::Job), KindState::Supplied);
    assert_eq!(catalog.state(Kind::Service), KindState::Unknown);
    assert!(!serde_json::to_string(catalog.info().unwrap()).unwrap().contains("Queue"));
}

#[test]
fn cluster_info_is_sent_as_the_json_of_its_message() {
    let mut info = ClusterInfo::of_whole_objects();
    info.kubernetes_version = "v1.34.3".into();
    info.cluster_id = "production".into();
    info.skip("Node a".into());
    info.add_kind(Kind::Node, KindState::Supplied, Vec::new());
    info.add_kind(Kind::Service, KindState::Forbidden, Vec::new());
    info.add_kind(Kind::Job, KindState::Unavailable, Vec::new());
    info.add_kind(Kind::ResourceSlice, KindState::NotInstalled, Vec::new());
    info.add_kind(Kind::ResourceClaim, KindState::UnsupportedVersion, vec!["resource.k8s.io/v1beta1".into()]);

    let Some(Action::Apply(json)) = super::to_change(&Event::apply(info.clone())).action else { unreachable!() };
    let message: proto::ClusterInfo = serde_json::from_str(&json).unwrap();
    let read_back: ClusterInfo = serde_json::from_str(&serde_json::to_string(&message).unwrap()).unwrap();
    assert_eq!(read_back, info);
}

#[test]
fn the_deltas_of_release_0_1_are_not_applied_to_a_snapshot_of_this_release() {
    let is_delta = |message: &SubscribeResponse| matches!(message.body, Some(Body::Delta(_)));
    let released_delta = released_messages().into_iter().find(is_delta).unwrap();
    let position = released_delta.position.unwrap();

    let mut replica = Replica::default();
    replica.receive(message(position.epoch, position.revision - 1, snapshot_of("production", "a"))).unwrap();

    assert!(matches!(replica.receive(released_delta), Err(Rejection::OtherSchema)));
    assert_eq!(replica.resume_after(), None);
}

#[test]
fn an_upstream_of_another_cluster_is_refused_however_it_says_so() {
    let kube_system = apply("", "Namespace", json!({"metadata": {"name": "kube-system", "uid": "staging"}}));
    let renamed = apply("landfall", "ClusterInfo", json!({"clusterId": "staging"}));

    let mut replica = Replica::default();
    replica.receive(message(1, 10, snapshot_of("production", "a"))).unwrap();
    for foreign in [
        message(2, 1, snapshot_of("staging", "b")),
        message(2, 1, Body::Snapshot(batch([kube_system, named("", "Node", "b")]))),
        message(1, 11, Body::Delta(batch([named("", "Node", "b"), renamed]))),
    ] {
        assert!(matches!(replica.receive(foreign), Err(Rejection::OtherCluster { .. })));
        assert_eq!(replica.node_names(), ["a"]);
        assert_eq!(replica.resume_after(), Some(10));
    }

    // An upstream that names no cluster does not make the replica forget its own.
    replica.receive(message(3, 1, snapshot_of("", "c"))).unwrap();
    assert!(replica.receive(message(2, 1, snapshot_of("staging", "b"))).is_err());
    replica.receive(message(4, 1, snapshot_of("production", "d"))).unwrap();
    assert_eq!(replica.node_names(), ["d"]);
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_is_behind_neither_winds_the_replica_back_nor_keeps_it_fresh() {
    let mut replica = Replica::default();
    replica.receive(message(1, 100, snapshot_of("production", "newer"))).unwrap();
    tokio::time::advance(Duration::from_secs(30)).await;

    let lagging = message(1, 90, snapshot_of("production", "older"));
    assert!(matches!(replica.receive(lagging.clone()), Err(Rejection::Behind { reached: 100, offered: 90 })));
    assert_eq!(replica.resume_after(), Some(100));

    // Nor does it once the replica has to ask for a snapshot.
    assert!(replica.receive(message(1, 90, Body::Heartbeat(Heartbeat {}))).is_err());
    assert_eq!(replica.resume_after(), None);
    assert!(replica.receive(lagging).is_err());

    assert_eq!(replica.node_names(), ["newer"]);
    assert_eq!(replica.writer.reader().age(), Duration::from_secs(30));
}

#[tokio::test(start_paused = true)]
async fn a_new_epoch_is_shown_only_once_it_is_known_to_be_no_older_or_says_that_it_is_stale() {
    let aged = |seconds: u64, message| SubscribeResponse { age_ms: 1000 * seconds, ..message };
    let heartbeat = || Body::Heartbeat(Heartbeat {});
    let mut replica = Replica::default();
    replica.receive(message(1, 100, snapshot_of("prod", "newer"))).unwrap();
    tokio::time::advance(Duration::from_secs(2)).await;

    // This watcher last heard from the API server before the first one's last change.
    replica.receive(aged(5, message(2, 7, snapshot_of("prod", "older")))).unwrap();
    replica.receive(aged(5, message(2, 8, Body::Delta(batch([named("", "Node", "newer")]))))).unwrap();
    assert_eq!(replica.node_names(), ["newer"]);
    assert_eq!(replica.writer.reader().age(), Duration::from_secs(2));
    assert_eq!(replica.resume_after(), Some(8));

    replica.receive(aged(1, message(2, 8, heartbeat()))).unwrap();
    assert_eq!(replica.node_names(), ["newer", "older"]);
    assert_eq!(replica.writer.reader().current().unwrap().position, Position { epoch: 2, revision: 8 });

    replica.receive(aged(60, message(3, 1, snapshot_of("prod", "stale")))).unwrap();
    assert_eq!(replica.node_names(), ["stale"]);
    assert_eq!(replica.writer.reader().age(), Duration::from_secs(60));
}
