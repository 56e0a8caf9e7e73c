//! Runs all the filters on one node while pods are removed from it and added to it, as the scheduler does for
//! preemption and for nominated pods.

use super::Pipeline;
use crate::index::{Direction, Slot};
use crate::model::{Plugin, PodInfo};
use crate::rules::{Cause, FilterState, Rejection};

/// One filter's part in a dry run. A filter that the node passes whatever pods are on it has no part.
enum NodeFilter<'a> {
    /// The verdict changes as pods come and go.
    DependsOnPods(Box<dyn FilterState + 'a>),
    /// The node fails for these causes, whatever pods are on it.
    AlwaysFails(Vec<Cause>),
}

/// The filters' verdict on one node, with some pods added or removed. The snapshot does not change.
pub struct NodeDryRun<'a> {
    /// The filters are in the profile's order.
    filters: Vec<NodeFilter<'a>>,
    nominated_pods: &'a [&'a PodInfo],
    /// The result of the latest run. The list is kept so that the next run need not allocate.
    causes: Vec<Cause>,
}

impl<'a> NodeDryRun<'a> {
    /// `rejections` supplies the verdicts of the filters that do not depend on pods. It may be empty if the node is
    /// known to pass those.
    pub fn new(pipeline: &'a Pipeline<'a>, node: Slot, rejections: &[Rejection<'_>]) -> Self {
        let mut filters = Vec::new();
        for (plugin, rule) in &pipeline.filters {
            if let Some(state) = rule.state_on(node) {
                filters.push(NodeFilter::DependsOnPods(state));
                continue;
            }
            let causes = reported_causes(*plugin, node, rejections);
            if !causes.is_empty() {
                filters.push(NodeFilter::AlwaysFails(causes));
            }
        }

        let nominated_pods = pipeline.nominated_pods.get(&node).map(Vec::as_slice).unwrap_or_default();
        Self { filters, nominated_pods, causes: Vec::new() }
    }

    pub fn add_pod(&mut self, pod: &PodInfo) {
        self.update_filters(pod, Direction::Add);
    }

    pub fn remove_pod(&mut self, pod: &PodInfo) {
        self.update_filters(pod, Direction::Remove);
    }

    /// The causes that the scheduler would now report for the node. The list is empty if the node passes, which it
    /// must do both with its nominated pods and without them.
    pub fn causes(&mut self) -> &[Cause] {
        self.causes.clear();
        if !self.nominated_pods.is_empty() {
            for pod in self.nominated_pods {
                self.add_pod(pod);
            }
            self.run_until_failure();
            for pod in self.nominated_pods {
                self.remove_pod(pod);
            }
        }
        self.run_until_failure();
        &self.causes
    }

    fn update_filters(&mut self, pod: &PodInfo, direction: Direction) {
        for filter in &mut self.filters {
            if let NodeFilter::DependsOnPods(state) = filter {
                state.shift(pod, direction);
            }
        }
    }

    /// Records the causes of the first filter that fails, unless an earlier run has recorded some.
    fn run_until_failure(&mut self) {
        for filter in &self.filters {
            if !self.causes.is_empty() {
                return;
            }
            match filter {
                NodeFilter::DependsOnPods(state) => state.causes(&mut self.causes),
                NodeFilter::AlwaysFails(causes) => self.causes.extend_from_slice(causes),
            }
        }
    }
}

/// The causes that one plugin would report for the node: its first, and any that are reported together with it.
fn reported_causes(plugin: Plugin, node: Slot, rejections: &[Rejection<'_>]) -> Vec<Cause> {
    let mut causes: Vec<Cause> = Vec::new();
    for Rejection { cause, nodes, .. } in rejections {
        if cause.plugin() == plugin
            && nodes.contains(node)
            && causes.first().is_none_or(|first| cause == first || cause.is_reported_with(first))
        {
            causes.push(cause.clone());
        }
    }
    causes
}
