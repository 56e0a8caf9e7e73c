//! Plays a plan's evictions on a fork, with each replacement going where the scheduler would put it.
//!
//! The scheduler picks any of the nodes that tie for first, so each is followed. That stops once so many nodes are open
//! to each remaining pod that the ones before it cannot fill them all.

use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;

use super::Move;
use super::mover::Mover;
use crate::decide::place::{self, JobQuery};
use crate::decide::{AdmittedPod, Candidates, Fork, Pipeline, PodQuery, Replacement, Reservation, Unanswered, rank};
use crate::index::{NodeSet, Slot, Snapshot};
use crate::manifest::Workload;
use crate::model::{Effect, PodInfo, Taint, WarningKind, names};
use crate::rules::WarningLog;

/// The most scheduling cycles that one rehearsal spends on ties.
const MAX_CYCLES_FOR_TIES: usize = 400;
/// At most this many of the nodes that tie for one pod are followed.
const MAX_TIES_FOLLOWED: usize = 8;
/// What one cycle and its binding cost, beside a step for each node.
const STEPS_PER_CYCLE: usize = 2000;

pub enum Rehearsed {
    Holds {
        moves: Vec<Move>,
        cluster: Box<Snapshot>,
        for_all_ties: bool,
    },
    /// The replacement of a pod of the mover at this position gets no node.
    Stranded {
        mover: usize,
        replacement: Arc<PodInfo>,
    },
    /// Every pod moves, and the job still does not fit.
    JobDoesNotFit,
}

/// One eviction. A gang's members all leave at its first.
struct Step<'a> {
    mover: usize,
    pod: &'a Arc<PodInfo>,
    leaving: &'a [Arc<PodInfo>],
}

/// One way in which the plan can go, up to some step.
struct Branch {
    fork: Fork,
    next_step: usize,
}

pub struct Rehearsal<'a> {
    job: &'a JobQuery<'a>,
    cordon: &'a NodeSet,
    steps: Vec<Step<'a>>,
    warning_log: &'a WarningLog,
    /// The ties that have yet to be followed.
    branches: Vec<Branch>,
    has_skipped_ties: bool,
    pub cycles: usize,
}

impl<'a> Rehearsal<'a> {
    pub fn new(
        job: &'a JobQuery<'a>,
        cordon: &'a NodeSet,
        movers: &'a [Rc<Mover>],
        warning_log: &'a WarningLog,
    ) -> Self {
        let steps = movers.iter().enumerate().flat_map(|(position, mover)| {
            let leaving_at = move |index| if index == 0 { &mover.pods[..] } else { &[] };
            mover.pods.iter().enumerate().map(move |(index, pod)| Step {
                mover: position,
                pod,
                leaving: leaving_at(index),
            })
        });
        Self {
            job,
            cordon,
            steps: steps.collect(),
            warning_log,
            branches: Vec::new(),
            has_skipped_ties: false,
            cycles: 0,
        }
    }

    pub fn run(&mut self) -> Result<Rehearsed, Unanswered> {
        let start = Branch { fork: Fork::of(self.job.query.cluster), next_step: 0 };
        let first_way = self.play(start)?;
        let Rehearsed::Holds { moves, cluster, .. } = first_way else { return Ok(first_way) };
        let last_cycle = self.cycles + MAX_CYCLES_FOR_TIES;
        while self.cycles < last_cycle
            && let Some(branch) = self.branches.pop()
        {
            match self.play(branch)? {
                Rehearsed::Holds { .. } => {}
                failure => return Ok(failure),
            }
        }
        Ok(Rehearsed::Holds { moves, cluster, for_all_ties: self.branches.is_empty() && !self.has_skipped_ties })
    }

    /// Plays a branch to its end, taking the first of any tie and keeping the others for later.
    fn play(&mut self, Branch { mut fork, next_step }: Branch) -> Result<Rehearsed, Unanswered> {
        let nodes = &self.job.query.cluster.nodes;
        let mut moves = Vec::new();
        let mut do_ties_matter = true;
        for position in next_step..self.steps.len() {
            let Step { mover, pod, leaving } = self.steps[position];
            for pod in leaving {
                fork.evict(&pod.key);
            }
            let replacement = match fork.replacement_for(pod) {
                Replacement::Pod(replacement) => replacement,
                // Several pods of one Job can together use up its retries.
                _ => return Ok(Rehearsed::Stranded { mover, replacement: pod.clone() }),
            };
            let (mut landings, tied_nodes) = self.schedule(&replacement, fork.snapshot())?;
            if landings.is_empty() {
                return Ok(Rehearsed::Stranded { mover, replacement });
            }

            do_ties_matter =
                do_ties_matter && (tied_nodes == 1 || !self.has_room_to_spare(position, fork.snapshot())?);
            let others = landings.split_off(1);
            if do_ties_matter {
                self.has_skipped_ties |= tied_nodes > MAX_TIES_FOLLOWED;
                self.branches.extend(others.into_iter().map(|(_, fork)| Branch { fork, next_step: position + 1 }));
            }
            let (node, after) = landings.remove(0);
            fork = after;
            moves.push(Move {
                pod: pod.key.clone(),
                gpus: self.job.query.cluster.gpus_held_by(pod),
                from: self.job.query.cluster.slot_of(pod).map(|from| nodes.name(from).clone()).unwrap_or_default(),
                to: nodes.name(node).clone(),
                tied_nodes,
                is_with_previous: leaving.is_empty(),
            });
        }

        if !place::fits(&self.job.in_cluster(fork.snapshot()))? {
            return Ok(Rehearsed::JobDoesNotFit);
        }
        Ok(Rehearsed::Holds { moves, cluster: Box::new(fork.into_snapshot()), for_all_ties: false })
    }

    /// The best nodes for a replacement, each with the cluster once it is there, and how many tie in all.
    fn schedule(&mut self, pod: &Arc<PodInfo>, cluster: &Snapshot) -> Result<(Vec<(Slot, Fork)>, usize), Unanswered> {
        self.cycles += 1;
        with_replacement(pod, PodQuery { cluster, ..self.job.query }, self.cordon, |admitted| {
            let cycle = admitted.cycle();
            let pipeline = Pipeline::new(&cycle, &admitted.candidates);
            let ranking = rank(&cycle, &pipeline.feasible(), MAX_TIES_FOLLOWED);
            let landings = ranking.best.iter().take(ranking.tied_for_first).map(|best| {
                let mut fork = Fork::of(&admitted.cluster);
                fork.bind(PodInfo::clone(pod), best.node, Reservation::on(best.node, &pipeline, &pod.key.name));
                (best.node, fork)
            });
            // The other warnings can quote the pod, which the caller may not be allowed to see.
            let is_general = |kind| matches!(kind, WarningKind::MissingKind | WarningKind::OtherScheduler);
            for warning in admitted.warnings().into_iter().filter(|warning| is_general(warning.kind)) {
                self.warning_log.add(warning);
            }
            (landings.collect_vec(), ranking.tied_for_first)
        })
    }

    /// Whether the steps from `first` on succeed wherever each lands: none affects any node but its own or can land on
    /// the job's, and each has more nodes open to it than there are steps before it.
    fn has_room_to_spare(&mut self, first: usize, cluster: &Snapshot) -> Result<bool, Unanswered> {
        if !self.job.sets.iter().all(|set| set.pod.spec.is_node_local()) {
            return Ok(false);
        }
        for (steps_before, step) in self.steps[first..].iter().enumerate().rev() {
            self.cycles += 1;
            let Replacement::Pod(pod) = Fork::of(cluster).replacement_for(step.pod) else { return Ok(false) };
            let has_spare_nodes =
                with_replacement(&pod, PodQuery { cluster, ..self.job.query }, self.cordon, |admitted| {
                    let feasible = Pipeline::new(&admitted.cycle(), &admitted.candidates).feasible();
                    admitted.candidates.is_disjoint(self.cordon) && feasible.count_ones(..) > steps_before
                })?;
            if !has_spare_nodes || !pod.spec().is_node_local() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Admits a replacement to the query's cluster, as it would be while these nodes are cordoned.
pub fn with_replacement<R>(
    pod: &Arc<PodInfo>,
    query: PodQuery<'_>,
    cordon: &NodeSet,
    ask: impl FnOnce(&AdmittedPod<'_>) -> R,
) -> Result<R, Unanswered> {
    query.budget.spend(STEPS_PER_CYCLE + query.cluster.nodes.len())?;
    let workload = Workload::of_pod_info(pod);
    let any_node = Candidates::default();
    let mut admitted =
        AdmittedPod::new(PodQuery { workload: &workload, set: &workload.pod_sets[0], candidates: &any_node, ..query })?;
    let cordon_taint = Taint { key: names::UNSCHEDULABLE.into(), effect: Effect::NoSchedule, ..Taint::default() };
    if !cordon_taint.is_tolerated_by(&pod.spec().tolerations) {
        admitted.candidates.difference_with(cordon);
    }
    Ok(ask(&admitted))
}
