use landfall_core::decide::Blocker;
use landfall_core::rules::Detail;

use super::count;
use crate::proto::{self, blocker::Detail as Wire};

impl From<Blocker> for proto::Blocker {
    fn from(Blocker { cause, detail }: Blocker) -> Self {
        Self {
            plugin: cause.plugin().to_string(),
            reason: cause.to_string(),
            message: detail.to_string(),
            transient: cause.is_transient(),
            detail: Some(detail.into()),
        }
    }
}

impl From<Detail> for Wire {
    fn from(detail: Detail) -> Self {
        use proto::*;
        match detail {
            Detail::Cordon => Self::Cordon(Cordon {}),
            Detail::Taint(it) => {
                Self::Taint(Taint { key: it.key.into(), value: it.value.into(), effect: it.effect.to_string() })
            }
            Detail::Label { requirement, actual, .. } => Self::Label(LabelMismatch {
                key: requirement.key.into(),
                operator: requirement.operator.to_string(),
                values: requirement.values.into_iter().map(Into::into).collect(),
                actual: actual.map(Into::into),
            }),
            Detail::EmptyTerm => Self::Label(LabelMismatch::default()),
            Detail::Port { port, holder } => Self::Port(PortConflict {
                port: port.port,
                protocol: port.protocol.to_string(),
                host_ip: port.ip.into(),
                holder: holder.to_string(),
            }),
            Detail::Shortfall { resource, requested, used, allocatable, capacity } => {
                Self::Shortfall(Shortfall { resource: resource.into(), requested, used, allocatable, capacity })
            }
            Detail::NoTopologyKey { key, .. } => {
                Self::Spread(SpreadViolation { topology_key: key.into(), ..Default::default() })
            }
            Detail::Skew { key, domain, count, minimum, max_skew, counts, .. } => Self::Spread(SpreadViolation {
                topology_key: key.into(),
                domain: Some(domain.into()),
                count,
                minimum,
                max_skew,
                counts: counts.into_iter().map(|(domain, count)| (domain.into(), count)).collect(),
            }),
            Detail::NoCompanion { selector, key, domain, .. } => {
                let (selector, topology_key) = (selector.to_string(), key.into());
                Self::PodAffinity(MissingCompanion { selector, topology_key, domain: domain.map(Into::into) })
            }
            Detail::Repelled { term, pod, key, domain } => Self::PodAntiAffinity(Repulsion {
                pod: pod.to_string(),
                topology_key: key.into(),
                domain: domain.into(),
                theirs: term.is_none(),
            }),
            Detail::VolumeInUse { volume, holder } => {
                Self::Volume(VolumeProblem { claim: volume.into(), holder: holder.to_string(), ..Default::default() })
            }
            Detail::VolumeElsewhere { claim, volume } | Detail::VolumeMissing { claim, volume } => {
                Self::Volume(VolumeProblem { claim: claim.into(), volume: volume.into(), ..Default::default() })
            }
            Detail::NoVolume { claim, class, size } => {
                let (claim, storage_class) = (claim.into(), class.into());
                Self::Volume(VolumeProblem { claim, storage_class, size_bytes: size.units(), ..Default::default() })
            }
            Detail::VolumeLimit { driver, attached, new, limit } => Self::VolumeLimit(VolumeLimit {
                driver: driver.into(),
                attached: count(attached),
                requested: count(new),
                limit,
            }),
            Detail::Devices { claim, request, wanted, matching, free } => Self::Devices(DeviceShortfall {
                claim: claim.into(),
                request: request.into(),
                requested: count(wanted),
                matching: count(matching),
                free: count(free),
            }),
            Detail::ClaimElsewhere { claim } => {
                Self::Devices(DeviceShortfall { claim: claim.into(), ..Default::default() })
            }
            Detail::Nominated { pods } => {
                Self::Nomination(Nomination { pods: pods.iter().map(ToString::to_string).collect() })
            }
        }
    }
}
