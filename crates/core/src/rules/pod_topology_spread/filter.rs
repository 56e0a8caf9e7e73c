//! PodTopologySpread's filter: rejects a node that lacks a constraint's topology key, or whose domain would have more
//! than `maxSkew` matching pods above the emptiest domain.

mod tally;

use itertools::Itertools;

pub use self::tally::SpreadTally;
use super::{ResolvedConstraint, resolve_constraints, with_every_key};
use crate::budget::Budget;
use crate::index::{Direction, Domain, NodeSet, Slot};
use crate::model::{LabelSelector, PodInfo, Text, WhenUnsatisfiable};
use crate::rules::domain_counts::DomainCounts;
use crate::rules::{Cause, Cycle, Detail, Filter, FilterState, Prepared, Rejection};

/// How many of the fullest and of the emptiest domains an explanation lists.
const LISTED_EACH_END: usize = 4;
/// What sorting one domain into that list costs, in a budget's steps.
const STEPS_PER_LISTED_DOMAIN: usize = 5;

struct PodTopologySpread<'a> {
    namespace: &'a Text,
    constraints: Vec<HardConstraint<'a>>,
    budget: &'a Budget,
    /// What testing one pod against all the constraints costs, in the budget's steps.
    steps_per_pod: usize,
}

/// A DoNotSchedule constraint, with the number of matching pods in each domain.
struct HardConstraint<'a> {
    constraint: ResolvedConstraint<'a>,
    /// The nodes whose pods and domains are counted.
    eligible: NodeSet,
    counts: DomainCounts<'a>,
    /// The two emptiest domains, emptiest first. With two, the minimum is still known after one domain's count changes.
    emptiest: Vec<DomainCount>,
    /// Whether there are fewer eligible domains than `minDomains`. The minimum is then taken to be 0.
    has_too_few_domains: bool,
    /// How far above the minimum a domain may be before the pod joins it: `maxSkew`, less 1 if the pod matches itself.
    allowed_excess: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DomainCount {
    count: i64,
    /// `None` stands for any domain that has no matching pods.
    domain: Option<Domain>,
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    Some(Box::new(PodTopologySpread::new(cycle)?))
}

impl<'a> PodTopologySpread<'a> {
    /// Returns `None` if the pod has no hard constraints.
    fn new(cycle: &Cycle<'a>) -> Option<Self> {
        let resolved = resolve_constraints(cycle, WhenUnsatisfiable::DoNotSchedule);
        if resolved.is_empty() {
            return None;
        }
        let labelled = with_every_key(&resolved, cycle.nodes().all());

        let mut rule =
            Self { namespace: cycle.namespace(), constraints: Vec::new(), budget: cycle.budget, steps_per_pod: 0 };
        let mut bytes = 0;
        for constraint in resolved {
            // Counting the domains looks at each of them.
            cycle.budget.spend(labelled.as_slice().len() + constraint.topology.domain_bound()).ok()?;
            cycle.budget.check_bytes(bytes).ok()?;
            rule.steps_per_pod += 1 + constraint.spec.label_selector.as_ref().map_or(0, LabelSelector::size);

            let hard = HardConstraint::new(constraint, cycle, &labelled);
            bytes += hard.counts.bytes();
            rule.constraints.push(hard);
        }
        Some(rule)
    }
}

impl<'a> HardConstraint<'a> {
    /// `labelled` has the nodes with the topology keys of all the pod's hard constraints. No other node is counted.
    fn new(constraint: ResolvedConstraint<'a>, cycle: &Cycle<'a>, labelled: &NodeSet) -> Self {
        let eligible = constraint.eligible_nodes(cycle, labelled);
        let mut counts = DomainCounts::new(constraint.topology);
        if !eligible.is_clear() {
            counts.add(constraint.pod_nodes(cycle).filter(|&node| eligible.contains(node)), 1);
        }

        let domain_count = constraint.topology.count_domains(&eligible);
        let empty_domain_count = domain_count - counts.iter().count();
        let empty = std::iter::repeat_n(DomainCount { count: 0, domain: None }, empty_domain_count.min(2));
        let occupied = counts.iter().map(|(domain, count)| DomainCount { count, domain: Some(domain) });
        let emptiest = occupied.chain(empty).k_smallest(2).collect();

        let min_domains = i64::from(constraint.spec.min_domains.unwrap_or(1));
        let has_too_few_domains = (domain_count as i64) < min_domains;
        let self_match = i64::from(constraint.selects(&cycle.pod.metadata.labels));
        let allowed_excess = (i64::from(constraint.spec.max_skew) - self_match).max(0);
        Self { constraint, eligible, counts, emptiest, has_too_few_domains, allowed_excess }
    }

    /// The global minimum: the count from which skew is measured.
    fn minimum(&self) -> i64 {
        if self.has_too_few_domains {
            return 0;
        }
        self.emptiest.first().map_or(0, |emptiest| emptiest.count)
    }

    /// The global minimum once the eligible `domain` has `count` pods.
    fn minimum_with(&self, domain: Domain, count: i64) -> i64 {
        if self.has_too_few_domains {
            return 0;
        }
        let listed_as = if self.counts.get(domain) > 0 { Some(domain) } else { None };
        let own_entry = self.emptiest.iter().position(|entry| entry.domain == listed_as);

        let mut minimum = count;
        for (index, entry) in self.emptiest.iter().enumerate() {
            if Some(index) != own_entry {
                minimum = minimum.min(entry.count);
            }
        }
        minimum
    }

    fn explain_skew(&self, node: Slot, budget: &Budget) -> Detail {
        let ResolvedConstraint { index, spec, topology } = &self.constraint;
        let domains = topology.values().take_while(|_| budget.spend(STEPS_PER_LISTED_DOMAIN).is_ok());
        let domains = domains.filter(|&(_, domain)| topology.members(domain).intersects(&self.eligible));
        let mut listed = domains.map(|(value, domain)| (value, self.counts.get(domain))).collect_vec();
        listed.sort_by_key(|(_, count)| -count);
        if listed.len() > 2 * LISTED_EACH_END {
            listed.drain(LISTED_EACH_END..listed.len() - LISTED_EACH_END);
        }

        Detail::Skew {
            constraint: *index,
            key: spec.topology_key.clone(),
            domain: topology.value_on(node).cloned().unwrap_or_default(),
            count: self.counts.in_domain_of(node).unwrap_or(0),
            minimum: self.minimum(),
            max_skew: spec.max_skew,
            counts: listed.into_iter().map(|(value, count)| (value.clone(), count)).collect(),
        }
    }
}

impl Filter for PodTopologySpread<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let mut rejections = Vec::with_capacity(2 * self.constraints.len());
        for hard in &self.constraints {
            if self.budget.spend(hard.counts.steps_to_scan(among)).is_err() {
                break;
            }
            let ResolvedConstraint { index, spec, topology } = &hard.constraint;

            let mut unlabelled = among.clone();
            topology.nodes.remove_from(&mut unlabelled);
            let explain = |_| Detail::NoTopologyKey { constraint: *index, key: spec.topology_key.clone() };
            rejections.push(Rejection::new(Cause::NoTopologyKey, unlabelled, explain));

            let skewed = hard.counts.nodes_above(hard.minimum() + hard.allowed_excess, among);
            rejections.push(Rejection::new(Cause::Skew, skewed, |node| hard.explain_skew(node, self.budget)));
        }
        rejections
    }

    fn state_on(&self, node: Slot) -> Option<Box<dyn FilterState + '_>> {
        Some(Box::new(SpreadState { rule: self, node, changes: vec![0; self.constraints.len()] }))
    }
}

struct SpreadState<'a> {
    rule: &'a PodTopologySpread<'a>,
    node: Slot,
    /// For each constraint, the net number of matching pods that were added to the node.
    changes: Vec<i64>,
}

impl FilterState for SpreadState<'_> {
    /// The scheduler's hooks also count terminating pods, and pods that an empty selector matches, though the counts
    /// that they adjust leave both out.
    fn shift(&mut self, pod: &PodInfo, direction: Direction) {
        if pod.key.namespace != *self.rule.namespace || self.rule.budget.spend(self.rule.steps_per_pod).is_err() {
            return;
        }
        for (hard, change) in self.rule.constraints.iter().zip(&mut self.changes) {
            if hard.eligible.contains(self.node) && hard.constraint.selects(&pod.labels) {
                *change += direction.signed(1);
            }
        }
    }

    /// Only the first constraint that fails gives a cause.
    fn causes(&self, causes: &mut Vec<Cause>) {
        for (hard, &change) in self.rule.constraints.iter().zip(&self.changes) {
            let Some(domain) = hard.constraint.topology.domain(self.node) else {
                causes.push(Cause::NoTopologyKey);
                return;
            };
            let count = hard.counts.get(domain) + change;
            let minimum = if change == 0 { hard.minimum() } else { hard.minimum_with(domain, count) };
            if count - minimum > hard.allowed_excess {
                causes.push(Cause::Skew);
                return;
            }
        }
    }
}
