//! Tests of the server's limits and deadlines. `loadtest/` measures what happens at a high rate.

mod costly_requests;

use prost::Message;
use tonic::{Code, Status};

use crate::proto::{FilterRequest, SubscribeRequest};
use crate::support::{ADMIN, Server, SlowCall, eventually, manifest, node, pod};

/// The number of calls that fills a server with `--max-calls 1`, if each has sent only its headers.
const FULL: u8 = 16;

#[tokio::test]
async fn past_the_limit_calls_are_refused_at_once_but_probes_and_open_streams_do_not_count() {
    let server = Server::configured(&[node("a")], &[&["--max-calls", "1"], &ADMIN[..]].concat()).await;
    let _stream = server.cluster().subscribe(SubscribeRequest::default()).await.unwrap();
    let burst = futures::future::join_all((0..FULL).map(|_| SlowCall::begin(&server, pod("p")))).await;
    server.wait_for_metric("landfall_calls_in_flight", FULL.into()).await;

    let refusal = server.refusal(pod("p")).await;
    assert_eq!((refusal.code(), refusal.message().contains("overloaded")), (Code::Unavailable, true));
    assert!(server.is_serving().await);
    assert_eq!(server.metrics().await[r#"landfall_shed_total{reason="calls"}"#], 1.0);

    // Headers alone do not count against `--max-calls`, so these calls do not keep each other out.
    for (slow, finish) in burst {
        finish.send(()).unwrap();
        assert_eq!(slow.code().await, Code::Ok);
    }

    assert_eq!(server.fits_on(pod("p")).await, ["a"]);
}

#[tokio::test]
async fn a_call_whose_request_comes_after_max_calls_is_reached_is_refused() {
    let server = Server::configured(&[node("a")], &[&["--max-calls", "1"], &ADMIN[..]].concat()).await;
    let (late, finish) = SlowCall::begin(&server, pod("p")).await;
    server.wait_for_metric("landfall_calls_in_flight", 1.0).await;
    let mut client = server.http2().await;
    let url = format!("http://{}/landfall.v1.PlacementService/Explain", server.address);
    let head = || http::Request::post(&url).body(()).unwrap();
    let (_answer, mut large) = client.send_request(head(), false).unwrap();
    // This is half of a 16 KiB message, which is enough for the call to count against `--max-calls`.
    large.send_data([&[0, 0, 0, 64, 0][..], &[0; 8 << 10]].concat().into(), false).unwrap();
    server.wait_for_metric("landfall_calls_in_flight", 2.0).await;
    let (next, _request) = client.send_request(head(), false).unwrap();

    assert_eq!(Status::from_header_map(next.await.unwrap().headers()).unwrap().code(), Code::Unavailable);

    finish.send(()).unwrap();
    assert_eq!(late.code().await, Code::Unavailable);
}

#[tokio::test]
async fn a_probe_that_never_finishes_does_not_count_against_max_calls() {
    let server = Server::configured(&[node("a")], &["--max-calls", "1"]).await;
    let mut client = server.http2().await;
    let head = |method| http::Request::post(format!("http://{}/{method}", server.address)).body(()).unwrap();
    let _unfinished: Vec<_> =
        (0..FULL).map(|_| client.send_request(head("grpc.health.v1.Health/Check"), false).unwrap()).collect();
    let (later, _) = client.send_request(head("no.Such/Method"), true).unwrap();
    assert_eq!(Status::from_header_map(later.await.unwrap().headers()).unwrap().code(), Code::Unimplemented);
}

#[tokio::test]
async fn the_server_itself_ends_a_call_at_its_deadline() {
    let server = Server::configured(&[node("a")], &[&["--max-calls", "1"], &ADMIN[..]].concat()).await;

    // On a busy machine a call can wait so long for its thread that the server sheds it. Such a call is sent again.
    let mut shed = 0.0;
    for _ in 0..FULL {
        let not_shed = async || {
            let (slow, _never_finished) = SlowCall::with_timeout(&server, pod("p"), "50m").await;
            let code = slow.code().await;
            if code == Code::Unavailable {
                shed += 1.0;
                return None;
            }
            Some(code)
        };
        assert_eq!(eventually("a call is not shed", not_shed).await, Code::DeadlineExceeded);
    }

    // Waiting for the thread was the only reason for a refusal, and the expired calls no longer fill the server.
    let shed_for_waiting = server.metrics().await.remove(r#"landfall_shed_total{reason="queue"}"#);
    assert_eq!(shed_for_waiting.unwrap_or(0.0), shed);
    assert_eq!(server.fits_on(pod("p")).await, ["a"]);
}

#[tokio::test]
async fn a_burst_of_small_calls_on_one_connection_is_answered_whole() {
    let server = Server::on(&[node("a")]).await;
    let request = FilterRequest { workload: manifest(pod("p")), ..Default::default() };
    let calls = (0..1500).map(async |_| server.placement().filter(request.clone()).await.unwrap().into_inner());
    assert!(futures::future::join_all(calls).await.iter().all(|answer| answer.nodes == ["a"]));
}

#[tokio::test]
async fn a_connection_whose_calls_wait_is_told_to_send_fewer_at_once_and_later_more_again() {
    const USUAL_STREAMS: usize = 1024;
    let server = Server::on(&[node("a")]).await;
    let client = server.http2().await;
    let limit = || client.current_max_send_streams();
    eventually("the first settings arrive", async || (limit() == USUAL_STREAMS).then_some(())).await;

    let tolerations = vec![serde_json::json!({"key": "k", "operator": "Exists"}); 30];
    let workload = manifest(pod("p").spec(serde_json::json!({"tolerations": tolerations})));
    let message = FilterRequest { workload, ..Default::default() }.encode_to_vec();
    let body = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    let call = async |_| {
        let url = format!("http://{}/landfall.v1.PlacementService/Filter", server.address);
        let head = http::Request::post(url).body(()).unwrap();
        let (answer, mut request) = client.clone().send_request(head, false).unwrap();
        request.send_data(body.clone().into(), true).unwrap();

        let mut answer = answer.await.unwrap().into_body();
        while let Some(chunk) = answer.data().await {
            answer.flow_control().release_capacity(chunk.unwrap().len()).unwrap();
        }
        assert_eq!(answer.trailers().await.unwrap().unwrap()["grpc-status"], "0");
        limit()
    };

    let burst = async || futures::future::join_all((0..2 * USUAL_STREAMS).map(call)).await;
    eventually("the limit falls", async || burst().await.into_iter().find(|&limit| limit < USUAL_STREAMS)).await;
    eventually("the limit is back", async || (limit() == USUAL_STREAMS).then_some(())).await;
    call(0).await;
}

#[tokio::test]
async fn a_request_past_a_stated_limit_is_refused_and_the_next_is_answered() {
    let server = Server::on(&[node("a")]).await;
    let levels = (1..12).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9)));
    let aliases = format!("a0: &a0 [x]\n{}", levels.collect::<String>());
    let mut too_many_tolerations = pod("p");
    too_many_tolerations.0["spec"]["tolerations"] = vec![serde_json::json!({}); 1001].into();

    for (text, code) in [
        ("x".repeat(4 << 20), Code::OutOfRange),
        (format!("#{}", "x".repeat(3 << 20)), Code::InvalidArgument),
        (r#"{"a":"#.repeat(10_000), Code::InvalidArgument),
        ("[".repeat(10_000), Code::InvalidArgument),
        (aliases, Code::InvalidArgument),
        (too_many_tolerations.to_string(), Code::InvalidArgument),
    ] {
        assert_eq!(server.refusal(&text).await.code(), code, "{}", &text[..20]);
    }

    assert_eq!(server.fits_on(pod("p")).await, ["a"]);
}

#[tokio::test]
async fn a_request_of_countless_empty_entries_is_refused_while_it_is_decoded() {
    let server = Server::on(&[node("a")]).await;
    let queue = crate::proto::PlaceQueueRequest { jobs: vec![Default::default(); 200_000], ..Default::default() };

    let refused = server.placement().place_queue(queue).await.unwrap_err();
    assert_eq!(refused.code(), Code::InvalidArgument);
    assert!(refused.message().contains("100000 fields"), "{refused}");
}
