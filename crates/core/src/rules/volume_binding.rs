//! The VolumeBinding plugin: rejects nodes that cannot reach the pod's bound volumes, or on which its
//! WaitForFirstConsumer claims can be neither bound to a volume nor provisioned. `score` prefers nodes with more
//! storage for those claims.

mod matching;
mod score;

use foldhash::HashMap;

use self::matching::{nodes_provisioned_by, nodes_reaching, nodes_with_capacity, tracks_capacity, volumes_for};
pub use self::score::score;
use super::{Cause, Cycle, Detail, Filter, PreFilterRejection, Prepared, Rejection, WarningLog};
use crate::budget::Budget;
use crate::index::{NodeSet, Nodes, Slot, Snapshot, difference, intersection};
use crate::model::{
    Catalog, ClaimReference, Kind, Meta, Object, PersistentVolume, PersistentVolumeClaim, Plugin, StorageClass, Text,
    WarningKind, names,
};

struct VolumeBinding<'a> {
    nodes: &'a Nodes,
    cluster: &'a Snapshot,
    catalog: &'a Catalog,
    warning_log: &'a WarningLog,
    budget: &'a Budget,
    bound: Vec<&'a PersistentVolumeClaim>,
    /// The claims that have a selected node come first, in the pod's order. The rest follow, smallest first.
    delayed: Vec<DelayedClaim<'a>>,
}

/// An unbound claim whose class is WaitForFirstConsumer, so that its volume is chosen together with the pod's node.
#[derive(Clone, Copy)]
struct DelayedClaim<'a> {
    claim: &'a PersistentVolumeClaim,
    class: &'a StorageClass,
}

impl<'a> DelayedClaim<'a> {
    /// The node for which provisioning has already begun. The pod can go to no other.
    fn selected_node(self) -> Option<&'a Text> {
        self.claim.metadata.annotation(names::SELECTED_NODE)
    }

    fn rejection(self, cause: Cause, nodes: NodeSet) -> Rejection<'a> {
        let claim = self.claim;
        Rejection::new(cause, nodes, |_| Detail::NoVolume {
            claim: claim.metadata.name.clone(),
            class: claim.class_name().into(),
            size: claim.size(),
        })
    }
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Result<Prepared<'a>, PreFilterRejection> {
    Ok(match VolumeBinding::new(cycle)? {
        Some(rule) => Some(Box::new(rule)),
        None => None,
    })
}

impl<'a> VolumeBinding<'a> {
    /// Sorts the pod's claims. Returns `None` if there are none to check.
    fn new(cycle: &Cycle<'a>) -> Result<Option<Self>, PreFilterRejection> {
        let catalog = &cycle.cluster.catalog;
        let mut bound = Vec::new();
        let mut delayed = Vec::new();
        let mut has_unbound_immediate_claim = false;

        for (_, name, claim) in cycle.volume_claims() {
            let Some(claim) = claim else {
                if cycle.can_see(Kind::PersistentVolumeClaim) {
                    return Err(PreFilterRejection::claim_not_found(Plugin::VolumeBinding, &name));
                }
                continue;
            };
            check_usable(&name, claim)?;

            if claim.is_bound() {
                if cycle.can_see(Kind::PersistentVolume) {
                    bound.push(&**claim);
                }
            } else if let Some(class) = catalog.named::<StorageClass>(claim.class_name())
                && class.waits_for_pod()
                && claim.spec.volume_name.is_empty()
            {
                delayed.push(DelayedClaim { claim, class });
            } else if cycle.can_see(Kind::StorageClass) {
                has_unbound_immediate_claim = true;
            }
        }

        if has_unbound_immediate_claim {
            let message =
                "a claim is bound without regard to the pod; where its volume will be is not known until it has one";
            cycle.warning_log.warn(WarningKind::NotModelled, message);
            let rejection =
                PreFilterRejection::new(Plugin::VolumeBinding, "pod has unbound immediate PersistentVolumeClaims");
            return Err(PreFilterRejection { is_transient: true, ..rejection });
        }
        if bound.is_empty() && delayed.is_empty() {
            return Ok(None);
        }

        if !delayed.is_empty() {
            cycle.warning_log.consult(&[Kind::PersistentVolume, Kind::CsiDriver]);
        }
        if delayed.iter().any(|delayed| tracks_capacity(catalog, delayed.class)) {
            cycle.warning_log.consult(&[Kind::CsiStorageCapacity]);
        }
        // `None` sorts first, and the sort is stable.
        delayed
            .sort_by_key(|delayed| if delayed.selected_node().is_some() { None } else { Some(delayed.claim.size()) });
        Ok(Some(Self {
            nodes: cycle.nodes(),
            cluster: cycle.cluster,
            catalog,
            warning_log: cycle.warning_log,
            budget: cycle.budget,
            bound,
            delayed,
        }))
    }
}

/// Rejects the pod if the claim has lost its volume or is being deleted.
fn check_usable(name: &Text, claim: &PersistentVolumeClaim) -> Result<(), PreFilterRejection> {
    let message = if claim.status.phase == "Lost" {
        let volume = &claim.spec.volume_name;
        format!("persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}")
    } else if claim.metadata.deletion_timestamp.is_some() {
        format!("persistentvolumeclaim {name:?} is being deleted")
    } else {
        return Ok(());
    };
    Err(PreFilterRejection::new(Plugin::VolumeBinding, message))
}

impl<'a> VolumeBinding<'a> {
    /// Pays for a look at every object of this kind, which each unbound claim takes. False once the budget has run out.
    fn pay_to_scan(&self, kind: Kind) -> bool {
        self.budget.spend(self.catalog.count(kind)).is_ok()
    }

    /// Pays for finding the nodes that a volume or a class reaches. False once the budget has run out.
    fn pay_for_node_set(&self) -> bool {
        self.budget.spend(self.nodes.all().as_slice().len() + 1).is_ok()
    }

    /// The members of `among` that cannot use a bound claim's volume.
    fn reject_for_bound_claim(&self, bound: &PersistentVolumeClaim, among: &NodeSet) -> Rejection<'a> {
        let claim = bound.metadata.name.clone();
        let volume = bound.spec.volume_name.clone();
        let Some(found) = self.catalog.named::<PersistentVolume>(&volume) else {
            let detail = Detail::VolumeMissing { claim, volume };
            return Rejection::new(Cause::VolumeMissing, among.clone(), move |_| detail.clone());
        };

        let failing = difference(among, &nodes_reaching(self.nodes, found));
        let detail = move |_| Detail::VolumeElsewhere {
            claim: claim.clone(),
            volume: volume.clone(),
            location: found.location(),
        };
        Rejection::new(Cause::VolumeAffinity, failing, detail)
    }

    /// Calls `on_match` with each existing volume and the members of `among` on which the claim would be bound to it.
    /// Returns the members on which there is no such volume.
    ///
    /// Two claims of the pod cannot share a volume. `taken` records, by volume name, the nodes on which a claim has it.
    fn match_volumes(
        &self,
        claim: &PersistentVolumeClaim,
        among: &NodeSet,
        taken: &mut HashMap<&'a Text, NodeSet>,
        mut on_match: impl FnMut(&PersistentVolume, &NodeSet),
    ) -> NodeSet {
        let mut unmatched = among.clone();
        for volume in volumes_for(self.cluster, claim, self.budget).into_iter().take_while(|_| self.pay_for_node_set())
        {
            let taken_on = taken.entry(&volume.metadata.name).or_default();
            let mut matched = intersection(&unmatched, &nodes_reaching(self.nodes, volume));
            matched.difference_with(taken_on);

            unmatched.difference_with(&matched);
            taken_on.union_with(&matched);
            on_match(volume, &matched);
        }
        unmatched
    }

    /// Returns the claim as it is while its volume is provisioned for `node`, which holds other pods that mount it to
    /// that node. Returns `None` for a volume that many nodes can mount.
    fn provision(&self, DelayedClaim { claim, class }: DelayedClaim<'_>, node: Slot) -> Option<Object> {
        let name = &class.metadata.name;
        if tracks_capacity(self.catalog, class) {
            let message = format!("volumes of class {name} are each compared with its free storage, but not added up");
            self.warning_log.warn(WarningKind::NotModelled, message);
        }
        if claim.spec.access_modes.iter().any(|mode| mode.ends_with("Many")) {
            let message =
                format!("a shared volume of class {name} is yet to be made; every node is assumed to reach it");
            self.warning_log.warn(WarningKind::NotModelled, message);
            return None;
        }

        let mut claim = claim.clone();
        claim.metadata.annotate(names::SELECTED_NODE, self.nodes.name(node).clone());
        Some(claim.into())
    }
}

/// Returns the claim and the volume as they are once bound to each other.
fn bind(claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> [Object; 2] {
    let mut volume = volume.clone();
    let Meta { namespace, name, uid, .. } = claim.metadata.clone();
    volume.spec.claim_ref = Some(ClaimReference { namespace, name, uid });

    let mut claim = claim.clone();
    claim.spec.volume_name = volume.metadata.name.clone();
    claim.metadata.annotate(names::BIND_COMPLETED, "yes".into());
    [claim.into(), volume.into()]
}

impl Filter for VolumeBinding<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let mut rejections = Vec::new();
        // The nodes that no delayed claim has ruled out so far.
        let mut remaining = among.clone();
        // Each delayed claim, with the nodes on which it needs a new volume.
        let mut to_provision = Vec::new();

        for &delayed in &self.delayed {
            let Some(node_name) = delayed.selected_node() else { continue };
            let selected = self.nodes.set_of(self.nodes.slot(node_name));
            rejections.push(delayed.rejection(Cause::NoVolumeToBind, difference(&remaining, &selected)));
            remaining.intersect_with(&selected);
            to_provision.push((delayed, selected));
        }

        for claim in self.bound.iter().take_while(|_| self.pay_for_node_set()) {
            rejections.push(self.reject_for_bound_claim(claim, among));
        }

        let mut taken = HashMap::default();
        for &delayed in &self.delayed {
            if delayed.selected_node().is_none() {
                to_provision.push((delayed, self.match_volumes(delayed.claim, &remaining, &mut taken, |_, _| {})));
            }
        }

        // The first claim that cannot be provisioned gives the node its reason.
        for (delayed, needed_on) in to_provision {
            if !(self.pay_for_node_set() && self.pay_to_scan(Kind::CsiStorageCapacity)) {
                break;
            }
            let checks = [
                (Cause::NoVolumeToBind, nodes_provisioned_by(self.nodes, delayed.class)),
                (Cause::NoStorage, nodes_with_capacity(self.nodes, self.catalog, delayed.claim, delayed.class)),
            ];
            for (cause, passing) in checks {
                let failing = difference(&intersection(&needed_on, &remaining), &passing);
                remaining.difference_with(&failing);
                rejections.push(delayed.rejection(cause, failing));
            }
        }
        rejections
    }

    fn reserve(&self, node: Slot, _pod: &str) -> Vec<Object> {
        let mut changed = Vec::new();
        let mut taken = Vec::new();
        for &delayed in &self.delayed {
            if delayed.selected_node().is_some() {
                continue;
            }
            let is_usable = |volume: &&PersistentVolume| {
                !taken.contains(volume) && nodes_reaching(self.nodes, volume).contains(node)
            };
            match volumes_for(self.cluster, delayed.claim, self.budget).into_iter().find(is_usable) {
                Some(volume) => {
                    taken.push(volume);
                    changed.extend(bind(delayed.claim, volume));
                }
                None => changed.extend(self.provision(delayed, node)),
            }
        }
        changed
    }
}
