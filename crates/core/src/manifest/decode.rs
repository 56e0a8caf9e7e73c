//! One object of a cluster, from its JSON to the least that placement needs of it.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::invalid::{Path, from_value};
use super::{Invalid, defaults};
use crate::model::{
    ClusterInfo, CsiDriver, CsiNode, CsiStorageCapacity, DaemonSet, DeviceClass, Event, HasMeta, Image, Interner, Key,
    Kind, Meta, Node, Object, PersistentVolume, PersistentVolumeClaim, Pod, PodDisruptionBudget, PodInfo, PodInterners,
    PriorityClass, ReplicaSet, ReplicationController, ResourceClaim, ResourceClaimTemplate, ResourceSlice,
    RuntimeClass, Service, StatefulSet, StorageClass, Text, VolumeAttachment, api_structs, names,
};

/// What says which object a text is, readable even when the rest is not.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a Kubernetes object")]
pub struct Header {
    pub api_version: Text,
    pub kind: Text,
    pub metadata: Identity,
}

api_structs! {
    pub struct Identity {
        pub namespace: Text,
        pub name: Text,
        pub resource_version: Text,
    }
}

impl Header {
    pub fn key(&self) -> Key {
        Key::new(&self.metadata.namespace, &self.metadata.name)
    }
}

/// Keep one for the life of a source: the objects that it decodes share their common parts.
#[derive(Default)]
pub struct Decoder {
    pods_by_node: PodInterners,
    images: Interner<Image>,
}

impl Decoder {
    /// A pod that has finished holds nothing any more, so it decodes to its deletion.
    pub fn decode(&mut self, kind: Kind, json: &str) -> Result<Event, Invalid> {
        fn plain<T: DeserializeOwned + HasMeta + Into<Object>>(kind: Kind, json: &str) -> Result<Event, Invalid> {
            object::<T>(kind, json).map(Event::apply)
        }
        match kind {
            Kind::ClusterInfo => parse::<ClusterInfo>(json).map(Event::apply),
            Kind::Pod => object(kind, json).map(|pod| self.pod(pod)),
            Kind::Node => object(kind, json).map(|node| Event::apply(self.node(node))),
            Kind::Namespace => object(kind, json).map(|it| Event::apply(defaults::namespace(it))),
            Kind::LimitRange => object(kind, json).map(|it| Event::apply(defaults::limit_range(it))),
            Kind::DaemonSet => object(kind, json).map(daemon_set),
            Kind::PriorityClass => plain::<PriorityClass>(kind, json),
            Kind::RuntimeClass => plain::<RuntimeClass>(kind, json),
            Kind::Service => plain::<Service>(kind, json),
            Kind::ReplicationController => plain::<ReplicationController>(kind, json),
            Kind::ReplicaSet => plain::<ReplicaSet>(kind, json),
            Kind::StatefulSet => plain::<StatefulSet>(kind, json),
            Kind::PodDisruptionBudget => plain::<PodDisruptionBudget>(kind, json),
            Kind::StorageClass => plain::<StorageClass>(kind, json),
            Kind::CsiNode => plain::<CsiNode>(kind, json),
            Kind::CsiDriver => plain::<CsiDriver>(kind, json),
            Kind::CsiStorageCapacity => plain::<CsiStorageCapacity>(kind, json),
            Kind::VolumeAttachment => plain::<VolumeAttachment>(kind, json),
            Kind::PersistentVolume => plain::<PersistentVolume>(kind, json),
            Kind::PersistentVolumeClaim => plain::<PersistentVolumeClaim>(kind, json),
            Kind::DeviceClass => plain::<DeviceClass>(kind, json),
            Kind::ResourceSlice => object(kind, json).and_then(slice),
            Kind::ResourceClaim => plain::<ResourceClaim>(kind, json),
            Kind::ResourceClaimTemplate => plain::<ResourceClaimTemplate>(kind, json),
        }
    }

    fn pod(&mut self, mut pod: Pod) -> Event {
        if pod.status.is_finished() {
            return Event::Delete(Kind::Pod, pod.key());
        }
        // No change to a stored pod, but files are also written by hand.
        defaults::pod(&mut pod.spec);
        Event::apply(PodInfo::new(pod, &mut self.pods_by_node))
    }

    fn node(&mut self, mut node: Node) -> Node {
        defaults::node(&mut node);
        let images = std::mem::take(&mut node.status.images).into_iter();
        node.status.images = images.map(|image| self.images.share(Arc::unwrap_or_clone(image))).collect();
        node
    }
}

fn daemon_set(mut set: DaemonSet) -> Event {
    let spec = &mut set.spec.template.spec;
    defaults::pod(spec);
    spec.volumes.clear();
    Event::apply(set)
}

fn slice(slice: ResourceSlice) -> Result<Event, Invalid> {
    if slice.spec.devices.len() > ResourceSlice::MAX_DEVICES {
        return Err(Invalid::new(
            "spec.devices",
            format_args!("must have at most {} entries", ResourceSlice::MAX_DEVICES),
        ));
    }
    Ok(Event::apply(slice))
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Invalid> {
    serde_json::from_str(json).or_else(|_| {
        let value = serde_json::from_str(json).map_err(|error| Invalid::new("", error))?;
        from_value(&value, Path::ROOT)
    })
}

fn object<T: DeserializeOwned + HasMeta>(kind: Kind, json: &str) -> Result<T, Invalid> {
    let mut object: T = parse(json)?;
    reduce(object.meta_mut(), kind)?;
    Ok(object)
}

/// Drops what placement does not read of this kind, so that a change to it publishes nothing.
fn reduce(meta: &mut Meta, kind: Kind) -> Result<(), Invalid> {
    use Kind::*;
    fn keep_if<T: Default>(needed: bool, field: &mut T) {
        if !needed {
            *field = T::default();
        }
    }
    if meta.name.is_empty() {
        return Err(Invalid::new("metadata.name", "is required"));
    }
    if meta.namespace.is_empty() {
        meta.namespace = names::DEFAULT_NAMESPACE.into();
    }
    let is_claim = matches!(kind, PersistentVolumeClaim | ResourceClaim);
    keep_if(false, &mut meta.generate_name);
    keep_if(kind.info().is_namespaced, &mut meta.namespace);
    keep_if(kind == PersistentVolumeClaim, &mut meta.uid);
    keep_if(matches!(kind, Pod | Node | Namespace | PersistentVolume), &mut meta.labels);
    keep_if(is_claim || kind == Pod, &mut meta.owner_references);
    keep_if(kind == StorageClass, &mut meta.creation_timestamp);
    keep_if(is_claim || matches!(kind, Pod | PersistentVolume), &mut meta.deletion_timestamp);
    Ok(())
}
