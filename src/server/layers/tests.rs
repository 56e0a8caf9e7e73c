//! Tests of the layers around a scripted service, for faults that no request can cause in the real ones.

use std::num::NonZero;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use landfall_core::budget::Exhausted;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::{ServiceExt, service_fn};

use super::limits::{MAX_INACTIVE_BYTES, SHARED_BYTES};
use super::{CallLimits, Handler, Request, wrap};
use crate::server::telemetry::Traces;
use crate::server::workers::Workers;

const MAX_MESSAGE_BYTES: usize = 4 << 20;
const SCORE: &str = "/landfall.v1.PlacementService/Score";

/// The layers around a service that reads the body, and then does as the `do` header says.
fn layered(limits: &CallLimits) -> impl Handler {
    let scripted = service_fn(async |request: Request| {
        let (head, mut body) = request.into_parts();
        while let Some(frame) = body.frame().await {
            if let Err(status) = frame {
                return Ok(status.into_http());
            }
        }
        match head.headers["do"].as_bytes() {
            b"panic" => panic!("as asked"),
            b"hang" => std::future::pending().await,
            _ => Ok(Status::ok("").into_http()),
        }
    });
    wrap(scripted, limits.clone(), None, Traces::default())
}

fn request(action: &str, timeout: &str, mebibytes: usize) -> Request {
    let frames = stream::repeat(Bytes::from(vec![0; 1 << 20])).take(mebibytes);
    let body = Body::new(StreamBody::new(frames.map(|data| Ok::<_, Status>(Frame::data(data)))));
    http::Request::post(SCORE).header("do", action).header("grpc-timeout", timeout).body(body).unwrap()
}

async fn code(limits: &CallLimits, request: Request) -> Code {
    Status::from_header_map(layered(limits).oneshot(request).await.unwrap().headers()).unwrap().code()
}

#[tokio::test]
async fn a_panic_fails_one_call_and_frees_its_slot() {
    let limits = CallLimits::new(1, MAX_MESSAGE_BYTES);
    assert_eq!(code(&limits, request("panic", "", 0)).await, Code::Internal);
    assert_eq!(code(&limits, request("answer", "", 0)).await, Code::Ok);
}

#[tokio::test(start_paused = true)]
async fn a_call_ends_at_its_deadline_or_else_at_the_default_one() {
    for (timeout, millis) in [("250m", 250), ("7S", 7000), ("2H", 7_200_000), ("soon", 60_000), ("123456789S", 60_000)]
    {
        let began = tokio::time::Instant::now();
        assert_eq!(
            code(&CallLimits::new(1, MAX_MESSAGE_BYTES), request("hang", timeout, 0)).await,
            Code::DeadlineExceeded
        );
        assert_eq!(began.elapsed(), Duration::from_millis(millis), "{timeout}");
    }
}

#[tokio::test]
async fn a_call_that_has_expired_is_not_begun() {
    assert_eq!(code(&CallLimits::new(1, MAX_MESSAGE_BYTES), request("panic", "0n", 0)).await, Code::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_has_waited_a_quarter_of_its_time_for_the_thread_is_shed() {
    for (waited, expected) in [(240, Code::Ok), (260, Code::Unavailable)] {
        let call =
            tower::Service::call(&mut layered(&CallLimits::new(1, MAX_MESSAGE_BYTES)), request("answer", "1S", 0));
        tokio::time::advance(Duration::from_millis(waited)).await;
        assert_eq!(Status::from_header_map(call.await.unwrap().headers()).unwrap().code(), expected);
    }
}

#[tokio::test]
async fn a_call_becomes_active_when_its_request_has_ended_or_grown_large() {
    for (bytes, ends, expected) in [
        (MAX_INACTIVE_BYTES, false, Code::Ok),
        (MAX_INACTIVE_BYTES + 1, false, Code::Unavailable),
        (1, true, Code::Unavailable),
    ] {
        let limits = CallLimits::new(1, MAX_MESSAGE_BYTES);
        let frames = stream::iter([Ok::<_, Status>(Frame::data(Bytes::from(vec![0; bytes])))]);
        let frames = if ends { frames.boxed() } else { frames.chain(stream::pending()).boxed() };
        let first = request("hang", "", 0).map(|_| Body::new(StreamBody::new(frames)));
        let mut first = layered(&limits).oneshot(first).boxed();
        assert!((&mut first).now_or_never().is_none());
        assert_eq!(code(&limits, request("answer", "", 0)).await, expected, "{bytes} bytes");
        drop(first);
        assert_eq!(code(&limits, request("answer", "", 0)).await, Code::Ok);
    }
}

#[tokio::test]
async fn large_requests_share_a_budget_that_small_ones_do_not_need() {
    let limits = CallLimits::new(10, MAX_MESSAGE_BYTES);
    let mut large_call = layered(&limits).oneshot(request("hang", "", SHARED_BYTES >> 20)).boxed();
    assert!((&mut large_call).now_or_never().is_none());
    assert_eq!(code(&limits, request("answer", "", 1)).await, Code::Unavailable);
    assert_eq!(code(&limits, request("answer", "", 0).map(|_| Body::new("small".to_owned()))).await, Code::Ok);
    drop(large_call);
    assert_eq!(code(&limits, request("answer", "", SHARED_BYTES >> 20)).await, Code::Ok);
    assert_eq!(limits.calls_in_flight(), 0);
}

#[tokio::test]
async fn a_compressed_request_counts_as_the_most_that_it_could_become() {
    let limits = CallLimits::new(1000, MAX_MESSAGE_BYTES);
    let compressed = |action| {
        let mut request = request(action, "", 0).map(|_| Body::new("x".repeat(8 << 10)));
        request.headers_mut().insert("grpc-encoding", "gzip".parse().unwrap());
        request
    };
    let mut held = Vec::new();
    for _ in 0..SHARED_BYTES / MAX_MESSAGE_BYTES {
        let mut call = layered(&limits).oneshot(compressed("hang")).boxed();
        assert!((&mut call).now_or_never().is_none());
        held.push(call);
    }
    assert_eq!(code(&limits, compressed("answer")).await, Code::Unavailable);
    held.pop();
    assert_eq!(code(&limits, compressed("answer")).await, Code::Ok);
}

#[test]
fn work_stops_at_its_deadline_even_if_nothing_polls_its_call() {
    let (stopped, has_stopped) = std::sync::mpsc::channel();
    let workers = Workers::new(NonZero::<usize>::MIN);
    let endless = service_fn(move |_| {
        let workers = workers.clone();
        let stopped = stopped.clone();
        async move {
            let outcome = workers.run(move |budget| {
                while budget.check().is_ok() {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Ok(stopped.send(budget.exhausted()))
            });
            Ok(outcome.await.err().unwrap_or(Status::ok("")).into_http())
        }
    });

    // The layers' clock is paused, so only the budget can notice the deadline.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let _in_runtime = runtime.enter();
    let layered = wrap(endless, CallLimits::new(1, MAX_MESSAGE_BYTES), None, Traces::default());
    let mut call = layered.oneshot(request("", "50m", 0)).boxed();
    let _ = (&mut call).now_or_never();
    assert_eq!(has_stopped.recv_timeout(Duration::from_secs(60)), Ok(Some(Exhausted::Deadline)));
}
