//! What the scheduler writes into a pod's claims once it has picked a node.

use super::allocator::Grant;
use super::claims::Claims;
use crate::model::{
    AllocatedDevice, AllocatedDevices, Allocation, Meta, Named, NodeSelector, NodeTerm, Object, Operator, Requirement,
    ResourceClaim, Text, names,
};

/// The claims that the pod shares with others, and one in its own name for all those that are its alone.
pub fn claims(claims: &Claims<'_>, grants: &[Grant<'_>], pod: Meta, node: &Text) -> Vec<Object> {
    let allocated = |mut claim: ResourceClaim, shared: Option<&ResourceClaim>| {
        let grants: Vec<_> = grants.iter().filter(|grant| grant.request.shared == shared).collect();
        claim.status.allocation = Some(allocation(&grants, node));
        claim
    };
    let has_own = grants.iter().any(|grant| grant.request.shared.is_none());
    let own = has_own.then(|| allocated(ResourceClaim { metadata: pod.clone(), ..ResourceClaim::default() }, None));
    let first_used = claims.unallocated.iter().map(|&claim| allocated(claim.clone(), Some(claim)));
    let reserved = claims.allocated.iter().copied().cloned().chain(first_used).chain(own).map(|mut claim| {
        claim.status.reserved_for.push(Named { name: pod.name.clone() });
        claim.into()
    });
    reserved.collect()
}

fn allocation(grants: &[&Grant<'_>], node: &Text) -> Allocation {
    let result = |Grant { slice, device, .. }: &&Grant<'_>| AllocatedDevice {
        driver: slice.driver.clone(),
        pool: slice.pool.name.clone(),
        device: device.name.clone(),
        admin_access: false,
    };
    // The API server allows a slice's selector only one term, so the nodes that reach every device are one term too.
    let mut reach = NodeTerm::default();
    for term in grants.iter().flat_map(|it| &it.slice.node_selector).flat_map(|it| &it.node_selector_terms) {
        reach.match_expressions.extend_from_slice(&term.match_expressions);
        reach.match_fields.extend_from_slice(&term.match_fields);
    }
    if grants.iter().any(|grant| !grant.slice.node_name.is_empty()) {
        let key = names::NAME_FIELD.into();
        reach.match_fields.push(Requirement { key, operator: Operator::In, values: vec![node.clone()] });
    }
    Allocation {
        devices: AllocatedDevices { results: grants.iter().map(result).collect() },
        node_selector: (!reach.is_empty()).then(|| NodeSelector { node_selector_terms: vec![reach] }),
    }
}
