//! Counts the existing pods that the incoming pod's required terms match, in each topology domain.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::IncomingTerm;
use crate::index::LabelGroup;
use crate::model::{PodInfo, PodTerm};
use crate::rules::Cycle;
use crate::rules::domain_counts::DomainCounts;

/// The pod's required affinity terms, or its required anti-affinity terms. Equal terms are counted once.
pub struct RequiredTerms<'a> {
    pub distinct: Vec<CountedTerm<'a>>,
    /// For each term in the pod's list, its index in `distinct`.
    pub as_written: SmallVec<[usize; 4]>,
    /// What testing one pod against all the terms costs, in a budget's steps.
    pub steps_per_pod: usize,
}

/// A required term, with the number of matching pods in each domain of its topology key.
pub struct CountedTerm<'a> {
    pub(super) term: IncomingTerm<'a>,
    pub counts: DomainCounts<'a>,
}

impl<'a> RequiredTerms<'a> {
    /// An existing pod is counted only if it matches all the affinity terms at once.
    pub fn of_affinity(cycle: &Cycle<'a>) -> Self {
        let mut terms = Self::uncounted(&cycle.pod.spec.affinity.pod_affinity.required, cycle);
        let Some(first) = terms.distinct.first() else { return terms };

        let mut matching_all = first.term.matching_groups(cycle);
        matching_all.retain(|group| {
            cycle.budget.spend(terms.steps_per_pod).is_ok()
                && terms.distinct.iter().all(|counted| counted.term.matches(&group.namespace, &group.labels))
        });

        let pod_count = matching_all.iter().map(|group| group.pod_nodes.len()).sum();
        let mut bytes = 0;
        for counted in terms.distinct.iter_mut().filter(|counted| counted.term.has_domains(cycle)) {
            if cycle.budget.spend(pod_count).is_err() || cycle.budget.check_bytes(bytes).is_err() {
                break;
            }
            counted.count(&matching_all);
            bytes += counted.counts.bytes();
        }
        terms
    }

    pub fn of_anti_affinity(cycle: &Cycle<'a>) -> Self {
        let mut terms = Self::uncounted(&cycle.pod.spec.affinity.pod_anti_affinity.required, cycle);
        let mut bytes = 0;
        for counted in terms.distinct.iter_mut().filter(|counted| counted.term.has_domains(cycle)) {
            if cycle.budget.check_bytes(bytes).is_err() {
                break;
            }
            counted.count(&counted.term.matching_groups(cycle));
            bytes += counted.counts.bytes();
        }
        terms
    }

    fn uncounted(written: &'a [PodTerm], cycle: &Cycle<'a>) -> Self {
        let mut terms = Self { distinct: Vec::new(), as_written: SmallVec::new(), steps_per_pod: 0 };
        let mut indexes = HashMap::default();
        for spec in written {
            let next_index = terms.distinct.len();
            // Most pods have a single term, which needs no map.
            let index = if written.len() == 1 { next_index } else { *indexes.entry(spec).or_insert(next_index) };
            if index == next_index {
                let term = IncomingTerm::new(spec, cycle);
                let counts = DomainCounts::new(cycle.nodes().label_index(term.topology_key()));
                terms.steps_per_pod += term.steps_per_match();
                terms.distinct.push(CountedTerm { term, counts });
            }
            terms.as_written.push(index);
        }
        terms
    }
}

impl CountedTerm<'_> {
    pub fn matches(&self, pod: &PodInfo) -> bool {
        self.term.matches(&pod.key.namespace, &pod.labels)
    }

    fn count(&mut self, groups: &[&LabelGroup]) {
        self.counts.add(groups.iter().flat_map(|group| group.pod_nodes.iter()), 1);
    }
}
