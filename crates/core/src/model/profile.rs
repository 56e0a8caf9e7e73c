//! How a scheduler is set up: its plugins, their weights and their arguments.

use std::sync::LazyLock;

use super::kueue::KueueConfig;
use super::{Accelerators, FeatureFlags, NodeAffinity, NodeGroup, SpreadConstraint, Text, Warning, names};

api_enums! {
    /// The scheduler plugins that Landfall has, in the order of the default profile.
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
        NodeDeclaredFeatures,
        DefaultPreemption,
        NodeResourcesBalancedAllocation,
        ImageLocality,
    }
}

impl Plugin {
    /// Every plugin, in the order of the default profile.
    pub const ALL: [Self; 17] = [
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
        Self::NodeDeclaredFeatures,
        Self::DefaultPreemption,
        Self::NodeResourcesBalancedAllocation,
        Self::ImageLocality,
    ];

    /// The plugin's name, as `to_string` gives it but without allocating.
    pub fn name(self) -> &'static str {
        static NAMES: LazyLock<[String; Plugin::ALL.len()]> =
            LazyLock::new(|| Plugin::ALL.map(|plugin| plugin.to_string()));
        &NAMES[self as usize]
    }

    /// Whether the plugin has the Filter extension point.
    pub fn filters(self) -> bool {
        // Those that have it are declared first.
        self <= Self::NodeDeclaredFeatures
    }

    /// Whether the plugin has the PostFilter extension point, which runs when no node passes.
    pub fn post_filters(self) -> bool {
        matches!(self, Self::DynamicResources | Self::DefaultPreemption)
    }

    /// The weight of the plugin's score in the default profile. It is `None` for a plugin that does not score.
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

/// NodeResourcesFit's `scoringStrategy.type`.
#[derive(Clone, Debug, PartialEq)]
pub enum FitStrategy {
    LeastAllocated,
    MostAllocated,
    /// Holds the points of the curve, as utilization and score, both from 0 to 100.
    RequestedToCapacityRatio(Vec<(i64, i64)>),
}

/// One profile of a KubeSchedulerConfiguration, with its defaults filled in.
#[derive(Clone, Debug)]
pub struct Profile {
    pub scheduler_name: Text,
    /// Turning off a plugin's Filter leaves its PreFilter on, which can still narrow the nodes or reject the pod.
    pub pre_filters: Vec<Plugin>,
    pub filters: Vec<Plugin>,
    pub post_filters: Vec<Plugin>,
    /// The plugins that score, each with its weight.
    pub scorers: Vec<(Plugin, i32)>,
    pub fit_strategy: FitStrategy,
    /// The resources that NodeResourcesFit scores, each with its weight.
    pub fit_weights: Vec<(Text, i64)>,
    /// The extended resources that NodeResourcesFit's filter does not check.
    pub ignored_resources: Vec<Text>,
    /// The same, by the domain before the `/`.
    pub ignored_resource_groups: Vec<Text>,
    /// The resources that NodeResourcesBalancedAllocation keeps in balance.
    pub balanced_resources: Vec<Text>,
    /// The curve by which VolumeBinding scores, as points of utilization and score, both from 0 to 100.
    pub storage_shape: Vec<(i64, i64)>,
    /// What NodeAffinity adds to every pod's own.
    pub added_affinity: NodeAffinity,
    /// What InterPodAffinity scores for an existing pod's required term that matches the new pod.
    pub hard_pod_affinity_weight: i32,
    pub ignore_preferred_terms_of_existing_pods: bool,
    /// PodTopologySpread's constraints for a pod that has none. `None` stands for the system defaults, which treat
    /// nodes that lack a topology key differently.
    pub default_constraints: Option<Vec<SpreadConstraint>>,
    /// DefaultPreemption stops looking once it has this share of the nodes as candidates, and `min_candidate_nodes`.
    pub min_candidate_percentage: usize,
    pub min_candidate_nodes: usize,
    /// What Landfall cannot model of the configuration. Every answer from this profile carries these.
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
            storage_shape: vec![(0, 100), (100, 0)],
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
    /// This profile, changed to prefer the nodes whose GPUs are fullest. `gpus` names the resources to pack.
    pub fn packing<'a>(&self, gpus: impl Iterator<Item = &'a Text>) -> Self {
        /// The weight of each kind of GPU, where CPU and memory have 1.
        const GPU_WEIGHT: i64 = 10;
        /// The weight of NodeResourcesFit, which is more than any plugin has by default.
        const PLUGIN_WEIGHT: i32 = 5;

        let mut packing = self.clone();
        packing.fit_strategy = FitStrategy::MostAllocated;
        packing.fit_weights = Self::default().fit_weights;
        packing.fit_weights.extend(gpus.map(|gpu| (gpu.clone(), GPU_WEIGHT)));

        // Balancing would pull the other way.
        packing.scorers.retain(|(plugin, _)| {
            !matches!(plugin, Plugin::NodeResourcesFit | Plugin::NodeResourcesBalancedAllocation)
        });
        packing.scorers.push((Plugin::NodeResourcesFit, PLUGIN_WEIGHT));
        packing
    }
}

/// What the operator tells Landfall about a cluster, because its objects do not show it.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The scheduler's profiles. There is always at least one.
    pub profiles: Vec<Profile>,
    /// The store gives these and the accelerators to each snapshot, and a decision reads them from there.
    pub feature_flags: FeatureFlags,
    pub accelerators: Accelerators,
    /// This overrides what the cluster shows of whether its API server runs the admission plugin of that name.
    pub extended_resource_toleration: Option<bool>,
    /// If this is empty, the groups are found from the pool labels of live nodes.
    pub node_groups: Vec<NodeGroup>,
    /// Without this, Kueue is taken to have its defaults.
    pub kueue: Option<KueueConfig>,
    /// More kinds of workload than the built-in ones.
    pub workload_kinds: crate::manifest::KindTable,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            profiles: vec![Profile::default()],
            feature_flags: FeatureFlags::default(),
            accelerators: Accelerators::default(),
            extended_resource_toleration: None,
            node_groups: Vec::new(),
            kueue: None,
            workload_kinds: Default::default(),
        }
    }
}

impl Settings {
    /// The profile for a pod's `schedulerName`. An empty name means the default scheduler.
    pub fn profile(&self, scheduler_name: &str) -> Option<&Profile> {
        let wanted = if scheduler_name.is_empty() { names::DEFAULT_SCHEDULER } else { scheduler_name };
        self.profiles.iter().find(|profile| profile.scheduler_name == wanted)
    }

    /// The profile that stands in for a scheduler that Landfall does not know.
    pub fn fallback_profile(&self) -> &Profile {
        self.profile(names::DEFAULT_SCHEDULER).unwrap_or(&self.profiles[0])
    }
}
