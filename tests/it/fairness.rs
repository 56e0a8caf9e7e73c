//! Tests that one caller's costly calls and watches do not hold up another's cheap ones. They compare the order in
//! which things end, never times.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::FutureExt;
use serde_json::json;
use tokio::task::JoinSet;
use tonic::Code;
use tonic::transport::Channel;

use crate::proto::placement_service_client::PlacementServiceClient;
use crate::proto::subscribe_response::Body;
use crate::proto::{ExplainRequest, WatchRequest, WhatIf};
use crate::support::{
    ADMIN, Server, TempFile, Upstream, apply, ending, eventually, list, manifest, message, node, pod,
};

const WAITING: &str = r#"landfall_work_waiting{pool="pod"}"#;

/// A what-if that is costly, because it adds this many copies of the node `small`.
fn copies(count: u32) -> Option<WhatIf> {
    Some(message(json!({"changes": [{"copyNode": {"node": "small", "count": count}}]})))
}

/// Returns a client with a connection of its own, which makes it another caller.
fn new_caller(server: &Server) -> PlacementServiceClient<Channel> {
    PlacementServiceClient::new(Channel::from_shared(format!("http://{}", server.address)).unwrap().connect_lazy())
}

/// Callers that keep costly Explains in flight until this is dropped.
#[derive(Default)]
struct BusyCallers {
    tasks: JoinSet<()>,
    answered: Arc<AtomicUsize>,
}

impl BusyCallers {
    fn add(&mut self, server: &Server, calls_at_once: usize) {
        let caller = new_caller(server);
        let request = ExplainRequest { workload: manifest(pod("p")), what_if: copies(2000), ..Default::default() };
        for _ in 0..calls_at_once {
            let mut caller = caller.clone();
            let request = request.clone();
            let answered = self.answered.clone();
            self.tasks.spawn(async move {
                loop {
                    if caller.explain(request.clone()).await.is_ok() {
                        answered.fetch_add(1, Relaxed);
                    } else {
                        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                    }
                }
            });
        }
    }
}

async fn wait_for_at_least(server: &Server, series: &str, value: f64) {
    let has_reached = async || server.metrics().await.get(series).copied().filter(|current| *current >= value);
    eventually(&format!("{series} is at least {value}"), has_reached).await;
}

#[tokio::test]
async fn a_cheap_call_does_not_wait_behind_the_queues_of_four_busy_callers() {
    let server = Server::configured(&[node("small")], &[&["--threads", "2"], &ADMIN[..]].concat()).await;
    let mut busy = BusyCallers::default();
    for _ in 0..4 {
        busy.add(&server, 16);
    }
    wait_for_at_least(&server, WAITING, 48.0).await;

    let answered_before = busy.answered.load(Relaxed);
    assert_eq!(server.explain(pod("p"), &[]).await.feasible_count, 1);
    let overtook = busy.answered.load(Relaxed) - answered_before;
    assert!(overtook < 24, "{overtook} costly calls were answered first");
    assert!(server.is_serving().await);
}

#[tokio::test]
async fn a_busy_caller_cannot_fill_the_limit_on_calls() {
    let server = Server::configured(&[node("small")], &[&["--max-calls", "32"], &ADMIN[..]].concat()).await;
    let mut busy = BusyCallers::default();
    busy.add(&server, 40);
    wait_for_at_least(&server, r#"landfall_shed_total{reason="calls"}"#, 1.0).await;

    for _ in 0..5 {
        assert_eq!(server.explain(pod("p"), &[]).await.feasible_count, 1);
    }
    assert_eq!(server.refusal("not a pod").await.code(), Code::InvalidArgument);
}

#[tokio::test]
async fn calls_that_wait_or_run_are_counted_and_their_work_stops_when_their_callers_leave() {
    let cluster = TempFile::new(list(&[node("small")]));
    let flags = [&["--cluster", cluster.path(), "--threads", "1"], &ADMIN[..]].concat();
    let server = Server::listening_with(&[("RUST_LOG", "landfall=debug")], &flags).await.ready().await;
    let running = r#"landfall_work_running{pool="pod"}"#;
    let mut busy = BusyCallers::default();
    busy.add(&server, 20);
    // These are the four shared slots and the caller's one spare slot.
    server.wait_for_metric(running, 5.0).await;
    server.wait_for_metric(WAITING, 15.0).await;

    drop(busy);
    server.log_with("reason=Cancelled").await;
    for series in [WAITING, running, "landfall_calls_in_flight"] {
        server.wait_for_metric(series, 0.0).await;
    }
}

#[tokio::test]
async fn a_small_watch_hears_of_a_change_before_costly_ones_hear_of_the_change_before() {
    let mut upstream = Upstream::start();
    let server = Server::listening(&[&["--upstream", &upstream.url], &ADMIN[..]].concat()).await;
    let feed = upstream.next_subscription().await;
    feed.send(1, Body::Snapshot(ending([apply(node("small"))])));
    let server = server.ready().await;

    let open = async |gpus, what_if| {
        let request = WatchRequest { workload: manifest(pod("p").gpus(gpus)), what_if, ..Default::default() };
        let mut watch = server.placement().watch(request).await.unwrap().into_inner();
        assert!(!watch.message().await.unwrap().unwrap().fits);
        watch
    };
    let mut costly_watches = futures::future::join_all((0..4).map(|_| open(1, copies(9000)))).await;
    let mut small_watch = open(8, None).await;

    feed.send(2, Body::Delta(ending([apply(node("one-gpu").gpus(1))])));
    server.wait_for_metric("landfall_revision", 2.0).await;
    wait_for_at_least(&server, r#"landfall_work_running{pool="large"}"#, 1.0).await;
    feed.send(3, Body::Delta(ending([apply(node("eight-gpus").gpus(8))])));

    assert!(small_watch.message().await.unwrap().unwrap().fits);
    let is_still_waiting = costly_watches.iter_mut().map(|watch| watch.message().now_or_never().is_none());
    assert!(is_still_waiting.filter(|is_waiting| *is_waiting).count() >= 2);
}

#[tokio::test]
async fn calls_that_need_much_memory_run_two_at_a_time_and_hold_up_no_other() {
    let server = Server::configured(&[node("small")], &ADMIN).await;
    let request = ExplainRequest { workload: manifest(pod("p")), what_if: copies(9000), ..Default::default() };
    let mut calls = JoinSet::new();
    for _ in 0..6 {
        let mut caller = new_caller(&server);
        let request = request.clone();
        calls.spawn(async move { caller.explain(request).await.unwrap().into_inner().feasible_count });
    }

    wait_for_at_least(&server, r#"landfall_work_waiting{pool="large"}"#, 1.0).await;
    assert!(server.metrics().await[r#"landfall_work_running{pool="large"}"#] <= 2.0);
    assert_eq!(server.explain(pod("p"), &[]).await.feasible_count, 1);
    assert_eq!(calls.join_all().await, [9001; 6]);
}
