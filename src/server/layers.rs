//! What stands between a connection and a service. Each layer is a function from one tower service to another.
//!
//! Every service here is always ready: a call is refused, never made to wait its turn unseen. So a layer need not poll
//! the service within, and its future does nothing until it is polled.

mod access;
mod deadline;
mod limits;
mod observe;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use tonic::Status;
use tonic::body::Body;
use tower::{ServiceBuilder, service_fn};

pub use self::access::Reviewer;
pub use self::limits::{CountGuard, Limits};
use super::telemetry::Traces;

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

pub trait Handler:
    tower::Service<Request, Response = Response, Error = Infallible, Future: Send + 'static> + Clone + Send + 'static
{
}

impl<S> Handler for S where
    S: tower::Service<Request, Response = Response, Error = Infallible, Future: Send + 'static>
        + Clone
        + Send
        + 'static
{
}

/// Outermost first. Limits come before access, so that they bound the work of checking callers too.
pub fn around(routes: impl Handler, limits: Limits, reviewer: Option<Arc<Reviewer>>, traces: Traces) -> impl Handler {
    ServiceBuilder::new()
        .layer_fn(|inner| observe::layer(inner, traces.clone()))
        .layer_fn(contain_panics)
        .layer_fn(deadline::layer)
        .layer_fn(|inner| limits::layer(inner, limits.clone()))
        .layer_fn(|inner| access::layer(inner, reviewer.clone()))
        .service(routes)
}

pub fn panicked() -> Status {
    Status::internal("the call panicked; this is a bug in Landfall")
}

/// A call changes nothing that another reads, so one that stops half way leaves nothing broken.
fn contain_panics(mut inner: impl Handler) -> impl Handler {
    service_fn(move |request| {
        let outcome = AssertUnwindSafe(inner.call(request)).catch_unwind();
        outcome.map(|outcome| outcome.unwrap_or_else(|_| Ok(panicked().into_http())))
    })
}
