//! PodTopologySpread's score: prefers nodes whose domains have the fewest matching pods.

use super::{ResolvedConstraint, resolve_constraints, with_every_key};
use crate::index::{NodeSet, intersection};
use crate::model::{WhenUnsatisfiable, names};
use crate::rules::domain_counts::DomainCounts;
use crate::rules::scores::MAX_SCORE;
use crate::rules::{Cycle, Scores};

/// A ScheduleAnyway constraint, with the numbers of matching pods.
struct SoftConstraint<'a> {
    constraint: ResolvedConstraint<'a>,
    matching_pods: MatchingPods<'a>,
    /// What each matching pod adds to the raw score. It grows with the number of domains.
    weight: f64,
}

enum MatchingPods<'a> {
    /// For the hostname key, the scheduler counts a node's own pods, whatever the label's value.
    ByNode(Vec<u32>),
    ByDomain(DomainCounts<'a>),
}

pub fn score<'a>(cycle: &Cycle<'a>, feasible: &NodeSet) -> Option<Scores<'a>> {
    let resolved = resolve_constraints(cycle, WhenUnsatisfiable::ScheduleAnyway);
    if resolved.is_empty() {
        return None;
    }

    // A node that lacks a topology key is left out and scores 0, except under the system defaults.
    let uses_system_defaults =
        cycle.pod.spec.topology_spread_constraints.is_empty() && cycle.profile.default_constraints.is_none();
    let all = cycle.nodes().all();
    let included = if uses_system_defaults { all.clone() } else { with_every_key(&resolved, all) };
    let scored = intersection(feasible, &included);
    let scored_count = scored.count_ones(..);
    if scored_count == 0 {
        return Some(Scores::per_node(|_| 0));
    }

    let mut sums = vec![0.0; scored.len()];
    for constraint in resolved {
        cycle.budget.spend(scored_count + constraint.topology.domain_bound()).ok()?;
        SoftConstraint::new(constraint, cycle, &included, &scored).add_raw_scores(&scored, &mut sums);
    }

    // A sum is not negative, so this rounds half up.
    let raw_score = |sum: f64| (sum + 0.5) as i64;
    let widen = |(lowest, highest): (i64, i64), raw: i64| (lowest.min(raw), highest.max(raw));
    let (lowest, highest) = scored.ones().map(|node| raw_score(sums[node])).fold((i64::MAX, 0), widen);

    // Normalising reverses the order: the lowest raw score is the best.
    Some(Scores::per_node(move |node| {
        if !scored.contains(node.slot) {
            0
        } else if highest == 0 {
            MAX_SCORE
        } else {
            MAX_SCORE * (highest + lowest - raw_score(sums[node.slot])) / highest
        }
    }))
}

impl<'a> SoftConstraint<'a> {
    /// Pods are counted on the `included` nodes, and domains on the `scored` ones, which are also feasible.
    fn new(constraint: ResolvedConstraint<'a>, cycle: &Cycle<'a>, included: &NodeSet, scored: &NodeSet) -> Self {
        let matching_pods;
        let domain_count;
        if constraint.spec.topology_key == names::HOSTNAME {
            let mut counts = vec![0; included.len()];
            constraint.pod_nodes(cycle).for_each(|node| counts[node] += 1);
            matching_pods = MatchingPods::ByNode(counts);
            domain_count = scored.count_ones(..);
        } else {
            matching_pods = MatchingPods::ByDomain(count_pods_by_domain(&constraint, cycle, included));
            domain_count = count_domains(&constraint, scored);
        }
        Self { constraint, matching_pods, weight: ((domain_count + 2) as f64).ln() }
    }

    /// Adds this constraint's part to the raw score of each of `nodes`. It is 0 for a node without the topology key.
    fn add_raw_scores(&self, nodes: &NodeSet, sums: &mut [f64]) {
        let allowed_skew = f64::from(self.constraint.spec.max_skew.max(1) - 1);
        self.constraint.topology.domains_of(nodes).for_each(|(node, domain)| {
            let Some(domain) = domain else { return };
            let count = match &self.matching_pods {
                MatchingPods::ByNode(counts) => counts[node].into(),
                MatchingPods::ByDomain(counts) => counts.get(domain),
            };
            sums[node] += count as f64 * self.weight + allowed_skew;
        });
    }
}

/// Counts the matching pods in each domain. The scheduler takes a missing label for the empty value, so a pod on an
/// unlabelled node counts for the nodes whose label is empty, if there are any.
fn count_pods_by_domain<'a>(
    constraint: &ResolvedConstraint<'a>,
    cycle: &Cycle<'a>,
    included: &NodeSet,
) -> DomainCounts<'a> {
    let topology = constraint.topology;
    let node_with_empty_value = topology.domain_named("").and_then(|domain| topology.members(domain).iter().next());
    let counted_as = |node| if topology.nodes.contains(node) { Some(node) } else { node_with_empty_value };

    let eligible = constraint.eligible_nodes(cycle, included);
    let pod_nodes = constraint.pod_nodes(cycle).filter(|&node| eligible.contains(node));
    DomainCounts::of_pods(topology, pod_nodes.filter_map(counted_as))
}

/// Counts the values of the topology key on `nodes`. Here too a missing label counts as the empty value.
fn count_domains(constraint: &ResolvedConstraint<'_>, nodes: &NodeSet) -> usize {
    let topology = constraint.topology;
    let has_unlabelled_node = topology.nodes.within(nodes) != *nodes;
    let has_empty_value = topology.domain_named("").is_some_and(|domain| topology.members(domain).intersects(nodes));
    topology.count_domains(nodes) + usize::from(has_unlabelled_node && !has_empty_value)
}
