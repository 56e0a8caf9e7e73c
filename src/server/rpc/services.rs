//! The placement and cluster services. Each method chooses a thread, and calls its handler in the [`Engine`] there.

use std::num::NonZero;
use std::sync::Arc;

use landfall_core::budget::Budget;
use prost::Message;
use tonic::{Request, Response, Status};

use super::check_room_to_parse;
use super::subscription::{self, Subscribers};
use super::watches::{WatchStream, Watched, Watches};
use crate::engine::{CallError, Engine, PodVisibility, may_name_pods};
use crate::proto::cluster_service_server::ClusterService;
use crate::proto::placement_service_server::PlacementService;
use crate::proto::{
    CapacityRequest, CapacityResponse, ExplainRequest, ExplainResponse, FilterRequest, FilterResponse, ForecastRequest,
    ForecastResponse, Freshness, GpusRequest, GpusResponse, ImpactRequest, ImpactResponse, PendingRequest,
    PendingResponse, PlaceQueueRequest, PlaceQueueResponse, PlaceRequest, PlaceResponse, PlanRepackRequest,
    PlanRepackResponse, PlanScaleUpRequest, PlanScaleUpResponse, ScoreBatchRequest, ScoreBatchResponse, ScoreRequest,
    ScoreResponse, StatusRequest, StatusResponse, SubscribeRequest, WatchRequest, WhatIf, Workload,
};
use crate::server::layers::CallLimits;
use crate::server::telemetry::{self, Answer};
use crate::server::workers::{WorkerLoad, Workers};

/// Beyond these, reading a request or writing its answer takes a millisecond or more.
const MAX_SMALL_BYTES: usize = 16 << 10;
const MAX_SMALL_LIMIT: u32 = 1000;

/// What the methods of both services share.
pub struct Services {
    engine: Arc<Engine>,
    /// These run the calls about one pod, which take milliseconds and so must not wait behind calls about whole jobs.
    pod_workers: Workers,
    /// These run the calls about whole jobs, which can take seconds.
    job_workers: Workers,
    limits: CallLimits,
    pub watches: Watches,
    pub subscribers: Subscribers,
}

type Reply<T> = Result<Response<T>, Status>;

/// Whether a Filter or Score is worth trying on the connection's thread, which saves handing it to another. Whether a
/// caller may name a pod can take a question to the API server.
fn is_small(request: &impl Message, workload: Option<&Workload>, what_if: Option<&WhatIf>, limit: u32) -> bool {
    !may_name_pods(workload, what_if) && limit <= MAX_SMALL_LIMIT && request.encoded_len() <= MAX_SMALL_BYTES
}

/// Runs the handler on this thread. Returns `None` if it needs more than a small budget.
fn try_small<Q, A>(
    engine: &Engine,
    request: Q,
    handler: fn(&Engine, Q, &Budget) -> Result<A, CallError>,
) -> Option<Result<A, CallError>> {
    let budget = Budget::small();
    let outcome = handler(engine, request, &budget);
    if budget.exhausted().is_some() { None } else { Some(outcome) }
}

/// Where a call's handler runs.
#[derive(Clone, Copy)]
enum RunOn {
    /// Under a small budget. A call that needs more starts again on the pod workers.
    ConnectionThread,
    PodWorkers,
    JobWorkers,
}

impl Services {
    pub fn new(engine: Arc<Engine>, threads: NonZero<usize>, limits: CallLimits) -> Self {
        let job_workers = Workers::new(threads);
        Self {
            engine,
            pod_workers: Workers::new(threads),
            watches: Watches::new(job_workers.clone()),
            job_workers,
            limits,
            subscribers: Subscribers::default(),
        }
    }

    /// What each pool of workers is doing, with the pool's name in metrics.
    pub fn worker_loads(&self) -> [(&'static str, WorkerLoad); 4] {
        [
            ("pod", self.pod_workers.load()),
            ("job", self.job_workers.load()),
            ("watch", self.watches.load()),
            ("large", Workers::large_load()),
        ]
    }

    /// The engine that hides the pod names which this request's caller may not see.
    fn engine_for<Q>(&self, request: &Request<Q>) -> Arc<Engine> {
        match request.extensions().get::<PodVisibility>() {
            Some(visibility) if visibility.is_restricted() => {
                Arc::new(Engine { visibility: visibility.clone(), ..Engine::clone(&self.engine) })
            }
            _ => self.engine.clone(),
        }
    }

    /// Waits for the revision that the request asks for, and then runs the handler.
    async fn answer<Q: Message + Clone + 'static, A: Answer + Send + 'static>(
        &self,
        run_on: RunOn,
        freshness: Option<Freshness>,
        request: Request<Q>,
        handler: fn(&Engine, Q, &Budget) -> Result<A, CallError>,
    ) -> Reply<A> {
        let engine = self.engine_for(&request);
        let request = request.into_inner();
        engine.catch_up(freshness).await;

        let answer = match run_on {
            RunOn::ConnectionThread => match try_small(&engine, request.clone(), handler) {
                Some(outcome) => outcome?,
                None => self.run_aside(&self.pod_workers, engine, request, handler).await?,
            },
            RunOn::PodWorkers => self.run_aside(&self.pod_workers, engine, request, handler).await?,
            RunOn::JobWorkers => self.run_aside(&self.job_workers, engine, request, handler).await?,
        };
        telemetry::record_answer(&answer);
        Ok(Response::new(answer))
    }

    async fn open_watch<Q: Watched>(&self, mut request: Request<Q>) -> Reply<WatchStream<Q::Answer>> {
        self.engine.catch_up(*request.get_mut().freshness()).await;
        let _admitted = self.limits.admit_to_workers()?;
        self.watches.open(self.engine_for(&request), request.into_inner()).await.map(Response::new)
    }

    /// Runs the handler on one of the `workers`, in its caller's turn.
    async fn run_aside<Q: Message + Clone + 'static, A: Send + 'static>(
        &self,
        workers: &Workers,
        engine: Arc<Engine>,
        request: Q,
        handler: fn(&Engine, Q, &Budget) -> Result<A, CallError>,
    ) -> Result<A, Status> {
        let _admitted = self.limits.admit_to_workers()?;
        let work = move |budget: &Budget| {
            check_room_to_parse(&request, budget)?;
            Ok(handler(&engine, request.clone(), budget)?)
        };
        workers.run(work).await
    }
}

#[tonic::async_trait]
impl PlacementService for Services {
    async fn filter(&self, request: Request<FilterRequest>) -> Reply<FilterResponse> {
        let message = request.get_ref();
        let is_small = is_small(message, message.workload.as_ref(), message.what_if.as_ref(), message.limit);
        let run_on = if is_small { RunOn::ConnectionThread } else { RunOn::PodWorkers };

        self.answer(run_on, message.freshness, request, Engine::filter).await
    }

    async fn score(&self, request: Request<ScoreRequest>) -> Reply<ScoreResponse> {
        let message = request.get_ref();
        let is_small = is_small(message, message.workload.as_ref(), message.what_if.as_ref(), message.limit);
        let run_on = if is_small { RunOn::ConnectionThread } else { RunOn::PodWorkers };

        self.answer(run_on, message.freshness, request, Engine::score).await
    }

    async fn score_batch(&self, request: Request<ScoreBatchRequest>) -> Reply<ScoreBatchResponse> {
        self.answer(RunOn::JobWorkers, request.get_ref().freshness, request, Engine::score_batch).await
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<ExplainResponse> {
        let freshness = request.get_ref().freshness;
        self.answer(RunOn::PodWorkers, freshness, request, Engine::explain).await
    }

    async fn impact(&self, request: Request<ImpactRequest>) -> Reply<ImpactResponse> {
        self.answer(RunOn::JobWorkers, request.get_ref().freshness, request, Engine::impact).await
    }

    async fn place(&self, request: Request<PlaceRequest>) -> Reply<PlaceResponse> {
        self.answer(RunOn::JobWorkers, request.get_ref().freshness, request, Engine::place).await
    }

    async fn place_queue(&self, request: Request<PlaceQueueRequest>) -> Reply<PlaceQueueResponse> {
        self.answer(RunOn::JobWorkers, request.get_ref().freshness, request, Engine::place_queue).await
    }

    async fn capacity(&self, request: Request<CapacityRequest>) -> Reply<CapacityResponse> {
        self.answer(RunOn::JobWorkers, request.get_ref().freshness, request, Engine::capacity).await
    }

    async fn plan_scale_up(&self, request: Request<PlanScaleUpRequest>) -> Reply<PlanScaleUpResponse> {
        self.answer(RunOn::JobWorkers, request.get_ref().freshness, request, Engine::plan_scale_up).await
    }

    async fn forecast(&self, request: Request<ForecastRequest>) -> Reply<ForecastResponse> {
        self.answer(RunOn::JobWorkers, request.get_ref().freshness, request, Engine::forecast).await
    }

    async fn pending(&self, request: Request<PendingRequest>) -> Reply<PendingResponse> {
        self.answer(RunOn::JobWorkers, request.get_ref().freshness, request, Engine::pending).await
    }

    async fn plan_repack(&self, request: Request<PlanRepackRequest>) -> Reply<PlanRepackResponse> {
        self.answer(RunOn::JobWorkers, request.get_ref().freshness, request, Engine::plan_repack).await
    }

    async fn gpus(&self, request: Request<GpusRequest>) -> Reply<GpusResponse> {
        self.answer(RunOn::PodWorkers, request.get_ref().freshness, request, Engine::gpus).await
    }

    type WatchStream = WatchStream<PlaceResponse>;

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<Self::WatchStream> {
        self.open_watch(request).await
    }

    type WatchForecastStream = WatchStream<ForecastResponse>;

    async fn watch_forecast(&self, request: Request<ForecastRequest>) -> Reply<Self::WatchForecastStream> {
        self.open_watch(request).await
    }
}

#[tonic::async_trait]
impl ClusterService for Services {
    type SubscribeStream = subscription::Messages;

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Reply<Self::SubscribeStream> {
        // This refuses the call until the first snapshot is in.
        self.engine.view(None)?;
        let resume_after = request.into_inner().resume_after.map(Into::into);
        self.subscribers.start(self.engine.reader.clone(), resume_after).map(Response::new)
    }

    async fn status(&self, request: Request<StatusRequest>) -> Reply<StatusResponse> {
        self.answer(RunOn::PodWorkers, None, request, |engine, _, _| engine.status()).await
    }
}
