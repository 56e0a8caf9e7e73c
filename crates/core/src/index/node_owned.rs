//! A second index of pods, with only those that last as long as their node: DaemonSets' pods and static pods.
//!
//! With it, "would the pod fit if all the others left?" is answered without removing the others one by one.

use super::label_groups::LabelGroups;
use super::pods_by_node::PodsByNode;
use super::resources::Resources;
use super::terms::TermIndex;

/// Each field is what the [`super::Snapshot`]'s field of that name would be if no other pods were running.
#[derive(Clone, Default)]
pub struct NodeOwnedPods {
    pub resources: Resources,
    pub pods_by_node: PodsByNode,
    pub label_groups: LabelGroups,
    pub terms: TermIndex,
}
