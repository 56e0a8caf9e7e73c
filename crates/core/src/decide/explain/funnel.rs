//! The candidates, narrowed in the order that a person would think of: first by what the nodes are, then by what runs
//! on them. The stage that leaves no node is the main cause, judged among just the nodes that could matter.

use std::collections::BTreeMap;

use crate::decide::Diagnosis;
use crate::index::{NodeSet, difference};
use crate::model::{Accelerators, Text, names};
use crate::rules::{Cause, DeviceProblem};

/// What the nodes that pass one stage have in common. The variants are in the funnel's order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The first row of a funnel, before any node is removed.
    Candidates,
    Offers(RankedResource),
    HasDevices,
    Selected,
    DeclaresFeatures,
    LargeEnough(RankedResource),
    Uncordoned,
    Tolerated,
    HasSoundDevices,
    ReachesVolumes,
    HasTopologyKeys,
    MeetsPodAffinity,
    HasFree(RankedResource),
    HasFreeDevices,
    HasFreePorts,
    HasFreeVolumes,
    KeepsSpread,
    MeetsAntiAffinity,
    /// They have no temporary taint. This comes late, so that it is the main cause where it alone is in the way.
    IsReady,
    /// Landfall could tell that the nodes can give the pod its devices.
    IsSettled,
    /// The last row for a pod that a plugin rejects at PreFilter, as for a claim that does not exist.
    PassesPreFilter,
}

/// A resource's name, which sorts by how likely the resource is to be what the job is about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RankedResource {
    importance: Importance,
    pub name: Text,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Importance {
    Gpu,
    OtherScalar,
    CpuMemoryOrStorage,
    PodCount,
}

impl RankedResource {
    fn new(name: &str, accelerators: &Accelerators) -> Self {
        let importance = if accelerators.is_gpu(name) {
            Importance::Gpu
        } else if names::is_scalar(name) {
            Importance::OtherScalar
        } else if name == names::PODS {
            Importance::PodCount
        } else {
            Importance::CpuMemoryOrStorage
        };
        Self { importance, name: name.into() }
    }
}

impl Stage {
    /// The stage at which nodes that fail for this cause drop out.
    pub(super) fn of(cause: &Cause, accelerators: &Accelerators) -> Self {
        let ranked = |name: &str| RankedResource::new(name, accelerators);
        match cause {
            Cause::Devices(cause) => Self::of_devices(cause.problem, cause.resource.as_deref().map(ranked)),
            Cause::DevicesUnsettled => Self::IsSettled,
            Cause::NotNamed | Cause::EnforcedNodeAffinity | Cause::NodeAffinity => Self::Selected,
            Cause::TooSmall(name) => Self::LargeEnough(ranked(name)),
            Cause::UndeclaredFeature => Self::DeclaresFeatures,
            Cause::Cordoned => Self::Uncordoned,
            Cause::Taint => Self::Tolerated,
            Cause::TemporaryTaint | Cause::KubeletRefuses { .. } => Self::IsReady,
            Cause::VolumeAffinity
            | Cause::VolumeMissing
            | Cause::NoVolumeToBind
            | Cause::NoStorage
            | Cause::CsiDriverMissing(_)
            | Cause::VolumeZone => Self::ReachesVolumes,
            Cause::NoTopologyKey => Self::HasTopologyKeys,
            Cause::PodAffinity => Self::MeetsPodAffinity,
            Cause::Taken(name) => Self::HasFree(ranked(name)),
            Cause::TooManyPods => Self::HasFree(ranked(names::PODS)),
            Cause::NoCard { is_taken: false } => Self::HasDevices,
            Cause::ClaimElsewhere { .. } | Cause::NoCard { is_taken: true } => Self::HasFreeDevices,
            Cause::Ports => Self::HasFreePorts,
            Cause::DiskInUse | Cause::ClaimInUse | Cause::VolumeLimit => Self::HasFreeVolumes,
            Cause::Skew => Self::KeepsSpread,
            Cause::PodAntiAffinity | Cause::ExistingPodAntiAffinity => Self::MeetsAntiAffinity,
        }
    }

    /// An extended resource has the same stages whether a device plugin or a DeviceClass serves it.
    fn of_devices(problem: DeviceProblem, resource: Option<RankedResource>) -> Self {
        match (problem, resource) {
            (DeviceProblem::Absent, Some(resource)) => Self::Offers(resource),
            (DeviceProblem::TooFew, Some(resource)) => Self::LargeEnough(resource),
            (DeviceProblem::Taken, Some(resource)) => Self::HasFree(resource),
            (DeviceProblem::Absent | DeviceProblem::TooFew, None) => Self::HasDevices,
            (DeviceProblem::Taken, None) => Self::HasFreeDevices,
            (DeviceProblem::Tainted | DeviceProblem::FaultyPool, _) => Self::HasSoundDevices,
        }
    }

    fn is_about_having_gpus(&self) -> bool {
        matches!(self, Self::Offers(RankedResource { importance: Importance::Gpu, .. }) | Self::HasDevices)
    }
}

/// A stage, and how many nodes are left after it.
pub struct FunnelRow {
    pub stage: Stage,
    pub remaining: usize,
}

pub struct Funnel {
    candidates: NodeSet,
    /// Each stage that removes any node, with the nodes that are left after it.
    stages: Vec<(Stage, NodeSet)>,
    fails_pre_filter: bool,
}

impl Funnel {
    pub fn new(diagnosis: &Diagnosis<'_>) -> Self {
        let pipeline = diagnosis.pipeline;
        let accelerators = pipeline.cycle.accelerators();
        let mut failing = BTreeMap::<Stage, NodeSet>::new();
        for rejection in &diagnosis.findings {
            if let Cause::TooSmall(name) = &rejection.cause
                && names::is_scalar(name)
            {
                let with_some = pipeline.cycle.cluster.resources.get(name).present_on(&rejection.nodes);
                let without = difference(&rejection.nodes, &with_some);
                failing.entry(Stage::Offers(RankedResource::new(name, accelerators))).or_default().union_with(&without);
            }
            failing.entry(Stage::of(&rejection.cause, accelerators)).or_default().union_with(&rejection.nodes);
        }

        let mut left = pipeline.candidates.clone();
        let mut stages = Vec::new();
        for (stage, nodes) in failing {
            if !left.is_disjoint(&nodes) {
                left.difference_with(&nodes);
                stages.push((stage, left.clone()));
            }
        }
        Self {
            candidates: pipeline.candidates.clone(),
            stages,
            fails_pre_filter: pipeline.pre_filter_rejection.is_some(),
        }
    }

    /// The stage that leaves no node, and the nodes that reached it.
    pub fn end(&self) -> Option<(&Stage, &NodeSet)> {
        let ((last_stage, left), earlier) = self.stages.split_last()?;
        let reached = earlier.last().map_or(&self.candidates, |(_, nodes)| nodes);
        left.is_clear().then_some((last_stage, reached))
    }

    /// The nodes that have the GPUs or devices that the pod asks for; all, if it asks for none or none has them.
    pub fn relevant(&self) -> &NodeSet {
        let with_gpus = self.stages.iter().rfind(|(stage, left)| stage.is_about_having_gpus() && !left.is_clear());
        with_gpus.map_or(&self.candidates, |(_, left)| left)
    }

    pub fn rows(&self) -> Vec<FunnelRow> {
        let mut rows = vec![FunnelRow { stage: Stage::Candidates, remaining: self.candidates.count_ones(..) }];
        for (stage, left) in &self.stages {
            rows.push(FunnelRow { stage: stage.clone(), remaining: left.count_ones(..) });
        }
        if self.fails_pre_filter && self.end().is_none() {
            rows.push(FunnelRow { stage: Stage::PassesPreFilter, remaining: 0 });
        }
        rows
    }
}
