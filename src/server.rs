//! The gRPC services and the admin endpoints, and the life of the process that serves them.
//!
//! A call goes through `transport`, `layers`, `routes` and `services` to the [`Engine`].

mod admin;
mod layers;
pub mod rpc;
mod telemetry;
mod transport;

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::OptionFuture;
use landfall_core::model::Settings;
use tokio::net::TcpListener;

use self::admin::{Admin, Readiness};
use self::layers::Limits;
use self::rpc::services::Services;
use self::rpc::{expander, routes};
use self::transport::{Threads, Transport};
pub use self::{
    layers::Reviewer,
    rpc::watches::{Verdicts, Watches},
    rpc::workers::Workers,
    telemetry::Traces,
    transport::{Certificates, TlsFiles},
};
use crate::engine::Engine;
use crate::source::Source;
use crate::store::Writer;

pub struct Options {
    pub listen: SocketAddr,
    pub certificates: Option<Arc<Certificates>>,
    pub reviewer: Option<Arc<Reviewer>>,
    pub admin_listen: Option<SocketAddr>,
    pub expander: Option<(SocketAddr, Arc<Certificates>)>,
    pub traces: Traces,
    pub threads: NonZero<usize>,
    pub max_calls: NonZero<usize>,
    pub max_staleness: Duration,
    pub max_connection_age: Duration,
    pub drain_delay: Duration,
    pub drain_timeout: Duration,
}

impl Options {
    /// A server for this process alone, on a free port of loopback.
    pub fn private() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            certificates: None,
            reviewer: None,
            admin_listen: None,
            expander: None,
            traces: Traces::default(),
            threads: NonZero::<usize>::MIN,
            max_calls: NonZero::<usize>::MAX,
            max_staleness: Duration::MAX,
            max_connection_age: Duration::MAX,
            drain_delay: Duration::ZERO,
            drain_timeout: Duration::ZERO,
        }
    }
}

/// A replica that has its ports and is ready to run.
pub struct Server {
    listener: TcpListener,
    admin_listener: Option<TcpListener>,
    expander_listener: Option<TcpListener>,
    options: Options,
}

async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

impl Server {
    pub async fn bind(options: Options) -> anyhow::Result<Self> {
        let expander_listen = options.expander.as_ref().map(|(address, _)| *address);
        Ok(Self {
            listener: bind(options.listen).await?,
            admin_listener: OptionFuture::from(options.admin_listen.map(bind)).await.transpose()?,
            expander_listener: OptionFuture::from(expander_listen.map(bind)).await.transpose()?,
            options,
        })
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until `stop` resolves and the calls have drained, or until the source fails for good.
    pub async fn run(self, source: Source, settings: Settings, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        tracing::info!(address = %self.address()?, source = source.to_string(), "listening");
        let Self { listener, admin_listener, expander_listener, options } = self;
        let (writer, (readiness, health)) = (Writer::default(), Readiness::unready().await);
        let engine = Arc::new(Engine::new(writer.reader().clone(), settings, source.to_string()));
        let services = Arc::new(Services::new(engine.clone(), options.threads));
        let transport = Transport::new(Threads::start(options.threads)?, options.max_connection_age);
        let limits = Limits::new(options.max_calls.get());
        let admin = admin_listener.map(|listener| {
            let admin = Admin {
                counters: telemetry::start_counting()?,
                readiness: readiness.clone(),
                engine: engine.clone(),
                services: services.clone(),
                transport: transport.clone(),
                limits: limits.clone(),
                scrapers: Workers::new(NonZero::<usize>::MIN),
            };
            anyhow::Ok(admin.serve(listener))
        });
        let admin = OptionFuture::from(admin.transpose()?);

        let traces = options.traces;
        let handler = layers::around(routes::main(services, health)?, limits, options.reviewer, traces.clone());
        transport.serve(listener, options.certificates, handler);
        if let Some((listener, (_, certificates))) = expander_listener.zip(options.expander) {
            tracing::info!(address = %listener.local_addr()?, "serving the expander");
            let limits = Limits::new(expander::MAX_CALLS);
            let handler = layers::around(routes::expander(engine.clone()), limits, None, traces.clone());
            transport.serve(listener, Some(certificates), handler);
        }

        let life = async {
            tokio::select! {
                () = stop => tracing::info!("shutting down"),
                () = readiness.track(&engine.reader, options.max_staleness) => {}
            }
            readiness.set(false).await;
            // Services and proxies take a moment to notice, and go on sending calls until they do.
            tokio::time::sleep(options.drain_delay).await;
            if tokio::time::timeout(options.drain_timeout, transport.close()).await.is_err() {
                tracing::warn!(connections = transport.connections(), "cutting off what has not drained in time");
            }
        };
        // The source and the probes last through the drain, so that the last answers are as fresh as any.
        let outcome = tokio::select! {
            () = life => Ok(()),
            error = source.spawn(writer)? => Err(error),
            Some(outcome) = admin => outcome.context("the admin listener failed"),
        };
        traces.flush().await;
        outcome
    }
}
