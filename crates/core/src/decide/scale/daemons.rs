//! The DaemonSet pods that a new node would start with.

use itertools::Itertools;

use crate::decide::Pipeline;
use crate::index::{Relation, Snapshot};
use crate::model::{
    Binding, DaemonSet, Event, Meta, Node, NodeTerm, OwnerReference, Pod, PodInfo, PodInterners, PodSpec, Profile,
    Text, Version,
};
use crate::rules::{Cycle, WarningLog};

pub struct Daemons(Vec<Pod>);

impl Daemons {
    /// From the DaemonSets themselves and, for those that the source lacks, from one pod of each.
    pub fn of(cluster: &Snapshot) -> Self {
        let declared = cluster.catalog.all::<DaemonSet>().map(|set| {
            let metadata = Meta { labels: set.spec.template.metadata.labels.clone(), ..set.metadata.clone() };
            Pod { metadata, spec: set.spec.template.spec.clone(), ..Pod::default() }
        });
        let seen = cluster.links.firsts(Relation::Daemon).filter_map(|(set, pod)| {
            let mut pod = cluster.pod(pod)?.to_pod();
            pod.metadata.name = set.name.clone();
            unpin(&mut pod.spec);
            Some(pod)
        });
        Self(declared.chain(seen).unique_by(Pod::key).map(as_new).collect())
    }

    /// A cluster of just this node, with the daemons that would run on it.
    pub fn on_new(&self, node: Node) -> Snapshot {
        let (mut alone, name, profile, warning_log) =
            (Snapshot::default(), node.name().clone(), Profile::default(), WarningLog::default());
        alone.apply(&Event::apply(node));
        for pod in &self.0 {
            let cycle = Cycle::new(&alone, pod, &profile, Version::DEFAULT, &warning_log);
            if !Pipeline::new(&cycle, alone.nodes.all()).feasible().is_clear() {
                let pod_info = PodInfo::new(pod.clone(), &mut PodInterners::default());
                alone.apply(&Event::apply(PodInfo { binding: Binding::Bound(name.clone()), ..pod_info }));
            }
        }
        alone
    }
}

/// The controller ties each pod to its node by adding the node's name to every term.
fn unpin(spec: &mut PodSpec) {
    spec.node_name = Text::default();
    spec.affinity.node_affinity.required.take_if(|required| {
        required.node_selector_terms.iter_mut().for_each(|term| term.match_fields.clear());
        required.node_selector_terms.iter().any(NodeTerm::is_empty)
    });
}

/// Only the node decides whether a daemon is meant to run on it.
fn as_new(Pod { metadata, mut spec, .. }: Pod) -> Pod {
    (spec.volumes, spec.resource_claims, spec.topology_spread_constraints, spec.affinity.pod_affinity) =
        Default::default();
    let owner = OwnerReference {
        kind: "DaemonSet".into(),
        name: metadata.name.clone(),
        controller: true,
        ..OwnerReference::default()
    };
    let metadata = Meta { owner_references: vec![owner], deletion_timestamp: None, ..metadata };
    Pod { metadata, spec, ..Pod::default() }
}
