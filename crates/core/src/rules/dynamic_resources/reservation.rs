//! What the scheduler writes into a pod's ResourceClaims once it has picked a node: their devices, and their consumer.

use super::allocator::Grant;
use super::candidates::shareable_devices;
use super::claims::Claims;
use crate::index::Slot;
use crate::model::{
    AllocatedDevice, AllocatedDevices, Allocation, Meta, Named, NodeSelector, NodeTerm, Object, Operator,
    OwnerReference, Requirement, ResourceClaim, Text, names,
};
use crate::rules::Cycle;

/// The claims that the pod shares with others, and one in its own name that stands for all those made from templates
/// and for extended resources.
pub fn claims(claims: &Claims<'_>, grants: &[Grant<'_>], pod: Meta, node: Slot, cycle: &Cycle<'_>) -> Vec<Object> {
    let allocation_for = |shared: Option<&ResourceClaim>| {
        let granted: Vec<_> = grants.iter().filter(|grant| claims.requests[grant.request].shared == shared).collect();
        let results = granted.iter().map(|grant| result(grant, claims, &pod.name, cycle)).collect();
        let node_selector = nodes_reaching(&granted, cycle.nodes().name(node));
        Allocation { devices: AllocatedDevices { results }, node_selector, allocation_timestamp: None }
    };
    let mut reserved: Vec<ResourceClaim> = claims.allocated.iter().copied().cloned().collect();

    for &shared in &claims.unallocated {
        let mut claim = shared.clone();
        claim.status.allocation = Some(allocation_for(Some(shared)));
        reserved.push(claim);
    }

    let own = allocation_for(None);
    if !own.devices.results.is_empty() {
        let owner =
            OwnerReference { api_version: "v1".into(), kind: "Pod".into(), name: pod.name.clone(), controller: true };
        let metadata = Meta { owner_references: vec![owner], ..pod.clone() };
        let mut claim = ResourceClaim { metadata, ..ResourceClaim::default() };
        claim.status.allocation = Some(own);
        reserved.push(claim);
    }

    for claim in &mut reserved {
        claim.status.reserved_for.push(Named { name: pod.name.clone() });
    }
    reserved.into_iter().map(Object::from).collect()
}

/// The device's binding conditions are left out, since a placement takes them to come true.
fn result(grant: &Grant<'_>, claims: &Claims<'_>, pod: &Text, cycle: &Cycle<'_>) -> AllocatedDevice {
    let option = &claims.options[grant.option];
    let device = &grant.offer.facts.devices()[grant.position];
    let mut result = AllocatedDevice {
        request: option.full_name.clone(),
        driver: grant.offer.spec().driver.clone(),
        pool: grant.offer.spec().pool.name.clone(),
        device: device.name.clone(),
        ..AllocatedDevice::default()
    };
    if (shareable_devices(grant.offer, cycle.features) >> grant.position) & 1 == 1 {
        // Only the ID's presence is read.
        result.share_id = Some(pod.clone());
        result.consumed_capacity = option.capacity.share_of(device);
    }
    result
}

/// Selects the nodes that can reach every one of the devices. `None` means all nodes.
fn nodes_reaching(grants: &[&Grant<'_>], node: &Text) -> Option<NodeSelector> {
    // The API server allows a slice's or a device's selector only one term, so the terms can be joined into one.
    let mut joined = NodeTerm::default();
    let selectors = grants.iter().flat_map(|grant| &grant.offer.node_selector);
    for term in selectors.flat_map(|selector| &selector.node_selector_terms) {
        joined.match_expressions.extend_from_slice(&term.match_expressions);
        joined.match_fields.extend_from_slice(&term.match_fields);
    }

    let is_tied_to_node = |grant: &&Grant<'_>| {
        let device = &grant.offer.facts.devices()[grant.position];
        !grant.offer.spec().node_name.is_empty() || !device.node_name.is_empty() || device.binds_to_node
    };
    if grants.iter().any(is_tied_to_node) {
        joined.match_fields.push(Requirement::new(names::NAME_FIELD, Operator::In, [node.clone()]));
    }
    (!joined.is_empty()).then(|| NodeSelector { node_selector_terms: vec![joined] })
}
