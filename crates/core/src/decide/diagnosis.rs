//! Every way in which every candidate fails, where the scheduler keeps only each node's first.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Pipeline;
use super::dry_run::NodeDryRun;
use crate::index::{NodeSet, Slot, difference, intersection};
use crate::rules::{Cause, Detail, Rejection};

#[derive(Clone)]
pub struct Blocker {
    pub cause: Cause,
    pub detail: Detail,
}

pub struct Diagnosis<'a> {
    pub pipeline: &'a Pipeline<'a>,
    /// In the scheduler's order, none of them empty.
    pub findings: Vec<Rejection<'a>>,
}

impl<'a> Diagnosis<'a> {
    pub fn new(pipeline: &'a Pipeline<'a>) -> Self {
        let findings = pipeline.filters.iter().flat_map(|(_, rule)| rule.rejections(&pipeline.candidates));
        let findings = findings.filter(|rejection| !rejection.nodes.is_clear());
        let mut diagnosis = Self { pipeline, findings: findings.collect() };
        diagnosis.add_nominations();
        diagnosis
    }

    /// Adds the nodes that fail only for the sake of their nominees.
    fn add_nominations(&mut self) {
        let (pipeline, mut by_cause) = (self.pipeline, BTreeMap::new());
        for &node in pipeline.nominees.keys().filter(|&&node| pipeline.candidates.contains(node)) {
            if !self.findings.iter().any(|it| it.nodes.contains(node))
                && let Some(cause) = NodeDryRun::new(pipeline, node, &[]).causes().first()
            {
                by_cause.entry(cause.clone()).or_insert_with(|| pipeline.cycle.nodes().none()).insert(node);
            }
        }
        self.findings.extend(by_cause.into_iter().map(|(cause, nodes)| {
            let explain = |node| Detail::Nominated {
                pods: pipeline.nominees[&node].iter().map(|pod| pipeline.cycle.redact(&pod.key)).collect(),
            };
            Rejection::new(cause, nodes, explain)
        }));
    }

    pub fn blockers(&self, node: Slot) -> Vec<Blocker> {
        let found = self.findings.iter().filter(|it| it.nodes.contains(node));
        found
            .flat_map(|it| it.details(node).into_iter().map(|detail| Blocker { cause: it.cause.clone(), detail }))
            .collect()
    }

    /// The causes that the scheduler would report, each with its nodes. Empty after a refusal.
    pub fn reported(&self) -> BTreeMap<Cause, NodeSet> {
        let (pipeline, mut reported) = (self.pipeline, BTreeMap::<Cause, NodeSet>::new());
        if pipeline.refusal.is_some() {
            return reported;
        }
        let mut report = |cause: &Cause, nodes: &NodeSet| {
            if !nodes.is_clear() {
                reported.entry(cause.clone()).or_default().union_with(nodes);
            }
        };
        report(&Cause::NotNamed, &difference(&pipeline.candidates, &pipeline.examined));
        let mut open = pipeline.examined.clone();
        for &node in pipeline.nominees.keys().filter(|&&node| pipeline.examined.contains(node)) {
            open.remove(node);
            let alone = pipeline.cycle.nodes().set_of([node]);
            NodeDryRun::new(pipeline, node, &self.findings).causes().iter().for_each(|cause| report(cause, &alone));
        }
        for together in self.findings.chunk_by(|a, b| a.cause.is_reported_with(&b.cause)) {
            let failing = together.iter().map(|it| intersection(&open, &it.nodes)).collect_vec();
            for (finding, nodes) in together.iter().zip(&failing) {
                report(&finding.cause, nodes);
                open.difference_with(nodes);
            }
        }
        reported
    }
}
