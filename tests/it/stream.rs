//! Tests of `ClusterService/Subscribe` from both ends, with a scripted upstream.

use serde_json::{Value, json};
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use crate::proto::subscribe_response::Body::{self, Delta, Snapshot};
use crate::proto::{
    Change, FilterRequest, FilterResponse, Heartbeat, Position, SubscribeRequest, SubscribeResponse, WarningKind,
    cluster_service_client::ClusterServiceClient,
};
use crate::support::{
    EPOCH, Feed, Object, Server, Upstream, apply, assert_error, assert_mentions, assert_only_missing_kind_warnings,
    assert_warns, at, delete, ending, eventually, final_status, landfall, message, node, object, pod, unfinished,
};

const HEARTBEAT: Body = Body::Heartbeat(Heartbeat {});

fn nodes<const N: usize>(names: [&str; N]) -> [Change; N] {
    names.map(|name| apply(node(name).gpus(8)))
}

/// Starts a follower that has the nodes `a` and `b`, at revision 10.
async fn following(flags: &[&str]) -> (Upstream, Feed, Server) {
    let mut upstream = Upstream::start();
    let follower = Server::listening(&[&["--upstream", &upstream.url], flags].concat()).await;
    let feed = upstream.next_subscription().await;
    feed.send(10, Snapshot(ending(nodes(["a", "b"]))));
    eventually("the follower is ready", async || follower.is_serving().await.then_some(())).await;
    (upstream, feed, follower)
}

/// Asks where a pod with eight GPUs fits, with these demands on the freshness of the answer.
async fn ask(server: &Server, freshness: Value) -> Result<FilterResponse, Status> {
    let request: FilterRequest = message(json!({"workload": {"shape": {"gpus": 8}}, "freshness": freshness}));
    Ok(server.placement().filter(request).await?.into_inner())
}

/// Waits until the server has this revision, and returns what [`ask`] gets from exactly that revision.
async fn answer_at(server: &Server, revision: u64) -> FilterResponse {
    let answer = async || ask(server, json!({"atLeast": {"revision": revision}})).await.ok();
    let answer = eventually("the revision is in", answer).await;
    assert_eq!(
        answer.snapshot.as_ref().map(|snapshot| Position { epoch: snapshot.epoch, revision: snapshot.revision }),
        at(revision)
    );
    answer
}

async fn subscribe(server: &Server, resume_after: Option<Position>) -> Streaming<SubscribeResponse> {
    server.cluster().subscribe(SubscribeRequest { resume_after }).await.unwrap().into_inner()
}

async fn next(stream: &mut Streaming<SubscribeResponse>) -> (Option<Position>, Body) {
    let message = stream.message().await.unwrap().unwrap();
    (message.position, message.body.unwrap())
}

#[tokio::test]
async fn until_a_whole_snapshot_is_in_the_replica_is_alive_but_unavailable() {
    let mut upstream = Upstream::start();
    let follower = Server::listening(&["--upstream", &upstream.url, "--admin-listen", "127.0.0.1:0"]).await;
    upstream.next_subscription().await.send(10, Snapshot(unfinished(nodes(["abandoned"]))));
    // The follower subscribes again only after it has read the first stream to its end.
    let feed = upstream.next_subscription().await;

    assert_eq!(feed.resume_after, None);
    assert_eq!(ask(&follower, json!({})).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(follower.cluster().subscribe(SubscribeRequest::default()).await.unwrap_err().code(), Code::Unavailable);
    assert!(!follower.is_serving().await);
    assert_eq!((follower.probe("/healthz").await, follower.probe("/readyz").await), (200, 503));

    feed.send(10, Snapshot(unfinished(nodes(["a"]))));
    feed.send(10, Snapshot(ending(nodes(["b"]))));
    assert_eq!(answer_at(&follower, 10).await.nodes, ["a", "b"]);
    eventually("it is ready", async || (follower.probe("/readyz").await == 200).then_some(())).await;
}

#[tokio::test]
async fn deltas_add_replace_and_delete() {
    let (_upstream, feed, follower) = following(&[]).await;
    feed.send(11, Delta(ending([apply(pod("p").gpus(1).on("a")), apply(node("c").gpus(8))])));
    assert_eq!(answer_at(&follower, 11).await.nodes, ["b", "c"]);
    feed.send(12, Delta(ending([delete("Pod", "default", "p"), apply(node("b").gpus(4)), delete("Node", "", "c")])));
    assert_eq!(answer_at(&follower, 12).await.nodes, ["a"]);
}

#[tokio::test]
async fn a_delta_or_a_later_snapshot_is_invisible_until_its_last_part() {
    for (body, expected) in [(Delta as fn(_) -> _, vec!["a", "b", "c", "d"]), (Snapshot, vec!["c", "d"])] {
        let (_upstream, feed, follower) = following(&[]).await;
        feed.send(11, body(unfinished(nodes(["c"]))));
        // The call waits for the revision before it gives up, which is time enough for the part to arrive.
        assert_eq!(ask(&follower, json!({"atLeast": at(11)})).await.unwrap_err().code(), Code::Unavailable);
        assert_eq!(answer_at(&follower, 10).await.nodes, ["a", "b"]);
        feed.send(11, body(ending(nodes(["d"]))));
        assert_eq!(answer_at(&follower, 11).await.nodes, expected);
    }
}

#[tokio::test]
async fn after_a_cut_it_resumes_from_the_last_whole_delta() {
    let (mut upstream, feed, follower) = following(&[]).await;
    feed.send(11, Delta(ending(nodes(["c"]))));
    feed.send(12, Delta(unfinished(nodes(["abandoned"]))));
    drop(feed);
    let feed = upstream.next_subscription().await;

    assert_eq!(feed.resume_after, at(11));

    feed.send(12, Delta(ending(nodes(["d"]))));
    assert_eq!(answer_at(&follower, 12).await.nodes, ["a", "b", "c", "d"]);
}

#[tokio::test]
async fn a_stream_out_of_order_is_dropped_for_a_new_snapshot_while_the_old_one_answers() {
    let misplaced = || Some(Delta(ending(nodes(["misplaced"]))));
    for (fault, position, body) in [
        ("a gap", at(12), misplaced()),
        ("a repeat", at(10), misplaced()),
        ("another epoch", Some(Position { epoch: EPOCH + 1, revision: 11 }), misplaced()),
        ("a heartbeat from further on", at(11), Some(HEARTBEAT)),
    ] {
        let (mut upstream, feed, follower) = following(&[]).await;
        feed.send_message(SubscribeResponse { position, age_ms: 0, schema: 0, body });
        let feed = upstream.next_subscription().await;
        assert_eq!(feed.resume_after, None, "after {fault}");
        assert_eq!(answer_at(&follower, 10).await.nodes, ["a", "b"]);
        feed.send(20, Snapshot(ending(nodes(["b", "c"]))));
        assert_eq!(answer_at(&follower, 20).await.nodes, ["b", "c"]);
    }
}

#[tokio::test]
async fn it_fails_over_to_the_next_upstream_and_resumes_there() {
    let mut second = Upstream::start();
    let (_first, feed, follower) = following(&["--upstream", &second.url]).await;
    drop(feed);
    let feed = second.next_subscription().await;
    assert_eq!(feed.resume_after, at(10));
    feed.send(11, Delta(ending(nodes(["c"]))));
    assert_eq!(answer_at(&follower, 11).await.nodes, ["a", "b", "c"]);
}

#[tokio::test]
async fn an_undecodable_object_is_skipped_named_and_counted_until_it_is_mended() {
    let (_upstream, feed, follower) = following(&[]).await;
    let downstream = Server::start(&["--upstream", &follower.address]).await;
    feed.send(11, Delta(ending([apply(node("a").gpus(8).resource("cpu", "lots")), apply(node("c").gpus(8))])));

    for server in [&follower, &downstream] {
        let answer = answer_at(server, 11).await;
        assert_eq!(answer.nodes, ["b", "c"], "the old version of a would mislead");
        assert_warns(&answer.warnings, WarningKind::SkippedObjects, &["Node a", "lots"]);
        assert_eq!(server.status().await.skipped_objects, 1);
    }

    feed.send(12, Delta(ending(nodes(["a"]))));
    for server in [&follower, &downstream] {
        assert_only_missing_kind_warnings(&answer_at(server, 12).await.warnings);
        assert_eq!(server.status().await.skipped_objects, 0);
    }
}

#[tokio::test]
async fn kinds_and_messages_from_a_later_release_are_ignored() {
    let (_upstream, feed, follower) = following(&[]).await;
    feed.send_message(SubscribeResponse { position: at(10), age_ms: 0, schema: 0, body: None });
    feed.send(11, Delta(ending([apply(object("example.com/v1", "Quota", "q")), delete("Quota", "", "a")])));
    let answer = answer_at(&follower, 11).await;
    assert_eq!(answer.nodes, ["a", "b"]);
    assert_only_missing_kind_warnings(&answer.warnings);
}

#[tokio::test]
async fn a_stale_replica_answers_and_says_so_and_so_do_its_followers() {
    let (_upstream, feed, follower) = following(&[]).await;
    let downstream = Server::start(&["--upstream", &follower.address]).await;
    feed.send_aged(11, 60_000, Delta(ending([])));

    for server in [&follower, &downstream] {
        let snapshot = answer_at(server, 11).await.snapshot.unwrap();
        assert!(snapshot.stale && snapshot.age_ms >= 59_000, "{snapshot:?}");
        assert_eq!(ask(server, json!({"refuseStale": true})).await.unwrap_err().code(), Code::Unavailable);
        assert!(server.is_serving().await);
    }

    let command = ["filter", "-f", "examples/finetune.yaml", "--server", &downstream.address];
    assert_mentions(&landfall(&command).stderr, &["stale"]);
    assert_error(&landfall(&[&command[..], &["--refuse-stale"]].concat()), &["stale"]);

    feed.send(11, HEARTBEAT);
    eventually("a heartbeat freshens both", async || ask(&downstream, json!({"refuseStale": true})).await.ok()).await;
}

#[tokio::test]
async fn past_max_staleness_the_replica_is_unready_but_still_answers() {
    let (_upstream, feed, follower) = following(&["--max-staleness", "90s"]).await;
    for (age_ms, is_ready) in [(100_000, false), (0, true)] {
        feed.send_aged(10, age_ms, HEARTBEAT);
        eventually("readiness follows", async || (follower.is_serving().await == is_ready).then_some(())).await;
        assert_eq!(answer_at(&follower, 10).await.nodes, ["a", "b"]);
    }
}

#[tokio::test]
async fn a_position_of_another_epoch_cannot_be_waited_for() {
    let (_upstream, _feed, follower) = following(&[]).await;
    let foreign = json!({"atLeast": {"epoch": EPOCH + 1, "revision": 1}});
    assert_eq!(ask(&follower, foreign).await.unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(ask(&follower, json!({"atLeast": at(9)})).await.unwrap().nodes, ["a", "b"]);
}

#[tokio::test]
async fn a_follower_of_a_follower_keeps_the_positions_through_deltas_and_a_resync() {
    let (_upstream, feed, follower) = following(&[]).await;
    let downstream = Server::start(&["--upstream", &follower.address]).await;
    assert_eq!(answer_at(&downstream, 10).await.nodes, ["a", "b"]);
    feed.send(11, Delta(ending([apply(pod("p").gpus(1).on("a"))])));
    assert_eq!(answer_at(&downstream, 11).await.nodes, ["b"]);
    feed.send(30, Snapshot(ending(nodes(["a", "c"]))));
    assert_eq!(answer_at(&downstream, 30).await.nodes, ["a", "c"]);
}

#[tokio::test]
async fn a_subscriber_at_a_recent_position_gets_only_the_deltas_since_and_any_other_a_snapshot() {
    let (_upstream, feed, follower) = following(&[]).await;
    let removal = ending([delete("Node", "", "a")]);
    feed.send(11, Delta(removal.clone()));
    answer_at(&follower, 11).await;
    assert_eq!(next(&mut subscribe(&follower, at(10)).await).await, (at(11), Delta(removal)));
    assert_eq!(next(&mut subscribe(&follower, at(11)).await).await, (at(11), HEARTBEAT));

    for unknown in [None, at(9), at(12), Some(Position { epoch: EPOCH + 1, revision: 11 })] {
        let (position, body) = next(&mut subscribe(&follower, unknown).await).await;
        assert!(position == at(11) && matches!(body, Snapshot(_)), "after {unknown:?}: {body:?}");
    }
}

/// Builds nodes that together are larger than one gRPC message may be, and than the buffers between two processes.
fn bulky_nodes() -> Vec<Object> {
    (0..24).map(|index| node(&format!("n{index}")).label("bulk", &"x".repeat(250_000))).collect()
}

#[tokio::test]
async fn a_large_snapshot_is_sent_in_parts() {
    let server = Server::on(&bulky_nodes()).await;
    let mut stream = subscribe(&server, None).await;
    let mut changes = Vec::new();

    loop {
        let (_, Snapshot(part)) = next(&mut stream).await else { panic!("the snapshot was left unfinished") };
        changes.extend(part.changes);
        if !part.more {
            break;
        }
    }

    assert_eq!(changes.iter().filter(|change| change.kind == "Node").count(), 24);
}

#[tokio::test]
async fn a_slow_subscriber_is_cut_off_and_holds_nothing_up() {
    let (_upstream, feed, follower) = following(&[]).await;
    let narrow =
        Channel::from_shared(format!("http://{}", follower.address)).unwrap().initial_stream_window_size(65_535);
    let mut client = ClusterServiceClient::new(narrow.connect_lazy());
    let mut slow = client.subscribe(SubscribeRequest { resume_after: at(10) }).await.unwrap().into_inner();
    feed.send(11, Delta(ending(bulky_nodes().into_iter().map(apply))));

    loop {
        let (position, _) = next(&mut slow).await;
        if position == at(11) {
            break;
        }
    }

    // The subscriber is now stuck within revision 11, while more events go by than a replica retains.
    let flicker = [apply(object("v1", "Namespace", "n")), delete("Namespace", "", "n")];
    for revision in 12..=21 {
        feed.send(revision, Delta(ending(flicker.iter().cycle().take(7000).cloned())));
    }

    assert_eq!(answer_at(&follower, 21).await.nodes, ["a", "b"]);
    assert_eq!(final_status(&mut slow).await.code(), Code::ResourceExhausted);
}
