//! Gives up on a call when its caller does. Dropping the call's future halts its work.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tonic::Status;
use tower::service_fn;

use super::{Handler, Request};

/// For a caller who sets none, so that no call keeps its place for ever. A stream needs only to open in this time.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub fn layer(mut inner: impl Handler) -> impl Handler {
    service_fn(move |request: Request| {
        let asked = request.headers().get("grpc-timeout").and_then(|value| parse(value.to_str().ok()?));
        let deadline = Instant::now() + asked.unwrap_or(DEFAULT_TIMEOUT);
        let call = inner.call(request);
        async move {
            // A timeout polls its future once even if time is up, and once is enough to do all the work of most calls.
            let answer = if Instant::now() < deadline { timeout_at(deadline, call).await.ok() } else { None };
            answer.unwrap_or_else(|| Ok(Status::deadline_exceeded("the call's deadline has passed").into_http()))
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
