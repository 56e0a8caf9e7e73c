//! Bounds the calls in flight, and the bytes of their requests. A call past either is refused at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures::{StreamExt, future::Either};
use http_body::Frame;
use http_body_util::{BodyStream, Limited, StreamBody};
use tonic::Status;
use tonic::body::Body;
use tower::service_fn;

use super::{Handler, Request};
use crate::server::method::Method;
use crate::server::telemetry::Shed;

/// What all calls together may have received beyond their allowances.
pub(super) const SHARED_BYTES: usize = 256 << 20;
/// Each call may receive this much whatever the others hold, so that large requests cannot crowd out ordinary ones.
const ALLOWANCE: usize = 64 << 10;

#[derive(Clone)]
pub struct Limits(Arc<Totals>);

struct Totals {
    max_calls: usize,
    calls: AtomicUsize,
    shared_bytes: AtomicUsize,
}

impl Limits {
    pub fn new(max_calls: usize) -> Self {
        Self(Arc::new(Totals { max_calls, calls: AtomicUsize::new(0), shared_bytes: AtomicUsize::new(0) }))
    }

    pub fn calls_in_flight(&self) -> usize {
        self.0.calls.load(Relaxed)
    }
}

/// One call's part of the totals.
struct Share {
    totals: Arc<Totals>,
    received: AtomicUsize,
}

impl Share {
    fn receive(&self, frame: Frame<Bytes>) -> Result<Frame<Bytes>, Status> {
        let size = frame.data_ref().map_or(0, Bytes::len);
        let excess = (self.received.fetch_add(size, Relaxed) + size).saturating_sub(ALLOWANCE).min(size);
        let is_over = excess > 0 && self.totals.shared_bytes.fetch_add(excess, Relaxed) + excess > SHARED_BYTES;
        if is_over { Err(Shed::Bytes.refuse()) } else { Ok(frame) }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.totals.shared_bytes.fetch_sub(self.received.get_mut().saturating_sub(ALLOWANCE), Relaxed);
    }
}

/// Counts as one until it is dropped.
pub struct Place<'a> {
    count: &'a AtomicUsize,
    ahead: usize,
}

impl<'a> Place<'a> {
    pub fn take(count: &'a AtomicUsize) -> Self {
        Self { count, ahead: count.fetch_add(1, Relaxed) }
    }
}

impl Drop for Place<'_> {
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
        let share = Arc::new(Share { totals: totals.clone(), received: AtomicUsize::new(0) });
        let metered = share.clone();
        let meter = |body| StreamBody::new(BodyStream::new(body).map(move |frame| metered.receive(frame?)));
        let call = inner.call(request.map(|body| Body::new(meter(body))));
        Either::Right(async move {
            // Counted from its first poll. A small call that has arrived whole ends in that poll, so a burst of them is
            // answered in turn, which costs little more than refusing them would.
            let Totals { calls, max_calls, .. } = &*share.totals;
            let place = Place::take(calls);
            if place.ahead < *max_calls { call.await } else { Ok(Shed::Calls.refuse().into_http()) }
        })
    })
}
