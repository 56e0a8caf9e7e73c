//! One file for each scheduler plugin, under the scheduler's name for it.
//!
//! A rule is prepared once for a pod. It then answers in sets of nodes, and each set can explain any of its members,
//! so an explanation cannot disagree with a decision.

mod balanced_allocation;
mod cause;
mod cycle;
mod detail;
mod domain_counts;
mod dynamic_resources;
mod image_locality;
mod inter_pod_affinity;
pub mod node_affinity;
mod node_ports;
mod node_resources_fit;
mod node_unschedulable;
mod node_volume_limits;
mod pod_topology_spread;
mod scores;
mod taint_toleration;
mod volume_binding;
mod volume_restrictions;
mod volume_zone;

pub use self::{
    cause::Cause,
    cycle::{Cycle, WarningLog},
    detail::{Detail, Origin},
    scores::{Contender, MAX_SCORE, Scores},
};
use crate::index::{NodeSet, Slot};
use crate::model::{Object, Plugin, PodInfo};

/// A rule, prepared for one pod.
pub trait Filter {
    /// Every way in which nodes of `among` fail, in the order in which the scheduler would meet them.
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>>;

    /// Keeps the nodes that pass. Worth overriding only to skip the work of telling failures apart.
    fn retain(&self, nodes: &mut NodeSet) {
        self.rejections(nodes).iter().for_each(|rejection| nodes.difference_with(&rejection.nodes));
    }

    /// `None` if the rule does not depend on which pods are on the node.
    fn state_on(&self, _node: Slot) -> Option<Box<dyn FilterState + '_>> {
        None
    }

    /// Lowers the `room` of each of `nodes`, by slot, to the most copies of the pod that what it has free could serve.
    fn limit_copies(&self, _nodes: &NodeSet, _room: &mut [u32]) {}

    /// The claims and volumes, as they would be once a copy named `pod` had taken its share on `node`, which passes.
    fn reserve(&self, _node: Slot, _pod: &str) -> Vec<Object> {
        Vec::new()
    }
}

/// Nodes that fail in one way.
pub struct Rejection<'a> {
    pub cause: Cause,
    pub nodes: NodeSet,
    explain: Box<dyn Fn(Slot) -> Vec<Detail> + 'a>,
}

impl<'a> Rejection<'a> {
    pub fn new(cause: Cause, nodes: NodeSet, explain: impl Fn(Slot) -> Detail + 'a) -> Self {
        Self::with_details(cause, nodes, move |node| vec![explain(node)])
    }

    pub fn with_details(cause: Cause, nodes: NodeSet, explain: impl Fn(Slot) -> Vec<Detail> + 'a) -> Self {
        Self { cause, nodes, explain: Box::new(explain) }
    }

    /// For a member of `nodes`.
    pub fn details(&self, node: Slot) -> Vec<Detail> {
        (self.explain)(node)
    }
}

/// One rule on one node, as pods are added to it and taken from it: the scheduler's AddPod and RemovePod hooks.
///
/// Preemption and nominated pods use this instead of a fork because the hooks are not equivalent to starting over,
/// and the scheduler's answer includes their quirks.
pub trait FilterState {
    /// `sign` is 1 to add the pod and -1 to take it away.
    fn shift(&mut self, pod: &PodInfo, sign: i64);

    /// Appends the causes for which the node now fails.
    fn causes(&self, causes: &mut Vec<Cause>);
}

/// The pod can run on no node, whatever the node: the scheduler's rejection at PreFilter.
pub struct PreFilterRejection {
    pub plugin: Plugin,
    /// The scheduler's words.
    pub message: String,
    /// The cause passes with time, as when a volume has yet to be provisioned.
    pub is_transient: bool,
}

impl PreFilterRejection {
    fn new(plugin: Plugin, message: impl Into<String>) -> Self {
        Self { plugin, message: message.into(), is_transient: false }
    }

    fn no_claim(plugin: Plugin, claim: &str) -> Self {
        Self::new(plugin, format!("persistentvolumeclaim {claim:?} not found"))
    }
}

/// `None` where the rule has nothing to say about this pod.
pub type Prepared<'a> = Option<Box<dyn Filter + 'a>>;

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
        // A pod with a node name never reaches the scheduler.
        Plugin::NodeName => None,
        Plugin::DefaultPreemption | Plugin::NodeResourcesBalancedAllocation | Plugin::ImageLocality => None,
    })
}

/// What a kubelet checks of a pod that names its node.
pub fn prepare_kubelet<'a>(cycle: &'a Cycle<'a>) -> [(Plugin, Prepared<'a>); 4] {
    [
        (Plugin::TaintToleration, taint_toleration::prepare_kubelet(cycle)),
        (Plugin::NodeAffinity, node_affinity::prepare(cycle)),
        (Plugin::NodePorts, node_ports::prepare(cycle)),
        (Plugin::NodeResourcesFit, node_resources_fit::prepare(cycle)),
    ]
}

/// Scores from 0 to 100 for the `feasible` nodes; `None` where the scheduler skips the plugin.
pub fn score<'a>(plugin: Plugin, cycle: &'a Cycle<'a>, feasible: &NodeSet) -> Option<Scores<'a>> {
    match plugin {
        Plugin::TaintToleration => Some(taint_toleration::score(cycle, feasible)),
        Plugin::NodeAffinity => node_affinity::score(cycle, feasible),
        Plugin::NodeResourcesFit => Some(node_resources_fit::score(cycle)),
        Plugin::PodTopologySpread => pod_topology_spread::score(cycle, feasible),
        Plugin::InterPodAffinity => inter_pod_affinity::score(cycle, feasible),
        Plugin::DynamicResources => dynamic_resources::score(cycle, feasible),
        Plugin::NodeResourcesBalancedAllocation => balanced_allocation::score(cycle),
        Plugin::ImageLocality => Some(image_locality::score(cycle, feasible)),
        _ => None,
    }
}
