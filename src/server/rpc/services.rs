//! The placement and cluster services. Each method chooses a thread, and calls its handler in the [`Engine`] there.

use std::num::NonZero;
use std::sync::Arc;

use landfall_core::budget::Budget;
use prost::Message;
use tonic::{Request, Response, Status};

use super::subscription::{self, Subscribers};
use super::watches::{WatchStream, Watches};
use crate::engine::{CallError, Engine, PodVisibility};
use crate::proto::cluster_service_server::ClusterService;
use crate::proto::placement_service_server::PlacementService;
use crate::proto::{
    CapacityRequest, CapacityResponse, ExplainRequest, ExplainResponse, FilterRequest, FilterResponse, Freshness,
    ImpactRequest, ImpactResponse, PlaceQueueRequest, PlaceQueueResponse, PlaceRequest, PlaceResponse,
    PlanScaleUpRequest, PlanScaleUpResponse, ScoreRequest, ScoreResponse, StatusRequest, StatusResponse,
    SubscribeRequest, Verdict, WatchRequest, WhatIf, Workload, workload,
};
use crate::server::method::Method;
use crate::server::telemetry;
use crate::server::workers::Workers;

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
    pub watches: Watches,
    pub subscribers: Subscribers,
}

type Reply<T> = Result<Response<T>, Status>;

/// Whether answering costs less than handing the call to another thread would. A search among devices does not, YAML
/// aliases can make a short text large, and whether a caller may name a pod can take a question to the API server.
fn is_small(request: &impl Message, workload: Option<&Workload>, what_if: Option<&WhatIf>, limit: u32) -> bool {
    let is_plain = match workload.and_then(|workload| workload.source.as_ref()) {
        Some(workload::Source::Manifest(text)) => !text.contains("resourceClaims") && !text.contains('*'),
        Some(workload::Source::PendingPod(_)) => false,
        Some(workload::Source::Shape(_)) | None => true,
    };
    is_plain && what_if.is_none() && limit <= MAX_SMALL_LIMIT && request.encoded_len() <= MAX_SMALL_BYTES
}

/// Filter and Score do not say why a pod fits nowhere, so their "no" is `Unspecified`.
fn feasibility_verdict(feasible_count: u32) -> Verdict {
    if feasible_count > 0 { Verdict::Fits } else { Verdict::Unspecified }
}

/// Where a call's handler runs.
#[derive(Clone, Copy)]
enum RunOn {
    ConnectionThread,
    PodWorkers,
    JobWorkers,
}

impl Services {
    pub fn new(engine: Arc<Engine>, threads: NonZero<usize>) -> Self {
        let job_workers = Workers::new(threads);
        Self {
            engine,
            pod_workers: Workers::new(threads),
            watches: Watches::new(job_workers.clone()),
            job_workers,
            subscribers: Subscribers::default(),
        }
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
    async fn answer<Q: Send + 'static, A: Send + 'static>(
        &self,
        run_on: RunOn,
        freshness: Option<Freshness>,
        request: Request<Q>,
        handler: fn(&Engine, Q, &Budget) -> Result<A, CallError>,
    ) -> Reply<A> {
        let engine = self.engine_for(&request);
        let request = request.into_inner();
        engine.catch_up(freshness).await;

        let workers = match run_on {
            RunOn::ConnectionThread => return Ok(Response::new(handler(&engine, request, &Budget::default())?)),
            RunOn::PodWorkers => &self.pod_workers,
            RunOn::JobWorkers => &self.job_workers,
        };
        workers.shed_if_overloaded()?;
        let answer = workers.run(move |budget| Ok(handler(&engine, request, budget)?)).await?;
        Ok(Response::new(answer))
    }
}

#[tonic::async_trait]
impl PlacementService for Services {
    async fn filter(&self, request: Request<FilterRequest>) -> Reply<FilterResponse> {
        let message = request.get_ref();
        let is_small = is_small(message, message.workload.as_ref(), message.what_if.as_ref(), message.limit);
        let run_on = if is_small { RunOn::ConnectionThread } else { RunOn::PodWorkers };

        let response = self.answer(run_on, message.freshness, request, Engine::filter).await?;
        telemetry::count_verdict(Method::FILTER, feasibility_verdict(response.get_ref().feasible_count));
        Ok(response)
    }

    async fn score(&self, request: Request<ScoreRequest>) -> Reply<ScoreResponse> {
        let message = request.get_ref();
        let is_small = is_small(message, message.workload.as_ref(), message.what_if.as_ref(), message.limit);
        let run_on = if is_small { RunOn::ConnectionThread } else { RunOn::PodWorkers };

        let response = self.answer(run_on, message.freshness, request, Engine::score).await?;
        telemetry::count_verdict(Method::SCORE, feasibility_verdict(response.get_ref().feasible_count));
        Ok(response)
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<ExplainResponse> {
        let freshness = request.get_ref().freshness;
        let response = self.answer(RunOn::PodWorkers, freshness, request, Engine::explain).await?;
        telemetry::count_verdict(Method::EXPLAIN, response.get_ref().verdict());
        Ok(response)
    }

    async fn impact(&self, request: Request<ImpactRequest>) -> Reply<ImpactResponse> {
        self.answer(RunOn::JobWorkers, request.get_ref().freshness, request, Engine::impact).await
    }

    async fn place(&self, request: Request<PlaceRequest>) -> Reply<PlaceResponse> {
        let response = self.answer(RunOn::JobWorkers, request.get_ref().freshness, request, Engine::place).await?;
        telemetry::count_verdict(Method::PLACE, response.get_ref().verdict());
        Ok(response)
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

    type WatchStream = WatchStream;

    async fn watch(&self, request: Request<WatchRequest>) -> Reply<WatchStream> {
        self.engine.catch_up(request.get_ref().freshness).await;
        self.watches.open(self.engine_for(&request), request.into_inner()).await.map(Response::new)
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
