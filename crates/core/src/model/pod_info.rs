//! The compact form in which the cluster's own pods are kept.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::{
    Amounts, ContainerStatus, ExistingPodTerm, HostPort, Interner, Key, Labels, Meta, OwnerReference, Pod, PodSpec,
    PodStatus, Text, names,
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

/// Whether a pod has a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Binding {
    Pending,
    /// It is Pending, and waits for preempted pods to leave this node.
    Nominated(Text),
    Bound(Text),
}

/// What the replicas of one workload usually have in common: all but their names, labels and nodes.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Template {
    pub namespace: Text,
    pub controller: Option<OwnerReference>,
    pub spec: PodSpec,
    pub status: PodStatus,
}

/// A template with what scheduling derives from it. Pods with equal templates share one of these.
#[derive(Debug, PartialEq, Eq)]
pub struct SharedPodSpec {
    pub priority: i32,
    /// The effective requests, with 1 of the resource `pods`.
    pub requests: Amounts,
    /// The requests that NodeResourcesFit scores by, which assume a little for a container that asks for none.
    pub scored_cpu: i64,
    pub scored_memory: i64,
    pub host_ports: Vec<HostPort>,
    /// Its pod affinity and anti-affinity terms, as they bear on pods that come later.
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

/// Lets the pods of one source share their labels and specs.
#[derive(Default)]
pub struct PodInterners {
    labels: Interner<Labels>,
    specs: Interner<SharedPodSpec>,
}

impl PodInfo {
    pub fn new(pod: Pod, interners: &mut PodInterners) -> Self {
        let Pod { metadata, mut spec, status } = pod;
        let binding = match (std::mem::take(&mut spec.node_name), &status.nominated_node_name) {
            (node, _) if !node.is_empty() => Binding::Bound(node),
            (_, node) if !node.is_empty() => Binding::Nominated(node.clone()),
            _ => Binding::Pending,
        };
        // An emptyDir has no bearing on placement, but `kubectl drain` refuses a pod that has one.
        spec.volumes.retain(|volume| volume.affects_placement() || volume.empty_dir.is_some());
        for container in spec.all_containers_mut() {
            container.ports.retain(|port| port.host_port > 0);
        }

        let key = metadata.key();
        let start_time = status.start_time;
        let controller = metadata.controller().cloned();
        let template = Template { namespace: key.namespace.clone(), controller, status: reduce(status, &spec), spec };
        Self {
            key,
            labels: interners.labels.share(metadata.labels),
            shared: interners.specs.share_with(template, |shared| &shared.template, SharedPodSpec::new),
            binding,
            start_time,
            is_terminating: metadata.deletion_timestamp.is_some(),
        }
    }

    pub fn spec(&self) -> &PodSpec {
        &self.shared.template.spec
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.shared.template.controller.as_ref()
    }

    pub fn daemon_set_name(&self) -> Option<&Text> {
        self.controller().filter(|owner| owner.kind == "DaemonSet").map(|owner| &owner.name)
    }

    /// The name of its controller, if that is a Job of the `batch` group. Volcano has a kind of the same name.
    pub fn job_name(&self) -> Option<&Text> {
        let is_batch_job = |owner: &&OwnerReference| owner.kind == "Job" && owner.api_version.starts_with("batch/");
        self.controller().filter(is_batch_job).map(|owner| &owner.name)
    }

    /// Pods of a DaemonSet, and static pods, exist for their node: a drain leaves them, and nothing moves them.
    pub fn belongs_to_node(&self) -> bool {
        self.controller().is_some_and(|owner| owner.kind == "DaemonSet" || owner.kind == "Node")
    }

    /// The pod in Kubernetes' form, with the fields that are kept.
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
        let Some(wanted) = wanted else { return false };
        let Some(actual) = &status.resources else { return false };
        let mut held = actual.requests.clone();
        held.raise_to(&status.allocated_resources);
        held != wanted.resources.requests
    };
    status.container_statuses.retain(is_resizing);
    status.init_container_statuses.retain(is_resizing);
    PodStatus { phase: Text::default(), start_time: None, nominated_node_name: Text::default(), ..status }
}
