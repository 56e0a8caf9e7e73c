//! The engine behind tonic's traits.

use std::sync::Arc;

use tokio::sync::watch;
use tonic::{Request, Response, Status};

use super::{Engine, LongWork, Verdicts, Watches, subscription};
use crate::proto::{cluster_service_server::ClusterService, placement_service_server::PlacementService, *};

#[derive(Clone)]
pub struct Services {
    engine: Arc<Engine>,
    is_stopping: watch::Receiver<bool>,
    long_work: LongWork,
    watches: Watches,
}

type Reply<T> = Result<Response<T>, Status>;

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|_| Status::internal("the call panicked; this is a bug in Landfall"))?
}

impl Services {
    pub fn new(engine: Arc<Engine>, is_stopping: watch::Receiver<bool>) -> Self {
        let long_work = LongWork::new(engine.clone());
        Self { engine, is_stopping, watches: Watches::new(long_work.clone()), long_work }
    }

    /// Handing a small call to another thread would cost more than answering it.
    async fn answer<T: Send + 'static>(
        &self,
        is_large: bool,
        work: impl FnOnce(&Engine) -> Result<T, Status> + Send + 'static,
    ) -> Reply<T> {
        if is_large { self.aside(work).await } else { work(&self.engine).map(Response::new) }
    }

    /// For work that takes milliseconds, which would hold up the small calls on the same thread.
    async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> Result<T, Status> + Send + 'static,
    ) -> Reply<T> {
        let engine = self.engine.clone();
        blocking(move || work(&engine)).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl PlacementService for Services {
    async fn filter(&self, request: Request<FilterRequest>) -> Reply<FilterResponse> {
        self.engine.catch_up(request.get_ref().freshness).await;
        self.answer(request.get_ref().what_if.is_some(), |engine| engine.filter(request.into_inner())).await
    }

    async fn score(&self, request: Request<ScoreRequest>) -> Reply<ScoreResponse> {
        self.engine.catch_up(request.get_ref().freshness).await;
        self.answer(request.get_ref().what_if.is_some(), |engine| engine.score(request.into_inner())).await
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<ExplainResponse> {
        self.engine.catch_up(request.get_ref().freshness).await;
        self.aside(|engine| engine.explain(request.into_inner())).await
    }

    async fn impact(&self, request: Request<ImpactRequest>) -> Reply<ImpactResponse> {
        self.engine.catch_up(request.get_ref().freshness).await;
        self.aside(|engine| engine.impact(request.into_inner())).await
    }

    async fn place(&self, request: Request<PlaceRequest>) -> Reply<PlaceResponse> {
        self.engine.catch_up(request.get_ref().freshness).await;
        self.long_work.run(|engine, halt| engine.place(request.into_inner(), halt)).await.map(Response::new)
    }

    async fn place_queue(&self, request: Request<PlaceQueueRequest>) -> Reply<PlaceQueueResponse> {
        self.engine.catch_up(request.get_ref().freshness).await;
        self.long_work.run(|engine, halt| engine.place_queue(request.into_inner(), halt)).await.map(Response::new)
    }

    async fn capacity(&self, request: Request<CapacityRequest>) -> Reply<CapacityResponse> {
        self.engine.catch_up(request.get_ref().freshness).await;
        self.long_work.run(|engine, halt| engine.capacity(request.into_inner(), halt)).await.map(Response::new)
    }

    async fn plan_scale_up(&self, request: Request<PlanScaleUpRequest>) -> Reply<PlanScaleUpResponse> {
        self.engine.catch_up(request.get_ref().freshness).await;
        self.long_work.run(|engine, halt| engine.plan_scale_up(request.into_inner(), halt)).await.map(Response::new)
    }

    type WatchStream = Verdicts;

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Verdicts> {
        self.engine.catch_up(request.get_ref().freshness).await;
        self.watches
            .open(request.into_inner(), subscription::stopped(self.is_stopping.clone()))
            .await
            .map(Response::new)
    }
}

#[tonic::async_trait]
impl ClusterService for Services {
    type SubscribeStream = subscription::Messages;

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Reply<Self::SubscribeStream> {
        self.engine.view(None)?;
        let resume_after = request.into_inner().resume_after.map(Into::into);
        Ok(Response::new(subscription::start(self.engine.reader.clone(), resume_after, self.is_stopping.clone())))
    }

    async fn status(&self, _: Request<StatusRequest>) -> Reply<StatusResponse> {
        self.aside(Engine::status).await
    }
}
