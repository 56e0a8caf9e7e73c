//! Turns a call's JSON into the gRPC request that the services take, and their response back into JSON.

use bytes::{BufMut, Bytes};
use futures::FutureExt;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, SerializeOptions};
use tonic::Status;
use tonic::body::Body;
use tower::service_fn;

use super::{JSON, method_at, response_with};
use crate::proto::MAX_FIELDS;
use crate::server::layers::{self, Handler, Request, Response};
use crate::server::rpc::routes::MAX_REQUEST_BYTES;

/// gRPC puts five bytes before a message: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;
/// A larger message is converted off the connection's thread.
const MAX_SMALL_BYTES: usize = 16 << 10;

/// A failure is a gRPC status, as those of the layers around this one are.
pub fn layer(routes: impl Handler) -> impl Handler {
    service_fn(move |request| {
        call(request, routes.clone()).map(|outcome| Ok(outcome.unwrap_or_else(Status::into_http)))
    })
}

async fn call(request: Request, mut routes: impl Handler) -> Result<Response, Status> {
    let method = method_at(request.uri().path()).ok_or_else(|| Status::unimplemented("no such method"))?;
    let (mut head, body) = request.into_parts();
    let json = Limited::new(body, MAX_REQUEST_BYTES).collect().await.map_err(|error| {
        match error.is::<LengthLimitError>() {
            true => Status::out_of_range(format!("the request is over the limit of {MAX_REQUEST_BYTES} bytes")),
            false => Status::from_error(error),
        }
    })?;
    let framed = convert(json.to_bytes(), method.input(), to_grpc).await?;

    head.headers.remove("grpc-accept-encoding");
    let Ok(response) = routes.call(Request::from_parts(head, Body::new(Full::new(framed)))).await;
    if let Some(failure) = Status::from_header_map(response.headers()) {
        return Err(failure);
    }
    let framed = response.into_body().collect().await?.to_bytes();
    Ok(response_with(JSON, convert(framed, method.output(), to_json).await?))
}

async fn convert(
    bytes: Bytes,
    message: MessageDescriptor,
    conversion: fn(&[u8], MessageDescriptor) -> Result<Vec<u8>, Status>,
) -> Result<Bytes, Status> {
    if bytes.len() <= MAX_SMALL_BYTES {
        return conversion(&bytes, message).map(Bytes::from);
    }
    let converting = tokio::task::spawn_blocking(move || conversion(&bytes, message).map(Bytes::from));
    converting.await.map_err(|_| layers::panicked())?
}

fn to_grpc(json: &[u8], message: MessageDescriptor) -> Result<Vec<u8>, Status> {
    if count_entries(json) > MAX_FIELDS {
        let message = format!("the request has more than the limit of {MAX_FIELDS} fields and list entries");
        return Err(Status::invalid_argument(message));
    }
    let mut parser = serde_json::Deserializer::from_slice(json);
    let request =
        DynamicMessage::deserialize(message.clone(), &mut parser).and_then(|request| parser.end().map(|()| request));
    let request = request.map_err(|error| {
        let problem = landfall_core::words::quote_safely(error);
        Status::invalid_argument(format!("the body is not a {} in JSON: {problem}", message.name()))
    })?;

    let mut framed = vec![0];
    framed.put_u32(request.encoded_len() as u32);
    framed.extend(request.encode_to_vec());
    Ok(framed)
}

/// Counts the commas outside strings. An empty list entry is three bytes of JSON and hundreds in memory, so the limit on
/// size does not bound what parsing costs.
fn count_entries(json: &[u8]) -> usize {
    let mut commas = 0;
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b',' if !is_in_string => commas += 1,
            _ => {}
        }
    }
    commas
}

/// Fields that have their default values are written too, as `-o json` does.
fn to_json(framed: &[u8], message: MessageDescriptor) -> Result<Vec<u8>, Status> {
    let encoded = framed.get(PREFIX_BYTES..).ok_or_else(|| Status::internal("the response has no message"))?;
    let response = DynamicMessage::decode(message, encoded).map_err(|error| Status::internal(error.to_string()))?;
    let mut json = serde_json::Serializer::new(Vec::new());
    let written = response.serialize_with_options(&mut json, &SerializeOptions::new().skip_default_fields(false));
    written.map_err(|error| Status::internal(error.to_string()))?;
    Ok(json.into_inner())
}
