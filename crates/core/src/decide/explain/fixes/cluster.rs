//! For each blocker, what whoever runs the cluster could do about it.

use std::sync::Arc;

use itertools::Itertools;

use super::{Step, cost};
use crate::index::{Slot, Snapshot};
use crate::manifest::node_edits::NodeEdit;
use crate::model::{Event, Key, Kind, Node, Operator, PodInfo, Quantity, Requirement, ResourceClaim, Text, names};
use crate::rules::{Detail, Origin};
use crate::visibility::PodVisibility;
use crate::words::readable;

/// `None` if nothing can be done, and `Some(None)` if an earlier step has seen to it.
pub fn remedy(cluster: &mut Snapshot, detail: &Detail, node: Slot, visibility: &PodVisibility) -> Option<Option<Step>> {
    let name = cluster.nodes.name(node).clone();
    Some(Some(match detail {
        Detail::Taint(taint) if taint.key == names::UNSCHEDULABLE => {
            return remedy(cluster, &Detail::Cordon, node, visibility);
        }
        Detail::Cordon => {
            edit(cluster, node, NodeEdit::Cordon(false))?;
            step(cost::UNCORDON, format!("Uncordon {name}"), &["uncordon", &name])
        }
        Detail::Taint(taint) if taint.key.starts_with("node.kubernetes.io/") => {
            edit(cluster, node, NodeEdit::RemoveTaint(taint.key.clone(), taint.effect))?;
            step(cost::RECONFIGURE_NODE, format!("Repair {name}, so that {} clears", taint.key), &[])
        }
        // A taint named for a resource keeps other pods off the node's devices.
        Detail::Taint(taint)
            if !taint.is_system() && !cluster.nodes.get(node).status.allocatable.contains(&taint.key) =>
        {
            edit(cluster, node, NodeEdit::RemoveTaint(taint.key.clone(), taint.effect))?;
            step(
                cost::RECONFIGURE_NODE,
                format!("Remove the taint {taint} from {name}"),
                &["taint", "nodes", &name, &format!("{taint}-")],
            )
        }
        Detail::Label { origin, requirement, .. } if !matches!(origin, Origin::Field { .. }) => {
            label(cluster, node, requirement)?
        }
        Detail::Shortfall { resource, requested, allocatable, .. } if requested > allocatable => {
            repair(cluster, node, resource, *requested)?
        }
        Detail::Shortfall { resource, requested, .. } => {
            return make_room(cluster, node, resource, *requested, visibility);
        }
        Detail::Port { holder: pod, .. } | Detail::Repelled { pod, .. } | Detail::VolumeInUse { holder: pod, .. } => {
            let is_new = cluster.apply(&Event::Delete(Kind::Pod, pod.key.clone()));
            return Some(
                is_new.then(|| step(cost::FREE_ROOM + 5, format!("Wait for {pod} to finish, or move it"), &[])),
            );
        }
        Detail::Devices { wanted, matching, free, .. } if matching >= wanted => {
            release(cluster, node, wanted.saturating_sub(*free).max(1), visibility)?
        }
        _ => return None,
    }))
}

/// With no arguments there is no command.
fn step(cost: u32, description: String, arguments: &[&str]) -> Step {
    // A name from a hand-written file could pass for a flag.
    let is_usable = !arguments.is_empty() && !arguments.iter().any(|it| it.starts_with('-') && *it != "--overwrite");
    let command = shlex::try_join(["kubectl"].iter().chain(arguments).copied()).ok().filter(|_| is_usable);
    Step { changes_cluster: true, command, ..Step::new(cost, description) }
}

fn edit(cluster: &mut Snapshot, node: Slot, edit: NodeEdit) -> Option<()> {
    let mut changed = Node::clone(cluster.nodes.get(node));
    edit.apply(&mut changed).ok()?;
    cluster.apply(&Event::apply(changed));
    Some(())
}

/// Labels that a kubelet, a cloud or a device plugin sets state facts. Changing one would only make it false.
fn states_a_fact(key: &str) -> bool {
    const OWNERS: [&str; 8] =
        ["kubernetes.io", "k8s.io", "nvidia.com", "amd.com", "google.com", "amazonaws.com", "k8s.aws", "azure.com"];
    key.split_once('/').is_some_and(|(domain, _)| OWNERS.iter().any(|owner| domain.ends_with(owner)))
}

fn label(cluster: &mut Snapshot, node: Slot, Requirement { key, operator, values }: &Requirement) -> Option<Step> {
    let (change, argument) = match operator {
        _ if states_a_fact(key) => return None,
        Operator::In | Operator::Exists => {
            let value = values.first().cloned().unwrap_or("true".into());
            (NodeEdit::SetLabel(key.clone(), value.clone()), format!("{key}={value}"))
        }
        Operator::NotIn | Operator::DoesNotExist => (NodeEdit::RemoveLabel(key.clone()), format!("{key}-")),
        _ => return None,
    };
    let name = cluster.nodes.name(node).clone();
    let description = match change {
        NodeEdit::SetLabel(..) => format!("Label {name} with {argument}, if that is true of it"),
        _ => format!("Remove the label {key} from {name}"),
    };
    edit(cluster, node, change)?;
    Some(step(cost::RECONFIGURE_NODE, description, &["label", "nodes", &name, &argument, "--overwrite"]))
}

fn repair(cluster: &mut Snapshot, node: Slot, resource: &Text, requested: i64) -> Option<Step> {
    let (stock, mut repaired) = (cluster.resources.get(resource), Node::clone(cluster.nodes.get(node)));
    let (unhealthy, all) =
        Some((stock.unhealthy(node), stock.capacity.at(node))).filter(|&(_, all)| all >= requested)?;
    let description = format!("Repair the {unhealthy} unhealthy {resource} of {}", repaired.name());
    repaired.status.allocatable.insert(resource, Quantity::from_units(all));
    cluster.apply(&Event::apply(repaired));
    Some(step(cost::UNCORDON, description, &[]))
}

/// Picks the smallest pod that is enough or, while none is, the largest.
fn make_room(
    cluster: &mut Snapshot,
    node: Slot,
    resource: &Text,
    requested: i64,
    visibility: &PodVisibility,
) -> Option<Option<Step>> {
    let lacking = |cluster: &Snapshot| requested.saturating_sub(cluster.resources.get(resource).free.at(node));
    let (needed, mut leaving) = (lacking(cluster), Vec::new());
    while lacking(cluster) > 0 {
        let (lacking, held) = (lacking(cluster), |pod: &PodInfo| pod.shared.requests.of(resource));
        let holders = cluster.pods_by_node.on(node).iter().filter(|pod| held(pod) > 0 && !pod.belongs_to_node());
        let pod = holders
            .min_by_key(|pod| (held(pod) < lacking, held(pod).abs_diff(lacking), pod.shared.priority, &pod.key))?
            .key
            .clone();
        cluster.apply(&Event::Delete(Kind::Pod, pod.clone()));
        leaving.push(pod);
    }
    let what = if resource == names::PODS {
        "a pod's place".into()
    } else {
        format!("{} {resource}", readable(resource, needed))
    };
    let description =
        format!("Free {what} on {} (held by {})", cluster.nodes.name(node), some_of(&leaving, visibility));
    Some((!leaving.is_empty()).then(|| {
        step(cost::FREE_ROOM + leaving.len().min(9) as u32, description, &[]).about(format!("free {resource}"))
    }))
}

/// Releases claims that hold devices of the node, until `count` more are free.
fn release(cluster: &mut Snapshot, node: Slot, count: usize, visibility: &PodVisibility) -> Option<Step> {
    let pools = cluster
        .devices
        .local(node)
        .iter()
        .map(|it| (&it.facts.slice.spec.driver, &it.facts.slice.spec.pool.name))
        .collect_vec();
    let held = |claim: &Arc<ResourceClaim>| {
        let results = claim.status.allocation.iter().flat_map(|allocation| &allocation.devices.results);
        results
            .filter(|it| {
                !it.admin_access && pools.iter().any(|&(driver, pool)| it.pool == *pool && it.driver == *driver)
            })
            .count()
    };
    let (mut freed, mut claims) = (0, Vec::new());
    for claim in cluster.catalog.all::<ResourceClaim>().filter(|claim| held(claim) > 0) {
        freed += held(claim);
        claims.push(claim.key());
        if freed >= count {
            break;
        }
    }
    claims.first()?;
    let description =
        format!("Free {freed} devices on {} (held by {})", cluster.nodes.name(node), some_of(&claims, visibility));
    cluster.extend(claims.into_iter().map(|claim| Event::Delete(Kind::ResourceClaim, claim)));
    Some(step(cost::FREE_ROOM, description, &[]))
}

fn some_of(keys: &[Key], visibility: &PodVisibility) -> String {
    let mut named = keys.iter().map(|key| visibility.redact(key));
    match keys.len() {
        ..4 => named.join(" and "),
        count => format!("{} and {} more", named.take(2).format(", "), count - 2),
    }
}
