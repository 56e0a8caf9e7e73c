//! The arguments of the plugins that Landfall has.

use itertools::Itertools;
use serde_json::Value;

use crate::manifest::Invalid;
use crate::manifest::invalid::{Path, from_value};
use crate::model::{FitStrategy, NodeAffinity, Plugin, Profile, SpreadConstraint, Text, api_structs};

api_structs! {
    /// No two plugins share a field name, so one struct reads them all.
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

fn fields_of(plugin: Plugin) -> &'static [&'static str] {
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

pub fn apply(plugin: Plugin, value: &Value, at: Path<'_>, profile: &mut Profile) -> Result<(), Invalid> {
    if value.is_null() {
        return Ok(());
    }
    let (args, mut invalid): (Arguments, _) = (from_value(value, at)?, Invalid::default());
    for key in value.as_object().into_iter().flat_map(|it| it.keys()) {
        let is_known = fields_of(plugin).contains(&key.as_str()) || key == "apiVersion" || key == "kind";
        invalid.require(
            is_known,
            at.field(key),
            format_args!("is not among {plugin}'s arguments {:?}", fields_of(plugin)),
        );
    }
    match plugin {
        Plugin::NodeResourcesFit => {
            profile.ignored_resources = args.ignored_resources;
            profile.ignored_resource_groups = args.ignored_resource_groups;
            if let Some(strategy) = args.scoring_strategy {
                scoring_strategy(strategy, at.field("scoringStrategy"), profile, &mut invalid);
            }
        }
        Plugin::NodeResourcesBalancedAllocation if !args.resources.is_empty() => {
            profile.balanced_resources = args.resources.into_iter().map(|resource| resource.name).collect();
        }
        Plugin::NodeAffinity => profile.added_affinity = args.added_affinity,
        Plugin::InterPodAffinity => {
            let weight = args.hard_pod_affinity_weight.unwrap_or(profile.hard_pod_affinity_weight);
            invalid.require((0..=100).contains(&weight), at.field("hardPodAffinityWeight"), "must be from 0 to 100");
            profile.hard_pod_affinity_weight = weight;
            profile.ignore_preferred_terms_of_existing_pods = args.ignore_preferred_terms_of_existing_pods;
        }
        Plugin::PodTopologySpread if args.defaulting_type == "List" => {
            let is_sound = args.default_constraints.iter().all(|it| it.max_skew > 0 && it.label_selector.is_none());
            invalid.require(
                is_sound,
                at.field("defaultConstraints"),
                "each needs a positive maxSkew and no labelSelector",
            );
            profile.default_constraints = Some(args.default_constraints);
        }
        Plugin::PodTopologySpread => {
            invalid.require(
                args.default_constraints.is_empty(),
                at.field("defaultingType"),
                "must be List with defaultConstraints",
            );
        }
        Plugin::DefaultPreemption => {
            let (percentage, nodes) = (args.min_candidate_nodes_percentage, args.min_candidate_nodes_absolute);
            profile.min_candidate_percentage = percentage.map_or(profile.min_candidate_percentage, usize::from);
            profile.min_candidate_nodes = nodes.map_or(profile.min_candidate_nodes, |nodes| nodes as usize);
        }
        _ => {}
    }
    invalid.into_result()
}

fn scoring_strategy(strategy: ScoringStrategy, at: Path<'_>, profile: &mut Profile, invalid: &mut Invalid) {
    let has_sane_weights = strategy.resources.iter().all(|resource| (0..=100).contains(&resource.weight));
    invalid.require(has_sane_weights, at.field("resources"), "weights must be from 1 to 100");
    if !strategy.resources.is_empty() {
        profile.fit_weights =
            strategy.resources.into_iter().map(|resource| (resource.name, resource.weight.max(1))).collect();
    }
    profile.fit_strategy = match strategy.kind.as_str() {
        "LeastAllocated" => FitStrategy::LeastAllocated,
        "MostAllocated" => FitStrategy::MostAllocated,
        "RequestedToCapacityRatio" => {
            let points = strategy.requested_to_capacity_ratio.shape;
            let is_sound = !points.is_empty()
                && points.iter().all(|point| (0..=100).contains(&point.utilization) && (0..=10).contains(&point.score))
                && points.iter().tuple_windows().all(|(a, b)| a.utilization < b.utilization);
            let message = "needs points of rising utilization from 0 to 100, with scores from 0 to 10";
            invalid.require(is_sound, at.field("requestedToCapacityRatio.shape"), message);
            FitStrategy::RequestedToCapacityRatio(
                points.iter().map(|it| (it.utilization, it.score.saturating_mul(10))).collect(),
            )
        }
        _ => return invalid.add(at.field("type"), "must be LeastAllocated, MostAllocated or RequestedToCapacityRatio"),
    };
}
