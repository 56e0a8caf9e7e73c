//! Phrases for why a node cannot give a pod its DRA devices.

use landfall_core::index::PoolFault;
use landfall_core::model::Text;
use landfall_core::rules::{
    BindingFailure, BlockingTaint, DeviceShortfall, FaultyPool, LackingCapacity, LackingCounter, RequestOwner,
};

/// The numbers, and then each thing that is in the way.
pub fn shortfall(shortfall: &DeviceShortfall) -> String {
    let DeviceShortfall { claim, request, wanted, matching, free, .. } = shortfall;
    let mut text = if shortfall.owner == RequestOwner::ExtendedResource {
        format!("needs {wanted} {claim}, {free} of {matching} devices of class {request} are free")
    } else {
        format!("claim {claim} needs {} for {request}, {free} of {matching} matching are free", device_count(*wanted))
    };
    if free >= wanted {
        text += ", but not together with its constraints and other requests";
    }

    let obstacles = [
        shortfall.taint.as_ref().map(taint),
        shortfall.counter.as_ref().map(counter),
        shortfall.capacity.as_ref().map(capacity),
        shortfall.pool.as_ref().map(pool),
    ];
    for obstacle in obstacles.into_iter().flatten() {
        text += &format!("; {obstacle}");
    }
    text
}

pub fn binding_failure(claim: &str, failure: &BindingFailure) -> String {
    match failure {
        BindingFailure::Reported(condition) => format!("claim {claim} has a device that reports {condition}"),
        BindingFailure::TimedOut(condition) => format!("claim {claim} has waited too long for {condition}"),
    }
}

pub fn device_count(count: usize) -> String {
    if count == 1 { "1 device".into() } else { format!("{count} devices") }
}

/// "gpu-0", or "gpu-0 and 3 more".
pub fn device_names(devices: &[Text]) -> String {
    match devices {
        [] => "no device".into(),
        [only] => only.to_string(),
        [first, second] => format!("{first} and {second}"),
        [first, others @ ..] => format!("{first} and {} more", others.len()),
    }
}

fn taint(BlockingTaint { taint, source, devices, .. }: &BlockingTaint) -> String {
    let origin = source.rule().map(|rule| format!(", from the DeviceTaintRule {rule},")).unwrap_or_default();
    format!("the taint {taint} on {}{origin} is not tolerated", device_names(devices))
}

fn counter(LackingCounter { device, set, counter, needed, left }: &LackingCounter) -> String {
    format!("{device} draws {needed} of the counter {counter} in set {set}, which has {left} left")
}

fn capacity(LackingCapacity { device, capacity, needed, left }: &LackingCapacity) -> String {
    if needed > left {
        format!("it takes {needed} of the {capacity} of {device}, which has {left} left")
    } else {
        format!("{device} does not hand out {needed} of its {capacity} at once")
    }
}

fn pool(FaultyPool { driver, name, fault }: &FaultyPool) -> String {
    let what = match fault {
        PoolFault::Incomplete { slices, expected } => format!("is incomplete, with {slices} of {expected} slices"),
        PoolFault::DuplicateDevice(device) => format!("is invalid: it has two devices named {device}"),
        PoolFault::DuplicateCounterSet(set) => format!("is invalid: it has two counter sets named {set}"),
        PoolFault::MissingCounterSet(set) => format!("is invalid: a device draws on the missing counter set {set}"),
        PoolFault::MissingCounter { set, counter } => {
            format!("is invalid: a device draws on the counter {counter}, which set {set} lacks")
        }
    };
    format!("the pool {name} of {driver} {what}")
}
