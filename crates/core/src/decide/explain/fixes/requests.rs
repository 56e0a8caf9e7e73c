//! Asking for less, or for the resource that was meant.

use serde_json::Value;

use super::{Step, cost};
use crate::decide::explain::contributions::at_peak;
use crate::decide::explain::near_miss;
use crate::index::Slot;
use crate::model::{PodSpec, Quantity, Text, names};
use crate::rules::Cycle;
use crate::words::readable;

const SIDES: [&str; 2] = ["requests", "limits"];

pub fn remedy(spec: &mut Value, resource: &Text, free: i64, node: Slot, cycle: &Cycle<'_>) -> Option<Step> {
    let wanted = *cycle.requests.get(resource)?;
    let target = rounded_down(resource, free);
    if target > 0 {
        reduce(spec, cycle.pod.spec.clone(), resource, target)?;
        // Fewer GPUs is a different job; less memory may well be the same one.
        let given_up = 20.0 * (1.0 - target as f64 / wanted as f64) + if names::is_gpu(resource) { 20.0 } else { 0.0 };
        let description =
            format!("Ask for {} {resource} instead of {}", readable(resource, target), readable(resource, wanted));
        return Some(Step::new(cost::ASK_LESS + given_up as u32, description).about(format!("less {resource}")));
    }
    let is_unknown = cycle.cluster.resources.get(resource).allocatable.is_empty();
    let offered = cycle
        .nodes()
        .get(node)
        .status
        .allocatable
        .iter()
        .filter(|&(name, &it)| name != resource && it > Quantity::ZERO);
    if let Some(meant) = near_miss::nearest(resource, offered.map(|(name, _)| name)).filter(|_| is_unknown) {
        for_each_list(spec, |list| {
            list.shift_remove(resource.as_str()).into_iter().for_each(|it| drop(list.insert(meant.to_string(), it)))
        });
        return Some(Step::new(cost::CORRECT, format!("Ask for {meant} instead of {resource}")));
    }
    // An accelerator is what the job is for, whatever it is called. Only extras can go.
    let is_extra = names::is_hugepages(resource)
        || resource == names::EPHEMERAL_STORAGE
        || names::is_extended(resource) && cycle.requests.gpus() > 0;
    (is_extra && !names::is_gpu(resource)).then(|| {
        for_each_list(spec, |list| drop(list.shift_remove(resource.as_str())));
        Step::new(cost::ASK_LESS + 40, format!("Do without {resource}"))
    })
}

fn for_each_list(spec: &mut Value, mut change: impl FnMut(&mut serde_json::Map<String, Value>)) {
    let mut of_holder = |holder: &mut Value| {
        for side in SIDES {
            holder
                .pointer_mut(&format!("/resources/{side}"))
                .and_then(Value::as_object_mut)
                .into_iter()
                .for_each(&mut change);
        }
    };
    for field in ["containers", "initContainers"] {
        spec.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten().for_each(&mut of_holder);
    }
    of_holder(spec);
}

/// To a figure that a person would write.
fn rounded_down(resource: &str, amount: i64) -> i64 {
    let steps: &[i64] = match resource.strip_prefix("hugepages-") {
        Some(page) => &[page.parse::<Quantity>().map_or(1, Quantity::units).max(1)],
        None if resource == names::CPU => &[1000, 100, 10],
        None if names::is_bytes(resource) => &[1 << 30, 1 << 20],
        None => &[1],
    };
    let step = steps.iter().find(|&&step| amount / 4 >= step).or(steps.last()).copied().unwrap_or(1);
    amount - amount % step
}

/// Cuts the largest request at the pod's peak, again and again, until the whole is within `target`.
fn reduce(written: &mut Value, mut spec: PodSpec, resource: &Text, target: i64) -> Option<()> {
    let room = target - spec.overhead.get(resource).map_or(0, |it| it.amount(resource));
    if spec.resources.requests.contains(resource) {
        write(written, resource, Quantity::from_amount(resource, Some(room).filter(|&room| room > 0)?));
    }
    for _ in 0..4 * spec.all_containers().count() {
        let excess = spec.container_requests().get(resource).map_or(0, |it| it.amount(resource)).saturating_sub(room);
        if excess <= 0 {
            return Some(());
        }
        let requests = at_peak(&spec, resource)
            .into_iter()
            .filter_map(|(field, at, it)| Some((*it.resources.requests.get(resource)?, field, at)));
        let (largest, field, at) = requests.max()?;
        let largest = largest.amount(resource);
        // One that cannot give up the whole excess gives up half of what it has.
        let less =
            [largest - excess, largest / 2].map(|it| rounded_down(resource, it)).into_iter().find(|&it| it > 0)?;
        let less = Quantity::from_amount(resource, less);
        write(written.get_mut(field)?.get_mut(at)?, resource, less);
        let containers = if field == "containers" { &mut spec.containers } else { &mut spec.init_containers };
        containers[at].resources.requests.insert(resource, less);
    }
    None
}

/// Keeps the author's form: a limit that stood for the request, or equalled it, changes with it.
fn write(holder: &mut Value, resource: &str, quantity: Quantity) {
    let [request, limit] =
        SIDES.map(|side| serde_json::from_value::<Quantity>(holder["resources"][side][resource].clone()).ok());
    let (sets_request, sets_limit) =
        (request.is_some() || limit.is_none(), limit.is_some() && (request.is_none() || request == limit));
    for (side, _) in SIDES.into_iter().zip([sets_request, sets_limit]).filter(|(_, is_set)| *is_set) {
        holder["resources"][side][resource] = quantity.to_string().into();
    }
}
