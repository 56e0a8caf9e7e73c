//! The VolumeRestrictions plugin: rejects nodes on which another pod mounts one of the pod's inline disks, and every
//! node if another pod uses one of its ReadWriteOncePod claims.

use foldhash::{HashMap, HashSet};

use super::{Cause, Cycle, Detail, Filter, FilterState, PreFilterRejection, Prepared, Rejection};
use crate::index::{Direction, NodeSet, Relation, Slot, Snapshot};
use crate::model::{Disk, Key, Kind, PersistentVolumeClaim, Plugin, PodInfo, Text, Volume};

struct VolumeRestrictions<'a> {
    cycle: &'a Cycle<'a>,
    /// The pod's inline EBS, GCE, iSCSI and RBD volumes.
    disks: Vec<&'a Volume>,
    /// The positions in `disks` that have each of the [`disk_ids`].
    disks_by_id: HashMap<&'a Text, Vec<usize>>,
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

    let mut disks_by_id = HashMap::<_, Vec<_>>::default();
    for (index, disk) in disks.iter().enumerate() {
        for id in disk_ids(disk) {
            disks_by_id.entry(id).or_default().push(index);
        }
    }
    Ok(Some(Box::new(VolumeRestrictions { cycle, disks, disks_by_id, exclusive_claims })))
}

/// The first pod that mounts the claim and is bound to a node that exists.
fn first_user<'a>(cluster: &'a Snapshot, claim: &PersistentVolumeClaim) -> Option<&'a Key> {
    let mut users = cluster.links.from(Relation::ClaimUser, claim.key());
    users.find(|key| cluster.pod(key).is_some_and(|pod| cluster.slot_of(pod).is_some()))
}

/// What identifies each of the volume's inline disks. Two volumes can conflict only if they have one in common.
fn disk_ids(volume: &Volume) -> impl Iterator<Item = &Text> {
    let ids = [
        volume.aws_elastic_block_store.as_ref().map(|disk| &disk.volume_id),
        volume.gce_persistent_disk.as_ref().map(|disk| &disk.pd_name),
        volume.iscsi.as_ref().map(|disk| &disk.iqn),
        volume.rbd.as_ref().map(|disk| &disk.image),
    ];
    ids.into_iter().flatten()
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
    if pool(a) != pool(b) || a.image != b.image {
        return false;
    }
    let monitors: HashSet<_> = a.monitors.iter().collect();
    b.monitors.iter().any(|monitor| monitors.contains(monitor))
}

/// What comparing a volume with another costs, in a budget's steps.
fn steps_to_compare(volume: &Volume) -> usize {
    1 + volume.rbd.as_ref().map_or(0, |rbd| rbd.monitors.len())
}

impl VolumeRestrictions<'_> {
    /// The positions in `disks` of those that conflict with a volume of the pod. A position can come more than once.
    fn disks_held_by(&self, pod: &PodInfo) -> impl Iterator<Item = usize> {
        pod.spec().volumes.iter().flat_map(move |held| {
            let namesakes = disk_ids(held).filter_map(|id| self.disks_by_id.get(id)).flatten().copied();
            namesakes.filter(move |&index| {
                let disk = self.disks[index];
                self.cycle.budget.spend(steps_to_compare(held) + steps_to_compare(disk)).is_ok()
                    && volumes_conflict(held, disk)
            })
        })
    }

    fn holds_any_disk(&self, pod: &PodInfo) -> bool {
        !self.disks.is_empty() && self.disks_held_by(pod).next().is_some()
    }

    /// For each of `disks`, the members of `among` on which another pod holds it.
    fn nodes_holding_disks(&self, among: &NodeSet) -> Vec<NodeSet> {
        let mut holding = vec![self.cycle.nodes().none(); self.disks.len()];
        if self.disks.is_empty() {
            return holding;
        }
        for node in among.ones() {
            for pod in self.cycle.cluster.pods_by_node.on(node) {
                if self.cycle.budget.spend(1 + pod.spec().volumes.len()).is_err() {
                    return holding;
                }
                for index in self.disks_held_by(pod) {
                    holding[index].insert(node);
                }
            }
        }
        holding
    }
}

impl Filter for VolumeRestrictions<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let mut rejections = Vec::new();

        for (&disk, failing) in self.disks.iter().zip(self.nodes_holding_disks(among)) {
            let holds_disk = move |pod: &PodInfo| pod.spec().volumes.iter().any(|held| volumes_conflict(held, disk));
            let explain = move |node| {
                let holder = self.cycle.cluster.pods_by_node.first_on(node, holds_disk);
                let holder = holder.map(|pod| pod.key.clone()).unwrap_or_default();
                Detail::VolumeInUse { volume: disk.name.clone(), holder }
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
