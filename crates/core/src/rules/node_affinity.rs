use itertools::Itertools;

use super::scores::Tally;
use super::{Cause, Cycle, Detail, Filter, Origin, PreFilterRejection, Prepared, Rejection, Scores};
use crate::index::{NodeSet, Slot, difference};
use crate::model::{Node, NodePreference, NodeSelector, NodeTerm, Operator, Plugin, RequirementRef, Text};

struct Selection<'a>(&'a Cycle<'a>);

pub fn prepare<'a>(cycle: &'a Cycle<'a>) -> Prepared<'a> {
    let spec = &cycle.pod.spec;
    let is_enforced = cycle.profile.added_affinity.required.is_some();
    let applies = is_enforced || spec.affinity.node_affinity.required.is_some() || !spec.node_selector.is_empty();
    applies.then(|| Box::new(Selection(cycle)) as _)
}

/// When every term names its nodes, the scheduler looks at those alone, and says so of the rest.
pub fn named_nodes(cycle: &Cycle<'_>) -> Result<Option<NodeSet>, PreFilterRejection> {
    let Some(required) = &cycle.pod.spec.affinity.node_affinity.required else { return Ok(None) };
    let mut names = Vec::new();
    for term in &required.node_selector_terms {
        let mut lists =
            term.match_fields.iter().filter(|field| field.operator == Operator::In).map(|field| &field.values);
        let Some(first) = lists.next() else { return Ok(None) };
        names.extend(first.iter().filter(|name| lists.clone().all(|list| list.contains(name))));
    }
    if names.is_empty() {
        return Err(PreFilterRejection::new(Plugin::NodeAffinity, "pod affinity terms conflict"));
    }
    Ok(Some(cycle.nodes().set_of(names.into_iter().filter_map(|name| cycle.nodes().slot(name)))))
}

impl Filter for Selection<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let (nodes, spec) = (self.0.nodes(), &self.0.pod.spec);
        let mut rejections = Vec::new();
        if let Some(added) = &self.0.profile.added_affinity.required {
            let explain = move |node: Slot| misses(added, nodes.get(node), |_| Origin::SchedulerProfile);
            rejections.push(Rejection::with_details(
                Cause::EnforcedNodeAffinity,
                difference(among, &nodes.matching(added)),
                explain,
            ));
        }
        for test in spec.node_selector.iter().map(RequirementRef::equals) {
            let explain = move |node| miss(Origin::NodeSelector, test, nodes.get(node).label(test.key));
            rejections.push(Rejection::new(Cause::NodeAffinity, difference(among, &nodes.passing([test])), explain));
        }
        if let Some(required) = &spec.affinity.node_affinity.required {
            let explain = move |node: Slot| misses(required, nodes.get(node), |origin| origin);
            rejections.push(Rejection::with_details(
                Cause::NodeAffinity,
                difference(among, &nodes.matching(required)),
                explain,
            ));
        }
        rejections
    }

    fn retain(&self, nodes: &mut NodeSet) {
        nodes.intersect_with(self.0.selected_nodes());
        if let Some(added) = &self.0.profile.added_affinity.required {
            nodes.intersect_with(&self.0.nodes().matching(added));
        }
    }
}

fn miss(origin: Origin, test: RequirementRef<'_>, actual: Option<&Text>) -> Detail {
    Detail::Label { origin, requirement: test.to_requirement(), actual: actual.cloned() }
}

/// What the node lacks of the term that it comes closest to.
fn misses(selector: &NodeSelector, node: &Node, attribute: fn(Origin) -> Origin) -> Vec<Detail> {
    let of_term = |(term, it): (usize, &NodeTerm)| {
        let labels = it.match_expressions.iter().enumerate();
        let labels = labels.map(|(index, it)| (Origin::Expression { term, index }, it.to_ref(), node.label(&it.key)));
        let fields = it.match_fields.iter().enumerate();
        let fields = fields.map(|(index, it)| (Origin::Field { term, index }, it.to_ref(), Some(node.name())));
        let fails = |&(origin, test, actual): &(Origin, RequirementRef<'_>, _)| {
            !test.accepts(actual) || matches!(origin, Origin::Expression { .. }) && !test.is_parsable()
        };
        labels
            .chain(fields)
            .filter(fails)
            .map(|(origin, test, actual)| miss(attribute(origin), test, actual))
            .collect_vec()
    };
    let terms = selector.node_selector_terms.iter().enumerate().filter(|(_, term)| !term.is_empty());
    terms.map(of_term).min_by_key(Vec::len).unwrap_or_else(|| vec![Detail::EmptyTerm])
}

pub fn score(cycle: &Cycle<'_>, feasible: &NodeSet) -> Option<Scores<'static>> {
    let own = &cycle.pod.spec.affinity.node_affinity.preferred;
    let mut preferences = cycle.profile.added_affinity.preferred.iter().chain(own).peekable();
    preferences.peek()?;
    let mut tally = Tally::new(feasible);
    for NodePreference { weight, preference } in preferences {
        tally.add(&cycle.nodes().matching_term(preference), (*weight).into());
    }
    Some(tally.normalised())
}
