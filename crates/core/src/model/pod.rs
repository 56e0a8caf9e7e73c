//! A pod as Kubernetes writes it, with only the fields that placement reads.

use std::fmt;

use jiff::Timestamp;

use super::{
    Affinity, Behaviour, CopyOnWrite, Features, Gate, Labels, Meta, ResourceList, SchedulingGroup, SpreadConstraint,
    Text, Toleration, Volume, WorkloadRef,
};

api_enums! {
    #[derive(Default)]
    pub enum Protocol {
        #[default]
        #[serde(rename = "TCP", alias = "")]
        Tcp,
        #[serde(rename = "UDP")]
        Udp,
        #[serde(rename = "SCTP")]
        Sctp,
    }

    pub enum PreemptionPolicy {
        PreemptLowerPriority,
        Never,
    }
}

api_structs! {
    /// A pod, or the template of one.
    pub struct Pod {
        pub metadata: Meta,
        /// The pod sets that come from one template share it.
        pub spec: CopyOnWrite<PodSpec>,
        pub status: PodStatus,
    }

    pub struct PodSpec {
        pub containers: Vec<Container>,
        pub init_containers: Vec<Container>,
        pub resources: Resources,
        pub overhead: ResourceList,
        pub node_name: Text,
        pub node_selector: Labels,
        pub affinity: Affinity,
        pub tolerations: Vec<Toleration>,
        pub topology_spread_constraints: Vec<SpreadConstraint>,
        pub host_network: bool,
        pub host_users: Option<bool>,
        pub scheduler_name: Text,
        pub scheduling_gates: Vec<Named>,
        pub priority_class_name: Text,
        pub priority: Option<i32>,
        pub preemption_policy: Option<PreemptionPolicy>,
        pub runtime_class_name: Option<Text>,
        pub volumes: Vec<Volume>,
        pub resource_claims: Vec<PodClaim>,
        pub workload_ref: Option<Box<WorkloadRef>>,
        pub scheduling_group: Option<Box<SchedulingGroup>>,
        pub active_deadline_seconds: Option<i64>,
        pub os: Option<Box<Named>>,
    }

    pub struct Container {
        pub name: Text,
        pub image: Text,
        pub resources: Resources,
        pub ports: Vec<ContainerPort>,
        pub restart_policy: Option<Text>,
        pub restart_policy_rules: Vec<RestartRule>,
        /// After defaulting, only the mounts that have `bindMountOptions` are left.
        pub volume_mounts: Vec<VolumeMount>,
    }

    pub struct RestartRule {
        pub action: Text,
    }

    pub struct VolumeMount {
        pub bind_mount_options: Vec<Text>,
    }

    pub struct Resources {
        pub requests: ResourceList,
        pub limits: ResourceList,
        pub claims: Vec<Named>,
    }

    /// A reference to something of which only the name is read.
    pub struct Named {
        pub name: Text,
    }

    pub struct ContainerPort {
        pub container_port: i32,
        pub host_port: i32,
        #[serde(rename = "hostIP")]
        pub host_ip: Text,
        pub protocol: Protocol,
    }

    /// An entry of a pod's `resourceClaims`, or of its `resourceClaimStatuses`.
    pub struct PodClaim {
        pub name: Text,
        pub resource_claim_name: Option<Text>,
        pub resource_claim_template_name: Option<Text>,
    }

    pub struct PodStatus {
        pub phase: Text,
        pub start_time: Option<Timestamp>,
        pub nominated_node_name: Text,
        pub conditions: Vec<Condition>,
        pub container_statuses: Vec<ContainerStatus>,
        pub init_container_statuses: Vec<ContainerStatus>,
        pub resource_claim_statuses: Vec<PodClaim>,
        /// What is in force for the pod as a whole, and what the kubelet has allocated to it.
        pub resources: Option<Box<Resources>>,
        pub allocated_resources: ResourceList,
    }

    pub struct Condition {
        #[serde(rename = "type")]
        pub kind: Text,
        pub status: Text,
        pub reason: Text,
    }

    /// What a container has been given. That differs from its spec during an in-place resize.
    pub struct ContainerStatus {
        pub name: Text,
        pub resources: Option<Resources>,
        pub allocated_resources: ResourceList,
    }
}

impl Container {
    /// Meaningful for an init container only.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

impl RestartRule {
    pub fn restarts_all_containers(&self) -> bool {
        self.action == "RestartAllContainers"
    }
}

impl PodSpec {
    /// Whether binding the pod changes nothing for other pods but on its own node, and only that node decides its fit.
    pub fn is_node_local(&self) -> bool {
        self.affinity.pod_terms().next().is_none()
            && self.topology_spread_constraints.is_empty()
            && self.resource_claims.is_empty()
            && self.volumes.iter().all(|volume| !volume.affects_placement())
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &Container> + Clone {
        self.init_containers.iter().chain(&self.containers)
    }

    pub fn all_containers_mut(&mut self) -> impl Iterator<Item = &mut Container> {
        self.init_containers.iter_mut().chain(&mut self.containers)
    }

    /// Sidecars and app containers: those that run for the pod's whole life.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().filter(|container| container.is_sidecar()).chain(&self.containers)
    }

    pub fn host_ports(&self, features: Features) -> impl Iterator<Item = HostPort> {
        let counts_sidecars = features.has(Behaviour::SidecarPortsCount);
        let sidecars = self.init_containers.iter().filter(move |container| counts_sidecars && container.is_sidecar());
        sidecars.chain(&self.containers).flat_map(|container| &container.ports).filter_map(ContainerPort::on_host)
    }

    pub fn has_pod_level_resources(&self) -> bool {
        !self.resources.requests.is_empty() || !self.resources.limits.is_empty()
    }

    /// The features that a node must declare to run the pod. Each has the name of its gate.
    pub fn needed_node_features(&self) -> impl Iterator<Item = Gate> + use<> {
        let mut rules = self.all_containers().flat_map(|container| &container.restart_policy_rules);
        let mut mounts = self.all_containers().flat_map(|container| &container.volume_mounts);
        let needs = [
            (Gate::RestartAllContainersOnContainerExits, rules.any(RestartRule::restarts_all_containers)),
            (Gate::UserNamespacesHostNetworkSupport, self.host_network && self.host_users == Some(false)),
            (Gate::VolumeBindMountOptions, mounts.any(|mount| !mount.bind_mount_options.is_empty())),
        ];
        needs.into_iter().filter(|(_, is_needed)| *is_needed).map(|(gate, _)| gate)
    }

    pub fn priority(&self) -> i32 {
        self.priority.unwrap_or(0)
    }
}

impl ContainerPort {
    /// The port of the node that this takes, if it takes one.
    pub fn on_host(&self) -> Option<HostPort> {
        let ip = if self.host_ip.is_empty() { HostPort::EVERY_IP.into() } else { self.host_ip.clone() };
        (self.host_port > 0).then_some(HostPort { port: self.host_port, protocol: self.protocol, ip })
    }
}

impl PodStatus {
    pub fn is_finished(&self) -> bool {
        self.phase == "Succeeded" || self.phase == "Failed"
    }

    pub fn is_resize_infeasible(&self) -> bool {
        self.conditions.iter().any(Condition::is_infeasible_resize)
    }
}

impl Condition {
    pub fn is_true(&self, kind: &str) -> bool {
        self.kind == kind && self.status == "True"
    }

    pub fn is_infeasible_resize(&self) -> bool {
        self.kind == "PodResizePending" && self.reason == "Infeasible"
    }

    /// Whether the scheduler's latest attempt to place the pod has failed.
    pub fn is_failed_scheduling(&self) -> bool {
        self.kind == "PodScheduled" && self.status == "False"
    }

    /// Whether the scheduler has made the pod a victim of preemption.
    pub fn is_preemption(&self) -> bool {
        self.kind == "DisruptionTarget" && self.status == "True" && self.reason == "PreemptionByScheduler"
    }
}

/// A port of a node that a pod takes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPort {
    pub port: i32,
    pub protocol: Protocol,
    pub ip: Text,
}

impl HostPort {
    /// The scheduler compares addresses as text, so `::` is not a wildcard.
    const EVERY_IP: &str = "0.0.0.0";

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.ip == other.ip || self.ip == Self::EVERY_IP || other.ip == Self::EVERY_IP)
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.ip != Self::EVERY_IP {
            write!(f, "{}:", self.ip)?;
        }
        write!(f, "{}/{}", self.port, self.protocol)
    }
}
