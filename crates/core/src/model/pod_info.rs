//! The compact form in which the cluster's own pods are kept.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{
    Amounts, ContainerStatus, ExistingPodTerm, HostPort, Interner, Key, Labels, Meta, OwnerReference, Pod, PodSpec,
    PodStatus, Text, Volume, names,
};

/// An unfinished pod of the cluster: on a node, or waiting for one.
#[derive(Clone, Debug, PartialEq)]
pub struct PodInfo {
    pub key: Key,
    pub labels: Arc<Labels>,
    pub shared: Arc<SharedPodSpec>,
    pub binding: Binding,
    pub start_time: Option<Timestamp>,
    pub is_terminating: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Binding {
    Pending,
    /// Waiting for preempted pods to leave this node.
    Nominated(Text),
    Bound(Text),
}

/// What replicas of one workload have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Template {
    pub namespace: Text,
    pub controller: Option<OwnerReference>,
    pub spec: PodSpec,
    pub status: PodStatus,
}

/// A template with all that is derived from it.
#[derive(Debug, PartialEq, Eq)]
pub struct SharedPodSpec {
    pub priority: i32,
    /// Includes the pod's own place among the node's `pods`.
    pub requests: Amounts,
    pub scored_cpu: i64,
    pub scored_memory: i64,
    pub host_ports: Vec<HostPort>,
    pub terms: Vec<Arc<ExistingPodTerm>>,
    pub template: Template,
}

impl SharedPodSpec {
    fn new(template: Template) -> Self {
        let Template { namespace, spec, status, .. } = &template;
        let (mut requests, scored) = spec.requests_when_running(status);
        requests.insert(names::PODS, 1);
        let terms = spec
            .affinity
            .pod_terms()
            .map(|(term_kind, term)| Arc::new(ExistingPodTerm::new(term_kind, term, namespace)));
        Self {
            priority: spec.priority(),
            requests,
            scored_cpu: scored.of(names::CPU),
            scored_memory: scored.of(names::MEMORY),
            host_ports: spec.host_ports().collect(),
            terms: terms.collect(),
            template,
        }
    }
}

/// Lets the pods of one source share their labels and shapes.
#[derive(Default)]
pub struct PodInterners {
    labels: Interner<Labels>,
    shapes: Interner<SharedPodSpec>,
}

impl PodInfo {
    pub fn new(pod: Pod, pools: &mut PodInterners) -> Self {
        let Pod { metadata, mut spec, status } = pod;
        let binding = match (std::mem::take(&mut spec.node_name), &status.nominated_node_name) {
            (node, _) if !node.is_empty() => Binding::Bound(node),
            (_, node) if !node.is_empty() => Binding::Nominated(node.clone()),
            _ => Binding::Pending,
        };
        spec.volumes.retain(Volume::affects_placement);
        for container in spec.all_containers_mut() {
            container.ports.retain(|port| port.host_port > 0);
        }
        let (key, start_time, controller) = (metadata.key(), status.start_time, metadata.controller().cloned());
        let template = Template { namespace: key.namespace.clone(), controller, status: reduce(status, &spec), spec };
        Self {
            key,
            labels: pools.labels.share(metadata.labels),
            shared: pools.shapes.share_with(template, |shared| &shared.template, SharedPodSpec::new),
            binding,
            start_time,
            is_terminating: metadata.deletion_timestamp.is_some(),
        }
    }

    pub fn spec(&self) -> &PodSpec {
        &self.shared.template.spec
    }

    /// Pods of a DaemonSet, and static pods, exist for their node: a drain leaves them, and nothing moves them.
    pub fn belongs_to_node(&self) -> bool {
        self.shared.template.controller.as_ref().is_some_and(|owner| owner.kind == "DaemonSet" || owner.kind == "Node")
    }

    pub fn to_pod(&self) -> Pod {
        let Template { controller, spec, status, .. } = &self.shared.template;
        let metadata = Meta {
            labels: Labels::clone(&self.labels),
            owner_references: controller.iter().cloned().collect(),
            // Only its presence is read.
            deletion_timestamp: self.is_terminating.then_some(Timestamp::UNIX_EPOCH),
            ..Meta::named(&self.key.namespace, &self.key.name)
        };
        let mut pod = Pod { metadata, spec: spec.clone(), status: status.clone() };
        pod.status.start_time = self.start_time;
        match &self.binding {
            Binding::Pending => {}
            Binding::Nominated(node) => pod.status.nominated_node_name = node.clone(),
            Binding::Bound(node) => pod.spec.node_name = node.clone(),
        }
        pod
    }
}

impl Serialize for PodInfo {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Serialize::serialize(&self.to_pod(), serializer)
    }
}

/// Keeps what can change an answer, so that a pod's ordinary progress is no change at all.
fn reduce(mut status: PodStatus, spec: &PodSpec) -> PodStatus {
    status.conditions.retain(|condition| condition.is_infeasible_resize() || condition.is_preemption());
    let is_resizing = |status: &ContainerStatus| {
        let wanted = spec.all_containers().find(|container| container.name == status.name);
        wanted.zip(status.resources.as_ref()).is_some_and(|(wanted, actual)| {
            let mut held = actual.requests.clone();
            held.raise_to(&status.allocated_resources);
            held != wanted.resources.requests
        })
    };
    status.container_statuses.retain(is_resizing);
    status.init_container_statuses.retain(is_resizing);
    PodStatus { phase: Text::default(), start_time: None, nominated_node_name: Text::default(), ..status }
}
