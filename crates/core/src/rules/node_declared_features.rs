//! The NodeDeclaredFeatures plugin: rejects nodes whose kubelet does not declare a feature that the pod needs.

use super::{Cause, Cycle, Detail, Filter, Prepared, Rejection};
use crate::index::{NodeSet, Nodes};
use crate::model::{Gate, Schema, WarningKind};

struct NodeDeclaredFeatures<'a> {
    nodes: &'a Nodes,
    /// A node declares each of these features under the name of its gate.
    needed: Vec<Gate>,
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    if !cycle.features.is_on(Gate::NodeDeclaredFeatures) {
        return None;
    }
    let needed: Vec<_> = cycle.pod.spec.needed_node_features().collect();
    let first = needed.first()?;

    if cycle.cluster.catalog.schema() < Schema::FEATURES {
        let message = format!(
            "the pod needs nodes that declare {first}, and every node is assumed to: the source comes from an earlier \
             release of Landfall, so upgrade the upstream or take a new snapshot"
        );
        cycle.warning_log.warn(WarningKind::NotModelled, message);
        return None;
    }
    Some(Box::new(NodeDeclaredFeatures { nodes: cycle.nodes(), needed }))
}

impl Filter for NodeDeclaredFeatures<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let mut rejections = Vec::with_capacity(self.needed.len());
        for &feature in &self.needed {
            let mut failing = among.clone();
            if let Some(declaring) = self.nodes.declaring(feature.name()) {
                declaring.remove_from(&mut failing);
            }
            let explain = move |_| Detail::UndeclaredFeature(feature);
            rejections.push(Rejection::new(Cause::UndeclaredFeature, failing, explain));
        }
        rejections
    }
}
