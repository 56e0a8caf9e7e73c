//! Kubernetes' own groups of pods (`scheduling.k8s.io`), which its scheduler can start together or not at all.
//!
//! In 1.35 a group is an entry of a Workload. From 1.36 it is a PodGroup, and a Workload only holds templates for them.

use std::fmt;

use smol_str::format_smolstr;

use super::{Catalog, Key, Kind, Meta, Named, PodSpec, Text};

api_structs! {
    /// The kind `Workload`.
    pub struct SchedulingWorkload {
        pub metadata: Meta,
        pub spec: SchedulingWorkloadSpec,
    }

    pub struct SchedulingWorkloadSpec {
        pub pod_groups: Vec<WorkloadPodGroup>,
    }

    pub struct WorkloadPodGroup {
        pub name: Text,
        pub policy: GroupPolicy,
    }

    pub struct PodGroup {
        pub metadata: Meta,
        pub spec: PodGroupSpec,
    }

    pub struct PodGroupSpec {
        pub scheduling_policy: GroupPolicy,
        pub scheduling_constraints: GroupConstraints,
        // These two are read only to warn of them.
        pub resource_claims: Vec<Named>,
        pub parent_composite_pod_group_name: Text,
    }

    /// Without `gang` the policy is `basic`, under which each pod starts when it can.
    pub struct GroupPolicy {
        pub gang: Option<GangPolicy>,
    }

    pub struct GangPolicy {
        pub min_count: i32,
    }

    pub struct GroupConstraints {
        /// The API allows one entry.
        pub topology: Vec<GroupTopology>,
    }

    /// All of the group's pods must be on nodes with one value of this label.
    pub struct GroupTopology {
        pub key: Text,
    }

    /// A pod's `workloadRef`, which only 1.35 has.
    pub struct WorkloadRef {
        pub name: Text,
        pub pod_group: Text,
        /// Pods with different keys form different groups under the same policy.
        pub pod_group_replica_key: Text,
    }

    /// A pod's `schedulingGroup`.
    pub struct SchedulingGroup {
        pub pod_group_name: Text,
    }
}

/// How a pod names its group.
#[derive(Clone, Copy, Debug)]
pub enum GroupRef<'a> {
    PodGroup(&'a Text),
    InWorkload(&'a WorkloadRef),
}

impl PodSpec {
    pub fn group_ref(&self) -> Option<GroupRef<'_>> {
        match &self.scheduling_group {
            Some(group) => Some(GroupRef::PodGroup(&group.pod_group_name)),
            None => self.workload_ref.as_deref().map(GroupRef::InWorkload),
        }
    }
}

impl GroupRef<'_> {
    /// The kind of object that defines the group.
    pub fn kind(self) -> Kind {
        match self {
            Self::PodGroup(_) => Kind::PodGroup,
            Self::InWorkload(_) => Kind::SchedulingWorkload,
        }
    }

    /// A key that the pods of one group share.
    pub fn key(self, namespace: &Text) -> Key {
        let name = match self {
            Self::PodGroup(name) => name.clone(),
            Self::InWorkload(reference) => {
                format_smolstr!("{}/{}/{}", reference.name, reference.pod_group, reference.pod_group_replica_key)
            }
        };
        Key { namespace: namespace.clone(), name }
    }

    /// The group's rules, or `None` if it does not exist.
    pub fn find(self, namespace: &Text, catalog: &Catalog) -> Option<PodGroupSpec> {
        match self {
            Self::PodGroup(name) => Some(catalog.get::<PodGroup>(namespace, name)?.spec.clone()),
            Self::InWorkload(reference) => {
                let workload = catalog.get::<SchedulingWorkload>(namespace, &reference.name)?;
                let group = workload.spec.pod_groups.iter().find(|group| group.name == reference.pod_group)?;
                Some(PodGroupSpec { scheduling_policy: group.policy.clone(), ..PodGroupSpec::default() })
            }
        }
    }
}

impl fmt::Display for GroupRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PodGroup(name) => write!(f, "PodGroup {name:?}"),
            Self::InWorkload(reference) => {
                write!(f, "group {:?} of Workload {:?}", reference.pod_group, reference.name)
            }
        }
    }
}
