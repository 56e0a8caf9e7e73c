//! The TaintToleration plugin: rejects nodes with a NoSchedule or NoExecute taint that the pod does not tolerate, and
//! prefers nodes with fewer untolerated PreferNoSchedule taints.

use super::scores::RawScores;
use super::{Cause, Cycle, Detail, Filter, Prepared, Rejection, Scores};
use crate::budget::Budget;
use crate::index::{NodeSet, Snapshot, StoredNodeSet};
use crate::model::{Effect, Taint};

/// How many words of a node set are combined with another's in one of a budget's steps.
const WORDS_PER_STEP: usize = 8;

/// The taints in the cluster that the pod does not tolerate, each with the nodes that carry it.
pub struct UntoleratedTaints<'a> {
    taints: Vec<(&'a Taint, &'a StoredNodeSet)>,
    cluster: &'a Snapshot,
    budget: &'a Budget,
}

impl<'a> UntoleratedTaints<'a> {
    /// Looks only at the taints for which `is_relevant` holds.
    pub fn new(cycle: &Cycle<'a>, is_relevant: impl Fn(&Taint) -> bool) -> Self {
        let tolerations = &cycle.pod.spec.tolerations;
        let steps_per_taint = tolerations.len() + cycle.nodes().all().as_slice().len() / WORDS_PER_STEP;

        let mut taints = Vec::new();
        for (taint, tainted) in cycle.nodes().taints().filter(|(taint, _)| is_relevant(taint)) {
            if cycle.budget.spend(steps_per_taint).is_err() {
                break;
            }
            if !taint.is_tolerated_by(tolerations) {
                taints.push((taint, tainted));
            }
        }
        Self { taints, cluster: cycle.cluster, budget: cycle.budget }
    }
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    Some(Box::new(UntoleratedTaints::new(cycle, Taint::blocks_scheduling)))
}

/// A kubelet refuses a pod only for NoExecute taints.
pub fn prepare_kubelet<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    Some(Box::new(UntoleratedTaints::new(cycle, |taint| taint.effect == Effect::NoExecute)))
}

impl Filter for UntoleratedTaints<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let mut rejections = Vec::new();
        for &(taint, tainted) in &self.taints {
            if tainted.intersects(among) {
                // A what-if change can bring any number of taints.
                if self.budget.check_bytes(rejections.len() * size_of_val(among.as_slice())).is_err() {
                    break;
                }
                let nodes = tainted.within(among);
                rejections.push(if self.cluster.is_temporary(taint) {
                    Rejection::new(Cause::TemporaryTaint, nodes, |_| Detail::TemporaryTaint(taint.clone()))
                } else {
                    Rejection::new(Cause::Taint, nodes, |_| Detail::Taint(taint.clone()))
                });
            }
        }
        rejections
    }

    fn retain(&self, nodes: &mut NodeSet) {
        for (_, tainted) in &self.taints {
            tainted.remove_from(nodes);
        }
    }
}

pub fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Scores<'static> {
    let untolerated = UntoleratedTaints::new(cycle, |taint| taint.effect == Effect::PreferNoSchedule);
    let mut taint_counts = RawScores::new(feasible);
    for (_, tainted) in untolerated.taints {
        if cycle.budget.spend(feasible.as_slice().len()).is_err() {
            break;
        }
        taint_counts.add(&tainted.as_set(), 1);
    }
    taint_counts.normalised_in_reverse()
}
