//! Whom a command asks: a server, or the same handlers in this process.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use futures::future::{self, BoxFuture};
use futures::{FutureExt, StreamExt, stream};
use http::Uri;
use landfall_core::cancellation::Cancellation;
use tonic::{Response, Status};

use super::arguments::{ClusterFlags, SettingsFlags, url};
use crate::client::{self, Connection, Remote};
use crate::engine::{CallError, Engine};
use crate::proto::{cluster_service_client::ClusterServiceClient, placement_service_client::PlacementServiceClient, *};
use crate::server::{Verdicts, Watches, Workers};
use crate::source::Source;
use crate::store::Writer;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct Target {
    /// Ask a running `landfall serve`
    #[arg(id = "remote", long = "server", value_name = "URL", value_parser = url, group = "source")]
    #[arg(conflicts_with = "settings", help_heading = "Cluster")]
    server: Option<Uri>,
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    settings: SettingsFlags,
}

pub struct Backend {
    answerer: Answerer,
    /// The kubeconfig's namespace, where there is one.
    pub namespace: Option<String>,
    feeding: Option<BoxFuture<'static, anyhow::Error>>,
}

enum Answerer {
    Remote(Connection),
    Local(Arc<Engine>),
}

impl Target {
    pub async fn open(self) -> anyhow::Result<Backend> {
        self.start(false).await
    }

    /// As `open`, but keeps up with an API server rather than reading it once.
    pub async fn follow(self) -> anyhow::Result<Backend> {
        self.start(true).await
    }

    async fn start(self, follows: bool) -> anyhow::Result<Backend> {
        if let Some(url) = self.server {
            return Backend::connect(&self.cluster.credentials.remote(url)?).await;
        }
        let (settings, source) = (self.settings.read()?, self.cluster.source(Vec::new()).await?);
        let namespace =
            if let Source::Kubernetes(config) = &source { Some(config.default_namespace.clone()) } else { None };
        let name = source.to_string();
        let (engine, feeding) = if follows && matches!(source, Source::Kubernetes(_)) {
            let writer = Writer::default();
            let (reader, mut feeding) = (writer.reader().clone(), source.spawn(writer)?.boxed());
            tokio::select! {
                error = &mut feeding => return Err(error),
                _ = reader.wait_for(|_| true) => (Engine::new(reader.clone(), settings, name), Some(feeding)),
            }
        } else {
            (Engine::fixed(source.read_once().await?, settings, name), None)
        };
        Ok(Backend { answerer: Answerer::Local(Arc::new(engine)), namespace, feeding })
    }
}

fn placement(channel: &Connection) -> PlacementServiceClient<Connection> {
    // A full ranking of a large cluster is over gRPC's usual limit.
    PlacementServiceClient::new(channel.clone()).max_decoding_message_size(usize::MAX)
}

pub fn plain_error(status: Status) -> anyhow::Error {
    anyhow!("{}", client::describe(&status))
}

impl Backend {
    pub async fn connect(server: &Remote) -> anyhow::Result<Self> {
        let channel = server.connect(CALL_TIMEOUT).await;
        let channel = channel.with_context(|| format!("cannot reach a server at {}", server.url))?;
        Ok(Self { answerer: Answerer::Remote(channel), namespace: None, feeding: None })
    }

    async fn call<Q, A>(
        &self,
        request: Q,
        local: impl FnOnce(&Engine, Q) -> Result<A, CallError>,
        remote: impl AsyncFnOnce(&Connection, Q) -> Result<Response<A>, Status>,
    ) -> anyhow::Result<A> {
        let answer = match &self.answerer {
            Answerer::Local(engine) => local(engine, request).map_err(Status::from),
            Answerer::Remote(channel) => remote(channel, request).await.map(Response::into_inner),
        };
        answer.map_err(plain_error)
    }

    pub async fn filter(&self, request: FilterRequest) -> anyhow::Result<FilterResponse> {
        self.call(request, Engine::filter, async |channel, request| placement(channel).filter(request).await).await
    }

    pub async fn score(&self, request: ScoreRequest) -> anyhow::Result<ScoreResponse> {
        self.call(request, Engine::score, async |channel, request| placement(channel).score(request).await).await
    }

    pub async fn explain(&self, request: ExplainRequest) -> anyhow::Result<ExplainResponse> {
        self.call(request, Engine::explain, async |channel, request| placement(channel).explain(request).await).await
    }

    pub async fn impact(&self, request: ImpactRequest) -> anyhow::Result<ImpactResponse> {
        let local = |engine: &Engine, request| engine.impact(request, &Cancellation::default());
        self.call(request, local, async |channel, request| placement(channel).impact(request).await).await
    }

    pub async fn place(&self, request: PlaceRequest) -> anyhow::Result<PlaceResponse> {
        let local = |engine: &Engine, request| engine.place(request, &Cancellation::default());
        self.call(request, local, async |channel, request| placement(channel).place(request).await).await
    }

    pub async fn plan(&self, request: PlanScaleUpRequest) -> anyhow::Result<PlanScaleUpResponse> {
        let local = |engine: &Engine, request| engine.plan_scale_up(request, &Cancellation::default());
        self.call(request, local, async |channel, request| placement(channel).plan_scale_up(request).await).await
    }

    pub async fn capacity(&self, request: CapacityRequest) -> anyhow::Result<CapacityResponse> {
        let local = |engine: &Engine, request| engine.capacity(request, &Cancellation::default());
        self.call(request, local, async |channel, request| placement(channel).capacity(request).await).await
    }

    /// A watch that cannot be opened is a stream of just that error.
    pub async fn watch(&self, request: WatchRequest) -> Verdicts {
        let opened = match &self.answerer {
            Answerer::Local(engine) => {
                Watches::new(Workers::new(NonZero::<usize>::MIN)).open(engine.clone(), request).await
            }
            Answerer::Remote(channel) => placement(channel).watch(request).await.map(|it| it.into_inner().boxed()),
        };
        opened.unwrap_or_else(|status| stream::iter([Err(status)]).boxed())
    }

    /// `None` if its answers can never change. The future keeps them current, and resolves only if that fails.
    pub fn updates(&mut self) -> Option<BoxFuture<'static, anyhow::Error>> {
        match self.answerer {
            Answerer::Local(_) => self.feeding.take(),
            Answerer::Remote(_) => Some(future::pending().boxed()),
        }
    }

    pub async fn status(&self) -> anyhow::Result<StatusResponse> {
        let remote =
            async |channel: &Connection, request| ClusterServiceClient::new(channel.clone()).status(request).await;
        self.call(StatusRequest {}, |engine, _| engine.status(), remote).await
    }
}
