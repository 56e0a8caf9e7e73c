use std::collections::BTreeMap;

use itertools::Itertools;

use super::Term;
use crate::index::{LabelGroup, NodeSet, Slot, difference};
use crate::model::{LabelSelector, PodInfo, PodTerm, RequirementRef, TermKind, Text};
use crate::rules::domain_counts::DomainCounts;
use crate::rules::{Cause, Cycle, Detail, Filter, FilterState, Prepared, Rejection};

struct Neighbours<'a> {
    cycle: &'a Cycle<'a>,
    /// A resident counts here only if it matches all of these terms at once.
    required: Vec<(Term<'a>, DomainCounts<'a>)>,
    /// The pod may then start a group that has no member yet.
    matches_itself: bool,
    forbidden: Vec<(Term<'a>, DomainCounts<'a>)>,
    /// By topology key, the residents' terms that forbid the pod.
    repelling: BTreeMap<&'a Text, DomainCounts<'a>>,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let (nodes, affinity, meta) = (cycle.nodes(), &cycle.pod.spec.affinity, &cycle.pod.metadata);
    let mut repelling = BTreeMap::new();
    for (it, pod_nodes) in cycle.existing_pod_terms().iter().filter(|(it, _)| it.term_kind == TermKind::Forbids) {
        let key = &it.term.topology_key;
        repelling.entry(key).or_insert_with(|| DomainCounts::new(nodes.label_index(key))).add(pod_nodes.iter(), 1);
    }
    repelling.retain(|_, counts| !counts.is_empty());
    let resolve = |terms: &'a [PodTerm]| terms.iter().map(|term| Term::new(term, cycle)).collect_vec();
    let (required, forbidden) =
        (resolve(&affinity.pod_affinity.required), resolve(&affinity.pod_anti_affinity.required));
    if required.is_empty() && forbidden.is_empty() && repelling.is_empty() {
        return None;
    }
    let mut companions = required.first().map(|term| term.label_groups(cycle)).unwrap_or_default();
    companions
        .retain(|label_group| required.iter().all(|term| term.matches(&label_group.namespace, &label_group.labels)));
    let counted = |term: Term<'a>, label_groups: &[&LabelGroup]| {
        let counts = DomainCounts::of(
            nodes.label_index(term.key()),
            label_groups.iter().flat_map(|label_group| label_group.pod_nodes.iter()),
        );
        (term, counts)
    };
    Some(Box::new(Neighbours {
        cycle,
        matches_itself: required.iter().all(|term| term.matches(&meta.namespace, &meta.labels)),
        required: required.into_iter().map(|term| counted(term, &companions)).collect(),
        forbidden: forbidden
            .into_iter()
            .map(|term| (term.label_groups(cycle), term))
            .map(|(it, term)| counted(term, &it))
            .collect(),
        repelling,
    }))
}

impl Neighbours<'_> {
    fn is_companion(&self, pod: &PodInfo) -> bool {
        self.required.iter().all(|(term, _)| term.matches(&pod.key.namespace, &pod.labels))
    }

    /// The topology keys over which `pod` forbids the incoming one.
    fn repelled_by<'p>(&'p self, pod: &'p PodInfo) -> impl Iterator<Item = &'p Text> {
        let (meta, catalog) = (&self.cycle.pod.metadata, &self.cycle.cluster.catalog);
        let forbidding = pod.shared.terms.iter().filter(|it| it.term_kind == TermKind::Forbids);
        let matching = forbidding
            .filter(|it| it.matches(&meta.namespace, catalog.namespace_labels(&meta.namespace), &meta.labels));
        matching.map(|it| &it.term.topology_key)
    }

    /// Names a pod in the node's domain for which `repels` holds: the node's own if it has one.
    fn culprit(&self, node: Slot, term: Option<usize>, key: &Text, repels: impl Fn(&PodInfo) -> bool) -> Detail {
        let (nodes, topology) = (self.cycle.nodes(), self.cycle.nodes().label_index(key));
        let domain =
            topology.domain(node).map_or_else(|| nodes.none(), |domain| topology.members(domain).within(nodes.all()));
        let pod = [node]
            .into_iter()
            .chain(nodes.in_order(&domain))
            .find_map(|it| self.cycle.cluster.pods_by_node.first_on(it, &repels));
        let (pod, domain) = (pod.map(|pod| self.cycle.redact(&pod.key)), topology.value_on(node).cloned());
        Detail::Repelled { term, pod: pod.unwrap_or_default(), key: key.clone(), domain: domain.unwrap_or_default() }
    }

    fn no_companion(&self, node: Slot, index: usize) -> Detail {
        let (term, counts) = &self.required[index];
        let tests = self
            .required
            .iter()
            .flat_map(|(it, _)| it.term.label_selector.iter().flat_map(LabelSelector::requirements));
        let match_expressions = tests.map(RequirementRef::to_requirement).unique().collect();
        let selector = LabelSelector { match_expressions, ..LabelSelector::default() };
        Detail::NoCompanion {
            term: index,
            selector,
            key: term.key().clone(),
            domain: counts.topology.value_on(node).cloned(),
        }
    }
}

impl Filter for Neighbours<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let is_founder = self.matches_itself && self.required.iter().all(|(_, counts)| counts.is_empty());
        let lonely = self.required.iter().enumerate().map(|(index, (_, counts))| {
            let passing = if is_founder { counts.topology.nodes.within(among) } else { counts.nodes_above(0, among) };
            Rejection::new(Cause::PodAffinity, difference(among, &passing), move |node| self.no_companion(node, index))
        });
        let avoided = self.forbidden.iter().enumerate().map(|(index, (term, counts))| {
            Rejection::new(Cause::PodAntiAffinity, counts.nodes_above(0, among), move |node| {
                self.culprit(node, Some(index), term.key(), |pod| term.matches(&pod.key.namespace, &pod.labels))
            })
        });
        let repelled = self.repelling.iter().map(|(&key, counts)| {
            Rejection::new(Cause::ExistingPodAntiAffinity, counts.nodes_above(0, among), move |node| {
                self.culprit(node, None, key, |pod| self.repelled_by(pod).contains(key))
            })
        });
        lonely.chain(avoided).chain(repelled).collect()
    }

    fn state_on(&self, node: Slot) -> Option<Box<dyn FilterState + '_>> {
        let around = |counts: &DomainCounts<'_>| counts.around(node).unwrap_or(0);
        Some(Box::new(AffinityState {
            rule: self,
            node,
            companions_shift: 0,
            avoided: self.forbidden.iter().map(|(_, counts)| around(counts)).sum(),
            repelling: self.repelling.values().map(around).sum(),
        }))
    }
}

struct AffinityState<'a> {
    rule: &'a Neighbours<'a>,
    node: Slot,
    companions_shift: i64,
    avoided: i64,
    repelling: i64,
}

impl FilterState for AffinityState<'_> {
    fn shift(&mut self, pod: &PodInfo, sign: i64) {
        let rule = self.rule;
        let has_key = |key: &&Text| rule.cycle.nodes().get(self.node).label(key).is_some();
        let avoiding = rule.forbidden.iter().filter(|(term, _)| term.matches(&pod.key.namespace, &pod.labels));
        self.avoided += sign * avoiding.map(|(term, _)| term.key()).filter(has_key).count() as i64;
        self.repelling += sign * rule.repelled_by(pod).filter(has_key).count() as i64;
        self.companions_shift += sign * i64::from(rule.is_companion(pod));
    }

    fn causes(&self, causes: &mut Vec<Cause>) {
        let counts = || self.rule.required.iter().map(|(_, counts)| counts);
        let here = |counts: &DomainCounts<'_>| counts.around(self.node).map(|count| count + self.companions_shift);
        let is_empty = |counts: &DomainCounts<'_>| {
            here(counts) == Some(0)
                && counts.iter().all(|(domain, _)| Some(domain) == counts.topology.domain(self.node))
        };
        let has_company = counts().all(|it| here(it) > Some(0)) || self.rule.matches_itself && counts().all(is_empty);
        let failures = [
            (!has_company, Cause::PodAffinity),
            (self.avoided > 0, Cause::PodAntiAffinity),
            (self.repelling > 0, Cause::ExistingPodAntiAffinity),
        ];
        causes.extend(failures.into_iter().find_map(|(fails, cause)| fails.then_some(cause)));
    }
}
