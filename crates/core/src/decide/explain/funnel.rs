//! The candidates, narrowed in the order that a person would think of: first by what the nodes are, then by what runs
//! on them. The stage that leaves no node is the main cause, judged among just the nodes that could matter.

use std::collections::BTreeMap;

use crate::decide::Diagnosis;
use crate::index::{NodeSet, difference};
use crate::model::{Text, names};
use crate::rules::Cause;

/// In the funnel's order. Within a kind of stage, GPUs and other scalars come before CPU and memory.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Offers(Scarce),
    HasDevices,
    Selected,
    LargeEnough(Scarce),
    Uncordoned,
    Tolerated,
    ReachesVolumes,
    HasTopology,
    HasCompanions,
    HasFree(Scarce),
    HasFreeDevices,
    HasFreePorts,
    HasFreeVolumes,
    KeepsSpread,
    KeepsApart,
}

/// A resource's name, ordered by how likely it is to be what the job is about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scarce(u8, pub Text);

impl Scarce {
    pub fn new(name: &str) -> Self {
        Self(
            u8::from(!names::is_gpu(name)) + u8::from(!names::is_scalar(name)) + u8::from(name == names::PODS),
            name.into(),
        )
    }
}

impl Stage {
    pub fn of(cause: &Cause) -> Self {
        use Cause::*;
        match cause {
            DevicesLacking | InvalidDevicePool => Self::HasDevices,
            NotNamed | EnforcedNodeAffinity | NodeAffinity => Self::Selected,
            TooSmall(name) => Self::LargeEnough(Scarce::new(name)),
            Cordoned => Self::Uncordoned,
            Taint => Self::Tolerated,
            VolumeAffinity | VolumeMissing | NoVolumeToBind | NoStorage | VolumeZone => Self::ReachesVolumes,
            NoTopologyKey => Self::HasTopology,
            PodAffinity => Self::HasCompanions,
            Taken(name) => Self::HasFree(Scarce::new(name)),
            TooManyPods => Self::HasFree(Scarce::new(names::PODS)),
            DevicesTaken | ClaimElsewhere { .. } => Self::HasFreeDevices,
            Ports => Self::HasFreePorts,
            DiskInUse | ClaimInUse | VolumeLimit => Self::HasFreeVolumes,
            Skew => Self::KeepsSpread,
            PodAntiAffinity | ExistingPodAntiAffinity => Self::KeepsApart,
        }
    }

    fn label(&self) -> String {
        match self {
            Self::Offers(Scarce(_, name)) => return format!("have {name}"),
            Self::LargeEnough(Scarce(_, name)) => return format!("are large enough in {name}"),
            Self::HasFree(Scarce(_, name)) if name == names::PODS => "can take another pod",
            Self::HasFree(Scarce(_, name)) => return format!("have enough {name} free"),
            Self::HasDevices => "have the claimed devices",
            Self::Selected => "match the selector and affinity",
            Self::Uncordoned => "are not cordoned",
            Self::Tolerated => "have no untolerated taint",
            Self::ReachesVolumes => "can get the volumes",
            Self::HasTopology => "have the spread labels",
            Self::HasCompanions => "are near the required pods",
            Self::HasFreeDevices => "have those devices free",
            Self::HasFreePorts => "have the host ports free",
            Self::HasFreeVolumes => "can attach the volumes",
            Self::KeepsSpread => "keep the spread even",
            Self::KeepsApart => "are clear of anti-affinity",
        }
        .into()
    }
}

pub struct Funnel {
    all: NodeSet,
    /// Each stage that removes any node, with the nodes that are left after it.
    stages: Vec<(Stage, NodeSet)>,
    is_refused: bool,
}

impl Funnel {
    pub fn new(diagnosis: &Diagnosis<'_>) -> Self {
        let (all, mut failing) = (diagnosis.pipeline.candidates.clone(), BTreeMap::<Stage, NodeSet>::new());
        for finding in &diagnosis.findings {
            if let Cause::TooSmall(name) = &finding.cause
                && names::is_scalar(name)
            {
                let present = diagnosis.pipeline.cycle.cluster.resources.get(name).present_on(&finding.nodes);
                failing.insert(Stage::Offers(Scarce::new(name)), difference(&finding.nodes, &present));
            }
            failing.entry(Stage::of(&finding.cause)).or_default().union_with(&finding.nodes);
        }
        let mut left = all.clone();
        let stages = failing.into_iter().filter_map(|(stage, nodes)| {
            let narrows = !left.is_disjoint(&nodes);
            left.difference_with(&nodes);
            narrows.then(|| (stage, left.clone()))
        });
        Self { stages: stages.collect(), all, is_refused: diagnosis.pipeline.refusal.is_some() }
    }

    /// The stage that leaves no node, and the nodes that reached it.
    pub fn end(&self) -> Option<(&Stage, &NodeSet)> {
        let ((stage, _), earlier) = self.stages.split_last().filter(|((_, left), _)| left.is_clear())?;
        Some((stage, earlier.last().map_or(&self.all, |(_, left)| left)))
    }

    /// The nodes that have the GPUs or devices that the pod asks for; all, if it asks for none or none has them.
    pub fn relevant(&self) -> &NodeSet {
        let is_about_gpus = |stage: &Stage| matches!(stage, Stage::Offers(Scarce(0, _)) | Stage::HasDevices);
        self.stages
            .iter()
            .rfind(|(stage, left)| is_about_gpus(stage) && !left.is_clear())
            .map_or(&self.all, |(_, left)| left)
    }

    pub fn counts(&self) -> Vec<(String, usize)> {
        let stages = self.stages.iter().map(|(stage, left)| (stage.label(), left.count_ones(..)));
        let refusal = (self.is_refused && self.end().is_none()).then(|| ("can get what the pod claims".into(), 0));
        [("nodes".into(), self.all.count_ones(..))].into_iter().chain(stages).chain(refusal).collect()
    }
}
