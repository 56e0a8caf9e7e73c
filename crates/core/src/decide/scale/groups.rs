//! Node groups as they stand in one cluster: their live nodes, and what a new one would be.

use std::sync::Arc;

use itertools::Itertools;
use smol_str::format_smolstr;

use super::daemons::DaemonPods;
use crate::budget::{Budget, Exhausted};
use crate::decide::{Fork, PodQuery, Reservation};
use crate::index::{NodeSet, Nodes, Snapshot, StoredNodeSet, difference};
use crate::model::{Amounts, Key, Node, NodeGroup, PodInfo, Quantity, Taint, Text, names};

const MAX_NEW_NODES_PER_GROUP: u32 = 5000;
const MAX_INFERRED_GROUPS: usize = 200;
/// The kubelet's default `maxPods`, for a template that does not say.
const DEFAULT_PODS: i64 = 110;
/// The steps that adding a node, or one of its DaemonSet pods, to a fork costs.
const STEPS_PER_OBJECT: usize = 1000;

/// A node group, with what the cluster shows of it.
pub struct ResolvedGroup {
    pub name: Text,
    pub live_count: usize,
    /// A node with what all the live nodes have in common.
    pub common_to_live: Option<Node>,
    /// `None` if it has neither a template nor a live node.
    pub new_node: Option<NewNode>,
    /// How many more nodes it can have.
    pub headroom: u32,
    pub price: Option<f64>,
}

/// What each of a group's new nodes would be, but for its name.
pub struct NewNode {
    pub node: Node,
    daemon_pods: Vec<Arc<PodInfo>>,
}

/// Resolves the groups that are `given` or, with none, one for each value of the usual node pool labels.
pub fn resolve(query: PodQuery<'_>, given: &[NodeGroup]) -> Result<Vec<ResolvedGroup>, Exhausted> {
    let PodQuery { cluster, settings, budget, .. } = query;
    let groups = if given.is_empty() { inferred(&cluster.nodes) } else { given.to_vec() };
    if groups.is_empty() {
        return Ok(Vec::new());
    }
    let daemons = DaemonPods::of(cluster, settings, budget);
    groups.into_iter().map(|group| ResolvedGroup::new(group, cluster, &daemons, budget)).collect()
}

fn inferred(nodes: &Nodes) -> Vec<NodeGroup> {
    let pools = names::POOL_LABELS.iter().flat_map(|key| nodes.label_index(key).values());
    let pool_names = pools.map(|(name, _)| name).unique().take(MAX_INFERRED_GROUPS);
    pool_names.map(|name| NodeGroup { name: name.clone(), ..NodeGroup::default() }).collect()
}

/// The cluster with, for each group, its count of new nodes and their DaemonSet pods.
pub fn fork_with_new_nodes(
    cluster: &Snapshot,
    groups: &[ResolvedGroup],
    counts: &[u32],
    budget: &Budget,
) -> Result<Snapshot, Exhausted> {
    let bytes_of = |(group, &count): (&ResolvedGroup, &u32)| {
        group.new_node.as_ref().map_or(0, |new| Fork::bytes_for(&new.node).saturating_mul(count as usize))
    };
    budget.check_bytes(groups.iter().zip(counts).map(bytes_of).fold(0, usize::saturating_add))?;

    let mut fork = Fork::of(cluster);
    for (group, &count) in groups.iter().zip(counts) {
        let Some(new_node) = &group.new_node else { continue };
        for index in 0..count {
            budget.spend((1 + new_node.daemon_pods.len()) * STEPS_PER_OBJECT)?;
            new_node.add_to(&mut fork, &group.node_name(index));
        }
    }
    Ok(fork.into_snapshot())
}

impl ResolvedGroup {
    fn new(group: NodeGroup, cluster: &Snapshot, daemons: &DaemonPods, budget: &Budget) -> Result<Self, Exhausted> {
        let NodeGroup { name, template, max_nodes, price } = group;
        let nodes = &cluster.nodes;
        let live = live_nodes(&name, nodes);
        let live_count = live.count_ones(..);
        // A node that is still starting may not offer its GPUs yet, so it is copied only if there is no other.
        let started = difference(&live, &cluster.temporarily_tainted());
        let samples = if started.is_clear() { &live } else { &started };
        let first_live = nodes.in_order(samples).next().map(|node| nodes.get(node));
        let once_started = |mut node: Node| {
            node.spec.taints.retain(|taint| !cluster.is_temporary(taint));
            node
        };
        let common_to_live = first_live.map(|first| once_started(common_to(first, samples, nodes)));

        let template = template.or_else(|| {
            let mut node = common_to_live.clone()?;
            // A new node of a pool that spans zones is still in one. It is taken to be the first node's.
            if let Some(zone) = first_live?.label(names::ZONE) {
                node.metadata.labels.or_insert(names::ZONE, zone.clone());
            }
            Some(node)
        });
        let new_node = template.map(|node| NewNode::new(once_started(node), daemons, budget));
        budget.check()?;

        let below_maximum = max_nodes.map_or(u32::MAX, |max| max.saturating_sub(live_count as u32));
        let headroom = below_maximum.min(MAX_NEW_NODES_PER_GROUP);
        Ok(Self { name, live_count, common_to_live, new_node, headroom, price })
    }

    /// The name of a new node, which no real node can have.
    pub fn node_name(&self, index: u32) -> Text {
        format_smolstr!("{}[{index}]", self.name)
    }

    /// What one new node adds.
    pub fn node_size(&self) -> Amounts {
        self.new_node.as_ref().map(|new| new.node.status.allocatable.amounts()).unwrap_or_default()
    }
}

impl NewNode {
    fn new(mut node: Node, daemons: &DaemonPods, budget: &Budget) -> Self {
        node.status.allocatable.or_insert(names::PODS, Quantity::from_units(DEFAULT_PODS));
        node.status.images.clear();
        let alone = daemons.on_new(node.renamed(&"new".into()), budget);
        Self { node, daemon_pods: alone.catalog.all::<PodInfo>().cloned().collect() }
    }

    fn add_to(&self, fork: &mut Fork, name: &Text) {
        fork.put_node(self.node.renamed(name));
        let slot = fork.snapshot().nodes.slot(name).expect("the node has just been added");
        for pod in &self.daemon_pods {
            let key = Key { name: format_smolstr!("{} on {name}", pod.key.name), ..pod.key.clone() };
            fork.bind(PodInfo { key, ..PodInfo::clone(pod) }, slot, Reservation::default());
        }
    }
}

/// The nodes that have the group's name as the value of any of the usual node pool labels.
fn live_nodes(group: &str, nodes: &Nodes) -> NodeSet {
    let mut live = nodes.none();
    for label in names::POOL_LABELS.iter().map(|key| nodes.label_index(key)) {
        if let Some(domain) = label.domain_named(group) {
            label.members(domain).add_to(&mut live);
        }
    }
    live
}

/// The `first` of the `live` nodes, with only the labels and taints that all have, and with all its devices healthy.
fn common_to(first: &Node, live: &NodeSet, nodes: &Nodes) -> Node {
    let is_on_all = |having: &StoredNodeSet| having.within(live) == *live;
    let mut common = Node { status: first.status.clone(), ..Node::default() };

    for (key, value) in first.metadata.labels.iter().filter(|(key, _)| *key != names::HOSTNAME) {
        let label = nodes.label_index(key);
        if label.domain_named(value).is_some_and(|domain| is_on_all(label.members(domain))) {
            common.metadata.labels.insert(key, value.clone());
        }
    }
    // The taints that Kubernetes sets for a node's condition would not be on a new one, but a role's would.
    let is_lasting =
        |taint: &Taint| !taint.is_system() || taint.key.starts_with("node-role.") || taint.key == "CriticalAddonsOnly";
    for (taint, tainted) in nodes.taints() {
        if is_lasting(taint) && is_on_all(tainted) {
            common.spec.taints.push(taint.clone());
        }
    }
    for (name, capacity) in first.status.capacity.iter().filter(|(name, _)| names::is_extended(name)) {
        common.status.allocatable.insert(name, *capacity);
    }
    common
}
