//! A ResourceQuota: how much the pods and objects of one namespace may use in all, and how much they do.

use super::{Meta, ResourceList, Text};

api_structs! {
    pub struct ResourceQuota {
        pub metadata: Meta,
        pub spec: ResourceQuotaSpec,
        pub status: ResourceQuotaStatus,
    }

    pub struct ResourceQuotaSpec {
        pub hard: ResourceList,
        /// The quota applies only to objects that are in all of these scopes, such as `BestEffort` or `Terminating`.
        pub scopes: Vec<Text>,
        /// The objects must match this too.
        pub scope_selector: ScopeSelector,
    }

    pub struct ScopeSelector {
        pub match_expressions: Vec<ScopeRequirement>,
    }

    pub struct ScopeRequirement {
        pub scope_name: Text,
        /// `In`, `NotIn`, `Exists` or `DoesNotExist`.
        pub operator: Text,
        pub values: Vec<Text>,
    }

    /// The quota controller writes this. The API server enforces these limits, not those of the spec.
    pub struct ResourceQuotaStatus {
        pub hard: ResourceList,
        pub used: ResourceList,
    }
}
