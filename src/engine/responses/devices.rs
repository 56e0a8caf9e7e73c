//! Encodes why a node cannot meet a request for DRA devices.

use landfall_core::index::PoolFault;
use landfall_core::model::Text;
use landfall_core::rules::{BlockingTaint, DeviceShortfall, FaultyPool, LackingCapacity, LackingCounter, RequestOwner};

use super::count;
use crate::proto::{self, faulty_pool::Fault};

pub(super) fn device_shortfall(shortfall: DeviceShortfall) -> proto::DeviceShortfall {
    proto::DeviceShortfall {
        claim: shortfall.claim.into(),
        request: shortfall.request.into(),
        requested: count(shortfall.wanted),
        matching: count(shortfall.matching),
        free: count(shortfall.free),
        extended_resource: shortfall.owner == RequestOwner::ExtendedResource,
        taint: shortfall.taint.map(taint),
        counter: shortfall.counter.map(counter),
        capacity: shortfall.capacity.map(capacity),
        pool: shortfall.pool.map(pool),
        binding_condition: String::new(),
    }
}

fn taint(BlockingTaint { taint, source, devices, .. }: BlockingTaint) -> proto::DeviceTaint {
    proto::DeviceTaint {
        taint: Some(proto::Taint { key: taint.key.into(), value: taint.value.into(), effect: taint.effect.into() }),
        rule: source.rule().map(Text::to_string).unwrap_or_default(),
        devices: devices.into_iter().map(Into::into).collect(),
    }
}

fn counter(LackingCounter { device, set, counter, needed, left }: LackingCounter) -> proto::DeviceAmount {
    proto::DeviceAmount {
        device: device.into(),
        name: counter.into(),
        counter_set: set.into(),
        needed: needed.to_string(),
        left: left.to_string(),
    }
}

fn capacity(LackingCapacity { device, capacity, needed, left }: LackingCapacity) -> proto::DeviceAmount {
    proto::DeviceAmount {
        device: device.into(),
        name: capacity.into(),
        counter_set: String::new(),
        needed: needed.to_string(),
        left: left.to_string(),
    }
}

fn pool(FaultyPool { driver, name, fault }: FaultyPool) -> proto::FaultyPool {
    let fault = match fault {
        PoolFault::Incomplete { .. } => Fault::Incomplete,
        PoolFault::DuplicateDevice(_) => Fault::DuplicateDevice,
        PoolFault::DuplicateCounterSet(_) => Fault::DuplicateCounterSet,
        PoolFault::MissingCounterSet(_) | PoolFault::MissingCounter { .. } => Fault::MissingCounter,
    };
    proto::FaultyPool { driver: driver.into(), name: name.into(), fault: fault.into() }
}
