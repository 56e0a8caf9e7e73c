//! A span for each call, sent over OTLP as the standard `OTEL_` variables say.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{Span, SpanKind, Status, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::resource::{EnvResourceDetector, Resource};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use tonic::Code;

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

/// The server span of one call. It is boxed to keep the future of an untraced call small.
pub struct CallSpan(Box<opentelemetry_sdk::trace::Span>);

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

    /// Starts a call's span, continuing the caller's trace. A health check gets none, since probes would only be noise.
    pub fn start(&self, method: Method, headers: &http::HeaderMap) -> Option<CallSpan> {
        let tracer = &self.0.as_ref()?.tracer;
        if method.service() == Some(Service::Health) {
            return None;
        }

        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &Headers(headers));
        let attributes = [KeyValue::new("rpc.system.name", "grpc"), KeyValue::new("rpc.method", method.full_name())];
        let span = tracer.span_builder(method.full_name()).with_kind(SpanKind::Server).with_attributes(attributes);
        Some(CallSpan(Box::new(span.start_with_context(tracer, &parent))))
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
    pub fn end(mut self, code: Code) {
        self.0.set_attribute(KeyValue::new("rpc.response.status_code", code_name(code)));
        // A refusal of what the caller asked is no error of the server's.
        if matches!(
            code,
            Code::Unknown | Code::DeadlineExceeded | Code::Unimplemented | Code::Internal | Code::Unavailable
        ) {
            self.0.set_status(Status::error(code_name(code)));
        }
        self.0.end();
    }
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
