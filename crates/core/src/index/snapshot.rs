use std::sync::Arc;

use itertools::Itertools;

use super::devices::Devices;
use super::label_groups::LabelGroups;
use super::links::Links;
use super::pods_by_node::PodsByNode;
use super::resources::Resources;
use super::terms::Terms;
use super::{Nodes, Relation, Slot};
use crate::model::{Binding, Catalog, Event, Key, Kind, Node, Object, PodInfo, Stored, Version};

/// A cluster at one moment. A clone is a private fork: it shares everything until events change it.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// The objects themselves. Everything else is derived from them.
    pub catalog: Catalog,
    pub nodes: Arc<Nodes>,
    pub resources: Resources,
    pub pods_by_node: PodsByNode,
    pub label_groups: LabelGroups,
    pub terms: Terms,
    pub devices: Devices,
    pub links: Links,
}

impl Snapshot {
    /// False if the event changes nothing.
    pub fn apply(&mut self, event: &Event) -> bool {
        let (kind, key) = event.subject();
        let new = if let Event::Apply(object) = event { Some(object) } else { None };
        if self.catalog.object(kind, &key) == new {
            return false;
        }
        let old = match new {
            Some(object) => self.catalog.insert(key, object.clone()),
            None => self.catalog.remove(kind, &key),
        };
        if kind == Kind::Node {
            self.replace_node(old.as_ref().and_then(Node::within), new.and_then(Node::within));
            return true;
        }
        for (object, exists) in old.iter().zip([false]).chain(new.zip(Some(true))) {
            self.links.change(object, exists);
            self.devices.change(object, exists, &self.nodes);
            if let Object::Pod(pod) = object {
                self.change_pod(pod, exists);
            }
        }
        true
    }

    /// The API server's version if the source knows it, or else the newest kubelet's.
    pub fn version(&self) -> Option<Version> {
        let reported = self.catalog.info().map(|info| &info.kubernetes_version).filter(|text| !text.is_empty());
        reported.and_then(|text| text.parse().ok()).or_else(|| self.nodes.newest_kubelet())
    }

    pub fn pod(&self, key: &Key) -> Option<&Arc<PodInfo>> {
        self.catalog.object(Kind::Pod, key).and_then(PodInfo::within)
    }

    /// Where the pod runs, if it is bound to a node that exists.
    pub fn slot_of(&self, pod: &PodInfo) -> Option<Slot> {
        if let Binding::Bound(node) = &pod.binding { self.nodes.slot(node) } else { None }
    }

    /// Every object, in an order in which a follower can apply them cheaply.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        Kind::ALL.iter().flat_map(|&kind| self.catalog.objects(kind))
    }

    fn change_pod(&mut self, pod: &Arc<PodInfo>, exists: bool) {
        let Binding::Bound(node) = &pod.binding else { return };
        match self.nodes.slot(node) {
            Some(slot) => self.seat(slot, pod, exists),
            None => self.links.set(Relation::Stray, Key::new("", node), pod.key.clone(), exists),
        }
    }

    fn seat(&mut self, slot: Slot, pod: &Arc<PodInfo>, arrives: bool) {
        self.resources.occupy(slot, &pod.shared, if arrives { 1 } else { -1 });
        self.pods_by_node.change(slot, pod, arrives);
        self.label_groups.change(slot, pod, arrives);
        for term in &pod.shared.terms {
            self.terms.change(slot, term, arrives);
        }
    }

    fn replace_node(&mut self, old: Option<&Arc<Node>>, new: Option<&Arc<Node>>) {
        let slot = match new {
            Some(node) => Some(Arc::make_mut(&mut self.nodes).insert(node)),
            None => old.and_then(|node| self.nodes.slot(node.name())),
        };
        let Some(slot) = slot else { return };
        for (node, sign) in old.zip(Some(-1)).into_iter().chain(new.zip(Some(1))) {
            self.resources.offer(slot, &node.status, sign);
        }
        self.devices.seat_node(slot, new.map(|node| node.name()));
        match (old, new) {
            (None, Some(node)) => {
                let strays = self.links.from(Relation::Stray, node.key()).filter_map(|key| self.pod(key));
                self.move_pods(slot, node, strays.cloned().collect_vec(), true);
            }
            (Some(node), None) => {
                self.move_pods(slot, node, self.pods_by_node.on(slot).to_vec(), false);
                Arc::make_mut(&mut self.nodes).remove(slot);
            }
            _ => {}
        }
    }

    /// Pods and nodes come and go in either order, so a pod waits as a stray while its node is absent.
    fn move_pods(&mut self, slot: Slot, node: &Node, pods: Vec<Arc<PodInfo>>, node_exists: bool) {
        for pod in pods {
            self.links.set(Relation::Stray, node.key(), pod.key.clone(), !node_exists);
            self.seat(slot, &pod, node_exists);
        }
    }
}

impl Extend<Event> for Snapshot {
    fn extend<I: IntoIterator<Item = Event>>(&mut self, events: I) {
        for event in events {
            self.apply(&event);
        }
    }
}
