//! One sentence for the main cause of a pod's fitting nowhere, and a label for each stage of its funnel.

use itertools::Itertools;
use landfall_core::decide::explain::{InitReservation, MainCause, RequestOrigin, SelectorFault, Stage, SuitableNodes};
use landfall_core::model::{Labels, NodeTerm, RequirementRef, names};
use landfall_core::words::readable;

use super::detail::{detail, details};
use super::node_term;
use super::pitfall::{toleration_fault, unknown_label};
use crate::engine::PodVisibility;

pub fn main_cause(cause: &MainCause, visibility: &PodVisibility) -> String {
    match cause {
        MainCause::NoNodes => "There are no nodes to choose from.".into(),
        MainCause::NoSuchNode { node } => format!("nodeName skips the scheduler, and there is no node {node}."),
        MainCause::Kubelet { node, details: lacking, starts_anyway } => {
            let outcome = if *starts_anyway { "would start it without what it asks for" } else { "would refuse it" };
            format!(
                "nodeName skips the scheduler, and the kubelet of {node} {outcome}: {}.",
                details(lacking, visibility)
            )
        }
        MainCause::PreFilter { message, is_transient, .. } => {
            let advice = if *is_transient { " Ask again once that has passed." } else { "" };
            format!("The scheduler stops before it looks at any node: {message}.{advice}")
        }
        MainCause::NotOffered { resource, is_on_other_nodes, other_gpus, nearest } => {
            let no_node = if *is_on_other_nodes { "No suitable node" } else { "No node" };
            if !other_gpus.is_empty() {
                format!("{no_node} offers {resource}; the cluster has {}.", other_gpus.iter().format(", "))
            } else if let Some(nearest) = nearest {
                format!("{no_node} offers {resource}; did you mean {nearest}?")
            } else {
                format!("{no_node} offers {resource}.")
            }
        }
        MainCause::Unhealthy { resource, requested, node, unhealthy, capacity } => format!(
            "It needs {requested} {resource}, and {node} would have them, but {unhealthy} of its {capacity} are unhealthy."
        ),
        MainCause::TooSmall { resource, requested, origin, largest } => {
            let (needs, largest) = needs_and_has(resource, *requested, *origin, *largest);
            format!("{needs}, and the largest suitable node has {}.", if largest == "0" { "none" } else { &largest })
        }
        MainCause::HeldByDaemonSets { resource, requested, origin, most_left } => {
            let (needs, most_left) = needs_and_has(resource, *requested, *origin, *most_left);
            format!("{needs}, and DaemonSet and static pods leave at most {most_left} on a suitable node.")
        }
        MainCause::NoRoom { resource, requested, origin, most_free, reserved } => {
            let (needs, most_free) = needs_and_has(resource, *requested, *origin, *most_free);
            let example = reserved.as_ref().map(|reserved| init_reservation(reserved, resource, visibility));
            format!("{needs}, and at most {most_free} is free on a suitable node{}.", example.unwrap_or_default())
        }
        MainCause::Fragmented { resource, requested, free, most_free, nodes } => format!(
            "It needs {requested} {resource} on one node, but they are fragmented: {free} free on {}, at most \
             {most_free} on one node.",
            suitable(nodes)
        ),
        MainCause::Taken { resource, requested, free, nodes } => {
            format!("It needs {requested} {resource}, but they are taken: {free} free on {}.", suitable(nodes))
        }
        MainCause::NotSelected { fault, is_among_device_nodes } => {
            let no_node = if *is_among_device_nodes { "No node with the devices that it needs" } else { "No node" };
            selector_fault(fault, no_node, visibility)
        }
        MainCause::Cordoned { nodes } => format!("{} cordoned.", all_suitable(nodes, "is", "are")),
        MainCause::Tainted { nodes, taint, count, fault } => {
            let why = match fault {
                Some(fault) => format!("and the pod's toleration {}", toleration_fault(fault)),
                None => "which the pod does not tolerate".into(),
            };
            if matches!(nodes, SuitableNodes::Several(all) if all > count) {
                format!("{} tainted: {count} with {taint}, {why}.", all_suitable(nodes, "is", "are"))
            } else {
                format!("{} the taint {taint}, {why}.", all_suitable(nodes, "has", "have"))
            }
        }
        MainCause::Unsettled { nodes } => {
            format!(
                "Landfall could not tell whether it can have its devices on {}; a warning says why.",
                suitable(nodes)
            )
        }
        MainCause::Other { stage, node, detail: example, pod_affinity_terms } => {
            let requirement = stage_requirement(stage, *pod_affinity_terms);
            format!("No suitable node {requirement}; on {node}, {}.", details(example, visibility))
        }
    }
}

/// "It needs 4 cpu", and an amount to compare that with. Both are rounded, unless that would make them look equal.
fn needs_and_has(resource: &str, requested: i64, origin: RequestOrigin, available: i64) -> (String, String) {
    let look_equal = readable(resource, requested) == readable(resource, available);
    let show = |amount: i64| if look_equal { amount.to_string() } else { readable(resource, amount) };
    let purpose = match origin {
        RequestOrigin::Containers => "",
        RequestOrigin::InitContainer => " for an init container",
        RequestOrigin::Pod => " for the pod as a whole",
    };
    (format!("It needs {} {resource}{purpose}", show(requested)), show(available))
}

fn init_reservation(
    InitReservation { node, pod, amount }: &InitReservation,
    resource: &str,
    visibility: &PodVisibility,
) -> String {
    let pod = visibility.name(pod);
    format!(": on {node}, {pod} keeps the {} of its init container reserved", readable(resource, *amount))
}

fn suitable(nodes: &SuitableNodes) -> String {
    match nodes {
        SuitableNodes::One(name) => name.to_string(),
        SuitableNodes::Several(count) => format!("{count} suitable nodes"),
    }
}

/// The subject and verb of a sentence about all the suitable nodes.
fn all_suitable(nodes: &SuitableNodes, singular_verb: &str, plural_verb: &str) -> String {
    match nodes {
        SuitableNodes::One(name) => format!("The only suitable node, {name}, {singular_verb}"),
        SuitableNodes::Several(2) => format!("Both suitable nodes {plural_verb}"),
        SuitableNodes::Several(count) => format!("All {count} suitable nodes {plural_verb}"),
    }
}

fn selector_fault(fault: &SelectorFault, no_node: &str, visibility: &PodVisibility) -> String {
    match fault {
        SelectorFault::BoundIsNoInteger(requirement) => {
            format!("No node matches {}: Gt and Lt compare plain integers only.", requirement.to_ref())
        }
        SelectorFault::LabelIsNoInteger { requirement, label } => format!(
            "No suitable node matches {}: Gt and Lt compare plain integers, so a label such as {label:?} never does.",
            requirement.to_ref()
        ),
        SelectorFault::UnknownLabel(unknown) => unknown_label(unknown),
        SelectorFault::Detail(why) => format!("{no_node} is selected: {}.", detail(why, visibility)),
        SelectorFault::NoneMatchesAll { node_selector, terms } => {
            format!("{no_node} matches {}.", selector_and_terms(node_selector, terms))
        }
    }
}

fn selector_and_terms(node_selector: &Labels, terms: &[NodeTerm]) -> String {
    let mut parts = node_selector.iter().map(|label| RequirementRef::equals(label).to_string()).collect_vec();
    match terms {
        [] => {}
        [only] => parts.push(node_term(only)),
        several => parts.push(format!("({})", several.iter().map(node_term).join(" or "))),
    }
    parts.join(" and ")
}

/// It completes "No suitable node".
fn stage_requirement(stage: &Stage, pod_affinity_terms: usize) -> &'static str {
    match stage {
        Stage::HasDevices => "has the devices that it claims",
        Stage::HasSoundDevices => "has the devices that it needs in working order",
        Stage::HasFreeDevices => "has the claimed devices free",
        Stage::DeclaresFeatures => "declares the features that it needs",
        Stage::ReachesVolumes => "can get its volumes",
        Stage::HasFreeVolumes => "can attach its volumes now",
        Stage::HasTopologyKeys | Stage::KeepsSpread => "meets its topology spread",
        Stage::MeetsPodAffinity if pod_affinity_terms > 1 => {
            "meets its pod affinity, where one pod has to match all the terms"
        }
        Stage::MeetsPodAffinity => "meets its pod affinity",
        Stage::MeetsAntiAffinity => "is clear of pod anti-affinity",
        Stage::HasFreePorts => "has its host port free",
        Stage::IsReady => "is ready for pods yet",
        _ => "has room",
    }
}

/// It follows the number of nodes that are left after the stage.
pub fn stage(stage: &Stage) -> String {
    match stage {
        Stage::Candidates => "nodes".into(),
        Stage::Offers(resource) => format!("have {}", resource.name),
        Stage::HasDevices => "have the claimed devices".into(),
        Stage::Selected => "match the selector and affinity".into(),
        Stage::LargeEnough(resource) => format!("are large enough in {}", resource.name),
        Stage::DeclaresFeatures => "declare the needed features".into(),
        Stage::Uncordoned => "are not cordoned".into(),
        Stage::Tolerated => "have no untolerated taint".into(),
        Stage::HasSoundDevices => "have the devices untainted, in sound pools".into(),
        Stage::IsSettled => "are known to have the devices free".into(),
        Stage::ReachesVolumes => "can get the volumes".into(),
        Stage::HasTopologyKeys => "have the spread labels".into(),
        Stage::MeetsPodAffinity => "are near the required pods".into(),
        Stage::HasFree(resource) if resource.name == names::PODS => "can take another pod".into(),
        Stage::HasFree(resource) => format!("have enough {} free", resource.name),
        Stage::HasFreeDevices => "have those devices free".into(),
        Stage::HasFreePorts => "have the host ports free".into(),
        Stage::HasFreeVolumes => "can attach the volumes".into(),
        Stage::KeepsSpread => "keep the spread even".into(),
        Stage::MeetsAntiAffinity => "are clear of anti-affinity".into(),
        Stage::IsReady => "have no temporary taint".into(),
        Stage::PassesPreFilter => "can get what the pod claims".into(),
    }
}
