//! Volumes that a bound pod cannot mount, which the scheduler does not check.

use foldhash::HashSet;

use super::Hazard;
use crate::index::{Relation, Slot, Snapshot};
use crate::model::{
    Binding, CsiDriver, Key, PersistentVolume, PersistentVolumeClaim, PodInfo, StorageClass, Text, VolumeAttachment,
};

pub fn find_hazard(cluster: &Snapshot, pod: &PodInfo, node: Slot, not_running: &HashSet<Key>) -> Option<Hazard> {
    let names = pod.spec().volumes.iter().filter_map(|volume| volume.claim_name(&pod.key.name));
    let mut claims = names.filter_map(|name| cluster.catalog.get::<PersistentVolumeClaim>(&pod.key.namespace, &name));
    // Only a `nodeName` binds a pod before the scheduler has seen it.
    let skipped_scheduler = pod.is_bound();
    claims.find_map(|claim| {
        if skipped_scheduler && waits_for_scheduler(cluster, claim) {
            return Some(Hazard::ClaimNeverBinds { claim: claim.metadata.name.clone() });
        }
        let (node, holder) = attached_elsewhere(cluster, claim, cluster.nodes.name(node), not_running)?;
        Some(Hazard::VolumeAttachedElsewhere { claim: claim.metadata.name.clone(), node, holder })
    })
}

fn waits_for_scheduler(cluster: &Snapshot, claim: &PersistentVolumeClaim) -> bool {
    claim.spec.volume_name.is_empty()
        && claim.metadata.annotation(crate::model::names::SELECTED_NODE).is_none()
        && cluster.catalog.named::<StorageClass>(claim.class_name()).is_some_and(|class| class.waits_for_pod())
}

/// The other node that has the claim's volume to itself, and the pod that uses it there.
fn attached_elsewhere(
    cluster: &Snapshot,
    claim: &PersistentVolumeClaim,
    node: &Text,
    not_running: &HashSet<Key>,
) -> Option<(Text, Option<Key>)> {
    if !attaches_to_one_node(cluster, claim) {
        return None;
    }
    let users =
        cluster.links.from(Relation::ClaimUser, claim.metadata.key()).filter(|user| !not_running.contains(user));
    let of_users = users.filter_map(|user| match &cluster.pod(user)?.binding {
        Binding::Bound(node) => Some((node.clone(), Some(user.clone()))),
        _ => None,
    });
    // An attachment outlives its pod on a node that is down, until it is detached by force.
    let attachments = cluster.links.from(Relation::VolumeAttachment, Key::new("", &claim.spec.volume_name));
    let of_attachments = attachments.filter_map(|key| cluster.catalog.named::<VolumeAttachment>(&key.name));

    let holders: Vec<_> =
        of_users.chain(of_attachments.map(|attachment| (attachment.spec.node_name.clone(), None))).collect();
    if holders.iter().any(|(held_on, _)| held_on == node) { None } else { holders.into_iter().next() }
}

/// Whether the volume has to be attached, and no access mode lets that be done twice.
fn attaches_to_one_node(cluster: &Snapshot, claim: &PersistentVolumeClaim) -> bool {
    let catalog = &cluster.catalog;
    let needs_attaching = |driver: &str| {
        catalog.named::<CsiDriver>(driver).is_none_or(|driver| driver.spec.attach_required != Some(false))
    };
    let (access_modes, is_attached) = match catalog.named::<PersistentVolume>(&claim.spec.volume_name) {
        Some(volume) => {
            let is_disk = volume.spec.gce_persistent_disk.is_some() || volume.spec.aws_elastic_block_store.is_some();
            (
                &volume.spec.access_modes,
                is_disk || volume.spec.csi.as_ref().is_some_and(|csi| needs_attaching(&csi.driver)),
            )
        }
        None => {
            let class = catalog.named::<StorageClass>(claim.class_name());
            (
                &claim.spec.access_modes,
                class.is_some_and(|class| !class.provisioner.contains('/') && needs_attaching(&class.provisioner)),
            )
        }
    };
    is_attached && !access_modes.is_empty() && access_modes.iter().all(|mode| !mode.ends_with("Many"))
}
