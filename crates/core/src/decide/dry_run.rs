//! All the filters on one node, while pods are taken off it and put back.

use super::Pipeline;
use crate::index::Slot;
use crate::model::PodInfo;
use crate::rules::{Cause, FilterState, Rejection};

enum Step<'a> {
    Live(Box<dyn FilterState + 'a>),
    /// The node fails a rule that no pod affects.
    Failed(Vec<Cause>),
}

pub struct NodeDryRun<'a> {
    steps: Vec<Step<'a>>,
    nominees: &'a [&'a PodInfo],
    causes: Vec<Cause>,
}

impl<'a> NodeDryRun<'a> {
    /// `findings` must cover the node, unless it is known to pass the rules that no pod affects.
    pub fn new(pipeline: &'a Pipeline<'a>, node: Slot, findings: &[Rejection<'_>]) -> Self {
        let steps = pipeline.filters.iter().filter_map(|(plugin, rule)| {
            rule.state_on(node).map(Step::Live).or_else(|| {
                let found = findings.iter().filter(|it| it.cause.plugin() == *plugin && it.nodes.contains(node));
                let mut causes: Vec<Cause> = found.map(|it| it.cause.clone()).collect();
                let first = causes.first()?.clone();
                causes.retain(|cause| *cause == first || cause.is_reported_with(&first));
                Some(Step::Failed(causes))
            })
        });
        Self {
            steps: steps.collect(),
            nominees: pipeline.nominees.get(&node).map_or(&[], |pods| pods),
            causes: Vec::new(),
        }
    }

    pub fn shift(&mut self, pod: &PodInfo, sign: i64) {
        for step in &mut self.steps {
            if let Step::Live(state_on) = step {
                state_on.shift(pod, sign);
            }
        }
    }

    /// What the scheduler would report of the node now. It must pass both with its nominees and without them.
    pub fn causes(&mut self) -> &[Cause] {
        self.causes.clear();
        if !self.nominees.is_empty() {
            self.nominees.iter().for_each(|pod| self.shift(pod, 1));
            self.run();
            self.nominees.iter().for_each(|pod| self.shift(pod, -1));
        }
        self.run();
        &self.causes
    }

    fn run(&mut self) {
        for step in &self.steps {
            match step {
                _ if !self.causes.is_empty() => return,
                Step::Live(state_on) => state_on.causes(&mut self.causes),
                Step::Failed(causes) => self.causes.extend_from_slice(causes),
            }
        }
    }
}
