use foldhash::HashMap;
use itertools::Itertools;

use super::{Cause, Cycle, Detail, Filter, PreFilterRejection, Prepared, Rejection, WarningLog};
use crate::index::{NodeSet, Nodes, Slot, difference, intersection};
use crate::model::{
    Catalog, ClaimReference, CsiDriver, CsiStorageCapacity, Kind, Meta, Object, Operator, PersistentVolume,
    PersistentVolumeClaim, Plugin, Requirement, RequirementRef, StorageClass, Text, WarningKind, names,
};

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

struct Binding<'a> {
    nodes: &'a Nodes,
    catalog: &'a Catalog,
    warning_log: &'a WarningLog,
    bound: Vec<&'a PersistentVolumeClaim>,
    /// Claims that wait for the pod: those pinned to a node in the pod's order, then the rest, smallest first.
    waiting: Vec<(&'a PersistentVolumeClaim, &'a StorageClass)>,
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Result<Prepared<'a>, PreFilterRejection> {
    let refuse = |message: String| Err(PreFilterRejection::new(Plugin::VolumeBinding, message));
    let catalog = &cycle.cluster.catalog;
    let (mut bound, mut waiting, mut has_immediate) = (Vec::new(), Vec::new(), false);
    for (_, name, claim) in cycle.volume_claims() {
        let Some(claim) = claim else {
            if cycle.can_see(Kind::PersistentVolumeClaim) {
                return Err(PreFilterRejection::no_claim(Plugin::VolumeBinding, &name));
            }
            continue;
        };
        let volume = &claim.spec.volume_name;
        if claim.status.phase == "Lost" {
            return refuse(format!("persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}"));
        }
        if claim.metadata.deletion_timestamp.is_some() {
            return refuse(format!("persistentvolumeclaim {name:?} is being deleted"));
        }
        match catalog.named::<StorageClass>(claim.class_name()) {
            _ if claim.is_bound() => bound.extend(cycle.can_see(Kind::PersistentVolume).then_some(&**claim)),
            Some(class) if class.waits_for_pod() && volume.is_empty() => waiting.push((&**claim, &**class)),
            _ => has_immediate |= cycle.can_see(Kind::StorageClass),
        }
    }
    if has_immediate {
        let message =
            "a claim is bound without regard to the pod; where its volume will be is not known until it has one";
        cycle.warning_log.warn(WarningKind::NotModelled, message);
        let refusal =
            PreFilterRejection::new(Plugin::VolumeBinding, "pod has unbound immediate PersistentVolumeClaims");
        return Err(PreFilterRejection { is_transient: true, ..refusal });
    }
    if !waiting.is_empty() {
        cycle.warning_log.consult(&[Kind::PersistentVolume, Kind::CsiDriver]);
        if waiting.iter().any(|(_, class)| tracks_capacity(catalog, class)) {
            cycle.warning_log.consult(&[Kind::CsiStorageCapacity]);
        }
    }
    waiting.sort_by_key(|(claim, _)| claim.metadata.annotation(names::SELECTED_NODE).is_none().then(|| claim.size()));
    let applies = !bound.is_empty() || !waiting.is_empty();
    Ok(applies.then(|| {
        Box::new(Binding { nodes: cycle.nodes(), catalog, warning_log: cycle.warning_log, bound, waiting }) as _
    }))
}

fn tracks_capacity(catalog: &Catalog, class: &StorageClass) -> bool {
    catalog.named::<CsiDriver>(&class.provisioner).is_some_and(|driver| driver.spec.storage_capacity)
}

fn is_reserved_for(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    let (meta, reference) = (&claim.metadata, volume.spec.claim_ref.as_ref());
    reference.is_some_and(|it| {
        (&it.namespace, &it.name) == (&meta.namespace, &meta.name) && (it.uid.is_empty() || it.uid == meta.uid)
    })
}

/// Whether the volume is of the right sort and size, whoever has it.
fn suits(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    let is_block = |mode: &Option<Text>| mode.as_deref() == Some("Block");
    volume.class_name() == claim.class_name()
        && volume.size() >= claim.size()
        && is_block(&volume.spec.volume_mode) == is_block(&claim.spec.volume_mode)
        && volume.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
        && volume.metadata.deletion_timestamp.is_none()
}

fn is_available_to(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    volume.spec.claim_ref.is_none()
        && volume.status.phase == "Available"
        && claim.spec.selector.as_ref().is_none_or(|selector| selector.matches(&volume.metadata.labels))
        && claim.spec.access_modes.iter().all(|mode| volume.spec.access_modes.contains(mode))
}

impl<'a> Binding<'a> {
    fn reaching(&self, volume: &PersistentVolume) -> NodeSet {
        let Some(required) = &volume.spec.node_affinity.required else { return self.nodes.all().clone() };
        // The scheduler shows a volume only the node's labels, so matchFields always passes.
        let terms = required.node_selector_terms.iter().filter(|term| !term.is_empty() && term.is_parsable());
        self.any_of(terms.map(|term| self.nodes.passing(term.match_expressions.iter().map(Requirement::to_ref))))
    }

    fn any_of(&self, sets: impl Iterator<Item = NodeSet>) -> NodeSet {
        sets.fold(self.nodes.none(), |mut union, nodes| {
            union.union_with(&nodes);
            union
        })
    }

    /// The volumes that the claim could take, in the order in which it would.
    fn volumes_for(&self, claim: &PersistentVolumeClaim) -> Vec<&'a PersistentVolume> {
        let suitable =
            self.catalog.all::<PersistentVolume>().map(|it| &**it).filter(|it| suits(it, claim)).collect_vec();
        match suitable.iter().find(|volume| is_reserved_for(volume, claim)) {
            Some(reserved) => vec![reserved],
            None => {
                suitable.into_iter().filter(|it| is_available_to(it, claim)).sorted_by_key(|it| it.size()).collect()
            }
        }
    }

    fn provisioning(&self, class: &StorageClass) -> NodeSet {
        if class.provisioner.is_empty() || class.provisioner == NO_PROVISIONER {
            return self.nodes.none();
        }
        if class.allowed_topologies.is_empty() {
            return self.nodes.all().clone();
        }
        let terms =
            class.allowed_topologies.iter().map(|term| &term.match_label_expressions).filter(|it| !it.is_empty());
        self.any_of(terms.map(|term| {
            self.nodes.passing(term.iter().map(|it| RequirementRef { operator: Operator::In, ..it.to_ref() }))
        }))
    }

    fn with_storage_for(&self, claim: &PersistentVolumeClaim, class: &StorageClass) -> NodeSet {
        if !tracks_capacity(self.catalog, class) {
            return self.nodes.all().clone();
        }
        let is_enough =
            |it: &CsiStorageCapacity| it.maximum_volume_size.or(it.capacity).is_some_and(|size| size >= claim.size());
        let of_class =
            self.catalog.all::<CsiStorageCapacity>().filter(|it| it.storage_class_name == class.metadata.name);
        let topologies = of_class.filter(|it| is_enough(it)).filter_map(|it| it.node_topology.as_ref());
        self.any_of(topologies.map(|selector| self.nodes.passing(selector.requirements())))
    }

    fn of_bound_claims(&self, among: &NodeSet) -> Vec<Rejection<'a>> {
        let rejection = |claim: &&PersistentVolumeClaim| {
            let (claim, volume) = (claim.metadata.name.clone(), claim.spec.volume_name.clone());
            let (cause, nodes, detail) = match self.catalog.named::<PersistentVolume>(&volume) {
                Some(it) => (
                    Cause::VolumeAffinity,
                    difference(among, &self.reaching(it)),
                    Detail::VolumeElsewhere { claim, volume },
                ),
                None => (Cause::VolumeMissing, among.clone(), Detail::VolumeMissing { claim, volume }),
            };
            Rejection::new(cause, nodes, move |_| detail.clone())
        };
        self.bound.iter().map(rejection).collect()
    }

    /// The claim while its volume is being made for a pod on `node`, if that holds other pods to the node.
    fn provision(&self, claim: &PersistentVolumeClaim, class: &StorageClass, node: Slot) -> Option<Object> {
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

fn bind(claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> [Object; 2] {
    let (mut claim, mut volume) = (claim.clone(), volume.clone());
    let Meta { namespace, name, uid, .. } = claim.metadata.clone();
    volume.spec.claim_ref = Some(ClaimReference { namespace, name, uid });
    claim.spec.volume_name = volume.metadata.name.clone();
    claim.metadata.annotate(names::BIND_COMPLETED, "yes".into());
    [claim.into(), volume.into()]
}

fn no_volume<'a>(cause: Cause, nodes: NodeSet, claim: &'a PersistentVolumeClaim) -> Rejection<'a> {
    let explain = |_| Detail::NoVolume {
        claim: claim.metadata.name.clone(),
        class: claim.class_name().into(),
        size: claim.size(),
    };
    Rejection::new(cause, nodes, explain)
}

impl Filter for Binding<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let (mut open, mut rejections, mut to_provision) = (among.clone(), Vec::new(), Vec::new());
        // A claim whose provisioning has begun holds the pod to that node.
        let (pinned, free): (Vec<_>, Vec<_>) =
            self.waiting.iter().partition(|(claim, _)| claim.metadata.annotation(names::SELECTED_NODE).is_some());
        for &(claim, class) in pinned {
            let node = claim.metadata.annotation(names::SELECTED_NODE).and_then(|name| self.nodes.slot(name));
            let only = self.nodes.set_of(node);
            rejections.push(no_volume(Cause::NoVolumeToBind, difference(&open, &only), claim));
            open.intersect_with(&only);
            to_provision.push((claim, class, only));
        }
        rejections.extend(self.of_bound_claims(among));
        // On which nodes an earlier claim of the pod took each volume.
        let mut taken = HashMap::<&Text, NodeSet>::default();
        for &(claim, class) in free {
            let mut unmatched = open.clone();
            for volume in self.volumes_for(claim) {
                let taken = taken.entry(&volume.metadata.name).or_default();
                let matched = difference(&intersection(&unmatched, &self.reaching(volume)), taken);
                unmatched.difference_with(&matched);
                taken.union_with(&matched);
            }
            to_provision.push((claim, class, unmatched));
        }
        // The first claim that cannot be provisioned gives the node its reason.
        for (claim, class, needed_on) in to_provision {
            for (cause, able) in [
                (Cause::NoVolumeToBind, self.provisioning(class)),
                (Cause::NoStorage, self.with_storage_for(claim, class)),
            ] {
                let failing = difference(&intersection(&needed_on, &open), &able);
                open.difference_with(&failing);
                rejections.push(no_volume(cause, failing, claim));
            }
        }
        rejections
    }

    fn reserve(&self, node: Slot, _pod: &str) -> Vec<Object> {
        let (mut changed, mut taken) = (Vec::new(), Vec::new());
        for &(claim, class) in self.waiting.iter().filter(|it| it.0.metadata.annotation(names::SELECTED_NODE).is_none())
        {
            let is_at_hand = |it: &&PersistentVolume| !taken.contains(it) && self.reaching(it).contains(node);
            match self.volumes_for(claim).into_iter().find(is_at_hand) {
                Some(volume) => {
                    taken.push(volume);
                    changed.extend(bind(claim, volume));
                }
                None => changed.extend(self.provision(claim, class, node)),
            }
        }
        changed
    }
}
