//! Gives up on a call when its caller does. Dropping the call's future halts its work.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tonic::Status;
use tower::service_fn;

use super::{Handler, Request};
use crate::server::telemetry::Shed;

/// For a caller who sets none, so that no call keeps its place for ever. A stream needs only to open in this time.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// A shorter wait for the thread is no sign of overload.
const LEAST_PATIENCE: Duration = Duration::from_millis(20);

pub fn layer(mut inner: impl Handler) -> impl Handler {
    service_fn(move |request: Request| {
        let asked = request.headers().get("grpc-timeout").and_then(|value| parse(value.to_str().ok()?));
        let (arrived, timeout, call) = (Instant::now(), asked.unwrap_or(DEFAULT_TIMEOUT), inner.call(request));
        async move {
            let expired = || Ok(Status::deadline_exceeded("the call's deadline has passed").into_http());
            match arrived.elapsed() {
                waited if waited >= timeout => expired(),
                // A thread this far behind would send its answers after their callers had left.
                waited if waited > (timeout / 4).max(LEAST_PATIENCE) => Ok(Shed::Queue.refuse().into_http()),
                _ => timeout_at(arrived + timeout, call).await.unwrap_or_else(|_| expired()),
            }
        }
    })
}

/// At most eight digits, then a unit.
fn parse(timeout: &str) -> Option<Duration> {
    let (digits, unit) = timeout.split_at_checked(timeout.len().checked_sub(1).filter(|&digits| digits <= 8)?)?;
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
