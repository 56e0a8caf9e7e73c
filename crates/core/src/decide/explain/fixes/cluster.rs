//! For each blocker, what whoever runs the cluster could do about it. Each remedy is also made on the draft's fork.

use super::step::{CostedStep, FixStep, Remedy, cost};
use crate::decide::Fork;
use crate::index::Slot;
use crate::manifest::node_edits::NodeEdit;
use crate::model::{Key, Node, Operator, PodInfo, Quantity, Requirement, Taint, Text, names};
use crate::rules::{Detail, Origin};

/// The domains of labels that a kubelet, a cloud or a device plugin sets.
const FACT_DOMAINS: [&str; 8] =
    ["kubernetes.io", "k8s.io", "nvidia.com", "amd.com", "google.com", "amazonaws.com", "k8s.aws", "azure.com"];

pub fn remedy(fork: &mut Fork, detail: &Detail, node: Slot) -> Remedy {
    let step = match detail {
        Detail::Cordon => uncordon(fork, node),
        Detail::Taint(taint) if taint.key == names::UNSCHEDULABLE => uncordon(fork, node),
        Detail::Taint(taint) => remove_taint(fork, node, taint),
        Detail::TemporaryTaint(taint) => await_taint(fork, node, taint),
        Detail::Label { origin: Origin::Field { .. }, .. } => None,
        Detail::Label { requirement, .. } => relabel(fork, node, requirement),
        Detail::Shortfall { resource, requested, allocatable, .. } if requested > allocatable => {
            repair_devices(fork, node, resource, *requested)
        }
        Detail::Shortfall { resource, requested, .. } => return free_resource(fork, node, resource, *requested),
        Detail::Port { holder: pod, .. }
        | Detail::PodAntiAffinity { pod, .. }
        | Detail::VolumeInUse { holder: pod, .. } => {
            return move_pod(fork, pod);
        }
        _ => None,
    };
    step.map_or(Remedy::Impossible, Remedy::Step)
}

/// Returns the node's name, or `None` if the edit does not apply to it.
fn edit_node(fork: &mut Fork, node: Slot, edit: &NodeEdit) -> Option<Text> {
    let mut edited = Node::clone(fork.snapshot().nodes.get(node));
    edit.apply(&mut edited).ok()?;
    let name = edited.name().clone();
    fork.put_node(edited);
    Some(name)
}

fn uncordon(fork: &mut Fork, node: Slot) -> Option<CostedStep> {
    let node = edit_node(fork, node, &NodeEdit::Cordon(false))?;
    Some(FixStep::Uncordon { node }.costing(cost::UNCORDON))
}

fn remove_taint(fork: &mut Fork, node: Slot, taint: &Taint) -> Option<CostedStep> {
    let is_for_a_condition = taint.key.starts_with("node.kubernetes.io/");
    // A taint that is named for a resource keeps other pods off the node's devices, so it has to stay.
    let guards_devices = fork.snapshot().nodes.get(node).status.allocatable.contains(&taint.key);
    if !is_for_a_condition && (taint.is_system() || guards_devices) {
        return None;
    }
    let node = edit_node(fork, node, &NodeEdit::RemoveTaint(taint.key.clone(), taint.effect))?;
    let step = if is_for_a_condition {
        FixStep::RepairNode { node, taint_key: taint.key.clone() }
    } else {
        FixStep::RemoveTaint { node, taint: taint.clone() }
    };
    Some(step.costing(cost::RECONFIGURE_NODE))
}

fn await_taint(fork: &mut Fork, node: Slot, taint: &Taint) -> Option<CostedStep> {
    let node = edit_node(fork, node, &NodeEdit::RemoveTaint(taint.key.clone(), taint.effect))?;
    Some(FixStep::AwaitTaint { node, taint: taint.clone() }.costing(cost::WAIT))
}

fn relabel(fork: &mut Fork, node: Slot, requirement: &Requirement) -> Option<CostedStep> {
    let key = requirement.key.clone();
    // Such a label states a fact, and changing it would only make it false.
    if key.split_once('/').is_some_and(|(domain, _)| FACT_DOMAINS.iter().any(|owner| domain.ends_with(owner))) {
        return None;
    }
    let step = match requirement.operator {
        Operator::In | Operator::Exists => {
            let value = requirement.values.first().cloned().unwrap_or("true".into());
            let node = edit_node(fork, node, &NodeEdit::SetLabel(key.clone(), value.clone()))?;
            FixStep::SetLabel { node, key, value }
        }
        Operator::NotIn | Operator::DoesNotExist => {
            let node = edit_node(fork, node, &NodeEdit::RemoveLabel(key.clone()))?;
            FixStep::RemoveLabel { node, key }
        }
        _ => return None,
    };
    Some(step.costing(cost::RECONFIGURE_NODE))
}

fn repair_devices(fork: &mut Fork, node: Slot, name: &Text, requested: i64) -> Option<CostedStep> {
    let resource = fork.snapshot().resources.get(name);
    let capacity = resource.capacity.at(node);
    if capacity < requested {
        return None;
    }
    let mut repaired = Node::clone(fork.snapshot().nodes.get(node));
    repaired.status.allocatable.insert(name, Quantity::from_units(capacity));
    let step = FixStep::RepairDevices {
        node: repaired.name().clone(),
        resource: name.clone(),
        count: resource.unhealthy(node),
    };
    fork.put_node(repaired);
    Some(step.costing(cost::REPAIR_DEVICES))
}

fn move_pod(fork: &mut Fork, pod: &Key) -> Remedy {
    match fork.snapshot().pod(pod) {
        None => Remedy::AlreadyDone,
        Some(running) if running.belongs_to_node() => Remedy::Impossible,
        Some(_) => {
            fork.evict(pod);
            Remedy::Step(FixStep::MovePod(pod.clone()).costing(cost::MOVE_POD))
        }
    }
}

/// Evicts the pods that are being deleted anyway, and then the smallest that is enough or, while none is, the largest.
fn free_resource(fork: &mut Fork, node: Slot, resource: &Text, requested: i64) -> Remedy {
    let lacking_on = |fork: &Fork| requested.saturating_sub(fork.snapshot().resources.get(resource).free.at(node));
    let held_by = |pod: &PodInfo| pod.shared.requests.of(resource);
    let amount = lacking_on(fork);
    if amount <= 0 {
        return Remedy::AlreadyDone;
    }

    let mut pods = Vec::new();
    let mut are_all_terminating = true;
    while lacking_on(fork) > 0 {
        let lacking = lacking_on(fork);
        let on_node = fork.snapshot().pods_by_node.on(node).iter();
        let holders = on_node.filter(|pod| held_by(pod) > 0 && !pod.belongs_to_node());
        let best_fit = holders.min_by_key(|pod| {
            let is_too_small = held_by(pod) < lacking;
            (!pod.is_terminating, is_too_small, held_by(pod).abs_diff(lacking), pod.shared.priority, &pod.key)
        });
        let Some(key) = best_fit.map(|pod| pod.key.clone()) else { return Remedy::Impossible };
        are_all_terminating &= fork.evict(&key).is_some_and(|pod| pod.is_terminating);
        pods.push(key);
    }
    let cost = if are_all_terminating { cost::WAIT } else { cost::FREE_ROOM + pods.len().min(9) as u32 };
    let node = fork.snapshot().nodes.name(node).clone();
    Remedy::Step(
        FixStep::FreeResource { node, resource: resource.clone(), amount, pods, are_all_terminating }.costing(cost),
    )
}
