//! A KubeSchedulerConfiguration into profiles.

mod arguments;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::invalid::{Path, from_value};
use super::{Invalid, text};
use crate::model::{Map, Plugin, Profile, Text, Warning, WarningKind, api_structs, names};
use crate::words::likeness;

/// Keeps a node's total score within 32 bits.
const MAX_WEIGHT: i32 = 1_000_000;
/// Default plugins that have no say in where a pod lands.
const BYSTANDERS: [&str; 3] = ["PrioritySort", "DefaultBinder", "SchedulingGates"];

const TOP_LEVEL_FIELDS: &str = "apiVersion kind profiles extenders parallelism leaderElection clientConnection \
    enableProfiling enableContentionProfiling percentageOfNodesToScore podInitialBackoffSeconds podMaxBackoffSeconds \
    delayCacheUntilActive";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Configuration {
    api_version: Text,
    kind: Text,
    profiles: Option<Vec<ProfileConfig>>,
    extenders: Option<Vec<Extender>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct ProfileConfig {
    scheduler_name: Option<Text>,
    plugins: Option<Map<PluginSet>>,
    plugin_config: Option<Vec<PluginConfig>>,
    #[serde(rename = "percentageOfNodesToScore")]
    _sampling: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PluginConfig {
    name: Text,
    #[serde(default)]
    args: Value,
}

api_structs! {
    #[serde(deny_unknown_fields)]
    pub struct PluginSet {
        pub enabled: Vec<PluginEntry>,
        pub disabled: Vec<PluginEntry>,
    }

    #[serde(deny_unknown_fields)]
    pub struct PluginEntry {
        pub name: Text,
        pub weight: i32,
    }

    pub struct Extender {
        pub url_prefix: Text,
        pub managed_resources: Vec<ManagedResource>,
    }

    pub struct ManagedResource {
        pub name: Text,
        pub ignored_by_scheduler: bool,
    }
}

const EXTENSION_POINTS: [&str; 13] = [
    "multiPoint",
    "preEnqueue",
    "queueSort",
    "preFilter",
    "filter",
    "postFilter",
    "preScore",
    "score",
    "reserve",
    "permit",
    "preBind",
    "bind",
    "postBind",
];

pub fn read_profiles(text: &str) -> Result<Vec<Profile>, Invalid> {
    let document = text::documents(text)?.into_iter().exactly_one();
    let document = document.map_err(|_| Invalid::new("", "expected one KubeSchedulerConfiguration"))?;
    let config: Configuration = from_value(&document, Path::ROOT)?;
    for (field, found, wanted) in [
        ("kind", &config.kind, "KubeSchedulerConfiguration"),
        ("apiVersion", &config.api_version, "kubescheduler.config.k8s.io/v1"),
    ] {
        if found != wanted {
            return Err(Invalid::new(field, format_args!("must be {wanted}")));
        }
    }
    if let Some(key) = document
        .as_object()
        .into_iter()
        .flat_map(|it| it.keys())
        .find(|key| !TOP_LEVEL_FIELDS.split(' ').any(|it| it == *key))
    {
        return Err(Invalid::new(key, "is not a field of KubeSchedulerConfiguration"));
    }
    let configs = config.profiles.filter(|list| !list.is_empty()).unwrap_or_else(|| vec![ProfileConfig::default()]);
    let field = Path::ROOT.field("profiles");
    let mut profiles: Vec<Profile> = field.each(&configs).map(|(at, config)| profile(config, at)).try_collect()?;
    if let Some(name) = profiles.iter().map(|profile| &profile.scheduler_name).duplicates().next() {
        return Err(Invalid::new(field, format_args!("two have the schedulerName {name:?}")));
    }
    for profile in &mut profiles {
        note_extenders(config.extenders.as_deref().unwrap_or_default(), profile);
    }
    Ok(profiles)
}

fn note_extenders(extenders: &[Extender], profile: &mut Profile) {
    for extender in extenders {
        let message =
            format!("the scheduler also asks the extender at {:?}, which Landfall does not", extender.url_prefix);
        profile.warnings.push(Warning::new(WarningKind::NotModelled, message));
    }
    let managed = extenders.iter().flat_map(|extender| &extender.managed_resources);
    let ignored = managed.filter(|it| it.ignored_by_scheduler).map(|it| it.name.clone()).collect_vec();
    if !ignored.is_empty() {
        // The scheduler replaces the plugin's own list rather than adding to it.
        profile.ignored_resources = ignored;
    }
}

fn known(name: &str) -> Option<Plugin> {
    Plugin::ALL.into_iter().find(|plugin| plugin.to_string() == name)
}

fn profile(config: &ProfileConfig, at: Path<'_>) -> Result<Profile, Invalid> {
    let (points, field) = (config.plugins.clone().unwrap_or_default(), at.field("plugins"));
    let mut invalid = Invalid::default();
    for (point, set) in points.iter() {
        invalid.require(EXTENSION_POINTS.contains(&point.as_str()), field.field(point), "is not an extension point");
        let has_sane_weights = set.enabled.iter().all(|entry| (0..=MAX_WEIGHT).contains(&entry.weight));
        invalid.require(has_sane_weights, field.field(point), format_args!("weights must be from 0 to {MAX_WEIGHT}"));
    }
    invalid.into_result()?;
    let set = |point: &str| points.get(point).cloned().unwrap_or_default();
    let everywhere = multi_point(&set("multiPoint"));
    let at_point = |point: &str, has_point: fn(Plugin) -> bool| expand(&everywhere, &set(point), has_point);
    let plugins_at = |point, has_point| at_point(point, has_point).into_iter().map(|(plugin, _)| plugin).collect();
    let mut profile = Profile {
        scheduler_name: config.scheduler_name.clone().unwrap_or(names::DEFAULT_SCHEDULER.into()),
        pre_filters: plugins_at("preFilter", Plugin::filters),
        filters: plugins_at("filter", Plugin::filters),
        post_filters: plugins_at("postFilter", Plugin::post_filters),
        scorers: at_point("score", |plugin| plugin.default_weight().is_some()),
        ..Profile::default()
    };
    profile.warnings = unmodelled(&points, &profile);
    let disabled = points.iter().flat_map(|(_, set)| &set.disabled).map(|entry| &entry.name);
    for name in
        config.plugin_config.iter().flatten().map(|it| &it.name).chain(disabled).filter(|name| known(name).is_none())
    {
        if let Some(meant) = Plugin::ALL.iter().find(|plugin| likeness(name, &plugin.to_string()) > 0.8) {
            let message =
                format!("the profile names {name:?}, which is no plugin and has no effect; did you mean {meant}?");
            profile.warnings.push(Warning::new(WarningKind::UnknownField, message));
        }
    }
    for (at, plugin) in at.field("pluginConfig").each(config.plugin_config.as_deref().unwrap_or_default()) {
        if let Some(known) = known(&plugin.name) {
            arguments::apply(known, &plugin.args, at.field("args"), &mut profile)?;
        }
    }
    Ok(profile)
}

impl PluginSet {
    fn disables(&self, plugin: Plugin) -> bool {
        self.disabled.iter().any(|entry| entry.name == "*" || known(&entry.name) == Some(plugin))
    }

    /// An entry without a weight has weight 1, not the plugin's default.
    fn weighted(&self) -> Vec<(Plugin, i32)> {
        self.enabled.iter().filter_map(|entry| Some((known(&entry.name)?, entry.weight.max(1)))).collect()
    }
}

fn weight_in(list: &[(Plugin, i32)], plugin: Plugin) -> Option<i32> {
    list.iter().find(|(listed, _)| *listed == plugin).map(|(_, weight)| *weight)
}

/// The defaults that stay keep their places, with any new weight; other plugins follow.
fn multi_point(set: &PluginSet) -> Vec<(Plugin, i32)> {
    let enabled = set.weighted();
    let defaults = Plugin::ALL.into_iter().filter(|&plugin| !set.disables(plugin));
    let kept = defaults.map(|plugin| (plugin, weight_in(&enabled, plugin).or(plugin.default_weight()).unwrap_or(1)));
    kept.chain(enabled.iter().copied()).unique_by(|(plugin, _)| *plugin).collect()
}

/// The scheduler's order at one point: entries that override `multiPoint`, then the rest of it, then new entries.
fn expand(everywhere: &[(Plugin, i32)], set: &PluginSet, has_point: fn(Plugin) -> bool) -> Vec<(Plugin, i32)> {
    let inherited = everywhere.iter().copied().filter(|&(plugin, _)| !set.disables(plugin)).collect_vec();
    let (overriding, new): (Vec<_>, Vec<_>) =
        set.weighted().into_iter().partition(|&(it, _)| weight_in(&inherited, it).is_some());
    let ordered = overriding.into_iter().chain(inherited).chain(new);
    ordered.filter(|&(plugin, _)| has_point(plugin)).unique_by(|(plugin, _)| *plugin).collect()
}

fn unmodelled(points: &Map<PluginSet>, profile: &Profile) -> Vec<Warning> {
    let enabled = points.iter().flat_map(|(_, set)| &set.enabled).map(|entry| entry.name.as_str()).unique();
    let foreign = enabled.filter(|name| known(name).is_none() && !BYSTANDERS.contains(name));
    let mut messages =
        foreign.map(|name| format!("the profile enables {name:?}, a plugin that Landfall lacks")).collect_vec();
    let scorers = profile.scorers.iter().map(|(plugin, _)| *plugin).collect_vec();
    for (point, active) in [("preFilter", &profile.filters), ("preScore", &scorers)] {
        let Some(set) = points.get(point) else { continue };
        let enabled = set.weighted();
        let halved =
            active.iter().filter(|&&plugin| set.disables(plugin) && weight_in(&enabled, plugin).is_none()).join(", ");
        if !halved.is_empty() {
            messages
                .push(format!("the profile turns off {point} for {halved} but not the next stage; Landfall runs both"));
        }
    }
    messages.into_iter().map(|message| Warning::new(WarningKind::NotModelled, message)).collect()
}
