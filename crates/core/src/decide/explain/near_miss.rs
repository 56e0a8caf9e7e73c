//! What the author of a label, resource or toleration that matches nothing probably meant.

use crate::index::Nodes;
use crate::model::{Accelerators, Effect, GpuUnit, Operator, RequirementRef, Taint, Text, Toleration};
use crate::rules::Cycle;
use crate::words::likeness;

const MIN_LIKENESS: f64 = 0.7;
/// A toleration's key must be closer than that to count as meant for a taint.
const MIN_TOLERATION_LIKENESS: f64 = 0.85;
/// Keeps a misspelt host name from costing a comparison with every node.
const MAX_COMPARED: usize = 200;

/// Of `known`, the name that is closest to `written`, if any is close.
pub fn nearest<'a>(written: &str, known: impl Iterator<Item = &'a Text>) -> Option<&'a Text> {
    let written_lower = written.to_lowercase();
    let mut best: Option<(f64, &Text)> = None;
    for name in known.take(MAX_COMPARED) {
        let closeness = closeness(written, &written_lower, name);
        if closeness >= MIN_LIKENESS && best.is_none_or(|(highest, _)| closeness > highest) {
            best = Some((closeness, name));
        }
    }
    best.map(|(_, name)| name)
}

/// As [`nearest`]. An amount of a card's memory or cores is never taken for a count of cards, or the other way round.
pub fn nearest_resource<'a>(
    written: &str,
    offered: impl Iterator<Item = &'a Text>,
    accelerators: &Accelerators,
) -> Option<&'a Text> {
    let is_fraction = |name: &str| accelerators.unit(name) == Some(GpuUnit::Fraction);
    nearest(written, offered.filter(|name| !is_fraction(name))).filter(|_| !is_fraction(written))
}

/// From 0 to 1. A name that holds the other, as `NVIDIA-A100-SXM4` does `a100`, counts as close.
fn closeness(written: &str, written_lower: &str, known: &str) -> f64 {
    let known_lower = known.to_lowercase();
    let shorter = written.len().min(known.len());
    let longer = written.len().max(known.len());
    let is_one_of_its_words = known_lower.split(['-', '_', '.', '/']).any(|word| word == written_lower);
    let is_substring = shorter >= 4 && (known_lower.contains(written_lower) || written_lower.contains(&known_lower));
    let floor = if is_one_of_its_words || is_substring { MIN_LIKENESS } else { 0.0 };

    // The edit distance is at least the difference in length, which is much cheaper to find.
    if 2 * shorter < longer { floor } else { likeness(written, known).max(floor) }
}

/// A label that a pod asks for, and that no node has.
#[derive(Clone, PartialEq)]
pub enum UnknownLabel {
    /// Its key is that of a taint.
    IsTaint(Taint),
    Key {
        key: Text,
        nearest: Option<Text>,
    },
    Value {
        key: Text,
        value: Text,
        nearest: Option<Text>,
    },
}

/// For `In`, this is the first value that no node has, even if others match.
pub fn unknown_label(requirement: RequirementRef<'_>, nodes: &Nodes) -> Option<UnknownLabel> {
    let RequirementRef { key, operator, values } = requirement;
    if matches!(operator, Operator::NotIn | Operator::DoesNotExist) {
        return None;
    }
    let label_index = nodes.label_index(key);
    if label_index.nodes.is_empty() {
        return Some(match nodes.taints().find(|(taint, _)| taint.key == *key) {
            Some((taint, _)) => UnknownLabel::IsTaint(taint.clone()),
            // A label that a vendor or a cloud does set is no misspelling of another.
            None if Accelerators::is_model_label(key) => UnknownLabel::Key { key: key.clone(), nearest: None },
            None => UnknownLabel::Key { key: key.clone(), nearest: nearest(key, nodes.label_keys()).cloned() },
        });
    }
    if operator != Operator::In {
        return None;
    }
    let value = values.iter().find(|value| label_index.domain_named(value).is_none())?;
    let other_values = label_index.values().map(|(known, _)| known).filter(|known| !values.contains(known));
    Some(UnknownLabel::Value { key: key.clone(), value: value.clone(), nearest: nearest(value, other_values).cloned() })
}

/// A toleration that was evidently written for a taint, and misses it.
pub struct FailedToleration {
    /// Its position among the pod's tolerations.
    pub index: usize,
    pub fault: TolerationFault,
    /// It matches no other taint either, so nothing is lost by correcting it.
    pub is_unused: bool,
}

/// The part of a toleration that differs from the taint, with the toleration's own value.
#[derive(Clone)]
pub enum TolerationFault {
    Key(Text),
    Effect(Effect),
    /// It has neither a value nor `operator: Exists`.
    NoValue,
    Value(Text),
}

pub fn failed_toleration(taint: &Taint, cycle: &Cycle<'_>) -> Option<FailedToleration> {
    if !cycle.cluster.is_meant_to_be_tolerated(taint) {
        return None;
    }
    let is_unused = |toleration: &Toleration| !cycle.nodes().taints().any(|(other, _)| toleration.tolerates(other));
    let is_meant_for_taint = |toleration: &Toleration| {
        let key = &toleration.key;
        let has_its_key =
            !key.is_empty() && (*key == taint.key || likeness(key, &taint.key) >= MIN_TOLERATION_LIKENESS);
        // Tolerating one team's taint and not another's is no mistake, but a GPU taint's value means nothing. Nor is
        // it a mistake that a bound set with `Gt` or `Lt` leaves some taints out.
        has_its_key && !toleration.compares() && (is_unused(toleration) || cycle.requests.contains(&taint.key))
    };
    let tolerations = &cycle.pod.spec.tolerations;
    // An edit distance takes a step for each pair of letters.
    let letters: usize = tolerations.iter().map(|toleration| toleration.key.len()).sum();
    cycle.budget.spend(letters * taint.key.len()).ok()?;
    let index = tolerations.iter().position(is_meant_for_taint)?;
    let toleration = &tolerations[index];

    let with_right_effect = Toleration { effect: taint.effect, ..toleration.clone() };
    let fault = if toleration.key != taint.key {
        TolerationFault::Key(toleration.key.clone())
    } else if with_right_effect.tolerates(taint) {
        TolerationFault::Effect(toleration.effect)
    } else if toleration.value.is_empty() {
        TolerationFault::NoValue
    } else {
        TolerationFault::Value(toleration.value.clone())
    };
    Some(FailedToleration { index, fault, is_unused: is_unused(toleration) })
}
