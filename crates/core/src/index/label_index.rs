use std::num::NonZeroU32;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::column::Column;
use super::{NodeSet, Slot, StoredNodeSet};
use crate::model::{Operator, RequirementRef, Text};

/// Numbers the values of one label key, from 1. Like a slot it is reused, and must not affect an answer.
pub type Domain = usize;

/// One label key: which nodes have each value, and which value each node has.
#[derive(Clone, Default)]
pub struct LabelIndex {
    pub nodes: StoredNodeSet,
    domain_by_slot: Column<Option<NonZeroU32>>,
    domain_by_value: OrdMap<Text, Domain>,
    domains: Column<Option<Arc<(Text, StoredNodeSet)>>>,
    vacant: OrdSet<Domain>,
}

impl LabelIndex {
    pub fn domain(&self, slot: Slot) -> Option<Domain> {
        self.domain_by_slot.at(slot).map(|domain| domain.get() as Domain)
    }

    pub fn domain_named(&self, value: &str) -> Option<Domain> {
        self.domain_by_value.get(value).copied()
    }

    /// Above every domain's number.
    pub fn domain_bound(&self) -> usize {
        self.domain_by_value.len() + self.vacant.len() + 1
    }

    fn entry(&self, domain: Domain) -> &(Text, StoredNodeSet) {
        self.domains.get(domain).expect("a domain's number comes from this topology")
    }

    pub fn members(&self, domain: Domain) -> &StoredNodeSet {
        &self.entry(domain).1
    }

    pub fn value_on(&self, slot: Slot) -> Option<&Text> {
        self.domain(slot).map(|domain| &self.entry(domain).0)
    }

    /// In order of value.
    pub fn values(&self) -> impl Iterator<Item = (&Text, Domain)> {
        self.domain_by_value.iter().map(|(value, domain)| (value, *domain))
    }

    /// How many values occur on `nodes`.
    pub fn count_domains(&self, nodes: &NodeSet) -> usize {
        if self.domain_by_value.len() == self.nodes.len() {
            return self.nodes.within(nodes).count_ones(..);
        }
        self.values().filter(|&(_, domain)| self.members(domain).intersects(nodes)).count()
    }

    /// Adds the nodes that have this label with a value that `test` names or, for `Gt` and `Lt`, accepts.
    pub(super) fn add_named_by(&self, test: RequirementRef<'_>, nodes: &mut NodeSet) {
        let mut add = |domain| self.members(domain).add_to(nodes);
        match test.operator {
            Operator::In | Operator::NotIn => test.values.iter().filter_map(|it| self.domain_named(it)).for_each(add),
            Operator::Gt | Operator::Lt => self.values().filter(|it| test.accepts(Some(it.0))).for_each(|it| add(it.1)),
            Operator::Exists | Operator::DoesNotExist => self.nodes.add_to(nodes),
            Operator::Unset => {}
        }
    }

    pub(super) fn insert(&mut self, slot: Slot, value: &Text) {
        let domain = self.domain_named(value).unwrap_or_else(|| {
            let domain = self.vacant.remove_min().unwrap_or_else(|| self.domain_bound());
            self.domain_by_value.insert(value.clone(), domain);
            domain
        });
        self.domains.update(domain, |entry| {
            Arc::make_mut(entry.get_or_insert_with(|| Arc::new((value.clone(), StoredNodeSet::default()))))
                .1
                .set(slot, true);
        });
        self.domain_by_slot.set(slot, NonZeroU32::new(domain as u32));
        self.nodes.set(slot, true);
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        let Some(domain) = self.domain(slot) else { return };
        let (value, mut members) = self.entry(domain).clone();
        members.set(slot, false);
        if members.is_empty() {
            self.domain_by_value.remove(&value);
            self.vacant.insert(domain);
        }
        self.domains.set(domain, (!members.is_empty()).then(|| Arc::new((value, members))));
        self.domain_by_slot.set(slot, None);
        self.nodes.set(slot, false);
    }
}
