//! The NodeAffinity plugin: the pod's node selector and node affinity, and any affinity that the profile adds.

use foldhash::HashSet;

use super::scores::RawScores;
use super::{Cause, Cycle, Detail, Filter, Origin, PreFilterRejection, Prepared, Rejection, Scores};
use crate::budget::Budget;
use crate::index::{NodeSet, difference};
use crate::model::{Node, NodePreference, NodeSelector, NodeTerm, Operator, Plugin, RequirementRef, Text};

/// How many entries of a node selector get a rejection of their own although every node fails them. More would tell no
/// nodes apart, and no answer lists so many.
const MAX_UNMET_EVERYWHERE: usize = 100;
/// What looking up one key or value in the index of node labels costs, in a budget's steps.
const STEPS_PER_LOOKUP: usize = 10;
/// What adding a weight to one tier of scores costs.
const STEPS_PER_TIER: usize = 5;

struct NodeAffinityFilter<'a> {
    cycle: &'a Cycle<'a>,
}

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let spec = &cycle.pod.spec;
    let profile_requires = cycle.profile.added_affinity.required.is_some();
    let pod_requires = spec.affinity.node_affinity.required.is_some() || !spec.node_selector.is_empty();
    if !profile_requires && !pod_requires {
        return None;
    }

    // This pays for `Cycle::selected_nodes`, which other plugins use too.
    let terms = spec.affinity.node_affinity.required.iter().flat_map(|required| &required.node_selector_terms);
    let steps: usize = terms.map(|term| steps_to_match(term, cycle)).sum();
    cycle.budget.spend(steps + spec.node_selector.len() * STEPS_PER_LOOKUP).ok()?;
    Some(Box::new(NodeAffinityFilter { cycle }))
}

/// The nodes that match any term of the selector.
fn nodes_matching(selector: &NodeSelector, cycle: &Cycle<'_>) -> NodeSet {
    let mut by_term = selector.node_selector_terms.iter().map(|term| nodes_matching_term(term, cycle));
    let mut nodes = by_term.next().unwrap_or_else(|| cycle.nodes().none());
    for of_term in by_term {
        nodes.union_with(&of_term);
    }
    nodes
}

/// The nodes that match a term, paid for from the cycle's budget. There are none once that has run out.
pub fn nodes_matching_term(term: &NodeTerm, cycle: &Cycle<'_>) -> NodeSet {
    match cycle.budget.spend(steps_to_match(term, cycle)) {
        Ok(()) => cycle.nodes().matching_term(term),
        Err(_) => cycle.nodes().none(),
    }
}

fn steps_to_match(term: &NodeTerm, cycle: &Cycle<'_>) -> usize {
    let requirements = term.match_expressions.iter().chain(&term.match_fields);
    requirements.map(|requirement| steps_to_apply(requirement.to_ref(), cycle)).sum()
}

/// What finding the nodes that meet a requirement costs, in a budget's steps.
pub fn steps_to_apply(requirement: RequirementRef<'_>, cycle: &Cycle<'_>) -> usize {
    let compared_values = match requirement.operator {
        Operator::Gt | Operator::Lt => cycle.nodes().label_index(requirement.key).domain_bound(),
        _ => 0,
    };
    requirement.size() * STEPS_PER_LOOKUP + compared_values
}

/// Returns the nodes that the required affinity lists by name, if every one of its terms has such a list.
///
/// The scheduler then filters only those nodes, and gives all the others a reason of their own.
pub fn named_nodes(cycle: &Cycle<'_>) -> Result<Option<NodeSet>, PreFilterRejection> {
    let Some(required) = &cycle.pod.spec.affinity.node_affinity.required else { return Ok(None) };

    let mut names = Vec::new();
    for term in &required.node_selector_terms {
        let mut lists =
            term.match_fields.iter().filter(|field| field.operator == Operator::In).map(|field| &field.values);
        let Some(first) = lists.next() else { return Ok(None) };
        // A term allows only the names that are in all of its lists.
        let mut in_all: Vec<&Text> = first.iter().collect();
        for list in lists {
            let listed: HashSet<&Text> = list.iter().collect();
            in_all.retain(|name| listed.contains(name));
        }
        names.append(&mut in_all);
    }
    if names.is_empty() {
        return Err(PreFilterRejection::new(Plugin::NodeAffinity, "pod affinity terms conflict"));
    }

    let nodes = cycle.nodes();
    Ok(Some(nodes.set_of(names.into_iter().filter_map(|name| nodes.slot(name)))))
}

impl Filter for NodeAffinityFilter<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let nodes = self.cycle.nodes();
        let spec = &self.cycle.pod.spec;
        let budget = self.cycle.budget;
        let mut rejections = Vec::new();

        if let Some(added) = &self.cycle.profile.added_affinity.required {
            let failing = difference(among, &nodes.matching(added));
            let explain = move |node| unmet_in_closest_term(added, nodes.get(node), Owner::Profile, budget);
            rejections.push(Rejection::with_details(Cause::EnforcedNodeAffinity, failing, explain));
        }

        let mut unmet_everywhere = 0;
        for requirement in spec.node_selector.iter().map(RequirementRef::equals) {
            if budget.spend(steps_to_apply(requirement, self.cycle)).is_err()
                || budget.check_bytes(rejections.len() * size_of_val(among.as_slice())).is_err()
            {
                break;
            }
            let passing = nodes.passing([requirement]);
            if passing.is_disjoint(among) {
                unmet_everywhere += 1;
                if unmet_everywhere > MAX_UNMET_EVERYWHERE {
                    continue;
                }
            }
            let failing = difference(among, &passing);
            let explain = move |node| unmet(Origin::NodeSelector, requirement, nodes.get(node).label(requirement.key));
            rejections.push(Rejection::new(Cause::NodeAffinity, failing, explain));
        }

        if let Some(required) = &spec.affinity.node_affinity.required {
            let failing = difference(among, &nodes_matching(required, self.cycle));
            let explain = move |node| unmet_in_closest_term(required, nodes.get(node), Owner::Pod, budget);
            rejections.push(Rejection::with_details(Cause::NodeAffinity, failing, explain));
        }
        rejections
    }

    fn retain(&self, nodes: &mut NodeSet) {
        nodes.intersect_with(self.cycle.selected_nodes());
        if let Some(added) = &self.cycle.profile.added_affinity.required {
            nodes.intersect_with(&self.cycle.nodes().matching(added));
        }
    }
}

/// Whose node affinity is being explained.
#[derive(Clone, Copy)]
enum Owner {
    Pod,
    Profile,
}

fn unmet(origin: Origin, requirement: RequirementRef<'_>, actual: Option<&Text>) -> Detail {
    Detail::Label { origin, requirement: requirement.to_requirement(), actual: actual.cloned() }
}

/// Lists the requirements that the node fails, in the term where it fails the fewest.
fn unmet_in_closest_term(selector: &NodeSelector, node: &Node, owner: Owner, budget: &Budget) -> Vec<Detail> {
    let terms = selector.node_selector_terms.iter().enumerate().filter(|(_, term)| !term.is_empty());
    let terms = terms.take_while(|(_, term)| budget.spend(term.size() * STEPS_PER_LOOKUP).is_ok());
    let unmet_by_term = terms.map(|(term_index, term)| unmet_in_term(term, term_index, node, owner));
    unmet_by_term.min_by_key(Vec::len).unwrap_or_else(|| vec![Detail::EmptyTerm])
}

fn unmet_in_term(term: &NodeTerm, term_index: usize, node: &Node, owner: Owner) -> Vec<Detail> {
    let origin = |place_in_pod| match owner {
        Owner::Pod => place_in_pod,
        Owner::Profile => Origin::SchedulerProfile,
    };
    let mut details = Vec::new();

    for (index, expression) in term.match_expressions.iter().enumerate() {
        let requirement = expression.to_ref();
        let label = node.label(&expression.key);
        if !requirement.accepts(label) || !requirement.is_parsable() {
            details.push(unmet(origin(Origin::Expression { term: term_index, index }), requirement, label));
        }
    }

    // The only field that a term can match is the node's name.
    let name = Some(node.name());
    for (index, field) in term.match_fields.iter().enumerate() {
        let requirement = field.to_ref();
        if !requirement.accepts(name) {
            details.push(unmet(origin(Origin::Field { term: term_index, index }), requirement, name));
        }
    }
    details
}

/// Scores a node by the sum of the weights of the preferred terms that it matches.
pub fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores<'static>> {
    let of_profile = &cycle.profile.added_affinity.preferred;
    let of_pod = &cycle.pod.spec.affinity.node_affinity.preferred;
    if of_profile.is_empty() && of_pod.is_empty() {
        return None;
    }

    let mut weights = RawScores::new(feasible);
    // Each term can split every tier of equal sums in two, until each node has a tier of its own.
    let mut most_tiers = 1;
    for NodePreference { weight, preference } in of_profile.iter().chain(of_pod) {
        cycle.budget.spend(most_tiers * STEPS_PER_TIER).ok()?;
        weights.add(&nodes_matching_term(preference, cycle), (*weight).into());
        most_tiers = feasible.len().min(2 * most_tiers);
    }
    Some(weights.normalised())
}
