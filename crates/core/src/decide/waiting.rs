//! Whether waiting can help a pod that does not fit: the difference between NOT NOW and NEVER.
//!
//! Waiting frees what running pods hold, except for DaemonSets' pods and static pods, which last as long as their node.
//! It also lifts temporary taints.

use super::Diagnosis;
use crate::index::NodeSet;
use crate::model::Plugin;
use crate::rules::{self, Cause};

/// The plugins for which a node's own pods alone can make it fail.
const HELD_BY_NODE_PODS: [Plugin; 3] = [Plugin::NodeResourcesFit, Plugin::NodePorts, Plugin::InterPodAffinity];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Fits,
    FitsByPreempting,
    /// It would fit if running pods left, and temporary taints passed.
    NotNow,
    /// The workload or the nodes have to change.
    Never,
    /// It is not known to fit anywhere, but on some nodes a bound or an unevaluated selector left that unsettled.
    Unknown,
}

impl Diagnosis<'_> {
    /// The candidates on which the pod would fit if all the pods left that can.
    pub fn worth_waiting_for(&self) -> NodeSet {
        let cycle = self.pipeline.cycle;
        if self.pipeline.pre_filter_rejection.as_ref().is_some_and(|rejection| !rejection.is_transient) {
            return cycle.nodes().none();
        }
        let mut nodes = self.pipeline.candidates.clone();
        // An unsettled node gets the benefit of the doubt, since NEVER has to be certain.
        let lasts = |cause: &Cause| !cause.is_transient() && *cause != Cause::DevicesUnsettled;
        for rejection in self.findings.iter().filter(|rejection| lasts(&rejection.cause)) {
            nodes.difference_with(&rejection.nodes);
        }

        let vacated = cycle.cluster.vacated();
        let vacated_cycle = cycle.again(&vacated, cycle.pod);
        let rejects_now = |plugin: &Plugin| self.findings.iter().any(|rejection| rejection.cause.plugin() == *plugin);
        for plugin in HELD_BY_NODE_PODS.into_iter().filter(rejects_now) {
            let Ok(Some(filter)) = rules::prepare(plugin, &vacated_cycle) else { continue };
            // Other causes, such as pod affinity that finds no pod, come only of the cluster's being vacated.
            for rejection in filter.rejections(&nodes).iter().filter(|rejection| rejection.cause.is_transient()) {
                nodes.difference_with(&rejection.nodes);
            }
        }
        nodes
    }
}
