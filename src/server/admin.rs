//! Plain HTTP, for probes that do not speak gRPC.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;

/// Resolves only on failure.
pub async fn serve(listener: Option<TcpListener>, is_ready: watch::Receiver<bool>) -> std::io::Result<()> {
    let Some(listener) = listener else { return std::future::pending().await };
    tracing::info!(address = %listener.local_addr()?, "serving probes");
    let readiness = async move || match *is_ready.borrow() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "no snapshot yet, or one older than --max-staleness\n"),
    };
    axum::serve(listener, Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness))).await
}
