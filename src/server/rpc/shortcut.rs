//! A way past tonic's streaming codec, for calls so quick that its buffers would be a good part of their cost.

use std::convert::Infallible;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use prost::Message;
use tonic::{Status, body::Body, metadata::GRPC_CONTENT_TYPE};

use crate::server::layers::{Handler, Request, Response};

/// Before each message: whether it is compressed, then its length.
const PREFIX_BYTES: usize = 5;
const UNCOMPRESSED: u8 = 0;
/// Growing past this costs less than measuring every answer first would.
const USUAL_ANSWER_BYTES: usize = 2 << 10;
const STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// Takes a call whose first frame is one valid message. Any other goes to `service`, which has the limits and errors.
pub async fn call<Q: Message + Default, A: Message, F: Future<Output = Result<tonic::Response<A>, Status>>>(
    request: Request,
    method: impl FnOnce(tonic::Request<Q>) -> F,
    mut service: impl Handler,
) -> Result<Response, Infallible> {
    let (head, mut body) = request.into_parts();
    let first = body.frame().await;
    let Some(question) = first.as_ref().and_then(|frame| decode(frame.as_ref().ok()?.data_ref()?)) else {
        let body = StreamBody::new(stream::iter(first).chain(BodyStream::new(body)));
        return service.call(Request::from_parts(head, Body::new(body))).await;
    };
    // Answering before the request has ended would reset its stream.
    while let Some(frame) = body.frame().await {
        if let Err(status) = frame {
            return Ok(status.into_http());
        }
    }
    let answer = method(tonic::Request::from_http(http::Request::from_parts(head, question))).await;
    Ok(answer.map_or_else(Status::into_http, |answer| encode(answer.get_ref())))
}

fn decode<Q: Message + Default>(frame: &[u8]) -> Option<Q> {
    let (&[flag, length @ ..], message) = frame.split_first_chunk::<PREFIX_BYTES>()?;
    let is_whole = flag == UNCOMPRESSED && u32::from_be_bytes(length) as usize == message.len();
    is_whole.then(|| Q::decode(message).ok())?
}

fn encode(answer: &impl Message) -> Response {
    let mut message = Vec::with_capacity(USUAL_ANSWER_BYTES);
    message.extend([UNCOMPRESSED; PREFIX_BYTES]);
    answer.encode_raw(&mut message);
    let length = (message.len() - PREFIX_BYTES) as u32;
    message[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    let trailers = HeaderMap::from_iter([(STATUS, HeaderValue::from_static("0"))]);
    let frames = [Frame::data(Bytes::from(message)), Frame::trailers(trailers)];
    let mut response = Response::new(Body::new(StreamBody::new(stream::iter(frames).map(Ok::<_, Status>))));
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}
