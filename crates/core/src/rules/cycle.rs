//! What every scheduler plugin is given: the pod, the cluster, and what several plugins would each work out again.

use std::cell::OnceCell;
use std::sync::Arc;

use super::{WarningLog, dynamic_resources};
use crate::budget::Budget;
use crate::index::shared_gpus::Sharing;
use crate::index::{NodeSet, Nodes, PodNodes, Resources, Snapshot};
use crate::model::{
    Accelerators, Amounts, Coverage, ExistingPodTerm, Features, Kind, PersistentVolumeClaim, Pod, Profile,
    RequirementRef, Text, Volume,
};

/// A scheduling cycle: one attempt to place one admitted pod.
pub struct Cycle<'a> {
    pub cluster: &'a Snapshot,
    pub pod: &'a Pod,
    pub profile: &'a Profile,
    /// The cluster's features.
    pub features: Features,
    /// The pod's effective requests.
    pub requests: Amounts,
    pub warning_log: &'a WarningLog,
    pub budget: &'a Budget,
    selected_nodes: OnceCell<NodeSet>,
    /// This is `None` where the score plugins see the resources as they are.
    scored_resources: OnceCell<Option<Resources>>,
    /// These are not references, which in a cell would make `'a` invariant.
    existing_pod_terms: OnceCell<Vec<(Arc<ExistingPodTerm>, PodNodes)>>,
}

impl<'a> Cycle<'a> {
    pub fn new(
        cluster: &'a Snapshot,
        pod: &'a Pod,
        profile: &'a Profile,
        warning_log: &'a WarningLog,
        budget: &'a Budget,
    ) -> Self {
        Self {
            cluster,
            pod,
            profile,
            features: cluster.features(),
            requests: pod.spec.requests(),
            warning_log,
            budget,
            selected_nodes: OnceCell::new(),
            scored_resources: OnceCell::new(),
            existing_pod_terms: OnceCell::new(),
        }
    }

    /// A cycle under the same scheduler and in the same call, for another state of the cluster or another pod.
    pub fn again<'b>(&self, cluster: &'b Snapshot, pod: &'b Pod) -> Cycle<'b>
    where
        'a: 'b,
    {
        Cycle::new(cluster, pod, self.profile, self.warning_log, self.budget)
    }

    pub fn nodes(&self) -> &'a Nodes {
        &self.cluster.nodes
    }

    pub fn accelerators(&self) -> &'a Accelerators {
        &self.cluster.accelerators
    }

    /// Whether the pod requests any accelerator, or any part of one. Claims for devices are not looked at.
    pub fn asks_for_gpus(&self) -> bool {
        self.accelerators().are_requested(&self.requests) || self.sharing().is_some()
    }

    /// What the pod asks of cards that HAMi or KAI share out, if anything.
    pub fn sharing(&self) -> Option<Sharing<'a>> {
        self.cluster.shared_gpus.sharing(&self.pod.spec, &self.pod.metadata.annotations)
    }

    pub fn namespace(&self) -> &'a Text {
        &self.pod.metadata.namespace
    }

    /// The nodes that pass the pod's node selector and required node affinity.
    pub fn selected_nodes(&self) -> &NodeSet {
        self.selected_nodes.get_or_init(|| {
            let spec = &self.pod.spec;
            let mut nodes = match &spec.affinity.node_affinity.required {
                Some(required) => self.nodes().matching(required),
                None => self.nodes().all().clone(),
            };
            self.nodes().retain(&mut nodes, spec.node_selector.iter().map(RequirementRef::equals));
            nodes
        })
    }

    /// The resources as the score plugins see them, with devices counted for those that a DeviceClass serves.
    pub fn scored_resources(&self) -> &Resources {
        let counted = self.scored_resources.get_or_init(|| dynamic_resources::resources_for_scoring(self));
        counted.as_ref().unwrap_or(&self.cluster.resources)
    }

    /// The affinity terms of existing pods that match this pod, each with the nodes of the pods that carry it.
    pub fn existing_pod_terms(&self) -> &[(Arc<ExistingPodTerm>, PodNodes)] {
        self.existing_pod_terms.get_or_init(|| {
            let terms = &self.cluster.terms;
            if terms.any_selects_namespaces() {
                self.warning_log.consult(&[Kind::Namespace]);
            }
            let namespace_labels = self.cluster.catalog.namespace_labels(self.namespace());
            terms.matching(self.namespace(), namespace_labels, &self.pod.metadata.labels)
        })
    }

    /// Each volume that has a claim, with the claim's name and the claim, if it exists.
    pub fn volume_claims(&self) -> impl Iterator<Item = (&'a Volume, Text, Option<&'a Arc<PersistentVolumeClaim>>)> {
        self.pod.spec.volumes.iter().filter_map(|volume| {
            let name = volume.claim_name(&self.pod.metadata.name)?;
            let claim = self.cluster.catalog.get(self.namespace(), &name);
            Some((volume, name, claim))
        })
    }

    /// Whether a missing object is a "no". It is not when the source may not read its kind.
    pub fn can_see(&self, kind: Kind) -> bool {
        self.warning_log.consult(&[kind]);
        self.cluster.catalog.coverage(kind) != Coverage::Denied
    }
}
