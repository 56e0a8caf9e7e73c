//! The operator's question: which pods would these changes evict, and what would become of each?

mod drain;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use self::drain::DisruptionLedger;
pub(super) use self::drain::budgets_of;
pub use self::drain::{DrainFlag, DrainHold};
use super::explain::MainCause;
use super::what_if::{Eviction, EvictionCause, WhatIf};
use super::{
    AdmittedPod, Candidates, Diagnosis, FitError, Fork, JobFailure, Pipeline, PodQuery, Preemption, ReasonCounts,
    Replacement, Reservation, Unanswered, rank,
};
use crate::budget::Budget;
use crate::index::Slot;
use crate::manifest::{Invalid, Workload};
use crate::model::{Key, Kind, PodInfo, PodInterners, Settings, Text, Warning, WarningKind};
use crate::rules::WarningLog;

const MAX_EVICTIONS: usize = 10_000;

pub struct Impact {
    /// Soonest first, then by priority and name.
    pub pods: Vec<EvictedPod>,
    /// The flags without which `kubectl drain` would refuse to begin.
    pub drain_flags: Vec<DrainFlag>,
    /// Those that quote no pod. The others are with their pod, whose name the caller may not be allowed to see.
    pub warnings: Vec<Warning>,
}

/// One eviction, and what follows from it.
pub struct EvictedPod {
    pub eviction: Eviction,
    pub outcome: Outcome,
    /// Set if a PodDisruptionBudget keeps the drain from evicting the pod at once.
    pub drain_hold: Option<DrainHold>,
    /// The flags that `kubectl drain` needs because of this pod.
    pub drain_flags: Vec<DrainFlag>,
    pub warnings: Vec<Warning>,
}

pub enum Outcome {
    /// Its controller makes another pod.
    Replaced(Destination),
    /// It has no controller, so it is gone. The destination is where it would go if someone created it again.
    NoController(Destination),
    /// It is a DaemonSet's pod or a static one, which needs no other node.
    NotNeeded,
    /// Its Job makes no other pod.
    JobFails(JobFailure),
}

/// Where the scheduler would put a replacement.
pub enum Destination {
    Node(Text),
    ByPreempting {
        node: Text,
        preemption: Preemption,
    },
    /// `reasons` says the same as `cause` in the scheduler's terms, which quote nothing of the pod.
    Nowhere {
        cause: Box<MainCause>,
        reasons: ReasonCounts,
        candidate_count: usize,
    },
}

impl Outcome {
    /// Whether another pod of the same controller ends up running.
    fn is_running_again(&self) -> bool {
        matches!(self, Self::Replaced(Destination::Node(_) | Destination::ByPreempting { .. }))
    }
}

/// Places the replacements one after another, so that no two count on the same room, volume or device.
pub fn impact(what_if: WhatIf<'_>, settings: &Settings, budget: &Budget) -> Result<Impact, Unanswered> {
    let mut rescheduler = Rescheduler {
        fork: what_if.fork,
        settings,
        budget,
        queue: BTreeMap::new(),
        warning_log: WarningLog::default(),
    };
    for eviction in what_if.evictions.into_values() {
        rescheduler.enqueue(eviction);
    }

    let mut pods = Vec::new();
    let mut disruptions = DisruptionLedger::default();
    let mut now = 0;
    while let Some(eviction) = rescheduler.next_eviction(&mut now) {
        budget.check()?;
        if pods.len() + rescheduler.queue.len() >= MAX_EVICTIONS {
            let message = format_args!("would evict more than the limit of {MAX_EVICTIONS} pods");
            return Err(Invalid::new("what_if", message).into());
        }
        let mut warnings = Vec::new();
        let outcome = rescheduler.replace(&eviction, &mut warnings)?;
        let mut evicted = EvictedPod { eviction, outcome, drain_hold: None, drain_flags: Vec::new(), warnings };
        if evicted.eviction.cause == EvictionCause::Drain {
            let catalog = &rescheduler.fork.snapshot().catalog;
            evicted.drain_hold = disruptions.charge(&evicted, catalog, &rescheduler.warning_log);
            evicted.drain_flags = drain::flags_for(&evicted.eviction.pod, catalog, &rescheduler.warning_log);
        }
        pods.push(evicted);
    }
    budget.check()?;

    let mut drain_flags: Vec<_> = pods.iter().flat_map(|pod| pod.drain_flags.iter().copied()).collect();
    if what_if.drains_past_daemon_sets {
        drain_flags.push(DrainFlag::IgnoreDaemonSets);
    }
    drain_flags.sort_unstable();
    drain_flags.dedup();
    let warnings = rescheduler.warning_log.warnings(&rescheduler.fork.snapshot().catalog);
    Ok(Impact { pods, drain_flags, warnings })
}

/// The order in which replacements are scheduled.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueueOrder {
    after_seconds: i64,
    priority: Reverse<i32>,
    pod: Key,
}

/// Plays the controllers and the scheduler on a fork.
struct Rescheduler<'a> {
    fork: Fork,
    settings: &'a Settings,
    budget: &'a Budget,
    queue: BTreeMap<QueueOrder, Eviction>,
    warning_log: WarningLog,
}

/// The scheduler's choice for one pod, and the node and claims that binding the pod would take.
struct Decision {
    destination: Destination,
    binding: Option<(Slot, Reservation)>,
}

impl Rescheduler<'_> {
    fn enqueue(&mut self, eviction: Eviction) {
        let order = QueueOrder {
            after_seconds: eviction.after_seconds,
            priority: Reverse(eviction.pod.shared.priority),
            pod: eviction.pod.key.clone(),
        };
        self.queue.insert(order, eviction);
    }

    /// Takes the next eviction. If that is later than `now`, all the pods that are due by then leave first.
    fn next_eviction(&mut self, now: &mut i64) -> Option<Eviction> {
        let (first, _) = self.queue.first_key_value()?;
        if first.after_seconds > *now {
            *now = first.after_seconds;
            for due in self.queue.keys().take_while(|order| order.after_seconds == *now) {
                self.fork.evict(&due.pod);
            }
        }
        self.queue.pop_first().map(|(_, eviction)| eviction)
    }

    fn replace(&mut self, eviction: &Eviction, warnings: &mut Vec<Warning>) -> Result<Outcome, Unanswered> {
        if eviction.pod.job_name().is_some() {
            self.warning_log.consult(&[Kind::Job]);
        }
        let pod = match self.fork.replacement_for(&eviction.pod) {
            Replacement::NotNeeded => return Ok(Outcome::NotNeeded),
            Replacement::JobFails(failure) => return Ok(Outcome::JobFails(failure)),
            Replacement::NoController(pod) => {
                return Ok(Outcome::NoController(self.schedule(&pod, eviction, warnings)?.destination));
            }
            Replacement::Pod(pod) => pod,
        };

        let Decision { destination, mut binding } = self.schedule(&pod, eviction, warnings)?;
        if let Destination::ByPreempting { node, preemption } = &destination {
            for victim in &preemption.victims {
                self.preempt(victim, node, eviction);
            }
            binding = self.schedule(&pod, eviction, warnings)?.binding;
        }
        if let Some((node, reservation)) = binding {
            self.fork.bind(PodInfo::clone(&pod), node, reservation);
        }
        Ok(Outcome::Replaced(destination))
    }

    /// Evicts a victim of the replacement that follows `first`. The victim then needs a node in its turn.
    fn preempt(&mut self, victim: &Arc<PodInfo>, node: &Text, first: &Eviction) {
        self.fork.evict(&victim.key);
        self.queue.retain(|order, _| order.pod != victim.key);
        if !victim.is_terminating {
            self.enqueue(Eviction {
                pod: victim.clone(),
                node: node.clone(),
                cause: EvictionCause::Preemption(first.pod.key.clone()),
                after_seconds: first.after_seconds,
            });
        }
    }

    /// Decides where the replacement `pod` would go, and changes nothing.
    fn schedule(
        &self,
        pod: &Arc<PodInfo>,
        eviction: &Eviction,
        warnings: &mut Vec<Warning>,
    ) -> Result<Decision, Unanswered> {
        let workload = Workload::of_pod_info(pod);
        let candidates = Candidates::default();
        let mut admitted = AdmittedPod::new(PodQuery {
            cluster: self.fork.snapshot(),
            settings: self.settings,
            workload: &workload,
            set: &workload.pod_sets[0],
            candidates: &candidates,
            budget: self.budget,
        })?;
        // A pod that tolerates the cordon could go back to the drained node, but the question is where else it fits.
        if eviction.cause == EvictionCause::Drain {
            let nodes = &self.fork.snapshot().nodes;
            admitted.candidates.difference_with(&nodes.set_of(nodes.slot(&eviction.node)));
        }
        // The pod could land where its toleration runs out again, but it would not stay.
        let tolerations = &pod.spec().tolerations;
        for (taint, nodes) in self.fork.snapshot().nodes.taints() {
            if taint.is_tolerated_by(tolerations) && taint.evicts_after(tolerations).is_some() {
                nodes.remove_from(&mut admitted.candidates);
            }
        }

        let cycle = admitted.cycle();
        let pipeline = Pipeline::new(&cycle, &admitted.candidates);
        let has_ephemeral_volume = pod.spec().volumes.iter().any(|volume| volume.ephemeral.is_some());
        let awaits_volume = pipeline.pre_filter_rejection.as_ref().is_some_and(|rejection| rejection.is_transient);
        let decision = if has_ephemeral_volume && awaits_volume {
            // Its new volume is provisioned first, somewhere. A warning says that where is not known.
            self.schedule(&without_ephemeral_volumes(pod), eviction, warnings)?
        } else {
            decide(&pipeline)
        };

        for warning in admitted.warnings() {
            match warning.kind {
                WarningKind::MissingKind | WarningKind::SkippedObjects => self.warning_log.add(warning),
                _ => warnings.push(warning),
            }
        }
        Ok(decision)
    }
}

fn decide(pipeline: &Pipeline<'_>) -> Decision {
    let cycle = pipeline.cycle;
    if let Some(best) = rank(cycle, &pipeline.feasible(), 1).best.first() {
        return Decision {
            destination: Destination::Node(cycle.nodes().name(best.node).clone()),
            binding: Some((best.node, Reservation::on(best.node, pipeline, &cycle.pod.metadata.name))),
        };
    }

    let diagnosis = Diagnosis::new(pipeline);
    let reported = diagnosis.reported();
    let destination = match FitError::of(&diagnosis, &reported).preemption() {
        Some(preemption) => Destination::ByPreempting {
            node: cycle.nodes().name(preemption.node).clone(),
            preemption: preemption.clone(),
        },
        None => Destination::Nowhere {
            cause: Box::new(MainCause::of(&diagnosis)),
            reasons: ReasonCounts::of(&reported, cycle),
            candidate_count: pipeline.candidates.count_ones(..),
        },
    };
    Decision { destination, binding: None }
}

fn without_ephemeral_volumes(pod: &PodInfo) -> Arc<PodInfo> {
    let mut pod = pod.to_pod();
    pod.spec.volumes.retain(|volume| volume.ephemeral.is_none());
    Arc::new(PodInfo::new(pod, &mut PodInterners::default()))
}
