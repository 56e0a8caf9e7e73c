//! The NodeUnschedulable plugin: rejects cordoned nodes, unless the pod tolerates the taint of a cordon.

use super::{Cause, Cycle, Detail, Filter, Prepared, Rejection};
use crate::index::{NodeSet, StoredNodeSet};
use crate::model::Taint;

struct NodeUnschedulable<'a> {
    cordoned: &'a StoredNodeSet,
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    let cordoned = cycle.nodes().cordoned();
    // The toleration counts whether or not the node carries the taint.
    if cordoned.is_empty() || Taint::cordon().is_tolerated_by(&cycle.pod.spec.tolerations) {
        return None;
    }
    Some(Box::new(NodeUnschedulable { cordoned }))
}

impl Filter for NodeUnschedulable<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        vec![Rejection::new(Cause::Cordoned, self.cordoned.within(among), |_| Detail::Cordon)]
    }

    fn retain(&self, nodes: &mut NodeSet) {
        self.cordoned.remove_from(nodes);
    }
}
