//! What stands between a connection and a service. Each layer is a function from one tower service to another.
//!
//! Every service here is always ready: an overloaded one refuses the call, rather than hold it in a queue that nothing
//! measures. So no layer calls `poll_ready`, and a stock layer that relies on it, such as tower's concurrency limit,
//! would panic here. A layer's future does nothing until it is polled, so an outer layer can refuse a call by dropping
//! the inner future.

mod access;
pub mod deadline;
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
pub use self::limits::{CallLimits, CountGuard};
use super::telemetry::Traces;

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

/// A tower service that answers gRPC calls. It cannot fail, since gRPC reports a failure in the response.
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

/// Puts every layer around the routes, the outermost first. Limits come before access, so that they bound the work of
/// checking callers too.
pub fn wrap(routes: impl Handler, limits: CallLimits, reviewer: Option<Arc<Reviewer>>, traces: Traces) -> impl Handler {
    ServiceBuilder::new()
        .layer_fn(|inner| observe::layer(inner, traces.clone()))
        .layer_fn(contain_panics)
        .layer_fn(deadline::layer)
        .layer_fn(|inner| limits::layer(inner, limits.clone()))
        .layer_fn(|inner| access::layer(inner, reviewer.clone()))
        .service(routes)
}

/// The status of a call whose handler panicked.
pub fn panicked() -> Status {
    Status::internal("the call panicked; this is a bug in Landfall")
}

/// Turns a panic into the failure of its one call. That is safe because a call changes nothing that another reads.
fn contain_panics(mut inner: impl Handler) -> impl Handler {
    service_fn(move |request| {
        let outcome = AssertUnwindSafe(inner.call(request)).catch_unwind();
        outcome.map(|outcome| outcome.unwrap_or_else(|_| Ok(panicked().into_http())))
    })
}
