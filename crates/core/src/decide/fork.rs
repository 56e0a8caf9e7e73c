//! A private copy of the cluster, and the changes that a decision can try on it.
//!
//! A pod holds more than room on its node: it has claims, devices, attached volumes and quota. [`Fork::evict`] and
//! [`Fork::bind`] do to those what Kubernetes' controllers would, so that every feature that moves a pod agrees.

mod cards;
#[cfg(test)]
mod properties;
mod queued;
mod quota;
mod replacement;

use std::sync::Arc;

use itertools::Itertools;

pub use self::quota::{Excess, QuotaFault, QuotaRefusal};
pub use self::replacement::{JobFailure, Replacement};
use super::Pipeline;
use crate::index::{Relation, Slot, Snapshot};
use crate::manifest::Admission;
use crate::model::{
    Binding, ClaimStatus, CsiDriver, CsiNode, CsiNodeDriver, CsiNodeSpec, DeviceTaint, Event, Gate, Key, Kind, Meta,
    Node, Object, PersistentVolumeClaim, Plugin, PodInfo, ResourceClaim, ResourceSlice, Text, VolumeAttachment,
};
use crate::rules::{self, Cycle};

/// What the index keeps for a node, and for each of its labels, taints and resources. These are generous estimates.
const BYTES_PER_NODE: usize = 1024;
const BYTES_PER_NODE_ENTRY: usize = 64;

/// A cluster that only one decision sees. It shares everything with its original until it changes.
#[derive(Clone)]
pub struct Fork {
    snapshot: Snapshot,
}

/// The claims and volumes as they are once a pod has taken its share: the outcome of the scheduler's Reserve.
#[derive(Default)]
pub struct Reservation(Vec<Object>);

impl Reservation {
    /// What the pipeline's pod, under this name, would take on `node`, which must be feasible.
    pub fn on(node: Slot, pipeline: &Pipeline<'_>, pod_name: &str) -> Self {
        Self(pipeline.filters.iter().flat_map(|(_, filter)| filter.reserve(node, pod_name)).collect())
    }

    /// As [`Self::on`], for a pod that takes devices and no volumes.
    pub fn of_devices(node: Slot, cycle: &Cycle<'_>, pod_name: &str) -> Self {
        let filter = rules::prepare(Plugin::DynamicResources, cycle).ok().flatten();
        Self(filter.map(|filter| filter.reserve(node, pod_name)).unwrap_or_default())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Fork {
    pub fn of(cluster: &Snapshot) -> Self {
        let mut snapshot = cluster.clone();
        snapshot.freeze_features();
        Self { snapshot }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn into_snapshot(self) -> Snapshot {
        self.snapshot
    }

    /// About how much memory a fork needs for each copy of this node that is added to it.
    pub fn bytes_for(node: &Node) -> usize {
        let resources = node.status.allocatable.len() + node.status.capacity.len();
        let entries = node.metadata.labels.len() + node.spec.taints.len() + resources;
        BYTES_PER_NODE + entries * BYTES_PER_NODE_ENTRY
    }

    /// Adds the node, or replaces the one of the same name.
    pub fn put_node(&mut self, node: Node) {
        let snapshot = &self.snapshot;
        if snapshot.features().is_on(Gate::VolumeLimitScaling) && snapshot.nodes.slot(node.name()).is_none() {
            self.install_required_drivers(node.name());
        }
        self.put(node);
    }

    /// A new node is taken to get the CSI drivers that pods wait for, as it does when their DaemonSets start on it.
    fn install_required_drivers(&mut self, node: &Text) {
        let required =
            self.snapshot.catalog.all::<CsiDriver>().filter(|driver| driver.spec.prevent_pod_scheduling_if_missing);
        let installed =
            required.map(|driver| CsiNodeDriver { name: driver.metadata.name.clone(), ..CsiNodeDriver::default() });
        let drivers = installed.collect_vec();
        if !drivers.is_empty() {
            self.put(CsiNode { metadata: Meta::named("", node), spec: CsiNodeSpec { drivers } });
        }
    }

    /// Takes every temporary taint off every node, as time would.
    pub fn lift_temporary_taints(&mut self) {
        for slot in self.snapshot.temporarily_tainted().ones() {
            let mut node = Node::clone(self.snapshot.nodes.get(slot));
            node.spec.taints.retain(|taint| !self.snapshot.is_temporary(taint));
            self.put(node);
        }
    }

    /// Removes the node, and evicts the pods that are still on it.
    pub fn remove_node(&mut self, node: Slot) {
        let name = self.snapshot.nodes.name(node).clone();
        for pod in self.snapshot.pods_by_node.on(node).to_vec() {
            self.evict(&pod.key);
        }
        self.delete(Kind::Node, Key::new("", &name));
    }

    /// Creates the object as the API server would. A claim or volume that exists keeps its state.
    pub fn create(&mut self, object: Object) {
        let object = self.with_known_usage(object);
        if let Some(created) = Admission::create(&self.snapshot.catalog, object) {
            self.put(created);
        }
    }

    /// Puts the pod on the node, with the volumes and devices that the scheduler has chosen for it.
    pub fn bind(&mut self, pod: PodInfo, node: Slot, reservation: Reservation) {
        let binding = Binding::Bound(self.snapshot.nodes.name(node).clone());
        for object in reservation.0 {
            self.put(object);
        }
        let pod = self.with_cards(&pod, node).unwrap_or(pod);
        self.put(PodInfo { binding, pending_since: None, ..pod });
    }

    /// Deletes the pod, and frees all that it held. Returns the pod, or `None` if there is none of this name.
    pub fn evict(&mut self, key: &Key) -> Option<Arc<PodInfo>> {
        let pod = self.snapshot.pod(key)?.clone();
        self.delete(Kind::Pod, key.clone());
        self.release_resource_claims(&pod);
        self.release_volumes(&pod);
        self.count_job_failure(&pod);
        Some(pod)
    }

    /// Frees a ResourceClaim's devices, by evicting the pods that it is reserved for.
    pub fn deallocate(&mut self, claim: &ResourceClaim) {
        let namespace = &claim.metadata.namespace;
        for consumer in &claim.status.reserved_for {
            self.evict(&Key::new(namespace, &consumer.name));
        }
        if self.snapshot.catalog.get::<ResourceClaim>(namespace, &claim.metadata.name).is_some() {
            self.put(ResourceClaim { status: ClaimStatus::default(), ..claim.clone() });
        }
    }

    /// Frees the devices of every ResourceClaim that [can be released](Self::can_release), and leaves the pods alone.
    pub fn deallocate_all(&mut self) {
        let claims = self.snapshot.catalog.all::<ResourceClaim>();
        let releasable = claims.filter(|claim| self.can_release(claim)).cloned().collect_vec();
        for claim in releasable {
            self.put(ResourceClaim { status: ClaimStatus::default(), ..ResourceClaim::clone(&claim) });
        }
    }

    /// Replaces a ResourceClaim that is not allocated, or a template, by one with another spec.
    pub fn recreate(&mut self, object: Object) {
        self.put(object);
    }

    pub fn delete_device_taint_rule(&mut self, name: &str) {
        self.delete(Kind::DeviceTaintRule, Key::new("", name));
    }

    /// Publishes the slices that have these devices of a pool again, without the taint on them.
    pub fn clear_device_taint(&mut self, driver: &Text, pool: &Text, devices: &[Text], taint: &DeviceTaint) {
        let slices = self.snapshot.catalog.all::<ResourceSlice>();
        let of_pool = slices.filter(|slice| slice.spec.pool.name == *pool && slice.spec.driver == *driver);
        for mut slice in of_pool.map(|slice| ResourceSlice::clone(slice)).collect_vec() {
            for device in slice.spec.devices.iter_mut().filter(|device| devices.contains(&device.name)) {
                device.taints.retain(|other| other != taint);
            }
            self.put(slice);
        }
    }

    /// Whether the claim's devices can ever come free. Those of a DaemonSet's pod or a static pod cannot.
    pub fn can_release(&self, claim: &ResourceClaim) -> bool {
        let consumers = claim.status.reserved_for.iter();
        let mut pods = consumers.filter_map(|pod| self.snapshot.pod(&Key::new(&claim.metadata.namespace, &pod.name)));
        !pods.any(|pod| pod.belongs_to_node())
    }

    /// A claim made from a template or for extended resources is deleted with its pod. A shared one is deallocated when its last pod leaves.
    fn release_resource_claims(&mut self, pod: &PodInfo) {
        let statuses = &pod.shared.template.status.resource_claim_statuses;
        let generated = statuses.iter().filter_map(|status| status.resource_claim_name.as_ref());
        for name in generated {
            self.delete(Kind::ResourceClaim, Key::new(&pod.key.namespace, name));
        }

        let linked = self.snapshot.links.from(Relation::ResourceClaim, pod.key.clone());
        let claims = linked.filter_map(|key| self.snapshot.catalog.get::<ResourceClaim>(&key.namespace, &key.name));
        for claim in claims.cloned().collect_vec() {
            if claim.owning_pod() == Some(&pod.key.name) {
                self.delete(Kind::ResourceClaim, claim.metadata.key());
                continue;
            }
            let mut claim = ResourceClaim::clone(&claim);
            claim.status.reserved_for.retain(|consumer| consumer.name != pod.key.name);
            if claim.status.reserved_for.is_empty() {
                claim.status.allocation = None;
            }
            self.put(claim);
        }
    }

    /// A volume is detached when no pod on the node mounts it. An ephemeral volume's claim is deleted with its pod.
    fn release_volumes(&mut self, pod: &PodInfo) {
        for volume in &pod.spec().volumes {
            let Some(name) = volume.claim_name(&pod.key.name) else { continue };
            let claim_key = Key::new(&pod.key.namespace, &name);
            let Some(claim) = self.snapshot.catalog.get::<PersistentVolumeClaim>(&pod.key.namespace, &name) else {
                continue;
            };
            let volume_name = claim.spec.volume_name.clone();

            if let Binding::Bound(node) = &pod.binding
                && !self.is_mounted_on(node, &claim_key)
            {
                self.detach(node, &volume_name);
            }
            if volume.ephemeral.is_some() {
                self.delete(Kind::PersistentVolumeClaim, claim_key);
                // Whether the volume is then deleted or retained, no other claim can have it.
                self.delete(Kind::PersistentVolume, Key::new("", &volume_name));
            }
        }
    }

    fn is_mounted_on(&self, node: &Text, claim: &Key) -> bool {
        let Some(slot) = self.snapshot.nodes.slot(node) else { return false };
        let mounts_claim = |pod: &Arc<PodInfo>| {
            let mut claim_names = pod.spec().volumes.iter().filter_map(|volume| volume.claim_name(&pod.key.name));
            pod.key.namespace == claim.namespace && claim_names.any(|name| name == claim.name)
        };
        self.snapshot.pods_by_node.on(slot).iter().any(mounts_claim)
    }

    fn detach(&mut self, node: &Text, volume: &Text) {
        let is_of_volume = |key: &&Key| {
            let attachment = self.snapshot.catalog.named::<VolumeAttachment>(&key.name);
            attachment.is_some_and(|attachment| attachment.spec.source.persistent_volume_name == *volume)
        };
        let on_node = self.snapshot.links.from(Relation::Attachment, Key::new("", node));
        for attachment in on_node.filter(is_of_volume).cloned().collect_vec() {
            self.delete(Kind::VolumeAttachment, attachment);
        }
    }

    pub(super) fn put(&mut self, object: impl Into<Object>) {
        self.snapshot.apply(&Event::apply(object));
    }

    pub(super) fn delete(&mut self, kind: Kind, key: Key) {
        self.refund_quotas(kind, &key);
        self.snapshot.apply(&Event::Delete(kind, key));
    }
}
