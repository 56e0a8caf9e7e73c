//! What holds up `kubectl drain`: pods that it refuses without a flag, and PodDisruptionBudgets.
//!
//! Only a drain goes through the Eviction API. A taint, a preemption or a node's removal deletes pods whatever their
//! budgets say.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;

use super::EvictedPod;
use crate::model::{Catalog, Key, Kind, PodDisruptionBudget, PodInfo, Schema, WarningKind};
use crate::rules::WarningLog;

/// A flag without which `kubectl drain` refuses a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DrainFlag {
    /// A DaemonSet's pod runs there.
    IgnoreDaemonSets,
    /// A pod has an emptyDir volume, whose data would be lost.
    DeleteEmptyDirData,
    /// A pod has no controller.
    Force,
}

/// How PodDisruptionBudgets keep a pod from being evicted at once.
#[derive(Clone, Debug, PartialEq)]
pub enum DrainHold {
    /// The budget allows it once the replacements of pods evicted earlier are ready.
    Delayed(Key),
    /// The budget allows no more disruptions, and nothing that the drain leads to will change that.
    Blocked(Key),
    /// The pod is under several budgets, and the Eviction API refuses any such pod.
    SeveralBudgets(Vec<Key>),
}

pub(super) fn flags_for(pod: &PodInfo, catalog: &Catalog, warning_log: &WarningLog) -> Vec<DrainFlag> {
    let mut flags = Vec::new();
    if pod.spec().volumes.iter().any(|volume| volume.empty_dir.is_some()) {
        flags.push(DrainFlag::DeleteEmptyDirData);
    }
    if pod.controller().is_none() {
        flags.push(DrainFlag::Force);
    }
    if catalog.schema() < Schema::EVICTIONS {
        let message = "the source does not keep emptyDir volumes, so the drain may also need --delete-emptydir-data";
        warning_log.warn(WarningKind::NotModelled, message);
    }
    flags
}

/// The evictions that a drain has charged to each PodDisruptionBudget so far.
#[derive(Default)]
pub(super) struct DisruptionLedger(HashMap<Key, Disruptions>);

#[derive(Default)]
struct Disruptions {
    evicted: i32,
    /// Those of them that no running pod replaces, so that the budget never gets them back.
    lost: i32,
}

impl DisruptionLedger {
    /// Charges the eviction to the pod's budget, and says whether that holds it up.
    pub fn charge(&mut self, evicted: &EvictedPod, catalog: &Catalog, warning_log: &WarningLog) -> Option<DrainHold> {
        warning_log.consult(&[Kind::PodDisruptionBudget]);
        let budgets = budgets_of(&evicted.eviction.pod, catalog);
        let budget = match budgets[..] {
            [] => return None,
            [only] => only,
            _ => return Some(DrainHold::SeveralBudgets(budgets.iter().map(|budget| budget.metadata.key()).collect())),
        };

        let key = budget.metadata.key();
        let allowed = budget.status.disruptions_allowed;
        let disruptions = self.0.entry(key.clone()).or_default();
        if disruptions.lost >= allowed {
            if budget.status.current_healthy < budget.status.expected_pods {
                let message = "a disruption budget has pods that are not ready: the drain may evict those, and may go \
                               on once they are ready";
                warning_log.warn(WarningKind::NotModelled, message);
            }
            return Some(DrainHold::Blocked(key));
        }
        disruptions.evicted += 1;
        if !evicted.outcome.is_running_again() {
            disruptions.lost += 1;
        }
        (disruptions.evicted > allowed).then_some(DrainHold::Delayed(key))
    }
}

/// For the Eviction API, an empty selector matches every pod of the namespace, and an absent one matches none.
pub fn budgets_of<'a>(pod: &'a PodInfo, catalog: &'a Catalog) -> Vec<&'a Arc<PodDisruptionBudget>> {
    let budgets = catalog.in_namespace::<PodDisruptionBudget>(&pod.key.namespace);
    budgets
        .filter(|budget| budget.spec.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels)))
        .collect_vec()
}
