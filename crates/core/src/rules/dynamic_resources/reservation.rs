//! What the scheduler writes into a pod's ResourceClaims once it has picked a node: their devices, and their consumer.

use super::allocator::Grant;
use super::claims::Claims;
use crate::model::{
    AllocatedDevice, AllocatedDevices, Allocation, Meta, Named, NodeSelector, NodeTerm, Object, Operator,
    OwnerReference, Requirement, ResourceClaim, Text, names,
};

/// The claims that the pod shares with others, and one in its own name that stands for all those made from templates.
pub fn claims(claims: &Claims<'_>, grants: &[Grant<'_>], pod: Meta, node: &Text) -> Vec<Object> {
    let grants_for = |shared| grants.iter().filter(|grant| grant.request.shared == shared).collect::<Vec<_>>();
    let mut reserved: Vec<ResourceClaim> = claims.allocated.iter().copied().cloned().collect();

    for &shared in &claims.unallocated {
        let mut claim = shared.clone();
        claim.status.allocation = Some(allocation(&grants_for(Some(shared)), node));
        reserved.push(claim);
    }

    let own_grants = grants_for(None);
    if !own_grants.is_empty() {
        let owner =
            OwnerReference { api_version: "v1".into(), kind: "Pod".into(), name: pod.name.clone(), controller: true };
        let metadata = Meta { owner_references: vec![owner], ..pod.clone() };
        let mut claim = ResourceClaim { metadata, ..ResourceClaim::default() };
        claim.status.allocation = Some(allocation(&own_grants, node));
        reserved.push(claim);
    }

    for claim in &mut reserved {
        claim.status.reserved_for.push(Named { name: pod.name.clone() });
    }
    reserved.into_iter().map(Object::from).collect()
}

fn allocation(grants: &[&Grant<'_>], node: &Text) -> Allocation {
    let results = grants.iter().map(|grant| AllocatedDevice {
        driver: grant.slice.driver.clone(),
        pool: grant.slice.pool.name.clone(),
        device: grant.device.name.clone(),
        ..AllocatedDevice::default()
    });
    Allocation {
        devices: AllocatedDevices { results: results.collect() },
        node_selector: nodes_reaching(grants, node),
        allocation_timestamp: None,
    }
}

/// Selects the nodes that can reach every one of the devices. `None` means all nodes.
fn nodes_reaching(grants: &[&Grant<'_>], node: &Text) -> Option<NodeSelector> {
    // The API server allows a slice's selector only one term, so the terms can be joined into one.
    let mut joined = NodeTerm::default();
    let selectors = grants.iter().flat_map(|grant| &grant.slice.node_selector);
    for term in selectors.flat_map(|selector| &selector.node_selector_terms) {
        joined.match_expressions.extend_from_slice(&term.match_expressions);
        joined.match_fields.extend_from_slice(&term.match_fields);
    }
    if grants.iter().any(|grant| !grant.slice.node_name.is_empty()) {
        joined.match_fields.push(Requirement::new(names::NAME_FIELD, Operator::In, [node.clone()]));
    }
    (!joined.is_empty()).then(|| NodeSelector { node_selector_terms: vec![joined] })
}
