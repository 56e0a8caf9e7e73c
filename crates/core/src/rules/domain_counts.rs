//! Counts pods by topology domain, such as by zone, for PodTopologySpread and InterPodAffinity.

use fixedbitset::FixedBitSet;

use crate::index::{Domain, LabelIndex, NodeSet, Slot};

/// A count, or a sum of weights, for each value of one topology key.
pub struct DomainCounts<'a> {
    /// The index of the topology key.
    pub topology: &'a LabelIndex,
    /// The count of each domain. The list is not allocated until something is added.
    counts: Vec<i64>,
    /// The domains that anything was added to, even if their weights cancel out.
    touched: FixedBitSet,
}

impl<'a> DomainCounts<'a> {
    pub fn new(topology: &'a LabelIndex) -> Self {
        Self { topology, counts: Vec::new(), touched: FixedBitSet::new() }
    }

    /// Counts pods by domain, given the node of each pod.
    pub fn of_pods(topology: &'a LabelIndex, pod_nodes: impl IntoIterator<Item = Slot>) -> Self {
        let mut counts = Self::new(topology);
        counts.add(pod_nodes, 1);
        counts
    }

    /// The memory that the counts take.
    pub fn bytes(&self) -> usize {
        size_of_val(self.counts.as_slice())
    }

    /// What [`Self::nodes_above`] costs, in a budget's steps.
    pub fn steps_to_scan(&self, among: &NodeSet) -> usize {
        among.as_slice().len() + 2 * self.touched.count_ones(..)
    }

    /// Adds `amount` to the domain of each pod's node. A node without the topology key adds nothing.
    pub fn add(&mut self, pod_nodes: impl IntoIterator<Item = Slot>, amount: i64) {
        for domain in pod_nodes.into_iter().filter_map(|slot| self.topology.domain(slot)) {
            if self.counts.is_empty() {
                self.counts = vec![0; self.topology.domain_bound()];
                self.touched.grow(self.counts.len());
            }
            self.counts[domain] += amount;
            self.touched.insert(domain);
        }
    }

    pub fn get(&self, domain: Domain) -> i64 {
        self.counts.get(domain).copied().unwrap_or(0)
    }

    /// The count of the node's domain, or `None` if the node lacks the topology key.
    pub fn in_domain_of(&self, node: Slot) -> Option<i64> {
        self.topology.domain(node).map(|domain| self.get(domain))
    }

    /// The domains that anything was added to, each with its count.
    pub fn iter(&self) -> impl Iterator<Item = (Domain, i64)> {
        self.touched.ones().map(|domain| (domain, self.counts[domain]))
    }

    /// Whether nothing has been added to any domain.
    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// The members of `among` in domains whose count is above `bound`, which must not be negative.
    pub fn nodes_above(&self, bound: i64, among: &NodeSet) -> NodeSet {
        let mut nodes = NodeSet::with_capacity(among.len());
        for (domain, count) in self.iter() {
            if count > bound {
                self.topology.members(domain).add_to(&mut nodes);
            }
        }
        nodes.intersect_with(among);
        nodes
    }
}
