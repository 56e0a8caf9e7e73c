//! The gRPC services and the admin endpoints, and the life of the process that serves them.

mod admin;
mod engine;
mod expander;
mod jobs;
mod long_work;
mod requests;
mod responses;
mod scale_up;
mod services;
mod subscription;
#[cfg(test)]
mod tests;
mod watches;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::transport::{Identity, server::TcpIncoming};
use tonic_health::{ServingStatus, server::HealthReporter};

use self::services::Services;
pub use self::{
    engine::Engine,
    long_work::LongWork,
    watches::{Verdicts, Watches},
};
use crate::index::{Reader, Writer};
use crate::model::Settings;
use crate::proto::{self, cluster_service_server as cluster, placement_service_server as placement};
use crate::source::Source;

/// How long calls in flight get to finish at shutdown.
const DRAIN_LIMIT: Duration = Duration::from_secs(10);
const READINESS_CHECK_EVERY: Duration = Duration::from_millis(250);

pub struct Options {
    pub listen: SocketAddr,
    pub admin_listen: Option<SocketAddr>,
    pub max_staleness: Duration,
    pub expander: Option<(SocketAddr, Identity)>,
}

/// A replica that has its ports and is ready to run.
pub struct Server {
    listener: TcpListener,
    admin_listener: Option<TcpListener>,
    expander: Option<(TcpListener, Identity)>,
    max_staleness: Duration,
}

async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

impl Server {
    pub async fn bind(options: Options) -> anyhow::Result<Self> {
        let admin_listener = match options.admin_listen {
            Some(address) => Some(bind(address).await?),
            None => None,
        };
        let expander = match options.expander {
            Some((address, identity)) => Some((bind(address).await?, identity)),
            None => None,
        };
        Ok(Self {
            listener: bind(options.listen).await?,
            admin_listener,
            expander,
            max_staleness: options.max_staleness,
        })
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `stop` resolves or the source fails for good.
    pub async fn run(self, source: Source, settings: Settings, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let (writer, (stopping, is_stopping), is_ready) =
            (Writer::default(), watch::channel(false), watch::Sender::new(false));
        let reader = writer.reader().clone();
        tracing::info!(address = %self.address()?, source = source.to_string(), "listening");
        let engine = Arc::new(Engine::new(reader.clone(), settings, source.to_string()));
        let services = Services::new(engine.clone(), is_stopping.clone());
        let (health, health_service) = tonic_health::server::health_reporter();
        report(&health, &is_ready, false).await;
        let reflection = || {
            let builder =
                tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(proto::DESCRIPTORS);
            builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let router = tonic::transport::Server::builder()
            .add_service(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .add_service(placement::PlacementServiceServer::new(services.clone()))
            .add_service(cluster::ClusterServiceServer::new(services));
        let incoming =
            TcpIncoming::from(self.listener).with_nodelay(Some(true)).with_keepalive(Some(Duration::from_secs(60)));
        let mut serving =
            tokio::spawn(router.serve_with_incoming_shutdown(incoming, subscription::stopped(is_stopping)));
        tokio::select! {
            () = stop => {}
            () = track_readiness(&reader, self.max_staleness, &health, &is_ready) => {}
            error = source.spawn(writer)? => return Err(error),
            outcome = admin::serve(self.admin_listener, is_ready.subscribe()) => return outcome.context("the admin listener failed"),
            outcome = expander::serve(self.expander, engine) => return outcome.context("the expander failed; are its certificate and key PEM files that belong together?"),
            outcome = &mut serving => return outcome?.context("the gRPC listener failed"),
        }
        report(&health, &is_ready, false).await;
        stopping.send_replace(true);
        // A peer that never finishes its handshake would hold the drain open for ever.
        tokio::time::timeout(DRAIN_LIMIT, serving).await.unwrap_or(Ok(Ok(())))?.context("the gRPC listener failed")
    }
}

async fn report(health: &HealthReporter, is_ready: &watch::Sender<bool>, ready: bool) {
    is_ready.send_replace(ready);
    for service in ["", placement::SERVICE_NAME, cluster::SERVICE_NAME] {
        health
            .set_service_status(service, if ready { ServingStatus::Serving } else { ServingStatus::NotServing })
            .await;
    }
}

/// Ready means that a whole snapshot is in, and that it is not too old.
async fn track_readiness(
    reader: &Reader,
    max_staleness: Duration,
    health: &HealthReporter,
    is_ready: &watch::Sender<bool>,
) {
    reader.wait_for(|_| true).await;
    loop {
        let ready = reader.age() <= max_staleness;
        if ready != *is_ready.borrow() {
            tracing::info!(ready, age = ?reader.age(), "readiness changed");
            report(health, is_ready, ready).await;
        }
        tokio::time::sleep(READINESS_CHECK_EVERY).await;
    }
}
