//! Tells the taints that pass with time from those that last.
//!
//! A node has a temporary taint while it waits for something of its own, such as its GPU driver. A pod that tolerated
//! the taint would start before that is there, so the right thing is to wait.

use std::sync::Arc;

use super::{NodeSet, Snapshot};
use crate::model::{NodePool, Taint};

/// The keys of temporary taints begin with one of these. Cluster Autoscaler leaves the first three off new nodes.
const KEY_PREFIXES: [&str; 6] = [
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "karpenter.sh/unregistered",
    "readiness.k8s.io/",
];
/// The agents of Cilium and of AWS's CSI drivers each remove a taint with this ending when they have started.
const AGENT_SUFFIX: &str = "/agent-not-ready";

impl Snapshot {
    /// Whether the taint passes with time, with nobody's help.
    pub fn is_temporary(&self, taint: &Taint) -> bool {
        let is_startup_taint_of = |pool: &Arc<NodePool>| {
            pool.spec.template.spec.startup_taints.iter().any(|startup| startup.key == taint.key)
        };
        KEY_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix))
            || taint.key.ends_with(AGENT_SUFFIX)
            || self.catalog.all::<NodePool>().any(is_startup_taint_of)
    }

    /// Whether an ordinary job may tolerate the taint: it is neither temporary nor one of Kubernetes' own.
    pub fn is_meant_to_be_tolerated(&self, taint: &Taint) -> bool {
        !taint.is_system() && !self.is_temporary(taint)
    }

    /// The nodes that have any temporary taint.
    pub fn temporarily_tainted(&self) -> NodeSet {
        let mut nodes = self.nodes.none();
        for (_, tainted) in self.nodes.taints().filter(|(taint, _)| self.is_temporary(taint)) {
            tainted.add_to(&mut nodes);
        }
        nodes
    }
}
