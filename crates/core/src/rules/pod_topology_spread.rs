//! The constraints that apply to a pod, and which pods and nodes each one counts.

mod filter;
mod score;

use std::borrow::Cow;

pub use self::{filter::prepare, score::score};
use super::taint_toleration::Untolerated;
use super::{Cycle, Filter};
use crate::index::{LabelIndex, Namespaces, NodeSet, Relation, Slot};
use crate::model::{
    InclusionPolicy, Key, Kind, LabelSelector, Labels, Object, Operator, RequirementRef, Service, SpreadConstraint,
    Taint, WhenUnsatisfiable, names,
};

struct Constraint<'a> {
    /// Its position in the pod's list.
    index: usize,
    rule: Cow<'a, SpreadConstraint>,
    topology: &'a LabelIndex,
}

/// The constraints of one kind, from the pod or else from the profile.
fn constraints<'a>(cycle: &Cycle<'a>, when: WhenUnsatisfiable) -> Vec<Constraint<'a>> {
    let own = &cycle.pod.spec.topology_spread_constraints;
    let rules: Vec<_> = if own.is_empty() { defaults(cycle, when) } else { own.iter().map(Cow::Borrowed).collect() };
    let of_kind = rules.into_iter().enumerate().filter(|(_, rule)| rule.when_unsatisfiable == when);
    let constraints = of_kind.map(|(index, mut rule)| {
        // Admission has merged these already, unless the pod is older than Kubernetes 1.34.
        let keys = rule.match_label_keys.clone();
        if !keys.is_empty()
            && let Some(selector) = &mut rule.to_mut().label_selector
        {
            selector.require_values_of(&cycle.pod.metadata.labels, &keys, Operator::In);
        }
        Constraint { index, topology: cycle.nodes().label_index(&rule.topology_key), rule }
    });
    constraints.collect()
}

fn defaults<'a>(cycle: &Cycle<'a>, when: WhenUnsatisfiable) -> Vec<Cow<'a, SpreadConstraint>> {
    static SYSTEM: std::sync::LazyLock<[SpreadConstraint; 2]> = std::sync::LazyLock::new(|| {
        [(names::HOSTNAME, 3), (names::ZONE, 5)].map(|(key, max_skew)| SpreadConstraint {
            topology_key: key.into(),
            max_skew,
            when_unsatisfiable: WhenUnsatisfiable::ScheduleAnyway,
            ..SpreadConstraint::default()
        })
    });
    let rules = cycle.profile.default_constraints.as_deref().unwrap_or(&*SYSTEM);
    if !rules.iter().any(|rule| rule.when_unsatisfiable == when) {
        return Vec::new();
    }
    let selector = siblings(cycle);
    let with_selector =
        |rule: &SpreadConstraint| SpreadConstraint { label_selector: Some(selector.clone()), ..rule.clone() };
    rules.iter().filter(|_| !selector.is_empty()).map(with_selector).map(Cow::Owned).collect()
}

/// Selects the pods that share all of the pod's Services and its controller.
fn siblings(cycle: &Cycle<'_>) -> LabelSelector {
    let (catalog, meta, mut selector) = (&cycle.cluster.catalog, &cycle.pod.metadata, LabelSelector::default());
    if !meta.labels.is_empty() {
        cycle.warning_log.consult(&[Kind::Service]);
    }
    for label in meta.labels.iter().filter(|_| catalog.count(Kind::Service) > 0) {
        let keys = cycle.cluster.links.from(Relation::Service, Relation::label(&meta.namespace, label));
        for service in keys.filter_map(|key| catalog.get::<Service>(&key.namespace, &key.name)) {
            if service.spec.selector.iter().all(|label| RequirementRef::equals(label).matches(&meta.labels)) {
                selector.match_labels.fill_from(&service.spec.selector);
            }
        }
    }
    let Some(owner) = meta.controller() else { return selector };
    let Some(kind) = Kind::find(&owner.api_version, &owner.kind) else { return selector };
    cycle.warning_log.consult(&[kind]);
    let of_owner = match catalog.object(kind, &Key::new(&meta.namespace, &owner.name)) {
        Some(Object::ReplicaSet(it)) => it.spec.selector.iter().flat_map(LabelSelector::requirements).collect(),
        Some(Object::StatefulSet(it)) => it.spec.selector.iter().flat_map(LabelSelector::requirements).collect(),
        Some(Object::ReplicationController(it)) => {
            it.spec.selector.iter().for_each(|(key, value)| selector.match_labels.insert(key, value.clone()));
            Vec::new()
        }
        _ => Vec::new(),
    };
    selector.match_expressions.extend(of_owner.into_iter().map(RequirementRef::to_requirement));
    selector
}

fn with_every_key(constraints: &[Constraint<'_>], nodes: &NodeSet) -> NodeSet {
    constraints.iter().fold(nodes.clone(), |nodes, constraint| constraint.topology.nodes.within(&nodes))
}

impl<'a> Constraint<'a> {
    fn selects(&self, labels: &Labels) -> bool {
        self.rule.label_selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    /// Those of `nodes` that the constraint's inclusion policies count.
    fn counted_nodes(&self, cycle: &Cycle<'_>, nodes: &NodeSet) -> NodeSet {
        let mut counted = nodes.clone();
        if self.rule.node_affinity_policy != Some(InclusionPolicy::Ignore) {
            counted.intersect_with(cycle.selected_nodes());
        }
        if self.rule.node_taints_policy == Some(InclusionPolicy::Honor) {
            Untolerated::new(cycle, Taint::blocks_scheduling).retain(&mut counted);
        }
        counted
    }

    /// The node of each pod that the constraint counts. An empty selector counts none, though it matches all.
    fn pod_nodes<'s>(&'s self, cycle: &'s Cycle<'_>) -> impl Iterator<Item = Slot> + 's {
        let namespace = Namespaces::Only(std::slice::from_ref(cycle.namespace()));
        let selector = self.rule.label_selector.iter().filter(|selector| !selector.is_empty());
        let label_groups =
            selector.flat_map(move |selector| cycle.cluster.label_groups.matching(namespace, selector.requirements()));
        label_groups
            .filter(|label_group| !label_group.is_terminating)
            .flat_map(|label_group| label_group.pod_nodes.iter())
    }
}
