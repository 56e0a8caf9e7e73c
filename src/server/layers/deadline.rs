//! Ends a call at the deadline of its `grpc-timeout` header. Dropping the call's future cancels its work, and the
//! work's budget has the deadline too, so that it stops in time even if the connection's thread is busy.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tonic::Status;
use tower::service_fn;

use super::{Handler, Request, Response};
use crate::server::telemetry::Shed;

/// The timeout of a call that sets none, so that no call is in flight for ever. A stream needs only to open in this time.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// A call that has waited less than this for its thread is never shed, since so short a wait is no sign of overload.
const MIN_WAIT_TO_SHED: Duration = Duration::from_millis(20);
/// gRPC allows no more digits than this in a timeout.
const MAX_TIMEOUT_DIGITS: usize = 8;

tokio::task_local! {
    /// The deadline of the call that this task serves.
    static CURRENT: Instant;
}

/// Returns `None` outside a call, as for a watch that is already open.
pub fn current() -> Option<std::time::Instant> {
    CURRENT.try_with(|deadline| deadline.into_std()).ok()
}

pub fn layer(mut inner: impl Handler) -> impl Handler {
    service_fn(move |request: Request| {
        let arrived = Instant::now();
        let timeout = requested_timeout(&request).unwrap_or(DEFAULT_TIMEOUT);
        let call = inner.call(request);

        async move {
            // This is the time that the connection's thread spent on other calls before it first polled this one.
            let waited = arrived.elapsed();
            if waited >= timeout {
                return Ok(deadline_exceeded());
            }
            // A thread this far behind would send its answers after their callers had left.
            if waited > (timeout / 4).max(MIN_WAIT_TO_SHED) {
                return Ok(Shed::Queue.refuse().into_http());
            }
            let deadline = arrived + timeout;
            timeout_at(deadline, CURRENT.scope(deadline, call)).await.unwrap_or_else(|_| Ok(deadline_exceeded()))
        }
    })
}

fn deadline_exceeded() -> Response {
    Status::deadline_exceeded("the call's deadline has passed").into_http()
}

/// Reads `grpc-timeout`, which is digits and then a letter for the unit. A malformed header counts as none.
fn requested_timeout(request: &Request) -> Option<Duration> {
    let header = request.headers().get("grpc-timeout")?.to_str().ok()?;
    let (digits, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    if digits.len() > MAX_TIMEOUT_DIGITS {
        return None;
    }

    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * digits.parse().ok()?)
}
