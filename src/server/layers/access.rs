//! Lets a call through only if its bearer token is authorized for that method, and tells the service who its
//! caller is and which pods' names that caller may see.

mod reviewer;

use std::sync::Arc;

use futures::future::Either;
use http::HeaderValue;
use http::header::AUTHORIZATION;
use tonic::Status;
use tower::service_fn;

pub use self::reviewer::Reviewer;
use self::reviewer::{Authorized, Permission};
use super::{Handler, Request};
use crate::server::method::{Method, Service};

/// Without a `reviewer`, every call passes unchecked.
pub fn layer(mut inner: impl Handler, reviewer: Option<Arc<Reviewer>>) -> impl Handler {
    service_fn(move |mut request: Request| {
        let Some(reviewer) = reviewer.clone() else {
            return Either::Left(inner.call(request));
        };
        let Some(needed) = needed_permission(Method::of(&request)) else {
            return Either::Left(inner.call(request));
        };

        let mut inner = inner.clone();
        Either::Right(Box::pin(async move {
            let authorization = request.headers_mut().remove(AUTHORIZATION);
            let Some(token) = authorization.as_ref().and_then(bearer_token) else {
                let message = "this server needs a Kubernetes token, as `authorization: Bearer TOKEN`";
                return Ok(Status::unauthenticated(message).into_http());
            };
            match reviewer.authorize(token, needed).await {
                Ok(Authorized { caller, visibility }) => {
                    request.extensions_mut().insert(visibility);
                    caller.scope(inner.call(request)).await
                }
                Err(refusal) => Ok(refusal.into_http()),
            }
        }))
    })
}

/// Returns `None` for a method that anyone may call.
fn needed_permission(method: Method) -> Option<Permission> {
    if method.is_public() {
        None
    } else if method.service() == Some(Service::Cluster) && method.is_stream() {
        Some(Permission::Subscribe)
    } else {
        Some(Permission::Ask)
    }
}

fn bearer_token(authorization: &HeaderValue) -> Option<&str> {
    let (scheme, token) = authorization.to_str().ok()?.trim().split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(token.trim()) } else { None }
}
