//! Admission webhooks and policies, reduced to which requests they see. What they then do cannot be known.

use super::{LabelSelector, Labels, Meta, Text};

api_structs! {
    pub struct MutatingWebhookConfiguration {
        pub metadata: Meta,
        pub webhooks: Vec<RequestMatcher>,
    }

    pub struct ValidatingWebhookConfiguration {
        pub metadata: Meta,
        pub webhooks: Vec<RequestMatcher>,
    }

    pub struct MutatingAdmissionPolicy {
        pub metadata: Meta,
        pub spec: PolicySpec,
    }

    pub struct ValidatingAdmissionPolicy {
        pub metadata: Meta,
        pub spec: PolicySpec,
    }

    pub struct MutatingAdmissionPolicyBinding {
        pub metadata: Meta,
        pub spec: PolicyBindingSpec,
    }

    pub struct ValidatingAdmissionPolicyBinding {
        pub metadata: Meta,
        pub spec: PolicyBindingSpec,
    }

    pub struct PolicySpec {
        pub match_constraints: RequestMatcher,
    }

    /// A policy does nothing until a binding names it.
    pub struct PolicyBindingSpec {
        pub policy_name: Text,
        /// Narrows what the policy matches.
        pub match_resources: RequestMatcher,
        /// Of a validating policy: `Deny`, `Warn` or `Audit`.
        pub validation_actions: Vec<Text>,
    }

    /// The fields that select requests. A webhook calls its rules `rules`, and a policy `resourceRules`.
    pub struct RequestMatcher {
        pub namespace_selector: LabelSelector,
        pub object_selector: LabelSelector,
        pub rules: Vec<RequestRule>,
        pub resource_rules: Vec<RequestRule>,
        pub exclude_resource_rules: Vec<RequestRule>,
    }

    pub struct RequestRule {
        pub operations: Vec<Text>,
        pub api_groups: Vec<Text>,
        pub resources: Vec<Text>,
        pub scope: Text,
    }
}

impl RequestMatcher {
    /// Whether it sees the creation of a pod with these labels, in a namespace with those.
    pub fn matches_new_pod(&self, labels: &Labels, namespace_labels: &Labels) -> bool {
        let mut rules = self.rules.iter().chain(&self.resource_rules);
        rules.any(RequestRule::covers_new_pods) && self.selects(labels, namespace_labels)
    }

    /// As [`Self::matches_new_pod`], for a binding. One without rules leaves its policy's as they are.
    pub fn keeps_new_pod(&self, labels: &Labels, namespace_labels: &Labels) -> bool {
        if self.resource_rules.is_empty() {
            self.selects(labels, namespace_labels)
        } else {
            self.matches_new_pod(labels, namespace_labels)
        }
    }

    fn selects(&self, labels: &Labels, namespace_labels: &Labels) -> bool {
        self.object_selector.matches(labels)
            && self.namespace_selector.matches(namespace_labels)
            && !self.exclude_resource_rules.iter().any(RequestRule::covers_new_pods)
    }
}

impl RequestRule {
    fn covers_new_pods(&self) -> bool {
        let has_any = |list: &[Text], wanted: &[&str]| list.iter().any(|entry| wanted.contains(&entry.as_str()));
        has_any(&self.operations, &["CREATE", "*"])
            && has_any(&self.api_groups, &["", "*"])
            && has_any(&self.resources, &["pods", "pods/*", "*", "*/*"])
            && self.scope != "Cluster"
    }
}
