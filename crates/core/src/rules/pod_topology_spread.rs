//! The PodTopologySpread plugin: spreads matching pods evenly over the domains of a topology key.
//!
//! This file finds the constraints that apply to a pod, and the pods and nodes that each one counts. `filter` applies
//! those with DoNotSchedule, and `score` those with ScheduleAnyway.

mod filter;
mod score;

use std::borrow::Cow;
use std::sync::LazyLock;

pub use self::{
    filter::{SpreadTally, prepare},
    score::score,
};
use super::taint_toleration::UntoleratedTaints;
use super::{Cycle, Filter};
use crate::index::{LabelIndex, Namespaces, NodeSet, Relation, Slot};
use crate::model::{
    InclusionPolicy, Key, Kind, LabelSelector, Labels, Object, Operator, RequirementRef, Service, SpreadConstraint,
    Taint, WhenUnsatisfiable, names,
};

/// The scheduler's built-in default constraints, which apply unless the profile lists its own.
static SYSTEM_DEFAULTS: LazyLock<[SpreadConstraint; 2]> = LazyLock::new(|| {
    let constraint = |key: &str, max_skew| SpreadConstraint {
        topology_key: key.into(),
        max_skew,
        when_unsatisfiable: WhenUnsatisfiable::ScheduleAnyway,
        ..SpreadConstraint::default()
    };
    [constraint(names::HOSTNAME, 3), constraint(names::ZONE, 5)]
});

/// A topology spread constraint that applies to the pod, with its final selector.
struct ResolvedConstraint<'a> {
    /// The constraint's position in the pod's list, or in the list of defaults.
    index: usize,
    spec: Cow<'a, SpreadConstraint>,
    /// The index of the constraint's topology key.
    topology: &'a LabelIndex,
}

/// The constraints whose `whenUnsatisfiable` is `action`. The defaults apply only to a pod with none of either kind.
fn resolve_constraints<'a>(cycle: &Cycle<'a>, action: WhenUnsatisfiable) -> Vec<ResolvedConstraint<'a>> {
    let own = &cycle.pod.spec.topology_spread_constraints;
    let specs =
        if own.is_empty() { default_constraints(cycle, action) } else { own.iter().map(Cow::Borrowed).collect() };

    let mut constraints = Vec::new();
    for (index, mut spec) in specs.into_iter().enumerate() {
        if spec.when_unsatisfiable != action {
            continue;
        }
        // Admission has merged matchLabelKeys into the selector already, unless the pod is older than Kubernetes 1.34.
        let keys = spec.match_label_keys.clone();
        if !keys.is_empty()
            && let Some(selector) = &mut spec.to_mut().label_selector
        {
            selector.require_values_of(&cycle.pod.metadata.labels, &keys, Operator::In);
        }
        let topology = cycle.nodes().label_index(&spec.topology_key);
        constraints.push(ResolvedConstraint { index, spec, topology });
    }
    constraints
}

/// All the default constraints, with the pod's default selector. The list is empty if none of them has `action`, or if
/// nothing groups the pod with others.
fn default_constraints<'a>(cycle: &Cycle<'a>, action: WhenUnsatisfiable) -> Vec<Cow<'a, SpreadConstraint>> {
    let defaults = cycle.profile.default_constraints.as_deref().unwrap_or(&*SYSTEM_DEFAULTS);
    if !defaults.iter().any(|spec| spec.when_unsatisfiable == action) {
        return Vec::new();
    }

    let selector = default_selector(cycle);
    if selector.is_empty() {
        return Vec::new();
    }
    let with_selector =
        |spec: &SpreadConstraint| SpreadConstraint { label_selector: Some(selector.clone()), ..spec.clone() };
    defaults.iter().map(with_selector).map(Cow::Owned).collect()
}

/// Selects the pods that share all of the pod's Services and its controller.
fn default_selector(cycle: &Cycle<'_>) -> LabelSelector {
    let mut selector = LabelSelector::default();
    add_service_selectors(&mut selector, cycle);
    add_controller_selector(&mut selector, cycle);
    selector
}

fn add_service_selectors(selector: &mut LabelSelector, cycle: &Cycle<'_>) {
    let catalog = &cycle.cluster.catalog;
    let meta = &cycle.pod.metadata;
    if meta.labels.is_empty() {
        return;
    }
    cycle.warning_log.consult(&[Kind::Service]);
    if catalog.count(Kind::Service) == 0 {
        return;
    }

    // A Service is indexed under the first label of its selector, so the rest of the selector is still to be checked.
    for label in meta.labels.iter() {
        let keys = cycle.cluster.links.from(Relation::Service, Relation::label(&meta.namespace, label));
        for service in keys.filter_map(|key| catalog.get::<Service>(&key.namespace, &key.name)) {
            if service.spec.selector.iter().all(|label| RequirementRef::equals(label).matches(&meta.labels)) {
                selector.match_labels.fill_from(&service.spec.selector);
            }
        }
    }
}

/// Adds the selector of the pod's ReplicaSet, StatefulSet or ReplicationController. Other controllers add nothing.
fn add_controller_selector(selector: &mut LabelSelector, cycle: &Cycle<'_>) {
    let meta = &cycle.pod.metadata;
    let Some(owner) = meta.controller() else { return };
    let Some(kind @ (Kind::ReplicaSet | Kind::StatefulSet | Kind::ReplicationController)) =
        Kind::of_object(&owner.api_version, &owner.kind)
    else {
        return;
    };
    cycle.warning_log.consult(&[kind]);

    let of_controller = match cycle.cluster.catalog.object(kind, &Key::new(&meta.namespace, &owner.name)) {
        Some(Object::ReplicaSet(replica_set)) => &replica_set.spec.selector,
        Some(Object::StatefulSet(stateful_set)) => &stateful_set.spec.selector,
        Some(Object::ReplicationController(controller)) => {
            for (key, value) in controller.spec.selector.iter() {
                selector.match_labels.insert(key, value.clone());
            }
            return;
        }
        _ => return,
    };
    let requirements = of_controller.iter().flat_map(LabelSelector::requirements);
    selector.match_expressions.extend(requirements.map(RequirementRef::to_requirement));
}

/// The members of `nodes` that have the topology key of every constraint.
fn with_every_key(constraints: &[ResolvedConstraint<'_>], nodes: &NodeSet) -> NodeSet {
    let mut labelled = nodes.clone();
    for constraint in constraints {
        labelled = constraint.topology.nodes.within(&labelled);
    }
    labelled
}

impl ResolvedConstraint<'_> {
    /// Whether the selector matches these labels. A missing selector matches nothing.
    fn selects(&self, labels: &Labels) -> bool {
        self.spec.label_selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    /// The members of `nodes` that the constraint's `nodeAffinityPolicy` and `nodeTaintsPolicy` include.
    fn eligible_nodes(&self, cycle: &Cycle<'_>, nodes: &NodeSet) -> NodeSet {
        let mut eligible = nodes.clone();
        if self.spec.node_affinity_policy != Some(InclusionPolicy::Ignore) {
            eligible.intersect_with(cycle.selected_nodes());
        }
        if self.spec.node_taints_policy == Some(InclusionPolicy::Honor) {
            UntoleratedTaints::new(cycle, Taint::blocks_scheduling).retain(&mut eligible);
        }
        eligible
    }

    /// The node of each pod that the constraint counts: a matching pod in the same namespace that is not terminating.
    /// An empty selector counts no pods, though it matches all.
    fn pod_nodes<'s>(&'s self, cycle: &'s Cycle<'_>) -> impl Iterator<Item = Slot> + 's {
        let namespace = Namespaces::Only(std::slice::from_ref(cycle.namespace()));
        let selector = self.spec.label_selector.iter().filter(|selector| !selector.is_empty());
        let groups = selector
            .flat_map(move |selector| cycle.cluster.label_groups.selected_by(selector, namespace, cycle.budget));
        groups.filter(|group| !group.is_terminating).flat_map(|group| group.pod_nodes.iter())
    }
}
