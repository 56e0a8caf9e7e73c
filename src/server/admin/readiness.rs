//! Whether the replica should get calls, as gRPC health and `/readyz` both report it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::proto::{cluster_service_server as cluster, placement_service_server as placement};
use crate::store::Reader;

const CHECK_EVERY: Duration = Duration::from_millis(250);

/// One flag behind both kinds of probe. Clones share it.
#[derive(Clone)]
pub struct Readiness {
    health: HealthReporter,
    is_ready: Arc<AtomicBool>,
}

impl Readiness {
    /// Starts unready, and also returns the gRPC health service that reports the flag.
    pub async fn unready() -> (Self, HealthServer<impl Health>) {
        let (health, service) = tonic_health::server::health_reporter();
        let readiness = Self { health, is_ready: Arc::default() };
        readiness.set(false).await;
        (readiness, service)
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Relaxed)
    }

    pub async fn set(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Relaxed);
        let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", placement::SERVICE_NAME, cluster::SERVICE_NAME] {
            self.health.set_service_status(service, status).await;
        }
    }

    /// Keeps the replica ready while it has a whole snapshot that is not too old. The future never resolves.
    pub async fn track(&self, reader: &Reader, max_staleness: Duration) {
        reader.wait_for(|_| true).await;
        loop {
            let ready = reader.age() <= max_staleness;
            if ready != self.is_ready() {
                tracing::info!(ready, age = ?reader.age(), "readiness changed");
                self.set(ready).await;
            }
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }
}
