//! Encodes what keeps a pod off one node.

use landfall_core::decide::Blocker;
use landfall_core::rules::{BindingFailure, Cause, Detail, DeviceProblem, KubeletRefusal};

use super::devices::device_shortfall;
use super::{Encoder, count};
use crate::engine::sentences;
use crate::proto::{self, BlockerCause, blocker};

impl From<&Cause> for BlockerCause {
    fn from(cause: &Cause) -> Self {
        match cause {
            Cause::Cordoned => Self::Cordoned,
            Cause::Taint | Cause::TemporaryTaint => Self::Taint,
            Cause::NotNamed | Cause::NodeAffinity => Self::NodeAffinity,
            Cause::EnforcedNodeAffinity => Self::SchedulerNodeAffinity,
            Cause::Ports => Self::HostPort,
            Cause::TooManyPods => Self::TooManyPods,
            Cause::Taken(_) => Self::ResourceTaken,
            Cause::TooSmall(_) => Self::NodeTooSmall,
            Cause::DiskInUse | Cause::ClaimInUse => Self::VolumeInUse,
            Cause::CsiDriverMissing(_) => Self::CsiDriverMissing,
            Cause::UndeclaredFeature => Self::UndeclaredFeature,
            Cause::KubeletRefuses { .. } => Self::KubeletRefuses,
            Cause::NoCard { .. } => Self::NoSharedCard,
            Cause::VolumeLimit => Self::VolumeLimit,
            Cause::VolumeAffinity | Cause::VolumeZone => Self::VolumeElsewhere,
            Cause::VolumeMissing => Self::VolumeMissing,
            Cause::NoVolumeToBind => Self::NoVolumeToBind,
            Cause::NoStorage => Self::NoStorageCapacity,
            Cause::NoTopologyKey => Self::NoTopologyKey,
            Cause::Skew => Self::Skew,
            Cause::PodAffinity => Self::PodAffinity,
            Cause::PodAntiAffinity | Cause::ExistingPodAntiAffinity => Self::PodAntiAffinity,
            Cause::Devices(cause) => match cause.problem {
                _ if cause.sees_invalid_pool => Self::InvalidDevicePool,
                DeviceProblem::Taken => Self::DevicesTaken,
                DeviceProblem::Tainted => Self::DevicesTainted,
                DeviceProblem::FaultyPool => Self::FaultyDevicePool,
                DeviceProblem::TooFew | DeviceProblem::Absent => Self::DevicesLacking,
            },
            Cause::DevicesUnsettled => Self::DevicesUnknown,
            Cause::ClaimElsewhere { .. } => Self::ClaimElsewhere,
        }
    }
}

impl Encoder<'_> {
    pub(super) fn blockers(self, blockers: Vec<Blocker>) -> Vec<proto::Blocker> {
        let encode = |Blocker { cause, detail }| proto::Blocker {
            plugin: cause.plugin().to_string(),
            reason: cause.to_string(),
            cause: BlockerCause::from(&cause).into(),
            message: sentences::detail(&detail, self.visibility),
            transient: cause.is_transient(),
            detail: Some(self.detail(detail)),
        };
        blockers.into_iter().map(encode).collect()
    }

    fn detail(self, detail: Detail) -> blocker::Detail {
        let visibility = self.visibility;
        match detail {
            Detail::Cordon => blocker::Detail::Cordon(proto::Cordon {}),
            Detail::Taint(taint) | Detail::TemporaryTaint(taint) => blocker::Detail::Taint(proto::Taint {
                key: taint.key.into(),
                value: taint.value.into(),
                effect: taint.effect.to_string(),
            }),
            Detail::Label { requirement, actual, .. } => blocker::Detail::Label(proto::LabelMismatch {
                key: requirement.key.into(),
                operator: requirement.operator.to_string(),
                values: requirement.values.into_iter().map(Into::into).collect(),
                actual: actual.map(Into::into),
            }),
            Detail::EmptyTerm => blocker::Detail::Label(proto::LabelMismatch::default()),
            Detail::Port { port, holder } => blocker::Detail::Port(proto::PortConflict {
                port: port.port,
                protocol: port.protocol.to_string(),
                host_ip: port.ip.into(),
                holder: visibility.name(&holder),
                holder_ref: Some(visibility.pod_ref(&holder)),
            }),
            Detail::Shortfall { resource, requested, used, allocatable, capacity } => {
                let resource = resource.into();
                blocker::Detail::Shortfall(proto::Shortfall { resource, requested, used, allocatable, capacity })
            }
            Detail::NoTopologyKey { key, .. } => {
                blocker::Detail::Spread(proto::SpreadViolation { topology_key: key.into(), ..Default::default() })
            }
            Detail::Skew { key, domain, count, minimum, max_skew, counts, .. } => {
                blocker::Detail::Spread(proto::SpreadViolation {
                    topology_key: key.into(),
                    domain: Some(domain.into()),
                    count,
                    minimum,
                    max_skew,
                    counts: counts.into_iter().map(|(domain, count)| (domain.into(), count)).collect(),
                })
            }
            Detail::UnmetPodAffinity { selector, key, domain, .. } => {
                blocker::Detail::PodAffinity(proto::MissingCompanion {
                    selector: selector.to_string(),
                    topology_key: key.into(),
                    domain: domain.map(Into::into),
                })
            }
            Detail::PodAntiAffinity { term, pod, key, domain } => blocker::Detail::PodAntiAffinity(proto::Repulsion {
                pod: visibility.name(&pod),
                pod_ref: Some(visibility.pod_ref(&pod)),
                topology_key: key.into(),
                domain: domain.into(),
                theirs: term.is_none(),
            }),
            Detail::VolumeInUse { volume, holder } => blocker::Detail::Volume(proto::VolumeProblem {
                claim: volume.into(),
                holder: visibility.name(&holder),
                holder_ref: Some(visibility.pod_ref(&holder)),
                ..Default::default()
            }),
            Detail::VolumeElsewhere { claim, volume, .. } | Detail::VolumeMissing { claim, volume } => {
                let problem = proto::VolumeProblem { claim: claim.into(), volume: volume.into(), ..Default::default() };
                blocker::Detail::Volume(problem)
            }
            Detail::NoVolume { claim, class, size } => blocker::Detail::Volume(proto::VolumeProblem {
                claim: claim.into(),
                storage_class: class.into(),
                size_bytes: size.units(),
                ..Default::default()
            }),
            Detail::CsiDriverMissing { driver } => {
                blocker::Detail::MissingDriver(proto::MissingDriver { driver: driver.into() })
            }
            Detail::UndeclaredFeature(feature) => {
                blocker::Detail::UndeclaredFeature(proto::UndeclaredFeature { feature: feature.to_string() })
            }
            Detail::KubeletRefuses(refusal) => blocker::Detail::KubeletRefusal(match refusal {
                KubeletRefusal::Pressure(condition) => {
                    proto::KubeletRefusal { condition: condition.into(), ..Default::default() }
                }
                KubeletRefusal::WrongOs { actual, .. } => {
                    proto::KubeletRefusal { os: actual.into(), ..Default::default() }
                }
            }),
            Detail::Cards(shortfall) => blocker::Detail::Cards(proto::CardShortfall {
                requested: count(shortfall.ask.cards),
                fitting: count(shortfall.fitting),
            }),
            Detail::VolumeLimit { driver, attached, new, limit } => blocker::Detail::VolumeLimit(proto::VolumeLimit {
                driver: driver.into(),
                attached: count(attached),
                requested: count(new),
                limit,
            }),
            Detail::Devices(shortfall) => blocker::Detail::Devices(device_shortfall(*shortfall)),
            Detail::DevicesUnsettled => blocker::Detail::Devices(proto::DeviceShortfall::default()),
            Detail::BindingFailed { claim, failure } => {
                let (BindingFailure::Reported(condition) | BindingFailure::TimedOut(condition)) = failure;
                blocker::Detail::Devices(proto::DeviceShortfall {
                    claim: claim.into(),
                    binding_condition: condition.into(),
                    ..Default::default()
                })
            }
            Detail::ClaimElsewhere { claim } => {
                blocker::Detail::Devices(proto::DeviceShortfall { claim: claim.into(), ..Default::default() })
            }
            Detail::Nominated { pods } => blocker::Detail::Nomination(proto::Nomination {
                pods: pods.iter().map(|pod| visibility.name(pod)).collect(),
                pod_refs: pods.iter().map(|pod| visibility.pod_ref(pod)).collect(),
            }),
        }
    }
}
