//! A sentence for each step of a fix, and the kubectl command that takes the step where there is one.

use itertools::Itertools;
use landfall_core::decide::explain::FixStep;
use landfall_core::decide::forecast::{GateStep, SecurityViolation};
use landfall_core::model::{Key, Operator, Requirement, names};
use landfall_core::words::readable;

use super::devices::{device_count, device_names};
use super::{field_path, plural};
use crate::engine::PodVisibility;

/// Up to this many holders are all named. Of more, two are.
const MAX_NAMED: usize = 3;

pub fn fix_step(step: &FixStep, visibility: &PodVisibility) -> String {
    match step {
        FixStep::RemoveNodeName => "Remove nodeName, and let the scheduler choose".into(),
        FixStep::Tolerate(taint) => format!("Tolerate the taint {taint}"),
        FixStep::CorrectToleration(taint) => format!("Correct the toleration to match {taint}"),
        FixStep::ReplaceRequirement { old, new, is_correction } => {
            replacement(if *is_correction { "Correct" } else { "Change" }, old, new)
        }
        FixStep::RemoveFromNodeSelector(old) => format!("Remove {} from the nodeSelector", old.to_ref()),
        FixStep::RemoveFromNodeAffinity(old) => format!("Remove {} from the required node affinity", old.to_ref()),
        FixStep::RemoveEmptyNodeAffinity => "Remove the required node affinity, whose terms are empty".into(),
        FixStep::ChangeHostPort { old, new } => format!("Use host port {new} instead of {old}"),
        FixStep::RaiseMaxSkew { key, old, new } => format!("Raise maxSkew over {key} from {old} to {new}"),
        FixStep::SoftenSpread { key } => format!("Make the spread over {key} ScheduleAnyway"),
        FixStep::SoftenPodTerm { kind, index, key } => {
            format!("Make {} term {} (over {key}) preferred instead of required", kind.field(), index + 1)
        }
        FixStep::RequestLess { resource, old, new } => {
            format!("Ask for {} {resource} instead of {}", readable(resource, *new), readable(resource, *old))
        }
        FixStep::RenameResource { old, new } => format!("Ask for {new} instead of {old}"),
        FixStep::RemoveResource(resource) => format!("Do without {resource}"),
        FixStep::TolerateDeviceTaint { taint, kind, name, request, is_in_manifest } => {
            let remark = if *is_in_manifest { "" } else { ", by creating it again" };
            format!("Tolerate the device taint {taint} in request {request} of the {kind} {name}{remark}")
        }
        FixStep::RemoveDeviceTaint { taint, rule: Some(rule), .. } => {
            format!("Delete the DeviceTaintRule {rule}, if the reason for {taint} has passed")
        }
        FixStep::RemoveDeviceTaint { node, taint, rule: None, devices } => {
            format!("Repair {} of {node}, so that {taint} clears", device_names(devices))
        }
        FixStep::Uncordon { node } => format!("Uncordon {node}"),
        FixStep::RepairNode { node, taint_key } => format!("Repair {node}, so that {taint_key} clears"),
        FixStep::RemoveTaint { node, taint } => format!("Remove the taint {taint} from {node}"),
        FixStep::AwaitTaint { node, taint } => format!("Wait for {node} to lose the temporary taint {}", taint.key),
        FixStep::SetLabel { node, key, value } => format!("Label {node} with {key}={value}, if that is true of it"),
        FixStep::RemoveLabel { node, key } => format!("Remove the label {key} from {node}"),
        FixStep::RepairDevices { node, resource, count } => {
            format!("Repair the {count} unhealthy {resource} of {node}")
        }
        FixStep::FreeResource { node, resource, pods, are_all_terminating: true, .. } => {
            format!(
                "Wait for what is Terminating on {node} to give up its {resource}, or find what holds it up: {}",
                holders(pods, visibility)
            )
        }
        FixStep::FreeResource { node, resource, pods, .. } if resource == names::PODS => {
            format!("Free a pod's place on {node} (held by {})", holders(pods, visibility))
        }
        FixStep::FreeResource { node, resource, amount, pods, .. } => {
            format!("Free {} {resource} on {node} (held by {})", readable(resource, *amount), holders(pods, visibility))
        }
        FixStep::FreeDevices { node, count, claims } => {
            format!("Free {} on {node} (held by {})", device_count(*count), holders(claims, visibility))
        }
        FixStep::MovePod(pod) => format!("Wait for {} to finish, or move it", visibility.name(pod)),
        FixStep::AddNodes { group, count: 1 } => format!("Add 1 node to group {group}"),
        FixStep::AddNodes { group, count } => format!("Add {count} nodes to group {group}"),
        FixStep::AtGate(step) => gate_step(step, visibility),
    }
}

fn gate_step(step: &GateStep, visibility: &PodVisibility) -> String {
    match step {
        GateStep::RunFewerPods { set, old, new } => format!("Run {} of {set} instead of {old}", plural(*new, "pod")),
        GateStep::UseRecreate => "Use the strategy Recreate, which stops the old pods before it starts the new".into(),
        GateStep::RollWithoutSurge => "Set maxSurge to 0 and maxUnavailable to 1, to replace one pod at a time".into(),
        GateStep::DeleteFirst => "Delete the one that exists first, or choose another name".into(),
        GateStep::Resume(field) => format!("Remove {}", field_path(field)),
        GateStep::RemoveSchedulingGates => "Remove the schedulingGates, if nothing is meant to lift them".into(),
        GateStep::RemovePriorityClass => "Remove priorityClassName".into(),
        GateStep::MeetPodSecurity(violations) => {
            let change =
                |violation: &SecurityViolation| match violation.allowed.as_ref().filter(|value| !value.is_null()) {
                    Some(value) => format!("set {} to {value}", field_path(&violation.pointer)),
                    None => format!("remove {}", field_path(&violation.pointer)),
                };
            format!("In the pod's spec, {}", violations.iter().map(change).format(", "))
        }
        GateStep::SetLimit(resource) => format!("Give each container a {resource} limit that equals its request"),
        GateStep::AvoidNode(node) => format!("Keep the pods off {node}, with node affinity"),
        GateStep::RaiseQuota { quota, resource, old, new, .. } => {
            format!("Raise {resource} in ResourceQuota {quota} from {old} to {new}")
        }
        GateStep::DeletePendingPods(pods) => {
            format!("Delete what is Pending and holds quota: {}", holders(pods, visibility))
        }
        GateStep::UseQueue(queue) => format!("Submit it to the LocalQueue {queue}"),
        GateStep::PreferTopology(level) => format!("Prefer one {level} instead of requiring it"),
        GateStep::RaiseNominalQuota { cluster_queue, flavor, resource, old, new } => {
            format!(
                "Raise the nominal quota of {resource} in flavor {flavor} of ClusterQueue {cluster_queue} from {old} to {new}"
            )
        }
        GateStep::Repack { cordon, moves } => {
            let pods = moves.iter().map(|one| one.pod.clone()).collect_vec();
            let nodes = if let [only] = &cordon[..] { only.to_string() } else { plural(cordon.len() as u64, "node") };
            format!("Move {} to make room on {nodes}; `landfall repack` has the steps", holders(&pods, visibility))
        }
        GateStep::Create { kind, name } => format!("Create the {kind} {name}"),
    }
}

fn replacement(verb: &str, old: &Requirement, new: &Requirement) -> String {
    match (&old.values[..], &new.values[..]) {
        ([from], [to]) if old.key == new.key && old.operator == Operator::In => {
            format!("{verb} {} from {from:?} to {to:?}", old.key)
        }
        _ => format!("{verb} {} to {}", old.to_ref(), new.to_ref()),
    }
}

pub(super) fn holders(keys: &[Key], visibility: &PodVisibility) -> String {
    let mut names = keys.iter().map(|key| visibility.name(key));
    if keys.len() <= MAX_NAMED {
        return names.join(" and ");
    }
    format!("{} and {} more", names.take(2).format(", "), keys.len() - 2)
}

/// The command, quoted for a POSIX shell.
pub fn kubectl_command(step: &FixStep) -> Option<String> {
    let (verb, change, flag): (&[&str], _, _) = match step {
        FixStep::Uncordon { .. } => (&["uncordon"], None, None),
        FixStep::RemoveTaint { taint, .. } => (&["taint", "nodes"], Some(format!("{taint}-")), None),
        FixStep::SetLabel { key, value, .. } => {
            (&["label", "nodes"], Some(format!("{key}={value}")), Some("--overwrite"))
        }
        FixStep::RemoveLabel { key, .. } => (&["label", "nodes"], Some(format!("{key}-")), Some("--overwrite")),
        _ => return None,
    };
    let operands = [step.node()?.as_str()].into_iter().chain(change.as_deref()).collect_vec();
    // A name from a hand-written cluster file could pass for a flag.
    if operands.iter().any(|operand| operand.starts_with('-')) {
        return None;
    }
    shlex::try_join(["kubectl"].iter().chain(verb).chain(&operands).copied().chain(flag)).ok()
}
