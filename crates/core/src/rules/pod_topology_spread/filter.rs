use itertools::Itertools;

use super::{Constraint, constraints, with_every_key};
use crate::index::{Domain, NodeSet, Slot};
use crate::model::{PodInfo, Text, WhenUnsatisfiable};
use crate::rules::domain_counts::DomainCounts;
use crate::rules::{Cause, Cycle, Detail, Filter, FilterState, Prepared, Rejection};

/// How many of the fullest and of the emptiest domains an explanation lists.
const LISTED_EACH_END: usize = 4;

struct Spread<'a> {
    namespace: &'a Text,
    limits: Vec<Limit<'a>>,
}

struct Limit<'a> {
    constraint: Constraint<'a>,
    counted: NodeSet,
    counts: DomainCounts<'a>,
    /// The two emptiest domains, so that the minimum is known however one domain changes. `None` is one with no pods.
    emptiest: Vec<(i64, Option<Domain>)>,
    has_too_few_domains: bool,
    /// How far above the minimum a domain may be before the pod joins it.
    slack: i64,
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    let constraints = constraints(cycle, WhenUnsatisfiable::DoNotSchedule);
    if constraints.is_empty() {
        return None;
    }
    let labelled = with_every_key(&constraints, cycle.nodes().all());
    let limits = constraints.into_iter().map(|constraint| Limit::new(constraint, cycle, &labelled)).collect();
    Some(Box::new(Spread { namespace: cycle.namespace(), limits }))
}

impl<'a> Limit<'a> {
    fn new(constraint: Constraint<'a>, cycle: &Cycle<'a>, labelled: &NodeSet) -> Self {
        let counted = constraint.counted_nodes(cycle, labelled);
        let counts =
            DomainCounts::of(constraint.topology, constraint.pod_nodes(cycle).filter(|&node| counted.contains(node)));
        let domains = constraint.topology.count_domains(&counted);
        let unused = std::iter::repeat_n((0, None), (domains - counts.iter().count()).min(2));
        Self {
            emptiest: counts.iter().map(|(domain, count)| (count, Some(domain))).chain(unused).k_smallest(2).collect(),
            has_too_few_domains: (domains as i64) < constraint.rule.min_domains.unwrap_or(1).into(),
            slack: (i64::from(constraint.rule.max_skew) - i64::from(constraint.selects(&cycle.pod.metadata.labels)))
                .max(0),
            constraint,
            counted,
            counts,
        }
    }

    fn minimum(&self) -> i64 {
        self.emptiest.first().filter(|_| !self.has_too_few_domains).map_or(0, |&(count, _)| count)
    }

    /// The minimum once `domain`, which is counted, has `count` pods.
    fn minimum_with(&self, domain: Domain, count: i64) -> i64 {
        let as_listed = (self.counts.get(domain) > 0).then_some(domain);
        let own = self.emptiest.iter().position(|&(_, listed)| listed == as_listed);
        let others = self.emptiest.iter().enumerate().filter(|&(at, _)| Some(at) != own).map(|(_, &(count, _))| count);
        if self.has_too_few_domains { 0 } else { others.fold(count, i64::min) }
    }

    fn skew(&self, node: Slot) -> Detail {
        let (Constraint { index, rule, topology }, counts) = (&self.constraint, &self.counts);
        let domains = topology.values().filter(|&(_, domain)| topology.members(domain).intersects(&self.counted));
        let mut listed =
            domains.map(|(value, domain)| (value, counts.get(domain))).sorted_by_key(|(_, count)| -count).collect_vec();
        if listed.len() > 2 * LISTED_EACH_END {
            listed.drain(LISTED_EACH_END..listed.len() - LISTED_EACH_END);
        }
        Detail::Skew {
            constraint: *index,
            key: rule.topology_key.clone(),
            domain: topology.value_on(node).cloned().unwrap_or_default(),
            count: counts.around(node).unwrap_or(0),
            minimum: self.minimum(),
            max_skew: rule.max_skew,
            counts: listed.into_iter().map(|(value, count)| (value.clone(), count)).collect(),
        }
    }
}

impl Filter for Spread<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let rejections = self.limits.iter().flat_map(|limit| {
            let (Constraint { index, rule, topology }, mut unlabelled) = (&limit.constraint, among.clone());
            topology.nodes.remove_from(&mut unlabelled);
            let no_key = |_| Detail::NoTopologyKey { constraint: *index, key: rule.topology_key.clone() };
            let crowded = limit.counts.nodes_above(limit.minimum() + limit.slack, among);
            [
                Rejection::new(Cause::NoTopologyKey, unlabelled, no_key),
                Rejection::new(Cause::Skew, crowded, |node| limit.skew(node)),
            ]
        });
        rejections.collect()
    }

    fn state_on(&self, node: Slot) -> Option<Box<dyn FilterState + '_>> {
        Some(Box::new(SpreadState { spread: self, node, shifts: vec![0; self.limits.len()] }))
    }
}

struct SpreadState<'a> {
    spread: &'a Spread<'a>,
    node: Slot,
    shifts: Vec<i64>,
}

impl FilterState for SpreadState<'_> {
    /// Unlike the count that it adjusts, this makes no exception for terminating pods or an empty selector.
    fn shift(&mut self, pod: &PodInfo, sign: i64) {
        for (limit, shift) in self.spread.limits.iter().zip(&mut self.shifts) {
            if pod.key.namespace == *self.spread.namespace
                && limit.counted.contains(self.node)
                && limit.constraint.selects(&pod.labels)
            {
                *shift += sign;
            }
        }
    }

    fn causes(&self, causes: &mut Vec<Cause>) {
        causes.extend(self.spread.limits.iter().zip(&self.shifts).find_map(|(limit, &shift)| {
            let Some(domain) = limit.constraint.topology.domain(self.node) else { return Some(Cause::NoTopologyKey) };
            let count = limit.counts.get(domain) + shift;
            let minimum = if shift == 0 { limit.minimum() } else { limit.minimum_with(domain, count) };
            (count - minimum > limit.slack).then_some(Cause::Skew)
        }));
    }
}
