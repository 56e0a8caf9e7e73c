//! Whether a node group's new nodes could take a job's pods; if not, why; and what its template lacks.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::groups::{Provisioner, ResolvedGroup, fork_with_new_nodes};
use super::karpenter::{Pool, PoolRefusal};
use crate::decide::{AdmittedPod, Blocker, Diagnosis, Pipeline, PodQuery, Unanswered};
use crate::manifest::PodSet;
use crate::model::{Node, Operator, PodSpec, Text, names};
use crate::rules::{Cause, Detail};

const MAX_GAPS: usize = 12;

/// What one node group could do for the job.
pub struct Assessment {
    pub name: Text,
    pub live_nodes: usize,
    /// The most new nodes that could be of use. It is 0 if the group cannot help.
    pub useful_nodes: u32,
    pub outlook: Outlook,
    pub provisioner: Provisioner,
    /// How many nodes have been asked of the cloud, and have not come.
    pub incoming: u32,
    /// What keeps the job's largest pod off a new node.
    pub blockers: Vec<Blocker>,
    /// Those that the job needs come first.
    pub gaps: Vec<Gap>,
}

#[derive(Clone)]
pub enum Outlook {
    CanHelp,
    /// Nothing rules out a node of this Karpenter pool, but no live one shows a machine that would do.
    Possible,
    PoolRefuses(PoolRefusal),
    /// Cluster Autoscaler has failed to grow the group, for this reason, and waits before it tries again.
    Backoff(Text),
    /// It has neither a template nor a live node to copy.
    NoTemplate,
    AtMaximum,
    /// The template lacks something that the job needs: the first of the gaps.
    TemplateGap,
    /// The blockers keep the job's pods off a new node.
    Blocked,
    /// A new node would not be a candidate, or a plugin rejects the pod at PreFilter.
    NotConsidered,
}

/// Something that a template lacks, though the job needs it or the group's live nodes have it.
pub struct Gap {
    pub kind: GapKind,
    /// A resource's name, or a taint's or a label's key.
    pub name: Text,
    pub is_needed: bool,
    pub is_on_live_nodes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GapKind {
    Resource,
    Taint,
    Label,
}

/// Judges each pod set on one new node of each group.
pub fn assess(query: PodQuery<'_>, sets: &[PodSet], groups: &[ResolvedGroup]) -> Result<Vec<Assessment>, Unanswered> {
    let cluster = fork_with_new_nodes(query.cluster, groups, &vec![1; groups.len()], query.budget)?;
    let new_nodes = groups.iter().map(|group| cluster.nodes.slot(&group.node_name(0))).collect_vec();
    let mut pods_by_group = vec![0u32; groups.len()];
    let mut blockers_by_group = vec![Vec::new(); groups.len()];
    let mut pool_outlooks = vec![None; groups.len()];

    let size_of = |set: &&PodSet| (query.cluster.accelerators.count(&set.pod.spec.requests()), set.count);
    let smallest_first = sets.iter().sorted_by_cached_key(size_of);
    for (position, set) in smallest_first.enumerate() {
        let is_largest = position + 1 == sets.len();
        let admitted = AdmittedPod::new(PodQuery { cluster: &cluster, set, ..query })?;
        let cycle = admitted.cycle();
        let candidates = new_nodes.iter().flatten().copied().filter(|&node| admitted.candidates.contains(node));
        let pipeline = Pipeline::new(&cycle, &cluster.nodes.set_of(candidates));
        let diagnosis = Diagnosis::new(&pipeline);
        for (group, new_node) in new_nodes.iter().enumerate() {
            query.budget.check()?;
            let pool = groups[group].pool.as_ref();
            let refusal = pool.and_then(|pool| pool.refusal(&admitted.pod.spec));
            if is_largest && pipeline.pre_filter_rejection.is_none() {
                pool_outlooks[group] =
                    pool.map(|pool| outlook_unseen(pool, refusal.clone(), &admitted.pod.spec, set.count));
            }
            let Some(node) = new_node.filter(|_| refusal.is_none()) else { continue };
            // The job's own pods, or more nodes, may lift these two.
            let may_pass =
                diagnosis.findings_on(node).all(|finding| matches!(finding.cause, Cause::PodAffinity | Cause::Skew));
            if may_pass && pipeline.candidates.contains(node) && pipeline.pre_filter_rejection.is_none() {
                pods_by_group[group] = pods_by_group[group].saturating_add(set.count);
            }
            if is_largest {
                blockers_by_group[group] = diagnosis.blockers(node);
            }
        }
    }
    let results = itertools::izip!(groups, pods_by_group, blockers_by_group, pool_outlooks);
    Ok(results
        .map(|(group, pods, blockers, of_pool)| Assessment::new(group, pods, blockers).with_pool(group, of_pool))
        .collect())
}

/// What a Karpenter pool could do for `count` pods, with machines that no live node shows.
fn outlook_unseen(pool: &Pool, refusal: Option<PoolRefusal>, pod: &PodSpec, count: u32) -> Outlook {
    let requests = pod.container_requests();
    let in_all = requests.iter().map(|(resource, request)| (resource.clone(), request.times(count))).collect();
    refusal.or_else(|| pool.limit_in_the_way(&in_all)).map_or(Outlook::Possible, Outlook::PoolRefuses)
}

impl Assessment {
    /// `pods` is how many of the job's pods could use the group's new nodes.
    fn new(group: &ResolvedGroup, pods: u32, blockers: Vec<Blocker>) -> Self {
        let gaps = match &group.new_node {
            Some(new_node) => gaps(&new_node.node, group.common_to_live.as_ref(), &blockers),
            None => Vec::new(),
        };
        let outlook = if group.new_node.is_none() {
            Outlook::NoTemplate
        } else if pods > 0 && group.headroom == 0 {
            group.backoff.clone().map_or(Outlook::AtMaximum, Outlook::Backoff)
        } else if pods > 0 {
            Outlook::CanHelp
        } else if gaps.first().is_some_and(|gap| gap.is_needed) {
            Outlook::TemplateGap
        } else if blockers.is_empty() {
            Outlook::NotConsidered
        } else {
            Outlook::Blocked
        };
        Self {
            name: group.name.clone(),
            live_nodes: group.live_count,
            useful_nodes: pods.min(group.headroom),
            outlook,
            provisioner: group.provisioner,
            incoming: group.incoming,
            blockers,
            gaps,
        }
    }

    /// A Karpenter pool is not bound to machines like its live ones, and has rules of its own.
    fn with_pool(self, group: &ResolvedGroup, unseen: Option<Outlook>) -> Self {
        let Some((pool, unseen)) = group.pool.as_ref().zip(unseen) else { return self };
        let another_machine_may_do = |blocker: &Blocker| match &blocker.detail {
            Detail::Shortfall { .. } => !pool.is_fully_seen,
            Detail::Label { requirement, .. } => !pool.is_fully_seen || !requirement.key.contains("instance"),
            _ => matches!(blocker.cause, Cause::VolumeAffinity | Cause::VolumeZone),
        };
        let capacity = group.new_node.as_ref().map(|new| &new.node.status.capacity);
        let outlook = match (&self.outlook, unseen) {
            (_, refused @ Outlook::PoolRefuses(_)) => refused,
            (Outlook::AtMaximum, _) if pool.is_fully_seen => capacity
                .and_then(|capacity| pool.limit_in_the_way(capacity))
                .map_or(Outlook::AtMaximum, Outlook::PoolRefuses),
            (Outlook::AtMaximum | Outlook::NoTemplate, possible) => possible,
            (Outlook::TemplateGap | Outlook::Blocked, possible) if self.blockers.iter().all(another_machine_may_do) => {
                possible
            }
            _ => return self,
        };
        Self { outlook, ..self }
    }
}

/// `live` is what the group's live nodes have in common, if it has any.
fn gaps(template: &Node, live: Option<&Node>, blockers: &[Blocker]) -> Vec<Gap> {
    let needed: BTreeSet<_> = blockers.iter().filter_map(|blocker| missing_in(&blocker.detail)).collect();
    // Where live nodes lack something too, the template is not at fault.
    let lacking = match live {
        Some(live) => only_on_live_nodes(template, live),
        None => needed.clone(),
    };
    let gaps = lacking.into_iter().map(|(kind, name)| Gap {
        kind,
        name: name.clone(),
        is_needed: needed.contains(&(kind, name)),
        is_on_live_nodes: live.is_some(),
    });
    gaps.sorted_by_key(|gap| !gap.is_needed).take(MAX_GAPS).collect()
}

/// The label or resource that a node lacks altogether, if that is what blocks the pod.
fn missing_in(detail: &Detail) -> Option<(GapKind, &Text)> {
    match detail {
        Detail::Label { requirement, actual: None, .. } if requirement.operator != Operator::NotIn => {
            Some((GapKind::Label, &requirement.key))
        }
        Detail::NoTopologyKey { key, .. } => Some((GapKind::Label, key)),
        Detail::Shortfall { resource, allocatable: 0, .. } => Some((GapKind::Resource, resource)),
        _ => None,
    }
}

fn only_on_live_nodes<'a>(template: &Node, live: &'a Node) -> BTreeSet<(GapKind, &'a Text)> {
    let mut found = BTreeSet::new();
    for key in live.metadata.labels.keys().filter(|key| template.label(key).is_none()) {
        found.insert((GapKind::Label, key));
    }
    for taint in live.spec.taints.iter().filter(|taint| !template.spec.taints.contains(taint)) {
        found.insert((GapKind::Taint, &taint.key));
    }
    let offered = template.status.allocatable.amounts();
    for (name, quantity) in live.status.allocatable.iter() {
        if names::is_extended(name) && quantity.units() > 0 && offered.of(name) == 0 {
            found.insert((GapKind::Resource, name));
        }
    }
    found
}
