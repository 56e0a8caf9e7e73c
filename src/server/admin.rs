//! The admin port: plain HTTP for the kubelet's probes and for Prometheus.

mod readiness;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::net::TcpListener;

pub use self::readiness::Readiness;
use super::layers::CallLimits;
use super::rpc::services::Services;
use super::telemetry::Gauges;
use super::transport::Transport;
use super::workers::Workers;
use crate::engine::Engine;

/// How often recorded durations are folded into their histograms. Until then they take memory.
const UPKEEP_EVERY: Duration = Duration::from_secs(1);

/// The parts of a replica that its probes and metrics report on.
pub struct Admin {
    pub counters: PrometheusHandle,
    pub readiness: Readiness,
    pub engine: Arc<Engine>,
    pub services: Arc<Services>,
    pub transport: Transport,
    pub limits: CallLimits,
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
        let routes = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .with_state(Arc::new(self));

        tokio::select! {
            outcome = axum::serve(listener, routes) => outcome,
            never = upkeep => never,
        }
    }

    fn render_metrics(&self) -> String {
        let gauges = Gauges {
            is_ready: self.readiness.is_ready(),
            connections: self.transport.connections(),
            calls_in_flight: self.limits.calls_in_flight(),
            subscribers: self.services.subscribers.count(),
            watches: self.services.watches.count(),
            resyncs: self.engine.reader.resyncs(),
            status: self.engine.status().ok(),
        };
        self.counters.render() + &gauges.render()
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
