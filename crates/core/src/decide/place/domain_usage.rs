//! How many of a job's pods each topology domain holds, for the answer.

use itertools::Itertools;

use super::domains::by_path;
use super::gang::Gang;
use super::plan::Plan;
use super::topology::TopologyGroup;
use crate::index::Slot;
use crate::model::Text;

/// One domain, and the pods that it holds.
pub struct DomainUsage {
    /// Each level's label key and value, widest first.
    pub path: Vec<(Text, Text)>,
    /// Each set of the group, with its number of pods here.
    pub pods: Vec<(usize, u32)>,
}

impl DomainUsage {
    /// The domain that `node` is in, `depth` levels down.
    pub(super) fn new(group: &TopologyGroup<'_>, depth: usize, node: Slot, pods_of: impl Fn(usize) -> u32) -> Self {
        let levels = group.keys.iter().zip(&group.levels).take(depth);
        Self {
            path: levels.map_while(|(key, level)| Some((key.clone(), level.value_on(node)?.clone()))).collect(),
            pods: group.sets.iter().map(|&set| (set, pods_of(set))).collect(),
        }
    }

    /// The domains that a plan uses, at the narrowest level that was asked for.
    pub(super) fn all_in(gang: &Gang<'_>, plan: &Plan) -> Vec<Self> {
        let mut usages = Vec::new();
        for group in gang.groups.iter().filter(|group| group.preferred_depth > 0) {
            let of_group = plan.assignments.iter().filter(|assignment| group.sets.contains(&assignment.set));
            let by_node = of_group.into_group_map_by(|assignment| assignment.node);
            for nodes in by_path(by_node.keys().copied().collect(), &group.levels[..group.preferred_depth]) {
                let pods_of = |set| {
                    let in_domain = nodes.iter().flat_map(|node| &by_node[node]);
                    in_domain.filter(|assignment| assignment.set == set).map(|assignment| assignment.count).sum()
                };
                usages.push(Self::new(group, group.preferred_depth, nodes[0], pods_of));
            }
        }
        usages
    }
}
