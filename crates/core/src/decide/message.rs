//! The scheduler's account of a pod that fits nowhere, to the letter.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Diagnosis;
use super::preempt::{self, Plan};
use crate::index::NodeSet;
use crate::model::{Plugin, Taint, Version};
use crate::rules::{Cause, Cycle};

/// Until this release, the message named each node's first untolerated taint.
const TAINTS_HIDDEN_SINCE: Version = Version::new(34, 2);

/// Nodes by the scheduler's words for their failure.
#[derive(Default)]
pub struct Histogram(pub BTreeMap<String, usize>);

impl Histogram {
    pub fn of(reported: &BTreeMap<Cause, NodeSet>, cycle: &Cycle<'_>) -> Self {
        let mut histogram = Self::default();
        for (cause, nodes) in reported {
            if *cause != Cause::Taint || cycle.version >= TAINTS_HIDDEN_SINCE {
                histogram.add(cause, nodes.count_ones(..));
                continue;
            }
            let blocks =
                |taint: &&Taint| taint.blocks_scheduling() && !taint.is_tolerated_by(&cycle.pod.spec.tolerations);
            for (taint, count) in
                nodes.ones().filter_map(|node| cycle.nodes().get(node).spec.taints.iter().find(blocks)).counts()
            {
                histogram.add(format_args!("node(s) had untolerated taint {{{}: {}}}", taint.key, taint.value), count);
            }
        }
        histogram
    }

    pub fn add(&mut self, reason: impl ToString, nodes: usize) {
        if nodes > 0 {
            *self.0.entry(reason.to_string()).or_default() += nodes;
        }
    }

    /// The entries are sorted as text, counts included, so 10 comes before 2.
    pub fn sentence(&self, nodes: usize) -> String {
        let entries = self.0.iter().map(|(reason, count)| format!("{count} {reason}")).sorted().join(", ");
        format!("0/{nodes} nodes are available: {entries}.")
    }
}

pub struct FitError {
    pub message: String,
    pub preemption: Option<Plan>,
}

impl FitError {
    pub fn of(diagnosis: &Diagnosis<'_>, reported: &BTreeMap<Cause, NodeSet>) -> Self {
        let (pipeline, cycle) = (diagnosis.pipeline, diagnosis.pipeline.cycle);
        let (nodes, only) = (pipeline.candidates.count_ones(..), |message| Self { message, preemption: None });
        if pipeline.skips_scheduler() {
            return only(kubelet_refusal(diagnosis));
        }
        if nodes == 0 {
            return only("no nodes available to schedule pods".into());
        }
        let opening = match &pipeline.refusal {
            Some(refusal) => format!("0/{nodes} nodes are available: {}.", refusal.message),
            None => Histogram::of(reported, cycle).sentence(nodes),
        };
        let mut afterthoughts = Vec::new();
        for plugin in &cycle.profile.post_filters {
            match (plugin, &pipeline.refusal) {
                // The plugin looks for state that it never got to write, and its error ends the stage.
                (Plugin::DynamicResources, Some(it)) if it.plugin != *plugin => return only(opening + " not found"),
                (Plugin::DynamicResources, _) => afterthoughts.push(about_claims(diagnosis, reported).to_owned()),
                _ => match preempt::plan(diagnosis, reported) {
                    Ok(plan) => return Self { message: opening, preemption: Some(plan) },
                    Err(why_not) => afterthoughts.push(format!("preemption: {why_not}")),
                },
            }
        }
        only(format!("{opening} {}", afterthoughts.join(", ")).trim_end().into())
    }
}

fn about_claims(diagnosis: &Diagnosis<'_>, reported: &BTreeMap<Cause, NodeSet>) -> &'static str {
    if !diagnosis.pipeline.filters.iter().any(|(plugin, _)| *plugin == Plugin::DynamicResources) {
        "no new claims to deallocate"
    } else if reported.contains_key(&Cause::ClaimElsewhere { is_idle: true }) {
        "deallocation of ResourceClaim completed"
    } else {
        "still not schedulable"
    }
}

fn kubelet_refusal(diagnosis: &Diagnosis<'_>) -> String {
    let name = &diagnosis.pipeline.cycle.pod.spec.node_name;
    match diagnosis.pipeline.candidates.minimum() {
        None => format!("nodeName skips the scheduler, and there is no node {name}"),
        Some(node) => {
            let details = diagnosis.blockers(node).into_iter().map(|blocker| blocker.detail).join("; ");
            format!("nodeName skips the scheduler, and {name} cannot run the pod: {details}")
        }
    }
}
