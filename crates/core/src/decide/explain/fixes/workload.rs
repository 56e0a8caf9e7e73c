//! For each blocker, the least change to the pod's spec, as its author wrote it, that gets past it.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Step, cost, requests};
use crate::decide::explain::near_miss::{self, Unmet, failed_toleration};
use crate::index::Slot;
use crate::model::{Effect, HostPort, NodeTerm, Operator, Requirement, Taint, Text, Toleration, names};
use crate::rules::{Cycle, Detail, Origin};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub fn remedy(spec: &mut Value, detail: &Detail, node: Slot, cycle: &Cycle<'_>) -> Option<Step> {
    match detail {
        Detail::Taint(taint) if !taint.is_system() => tolerate(spec, taint, cycle),
        Detail::Label { origin: Origin::NodeSelector, requirement, actual } => {
            reselect(spec, requirement, actual.as_ref(), node, cycle)
        }
        Detail::Label { origin: Origin::Expression { term, index }, requirement, actual } => {
            let written = spec.pointer_mut(&format!("{}/matchExpressions/{index}", term_pointer(*term)))?;
            widen(written, requirement, actual.as_ref(), node, cycle)
                .or_else(|| drop_requirement(spec, *term, "matchExpressions", *index, requirement))
        }
        Detail::Label { origin: Origin::Field { term, index }, requirement, .. } => {
            drop_requirement(spec, *term, "matchFields", *index, requirement)
        }
        Detail::EmptyTerm => {
            remove(spec, "/affinity/nodeAffinity", REQUIRED)?;
            Some(Step::new(cost::CORRECT, "Remove the required node affinity, whose terms are empty".into()))
        }
        Detail::Port { port, .. } => move_port(spec, port, node, cycle),
        Detail::Shortfall { resource, used, allocatable, .. } => {
            requests::remedy(spec, resource, allocatable.saturating_sub(*used), node, cycle)
        }
        Detail::Skew { constraint, key, count, minimum, max_skew, .. } => {
            let own = cycle.pod.spec.topology_spread_constraints.get(*constraint)?;
            let adds_itself = own.label_selector.as_ref().is_some_and(|it| it.matches(&cycle.pod.metadata.labels));
            let needed = count - minimum + i64::from(adds_itself);
            *spec.pointer_mut(&format!("/topologySpreadConstraints/{constraint}/maxSkew"))? = needed.into();
            Some(
                Step::new(cost::RELAX, format!("Raise maxSkew over {key} from {max_skew} to {needed}"))
                    .about(format!("skew {key}")),
            )
        }
        Detail::NoTopologyKey { constraint, key } => soften_spread(spec, *constraint, key),
        Detail::NoCompanion { term, key, .. } => soften_term(spec, "podAffinity", *term, key),
        Detail::Repelled { term: Some(term), key, .. } => soften_term(spec, "podAntiAffinity", *term, key),
        _ => None,
    }
}

fn term_pointer(term: usize) -> String {
    format!("/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms/{term}")
}

/// Removes a field, and each map above it that this leaves empty.
fn remove(spec: &mut Value, parent: &str, field: &str) -> Option<Value> {
    let fields = spec.pointer_mut(parent)?.as_object_mut()?;
    let removed = fields.shift_remove(field)?;
    if let (true, Some((above, own))) = (fields.is_empty(), parent.rsplit_once('/')) {
        remove(spec, above, own);
    }
    Some(removed)
}

/// Removes an entry of a list, and the list with its last entry.
fn remove_entry(spec: &mut Value, parent: &str, field: &str, index: usize) -> Option<Value> {
    let list = spec.pointer_mut(parent)?.get_mut(field)?.as_array_mut().filter(|list| index < list.len())?;
    let removed = list.remove(index);
    if list.is_empty() {
        remove(spec, parent, field);
    }
    Some(removed)
}

fn append(list: &mut Value, entry: Value) {
    match list {
        Value::Array(entries) => entries.push(entry),
        absent => *absent = json!([entry]),
    }
}

pub fn drop_node_name(spec: &mut Value) -> Option<Step> {
    remove(spec, "", "nodeName").map(|_| Step::new(cost::RELAX, "Remove nodeName, and let the scheduler choose".into()))
}

fn tolerate(spec: &mut Value, taint: &Taint, cycle: &Cycle<'_>) -> Option<Step> {
    let mut narrow = json!({ "key": taint.key, "operator": "Equal", "value": taint.value, "effect": taint.effect });
    if taint.value.is_empty() {
        remove(&mut narrow, "", "value");
    }
    // The same toleration cannot be corrected for two taints.
    let is_untouched = |at: usize| {
        serde_json::from_value::<Toleration>(spec["tolerations"][at].clone())
            .is_ok_and(|it| it == cycle.pod.spec.tolerations[at])
    };
    if let Some(miss) = failed_toleration(taint, cycle).filter(|miss| miss.is_idle && is_untouched(miss.index)) {
        spec["tolerations"][miss.index] = narrow;
        return Some(Step::new(cost::CORRECT, format!("Correct the toleration to match {taint}")));
    }
    append(&mut spec["tolerations"], narrow);
    // Such taints are there to keep just this sort of pod away.
    let is_unwelcome = taint.effect == Effect::NoExecute || names::is_gpu(&taint.key) && cycle.requests.gpus() == 0;
    Some(Step::new(if is_unwelcome { cost::RELAX } else { cost::TOLERATE }, format!("Tolerate the taint {taint}")))
}

/// The requirement with its misspelling corrected, if it has one and the node then meets it.
fn corrected(requirement: &Requirement, node: Slot, cycle: &Cycle<'_>) -> Option<Requirement> {
    let mut corrected = requirement.clone();
    let labels = &cycle.nodes().get(node).metadata.labels;
    match near_miss::unmet(requirement.to_ref(), cycle.nodes())? {
        Unmet::UnknownKey { nearest } => corrected.key = nearest?.clone(),
        Unmet::UnknownValue { value, .. } => {
            let meant = near_miss::nearest(value, labels.get(&requirement.key).into_iter())?;
            corrected.values.iter_mut().filter(|it| *it == value).for_each(|it| *it = meant.clone());
        }
        Unmet::IsTaint(_) => return None,
    }
    corrected.to_ref().matches(labels).then_some(corrected)
}

fn replacement(cost: u32, old: &Requirement, new: &Requirement) -> Step {
    let verb = if cost == cost::CORRECT { "Correct" } else { "Change" };
    let description = match (&old.values[..], &new.values[..]) {
        ([from], [to]) if old.key == new.key && old.operator == Operator::In => {
            format!("{verb} {} from {from:?} to {to:?}", old.key)
        }
        _ => format!("{verb} {} to {}", old.to_ref(), new.to_ref()),
    };
    Step::new(cost, description)
}

fn reselect(spec: &mut Value, old: &Requirement, actual: Option<&Text>, node: Slot, cycle: &Cycle<'_>) -> Option<Step> {
    let other_value = || {
        Some((
            cost::RELAX,
            Requirement::new(&old.key, Operator::In, [actual.filter(|_| old.key != names::HOSTNAME)?.clone()]),
        ))
    };
    let Some((cost, new)) = corrected(old, node, cycle).map(|it| (cost::CORRECT, it)).or_else(other_value) else {
        remove(spec, "/nodeSelector", &old.key)?;
        // Selecting by a taint was an attempt to get onto those nodes.
        let is_mistake = cycle.nodes().get(node).spec.taints.iter().any(|taint| taint.key == old.key);
        let cost = if is_mistake { cost::CORRECT } else { cost::RELAX + 5 };
        return Some(Step::new(cost, format!("Remove {} from the nodeSelector", old.to_ref())));
    };
    let selector = spec.get_mut("nodeSelector")?.as_object_mut()?;
    selector.shift_remove(old.key.as_str())?;
    selector.insert(new.key.to_string(), json!(new.values.first()?));
    Some(replacement(cost, old, &new))
}

/// Lets in the node's own value, and no more than that takes.
fn widen(written: &mut Value, old: &Requirement, actual: Option<&Text>, node: Slot, cycle: &Cycle<'_>) -> Option<Step> {
    let widened = || {
        let (actual, values) = (actual?, old.values.iter().cloned());
        let values = match old.operator {
            Operator::In => values.chain([actual.clone()]).collect_vec(),
            Operator::NotIn => values.filter(|value| value != actual).collect(),
            Operator::Gt => vec![actual.parse::<u64>().ok()?.checked_sub(1)?.to_string().into()],
            Operator::Lt => vec![actual.parse::<u64>().ok()?.checked_add(1)?.to_string().into()],
            _ => Vec::new(),
        };
        (!values.is_empty()).then(|| (cost::RELAX, Requirement { values, ..old.clone() }))
    };
    let (cost, new) = corrected(old, node, cycle).map(|it| (cost::CORRECT, it)).or_else(widened)?;
    *written = json!(new);
    Some(replacement(cost, old, &new))
}

fn drop_requirement(spec: &mut Value, term: usize, list: &str, index: usize, old: &Requirement) -> Option<Step> {
    let pointer = term_pointer(term);
    remove_entry(spec, &pointer, list, index)?;
    // An empty term would match no node, where the point is that it now matches any.
    if serde_json::from_value::<NodeTerm>(spec.pointer(&pointer)?.clone()).ok()?.is_empty() {
        remove(spec, "/affinity/nodeAffinity", REQUIRED)?;
    }
    Some(Step::new(cost::RELAX + 5, format!("Remove {} from the required node affinity", old.to_ref())))
}

fn move_port(spec: &mut Value, port: &HostPort, node: Slot, cycle: &Cycle<'_>) -> Option<Step> {
    let (own, held) = (&cycle.pod.spec, cycle.cluster.pods_by_node.on(node));
    let in_use = own
        .host_ports()
        .chain(held.iter().flat_map(|pod| pod.shared.host_ports.clone()))
        .map(|it| it.port)
        .collect_vec();
    let free = (port.port..=65535).find(|number| !in_use.contains(number))?;
    for (field, containers) in [("containers", &own.containers), ("initContainers", &own.init_containers)] {
        for (at, container) in containers.iter().enumerate() {
            let Some(index) = container.ports.iter().position(|it| it.on_host().as_ref() == Some(port)) else {
                continue;
            };
            let written = spec.pointer_mut(&format!("/{field}/{at}/ports/{index}"))?;
            if own.host_network {
                written["containerPort"] = free.into();
            }
            written["hostPort"] = free.into();
            return Some(
                Step::new(cost::RELAX, format!("Use host port {free} instead of {port}")).about(port.to_string()),
            );
        }
    }
    None
}

fn soften_spread(spec: &mut Value, index: usize, key: &Text) -> Option<Step> {
    let constraints = spec.get_mut("topologySpreadConstraints")?.as_array_mut()?;
    if constraints.iter().any(|it| it["topologyKey"] == key.as_str() && it["whenUnsatisfiable"] == "ScheduleAnyway") {
        remove_entry(spec, "", "topologySpreadConstraints", index)?;
    } else {
        let constraint = constraints.get_mut(index)?;
        remove(constraint, "", "minDomains");
        constraint["whenUnsatisfiable"] = "ScheduleAnyway".into();
    }
    Some(Step::new(cost::RELAX + 5, format!("Make the spread over {key} ScheduleAnyway")))
}

fn soften_term(spec: &mut Value, kind: &str, index: usize, key: &Text) -> Option<Step> {
    let term = remove_entry(spec, &format!("/affinity/{kind}"), REQUIRED, index)?;
    append(&mut spec["affinity"][kind][PREFERRED], json!({ "weight": 100, "podAffinityTerm": term }));
    Some(Step::new(cost::RELAX, format!("Make {kind} term {} (over {key}) preferred instead of required", index + 1)))
}
