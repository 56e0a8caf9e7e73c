//! The gRPC expander that Cluster Autoscaler calls to choose among the node groups that it could scale up.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use landfall_core::decide::scale::expander::{Choice, Reason, Undecided};
use landfall_core::words::quote_safely;
use tonic::{Request, Response, Status};

use crate::engine::Engine;
use crate::proto::grpcplugin::{self as wire, BestOptionsRequest, BestOptionsResponse, expander_server};
use crate::server::telemetry;
use crate::server::workers::Workers;

/// A request repeats the pending pods in full for each node group.
pub const MAX_REQUEST_BYTES: usize = 128 << 20;
/// The autoscaler gives up after 5 s, some of which the request has spent in transit.
const TIME_LIMIT: Duration = Duration::from_secs(3);
/// The autoscaler makes one call at a time, and each can hold a very large request.
pub const MAX_CALLS: usize = 8;
/// The log gives the figures of at most this many options of a request.
const MAX_OPTIONS_LOGGED: usize = 100;

pub struct Expander {
    pub engine: Arc<Engine>,
    pub workers: Workers,
    /// In shadow mode the autoscaler gets back every option, and the choice is only logged and counted.
    pub is_shadow: bool,
}

#[tonic::async_trait]
impl expander_server::Expander for Expander {
    async fn best_options(
        &self,
        request: Request<BestOptionsRequest>,
    ) -> Result<Response<BestOptionsResponse>, Status> {
        let request = request.into_inner();
        let offered = request.options.iter().map(without_pods).collect_vec();

        let engine = self.engine.clone();
        let choosing = self.workers.run(move |budget| Ok(engine.best_options(&request, budget)));
        let choice = match tokio::time::timeout(TIME_LIMIT, choosing).await {
            Ok(Ok(choice)) => choice,
            Ok(Err(failure)) => Err(Undecided::Unsure(failure.message().into())),
            Err(_) => Err(Undecided::OutOfTime),
        };

        // An empty reply would block the scale-up, so whatever goes wrong leaves the autoscaler all its options.
        let options = match choice {
            Ok(choice) => {
                self.record_choice(&choice, &offered);
                if self.is_shadow { offered } else { choice.best.iter().map(|&best| offered[best].clone()).collect() }
            }
            Err(undecided) => {
                self.record_fallback(&undecided, &offered);
                offered
            }
        };
        Ok(Response::new(BestOptionsResponse { options }))
    }
}

impl Expander {
    fn record_choice(&self, choice: &Choice, offered: &[wire::Option]) {
        self.engine.expander_choices.count(choice.reason);
        telemetry::count_savings(choice, self.is_shadow);

        let name = |option: usize| quote_safely(&offered[option].node_group_id);
        let bills = choice.bills.iter().enumerate().take(MAX_OPTIONS_LOGGED);
        tracing::info!(
            chosen = choice.best.iter().take(MAX_OPTIONS_LOGGED).map(|&best| name(best)).join(","),
            of = offered.len(),
            reason = choice.reason.name(),
            shadow = self.is_shadow,
            least_waste = name(choice.least_waste),
            saved_gpus = choice.saved_gpus(),
            saved_price = choice.saved_price(),
            options = bills.map(|(option, bill)| format!("{}: {bill}", name(option))).join("; "),
            "the expander chose"
        );
    }

    fn record_fallback(&self, undecided: &Undecided, offered: &[wire::Option]) {
        let reason = match undecided {
            Undecided::Unsure(_) => Reason::Unsure,
            Undecided::OutOfTime => Reason::OutOfTime,
        };
        self.engine.expander_choices.count(reason);
        let doubt = undecided.to_string();
        tracing::warn!(
            of = offered.len(),
            reason = reason.name(),
            doubt,
            "the expander left the choice to the next one"
        );
    }
}

/// The autoscaler reads only the IDs of the reply, and sending the pods back would make it as large as the request.
fn without_pods(option: &wire::Option) -> wire::Option {
    wire::Option { node_group_id: option.node_group_id.clone(), node_count: option.node_count, ..Default::default() }
}
