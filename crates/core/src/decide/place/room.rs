//! How many pods of one set each node can hold, from one preparation of the rules.

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::MAX_PODS;
use super::member::Member;
use crate::decide::Pipeline;
use crate::decide::dry_run::NodeDryRun;
use crate::index::{LabelIndex, NodeSet, Slot};
use crate::model::Plugin;
use crate::rules::Cause;

#[derive(Clone)]
pub struct Room<'a> {
    /// The nodes that can take at least one.
    pub nodes: NodeSet,
    /// Meaningful for `nodes` only.
    by_slot: Vec<u32>,
    /// Keys of which a domain holds one pod at most.
    exclusive: Vec<&'a LabelIndex>,
}

impl<'a> Room<'a> {
    /// On the nodes that the next pod can go to. Spread and claims may stop the pods after it sooner.
    pub fn now(pipeline: &Pipeline<'_>, member: &Member<'a>) -> Self {
        let mut room = Self::on(pipeline.feasible(), pipeline, member);
        for &node in pipeline.nominees.keys().filter(|&&node| room.nodes.contains(node)) {
            let mut dry_run = NodeDryRun::new(pipeline, node, &[]);
            let fits_another = |_: &u32| {
                dry_run.add_pod(&member.pod_info);
                dry_run.causes().is_empty()
            };
            room.by_slot[node] = 1 + (1..room.by_slot[node].min(MAX_PODS)).take_while(fits_another).count() as u32;
        }
        room
    }

    /// On every node that fails, if at all, only for causes that placing more pods `may_lift`.
    pub fn at_best(pipeline: &Pipeline<'_>, member: &Member<'a>, may_lift: impl Fn(&Cause) -> bool) -> Self {
        let mut nodes =
            if pipeline.refusal.is_some() { pipeline.cycle.nodes().none() } else { pipeline.examined.clone() };
        for (_, rule) in &pipeline.filters {
            for rejection in rule.rejections(&nodes).iter().filter(|it| !may_lift(&it.cause)) {
                nodes.difference_with(&rejection.nodes);
            }
        }
        Self::on(nodes, pipeline, member)
    }

    fn on(nodes: NodeSet, pipeline: &Pipeline<'_>, member: &Member<'a>) -> Self {
        // A pod's host ports conflict with those of its own copy.
        let has_ports = pipeline.filters.iter().any(|(plugin, _)| *plugin == Plugin::NodePorts);
        Self::counted(nodes, pipeline, has_ports, member.exclusive.iter().map(|(_, topology)| *topology).collect())
    }

    /// Counts only resources and devices, and the two limits given.
    pub fn counted(nodes: NodeSet, pipeline: &Pipeline<'_>, one_each: bool, exclusive: Vec<&'a LabelIndex>) -> Self {
        let mut by_slot = vec![if one_each { 1 } else { u32::MAX }; nodes.len()];
        for node in exclusive.iter().flat_map(|topology| topology.nodes.within(&nodes).into_ones()) {
            by_slot[node] = 1;
        }
        pipeline.filters.iter().for_each(|(_, rule)| rule.limit_copies(&nodes, &mut by_slot));
        Self { nodes, by_slot, exclusive }
    }

    pub fn on_node(&self, node: Slot) -> u32 {
        if self.nodes.contains(node) { self.by_slot[node] } else { 0 }
    }

    /// No more than this fit on these nodes together.
    pub fn total(&self, nodes: impl Iterator<Item = Slot> + Clone) -> u64 {
        let open = nodes.filter(|&node| self.nodes.contains(node));
        let sum = |nodes: &mut dyn Iterator<Item = Slot>| nodes.map(|node| u64::from(self.by_slot[node])).sum();
        let one_in_each = |topology: &&LabelIndex| {
            let mut is_new = first_in_domain(topology);
            sum(&mut open.clone().filter(|&node| is_new(node)))
        };
        self.exclusive.iter().map(one_in_each).min().unwrap_or_else(|| sum(&mut open.clone()))
    }

    /// Up to `wanted` pods on nodes taken in order, that can be placed with no second look at inter-pod rules: one
    /// in each domain that the pods affect. That is safe for spread too, as a pod elsewhere only raises the minimum.
    pub fn batch(&self, member: &Member<'a>, order: Vec<Slot>, mut wanted: u32) -> Vec<(Slot, u32)> {
        let keys = self.exclusive.iter().chain(&member.spread).chain(&member.maybe_exclusive_keys);
        let mut used = keys.map(|&it| (it, FixedBitSet::with_capacity(it.domain_bound()))).collect_vec();
        let mut batch = Vec::new();
        for node in order {
            if wanted == 0 {
                break;
            }
            if used.iter().any(|(topology, used)| topology.domain(node).is_some_and(|it| used.contains(it))) {
                continue;
            }
            let mut count = self.by_slot[node].min(wanted);
            for (topology, used) in &mut used {
                if let Some(domain) = topology.domain(node) {
                    used.insert(domain);
                    count = 1;
                }
            }
            wanted -= count;
            batch.push((node, count));
        }
        batch
    }
}

/// A test that the first node of each domain passes, and every node without the key.
fn first_in_domain(topology: &LabelIndex) -> impl FnMut(Slot) -> bool {
    let mut seen = FixedBitSet::with_capacity(topology.domain_bound());
    move |node| topology.domain(node).is_none_or(|domain| !seen.put(domain))
}
