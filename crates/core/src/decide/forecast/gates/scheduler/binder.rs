//! Scheduling cycles for a run of pods, each on the fork as the ones before it have left it.

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::Itertools;

use super::Failure;
use crate::budget::Exhausted;
use crate::decide::forecast::trial::Trial;
use crate::decide::place::Obstacle;
use crate::decide::{
    AdmittedPod, Diagnosis, Fork, Pipeline, PodQuery, Preemption, Reservation, Unanswered, preempt, rank,
};
use crate::index::{NodeSet, Slot, intersection};
use crate::manifest::{PodSet, Workload};
use crate::model::{Key, Plugin, Pod, PodInfo};
use crate::rules::Cycle;

const STEPS_PER_BINDING: usize = 500;
const MAX_NAMED_TERMINATING: usize = 3;

/// What became of some pods.
#[derive(Default)]
pub struct Turn {
    pub landings: Vec<(PodInfo, Slot)>,
    pub victims: Vec<Key>,
    /// Why the first that got no node did not.
    pub failure: Option<Failure>,
}

/// How pods are given nodes.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Preempting,
    WithoutPreempting,
}

/// Schedules pods that share one spec.
pub struct Binder<'a> {
    admitted: &'a AdmittedPod<'a>,
    fork: &'a mut Fork,
    mode: Mode,
    /// Whether binding one of the pods changes nothing for the next but on its own node. Then what one cycle has found
    /// out about the other nodes still holds for the next.
    is_node_local: bool,
    /// The nodes that the next pod is tried on. For node-local pods, the rest are known to be no better.
    contenders: NodeSet,
    /// The ways to make room that earlier cycles have found, and that have not been taken.
    preemptions: Vec<Preemption>,
}

impl Binder<'_> {
    /// Takes the pods that get a node out of `pods`.
    pub fn bind_in_turn(trial: &mut Trial<'_>, pods: &mut VecDeque<PodInfo>) -> Result<Turn, Unanswered> {
        Self::run(trial, pods, Mode::Preempting, None)
    }

    /// As [`Self::bind_in_turn`], for pods that may go to this node only.
    pub fn bind_on(node: Slot, trial: &mut Trial<'_>, pods: &mut VecDeque<PodInfo>) -> Result<Turn, Unanswered> {
        Self::run(trial, pods, Mode::Preempting, Some(node))
    }

    pub fn bind_without_preempting(
        trial: &mut Trial<'_>,
        pods: &mut VecDeque<PodInfo>,
    ) -> Result<Vec<(PodInfo, Slot)>, Unanswered> {
        Ok(Self::run(trial, pods, Mode::WithoutPreempting, None)?.landings)
    }

    fn run(
        trial: &mut Trial<'_>,
        pods: &mut VecDeque<PodInfo>,
        mode: Mode,
        only_node: Option<Slot>,
    ) -> Result<Turn, Unanswered> {
        let mut turn = Turn::default();
        let mut unbound = VecDeque::new();
        let no_other_objects = Workload::default();
        while let Some(first) = pods.front() {
            let alike = pods.iter().take_while(|pod| Arc::ptr_eq(&pod.shared, &first.shared)).count();
            let set = PodSet { count: 1, pod: first.to_pod(), passed_api_admission: true, ..PodSet::default() };
            let before = trial.cluster().clone();
            let mut admitted =
                AdmittedPod::new(PodQuery { cluster: &before, workload: &no_other_objects, set: &set, ..trial.query })?;
            if let Some(node) = only_node {
                admitted.candidates = before.nodes.set_of([node]);
            }

            let mut binder = Binder::new(&admitted, &mut trial.fork, mode);
            let mut run: VecDeque<_> = pods.drain(..alike).collect();
            binder.bind_run(&mut run, &mut turn)?;
            unbound.append(&mut run);
            if mode != Mode::WithoutPreempting {
                trial.keep_warnings(admitted.warning_log());
            }
        }
        *pods = unbound;
        Ok(turn)
    }
}

impl<'a> Binder<'a> {
    fn new(admitted: &'a AdmittedPod<'a>, fork: &'a mut Fork, mode: Mode) -> Self {
        let is_node_local = admitted.pod.spec.is_node_local() && admitted.profile.default_constraints.is_none();
        let contenders = admitted.candidates.clone();
        Self { admitted, fork, mode, is_node_local, contenders, preemptions: Vec::new() }
    }

    /// Stops at the first pod that gets no node, since the others are like it.
    fn bind_run(&mut self, run: &mut VecDeque<PodInfo>, turn: &mut Turn) -> Result<(), Exhausted> {
        let mut pod = self.admitted.pod.clone();
        while let Some(next) = run.front() {
            pod.metadata.name = next.key.name.clone();
            let Some((node, reservation)) = self.find_node(&pod, run.len(), turn)? else { break };
            self.fork.bind(next.clone(), node, reservation);
            turn.landings.extend(run.pop_front().map(|bound| (bound, node)));
        }
        Ok(())
    }

    /// `pods_left` counts this pod too.
    fn find_node(
        &mut self,
        pod: &Pod,
        pods_left: usize,
        turn: &mut Turn,
    ) -> Result<Option<(Slot, Reservation)>, Exhausted> {
        loop {
            let cycle = self.admitted.cycle_for(self.fork.snapshot(), pod);
            cycle.budget.spend(STEPS_PER_BINDING + self.contenders.count_ones(..))?;
            let pipeline = Pipeline::new(&cycle, &self.contenders);
            let feasible = pipeline.feasible();

            // Each pod changes one node, so the next `pods_left` land among as many of the best.
            let may_shorten = self.is_node_local && has_absolute_scores(&cycle, &feasible);
            let best = rank(&cycle, &feasible, if may_shorten { pods_left } else { 1 }).best;
            if let Some(winner) = best.first() {
                if may_shorten && self.preemptions.is_empty() {
                    self.contenders = cycle.nodes().set_of(best.iter().map(|ranked| ranked.node));
                }
                return Ok(Some((winner.node, Reservation::on(winner.node, &pipeline, &pod.metadata.name))));
            }
            if self.mode != Mode::Preempting {
                return Ok(None);
            }

            let diagnosis = Diagnosis::new(&pipeline);
            if cycle.profile.post_filters.contains(&Plugin::DefaultPreemption) && !pipeline.skips_scheduler() {
                self.preemptions.extend(preempt::candidates(&diagnosis, &diagnosis.reported()).unwrap_or_default());
            }
            let least_harmful = self
                .preemptions
                .iter()
                .position_min_by_key(|preemption| (preemption.harm(), cycle.nodes().name(preemption.node)));
            if least_harmful.is_none() && self.contenders == self.admitted.candidates {
                self.admitted.warn_if_only_a_resource_taint_blocks(&cycle);
                turn.failure.get_or_insert_with(|| failure(&diagnosis));
                return Ok(None);
            }

            drop(diagnosis);
            drop(pipeline);
            match least_harmful {
                Some(position) => self.preempt(position, turn),
                None => self.contenders = self.admitted.candidates.clone(),
            }
        }
    }

    fn preempt(&mut self, position: usize, turn: &mut Turn) {
        let Preemption { node, victims, .. } = self.preemptions.swap_remove(position);
        for victim in victims {
            self.fork.evict(&victim.key);
            turn.victims.push(victim.key.clone());
        }
        if self.is_node_local {
            self.contenders = self.admitted.cluster.nodes.set_of([node]);
        } else {
            self.preemptions.clear();
        }
    }
}

/// Whether each node's score is the same whichever other nodes are feasible, and whichever pods are on those.
fn has_absolute_scores(cycle: &Cycle<'_>, feasible: &NodeSet) -> bool {
    let is_relative =
        |plugin: Plugin| matches!(plugin, Plugin::NodeAffinity | Plugin::PodTopologySpread | Plugin::InterPodAffinity);
    let mut plugins = cycle.profile.scorers.iter().map(|(plugin, _)| *plugin).filter(|&plugin| is_relative(plugin));
    let mut soft_taints = cycle.nodes().taints().filter(|(taint, _)| !taint.blocks_scheduling());
    plugins.all(|plugin| crate::rules::score(plugin, cycle, feasible).is_none())
        && !soft_taints.any(|(_, nodes)| nodes.intersects(feasible))
}

fn failure(diagnosis: &Diagnosis<'_>) -> Failure {
    let cycle = diagnosis.pipeline.cycle;
    let cluster = cycle.cluster;
    let mut terminating = Vec::new();
    if cycle.asks_for_gpus() {
        let holds_gpus =
            |pod: &&Arc<PodInfo>| pod.is_terminating && cluster.accelerators.are_requested(&pod.shared.requests);
        let suitable = intersection(&diagnosis.worth_waiting_for(), &cluster.nodes_with_terminating_pods());
        let pods = cluster.nodes.in_order(&suitable).flat_map(|node| cluster.pods_by_node.on(node)).filter(holds_gpus);
        terminating.extend(pods.take(MAX_NAMED_TERMINATING).map(|pod| pod.key.clone()));
    }
    Failure { obstacle: Obstacle::new(diagnosis, 0), cluster: cluster.clone(), terminating }
}
