//! PodTopologySpread's filter for many copies of one pod: each copy that is placed updates only its own domains' counts.

use std::collections::BTreeMap;

use super::{HardConstraint, PodTopologySpread};
use crate::index::{LabelIndex, Slot};
use crate::rules::Cycle;

/// The pod's hard constraints, as a new scheduling cycle would find them after the copies so far were bound.
pub struct SpreadTally<'a> {
    /// There is at least one. The first has the fewest domains of those that count the copies.
    constraints: Vec<TalliedConstraint<'a>>,
}

struct TalliedConstraint<'a> {
    hard: HardConstraint<'a>,
    counts_copies: bool,
    /// How many eligible domains have each number of matching pods. The first key is the global minimum.
    domains_by_count: BTreeMap<i64, usize>,
}

impl<'a> SpreadTally<'a> {
    /// Returns `None` if the pod has no hard constraints.
    pub fn new(cycle: &Cycle<'a>) -> Option<Self> {
        let hard_constraints = PodTopologySpread::new(cycle)?.constraints;
        let mut constraints: Vec<_> =
            hard_constraints.into_iter().map(|hard| TalliedConstraint::new(hard, cycle)).collect();
        constraints.sort_by_key(|tallied| (!tallied.counts_copies, tallied.domains_by_count.values().sum::<usize>()));
        Some(Self { constraints })
    }

    pub fn constraint_count(&self) -> usize {
        self.constraints.len()
    }

    /// The topology key with the fewest domains.
    pub fn widest_key(&self) -> &'a LabelIndex {
        self.constraints[0].hard.constraint.topology
    }

    /// Whether the node's domain of the [widest key](Self::widest_key) may take the next copy.
    pub fn allows_widest_domain_of(&self, node: Slot) -> bool {
        self.constraints[0].allows(node)
    }

    /// Whether the next copy passes the filter on this node.
    pub fn allows(&self, node: Slot) -> bool {
        self.constraints.iter().all(|tallied| tallied.allows(node))
    }

    pub fn add_copy(&mut self, node: Slot) {
        for tallied in &mut self.constraints {
            tallied.add_copy(node);
        }
    }
}

impl<'a> TalliedConstraint<'a> {
    fn new(hard: HardConstraint<'a>, cycle: &Cycle<'_>) -> Self {
        let mut domains_by_count = BTreeMap::new();
        for (_, count) in hard.counts.iter() {
            *domains_by_count.entry(count).or_default() += 1;
        }
        let empty_domains = hard.constraint.topology.count_domains(&hard.eligible) - hard.counts.iter().count();
        if empty_domains > 0 {
            domains_by_count.insert(0, empty_domains);
        }

        // An empty selector counts no pods, though it matches all.
        let selector = hard.constraint.spec.label_selector.as_ref().filter(|selector| !selector.is_empty());
        let counts_copies = selector.is_some_and(|selector| selector.matches(&cycle.pod.metadata.labels));
        Self { hard, counts_copies, domains_by_count }
    }

    fn minimum(&self) -> i64 {
        let lowest = self.domains_by_count.keys().next().copied();
        lowest.filter(|_| !self.hard.has_too_few_domains).unwrap_or(0)
    }

    fn allows(&self, node: Slot) -> bool {
        self.hard.counts.in_domain_of(node).is_some_and(|count| count - self.minimum() <= self.hard.allowed_excess)
    }

    fn add_copy(&mut self, node: Slot) {
        if !self.counts_copies || !self.hard.eligible.contains(node) {
            return;
        }
        let Some(before) = self.hard.counts.in_domain_of(node) else { return };
        self.hard.counts.add([node], 1);

        *self.domains_by_count.entry(before + 1).or_default() += 1;
        let left_behind = self.domains_by_count.entry(before).or_default();
        *left_behind -= 1;
        if *left_behind == 0 {
            self.domains_by_count.remove(&before);
        }
    }
}
