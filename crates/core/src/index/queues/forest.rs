//! The trees of cohorts and ClusterQueues with their quotas, laid out in arrays. Nothing here depends on usage.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexSet;
use itertools::Itertools;

use super::FlavorResource;
use crate::model::kueue::{
    AdmissionCheck, ClusterQueue, Cohort, FairSharing, LocalQueue, ResourceFlavor, ResourceGroup, Topology,
};
use crate::model::{Catalog, Key, Kind, Quantity, Text};

/// A chain of cohorts longer than this is taken for a cycle.
const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub struct Forest {
    trees: Vec<Tree>,
    /// The tree of each ClusterQueue, and its position there.
    places: HashMap<Text, (usize, usize)>,
    /// Whether the ClusterQueues' status shows that fair sharing is on.
    pub shows_fair_sharing: bool,
}

/// A root cohort with all that is under it, or a ClusterQueue that is in no cohort.
#[derive(Default)]
pub struct Tree {
    /// A node comes before its children, so the root is first.
    pub nodes: Vec<TreeNode>,
    /// Every pair that some node has quota for. Elsewhere a `pair` is a position in this.
    pub pairs: IndexSet<FlavorResource, foldhash::fast::RandomState>,
    /// The pairs of each resource.
    pub pairs_by_resource: Vec<Vec<usize>>,
    /// By node, and then by pair.
    quotas: Vec<Quota>,
}

/// A cohort or a ClusterQueue.
pub struct TreeNode {
    pub name: Text,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    /// How many levels are below it.
    pub height: u32,
    pub weight: f64,
    /// `None` for a cohort.
    pub queue: Option<Arc<ClusterQueue>>,
    /// An inactive queue admits nothing and loses nothing to preemption, but its quota and usage still count.
    pub inactive: Option<Inactive>,
    /// The LocalQueues that lead to it, and are not stopped.
    pub local_queues: Vec<Key>,
}

/// Why a ClusterQueue admits nothing.
#[derive(Clone)]
pub enum Inactive {
    Stopped,
    /// It names this object, which does not exist or is not active.
    Lacks(Kind, Text),
    CohortCycle,
}

/// One node's quota for one pair.
#[derive(Clone, Copy, Default)]
pub struct Quota {
    pub nominal: i64,
    /// Its nominal quota, and what its children lend it.
    pub subtree: i64,
    /// The part of that which it does not lend.
    pub kept: i64,
    pub borrowing_limit: Option<i64>,
    lending_limit: Option<i64>,
    /// The most that it could use if nothing else ran.
    pub potential: i64,
}

/// A cohort or a ClusterQueue, by name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Member {
    Cohort(Text),
    Queue(Text),
}

impl Forest {
    pub(super) fn of(catalog: &Catalog) -> Self {
        let mut children = BTreeMap::<Text, Vec<Member>>::new();
        let mut roots = Vec::new();
        for queue in catalog.all::<ClusterQueue>() {
            let member = Member::Queue(queue.metadata.name.clone());
            match queue.cohort_name() {
                name if name.is_empty() || is_in_cycle(name, catalog) => roots.push(member),
                name => children.entry(name.clone()).or_default().push(member),
            }
        }
        for cohort in catalog.all::<Cohort>().filter(|cohort| !cohort.spec.parent_name.is_empty()) {
            children
                .entry(cohort.spec.parent_name.clone())
                .or_default()
                .push(Member::Cohort(cohort.metadata.name.clone()));
        }
        roots.extend(children.keys().filter(|name| parent_of(name, catalog).is_none()).cloned().map(Member::Cohort));

        let open = catalog.all::<LocalQueue>().filter(|queue| !queue.is_stopped());
        let mut local_queues = open.map(|queue| (queue.spec.cluster_queue.clone(), queue.key())).into_group_map();
        let shows_fair_sharing = catalog.all::<ClusterQueue>().any(|queue| queue.status.fair_sharing.is_some());
        let mut forest = Self { shows_fair_sharing, ..Self::default() };
        for root in roots {
            let mut tree = Tree::under(root, &children, catalog);
            for (position, node) in tree.nodes.iter_mut().enumerate().filter(|(_, node)| node.queue.is_some()) {
                node.local_queues = local_queues.remove(&node.name).unwrap_or_default();
                forest.places.insert(node.name.clone(), (forest.trees.len(), position));
            }
            forest.trees.push(tree);
        }
        forest
    }

    /// A ClusterQueue's tree, and its position there.
    pub fn find(&self, cluster_queue: &Text) -> Option<(&Tree, usize)> {
        self.places.get(cluster_queue).map(|&(tree, node)| (&self.trees[tree], node))
    }
}

fn parent_of<'a>(cohort: &Text, catalog: &'a Catalog) -> Option<&'a Text> {
    catalog.named::<Cohort>(cohort).map(|cohort| &cohort.spec.parent_name).filter(|parent| !parent.is_empty())
}

fn is_in_cycle(cohort: &Text, catalog: &Catalog) -> bool {
    std::iter::successors(Some(cohort), |name| parent_of(name, catalog)).nth(MAX_DEPTH).is_some()
}

impl Tree {
    fn under(root: Member, children: &BTreeMap<Text, Vec<Member>>, catalog: &Catalog) -> Self {
        let mut tree = Self::default();
        let mut groups_by_node = Vec::<&[ResourceGroup]>::new();
        let mut to_add = vec![(root, None)];
        while let Some((member, parent)) = to_add.pop() {
            let position = tree.nodes.len();
            let (name, queue, cohort) = match member {
                Member::Queue(name) => (name.clone(), catalog.named::<ClusterQueue>(&name), None),
                Member::Cohort(name) => {
                    to_add.extend(
                        children.get(&name).into_iter().flatten().rev().map(|child| (child.clone(), Some(position))),
                    );
                    (name.clone(), None, catalog.named::<Cohort>(&name))
                }
            };
            let of_queue = queue.map(|queue| (&queue.spec.resource_groups[..], &queue.spec.fair_sharing));
            let of_cohort = cohort.map(|cohort| (&cohort.spec.resource_groups[..], &cohort.spec.fair_sharing));
            let (groups, sharing) = of_queue.or(of_cohort).unzip();
            groups_by_node.push(groups.unwrap_or_default());
            tree.nodes.push(TreeNode {
                name,
                parent,
                children: Vec::new(),
                height: 0,
                weight: sharing.and_then(|sharing: &FairSharing| sharing.weight).map_or(1.0, Quantity::as_f64),
                inactive: queue.and_then(|queue| why_inactive(queue, catalog)),
                queue: queue.cloned(),
                local_queues: Vec::new(),
            });
            if let Some(parent) = parent {
                tree.nodes[parent].children.push(position);
            }
        }
        tree.read_quotas(&groups_by_node);
        tree.add_up();
        tree
    }

    fn read_quotas(&mut self, groups_by_node: &[&[ResourceGroup]]) {
        let mut entries = Vec::new();
        for (node, groups) in groups_by_node.iter().enumerate() {
            for flavor in groups.iter().flat_map(|group| &group.flavors) {
                for quotas in &flavor.resources {
                    let (pair, _) = self
                        .pairs
                        .insert_full(FlavorResource { flavor: flavor.name.clone(), resource: quotas.name.clone() });
                    entries.push((node, pair, quotas));
                }
            }
        }
        self.quotas = vec![Quota::default(); self.nodes.len() * self.pairs.len()];
        for (node, pair, quotas) in entries {
            let amount = |quantity: Quantity| quantity.amount(&quotas.name);
            let cell = self.cell(node, pair);
            self.quotas[cell] = Quota {
                nominal: amount(quotas.nominal_quota),
                subtree: amount(quotas.nominal_quota),
                borrowing_limit: quotas.borrowing_limit.map(amount),
                lending_limit: quotas.lending_limit.map(amount),
                ..Quota::default()
            };
        }
        let by_resource = (0..self.pairs.len()).into_group_map_by(|&pair| &self.pairs[pair].resource);
        self.pairs_by_resource = by_resource.into_values().collect();
    }

    /// Works out what each node lends from the leaves up, and then what each could use from the root down.
    fn add_up(&mut self) {
        for node in (0..self.nodes.len()).rev() {
            let Some(parent) = self.nodes[node].parent else { continue };
            self.nodes[parent].height = self.nodes[parent].height.max(self.nodes[node].height + 1);
            for pair in 0..self.pairs.len() {
                let [own, of_parent] = [node, parent].map(|node| self.cell(node, pair));
                let quota = &mut self.quotas[own];
                quota.kept = quota.lending_limit.map_or(0, |limit| quota.subtree.saturating_sub(limit).max(0));
                let lent = quota.subtree.saturating_sub(quota.kept);
                self.quotas[of_parent].subtree = self.quotas[of_parent].subtree.saturating_add(lent);
            }
        }
        for (node, pair) in (0..self.nodes.len()).cartesian_product(0..self.pairs.len()) {
            let quota = *self.quota(node, pair);
            let through_parent =
                self.nodes[node].parent.map(|parent| quota.kept.saturating_add(self.quota(parent, pair).potential));
            let at_limit = quota.borrowing_limit.map_or(i64::MAX, |limit| quota.subtree.saturating_add(limit));
            let cell = self.cell(node, pair);
            self.quotas[cell].potential = through_parent.map_or(quota.subtree, |most| most.min(at_limit));
        }
    }

    /// The position of a node's pair in an array that has an entry for each.
    pub fn cell(&self, node: usize, pair: usize) -> usize {
        node * self.pairs.len() + pair
    }

    pub fn quota(&self, node: usize, pair: usize) -> &Quota {
        &self.quotas[self.cell(node, pair)]
    }

    /// The node, then its parent, and so on to the root.
    pub fn path(&self, node: usize) -> impl Iterator<Item = usize> + Clone {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }
}

fn why_inactive(queue: &ClusterQueue, catalog: &Catalog) -> Option<Inactive> {
    if queue.is_stopped() {
        return Some(Inactive::Stopped);
    }
    if is_in_cycle(queue.cohort_name(), catalog) {
        return Some(Inactive::CohortCycle);
    }
    let lacks_for_flavor =
        |name: &Text| match catalog.named::<ResourceFlavor>(name).map(|flavor| &flavor.spec.topology_name) {
            None => Some(Inactive::Lacks(Kind::ResourceFlavor, name.clone())),
            Some(topology) if topology.is_empty() || catalog.named::<Topology>(topology).is_some() => None,
            Some(topology) => Some(Inactive::Lacks(Kind::Topology, topology.clone())),
        };
    let is_unusable = |name: &&Text| catalog.named::<AdmissionCheck>(name).is_none_or(|check| !check.is_active());
    let lacking_check =
        || queue.checks_for(|_| true).find(is_unusable).map(|name| Inactive::Lacks(Kind::AdmissionCheck, name.clone()));
    queue.flavor_names().find_map(lacks_for_flavor).or_else(lacking_check)
}
