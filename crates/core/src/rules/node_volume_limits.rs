//! The NodeVolumeLimits plugin: rejects nodes on which the pod's volumes would exceed a CSI driver's attach limit,
//! and nodes that lack a driver which insists on being installed.

use itertools::Itertools;

use super::{Cause, Cycle, Detail, Filter, FilterState, Prepared, Rejection};
use crate::budget::Budget;
use crate::index::{Direction, NodeSet, Relation, Slot, Snapshot, difference, filtered};
use crate::model::{
    Behaviour, Catalog, CsiDriver, CsiNode, CsiNodeDriver, Features, Gate, Key, Kind, Node, PersistentVolume,
    PersistentVolumeClaim, PodInfo, PodSpec, Schema, StorageClass, Text, VolumeAttachment, WarningKind,
};

/// The start of the name of the resource by which a node can state a CSI driver's attach limit.
const LIMIT_PREFIX: &str = "attachable-volumes-csi-";
/// If that name would reach this length, it has only the start of the driver's name, and then a hash of the whole.
const HASHED_FROM_LENGTH: usize = 63;
const KEPT_OF_LONG_NAME: usize = 23;
const HASH_LENGTH: usize = 16;

/// A volume as a CSI driver counts it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct CsiVolume<'a> {
    driver: &'a Text,
    /// The volume's handle or, until it has one, its claim's key.
    identity: Key,
}

struct NodeVolumeLimits<'a> {
    cluster: &'a Snapshot,
    budget: &'a Budget,
    /// The pod's CSI volumes, each listed once.
    wanted: Vec<CsiVolume<'a>>,
    /// The drivers of those volumes, each listed once.
    drivers: Vec<&'a Text>,
    /// Those of the drivers that a node must have.
    required_drivers: Vec<&'a Text>,
    features: Features,
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    let pod = cycle.pod;
    if pod.spec.volumes.is_empty() {
        return None;
    }
    if uses_in_tree_disk(cycle) {
        cycle.warning_log.warn(WarningKind::NotModelled, "in-tree cloud disks are not counted toward attach limits");
    }

    let wanted = csi_volumes(&cycle.cluster.catalog, &pod.key(), &pod.spec).unique().collect_vec();
    if wanted.is_empty() {
        return None;
    }
    cycle.warning_log.consult(&[Kind::CsiNode, Kind::VolumeAttachment]);
    let drivers = wanted.iter().map(|volume| volume.driver).unique().collect_vec();
    let required_drivers = required_among(&drivers, cycle);
    Some(Box::new(NodeVolumeLimits {
        cluster: cycle.cluster,
        budget: cycle.budget,
        wanted,
        drivers,
        required_drivers,
        features: cycle.features,
    }))
}

/// The drivers that have `preventPodSchedulingIfMissing`.
fn required_among<'a>(drivers: &[&'a Text], cycle: &Cycle<'_>) -> Vec<&'a Text> {
    if !cycle.features.is_on(Gate::VolumeLimitScaling) || !cycle.can_see(Kind::CsiNode) {
        return Vec::new();
    }
    let catalog = &cycle.cluster.catalog;
    cycle.warning_log.consult(&[Kind::CsiDriver]);
    if catalog.schema() < Schema::FEATURES {
        let message = "a CSI driver may keep the pod off nodes that lack it, which the source does not say: it comes \
                       from an earlier release of Landfall, so upgrade the upstream or take a new snapshot";
        cycle.warning_log.warn(WarningKind::NotModelled, message);
    }

    let is_required = |name: &&Text| {
        catalog.named::<CsiDriver>(name).is_some_and(|driver| driver.spec.prevent_pod_scheduling_if_missing)
    };
    drivers.iter().copied().filter(is_required).collect()
}

/// The driver's attach limit, if it is among the node's allocatable resources. A long name's hash is not compared.
fn limit_in_allocatable(node: &Node, driver: &str) -> Option<i64> {
    let is_hashed = LIMIT_PREFIX.len() + driver.len() >= HASHED_FROM_LENGTH;
    let names_driver = |rest: &str| {
        if is_hashed {
            rest.len() == KEPT_OF_LONG_NAME + HASH_LENGTH
                && rest.get(..KEPT_OF_LONG_NAME) == driver.get(..KEPT_OF_LONG_NAME)
        } else {
            rest == driver
        }
    };
    let mut allocatable = node.status.allocatable.iter();
    let (_, limit) = allocatable.find(|(name, _)| name.strip_prefix(LIMIT_PREFIX).is_some_and(names_driver))?;
    Some(limit.units())
}

/// Whether the pod mounts a GCE or EBS disk without CSI, either inline or through a bound claim.
fn uses_in_tree_disk(cycle: &Cycle<'_>) -> bool {
    let mut inline = cycle.pod.spec.volumes.iter();
    if inline.any(|volume| volume.gce_persistent_disk.is_some() || volume.aws_elastic_block_store.is_some()) {
        return true;
    }

    let claims = cycle.volume_claims().filter_map(|(_, _, claim)| claim);
    let mut bound = claims.filter_map(|claim| cycle.cluster.catalog.named::<PersistentVolume>(&claim.spec.volume_name));
    bound.any(|volume| volume.spec.gce_persistent_disk.is_some() || volume.spec.aws_elastic_block_store.is_some())
}

fn as_csi_volume(volume: &PersistentVolume) -> Option<CsiVolume<'_>> {
    let csi = volume.spec.csi.as_ref()?;
    Some(CsiVolume { driver: &csi.driver, identity: Key::new("", &csi.volume_handle) })
}

/// The CSI volumes behind a pod's claims. A claim with no volume yet counts against its class's provisioner.
fn csi_volumes<'a>(catalog: &'a Catalog, pod: &Key, spec: &PodSpec) -> impl Iterator<Item = CsiVolume<'a>> {
    spec.volumes.iter().filter_map(|volume| {
        let claim_name = volume.claim_name(&pod.name)?;
        let claim = catalog.get::<PersistentVolumeClaim>(&pod.namespace, &claim_name)?;
        if let Some(bound) = catalog.named::<PersistentVolume>(&claim.spec.volume_name) {
            return as_csi_volume(bound);
        }
        let class = catalog.named::<StorageClass>(claim.class_name())?;
        Some(CsiVolume { driver: &class.provisioner, identity: claim.key() })
    })
}

impl<'a> NodeVolumeLimits<'a> {
    /// The driver's entry in the node's CSINode, if it is installed there.
    fn driver_on(&self, node: Slot, driver: &Text) -> Option<&'a CsiNodeDriver> {
        let csi_node = self.cluster.catalog.named::<CsiNode>(self.cluster.nodes.name(node))?;
        csi_node.spec.drivers.iter().find(|installed| installed.name == *driver)
    }

    fn limit_on(&self, node: Slot, driver: &Text) -> Option<i64> {
        let published = self.driver_on(node, driver).and_then(|installed| installed.allocatable.get("count").copied());
        if self.features.has(Behaviour::AttachLimitsComeOnlyFromCsiNodes) {
            return published;
        }
        published.or_else(|| limit_in_allocatable(self.cluster.nodes.get(node), driver))
    }

    /// The members of `among` whose volumes have to be counted.
    fn near_a_limit(&self, among: &NodeSet) -> NodeSet {
        // The index knows only the limits that CSINodes have.
        if !self.features.has(Behaviour::AttachLimitsComeOnlyFromCsiNodes) {
            return among.clone();
        }
        let mut with_room = among.clone();
        self.cluster.attach_room.retain_sure(&mut with_room, self.wanted.len());
        difference(among, &with_room)
    }

    /// Lists the node's limits and volumes. Returns `None` if the node limits none of the pod's drivers.
    fn volumes_on(&'a self, node: Slot) -> Option<NodeVolumes<'a>> {
        let Snapshot { catalog, nodes, links, pods_by_node, .. } = self.cluster;
        // Each wanted volume is looked for among those of the node's pods.
        self.budget.spend((self.wanted.len() + self.drivers.len()) * (1 + pods_by_node.on(node).len())).ok()?;

        let limits = self.drivers.iter().filter_map(|&driver| Some((driver, self.limit_on(node, driver)?)));
        let limits = limits.collect_vec();
        if limits.is_empty() {
            return None;
        }

        let attachments = links.from(Relation::Attachment, nodes.get(node).key());
        let counts_attachments = self.features.has(Behaviour::VolumeAttachmentsCount);
        let attached = attachments.take_while(|_| counts_attachments).filter_map(|key| {
            let attachment = &catalog.named::<VolumeAttachment>(&key.name)?.spec;
            let volume = catalog.named::<PersistentVolume>(&attachment.source.persistent_volume_name)?;
            Some(CsiVolume { driver: &attachment.attacher, ..as_csi_volume(volume)? })
        });
        let mounted = pods_by_node.on(node).iter().flat_map(|pod| csi_volumes(catalog, &pod.key, pod.spec()));
        Some(NodeVolumes { rule: self, limits, mounted: mounted.collect(), attached: attached.collect() })
    }
}

impl Filter for NodeVolumeLimits<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let mut rejections = Vec::with_capacity(self.required_drivers.len() + 1);
        for &driver in &self.required_drivers {
            if self.budget.spend(among.len()).is_err() {
                break;
            }
            let failing = filtered(among, |node| self.driver_on(node, driver).is_none());
            let explain = |_| Detail::CsiDriverMissing { driver: driver.clone() };
            rejections.push(Rejection::new(Cause::CsiDriverMissing(driver.clone()), failing, explain));
        }

        let exceeded_limit = |node| self.volumes_on(node)?.exceeded_limit();
        let failing = filtered(&self.near_a_limit(among), |node| exceeded_limit(node).is_some());
        let explain = move |node| exceeded_limit(node).into_iter().collect();
        rejections.push(Rejection::with_details(Cause::VolumeLimit, failing, explain));
        rejections
    }

    fn state_on(&self, node: Slot) -> Option<Box<dyn FilterState + '_>> {
        // A node that lacks a driver fails whatever pods are on it.
        if self.required_drivers.iter().any(|driver| self.driver_on(node, driver).is_none()) {
            return None;
        }
        Some(Box::new(self.volumes_on(node)?))
    }
}

/// One node's attach limits, and the volumes that count against them.
struct NodeVolumes<'a> {
    rule: &'a NodeVolumeLimits<'a>,
    /// Each driver that the pod uses and the node limits, with its limit.
    limits: Vec<(&'a Text, i64)>,
    /// The volumes of the node's pods. A volume is listed once for each pod that mounts it.
    mounted: Vec<CsiVolume<'a>>,
    /// The volumes that have a VolumeAttachment to the node.
    attached: Vec<CsiVolume<'a>>,
}

impl NodeVolumes<'_> {
    /// Describes the first limit that the pod would exceed, if there is one.
    fn exceeded_limit(&self) -> Option<Detail> {
        for &(driver, limit) in &self.limits {
            let is_of_driver = |volume: &&CsiVolume<'_>| volume.driver == driver;
            // A wanted volume that is attached but not mounted counts twice, as it does for the scheduler.
            let new =
                self.rule.wanted.iter().filter(is_of_driver).filter(|volume| !self.mounted.contains(volume)).count();
            let attached = self.mounted.iter().chain(&self.attached).filter(is_of_driver).unique().count();
            if new > 0 && (attached + new) as i64 > limit {
                return Some(Detail::VolumeLimit { driver: driver.clone(), attached, new, limit });
            }
        }
        None
    }
}

impl FilterState for NodeVolumes<'_> {
    fn shift(&mut self, pod: &PodInfo, direction: Direction) {
        for volume in csi_volumes(&self.rule.cluster.catalog, &pod.key, pod.spec()) {
            if direction == Direction::Add {
                self.mounted.push(volume);
            } else if let Some(index) = self.mounted.iter().position(|mounted| *mounted == volume) {
                self.mounted.swap_remove(index);
            }
        }
    }

    fn causes(&self, causes: &mut Vec<Cause>) {
        if self.exceeded_limit().is_some() {
            causes.push(Cause::VolumeLimit);
        }
    }
}
