//! InterPodAffinity's score. Each existing pod adds a weight to its domain for each preferred term that links it with
//! the incoming pod, in either direction. A node's raw score is the sum over its domains.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::IncomingTerm;
use crate::index::{NodeSet, PodNodes};
use crate::model::{PodTerm, TermKind, Text};
use crate::rules::domain_counts::DomainCounts;
use crate::rules::scores::MAX_SCORE;
use crate::rules::{Cycle, Scores};

pub fn score<'a>(cycle: &'a Cycle<'a>, feasible: &NodeSet) -> Option<Scores<'a>> {
    // Equal terms are evaluated once, with the sum of their weights.
    let mut preferred = BTreeMap::new();
    for (term_kind, term) in cycle.pod.spec.affinity.pod_terms() {
        if let TermKind::Prefers(weight) = term_kind {
            *preferred.entry(term).or_default() += i64::from(weight);
        }
    }
    if preferred.is_empty() && cycle.profile.ignore_preferred_terms_of_existing_pods {
        return None;
    }

    let weights = weights_by_domain(cycle, &preferred);
    if weights.is_empty() {
        return None;
    }
    cycle.budget.spend(weights.len() * feasible.count_ones(..)).ok()?;

    let raw_score = move |node| weights.iter().filter_map(|of_key| of_key.in_domain_of(node)).sum::<i64>();
    let (lowest, highest) = feasible.ones().map(&raw_score).minmax().into_option()?;
    let range = (highest - lowest).max(1) as f64;
    Some(Scores::per_node(move |node| {
        // Dividing first, as the scheduler does, makes 29 out of 100 score 28.
        let share = (raw_score(node.slot) - lowest) as f64 / range;
        (MAX_SCORE as f64 * share) as i64
    }))
}

/// Sums the weights in each domain, with one entry for each topology key to which anything was added.
/// `preferred` has the incoming pod's preferred terms with their weights, which are negative for anti-affinity.
fn weights_by_domain<'a>(cycle: &'a Cycle<'a>, preferred: &BTreeMap<&'a PodTerm, i64>) -> Vec<DomainCounts<'a>> {
    let mut by_key = BTreeMap::new();
    let mut add = |key: &'a Text, pod_nodes: &PodNodes, weight: i64| {
        let weights = by_key.entry(key).or_insert_with(|| DomainCounts::new(cycle.nodes().label_index(key)));
        weights.add(pod_nodes.iter(), weight);
    };

    for (spec, weight) in preferred {
        let term = IncomingTerm::new(spec, cycle);
        if !term.has_domains(cycle) {
            continue;
        }
        for group in term.matching_groups(cycle) {
            add(term.topology_key(), &group.pod_nodes, *weight);
        }
    }

    let hard_weight = cycle.profile.hard_pod_affinity_weight;
    for (existing, pod_nodes) in cycle.existing_pod_terms() {
        if cycle.budget.spend(pod_nodes.len()).is_err() {
            break;
        }
        let key = &existing.term.topology_key;
        match existing.term_kind {
            TermKind::Prefers(weight) => add(key, pod_nodes, weight.into()),
            TermKind::Requires if hard_weight > 0 => add(key, pod_nodes, hard_weight.into()),
            _ => {}
        }
    }

    by_key.into_values().filter(|weights| !weights.is_empty()).collect()
}
