//! Encodes the answer of Impact.

use itertools::Itertools;
use landfall_core::decide::impact::{Destination, DrainFlag, DrainHold, EvictedPod, Impact, Outcome};
use landfall_core::decide::what_if::EvictionCause;
use landfall_core::model::{Key, Warning};

use super::Encoder;
use crate::engine::sentences;
use crate::proto::{self, eviction};

same_variants! {
    EvictionCause => eviction::Trigger { Taint, Drain, NodeRemoval, Labels, Preemption }
    DrainFlag => proto::DrainFlag { IgnoreDaemonSets, DeleteEmptyDirData, Force }
    DrainHold => eviction::Hold { Delayed, Blocked, SeveralBudgets }
}

impl From<&Outcome> for eviction::Outcome {
    fn from(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Replaced(Destination::Node(_)) => Self::Lands,
            Outcome::Replaced(Destination::ByPreempting { .. }) => Self::LandsByPreempting,
            Outcome::Replaced(Destination::Nowhere { .. }) => Self::FitsNowhere,
            Outcome::NoController(_) => Self::NoController,
            Outcome::NotNeeded => Self::NotNeeded,
            Outcome::JobFails(_) => Self::JobFails,
        }
    }
}

impl Encoder<'_> {
    /// Fills in all but the snapshot.
    pub fn impact(self, impact: Impact) -> proto::ImpactResponse {
        let of_pods = impact.pods.iter().flat_map(|evicted| self.warnings_about(evicted));
        let warnings = self.warnings(of_pods.chain(impact.warnings).collect());
        proto::ImpactResponse {
            snapshot: None,
            warnings: warnings.into_iter().unique().collect(),
            evictions: impact.pods.iter().map(|evicted| self.eviction(evicted)).collect(),
            drain_flags: drain_flags(&impact.drain_flags),
        }
    }

    /// A warning can quote the pod's spec, so a hidden pod's keep only their kind.
    fn warnings_about(self, evicted: &EvictedPod) -> Vec<Warning> {
        let pod = &evicted.eviction.pod.key;
        if evicted.warnings.is_empty() || self.visibility.may_see(pod) {
            return evicted.warnings.clone();
        }
        let message = format!("this concerns a hidden pod of {}", pod.namespace);
        evicted.warnings.iter().map(|warning| Warning::new(warning.kind, &message)).collect()
    }

    fn eviction(self, evicted: &EvictedPod) -> proto::Eviction {
        let EvictedPod { eviction, outcome, drain_hold, .. } = evicted;
        let pod = &eviction.pod.key;
        let mut encoded = proto::Eviction {
            pod: self.visibility.name(pod),
            pod_ref: Some(self.visibility.pod_ref(pod)),
            node: eviction.node.to_string(),
            cause: sentences::eviction_cause(&eviction.cause, self.visibility),
            trigger: eviction::Trigger::from(&eviction.cause).into(),
            after_seconds: eviction.after_seconds,
            is_replaced: matches!(outcome, Outcome::Replaced(_)),
            outcome: eviction::Outcome::from(outcome).into(),
            drain_flags: drain_flags(&evicted.drain_flags),
            ..Default::default()
        };
        match outcome {
            Outcome::Replaced(destination) | Outcome::NoController(destination) => {
                self.add_destination(&mut encoded, destination, pod);
            }
            Outcome::JobFails(failure) => encoded.obstacle = sentences::job_failure(*failure),
            Outcome::NotNeeded => {}
        }
        if let Some(hold) = drain_hold {
            let budgets = match hold {
                DrainHold::Delayed(budget) | DrainHold::Blocked(budget) => std::slice::from_ref(budget),
                DrainHold::SeveralBudgets(budgets) => budgets,
            };
            encoded.set_hold(hold.into());
            encoded.disruption_budgets = budgets.iter().map(|budget| self.visibility.name(budget)).collect();
        }
        encoded
    }

    fn add_destination(self, encoded: &mut proto::Eviction, destination: &Destination, pod: &Key) {
        match destination {
            Destination::Node(node) => encoded.lands_on = node.to_string(),
            Destination::ByPreempting { node, preemption } => {
                encoded.lands_on = node.to_string();
                encoded.victims = self.victim_refs(preemption);
            }
            Destination::Nowhere { cause, reasons, candidate_count } => {
                encoded.set_main_cause(cause.as_ref().into());
                // The main cause can quote the pod's claims and selectors, and those are often named after it.
                encoded.obstacle = if self.visibility.may_see(pod) {
                    sentences::main_cause(cause, self.visibility)
                } else {
                    sentences::scheduler::nameless_cause(cause, reasons, *candidate_count)
                };
            }
        }
    }
}

fn drain_flags(flags: &[DrainFlag]) -> Vec<i32> {
    flags.iter().map(|flag| proto::DrainFlag::from(flag).into()).collect()
}
