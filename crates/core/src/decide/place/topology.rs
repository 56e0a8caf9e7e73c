//! Which pod sets must, or would rather, share a topology domain: from the request, from Kueue's annotations, or
//! from a PodGroup.

use itertools::Itertools;
use serde_json::Value;

use super::JobQuery;
use super::gang::Gang;
use super::member::Member;
use crate::index::{LabelIndex, NodeSet, Nodes, Slot};
use crate::manifest::Invalid;
use crate::model::{Text, WarningKind, names};

/// Kueue has the same limit.
const MAX_LEVELS: usize = 16;

/// A caller's wish that a job's pods be near each other.
#[derive(Clone, Default)]
pub struct TopologyRequest {
    /// Node labels, widest first. If empty, those of a Kueue Topology in the manifest are taken, or else the two below.
    pub levels: Vec<Text>,
    /// The level of which one domain must hold all the pods.
    pub required: Option<Text>,
    /// The level of which one domain should, if any can.
    pub preferred: Option<Text>,
    /// The pod sets that it is about. Empty for all.
    pub sets: Vec<Text>,
}

/// Pod sets that are placed together. A depth is a number of levels, where 0 is the whole cluster.
#[derive(Clone, Default)]
pub struct TopologyGroup<'a> {
    /// The set with the largest pods is first.
    pub sets: Vec<usize>,
    /// The label key of each level, widest first.
    pub keys: Vec<Text>,
    pub levels: Vec<&'a LabelIndex>,
    pub required_depth: usize,
    /// No less than `required_depth`.
    pub preferred_depth: usize,
}

impl<'a> TopologyGroup<'a> {
    fn new(sets: Vec<usize>, request: &TopologyRequest, nodes: &'a Nodes) -> Result<Self, Invalid> {
        let TopologyRequest { levels, required, preferred, .. } = request;
        let keys: Vec<Text> = if levels.is_empty() {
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

        let depth_of = |wanted: &Text| match keys.iter().position(|key| key == wanted) {
            Some(index) => Ok(index + 1),
            None => {
                let known = keys.iter().format(", ");
                Err(Invalid::new("topology", format_args!("{wanted:?} is not among the levels: {known}")))
            }
        };
        let required_depth = required.as_ref().map_or(Ok(0), depth_of)?;
        let preferred_depth = preferred.as_ref().map_or(Ok(required_depth), depth_of)?;
        if preferred_depth < required_depth {
            return Err(Invalid::new("topology.preferred", "must not be wider than the required level"));
        }
        let levels = keys.iter().map(|key| nodes.label_index(key)).collect();
        Ok(Self { sets, keys, levels, required_depth, preferred_depth })
    }

    /// Adds a level below those that are required, unless it is one of them.
    fn require(&mut self, key: &Text, nodes: &'a Nodes) {
        if let Some(index) = self.keys.iter().position(|known| known == key) {
            if index < self.required_depth {
                return;
            }
            self.keys.remove(index);
            self.levels.remove(index);
            self.preferred_depth -= usize::from(index < self.preferred_depth);
        }
        self.keys.insert(self.required_depth, key.clone());
        self.levels.insert(self.required_depth, nodes.label_index(key));
        self.required_depth += 1;
        self.preferred_depth += 1;
    }

    pub fn required_levels(&self) -> &[&'a LabelIndex] {
        &self.levels[..self.required_depth]
    }

    /// Adds the nodes that share `node`'s path down to `depth`. It adds none if `node` lacks one of those labels.
    pub fn add_domain_of(&self, node: Slot, depth: usize, nodes: &Nodes, to: &mut NodeSet) {
        let mut near = nodes.all().clone();
        for level in &self.levels[..depth] {
            let Some(domain) = level.domain(node) else { return };
            near = level.members(domain).within(&near);
        }
        to.union_with(&near);
    }
}

/// Puts every pod set in one group: those that the request covers together, and the others by their annotations.
pub fn groups<'a>(
    job: &JobQuery<'_>,
    members: &[Member<'_>],
    nodes: &'a Nodes,
) -> Result<Vec<TopologyGroup<'a>>, Invalid> {
    let mut request = job.topology.clone();
    if let Some(name) = request.sets.iter().find(|&name| members.iter().all(|member| member.set.name != *name)) {
        return Err(Invalid::new("topology.pod_sets", format_args!("{name:?} is not among the job's pod sets")));
    }
    if request.levels.is_empty() {
        request.levels = kueue_levels(job.query.workload.written.documents());
    }

    let names_a_level = request.required.is_some() || request.preferred.is_some();
    let is_covered =
        |&set: &usize| names_a_level && (request.sets.is_empty() || request.sets.contains(&members[set].set.name));
    let (covered, others): (Vec<_>, Vec<_>) = (0..members.len()).partition(is_covered);
    let mut groups = Vec::new();
    if !covered.is_empty() {
        groups.push(TopologyGroup::new(covered, &request, nodes)?);
    }
    for sets in by_kueue_group(others, members) {
        let annotated = annotated_request(&sets, members, &request);
        groups.push(TopologyGroup::new(sets, &annotated, nodes)?);
    }

    for group in &groups {
        for key in group.keys.iter().filter(|key| nodes.label_index(key).nodes.is_empty()) {
            let message = format!("no node has the label {key}, which is a level of the topology");
            members[group.sets[0]].warn(WarningKind::UnknownName, message);
        }
    }
    Ok(groups)
}

/// Keeps the sets of a PodGroup within one value of a label, besides what is already asked of them.
pub fn require_one_domain(gang: &mut Gang<'_>, sets: &[usize], key: &Text) {
    let is_affected = |group: &TopologyGroup<'_>| group.sets.iter().any(|set| sets.contains(set));
    let affected = gang.groups.iter().filter(|group| is_affected(group)).collect_vec();

    // A set can be in only one topology group, so groups that overlap in part, or that nest, cannot be expressed.
    let has_other_sets = affected.iter().map(|group| group.sets.len()).sum::<usize>() > sets.len();
    let has_inner_topology = affected.len() > 1 && affected.iter().any(|group| group.preferred_depth > 0);
    if has_other_sets || has_inner_topology {
        let message = format!("a PodGroup's topology {key:?} is not evaluated: another topology covers other pod sets");
        gang.members[sets[0]].warn(WarningKind::NotModelled, message);
        return;
    }

    let mut joined = TopologyGroup { sets: sets.to_vec(), ..affected[0].clone() };
    joined.require(key, gang.nodes);
    gang.groups.retain(|group| !is_affected(group));
    gang.groups.push(joined);
    gang.sort_groups();
}

/// Joins the sets of one document that have the same Kueue `podset-group-name`. A set without one is alone.
fn by_kueue_group(sets: Vec<usize>, members: &[Member<'_>]) -> Vec<Vec<usize>> {
    #[derive(PartialEq, Eq, Hash)]
    enum GroupKey<'a> {
        Named { document: usize, name: &'a Text },
        Alone(usize),
    }
    let key_of = |&index: &usize| {
        let set = &members[index].set;
        match set.pod.metadata.kueue_annotation("group-name") {
            Some(name) => GroupKey::Named { document: set.document, name },
            None => GroupKey::Alone(index),
        }
    };
    sets.into_iter().into_group_map_by(key_of).into_values().sorted().collect()
}

/// What Kueue's annotations on these sets ask for, over the levels of `request`.
fn annotated_request(sets: &[usize], members: &[Member<'_>], request: &TopologyRequest) -> TopologyRequest {
    let annotation = |name| sets.iter().find_map(|&set| members[set].set.pod.metadata.kueue_annotation(name)).cloned();
    if annotation("slice-required-topology").is_some() || annotation("slice-required-topology-constraints").is_some() {
        members[sets[0]].warn(WarningKind::NotModelled, "Kueue's pod set slices are not evaluated");
    }
    TopologyRequest {
        levels: request.levels.clone(),
        required: annotation("required-topology"),
        preferred: annotation("preferred-topology"),
        sets: Vec::new(),
    }
}

/// The levels of the first Kueue Topology among a manifest's documents.
fn kueue_levels(documents: &[Value]) -> Vec<Text> {
    let is_topology = |document: &&Value| {
        let api_version = document["apiVersion"].as_str().unwrap_or_default();
        document["kind"] == "Topology" && api_version.starts_with("kueue.x-k8s.io/")
    };
    let levels = documents.iter().find(is_topology).and_then(|topology| topology["spec"]["levels"].as_array());
    levels.into_iter().flatten().map(|level| level["nodeLabel"].as_str().unwrap_or_default().into()).collect()
}
