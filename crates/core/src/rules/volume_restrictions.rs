use super::{Cause, Cycle, Detail, Filter, FilterState, PreFilterRejection, Prepared, Rejection};
use crate::index::{NodeSet, Relation, Slot, filtered};
use crate::model::{Disk, Key, Kind, Plugin, PodInfo, Text, Volume};

struct Restrictions<'a> {
    cycle: &'a Cycle<'a>,
    disks: Vec<&'a Volume>,
    /// The pod's ReadWriteOncePod claims, each with a pod that uses it already, if any does.
    exclusive: Vec<(Text, Option<&'a Key>)>,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Result<Prepared<'a>, PreFilterRejection> {
    let (cluster, mut exclusive) = (cycle.cluster, Vec::new());
    for (_, name, claim) in cycle.volume_claims().filter(|(volume, ..)| volume.persistent_volume_claim.is_some()) {
        match claim {
            Some(claim) if claim.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod") => {
                let is_seated = |key: &&Key| cluster.pod(key).is_some_and(|pod| cluster.slot_of(pod).is_some());
                exclusive.push((name, cluster.links.from(Relation::ClaimUser, claim.key()).find(is_seated)));
            }
            None if cycle.can_see(Kind::PersistentVolumeClaim) => {
                return Err(PreFilterRejection::no_claim(Plugin::VolumeRestrictions, &name));
            }
            _ => {}
        }
    }
    exclusive.sort();
    exclusive.dedup();
    let disks: Vec<_> = cycle.pod.spec.volumes.iter().filter(|volume| volume.has_disk()).collect();
    let applies = !disks.is_empty() || exclusive.iter().any(|(_, user)| user.is_some());
    Ok(applies.then(|| Box::new(Restrictions { cycle, disks, exclusive }) as _))
}

/// Whether two volumes are one disk that cannot be shared in this way.
fn clash(a: &Volume, b: &Volume) -> bool {
    let both = |of: fn(&Volume) -> &Option<Disk>, clash: fn(&Disk, &Disk) -> bool| {
        of(a).as_ref().zip(of(b).as_ref()).is_some_and(|(a, b)| clash(a, b))
    };
    fn written(a: &Disk, b: &Disk) -> bool {
        !(a.read_only && b.read_only)
    }
    fn pool(disk: &Disk) -> &str {
        if disk.pool.is_empty() { "rbd" } else { &disk.pool }
    }
    both(|it| &it.aws_elastic_block_store, |a, b| a.volume_id == b.volume_id)
        || both(|it| &it.gce_persistent_disk, |a, b| a.pd_name == b.pd_name && written(a, b))
        || both(|it| &it.iscsi, |a, b| a.iqn == b.iqn && written(a, b))
        || both(
            |it| &it.rbd,
            |a, b| {
                (pool(a), &a.image) == (pool(b), &b.image)
                    && a.monitors.iter().any(|it| b.monitors.contains(it))
                    && written(a, b)
            },
        )
}

fn holds(pod: &PodInfo, disk: &Volume) -> bool {
    pod.spec().volumes.iter().any(|held| clash(held, disk))
}

impl Filter for Restrictions<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let of_disks = self.disks.iter().map(|&disk| {
            let holder = move |node| self.cycle.cluster.pods_by_node.first_on(node, |pod| holds(pod, disk));
            let named = move |node| holder(node).map(|pod| self.cycle.redact(&pod.key)).unwrap_or_default();
            let explain = move |node| Detail::VolumeInUse { volume: disk.name.clone(), holder: named(node) };
            Rejection::new(Cause::DiskInUse, filtered(among, |node| holder(node).is_some()), explain)
        });
        let of_claims = self.exclusive.iter().filter_map(|(claim, user)| {
            let user = (*user)?;
            let explain = move |_| Detail::VolumeInUse { volume: claim.clone(), holder: self.cycle.redact(user) };
            Some(Rejection::new(Cause::ClaimInUse, among.clone(), explain))
        });
        of_disks.chain(of_claims).collect()
    }

    fn state_on(&self, node: Slot) -> Option<Box<dyn FilterState + '_>> {
        Some(Box::new(RestrictionsState {
            rule: self,
            disk_holders: self.cycle.cluster.pods_by_node.on(node).iter().filter(|pod| self.holds_a_disk(pod)).count()
                as i64,
            claim_uses: self.exclusive.iter().filter(|(_, user)| user.is_some()).count() as i64,
        }))
    }
}

impl Restrictions<'_> {
    fn holds_a_disk(&self, pod: &PodInfo) -> bool {
        self.disks.iter().any(|disk| holds(pod, disk))
    }
}

struct RestrictionsState<'a> {
    rule: &'a Restrictions<'a>,
    disk_holders: i64,
    claim_uses: i64,
}

impl FilterState for RestrictionsState<'_> {
    fn shift(&mut self, pod: &PodInfo, sign: i64) {
        self.disk_holders += sign * i64::from(self.rule.holds_a_disk(pod));
        // The scheduler's hook compares names only, whatever the namespace.
        let mounted = pod.spec().volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let contested = mounted.filter(|source| self.rule.exclusive.iter().any(|(name, _)| *name == source.claim_name));
        self.claim_uses += sign * contested.count() as i64;
    }

    fn causes(&self, causes: &mut Vec<Cause>) {
        let of_claims = (self.claim_uses > 0).then_some(Cause::ClaimInUse);
        causes.extend((self.disk_holders > 0).then_some(Cause::DiskInUse).or(of_claims));
    }
}
