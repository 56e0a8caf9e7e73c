//! The API server's validation of every field that placement reads.
//!
//! A `check_` function takes a value and its path, and adds what is wrong with the value to an [`Invalid`].

mod affinity;
mod claims;
mod containers;
mod pod_groups;
mod restart_rules;

use foldhash::HashSet;

pub use self::{affinity::check_label_selector, claims::companion};
use super::Invalid;
use super::invalid::Path;
use crate::model::{Effect, Features, Gate, Labels, Pod, PodSpec, Text, Toleration, TolerationOperator, names};

/// Validates a pod that has its defaults and has been through mutating admission.
pub fn pod(pod: &Pod, path: Path<'_>, features: Features) -> Result<(), Invalid> {
    let mut invalid = Invalid::default();
    check_labels(&pod.metadata.labels, path.field("metadata.labels"), &mut invalid);
    let controller_count = pod.metadata.owner_references.iter().filter(|owner| owner.controller).count();
    invalid.require(controller_count <= 1, path.field("metadata.ownerReferences"), "only one can be the controller");
    check_spec(pod, path.field("spec"), features, &mut invalid);
    invalid.into_result()
}

fn check_spec(pod: &Pod, path: Path<'_>, features: Features, invalid: &mut Invalid) {
    let spec = &pod.spec;
    containers::check(spec, path, invalid);
    restart_rules::check(spec, path, features, invalid);
    if spec.host_network && spec.host_users == Some(false) && !features.is_on(Gate::UserNamespacesHostNetworkSupport) {
        invalid.add(path.field("hostNetwork"), "cannot be set with hostUsers: false");
    }
    affinity::check(spec, path, features, invalid);
    claims::check_volumes(pod, path, invalid);
    claims::check_resource_claims(spec, path, invalid);
    pod_groups::check_reference(spec, path, invalid);
    check_labels(&spec.node_selector, path.field("nodeSelector"), invalid);
    for (path, toleration) in path.field("tolerations").each(&spec.tolerations) {
        check_toleration(toleration, path, features, invalid);
    }
    check_node_name_and_gates(spec, path, invalid);
}

fn check_node_name_and_gates(spec: &PodSpec, path: Path<'_>, invalid: &mut Invalid) {
    if !spec.node_name.is_empty() {
        let path = path.field("nodeName");
        check_dns_subdomain(&spec.node_name, path, invalid);
        invalid.require(spec.scheduling_gates.is_empty(), path, "cannot be set while schedulingGates are");
    }

    let mut seen = HashSet::default();
    for (path, gate) in path.field("schedulingGates").each(&spec.scheduling_gates) {
        check_label_key(&gate.name, path, invalid);
        invalid.require(seen.insert(&gate.name), path, "is a duplicate");
    }
}

fn check_toleration(toleration: &Toleration, path: Path<'_>, features: Features, invalid: &mut Invalid) {
    let Toleration { key, operator, value, effect, toleration_seconds } = toleration;
    if !key.is_empty() {
        check_label_key(key, path.field("key"), invalid);
    }

    let operator_path = path.field("operator");
    match operator {
        TolerationOperator::Exists => invalid.require(value.is_empty(), operator_path, "Exists takes no value"),
        TolerationOperator::Equal => {
            invalid.require(!key.is_empty(), operator_path, "must be Exists when the key is empty");
            check_label_value(value, path.field("value"), invalid);
        }
        TolerationOperator::Gt | TolerationOperator::Lt => {
            let gate = Gate::TaintTolerationComparisonOperators;
            let message =
                format_args!("must be Equal or Exists: {operator} needs the feature gate {gate}, which is off");
            invalid.require(features.is_on(gate), operator_path, message);
            invalid.require(!key.is_empty(), operator_path, "must be Exists when the key is empty");
            if toleration.integer_value().is_none() {
                refuse_text(value, "a 64-bit integer without a leading '+' or zero", path.field("value"), invalid);
            }
        }
    }

    if toleration_seconds.is_some() && *effect != Effect::NoExecute {
        invalid.add(path.field("effect"), "must be NoExecute with tolerationSeconds");
    }
}

fn check_labels(labels: &Labels, path: Path<'_>, invalid: &mut Invalid) {
    for (key, value) in labels.iter() {
        check_label_key(key, path, invalid);
        check_label_value(value, path.entry(key), invalid);
    }
}

fn check_label_key(key: &str, path: Path<'_>, invalid: &mut Invalid) {
    if !names::is_qualified_name(key) {
        let expected = "a valid key: an optional DNS name and '/', then up to 63 letters, digits, '-', '_' and '.'";
        refuse_text(key, expected, path, invalid);
    }
}

fn check_label_value(value: &str, path: Path<'_>, invalid: &mut Invalid) {
    if !names::is_label_value(value) {
        let expected =
            "a valid label value: up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
        refuse_text(value, expected, path, invalid);
    }
}

fn check_dns_subdomain(name: &str, path: Path<'_>, invalid: &mut Invalid) {
    if !names::is_dns_subdomain(name) {
        refuse_text(name, "a valid name: lower-case letters, digits, '-' and '.'", path, invalid);
    }
}

fn check_dns_label(name: &str, path: Path<'_>, invalid: &mut Invalid) {
    if !names::is_dns_label(name) {
        refuse_text(name, "a valid name: up to 63 lower-case letters, digits and '-'", path, invalid);
    }
}

#[cold]
fn refuse_text(text: &str, expected: &str, path: Path<'_>, invalid: &mut Invalid) {
    if text.is_empty() {
        invalid.add(path, "is required");
    } else {
        invalid.add(path, format_args!("{text:?} is not {expected}"));
    }
}

/// Checks the `name` of an entry in a list whose names must differ, and adds it to `seen`.
fn check_unique_name<'a>(name: &'a Text, seen: &mut HashSet<&'a str>, entry_path: Path<'_>, invalid: &mut Invalid) {
    let path = entry_path.field("name");
    check_dns_label(name, path, invalid);
    invalid.require(seen.insert(name), path, format_args!("{name:?} is used twice"));
}
