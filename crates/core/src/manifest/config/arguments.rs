//! The `pluginConfig` of a scheduler profile: the arguments of the plugins that Landfall has.

use itertools::Itertools;
use serde_json::Value;

use super::keys;
use crate::manifest::Invalid;
use crate::manifest::invalid::{Path, from_value};
use crate::model::{FitStrategy, NodeAffinity, Plugin, Profile, SpreadConstraint, Text, api_structs};

api_structs! {
    /// The arguments of every plugin. No two plugins share a field name, so one struct reads them all.
    pub struct Arguments {
        pub scoring_strategy: Option<ScoringStrategy>,
        pub ignored_resources: Vec<Text>,
        pub ignored_resource_groups: Vec<Text>,
        pub resources: Vec<WeightedResource>,
        pub added_affinity: NodeAffinity,
        pub hard_pod_affinity_weight: Option<i32>,
        pub ignore_preferred_terms_of_existing_pods: bool,
        pub defaulting_type: Text,
        pub default_constraints: Vec<SpreadConstraint>,
        pub shape: Vec<Point>,
        pub min_candidate_nodes_percentage: Option<u16>,
        pub min_candidate_nodes_absolute: Option<u32>,
    }

    #[serde(deny_unknown_fields)]
    pub struct ScoringStrategy {
        #[serde(rename = "type")]
        pub kind: Text,
        pub resources: Vec<WeightedResource>,
        pub requested_to_capacity_ratio: Curve,
    }

    #[serde(deny_unknown_fields)]
    pub struct WeightedResource {
        pub name: Text,
        pub weight: i64,
    }

    /// The score that each utilization gets, as points with straight lines between them.
    #[serde(deny_unknown_fields)]
    pub struct Curve {
        pub shape: Vec<Point>,
    }

    #[serde(deny_unknown_fields)]
    pub struct Point {
        pub utilization: i64,
        pub score: i64,
    }
}

/// The arguments that the plugin accepts, including those that have no bearing on placement.
fn argument_names(plugin: Plugin) -> &'static [&'static str] {
    match plugin {
        Plugin::NodeResourcesFit => &["scoringStrategy", "ignoredResources", "ignoredResourceGroups"],
        Plugin::NodeResourcesBalancedAllocation => &["resources"],
        Plugin::NodeAffinity => &["addedAffinity"],
        Plugin::InterPodAffinity => &["hardPodAffinityWeight", "ignorePreferredTermsOfExistingPods"],
        Plugin::PodTopologySpread => &["defaultingType", "defaultConstraints"],
        Plugin::DefaultPreemption => &["minCandidateNodesPercentage", "minCandidateNodesAbsolute"],
        Plugin::VolumeBinding => &["bindTimeoutSeconds", "shape"],
        Plugin::DynamicResources => &["filterTimeout", "bindingTimeout"],
        _ => &[],
    }
}

/// Validates one plugin's `args`, and writes them into the profile.
pub fn apply(plugin: Plugin, value: &Value, path: Path<'_>, profile: &mut Profile) -> Result<(), Invalid> {
    if value.is_null() {
        return Ok(());
    }
    let arguments: Arguments = from_value(value, path)?;

    let mut invalid = Invalid::default();
    let known = argument_names(plugin);
    for key in keys(value) {
        if !known.contains(&key) && key != "apiVersion" && key != "kind" {
            invalid.add(path.field(key), format_args!("is not among {plugin}'s arguments {known:?}"));
        }
    }

    match plugin {
        Plugin::NodeResourcesFit => {
            profile.ignored_resources = arguments.ignored_resources;
            profile.ignored_resource_groups = arguments.ignored_resource_groups;
            if let Some(strategy) = arguments.scoring_strategy {
                apply_scoring_strategy(strategy, path.field("scoringStrategy"), profile, &mut invalid);
            }
        }
        Plugin::NodeResourcesBalancedAllocation if !arguments.resources.is_empty() => {
            profile.balanced_resources = arguments.resources.into_iter().map(|resource| resource.name).collect();
        }
        Plugin::VolumeBinding if !arguments.shape.is_empty() => {
            profile.storage_shape = Curve { shape: arguments.shape }.points(path.field("shape"), &mut invalid);
        }
        Plugin::NodeAffinity => profile.added_affinity = arguments.added_affinity,
        Plugin::InterPodAffinity => {
            let weight = arguments.hard_pod_affinity_weight.unwrap_or(profile.hard_pod_affinity_weight);
            invalid.require((0..=100).contains(&weight), path.field("hardPodAffinityWeight"), "must be from 0 to 100");
            profile.hard_pod_affinity_weight = weight;
            profile.ignore_preferred_terms_of_existing_pods = arguments.ignore_preferred_terms_of_existing_pods;
        }
        Plugin::PodTopologySpread => apply_default_constraints(arguments, path, profile, &mut invalid),
        Plugin::DefaultPreemption => {
            if let Some(percentage) = arguments.min_candidate_nodes_percentage {
                profile.min_candidate_percentage = percentage.into();
            }
            if let Some(nodes) = arguments.min_candidate_nodes_absolute {
                profile.min_candidate_nodes = nodes as usize;
            }
        }
        _ => {}
    }
    invalid.into_result()
}

fn apply_default_constraints(arguments: Arguments, path: Path<'_>, profile: &mut Profile, invalid: &mut Invalid) {
    let constraints = arguments.default_constraints;
    if arguments.defaulting_type != "List" {
        invalid.require(constraints.is_empty(), path.field("defaultingType"), "must be List with defaultConstraints");
        return;
    }

    if constraints.iter().any(|constraint| constraint.max_skew <= 0 || constraint.label_selector.is_some()) {
        invalid.add(path.field("defaultConstraints"), "each needs a positive maxSkew and no labelSelector");
    }
    profile.default_constraints = Some(constraints);
}

fn apply_scoring_strategy(strategy: ScoringStrategy, path: Path<'_>, profile: &mut Profile, invalid: &mut Invalid) {
    // A weight of 0 is one that was left out, and means 1.
    let has_valid_weights = strategy.resources.iter().all(|resource| (0..=100).contains(&resource.weight));
    invalid.require(has_valid_weights, path.field("resources"), "weights must be from 1 to 100");
    if !strategy.resources.is_empty() {
        profile.fit_weights =
            strategy.resources.into_iter().map(|resource| (resource.name, resource.weight.max(1))).collect();
    }

    match strategy.kind.as_str() {
        "LeastAllocated" => profile.fit_strategy = FitStrategy::LeastAllocated,
        "MostAllocated" => profile.fit_strategy = FitStrategy::MostAllocated,
        "RequestedToCapacityRatio" => {
            let points =
                strategy.requested_to_capacity_ratio.points(path.field("requestedToCapacityRatio.shape"), invalid);
            profile.fit_strategy = FitStrategy::RequestedToCapacityRatio(points);
        }
        _ => invalid.add(path.field("type"), "must be LeastAllocated, MostAllocated or RequestedToCapacityRatio"),
    }
}

impl Curve {
    /// Validates the curve, and returns its points as pairs of utilization and score.
    fn points(&self, path: Path<'_>, invalid: &mut Invalid) -> Vec<(i64, i64)> {
        let message = "needs points of rising utilization from 0 to 100, with scores from 0 to 10";
        invalid.require(self.is_valid(), path, message);

        // The configuration's scores go up to 10, and a plugin's up to 100.
        self.shape.iter().map(|point| (point.utilization, point.score.saturating_mul(10))).collect()
    }

    fn is_valid(&self) -> bool {
        let is_in_range = |point: &Point| (0..=100).contains(&point.utilization) && (0..=10).contains(&point.score);
        let is_rising = self.shape.iter().tuple_windows().all(|(point, next)| point.utilization < next.utilization);
        !self.shape.is_empty() && self.shape.iter().all(is_in_range) && is_rising
    }
}
