use super::scores::{MAX_SCORE, Tally};
use super::{Cause, Cycle, Detail, Filter, Prepared, Rejection, Scores};
use crate::index::{NodeSet, StoredNodeSet};
use crate::model::{Effect, Taint};

pub struct Untolerated<'a>(Vec<(&'a Taint, &'a StoredNodeSet)>);

impl<'a> Untolerated<'a> {
    pub fn new(cycle: &Cycle<'a>, counts: impl Fn(&Taint) -> bool) -> Self {
        let tolerations = &cycle.pod.spec.tolerations;
        Self(cycle.nodes().taints().filter(|(taint, _)| counts(taint) && !taint.is_tolerated_by(tolerations)).collect())
    }
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    Some(Box::new(Untolerated::new(cycle, Taint::blocks_scheduling)))
}

pub fn prepare_kubelet<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    Some(Box::new(Untolerated::new(cycle, |taint| taint.effect == Effect::NoExecute)))
}

impl Filter for Untolerated<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let present = self.0.iter().filter(|(_, nodes)| nodes.intersects(among));
        present
            .map(|&(taint, nodes)| Rejection::new(Cause::Taint, nodes.within(among), |_| Detail::Taint(taint.clone())))
            .collect()
    }

    fn retain(&self, nodes: &mut NodeSet) {
        self.0.iter().for_each(|(_, tainted)| tainted.remove_from(nodes));
    }
}

pub fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Scores<'static> {
    let mut tally = Tally::new(feasible);
    for (_, nodes) in Untolerated::new(cycle, |taint| taint.effect == Effect::PreferNoSchedule).0 {
        tally.add(&nodes.as_set(), 1);
    }
    let share = tally.share_of_highest();
    tally.scored(|count| MAX_SCORE - share(count))
}
