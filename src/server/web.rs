//! The HTTP port: the unary methods as JSON, by the Connect protocol, and the web page.
//!
//! A call goes through the same layers and services as one over gRPC. [`front`] stands outside the layers, and [`json`]
//! inside them, so that no body is parsed before its caller has been checked and counted.
//!
//! ```text
//! front ─ observe ─ contain panics ─ deadline ─ limits ─ access ─ json ─ routes
//! ```

mod errors;
pub mod json;
mod openapi;
mod page;

use std::net::IpAddr;
use std::sync::LazyLock;

use futures::FutureExt;
use http::header::{self, HeaderName, HeaderValue};
use http::uri::Authority;
use http::{Method as Verb, StatusCode};
use prost_reflect::{DescriptorPool, MethodDescriptor};
use tonic::Status;
use tonic::body::Body;
use tower::service_fn;

use super::layers::{Handler, Request, Response};
use crate::proto;

const JSON: &str = "application/json";
/// gRPC's header for a timeout has at most eight digits.
const MAX_TIMEOUT_MS: u64 = 99_999_999;

/// The page loads nothing from another origin, runs no inline script, and may turn no string into markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const HEADERS_OF_EVERY_RESPONSE: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Every method that has one response.
static UNARY_METHODS: LazyLock<Vec<MethodDescriptor>> = LazyLock::new(|| {
    let protos = DescriptorPool::decode(proto::DESCRIPTORS).expect("the build has compiled these");
    let methods = protos.services().flat_map(|service| service.methods().collect::<Vec<_>>());
    methods.filter(|method| !method.is_server_streaming()).collect()
});

fn method_at(path: &str) -> Option<&'static MethodDescriptor> {
    let (service, name) = path.strip_prefix('/')?.split_once('/')?;
    UNARY_METHODS.iter().find(|method| method.name() == name && method.parent_service().full_name() == service)
}

/// Answers what is not a call, and passes calls on to `calls`.
pub fn front(calls: impl Handler, is_loopback: bool) -> impl Handler {
    service_fn(move |request: Request| {
        respond(request, calls.clone(), is_loopback).map(|mut response| {
            for (name, value) in HEADERS_OF_EVERY_RESPONSE {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            Ok(response)
        })
    })
}

async fn respond(mut request: Request, mut calls: impl Handler, is_loopback: bool) -> Response {
    if let Err(refusal) = check_origin(&request, is_loopback) {
        return errors::response(&refusal);
    }
    if method_at(request.uri().path()).is_none() {
        let file = page::file(request.uri().path()).filter(|_| [Verb::GET, Verb::HEAD].contains(request.method()));
        let no_method = Status::unimplemented("there is no such page or unary method");
        return file.unwrap_or_else(|| errors::response_as(StatusCode::NOT_FOUND, &no_method));
    }
    if let Err(refusal) = check_call(&mut request) {
        return *refusal;
    }
    let Ok(response) = calls.call(request).await;
    Status::from_header_map(response.headers()).map_or(response, |failure| errors::response(&failure))
}

/// Refuses what another site's page sends. On loopback that includes a name which the other site has pointed here.
fn check_origin(request: &Request, is_loopback: bool) -> Result<(), Status> {
    let text_of = |name| request.headers().get(name).and_then(|value: &HeaderValue| value.to_str().ok());
    let host = request.uri().authority().cloned().or_else(|| text_of(header::HOST)?.parse().ok());
    if is_loopback && !host.as_ref().is_some_and(names_loopback) {
        return Err(Status::permission_denied("on loopback, the Host must be localhost or a loopback address"));
    }
    let origin = text_of(header::ORIGIN).and_then(|origin| origin.split_once("://")?.1.parse::<Authority>().ok());
    if request.headers().contains_key(header::ORIGIN) && (origin.is_none() || origin != host) {
        return Err(Status::permission_denied("requests from other origins are refused"));
    }
    Ok(())
}

fn names_loopback(host: &Authority) -> bool {
    let address = host.host().trim_matches(['[', ']']).parse::<IpAddr>();
    host.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

/// Checks the headers of a call, and turns Connect's timeout into the one that the layers read.
fn check_call(request: &mut Request) -> Result<(), Box<Response>> {
    let refusal = |code, status: Status| Box::new(errors::response_as(code, &status));
    if request.method() != Verb::POST {
        let mut refusal = refusal(StatusCode::METHOD_NOT_ALLOWED, Status::unimplemented("call a method with POST"));
        refusal.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST"));
        return Err(refusal);
    }
    let headers = request.headers_mut();
    let media_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if !media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case(JSON)) {
        let status = Status::unimplemented("send JSON, with the header Content-Type: application/json");
        return Err(refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, status));
    }
    if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(refusal(
            StatusCode::NOT_IMPLEMENTED,
            Status::unimplemented("the only supported encoding is identity"),
        ));
    }

    headers.remove("grpc-encoding");
    if let Some(timeout) = headers.remove("connect-timeout-ms") {
        let milliseconds = timeout.to_str().ok().and_then(|digits| digits.parse::<u64>().ok());
        let in_grpc_form = milliseconds.and_then(|number| format!("{}m", number.min(MAX_TIMEOUT_MS)).parse().ok());
        let not_a_number =
            || refusal(StatusCode::BAD_REQUEST, Status::invalid_argument("Connect-Timeout-Ms must be a number"));
        headers.insert("grpc-timeout", in_grpc_form.ok_or_else(not_a_number)?);
    }
    Ok(())
}

fn response_with(content_type: &'static str, content: impl Into<bytes::Bytes>) -> Response {
    let mut response = Response::new(Body::new(http_body_util::Full::new(content.into())));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
