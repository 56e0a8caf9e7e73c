//! Whether Karpenter would launch a node of a NodePool for a pod, as far as that shows without a catalog of machines.

mod value_set;

use std::sync::Arc;

use itertools::Itertools;

use self::value_set::{Requirements, ValueSet};
use crate::decide::Fork;
use crate::index::{NodeSet, Snapshot};
use crate::model::{
    Labels, Meta, Node, NodeClaim, NodePool, NodeSpec, NodeStatus, NodeTerm, PodSpec, Quantity, ResourceList, Taint,
    Text, names,
};

/// The key of a pool's limits that caps the number of its nodes.
const NODES: &str = "nodes";
/// The labels that the choice of machine settles, so that a pool need not declare them.
const WELL_KNOWN_LABELS: [&str; 7] = [
    names::ZONE,
    names::INSTANCE_TYPE,
    names::OS,
    "topology.kubernetes.io/region",
    "kubernetes.io/arch",
    "node.kubernetes.io/windows-build",
    "karpenter.sh/capacity-type",
];
/// The same, for the labels of Karpenter's cloud providers.
const WELL_KNOWN_PREFIXES: [&str; 5] =
    ["karpenter.k8s.aws/", "topology.k8s.aws/", "eks.amazonaws.com/", "karpenter.azure.com/", "kubernetes.azure.com/"];

/// Why Karpenter launches no node of a pool for a pod.
#[derive(Clone)]
pub enum PoolRefusal {
    /// The pool is not Ready, is being deleted, or has a fixed size.
    Unused,
    /// The pod has device claims, or picks its node by name.
    PodIgnored,
    Taint(Taint),
    /// The pod and the pool agree on no value of this label, or on fewer than its `minValues`.
    Requirement(Text),
    /// The pod selects a label that the pool does not declare, whether or not its nodes come to have it.
    UndeclaredLabel(Text),
    Limit {
        resource: Text,
        used: Quantity,
        limit: Quantity,
    },
}

/// A NodePool as it stands in one cluster.
#[derive(Clone)]
pub struct Pool {
    pub node_pool: Arc<NodePool>,
    requirements: Requirements,
    /// The capacity of its nodes and claims, and their number.
    used: ResourceList,
    /// Whether it allows only instance types that some live node of it has.
    pub is_fully_seen: bool,
}

impl Pool {
    pub fn new(node_pool: &Arc<NodePool>, live: &NodeSet, cluster: &Snapshot) -> Self {
        let name = &node_pool.metadata.name;
        let template = &node_pool.spec.template;
        let mut requirements = equal_to(&template.metadata.labels);
        requirements.add(NodePool::LABEL, "In", std::slice::from_ref(name));
        for requirement in &template.spec.requirements {
            requirements.add(&requirement.key, &requirement.operator, &requirement.values);
        }

        let nodes = live.ones().map(|node| cluster.nodes.get(node));
        let seen_types = nodes.clone().filter_map(|node| node.label(names::INSTANCE_TYPE)).unique().collect_vec();
        let allowed_types = requirements.0.get(names::INSTANCE_TYPE).and_then(|types| types.only.as_ref());
        let is_fully_seen =
            allowed_types.is_some_and(|types| types.iter().all(|allowed| seen_types.contains(&allowed)));
        Self { node_pool: node_pool.clone(), requirements, used: capacity_of(name, live, cluster), is_fully_seen }
    }

    pub fn refusal(&self, pod: &PodSpec) -> Option<PoolRefusal> {
        let NodePool { metadata, spec, status } = &*self.node_pool;
        let is_ready =
            status.conditions.iter().all(|condition| condition.kind != "Ready" || condition.status == "True");
        if !is_ready || metadata.deletion_timestamp.is_some() || spec.replicas.is_some() {
            return Some(PoolRefusal::Unused);
        }
        let terms =
            pod.affinity.node_affinity.required.as_ref().map_or(&[][..], |required| &required.node_selector_terms);
        if !pod.resource_claims.is_empty()
            || pod.node_selector.contains(names::HOSTNAME)
            || terms.iter().any(names_nodes)
        {
            return Some(PoolRefusal::PodIgnored);
        }
        let mut taints = spec.template.spec.taints.iter();
        if let Some(taint) = taints.find(|taint| taint.blocks_scheduling() && !taint.is_tolerated_by(&pod.tolerations))
        {
            return Some(PoolRefusal::Taint(taint.clone()));
        }

        // Karpenter tries the terms one after another, so any one is enough.
        let no_term = [NodeTerm::default()];
        let terms = if terms.is_empty() { &no_term } else { terms };
        let conflicts: Option<Vec<_>> = terms.iter().map(|term| self.conflict_with(&pod.node_selector, term)).collect();
        conflicts
            .and_then(|conflicts| conflicts.into_iter().next())
            .or_else(|| self.limit_in_the_way(&pod.container_requests()))
    }

    fn conflict_with(&self, node_selector: &Labels, term: &NodeTerm) -> Option<PoolRefusal> {
        let mut wanted = equal_to(node_selector);
        for requirement in &term.match_expressions {
            wanted.add(&requirement.key, &requirement.operator.to_string(), &requirement.values);
        }
        wanted.0.into_iter().find_map(|(key, values)| match self.requirements.0.get(&key) {
            Some(allowed) if self.leaves_enough(&key, &allowed.intersection(&values)) => None,
            Some(_) => Some(PoolRefusal::Requirement(key)),
            None if values.allows_absence || is_well_known(&key) => None,
            None => Some(PoolRefusal::UndeclaredLabel(key)),
        })
    }

    fn leaves_enough(&self, key: &Text, left: &ValueSet) -> bool {
        let of_key =
            self.node_pool.spec.template.spec.requirements.iter().filter(|requirement| requirement.key == *key);
        let min_values = of_key.map(|requirement| requirement.min_values).max().unwrap_or(0);
        left.is_possible() && left.only.as_ref().is_none_or(|values| values.len() >= min_values)
    }

    /// The first limit that leaves no room for one more node of at least this capacity.
    pub fn limit_in_the_way(&self, capacity: &ResourceList) -> Option<PoolRefusal> {
        let (resource, _) = self.room_by_limit(capacity).find(|&(_, nodes)| nodes == 0)?;
        let used = self.used.get(resource).copied().unwrap_or_default();
        Some(PoolRefusal::Limit { resource: resource.clone(), used, limit: *self.node_pool.spec.limits.get(resource)? })
    }

    /// How many more nodes of this capacity the limits leave room for.
    pub fn headroom(&self, capacity: &ResourceList) -> u32 {
        self.room_by_limit(capacity).map(|(_, nodes)| nodes).min().unwrap_or(u32::MAX)
    }

    fn room_by_limit(&self, capacity: &ResourceList) -> impl Iterator<Item = (&Text, u32)> {
        self.node_pool.spec.limits.iter().filter_map(|(resource, &limit)| {
            let per_node = if resource == NODES { Quantity::from_units(1) } else { *capacity.get(resource)? };
            let room = limit - self.used.get(resource).copied().unwrap_or_default();
            (per_node > Quantity::ZERO).then(|| (resource, u32::try_from(room.holds(per_node)).unwrap_or(u32::MAX)))
        })
    }

    /// Whether the pool would launch a node like this live one today.
    pub fn allows(&self, node: &Node) -> bool {
        self.requirements.0.iter().all(|(key, values)| node.label(key).is_none_or(|value| values.contains(value)))
    }
}

fn equal_to(labels: &Labels) -> Requirements {
    let mut requirements = Requirements::default();
    for (key, value) in labels.iter() {
        requirements.add(key, "In", std::slice::from_ref(value));
    }
    requirements
}

fn names_nodes(term: &NodeTerm) -> bool {
    !term.match_fields.is_empty() || term.match_expressions.iter().any(|requirement| requirement.key == names::HOSTNAME)
}

fn is_well_known(key: &str) -> bool {
    WELL_KNOWN_LABELS.contains(&key) || WELL_KNOWN_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// What counts against a pool's limits. A claim stands for its node, whose devices may not be reported yet.
fn capacity_of(pool: &Text, live: &NodeSet, cluster: &Snapshot) -> ResourceList {
    let mut without_claim = live.clone();
    let mut capacities = Vec::new();
    for claim in
        cluster.catalog.all::<NodeClaim>().filter(|claim| claim.metadata.labels.get(NodePool::LABEL) == Some(pool))
    {
        if let Some(node) = cluster.nodes.slot(&claim.status.node_name) {
            without_claim.remove(node);
        }
        if claim.metadata.deletion_timestamp.is_none() {
            capacities.push(&claim.status.capacity);
        }
    }
    capacities.extend(without_claim.ones().map(|node| &cluster.nodes.get(node).status.capacity));

    let mut used: ResourceList = [(NODES, Quantity::from_units(capacities.len() as i64))].into_iter().collect();
    for capacity in capacities {
        used.add(capacity);
    }
    used
}

/// Puts in the node that each claim in flight will become, and returns their names.
pub fn land_claims_in_flight(fork: &mut Fork) -> Vec<Text> {
    let claims = fork.snapshot().catalog.all::<NodeClaim>().filter(|claim| claim.is_in_flight()).cloned().collect_vec();
    let mut landed = Vec::new();
    for claim in claims {
        let nodes = &fork.snapshot().nodes;
        let registered = nodes.slot(&claim.status.node_name).map(|node| Node::clone(nodes.get(node)));
        let mut node = registered.unwrap_or_else(|| promised_node(&claim));
        let is_startup_taint = |taint: &Taint| claim.spec.startup_taints.iter().any(|startup| startup.key == taint.key);
        node.spec.taints.retain(|taint| taint.key != names::NOT_READY && !is_startup_taint(taint));
        for (resource, &promised) in claim.status.allocatable.iter() {
            if node.status.allocatable.get(resource).is_none_or(|offered| *offered == Quantity::ZERO) {
                node.status.allocatable.insert(resource, promised);
            }
        }
        landed.push(node.name().clone());
        fork.put_node(node);
    }
    landed
}

/// The node of a claim that has not registered, under the claim's name.
pub fn promised_node(claim: &NodeClaim) -> Node {
    let NodeClaim { metadata, spec, status } = claim;
    let node = Node {
        metadata: Meta { labels: metadata.labels.clone(), ..Meta::default() },
        spec: NodeSpec { taints: spec.taints.clone(), ..NodeSpec::default() },
        status: NodeStatus {
            capacity: status.capacity.clone(),
            allocatable: status.allocatable.clone(),
            ..NodeStatus::default()
        },
    };
    node.renamed(&metadata.name)
}
