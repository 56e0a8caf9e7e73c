//! Selectors, affinity and topology spread.

use super::{Invalid, Path, label_key, label_value, labels, object_name, short_name};
use crate::model::{
    LabelSelector, NodeAffinity, NodeTerm, Operator, PodAffinity, PodSpec, PodTerm, Requirement, SpreadConstraint,
    Text, WhenUnsatisfiable, names,
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub fn all(spec: &PodSpec, at: Path<'_>, invalid: &mut Invalid) {
    node_affinity(&spec.affinity.node_affinity, at.field("affinity.nodeAffinity"), invalid);
    pod_affinity(&spec.affinity.pod_affinity, at.field("affinity.podAffinity"), invalid);
    pod_affinity(&spec.affinity.pod_anti_affinity, at.field("affinity.podAntiAffinity"), invalid);
    let (constraints, field) = (&spec.topology_spread_constraints, at.field("topologySpreadConstraints"));
    for (index, it) in constraints.iter().enumerate() {
        spread(it, &constraints[..index], field.index(index), invalid);
    }
}

fn weight(weight: i32, at: Path<'_>, invalid: &mut Invalid) {
    invalid.require((1..=100).contains(&weight), at.field("weight"), "must be from 1 to 100");
}

fn node_affinity(affinity: &NodeAffinity, at: Path<'_>, invalid: &mut Invalid) {
    if let Some(required) = &affinity.required {
        let field = at.field(REQUIRED);
        let terms = field.field("nodeSelectorTerms");
        invalid.require(!required.node_selector_terms.is_empty(), terms, "must have at least one term");
        for (at, term) in terms.each(&required.node_selector_terms) {
            node_term(term, at, invalid);
            // The API server checks the values of required terms only.
            for (at, requirement) in at.field("matchExpressions").each(&term.match_expressions) {
                values(requirement, at, invalid);
            }
        }
    }
    for (at, preferred) in at.field(PREFERRED).each(&affinity.preferred) {
        weight(preferred.weight, at, invalid);
        node_term(&preferred.preference, at.field("preference"), invalid);
    }
}

fn node_term(term: &NodeTerm, at: Path<'_>, invalid: &mut Invalid) {
    for (at, it) in at.field("matchExpressions").each(&term.match_expressions) {
        requirement(it, at, invalid);
    }
    for (at, field) in at.field("matchFields").each(&term.match_fields) {
        invalid.require(field.key == names::NAME_FIELD, at.field("key"), "must be metadata.name");
        invalid.require(
            matches!(field.operator, Operator::In | Operator::NotIn),
            at.field("operator"),
            "must be In or NotIn",
        );
        invalid.require(field.values.len() == 1, at.field("values"), "must be exactly one node name");
        for (at, name) in at.field("values").each(&field.values) {
            object_name(name, at, invalid);
        }
    }
}

fn requirement(Requirement { key, operator, values }: &Requirement, at: Path<'_>, invalid: &mut Invalid) {
    label_key(key, at.field("key"), invalid);
    let (holds, needs) = match operator {
        Operator::In | Operator::NotIn => (!values.is_empty(), "at least one value"),
        Operator::Exists | Operator::DoesNotExist => (values.is_empty(), "no values"),
        Operator::Gt | Operator::Lt => (values.len() == 1, "exactly one value"),
        Operator::Unset => return invalid.add(at.field("operator"), "is required"),
    };
    invalid.require(holds, at.field("values"), format_args!("{operator} takes {needs}"));
}

fn values(requirement: &Requirement, at: Path<'_>, invalid: &mut Invalid) {
    for (at, value) in at.field("values").each(&requirement.values) {
        label_value(value, at, invalid);
    }
}

pub fn label_selector(selector: &LabelSelector, at: Path<'_>, invalid: &mut Invalid) {
    labels(&selector.match_labels, at.field("matchLabels"), invalid);
    for (at, it) in at.field("matchExpressions").each(&selector.match_expressions) {
        let compares = matches!(it.operator, Operator::Gt | Operator::Lt);
        invalid.require(!compares, at.field("operator"), "Gt and Lt are for node affinity only");
        requirement(it, at, invalid);
        values(it, at, invalid);
    }
}

fn pod_affinity(affinity: &PodAffinity, at: Path<'_>, invalid: &mut Invalid) {
    for (at, term) in at.field(REQUIRED).each(&affinity.required) {
        pod_term(term, at, invalid);
    }
    for (at, preferred) in at.field(PREFERRED).each(&affinity.preferred) {
        weight(preferred.weight, at, invalid);
        pod_term(&preferred.pod_affinity_term, at.field("podAffinityTerm"), invalid);
    }
}

fn pod_term(term: &PodTerm, at: Path<'_>, invalid: &mut Invalid) {
    label_key(&term.topology_key, at.field("topologyKey"), invalid);
    for (at, namespace) in at.field("namespaces").each(&term.namespaces) {
        short_name(namespace, at, invalid);
    }
    if let Some(selector) = &term.namespace_selector {
        label_selector(selector, at.field("namespaceSelector"), invalid);
    }
    selector_with_keys(term.label_selector.as_ref(), &term.match_label_keys, at, invalid);
    for (at, key) in at.field("mismatchLabelKeys").each(&term.mismatch_label_keys) {
        label_key(key, at, invalid);
        invalid.require(term.label_selector.is_some(), at, "needs a labelSelector");
        invalid.require(!term.match_label_keys.contains(key), at, "is in matchLabelKeys too");
    }
}

/// The keys are already merged into the selector, so one that the user also wrote there now appears twice.
fn selector_with_keys(selector: Option<&LabelSelector>, keys: &[Text], at: Path<'_>, invalid: &mut Invalid) {
    let Some(selector) = selector else {
        return invalid.require(keys.is_empty(), at.field("matchLabelKeys"), "needs a labelSelector");
    };
    label_selector(selector, at.field("labelSelector"), invalid);
    for (at, key) in at.field("matchLabelKeys").each(keys) {
        label_key(key, at, invalid);
        invalid.require(
            selector.requirements().filter(|test| test.key == key).count() < 2,
            at,
            "is in the labelSelector too",
        );
    }
}

fn spread(it: &SpreadConstraint, earlier: &[SpreadConstraint], at: Path<'_>, invalid: &mut Invalid) {
    invalid.require(it.max_skew > 0, at.field("maxSkew"), "must be greater than zero");
    invalid.require(!it.topology_key.is_empty(), at.field("topologyKey"), "is required");
    let when = it.when_unsatisfiable;
    invalid.require(
        when != WhenUnsatisfiable::Unset,
        at.field("whenUnsatisfiable"),
        "must be DoNotSchedule or ScheduleAnyway",
    );
    let is_repeat =
        earlier.iter().any(|other| other.topology_key == it.topology_key && other.when_unsatisfiable == when);
    invalid.require(!is_repeat, at.field("topologyKey"), format_args!("already has a {when} constraint"));
    if let Some(domains) = it.min_domains {
        invalid.require(domains > 0, at.field("minDomains"), "must be greater than zero");
        invalid.require(when == WhenUnsatisfiable::DoNotSchedule, at.field("minDomains"), "needs DoNotSchedule");
    }
    selector_with_keys(it.label_selector.as_ref(), &it.match_label_keys, at, invalid);
}
