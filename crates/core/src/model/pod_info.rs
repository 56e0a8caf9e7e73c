//! The compact form in which the cluster's own pods are kept.

use std::sync::Arc;

use jiff::Timestamp;
use once_cell::race::OnceBox;
use serde::{Serialize, Serializer};

use super::features::gates_shown_by_pod;
use super::held_requests::HeldRequests;
use super::{
    Amounts, Annotations, Condition, Container, CopyOnWrite, ExistingPodTerm, Features, GateSet, HostPort, Interner,
    Key, Labels, Meta, OwnerReference, Pod, PodSpec, PodStatus, Text, names,
};

/// An unfinished pod of the cluster: on a node, or waiting for one.
#[derive(Clone, Debug, PartialEq)]
pub struct PodInfo {
    pub key: Key,
    pub labels: Arc<Labels>,
    pub shared: Arc<SharedPodSpec>,
    pub binding: Binding,
    pub start_time: Option<Timestamp>,
    /// When it was created. This is kept only while it has no node.
    pub pending_since: Option<Timestamp>,
    pub is_terminating: bool,
}

/// Whether a pod has a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Binding {
    Pending,
    /// It is Pending, and waits for preempted pods to leave this node, or for its volumes or devices there.
    Nominated(Text),
    Bound(Text),
}

/// What the replicas of one workload usually have in common: all but their names, labels and nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Template {
    pub namespace: Text,
    pub controller: Option<OwnerReference>,
    pub annotations: Annotations,
    pub spec: CopyOnWrite<PodSpec>,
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
    /// The gates that must be on for an API server to have stored such a pod.
    pub gates_shown: GateSet,
    pub template: Template,
    recount: Recount,
}

/// The same spec as other [`Features`] count it, kept so that its pods still share one. It is no part of the value.
#[derive(Debug, Default)]
struct Recount(OnceBox<Arc<SharedPodSpec>>);

impl PartialEq for Recount {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Recount {}

/// The parts of a [`SharedPodSpec`] that depend on the cluster's [`Features`].
struct Counts {
    requests: Amounts,
    scored_cpu: i64,
    scored_memory: i64,
    host_ports: Vec<HostPort>,
}

impl Template {
    fn counts(&self, features: Features) -> Counts {
        let HeldRequests { filtered: mut requests, scored } = HeldRequests::of(&self.spec, &self.status, features);
        requests.insert(names::PODS, 1);
        Counts {
            requests,
            scored_cpu: scored.of(names::CPU),
            scored_memory: scored.of(names::MEMORY),
            host_ports: self.spec.host_ports(features).collect(),
        }
    }

    /// Whether its counts can differ at all between releases or gates.
    fn depends_on_features(&self) -> bool {
        self.spec.init_containers.iter().any(Container::is_sidecar)
            || self.spec.has_pod_level_resources()
            || self.status.has_sizes()
    }
}

impl SharedPodSpec {
    fn with_default_features(mut template: Template) -> Self {
        // This is kept for long, and a copy's lists have none of the spare room that decoding leaves.
        template.spec = PodSpec::clone(&template.spec).into();
        Self::new(template.counts(Features::default()), template)
    }

    fn new(Counts { requests, scored_cpu, scored_memory, host_ports }: Counts, template: Template) -> Self {
        let Template { namespace, spec, status, .. } = &template;
        let terms = spec
            .affinity
            .pod_terms()
            .map(|(term_kind, term)| Arc::new(ExistingPodTerm::new(term_kind, term, namespace)));
        Self {
            priority: spec.priority(),
            requests,
            scored_cpu,
            scored_memory,
            host_ports,
            terms: terms.collect(),
            gates_shown: gates_shown_by_pod(spec, status),
            template,
            recount: Recount::default(),
        }
    }

    fn has_counts(&self, counts: &Counts) -> bool {
        self.requests == counts.requests
            && self.scored_cpu == counts.scored_cpu
            && self.scored_memory == counts.scored_memory
            && self.host_ports == counts.host_ports
    }

    /// The spec as these features count it, or `None` if that is how it is counted already.
    fn recounted(&self, features: Features) -> Option<Arc<Self>> {
        if !self.template.depends_on_features() {
            return None;
        }
        let counts = self.template.counts(features);
        if self.has_counts(&counts) {
            return None;
        }
        if let Some(earlier) = self.recount.0.get()
            && earlier.has_counts(&counts)
        {
            return Some(earlier.clone());
        }

        let recounted = Arc::new(Self::new(counts, self.template.clone()));
        self.recount.0.get_or_init(|| Box::new(recounted.clone()));
        Some(recounted)
    }
}

/// Lets the pods of one source share their labels and specs.
#[derive(Default)]
pub struct PodInterners {
    labels: Interner<Labels>,
    specs: Interner<SharedPodSpec>,
}

impl PodInfo {
    /// The pod is counted under the default features, until a snapshot [recounts](Self::recounted) it under its own.
    pub fn new(pod: Pod, interners: &mut PodInterners) -> Self {
        let Pod { metadata, mut spec, status } = pod;
        let binding = match (std::mem::take(&mut spec.node_name), &status.nominated_node_name) {
            (node, _) if !node.is_empty() => Binding::Bound(node),
            (_, node) if !node.is_empty() => Binding::Nominated(node.clone()),
            _ => Binding::Pending,
        };
        // These two have no bearing on placement, but a drain or a repack has to know of them.
        spec.volumes
            .retain(|volume| volume.affects_placement() || volume.empty_dir.is_some() || volume.host_path.is_some());
        for container in spec.all_containers_mut() {
            container.ports.retain(|port| port.host_port > 0);
        }

        let key = metadata.key();
        let start_time = status.start_time;
        let controller = metadata.controller().cloned();
        let status = reduce(status, &spec, &binding);
        let template =
            Template { namespace: key.namespace.clone(), controller, annotations: metadata.annotations, spec, status };
        Self {
            key,
            labels: interners.labels.share(metadata.labels),
            shared: interners.specs.share_with(
                template,
                |shared| &shared.template,
                SharedPodSpec::with_default_features,
            ),
            pending_since: metadata.creation_timestamp.filter(|_| !matches!(binding, Binding::Bound(_))),
            binding,
            start_time,
            is_terminating: metadata.deletion_timestamp.is_some(),
        }
    }

    /// The pod with the requests and host ports that it holds under these features, or `None` if it has those already.
    pub fn recounted(&self, features: Features) -> Option<Self> {
        Some(Self { shared: self.shared.recounted(features)?, ..self.clone() })
    }

    /// Whether the scheduler has chosen the pod's node, and only waits for its volumes or devices before binding it.
    ///
    /// Such a pod is nominated to the node, as a preemptor is. What tells them apart is that a preemptor has failed.
    pub fn is_about_to_be_bound(&self) -> bool {
        let Template { spec, status, .. } = &self.shared.template;
        let has_claims = !spec.resource_claims.is_empty()
            || spec.volumes.iter().any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some());
        matches!(self.binding, Binding::Nominated(_))
            && has_claims
            && !status.conditions.iter().any(Condition::is_failed_scheduling)
    }

    pub fn spec(&self) -> &PodSpec {
        &self.shared.template.spec
    }

    pub fn annotation(&self, key: &str) -> Option<&Text> {
        self.shared.template.annotations.get(key)
    }

    pub fn is_bound(&self) -> bool {
        matches!(self.binding, Binding::Bound(_))
    }

    /// When the kubelet stops the pod, if it has started and has a deadline of its own.
    pub fn deadline(&self) -> Option<Timestamp> {
        super::seconds_after(self.start_time?, self.spec().active_deadline_seconds?)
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
        let Template { controller, annotations, spec, status, .. } = &self.shared.template;
        let metadata = Meta {
            labels: Labels::clone(&self.labels),
            annotations: annotations.clone(),
            owner_references: controller.iter().cloned().collect(),
            creation_timestamp: self.pending_since,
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
fn reduce(mut status: PodStatus, spec: &PodSpec, binding: &Binding) -> PodStatus {
    let is_nominated = matches!(binding, Binding::Nominated(_));
    status.conditions.retain(|condition| {
        condition.is_infeasible_resize()
            || condition.is_preemption()
            || is_nominated && condition.is_failed_scheduling()
    });
    status.drop_settled_sizes(spec);
    PodStatus { phase: Text::default(), start_time: None, nominated_node_name: Text::default(), ..status }
}
