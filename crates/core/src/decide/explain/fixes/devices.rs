//! Remedies for a request that a node's DRA devices cannot meet: tolerate a taint, have it removed, or free devices.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value, json};

use super::step::{CostedStep, FixStep, cost};
use super::workload::append;
use crate::decide::Fork;
use crate::index::Slot;
use crate::manifest::Workload;
use crate::model::{
    DeviceClaim, DeviceTaint, DeviceToleration, Key, Kind, Object, Plugin, ResourceClaim, ResourceClaimTemplate, Text,
};
use crate::rules::{self, Cycle, DeviceShortfall, RequestOwner};

/// A fix that needs more claims released than this is not looked for.
const MAX_RELEASED: usize = 64;

/// The kind and name of the object in which the request is written, unless that is the pod.
fn owner_of(shortfall: &DeviceShortfall) -> Option<(Kind, &Text)> {
    match &shortfall.owner {
        RequestOwner::Claim(name) => Some((Kind::ResourceClaim, name)),
        RequestOwner::Template(name) => Some((Kind::ResourceClaimTemplate, name)),
        RequestOwner::ExtendedResource => None,
    }
}

/// The position among the manifest's documents of the claim or template that has the request.
fn document_of(shortfall: &DeviceShortfall, workload: &Workload) -> Option<usize> {
    let (kind, name) = owner_of(shortfall)?;
    let is_owner =
        |document: &Value| document["kind"] == kind.info().name && document["metadata"]["name"] == name.as_str();
    workload.written.documents().iter().position(is_owner)
}

fn toleration_of(taint: &DeviceTaint) -> DeviceToleration {
    let DeviceTaint { key, value, effect } = taint.clone();
    DeviceToleration { key, value, effect, ..DeviceToleration::default() }
}

fn tolerating(shortfall: &DeviceShortfall, is_in_manifest: bool) -> Option<CostedStep> {
    let (kind, name) = owner_of(shortfall)?;
    let taint = shortfall.taint.as_ref()?.taint.clone();
    // A driver taints a device that is faulty, so this strays further than tolerating a node's taint.
    let cost = if is_in_manifest { cost::RELAX } else { cost::REMOVE_CONSTRAINT };
    let step = FixStep::TolerateDeviceTaint {
        taint,
        kind,
        name: name.clone(),
        request: shortfall.request.clone(),
        is_in_manifest,
    };
    Some(step.costing(cost))
}

/// Adds a toleration to a claim or template that comes in the manifest.
pub fn tolerate_in_manifest(workload: &mut Cow<'_, Workload>, shortfall: &DeviceShortfall) -> Option<CostedStep> {
    let step = tolerating(shortfall, true)?;
    let position = document_of(shortfall, workload)?;
    let mut documents = workload.written.documents().to_vec();

    let is_template = matches!(shortfall.owner, RequestOwner::Template(_));
    let pointer = if is_template { "/spec/spec/devices/requests" } else { "/spec/devices/requests" };
    let requests = documents[position].pointer_mut(pointer)?.as_array_mut()?;
    let request = requests.iter_mut().find(|request| request["name"] == shortfall.request.as_str())?;
    // In `v1beta1`, a request has the fields of its `exactly`.
    let places = ["/exactly".into(), format!("/firstAvailable/{}", shortfall.option), String::new()];
    let place = places.iter().find(|place| request.pointer(place).is_some_and(Value::is_object))?;
    append(&mut request.pointer_mut(place)?["tolerations"], json!(toleration_of(&shortfall.taint.as_ref()?.taint)));

    *workload = Cow::Owned(workload.with_documents(documents).ok()?);
    Some(step)
}

/// Adds a toleration to a claim or template that the cluster holds.
pub fn tolerate_in_cluster(fork: &mut Fork, shortfall: &DeviceShortfall, cycle: &Cycle<'_>) -> Option<CostedStep> {
    let step = tolerating(shortfall, false)?;
    let toleration = toleration_of(&shortfall.taint.as_ref()?.taint);
    let add_to = |claim: &mut DeviceClaim| {
        let request = claim.requests.iter_mut().find(|request| request.name == shortfall.request)?;
        let option = request.exactly.as_mut().or(request.first_available.get_mut(shortfall.option))?;
        option.tolerations.push(toleration);
        Some(())
    };

    let (kind, name) = owner_of(shortfall)?;
    let changed: Object = match fork.snapshot().catalog.object(kind, &Key::new(cycle.namespace(), name))? {
        Object::ResourceClaim(claim) => {
            let mut claim = ResourceClaim::clone(claim);
            add_to(&mut claim.spec.devices)?;
            claim.into()
        }
        Object::ResourceClaimTemplate(template) => {
            let mut template = ResourceClaimTemplate::clone(template);
            add_to(&mut template.spec.spec.devices)?;
            template.into()
        }
        _ => return None,
    };
    fork.recreate(changed);
    Some(step)
}

/// Deletes the rule that sets the taint, or has the driver clear it from the node's devices.
pub fn remove_taint(fork: &mut Fork, shortfall: &DeviceShortfall, node: Slot) -> Option<CostedStep> {
    let blocking = shortfall.taint.as_ref()?;
    let rule = blocking.source.rule();
    match rule {
        Some(rule) => fork.delete_device_taint_rule(rule),
        None => fork.clear_device_taint(&blocking.driver, &blocking.pool, &blocking.devices, &blocking.taint),
    }
    let step = FixStep::RemoveDeviceTaint {
        node: fork.snapshot().nodes.name(node).clone(),
        taint: blocking.taint.clone(),
        rule: rule.cloned(),
        devices: blocking.devices.clone(),
    };
    Some(step.costing(cost::REPAIR_DEVICES))
}

/// Deallocates enough of the claims that are in the way, and none that is not needed.
pub fn free_devices(fork: &mut Fork, shortfall: &DeviceShortfall, node: Slot, cycle: &Cycle<'_>) -> Option<CostedStep> {
    // The cycle's cluster has the manifest's own claims and classes, which the draft's fork lacks.
    let cluster = cycle.cluster;
    let mut trial = Fork::of(cluster);
    let is_pods_own = |claim: &ResourceClaim| {
        let mut named = cycle.pod.spec.resource_claims.iter().filter_map(|entry| entry.resource_claim_name.as_ref());
        claim.metadata.namespace == *cycle.namespace() && named.any(|name| *name == claim.metadata.name)
    };

    let mut released: Vec<&Arc<ResourceClaim>> = Vec::new();
    let mut holders = shortfall.holders.iter().filter_map(|key| cluster.catalog.get(&key.namespace, &key.name));
    while released.is_empty() || !has_devices_free(&trial, node, cycle) {
        let claim = holders.find(|claim| trial.can_release(claim) && !is_pods_own(claim))?;
        if released.len() == MAX_RELEASED {
            return None;
        }
        trial.deallocate(claim);
        released.push(claim);
    }

    // The last one was needed, but an earlier one may not have been.
    for index in (0..released.len() - 1).rev() {
        let spared = released.remove(index);
        let mut trial = Fork::of(cluster);
        released.iter().for_each(|claim| trial.deallocate(claim));
        if !has_devices_free(&trial, node, cycle) {
            released.insert(index, spared);
        }
    }

    released.iter().for_each(|claim| fork.deallocate(claim));
    let allocations = released.iter().flat_map(|claim| &claim.status.allocation);
    let step = FixStep::FreeDevices {
        node: cluster.nodes.name(node).clone(),
        count: allocations.map(|allocation| allocation.devices.results.len()).sum(),
        claims: released.iter().map(|claim| claim.metadata.key()).collect(),
    };
    Some(step.costing(cost::FREE_ROOM))
}

/// Whether DynamicResources passes the node in this fork. It says yes once the budget has run out, to end the search.
fn has_devices_free(fork: &Fork, node: Slot, cycle: &Cycle<'_>) -> bool {
    if cycle.budget.check().is_err() {
        return true;
    }
    let cycle = cycle.again(fork.snapshot(), cycle.pod);
    let mut nodes = cycle.nodes().set_of([node]);
    if let Ok(Some(filter)) = rules::prepare(Plugin::DynamicResources, &cycle) {
        filter.retain(&mut nodes);
    }
    nodes.contains(node)
}
