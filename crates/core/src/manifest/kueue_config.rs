//! Reads Kueue's Configuration, at v1beta1 or v1beta2, by itself or inside its ConfigMap.

use itertools::Itertools;

use super::invalid::{Path, from_value};
use super::{Invalid, text};
use crate::model::kueue::{FairStrategy, KueueConfig, ResourceTransformation};
use crate::model::{LabelSelector, Text, api_structs};

const CONFIG_MAP_KEY: &str = "controller_manager_config.yaml";

api_structs! {
    pub struct Configuration {
        pub api_version: Text,
        pub kind: Text,
        pub fair_sharing: Option<FairSharing>,
        pub manage_jobs_without_queue_name: bool,
        pub managed_jobs_namespace_selector: Option<LabelSelector>,
        pub integrations: Integrations,
        pub resources: Resources,
        pub wait_for_pods_ready: WaitForPodsReady,
    }

    pub struct FairSharing {
        /// Only v1beta1 has this. In v1beta2 the section's presence turns it on.
        pub enable: Option<bool>,
        pub preemption_strategies: Vec<FairStrategy>,
    }

    pub struct Integrations {
        pub frameworks: Vec<Text>,
    }

    pub struct Resources {
        pub exclude_resource_prefixes: Vec<Text>,
        pub transformations: Vec<ResourceTransformation>,
        pub device_class_mappings: Vec<DeviceClassMapping>,
        pub quota_check_strategy: Text,
    }

    pub struct DeviceClassMapping {
        pub name: Text,
        pub device_class_names: Vec<Text>,
    }

    pub struct WaitForPodsReady {
        pub enable: Option<bool>,
        pub block_admission: Option<bool>,
    }
}

pub fn read(file: &str) -> Result<KueueConfig, Invalid> {
    let only_document = |file: &str| {
        let document = text::documents(file)?.into_iter().at_most_one();
        document
            .map(Option::unwrap_or_default)
            .map_err(|_| Invalid::new("", "must be one document: Kueue's Configuration"))
    };
    let mut document = only_document(file)?;
    if let Some(inner) = document["data"][CONFIG_MAP_KEY].as_str() {
        document = only_document(inner)?;
    }
    let configuration: Configuration = from_value(&document, Path::ROOT)?;
    if !["", "Configuration"].contains(&configuration.kind.as_str()) {
        let message =
            format_args!("is {:?}: give Kueue's Configuration, or the ConfigMap that holds it", configuration.kind);
        return Err(Invalid::new("kind", message));
    }
    Ok(configuration.into())
}

impl From<Configuration> for KueueConfig {
    fn from(configuration: Configuration) -> Self {
        let Configuration { resources, wait_for_pods_ready: readiness, .. } = configuration;
        let is_v1beta1 = configuration.api_version.ends_with("/v1beta1");
        let fair_strategies = match configuration.fair_sharing.filter(|section| section.enable.unwrap_or(!is_v1beta1)) {
            Some(section) if section.preemption_strategies.is_empty() => FairStrategy::DEFAULTS.into(),
            Some(section) => section.preemption_strategies,
            None => Vec::new(),
        };
        let classes = resources
            .device_class_mappings
            .iter()
            .flat_map(|mapping| mapping.device_class_names.iter().map(|class| (class.clone(), mapping.name.clone())));
        Self {
            fair_strategies,
            manages_jobs_without_queue: configuration.manage_jobs_without_queue_name,
            managed_namespaces: configuration.managed_jobs_namespace_selector,
            frameworks: configuration.integrations.frameworks,
            device_class_resources: classes.collect(),
            excluded_resource_prefixes: resources.exclude_resource_prefixes,
            transformations: resources.transformations,
            ignores_undeclared_resources: resources.quota_check_strategy == "IgnoreUndeclared",
            blocks_admission: readiness.enable.unwrap_or(!is_v1beta1)
                && readiness.block_admission.unwrap_or(is_v1beta1),
        }
    }
}
