//! A ResourceQuota: how much the pods and objects of one namespace may use in all, and how much they do.

mod charge;

pub use self::charge::QuotaCharge;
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

    /// The quota controller writes this, within moments of a change to the spec.
    pub struct ResourceQuotaStatus {
        pub hard: ResourceList,
        pub used: ResourceList,
    }
}

impl ResourceQuota {
    /// The limits in force once the quota controller has caught up.
    pub fn hard(&self) -> &ResourceList {
        if self.spec.hard.is_empty() { &self.status.hard } else { &self.spec.hard }
    }

    /// Each of its scopes as a requirement. An object is charged only if it meets them all.
    pub fn scopes(&self) -> impl Iterator<Item = ScopeRequirement> {
        let exists =
            |name: &Text| ScopeRequirement { scope_name: name.clone(), operator: "Exists".into(), values: Vec::new() };
        self.spec.scopes.iter().map(exists).chain(self.spec.scope_selector.match_expressions.iter().cloned())
    }
}
