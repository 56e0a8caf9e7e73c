//! What the author of a name that nothing has probably meant.

use crate::index::Nodes;
use crate::model::{Operator, RequirementRef, Taint, Text, Toleration};
use crate::rules::Cycle;
use crate::words::likeness;

const LEAST_LIKENESS: f64 = 0.7;
/// Keeps a misspelt host name from costing a comparison with every node.
const MAX_COMPARED: usize = 200;

/// Of `known`, the closest to `written`, if any is close. One that holds the other, as `NVIDIA-A100-SXM4` does `a100`,
/// counts as close.
pub fn nearest<'a>(written: &str, known: impl Iterator<Item = &'a Text>) -> Option<&'a Text> {
    let lower = written.to_lowercase();
    let merit = |known: &Text| {
        let (known_lower, lengths) = (known.to_lowercase(), [written.len(), known.len()]);
        let (short, long) = (lengths[0].min(lengths[1]), lengths[0].max(lengths[1]));
        let is_part = known_lower.split(['-', '_', '.', '/']).any(|word| word == lower)
            || short >= 4 && (known_lower.contains(&lower) || lower.contains(&known_lower));
        let floor = if is_part { LEAST_LIKENESS } else { 0.0 };
        // The distance is at least the difference in length, which is much cheaper to find.
        if 2 * short < long { floor } else { likeness(written, known).max(floor) }
    };
    let merits = known.take(MAX_COMPARED).map(|known| (merit(known), known));
    merits.filter(|(merit, _)| *merit >= LEAST_LIKENESS).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, known)| known)
}

/// Why a requirement that needs a label matches no node at all.
pub enum Unmet<'a> {
    IsTaint(&'a Taint),
    UnknownKey { nearest: Option<&'a Text> },
    UnknownValue { value: &'a Text, nearest: Option<&'a Text> },
}

/// For `In`, the first value that no node has, even if others match.
pub fn unmet<'a>(test: RequirementRef<'a>, nodes: &'a Nodes) -> Option<Unmet<'a>> {
    let topology = nodes.label_index(test.key);
    if matches!(test.operator, Operator::NotIn | Operator::DoesNotExist) {
        return None;
    }
    if topology.nodes.is_empty() {
        let taint = nodes.taints().map(|(taint, _)| taint).find(|taint| taint.key == *test.key);
        return Some(
            taint.map_or_else(|| Unmet::UnknownKey { nearest: nearest(test.key, nodes.label_keys()) }, Unmet::IsTaint),
        );
    }
    let value =
        test.values.iter().find(|value| test.operator == Operator::In && topology.domain_named(value).is_none())?;
    let others = topology.values().map(|(known, _)| known).filter(|known| !test.values.contains(known));
    Some(Unmet::UnknownValue { value, nearest: nearest(value, others) })
}

impl Unmet<'_> {
    pub fn sentence(&self, key: &str) -> String {
        let hint = |nearest: &Option<&Text>| nearest.map_or(".".into(), |nearest| format!("; did you mean {nearest}?"));
        match self {
            Self::IsTaint(taint) => {
                format!("No node has the label {key}: {taint} is a taint, which takes a toleration, not a selector.")
            }
            Self::UnknownKey { nearest } => format!("No node has the label {key}{}", hint(nearest)),
            Self::UnknownValue { value, nearest } => format!("No node has the label {key}={value}{}", hint(nearest)),
        }
    }
}

/// A toleration that was evidently written for a taint, and misses it.
pub struct FailedToleration {
    pub index: usize,
    pub fault: String,
    /// It matches no other taint either, so nothing is lost by correcting it.
    pub is_idle: bool,
}

pub fn failed_toleration(taint: &Taint, cycle: &Cycle<'_>) -> Option<FailedToleration> {
    let tolerations = &cycle.pod.spec.tolerations;
    let is_for_it =
        |it: &Toleration| !it.key.is_empty() && (it.key == taint.key || likeness(&it.key, &taint.key) >= 0.85);
    let is_idle = |it: &Toleration| !cycle.nodes().taints().any(|(other, _)| it.tolerates(other));
    // Tolerating one team's taint and not another's is no mistake, but a GPU taint's value means nothing.
    let is_mistake = |it: &Toleration| is_idle(it) || cycle.requests.contains(&taint.key);
    let at = tolerations.iter().position(|it| !taint.is_system() && is_for_it(it) && is_mistake(it))?;
    let it = &tolerations[at];
    let fault = if it.key != taint.key {
        format!("has the key {}", it.key)
    } else if (Toleration { effect: taint.effect, ..it.clone() }).tolerates(taint) {
        format!("has the effect {}", it.effect)
    } else if it.value.is_empty() {
        "has no value and no `operator: Exists`".into()
    } else {
        format!("has the value {:?}", it.value)
    };
    Some(FailedToleration { index: at, fault, is_idle: is_idle(it) })
}
