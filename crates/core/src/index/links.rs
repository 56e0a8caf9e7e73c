use imbl::OrdSet;
use smol_str::format_smolstr;

use crate::model::{Binding, Key, Object, Text};

/// A way to find objects other than by their own key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    /// From a node's name to the pods nominated to it.
    Nominee,
    /// From the name of a node that does not exist to the pods bound to it.
    Stray,
    /// From a PersistentVolumeClaim to the bound pods that mount it.
    ClaimUser,
    /// From a DaemonSet to its bound pods.
    Daemon,
    /// From a node's name to its VolumeAttachments.
    Attachment,
    /// From [`Relation::label`] to the Services whose selector starts with that label.
    Service,
}

impl Relation {
    pub fn label(namespace: &Text, (key, value): (&Text, &Text)) -> Key {
        Key { namespace: namespace.clone(), name: format_smolstr!("{key}={value}") }
    }
}

#[derive(Clone, Default)]
pub struct Links(OrdSet<(Relation, Key, Key)>);

impl Links {
    pub fn all(&self, relation: Relation) -> impl Iterator<Item = (&Key, &Key)> {
        self.starting_at(relation, Key::default())
    }

    pub fn from(&self, relation: Relation, subject: Key) -> impl Iterator<Item = &Key> {
        self.starting_at(relation, subject.clone()).take_while(move |link| *link.0 == subject).map(|link| link.1)
    }

    /// Each subject with its first object, without reading the others.
    pub fn firsts(&self, relation: Relation) -> impl Iterator<Item = (&Key, &Key)> {
        std::iter::successors(self.all(relation).next(), move |(subject, _)| {
            let just_after = Key { name: format_smolstr!("{}\0", subject.name), ..Key::clone(subject) };
            self.starting_at(relation, just_after).next()
        })
    }

    fn starting_at(&self, relation: Relation, subject: Key) -> impl Iterator<Item = (&Key, &Key)> {
        let links = self.0.range((relation, subject, Key::default())..);
        links.take_while(move |link| link.0 == relation).map(|(_, subject, object)| (subject, object))
    }

    pub(super) fn set(&mut self, relation: Relation, subject: Key, object: Key, exists: bool) {
        let link = (relation, subject, object);
        if exists {
            self.0.insert(link);
        } else {
            self.0.remove(&link);
        }
    }

    /// Adds or removes the links that follow from the object alone.
    pub(super) fn change(&mut self, object: &Object, exists: bool) {
        let mut link = |relation, subject| self.set(relation, subject, object.key(), exists);
        match object {
            Object::Pod(pod) => match &pod.binding {
                Binding::Pending => {}
                Binding::Nominated(node) => link(Relation::Nominee, Key::new("", node)),
                Binding::Bound(_) => {
                    if let Some(owner) =
                        pod.shared.template.controller.as_ref().filter(|owner| owner.kind == "DaemonSet")
                    {
                        link(Relation::Daemon, Key::new(&pod.key.namespace, &owner.name));
                    }
                    for source in pod.spec().volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref())
                    {
                        link(Relation::ClaimUser, Key::new(&pod.key.namespace, &source.claim_name));
                    }
                }
            },
            Object::VolumeAttachment(attachment) => {
                link(Relation::Attachment, Key::new("", &attachment.spec.node_name))
            }
            Object::Service(service) => {
                if let Some(label) = service.spec.selector.iter().next() {
                    link(Relation::Service, Relation::label(&service.metadata.namespace, label));
                }
            }
            _ => {}
        }
    }
}
