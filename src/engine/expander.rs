//! The handler that ranks Cluster Autoscaler's options.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use landfall_core::cancellation::Cancellation;
use landfall_core::decide::scale::expander::{self, Expansion, PendingPod, Reason, Undecided};
use landfall_core::manifest::protobuf;
use landfall_core::words::quote_safely;

use super::Engine;
use crate::proto::Freshness;
use crate::proto::grpcplugin::BestOptionsRequest;

/// How often each reason has decided.
#[derive(Default)]
pub struct Choices(Mutex<BTreeMap<Reason, u64>>);

impl Choices {
    pub fn count(&self, reason: Reason) {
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

impl Engine {
    /// The positions of the best of the request's options.
    pub fn best_options(
        &self,
        request: &BestOptionsRequest,
        cancellation: &Cancellation,
    ) -> Result<(Vec<usize>, Reason), Undecided> {
        let fresh = Freshness { refuse_stale: true, at_least: None };
        let (revision, _) = self.view(Some(fresh)).map_err(|error| Undecided::Unsure(error.0.message().into()))?;
        let mut decoded = HashMap::<&[u8], Arc<PendingPod>>::default();
        let mut expansions = Vec::new();
        for option in &request.options {
            cancellation.check()?;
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
        expander::choose(&revision.snapshot, &expansions, cancellation)
    }
}
