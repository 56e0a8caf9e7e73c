//! A profile's filters, prepared for one pod.

use std::collections::BTreeMap;

use super::dry_run::NodeDryRun;
use crate::index::{NodeSet, Relation, Slot, intersection};
use crate::model::{Plugin, PodInfo};
use crate::rules::{self, Cycle, Filter, PreFilterRejection, node_affinity};

pub struct Pipeline<'a> {
    pub cycle: &'a Cycle<'a>,
    pub candidates: NodeSet,
    /// The candidates that the scheduler goes on to filter.
    pub(super) examined: NodeSet,
    /// The first one ends the scheduler's attempt.
    pub(super) refusal: Option<PreFilterRejection>,
    pub(super) filters: Vec<(Plugin, Box<dyn Filter + 'a>)>,
    /// Waiting pods that have a claim on a node, and that this pod must leave room for.
    pub(super) nominees: BTreeMap<Slot, Vec<&'a PodInfo>>,
}

impl<'a> Pipeline<'a> {
    pub fn new(cycle: &'a Cycle<'a>, candidates: &NodeSet) -> Self {
        let (refusal, filters, nominees) = Default::default();
        let mut it =
            Self { cycle, candidates: candidates.clone(), examined: candidates.clone(), refusal, filters, nominees };
        if it.skips_scheduler() {
            it.prepare_kubelet()
        } else {
            it.prepare_scheduler()
        }
        it
    }

    pub fn skips_scheduler(&self) -> bool {
        !self.cycle.pod.spec.node_name.is_empty()
    }

    fn prepare_kubelet(&mut self) {
        let nodes = self.cycle.nodes();
        self.candidates.intersect_with(&nodes.set_of(nodes.slot(&self.cycle.pod.spec.node_name)));
        self.examined = self.candidates.clone();
        self.filters
            .extend(rules::prepare_kubelet(self.cycle).into_iter().filter_map(|(plugin, rule)| Some((plugin, rule?))));
    }

    fn prepare_scheduler(&mut self) {
        let Cycle { cluster, pod, profile, .. } = *self.cycle;
        for &plugin in
            profile.filters.iter().chain(profile.pre_filters.iter().filter(|it| !profile.filters.contains(it)))
        {
            // An explanation wants the other rules even after a refusal.
            if let Err(refusal) = self.prepare(plugin) {
                let order =
                    |it: &PreFilterRejection| profile.pre_filters.iter().position(|plugin| *plugin == it.plugin);
                self.refusal = self.refusal.take().into_iter().chain([refusal]).min_by_key(order);
            }
        }
        for (node, key) in cluster.links.all(Relation::Nominee) {
            if let Some((slot, nominee)) = cluster.nodes.slot(&node.name).zip(cluster.pod(key))
                && nominee.shared.priority >= pod.spec.priority()
                && *key != pod.key()
            {
                self.nominees.entry(slot).or_default().push(nominee);
            }
        }
    }

    fn prepare(&mut self, plugin: Plugin) -> Result<(), PreFilterRejection> {
        let rule = rules::prepare(plugin, self.cycle)?.filter(|_| self.cycle.profile.filters.contains(&plugin));
        self.filters.extend(rule.map(|rule| (plugin, rule)));
        if plugin == Plugin::NodeAffinity
            && let Some(named) = node_affinity::named_nodes(self.cycle)?
        {
            self.examined = intersection(&self.candidates, &named);
        }
        Ok(())
    }

    pub fn feasible(&self) -> NodeSet {
        let nodes = self.cycle.nodes();
        if self.refusal.is_some() {
            return nodes.none();
        }
        let mut feasible = self.examined.clone();
        // The order does not change the outcome. Room is quick to test, and is what most pods that fit nowhere lack.
        let room = self.filters.iter().filter(|(plugin, _)| *plugin == Plugin::NodeResourcesFit);
        for (_, rule) in room.chain(self.filters.iter().filter(|(plugin, _)| *plugin != Plugin::NodeResourcesFit)) {
            rule.retain(&mut feasible);
            if feasible.is_clear() {
                return feasible;
            }
        }
        for &node in self.nominees.keys() {
            if feasible.contains(node) && !NodeDryRun::new(self, node, &[]).causes().is_empty() {
                feasible.remove(node);
            }
        }
        // A pod that has preempted takes that node if it can, with no look at the others.
        let own = Some(&self.cycle.pod.status.nominated_node_name).filter(|name| !name.is_empty());
        match own.and_then(|name| nodes.slot(name)) {
            Some(node) if feasible.contains(node) => nodes.set_of([node]),
            _ => feasible,
        }
    }
}
