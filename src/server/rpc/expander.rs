//! The gRPC expander that Cluster Autoscaler calls to choose among the node groups that it could scale up.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use landfall_core::decide::scale::expander::{Reason, Undecided};
use landfall_core::words::quote_safely;
use tonic::{Request, Response, Status};

use crate::engine::Engine;
use crate::proto::grpcplugin::{self as wire, BestOptionsRequest, BestOptionsResponse, expander_server};
use crate::server::workers::Workers;

/// A request repeats the pending pods in full for each node group.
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
        let request = request.into_inner();
        let offered = request.options.iter().map(without_pods).collect_vec();
        let offered_count = offered.len();

        let engine = self.engine.clone();
        let choosing = self.workers.run(move |budget| Ok(engine.best_options(&request, budget)));
        let choice = match tokio::time::timeout(TIME_LIMIT, choosing).await {
            Ok(Ok(choice)) => choice,
            Ok(Err(failure)) => Err(Undecided::Unsure(failure.message().into())),
            Err(_) => Err(Undecided::OutOfTime),
        };

        // An empty reply would block the scale-up, so whatever goes wrong leaves the autoscaler all its options.
        let (options, reason) = match &choice {
            Ok((best, reason)) => (best.iter().map(|&index| offered[index].clone()).collect(), *reason),
            Err(Undecided::OutOfTime) => (offered, Reason::OutOfTime),
            Err(Undecided::Unsure(_)) => (offered, Reason::Unsure),
        };
        let doubt = match choice {
            Err(Undecided::Unsure(doubt)) => Some(doubt),
            _ => None,
        };

        self.engine.expander_choices.count(reason);
        let chosen = quote_safely(options.iter().map(|option| &option.node_group_id).join(","));
        tracing::info!(chosen, of = offered_count, reason = reason.name(), doubt, "the expander chose");
        Ok(Response::new(BestOptionsResponse { options }))
    }
}

/// The autoscaler reads only the IDs of the reply, and sending the pods back would make it as large as the request.
fn without_pods(option: &wire::Option) -> wire::Option {
    wire::Option { node_group_id: option.node_group_id.clone(), node_count: option.node_count, ..Default::default() }
}
