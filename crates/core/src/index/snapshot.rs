//! The [`Snapshot`] of a cluster, and how an event updates each of its indexes.

use std::sync::Arc;

use itertools::Itertools;

use super::attach_room::AttachRoom;
use super::devices::DeviceIndex;
use super::gpu_shapes::GpuShapes;
use super::label_groups::LabelGroups;
use super::links::Links;
use super::node_owned::NodeOwnedPods;
use super::pods_by_node::PodsByNode;
use super::queues::QueueIndex;
use super::resources::Resources;
use super::shared_gpus::SharedGpus;
use super::terms::TermIndex;
use super::toleration_evidence::TolerationEvidence;
use super::{Direction, FeatureIndex, Nodes, Relation, Slot};
use crate::model::{
    Accelerators, Binding, Catalog, CsiNode, DeviceClass, Event, Features, Key, Kind, Node, Object, PodInfo,
    ResourceClaim, Settings, Stored,
};

/// A cluster at one moment. A clone shares everything with it until events change one of them.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// The objects themselves. Everything else is derived from them.
    pub catalog: Catalog,
    pub nodes: Arc<Nodes>,
    pub resources: Resources,
    pub pods_by_node: PodsByNode,
    /// The bound pods, by namespace and labels.
    pub label_groups: LabelGroups,
    /// The affinity and anti-affinity terms of the bound pods.
    pub terms: TermIndex,
    pub devices: DeviceIndex,
    pub attach_room: AttachRoom,
    /// References between objects, such as from a claim to the pods that mount it.
    pub links: Links,
    /// The links to PersistentVolumes. Unlike the others, they outlast the pods.
    pub volume_links: Links,
    pub queues: QueueIndex,
    pub shared_gpus: SharedGpus,
    pub gpu_shapes: GpuShapes,
    pub feature_index: FeatureIndex,
    pub toleration_evidence: TolerationEvidence,
    pub accelerators: Accelerators,
    node_owned: Arc<NodeOwnedPods>,
}

impl Snapshot {
    /// An empty cluster that keeps these features whatever is put into it.
    pub fn with_features(features: Features) -> Self {
        Self { feature_index: FeatureIndex::frozen(features), ..Self::default() }
    }

    /// Applies an event to the catalog and to every index. Returns false if the event changes nothing.
    pub fn apply(&mut self, event: &Event) -> bool {
        let (kind, key) = event.subject();
        let given = if let Event::Apply(object) = event { Some(object) } else { None };
        let recounted =
            given.and_then(PodInfo::within).and_then(|pod| pod.recounted(self.features())).map(Object::from);
        let new = recounted.as_ref().or(given);
        if self.catalog.object(kind, &key) == new {
            return false;
        }

        let old = match new {
            Some(object) => self.catalog.insert(key, object.clone()),
            None => self.catalog.remove(kind, &key),
        };
        self.toleration_evidence.replace(old.as_ref(), new);
        if kind == Kind::Node {
            self.replace_node(old.as_ref().and_then(Node::within), new.and_then(Node::within));
        } else {
            if let Some(old) = &old {
                self.change_object(old, Direction::Remove);
            }
            if let Some(new) = new {
                self.change_object(new, Direction::Add);
            }
        }

        let features_before = self.features();
        self.feature_index.replace(old.as_ref(), new, &self.nodes);
        self.recount_pods(features_before);
        true
    }

    /// Concludes anew whether the API server runs ExtendedResourceToleration. This is for a snapshot of the real
    /// cluster. A fork keeps the conclusion of its origin, since evicting a pod does not change the API server.
    pub fn weigh_toleration_evidence(&mut self) {
        let server_version = self.catalog.info().map_or("", |info| &info.kubernetes_version);
        self.toleration_evidence.weigh(server_version);
    }

    /// The release that the cluster behaves as, and its feature gates.
    pub fn features(&self) -> Features {
        self.feature_index.current()
    }

    /// Lets the operator's flags overrule what the objects show, in this snapshot and in those that follow from it.
    pub fn configure(&mut self, settings: &Settings) {
        self.accelerators = settings.accelerators.clone();
        let features_before = self.features();
        self.feature_index.set_flags(&settings.feature_flags);
        self.recount_pods(features_before);
    }

    /// From now on, no event changes the features.
    pub fn freeze_features(&mut self) {
        self.feature_index.freeze();
    }

    /// Indexes again the pods that count otherwise than under the earlier features. That takes a walk of all pods, but
    /// is needed only as a cluster is loaded or upgraded.
    fn recount_pods(&mut self, before: Features) {
        let features = self.features();
        if features == before || features.counts_pods_as(before) {
            return;
        }
        let recounted = self.catalog.all::<PodInfo>().filter_map(|pod| pod.recounted(features)).collect_vec();
        self.extend(recounted.into_iter().map(Event::apply));
    }

    pub fn pod(&self, key: &Key) -> Option<&Arc<PodInfo>> {
        self.catalog.object(Kind::Pod, key).and_then(PodInfo::within)
    }

    /// How many accelerators the pod has, through its requests and its claims.
    pub fn gpus_held_by(&self, pod: &PodInfo) -> i64 {
        let linked = self.links.from(Relation::ResourceClaim, pod.key.clone());
        let claims = linked.filter_map(|key| self.catalog.get::<ResourceClaim>(&key.namespace, &key.name));
        let devices =
            claims.flat_map(|claim| &claim.status.allocation).flat_map(|allocation| &allocation.devices.results);
        let claimed = devices.filter(|device| self.accelerators.is_gpu(&device.driver)).count() as i64;
        // An extended resource that DRA serves is both a request and a claim.
        self.accelerators.count(&pod.shared.requests).max(claimed)
    }

    /// Whether a DeviceClass offers its devices under the name of this extended resource.
    pub fn has_device_class_for(&self, resource: &str) -> bool {
        self.catalog.all::<DeviceClass>().any(|class| class.spec.extended_resource_name == resource)
    }

    /// Where the pod runs, if it is bound to a node that exists.
    pub fn slot_of(&self, pod: &PodInfo) -> Option<Slot> {
        if let Binding::Bound(node) = &pod.binding { self.nodes.slot(node) } else { None }
    }

    /// Every object, in an order in which another replica can apply them cheaply.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        Kind::ALL.iter().flat_map(|&kind| self.catalog.objects(kind))
    }

    /// The cluster as the rules would see it if every pod left, except those that last as long as their node.
    ///
    /// This swaps whole indexes, where an event for each pod would take a second. So the catalog still lists all the
    /// pods, and their claims still hold their devices.
    pub fn vacated(&self) -> Self {
        let NodeOwnedPods { resources, pods_by_node, label_groups, terms } = NodeOwnedPods::clone(&self.node_owned);
        Self {
            resources,
            pods_by_node,
            label_groups,
            terms,
            links: Links::default(),
            shared_gpus: self.shared_gpus.vacated(),
            ..self.clone()
        }
    }

    /// Adds an object other than a node to the indexes, or removes it.
    fn change_object(&mut self, object: &Object, direction: Direction) {
        self.links.change(object, direction);
        self.devices.change(object, direction, &self.nodes);
        self.queues.change(object, direction);
        self.change_storage(object, direction);

        if let Object::Pod(pod) = object
            && let Binding::Bound(node) = &pod.binding
        {
            match self.nodes.slot(node) {
                Some(slot) => self.change_pod_on_node(slot, pod, direction),
                None => self.links.change_link(Relation::AwaitingNode, Key::new("", node), pod.key.clone(), direction),
            }
        }
    }

    fn change_storage(&mut self, object: &Object, direction: Direction) {
        match object {
            Object::PersistentVolume(volume) => self.volume_links.change_volume(volume, direction),
            Object::CsiNode(csi_node) => {
                if let Some(slot) = self.nodes.slot(&csi_node.metadata.name) {
                    self.attach_room.change_csi_node(slot, csi_node, direction);
                }
            }
            Object::VolumeAttachment(attachment) => {
                if let Some(slot) = self.nodes.slot(&attachment.spec.node_name) {
                    self.attach_room.change_attachment(slot, direction);
                }
            }
            _ => {}
        }
    }

    fn change_pod_on_node(&mut self, slot: Slot, pod: &Arc<PodInfo>, direction: Direction) {
        let change =
            |resources: &mut Resources, by_node: &mut PodsByNode, groups: &mut LabelGroups, terms: &mut TermIndex| {
                resources.change_pod(slot, &pod.shared, direction);
                by_node.change(slot, pod, direction);
                groups.change(slot, pod, direction);
                for term in &pod.shared.terms {
                    terms.change(slot, term, direction);
                }
            };
        change(&mut self.resources, &mut self.pods_by_node, &mut self.label_groups, &mut self.terms);
        if !pod.shared.template.annotations.is_empty() {
            self.shared_gpus.change_pod(self.nodes.get(slot), pod, direction);
        }
        self.gpu_shapes.change(pod, direction);
        self.attach_room.change_pod(slot, pod, direction);
        if pod.belongs_to_node() {
            let NodeOwnedPods { resources, pods_by_node, label_groups, terms } = Arc::make_mut(&mut self.node_owned);
            change(resources, pods_by_node, label_groups, terms);
        }
    }

    fn change_node_resources(&mut self, slot: Slot, node: &Node, direction: Direction) {
        self.shared_gpus.change_node(node, direction);
        self.resources.change_node(slot, &node.status, direction);
        Arc::make_mut(&mut self.node_owned).resources.change_node(slot, &node.status, direction);
    }

    fn replace_node(&mut self, old: Option<&Arc<Node>>, new: Option<&Arc<Node>>) {
        match (old, new) {
            (None, Some(new)) => self.add_node(new),
            (Some(old), Some(new)) => self.update_node(old, new),
            (Some(old), None) => self.remove_node(old),
            (None, None) => {}
        }
    }

    fn add_node(&mut self, node: &Arc<Node>) {
        let slot = Arc::make_mut(&mut self.nodes).insert(node);
        self.change_node_resources(slot, node, Direction::Add);
        self.devices.set_node(slot, Some(node.name()));

        let awaiting = self.links.from(Relation::AwaitingNode, node.key()).filter_map(|key| self.pod(key));
        self.change_pods_with_node(slot, node, awaiting.cloned().collect_vec(), Direction::Add);
    }

    fn update_node(&mut self, old: &Node, new: &Arc<Node>) {
        let slot = Arc::make_mut(&mut self.nodes).insert(new);
        // A KAI pod's share can depend on the node's labels.
        if old.metadata.labels != new.metadata.labels {
            for pod in self.pods_by_node.on(slot) {
                self.shared_gpus.change_pod(old, pod, Direction::Remove);
                self.shared_gpus.change_pod(new, pod, Direction::Add);
            }
        }
        self.change_node_resources(slot, old, Direction::Remove);
        self.change_node_resources(slot, new, Direction::Add);
        self.devices.set_node(slot, Some(new.name()));
    }

    fn remove_node(&mut self, node: &Node) {
        let Some(slot) = self.nodes.slot(node.name()) else { return };
        self.change_node_resources(slot, node, Direction::Remove);
        self.devices.set_node(slot, None);

        self.change_pods_with_node(slot, node, self.pods_by_node.on(slot).to_vec(), Direction::Remove);
        Arc::make_mut(&mut self.nodes).remove(slot);
    }

    /// Indexes the pods and volumes of a node that is being added, or sets aside those of a node that is being removed.
    ///
    /// Events for pods and nodes come in either order, so a bound pod waits in `links` while its node is absent.
    fn change_pods_with_node(&mut self, slot: Slot, node: &Node, pods: Vec<Arc<PodInfo>>, direction: Direction) {
        let csi_node = self.catalog.named::<CsiNode>(node.name()).map(Arc::as_ref);
        let attachments = self.links.from(Relation::Attachment, node.key()).count();
        self.attach_room.change_node(slot, csi_node, attachments, direction);
        for pod in pods {
            self.links.change_link(Relation::AwaitingNode, node.key(), pod.key.clone(), direction.opposite());
            self.change_pod_on_node(slot, &pod, direction);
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
