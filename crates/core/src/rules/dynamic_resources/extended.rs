//! Extended resources that a DeviceClass serves, such as `nvidia.com/gpu` on a node with no device plugin.
//!
//! The choice is made node by node. Where the node has some of the resource allocatable, NodeResourcesFit counts it as
//! usual. Elsewhere the pod's request becomes a claim for devices of the class.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use super::allocator::Allocator;
use super::candidates::{SharedOffers, Usable};
use super::claims::{Claims, RequestOption};
use super::selector::Selectors;
use crate::index::{NodeSet, Resource, Resources, difference};
use crate::model::{Container, DeviceClass, Gate, Kind, PodSpec, Text};
use crate::rules::Cycle;

/// Every DeviceClass serves the resource whose name is this followed by its own.
const IMPLICIT_PREFIX: &str = "deviceclass.resource.kubernetes.io/";
/// What counting one node's devices for a score costs, in the budget's steps.
const STEPS_PER_SCORED_NODE: usize = 30;

/// The DeviceClass that serves an extended resource. Of several, the newest wins, and then the first by name.
pub fn class_behind<'a>(cycle: &Cycle<'a>, resource: &str) -> Option<&'a Arc<DeviceClass>> {
    if !cycle.features.is_on(Gate::DRAExtendedResource) || !resource.contains('/') {
        return None;
    }
    let catalog = &cycle.cluster.catalog;
    cycle.warning_log.consult(&[Kind::DeviceClass]);
    if let Some(name) = resource.strip_prefix(IMPLICIT_PREFIX) {
        return catalog.named(name);
    }
    let serving = catalog.all::<DeviceClass>().filter(|class| class.spec.extended_resource_name == resource);
    serving.min_by_key(|class| Reverse(class.metadata.creation_timestamp))
}

/// The number of devices in each of the requests that the scheduler makes for one resource.
///
/// Each container and sidecar has a request. An init container reuses the devices of those that start after it, and the
/// most that any then lacks is one more request. `total` is the pod's effective request, which is their sum.
pub fn request_counts(spec: &PodSpec, resource: &str, total: i64) -> Vec<i64> {
    let count_of = |container: &Container| container.resources.requests.get(resource).map(|count| count.units());
    let mut counts: Vec<_> = spec.lasting_containers().filter_map(count_of).collect();
    counts.push(counts.iter().fold(total, |left, &count| left.saturating_sub(count)));
    counts.retain(|&count| count > 0);
    counts
}

/// The nodes on which no device plugin offers the resource.
fn nodes_without(resource: &Resource, among: &NodeSet) -> NodeSet {
    let mut with_plugin = among.clone();
    resource.retain_large_enough(&mut with_plugin, 1);
    difference(among, &with_plugin)
}

/// A resource as a person would count it: where a DeviceClass serves it on one of `among`, its devices stand in for the
/// node's allocatable and free amounts.
pub fn supply_of<'a>(cycle: &'a Cycle<'a>, name: &str, among: &NodeSet) -> Cow<'a, Resource> {
    let resource = cycle.cluster.resources.get(name);
    let Some(class) = class_behind(cycle, name) else { return Cow::Borrowed(resource) };

    let mut supply = resource.clone();
    let mut allocator = Allocator::new(cycle, Rc::new(Claims::of_class(cycle, class)));
    let total_and_free = |allocator: &mut Allocator<'_>| {
        (allocator.most_at_once(0, Usable::Matching), allocator.most_at_once(0, Usable::Free))
    };
    for ((total, free), nodes) in allocator.survey(&nodes_without(resource, among), total_and_free) {
        for node in nodes.ones() {
            supply.set(node, total as i64, free as i64);
        }
    }
    Cow::Owned(supply)
}

/// The cluster's resources as the score plugins see them, or `None` if they weigh none that a DeviceClass serves.
///
/// A node's amount is the number of devices that it can see and that match the class. The scheduler heeds neither
/// taints, nor counters, nor a pool's generation and faults, and counts a device with any share as used.
pub fn resources_for_scoring(cycle: &Cycle<'_>) -> Option<Resources> {
    let profile = cycle.profile;
    let is_weighed = |name: &Text| {
        profile.fit_weights.iter().any(|(weighed, _)| weighed == name) || profile.balanced_resources.contains(name)
    };

    let mut resources = None;
    for (name, _) in cycle.requests.iter().filter(|&(name, &count)| count > 0 && is_weighed(name)) {
        if let Some(class) = class_behind(cycle, name) {
            let counted = count_for_scoring(cycle, class, cycle.cluster.resources.get(name));
            resources.get_or_insert_with(|| cycle.cluster.resources.clone()).replace(name, counted);
        }
    }
    resources
}

fn count_for_scoring<'a>(cycle: &Cycle<'a>, class: &'a DeviceClass, resource: &Resource) -> Resource {
    let mut counted = resource.clone();
    let nodes = nodes_without(resource, cycle.nodes().all());
    let shared_offers = SharedOffers::new(cycle);
    if cycle.budget.spend((STEPS_PER_SCORED_NODE + shared_offers.len()) * nodes.count_ones(..)).is_err() {
        return counted;
    }

    let mut selectors = Selectors::new(&[RequestOption::of_class(class, 1, 0)], cycle);
    let mut selections = Vec::new();
    for node in nodes.ones() {
        let mut total = 0;
        let mut free = 0;
        for offer in cycle.cluster.devices.local(node).iter().chain(shared_offers.reached_by(node)) {
            selections.clear();
            selectors.match_slice(&offer.facts, offer.taken, &mut selections);
            let matching = selections[0].matched & offer.devices;
            total += matching.count_ones();
            free += (matching & !(offer.taken | offer.with_shares)).count_ones();
        }
        if total > 0 {
            counted.set(node, total.into(), free.into());
        }
    }
    counted
}
