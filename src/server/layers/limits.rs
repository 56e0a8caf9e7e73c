//! Bounds the calls in flight, and the bytes of their requests. A call past either is refused at once.
//!
//! A call is *open* from when its headers arrive, and *active* from when its request is whole or has grown large. Only
//! active calls count against `--max-calls`, because a busy client sends the headers of all its calls before the first
//! request, and those must not keep each other out. A call that is only open holds little, and has a wider limit.
//!
//! A few compressed bytes can become a large message, so they count as the most that they could become.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, ready};

use bytes::Bytes;
use futures::{future::Either, stream};
use http_body::{Body as _, Frame};
use http_body_util::{Limited, StreamBody};
use tonic::Status;
use tonic::body::Body;
use tower::service_fn;

use super::{Handler, Request};
use crate::server::callers::{CallerGuard, CallerTable};
use crate::server::method::Method;
use crate::server::telemetry::Shed;

/// Each call may receive this much whatever the others hold, so that large requests cannot crowd out ordinary ones.
const BYTES_PER_CALL: usize = 64 << 10;
/// All calls together may have received this much beyond their own [`BYTES_PER_CALL`].
pub(super) const SHARED_BYTES: usize = 256 << 20;
/// The limit on open calls is this many times the limit on active ones.
const OPEN_CALLS_PER_ACTIVE: usize = 16;
/// A call becomes active once it has received more than this. So all the calls that are only open hold no more memory
/// than the active ones may.
pub(super) const MAX_INACTIVE_BYTES: usize = BYTES_PER_CALL / OPEN_CALLS_PER_ACTIVE;

/// gzip expands its input by no more than this.
const MAX_GZIP_RATIO: usize = 1032;
/// One part in this many of the limit on active calls is kept for callers that have few calls on the workers.
const RESERVED_CALLS_DIVISOR: usize = 8;
/// A caller with fewer calls than this on the workers may use that reserve.
const FEW_CALLS: usize = 4;

/// The limits of one listener, and how much of them its calls use. Clones share the counts.
#[derive(Clone)]
pub struct CallLimits(Arc<Totals>);

struct Totals {
    max_active_calls: usize,
    /// The services refuse a message that is larger than this once it is decompressed.
    max_message_bytes: usize,
    /// The calls that wait for a worker or run on one, by caller.
    worker_calls: CallerTable<()>,
    /// This includes the active calls.
    open_calls: AtomicUsize,
    active_calls: AtomicUsize,
    /// How much of [`SHARED_BYTES`] is in use.
    shared_bytes: AtomicUsize,
}

impl CallLimits {
    pub fn new(max_active_calls: usize, max_message_bytes: usize) -> Self {
        let totals = Totals {
            max_active_calls,
            max_message_bytes,
            worker_calls: CallerTable::default(),
            open_calls: 0.into(),
            active_calls: 0.into(),
            shared_bytes: 0.into(),
        };
        Self(Arc::new(totals))
    }

    pub fn calls_in_flight(&self) -> usize {
        self.0.open_calls.load(Relaxed)
    }

    /// Counts a call that is about to go to the workers against its caller, until the result is dropped. Such calls can
    /// stay active for long, so this keeps a few busy callers from filling the whole limit with them.
    pub fn admit_to_workers(&self) -> Result<CallerGuard<()>, Status> {
        let totals = &self.0;
        let caller = totals.worker_calls.enter();
        let unreserved_calls = totals.max_active_calls - totals.max_active_calls / RESERVED_CALLS_DIVISOR;
        if caller.other_calls >= FEW_CALLS && totals.active_calls.load(Relaxed) > unreserved_calls {
            return Err(Shed::Calls.refuse());
        }
        Ok(caller)
    }
}

/// What one call has added to the totals. Dropping it takes that out again.
struct CallUsage {
    totals: Arc<Totals>,
    is_compressed: bool,
    received_bytes: AtomicUsize,
    is_active: AtomicBool,
}

impl CallUsage {
    /// Counts a frame of the request, and fails if that takes the call past a limit. `None` is the end of the request.
    fn count_frame(&self, frame: Option<&Frame<Bytes>>) -> Result<(), Status> {
        let frame_bytes = self.memory_for(frame.and_then(Frame::data_ref).map_or(0, Bytes::len));
        let received_bytes = self.received_bytes.fetch_add(frame_bytes, Relaxed) + frame_bytes;

        let excess_bytes = received_bytes.saturating_sub(BYTES_PER_CALL).min(frame_bytes);
        if excess_bytes > 0 {
            let shared_bytes = self.totals.shared_bytes.fetch_add(excess_bytes, Relaxed) + excess_bytes;
            if shared_bytes > SHARED_BYTES {
                return Err(Shed::Bytes.refuse());
            }
        }

        let is_whole = frame.is_none_or(Frame::is_trailers);
        if is_whole || received_bytes > MAX_INACTIVE_BYTES {
            self.activate()?;
        }
        Ok(())
    }

    /// The most memory that the next bytes from the wire can add to the request.
    fn memory_for(&self, wire_bytes: usize) -> usize {
        if !self.is_compressed {
            return wire_bytes;
        }
        let room_to_expand = self.totals.max_message_bytes.saturating_sub(self.received_bytes.load(Relaxed));
        wire_bytes + (wire_bytes * MAX_GZIP_RATIO).min(room_to_expand)
    }

    fn activate(&self) -> Result<(), Status> {
        let was_active = self.is_active.swap(true, Relaxed);
        if was_active {
            return Ok(());
        }
        let other_active_calls = self.totals.active_calls.fetch_add(1, Relaxed);
        if other_active_calls < self.totals.max_active_calls { Ok(()) } else { Err(Shed::Calls.refuse()) }
    }
}

impl Drop for CallUsage {
    fn drop(&mut self) {
        let excess_bytes = self.received_bytes.get_mut().saturating_sub(BYTES_PER_CALL);
        self.totals.shared_bytes.fetch_sub(excess_bytes, Relaxed);
        if *self.is_active.get_mut() {
            self.totals.active_calls.fetch_sub(1, Relaxed);
        }
    }
}

/// Adds one to a count until it is dropped.
pub struct CountGuard<'a> {
    count: &'a AtomicUsize,
    /// What the count was without this guard.
    count_before: usize,
}

impl<'a> CountGuard<'a> {
    pub fn increment(count: &'a AtomicUsize) -> Self {
        Self { count, count_before: count.fetch_add(1, Relaxed) }
    }
}

impl Drop for CountGuard<'_> {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
    }
}

pub fn layer(mut inner: impl Handler, CallLimits(totals): CallLimits) -> impl Handler {
    service_fn(move |request: Request| {
        // Health checks and reflection are not counted. A replica that failed its probes for being busy would pass its
        // load on to the others. And since anyone can send a probe, one must not hold what other calls need.
        if Method::of(&request).is_public() {
            let request = request.map(|body| Body::new(Limited::new(body, BYTES_PER_CALL)));
            return Either::Left(inner.call(request));
        }

        let is_compressed = request.headers().get("grpc-encoding").is_some_and(|encoding| encoding != "identity");
        let usage = Arc::new(CallUsage {
            totals: totals.clone(),
            is_compressed,
            received_bytes: 0.into(),
            is_active: false.into(),
        });
        let call = inner.call(request.map(|body| counted_body(body, usage.clone())));
        Either::Right(async move {
            // A call is counted from its first poll. A small call ends in the same poll that makes it active, so a
            // burst of them is answered one by one, which costs little more than refusing them would.
            let totals = &usage.totals;
            let open = CountGuard::increment(&totals.open_calls);
            let too_many_open = open.count_before / OPEN_CALLS_PER_ACTIVE >= totals.max_active_calls;
            let too_many_active = totals.active_calls.load(Relaxed) >= totals.max_active_calls;
            if too_many_open || too_many_active {
                return Ok(Shed::Calls.refuse().into_http());
            }
            call.await
        })
    })
}

/// Wraps a request's body so that each frame is counted as it arrives.
fn counted_body(mut body: Body, usage: Arc<CallUsage>) -> Body {
    let frames = stream::poll_fn(move |cx| {
        let frame = ready!(Pin::new(&mut body).poll_frame(cx)).transpose()?;
        usage.count_frame(frame.as_ref())?;
        Poll::Ready(frame.map(Ok::<_, Status>))
    });
    Body::new(StreamBody::new(frames))
}
