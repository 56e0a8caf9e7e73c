//! One file for each scheduler plugin, under the scheduler's name for it.
//!
//! A rule is Landfall's version of a plugin. It is prepared once for a pod, as in the scheduler's PreFilter. It then
//! judges whole sets of nodes, where the scheduler's Filter takes one node at a time. Each rejected set can explain
//! any of its members, so an explanation cannot disagree with a decision.

mod balanced_allocation;
mod cause;
mod cycle;
mod detail;
mod domain_counts;
mod dynamic_resources;
mod image_locality;
mod inter_pod_affinity;
mod kubelet;
pub mod node_affinity;
mod node_declared_features;
mod node_ports;
mod node_resources_fit;
mod node_unschedulable;
mod node_volume_limits;
mod pod_topology_spread;
mod scores;
pub mod shared_gpus;
mod taint_toleration;
mod volume_binding;
mod volume_restrictions;
mod volume_zone;
mod warning_log;

pub use self::{
    cause::{Cause, DeviceCause, DeviceProblem},
    cycle::Cycle,
    detail::{BindingFailure, Detail, Origin},
    dynamic_resources::{
        BlockingTaint, DeviceCopies, DeviceShortfall, FaultyPool, LackingCapacity, LackingCounter, RequestOwner,
        device_copies, supply_of,
    },
    kubelet::KubeletRefusal,
    pod_topology_spread::SpreadTally,
    scores::{MAX_SCORE, NodeScore, Scores, Tier},
    warning_log::WarningLog,
};
use crate::index::{Direction, NodeSet, Slot};
use crate::model::{Object, Plugin, PodInfo};

/// A plugin's Filter stage, prepared for one pod.
pub trait Filter {
    /// Lists every way in which nodes of `among` fail, in the order in which the scheduler would meet them.
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>>;

    /// Keeps the nodes that pass. A rule overrides this only to skip the work of telling failures apart.
    fn retain(&self, nodes: &mut NodeSet) {
        for rejection in self.rejections(nodes) {
            nodes.difference_with(&rejection.nodes);
        }
    }

    /// Returns the rule's state on one node, or `None` if the verdict does not depend on which pods are there.
    fn state_on(&self, _node: Slot) -> Option<Box<dyn FilterState + '_>> {
        None
    }

    /// Caps how many copies of the pod each of `nodes` can take, going by what the node has free.
    ///
    /// `room` holds that number for each slot, and is only ever lowered.
    fn limit_copies(&self, _nodes: &NodeSet, _room: &mut [u32]) {}

    /// The scheduler's Reserve stage. Returns the claims and volumes that change when a copy of the pod, named `pod`,
    /// is placed on `node`. The node must pass the filter.
    fn reserve(&self, _node: Slot, _pod: &str) -> Vec<Object> {
        Vec::new()
    }
}

/// A set of nodes that fail for one cause.
pub struct Rejection<'a> {
    pub cause: Cause,
    pub nodes: NodeSet,
    /// Works out the names and numbers for one of the nodes. Most answers never ask for them.
    explain: Box<dyn Fn(Slot) -> Vec<Detail> + 'a>,
}

impl<'a> Rejection<'a> {
    pub fn new(cause: Cause, nodes: NodeSet, explain: impl Fn(Slot) -> Detail + 'a) -> Self {
        Self::with_details(cause, nodes, move |node| vec![explain(node)])
    }

    /// Like [`Rejection::new`], for a cause that can have several details on one node.
    pub fn with_details(cause: Cause, nodes: NodeSet, explain: impl Fn(Slot) -> Vec<Detail> + 'a) -> Self {
        Self { cause, nodes, explain: Box::new(explain) }
    }

    /// Says why `node` fails. It must be a member of `nodes`.
    pub fn details(&self, node: Slot) -> Vec<Detail> {
        (self.explain)(node)
    }
}

/// One rule on one node, as pods are added to it and taken from it: the scheduler's AddPod and RemovePod hooks.
///
/// Preemption and nominated pods use this instead of a fork because the hooks are not equivalent to starting over,
/// and the scheduler's answer includes their quirks.
pub trait FilterState {
    /// Adds the pod to the node, or removes it.
    fn shift(&mut self, pod: &PodInfo, direction: Direction);

    /// Appends the causes for which the node now fails.
    fn causes(&self, causes: &mut Vec<Cause>);
}

/// The pod can run on no node, whatever the node: the scheduler's rejection at PreFilter.
pub struct PreFilterRejection {
    pub plugin: Plugin,
    /// The message, in the scheduler's words.
    pub message: String,
    /// Whether the cause passes with time, as when a volume has yet to be provisioned.
    pub is_transient: bool,
}

impl PreFilterRejection {
    fn new(plugin: Plugin, message: impl Into<String>) -> Self {
        Self { plugin, message: message.into(), is_transient: false }
    }

    fn claim_not_found(plugin: Plugin, claim: &str) -> Self {
        Self::new(plugin, format!("persistentvolumeclaim {claim:?} not found"))
    }
}

/// A prepared filter, or `None` if the rule does not apply to this pod: the scheduler's Skip.
pub type Prepared<'a> = Option<Box<dyn Filter + 'a>>;

/// Runs one plugin's PreFilter stage for the pod.
pub fn prepare<'a>(plugin: Plugin, cycle: &'a Cycle<'a>) -> Result<Prepared<'a>, PreFilterRejection> {
    Ok(match plugin {
        Plugin::NodeUnschedulable => node_unschedulable::prepare(cycle),
        Plugin::TaintToleration => taint_toleration::prepare(cycle),
        Plugin::NodeAffinity => node_affinity::prepare(cycle),
        Plugin::NodePorts => node_ports::prepare(cycle),
        Plugin::NodeResourcesFit => node_resources_fit::prepare(cycle),
        Plugin::VolumeRestrictions => volume_restrictions::prepare(cycle)?,
        Plugin::NodeVolumeLimits => node_volume_limits::prepare(cycle),
        Plugin::VolumeBinding => volume_binding::prepare(cycle)?,
        Plugin::VolumeZone => volume_zone::prepare(cycle)?,
        Plugin::PodTopologySpread => pod_topology_spread::prepare(cycle),
        Plugin::InterPodAffinity => inter_pod_affinity::prepare(cycle),
        Plugin::DynamicResources => dynamic_resources::prepare(cycle)?,
        Plugin::NodeDeclaredFeatures => node_declared_features::prepare(cycle),
        // A pod with a node name never reaches the scheduler.
        Plugin::NodeName => None,
        // These plugins do not filter.
        Plugin::DefaultPreemption | Plugin::NodeResourcesBalancedAllocation | Plugin::ImageLocality => None,
    })
}

/// Prepares the checks that a kubelet makes before it admits a pod with `spec.nodeName`.
pub fn prepare_kubelet<'a>(cycle: &'a Cycle<'a>) -> [(Plugin, Prepared<'a>); 6] {
    [
        (Plugin::NodeName, kubelet::prepare(cycle)),
        (Plugin::TaintToleration, taint_toleration::prepare_kubelet(cycle)),
        (Plugin::NodeAffinity, node_affinity::prepare(cycle)),
        (Plugin::NodePorts, node_ports::prepare(cycle)),
        (Plugin::NodeResourcesFit, node_resources_fit::prepare(cycle)),
        (Plugin::NodeDeclaredFeatures, node_declared_features::prepare(cycle)),
    ]
}

/// Scores the `feasible` nodes from 0 to 100. Returns `None` where the scheduler skips the plugin.
pub fn score<'a>(plugin: Plugin, cycle: &'a Cycle<'a>, feasible: &NodeSet) -> Option<Scores<'a>> {
    match plugin {
        Plugin::TaintToleration => Some(taint_toleration::score(cycle, feasible)),
        Plugin::NodeAffinity => node_affinity::score(cycle, feasible),
        Plugin::NodeResourcesFit => Some(node_resources_fit::score(cycle)),
        Plugin::VolumeBinding => volume_binding::score(cycle, feasible),
        Plugin::PodTopologySpread => pod_topology_spread::score(cycle, feasible),
        Plugin::InterPodAffinity => inter_pod_affinity::score(cycle, feasible),
        Plugin::DynamicResources => dynamic_resources::score(cycle, feasible),
        Plugin::NodeResourcesBalancedAllocation => balanced_allocation::score(cycle),
        Plugin::ImageLocality => Some(image_locality::score(cycle, feasible)),
        _ => None,
    }
}
