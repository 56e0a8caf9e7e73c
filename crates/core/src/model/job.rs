//! A Job that is in the cluster, reduced to what decides how long its pods run and whether they are replaced.

use jiff::Timestamp;

use super::{Condition, Excerpt, Meta, Text};

api_structs! {
    pub struct Job {
        pub metadata: Meta,
        pub spec: JobSpec,
        pub status: JobStatus,
        pub excerpt: Excerpt,
    }

    pub struct JobSpec {
        /// How many pods may fail before the Job does.
        pub backoff_limit: Option<i32>,
        /// In an Indexed Job, how many pods of one index may fail before that index does.
        pub backoff_limit_per_index: Option<i32>,
        pub pod_failure_policy: PodFailurePolicy,
        pub completions: Option<i32>,
        /// How long after its start the Job is stopped.
        pub active_deadline_seconds: Option<i64>,
    }

    pub struct PodFailurePolicy {
        /// The first rule that matches a failed pod decides. If none does, the failure counts.
        pub rules: Vec<PodFailureRule>,
    }

    pub struct PodFailureRule {
        /// `FailJob`, `FailIndex`, `Ignore` or `Count`. Kubernetes may add others, whose rules are to be skipped.
        pub action: Text,
        pub on_pod_conditions: Vec<OnPodCondition>,
        pub on_exit_codes: Option<OnExitCodes>,
    }

    pub struct OnPodCondition {
        #[serde(rename = "type")]
        pub condition_type: Text,
        /// The API server fills in `True` if it is empty.
        pub status: Text,
    }

    pub struct OnExitCodes {
        /// `In` or `NotIn`.
        pub operator: Text,
        pub values: Vec<i32>,
    }

    pub struct JobStatus {
        /// How many of its pods have failed so far.
        pub failed: i32,
        pub succeeded: i32,
        /// When it was last resumed.
        pub start_time: Option<Timestamp>,
        pub conditions: Vec<Condition>,
    }
}

impl Job {
    pub fn is_finished(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.is_true("Complete") || condition.is_true("Failed"))
    }

    /// When the Job is stopped, if it is running and has a deadline.
    pub fn deadline(&self) -> Option<Timestamp> {
        let deadline = super::seconds_after(self.status.start_time?, self.spec.active_deadline_seconds?);
        deadline.filter(|_| !self.is_finished())
    }
}
