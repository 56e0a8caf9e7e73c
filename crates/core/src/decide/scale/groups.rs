//! Node groups as they stand in one cluster: their live nodes, and what a new one would be.

use std::sync::Arc;

use itertools::Itertools;
use smol_str::format_smolstr;

use super::autoscaler::{Autoscaler, GroupRoom};
use super::daemons::DaemonPods;
use super::karpenter::{self, Pool};
use crate::budget::{Budget, Exhausted};
use crate::decide::{Fork, PodQuery, Reservation};
use crate::index::{NodeSet, Nodes, Snapshot, StoredNodeSet, difference, filtered};
use crate::model::{
    Amounts, Key, Node, NodeClaim, NodeGroup, NodePool, PodInfo, Quantity, RequirementRef, Taint, Text, names,
};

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
    /// How many of those have been asked of the cloud already.
    pub incoming: u32,
    pub price: Option<f64>,
    pub provisioner: Provisioner,
    pub pool: Option<Pool>,
    /// Why Cluster Autoscaler leaves the group alone for now.
    pub backoff: Option<Text>,
}

/// What would add a group's nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provisioner {
    /// Nothing shows that the group can grow by itself.
    None,
    /// The operator lists the group in a node-groups file.
    Declared,
    Karpenter,
    ClusterAutoscaler,
    /// There is a Cluster Autoscaler, with groups whose names match no pool. This may be one of them.
    PerhapsClusterAutoscaler,
}

/// What each of a group's new nodes would be, but for its name.
pub struct NewNode {
    pub node: Node,
    daemon_pods: Vec<Arc<PodInfo>>,
}

/// Resolves the groups that are `given` or, with none, one for each NodePool and each value of the usual pool labels.
pub fn resolve(query: PodQuery<'_>, given: &[NodeGroup]) -> Result<Vec<ResolvedGroup>, Exhausted> {
    let PodQuery { cluster, settings, budget, .. } = query;
    let groups = if given.is_empty() { inferred(cluster) } else { given.to_vec() };
    if groups.is_empty() {
        return Ok(Vec::new());
    }
    let daemons = DaemonPods::of(cluster, settings, budget);
    let autoscaler = Autoscaler::of(&cluster.catalog, &groups);
    let unlisted = match given {
        [] if autoscaler.has_unmatched_groups => Provisioner::PerhapsClusterAutoscaler,
        [] => Provisioner::None,
        _ => Provisioner::Declared,
    };

    let mut resolved = Vec::new();
    for (group, room) in groups.into_iter().zip(autoscaler.rooms) {
        let mut group = ResolvedGroup::new(group, query, &daemons)?;
        match room {
            _ if group.pool.is_some() => group.provisioner = Provisioner::Karpenter,
            Some(room) => group.limit_to(room),
            None => group.provisioner = unlisted,
        }
        resolved.push(group);
    }
    Ok(resolved)
}

fn inferred(cluster: &Snapshot) -> Vec<NodeGroup> {
    let declared = cluster.catalog.all::<NodePool>().map(|pool| &pool.metadata.name);
    let labelled =
        names::POOL_LABELS.iter().flat_map(|key| cluster.nodes.label_index(key).values()).map(|(name, _)| name);
    let pool_names = declared.chain(labelled).unique().take(MAX_INFERRED_GROUPS);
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
    fn new(group: NodeGroup, query: PodQuery<'_>, daemons: &DaemonPods) -> Result<Self, Exhausted> {
        let PodQuery { cluster, budget, .. } = query;
        let NodeGroup { name, template, max_nodes, price } = group;
        let nodes = &cluster.nodes;
        let live = live_nodes(&name, nodes);
        let live_count = live.count_ones(..);
        // A node that is still starting may not offer its GPUs yet, so it is copied only if there is no other.
        let started = difference(&live, &cluster.temporarily_tainted());
        let pool = cluster.catalog.named::<NodePool>(&name).map(|pool| Pool::new(pool, &live, cluster));
        let samples = if started.is_clear() { &live } else { &started };
        let samples = &pool.as_ref().map_or_else(|| samples.clone(), |pool| likeliest_type(pool, samples, query));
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
        let template = template.or_else(|| claimed_node(&name, cluster));
        let new_node = template.map(|node| NewNode::new(once_started(node), daemons, budget));
        budget.check()?;

        let below_maximum = max_nodes.map_or(u32::MAX, |max| max.saturating_sub(live_count as u32));
        let within_limits =
            pool.as_ref().zip(new_node.as_ref()).map(|(pool, new)| pool.headroom(&new.node.status.capacity));
        let headroom = below_maximum.min(within_limits.unwrap_or(u32::MAX)).min(MAX_NEW_NODES_PER_GROUP);
        let provisioner = Provisioner::None;
        Ok(Self {
            name,
            live_count,
            common_to_live,
            new_node,
            headroom,
            incoming: 0,
            price,
            provisioner,
            pool,
            backoff: None,
        })
    }

    fn limit_to(&mut self, room: GroupRoom) {
        self.provisioner = Provisioner::ClusterAutoscaler;
        // The nodes that a group in backoff has asked for are those that the cloud failed to give.
        self.incoming = if room.backoff.is_some() { 0 } else { room.target.saturating_sub(self.live_count as u32) };
        self.headroom = self.headroom.min(room.headroom.saturating_add(self.incoming));
        self.backoff = room.backoff;
    }

    /// Karpenter tries its pools from the highest weight down.
    pub fn weight(&self) -> i32 {
        self.pool.as_ref().map_or(0, |pool| pool.node_pool.spec.weight)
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

/// Of a pool's live nodes, those of the instance type that Karpenter is likeliest to launch for the query's pod: the
/// smallest that would suit it.
fn likeliest_type(pool: &Pool, live: &NodeSet, query: PodQuery<'_>) -> NodeSet {
    let PodQuery { cluster, set, .. } = query;
    let nodes = &cluster.nodes;
    let requests = set.pod.spec.requests();
    let mut selected = nodes.passing(set.pod.spec.node_selector.iter().map(RequirementRef::equals));
    if let Some(required) = &set.pod.spec.affinity.node_affinity.required {
        selected.intersect_with(&nodes.matching(required));
    }
    let allowed = filtered(live, |node| pool.allows(nodes.get(node)));

    let one_of_each = nodes
        .in_order(&allowed)
        .unique_by(|&node| (nodes.get(node).label(names::INSTANCE_TYPE), selected.contains(node)));
    let likeliest = one_of_each.min_by_key(|&node| {
        let size = nodes.get(node).status.allocatable.amounts();
        let is_too_small = requests.iter().any(|(resource, &requested)| requested > size.of(resource));
        let is_over_limits = pool.headroom(&nodes.get(node).status.capacity) == 0;
        (
            is_too_small || !selected.contains(node),
            is_over_limits,
            cluster.accelerators.count(&size),
            size.of(names::CPU),
        )
    });
    let Some(likeliest) = likeliest else { return allowed };
    let likeness = |node| (nodes.get(node).label(names::INSTANCE_TYPE), selected.contains(node));
    filtered(&allowed, |node| likeness(node) == likeness(likeliest))
}

/// What a launched claim of the pool says that its node will be.
fn claimed_node(pool: &Text, cluster: &Snapshot) -> Option<Node> {
    let mut claims = cluster.catalog.all::<NodeClaim>();
    let claim =
        claims.find(|claim| claim.is_in_flight() && claim.metadata.labels.get(NodePool::LABEL) == Some(pool))?;
    Some(karpenter::promised_node(claim))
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
