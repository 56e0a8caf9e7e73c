use std::collections::BTreeMap;

use itertools::Itertools;

use super::Term;
use crate::index::{NodeSet, Seats};
use crate::model::{Stance, Text};
use crate::rules::domain_counts::DomainCounts;
use crate::rules::scores::MAX_SCORE;
use crate::rules::{Cycle, Scores};

pub fn score<'a>(cycle: &'a Cycle<'a>, feasible: &NodeSet) -> Option<Scores<'a>> {
    let own = cycle.pod.spec.affinity.pod_terms().filter_map(|(stance, term)| match stance {
        Stance::Prefers(weight) => Some((weight, Term::new(term, cycle))),
        _ => None,
    });
    let own = own.collect_vec();
    if own.is_empty() && cycle.profile.ignore_preferred_terms_of_existing_pods {
        return None;
    }
    let mut by_key = BTreeMap::new();
    let mut add = |key: &'a Text, seats: &Seats, weight: i32| {
        by_key
            .entry(key)
            .or_insert_with(|| DomainCounts::new(cycle.nodes().topology(key)))
            .add(seats.iter(), weight.into());
    };
    for (weight, term) in own {
        term.cohorts(cycle).into_iter().for_each(|cohort| add(term.key(), &cohort.seats, weight));
    }
    let hard_weight = cycle.profile.hard_pod_affinity_weight;
    for (it, seats) in cycle.residents_terms() {
        match it.stance {
            Stance::Prefers(weight) => add(&it.term.topology_key, seats, weight),
            Stance::Requires if hard_weight > 0 => add(&it.term.topology_key, seats, hard_weight),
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
