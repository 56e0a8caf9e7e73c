//! The scheduler's account of a pod that fits nowhere: all that its FailedScheduling event would say.

use std::collections::BTreeMap;

use super::preempt::{self, NoPreemption, Preemption};
use super::{Blocker, Diagnosis, ReasonCounts};
use crate::index::NodeSet;
use crate::model::{Behaviour, Gate, Plugin, Text};
use crate::rules::Cause;

pub enum FitError {
    /// The pod has a `nodeName`, and there is no such node.
    NoSuchNode(Text),
    /// The pod has a `nodeName`, and that node's kubelet would not run it.
    KubeletRefuses {
        node: Text,
        blockers: Vec<Blocker>,
    },
    NoNodes,
    Unschedulable {
        candidate_count: usize,
        /// The words of the plugin that rejected the pod at PreFilter. If there is one, `reasons` is empty.
        pre_filter_message: Option<String>,
        reasons: ReasonCounts,
        /// What the PostFilter plugins did, in order, until one succeeded or gave an error.
        post_filters: Vec<PostFilterResult>,
    },
}

/// What one PostFilter plugin did about the pod.
pub enum PostFilterResult {
    /// DynamicResources looked for state that it never got to write, and its error ended the stage.
    ClaimStateNotFound,
    /// DynamicResources had nothing to do, since the pod has no claims.
    NoClaimsToDeallocate,
    /// DynamicResources released a claim that was allocated on other nodes and that no pod uses.
    ClaimDeallocated,
    /// DynamicResources found no such claim.
    ClaimsStillUnschedulable,
    Preempts {
        preemption: Preemption,
        /// The name of the chosen node, in the releases whose message says that preemption has succeeded.
        reported_node: Option<Text>,
    },
    CannotPreempt(NoPreemption),
}

impl FitError {
    /// `reported` is what [`Diagnosis::reported`] gives.
    pub fn of(diagnosis: &Diagnosis<'_>, reported: &BTreeMap<Cause, NodeSet>) -> Self {
        let pipeline = diagnosis.pipeline;
        if pipeline.skips_scheduler() {
            let node = pipeline.cycle.pod.spec.node_name.clone();
            return match pipeline.candidates.minimum() {
                Some(slot) => Self::KubeletRefuses { node, blockers: diagnosis.blockers(slot) },
                None => Self::NoSuchNode(node),
            };
        }
        if pipeline.candidates.is_clear() {
            return Self::NoNodes;
        }
        Self::Unschedulable {
            candidate_count: pipeline.candidates.count_ones(..),
            pre_filter_message: pipeline.pre_filter_rejection.as_ref().map(|rejection| rejection.message.clone()),
            reasons: ReasonCounts::of_message(reported, pipeline.cycle),
            post_filters: run_post_filters(diagnosis, reported),
        }
    }

    /// The pods that the scheduler would evict to make room, if it would.
    pub fn preemption(&self) -> Option<&Preemption> {
        let Self::Unschedulable { post_filters, .. } = self else { return None };
        match post_filters.last()? {
            PostFilterResult::Preempts { preemption, .. } => Some(preemption),
            _ => None,
        }
    }
}

fn run_post_filters(diagnosis: &Diagnosis<'_>, reported: &BTreeMap<Cause, NodeSet>) -> Vec<PostFilterResult> {
    let cycle = diagnosis.pipeline.cycle;
    let mut results = Vec::new();
    for plugin in &cycle.profile.post_filters {
        let result = match plugin {
            Plugin::DynamicResources if !cycle.features.is_on(Gate::DynamicResourceAllocation) => continue,
            Plugin::DynamicResources => deallocate_claims(diagnosis, reported),
            _ => try_preemption(diagnosis, reported),
        };
        let did_nothing =
            matches!(result, PostFilterResult::NoClaimsToDeallocate | PostFilterResult::ClaimsStillUnschedulable);
        if did_nothing && cycle.features.has(Behaviour::DynamicResourcesFailsSilently) {
            continue;
        }

        let ends_stage = matches!(result, PostFilterResult::ClaimStateNotFound | PostFilterResult::Preempts { .. });
        results.push(result);
        if ends_stage {
            break;
        }
    }
    results
}

fn try_preemption(diagnosis: &Diagnosis<'_>, reported: &BTreeMap<Cause, NodeSet>) -> PostFilterResult {
    let cycle = diagnosis.pipeline.cycle;
    match preempt::plan(diagnosis, reported) {
        Ok(preemption) => {
            let is_reported = cycle.features.has(Behaviour::MessageReportsPreemption);
            let reported_node = if is_reported { Some(cycle.nodes().name(preemption.node).clone()) } else { None };
            PostFilterResult::Preempts { preemption, reported_node }
        }
        Err(why_not) => PostFilterResult::CannotPreempt(why_not),
    }
}

fn deallocate_claims(diagnosis: &Diagnosis<'_>, reported: &BTreeMap<Cause, NodeSet>) -> PostFilterResult {
    let pipeline = diagnosis.pipeline;
    if pipeline.pre_filter_rejection.as_ref().is_some_and(|rejection| rejection.plugin != Plugin::DynamicResources) {
        PostFilterResult::ClaimStateNotFound
    } else if !pipeline.has_filter(Plugin::DynamicResources) {
        PostFilterResult::NoClaimsToDeallocate
    } else if reported.contains_key(&Cause::ClaimElsewhere { is_idle: true }) {
        PostFilterResult::ClaimDeallocated
    } else {
        PostFilterResult::ClaimsStillUnschedulable
    }
}
