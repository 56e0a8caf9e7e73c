use super::{Cause, Cycle, Detail, Filter, Prepared, Rejection};
use crate::index::{NodeSet, StoredNodeSet};
use crate::model::Taint;

struct Cordons<'a>(&'a StoredNodeSet);

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    let cordoned = cycle.nodes().cordoned();
    // The toleration counts whether or not the node carries the taint.
    let applies = !cordoned.is_empty() && !Taint::cordon().is_tolerated_by(&cycle.pod.spec.tolerations);
    applies.then(|| Box::new(Cordons(cordoned)) as _)
}

impl Filter for Cordons<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        vec![Rejection::new(Cause::Cordoned, self.0.within(among), |_| Detail::Cordon)]
    }

    fn retain(&self, nodes: &mut NodeSet) {
        self.0.remove_from(nodes);
    }
}
