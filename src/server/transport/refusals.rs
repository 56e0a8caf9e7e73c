//! Refused TLS handshakes. Cluster Autoscaler says nothing of one, so this log may be the only sign of a wrong name or CA.

use std::io;
use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::server::telemetry;

/// Anyone who reaches a port can fail a handshake, so the log has at most one line in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Holds when a refusal was last logged.
#[derive(Default)]
pub struct RefusedHandshakes(Mutex<Option<Instant>>);

impl RefusedHandshakes {
    pub fn record(&self, peer: SocketAddr, port: u16, error: &io::Error) {
        telemetry::count_refused_handshake();
        let mut last_logged = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if last_logged.is_none_or(|time| time.elapsed() >= LOG_INTERVAL) {
            *last_logged = Some(Instant::now());
            tracing::warn!(%peer, port, %error, "a TLS handshake was refused: check the caller's CA and server name");
        }
    }
}
