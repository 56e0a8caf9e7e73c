//! The handler that ranks Cluster Autoscaler's options for a scale-up.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use landfall_core::budget::Budget;
use landfall_core::decide::scale::expander::{self, Choice, Expansion, PendingPod, Reason, Undecided};
use landfall_core::index::Snapshot;
use landfall_core::manifest::protobuf;
use landfall_core::words::quote_safely;

use super::Engine;
use crate::proto::Freshness;
use crate::proto::grpcplugin::{self, BestOptionsRequest};

/// How often each reason has decided a choice.
#[derive(Default)]
pub struct Choices(Mutex<BTreeMap<Reason, u64>>);

impl Choices {
    pub fn count(&self, reason: Reason) {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *counts.entry(reason).or_default() += 1;
    }

    pub fn by_name(&self) -> BTreeMap<String, u64> {
        let counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        counts.iter().map(|(reason, count)| (reason.name().into(), *count)).collect()
    }
}

/// Pods by their encoding. A pod is the same bytes in each option that lists it, and is decoded once.
type DecodedPods<'a> = HashMap<&'a [u8], Arc<PendingPod>>;

impl Engine {
    pub fn best_options(&self, request: &BestOptionsRequest, budget: &Budget) -> Result<Choice, Undecided> {
        let fresh_only = Freshness { refuse_stale: true, at_least: None };
        let (revision, _) = self.view(Some(fresh_only)).map_err(|error| Undecided::Unsure(error.0.message().into()))?;
        let mut decoded = DecodedPods::default();
        let mut expansions = Vec::new();
        for option in &request.options {
            budget.check()?;
            let id = &option.node_group_id;
            let unsure = |problem: &dyn Display| Undecided::Unsure(quote_safely(format_args!("group {id}: {problem}")));
            // The protocol has two forms of each pod and template. An autoscaler that sends both has the same in each.
            let template = request.node_bytes_map.get(id).or(request.node_map.get(id));
            let template = template.ok_or_else(|| unsure(&"it has no template"))?;
            expansions.push(Expansion {
                template: protobuf::node(template).map_err(|error| unsure(&error))?,
                node_count: option.node_count.max(0).into(),
                pods: pods_of(option, &revision.snapshot, &mut decoded, budget)?,
                price: self.settings.node_groups.iter().find(|group| group.name == id).and_then(|group| group.price),
            });
        }
        expander::choose(&revision.snapshot, &self.settings, &expansions, budget)
    }
}

fn pods_of<'a>(
    option: &'a grpcplugin::Option,
    cluster: &Snapshot,
    decoded: &mut DecodedPods<'a>,
    budget: &Budget,
) -> Result<Vec<Arc<PendingPod>>, Undecided> {
    let encoded_pods = if option.pod_bytes.is_empty() { &option.pod } else { &option.pod_bytes };
    let mut listed = foldhash::HashSet::default();
    let mut pods = Vec::new();
    for bytes in encoded_pods {
        // Decoding takes about a step for each byte.
        budget.spend(1 + bytes.len())?;
        let decode = || Arc::new(protobuf::pod(bytes).map(|pod| PendingPod::new(pod, cluster)).unwrap_or_default());
        let pod = decoded.entry(bytes).or_insert_with(decode);
        if listed.insert(Arc::as_ptr(pod)) {
            pods.push(pod.clone());
        }
    }
    Ok(pods)
}
