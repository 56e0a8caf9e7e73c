//! References between objects, for lookups other than by an object's own key: from a node to the pods nominated to it,
//! from a claim to the pods that mount it, and so on.

use imbl::OrdSet;
use smol_str::format_smolstr;

use super::Direction;
use crate::model::{Binding, Key, Object, PersistentVolume, PodInfo, Text};

/// A kind of link. Each link leads from a subject to an object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    /// From a node's name to the pods nominated to it.
    NominatedPod,
    /// From the name of a node that does not exist to the pods bound to it.
    AwaitingNode,
    /// From a PersistentVolumeClaim to the bound pods that mount it.
    ClaimUser,
    /// From a pod to the ResourceClaims that it owns or that are reserved for it.
    ResourceClaim,
    /// From a DaemonSet to its bound pods.
    Daemon,
    /// From a pod group, by [`crate::model::GroupRef::key`], to its pods, whether bound or not.
    GroupMember,
    /// From a node's name to its pods that are being deleted.
    Terminating,
    /// From the empty key to every pod that has no node.
    Unbound,
    /// From a namespace's name to its bound pods that have a deadline of their own.
    PodDeadline,
    /// From a namespace's name to its running Jobs that have a deadline.
    JobDeadline,
    /// From a namespace's name to its Workloads of Kueue's that run and have a maximum execution time.
    WorkloadDeadline,
    /// From an owner, by [`Relation::owner`], to its unfinished Workloads of Kueue's.
    QueuedWorkload,
    /// From a node's name to its VolumeAttachments.
    Attachment,
    /// From a PersistentVolume's name to its VolumeAttachments.
    VolumeAttachment,
    /// From a StorageClass's name to its PersistentVolumes that have no `claimRef`.
    UnclaimedVolume,
    /// From a PersistentVolumeClaim to the PersistentVolumes whose `claimRef` names it.
    ClaimedVolume,
    /// From [`Relation::label`] to the Services whose selector starts with that label.
    Service,
}

impl Relation {
    /// The subject that stands for an object of any kind.
    pub fn owner(kind: &str, key: &Key) -> Key {
        Key { namespace: key.namespace.clone(), name: format_smolstr!("{kind}/{}", key.name) }
    }

    /// The subject that stands for one label in one namespace.
    pub fn label(namespace: &Text, (key, value): (&Text, &Text)) -> Key {
        Key { namespace: namespace.clone(), name: format_smolstr!("{key}={value}") }
    }
}

/// The fields are in the order of sorting, so the links of one relation, and those of one subject, are each a range.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Link {
    relation: Relation,
    subject: Key,
    object: Key,
}

/// All the links in a cluster.
#[derive(Clone, Default)]
pub struct Links(OrdSet<Link>);

impl Links {
    /// Every link of the relation, as a subject and an object.
    pub fn all(&self, relation: Relation) -> impl Iterator<Item = (&Key, &Key)> {
        self.starting_at(relation, Key::default())
    }

    /// The objects to which `subject` is linked, in order of key.
    pub fn from(&self, relation: Relation, subject: Key) -> impl Iterator<Item = &Key> {
        let links = self.starting_at(relation, subject.clone());
        links.take_while(move |(found, _)| **found == subject).map(|(_, object)| object)
    }

    /// Each subject with its first object. The other objects are skipped without being read.
    pub fn firsts(&self, relation: Relation) -> impl Iterator<Item = (&Key, &Key)> {
        std::iter::successors(self.all(relation).next(), move |(subject, _)| {
            // Appending a zero byte makes the lowest name that sorts after this one.
            let just_after = Key { name: format_smolstr!("{}\0", subject.name), ..Key::clone(subject) };
            self.starting_at(relation, just_after).next()
        })
    }

    /// The links of the relation whose subject is `subject` or sorts after it.
    fn starting_at(&self, relation: Relation, subject: Key) -> impl Iterator<Item = (&Key, &Key)> {
        let links = self.0.range(Link { relation, subject, object: Key::default() }..);
        links.take_while(move |link| link.relation == relation).map(|link| (&link.subject, &link.object))
    }

    /// Adds or removes one link.
    pub(super) fn change_link(&mut self, relation: Relation, subject: Key, object: Key, direction: Direction) {
        let link = Link { relation, subject, object };
        match direction {
            Direction::Add => self.0.insert(link),
            Direction::Remove => self.0.remove(&link),
        };
    }

    /// Adds or removes the link by which a claim finds the volume.
    pub(super) fn change_volume(&mut self, volume: &PersistentVolume, direction: Direction) {
        let (relation, subject) = match &volume.spec.claim_ref {
            Some(claim) => (Relation::ClaimedVolume, Key::new(&claim.namespace, &claim.name)),
            None => (Relation::UnclaimedVolume, Key::new("", volume.class_name())),
        };
        self.change_link(relation, subject, volume.metadata.key(), direction);
    }

    /// Adds or removes the links that follow from the object alone.
    pub(super) fn change(&mut self, object: &Object, direction: Direction) {
        let mut link_from = |relation, subject| self.change_link(relation, subject, object.key(), direction);
        match object {
            Object::Pod(pod) => for_each_link_to_pod(pod, link_from),
            Object::ResourceClaim(claim) => {
                let consumers = claim.status.reserved_for.iter().map(|consumer| &consumer.name);
                for pod in consumers.chain(claim.owning_pod()) {
                    link_from(Relation::ResourceClaim, Key::new(&claim.metadata.namespace, pod));
                }
            }
            Object::VolumeAttachment(attachment) => {
                link_from(Relation::Attachment, Key::new("", &attachment.spec.node_name));
                link_from(Relation::VolumeAttachment, Key::new("", &attachment.spec.source.persistent_volume_name));
            }
            Object::Job(job) if job.deadline().is_some() => {
                link_from(Relation::JobDeadline, Key::new("", &job.metadata.namespace));
            }
            Object::KueueWorkload(workload) if !workload.has_condition("Finished") => {
                let namespace = &workload.metadata.namespace;
                for owner in &workload.metadata.owner_references {
                    link_from(
                        Relation::QueuedWorkload,
                        Relation::owner(&owner.kind, &Key::new(namespace, &owner.name)),
                    );
                }
                if workload.deadline().is_some() {
                    link_from(Relation::WorkloadDeadline, Key::new("", namespace));
                }
            }
            Object::Service(service) => {
                if let Some(label) = service.spec.selector.iter().next() {
                    link_from(Relation::Service, Relation::label(&service.metadata.namespace, label));
                }
            }
            _ => {}
        }
    }
}

/// Calls `link_from` with the relation and the subject of each link that leads to the pod.
fn for_each_link_to_pod(pod: &PodInfo, mut link_from: impl FnMut(Relation, Key)) {
    if let Some(group) = pod.spec().group_ref() {
        link_from(Relation::GroupMember, group.key(&pod.key.namespace));
    }
    if !pod.is_bound() {
        link_from(Relation::Unbound, Key::default());
    } else if pod.deadline().is_some() {
        link_from(Relation::PodDeadline, Key::new("", &pod.key.namespace));
    }
    match &pod.binding {
        Binding::Pending => {}
        Binding::Nominated(node) => link_from(Relation::NominatedPod, Key::new("", node)),
        Binding::Bound(node) => {
            if pod.is_terminating {
                link_from(Relation::Terminating, Key::new("", node));
            }
            if let Some(daemon_set) = pod.daemon_set_name() {
                link_from(Relation::Daemon, Key::new(&pod.key.namespace, daemon_set));
            }
            for source in pod.spec().volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref()) {
                link_from(Relation::ClaimUser, Key::new(&pod.key.namespace, &source.claim_name));
            }
        }
    }
}
