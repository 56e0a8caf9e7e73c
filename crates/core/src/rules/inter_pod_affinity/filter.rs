//! InterPodAffinity's filter. It makes three checks, in the scheduler's order: the pod's required affinity, the pod's
//! required anti-affinity, and the required anti-affinity of existing pods.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::required_terms::{CountedTerm, RequiredTerms};
use crate::index::{Direction, NodeSet, Slot, difference};
use crate::model::{ExistingPodTerm, LabelSelector, PodInfo, RequirementRef, TermKind, Text};
use crate::rules::domain_counts::DomainCounts;
use crate::rules::{Cause, Cycle, Detail, Filter, FilterState, Prepared, Rejection};

/// The memory that one key or value of a selector takes in an explanation.
const BYTES_PER_SELECTOR_ENTRY: usize = 32;
/// What going through one node's pods costs in a budget's steps, besides matching them.
const STEPS_PER_SEARCHED_NODE: usize = 50;

struct InterPodAffinity<'a> {
    cycle: &'a Cycle<'a>,
    /// The pod's required affinity terms. An existing pod is counted only if it matches all of them at once.
    affinity: RequiredTerms<'a>,
    /// Whether the pod matches all its own affinity terms. If so, it may be the first pod of its group.
    matches_itself: bool,
    /// The pod's required anti-affinity terms.
    anti_affinity: RequiredTerms<'a>,
    /// For each topology key, how many anti-affinity terms of existing pods match the pod in each domain.
    existing_anti_affinity: BTreeMap<&'a Text, DomainCounts<'a>>,
    /// The selectors of all the affinity terms as one. Only an explanation needs it.
    joined_selector: OnceCell<LabelSelector>,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let existing_anti_affinity = count_existing_anti_affinity(cycle);
    let affinity = RequiredTerms::of_affinity(cycle);
    let anti_affinity = RequiredTerms::of_anti_affinity(cycle);
    if affinity.distinct.is_empty() && anti_affinity.distinct.is_empty() && existing_anti_affinity.is_empty() {
        return None;
    }

    let meta = &cycle.pod.metadata;
    let matches_itself = affinity.distinct.iter().all(|counted| counted.term.matches(&meta.namespace, &meta.labels));
    Some(Box::new(InterPodAffinity {
        cycle,
        affinity,
        matches_itself,
        anti_affinity,
        existing_anti_affinity,
        joined_selector: OnceCell::new(),
    }))
}

fn count_existing_anti_affinity<'a>(cycle: &'a Cycle<'a>) -> BTreeMap<&'a Text, DomainCounts<'a>> {
    let mut by_key = BTreeMap::new();
    for (existing, pod_nodes) in cycle.existing_pod_terms() {
        if existing.term_kind == TermKind::Forbids && cycle.budget.spend(pod_nodes.len()).is_ok() {
            let key = &existing.term.topology_key;
            let counts = by_key.entry(key).or_insert_with(|| DomainCounts::new(cycle.nodes().label_index(key)));
            counts.add(pod_nodes.iter(), 1);
        }
    }
    by_key.retain(|_, counts| !counts.is_empty());
    by_key
}

/// What testing an existing pod's term against the incoming pod costs, in a budget's steps.
fn steps_per_match(ExistingPodTerm { term, .. }: &ExistingPodTerm) -> usize {
    let selectors = term.label_selector.iter().chain(&term.namespace_selector);
    1 + term.namespaces.len() + selectors.map(LabelSelector::size).sum::<usize>()
}

impl InterPodAffinity<'_> {
    /// The topology key of each required anti-affinity term of `existing` that matches the incoming pod.
    fn keys_forbidden_by<'p>(&'p self, existing: &'p PodInfo) -> impl Iterator<Item = &'p Text> {
        let meta = &self.cycle.pod.metadata;
        let catalog = &self.cycle.cluster.catalog;
        let anti_affinity = existing.shared.terms.iter().filter(|term| term.term_kind == TermKind::Forbids);
        anti_affinity
            .take_while(|term| self.cycle.budget.spend(steps_per_match(term)).is_ok())
            .filter(|term| term.matches(&meta.namespace, catalog.namespace_labels(&meta.namespace), &meta.labels))
            .map(|matching| &matching.term.topology_key)
    }

    /// Explains a failed anti-affinity by naming a pod in the node's domain that `conflicts`. A pod on the node itself
    /// is preferred. `term` is the position of the incoming pod's term, or `None` if the term is the existing pod's.
    fn explain_conflict(
        &self,
        node: Slot,
        term: Option<usize>,
        key: &Text,
        conflicts: impl Fn(&PodInfo) -> bool,
    ) -> Detail {
        let nodes = self.cycle.nodes();
        let topology = nodes.label_index(key);
        let same_domain = match topology.domain(node) {
            Some(domain) => topology.members(domain).within(nodes.all()),
            None => nodes.none(),
        };

        let search_order = std::iter::once(node).chain(nodes.in_order(&same_domain));
        let mut search_order = search_order.take_while(|_| self.cycle.budget.spend(STEPS_PER_SEARCHED_NODE).is_ok());
        let pod = search_order.find_map(|slot| self.cycle.cluster.pods_by_node.first_on(slot, &conflicts));
        Detail::PodAntiAffinity {
            term,
            pod: pod.map(|pod| pod.key.clone()).unwrap_or_default(),
            key: key.clone(),
            domain: topology.value_on(node).cloned().unwrap_or_default(),
        }
    }

    /// Explains why the node fails the affinity term at `position`. The selector shown joins those of all the terms,
    /// since one pod has to match them all.
    fn explain_unmet_affinity(&self, node: Slot, position: usize, counted: &CountedTerm<'_>) -> Detail {
        let joined = self.joined_selector.get_or_init(|| {
            let terms = self.affinity.distinct.iter();
            let selectors = terms.filter_map(|counted| counted.term.spec.label_selector.as_ref());
            let requirements = selectors.flat_map(LabelSelector::requirements);
            let match_expressions = requirements.map(RequirementRef::to_requirement).unique().collect();
            LabelSelector { match_expressions, ..LabelSelector::default() }
        });
        let selector = match self.cycle.budget.reserve_bytes(joined.size() * BYTES_PER_SELECTOR_ENTRY) {
            Ok(()) => joined.clone(),
            Err(_) => LabelSelector::default(),
        };
        Detail::UnmetPodAffinity {
            term: position,
            selector,
            key: counted.term.topology_key().clone(),
            domain: counted.counts.topology.value_on(node).cloned(),
        }
    }

    /// For each distinct affinity term, the members of `among` that fail it.
    fn failing_affinity(&self, among: &NodeSet) -> impl Iterator<Item = NodeSet> {
        // The first pod of a group with affinity to itself may go to any node that has the topology keys.
        let terms = &self.affinity.distinct;
        let is_first_pod = self.matches_itself && terms.iter().all(|counted| counted.counts.is_empty());
        terms.iter().map(move |CountedTerm { counts, .. }| {
            let passing = if is_first_pod { counts.topology.nodes.within(among) } else { self.occupied(counts, among) };
            difference(among, &passing)
        })
    }

    /// The members of `among` whose domain holds any counted pod.
    fn occupied(&self, counts: &DomainCounts<'_>, among: &NodeSet) -> NodeSet {
        match self.cycle.budget.spend(counts.steps_to_scan(among)) {
            Ok(()) => counts.nodes_above(0, among),
            Err(_) => self.cycle.nodes().none(),
        }
    }
}

impl Filter for InterPodAffinity<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let mut rejections = Vec::new();

        let failing = self.failing_affinity(among).collect_vec();
        for (position, &index) in self.affinity.as_written.iter().enumerate() {
            let explain = move |node| self.explain_unmet_affinity(node, position, &self.affinity.distinct[index]);
            rejections.push(Rejection::new(Cause::PodAffinity, failing[index].clone(), explain));
        }

        let terms = &self.anti_affinity.distinct;
        let failing = terms.iter().map(|counted| self.occupied(&counted.counts, among)).collect_vec();
        for (position, &index) in self.anti_affinity.as_written.iter().enumerate() {
            let counted = &terms[index];
            let explain = move |node| {
                let steps = counted.term.steps_per_match();
                let conflicts = |pod: &PodInfo| self.cycle.budget.spend(steps).is_ok() && counted.matches(pod);
                self.explain_conflict(node, Some(position), counted.term.topology_key(), conflicts)
            };
            rejections.push(Rejection::new(Cause::PodAntiAffinity, failing[index].clone(), explain));
        }

        for (&key, counts) in &self.existing_anti_affinity {
            let conflicts = move |pod: &PodInfo| self.keys_forbidden_by(pod).contains(key);
            let explain = move |node| self.explain_conflict(node, None, key, conflicts);
            rejections.push(Rejection::new(Cause::ExistingPodAntiAffinity, self.occupied(counts, among), explain));
        }
        rejections
    }

    fn retain(&self, nodes: &mut NodeSet) {
        for failing in self.failing_affinity(self.cycle.nodes().all()) {
            nodes.difference_with(&failing);
        }
        let of_own_terms = self.anti_affinity.distinct.iter().map(|counted| &counted.counts);
        for counts in of_own_terms.chain(self.existing_anti_affinity.values()) {
            nodes.difference_with(&self.occupied(counts, nodes));
        }
    }

    fn state_on(&self, node: Slot) -> Option<Box<dyn FilterState + '_>> {
        let in_domain = |counts: &DomainCounts<'_>| counts.in_domain_of(node).unwrap_or(0);
        Some(Box::new(AffinityState {
            rule: self,
            node,
            affinity_change: 0,
            anti_affinity_matches: self.anti_affinity.distinct.iter().map(|counted| in_domain(&counted.counts)).sum(),
            existing_anti_affinity_matches: self.existing_anti_affinity.values().map(in_domain).sum(),
        }))
    }
}

/// The counts of one node's domains, as pods are added to the node and removed from it.
struct AffinityState<'a> {
    rule: &'a InterPodAffinity<'a>,
    node: Slot,
    /// The net number of pods added that match all the affinity terms.
    affinity_change: i64,
    /// How many times the pod's distinct anti-affinity terms match a pod in the node's domains.
    anti_affinity_matches: i64,
    /// How many anti-affinity terms of pods in the node's domains match the pod.
    existing_anti_affinity_matches: i64,
}

impl AffinityState<'_> {
    fn satisfies_affinity(&self) -> bool {
        let terms = &self.rule.affinity.distinct;
        let has_matching_pod = |counted| self.matching_pods(counted).is_some_and(|count| count > 0);
        if terms.iter().all(has_matching_pod) {
            return true;
        }
        self.rule.matches_itself && terms.iter().all(|counted| self.would_be_first_pod(counted))
    }

    /// How many pods now match in the node's domain, or `None` if the node lacks the term's topology key.
    fn matching_pods(&self, counted: &CountedTerm<'_>) -> Option<i64> {
        Some(counted.counts.in_domain_of(self.node)? + self.affinity_change)
    }

    /// Whether the node has the term's topology key, and no pod now matches in its domain or in any other.
    fn would_be_first_pod(&self, counted: &CountedTerm<'_>) -> bool {
        let own_domain = counted.counts.topology.domain(self.node);
        self.matching_pods(counted) == Some(0) && counted.counts.iter().all(|(domain, _)| Some(domain) == own_domain)
    }
}

impl FilterState for AffinityState<'_> {
    fn shift(&mut self, pod: &PodInfo, direction: Direction) {
        let rule = self.rule;
        if rule.cycle.budget.spend(rule.affinity.steps_per_pod + rule.anti_affinity.steps_per_pod).is_err() {
            return;
        }
        let step = direction.signed(1);
        let node_has_key = |key: &Text| rule.cycle.nodes().get(self.node).label(key).is_some();

        if rule.affinity.distinct.iter().all(|counted| counted.matches(pod)) {
            self.affinity_change += step;
        }
        for counted in &rule.anti_affinity.distinct {
            if counted.matches(pod) && node_has_key(counted.term.topology_key()) {
                self.anti_affinity_matches += step;
            }
        }
        for key in rule.keys_forbidden_by(pod) {
            if node_has_key(key) {
                self.existing_anti_affinity_matches += step;
            }
        }
    }

    fn causes(&self, causes: &mut Vec<Cause>) {
        if !self.satisfies_affinity() {
            causes.push(Cause::PodAffinity);
        } else if self.anti_affinity_matches > 0 {
            causes.push(Cause::PodAntiAffinity);
        } else if self.existing_anti_affinity_matches > 0 {
            causes.push(Cause::ExistingPodAntiAffinity);
        }
    }
}
