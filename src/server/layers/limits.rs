//! Bounds the calls in flight, and the bytes of their requests. A call past either is refused at once.
//!
//! A busy client sends the headers of all its calls before the first request. So a call takes one of the `max_calls`
//! places only when its request is in, or has grown large. Until then it holds little, and has a wider limit.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures::{future::Either, stream};
use http_body::{Body as _, Frame};
use http_body_util::{Limited, StreamBody};
use tonic::Status;
use tonic::body::Body;
use tower::service_fn;

use super::{Handler, Request};
use crate::server::rpc::method::Method;
use crate::server::telemetry::Shed;

/// What all calls together may have received beyond their allowances.
pub(super) const SHARED_BYTES: usize = 256 << 20;
/// Each call may receive this much whatever the others hold, so that large requests cannot crowd out ordinary ones.
const ALLOWANCE: usize = 64 << 10;
/// Calls that have begun, with a place or without, for each place.
const BEGUN_PER_PLACE: usize = 16;
/// All calls without a place thus hold no more than the allowances of those with one.
pub(super) const BYTES_WITHOUT_PLACE: usize = ALLOWANCE / BEGUN_PER_PLACE;

#[derive(Clone)]
pub struct Limits(Arc<Totals>);

struct Totals {
    max_calls: usize,
    begun: AtomicUsize,
    placed: AtomicUsize,
    shared_bytes: AtomicUsize,
}

impl Limits {
    pub fn new(max_calls: usize) -> Self {
        Self(Arc::new(Totals { max_calls, begun: 0.into(), placed: 0.into(), shared_bytes: 0.into() }))
    }

    pub fn calls_in_flight(&self) -> usize {
        self.0.begun.load(Relaxed)
    }
}

/// One call's part of the totals.
struct Share {
    totals: Arc<Totals>,
    received: AtomicUsize,
    is_placed: AtomicBool,
}

impl Share {
    /// `None` is the end of the request.
    fn receive(&self, frame: Option<Frame<Bytes>>) -> Result<Option<Frame<Bytes>>, Status> {
        let Totals { max_calls, placed, shared_bytes, .. } = &*self.totals;
        let size = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        let received = self.received.fetch_add(size, Relaxed) + size;
        let excess = received.saturating_sub(ALLOWANCE).min(size);
        if excess > 0 && shared_bytes.fetch_add(excess, Relaxed) + excess > SHARED_BYTES {
            return Err(Shed::Bytes.refuse());
        }
        let needs_place = frame.as_ref().is_none_or(Frame::is_trailers) || received > BYTES_WITHOUT_PLACE;
        if needs_place && !self.is_placed.swap(true, Relaxed) && placed.fetch_add(1, Relaxed) >= *max_calls {
            return Err(Shed::Calls.refuse());
        }
        Ok(frame)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.totals.shared_bytes.fetch_sub(self.received.get_mut().saturating_sub(ALLOWANCE), Relaxed);
        self.totals.placed.fetch_sub(usize::from(*self.is_placed.get_mut()), Relaxed);
    }
}

/// Counts as one until it is dropped.
pub struct CountGuard<'a> {
    count: &'a AtomicUsize,
    ahead: usize,
}

impl<'a> CountGuard<'a> {
    pub fn take(count: &'a AtomicUsize) -> Self {
        Self { count, ahead: count.fetch_add(1, Relaxed) }
    }
}

impl Drop for CountGuard<'_> {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

pub fn layer(mut inner: impl Handler, Limits(totals): Limits) -> impl Handler {
    service_fn(move |request: Request| {
        // A replica that failed its probes for being busy would pass its load on to the others. And since anyone can
        // send a probe, one must not hold what other calls need.
        if Method::of(&request).is_public() {
            return Either::Left(inner.call(request.map(|body| Body::new(Limited::new(body, ALLOWANCE)))));
        }
        let share = Arc::new(Share { totals: totals.clone(), received: 0.into(), is_placed: false.into() });
        let call = inner.call(request.map(|body| metered(body, share.clone())));
        Either::Right(async move {
            // Counted from its first poll. A small call ends in the poll that gives it a place, so a burst of them is
            // answered in turn, which costs little more than refusing them would.
            let Totals { begun, placed, max_calls, .. } = &*share.totals;
            let begun = CountGuard::take(begun);
            let has_room = begun.ahead / BEGUN_PER_PLACE < *max_calls && placed.load(Relaxed) < *max_calls;
            if has_room { call.await } else { Ok(Shed::Calls.refuse().into_http()) }
        })
    })
}

fn metered(mut body: Body, share: Arc<Share>) -> Body {
    Body::new(StreamBody::new(stream::poll_fn(move |cx| {
        Pin::new(&mut body).poll_frame(cx).map(|frame| frame.transpose().and_then(|it| share.receive(it)).transpose())
    })))
}
