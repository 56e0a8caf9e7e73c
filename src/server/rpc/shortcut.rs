//! Answers a unary gRPC call without tonic's streaming codec, if the request arrives whole in one HTTP/2 frame.
//!
//! Filter and Score are so quick that setting up the codec's buffers would be a noticeable part of their cost.
//! `docs/performance.md` has the figure.

use std::convert::Infallible;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use prost::Message;
use tonic::{Status, body::Body, metadata::GRPC_CONTENT_TYPE};

use crate::server::layers::{Handler, Request, Response};

/// gRPC puts a prefix before each message: one byte that says whether it is compressed, and four for its length.
const PREFIX_BYTES: usize = 5;
const UNCOMPRESSED: u8 = 0;
/// The response's buffer starts at this size. Growing it now and then costs less than measuring every response first.
const USUAL_RESPONSE_BYTES: usize = 2 << 10;
const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_STATUS_OK: HeaderValue = HeaderValue::from_static("0");

/// Calls `method` if the request's first frame is one valid message. Any other request goes unchanged to `fallback`,
/// which is tonic's service for the same method, and has the limit on size and the errors for bad messages.
pub async fn call<Input, Output, Reply>(
    request: Request,
    method: impl FnOnce(tonic::Request<Input>) -> Reply,
    mut fallback: impl Handler,
) -> Result<Response, Infallible>
where
    Input: Message + Default,
    Output: Message,
    Reply: Future<Output = Result<tonic::Response<Output>, Status>>,
{
    let (head, mut body) = request.into_parts();
    let first_frame = body.frame().await;
    let input = match &first_frame {
        Some(Ok(frame)) => decode(frame),
        _ => None,
    };
    let Some(input) = input else {
        let whole_body = StreamBody::new(stream::iter(first_frame).chain(BodyStream::new(body)));
        return fallback.call(Request::from_parts(head, Body::new(whole_body))).await;
    };

    // Answering before the request has ended would reset its stream.
    while let Some(frame) = body.frame().await {
        if let Err(status) = frame {
            return Ok(status.into_http());
        }
    }

    let request = tonic::Request::from_http(http::Request::from_parts(head, input));
    match method(request).await {
        Ok(output) => Ok(encode(output.get_ref())),
        Err(status) => Ok(status.into_http()),
    }
}

/// Reads the frame's message, if the frame holds exactly one that is valid and not compressed.
fn decode<Input: Message + Default>(frame: &Frame<Bytes>) -> Option<Input> {
    let (prefix, message) = frame.data_ref()?.split_first_chunk::<PREFIX_BYTES>()?;
    let [compression, length @ ..] = *prefix;
    if compression != UNCOMPRESSED || u32::from_be_bytes(length) as usize != message.len() {
        return None;
    }
    Input::decode(message).ok()
}

/// Makes a successful gRPC response: one frame with the message, and then the trailers.
fn encode(output: &impl Message) -> Response {
    // The length in the prefix is filled in once the message has been written.
    let mut data = Vec::with_capacity(USUAL_RESPONSE_BYTES);
    data.extend([UNCOMPRESSED, 0, 0, 0, 0]);
    output.encode_raw(&mut data);
    let length = (data.len() - PREFIX_BYTES) as u32;
    data[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());

    let trailers = HeaderMap::from_iter([(GRPC_STATUS, GRPC_STATUS_OK)]);
    let frames = [Frame::data(Bytes::from(data)), Frame::trailers(trailers)];
    let body = StreamBody::new(stream::iter(frames).map(Ok::<_, Status>));

    let mut response = Response::new(Body::new(body));
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}
