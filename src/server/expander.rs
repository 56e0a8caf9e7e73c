//! Cluster Autoscaler's expander.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use itertools::Itertools;
use tonic::{Request, Response, Status};

use super::{Engine, Workers};
use crate::decide::place::Halt;
use crate::decide::scale::expander::{self, Expansion, PendingPod, Reason, Undecided};
use crate::manifest::{protobuf, quote_safely};
use crate::proto::Freshness;
use crate::proto::grpcplugin::{self as wire, BestOptionsRequest, BestOptionsResponse, expander_server};

pub const MAX_REQUEST_BYTES: usize = 128 << 20;
/// The autoscaler gives up after 5 s, some of which the request has spent in transit.
const TIME_LIMIT: Duration = Duration::from_secs(3);
/// The autoscaler makes one call at a time, and each can hold a very large request.
pub const MAX_CALLS: usize = 8;

/// How often each reason has decided.
#[derive(Default)]
pub struct Choices(Mutex<BTreeMap<Reason, u64>>);

impl Choices {
    fn count(&self, reason: Reason) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(reason).or_default() += 1;
    }

    pub fn by_name(&self) -> BTreeMap<String, u64> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .map(|(reason, count)| (reason.name().into(), *count))
            .collect()
    }
}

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
        let choosing = self.workers.run(move |halt| Ok(engine.best_options(&request, halt)));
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

impl Engine {
    /// The positions of the best of the request's options.
    pub fn best_options(&self, request: &BestOptionsRequest, halt: &Halt) -> Result<(Vec<usize>, Reason), Undecided> {
        let fresh = Freshness { refuse_stale: true, at_least: None };
        let (revision, _) = self.view(Some(fresh)).map_err(|status| Undecided::Unsure(status.message().into()))?;
        let mut decoded = HashMap::<&[u8], Arc<PendingPod>>::default();
        let mut expansions = Vec::new();
        for option in &request.options {
            halt.check()?;
            let id = &option.node_group_id;
            let unsure = |problem: &dyn std::fmt::Display| {
                Undecided::Unsure(quote_safely(format_args!("group {id}: {problem}")))
            };
            // An autoscaler that sends both forms has the same in each.
            let template = request
                .node_bytes_map
                .get(id)
                .or(request.node_map.get(id))
                .ok_or_else(|| unsure(&"it has no template"))?;
            let mut pods = Vec::new();
            for bytes in if option.pod_bytes.is_empty() { &option.pod } else { &option.pod_bytes } {
                if !decoded.contains_key(&bytes[..]) {
                    decoded.insert(bytes, Arc::new(protobuf::pod(bytes).map_err(|error| unsure(&error))?.into()));
                }
                pods.push(decoded[&bytes[..]].clone());
            }
            expansions.push(Expansion {
                template: protobuf::node(template).map_err(|error| unsure(&error))?,
                node_count: option.node_count.max(0).into(),
                pods,
                price: self.settings.node_groups.iter().find(|group| group.name == id).and_then(|group| group.price),
            });
        }
        expander::choose(&revision.snapshot, &expansions, halt)
    }
}
