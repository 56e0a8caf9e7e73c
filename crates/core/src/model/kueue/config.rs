//! The settings that only Kueue's own configuration file has.

use crate::model::{LabelSelector, Map, ResourceList, Text};

#[derive(Clone, Debug, Default)]
pub struct KueueConfig {
    /// Empty unless fair sharing is on.
    pub fair_strategies: Vec<FairStrategy>,
    /// Whether a job that names no queue is held, rather than left alone.
    pub manages_jobs_without_queue: bool,
    /// `None` for all but kube-system and kueue-system.
    pub managed_namespaces: Option<LabelSelector>,
    /// The kinds that it manages, as in `batch/job`. Empty for all that it can.
    pub frameworks: Vec<Text>,
    pub excluded_resource_prefixes: Vec<Text>,
    pub transformations: Vec<ResourceTransformation>,
    /// For each DeviceClass, the resource under which its devices take quota.
    pub device_class_resources: Map<Text>,
    /// Whether a resource that a ClusterQueue does not cover is let through.
    pub ignores_undeclared_resources: bool,
    /// Whether nothing is admitted until the pods of all admitted workloads are ready.
    pub blocks_admission: bool,
}

api_enums! {
    /// When fair sharing lets one ClusterQueue preempt in another.
    pub enum FairStrategy {
        LessThanOrEqualToFinalShare,
        LessThanInitialShare,
    }
}

impl FairStrategy {
    pub const DEFAULTS: [Self; 2] = [Self::LessThanOrEqualToFinalShare, Self::LessThanInitialShare];
}

api_structs! {
    /// Counts one resource as so much of others.
    pub struct ResourceTransformation {
        pub input: Text,
        /// `Retain`, the default, counts the input too. `Replace` does not.
        pub strategy: Text,
        /// Another resource, by whose amount the input is multiplied.
        pub multiply_by: Text,
        pub outputs: ResourceList,
    }
}
