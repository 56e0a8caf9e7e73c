//! The engine behind tonic's traits, and which thread answers what.

use std::num::NonZero;
use std::sync::Arc;

use landfall_core::cancellation::Cancellation;
use landfall_core::visibility::PodVisibility;
use prost::Message;
use tonic::{Request, Response, Status};

use super::method::Method;
use super::subscription::{self, Subscribers};
use super::watches::{Verdicts, Watches};
use super::workers::Workers;
use crate::engine::{CallError, Engine};
use crate::proto::{cluster_service_server::ClusterService, placement_service_server::PlacementService, *};
use crate::server::telemetry;

/// Beyond these, reading a request or writing its answer takes a millisecond or more.
const MAX_SMALL_BYTES: usize = 16 << 10;
const MAX_SMALL_LIMIT: u32 = 1000;

pub struct Services {
    engine: Arc<Engine>,
    /// For calls that take milliseconds. Apart from `jobs`, so that they never wait for calls that take seconds.
    questions: Workers,
    jobs: Workers,
    pub watches: Watches,
    pub subscribers: Subscribers,
}

type Reply<T> = Result<Response<T>, Status>;

/// Whether answering costs less than handing the call to another thread would. A search among devices does not, YAML
/// aliases can make a short text large, and whether a caller may name a pod can take a question to the API server.
fn is_small(request: &impl Message, workload: Option<&Workload>, what_if: Option<&WhatIf>, limit: u32) -> bool {
    let is_plain = match workload.and_then(|it| it.source.as_ref()) {
        Some(workload::Source::Manifest(text)) => !text.contains("resourceClaims") && !text.contains('*'),
        Some(workload::Source::PendingPod(_)) => false,
        Some(workload::Source::Shape(_)) | None => true,
    };
    is_plain && what_if.is_none() && limit <= MAX_SMALL_LIMIT && request.encoded_len() <= MAX_SMALL_BYTES
}

fn counted<T>(method: Method, reply: Reply<T>, verdict: impl FnOnce(&T) -> Verdict) -> Reply<T> {
    reply.inspect(|answer| telemetry::count_verdict(method, verdict(answer.get_ref())))
}

fn fits_if(fits: bool) -> Verdict {
    if fits { Verdict::Fits } else { Verdict::Unspecified }
}

impl Services {
    pub fn new(engine: Arc<Engine>, threads: NonZero<usize>) -> Self {
        let (questions, jobs) = (Workers::new(threads), Workers::new(threads));
        Self { engine, questions, watches: Watches::new(jobs.clone()), jobs, subscribers: Subscribers::default() }
    }

    fn engine_for<Q>(&self, request: &Request<Q>) -> Arc<Engine> {
        match request.extensions().get::<PodVisibility>().filter(|visibility| visibility.is_restricted()) {
            Some(visibility) => Arc::new(Engine { visibility: visibility.clone(), ..Engine::clone(&self.engine) }),
            None => self.engine.clone(),
        }
    }

    /// With no `workers`, on the connection's own thread.
    async fn answer<Q: Send + 'static, A: Send + 'static>(
        &self,
        workers: Option<&Workers>,
        freshness: Option<Freshness>,
        request: Request<Q>,
        work: fn(&Engine, Q, &Cancellation) -> Result<A, CallError>,
    ) -> Reply<A> {
        let (engine, request) = (self.engine_for(&request), request.into_inner());
        engine.catch_up(freshness).await;
        let answer = match workers {
            Some(workers) => workers.admit()?.run(move |cancellation| Ok(work(&engine, request, cancellation)?)).await,
            None => work(&engine, request, &Cancellation::default()).map_err(Status::from),
        };
        answer.map(Response::new)
    }
}

#[tonic::async_trait]
impl PlacementService for Services {
    async fn filter(&self, request: Request<FilterRequest>) -> Reply<FilterResponse> {
        let it = request.get_ref();
        let workers = (!is_small(it, it.workload.as_ref(), it.what_if.as_ref(), it.limit)).then_some(&self.questions);
        let reply = self.answer(workers, it.freshness, request, |engine, request, _| engine.filter(request)).await;
        counted(Method::FILTER, reply, |answer| fits_if(answer.feasible_count > 0))
    }

    async fn score(&self, request: Request<ScoreRequest>) -> Reply<ScoreResponse> {
        let it = request.get_ref();
        let workers = (!is_small(it, it.workload.as_ref(), it.what_if.as_ref(), it.limit)).then_some(&self.questions);
        let reply = self.answer(workers, it.freshness, request, |engine, request, _| engine.score(request)).await;
        counted(Method::SCORE, reply, |answer| fits_if(answer.feasible_count > 0))
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<ExplainResponse> {
        let (workers, freshness) = (Some(&self.questions), request.get_ref().freshness);
        let reply = self.answer(workers, freshness, request, |engine, request, _| engine.explain(request)).await;
        counted(Method::EXPLAIN, reply, ExplainResponse::verdict)
    }

    async fn impact(&self, request: Request<ImpactRequest>) -> Reply<ImpactResponse> {
        self.answer(Some(&self.jobs), request.get_ref().freshness, request, Engine::impact).await
    }

    async fn place(&self, request: Request<PlaceRequest>) -> Reply<PlaceResponse> {
        let reply = self.answer(Some(&self.jobs), request.get_ref().freshness, request, Engine::place).await;
        counted(Method::PLACE, reply, PlaceResponse::verdict)
    }

    async fn place_queue(&self, request: Request<PlaceQueueRequest>) -> Reply<PlaceQueueResponse> {
        self.answer(Some(&self.jobs), request.get_ref().freshness, request, Engine::place_queue).await
    }

    async fn capacity(&self, request: Request<CapacityRequest>) -> Reply<CapacityResponse> {
        self.answer(Some(&self.jobs), request.get_ref().freshness, request, Engine::capacity).await
    }

    async fn plan_scale_up(&self, request: Request<PlanScaleUpRequest>) -> Reply<PlanScaleUpResponse> {
        self.answer(Some(&self.jobs), request.get_ref().freshness, request, Engine::plan_scale_up).await
    }

    type WatchStream = Verdicts;

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Verdicts> {
        self.engine.catch_up(request.get_ref().freshness).await;
        self.watches.open(self.engine_for(&request), request.into_inner()).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl ClusterService for Services {
    type SubscribeStream = subscription::Messages;

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Reply<Self::SubscribeStream> {
        self.engine.view(None)?;
        let resume_after = request.into_inner().resume_after.map(Into::into);
        self.subscribers.start(self.engine.reader.clone(), resume_after).map(Response::new)
    }

    async fn status(&self, request: Request<StatusRequest>) -> Reply<StatusResponse> {
        self.answer(Some(&self.questions), None, request, |engine, _, _| engine.status()).await
    }
}
