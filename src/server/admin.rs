//! Plain HTTP, for probes and for Prometheus.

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
use super::layers::Limits;
use super::rpc::services::Services;
use super::rpc::workers::Workers;
use super::telemetry::Gauges;
use super::transport::Transport;
use crate::engine::Engine;

const UPKEEP_EVERY: Duration = Duration::from_secs(1);

pub struct Admin {
    pub counters: PrometheusHandle,
    pub readiness: Readiness,
    pub engine: Arc<Engine>,
    pub services: Arc<Services>,
    pub transport: Transport,
    pub limits: Limits,
    pub scrapers: Workers,
}

impl Admin {
    /// Resolves only on failure.
    pub async fn serve(self, listener: TcpListener) -> std::io::Result<()> {
        tracing::info!(address = %listener.local_addr()?, "serving probes");
        let counters = self.counters.clone();
        let upkeep = async {
            loop {
                tokio::time::sleep(UPKEEP_EVERY).await;
                counters.run_upkeep();
            }
        };
        let routes =
            Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics));
        tokio::select! {
            outcome = axum::serve(listener, routes.with_state(Arc::new(self))) => outcome,
            never = upkeep => never,
        }
    }

    fn render(&self) -> String {
        let gauges = Gauges {
            is_ready: self.readiness.get(),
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
    match admin.readiness.get() {
        true => (StatusCode::OK, "ready\n"),
        false => {
            (StatusCode::SERVICE_UNAVAILABLE, "no snapshot yet, one older than --max-staleness, or shutting down\n")
        }
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Result<impl IntoResponse, StatusCode> {
    let text = admin.scrapers.clone().run(move |_| Ok(admin.render())).await;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.or(Err(StatusCode::INTERNAL_SERVER_ERROR))?))
}
