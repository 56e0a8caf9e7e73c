//! Node groups as they stand in one cluster: their live nodes, and what a new one would be.

use std::sync::Arc;

use itertools::Itertools;
use smol_str::format_smolstr;

use super::daemons::Daemons;
use crate::index::{NodeSet, Snapshot, StoredNodeSet};
use crate::model::{Amounts, Binding, Event, Key, Node, NodeGroup, PodInfo, Quantity, Taint, Text, names};

const MAX_NEW_NODES_PER_GROUP: u32 = 5000;
const MAX_INFERRED_GROUPS: usize = 200;
/// What the kubelet allows by default, for a template that does not say.
const DEFAULT_PODS: i64 = 110;

pub struct Group {
    pub name: Text,
    pub live: NodeSet,
    /// What all the live nodes have in common.
    pub likeness: Option<Node>,
    /// `None` with neither a template nor a live node.
    pub blueprint: Option<Blueprint>,
    /// How many more nodes it can have.
    pub headroom: u32,
    pub price: Option<f64>,
}

pub struct Blueprint {
    pub node: Node,
    daemons: Vec<Arc<PodInfo>>,
}

/// Those `given` or, with none, one for each value of the usual pool labels.
pub fn resolve(cluster: &Snapshot, given: &[NodeGroup]) -> Vec<Group> {
    let pools = names::POOL_LABELS
        .iter()
        .flat_map(|key| cluster.nodes.label_index(key).values())
        .map(|(name, _)| name)
        .unique();
    let inferred = pools.take(MAX_INFERRED_GROUPS).map(|name| NodeGroup { name: name.clone(), ..NodeGroup::default() });
    let groups = if given.is_empty() { inferred.collect() } else { given.to_vec() };
    if groups.is_empty() {
        return Vec::new();
    }
    let daemons = Daemons::of(cluster);
    groups.into_iter().map(|group| Group::new(group, cluster, &daemons)).collect()
}

impl Group {
    fn new(NodeGroup { name, template, max_nodes, price }: NodeGroup, cluster: &Snapshot, daemons: &Daemons) -> Self {
        let mut live = cluster.nodes.none();
        for topology in names::POOL_LABELS.iter().map(|key| cluster.nodes.label_index(key)) {
            topology.domain_named(&name).into_iter().for_each(|domain| topology.members(domain).add_to(&mut live));
        }
        let likeness = likeness(cluster, &live);
        let node = template.or_else(|| with_a_zone(likeness.clone()?, cluster, &live));
        let headroom = max_nodes
            .map_or(u32::MAX, |max| max.saturating_sub(live.count_ones(..) as u32))
            .min(MAX_NEW_NODES_PER_GROUP);
        Self { blueprint: node.map(|node| Blueprint::new(node, daemons)), name, live, likeness, headroom, price }
    }

    /// No real node can have such a name.
    pub fn node_name(&self, index: u32) -> Text {
        format_smolstr!("{}[{index}]", self.name)
    }

    pub fn grow(&self, cluster: &mut Snapshot, count: u32) {
        let Some(Blueprint { node, daemons }) = &self.blueprint else { return };
        for name in (0..count).map(|index| self.node_name(index)) {
            cluster.apply(&Event::apply(node.renamed(&name)));
            cluster.extend(daemons.iter().map(|daemon| {
                let key = Key { name: format_smolstr!("{} on {name}", daemon.key.name), ..daemon.key.clone() };
                Event::apply(PodInfo { key, binding: Binding::Bound(name.clone()), ..PodInfo::clone(daemon) })
            }));
        }
    }

    /// What one node adds.
    pub fn size(&self) -> Amounts {
        self.blueprint.as_ref().map(|it| it.node.status.allocatable.amounts()).unwrap_or_default()
    }
}

impl Blueprint {
    fn new(mut node: Node, daemons: &Daemons) -> Self {
        node.status.allocatable.or_insert(names::PODS, Quantity::from_units(DEFAULT_PODS));
        node.status.images.clear();
        let alone = daemons.on_new(node.renamed(&"new".into()));
        Self { node, daemons: alone.catalog.all::<PodInfo>().cloned().collect() }
    }
}

/// The first live node, with only the labels and taints that all have, and with all its devices healthy.
fn likeness(cluster: &Snapshot, live: &NodeSet) -> Option<Node> {
    let nodes = &cluster.nodes;
    let first = nodes.get(nodes.in_order(live).next()?);
    let is_on_all = |members: &StoredNodeSet| members.within(live) == *live;
    let is_common = |&(key, value): &(&Text, &Text)| {
        let topology = nodes.label_index(key);
        key != names::HOSTNAME && topology.domain_named(value).is_some_and(|domain| is_on_all(topology.members(domain)))
    };
    let mut node = Node { status: first.status.clone(), ..Node::default() };
    node.metadata.labels =
        first.metadata.labels.iter().filter(is_common).map(|(key, value)| (key.clone(), value.clone())).collect();
    // The taints that Kubernetes sets for a node's condition would not be on a new one, but a role's would.
    let is_lasting =
        |taint: &Taint| !taint.is_system() || taint.key.starts_with("node-role.") || taint.key == "CriticalAddonsOnly";
    node.spec.taints = nodes
        .taints()
        .filter(|(taint, members)| is_lasting(taint) && is_on_all(members))
        .map(|it| it.0.clone())
        .collect();
    for (name, capacity) in first.status.capacity.iter().filter(|(name, _)| names::is_extended(name)) {
        node.status.allocatable.insert(name, *capacity);
    }
    Some(node)
}

/// A new node of a pool that spans zones is still in one. It is taken to be the first node's.
fn with_a_zone(mut node: Node, cluster: &Snapshot, live: &NodeSet) -> Option<Node> {
    if let Some(zone) = cluster.nodes.get(cluster.nodes.in_order(live).next()?).label(names::ZONE) {
        node.metadata.labels.or_insert(names::ZONE, zone.clone());
    }
    Some(node)
}
