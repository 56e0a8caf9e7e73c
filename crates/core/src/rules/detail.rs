use std::fmt;

use crate::model::{HostPort, LabelSelector, Quantity, Requirement, Taint, Text, names};
use crate::visibility::RedactedName;
use crate::words::readable;

/// What exactly stands between a pod and one node, with its names and numbers.
#[derive(Clone, Debug, PartialEq)]
pub enum Detail {
    Cordon,
    Taint(Taint),
    Label {
        origin: Origin,
        requirement: Requirement,
        actual: Option<Text>,
    },
    /// Every term of a node affinity is empty, and an empty term matches nothing.
    EmptyTerm,
    Port {
        port: HostPort,
        holder: RedactedName,
    },
    Shortfall {
        resource: Text,
        requested: i64,
        used: i64,
        allocatable: i64,
        capacity: i64,
    },
    /// `constraint` and `term` are positions in the pod's lists.
    NoTopologyKey {
        constraint: usize,
        key: Text,
    },
    Skew {
        constraint: usize,
        key: Text,
        domain: Text,
        count: i64,
        minimum: i64,
        max_skew: i32,
        counts: Vec<(Text, i64)>,
    },
    NoCompanion {
        term: usize,
        selector: LabelSelector,
        key: Text,
        domain: Option<Text>,
    },
    /// Without a `term`, the rule is the other pod's.
    Repelled {
        term: Option<usize>,
        pod: RedactedName,
        key: Text,
        domain: Text,
    },
    VolumeInUse {
        volume: Text,
        holder: RedactedName,
    },
    VolumeLimit {
        driver: Text,
        attached: usize,
        new: usize,
        limit: i64,
    },
    VolumeElsewhere {
        claim: Text,
        volume: Text,
    },
    VolumeMissing {
        claim: Text,
        volume: Text,
    },
    NoVolume {
        claim: Text,
        class: Text,
        size: Quantity,
    },
    Devices {
        claim: Text,
        request: Text,
        wanted: usize,
        matching: usize,
        free: usize,
    },
    ClaimElsewhere {
        claim: Text,
    },
    Nominated {
        pods: Vec<RedactedName>,
    },
}

/// Where a requirement on a node's labels is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    NodeSelector,
    Expression { term: usize, index: usize },
    Field { term: usize, index: usize },
    SchedulerProfile,
}

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cordon => f.write_str("cordoned"),
            Self::Taint(taint) => write!(f, "taint {taint} is not tolerated"),
            Self::Label { origin, requirement, actual } => {
                let who = if *origin == Origin::SchedulerProfile { "the scheduler's profile needs" } else { "needs" };
                write!(f, "{who} {}", requirement.to_ref())?;
                match actual {
                    _ if !requirement.to_ref().is_parsable() => {
                        f.write_str(", which is not a number and so matches nothing")
                    }
                    _ if matches!(origin, Origin::Field { .. }) => Ok(()),
                    Some(value) => write!(f, ", but the label is {value:?}"),
                    None => f.write_str(", but the label is missing"),
                }
            }
            Self::EmptyTerm => f.write_str("the required node affinity has only empty terms, which match nothing"),
            Self::Port { port, holder } => write!(f, "host port {port} is held by {holder}"),
            Self::Shortfall { resource, used, allocatable, .. } if resource == names::PODS => {
                write!(f, "runs {used} pods of {allocatable} allowed")
            }
            Self::Shortfall { resource, requested, used, allocatable, capacity } => {
                let show = |amount: i64| readable(resource, amount);
                write!(f, "needs {} {resource}, ", show(*requested))?;
                match *allocatable {
                    0 => f.write_str("has none")?,
                    _ if requested > allocatable => write!(f, "has only {}", show(*allocatable))?,
                    _ => {
                        write!(f, "{} of {} free", show(allocatable.saturating_sub(*used).max(0)), show(*allocatable))?
                    }
                }
                let unhealthy = capacity.saturating_sub(*allocatable);
                if names::is_extended(resource) && unhealthy > 0 {
                    write!(f, " ({unhealthy} more unhealthy)")
                } else {
                    Ok(())
                }
            }
            Self::NoTopologyKey { key, .. } => write!(f, "lacks the label {key}, over which the pod must spread"),
            Self::Skew { key, domain, count, minimum, max_skew, .. } => {
                write!(
                    f,
                    "{key}={domain} has {count} matching pods and the emptiest has {minimum}; maxSkew is {max_skew}"
                )
            }
            Self::NoCompanion { key, domain: None, .. } => write!(f, "lacks the label {key}, which pod affinity needs"),
            Self::NoCompanion { selector, key, domain: Some(domain), .. } => {
                write!(f, "no pod matching {selector} runs in {key}={domain}")
            }
            Self::Repelled { term: Some(_), pod, key, domain } => {
                write!(f, "must avoid {pod}, which runs in {key}={domain}")
            }
            Self::Repelled { term: None, pod, key, domain } => write!(f, "{pod} keeps such pods out of {key}={domain}"),
            Self::VolumeInUse { volume, holder } => write!(f, "volume {volume} is held exclusively by {holder}"),
            Self::VolumeLimit { driver, attached, new, limit } => {
                write!(f, "has {attached} of {limit} volumes of {driver} attached, and the pod adds {new}")
            }
            Self::VolumeElsewhere { claim, volume } => write!(f, "cannot reach volume {volume} of claim {claim}"),
            Self::VolumeMissing { claim, volume } => {
                write!(f, "claim {claim} is bound to volume {volume}, which does not exist")
            }
            Self::NoVolume { claim, class, size } => {
                write!(f, "cannot get a {size} volume of class {class} for claim {claim}")
            }
            Self::Devices { claim, request, wanted, matching, free } => {
                write!(
                    f,
                    "claim {claim} needs {wanted} devices for {request}, {free} of {matching} matching are free"
                )?;
                if free >= wanted {
                    f.write_str(", but not together with its constraints and other requests")
                } else {
                    Ok(())
                }
            }
            Self::ClaimElsewhere { claim } => write!(f, "claim {claim} is already allocated on other nodes"),
            Self::Nominated { pods } => {
                write!(f, "the room is promised to {}", itertools::Itertools::format(pods.iter(), ", "))
            }
        }
    }
}
