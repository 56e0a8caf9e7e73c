//! Everything that waits in a cluster, and why: Pending pods, and the Workloads in Kueue's queues.
//!
//! Alike ones of one owner are judged once, each as if it were next. So the causes are those of now, not a forecast.

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use jiff::Timestamp;

use super::explain::{self, Fix};
use super::kueue::{Decision, Kueue, Refusal, Request};
use super::place::Obstacle;
use super::{AdmittedPod, Candidates, Diagnosis, Pipeline, PodQuery, Unanswered, forecast};
use crate::budget::{Budget, Exhausted};
use crate::index::Snapshot;
use crate::manifest::Workload;
use crate::model::kueue::KueueWorkload;
use crate::model::{Binding, Key, Object, PodInfo, PodSpec, ResourceList, Settings, Text, names};

/// Of one owner's pods that differ, as a StatefulSet's do by their claims, the rest count with the first.
const MAX_JUDGED_PER_OWNER: usize = 4;
const STEPS_PER_OBJECT: usize = 100;

#[derive(Clone, Copy)]
pub struct PendingQuery<'a> {
    pub cluster: &'a Snapshot,
    pub settings: &'a Settings,
    pub budget: &'a Budget,
}

/// Alike pods of one owner, or one Workload.
pub struct Waiting {
    pub owner_kind: Text,
    pub owner: Key,
    pub pods: u64,
    pub gpus: i64,
    /// When the oldest was created, if that is known.
    pub since: Option<Timestamp>,
    /// The pod or the Workload that is judged for all.
    sample: Object,
}

pub enum WaitCause {
    SchedulingGates(Vec<Text>),
    /// It has preempted, and waits for its victims to leave this node.
    Nominated(Text),
    /// Some node has room, so this scheduler has yet to get to it or has reasons of its own.
    Fits {
        scheduler: Text,
    },
    Unschedulable {
        obstacle: Box<Obstacle>,
        is_lasting: bool,
    },
    Kueue {
        local_queue: Text,
        cluster_queue: Text,
        refusal: Option<Refusal>,
    },
}

impl PendingQuery<'_> {
    /// What waits in one namespace or, given none, in all. The most GPUs come first.
    pub fn waiting(self, namespace: Option<&str>) -> Result<Vec<Waiting>, Exhausted> {
        let is_asked = |key: &Key| namespace.is_none_or(|namespace| key.namespace == namespace);
        // A pod that Kueue holds back is listed as its Workload.
        let is_queued =
            |pod: &PodInfo| self.cluster.workloads_of("Pod", &pod.key).any(|workload| workload.is_pending());
        let pods =
            self.cluster.unbound_pods().filter(|pod| is_asked(&pod.key) && !pod.is_terminating && !is_queued(pod));

        let mut by_owner = IndexMap::<_, Vec<Waiting>, foldhash::fast::RandomState>::default();
        for pod in pods {
            self.budget.spend(STEPS_PER_OBJECT)?;
            let one = self.of_pod(pod);
            let groups = by_owner.entry((one.owner_kind.clone(), one.owner.clone())).or_default();
            let is_alike = |group: &Waiting| matches!(&group.sample, Object::Pod(other) if other.shared == pod.shared && other.binding == pod.binding);
            match groups.iter().position(is_alike).or((groups.len() == MAX_JUDGED_PER_OWNER).then_some(0)) {
                Some(position) => groups[position].absorb(&one),
                None => groups.push(one),
            }
        }
        let mut all = by_owner.into_values().flatten().collect_vec();
        for workload in self.cluster.queues.all_pending().filter(|workload| is_asked(&workload.key())) {
            self.budget.spend(STEPS_PER_OBJECT)?;
            all.push(self.of_workload(workload));
        }
        all.sort_by_key(|waiting| std::cmp::Reverse((waiting.gpus, waiting.pods)));
        Ok(all)
    }

    fn of_pod(self, pod: &Arc<PodInfo>) -> Waiting {
        let owner = self.cluster.controllers_of(pod).last();
        Waiting {
            owner_kind: owner.map_or("Pod".into(), |owner| owner.kind.clone()),
            owner: owner.map_or(pod.key.clone(), |owner| Key::new(&pod.key.namespace, &owner.name)),
            pods: 1,
            gpus: self.cluster.accelerators.count(&pod.shared.requests),
            since: pod.pending_since,
            sample: Object::Pod(pod.clone()),
        }
    }

    fn of_workload(self, workload: &Arc<KueueWorkload>) -> Waiting {
        let owner = workload.metadata.owner_references.first();
        let sets = workload.spec.pod_sets.iter().map(|set| (set.count.unwrap_or(1), &set.template.spec));
        let gpus_of = |spec: &PodSpec| {
            let count = |amounts: ResourceList| self.cluster.accelerators.count(&amounts.amounts());
            count(spec.container_requests()).max(count(spec.container_limits()))
        };
        Waiting {
            owner_kind: owner.map_or("Workload".into(), |owner| owner.kind.clone()),
            owner: owner.map_or(workload.key(), |owner| Key::new(&workload.metadata.namespace, &owner.name)),
            pods: sets.clone().map(|(count, _)| u64::from(count)).sum(),
            gpus: sets.map(|(count, spec)| gpus_of(spec).saturating_mul(count.into())).fold(0, i64::saturating_add),
            since: workload.metadata.creation_timestamp,
            sample: Object::KueueWorkload(workload.clone()),
        }
    }

    pub fn cause(self, waiting: &Waiting) -> Result<WaitCause, Unanswered> {
        if let Object::KueueWorkload(workload) = &waiting.sample {
            let kueue = Kueue { cluster: self.cluster, config: self.settings.kueue.as_ref(), budget: self.budget };
            let Decision { cluster_queue, result } = kueue.decide(&Request::of_workload(workload, kueue))?;
            return Ok(WaitCause::Kueue {
                local_queue: workload.spec.queue_name.clone(),
                cluster_queue,
                refusal: result.err(),
            });
        }
        if let Object::Pod(pod) = &waiting.sample {
            if !pod.spec().scheduling_gates.is_empty() {
                return Ok(WaitCause::SchedulingGates(
                    pod.spec().scheduling_gates.iter().map(|gate| gate.name.clone()).collect(),
                ));
            }
            if let Binding::Nominated(node) = &pod.binding {
                return Ok(WaitCause::Nominated(node.clone()));
            }
        }
        self.ask(waiting, |query| {
            let admitted = AdmittedPod::new(query)?;
            let cycle = admitted.cycle();
            let pipeline = Pipeline::new(&cycle, &admitted.candidates);
            self.budget.spend(cycle.nodes().len())?;
            if !pipeline.feasible().is_clear() {
                let name = &admitted.pod.spec.scheduler_name;
                return Ok(WaitCause::Fits {
                    scheduler: if name.is_empty() { names::DEFAULT_SCHEDULER.into() } else { name.clone() },
                });
            }
            let diagnosis = Diagnosis::new(&pipeline);
            Ok(WaitCause::Unschedulable {
                obstacle: Box::new(Obstacle::new(&diagnosis, 0)),
                is_lasting: diagnosis.worth_waiting_for().is_clear(),
            })
        })
    }

    /// The first proven fix: for a pod, one with which it fits, and for a Workload, one with which it starts.
    pub fn first_fix(self, waiting: &Waiting) -> Result<Option<Fix>, Unanswered> {
        let fixes = self.ask(waiting, |query| match waiting.sample {
            Object::Pod(_) => Ok(explain::fixes_for(query).unwrap_or_default()),
            _ => Ok(forecast::forecast(query)?.workloads.into_iter().flat_map(|workload| workload.fixes).collect()),
        });
        match fixes {
            // Kueue takes a Workload whose pods the API server would refuse.
            Err(Unanswered::Invalid(_)) => Ok(None),
            fixes => Ok(fixes?.into_iter().next()),
        }
    }

    fn ask<R>(
        self,
        waiting: &Waiting,
        question: impl FnOnce(PodQuery<'_>) -> Result<R, Unanswered>,
    ) -> Result<R, Unanswered> {
        let Self { cluster, settings, budget } = self;
        let workload =
            Workload::of_stored(&waiting.sample, &cluster.catalog).expect("pods and Workloads are kept whole")?;
        question(PodQuery {
            cluster,
            settings,
            workload: &workload,
            set: &workload.pod_sets[0],
            candidates: &Candidates::default(),
            budget,
        })
    }
}

impl Waiting {
    fn absorb(&mut self, other: &Self) {
        self.pods += other.pods;
        self.gpus = self.gpus.saturating_add(other.gpus);
        self.since = self.since.into_iter().chain(other.since).min();
    }
}
