use itertools::Itertools;

use super::{Constraint, constraints, with_every_key};
use crate::index::{NodeSet, Slot, intersection};
use crate::model::{WhenUnsatisfiable, names};
use crate::rules::domain_counts::DomainCounts;
use crate::rules::scores::MAX_SCORE;
use crate::rules::{Cycle, Scores};

/// One constraint's part of a node's raw score.
struct Crowding<'a> {
    constraint: Constraint<'a>,
    counts: Counts<'a>,
    weight: f64,
}

enum Counts<'a> {
    /// For the host name, a node's own pods count, whatever its label says.
    ByNode(Vec<u32>),
    ByDomain(DomainCounts<'a>),
}

pub fn score<'a>(cycle: &Cycle<'a>, feasible: &NodeSet) -> Option<Scores<'a>> {
    let constraints = constraints(cycle, WhenUnsatisfiable::ScheduleAnyway);
    if constraints.is_empty() {
        return None;
    }
    // The system defaults tolerate unlabelled nodes; any other constraint scores them 0.
    let are_system =
        cycle.pod.spec.topology_spread_constraints.is_empty() && cycle.profile.default_constraints.is_none();
    let all = cycle.nodes().all();
    let labelled = if are_system { all.clone() } else { with_every_key(&constraints, all) };
    let scored = intersection(feasible, &labelled);
    let parts = constraints.into_iter().map(|it| Crowding::new(it, cycle, &labelled, &scored)).collect_vec();
    let mut raw = vec![0; scored.len()];
    let (mut least, mut most) = (i64::MAX, 0);
    for node in scored.ones() {
        // Rounds half up: the sum is not negative.
        raw[node] = (parts.iter().fold(0.0, |sum, part| sum + part.on(node)) + 0.5) as i64;
        (least, most) = (least.min(raw[node]), most.max(raw[node]));
    }
    Some(Scores::per_node(move |node| match most {
        _ if !scored.contains(node.slot) => 0,
        0 => MAX_SCORE,
        _ => MAX_SCORE * (most + least - raw[node.slot]) / most,
    }))
}

impl<'a> Crowding<'a> {
    fn new(constraint: Constraint<'a>, cycle: &Cycle<'a>, labelled: &NodeSet, scored: &NodeSet) -> Self {
        let topology = constraint.topology;
        let (counts, domains) = if constraint.rule.topology_key == names::HOSTNAME {
            let mut counts = vec![0; labelled.len()];
            constraint.pod_nodes(cycle).for_each(|node| counts[node] += 1);
            (Counts::ByNode(counts), scored.count_ones(..))
        } else {
            // The scheduler files nodes without the label under the empty value.
            let blank = topology.domain_named("").map(|domain| topology.members(domain));
            let in_blank = blank.and_then(|members| members.iter().next());
            let counted = constraint.counted_nodes(cycle, labelled);
            let pod_nodes = constraint.pod_nodes(cycle).filter(|&node| counted.contains(node));
            let pod_nodes =
                pod_nodes.filter_map(|node| if topology.nodes.contains(node) { Some(node) } else { in_blank });
            let adds_blank = topology.nodes.within(scored) != *scored && !blank.is_some_and(|it| it.intersects(scored));
            (
                Counts::ByDomain(DomainCounts::of(topology, pod_nodes)),
                topology.count_domains(scored) + usize::from(adds_blank),
            )
        };
        Self { constraint, counts, weight: ((domains + 2) as f64).ln() }
    }

    fn on(&self, node: Slot) -> f64 {
        let count = match &self.counts {
            Counts::ByNode(counts) => self.constraint.topology.nodes.contains(node).then(|| counts[node].into()),
            Counts::ByDomain(counts) => counts.around(node),
        };
        count.map_or(0.0, |count| count as f64 * self.weight + f64::from(self.constraint.rule.max_skew.max(1) - 1))
    }
}
