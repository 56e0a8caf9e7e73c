//! How a scheduler is set up: its plugins, their weights and their arguments.

use std::sync::LazyLock;

use super::{NodeAffinity, NodeGroup, SpreadConstraint, Text, Version, Warning, names};

api_enums! {
    pub enum Plugin {
        NodeUnschedulable,
        NodeName,
        TaintToleration,
        NodeAffinity,
        NodePorts,
        NodeResourcesFit,
        VolumeRestrictions,
        NodeVolumeLimits,
        VolumeBinding,
        VolumeZone,
        PodTopologySpread,
        InterPodAffinity,
        DynamicResources,
        DefaultPreemption,
        NodeResourcesBalancedAllocation,
        ImageLocality,
    }
}

impl Plugin {
    /// In the default profile's order.
    pub const ALL: [Self; 16] = [
        Self::NodeUnschedulable,
        Self::NodeName,
        Self::TaintToleration,
        Self::NodeAffinity,
        Self::NodePorts,
        Self::NodeResourcesFit,
        Self::VolumeRestrictions,
        Self::NodeVolumeLimits,
        Self::VolumeBinding,
        Self::VolumeZone,
        Self::PodTopologySpread,
        Self::InterPodAffinity,
        Self::DynamicResources,
        Self::DefaultPreemption,
        Self::NodeResourcesBalancedAllocation,
        Self::ImageLocality,
    ];

    /// The same as its text, without the cost of formatting.
    pub fn name(self) -> &'static str {
        static NAMES: LazyLock<[String; Plugin::ALL.len()]> = LazyLock::new(|| Plugin::ALL.map(|it| it.to_string()));
        &NAMES[self as usize]
    }

    pub fn filters(self) -> bool {
        self <= Self::DynamicResources
    }

    /// What it does when no node passes.
    pub fn post_filters(self) -> bool {
        matches!(self, Self::DynamicResources | Self::DefaultPreemption)
    }

    /// `None` for a plugin that does not score.
    pub fn default_weight(self) -> Option<i32> {
        match self {
            Self::TaintToleration => Some(3),
            Self::NodeAffinity | Self::PodTopologySpread | Self::InterPodAffinity | Self::DynamicResources => Some(2),
            Self::NodeResourcesFit | Self::VolumeBinding => Some(1),
            Self::NodeResourcesBalancedAllocation | Self::ImageLocality => Some(1),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum FitStrategy {
    LeastAllocated,
    MostAllocated,
    /// Points of utilisation and score, both from 0 to 100.
    RequestedToCapacityRatio(Vec<(i64, i64)>),
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub scheduler_name: Text,
    /// Turning off a filter leaves its PreFilter on, which can still narrow or refuse.
    pub pre_filters: Vec<Plugin>,
    pub filters: Vec<Plugin>,
    pub post_filters: Vec<Plugin>,
    pub scorers: Vec<(Plugin, i32)>,
    pub fit_strategy: FitStrategy,
    pub fit_weights: Vec<(Text, i64)>,
    pub ignored_resources: Vec<Text>,
    pub ignored_resource_groups: Vec<Text>,
    pub balanced_resources: Vec<Text>,
    pub added_affinity: NodeAffinity,
    pub hard_pod_affinity_weight: i32,
    pub ignore_preferred_terms_of_existing_pods: bool,
    /// `None` stands for the system defaults, which treat unlabelled nodes differently.
    pub default_constraints: Option<Vec<SpreadConstraint>>,
    pub min_candidate_percentage: usize,
    pub min_candidate_nodes: usize,
    /// Attached to every answer from this profile.
    pub warnings: Vec<Warning>,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            scheduler_name: names::DEFAULT_SCHEDULER.into(),
            pre_filters: Plugin::ALL.into_iter().filter(|plugin| plugin.filters()).collect(),
            filters: Plugin::ALL.into_iter().filter(|plugin| plugin.filters()).collect(),
            post_filters: Plugin::ALL.into_iter().filter(|plugin| plugin.post_filters()).collect(),
            scorers: Plugin::ALL.into_iter().filter_map(|plugin| Some((plugin, plugin.default_weight()?))).collect(),
            fit_strategy: FitStrategy::LeastAllocated,
            fit_weights: vec![(names::CPU.into(), 1), (names::MEMORY.into(), 1)],
            ignored_resources: Vec::new(),
            ignored_resource_groups: Vec::new(),
            balanced_resources: vec![names::CPU.into(), names::MEMORY.into()],
            added_affinity: NodeAffinity::default(),
            hard_pod_affinity_weight: 1,
            ignore_preferred_terms_of_existing_pods: false,
            default_constraints: None,
            min_candidate_percentage: 10,
            min_candidate_nodes: 100,
            warnings: Vec::new(),
        }
    }
}

impl Profile {
    /// This profile, changed to fill the nodes whose GPUs are fullest. Balancing would pull the other way.
    pub fn packing<'a>(&self, gpus: impl Iterator<Item = &'a Text>) -> Self {
        let mut packing = self.clone();
        packing.fit_strategy = FitStrategy::MostAllocated;
        packing.fit_weights =
            Self::default().fit_weights.into_iter().chain(gpus.map(|gpu| (gpu.clone(), 10))).collect();
        packing.scorers.retain(|(plugin, _)| {
            !matches!(plugin, Plugin::NodeResourcesFit | Plugin::NodeResourcesBalancedAllocation)
        });
        packing.scorers.push((Plugin::NodeResourcesFit, 5));
        packing
    }
}

/// What cannot be learnt from a cluster's objects.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Never empty.
    pub profiles: Vec<Profile>,
    /// Overrides the version that the source reports.
    pub version: Option<Version>,
    pub extended_resource_toleration: bool,
    /// Empty to go by the pool labels of live nodes.
    pub node_groups: Vec<NodeGroup>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            profiles: vec![Profile::default()],
            version: None,
            extended_resource_toleration: false,
            node_groups: Vec::new(),
        }
    }
}

impl Settings {
    pub fn profile(&self, scheduler_name: &str) -> Option<&Profile> {
        let wanted = if scheduler_name.is_empty() { names::DEFAULT_SCHEDULER } else { scheduler_name };
        self.profiles.iter().find(|profile| profile.scheduler_name == wanted)
    }

    /// The profile that stands in for a scheduler that Landfall does not know.
    pub fn fallback_profile(&self) -> &Profile {
        self.profile("").unwrap_or(&self.profiles[0])
    }
}
