//! The group that a pod names with `schedulingGroup` or `workloadRef`: what it demands, and who else is in it.

use crate::index::{NodeSet, Relation, Slot};
use crate::model::{Behaviour, Binding, Gate, GroupRef, Key, PodGroupSpec, Text, Warning, WarningKind};
use crate::rules::Cycle;
use crate::words::quote_safely;

/// The budget's steps for looking up one member of a group.
const STEPS_PER_MEMBER: usize = 30;

/// What the scheduler knows of a pod's group.
pub struct GroupState {
    pub key: Key,
    /// The group in words, such as `PodGroup "training"`.
    pub name: String,
    /// The scheduler does not consider a pod until its group exists.
    pub exists: bool,
    /// This is set for a gang: how many of its pods must have a node before any starts.
    pub min_count: Option<u32>,
    /// The label of which all the group's nodes must have one value.
    pub topology_key: Option<Text>,
}

/// The pods of a group that the cluster holds already.
#[derive(Default)]
pub struct ExistingMembers {
    /// The node of each that is bound.
    pub bound: Vec<Slot>,
    pub pending: Vec<Key>,
}

impl GroupState {
    /// Returns `None` if the pod is scheduled alone, or if the source may not read its group. Warns of what is left out.
    pub fn of(cycle: &Cycle<'_>) -> Option<Self> {
        let spec = &cycle.pod.spec;
        let reference = spec.group_ref().filter(|_| spec.node_name.is_empty())?;
        let name = quote_safely(reference);
        if !cycle.features.is_on(Gate::GangScheduling) && !cycle.features.has(Behaviour::GangsNeedOnlyGenericWorkload) {
            warn_of_gate(cycle, &name, Gate::GangScheduling);
            return None;
        }

        let found = reference.find(cycle.namespace(), &cycle.cluster.catalog);
        if found.is_none() && !cycle.can_see(reference.kind()) {
            return None;
        }
        Some(Self::new(reference, name, found, cycle))
    }

    fn new(reference: GroupRef<'_>, name: String, found: Option<PodGroupSpec>, cycle: &Cycle<'_>) -> Self {
        let exists = found.is_some();
        let spec = found.unwrap_or_default();
        if !spec.resource_claims.is_empty() || !spec.parent_composite_pod_group_name.is_empty() {
            let message = format!("the resourceClaims and the parent group of {name} are not evaluated");
            cycle.warning_log.warn(WarningKind::NotModelled, message);
        }

        let mut topology_key = spec.scheduling_constraints.topology.first().map(|constraint| constraint.key.clone());
        if topology_key.is_some() && !cycle.features.is_on(Gate::TopologyAwareWorkloadScheduling) {
            warn_of_gate(cycle, &format!("the topology of {name}"), Gate::TopologyAwareWorkloadScheduling);
            topology_key = None;
        }

        let min_count = spec.scheduling_policy.gang.map(|gang| gang.min_count.max(1).unsigned_abs());
        Self { key: reference.key(cycle.namespace()), name, exists, min_count, topology_key }
    }

    /// Pods that are being deleted are left out.
    pub fn existing_members(&self, cycle: &Cycle<'_>) -> ExistingMembers {
        let cluster = cycle.cluster;
        let keys = cluster.links.from(Relation::GroupMember, self.key.clone());
        let affordable = keys.take_while(|_| cycle.budget.spend(STEPS_PER_MEMBER).is_ok());

        let mut members = ExistingMembers::default();
        for pod in affordable.filter_map(|key| cluster.pod(key)).filter(|pod| !pod.is_terminating) {
            match &pod.binding {
                Binding::Bound(node) => members.bound.extend(cluster.nodes.slot(node)),
                Binding::Pending | Binding::Nominated(_) => members.pending.push(pod.key.clone()),
            }
        }
        members
    }

    /// The nodes that the group's topology leaves once some members are bound. If those are not all in one domain, the
    /// scheduler places no more.
    pub fn domain_of(&self, bound: &[Slot], cycle: &Cycle<'_>) -> Option<NodeSet> {
        let nodes = cycle.nodes();
        let label = nodes.label_index(self.topology_key.as_ref()?);
        let first = label.domain(*bound.first()?);
        Some(match first {
            Some(domain) if bound.iter().all(|&node| label.domain(node) == first) => {
                label.members(domain).within(nodes.all())
            }
            _ => nodes.none(),
        })
    }

    /// What an answer about one pod alone leaves out.
    pub fn warning_for_single_pod(&self) -> Option<Warning> {
        let name = &self.name;
        let message = if !self.exists {
            format!("the pod waits until its {name} exists; this answer is for then, and for the pod alone")
        } else if let Some(min_count) = self.min_count {
            format!(
                "the pod is one of a gang: it starts only when {min_count} pods of {name} have a node. This answer is \
                 for the pod alone; `landfall place` judges the gang"
            )
        } else {
            let key = quote_safely(self.topology_key.as_ref()?);
            format!(
                "the pods of {name} must share one value of {key}. This answer is for the pod alone; `landfall place` \
                 judges the group"
            )
        };
        Some(Warning::new(WarningKind::SchedulingGated, message))
    }
}

fn warn_of_gate(cycle: &Cycle<'_>, subject: &str, gate: Gate) {
    let message = format!(
        "{subject} has no effect, since the feature gate {gate} is off. If it is on, run with --feature-gates {gate}=true"
    );
    cycle.warning_log.warn(WarningKind::NotModelled, message);
}
