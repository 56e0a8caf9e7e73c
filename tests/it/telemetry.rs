//! Tests of the server's metrics, traces and logs.

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span, span::SpanKind};
use tokio::sync::mpsc;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::proto::{ExplainRequest, Freshness, Position, ScoreRequest, SubscribeRequest, subscribe_response::Body};
use crate::support::{ADMIN, Server, Upstream, apply, ending, manifest, node, pod};

const MODEL: &str = "nvidia.com/gpu.product";

#[tokio::test]
async fn metrics_count_calls_and_verdicts_and_describe_the_cluster() {
    let cluster = [node("a").gpus(8).label(MODEL, "H100"), pod("busy").gpus(3).on("a")];
    let server = Server::configured(&cluster, &ADMIN).await;
    let _subscription = server.cluster().subscribe(SubscribeRequest::default()).await.unwrap();

    for gpus in [1, 2, 6] {
        server.score(pod("p").gpus(gpus)).await;
    }

    server.explain(pod("p").gpus(6), &[]).await;
    server.refusal("not a pod").await;

    let metrics = server.metrics().await;
    for (series, value) in [
        (r#"landfall_calls_total{method="Score",code="OK"}"#, 3),
        (r#"landfall_calls_total{method="Filter",code="INVALID_ARGUMENT"}"#, 1),
        (r#"landfall_call_duration_seconds_bucket{method="Score",le="+Inf"}"#, 3),
        (r#"landfall_verdicts_total{method="Score",verdict="fits"}"#, 2),
        (r#"landfall_verdicts_total{method="Score",verdict="does_not_fit"}"#, 1),
        (r#"landfall_verdicts_total{method="Explain",verdict="not_now"}"#, 1),
        (r#"landfall_objects{kind="Pod"}"#, 1),
        (r#"landfall_gpus{model="H100",resource="nvidia.com/gpu"}"#, 8),
        (r#"landfall_gpus_free{model="H100",resource="nvidia.com/gpu"}"#, 5),
        ("landfall_revision", 1),
        ("landfall_snapshot_age_seconds", 0),
        ("landfall_ready", 1),
        ("landfall_subscribers", 1),
        ("landfall_connections", 1),
    ] {
        assert_eq!(metrics.get(series), Some(&value.into()), "{series} in {metrics:#?}");
    }
}

#[tokio::test]
async fn labels_are_bounded_and_escaped_and_leave_with_what_they_describe() {
    let mut upstream = Upstream::start();
    let server = Server::listening(&[&["--upstream", &upstream.url], &ADMIN[..]].concat()).await;
    assert_eq!(server.metrics().await["landfall_ready"], 0.0);

    let feed = upstream.next_subscription().await;
    let odd = node("odd").gpus(2).label(MODEL, "x\"} 1\nforged 1");
    let many = (0..200).map(|number| node(&format!("n{number}")).gpus(1).label(MODEL, &format!("m{number}")));
    feed.send(1, Body::Snapshot(ending(many.chain([odd]).map(apply))));
    let server = server.ready().await;

    let free_gpus = async || {
        let mut metrics = server.metrics().await;
        metrics.retain(|series, _| series.starts_with("landfall_gpus_free"));
        metrics
    };
    let free = free_gpus().await;

    assert_eq!((free.len(), free.values().sum()), (65, 202.0));
    assert!(server.metrics().await.keys().all(|series| series.starts_with("landfall_")));

    feed.send(9, Body::Snapshot(ending([])));
    server.wait_for_metric("landfall_revision", 9.0).await;
    assert_eq!((free_gpus().await.len(), server.metrics().await["landfall_resyncs_total"]), (0, 1.0));
}

#[tokio::test]
async fn a_made_up_method_is_unimplemented_and_makes_no_series_of_its_own() {
    let server = Server::configured(&[node("a")], &ADMIN).await;
    let mut client = tonic::client::Grpc::new(server.channel.clone());

    for path in ["/landfall.v1.PlacementService/Guess", "/grpcplugin.Other/BestOptions"] {
        client.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        let refusal = client.unary(Request::new(()), path.parse().unwrap(), codec).await.unwrap_err();
        assert_eq!(refusal.code(), tonic::Code::Unimplemented);
    }

    assert_eq!(server.metrics().await[r#"landfall_calls_total{method="unknown",code="UNIMPLEMENTED"}"#], 2.0);
}

/// An OTLP collector that passes the spans it receives to the test.
struct Receiver(mpsc::UnboundedSender<ResourceSpans>);

#[tonic::async_trait]
impl TraceService for Receiver {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        assert_eq!(request.metadata().get("tenant").unwrap(), "ml");
        for spans in request.into_inner().resource_spans {
            self.0.send(spans).unwrap();
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

/// Runs a demo server with these variables, and returns it with the receiving end of its spans.
#[cfg(unix)]
async fn traced_server(variables: &[(&str, &str)]) -> (Server, mpsc::UnboundedReceiver<ResourceSpans>) {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (sender, received) = mpsc::unbounded_channel();
    let endpoint = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(
        tonic::transport::Server::builder().serve_with_incoming(TraceServiceServer::new(Receiver(sender)), incoming),
    );
    let common = [("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.as_str()), ("OTEL_EXPORTER_OTLP_HEADERS", "tenant=ml")];
    let server = Server::listening_with(&[&common, variables].concat(), &["--demo"]).await.ready().await;
    (server, received)
}

/// Runs a server with these variables, calls Score once with each `traceparent` header in `traces`, and returns the
/// spans that the server has sent by the time it has shut down.
#[cfg(unix)]
async fn spans_sent(variables: &[(&str, &str)], traces: &[&str]) -> Vec<ResourceSpans> {
    let (server, mut received) = traced_server(variables).await;
    for parent in traces {
        let mut request = Request::new(ScoreRequest { workload: manifest(pod("p")), ..Default::default() });
        request.metadata_mut().insert("traceparent", parent.parse().unwrap());
        server.placement().score(request).await.unwrap();
    }

    assert_eq!(server.terminate().await, Some(0));
    std::iter::from_fn(|| received.try_recv().ok()).collect()
}

fn attribute<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a str> {
    let attribute = attributes.iter().find(|attribute| attribute.key == key)?;
    match attribute.value.as_ref()?.value.as_ref()? {
        Value::StringValue(text) => Some(text),
        _ => None,
    }
}

const SAMPLED: &str = "00-01010101010101010101010101010101-0202020202020202-01";
const NOT_SAMPLED: &str = "00-03030303030303030303030303030303-0404040404040404-00";

#[cfg(unix)]
#[tokio::test]
async fn a_span_continues_the_callers_trace_and_is_sent_before_exit() {
    let sent = spans_sent(&[("OTEL_RESOURCE_ATTRIBUTES", "team=gpu")], &[SAMPLED, NOT_SAMPLED]).await;
    let [ResourceSpans { resource: Some(resource), scope_spans, .. }] = &sent[..] else { panic!("{sent:?}") };
    assert_eq!(
        ["service.name", "team"].map(|key| attribute(&resource.attributes, key)),
        [Some("landfall"), Some("gpu")]
    );

    let [span] = &scope_spans[0].spans[..] else { panic!("{sent:?}") };
    assert_eq!((&span.trace_id[..], &span.parent_span_id[..]), (&[1; 16][..], &[2; 8][..]));
    assert_eq!((&*span.name, span.kind()), ("landfall.v1.PlacementService/Score", SpanKind::Server));
    assert_eq!(attribute(&span.attributes, "rpc.response.status_code"), Some("OK"));
}

#[cfg(unix)]
#[tokio::test]
async fn the_standard_variables_name_the_service_and_turn_tracing_off() {
    let sent = spans_sent(&[("OTEL_SERVICE_NAME", "placement")], &["not a traceparent"]).await;
    assert_eq!(attribute(&sent[0].resource.as_ref().unwrap().attributes, "service.name"), Some("placement"));
    for off in [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none"), ("OTEL_TRACES_SAMPLER", "always_off")]
    {
        assert_eq!(spans_sent(&[off], &[SAMPLED]).await, [], "{off:?}");
    }
}

#[tokio::test]
async fn a_json_log_has_one_object_on_each_line() {
    let variables = [("LANDFALL_LOG_FORMAT", "json"), ("RUST_LOG", "landfall=debug")];
    let server = Server::listening_with(&variables, &["--demo"]).await.ready().await;
    server.refusal("not a pod").await;
    let log = server.log_with("INVALID_ARGUMENT").await;
    let entries: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((&entries[0]["level"], &entries[0]["address"]), (&"INFO".into(), &server.address.clone().into()));
    assert!(entries.iter().any(|entry| entry["method"] == "Filter" && entry["code"] == "INVALID_ARGUMENT"));
}

#[cfg(unix)]
#[tokio::test]
async fn a_span_describes_its_answer_or_its_error_and_the_log_names_its_trace() {
    let (server, mut received) =
        traced_server(&[("LANDFALL_LOG_FORMAT", "json"), ("RUST_LOG", "landfall=debug")]).await;
    let mut request = Request::new(ExplainRequest { workload: manifest(pod("p").gpus(99)), ..Default::default() });
    request.metadata_mut().insert("traceparent", SAMPLED.parse().unwrap());
    server.placement().explain(request).await.unwrap();

    let freshness = Some(Freshness { at_least: Some(Position { epoch: 0, revision: 99 }), refuse_stale: false });
    let too_early = ScoreRequest { workload: manifest(pod("p")), freshness, ..Default::default() };
    server.placement().score(too_early).await.unwrap_err();
    server.refusal("not a pod").await;

    let log = server.log_with("INVALID_ARGUMENT").await;
    let entry = log.lines().find(|line| line.contains(r#""method":"Explain""#)).unwrap();
    let entry: serde_json::Value = serde_json::from_str(entry).unwrap();
    assert_eq!(entry["span"]["trace_id"], "01".repeat(16));

    assert_eq!(server.terminate().await, Some(0));
    let batches = std::iter::from_fn(|| received.try_recv().ok());
    let spans: Vec<Span> = batches.flat_map(|batch| batch.scope_spans).flat_map(|scope| scope.spans).collect();
    let named = |name: &str| spans.iter().find(|span| span.name.ends_with(name)).unwrap();

    let explain = named("/Explain");
    assert_eq!(attribute(&explain.attributes, "landfall.verdict"), Some("never"));
    let revision = explain.attributes.iter().find(|attribute| attribute.key == "landfall.revision").unwrap();
    assert_eq!(revision.value.as_ref().unwrap().value, Some(Value::IntValue(1)));
    let children = spans.iter().filter(|span| span.parent_span_id == explain.span_id);
    assert_eq!(children.map(|span| &*span.name).collect::<Vec<_>>(), ["queue", "work"]);

    assert_eq!(attribute(&named("/Score").attributes, "error.type"), Some("UNAVAILABLE"));
    for no_fault_of_the_server in [explain, named("/Filter")] {
        assert_eq!(attribute(&no_fault_of_the_server.attributes, "error.type"), None);
    }
}

#[tokio::test]
async fn warnings_are_counted_by_type() {
    let server = Server::configured(&[node("a")], &ADMIN).await;
    let elsewhere = pod("p").spec(serde_json::json!({"schedulerName": "volcano"}));
    server.filter(&elsewhere).await;
    server.place(&elsewhere).await;
    server.filter(pod("p")).await;
    assert_eq!(server.metrics().await[r#"landfall_warnings_total{type="other_scheduler"}"#], 2.0);
}
