//! The admin port: plain HTTP for the kubelet's probes and for Prometheus.

mod readiness;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use landfall_core::budget::Budget;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub use self::readiness::Readiness;
use super::layers::CallLimits;
use super::rpc::services::Services;
use super::telemetry::Gauges;
use super::transport::{self, Transport};
use super::workers::Workers;
use crate::engine::Engine;
use crate::proto::GpusRequest;

/// How often recorded durations are folded into their histograms. Until then they take memory.
const UPKEEP_EVERY: Duration = Duration::from_secs(1);
/// Past this many connections, the oldest is closed. So no number of idle ones can keep a probe out.
const MAX_CONNECTIONS: usize = 256;
/// How long a connection may last. It serves one request, so this ends only a peer that does not read its answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);

/// The parts of a replica that its probes and metrics report on.
pub struct Admin {
    pub counters: PrometheusHandle,
    pub readiness: Readiness,
    pub engine: Arc<Engine>,
    pub services: Arc<Services>,
    pub transport: Transport,
    pub limits: CallLimits,
    pub expander_workers: Workers,
    /// A scrape counts the GPUs of every node, which is too long for an async thread.
    pub scrape_workers: Workers,
}

impl Admin {
    /// Serves the port. The future resolves only on failure.
    pub async fn serve(self, listener: TcpListener) -> std::io::Result<()> {
        tracing::info!(address = %listener.local_addr()?, "serving probes");
        let counters = self.counters.clone();
        let upkeep = async {
            loop {
                tokio::time::sleep(UPKEEP_EVERY).await;
                counters.run_upkeep();
            }
        };
        let header_timeout = self.transport.handshake_timeout();
        let routes = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .with_state(Arc::new(self));

        tokio::select! {
            never = accept_connections(listener, routes, header_timeout) => match never {},
            never = upkeep => never,
        }
    }

    fn render_metrics(&self) -> String {
        let mut workers = self.services.worker_loads().to_vec();
        workers.push(("expander", self.expander_workers.load()));
        let gauges = Gauges {
            is_ready: self.readiness.is_ready(),
            connections: self.transport.connections(),
            open_calls: self.limits.calls_in_flight(),
            workers,
            subscribers: self.services.subscribers.count(),
            watches: self.services.watches.count(),
            resyncs: self.engine.reader.resyncs(),
            status: self.engine.status().ok(),
            gpu_models: self
                .engine
                .gpus(GpusRequest::default(), &Budget::default())
                .map(|gpus| gpus.models)
                .unwrap_or_default(),
        };
        self.counters.render() + &gauges.render()
    }
}

/// `axum::serve` would do this but for the timeouts.
async fn accept_connections(listener: TcpListener, routes: Router, header_timeout: Duration) -> Infallible {
    let mut settings = http1::Builder::new();
    settings.timer(TokioTimer::new()).header_read_timeout(header_timeout).keep_alive(false);

    let mut connections = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let (socket, _) = transport::accept(&listener).await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front();
        }

        let connection = settings.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes.clone()));
        let task = tokio::spawn(tokio::time::timeout(CONNECTION_TIMEOUT, connection));
        connections.push_back(AbortOnDropHandle::new(task));
    }
}

async fn ready(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    if admin.readiness.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "no snapshot yet, one older than --max-staleness, or shutting down\n")
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Result<impl IntoResponse, StatusCode> {
    let workers = admin.scrape_workers.clone();
    let rendered = workers.run(move |_| Ok(admin.render_metrics())).await;
    let text = rendered.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
