//! The DaemonSet pods that a new node would start with.

use itertools::Itertools;

use crate::budget::Budget;
use crate::decide::{AdmittedPod, Candidates, Fork, Pipeline, PodQuery, Reservation};
use crate::index::{Relation, Snapshot};
use crate::manifest::{PodSet, Workload};
use crate::model::{
    DaemonSet, Features, Meta, Node, NodeTerm, OwnerReference, Pod, PodInfo, PodInterners, PodSpec, Profile, Settings,
};
use crate::rules::{Cycle, WarningLog};

/// One pod for each of a cluster's DaemonSets, on no node.
pub struct DaemonPods {
    pods: Vec<Pod>,
    features: Features,
}

impl DaemonPods {
    /// Made from the DaemonSets themselves and, for those that the source lacks, from one running pod of each.
    pub fn of(cluster: &Snapshot, settings: &Settings, budget: &Budget) -> Self {
        let declared = cluster.catalog.all::<DaemonSet>().map(|daemon_set| {
            let template = &daemon_set.spec.template;
            let metadata = Meta { labels: template.metadata.labels.clone(), ..daemon_set.metadata.clone() };
            admitted(Pod { metadata, spec: template.spec.clone(), ..Pod::default() }, cluster, settings, budget)
        });
        let running = cluster.links.firsts(Relation::Daemon).filter_map(|(daemon_set, first_pod)| {
            let mut pod = cluster.pod(first_pod)?.to_pod();
            pod.metadata.name = daemon_set.name.clone();
            unpin(&mut pod.spec);
            Some(pod)
        });
        let pods = declared.chain(running).unique_by(|pod| pod.metadata.key()).map(for_a_new_node).collect();
        Self { pods, features: cluster.features() }
    }

    /// A cluster of just this node, in slot 0, with the pods that would run on it.
    pub fn on_new(&self, node: Node, budget: &Budget) -> Snapshot {
        let profile = Profile::default();
        let unheard = WarningLog::default();
        let mut alone = Fork::of(&Snapshot::with_features(self.features));
        alone.put_node(node);
        for pod in &self.pods {
            let cycle = Cycle::new(alone.snapshot(), pod, &profile, &unheard, budget);
            let landing = Pipeline::new(&cycle, cycle.nodes().all()).feasible().minimum();
            if let Some(slot) = landing {
                alone.bind(PodInfo::new(pod.clone(), &mut PodInterners::default()), slot, Reservation::default());
            }
        }
        alone.into_snapshot()
    }
}

/// A template's pod with what admission adds to it, such as a LimitRange's defaults and a RuntimeClass's overhead.
fn admitted(pod: Pod, cluster: &Snapshot, settings: &Settings, budget: &Budget) -> Pod {
    let set = PodSet { pod, count: 1, ..PodSet::default() };
    let workload = Workload::default();
    let candidates = Candidates::default();
    let query = PodQuery { cluster, settings, workload: &workload, set: &set, candidates: &candidates, budget };
    // One that would be refused is still counted, since someone will mend it and it will then take its room.
    AdmittedPod::new(query).map_or_else(|_| set.pod.clone(), |admitted| admitted.pod)
}

/// Undoes the node affinity with which the controller ties each of its pods to one node, by name.
fn unpin(spec: &mut PodSpec) {
    spec.node_name = "".into();
    let required = &mut spec.affinity.node_affinity.required;
    if let Some(selector) = required {
        for term in &mut selector.node_selector_terms {
            term.match_fields.clear();
        }
        if selector.node_selector_terms.iter().any(NodeTerm::is_empty) {
            *required = None;
        }
    }
}

/// Drops what depends on the rest of the cluster, since only the node decides whether the pod is meant to run on it.
fn for_a_new_node(Pod { metadata, mut spec, .. }: Pod) -> Pod {
    spec.volumes.clear();
    spec.resource_claims.clear();
    spec.topology_spread_constraints.clear();
    spec.affinity.pod_affinity = Default::default();
    let owner = OwnerReference {
        kind: "DaemonSet".into(),
        name: metadata.name.clone(),
        controller: true,
        ..OwnerReference::default()
    };
    let metadata = Meta { owner_references: vec![owner], deletion_timestamp: None, ..metadata };
    Pod { metadata, spec, ..Pod::default() }
}
