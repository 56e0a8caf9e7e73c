//! Decodes one object of a cluster, from its JSON to the least that placement needs of it.
//!
//! A kind's descriptor says how to read it. This file adds what a few kinds need besides: the API server's defaults,
//! and sharing of the parts that many objects have in common.

use std::sync::Arc;

use serde::Deserialize;

use super::{Invalid, defaults, excerpt, text};
use crate::model::kueue::KueueWorkload;
use crate::model::{
    AutoscalerStatus, ClusterInfo, DaemonSet, Event, Image, Interner, Key, Kind, Malformed, Node, Object, Pod, PodInfo,
    PodInterners, ResourceSlice, Text, Volume, api_structs, parse_object,
};

/// The fields that say which object a text is. They are readable even when the rest is not.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a Kubernetes object")]
pub struct Header {
    pub api_version: Text,
    pub kind: Text,
    pub metadata: HeaderMeta,
}

api_structs! {
    pub struct HeaderMeta {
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

impl From<Malformed> for Invalid {
    fn from(malformed: Malformed) -> Self {
        Self::new(malformed.field, malformed.message)
    }
}

/// Keep one for the life of a source: the objects that it decodes share their common parts.
#[derive(Default)]
pub struct Decoder {
    pod_interners: PodInterners,
    images: Interner<Image>,
    queued_templates: Interner<Pod>,
}

impl Decoder {
    /// Decodes an object at the version that it states. One that states none is of the kind's preferred version.
    pub fn decode(&mut self, kind: Kind, json: &str) -> Result<Event, Invalid> {
        // Most kinds have one version, and are spared the second pass over their text.
        if kind.info().other_versions.is_empty() {
            return self.decode_at(kind, "", json);
        }

        let header: Header = parse_object(json)?;
        self.decode_at(kind, &header.api_version, json)
    }

    /// Decodes an object whose version is known from elsewhere, as that of a list's item is.
    ///
    /// A pod that has finished holds nothing any more, so it decodes to its deletion.
    pub fn decode_at(&mut self, kind: Kind, api_version: &str, json: &str) -> Result<Event, Invalid> {
        let info = kind.info();
        let decode = if api_version.is_empty() || api_version == info.api_version {
            kind.decoder()
        } else if let Some(version) = info.other_versions.iter().find(|version| version.api_version == api_version) {
            Some(version.decode)
        } else {
            let message = format_args!("Landfall reads {}, not {api_version}", info.api_version);
            return Err(Invalid::new("apiVersion", message));
        };

        match decode {
            Some(decode) => {
                let object = decode(json)?;
                // A file can hold objects that a watch would leave out.
                if info.only_name().is_some_and(|name| object.key().name != name) {
                    return Ok(Event::Delete(kind, object.key()));
                }
                Ok(Event::Apply(self.complete(object, json)?))
            }
            None if kind == Kind::Pod => self.pod(json),
            None => cluster_info(json),
        }
    }

    fn pod(&mut self, json: &str) -> Result<Event, Invalid> {
        let mut pod: Pod = parse_object(json)?;
        Kind::Pod.info().reduce(&mut pod.metadata)?;
        if pod.status.is_finished() {
            return Ok(Event::Delete(Kind::Pod, pod.key()));
        }

        // This changes nothing in a pod from the API server, but files are also written by hand.
        defaults::pod(&mut pod.spec);
        Ok(Event::apply(PodInfo::new(pod, &mut self.pod_interners)))
    }

    /// Gives an object its defaults, and checks the limits that the index relies on.
    fn complete(&mut self, mut object: Object, json: &str) -> Result<Object, Invalid> {
        // A Deployment keeps many old ReplicaSets, and nobody asks about one of those.
        let is_revision = object.kind() == Kind::ReplicaSet && object.controller().is_some();
        let kind = object.kind();
        if let Some(excerpt) = object.excerpt_mut().filter(|excerpt| excerpt.is_empty() && !is_revision) {
            *excerpt = excerpt::of(kind, parse_object(json)?);
        }

        match &mut object {
            Object::KueueWorkload(workload) => self.complete_queued(Arc::make_mut(workload)),
            Object::AutoscalerStatus(status) => complete_autoscaler_status(Arc::make_mut(status)),
            Object::NodeResourceTopology(topology) => {
                // The others include a fingerprint of the node's pods, which changes with each of them.
                Arc::make_mut(topology).attributes.retain(|attribute| attribute.name.starts_with("topologyManager"));
            }
            Object::Node(node) => self.complete_node(Arc::make_mut(node)),
            Object::DaemonSet(set) => complete_daemon_set(Arc::make_mut(set)),
            Object::Namespace(namespace) => {
                let namespace = Arc::make_mut(namespace);
                *namespace = defaults::namespace(std::mem::take(namespace));
            }
            Object::LimitRange(range) => {
                let range = Arc::make_mut(range);
                *range = defaults::limit_range(std::mem::take(range));
            }
            Object::ResourceSlice(slice) if slice.spec.devices.len() > ResourceSlice::MAX_DEVICES => {
                let message = format_args!("must have at most {} entries", ResourceSlice::MAX_DEVICES);
                return Err(Invalid::new("spec.devices", message));
            }
            _ => {}
        }
        Ok(object)
    }

    /// Kueue rewrites a waiting Workload's conditions at each attempt, which must not count as a change.
    fn complete_queued(&mut self, workload: &mut KueueWorkload) {
        workload.status.conditions.retain(|condition| condition.status == "True");
        for set in &mut workload.spec.pod_sets {
            let mut spec = set.template.spec.clone();
            spec.volumes.retain(Volume::affects_placement);
            spec.all_containers_mut().for_each(|container| container.volume_mounts.clear());
            set.template = self.queued_templates.share(Pod { spec, ..Pod::default() });
        }
    }

    fn complete_node(&mut self, node: &mut Node) {
        defaults::node(node);
        node.status.conditions.retain(|condition| condition.status == "True");
        for condition in &mut node.status.conditions {
            condition.reason = Text::default();
        }

        let images = std::mem::take(&mut node.status.images);
        node.status.images = images.into_iter().map(|image| self.images.share(Arc::unwrap_or_clone(image))).collect();
    }
}

/// A DaemonSet's template is read only for the room that its pod would take on a new node.
fn complete_daemon_set(set: &mut DaemonSet) {
    let spec = &mut set.spec.template.spec;
    defaults::pod(spec);
    spec.volumes.clear();
}

/// Keeps the node groups, and drops the text with its times, which change every few seconds.
fn complete_autoscaler_status(status: &mut AutoscalerStatus) {
    let written = std::mem::take(&mut status.data.status);
    // The free text of older releases still shows that there is an autoscaler.
    if let Some(document) = text::documents(&written).ok().and_then(|mut documents| documents.pop()) {
        status.node_groups = Deserialize::deserialize(&document["nodeGroups"]).unwrap_or_default();
    }
}

fn cluster_info(json: &str) -> Result<Event, Invalid> {
    let mut info: ClusterInfo = parse_object(json)?;
    info.limit_to_this_release();
    Ok(Event::apply(info))
}
