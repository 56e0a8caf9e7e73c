//! Finds the bound pods that match a label selector, through an inverted index.
//!
//! The index lists groups of pods that no selector can tell apart, and not single pods. So a selector is tested once
//! for a thousand replicas, and one more replica adds nothing to the index.

use std::ops::RangeInclusive;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use itertools::Itertools;

use super::node_sets::PodNodes;
use super::{Direction, Slot, short_hash};
use crate::budget::Budget;
use crate::model::{LabelSelector, Labels, Operator, PodInfo, RequirementRef, Text};

/// The bound pods that have the same namespace and labels, and are either all terminating or all not.
#[derive(Clone)]
pub struct LabelGroup {
    pub namespace: Text,
    pub labels: Arc<Labels>,
    pub is_terminating: bool,
    pub pod_nodes: PodNodes,
}

/// The namespaces in which to look for pods.
#[derive(Clone, Copy)]
pub enum Namespaces<'a> {
    Any,
    Only(&'a [Text]),
}

type GroupId = u32;

/// An entry of the inverted index: three hashes, and then a group's id. A group has these postings:
///
/// - `[key, value, namespace, id]` for each of its labels;
/// - `[EVERY_GROUP, namespace, identity, id]`, where `identity` covers its labels and whether it is terminating.
///
/// Postings are sorted, so those that start with the same hashes are a range.
type Posting = [u32; 4];

/// Takes the place of a label key in the one posting that every group has.
const EVERY_GROUP: u32 = 0;

/// How many postings of each list a search reads at first, and the factor by which it then reads more.
const FIRST_READ_LIMIT: usize = 32;
const READ_LIMIT_GROWTH: usize = 8;

/// With more namespaces than this, a label's postings are read for all namespaces. A range for each namespace and each
/// value would grow with the product of the two.
const MAX_NAMESPACES_PER_VALUE: usize = 8;

/// What finding one range of postings, or one group by its id, costs in a budget's steps.
const STEPS_PER_LOOKUP: usize = 10;

/// All the label groups in a cluster.
#[derive(Clone, Default)]
pub struct LabelGroups {
    by_id: OrdMap<GroupId, Arc<LabelGroup>>,
    postings: OrdSet<Posting>,
    last_id: GroupId,
}

fn group_id(&[.., id]: &Posting) -> GroupId {
    id
}

/// The range of the postings that start with `prefix`.
fn starting_with(prefix: &[u32]) -> RangeInclusive<Posting> {
    let padded_with = |fill| std::array::from_fn(|index| prefix.get(index).copied().unwrap_or(fill));
    padded_with(0)..=padded_with(u32::MAX)
}

impl Namespaces<'_> {
    fn contains(self, namespace: &Text) -> bool {
        match self {
            Self::Any => true,
            Self::Only(names) => names.contains(namespace),
        }
    }

    /// How many names are listed. `Any` counts as one.
    fn count(self) -> usize {
        match self {
            Self::Any => 1,
            Self::Only(names) => names.len(),
        }
    }

    /// The ranges of the postings that start with `prefix` and go on with one of these namespaces.
    fn ranges_after(self, prefix: &[u32]) -> Vec<RangeInclusive<Posting>> {
        match self {
            Self::Any => vec![starting_with(prefix)],
            Self::Only(names) => {
                names.iter().map(|name| starting_with(&[prefix, &[short_hash(name)]].concat())).collect()
            }
        }
    }
}

impl LabelGroup {
    fn is_group_of(&self, pod: &PodInfo) -> bool {
        self.namespace == pod.key.namespace && self.labels == pod.labels && self.is_terminating == pod.is_terminating
    }
}

/// The start of the `EVERY_GROUP` posting of the pod's group.
fn identity_prefix(pod: &PodInfo) -> [u32; 3] {
    [EVERY_GROUP, short_hash(&pod.key.namespace), short_hash((&pod.labels, pod.is_terminating))]
}

/// All the postings of the pod's group.
fn postings_of(pod: &PodInfo, id: GroupId) -> impl Iterator<Item = Posting> {
    let [_, namespace, identity] = identity_prefix(pod);
    let of_labels = pod.labels.iter().map(move |(key, value)| [short_hash(key), short_hash(value), namespace, id]);
    of_labels.chain([[EVERY_GROUP, namespace, identity, id]])
}

impl LabelGroups {
    /// The groups in `namespaces` whose labels meet every requirement.
    pub fn matching<'a, 'r>(
        &'a self,
        namespaces: Namespaces<'r>,
        requirements: impl Iterator<Item = RequirementRef<'r>> + Clone,
    ) -> impl Iterator<Item = &'a LabelGroup> {
        let ids = self.fewest_candidates(namespaces, requirements.clone(), &Budget::default());
        ids.into_iter().map(|id| &*self.by_id[&id]).filter(move |group| {
            namespaces.contains(&group.namespace)
                && requirements.clone().all(|requirement| requirement.matches(&group.labels))
        })
    }

    /// As [`Self::matching`], for a caller's selector. It also pays for one pass over the pods of the groups that it
    /// returns. The list is cut short if the budget runs out.
    pub fn selected_by(
        &self,
        selector: &LabelSelector,
        namespaces: Namespaces<'_>,
        budget: &Budget,
    ) -> Vec<&LabelGroup> {
        let steps_per_group = STEPS_PER_LOOKUP + namespaces.count() + selector.size();
        let mut selected = Vec::new();
        for id in self.fewest_candidates(namespaces, selector.requirements(), budget) {
            let group = &*self.by_id[&id];
            if budget.spend(steps_per_group + group.pod_nodes.len()).is_err() {
                break;
            }
            if namespaces.contains(&group.namespace) && selector.matches(&group.labels) {
                selected.push(group);
            }
        }
        selected
    }

    /// Returns a short list of groups that includes every match, in order and each once.
    ///
    /// Each `In` or `Exists` requirement gives such a list, and so do the namespaces alone. Their lengths are not
    /// known, so all are read up to a limit, and the limit grows until one of the lists ends.
    fn fewest_candidates<'r>(
        &self,
        namespaces: Namespaces<'_>,
        requirements: impl Iterator<Item = RequirementRef<'r>>,
        budget: &Budget,
    ) -> Vec<GroupId> {
        let for_each_value = if namespaces.count() > MAX_NAMESPACES_PER_VALUE { Namespaces::Any } else { namespaces };
        let mut lists: Vec<Vec<RangeInclusive<Posting>>> = Vec::new();
        for RequirementRef { key, operator, values } in requirements {
            match operator {
                Operator::In => {
                    let with_value = |value| for_each_value.ranges_after(&[short_hash(key), short_hash(value)]);
                    lists.push(values.iter().flat_map(with_value).collect());
                }
                Operator::Exists => lists.push(vec![starting_with(&[short_hash(key)])]),
                _ => {}
            }
        }
        lists.push(namespaces.ranges_after(&[EVERY_GROUP]));

        // A value or a namespace that is listed many times would have its postings read as often.
        for ranges in &mut lists {
            ranges.sort_unstable_by_key(|range| *range.start());
            ranges.dedup();
        }

        let mut limit = FIRST_READ_LIMIT;
        loop {
            for ranges in &lists {
                if budget.spend(ranges.len() * STEPS_PER_LOOKUP + limit).is_err() {
                    return Vec::new();
                }
                let postings = ranges.iter().flat_map(|range| self.postings.range(range.clone()));
                let mut ids = postings.map(group_id).take(limit).collect_vec();
                if ids.len() < limit {
                    ids.sort_unstable();
                    ids.dedup();
                    return ids;
                }
            }
            limit *= READ_LIMIT_GROWTH;
        }
    }

    /// Adds a pod on the node to its group, or removes it. A group exists only while it has pods.
    pub(super) fn change(&mut self, slot: Slot, pod: &PodInfo, direction: Direction) {
        let id = self.find_group(pod).unwrap_or_else(|| self.add_group(pod));
        let pod_nodes = &mut Arc::make_mut(&mut self.by_id[&id]).pod_nodes;
        pod_nodes.change(slot, direction);

        if pod_nodes.is_empty() {
            self.by_id.remove(&id);
            for posting in postings_of(pod, id) {
                self.postings.remove(&posting);
            }
        }
    }

    fn find_group(&self, pod: &PodInfo) -> Option<GroupId> {
        let candidates = self.postings.range(starting_with(&identity_prefix(pod)));
        candidates.map(group_id).find(|id| self.by_id[id].is_group_of(pod))
    }

    /// Adds an empty group for pods like this one.
    fn add_group(&mut self, pod: &PodInfo) -> GroupId {
        let group = LabelGroup {
            namespace: pod.key.namespace.clone(),
            labels: pod.labels.clone(),
            is_terminating: pod.is_terminating,
            pod_nodes: PodNodes::default(),
        };
        let id = self.unused_id();
        self.by_id.insert(id, Arc::new(group));
        self.postings.extend(postings_of(pod, id));
        id
    }

    fn unused_id(&mut self) -> GroupId {
        loop {
            self.last_id = self.last_id.wrapping_add(1);
            if !self.by_id.contains_key(&self.last_id) {
                return self.last_id;
            }
        }
    }
}
