//! Reads a KubeSchedulerConfiguration into the scheduler's profiles.

mod arguments;
mod plugins;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use self::plugins::{Plugins, plugin_named};
use super::invalid::{Path, from_value};
use super::{Invalid, text};
use crate::model::{Plugin, Profile, Text, Warning, WarningKind, api_structs, names};
use crate::words::likeness;

const KIND: &str = "KubeSchedulerConfiguration";
const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const TOP_LEVEL_FIELDS: [&str; 13] = [
    "apiVersion",
    "kind",
    "profiles",
    "extenders",
    "parallelism",
    "leaderElection",
    "clientConnection",
    "enableProfiling",
    "enableContentionProfiling",
    "percentageOfNodesToScore",
    "podInitialBackoffSeconds",
    "podMaxBackoffSeconds",
    "delayCacheUntilActive",
];
/// An unknown name that is more like a plugin's than this is taken for a misspelling of it.
const MISSPELLING_LIKENESS: f64 = 0.8;

/// The top-level fields that bear on placement. Unknown ones are looked for after `kind` is checked, so that a file of
/// another kind is told just that.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Configuration {
    api_version: Text,
    kind: Text,
    profiles: Option<Vec<ProfileConfig>>,
    extenders: Option<Vec<Extender>>,
}

/// An entry of `profiles`, as it is written.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct ProfileConfig {
    scheduler_name: Option<Text>,
    plugins: Option<Plugins>,
    plugin_config: Option<Vec<PluginConfig>>,
    /// Landfall always scores every node.
    #[serde(rename = "percentageOfNodesToScore")]
    _percentage_of_nodes_to_score: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PluginConfig {
    name: Text,
    #[serde(default)]
    args: Value,
}

api_structs! {
    pub struct Extender {
        pub url_prefix: Text,
        pub managed_resources: Vec<ManagedResource>,
    }

    pub struct ManagedResource {
        pub name: Text,
        pub ignored_by_scheduler: bool,
    }
}

/// Reads the YAML or JSON text of one KubeSchedulerConfiguration. One without profiles gives the default profile.
pub fn read_profiles(text: &str) -> Result<Vec<Profile>, Invalid> {
    let Ok(document) = text::documents(text)?.into_iter().exactly_one() else {
        return Err(Invalid::new("", format_args!("expected one {KIND}")));
    };
    let config: Configuration = from_value(&document, Path::ROOT)?;
    check_top_level(&config, &document)?;

    let mut profile_configs = config.profiles.unwrap_or_default();
    if profile_configs.is_empty() {
        profile_configs.push(ProfileConfig::default());
    }
    let extenders = config.extenders.unwrap_or_default();

    let profiles_path = Path::ROOT.field("profiles");
    let mut profiles = Vec::new();
    for (path, profile_config) in profiles_path.each(&profile_configs) {
        let mut profile = read_profile(profile_config, path)?;
        apply_extenders(&extenders, &mut profile);
        profiles.push(profile);
    }

    if let Some(name) = profiles.iter().map(|profile| &profile.scheduler_name).duplicates().next() {
        return Err(Invalid::new(profiles_path, format_args!("two have the schedulerName {name:?}")));
    }
    Ok(profiles)
}

fn check_top_level(config: &Configuration, document: &Value) -> Result<(), Invalid> {
    if config.kind != KIND {
        return Err(Invalid::new("kind", format_args!("must be {KIND}")));
    }
    if config.api_version != API_VERSION {
        return Err(Invalid::new("apiVersion", format_args!("must be {API_VERSION}")));
    }
    match keys(document).find(|key| !TOP_LEVEL_FIELDS.contains(key)) {
        Some(unknown) => Err(Invalid::new(unknown, format_args!("is not a field of {KIND}"))),
        None => Ok(()),
    }
}

/// The keys of a JSON object. Any other value has none.
fn keys(value: &Value) -> impl Iterator<Item = &str> {
    value.as_object().into_iter().flatten().map(|(key, _)| key.as_str())
}

fn read_profile(config: &ProfileConfig, path: Path<'_>) -> Result<Profile, Invalid> {
    let plugins = config.plugins.clone().unwrap_or_default();
    let plugin_configs = config.plugin_config.as_deref().unwrap_or_default();
    plugins.validate(path.field("plugins"))?;

    let mut profile = Profile {
        scheduler_name: config.scheduler_name.clone().unwrap_or(names::DEFAULT_SCHEDULER.into()),
        pre_filters: plugins.enabled_at("preFilter", Plugin::filters),
        filters: plugins.enabled_at("filter", Plugin::filters),
        post_filters: plugins.enabled_at("postFilter", Plugin::post_filters),
        scorers: plugins.weighted_at("score", |plugin| plugin.default_weight().is_some()),
        ..Profile::default()
    };

    profile.warnings = plugins.not_modelled(&profile);
    // The scheduler passes in silence over arguments for a plugin that does not exist, and over disabling one.
    let mentioned = plugin_configs.iter().map(|plugin_config| &plugin_config.name).chain(plugins.disabled_names());
    profile.warnings.extend(mentioned.filter_map(|name| misspelling(name)));

    for (path, plugin_config) in path.field("pluginConfig").each(plugin_configs) {
        if let Some(plugin) = plugin_named(&plugin_config.name) {
            arguments::apply(plugin, &plugin_config.args, path.field("args"), &mut profile)?;
        }
    }
    Ok(profile)
}

/// Returns a warning if the name is no plugin's, but is close to one's.
fn misspelling(name: &str) -> Option<Warning> {
    if plugin_named(name).is_some() {
        return None;
    }
    let meant = Plugin::ALL.iter().find(|plugin| likeness(name, plugin.name()) > MISSPELLING_LIKENESS)?;
    let message = format!("the profile names {name:?}, which is no plugin and has no effect; did you mean {meant}?");
    Some(Warning::new(WarningKind::UnknownField, message))
}

/// Landfall calls no extender, so it warns of each. It does leave unchecked the resources that the scheduler would.
fn apply_extenders(extenders: &[Extender], profile: &mut Profile) {
    for extender in extenders {
        let message =
            format!("the scheduler also asks the extender at {:?}, which Landfall does not", extender.url_prefix);
        profile.warnings.push(Warning::new(WarningKind::NotModelled, message));
    }

    let managed = extenders.iter().flat_map(|extender| &extender.managed_resources);
    let ignored = managed.filter(|resource| resource.ignored_by_scheduler);
    let ignored_names = ignored.map(|resource| resource.name.clone()).collect_vec();
    if !ignored_names.is_empty() {
        // The scheduler replaces the plugin's own list rather than adding to it.
        profile.ignored_resources = ignored_names;
    }
}
