//! What may move, and what moves with it.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use smol_str::format_smolstr;

use super::RepackOptions;
use crate::decide::impact::budgets_of;
use crate::decide::{Fork, Replacement};
use crate::index::Snapshot;
use crate::model::{Key, Kind, PodInfo, Schema, Text, names};
use crate::rules::WarningLog;

/// The lowest priority of `system-cluster-critical` and `system-node-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
/// Pods of a namespace that have one value of any of these labels restart together.
const GANG_LABELS: [&str; 7] = [
    names::COSCHEDULING_GROUP,
    "kueue.x-k8s.io/pod-group-name",
    "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/group-key",
    "training.kubeflow.org/job-name",
    "ray.io/cluster",
    "spark-app-selector",
];

/// Why a pod stays where it is.
#[derive(Clone, Debug, PartialEq)]
pub enum Pin {
    NoController,
    /// It is a DaemonSet's pod, or a static one.
    BelongsToNode,
    /// This annotation says not to evict it.
    Annotation(&'static str),
    LocalData,
    DisruptionBudget(Key),
    /// Its Job would fail rather than replace it.
    JobWouldFail,
    Critical,
    Terminating,
    /// The request's options leave out its namespace or its priority.
    Excluded,
    /// Another member of its gang is pinned.
    Gang,
    /// The source is of an earlier release, which does not keep what marks a pod as not to be evicted.
    OldSource,
    /// It may move, but its replacement found no node in a plan that was tried.
    NoRoom,
}

/// A pod, or a whole gang.
pub struct Mover {
    /// In order of name. The first stands for the mover.
    pub pods: Vec<Arc<PodInfo>>,
    pub gpus: i64,
    /// The PodDisruptionBudget of each pod that has one, with the disruptions that it allows.
    budgets: Vec<(Key, i32)>,
}

/// What moving costs. Fewer GPUs always win, and then fewer pods.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub gpus: i64,
    pub pods: usize,
}

impl Cost {
    pub fn of<'a>(movers: impl IntoIterator<Item = &'a Rc<Mover>>) -> Self {
        let add = |sum: Self, mover: &Rc<Mover>| Self {
            gpus: sum.gpus.saturating_add(mover.gpus),
            pods: sum.pods + mover.pods.len(),
        };
        movers.into_iter().fold(Self::default(), add)
    }
}

impl Mover {
    pub fn key(&self) -> &Key {
        &self.pods[0].key
    }
}

/// Judges the cluster's pods as they are asked about.
pub struct Movers<'a> {
    cluster: &'a Snapshot,
    options: &'a RepackOptions,
    warning_log: &'a WarningLog,
    judged: RefCell<HashMap<Key, Result<Rc<Mover>, Pin>>>,
    /// The bound members of each gang. Finding them walks the pods, so it waits until a gang is met.
    gangs: OnceCell<HashMap<Key, Vec<Arc<PodInfo>>>>,
    found_no_room: RefCell<HashSet<Key>>,
}

impl<'a> Movers<'a> {
    pub fn new(cluster: &'a Snapshot, options: &'a RepackOptions, warning_log: &'a WarningLog) -> Self {
        Self {
            cluster,
            options,
            warning_log,
            judged: RefCell::default(),
            gangs: OnceCell::new(),
            found_no_room: RefCell::default(),
        }
    }

    /// `None` for a pinned pod, and for one that only a fork has.
    pub fn of(&self, pod: &PodInfo) -> Option<Rc<Mover>> {
        self.judgement(self.cluster.pod(&pod.key)?).ok()
    }

    pub fn obstacle(&self, pod: &Arc<PodInfo>) -> Option<Pin> {
        match self.judgement(pod) {
            Ok(mover) => self.found_no_room.borrow().contains(mover.key()).then_some(Pin::NoRoom),
            Err(pin) => Some(pin),
        }
    }

    pub fn note_no_room(&self, mover: &Mover) {
        self.found_no_room.borrow_mut().insert(mover.key().clone());
    }

    /// Whether all of these together stay within the disruption budgets and the limit on moves.
    pub fn allow<'m>(&self, movers: impl Iterator<Item = &'m Rc<Mover>> + Clone) -> bool {
        let charges = movers.clone().flat_map(|mover| &mover.budgets);
        Cost::of(movers).pods <= self.options.max_moves && exceeded_budget(charges).is_none()
    }

    fn judgement(&self, pod: &Arc<PodInfo>) -> Result<Rc<Mover>, Pin> {
        if let Some(known) = self.judged.borrow().get(&pod.key) {
            return known.clone();
        }
        let members = match gang_of(pod) {
            Some(gang) => self.gangs()[&gang].clone(),
            None => vec![pod.clone()],
        };
        let own_pins = members.iter().map(|member| self.pin_of(member)).collect_vec();
        let as_a_whole = if own_pins.iter().any(Option::is_some) { Err(Pin::Gang) } else { self.mover(&members) };

        let mut judged = self.judged.borrow_mut();
        for (member, own_pin) in members.iter().zip(own_pins) {
            judged.insert(member.key.clone(), own_pin.map_or_else(|| as_a_whole.clone(), Err));
        }
        judged[&pod.key].clone()
    }

    fn gangs(&self) -> &HashMap<Key, Vec<Arc<PodInfo>>> {
        self.gangs.get_or_init(|| {
            let bound = self.cluster.catalog.all::<PodInfo>().filter(|pod| pod.is_bound());
            let members = bound.filter_map(|pod| Some((gang_of(pod)?, pod.clone())));
            members.sorted_by(|(_, left), (_, right)| left.key.cmp(&right.key)).into_group_map().into_iter().collect()
        })
    }

    fn pin_of(&self, pod: &PodInfo) -> Option<Pin> {
        let RepackOptions { namespaces, max_priority, .. } = self.options;
        let is_excluded = !namespaces.is_empty() && !namespaces.contains(&pod.key.namespace)
            || max_priority.is_some_and(|highest| pod.shared.priority > highest);
        let is_declared_safe = pod.annotation(names::SAFE_TO_EVICT).is_some_and(|value| value == "true");
        let has_local_data = !is_declared_safe && pod.spec().volumes.iter().any(|volume| volume.holds_local_data());
        let pins = [
            pod.belongs_to_node().then_some(Pin::BelongsToNode),
            pod.controller().is_none().then_some(Pin::NoController),
            pod.is_terminating.then_some(Pin::Terminating),
            forbidding_annotation(pod).map(Pin::Annotation),
            has_local_data.then_some(Pin::LocalData),
            (pod.shared.priority >= CRITICAL_PRIORITY).then_some(Pin::Critical),
            is_excluded.then_some(Pin::Excluded),
            (self.cluster.catalog.schema() < Schema::REPACK).then_some(Pin::OldSource),
        ];
        pins.into_iter().flatten().next()
    }

    fn mover(&self, pods: &[Arc<PodInfo>]) -> Result<Rc<Mover>, Pin> {
        let mut budgets = Vec::new();
        for pod in pods {
            match budgets_of(pod, &self.cluster.catalog)[..] {
                [] => {}
                [only] => budgets.push((only.metadata.key(), only.status.disruptions_allowed)),
                // The Eviction API refuses a pod that is under several.
                [first, ..] => return Err(Pin::DisruptionBudget(first.metadata.key())),
            }
        }
        if let Some(budget) = exceeded_budget(budgets.iter()) {
            return Err(Pin::DisruptionBudget(budget.clone()));
        }
        if self.fails_a_job(pods) {
            return Err(Pin::JobWouldFail);
        }
        let gpus = pods.iter().map(|pod| self.cluster.gpus_held_by(pod)).fold(0, i64::saturating_add);
        Ok(Rc::new(Mover { pods: pods.to_vec(), gpus, budgets }))
    }

    fn fails_a_job(&self, pods: &[Arc<PodInfo>]) -> bool {
        if pods.iter().all(|pod| pod.job_name().is_none()) {
            return false;
        }
        self.warning_log.consult(&[Kind::Job]);
        let mut fork = Fork::of(self.cluster);
        for pod in pods {
            fork.evict(&pod.key);
        }
        pods.iter().any(|pod| matches!(fork.replacement_for(pod), Replacement::JobFails(_)))
    }
}

/// Each charge is one eviction.
fn exceeded_budget<'a>(charges: impl Iterator<Item = &'a (Key, i32)>) -> Option<&'a Key> {
    let mut counted = charges.sorted().dedup_with_count();
    counted.find(|(evictions, (_, allowed))| *evictions as i64 > i64::from(*allowed)).map(|(_, (budget, _))| budget)
}

fn forbidding_annotation(pod: &PodInfo) -> Option<&'static str> {
    // Karpenter also takes a duration, and the descheduler looks only at whether its key is there.
    let forbids = |key: &&str| match pod.annotation(key) {
        Some(value) if *key == names::SAFE_TO_EVICT => value != "true",
        Some(value) => *key == names::PREFER_NO_EVICTION || value != "false",
        None => false,
    };
    [names::SAFE_TO_EVICT, names::DO_NOT_DISRUPT, names::DO_NOT_EVICT, names::PREFER_NO_EVICTION]
        .into_iter()
        .find(forbids)
}

/// A name for the pod's gang, if it is in one.
fn gang_of(pod: &PodInfo) -> Option<Key> {
    let by_label = || GANG_LABELS.iter().find_map(|key| Some(format_smolstr!("{key}={}", pod.labels.get(key)?)));
    let by_annotation = || pod.annotation(names::VOLCANO_GROUP).cloned();
    let by_pod_group = || pod.spec().group_ref().map(|group| format_smolstr!("{group:?}"));
    // KAI makes a pod group of each Job.
    let by_job = || pod.job_name().filter(|_| pod.spec().scheduler_name == names::KAI_SCHEDULER).cloned();
    let name: Text = by_label().or_else(by_annotation).or_else(by_pod_group).or_else(by_job)?;
    Some(Key { namespace: pod.key.namespace.clone(), name })
}
