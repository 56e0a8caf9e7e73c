//! The main cause of a pod's fitting nowhere: the last stage of its funnel, with the names and numbers that show it.
//!
//! "Suitable" nodes are those that pass every earlier stage.

mod resources;
mod selection;

use super::funnel::{Funnel, Stage};
use super::near_miss::{TolerationFault, UnknownLabel};
use crate::decide::Diagnosis;
use crate::index::{NodeSet, Slot};
use crate::model::{Accelerators, Key, Labels, NodeTerm, Plugin, Requirement, Taint, Text, names};
use crate::rules::{Cause, Cycle, Detail, DeviceProblem, RequestOwner};

/// How many nodes are searched for an example, where each costs a walk through its pods or the pod's terms.
const NODES_SAMPLED: usize = 32;

pub enum MainCause {
    NoNodes,
    /// The pod has a `nodeName`, and there is no such node.
    NoSuchNode {
        node: Text,
    },
    /// The pod has a `nodeName`. A kubelet `starts_anyway` if it lacks only extended resources that it never offered.
    Kubelet {
        node: Text,
        details: Vec<Detail>,
        starts_anyway: bool,
    },
    /// A plugin rejects the pod at PreFilter, in these words.
    PreFilter {
        plugin: Plugin,
        message: String,
        is_transient: bool,
    },
    /// No suitable node offers the resource. `other_gpus` is what the cluster has instead, if the resource is a GPU.
    NotOffered {
        resource: Text,
        is_on_other_nodes: bool,
        other_gpus: Vec<Text>,
        nearest: Option<Text>,
    },
    /// This node would have enough, were some of its devices not unhealthy.
    Unhealthy {
        resource: Text,
        requested: i64,
        node: Text,
        unhealthy: i64,
        capacity: i64,
    },
    /// The request is more than any suitable node has.
    TooSmall {
        resource: Text,
        requested: i64,
        origin: RequestOrigin,
        largest: i64,
    },
    /// Even with all other pods gone, those of DaemonSets leave too little.
    HeldByDaemonSets {
        resource: Text,
        requested: i64,
        origin: RequestOrigin,
        most_left: i64,
    },
    /// Too little CPU, memory or storage is free.
    NoRoom {
        resource: Text,
        requested: i64,
        origin: RequestOrigin,
        most_free: i64,
        reserved: Option<InitReservation>,
    },
    /// Enough of an extended resource is free, but not on one node.
    Fragmented {
        resource: Text,
        requested: i64,
        free: i64,
        most_free: i64,
        nodes: SuitableNodes,
    },
    /// Too little of an extended resource is free, even over all suitable nodes.
    Taken {
        resource: Text,
        requested: i64,
        free: i64,
        nodes: SuitableNodes,
    },
    /// No node passes the selector and affinity. Those without the pod's devices may have been left out first.
    NotSelected {
        fault: SelectorFault,
        is_among_device_nodes: bool,
    },
    Cordoned {
        nodes: SuitableNodes,
    },
    /// All suitable nodes are tainted, `count` of them with this taint.
    Tainted {
        nodes: SuitableNodes,
        taint: Taint,
        count: usize,
        fault: Option<TolerationFault>,
    },
    /// These nodes pass every other stage, and Landfall could not tell whether they can give the pod its devices.
    Unsettled {
        nodes: SuitableNodes,
    },
    /// Any other stage, shown by what stops the pod on one node.
    Other {
        stage: Stage,
        node: Text,
        detail: Option<Detail>,
        pod_affinity_terms: usize,
    },
}

/// Why a selector and node affinity match no node.
pub enum SelectorFault {
    /// `Gt` or `Lt` has a value that is not an integer.
    BoundIsNoInteger(Requirement),
    /// `Gt` or `Lt` is compared with a label that is not an integer.
    LabelIsNoInteger {
        requirement: Requirement,
        label: Text,
    },
    UnknownLabel(UnknownLabel),
    /// The terms are all empty, or the scheduler's profile adds what is not met.
    Detail(Detail),
    /// Each label exists, but no node has them all.
    NoneMatchesAll {
        node_selector: Labels,
        terms: Vec<NodeTerm>,
    },
}

pub enum SuitableNodes {
    One(Text),
    Several(usize),
}

/// What sets a pod's effective request.
#[derive(Clone, Copy)]
pub enum RequestOrigin {
    Containers,
    InitContainer,
    /// The pod-level `spec.resources`.
    Pod,
}

/// A pod whose finished init container still reserves all that is lacking, so that its node looks idle and is full.
pub struct InitReservation {
    pub node: Text,
    pub pod: Key,
    pub amount: i64,
}

#[derive(Clone, Copy)]
pub enum GpuShortage {
    Absent,
    Unhealthy,
    Taken,
    Fragmented,
}

impl MainCause {
    /// For a pod that fits nowhere.
    pub fn of(diagnosis: &Diagnosis<'_>) -> Self {
        Self::in_funnel(diagnosis, &Funnel::new(diagnosis))
    }

    pub(super) fn in_funnel(diagnosis: &Diagnosis<'_>, funnel: &Funnel) -> Self {
        let pipeline = diagnosis.pipeline;
        let end = funnel.end();
        if pipeline.skips_scheduler() {
            let node = pipeline.cycle.pod.spec.node_name.clone();
            return if end.is_some() { Self::of_kubelet(node, diagnosis) } else { Self::NoSuchNode { node } };
        }
        // A rejection that passes with time matters less than a stage that would stop the pod after it.
        if let Some(rejection) = &pipeline.pre_filter_rejection
            && !(rejection.is_transient && end.is_some())
        {
            let message = rejection.message.clone();
            return Self::PreFilter { plugin: rejection.plugin, message, is_transient: rejection.is_transient };
        }
        match end {
            Some((stage, suitable)) => LastStage { diagnosis, cycle: pipeline.cycle, stage, suitable }.main_cause(),
            None => Self::NoNodes,
        }
    }

    fn of_kubelet(node: Text, diagnosis: &Diagnosis<'_>) -> Self {
        let blockers = diagnosis.pipeline.candidates.ones().flat_map(|node| diagnosis.blockers(node));
        let details: Vec<_> = blockers.map(|blocker| blocker.detail).collect();
        let is_never_offered = |detail: &Detail| match detail {
            Detail::Shortfall { resource, allocatable: 0, capacity: 0, .. } => names::is_extended(resource),
            _ => false,
        };
        Self::Kubelet { node, starts_anyway: details.iter().all(is_never_offered), details }
    }

    /// Set where the cause is a lack of GPUs that are asked for as an extended resource.
    pub fn gpu_shortage(&self, accelerators: &Accelerators) -> Option<GpuShortage> {
        let (resource, shortage) = match self {
            Self::NotOffered { resource, .. } | Self::TooSmall { resource, .. } => (resource, GpuShortage::Absent),
            Self::Unhealthy { resource, .. } => (resource, GpuShortage::Unhealthy),
            Self::Taken { resource, .. } | Self::HeldByDaemonSets { resource, .. } => (resource, GpuShortage::Taken),
            Self::Fragmented { resource, .. } => (resource, GpuShortage::Fragmented),
            Self::Other { stage, detail: Some(Detail::Devices(shortfall)), .. }
                if shortfall.owner == RequestOwner::ExtendedResource =>
            {
                let shortage = match stage {
                    Stage::HasSoundDevices => GpuShortage::Unhealthy,
                    Stage::HasDevices => GpuShortage::Absent,
                    _ => GpuShortage::Taken,
                };
                (&shortfall.claim, shortage)
            }
            _ => return None,
        };
        accelerators.is_gpu(resource).then_some(shortage)
    }
}

/// The stage of the funnel that no node passes.
struct LastStage<'a> {
    diagnosis: &'a Diagnosis<'a>,
    cycle: &'a Cycle<'a>,
    stage: &'a Stage,
    /// The nodes that reach it.
    suitable: &'a NodeSet,
}

impl LastStage<'_> {
    fn main_cause(&self) -> MainCause {
        match self.stage {
            Stage::Offers(resource) => self.not_offered(&resource.name),
            Stage::LargeEnough(resource) => self.too_small(&resource.name),
            Stage::HasFree(resource) if resource.name != names::PODS && !self.is_held_for_nominated_pods() => {
                self.not_free(&resource.name)
            }
            Stage::Selected => self.not_selected(),
            Stage::Tolerated => self.tainted(),
            Stage::Uncordoned => MainCause::Cordoned { nodes: self.suitable_nodes() },
            Stage::IsSettled => MainCause::Unsettled { nodes: self.suitable_nodes() },
            _ => self.by_example(),
        }
    }

    fn is_stage_of(&self, cause: &Cause) -> bool {
        Stage::of(cause, self.cycle.accelerators()) == *self.stage
    }

    fn first_suitable(&self) -> Slot {
        self.cycle.nodes().in_order(self.suitable).next().unwrap_or_default()
    }

    fn suitable_nodes(&self) -> SuitableNodes {
        match self.suitable.count_ones(..) {
            1 => SuitableNodes::One(self.cycle.nodes().name(self.first_suitable()).clone()),
            count => SuitableNodes::Several(count),
        }
    }

    /// What stops the pod on one node at this stage.
    fn details(&self, node: Slot) -> impl Iterator<Item = Detail> {
        let at_stage = self.diagnosis.findings_on(node).filter(|rejection| self.is_stage_of(&rejection.cause));
        at_stage.flat_map(move |rejection| rejection.details(node))
    }

    /// The suitable nodes to which other pods are nominated.
    fn with_nominated_pods(&self) -> impl Iterator<Item = Slot> {
        self.diagnosis.pipeline.nominated_pods.keys().copied().filter(|&node| self.suitable.contains(node))
    }

    fn is_held_for_nominated_pods(&self) -> bool {
        self.with_nominated_pods().any(|node| matches!(self.details(node).next(), Some(Detail::Nominated { .. })))
    }

    /// A node that has too few of the claimed devices is a better example than one that has none.
    fn first_with_some_devices(&self) -> Option<Slot> {
        let has_too_few =
            |cause: &Cause| matches!(cause, Cause::Devices(cause) if cause.problem == DeviceProblem::TooFew);
        let findings = self.diagnosis.findings.iter();
        let at_stage = findings.filter(|finding| has_too_few(&finding.cause) && self.is_stage_of(&finding.cause));
        let nodes = at_stage.flat_map(|finding| finding.nodes.intersection(self.suitable));
        nodes.min_by_key(|&node| self.cycle.nodes().name(node))
    }

    fn by_example(&self) -> MainCause {
        let nodes = self.cycle.nodes();
        let with_nominated_pod = self.with_nominated_pods().min_by_key(|&node| nodes.name(node));
        let node =
            with_nominated_pod.or_else(|| self.first_with_some_devices()).unwrap_or_else(|| self.first_suitable());
        MainCause::Other {
            stage: self.stage.clone(),
            node: nodes.name(node).clone(),
            detail: self.details(node).next(),
            pod_affinity_terms: self.cycle.pod.spec.affinity.pod_affinity.required.len(),
        }
    }
}
