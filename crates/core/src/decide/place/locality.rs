//! Which pod sets must, or would rather, share a domain: from the request, or from Kueue's annotations.

use itertools::Itertools;

use super::Job;
use super::member::Member;
use crate::index::{LabelIndex, NodeSet, Nodes, Slot};
use crate::manifest::Invalid;
use crate::model::{Text, WarningKind, names};

/// As in Kueue.
const MAX_LEVELS: usize = 16;

#[derive(Clone, Default)]
pub struct Locality {
    /// Node labels, widest first. Empty to take those of a Kueue Topology in the manifest, or else the two below.
    pub levels: Vec<Text>,
    pub required: Option<Text>,
    pub preferred: Option<Text>,
    /// The pod sets that it is about. Empty for all.
    pub sets: Vec<Text>,
}

/// Pod sets that are placed together. A depth is a number of levels: 0 is the whole cluster.
#[derive(Clone, Default)]
pub struct Group<'a> {
    /// Bulkiest first.
    pub sets: Vec<usize>,
    pub keys: Vec<Text>,
    pub levels: Vec<&'a LabelIndex>,
    pub required_depth: usize,
    /// No less than `required_depth`.
    pub preferred_depth: usize,
}

impl<'a> Group<'a> {
    fn new(sets: Vec<usize>, locality: &Locality, nodes: &'a Nodes) -> Result<Self, Invalid> {
        let Locality { levels, required, preferred, .. } = locality;
        let keys = if levels.is_empty() {
            required.iter().chain(preferred).dedup().cloned().collect()
        } else {
            levels.clone()
        };
        if keys.len() > MAX_LEVELS || !keys.iter().all_unique() {
            return Err(Invalid::new("topology.levels", format_args!("must be at most {MAX_LEVELS} different labels")));
        }
        if let Some(key) = keys.iter().find(|key| !names::is_qualified_name(key)) {
            return Err(Invalid::new("topology", format_args!("{key:?} is not a label's key")));
        }
        let depth = |key: &Text| {
            let unknown = || format!("{key:?} is not among the levels: {}", keys.iter().format(", "));
            keys.iter().position(|it| it == key).map(|at| at + 1).ok_or_else(|| Invalid::new("topology", unknown()))
        };
        let required_depth = required.as_ref().map_or(Ok(0), depth)?;
        let preferred_depth = preferred.as_ref().map_or(Ok(required_depth), depth)?;
        if preferred_depth < required_depth {
            return Err(Invalid::new("topology.preferred", "must not be wider than the required level"));
        }
        let levels = keys.iter().map(|key| nodes.label_index(key)).collect();
        Ok(Self { sets, keys, levels, required_depth, preferred_depth })
    }

    pub fn required_levels(&self) -> &[&'a LabelIndex] {
        &self.levels[..self.required_depth]
    }

    /// Adds the nodes that share `node`'s path down to `depth`: none if it lacks one of those labels.
    pub fn add_domain_of(&self, node: Slot, depth: usize, nodes: &Nodes, to: &mut NodeSet) {
        let narrow = |near: NodeSet, level: &&LabelIndex| Some(level.members(level.domain(node)?).within(&near));
        if let Some(near) = self.levels[..depth].iter().try_fold(nodes.all().clone(), narrow) {
            to.union_with(&near);
        }
    }
}

pub fn groups<'a>(job: &Job<'_>, members: &[Member<'_>], nodes: &'a Nodes) -> Result<Vec<Group<'a>>, Invalid> {
    let mut asked = job.locality.clone();
    if let Some(name) = asked.sets.iter().find(|&name| members.iter().all(|it| it.set.name != *name)) {
        return Err(Invalid::new("topology.pod_sets", format_args!("{name:?} is not among the job's pod sets")));
    }
    if asked.levels.is_empty() {
        asked.levels = kueue_levels(job);
    }
    let is_asked = asked.required.is_some() || asked.preferred.is_some();
    let is_covered = |&set: &usize| is_asked && (asked.sets.is_empty() || asked.sets.contains(&members[set].set.name));
    let (covered, others): (Vec<_>, Vec<_>) = (0..members.len()).partition(is_covered);
    let mut groups = Vec::new();
    if !covered.is_empty() {
        groups.push(Group::new(covered, &asked, nodes)?);
    }
    let annotation = |set: usize, name| members[set].set.pod.metadata.kueue_annotation(name).cloned();
    let group_name = |&set: &usize| (members[set].set.document, annotation(set, "group-name").ok_or(set));
    for sets in others.into_iter().into_group_map_by(group_name).into_values().sorted() {
        let first = |name| sets.iter().find_map(|&set| annotation(set, name));
        if first("slice-required-topology").or_else(|| first("slice-required-topology-constraints")).is_some() {
            members[sets[0]].warning_log.warn(WarningKind::NotModelled, "Kueue's pod set slices are not evaluated");
        }
        let (required, preferred) = (first("required-topology"), first("preferred-topology"));
        groups.push(Group::new(sets, &Locality { required, preferred, ..asked.clone() }, nodes)?);
    }
    for group in &groups {
        for key in group.keys.iter().filter(|key| nodes.label_index(key).nodes.is_empty()) {
            let message = format!("no node has the label {key}, which is a level of the topology");
            members[group.sets[0]].warning_log.warn(WarningKind::UnknownName, message);
        }
    }
    Ok(groups)
}

fn kueue_levels(job: &Job<'_>) -> Vec<Text> {
    let is_kueue = |version: &str| version.starts_with("kueue.x-k8s.io/");
    let mut documents = job.query.workload.written.documents().iter();
    let topology = documents.find(|it| it["kind"] == "Topology" && it["apiVersion"].as_str().is_some_and(is_kueue));
    let levels = topology.into_iter().flat_map(|it| it["spec"]["levels"].as_array()).flatten();
    levels.map(|level| level["nodeLabel"].as_str().unwrap_or_default().into()).collect()
}
