//! Remedies for a shortfall that change the pod's requests: ask for less, for the resource that was meant, or for none.

use serde_json::{Map, Value};

use super::step::{CostedStep, FixStep, cost};
use crate::budget::Budget;
use crate::decide::explain::contributions::running_at_peak;
use crate::decide::explain::near_miss;
use crate::index::Slot;
use crate::model::{PodSpec, Quantity, Text, names};
use crate::rules::Cycle;

/// How many cuts may be made to reach a target, however many containers the pod has.
const MAX_CUTS: usize = 64;
/// What adding one container's request to the pod's costs, in a budget's steps.
const STEPS_PER_REQUEST: usize = 5;

/// `written` is the pod's spec as its author wrote it, and `free` is what the node has of the resource.
pub fn remedy(written: &mut Value, resource: &Text, free: i64, node: Slot, cycle: &Cycle<'_>) -> Option<CostedStep> {
    let requested = *cycle.requests.get(resource)?;
    let target = rounded_down(resource, free);
    if target > 0 {
        reduce(written, PodSpec::clone(&cycle.pod.spec), resource, target, cycle.budget)?;
        let share_given_up = 1.0 - target as f64 / requested as f64;
        // Fewer GPUs is a different job; less memory may well be the same one.
        let for_gpus = if cycle.accelerators().is_gpu(resource) { 20 } else { 0 };
        let step = FixStep::RequestLess { resource: resource.clone(), old: requested, new: target };
        return Some(step.costing(cost::REQUEST_LESS + (20.0 * share_given_up) as u32 + for_gpus));
    }
    rename(written, resource, node, cycle).or_else(|| do_without(written, resource, cycle))
}

/// Asks for a similarly named resource that this node has: the one that was meant, or its time slices.
fn rename(written: &mut Value, resource: &Text, node: Slot, cycle: &Cycle<'_>) -> Option<CostedStep> {
    let is_offered_elsewhere = !cycle.cluster.resources.get(resource).allocatable.is_empty();
    let allocatable = cycle.nodes().get(node).status.allocatable.iter();
    let offered = allocatable.filter(|&(name, &quantity)| name != resource && quantity > Quantity::ZERO);
    let meant = near_miss::nearest_resource(resource, offered.map(|(name, _)| name), cycle.accelerators())?;
    let is_shared_name = meant.strip_suffix(".shared") == Some(resource);
    if is_offered_elsewhere && !is_shared_name {
        return None;
    }
    for_each_resource_list(written, |list| {
        if let Some(quantity) = list.shift_remove(resource.as_str()) {
            list.insert(meant.to_string(), quantity);
        }
    });
    Some(FixStep::RenameResource { old: resource.clone(), new: meant.clone() }.costing(if is_shared_name {
        cost::SETTLE_FOR_SLICES
    } else {
        cost::CORRECT
    }))
}

fn do_without(written: &mut Value, resource: &Text, cycle: &Cycle<'_>) -> Option<CostedStep> {
    // An accelerator is what the job is for, whatever it is called. Only extras can go.
    let is_extra = names::is_extended(resource) && cycle.accelerators().unit(resource).is_none();
    let is_beside_gpus = is_extra && cycle.asks_for_gpus();
    if !(is_beside_gpus || names::is_hugepages(resource) || resource == names::EPHEMERAL_STORAGE) {
        return None;
    }
    for_each_resource_list(written, |list| {
        list.shift_remove(resource.as_str());
    });
    Some(FixStep::RemoveResource(resource.clone()).costing(cost::REMOVE_RESOURCE))
}

/// Visits the requests and limits of every container, and those of the pod itself.
fn for_each_resource_list(spec: &mut Value, mut change: impl FnMut(&mut Map<String, Value>)) {
    let mut visit = |container_or_pod: &mut Value| {
        for pointer in ["/resources/requests", "/resources/limits"] {
            if let Some(Value::Object(list)) = container_or_pod.pointer_mut(pointer) {
                change(list);
            }
        }
    };
    for field in ["containers", "initContainers"] {
        if let Some(Value::Array(containers)) = spec.get_mut(field) {
            containers.iter_mut().for_each(&mut visit);
        }
    }
    visit(spec);
}

/// Rounds to a figure that a person would write: to the largest unit of which there are at least four.
fn rounded_down(resource: &str, amount: i64) -> i64 {
    let units: &[i64] = match resource.strip_prefix("hugepages-") {
        Some(page) => &[page.parse::<Quantity>().map_or(1, Quantity::units).max(1)],
        None if resource == names::CPU => &[1000, 100, 10],
        None if names::is_bytes(resource) => &[1 << 30, 1 << 20],
        None => &[1],
    };
    let unit = units.iter().find(|&&unit| amount / 4 >= unit).or(units.last()).copied().unwrap_or(1);
    amount - amount % unit
}

/// Cuts the largest request at the pod's peak, again and again, until the whole is within `target`.
fn reduce(written: &mut Value, mut spec: PodSpec, resource: &Text, target: i64, budget: &Budget) -> Option<()> {
    let overhead = spec.overhead.get(resource).map_or(0, |quantity| quantity.amount(resource));
    let room = target - overhead;
    if spec.resources.requests.contains(resource) {
        if room <= 0 {
            return None;
        }
        set_request(written, resource, Quantity::from_amount(resource, room));
    }

    let entries: usize = spec.all_containers().map(|container| 1 + container.resources.requests.len()).sum();
    for _ in 0..MAX_CUTS.min(4 * spec.all_containers().count()) {
        budget.spend(entries * STEPS_PER_REQUEST).ok()?;
        let peak = spec.container_requests().get(resource).map_or(0, |quantity| quantity.amount(resource));
        let excess = peak.saturating_sub(room);
        if excess <= 0 {
            return Some(());
        }
        let running = running_at_peak(&spec, resource).into_iter();
        let largest = running.max_by_key(|listed| (listed.request(resource), listed.list, listed.index))?;
        let request = largest.request(resource)?.amount(resource);

        // A container that cannot give up the whole excess gives up half of what it has.
        let choices = [request - excess, request / 2].map(|amount| rounded_down(resource, amount));
        let less = Quantity::from_amount(resource, choices.into_iter().find(|&amount| amount > 0)?);
        let index = largest.index;
        set_request(written.get_mut(largest.list)?.get_mut(index)?, resource, less);
        let containers = if largest.is_init() { &mut spec.init_containers } else { &mut spec.containers };
        containers[index].resources.requests.insert(resource, less);
    }
    None
}

/// Keeps the author's form: a limit that stood for the request, or equalled it, changes with it.
fn set_request(container_or_pod: &mut Value, resource: &str, quantity: Quantity) {
    let resources = &mut container_or_pod["resources"];
    let written_in = |list: &str| serde_json::from_value::<Quantity>(resources[list][resource].clone()).ok();
    let request = written_in("requests");
    let limit = written_in("limits");

    if request.is_some() || limit.is_none() {
        resources["requests"][resource] = quantity.to_string().into();
    }
    if limit.is_some() && (request.is_none() || request == limit) {
        resources["limits"][resource] = quantity.to_string().into();
    }
}
