//! GOAWAY waits for open streams, and these never end by themselves.

use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;

/// Ends the body with UNAVAILABLE when `retiring` is cancelled. Each of tonic's frames ends where a message does, and
/// hyper reads nothing after a body's own trailers.
pub fn ending(body: Body, retiring: Option<CancellationToken>) -> Body {
    let Some(retiring) = retiring.filter(|_| !http_body::Body::is_end_stream(&body)) else { return body };
    let farewell = stream::once(async {
        let mut trailers = http::HeaderMap::new();
        Status::unavailable("the replica is shutting down or renewing this connection").add_header(&mut trailers)?;
        Ok(Frame::trailers(trailers))
    });
    Body::new(StreamBody::new(BodyStream::new(body).take_until(retiring.cancelled_owned()).chain(farewell)))
}
