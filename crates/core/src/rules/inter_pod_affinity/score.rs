use std::collections::BTreeMap;

use itertools::Itertools;

use super::Term;
use crate::index::{NodeSet, PodNodes};
use crate::model::{TermKind, Text};
use crate::rules::domain_counts::DomainCounts;
use crate::rules::scores::MAX_SCORE;
use crate::rules::{Cycle, Scores};

pub fn score<'a>(cycle: &'a Cycle<'a>, feasible: &NodeSet) -> Option<Scores<'a>> {
    let own = cycle.pod.spec.affinity.pod_terms().filter_map(|(term_kind, term)| match term_kind {
        TermKind::Prefers(weight) => Some((weight, Term::new(term, cycle))),
        _ => None,
    });
    let own = own.collect_vec();
    if own.is_empty() && cycle.profile.ignore_preferred_terms_of_existing_pods {
        return None;
    }
    let mut by_key = BTreeMap::new();
    let mut add = |key: &'a Text, pod_nodes: &PodNodes, weight: i32| {
        by_key
            .entry(key)
            .or_insert_with(|| DomainCounts::new(cycle.nodes().label_index(key)))
            .add(pod_nodes.iter(), weight.into());
    };
    for (weight, term) in own {
        term.label_groups(cycle).into_iter().for_each(|label_group| add(term.key(), &label_group.pod_nodes, weight));
    }
    let hard_weight = cycle.profile.hard_pod_affinity_weight;
    for (it, pod_nodes) in cycle.existing_pod_terms() {
        match it.term_kind {
            TermKind::Prefers(weight) => add(&it.term.topology_key, pod_nodes, weight),
            TermKind::Requires if hard_weight > 0 => add(&it.term.topology_key, pod_nodes, hard_weight),
            _ => {}
        }
    }
    let sums = by_key.into_values().filter(|sums| !sums.is_empty()).collect_vec();
    if sums.is_empty() {
        return None;
    }
    let raw = move |node| sums.iter().filter_map(|sums| sums.around(node)).sum::<i64>();
    let (least, most) = feasible.ones().map(&raw).minmax().into_option()?;
    // Dividing first, as the scheduler does, makes 29 out of 100 score 28.
    let share = move |node| (raw(node) - least) as f64 / (most - least).max(1) as f64;
    Some(Scores::per_node(move |node| (MAX_SCORE as f64 * share(node.slot)) as i64))
}
