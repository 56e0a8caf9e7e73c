//! LeaderWorkerSet: groups of one leader and some workers.

use smol_str::format_smolstr;

use super::check_pod_set_count;
use super::document::{Cursor, Document, GENERATED};
use crate::manifest::expansion::size_of_pod;
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::{Meta, names};

/// The prefix of the controller's labels and annotations.
const PREFIX: &str = "leaderworkerset.sigs.k8s.io/";

pub fn read(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let owner = document.metadata(workload)?;
    let root = document.root();
    let group_count = root.get("spec/replicas").count()?.unwrap_or(1);
    let annotation = |name: &str| root.value["metadata"]["annotations"][&format!("{PREFIX}{name}")].as_str();
    let exclusive_key = annotation("exclusive-topology");
    let subgroup_size =
        root.get("spec/leaderWorkerTemplate/subGroupPolicy/subGroupSize").count()?.filter(|&size| size > 0);
    let subgroups = annotation("subgroup-exclusive-topology").zip(subgroup_size);
    let roles = roles(&root.get("spec/leaderWorkerTemplate"), &owner, workload)?;

    // As a rule, one set holds a role's pods of all the groups.
    let tells_groups_apart =
        exclusive_key.is_some() || subgroups.is_some() || group_count > 1 && roles.iter().any(asks_for_topology);
    if !tells_groups_apart {
        for mut set in roles {
            add_group_labels(&mut set, &owner, 0);
            set.count = set.count.saturating_mul(group_count);
            workload.pod_sets.push(set);
        }
        return Ok(());
    }

    // Each group gets a domain of its own, and so needs sets of its own.
    let copies = group_count as usize;
    check_pod_set_count(copies.saturating_mul(roles.len()))?;
    let bytes_per_group: usize = roles.iter().map(|role| size_of_pod(&role.pod)).sum();
    document.expansion().charge(bytes_per_group.saturating_mul(copies))?;

    for group in 0..group_count {
        let mut sets: Vec<_> = roles.iter().map(|role| set_of_group(role, &owner, group)).collect();
        for set in &mut sets {
            if let Some(topology_key) = exclusive_key {
                set.keep_exclusive(&format!("{PREFIX}group-key"), &format!("{GENERATED}-{group}"), topology_key);
            }
        }
        if let Some((topology_key, size)) = subgroups {
            sets = in_subgroups(&sets, size, topology_key, group, document)?;
        }
        workload.pod_sets.extend(sets);
        check_pod_set_count(workload.pod_sets.len())?;
    }
    Ok(())
}

/// Splits one group's sets so that each subgroup has a domain to itself. Where the pods do not divide evenly, the leader
/// is one more in the first subgroup.
fn in_subgroups(
    sets: &[PodSet],
    size: u32,
    topology_key: &str,
    group: u32,
    document: &Document<'_>,
) -> Result<Vec<PodSet>, Invalid> {
    let pod_count = sets.iter().map(|set| set.count).fold(0, u32::saturating_add);
    check_pod_set_count((pod_count / size) as usize)?;
    let extra = u32::from(pod_count % size != 0);

    let mut parts = Vec::new();
    let mut index = 0;
    for set in sets {
        let end = set.count.saturating_add(index);
        while index < end {
            document.expansion().charge(size_of_pod(&set.pod))?;
            let subgroup = index.saturating_sub(extra) / size;
            let count = (subgroup + 1).saturating_mul(size).saturating_add(extra).min(end) - index;
            let mut part = PodSet { name: format_smolstr!("{}-{subgroup}", set.name), count, ..set.clone() };
            part.keep_exclusive(
                &format!("{PREFIX}subgroup-key"),
                &format!("{GENERATED}-{group}-{subgroup}"),
                topology_key,
            );
            parts.push(part);
            index += count;
        }
    }
    Ok(parts)
}

/// The pods of one group: the leader if it has a template of its own, and then the workers.
fn roles(templates: &Cursor<'_>, owner: &Meta, workload: &mut Workload) -> Result<Vec<PodSet>, Invalid> {
    templates.get("volumeClaimTemplates").warn_if_set("the pods are placed without those volumes", workload);
    let size = templates.get("size").count()?.unwrap_or(1);
    let leader_template = templates.get("leaderTemplate");
    let worker_template = templates.get("workerTemplate");

    if !leader_template.is_set() {
        // The leader is then one more worker.
        let mut workers = worker_template.template(owner, "worker", size, workload)?;
        workers.add_labels(PREFIX, &[("worker-index", "0")]);
        return Ok(vec![workers]);
    }

    let mut leader = leader_template.template(owner, "leader", 1, workload)?;
    leader.add_labels(PREFIX, &[("worker-index", "0")]);
    let mut workers = worker_template.template(owner, "worker", size.saturating_sub(1), workload)?;
    workers.add_labels(PREFIX, &[("worker-index", "1")]);
    Ok(vec![leader, workers])
}

/// Whether the template asks Kueue to keep its pods within one topology domain.
fn asks_for_topology(role: &PodSet) -> bool {
    let metadata = &role.pod.metadata;
    metadata.kueue_annotation("required-topology").is_some()
        || metadata.kueue_annotation("preferred-topology").is_some()
}

/// A role's pods in one group.
fn set_of_group(role: &PodSet, owner: &Meta, group: u32) -> PodSet {
    let mut set = role.clone();
    set.name = format_smolstr!("{}-{group}", role.name);
    add_group_labels(&mut set, owner, group);

    // Sets that have one group name share a domain, so each group's leader and workers need a name of their own.
    if let Some(name) = role.pod.metadata.kueue_annotation("group-name") {
        let key = format!("{}group-name", names::KUEUE_POD_SET);
        set.pod.metadata.annotate(&key, format_smolstr!("{name}-{group}"));
    }
    set
}

fn add_group_labels(set: &mut PodSet, owner: &Meta, group: u32) {
    let key = format!("{GENERATED}-{group}");
    set.add_labels(PREFIX, &[("name", &owner.name), ("group-index", &group.to_string()), ("group-key", &key)]);
}
