//! The API server's checks on every field that placement reads.

mod affinity;
mod claims;
mod containers;

use std::fmt::Display;

pub use self::{affinity::label_selector, claims::companion};
use super::Invalid;
use super::invalid::Path;
use crate::model::{Effect, Labels, Pod, Text, Toleration, TolerationOperator, Version, names};

pub fn pod(pod: &Pod, at: Path<'_>, version: Version) -> Result<(), Invalid> {
    let mut found = Invalid::default();
    let (invalid, spec) = (&mut found, &pod.spec);
    labels(&pod.metadata.labels, at.field("metadata.labels"), invalid);
    let controllers = pod.metadata.owner_references.iter().filter(|owner| owner.controller);
    invalid.require(controllers.count() <= 1, at.field("metadata.ownerReferences"), "only one can be the controller");
    let at = at.field("spec");
    containers::all(spec, at, invalid);
    let shares_network_alone = spec.host_network && spec.host_users == Some(false);
    invalid.require(
        !shares_network_alone || version.minor >= 36,
        at.field("hostNetwork"),
        "cannot be set with hostUsers: false",
    );
    affinity::all(spec, at, invalid);
    claims::of_pod(pod, at, invalid);
    labels(&spec.node_selector, at.field("nodeSelector"), invalid);
    for (at, it) in at.field("tolerations").each(&spec.tolerations) {
        toleration(it, at, invalid);
    }
    if !spec.node_name.is_empty() {
        object_name(&spec.node_name, at.field("nodeName"), invalid);
        invalid.require(
            spec.scheduling_gates.is_empty(),
            at.field("nodeName"),
            "cannot be set while schedulingGates are",
        );
    }
    for (index, gate) in spec.scheduling_gates.iter().enumerate() {
        let gates = at.field("schedulingGates");
        label_key(&gate.name, gates.index(index), invalid);
        invalid.require(!spec.scheduling_gates[..index].contains(gate), gates.index(index), "is a duplicate");
    }
    found.into_result()
}

fn toleration(toleration: &Toleration, at: Path<'_>, invalid: &mut Invalid) {
    let Toleration { key, operator, value, effect, toleration_seconds } = toleration;
    if !key.is_empty() {
        label_key(key, at.field("key"), invalid);
    }
    let operator_field = at.field("operator");
    match operator {
        TolerationOperator::Exists => invalid.require(value.is_empty(), operator_field, "Exists takes no value"),
        TolerationOperator::Equal => {
            invalid.require(!key.is_empty(), operator_field, "must be Exists when the key is empty");
            label_value(value, at.field("value"), invalid);
        }
        TolerationOperator::Gt | TolerationOperator::Lt => {
            invalid.add(
                operator_field,
                format_args!("must be Equal or Exists: {operator} needs a feature gate that is off by default"),
            );
        }
    }
    let may_have_seconds = *effect == Effect::NoExecute;
    invalid.require(
        toleration_seconds.is_none() || may_have_seconds,
        at.field("effect"),
        "must be NoExecute with tolerationSeconds",
    );
}

pub fn labels(labels: &Labels, at: Path<'_>, invalid: &mut Invalid) {
    for (key, value) in labels.iter() {
        label_key(key, at, invalid);
        label_value(value, at.entry(key), invalid);
    }
}

fn grammar(holds: bool, text: &str, what: impl Display, at: Path<'_>, invalid: &mut Invalid) {
    match (holds, text) {
        (true, _) => {}
        (false, "") => invalid.add(at, "is required"),
        (false, _) => invalid.add(at, format_args!("{text:?} is not {what}")),
    }
}

pub fn label_key(key: &str, at: Path<'_>, invalid: &mut Invalid) {
    let what = "a valid key: an optional DNS name and '/', then up to 63 letters, digits, '-', '_' and '.'";
    grammar(names::is_qualified_name(key), key, what, at, invalid);
}

fn label_value(value: &str, at: Path<'_>, invalid: &mut Invalid) {
    let what = "a valid label value: up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
    grammar(names::is_label_value(value), value, what, at, invalid);
}

fn object_name(name: &str, at: Path<'_>, invalid: &mut Invalid) {
    grammar(names::is_dns_subdomain(name), name, "a valid name: lower-case letters, digits, '-' and '.'", at, invalid);
}

fn short_name(name: &str, at: Path<'_>, invalid: &mut Invalid) {
    grammar(names::is_dns_label(name), name, "a valid name: up to 63 lower-case letters, digits and '-'", at, invalid);
}

/// Checks the `name` of an entry in a list whose names must differ.
fn unique_name<'a>(name: &'a Text, seen: &mut Vec<&'a Text>, at: Path<'_>, invalid: &mut Invalid) {
    short_name(name, at.field("name"), invalid);
    invalid.require(!seen.contains(&name), at.field("name"), format_args!("{name:?} is used twice"));
    seen.push(name);
}
