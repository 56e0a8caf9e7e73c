//! Lets a call through only if its bearer token may make it, and tells the service whom it is answering.

mod reviewer;

use std::sync::Arc;

use futures::future::Either;
use http::header::AUTHORIZATION;
use tonic::Status;
use tower::service_fn;

use self::reviewer::Permission;
pub use self::reviewer::Reviewer;
use super::{Handler, Request};
use crate::server::rpc::method::{Method, Service};

pub fn layer(mut inner: impl Handler, reviewer: Option<Arc<Reviewer>>) -> impl Handler {
    service_fn(move |mut request: Request| {
        let Some((reviewer, needed)) = reviewer.clone().and_then(|it| Some((it, permission(Method::of(&request))?)))
        else {
            return Either::Left(inner.call(request));
        };
        let mut inner = inner.clone();
        Either::Right(Box::pin(async move {
            let credentials = request.headers_mut().remove(AUTHORIZATION);
            match async { reviewer.admit(bearer_token(credentials.as_ref())?, needed).await }.await {
                Ok(visibility) => {
                    request.extensions_mut().insert(visibility);
                    inner.call(request).await
                }
                Err(refusal) => Ok(refusal.into_http()),
            }
        }))
    })
}

fn permission(method: Method) -> Option<Permission> {
    match method.service() {
        _ if method.is_public() => None,
        Some(Service::Cluster) if method.is_stream() => Some(Permission::Subscribe),
        _ => Some(Permission::Ask),
    }
}

fn bearer_token(credentials: Option<&http::HeaderValue>) -> Result<&str, Status> {
    let parts = credentials.and_then(|value| value.to_str().ok()?.trim().split_once(' '));
    let token = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    token.ok_or_else(|| {
        Status::unauthenticated("this server needs a Kubernetes token, as `authorization: Bearer TOKEN`")
    })
}
