//! Tests of renewing old connections, and of shutting down.

use std::io::ErrorKind;

use tokio::net::TcpStream;
use tonic::Code;

use crate::proto::{SubscribeRequest, subscribe_response::Body};
use crate::support::{ADMIN, Server, SlowCall, Upstream, ending, eventually, final_status, pod};

#[tokio::test]
async fn an_old_connection_ends_its_streams_and_the_client_goes_on_over_a_new_one() {
    let server = Server::start(&[&["--demo", "--max-connection-age", "300ms"], &ADMIN[..]].concat()).await;
    let mut stream = server.cluster().subscribe(SubscribeRequest::default()).await.unwrap().into_inner();
    let ending = final_status(&mut stream).await;
    assert_eq!((ending.code(), ending.message().contains("renewing")), (Code::Unavailable, true));
    server.wait_for_metric("landfall_connections", 0.0).await;
    server.wait_for_metric("landfall_subscribers", 0.0).await;
    assert_eq!(server.status().await.objects["Node"], 9);
}

#[tokio::test]
async fn a_follower_resumes_with_the_same_upstream_across_renewals() {
    let upstream = Server::start(&[&["--demo", "--max-connection-age", "2s"], &ADMIN[..]].concat()).await;
    let other = Server::start(&["--demo"]).await;
    let both = format!("{},{}", upstream.address, other.address);
    let follower = Server::start(&[&["--upstream", &both], &ADMIN[..]].concat()).await;

    // The count goes on rising, so a busy machine may never show one exact value.
    let renewed_three_times = async || {
        let subscriptions = upstream.metrics().await.remove(r#"landfall_calls_total{method="Subscribe",code="OK"}"#);
        subscriptions.filter(|&count| count >= 3.0)
    };
    eventually("the follower has subscribed three times", renewed_three_times).await;
    assert_eq!(follower.metrics().await["landfall_resyncs_total"], 0.0);
}

#[cfg(unix)]
#[tokio::test]
async fn sigterm_turns_readiness_off_first_while_calls_are_still_answered() {
    let server = Server::start(&[&["--demo", "--drain-delay", "1h"], &ADMIN[..]].concat()).await;
    server.send_sigterm();
    eventually("it is unready", async || (!server.is_serving().await).then_some(())).await;
    assert_eq!((server.probe("/readyz").await, server.probe("/healthz").await), (503, 200));
    assert_eq!(server.status().await.objects["Node"], 9);
}

#[cfg(unix)]
#[tokio::test]
async fn during_the_drain_the_listener_is_closed_and_a_call_in_flight_is_answered() {
    let mut upstream = Upstream::start();
    let flags = ["--upstream", &upstream.url, "--drain-timeout", "1h"];
    let server = Server::listening(&[&flags[..], &ADMIN[..]].concat()).await;
    let feed = upstream.next_subscription().await;
    feed.send(1, Body::Snapshot(ending([])));
    let server = server.ready().await;
    let mut subscription = server.cluster().subscribe(SubscribeRequest::default()).await.unwrap().into_inner();
    let (slow, finish) = SlowCall::begin(&server, pod("p")).await;
    server.wait_for_metric("landfall_calls_in_flight", 1.0).await;

    server.send_sigterm();
    assert_eq!(final_status(&mut subscription).await.code(), Code::Unavailable);

    // The slow call keeps the process alive, so only closing the listener can make the port refuse connections.
    let is_refused = async || {
        let connection = TcpStream::connect(&server.address).await;
        connection.err().filter(|error| error.kind() == ErrorKind::ConnectionRefused)
    };
    eventually("the listener is closed", is_refused).await;

    finish.send(()).unwrap();
    assert_eq!(slow.code().await, Code::Ok);
    assert_eq!(server.exit_code().await, Some(0));
}

#[cfg(unix)]
#[tokio::test]
async fn what_does_not_drain_is_cut_off_at_the_deadline() {
    let server = Server::start(&[&["--demo", "--drain-timeout", "200ms"], &ADMIN[..]].concat()).await;
    let _silent = TcpStream::connect(&server.address).await.unwrap();
    let _never_finished = SlowCall::begin(&server, pod("p")).await;
    server.wait_for_metric("landfall_calls_in_flight", 1.0).await;
    server.send_sigterm();
    server.log_with("has not drained in time").await;
    assert_eq!(server.exit_code().await, Some(0));
}
