//! The `plugins` field of a scheduler profile: which plugins run at each extension point, in what order, and with
//! what weight.

use itertools::Itertools;
use serde::Deserialize;

use crate::manifest::Invalid;
use crate::manifest::invalid::Path;
use crate::model::{Map, Plugin, Profile, Text, Warning, WarningKind, api_structs};

/// This limit keeps a node's total score within 32 bits.
const MAX_WEIGHT: i32 = 1_000_000;
/// Default plugins that have no say in where a pod lands, so that Landfall need not have them.
const IRRELEVANT_PLUGINS: [&str; 3] = ["PrioritySort", "DefaultBinder", "SchedulingGates"];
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

api_structs! {
    /// The plugins that a profile turns on and off at one extension point.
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
}

/// A profile's `plugins`, by extension point.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Plugins {
    by_point: Map<PluginSet>,
}

#[derive(Clone, Copy)]
struct WeightedPlugin {
    plugin: Plugin,
    weight: i32,
}

/// Returns `None` for a plugin that Landfall does not have.
pub fn plugin_named(name: &str) -> Option<Plugin> {
    Plugin::ALL.into_iter().find(|plugin| plugin.name() == name)
}

impl Plugins {
    pub fn validate(&self, path: Path<'_>) -> Result<(), Invalid> {
        let mut invalid = Invalid::default();
        for (point, set) in self.by_point.iter() {
            let path = path.field(point);
            invalid.require(EXTENSION_POINTS.contains(&point.as_str()), path, "is not an extension point");
            let has_valid_weights = set.enabled.iter().all(|entry| (0..=MAX_WEIGHT).contains(&entry.weight));
            invalid.require(has_valid_weights, path, format_args!("weights must be from 0 to {MAX_WEIGHT}"));
        }
        invalid.into_result()
    }

    /// The plugins that run at an extension point, in their order. `has_point` says which plugins could.
    pub fn enabled_at(&self, point: &str, has_point: fn(Plugin) -> bool) -> Vec<Plugin> {
        self.weighted_at(point, has_point).into_iter().map(|(plugin, _)| plugin).collect()
    }

    /// The same, with their weights. The scheduler's order is: the entries that override one of `multiPoint`, then the
    /// rest of `multiPoint`, then the new entries.
    pub fn weighted_at(&self, point: &str, has_point: fn(Plugin) -> bool) -> Vec<(Plugin, i32)> {
        let set = self.set_at(point);
        let mut inherited = self.multi_point();
        inherited.retain(|entry| !set.disables(entry.plugin));

        let is_inherited = |own: &WeightedPlugin| inherited.iter().any(|entry| entry.plugin == own.plugin);
        let (overriding, new): (Vec<_>, Vec<_>) = set.enabled_plugins().partition(is_inherited);

        let ordered = overriding.into_iter().chain(inherited).chain(new).unique_by(|entry| entry.plugin);
        ordered.filter(|entry| has_point(entry.plugin)).map(|entry| (entry.plugin, entry.weight)).collect()
    }

    /// The plugins that are enabled at every point that they have. The default plugins that stay keep their places,
    /// with any new weight, and other plugins follow.
    fn multi_point(&self) -> Vec<WeightedPlugin> {
        let set = self.set_at("multiPoint");
        let kept_defaults = Plugin::ALL.into_iter().filter(|&plugin| !set.disables(plugin)).map(|plugin| {
            let weight = set.weight_of(plugin).or(plugin.default_weight()).unwrap_or(1);
            WeightedPlugin { plugin, weight }
        });
        kept_defaults.chain(set.enabled_plugins()).unique_by(|entry| entry.plugin).collect()
    }

    fn set_at(&self, point: &str) -> &PluginSet {
        static UNCHANGED: PluginSet = PluginSet { enabled: Vec::new(), disabled: Vec::new() };
        self.by_point.get(point).unwrap_or(&UNCHANGED)
    }

    /// Every name that is disabled at some point.
    pub fn disabled_names(&self) -> impl Iterator<Item = &Text> {
        self.by_point.iter().flat_map(|(_, set)| &set.disabled).map(|entry| &entry.name)
    }

    /// Warns of what these plugins would do in the scheduler but not in Landfall. `profile` is what they were read as.
    pub fn not_modelled(&self, profile: &Profile) -> Vec<Warning> {
        let mut messages = Vec::new();

        let enabled = self.by_point.iter().flat_map(|(_, set)| &set.enabled);
        for name in enabled.map(|entry| entry.name.as_str()).unique() {
            if plugin_named(name).is_none() && !IRRELEVANT_PLUGINS.contains(&name) {
                messages.push(format!("the profile enables {name:?}, a plugin that Landfall lacks"));
            }
        }

        let scorers = profile.scorers.iter().map(|(plugin, _)| *plugin).collect_vec();
        for (point, plugins_of_next_point) in [("preFilter", &profile.filters), ("preScore", &scorers)] {
            let set = self.set_at(point);
            let is_off = |plugin: Plugin| set.disables(plugin) && set.weight_of(plugin).is_none();
            let names = plugins_of_next_point.iter().filter(|&&plugin| is_off(plugin)).join(", ");
            if !names.is_empty() {
                let message =
                    format!("the profile turns off {point} for {names} but not the next stage; Landfall runs both");
                messages.push(message);
            }
        }

        messages.into_iter().map(|message| Warning::new(WarningKind::NotModelled, message)).collect()
    }
}

impl PluginSet {
    fn disables(&self, plugin: Plugin) -> bool {
        self.disabled.iter().any(|entry| entry.name == "*" || entry.name == plugin.name())
    }

    /// The enabled plugins that Landfall has. An entry without a weight has weight 1, not the plugin's default.
    fn enabled_plugins(&self) -> impl Iterator<Item = WeightedPlugin> {
        self.enabled.iter().filter_map(|entry| {
            let plugin = plugin_named(&entry.name)?;
            Some(WeightedPlugin { plugin, weight: entry.weight.max(1) })
        })
    }

    /// Returns `None` if the set does not enable the plugin.
    fn weight_of(&self, plugin: Plugin) -> Option<i32> {
        self.enabled_plugins().find(|entry| entry.plugin == plugin).map(|entry| entry.weight)
    }
}
