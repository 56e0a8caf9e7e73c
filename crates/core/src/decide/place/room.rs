//! How many pods of one set each node can hold, worked out from a single scheduling cycle.

use fixedbitset::FixedBitSet;

use super::MAX_PODS;
use super::member::{Member, distinct_keys};
use crate::decide::Pipeline;
use crate::decide::dry_run::NodeDryRun;
use crate::index::{LabelIndex, NodeSet, Slot};
use crate::model::Plugin;
use crate::rules::Cause;

#[derive(Clone)]
pub struct Room<'a> {
    /// The nodes that can take at least one pod.
    pub nodes: NodeSet,
    /// How many each can take. It is meaningful for `nodes` only.
    by_slot: Vec<u32>,
    /// The topology keys of which a domain holds one pod at most.
    pub exclusive_keys: Vec<&'a LabelIndex>,
}

/// What keeps a set's pods apart, besides the resources and devices that they use up.
pub struct Separation<'a> {
    /// They have a host port in common, so a node holds one at most.
    pub by_host_port: bool,
    pub exclusive_keys: Vec<&'a LabelIndex>,
}

impl<'a> Room<'a> {
    /// The room on the nodes that the next pod can go to. Spread and claims may stop the pods after it sooner.
    pub fn now(pipeline: &Pipeline<'_>, member: &Member<'a>) -> Self {
        let mut room = Self::on(pipeline.feasible(), pipeline, member);
        // Nominated pods hold room that the index does not count, so on their nodes each pod is tried in turn.
        for &node in pipeline.nominated_pods.keys().filter(|&&node| room.nodes.contains(node)) {
            let mut dry_run = NodeDryRun::new(pipeline, node, &[]);
            let mut fitting = 1;
            while fitting < room.by_slot[node].min(MAX_PODS) {
                dry_run.add_pod(&member.pod_info);
                if !dry_run.causes().is_empty() {
                    break;
                }
                fitting += 1;
            }
            room.by_slot[node] = fitting;
        }
        room
    }

    /// The room on every node that fails, if at all, only for causes that placing more pods `may_lift`.
    pub fn at_best(pipeline: &Pipeline<'_>, member: &Member<'a>, may_lift: impl Fn(&Cause) -> bool) -> Self {
        let mut nodes = if pipeline.pre_filter_rejection.is_some() {
            pipeline.cycle.nodes().none()
        } else {
            pipeline.examined.clone()
        };
        for (_, filter) in &pipeline.filters {
            for rejection in filter.rejections(&nodes).iter().filter(|rejection| !may_lift(&rejection.cause)) {
                nodes.difference_with(&rejection.nodes);
            }
        }
        Self::on(nodes, pipeline, member)
    }

    fn on(nodes: NodeSet, pipeline: &Pipeline<'_>, member: &Member<'a>) -> Self {
        let separation = Separation {
            by_host_port: pipeline.has_filter(Plugin::NodePorts),
            exclusive_keys: member.exclusive_terms.iter().map(|(_, key)| *key).collect(),
        };
        Self::counted(nodes, pipeline, separation)
    }

    /// The room on `nodes`, counting only resources, devices and the `separation`.
    pub fn counted(nodes: NodeSet, pipeline: &Pipeline<'_>, separation: Separation<'a>) -> Self {
        let Separation { by_host_port, exclusive_keys } = separation;
        let exclusive_keys = distinct_keys(exclusive_keys.into_iter());
        let mut by_slot = vec![if by_host_port { 1 } else { u32::MAX }; nodes.len()];
        for node in exclusive_keys.iter().flat_map(|key| key.nodes.within(&nodes).into_ones()) {
            by_slot[node] = 1;
        }
        for (_, filter) in &pipeline.filters {
            filter.limit_copies(&nodes, &mut by_slot);
        }
        Self { nodes, by_slot, exclusive_keys }
    }

    pub fn on_node(&self, node: Slot) -> u32 {
        if self.nodes.contains(node) { self.by_slot[node] } else { 0 }
    }

    /// Lowers the room on each of `nodes` to `most`, if it is more.
    pub fn limit(&mut self, nodes: &NodeSet, most: u32) {
        for node in nodes.ones() {
            self.by_slot[node] = self.by_slot[node].min(most);
        }
    }

    /// Takes the room of one pod on a node that has it.
    pub fn add_pod(&mut self, node: Slot) {
        self.by_slot[node] -= 1;
    }

    /// No more than this many pods fit on these nodes together.
    pub fn total(&self, nodes: impl Iterator<Item = Slot> + Clone) -> u64 {
        let usable = nodes.filter(|&node| self.nodes.contains(node));
        let room_on = |node: Slot| u64::from(self.by_slot[node]);
        let with_one_in_each_domain = |key: &&LabelIndex| {
            let mut seen = FixedBitSet::with_capacity(key.domain_bound());
            let is_first_in_domain = |&node: &Slot| key.domain(node).is_none_or(|domain| !seen.put(domain));
            usable.clone().filter(is_first_in_domain).map(room_on).sum()
        };
        let tightest = self.exclusive_keys.iter().map(with_one_in_each_domain).min();
        tightest.unwrap_or_else(|| usable.map(room_on).sum())
    }
}
