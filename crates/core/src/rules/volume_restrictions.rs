//! The VolumeRestrictions plugin: rejects nodes on which another pod mounts one of the pod's inline disks, and every
//! node if another pod uses one of its ReadWriteOncePod claims.

use super::{Cause, Cycle, Detail, Filter, FilterState, PreFilterRejection, Prepared, Rejection};
use crate::index::{Direction, NodeSet, Relation, Slot, Snapshot, filtered};
use crate::model::{Disk, Key, Kind, PersistentVolumeClaim, Plugin, PodInfo, Text, Volume};

struct VolumeRestrictions<'a> {
    cycle: &'a Cycle<'a>,
    /// The pod's inline EBS, GCE, iSCSI and RBD volumes.
    disks: Vec<&'a Volume>,
    exclusive_claims: Vec<ExclusiveClaim<'a>>,
}

/// A ReadWriteOncePod claim of the pod.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ExclusiveClaim<'a> {
    name: Text,
    /// A pod that uses the claim already, if any does.
    user: Option<&'a Key>,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Result<Prepared<'a>, PreFilterRejection> {
    let mut exclusive_claims = Vec::new();
    for (volume, name, claim) in cycle.volume_claims() {
        // The plugin does not look at the claims of ephemeral volumes.
        if volume.persistent_volume_claim.is_none() {
            continue;
        }
        let Some(claim) = claim else {
            if cycle.can_see(Kind::PersistentVolumeClaim) {
                return Err(PreFilterRejection::claim_not_found(Plugin::VolumeRestrictions, &name));
            }
            continue;
        };
        if claim.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod") {
            exclusive_claims.push(ExclusiveClaim { name, user: first_user(cycle.cluster, claim) });
        }
    }
    exclusive_claims.sort();
    exclusive_claims.dedup();

    let disks: Vec<_> = cycle.pod.spec.volumes.iter().filter(|volume| volume.has_disk()).collect();
    if disks.is_empty() && exclusive_claims.iter().all(|claim| claim.user.is_none()) {
        return Ok(None);
    }
    Ok(Some(Box::new(VolumeRestrictions { cycle, disks, exclusive_claims })))
}

/// The first pod that mounts the claim and is bound to a node that exists.
fn first_user<'a>(cluster: &'a Snapshot, claim: &PersistentVolumeClaim) -> Option<&'a Key> {
    let mut users = cluster.links.from(Relation::ClaimUser, claim.key());
    users.find(|key| cluster.pod(key).is_some_and(|pod| cluster.slot_of(pod).is_some()))
}

/// Whether two volumes are the same disk, mounted in a way that two pods on one node cannot share.
fn volumes_conflict(a: &Volume, b: &Volume) -> bool {
    let either_writes = |a: &Disk, b: &Disk| !a.read_only || !b.read_only;

    // An EBS volume cannot be shared even for reading.
    if let (Some(a), Some(b)) = (&a.aws_elastic_block_store, &b.aws_elastic_block_store)
        && a.volume_id == b.volume_id
    {
        return true;
    }
    if let (Some(a), Some(b)) = (&a.gce_persistent_disk, &b.gce_persistent_disk)
        && a.pd_name == b.pd_name
        && either_writes(a, b)
    {
        return true;
    }
    if let (Some(a), Some(b)) = (&a.iscsi, &b.iscsi)
        && a.iqn == b.iqn
        && either_writes(a, b)
    {
        return true;
    }
    if let (Some(a), Some(b)) = (&a.rbd, &b.rbd) {
        return is_same_rbd_image(a, b) && either_writes(a, b);
    }
    false
}

fn is_same_rbd_image(a: &Disk, b: &Disk) -> bool {
    fn pool(disk: &Disk) -> &str {
        if disk.pool.is_empty() { "rbd" } else { &disk.pool }
    }
    pool(a) == pool(b) && a.image == b.image && a.monitors.iter().any(|monitor| b.monitors.contains(monitor))
}

/// Whether the pod has a volume that conflicts with `disk`.
fn holds(pod: &PodInfo, disk: &Volume) -> bool {
    pod.spec().volumes.iter().any(|held| volumes_conflict(held, disk))
}

impl VolumeRestrictions<'_> {
    fn holds_any_disk(&self, pod: &PodInfo) -> bool {
        self.disks.iter().any(|disk| holds(pod, disk))
    }
}

impl Filter for VolumeRestrictions<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let mut rejections = Vec::new();

        for &disk in &self.disks {
            let holder_on = move |node| self.cycle.cluster.pods_by_node.first_on(node, |pod| holds(pod, disk));
            let failing = filtered(among, |node| holder_on(node).is_some());
            let explain = move |node| Detail::VolumeInUse {
                volume: disk.name.clone(),
                holder: holder_on(node).map(|pod| pod.key.clone()).unwrap_or_default(),
            };
            rejections.push(Rejection::new(Cause::DiskInUse, failing, explain));
        }

        for claim in &self.exclusive_claims {
            let Some(user) = claim.user else { continue };
            let explain = move |_| Detail::VolumeInUse { volume: claim.name.clone(), holder: user.clone() };
            rejections.push(Rejection::new(Cause::ClaimInUse, among.clone(), explain));
        }
        rejections
    }

    fn state_on(&self, node: Slot) -> Option<Box<dyn FilterState + '_>> {
        let pods = self.cycle.cluster.pods_by_node.on(node);
        let disk_holders = pods.iter().filter(|pod| self.holds_any_disk(pod)).count() as i64;
        let claim_uses = self.exclusive_claims.iter().filter(|claim| claim.user.is_some()).count() as i64;
        Some(Box::new(RestrictionsState { rule: self, disk_holders, claim_uses }))
    }
}

struct RestrictionsState<'a> {
    rule: &'a VolumeRestrictions<'a>,
    /// How many pods on the node hold one of the disks.
    disk_holders: i64,
    /// How many uses other pods make of the ReadWriteOncePod claims, on any node.
    claim_uses: i64,
}

impl FilterState for RestrictionsState<'_> {
    fn shift(&mut self, pod: &PodInfo, direction: Direction) {
        let step = direction.signed(1);
        if self.rule.holds_any_disk(pod) {
            self.disk_holders += step;
        }
        for source in pod.spec().volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref()) {
            // The scheduler's hook compares names only, whatever the namespace.
            if self.rule.exclusive_claims.iter().any(|claim| claim.name == source.claim_name) {
                self.claim_uses += step;
            }
        }
    }

    fn causes(&self, causes: &mut Vec<Cause>) {
        if self.disk_holders > 0 {
            causes.push(Cause::DiskInUse);
        } else if self.claim_uses > 0 {
            causes.push(Cause::ClaimInUse);
        }
    }
}
