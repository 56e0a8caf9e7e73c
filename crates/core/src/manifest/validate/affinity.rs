//! Validation of selectors, affinity and topology spread constraints.

use foldhash::HashSet;
use itertools::Itertools;

use super::{check_dns_label, check_dns_subdomain, check_label_key, check_label_value, check_labels};
use crate::manifest::Invalid;
use crate::manifest::fields::{PREFERRED, REQUIRED};
use crate::manifest::invalid::Path;
use crate::model::{
    Behaviour, Features, Gate, LabelSelector, NodeAffinity, NodeTerm, Operator, PodAffinity, PodSpec, PodTerm,
    Requirement, SpreadConstraint, Text, WhenUnsatisfiable, names,
};

pub fn check(spec: &PodSpec, path: Path<'_>, features: Features, invalid: &mut Invalid) {
    check_node_affinity(&spec.affinity.node_affinity, path.field("affinity.nodeAffinity"), features, invalid);
    check_pod_affinity(&spec.affinity.pod_affinity, path.field("affinity.podAffinity"), invalid);
    check_pod_affinity(&spec.affinity.pod_anti_affinity, path.field("affinity.podAntiAffinity"), invalid);

    let mut seen = HashSet::default();
    for (path, constraint) in path.field("topologySpreadConstraints").each(&spec.topology_spread_constraints) {
        check_spread_constraint(constraint, &mut seen, path, invalid);
        if !features.is_on(Gate::MatchLabelKeysInPodTopologySpreadSelectorMerge) {
            check_unmerged_keys(constraint, path, invalid);
        }
    }
}

fn check_weight(weight: i32, entry_path: Path<'_>, invalid: &mut Invalid) {
    invalid.require((1..=100).contains(&weight), entry_path.field("weight"), "must be from 1 to 100");
}

fn check_node_affinity(affinity: &NodeAffinity, path: Path<'_>, features: Features, invalid: &mut Invalid) {
    if let Some(required) = &affinity.required {
        let required_path = path.field(REQUIRED);
        let terms_path = required_path.field("nodeSelectorTerms");
        invalid.require(!required.node_selector_terms.is_empty(), terms_path, "must have at least one term");
        for (path, term) in terms_path.each(&required.node_selector_terms) {
            check_node_term(term, path, invalid);
            if !features.has(Behaviour::NodeAffinityValuesAreValidated) {
                continue;
            }
            // The API server checks the values of required terms only.
            for (path, requirement) in path.field("matchExpressions").each(&term.match_expressions) {
                check_values(requirement, path, invalid);
            }
        }
    }

    for (path, preferred) in path.field(PREFERRED).each(&affinity.preferred) {
        check_weight(preferred.weight, path, invalid);
        check_node_term(&preferred.preference, path.field("preference"), invalid);
    }
}

fn check_node_term(term: &NodeTerm, path: Path<'_>, invalid: &mut Invalid) {
    for (path, requirement) in path.field("matchExpressions").each(&term.match_expressions) {
        check_requirement(requirement, path, invalid);
    }

    for (path, requirement) in path.field("matchFields").each(&term.match_fields) {
        let Requirement { key, operator, values } = requirement;
        invalid.require(key == names::NAME_FIELD, path.field("key"), "must be metadata.name");
        let is_membership = matches!(operator, Operator::In | Operator::NotIn);
        invalid.require(is_membership, path.field("operator"), "must be In or NotIn");
        invalid.require(values.len() == 1, path.field("values"), "must be exactly one node name");
        for (path, name) in path.field("values").each(values) {
            check_dns_subdomain(name, path, invalid);
        }
    }
}

/// Checks the key, and that the number of values suits the operator.
fn check_requirement(requirement: &Requirement, path: Path<'_>, invalid: &mut Invalid) {
    let Requirement { key, operator, values } = requirement;
    check_label_key(key, path.field("key"), invalid);

    let expected = match operator {
        Operator::In | Operator::NotIn if values.is_empty() => "at least one value",
        Operator::Exists | Operator::DoesNotExist if !values.is_empty() => "no values",
        Operator::Gt | Operator::Lt if values.len() != 1 => "exactly one value",
        Operator::Unset => {
            invalid.add(path.field("operator"), "is required");
            return;
        }
        _ => return,
    };
    invalid.add(path.field("values"), format_args!("{operator} takes {expected}"));
}

fn check_values(requirement: &Requirement, path: Path<'_>, invalid: &mut Invalid) {
    for (path, value) in path.field("values").each(&requirement.values) {
        check_label_value(value, path, invalid);
    }
}

pub fn check_label_selector(selector: &LabelSelector, path: Path<'_>, invalid: &mut Invalid) {
    check_labels(&selector.match_labels, path.field("matchLabels"), invalid);
    for (path, requirement) in path.field("matchExpressions").each(&selector.match_expressions) {
        if matches!(requirement.operator, Operator::Gt | Operator::Lt) {
            invalid.add(path.field("operator"), "Gt and Lt are for node affinity only");
        }
        check_requirement(requirement, path, invalid);
        check_values(requirement, path, invalid);
    }
}

fn check_pod_affinity(affinity: &PodAffinity, path: Path<'_>, invalid: &mut Invalid) {
    for (path, term) in path.field(REQUIRED).each(&affinity.required) {
        check_pod_term(term, path, invalid);
    }
    for (path, preferred) in path.field(PREFERRED).each(&affinity.preferred) {
        check_weight(preferred.weight, path, invalid);
        check_pod_term(&preferred.pod_affinity_term, path.field("podAffinityTerm"), invalid);
    }
}

fn check_pod_term(term: &PodTerm, path: Path<'_>, invalid: &mut Invalid) {
    check_label_key(&term.topology_key, path.field("topologyKey"), invalid);
    for (path, namespace) in path.field("namespaces").each(&term.namespaces) {
        check_dns_label(namespace, path, invalid);
    }
    if let Some(selector) = &term.namespace_selector {
        check_label_selector(selector, path.field("namespaceSelector"), invalid);
    }
    check_selector_with_keys(term.label_selector.as_ref(), &term.match_label_keys, path, invalid);

    if term.mismatch_label_keys.is_empty() {
        return;
    }
    let match_label_keys: HashSet<&Text> = term.match_label_keys.iter().collect();
    for (path, key) in path.field("mismatchLabelKeys").each(&term.mismatch_label_keys) {
        check_label_key(key, path, invalid);
        invalid.require(term.label_selector.is_some(), path, "needs a labelSelector");
        invalid.require(!match_label_keys.contains(key), path, "is in matchLabelKeys too");
    }
}

/// Checks the `labelSelector` and `matchLabelKeys` of the term or constraint at `path`.
fn check_selector_with_keys(selector: Option<&LabelSelector>, keys: &[Text], path: Path<'_>, invalid: &mut Invalid) {
    let keys_path = path.field("matchLabelKeys");
    let Some(selector) = selector else {
        invalid.require(keys.is_empty(), keys_path, "needs a labelSelector");
        return;
    };
    check_label_selector(selector, path.field("labelSelector"), invalid);

    if keys.is_empty() {
        return;
    }
    // The keys are already merged into the selector, so one that the user also wrote there now appears twice.
    let repeated: HashSet<&Text> = selector.requirements().map(|requirement| requirement.key).duplicates().collect();
    for (path, key) in keys_path.each(keys) {
        check_label_key(key, path, invalid);
        invalid.require(!repeated.contains(key), path, "is in the labelSelector too");
    }
}

/// `seen` has the `topologyKey` and `whenUnsatisfiable` of the earlier constraints, since no pair may come twice.
fn check_spread_constraint<'a>(
    constraint: &'a SpreadConstraint,
    seen: &mut HashSet<(&'a Text, WhenUnsatisfiable)>,
    path: Path<'_>,
    invalid: &mut Invalid,
) {
    let action = constraint.when_unsatisfiable;
    invalid.require(constraint.max_skew > 0, path.field("maxSkew"), "must be greater than zero");
    invalid.require(!constraint.topology_key.is_empty(), path.field("topologyKey"), "is required");
    if action == WhenUnsatisfiable::Unset {
        invalid.add(path.field("whenUnsatisfiable"), "must be DoNotSchedule or ScheduleAnyway");
    }
    if !seen.insert((&constraint.topology_key, action)) {
        invalid.add(path.field("topologyKey"), format_args!("already has a {action} constraint"));
    }
    if let Some(min_domains) = constraint.min_domains {
        invalid.require(min_domains > 0, path.field("minDomains"), "must be greater than zero");
        invalid.require(action == WhenUnsatisfiable::DoNotSchedule, path.field("minDomains"), "needs DoNotSchedule");
    }
    check_selector_with_keys(constraint.label_selector.as_ref(), &constraint.match_label_keys, path, invalid);
}

/// Where the API server does not merge `matchLabelKeys` into the selector, none of them may be in it at all.
fn check_unmerged_keys(constraint: &SpreadConstraint, path: Path<'_>, invalid: &mut Invalid) {
    if constraint.match_label_keys.is_empty() {
        return;
    }
    let requirements = constraint.label_selector.iter().flat_map(LabelSelector::requirements);
    let counts = requirements.map(|requirement| requirement.key).counts();
    for (path, key) in path.field("matchLabelKeys").each(&constraint.match_label_keys) {
        // A key that is there twice has been reported already.
        invalid.require(counts.get(key) != Some(&1), path, "is in the labelSelector too");
    }
}
