//! A gRPC status as the Connect protocol writes an error.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::StatusCode;
use prost::Message;
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::pb;

use super::{JSON, response_with};
use crate::server::layers::Response;
use crate::server::telemetry;

pub fn response(status: &Status) -> Response {
    response_as(http_status(status.code()), status)
}

pub fn response_as(http_status: StatusCode, status: &Status) -> Response {
    let details = pb::Status::decode(status.details()).unwrap_or_default().details;
    let details = details.iter().map(|detail| detail_json(&detail.type_url, &detail.value));
    let error =
        json!({"code": code_name(status.code()), "message": status.message(), "details": Vec::from_iter(details)});
    let mut response = response_with(JSON, error.to_string());
    *response.status_mut() = http_status;
    response
}

/// `debug` spares a caller without protobuf from decoding a BadRequest.
fn detail_json(type_url: &str, encoded: &[u8]) -> Value {
    let name = type_url.rsplit('/').next().unwrap_or_default();
    let mut detail = json!({"type": name, "value": STANDARD_NO_PAD.encode(encoded)});
    if let ("google.rpc.BadRequest", Ok(bad_request)) = (name, pb::BadRequest::decode(encoded)) {
        let violations = bad_request.field_violations.iter();
        let violations =
            violations.map(|violation| json!({"field": violation.field, "description": violation.description}));
        detail["debug"] = json!({"fieldViolations": Vec::from_iter(violations)});
    }
    detail
}

fn code_name(code: Code) -> String {
    // Connect spells it with one L.
    if code == Code::Cancelled { "canceled".into() } else { telemetry::code_name(code).to_ascii_lowercase() }
}

fn http_status(code: Code) -> StatusCode {
    match code {
        Code::Cancelled => StatusCode::from_u16(499).expect("it has three digits"),
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        Code::Ok | Code::Unknown | Code::Internal | Code::DataLoss => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
