//! Whether a group's new nodes could take a job's pods; if not, why; and what its template lacks.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::groups::Group;
use crate::decide::{AdmittedPod, Blocker, Diagnosis, Pipeline, PodQuery};
use crate::manifest::{Invalid, PodSet};
use crate::model::{Node, Operator, Text, names};
use crate::rules::{Cause, Detail};

const MAX_GAPS: usize = 12;

pub struct Assessment {
    pub name: Text,
    pub live_nodes: usize,
    /// The most nodes that could be of use: 0 if the group cannot help.
    pub useful_nodes: u32,
    pub reason: String,
    pub blockers: Vec<Blocker>,
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GapKind {
    Resource,
    Taint,
    Label,
}

pub struct Gap {
    pub kind: GapKind,
    pub name: Text,
    pub is_needed: bool,
    pub is_on_live_nodes: bool,
}

impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self.kind {
            GapKind::Resource => "resource",
            GapKind::Taint => "taint",
            GapKind::Label => "label",
        };
        let whose = match (self.is_needed, self.is_on_live_nodes) {
            (true, true) => "the job needs and the live nodes have",
            (true, false) => "the job needs",
            (false, _) => "the live nodes have",
        };
        write!(f, "the template lacks the {kind} {}, which {whose}", self.name)
    }
}

/// Judges each set on one new node of each group.
pub fn assess(query: PodQuery<'_>, sets: &[PodSet], groups: &[Group]) -> Result<Vec<Assessment>, Invalid> {
    let mut fork = query.cluster.clone();
    groups.iter().for_each(|group| group.grow(&mut fork, 1));
    let slots = groups.iter().map(|group| fork.nodes.slot(&group.node_name(0))).collect_vec();
    let (mut pods, mut blockers) = (vec![0u32; groups.len()], vec![Vec::new(); groups.len()]);
    // The largest set comes last, and its blockers stay.
    for set in sets.iter().sorted_by_key(|set| (set.pod.spec.requests().gpus(), set.count)) {
        let admitted = AdmittedPod::new(PodQuery { cluster: &fork, set, ..query })?;
        let (cycle, new) =
            (admitted.cycle(), slots.iter().flatten().copied().filter(|&node| admitted.candidates.contains(node)));
        let pipeline = Pipeline::new(&cycle, &fork.nodes.set_of(new));
        let diagnosis = Diagnosis::new(&pipeline);
        for (at, node) in slots.iter().enumerate().filter_map(|(at, node)| Some((at, (*node)?))) {
            blockers[at] = diagnosis.blockers(node);
            // The job's own pods, or more nodes, may lift these.
            let may_pass = blockers[at].iter().all(|it| matches!(it.cause, Cause::PodAffinity | Cause::Skew));
            if may_pass && pipeline.candidates.contains(node) && pipeline.refusal.is_none() {
                pods[at] = pods[at].saturating_add(set.count);
            }
        }
    }
    Ok(itertools::izip!(groups, pods, blockers)
        .map(|(group, pods, blockers)| Assessment::new(group, pods, blockers))
        .collect())
}

impl Assessment {
    fn new(group: &Group, pods: u32, blockers: Vec<Blocker>) -> Self {
        let gaps =
            group.blueprint.as_ref().map(|it| gaps(&it.node, group.likeness.as_ref(), &blockers)).unwrap_or_default();
        let reason = match gaps.first().filter(|gap| gap.is_needed) {
            _ if group.blueprint.is_none() => "it has no template, and no live node to copy".into(),
            _ if pods > 0 && group.headroom == 0 => "it is at its maximum".into(),
            _ if pods > 0 => String::new(),
            Some(gap) => gap.to_string(),
            None if blockers.is_empty() => {
                "a new node would not be a candidate, or the pod's claims are in the way".into()
            }
            None => format!("on a new node, {}", blockers.iter().map(|it| &it.detail).format("; ")),
        };
        let (name, live_nodes) = (group.name.clone(), group.live.count_ones(..));
        Self { name, live_nodes, useful_nodes: pods.min(group.headroom), reason, blockers, gaps }
    }
}

/// What the job needs comes first.
fn gaps(template: &Node, live: Option<&Node>, blockers: &[Blocker]) -> Vec<Gap> {
    let needed = blockers.iter().filter_map(|blocker| match &blocker.detail {
        Detail::Label { requirement, actual: None, .. } if requirement.operator != Operator::NotIn => {
            Some((GapKind::Label, &requirement.key))
        }
        Detail::NoTopologyKey { key, .. } => Some((GapKind::Label, key)),
        Detail::Shortfall { resource, allocatable: 0, .. } => Some((GapKind::Resource, resource)),
        _ => None,
    });
    let offered = template.status.allocatable.amounts();
    let on_live = live.into_iter().flat_map(|live| {
        let labels = live.metadata.labels.keys().filter(|key| template.label(key).is_none());
        let taints = live.spec.taints.iter().filter(|taint| !template.spec.taints.contains(taint));
        let resources = live
            .status
            .allocatable
            .iter()
            .filter(|(name, it)| names::is_extended(name) && it.units() > 0 && offered.of(name) == 0);
        let labels = labels.map(|key| (GapKind::Label, key));
        labels
            .chain(taints.map(|taint| (GapKind::Taint, &taint.key)))
            .chain(resources.map(|(name, _)| (GapKind::Resource, name)))
    });
    let mut found = BTreeMap::<_, (bool, bool)>::new();
    needed.for_each(|gap| found.entry(gap).or_default().0 = true);
    on_live.for_each(|gap| found.entry(gap).or_default().1 = true);
    // Where live nodes lack it too, the template is not at fault.
    found.retain(|_, &mut (_, is_on_live_nodes)| is_on_live_nodes || live.is_none());
    let gaps = found.into_iter().map(|((kind, name), (is_needed, is_on_live_nodes))| Gap {
        kind,
        name: name.clone(),
        is_needed,
        is_on_live_nodes,
    });
    gaps.sorted_by_key(|gap| !gap.is_needed).take(MAX_GAPS).collect()
}
