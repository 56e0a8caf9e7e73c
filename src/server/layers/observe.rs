//! Counts, times and traces each call. A stream is observed until it has opened.

use std::time::Instant;

use tonic::Code;
use tower::service_fn;

use super::{Handler, Request, Response};
use crate::server::rpc::method::Method;
use crate::server::telemetry::{self, CallSpan, Traces};

/// Reports on drop, so that a call whose caller left is counted too.
struct Call {
    method: Method,
    began: Instant,
    span: Option<CallSpan>,
    code: Code,
}

impl Call {
    /// A call that fails has its status in the headers. One that succeeds has it after the body.
    fn end(mut self, response: &Response) {
        self.code = response.headers().get("grpc-status").map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let (Self { method, code, .. }, took) = (&*self, self.began.elapsed());
        telemetry::count_call(*method, *code, took);
        tracing::debug!(
            method = method.name(),
            code = telemetry::code_name(*code),
            seconds = took.as_secs_f64(),
            "call"
        );
        if let Some(span) = self.span.take() {
            span.end(self.code);
        }
    }
}

pub fn layer(mut inner: impl Handler, traces: Traces) -> impl Handler {
    service_fn(move |request: Request| {
        let method = Method::of(&request);
        let span = traces.start(method, request.headers());
        let call = Call { method, began: Instant::now(), span, code: Code::Cancelled };
        let answer = inner.call(request);
        async move { answer.await.inspect(|response| call.end(response)) }
    })
}
