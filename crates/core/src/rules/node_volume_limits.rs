use itertools::Itertools;

use super::{Cause, Cycle, Detail, Filter, FilterState, Prepared, Rejection};
use crate::index::{NodeSet, Relation, Slot, Snapshot, filtered};
use crate::model::{
    Catalog, CsiNode, Key, Kind, PersistentVolume, PersistentVolumeClaim, PodInfo, PodSpec, StorageClass, Text,
    VolumeAttachment, WarningKind,
};

/// A volume as a CSI driver counts it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Attachable<'a> {
    driver: &'a Text,
    /// The volume's handle or, until it has one, its claim's key.
    identity: Key,
}

struct Limits<'a> {
    cluster: &'a Snapshot,
    wanted: Vec<Attachable<'a>>,
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    let (pod, catalog) = (cycle.pod, &cycle.cluster.catalog);
    if pod.spec.volumes.is_empty() {
        return None;
    }
    let bound =
        cycle.volume_claims().filter_map(|(_, _, claim)| catalog.named::<PersistentVolume>(&claim?.spec.volume_name));
    let of_bound = bound.flat_map(|it| [&it.spec.gce_persistent_disk, &it.spec.aws_elastic_block_store]);
    let inline = pod.spec.volumes.iter().flat_map(|it| [&it.gce_persistent_disk, &it.aws_elastic_block_store]);
    if inline.chain(of_bound).any(Option::is_some) {
        cycle.warning_log.warn(WarningKind::NotModelled, "in-tree cloud disks are not counted toward attach limits");
    }
    let wanted = attachables(catalog, &pod.key(), &pod.spec).unique().collect_vec();
    if wanted.is_empty() {
        return None;
    }
    cycle.warning_log.consult(&[Kind::CsiNode, Kind::VolumeAttachment]);
    Some(Box::new(Limits { cluster: cycle.cluster, wanted }))
}

fn of_volume(volume: &PersistentVolume) -> Option<Attachable<'_>> {
    volume.spec.csi.as_ref().map(|csi| Attachable { driver: &csi.driver, identity: Key::new("", &csi.volume_handle) })
}

fn attachables<'a>(catalog: &'a Catalog, pod: &Key, spec: &PodSpec) -> impl Iterator<Item = Attachable<'a>> {
    spec.volumes.iter().filter_map(|volume| {
        let claim = catalog.get::<PersistentVolumeClaim>(&pod.namespace, &volume.claim_name(&pod.name)?)?;
        match catalog.named::<PersistentVolume>(&claim.spec.volume_name) {
            Some(volume) => of_volume(volume),
            None => Some(Attachable {
                driver: &catalog.named::<StorageClass>(claim.class_name())?.provisioner,
                identity: claim.key(),
            }),
        }
    })
}

impl<'a> Limits<'a> {
    /// `None` for a node that limits none of the pod's drivers.
    fn on(&'a self, node: Slot) -> Option<LimitsState<'a>> {
        let Snapshot { catalog, nodes, links, pods_by_node, .. } = self.cluster;
        let drivers = catalog.named::<CsiNode>(nodes.name(node))?.spec.drivers.iter();
        let relevant = drivers.filter(|driver| self.wanted.iter().any(|it| *it.driver == driver.name));
        let limits =
            relevant.filter_map(|driver| Some((&driver.name, *driver.allocatable.get("count")?))).collect_vec();
        if limits.is_empty() {
            return None;
        }
        let attachments = links.from(Relation::Attachment, nodes.get(node).key()).filter_map(|key| {
            let attachment = &catalog.named::<VolumeAttachment>(&key.name)?.spec;
            let volume = of_volume(catalog.named::<PersistentVolume>(&attachment.source.persistent_volume_name)?)?;
            Some(Attachable { driver: &attachment.attacher, ..volume })
        });
        let mounted = pods_by_node.on(node).iter().flat_map(|pod| attachables(catalog, &pod.key, pod.spec())).collect();
        Some(LimitsState { rule: self, limits, mounted, attached: attachments.collect() })
    }
}

impl Filter for Limits<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let excess = |node| self.on(node).and_then(|state| state.excess());
        let nodes = filtered(among, |node| excess(node).is_some());
        vec![Rejection::with_details(Cause::VolumeLimit, nodes, move |node| excess(node).into_iter().collect())]
    }

    fn state_on(&self, node: Slot) -> Option<Box<dyn FilterState + '_>> {
        self.on(node).map(|state| Box::new(state) as _)
    }
}

struct LimitsState<'a> {
    rule: &'a Limits<'a>,
    limits: Vec<(&'a Text, i64)>,
    /// Once for each pod that mounts it.
    mounted: Vec<Attachable<'a>>,
    attached: Vec<Attachable<'a>>,
}

impl LimitsState<'_> {
    fn excess(&self) -> Option<Detail> {
        self.limits.iter().find_map(|&(driver, limit)| {
            // A wanted volume that is attached but not mounted counts twice, as it does for the scheduler.
            let new = self.rule.wanted.iter().filter(|it| it.driver == driver && !self.mounted.contains(it)).count();
            let attached = self.mounted.iter().chain(&self.attached).filter(|it| it.driver == driver).unique().count();
            (new > 0 && (attached + new) as i64 > limit).then(|| Detail::VolumeLimit {
                driver: driver.clone(),
                attached,
                new,
                limit,
            })
        })
    }
}

impl FilterState for LimitsState<'_> {
    fn shift(&mut self, pod: &PodInfo, sign: i64) {
        for volume in attachables(&self.rule.cluster.catalog, &pod.key, pod.spec()) {
            if sign > 0 {
                self.mounted.push(volume);
            } else if let Some(at) = self.mounted.iter().position(|mounted| *mounted == volume) {
                self.mounted.swap_remove(at);
            }
        }
    }

    fn causes(&self, causes: &mut Vec<Cause>) {
        causes.extend(self.excess().map(|_| Cause::VolumeLimit));
    }
}
