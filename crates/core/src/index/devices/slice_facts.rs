//! What is worked out once about a ResourceSlice, whatever becomes of its pool.

use std::sync::Arc;

use itertools::Itertools;

use super::{DeviceMask, fingerprint, mask_of};
use crate::model::{Device, Map, ResourceSlice};

/// A ResourceSlice, with fingerprints of its contents.
///
/// Most nodes' slices differ only in attributes such as serial numbers. With a fingerprint for each attribute, a
/// selector is evaluated once for all the slices that agree on the attributes that it reads.
pub struct SliceFacts {
    pub slice: Arc<ResourceSlice>,
    /// The fingerprint of the driver, the number of devices, which are shareable, and the names in `value_fingerprints`.
    pub layout_fingerprint: u128,
    /// For each attribute and capacity, the fingerprint of its values on all the devices. The key is its name without
    /// the domain.
    pub value_fingerprints: Map<u128>,
    /// The fingerprint of all the devices' capacities, with their request policies.
    pub capacity_fingerprint: u128,
    /// The devices that allow multiple allocations.
    pub shareable: DeviceMask,
    pub with_counters: DeviceMask,
    pub with_binding_conditions: DeviceMask,
    /// Whether any device has taints, counters, shared capacity or nodes of its own.
    pub has_gated_fields: bool,
}

impl SliceFacts {
    pub(super) fn new(slice: &Arc<ResourceSlice>) -> Self {
        let spec = &slice.spec;
        let mut value_fingerprints = Map::<u128>::new();
        for (index, device) in spec.devices.iter().enumerate() {
            let attributes = device.attributes.iter().map(|(name, value)| (name, Some(value), None));
            let capacities = device.capacity.iter().map(|(name, capacity)| (name, None, Some(capacity.value)));
            for (name, attribute, capacity) in attributes.chain(capacities) {
                let so_far = value_fingerprints.or_default(Device::short_name(name));
                *so_far = fingerprint((*so_far, index, name, attribute, capacity));
            }
        }

        let devices_that = |test: fn(&Device) -> bool| mask_of(spec.devices.iter().positions(test));
        let shareable = devices_that(|device| device.allow_multiple_allocations);
        let with_counters = devices_that(|device| !device.consumes_counters.is_empty());
        let tainted = devices_that(|device| !device.taints.is_empty());
        let names = value_fingerprints.keys().collect_vec();
        Self {
            slice: slice.clone(),
            layout_fingerprint: fingerprint((&spec.driver, spec.devices.len(), shareable, names)),
            capacity_fingerprint: fingerprint(spec.devices.iter().map(|device| &device.capacity).collect_vec()),
            value_fingerprints,
            shareable,
            with_counters,
            with_binding_conditions: devices_that(|device| !device.binding_conditions.is_empty()),
            has_gated_fields: spec.per_device_node_selection || shareable | with_counters | tainted != 0,
        }
    }

    pub fn devices(&self) -> &[Device] {
        &self.slice.spec.devices
    }
}
