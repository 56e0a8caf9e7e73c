//! The gates that a stored object shows to be on.
//!
//! The API server drops or refuses most fields whose gate is off. So an object that it has stored with such a field
//! is good evidence that the gate is on, whatever the release's default. A manifest that has one is no evidence.

use super::{Gate, GateSet};
use crate::model::{DeviceClaim, Kind, KindState, Object, PodSpec, PodStatus, SliceSpec, Toleration};

/// The gates without which the API server would not have stored the object as it is.
pub fn gates_shown_by(object: &Object) -> GateSet {
    let mut gates = GateSet::default();
    match object {
        Object::Pod(pod) => return pod.shared.gates_shown,
        Object::Node(node) => gates.insert_if(Gate::NodeDeclaredFeatures, !node.status.declared_features.is_empty()),
        Object::CsiDriver(driver) => {
            gates.insert_if(Gate::VolumeLimitScaling, driver.spec.prevent_pod_scheduling_if_missing);
        }
        Object::DeviceClass(class) => {
            gates.set(Gate::DynamicResourceAllocation, true);
            gates.insert_if(Gate::DRAExtendedResource, !class.spec.extended_resource_name.is_empty());
        }
        Object::DeviceTaintRule(_) => {
            gates.set(Gate::DRADeviceTaints, true);
            gates.set(Gate::DRADeviceTaintRules, true);
        }
        Object::ResourceSlice(slice) => add_gates_of_slice(&slice.spec, &mut gates),
        Object::ResourceClaim(claim) => add_gates_of_claim(&claim.spec.devices, &mut gates),
        Object::ResourceClaimTemplate(template) => add_gates_of_claim(&template.spec.spec.devices, &mut gates),
        Object::ClusterInfo(info) => {
            let is_served = |kind| info.status(kind).is_some_and(|status| status.state == KindState::Supplied);
            gates.insert_if(Gate::GenericWorkload, is_served(Kind::SchedulingWorkload));
        }
        Object::SchedulingWorkload(workload) => {
            gates.set(Gate::GenericWorkload, true);
            let mut groups = workload.spec.pod_groups.iter();
            gates.insert_if(Gate::GangScheduling, groups.any(|group| group.policy.gang.is_some()));
        }
        Object::PodGroup(group) => {
            gates.set(Gate::GenericWorkload, true);
            // Only the scheduler reads this gate, so a gang is a sign of it and no proof.
            gates.insert_if(Gate::GangScheduling, group.spec.scheduling_policy.gang.is_some());
            let has_topology = !group.spec.scheduling_constraints.topology.is_empty();
            gates.insert_if(Gate::TopologyAwareWorkloadScheduling, has_topology);
        }
        _ => {}
    }
    gates
}

/// As [`gates_shown_by`] does for a pod. It is worked out once for all the pods that share their spec and status.
pub fn gates_shown_by_pod(spec: &PodSpec, status: &PodStatus) -> GateSet {
    let mut gates = GateSet::default();
    gates.insert_if(Gate::DynamicResourceAllocation, !spec.resource_claims.is_empty());
    gates.insert_if(Gate::GenericWorkload, spec.group_ref().is_some());
    gates.insert_if(Gate::PodLevelResources, spec.has_pod_level_resources());
    gates.insert_if(Gate::UserNamespacesSupport, spec.host_users.is_some());
    gates.insert_if(Gate::ImageVolume, spec.volumes.iter().any(|volume| volume.image.is_some()));
    gates.insert_if(Gate::TaintTolerationComparisonOperators, spec.tolerations.iter().any(Toleration::compares));
    gates.insert_if(
        Gate::ContainerRestartRules,
        spec.all_containers().any(|container| !container.restart_policy_rules.is_empty()),
    );
    for gate in spec.needed_node_features() {
        gates.set(gate, true);
    }

    // A container's size is no evidence: up to 1.32 the API server stores it even with InPlacePodVerticalScaling off.
    gates.insert_if(Gate::InPlacePodLevelResourcesVerticalScaling, status.resources.is_some());
    gates
}

fn add_gates_of_slice(slice: &SliceSpec, gates: &mut GateSet) {
    gates.set(Gate::DynamicResourceAllocation, true);
    gates
        .insert_if(Gate::DRAPartitionableDevices, slice.per_device_node_selection || !slice.shared_counters.is_empty());
    for device in &slice.devices {
        gates.insert_if(Gate::DRAPartitionableDevices, !device.consumes_counters.is_empty());
        gates.insert_if(Gate::DRADeviceTaints, !device.taints.is_empty());
        gates.insert_if(Gate::DRAConsumableCapacity, device.allow_multiple_allocations);
        gates
            .insert_if(Gate::DRADeviceBindingConditions, device.binds_to_node || !device.binding_conditions.is_empty());
    }
}

fn add_gates_of_claim(claim: &DeviceClaim, gates: &mut GateSet) {
    gates.set(Gate::DynamicResourceAllocation, true);
    for request in &claim.requests {
        gates.insert_if(Gate::DRAPrioritizedList, !request.first_available.is_empty());
        gates.insert_if(Gate::DRAAdminAccess, request.exactly.as_ref().is_some_and(|exactly| exactly.admin_access));
        for option in request.exactly.iter().chain(&request.first_available) {
            gates.insert_if(Gate::DRADeviceTaints, !option.tolerations.is_empty());
            gates.insert_if(Gate::DRAConsumableCapacity, !option.capacity.requests.is_empty());
        }
    }
    for constraint in &claim.constraints {
        gates.insert_if(Gate::DRAConsumableCapacity, constraint.distinct_attribute.is_some());
    }
}
