//! Which PersistentVolumes an unbound claim could take, and on which nodes a volume can be used or provisioned.

use itertools::Itertools;

use crate::budget::Budget;
use crate::index::{NodeSet, Nodes, Relation, Snapshot};
use crate::model::{
    Catalog, CsiDriver, CsiStorageCapacity, Key, Operator, PersistentVolume, PersistentVolumeClaim, Requirement,
    RequirementRef, StorageClass, Text,
};

/// The provisioner of a StorageClass whose volumes are all made by hand.
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
const STEPS_PER_VOLUME: usize = 5;

/// The volumes that the claim could take, in the order in which it would try them: the one that is pre-bound to it,
/// or else the available ones, smallest first.
pub fn volumes_for<'a>(
    cluster: &'a Snapshot,
    claim: &PersistentVolumeClaim,
    budget: &Budget,
) -> Vec<&'a PersistentVolume> {
    let claimed = cluster.volume_links.from(Relation::ClaimedVolume, claim.key());
    let unclaimed = cluster.volume_links.from(Relation::UnclaimedVolume, Key::new("", claim.class_name()));
    let keys = claimed.chain(unclaimed).take_while(|_| budget.spend(STEPS_PER_VOLUME).is_ok());
    let linked = keys.filter_map(|key| cluster.catalog.named::<PersistentVolume>(&key.name)).map(|volume| &**volume);
    let mut volumes = linked.filter(|volume| is_compatible(volume, claim)).collect_vec();
    if let Some(pre_bound) = volumes.iter().find(|volume| is_pre_bound_to(volume, claim)) {
        return vec![pre_bound];
    }

    volumes.retain(|volume| is_available_to(volume, claim));
    volumes.sort_by_key(|volume| volume.size());
    volumes
}

/// Whether the volume has the class, size and mode that the claim needs, whether or not it is free.
fn is_compatible(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    let is_block = |mode: &Option<Text>| mode.as_deref() == Some("Block");
    volume.class_name() == claim.class_name()
        && volume.size() >= claim.size()
        && is_block(&volume.spec.volume_mode) == is_block(&claim.spec.volume_mode)
        && volume.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
        && volume.metadata.deletion_timestamp.is_none()
}

fn is_pre_bound_to(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    let Some(reference) = &volume.spec.claim_ref else { return false };
    let meta = &claim.metadata;
    reference.namespace == meta.namespace
        && reference.name == meta.name
        && (reference.uid.is_empty() || reference.uid == meta.uid)
}

fn is_available_to(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    volume.spec.claim_ref.is_none()
        && volume.status.phase == "Available"
        && claim.spec.selector.as_ref().is_none_or(|selector| selector.matches(&volume.metadata.labels))
        && claim.spec.access_modes.iter().all(|mode| volume.spec.access_modes.contains(mode))
}

/// The nodes that match the volume's node affinity.
pub fn nodes_reaching(nodes: &Nodes, volume: &PersistentVolume) -> NodeSet {
    let Some(required) = &volume.spec.node_affinity.required else { return nodes.all().clone() };

    let mut reaching = nodes.none();
    for term in &required.node_selector_terms {
        if !term.is_empty() && term.is_parsable() {
            // The scheduler shows a volume only the node's labels, so matchFields always passes.
            reaching.union_with(&nodes.passing(term.match_expressions.iter().map(Requirement::to_ref)));
        }
    }
    reaching
}

/// The nodes for which the class can provision a volume, going by its provisioner and its `allowedTopologies`.
pub fn nodes_provisioned_by(nodes: &Nodes, class: &StorageClass) -> NodeSet {
    if class.provisioner.is_empty() || class.provisioner == NO_PROVISIONER {
        return nodes.none();
    }
    if class.allowed_topologies.is_empty() {
        return nodes.all().clone();
    }

    let mut allowed = nodes.none();
    for term in &class.allowed_topologies {
        let expressions = &term.match_label_expressions;
        if !expressions.is_empty() {
            // A topology term has no operator: it always lists the values that are allowed.
            let requirements =
                expressions.iter().map(|expression| RequirementRef { operator: Operator::In, ..expression.to_ref() });
            allowed.union_with(&nodes.passing(requirements));
        }
    }
    allowed
}

/// Whether the class's CSI driver publishes CSIStorageCapacity objects for the scheduler to check.
pub fn tracks_capacity(catalog: &Catalog, class: &StorageClass) -> bool {
    catalog.named::<CsiDriver>(&class.provisioner).is_some_and(|driver| driver.spec.storage_capacity)
}

/// The nodes that have enough storage for the claim. That is all of them if the class does not track capacity.
pub fn nodes_with_capacity(
    nodes: &Nodes,
    catalog: &Catalog,
    claim: &PersistentVolumeClaim,
    class: &StorageClass,
) -> NodeSet {
    if !tracks_capacity(catalog, class) {
        return nodes.all().clone();
    }

    let mut with_capacity = nodes.none();
    for (_, reaching) in capacities_for(nodes, catalog, claim, class) {
        with_capacity.union_with(&reaching);
    }
    with_capacity
}

/// The class's CSIStorageCapacity objects that are large enough for the claim, each with the nodes that can use it.
pub fn capacities_for<'a>(
    nodes: &'a Nodes,
    catalog: &'a Catalog,
    claim: &'a PersistentVolumeClaim,
    class: &'a StorageClass,
) -> impl Iterator<Item = (&'a CsiStorageCapacity, NodeSet)> {
    catalog.all::<CsiStorageCapacity>().filter_map(|storage| {
        let largest_volume = storage.maximum_volume_size.or(storage.capacity)?;
        if storage.storage_class_name != class.metadata.name || largest_volume < claim.size() {
            return None;
        }
        Some((&**storage, nodes.passing(storage.node_topology.as_ref()?.requirements())))
    })
}
