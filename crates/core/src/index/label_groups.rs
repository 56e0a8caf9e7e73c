//! The inverted index of pods. Its unit is the cohort, the pods that no selector can tell apart, so a selector is
//! tested once for a thousand replicas, and one more replica adds no posting.

use std::ops::RangeInclusive;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use itertools::Itertools;

use super::node_sets::PodNodes;
use super::{Slot, short_hash};
use crate::model::{Labels, Operator, PodInfo, RequirementRef, Text};

#[derive(Clone)]
pub struct LabelGroup {
    pub namespace: Text,
    pub labels: Arc<Labels>,
    pub is_terminating: bool,
    pub pod_nodes: PodNodes,
}

#[derive(Clone, Copy)]
pub enum Namespaces<'a> {
    Any,
    Only(&'a [Text]),
}

/// Hashes of a label's key, its value and the namespace, then the cohort's id. Each prefix is a useful range.
/// Under the key `WHOLE` are the namespace and the hash of the cohort as a whole.
type Posting = [u32; 4];
const WHOLE: u32 = 0;

#[derive(Clone, Default)]
pub struct LabelGroups {
    by_id: OrdMap<u32, Arc<LabelGroup>>,
    postings: OrdSet<Posting>,
    last_id: u32,
}

fn starting_with(prefix: &[u32]) -> RangeInclusive<Posting> {
    let padded = |fill| std::array::from_fn(|at| prefix.get(at).copied().unwrap_or(fill));
    padded(0)..=padded(u32::MAX)
}

impl LabelGroups {
    /// The cohorts in `namespaces` that pass every test.
    pub fn matching<'a, 't>(
        &'a self,
        namespaces: Namespaces<'t>,
        tests: impl Iterator<Item = RequirementRef<'t>> + Clone,
    ) -> impl Iterator<Item = &'a LabelGroup> {
        let mut ids = self.fewest_candidates(namespaces, tests.clone());
        ids.sort_unstable();
        ids.dedup();
        ids.into_iter().map(|id| &*self.by_id[&id]).filter(move |label_group| {
            let is_in_scope = match namespaces {
                Namespaces::Any => true,
                Namespaces::Only(names) => names.contains(&label_group.namespace),
            };
            is_in_scope && tests.clone().all(|test| test.matches(&label_group.labels))
        })
    }

    /// Reads the postings of every test that can narrow the search, with a growing cap, until one list ends.
    fn fewest_candidates<'t>(
        &self,
        namespaces: Namespaces<'_>,
        tests: impl Iterator<Item = RequirementRef<'t>>,
    ) -> Vec<u32> {
        let scoped = |prefix: &[u32]| match namespaces {
            Namespaces::Any => vec![starting_with(prefix)],
            Namespaces::Only(names) => {
                names.iter().map(|it| starting_with(&[prefix, &[short_hash(it)]].concat())).collect()
            }
        };
        let narrowing = tests.filter_map(|RequirementRef { key, operator, values }| match operator {
            Operator::In => {
                Some(values.iter().flat_map(|value| scoped(&[short_hash(key), short_hash(value)])).collect())
            }
            Operator::Exists => Some(vec![starting_with(&[short_hash(key)])]),
            _ => None,
        });
        let choices = narrowing.chain([scoped(&[WHOLE])]).collect_vec();
        let mut cap = 32;
        loop {
            for ranges in &choices {
                let postings = ranges.iter().flat_map(|range| self.postings.range(range.clone()));
                let ids = postings.map(|posting| posting[3]).take(cap).collect_vec();
                if ids.len() < cap {
                    return ids;
                }
            }
            cap *= 8;
        }
    }

    pub(super) fn change(&mut self, slot: Slot, pod: &PodInfo, arrives: bool) {
        let PodInfo { key, labels, is_terminating, .. } = pod;
        let (namespace, whole) = (short_hash(&key.namespace), short_hash((labels, is_terminating)));
        let postings = |id| {
            let of_labels = labels.iter().map(move |(key, value)| [short_hash(key), short_hash(value), namespace, id]);
            of_labels.chain([[WHOLE, namespace, whole, id]])
        };
        let is_its = |it: &LabelGroup| {
            (&it.namespace, &it.labels, it.is_terminating) == (&key.namespace, labels, *is_terminating)
        };
        let candidates = self.postings.range(starting_with(&[WHOLE, namespace, whole]));
        let found = candidates.map(|posting| posting[3]).find(|id| is_its(&self.by_id[id]));
        let id = found.unwrap_or_else(|| {
            let id = self.unused_id();
            let (namespace, labels) = (key.namespace.clone(), labels.clone());
            self.by_id.insert(
                id,
                Arc::new(LabelGroup {
                    namespace,
                    labels,
                    is_terminating: *is_terminating,
                    pod_nodes: PodNodes::default(),
                }),
            );
            self.postings.extend(postings(id));
            id
        });
        let pod_nodes = &mut Arc::make_mut(&mut self.by_id[&id]).pod_nodes;
        pod_nodes.change(slot, arrives);
        if pod_nodes.is_empty() {
            self.by_id.remove(&id);
            for posting in postings(id) {
                self.postings.remove(&posting);
            }
        }
    }

    fn unused_id(&mut self) -> u32 {
        loop {
            self.last_id = self.last_id.wrapping_add(1);
            if !self.by_id.contains_key(&self.last_id) {
                return self.last_id;
            }
        }
    }
}
