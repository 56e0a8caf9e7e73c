//! LeaderWorkerSet: groups of one leader and some workers.

use smol_str::format_smolstr;

use super::MAX_POD_SETS;
use super::document::{Document, UNBORN};
use crate::manifest::{Invalid, PodSet, Workload};
use crate::model::names;

const PREFIX: &str = "leaderworkerset.sigs.k8s.io/";

pub fn read(document: &Document<'_>, workload: &mut Workload) -> Result<(), Invalid> {
    let (owner, root) = (document.identity(workload)?, document.root());
    let (templates, groups) = (root.at("spec/leaderWorkerTemplate"), root.at("spec/replicas").count()?.unwrap_or(1));
    let exclusive = root.at("metadata/annotations").entry(&format!("{PREFIX}exclusive-topology"));
    exclusive.disregard("groups may span domains, and share them", workload);
    templates.at("volumeClaimTemplates").disregard("the pods are placed without those volumes", workload);
    let (size, leader) = (templates.at("size").count()?.unwrap_or(1), templates.at("leaderTemplate"));
    let mut roles = Vec::new();
    if leader.is_set() {
        roles.push(leader.template(&owner, "leader", 1, workload)?.labelled(PREFIX, [("worker-index", "0")]));
    }
    // Without a template of its own, the leader is one more worker.
    let (workers, first) = if leader.is_set() { (size.saturating_sub(1), "1") } else { (size, "0") };
    let worker = templates.at("workerTemplate").template(&owner, "worker", workers, workload)?;
    roles.push(worker.labelled(PREFIX, [("worker-index", first)]));
    let of_group = |role: &PodSet, group: u32| {
        let (index, key) = (group.to_string(), format!("{UNBORN}-{group}"));
        role.clone().labelled(PREFIX, [("name", &*owner.name), ("group-index", &index), ("group-key", &key)])
    };
    let has_topology = roles.iter().any(|role| {
        ["required-topology", "preferred-topology"].iter().any(|it| role.pod.metadata.kueue_annotation(it).is_some())
    });
    if groups <= 1 || !has_topology {
        let all = |role: &PodSet| PodSet { count: role.count.saturating_mul(groups), ..of_group(role, 0) };
        workload.pod_sets.extend(roles.iter().map(all));
        return Ok(());
    }
    // Kueue finds a domain for each group, so each needs sets of its own. One too many is enough to be refused.
    for (group, role) in itertools::iproduct!(0..groups, &roles).take(MAX_POD_SETS + 1) {
        let mut set = PodSet { name: format_smolstr!("{}-{group}", role.name), ..of_group(role, group) };
        if let Some(name) = role.pod.metadata.kueue_annotation("group-name") {
            set.pod
                .metadata
                .annotate(&format!("{}group-name", names::KUEUE_POD_SET), format_smolstr!("{name}-{group}"));
        }
        workload.pod_sets.push(set);
    }
    Ok(())
}
