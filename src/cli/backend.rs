//! Whom a command asks: a server, or the same handlers in this process.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use futures::future::{self, BoxFuture};
use futures::{FutureExt, StreamExt, stream};
use http::Uri;
use landfall_core::budget::Budget;
use tonic::{Response, Status, Streaming};

use super::arguments::{ClusterFlags, SettingsFlags, url};
use crate::client::{self, Connection, Remote};
use crate::engine::{CallError, Engine};
use crate::proto::cluster_service_client::ClusterServiceClient;
use crate::proto::placement_service_client::PlacementServiceClient;
use crate::proto::{self, ForecastRequest, StatusRequest, StatusResponse, WatchRequest};
use crate::server::{WatchStream, Watched, Watches, Workers};
use crate::source::{Source, kubernetes};
use crate::store::Writer;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// The flags that choose a backend.
#[derive(Args)]
pub struct BackendFlags {
    /// Ask a running `landfall serve`
    #[arg(id = "remote", long = "server", value_name = "URL", value_parser = url, group = "source")]
    #[arg(conflicts_with = "settings", help_heading = "Cluster")]
    server: Option<Uri>,
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    settings: SettingsFlags,
}

/// How a command without `--server` reads an API server. Other sources never change, and are always read once.
#[derive(Clone, Copy, PartialEq)]
pub enum ClusterReading {
    /// It lists the cluster, and answers from that.
    Once,
    /// It goes on to watch the cluster.
    Continuously,
}

/// What answers a command's requests.
pub struct Backend {
    handlers: Handlers,
    /// The kubeconfig's namespace, where there is one.
    pub default_namespace: Option<String>,
    /// This keeps a local engine in step with its API server, and resolves only if that fails.
    updates: Option<BoxFuture<'static, anyhow::Error>>,
}

enum Handlers {
    Remote(Connection),
    Local(Arc<Engine>),
}

impl BackendFlags {
    /// Connects to the server, or else reads the cluster into this process.
    pub async fn open(self, reading: ClusterReading) -> anyhow::Result<Backend> {
        if let Some(url) = self.server {
            let backend = Backend::connect(&self.cluster.credentials.remote(url)?).await?;
            return Ok(Backend { default_namespace: current_context_namespace(), ..backend });
        }

        let settings = self.settings.read()?;
        let source = self.cluster.source(Vec::new()).await?;
        let source_name = source.to_string();
        let default_namespace = match &source {
            Source::Kubernetes(config) => Some(config.default_namespace.clone()),
            _ => None,
        };

        if reading == ClusterReading::Once || !matches!(source, Source::Kubernetes(_)) {
            let engine = Engine::fixed(source.read_once().await?, settings, source_name);
            return Ok(Backend { handlers: Handlers::Local(Arc::new(engine)), default_namespace, updates: None });
        }

        let writer = Writer::default();
        let reader = writer.reader().clone();
        let mut updates = source.spawn(writer)?.boxed();
        tokio::select! {
            error = &mut updates => return Err(error),
            _first_snapshot = reader.wait_for(|_| true) => {}
        }
        let engine = Engine::new(reader, settings, source_name);
        Ok(Backend { handlers: Handlers::Local(Arc::new(engine)), default_namespace, updates: Some(updates) })
    }
}

/// The namespace that kubectl would use. Asking a server needs no kubeconfig, so one that is missing or unusable is no
/// error. This runs no credential plugin.
fn current_context_namespace() -> Option<String> {
    Some(kubernetes::find_config(None, None).ok()?.default_namespace)
}

fn placement(channel: &Connection) -> PlacementServiceClient<Connection> {
    // A full ranking of a large cluster is over gRPC's usual limit.
    PlacementServiceClient::new(channel.clone()).max_decoding_message_size(usize::MAX)
}

/// Turns a status into an error for people, without gRPC's code and metadata.
pub fn plain_error(status: Status) -> anyhow::Error {
    anyhow!("{}", client::describe(&status))
}

/// A question that can be watched on a server.
pub trait RemoteWatch: Watched {
    async fn open(
        self,
        client: PlacementServiceClient<Connection>,
    ) -> Result<Response<Streaming<Self::Answer>>, Status>;
}

impl RemoteWatch for WatchRequest {
    async fn open(
        self,
        mut client: PlacementServiceClient<Connection>,
    ) -> Result<Response<Streaming<Self::Answer>>, Status> {
        client.watch(self).await
    }
}

impl RemoteWatch for ForecastRequest {
    async fn open(
        self,
        mut client: PlacementServiceClient<Connection>,
    ) -> Result<Response<Streaming<Self::Answer>>, Status> {
        client.watch_forecast(self).await
    }
}

/// Declares a method for each unary RPC. The engine's handler and the client's method have its name too.
macro_rules! placement_calls {
    ($($method:ident($request:ident) -> $response:ident;)*) => {$(
        pub async fn $method(&self, request: proto::$request) -> anyhow::Result<proto::$response> {
            let local = |engine: &Engine, request| engine.$method(request, &Budget::default());
            self.call(request, local, async |channel, request| placement(channel).$method(request).await).await
        }
    )*};
}

impl Backend {
    pub async fn connect(server: &Remote) -> anyhow::Result<Self> {
        let channel = server.connect(CALL_TIMEOUT).await;
        let channel = channel.with_context(|| format!("cannot reach a server at {}", server.url))?;
        Ok(Self { handlers: Handlers::Remote(channel), default_namespace: None, updates: None })
    }

    /// Answers a request with the `local` handler or the `remote` call, whichever this backend has.
    async fn call<Q, A>(
        &self,
        request: Q,
        local: impl FnOnce(&Engine, Q) -> Result<A, CallError>,
        remote: impl AsyncFnOnce(&Connection, Q) -> Result<Response<A>, Status>,
    ) -> anyhow::Result<A> {
        let answer = match &self.handlers {
            Handlers::Local(engine) => local(engine, request).map_err(Status::from),
            Handlers::Remote(channel) => remote(channel, request).await.map(Response::into_inner),
        };
        answer.map_err(plain_error)
    }

    placement_calls! {
        forecast(ForecastRequest) -> ForecastResponse;
        pending(PendingRequest) -> PendingResponse;
        plan_repack(PlanRepackRequest) -> PlanRepackResponse;
        gpus(GpusRequest) -> GpusResponse;
        filter(FilterRequest) -> FilterResponse;
        score(ScoreRequest) -> ScoreResponse;
        explain(ExplainRequest) -> ExplainResponse;
        impact(ImpactRequest) -> ImpactResponse;
        place(PlaceRequest) -> PlaceResponse;
        plan_scale_up(PlanScaleUpRequest) -> PlanScaleUpResponse;
        capacity(CapacityRequest) -> CapacityResponse;
    }

    /// A watch that cannot be opened is a stream of just that error.
    pub async fn watch<Q: RemoteWatch>(&self, request: Q) -> WatchStream<Q::Answer> {
        let opened = match &self.handlers {
            Handlers::Local(engine) => {
                Watches::new(Workers::new(NonZero::<usize>::MIN)).open(engine.clone(), request).await
            }
            Handlers::Remote(channel) => {
                request.open(placement(channel)).await.map(|response| response.into_inner().boxed())
            }
        };
        opened.unwrap_or_else(|status| stream::iter([Err(status)]).boxed())
    }

    /// Takes the future that keeps the answers current, and that resolves only if that fails. There is none if the
    /// answers can never change.
    pub fn take_updates(&mut self) -> Option<BoxFuture<'static, anyhow::Error>> {
        match self.handlers {
            Handlers::Local(_) => self.updates.take(),
            Handlers::Remote(_) => Some(future::pending().boxed()),
        }
    }

    pub async fn status(&self) -> anyhow::Result<StatusResponse> {
        let remote =
            async |channel: &Connection, request| ClusterServiceClient::new(channel.clone()).status(request).await;
        self.call(StatusRequest {}, |engine, _| engine.status(), remote).await
    }
}
