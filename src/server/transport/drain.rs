//! Ends a connection's streaming replies when it is drained. After GOAWAY a connection stays open until its streams
//! end, and a Watch or a Subscribe never ends by itself.

use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;

/// Ends the body with UNAVAILABLE when `draining` is cancelled. Each of tonic's frames ends where a message does, and
/// hyper reads nothing after a body's own trailers. The `guards` are held for as long as the body lasts.
pub fn end_on_drain(body: Body, draining: CancellationToken, guards: impl Send + 'static) -> Body {
    // A call that was refused has its status in the headers, and no body.
    if http_body::Body::is_end_stream(&body) {
        return body;
    }

    let final_status = stream::once(async move {
        let _guards = guards;
        let mut trailers = http::HeaderMap::new();
        Status::unavailable("the replica is shutting down or renewing this connection").add_header(&mut trailers)?;
        Ok(Frame::trailers(trailers))
    });
    let messages = BodyStream::new(body).take_until(draining.cancelled_owned());
    Body::new(StreamBody::new(messages.chain(final_status)))
}
