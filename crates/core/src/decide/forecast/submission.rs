//! One workload of a manifest on its way through the gates, and how far each of its pod sets has come.

use std::collections::VecDeque;
use std::sync::Arc;

use itertools::Itertools;
use smol_str::format_smolstr;

use super::gates::{Managed, PodGrant};
use super::{Hold, HoldCause, NewNodes, Outcome, QueueDecision};
use crate::index::Slot;
use crate::manifest::{GENERATED, PodSet, Workload, default_group};
use crate::model::{Key, Kind, Labels, PodInfo, Text, group_of, names};

pub struct WorkloadId {
    pub kind: Text,
    pub group: Text,
    pub key: Key,
}

/// What applying the manifest does to the workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Creates,
    /// It exists with these very pods, though perhaps with another number of them.
    KeepsPods,
    ReplacesPods,
}

pub struct Submission {
    pub id: WorkloadId,
    /// The index of its document in the manifest.
    pub document: usize,
    pub change: Change,
    pub sets: Vec<SetProgress>,
    /// In the order in which the gates were met.
    pub holds: Vec<Hold>,
    /// The pods of an earlier revision that have yet to be replaced.
    pub old_pods: Vec<Arc<PodInfo>>,
    /// The pods that the scheduler evicts for it.
    pub victims: Vec<Key>,
    /// What a provisioner would do for the pods that get no node, if there is one.
    pub new_nodes: Option<NewNodes>,
    /// Set if Kueue manages it.
    pub queue: Option<QueueDecision>,
    pub(super) managed: Option<Managed>,
}

/// A pod set, and its pods at each stage. The counts include the pods that it has already.
pub struct SetProgress {
    /// With its pod as the controller submits it.
    pub set: PodSet,
    /// How many of its pods have to run for the workload to start.
    pub needed: u32,
    pub created: u32,
    pub bound: u32,
    pub running: u32,
    /// The node of each pod that is bound.
    pub nodes: Vec<Slot>,

    /// The indexes of the pods that the controller has asked for, and the API server has not taken yet.
    pub(super) to_create: VecDeque<u32>,
    /// The pods that wait for what Kueue grants them. `None` if Kueue does not manage the workload.
    pub(super) to_ungate: Option<VecDeque<PodInfo>>,
    pub(super) grants: VecDeque<PodGrant>,
    pub(super) to_bind: VecDeque<PodInfo>,
    /// For a DaemonSet, the node of each pod that has yet to be tried.
    pub(super) pinned_to: VecDeque<Slot>,
    pub(super) to_run: Vec<(PodInfo, Slot)>,
    /// The set with its pod as the API server stores it, once that is known.
    pub(super) admitted: Option<PodSet>,
    /// What the namespace adds to the pod's node selector.
    pub(super) namespace_selector: Labels,
}

impl Submission {
    /// One for each object of the manifest that makes pods.
    pub(super) fn all_of(workload: &Workload) -> Vec<Self> {
        let by_owner = workload.pod_sets.iter().chunk_by(|set| set.owner_document);
        by_owner
            .into_iter()
            .map(|(document, sets)| Self::new(workload, document, sets.map(SetProgress::new).collect()))
            .collect()
    }

    fn new(workload: &Workload, document: usize, sets: Vec<SetProgress>) -> Self {
        let object = &workload.written.documents()[document];
        let text_at = |pointer: &str| object.pointer(pointer).and_then(|value| value.as_str()).unwrap_or_default();
        let name = match text_at("/metadata/name") {
            "" => format_smolstr!("{}{GENERATED}", text_at("/metadata/generateName")),
            name => name.into(),
        };
        let key = Key { namespace: sets[0].set.pod.metadata.namespace.clone(), name };
        let kind = text_at("/kind");
        let group = match text_at("/apiVersion") {
            "" => default_group(kind),
            api_version => group_of(api_version),
        };
        Self {
            id: WorkloadId { kind: kind.into(), group: group.into(), key },
            document,
            change: Change::Creates,
            sets,
            holds: Vec::new(),
            old_pods: Vec::new(),
            victims: Vec::new(),
            new_nodes: None,
            queue: None,
            managed: None,
        }
    }

    pub fn outcome(&self) -> Outcome {
        let awaits_nodes = |hold: &Hold| matches!(hold.cause, HoldCause::Unschedulable(_));
        let gets_nodes = self.new_nodes.as_ref().is_some_and(NewNodes::would_come);
        match self.deciding_hold() {
            None if self.victims.is_empty() && self.queue.as_ref().is_none_or(|queue| queue.victims.is_empty()) => {
                Outcome::Starts
            }
            None => Outcome::StartsByPreempting,
            Some(hold) if gets_nodes && awaits_nodes(hold) => Outcome::StartsAfterScaleUp,
            Some(hold) if hold.is_lasting => Outcome::Never,
            Some(_) => Outcome::Waits,
        }
    }

    /// The first hold that lasts or, if none does, the first. One that new nodes would lift comes last.
    pub fn deciding_hold(&self) -> Option<&Hold> {
        let gets_nodes = self.new_nodes.as_ref().is_some_and(NewNodes::would_come);
        let is_lifted = |hold: &Hold| gets_nodes && matches!(hold.cause, HoldCause::Unschedulable(_));
        self.holds.iter().min_by_key(|hold| (is_lifted(hold), !hold.is_lasting))
    }

    /// Whether it is held as a whole, before its controller has done anything.
    pub fn is_refused(&self) -> bool {
        self.holds.iter().any(|hold| hold.set.is_none())
    }

    /// Adds one of the counts up over all pod sets.
    pub fn total(&self, count: impl Fn(&SetProgress) -> u32) -> u32 {
        self.sets.iter().map(count).sum()
    }
}

impl WorkloadId {
    /// Its kind, if Landfall keeps the cluster's objects of that kind.
    pub fn stored_kind(&self) -> Option<Kind> {
        Kind::in_group(&self.group, &self.kind)
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.info().name && self.group == kind.group()
    }
}

impl SetProgress {
    fn new(set: &PodSet) -> Self {
        Self {
            set: set.clone(),
            needed: set.required_count(),
            created: 0,
            bound: 0,
            running: 0,
            nodes: Vec::new(),
            to_create: VecDeque::new(),
            to_ungate: None,
            grants: VecDeque::new(),
            to_bind: VecDeque::new(),
            pinned_to: VecDeque::new(),
            to_run: Vec::new(),
            admitted: None,
            namespace_selector: Labels::new(),
        }
    }

    /// Sets how many pods the controller wants.
    pub(super) fn resize(&mut self, count: u32) {
        self.set.count = count;
        self.needed = self.needed.min(count);
    }

    /// How many pods the controller has asked for so far.
    pub(super) fn requested(&self) -> u32 {
        self.created + self.to_create.len() as u32
    }

    /// The set as the scheduler would get `count` of its pods, as far as that is known.
    pub(super) fn for_placing(&self, count: u32) -> PodSet {
        let mut set = self.admitted.as_ref().unwrap_or(&self.set).clone();
        // A pod that waits for a node has what its flavors add. Its domain is left out, since the others' differ.
        if let Some(queued) = self.to_bind.front().filter(|_| self.to_ungate.is_some()) {
            set.pod.spec.tolerations = queued.spec().tolerations.clone();
            set.pod.spec.node_selector = queued.spec().node_selector.clone();
            if self.set.pod.spec.node_selector.get(names::HOSTNAME).is_none() {
                set.pod.spec.node_selector.remove(names::HOSTNAME);
            }
        }
        // These hold Kueue's topology request, of which the scheduler knows nothing.
        set.pod.metadata.annotations = Default::default();
        PodSet { count, min_count: None, ..set }
    }
}
