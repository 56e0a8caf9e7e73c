//! Finds every way in which every candidate node fails. The scheduler keeps only each node's first failure, and
//! [`Diagnosis::reported`] narrows the findings down to those.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Pipeline;
use super::dry_run::NodeDryRun;
use crate::index::{NodeSet, Slot, difference, intersection};
use crate::model::WarningKind;
use crate::rules::{Cause, Detail, Rejection};

/// How many of a node's blockers are listed for one cause, such as unmet labels. Nobody reads more.
const MAX_BLOCKERS_PER_CAUSE: usize = 50;
/// About the memory that a blocker takes in an answer, words included, and each label value that it quotes.
const BYTES_PER_BLOCKER: usize = 512;
const BYTES_PER_VALUE: usize = 128;

/// One thing that keeps the pod off one node.
#[derive(Clone)]
pub struct Blocker {
    pub cause: Cause,
    pub detail: Detail,
}

/// All the filters' rejections for one pod.
pub struct Diagnosis<'a> {
    pub pipeline: &'a Pipeline<'a>,
    /// The rejections that have any nodes, in the scheduler's order.
    pub findings: Vec<Rejection<'a>>,
}

impl<'a> Diagnosis<'a> {
    pub fn new(pipeline: &'a Pipeline<'a>) -> Self {
        let findings = pipeline.filters.iter().flat_map(|(_, rule)| rule.rejections(&pipeline.candidates));
        let findings = findings.filter(|rejection| !rejection.nodes.is_clear());
        let mut diagnosis = Self { pipeline, findings: findings.collect() };
        diagnosis.add_failures_due_to_nominated_pods();
        diagnosis
    }

    /// Adds the nodes that pass as they are, but fail once the pods nominated to them are counted.
    fn add_failures_due_to_nominated_pods(&mut self) {
        let pipeline = self.pipeline;
        let mut by_cause = BTreeMap::new();
        for &node in pipeline.nominated_pods.keys() {
            if !pipeline.candidates.contains(node) || self.findings_on(node).next().is_some() {
                continue;
            }
            if let Some(cause) = NodeDryRun::new(pipeline, node, &[]).causes().first() {
                by_cause.entry(cause.clone()).or_insert_with(|| pipeline.cycle.nodes().none()).insert(node);
            }
        }

        for (cause, nodes) in by_cause {
            let explain = |node| Detail::Nominated {
                pods: pipeline.nominated_pods[&node].iter().map(|pod| pod.key.clone()).collect(),
            };
            self.findings.push(Rejection::new(cause, nodes, explain));
        }
    }

    /// The findings that include the node, in the scheduler's order.
    pub fn findings_on(&self, node: Slot) -> impl Iterator<Item = &Rejection<'a>> + Clone {
        let is_paid_for = self.pipeline.cycle.budget.spend(self.findings.len()).is_ok();
        let findings = if is_paid_for { &self.findings[..] } else { &[] };
        findings.iter().filter(move |finding| finding.nodes.contains(node))
    }

    /// What keeps the pod off the node, in the scheduler's order. A warning says so if a cause has too many to list.
    pub fn blockers(&self, node: Slot) -> Vec<Blocker> {
        let cycle = self.pipeline.cycle;
        let mut blockers = Vec::new();
        let mut counts = BTreeMap::<&Cause, usize>::new();
        for finding in self.findings_on(node) {
            let count = counts.entry(&finding.cause).or_default();
            if *count > MAX_BLOCKERS_PER_CAUSE {
                continue;
            }
            for detail in finding.details(node) {
                *count += 1;
                if *count > MAX_BLOCKERS_PER_CAUSE {
                    let message = format!(
                        "a node has more than {MAX_BLOCKERS_PER_CAUSE} blockers of one kind; the rest are not listed"
                    );
                    cycle.warning_log.warn(WarningKind::SearchBounded, message);
                    break;
                }
                if cycle.budget.reserve_bytes(bytes_in_answer(&detail)).is_err() {
                    return blockers;
                }
                blockers.push(Blocker { cause: finding.cause.clone(), detail });
            }
        }
        blockers
    }

    /// The causes that the scheduler would report, each with its nodes. There are none after a PreFilter rejection.
    pub fn reported(&self) -> BTreeMap<Cause, NodeSet> {
        let pipeline = self.pipeline;
        let mut reported = BTreeMap::<Cause, NodeSet>::new();
        if pipeline.pre_filter_rejection.is_some() {
            return reported;
        }
        let mut report = |cause: &Cause, nodes: &NodeSet| {
            if !nodes.is_clear() {
                reported.entry(cause.clone()).or_default().union_with(nodes);
            }
        };

        report(&Cause::NotNamed, &difference(&pipeline.candidates, &pipeline.examined));
        let mut unreported = pipeline.examined.clone();

        // The scheduler first filters a node with its nominated pods added, which can change the first cause.
        for &node in pipeline.nominated_pods.keys().filter(|&&node| pipeline.examined.contains(node)) {
            unreported.remove(node);
            let only_this_node = pipeline.cycle.nodes().set_of([node]);
            for cause in NodeDryRun::new(pipeline, node, &self.findings).causes() {
                report(cause, &only_this_node);
            }
        }

        // Every other node gets its first cause, and any that the same plugin reports together with it.
        for together in self.findings.chunk_by(|a, b| a.cause.is_reported_with(&b.cause)) {
            let failing = together.iter().map(|finding| intersection(&unreported, &finding.nodes)).collect_vec();
            for (finding, nodes) in together.iter().zip(&failing) {
                report(&finding.cause, nodes);
                unreported.difference_with(nodes);
            }
        }
        reported
    }
}

fn bytes_in_answer(detail: &Detail) -> usize {
    let values = match detail {
        Detail::Label { requirement, .. } => requirement.values.len(),
        Detail::UnmetPodAffinity { selector, .. } => selector.size(),
        _ => 0,
    };
    BYTES_PER_BLOCKER + values * BYTES_PER_VALUE
}
