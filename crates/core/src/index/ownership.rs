//! Finds pods other than by their names or nodes: those of a namespace, those that wait, and those of a workload.

use std::sync::Arc;

use super::{Namespaces, NodeSet, Relation, Snapshot};
use crate::budget::{Budget, Exhausted};
use crate::model::kueue::KueueWorkload;
use crate::model::{Key, Kind, OwnerReference, PodInfo, Text, group_of};

/// A LeaderWorkerSet's worker has the longest chain of controllers, at four. The bound also ends a cycle of owners.
const MAX_CONTROLLERS: usize = 5;
const INFERENCE_SERVICE_LABEL: &str = "serving.kserve.io/inferenceservice";
const STEPS_PER_LOOKUP: usize = 20;

impl Snapshot {
    /// The pods that have no node, in order of key.
    pub fn unbound_pods(&self) -> impl Iterator<Item = &Arc<PodInfo>> {
        self.links.all(Relation::Unbound).filter_map(|(_, key)| self.pod(key))
    }

    pub fn nodes_with_terminating_pods(&self) -> NodeSet {
        self.nodes.set_of(self.links.firsts(Relation::Terminating).filter_map(|(node, _)| self.nodes.slot(&node.name)))
    }

    /// The pods of a namespace, those without a node first. This looks only at the nodes that run any of them.
    pub fn pods_in(&self, namespace: &Text, budget: &Budget) -> Result<Vec<&Arc<PodInfo>>, Exhausted> {
        let groups = self.label_groups.matching(Namespaces::Only(std::slice::from_ref(namespace)), std::iter::empty());
        let nodes = self.nodes.set_of(groups.flat_map(|group| group.pod_nodes.iter()));

        let unbound = self.links.all(Relation::Unbound).map(|(_, key)| key).filter(|key| key.namespace == *namespace);
        let mut pods: Vec<_> = unbound.filter_map(|key| self.pod(key)).collect();
        budget.spend(pods.len() * STEPS_PER_LOOKUP)?;
        for on_node in self.nodes.in_order(&nodes).map(|node| self.pods_by_node.on(node)) {
            budget.spend(on_node.len())?;
            pods.extend(on_node.iter().filter(|pod| pod.key.namespace == *namespace));
        }
        Ok(pods)
    }

    /// The unfinished Workloads that Kueue has made for an object.
    pub fn workloads_of(&self, kind: &str, owner: &Key) -> impl Iterator<Item = &Arc<KueueWorkload>> + use<'_> {
        let keys = self.links.from(Relation::QueuedWorkload, Relation::owner(kind, owner));
        keys.filter_map(|key| self.catalog.get(&key.namespace, &key.name))
    }

    /// The pod's controller, then that one's, and so on for as long as the source has them.
    pub fn controllers_of<'a>(&'a self, pod: &'a PodInfo) -> impl Iterator<Item = &'a OwnerReference> {
        let next = |owner: &&OwnerReference| {
            let key = Key::new(&pod.key.namespace, &owner.name);
            self.catalog.object(Kind::of_owner(owner)?, &key)?.controller()
        };
        std::iter::successors(pod.controller(), next).take(MAX_CONTROLLERS)
    }

    /// The pods that the workload of this kind and key has made, itself or through others.
    pub fn pods_of(&self, kind: Kind, workload: &Key, budget: &Budget) -> Result<Vec<&Arc<PodInfo>>, Exhausted> {
        let is_workload = |owner: &OwnerReference| owner.name == workload.name && Kind::of_owner(owner) == Some(kind);
        // Controllers name what they make after themselves, which spares most pods the lookups.
        let stem = workload.name.get(..workload.name.len().min(SURELY_KEPT_OF_A_NAME)).unwrap_or_default();
        let mut pods = self.pods_in(&workload.namespace, budget)?;
        pods.retain(|pod| {
            // Under Knative, its chain of owners goes through kinds that Landfall does not read.
            if kind == Kind::InferenceService {
                return pod.labels.get(INFERENCE_SERVICE_LABEL) == Some(&workload.name);
            }
            pod.controller().is_some_and(|owner| owner.name.starts_with(stem))
                && self.controllers_of(pod).any(is_workload)
        });
        Ok(pods)
    }
}

/// Controllers shorten a long name before they add to it, but to no less than this.
const SURELY_KEPT_OF_A_NAME: usize = 20;

impl Kind {
    /// The kind of an owner, if Landfall reads it.
    pub fn of_owner(owner: &OwnerReference) -> Option<Self> {
        if owner.api_version.is_empty() {
            return Self::of_object("", &owner.kind);
        }
        Self::in_group(group_of(&owner.api_version), &owner.kind)
    }
}
