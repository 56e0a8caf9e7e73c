//! Encodes what Kueue decides.

use std::collections::BTreeMap;

use landfall_core::decide::forecast::{Hold, HoldCause, QueueDecision};
use landfall_core::decide::kueue::{FlavorFault, FlavorReason, QueueFault, Refusal, SetGrant};
use landfall_core::model::{Quantity, Text};

use super::Encoder;
use crate::engine::sentences;
use crate::proto;

impl Encoder<'_> {
    pub(super) fn queue_decision(self, decision: &QueueDecision, holds: &[Hold]) -> proto::QueueDecision {
        let behind = holds.iter().find_map(|hold| match &hold.cause {
            HoldCause::Kueue(Refusal { fault: QueueFault::Behind(head), .. }) => Some(self.visibility.name(head)),
            _ => None,
        });
        proto::QueueDecision {
            admitted: decision.has_quota && decision.victims.is_empty() && !decision.cluster_queue.is_empty(),
            local_queue: decision.local_queue.to_string(),
            cluster_queue: decision.cluster_queue.to_string(),
            borrowing: decision.is_borrowing,
            preempts: decision.victims.iter().map(|victim| self.visibility.name(victim)).collect(),
            behind: behind.unwrap_or_default(),
            pod_sets: decision.sets.iter().map(|(name, granted)| queued_pod_set(name, granted)).collect(),
            summary: sentences::queue::admission(decision, self.visibility),
        }
    }
}

fn queued_pod_set(name: &Text, granted: &SetGrant) -> proto::QueuedPodSet {
    let mut domains = BTreeMap::new();
    for (values, pods) in &granted.domains {
        *domains.entry(values.join("/")).or_default() += pods;
    }
    let flavors = granted.flavors.iter().map(|(resource, flavor)| (resource.to_string(), flavor.to_string()));
    proto::QueuedPodSet { name: name.to_string(), count: granted.count, flavors: flavors.collect(), domains }
}

pub fn limits(refusal: &Refusal) -> Vec<proto::Limit> {
    let QueueFault::NoQuota(reasons) = &refusal.fault else { return Vec::new() };
    let limit = |reason: &FlavorReason| {
        let FlavorFault::Quota(shortage) = &reason.fault else { return None };
        let print = |amount: i64| Quantity::from_amount(&shortage.resource, amount).to_string();
        Some(proto::Limit {
            name: reason.flavor.to_string(),
            resource: shortage.resource.to_string(),
            requested: print(shortage.requested),
            used: print(shortage.used),
            limit: print(shortage.nominal),
            borrowable: print(shortage.borrowable()),
        })
    };
    reasons.iter().filter_map(limit).collect()
}
