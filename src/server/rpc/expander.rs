//! Cluster Autoscaler's expander service.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use landfall_core::decide::scale::expander::{Reason, Undecided};
use landfall_core::words::quote_safely;
use tonic::{Request, Response, Status};

use super::workers::Workers;
use crate::engine::Engine;
use crate::proto::grpcplugin::{self as wire, BestOptionsRequest, BestOptionsResponse, expander_server};

pub const MAX_REQUEST_BYTES: usize = 128 << 20;
/// The autoscaler gives up after 5 s, some of which the request has spent in transit.
const TIME_LIMIT: Duration = Duration::from_secs(3);
/// The autoscaler makes one call at a time, and each can hold a very large request.
pub const MAX_CALLS: usize = 8;

pub struct Expander {
    pub engine: Arc<Engine>,
    pub workers: Workers,
}

#[tonic::async_trait]
impl expander_server::Expander for Expander {
    async fn best_options(
        &self,
        request: Request<BestOptionsRequest>,
    ) -> Result<Response<BestOptionsResponse>, Status> {
        let (request, engine) = (request.into_inner(), self.engine.clone());
        // The autoscaler reads only the IDs, and sending the pods back would be as large as the request.
        let brief = |it: &wire::Option| wire::Option {
            node_group_id: it.node_group_id.clone(),
            node_count: it.node_count,
            ..Default::default()
        };
        let all = request.options.iter().map(brief).collect_vec();
        let choosing = self.workers.run(move |cancellation| Ok(engine.best_options(&request, cancellation)));
        let outcome = tokio::time::timeout(TIME_LIMIT, choosing).await.unwrap_or(Ok(Err(Undecided::OutOfTime)));
        // An empty reply would block the scale-up, so whatever goes wrong leaves the autoscaler all its options.
        let (options, reason, doubt) =
            match outcome.unwrap_or_else(|panic| Err(Undecided::Unsure(panic.message().into()))) {
                Ok((best, reason)) => (best.into_iter().map(|at| all[at].clone()).collect(), reason, None),
                Err(Undecided::OutOfTime) => (all.clone(), Reason::OutOfTime, None),
                Err(Undecided::Unsure(doubt)) => (all.clone(), Reason::Unsure, Some(doubt)),
            };
        self.engine.expander_choices.count(reason);
        let chosen = quote_safely(options.iter().map(|option| &option.node_group_id).join(","));
        tracing::info!(chosen, of = all.len(), reason = reason.name(), doubt, "the expander chose");
        Ok(Response::new(BestOptionsResponse { options }))
    }
}
