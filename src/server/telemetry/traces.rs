//! A span for each call, with children for the steps that can be slow. Spans are sent over OTLP as the standard `OTEL_`
//! variables say.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Span, SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::resource::{EnvResourceDetector, Resource};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use tonic::Code;
use tracing::Instrument;

use super::code_name;
use crate::client::client_tls;
use crate::server::method::{Method, Service};

/// Where spans go. The default traces nothing, and costs nothing.
#[derive(Clone, Default)]
pub struct Traces(Option<Arc<Exporting>>);

struct Exporting {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

/// The server span of a call that is sampled. Clones share the span.
#[derive(Clone)]
pub struct CallSpan(Arc<SampledCall>);

struct SampledCall {
    /// This holds the span, as the parent of others.
    context: Context,
    tracer: SdkTracer,
}

tokio::task_local! {
    /// The span of the call that this task serves. It is unset for a call that is not sampled.
    static CURRENT: CallSpan;
}

/// Reads an environment variable. An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Reads a setting of the OTLP exporter. The variable for traces beats the one for all signals.
fn exporter_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

impl Traces {
    /// Tracing is on if an endpoint or the `otlp` exporter is named.
    pub fn from_environment() -> anyhow::Result<Self> {
        let endpoint = exporter_setting("ENDPOINT");
        let is_wanted = match variable("OTEL_TRACES_EXPORTER") {
            Some(exporters) => exporters.contains("otlp"),
            None => endpoint.is_some(),
        };
        let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        if !is_wanted || is_disabled {
            return Ok(Self::default());
        }

        // Such variables are often injected into every pod, so one that does not suit is no reason to stop.
        if let Some(protocol) = exporter_setting("PROTOCOL").filter(|protocol| protocol != "grpc") {
            tracing::warn!(protocol, "traces are off: set OTEL_EXPORTER_OTLP_PROTOCOL=grpc, and a gRPC endpoint");
            return Ok(Self::default());
        }

        let mut exporter = SpanExporter::builder().with_tonic();
        if endpoint.is_some_and(|url| url.starts_with("https://")) {
            let authority = exporter_setting("CERTIFICATE").map(PathBuf::from);
            let cert = exporter_setting("CLIENT_CERTIFICATE").map(PathBuf::from);
            let key = exporter_setting("CLIENT_KEY").map(PathBuf::from);
            exporter = exporter.with_tls_config(client_tls(authority.as_deref(), cert.zip(key).as_ref())?);
        }
        let exporter = exporter.build().context("cannot export traces as the OTEL_ variables say")?;

        let provider = SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(exporter).build();
        let tracer = provider.tracer("landfall");
        Ok(Self(Some(Arc::new(Exporting { provider, tracer }))))
    }

    /// Starts a call's span, continuing the caller's trace. A health check gets none, since probes would only be noise,
    /// and nor does a call that the sampler passes over.
    pub fn start(&self, method: Method, headers: &http::HeaderMap) -> Option<CallSpan> {
        let tracer = &self.0.as_ref()?.tracer;
        if method.service() == Some(Service::Health) {
            return None;
        }

        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &Headers(headers));
        let attributes = [KeyValue::new("rpc.system.name", "grpc"), KeyValue::new("rpc.method", method.full_name())];
        let span = tracer.span_builder(method.full_name()).with_kind(SpanKind::Server).with_attributes(attributes);
        let span = span.start_with_context(tracer, &parent);
        if !span.is_recording() {
            return None;
        }
        Some(CallSpan(Arc::new(SampledCall { context: parent.with_span(span), tracer: tracer.clone() })))
    }

    /// Sends the spans that are still queued.
    pub async fn flush(self) {
        let Some(exporting) = self.0 else { return };
        let shutdown = tokio::task::spawn_blocking(move || exporting.provider.shutdown());
        if let Ok(Err(error)) = shutdown.await {
            tracing::warn!(%error, "the last spans were not sent");
        }
    }
}

/// Describes this process to the collector. Later attributes win, so the variables override the defaults.
fn resource() -> Resource {
    Resource::builder()
        .with_service_name("landfall")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

impl CallSpan {
    /// Runs a call with this as its current span, and with the trace's ID on every line that it logs.
    pub fn scope<F: Future>(self, call: F) -> impl Future<Output = F::Output> {
        let trace_id = self.0.context.span().span_context().trace_id();
        // At this level, the ID is there whatever level is logged.
        let log_span = tracing::error_span!("trace", %trace_id);
        CURRENT.scope(self, call.instrument(log_span))
    }

    /// Starts a child of the current call's span, if it has one. The child ends when it is dropped.
    pub fn start_child(name: &'static str) -> Option<Box<impl Span + Send + use<>>> {
        CURRENT.try_with(|call| Box::new(call.0.tracer.start_with_context(name, &call.0.context))).ok()
    }

    /// Adds attributes to the current call's span. They are not made if it has none.
    pub fn annotate(attributes: impl FnOnce() -> Vec<KeyValue>) {
        let _ = CURRENT.try_with(|call| call.0.context.span().set_attributes(attributes()));
    }

    pub fn end(&self, code: Code) {
        let span = self.0.context.span();
        span.set_attribute(KeyValue::new("rpc.response.status_code", code_name(code)));
        if is_server_error(code) {
            span.set_attribute(KeyValue::new("error.type", code_name(code)));
            span.set_status(Status::error(code_name(code)));
        }
        span.end();
    }
}

/// These are the codes that OpenTelemetry's conventions count as a server's errors. A refusal of what the caller asked
/// is not one.
fn is_server_error(code: Code) -> bool {
    matches!(
        code,
        Code::Unknown
            | Code::DeadlineExceeded
            | Code::Unimplemented
            | Code::Internal
            | Code::Unavailable
            | Code::DataLoss
    )
}

/// Lets the propagator read `traceparent` from a request.
struct Headers<'a>(&'a http::HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(http::HeaderName::as_str).collect()
    }
}
