//! A phrase for what keeps a pod off one node. The node or the pod is its unspoken subject.

use itertools::Itertools;
use landfall_core::model::shared_gpus::MemoryAsk;
use landfall_core::model::{Requirement, Text, names};
use landfall_core::rules::shared_gpus::CardShortfall;
use landfall_core::rules::{Detail, KubeletRefusal, Origin};
use landfall_core::words::readable;

use super::devices;
use crate::engine::PodVisibility;

pub fn detail(detail: &Detail, visibility: &PodVisibility) -> String {
    match detail {
        Detail::Cordon => "cordoned".into(),
        Detail::Taint(taint) => format!("taint {taint} is not tolerated"),
        Detail::TemporaryTaint(taint) => format!("the temporary taint {taint} has yet to pass"),
        Detail::Label { origin, requirement, actual } => label(*origin, requirement, actual.as_ref()),
        Detail::EmptyTerm => "the required node affinity has only empty terms, which match nothing".into(),
        Detail::Port { port, holder } => format!("host port {port} is held by {}", visibility.name(holder)),
        Detail::Shortfall { resource, used, allocatable, .. } if resource == names::PODS => {
            format!("runs {used} pods of {allocatable} allowed")
        }
        Detail::Shortfall { resource, requested, used, allocatable, capacity } => {
            let show = |amount: i64| readable(resource, amount);
            let supply = if *allocatable == 0 {
                "has none".into()
            } else if requested > allocatable {
                format!("has only {}", show(*allocatable))
            } else {
                format!("{} of {} free", show(allocatable.saturating_sub(*used).max(0)), show(*allocatable))
            };
            let unhealthy = if names::is_extended(resource) { capacity.saturating_sub(*allocatable) } else { 0 };
            let remark = if unhealthy > 0 { format!(" ({unhealthy} more unhealthy)") } else { String::new() };
            format!("needs {} {resource}, {supply}{remark}", show(*requested))
        }
        Detail::NoTopologyKey { key, .. } => format!("lacks the label {key}, over which the pod must spread"),
        Detail::Skew { key, domain, count, minimum, max_skew, .. } => {
            format!("{key}={domain} has {count} matching pods and the emptiest has {minimum}; maxSkew is {max_skew}")
        }
        Detail::UnmetPodAffinity { key, domain: None, .. } => {
            format!("lacks the label {key}, which pod affinity needs")
        }
        Detail::UnmetPodAffinity { selector, key, domain: Some(domain), .. } => {
            format!("no pod matching {selector} runs in {key}={domain}")
        }
        Detail::PodAntiAffinity { term: Some(_), pod, key, domain } => {
            format!("must avoid {}, which runs in {key}={domain}", visibility.name(pod))
        }
        Detail::PodAntiAffinity { term: None, pod, key, domain } => {
            format!("{} keeps such pods out of {key}={domain}", visibility.name(pod))
        }
        Detail::VolumeInUse { volume, holder } => {
            format!("volume {volume} is held exclusively by {}", visibility.name(holder))
        }
        Detail::CsiDriverMissing { driver } => format!("the CSI driver {driver} is not installed"),
        Detail::Cards(shortfall) => cards(shortfall),
        Detail::KubeletRefuses(refusal) => kubelet_refusal(refusal),
        Detail::UndeclaredFeature(feature) => format!("the kubelet does not declare {feature}"),
        Detail::VolumeLimit { driver, attached, new, limit } => {
            format!("has {attached} of {limit} volumes of {driver} attached, and the pod adds {new}")
        }
        Detail::VolumeElsewhere { claim, volume, location } => {
            format!("cannot reach volume {volume} of claim {claim}, which is at {location}")
        }
        Detail::VolumeMissing { claim, volume } => {
            format!("claim {claim} is bound to volume {volume}, which does not exist")
        }
        Detail::NoVolume { claim, class, size } => {
            format!("cannot get a {size} volume of class {class} for claim {claim}")
        }
        Detail::Devices(shortfall) => devices::shortfall(shortfall),
        Detail::DevicesUnsettled => "it is not known whether the claims can be allocated; a warning says why".into(),
        Detail::BindingFailed { claim, failure } => devices::binding_failure(claim, failure),
        Detail::ClaimElsewhere { claim } => format!("claim {claim} is already allocated on other nodes"),
        Detail::Nominated { pods } => {
            format!("the room is promised to {}", pods.iter().map(|pod| visibility.name(pod)).format(", "))
        }
    }
}

/// Several details, as one phrase.
pub fn details<'a>(details: impl IntoIterator<Item = &'a Detail>, visibility: &PodVisibility) -> String {
    details.into_iter().map(|one| detail(one, visibility)).join("; ")
}

fn label(origin: Origin, requirement: &Requirement, actual: Option<&Text>) -> String {
    let requirement = requirement.to_ref();
    let needs = if origin == Origin::SchedulerProfile { "the scheduler's profile needs" } else { "needs" };
    match actual {
        _ if !requirement.is_parsable() => {
            format!("{needs} {requirement}, which is not a number and so matches nothing")
        }
        _ if matches!(origin, Origin::Field { .. }) => format!("{needs} {requirement}"),
        Some(value) => format!("{needs} {requirement}, but the label is {value:?}"),
        None => format!("{needs} {requirement}, but the label is missing"),
    }
}

pub fn kubelet_refusal(refusal: &KubeletRefusal) -> String {
    match refusal {
        KubeletRefusal::Pressure(condition) => {
            format!("the node has {condition}, under which its kubelet refuses the pod")
        }
        KubeletRefusal::WrongOs { wanted, actual } => format!("the pod is for {wanted}, and the node runs {actual}"),
    }
}

fn cards(CardShortfall { ask, fitting, scheduler }: &CardShortfall) -> String {
    let memory = match ask.memory {
        MemoryAsk::Mebibytes(amount) => format!("{amount} MiB"),
        MemoryAsk::Millionths(part) => format!("{}% of its memory", part as f64 / 1e4),
    };
    let cores = if ask.cores > 0 { format!(" and {}% of its cores", ask.cores) } else { String::new() };
    format!(
        "needs {}, each with {memory}{cores} free, and {scheduler} has {fitting}",
        super::plural(ask.cards.unsigned_abs(), "card")
    )
}
