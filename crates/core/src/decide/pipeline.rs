//! The scheduler's PreFilter and Filter stages for one pod: prepares a profile's filters, and finds the feasible nodes.

use std::collections::BTreeMap;

use super::dry_run::NodeDryRun;
use crate::index::{NodeSet, Relation, Slot, intersection};
use crate::model::{Gate, Plugin, PodInfo, Schema};
use crate::rules::{self, Cause, Cycle, Filter, PreFilterRejection, node_affinity};

/// A profile's filters, prepared for one pod.
pub struct Pipeline<'a> {
    pub cycle: &'a Cycle<'a>,
    /// The nodes that the caller asks about.
    pub candidates: NodeSet,
    /// The candidates that the scheduler goes on to filter. PreFilter narrows them if node affinity names its nodes.
    pub(super) examined: NodeSet,
    /// The first rejection in the profile's PreFilter order. It ends the scheduler's attempt.
    pub(super) pre_filter_rejection: Option<PreFilterRejection>,
    /// The filters that apply to the pod, in the profile's order.
    pub(super) filters: Vec<(Plugin, Box<dyn Filter + 'a>)>,
    /// For each node, the nominated pods that this pod must leave room for: those of the same or a higher priority,
    /// and those that the scheduler has placed there already.
    pub(super) nominated_pods: BTreeMap<Slot, Vec<&'a PodInfo>>,
}

impl<'a> Pipeline<'a> {
    pub fn new(cycle: &'a Cycle<'a>, candidates: &NodeSet) -> Self {
        let mut pipeline = Self {
            cycle,
            candidates: candidates.clone(),
            examined: candidates.clone(),
            pre_filter_rejection: None,
            filters: Vec::new(),
            nominated_pods: BTreeMap::new(),
        };
        if pipeline.skips_scheduler() {
            pipeline.prepare_kubelet();
        } else {
            pipeline.prepare_scheduler();
            pipeline.find_nominated_pods();
        }
        pipeline
    }

    /// Whether the pod has `spec.nodeName`, so that only that node's kubelet checks it.
    pub fn skips_scheduler(&self) -> bool {
        !self.cycle.pod.spec.node_name.is_empty()
    }

    /// Whether the plugin has anything to check of this pod.
    pub(super) fn has_filter(&self, plugin: Plugin) -> bool {
        self.filters.iter().any(|(listed, _)| *listed == plugin)
    }

    fn prepare_kubelet(&mut self) {
        let nodes = self.cycle.nodes();
        let named_node = nodes.slot(&self.cycle.pod.spec.node_name);
        self.candidates.intersect_with(&nodes.set_of(named_node));
        self.examined = self.candidates.clone();

        for (plugin, prepared) in rules::prepare_kubelet(self.cycle) {
            if let Some(filter) = prepared {
                self.filters.push((plugin, filter));
            }
        }
    }

    fn prepare_scheduler(&mut self) {
        let profile = self.cycle.profile;
        let only_pre_filters = profile.pre_filters.iter().filter(|plugin| !profile.filters.contains(plugin));
        for &plugin in profile.filters.iter().chain(only_pre_filters) {
            // The scheduler would stop at a rejection, but an explanation needs the other filters too.
            if let Err(rejection) = self.prepare_plugin(plugin) {
                self.keep_first_rejection(rejection);
            }
        }
        self.filters.extend(rules::shared_gpus::prepare(self.cycle).map(|filter| (Plugin::NodeResourcesFit, filter)));
    }

    fn prepare_plugin(&mut self, plugin: Plugin) -> Result<(), PreFilterRejection> {
        if let Some(filter) = rules::prepare(plugin, self.cycle)?
            && self.cycle.profile.filters.contains(&plugin)
        {
            self.filters.push((plugin, filter));
        }
        if plugin == Plugin::NodeAffinity
            && let Some(named) = node_affinity::named_nodes(self.cycle)?
        {
            self.examined = intersection(&self.candidates, &named);
        }
        Ok(())
    }

    /// Plugins are prepared in Filter order, so this keeps the rejection that would come first in PreFilter order.
    fn keep_first_rejection(&mut self, rejection: PreFilterRejection) {
        let position_of = |plugin| self.cycle.profile.pre_filters.iter().position(|&listed| listed == plugin);
        if self
            .pre_filter_rejection
            .as_ref()
            .is_none_or(|kept| position_of(rejection.plugin) < position_of(kept.plugin))
        {
            self.pre_filter_rejection = Some(rejection);
        }
    }

    fn find_nominated_pods(&mut self) {
        let Cycle { cluster, pod, features, .. } = *self.cycle;
        let is_placed = |nominated: &PodInfo| {
            features.is_on(Gate::NominatedNodeNameForExpectation)
                && cluster.catalog.schema() >= Schema::FEATURES
                && nominated.is_about_to_be_bound()
        };
        for (node, key) in cluster.links.all(Relation::NominatedPod) {
            if let Some(slot) = cluster.nodes.slot(&node.name)
                && let Some(nominated) = cluster.pod(key)
                && (nominated.shared.priority >= pod.spec.priority() || is_placed(nominated))
                && *key != pod.key()
            {
                self.nominated_pods.entry(slot).or_default().push(nominated);
            }
        }
    }

    /// The nodes that pass every filter that could be evaluated, and on which one could not be. None is feasible.
    ///
    /// Call this after [`Self::feasible`]. It costs nothing unless that has left a node unsettled.
    pub fn unsettled(&self) -> NodeSet {
        if !self.cycle.warning_log.has_unsettled_nodes() || self.pre_filter_rejection.is_some() {
            return NodeSet::new();
        }
        let mut unsettled = self.cycle.nodes().none();
        let mut passing = self.examined.clone();
        for rejection in self.filters.iter().flat_map(|(_, filter)| filter.rejections(&self.examined)) {
            if rejection.cause == Cause::DevicesUnsettled {
                unsettled = rejection.nodes;
            } else {
                passing.difference_with(&rejection.nodes);
            }
        }
        intersection(&unsettled, &passing)
    }

    /// The nodes among which the scheduler would choose.
    pub fn feasible(&self) -> NodeSet {
        let nodes = self.cycle.nodes();
        if self.pre_filter_rejection.is_some() {
            return nodes.none();
        }

        // The order does not change the outcome. NodeResourcesFit goes first because it is quick, and because most
        // pods that fit nowhere lack resources.
        let mut feasible = self.examined.clone();
        let fit = self.filters.iter().filter(|(plugin, _)| *plugin == Plugin::NodeResourcesFit);
        let others = self.filters.iter().filter(|(plugin, _)| *plugin != Plugin::NodeResourcesFit);
        for (_, filter) in fit.chain(others) {
            filter.retain(&mut feasible);
            if feasible.is_clear() {
                return feasible;
            }
        }

        // A node must also pass with its nominated pods added.
        for &node in self.nominated_pods.keys() {
            if feasible.contains(node) && !NodeDryRun::new(self, node, &[]).causes().is_empty() {
                feasible.remove(node);
            }
        }

        // A pod that has preempted takes its nominated node if it can, with no look at the others.
        let nominated_node = &self.cycle.pod.status.nominated_node_name;
        if !nominated_node.is_empty()
            && let Some(node) = nodes.slot(nominated_node)
            && feasible.contains(node)
        {
            return nodes.set_of([node]);
        }
        feasible
    }
}
