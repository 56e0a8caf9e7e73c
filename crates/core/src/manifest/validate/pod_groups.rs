//! The API server's validation of a Workload, a PodGroup, and a pod's reference to either.

use super::{check_dns_subdomain, check_label_key};
use crate::manifest::Invalid;
use crate::manifest::invalid::Path;
use crate::model::{GroupPolicy, PodGroupSpec, PodSpec, SchedulingWorkloadSpec, names};

pub fn check_reference(spec: &PodSpec, path: Path<'_>, invalid: &mut Invalid) {
    if let Some(group) = &spec.scheduling_group {
        check_dns_subdomain(&group.pod_group_name, path.field("schedulingGroup.podGroupName"), invalid);
    }
    if let Some(reference) = &spec.workload_ref {
        check_dns_subdomain(&reference.name, path.field("workloadRef.name"), invalid);
        let message = "must be a DNS label";
        invalid.require(names::is_dns_label(&reference.pod_group), path.field("workloadRef.podGroup"), message);

        let key = &reference.pod_group_replica_key;
        let key_path = path.field("workloadRef.podGroupReplicaKey");
        invalid.require(key.is_empty() || names::is_dns_label(key), key_path, message);
    }
}

pub fn check_workload(spec: &SchedulingWorkloadSpec, path: Path<'_>, invalid: &mut Invalid) {
    for (path, group) in path.field("podGroups").each(&spec.pod_groups) {
        check_policy(&group.policy, path.field("policy"), invalid);
    }
}

pub fn check_pod_group(spec: &PodGroupSpec, path: Path<'_>, invalid: &mut Invalid) {
    check_policy(&spec.scheduling_policy, path.field("schedulingPolicy"), invalid);

    let topology = &spec.scheduling_constraints.topology;
    let topology_path = path.field("schedulingConstraints.topology");
    invalid.require(topology.len() <= 1, topology_path, "must have at most one entry");
    if let Some(constraint) = topology.first() {
        check_label_key(&constraint.key, topology_path, invalid);
    }
}

fn check_policy(policy: &GroupPolicy, path: Path<'_>, invalid: &mut Invalid) {
    if let Some(gang) = &policy.gang {
        invalid.require(gang.min_count >= 1, path.field("gang.minCount"), "must be at least 1");
    }
}
