//! For each blocker, the least change to the pod's spec that gets past it.
//!
//! `spec` is the JSON as its author wrote it, and each remedy edits it in place, so that a fix keeps the author's form.

use itertools::Itertools;
use serde_json::{Value, json};

use super::requests;
use super::step::{CostedStep, FixStep, PodTermKind, cost};
use crate::decide::explain::near_miss::{self, UnknownLabel, failed_toleration};
use crate::index::Slot;
use crate::model::{Effect, HostPort, NodeTerm, Operator, Requirement, Taint, Text, Toleration, names};
use crate::rules::{Cycle, Detail, Origin, RequestOwner};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const HIGHEST_PORT: i32 = 65535;

pub fn remedy(spec: &mut Value, detail: &Detail, node: Slot, cycle: &Cycle<'_>) -> Option<CostedStep> {
    match detail {
        Detail::Taint(taint) if !taint.is_system() => Some(tolerate(spec, taint, cycle)),
        Detail::Label { origin: Origin::NodeSelector, requirement, actual } => {
            change_node_selector(spec, requirement, actual.as_ref(), node, cycle)
        }
        Detail::Label { origin: Origin::Expression { term, index }, requirement, actual } => {
            let written = spec.pointer_mut(&format!("{}/matchExpressions/{index}", term_pointer(*term)))?;
            change_expression(written, requirement, actual.as_ref(), node, cycle)
                .or_else(|| remove_requirement(spec, *term, "matchExpressions", *index, requirement))
        }
        Detail::Label { origin: Origin::Field { term, index }, requirement, .. } => {
            remove_requirement(spec, *term, "matchFields", *index, requirement)
        }
        Detail::EmptyTerm => {
            remove_field(spec, "/affinity/nodeAffinity", REQUIRED)?;
            Some(FixStep::RemoveEmptyNodeAffinity.costing(cost::CORRECT))
        }
        Detail::Port { port, .. } => change_host_port(spec, port, node, cycle),
        Detail::Shortfall { resource, used, allocatable, .. } => {
            requests::remedy(spec, resource, allocatable.saturating_sub(*used), node, cycle)
        }
        Detail::Devices(shortfall) if shortfall.owner == RequestOwner::ExtendedResource && shortfall.matching > 0 => {
            requests::remedy(spec, &shortfall.claim, shortfall.free as i64, node, cycle)
        }
        Detail::Skew { constraint, count, minimum, .. } => raise_max_skew(spec, *constraint, count - minimum, cycle),
        Detail::NoTopologyKey { constraint, key } => soften_spread(spec, *constraint, key),
        Detail::UnmetPodAffinity { term, key, .. } => soften_pod_term(spec, PodTermKind::Affinity, *term, key),
        Detail::PodAntiAffinity { term: Some(term), key, .. } => {
            soften_pod_term(spec, PodTermKind::AntiAffinity, *term, key)
        }
        _ => None,
    }
}

pub fn drop_node_name(spec: &mut Value) -> Option<CostedStep> {
    remove_field(spec, "", "nodeName")?;
    Some(FixStep::RemoveNodeName.costing(cost::RELAX))
}

fn tolerate(spec: &mut Value, taint: &Taint, cycle: &Cycle<'_>) -> CostedStep {
    let mut toleration = json!({ "key": taint.key, "operator": "Equal", "value": taint.value, "effect": taint.effect });
    if taint.value.is_empty() {
        remove_field(&mut toleration, "", "value");
    }

    // The same toleration cannot be corrected for two taints.
    let is_still_as_written = |index: usize| {
        let written = serde_json::from_value::<Toleration>(spec["tolerations"][index].clone());
        written.is_ok_and(|written| written == cycle.pod.spec.tolerations[index])
    };
    if let Some(failed) = failed_toleration(taint, cycle)
        && failed.is_unused
        && is_still_as_written(failed.index)
    {
        spec["tolerations"][failed.index] = toleration;
        return FixStep::CorrectToleration(taint.clone()).costing(cost::CORRECT);
    }

    append(&mut spec["tolerations"], toleration);
    let guards_unused_gpus = cycle.accelerators().is_gpu(&taint.key) && !cycle.asks_for_gpus();
    let is_meant_to_repel_it = taint.effect == Effect::NoExecute || guards_unused_gpus;
    FixStep::Tolerate(taint.clone()).costing(if is_meant_to_repel_it { cost::RELAX } else { cost::TOLERATE })
}

/// Another requirement in the place of one that the node does not meet.
struct Substitute {
    requirement: Requirement,
    /// It is what the author meant, rather than something looser.
    is_correction: bool,
}

impl Substitute {
    /// The requirement with its misspelling corrected, if it has one and the node then meets it.
    fn correcting(old: &Requirement, node: Slot, cycle: &Cycle<'_>) -> Option<Self> {
        let labels = &cycle.nodes().get(node).metadata.labels;
        let mut requirement = old.clone();
        match near_miss::unknown_label(old.to_ref(), cycle.nodes())? {
            UnknownLabel::Key { nearest, .. } => requirement.key = nearest?,
            UnknownLabel::Value { value: misspelt, .. } => {
                let meant = near_miss::nearest(&misspelt, labels.get(&old.key).into_iter())?;
                for value in requirement.values.iter_mut().filter(|value| **value == misspelt) {
                    *value = meant.clone();
                }
            }
            UnknownLabel::IsTaint(_) => return None,
        }
        requirement.to_ref().matches(labels).then_some(Self { requirement, is_correction: true })
    }

    /// Lets in the node's `actual` value, and no more than that takes.
    fn widening(old: &Requirement, actual: &Text) -> Option<Self> {
        let old_values = old.values.iter().cloned();
        let values = match old.operator {
            Operator::In => old_values.chain([actual.clone()]).collect_vec(),
            Operator::NotIn => old_values.filter(|value| value != actual).collect(),
            Operator::Gt => vec![actual.parse::<u64>().ok()?.checked_sub(1)?.to_string().into()],
            Operator::Lt => vec![actual.parse::<u64>().ok()?.checked_add(1)?.to_string().into()],
            _ => Vec::new(),
        };
        (!values.is_empty()).then(|| Self { requirement: Requirement { values, ..old.clone() }, is_correction: false })
    }

    /// Selects the node's `actual` value instead. One host name is not offered for another.
    fn switching(old: &Requirement, actual: &Text) -> Option<Self> {
        let requirement = Requirement::new(&old.key, Operator::In, [actual.clone()]);
        (old.key != names::HOSTNAME).then_some(Self { requirement, is_correction: false })
    }

    fn into_step(self, old: &Requirement) -> CostedStep {
        let Self { requirement: new, is_correction } = self;
        let step = FixStep::ReplaceRequirement { old: old.clone(), new, is_correction };
        step.costing(if is_correction { cost::CORRECT } else { cost::RELAX })
    }
}

fn change_node_selector(
    spec: &mut Value,
    old: &Requirement,
    actual: Option<&Text>,
    node: Slot,
    cycle: &Cycle<'_>,
) -> Option<CostedStep> {
    let substitute = Substitute::correcting(old, node, cycle).or_else(|| Substitute::switching(old, actual?));
    let Some(substitute) = substitute else {
        remove_field(spec, "/nodeSelector", &old.key)?;
        // Selecting by a taint was an attempt to get onto those nodes.
        let is_mistake = cycle.nodes().get(node).spec.taints.iter().any(|taint| taint.key == old.key);
        let cost = if is_mistake { cost::CORRECT } else { cost::REMOVE_CONSTRAINT };
        return Some(FixStep::RemoveFromNodeSelector(old.clone()).costing(cost));
    };
    let selector = spec.get_mut("nodeSelector")?.as_object_mut()?;
    selector.shift_remove(old.key.as_str())?;
    selector.insert(substitute.requirement.key.to_string(), json!(substitute.requirement.values.first()?));
    Some(substitute.into_step(old))
}

fn change_expression(
    written: &mut Value,
    old: &Requirement,
    actual: Option<&Text>,
    node: Slot,
    cycle: &Cycle<'_>,
) -> Option<CostedStep> {
    let substitute = Substitute::correcting(old, node, cycle).or_else(|| Substitute::widening(old, actual?))?;
    *written = json!(substitute.requirement);
    Some(substitute.into_step(old))
}

fn remove_requirement(
    spec: &mut Value,
    term: usize,
    list: &str,
    index: usize,
    old: &Requirement,
) -> Option<CostedStep> {
    let pointer = term_pointer(term);
    remove_entry(spec, &pointer, list, index)?;
    // An empty term would match no node, where the point is that it now matches any.
    if serde_json::from_value::<NodeTerm>(spec.pointer(&pointer)?.clone()).ok()?.is_empty() {
        remove_field(spec, "/affinity/nodeAffinity", REQUIRED)?;
    }
    Some(FixStep::RemoveFromNodeAffinity(old.clone()).costing(cost::REMOVE_CONSTRAINT))
}

/// Moves the port to the next number that neither this pod nor one on the node uses.
fn change_host_port(spec: &mut Value, old: &HostPort, node: Slot, cycle: &Cycle<'_>) -> Option<CostedStep> {
    let admitted = &cycle.pod.spec;
    let of_other_pods = cycle.cluster.pods_by_node.on(node).iter().flat_map(|pod| pod.shared.host_ports.clone());
    let in_use: foldhash::HashSet<_> =
        admitted.host_ports(cycle.features).chain(of_other_pods).map(|held| held.port).collect();
    let new = (old.port..=HIGHEST_PORT).find(|number| !in_use.contains(number))?;

    for (list, containers) in [("containers", &admitted.containers), ("initContainers", &admitted.init_containers)] {
        for (container_index, container) in containers.iter().enumerate() {
            let Some(port_index) = container.ports.iter().position(|port| port.on_host().as_ref() == Some(old)) else {
                continue;
            };
            let written = spec.pointer_mut(&format!("/{list}/{container_index}/ports/{port_index}"))?;
            if admitted.host_network {
                written["containerPort"] = new.into();
            }
            written["hostPort"] = new.into();
            return Some(FixStep::ChangeHostPort { old: old.clone(), new }.costing(cost::RELAX));
        }
    }
    None
}

/// `skew` is how many more matching pods the node's domain has than the emptiest, before this pod is added.
fn raise_max_skew(spec: &mut Value, index: usize, skew: i64, cycle: &Cycle<'_>) -> Option<CostedStep> {
    let constraint = cycle.pod.spec.topology_spread_constraints.get(index)?;
    let own_labels = &cycle.pod.metadata.labels;
    let counts_itself = constraint.label_selector.as_ref().is_some_and(|selector| selector.matches(own_labels));
    let new = skew + i64::from(counts_itself);
    *spec.pointer_mut(&format!("/topologySpreadConstraints/{index}/maxSkew"))? = new.into();
    let step = FixStep::RaiseMaxSkew { key: constraint.topology_key.clone(), old: constraint.max_skew, new };
    Some(step.costing(cost::RELAX))
}

fn soften_spread(spec: &mut Value, index: usize, key: &Text) -> Option<CostedStep> {
    let constraints = spec.get_mut("topologySpreadConstraints")?.as_array_mut()?;
    let is_soft_over_key = |constraint: &Value| {
        constraint["topologyKey"] == key.as_str() && constraint["whenUnsatisfiable"] == "ScheduleAnyway"
    };
    // The API server refuses two soft constraints over one key.
    if constraints.iter().any(is_soft_over_key) {
        remove_entry(spec, "", "topologySpreadConstraints", index)?;
    } else {
        let constraint = constraints.get_mut(index)?;
        remove_field(constraint, "", "minDomains");
        constraint["whenUnsatisfiable"] = "ScheduleAnyway".into();
    }
    Some(FixStep::SoftenSpread { key: key.clone() }.costing(cost::REMOVE_CONSTRAINT))
}

fn soften_pod_term(spec: &mut Value, kind: PodTermKind, index: usize, key: &Text) -> Option<CostedStep> {
    let field = kind.field();
    let term = remove_entry(spec, &format!("/affinity/{field}"), REQUIRED, index)?;
    append(&mut spec["affinity"][field][PREFERRED], json!({ "weight": 100, "podAffinityTerm": term }));
    Some(FixStep::SoftenPodTerm { kind, index, key: key.clone() }.costing(cost::RELAX))
}

fn term_pointer(term: usize) -> String {
    format!("/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms/{term}")
}

/// Removes a field of the map at the pointer `parent`, and each map above it that this leaves empty.
fn remove_field(spec: &mut Value, parent: &str, field: &str) -> Option<Value> {
    let fields = spec.pointer_mut(parent)?.as_object_mut()?;
    let removed = fields.shift_remove(field)?;
    if fields.is_empty()
        && let Some((grandparent, parent_name)) = parent.rsplit_once('/')
    {
        remove_field(spec, grandparent, parent_name);
    }
    Some(removed)
}

/// Removes an entry of a list, and the list with its last entry.
fn remove_entry(spec: &mut Value, parent: &str, field: &str, index: usize) -> Option<Value> {
    let list = spec.pointer_mut(parent)?.get_mut(field)?.as_array_mut().filter(|list| index < list.len())?;
    let removed = list.remove(index);
    if list.is_empty() {
        remove_field(spec, parent, field);
    }
    Some(removed)
}

/// Adds an entry to a list, which may not exist yet.
pub fn append(list: &mut Value, entry: Value) {
    match list {
        Value::Array(entries) => entries.push(entry),
        absent => *absent = json!([entry]),
    }
}
