//! The index of one node label key, such as the zone: which nodes have each value, and which value each node has.

use std::num::NonZeroU32;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::column::Column;
use super::{LANES, NodeSet, Slot, StoredNodeSet, lanes};
use crate::model::{Operator, RequirementRef, Text};

/// The number of one value of a label key, from 1. For a topology key, it identifies a topology domain. Like a slot it
/// is reused, and must not affect an answer.
pub type Domain = usize;

/// Up to this many domains, looking at each of them is quicker than looking at each node.
const FEW_DOMAINS: usize = 64;

/// The values of one label key across all nodes.
#[derive(Clone, Default)]
pub struct LabelIndex {
    /// The nodes that have the label, with any value.
    pub nodes: StoredNodeSet,
    domain_by_slot: Column<Option<NonZeroU32>>,
    domain_by_value: OrdMap<Text, Domain>,
    domains: Column<Option<Arc<LabelValue>>>,
    /// The numbers of values that no node has any longer. New values take these first.
    vacant: OrdSet<Domain>,
}

/// One value of the label, and the nodes that have it.
#[derive(Clone)]
struct LabelValue {
    value: Text,
    nodes: StoredNodeSet,
}

impl LabelIndex {
    /// The node's domain, or `None` if the node lacks the label.
    pub fn domain(&self, slot: Slot) -> Option<Domain> {
        self.domain_by_slot.at(slot).map(|domain| domain.get() as Domain)
    }

    /// Each of `nodes` with its domain. This is quicker than asking [`Self::domain`] for each.
    pub fn domains_of<'s>(&'s self, nodes: &'s NodeSet) -> impl Iterator<Item = (Slot, Option<Domain>)> + 's {
        nodes.as_slice().iter().enumerate().flat_map(|(word, &bits)| {
            let domains = self.domain_by_slot.chunk(word).unwrap_or(&[None; LANES]);
            lanes(bits).map(move |lane| (word * LANES + lane, domains[lane].map(|domain| domain.get() as Domain)))
        })
    }

    pub fn domain_named(&self, value: &str) -> Option<Domain> {
        self.domain_by_value.get(value).copied()
    }

    /// A number above that of every domain, for sizing a list that is indexed by domain.
    pub fn domain_bound(&self) -> usize {
        self.domain_by_value.len() + self.vacant.len() + 1
    }

    fn entry(&self, domain: Domain) -> &LabelValue {
        self.domains.get(domain).expect("a domain's number comes from this index")
    }

    /// The nodes in a domain.
    pub fn members(&self, domain: Domain) -> &StoredNodeSet {
        &self.entry(domain).nodes
    }

    /// The label's value on a node.
    pub fn value_on(&self, slot: Slot) -> Option<&Text> {
        self.domain(slot).map(|domain| &self.entry(domain).value)
    }

    /// Every value with its domain, in order of value.
    pub fn values(&self) -> impl Iterator<Item = (&Text, Domain)> {
        self.domain_by_value.iter().map(|(value, domain)| (value, *domain))
    }

    /// The values that start with a sign or a digit, as every number does. They sort together, so `Gt` and `Lt` need
    /// not look at each host name.
    fn numeric_values(&self) -> impl Iterator<Item = (&Text, Domain)> {
        let signs_and_digits = Text::new_static("+")..Text::new_static(":");
        self.domain_by_value.range(signs_and_digits).map(|(value, domain)| (value, *domain))
    }

    /// How many values occur on `nodes`.
    pub fn count_domains(&self, nodes: &NodeSet) -> usize {
        // With a key such as the hostname, each node has a value of its own.
        if self.domain_by_value.len() == self.nodes.len() {
            return self.nodes.within(nodes).count_ones(..);
        }
        if self.domain_by_value.len() <= FEW_DOMAINS {
            return self.values().filter(|&(_, domain)| self.members(domain).intersects(nodes)).count();
        }
        let mut occurs = vec![false; self.domain_bound()];
        self.domains_of(nodes).filter_map(|(_, domain)| domain).for_each(|domain| occurs[domain] = true);
        occurs.into_iter().filter(|&does| does).count()
    }

    /// Adds to `nodes` those whose value the requirement refers to: a listed value for `In` and `NotIn`, an accepted
    /// one for `Gt` and `Lt`, and any value for `Exists` and `DoesNotExist`. The caller applies the negation.
    pub(super) fn add_named_by(&self, requirement: RequirementRef<'_>, nodes: &mut NodeSet) {
        match requirement.operator {
            Operator::In | Operator::NotIn => {
                for domain in requirement.values.iter().filter_map(|value| self.domain_named(value)) {
                    self.members(domain).add_to(nodes);
                }
            }
            Operator::Gt | Operator::Lt => {
                for (value, domain) in self.numeric_values() {
                    if requirement.accepts(Some(value)) {
                        self.members(domain).add_to(nodes);
                    }
                }
            }
            Operator::Exists | Operator::DoesNotExist => self.nodes.add_to(nodes),
            Operator::Unset => {}
        }
    }

    /// Gives the label to a node, which must not have it yet.
    pub(super) fn insert(&mut self, slot: Slot, value: &Text) {
        let domain = self.domain_named(value).unwrap_or_else(|| self.add_domain(value));
        self.domains.update(domain, |entry| {
            let without_nodes = || Arc::new(LabelValue { value: value.clone(), nodes: StoredNodeSet::default() });
            Arc::make_mut(entry.get_or_insert_with(without_nodes)).nodes.set(slot, true);
        });
        self.domain_by_slot.set(slot, NonZeroU32::new(domain as u32));
        self.nodes.set(slot, true);
    }

    fn add_domain(&mut self, value: &Text) -> Domain {
        let domain = self.vacant.remove_min().unwrap_or_else(|| self.domain_bound());
        self.domain_by_value.insert(value.clone(), domain);
        domain
    }

    /// Takes the label from a node, and forgets its value if no other node has it.
    pub(super) fn remove(&mut self, slot: Slot) {
        let Some(domain) = self.domain(slot) else { return };
        let mut entry = self.entry(domain).clone();
        entry.nodes.set(slot, false);
        if entry.nodes.is_empty() {
            self.domain_by_value.remove(&entry.value);
            self.vacant.insert(domain);
            self.domains.set(domain, None);
        } else {
            self.domains.set(domain, Some(Arc::new(entry)));
        }
        self.domain_by_slot.set(slot, None);
        self.nodes.set(slot, false);
    }
}
