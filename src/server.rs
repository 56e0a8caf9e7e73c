//! A replica: its gRPC and admin ports, and its life from binding them to draining them.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `transport` | Accepts connections, secures them, and drains them |
//! | `layers` | Observes each call, and checks its deadline, the limits and the caller |
//! | `rpc` | Takes each method to its handler in the [`Engine`], and keeps streams going |
//! | `web` | Serves the same methods as JSON over HTTP, and the web page |
//! | `workers` | Runs the work that is too long for a connection's thread |
//! | `method`, `callers` | Say which method a call is of, and whose it is, for all of the above |
//! | `admin`, `telemetry` | Serve probes and metrics, and export traces |

mod admin;
mod callers;
mod layers;
mod method;
pub mod rpc;
mod telemetry;
mod transport;
mod web;
mod workers;

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::OptionFuture;
use landfall_core::model::Settings;
use tokio::net::TcpListener;

use self::admin::{Admin, Readiness};
use self::layers::CallLimits;
pub use self::layers::Reviewer;
use self::rpc::services::Services;
pub use self::rpc::watches::{WatchStream, Watched, Watches};
use self::rpc::{expander, routes};
pub use self::telemetry::Traces;
pub use self::transport::{Certificates, TlsFiles};
use self::transport::{Protocol, ServingThreads, Transport};
pub use self::workers::Workers;
use crate::engine::Engine;
use crate::source::Source;
use crate::store::Writer;

/// How a replica serves. The flags of `landfall serve` describe the fields of the same names.
pub struct ServerOptions {
    pub listen: SocketAddr,
    /// Without these, the gRPC port is plaintext.
    pub certificates: Option<Arc<Certificates>>,
    /// Checks callers with TokenReviews and SubjectAccessReviews. Without this, they need no token.
    pub reviewer: Option<Arc<Reviewer>>,
    pub admin_listen: Option<SocketAddr>,
    pub http_listen: Option<SocketAddr>,
    pub expander: Option<ExpanderOptions>,
    pub traces: Traces,
    pub threads: NonZero<usize>,
    pub max_calls: NonZero<usize>,
    pub max_staleness: Duration,
    pub max_connection_age: Duration,
    pub idle_timeout: Duration,
    pub drain_delay: Duration,
    pub drain_timeout: Duration,
}

/// Where Cluster Autoscaler's expander is served. The autoscaler insists on TLS.
pub struct ExpanderOptions {
    pub listen: SocketAddr,
    pub certificates: Arc<Certificates>,
    pub is_shadow: bool,
}

impl ServerOptions {
    /// The options of a server for this process alone, on a free port of loopback.
    pub fn private() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            certificates: None,
            reviewer: None,
            admin_listen: None,
            http_listen: None,
            expander: None,
            traces: Traces::default(),
            threads: NonZero::<usize>::MIN,
            max_calls: NonZero::<usize>::MAX,
            max_staleness: Duration::MAX,
            max_connection_age: Duration::MAX,
            idle_timeout: Duration::MAX,
            drain_delay: Duration::ZERO,
            drain_timeout: Duration::ZERO,
        }
    }
}

/// A replica that has bound its ports and is ready to run.
pub struct Server {
    listener: TcpListener,
    admin_listener: Option<TcpListener>,
    http_listener: Option<TcpListener>,
    expander_listener: Option<TcpListener>,
    options: ServerOptions,
}

impl Server {
    pub async fn bind(options: ServerOptions) -> anyhow::Result<Self> {
        let listener = bind(options.listen).await?;
        let admin_listener = bind_if_set(options.admin_listen).await?;
        let http_listener = bind_if_set(options.http_listen).await?;
        let expander_listener = bind_if_set(options.expander.as_ref().map(|expander| expander.listen)).await?;
        Ok(Self { listener, admin_listener, http_listener, expander_listener, options })
    }

    /// The address of the gRPC port.
    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_listener.as_ref()?.local_addr().ok()
    }

    /// Serves until `stop` resolves and the calls have drained, or until the source of cluster state fails for good.
    pub async fn run(self, source: Source, settings: Settings, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        tracing::info!(address = %self.address()?, source = source.to_string(), "listening");
        let Self { listener, admin_listener, http_listener, expander_listener, options } = self;

        let writer = Writer::default();
        let engine = Arc::new(Engine::new(writer.reader().clone(), settings, source.to_string()));
        let (readiness, health_service) = Readiness::unready().await;
        let limits = CallLimits::new(options.max_calls.get(), routes::MAX_REQUEST_BYTES);
        let services = Arc::new(Services::new(engine.clone(), options.threads, limits.clone()));
        let threads = ServingThreads::start(options.threads)?;
        let transport = Transport::new(threads, options.max_connection_age, options.idle_timeout);
        let expander_workers = Workers::new(NonZero::<usize>::MIN);
        let traces = options.traces;

        let mut serving_admin = None;
        if let Some(listener) = admin_listener {
            let admin = Admin {
                counters: telemetry::start_counting()?,
                readiness: readiness.clone(),
                engine: engine.clone(),
                services: services.clone(),
                transport: transport.clone(),
                limits: limits.clone(),
                expander_workers: expander_workers.clone(),
                scrape_workers: Workers::new(NonZero::<usize>::MIN),
            };
            serving_admin = Some(admin.serve(listener));
        }

        let main_routes = routes::main(services, health_service)?;
        if let Some(listener) = http_listener {
            let address = listener.local_addr()?;
            tracing::info!(%address, "serving HTTP");
            let as_json = web::json::layer(main_routes.clone());
            let calls = layers::wrap(as_json, limits.clone(), options.reviewer.clone(), traces.clone());
            let handler = web::front(calls, address.ip().to_canonical().is_loopback());
            transport.serve(listener, Protocol::Http1Or2, options.certificates.clone(), handler);
        }
        let handler = layers::wrap(main_routes, limits, options.reviewer, traces.clone());
        transport.serve(listener, Protocol::Http2, options.certificates, handler);

        if let Some((listener, expander_options)) = expander_listener.zip(options.expander) {
            tracing::info!(address = %listener.local_addr()?, "serving the expander");
            let limits = CallLimits::new(expander::MAX_CALLS, expander::MAX_REQUEST_BYTES);
            let routes = routes::expander(engine.clone(), expander_workers, expander_options.is_shadow);
            let handler = layers::wrap(routes, limits, None, traces.clone());
            transport.serve(listener, Protocol::Http2, Some(expander_options.certificates), handler);
        }

        let serve_then_drain = async {
            tokio::select! {
                () = stop => tracing::info!("shutting down"),
                // This never returns: a stale replica goes unready, and keeps running.
                () = readiness.track(&engine.reader, options.max_staleness) => {}
            }
            readiness.set(false).await;

            // Services and proxies take a moment to notice, and go on sending calls until they do.
            tokio::time::sleep(options.drain_delay).await;
            if tokio::time::timeout(options.drain_timeout, transport.close()).await.is_err() {
                tracing::warn!(connections = transport.connections(), "cutting off what has not drained in time");
            }
        };

        let source_failure = source.spawn(writer)?;

        // The source and the probes last through the drain, so that the last answers are as fresh as any.
        let outcome = tokio::select! {
            () = serve_then_drain => Ok(()),
            error = source_failure => Err(error),
            Some(outcome) = OptionFuture::from(serving_admin) => outcome.context("the admin listener failed"),
        };
        traces.flush().await;
        outcome
    }
}

async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

async fn bind_if_set(address: Option<SocketAddr>) -> anyhow::Result<Option<TcpListener>> {
    OptionFuture::from(address.map(bind)).await.transpose()
}
