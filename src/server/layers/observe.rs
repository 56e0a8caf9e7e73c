//! Counts, times and traces each call. A stream is observed until it has opened.

use std::time::Instant;

use futures::future::Either;
use tonic::Code;
use tower::service_fn;

use super::{Handler, Request, Response};
use crate::server::method::Method;
use crate::server::telemetry::{self, CallSpan, Traces};

/// A call in flight. It is reported when it is dropped, so that a call whose caller left is counted too.
struct ObservedCall {
    method: Method,
    began: Instant,
    span: Option<CallSpan>,
    /// This stays `Cancelled` unless the call gets as far as a response.
    code: Code,
}

impl ObservedCall {
    fn end(mut self, response: &Response) {
        // A call that fails has its status in the headers. One that succeeds has it after the body.
        self.code = match response.headers().get("grpc-status") {
            Some(code) => Code::from_bytes(code.as_bytes()),
            None => Code::Ok,
        };
    }
}

impl Drop for ObservedCall {
    fn drop(&mut self) {
        let duration = self.began.elapsed();
        telemetry::count_call(self.method, self.code, duration);

        tracing::debug!(
            method = self.method.name(),
            code = telemetry::code_name(self.code),
            seconds = duration.as_secs_f64(),
            "call"
        );
        if let Some(span) = &self.span {
            span.end(self.code);
        }
    }
}

pub fn layer(mut inner: impl Handler, traces: Traces) -> impl Handler {
    service_fn(move |request: Request| {
        let method = Method::of(&request);
        let span = traces.start(method, request.headers());
        let call = ObservedCall { method, began: Instant::now(), span: span.clone(), code: Code::Cancelled };

        let responding = inner.call(request);
        let observing = async move {
            let Ok(response) = responding.await;
            call.end(&response);
            Ok(response)
        };
        match span {
            None => Either::Left(observing),
            Some(span) => Either::Right(span.scope(observing)),
        }
    })
}
