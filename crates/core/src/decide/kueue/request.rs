//! What a Workload asks of its queue.

use std::cmp::Reverse;

use super::Kueue;
use crate::index::queues::QueueOrder;
use crate::model::kueue::{KueueConfig, KueueWorkload, PodSetTopology};
use crate::model::{
    Amounts, Catalog, Limit, LimitRange, PodSpec, Quantity, ResourceClaimTemplate, ResourceList, Resources,
    RuntimeClass, Text, names,
};

#[derive(Clone)]
pub struct Request {
    /// Its place in the queue, with its key.
    pub order: QueueOrder,
    pub local_queue: Text,
    pub sets: Vec<SetRequest>,
    /// Why Kueue finds its requests invalid, if it does.
    pub invalid: Option<String>,
}

#[derive(Clone)]
pub struct SetRequest {
    pub name: Text,
    pub count: u32,
    /// Below `count` only where partial admission is allowed.
    pub min_count: u32,
    pub spec: PodSpec,
    pub topology: PodSetTopology,
    /// What one pod takes of a queue's quota. [`Request::new`] fills this in.
    pub quota_per_pod: Amounts,
}

impl Request {
    /// The pods' specs are as they were written, with no default filled in.
    pub fn new(order: QueueOrder, local_queue: Text, mut sets: Vec<SetRequest>, kueue: Kueue<'_>) -> Self {
        let catalog = &kueue.cluster.catalog;
        let namespace = &order.key.namespace;
        let limits: Vec<&Limit> =
            catalog.in_namespace::<LimitRange>(namespace).flat_map(|range| &range.spec.limits).collect();
        let mut invalid = None;
        for set in &mut sets {
            fill_defaults(&mut set.spec, &limits, catalog);
            invalid = invalid.or_else(|| broken_rule(&set.spec, &limits));
            set.min_count = set.min_count.min(set.count);
            set.quota_per_pod = set.spec.requests();
            if let Some(config) = kueue.config {
                set.quota_per_pod = transformed(&set.quota_per_pod, config);
                invalid = invalid.or(add_devices(set, namespace, catalog, config).err());
            }
        }
        Self { order, local_queue, sets, invalid }
    }

    pub fn of_workload(workload: &KueueWorkload, kueue: Kueue<'_>) -> Self {
        let sets = workload.spec.pod_sets.iter().map(|set| {
            let count = set.count.unwrap_or(1).saturating_sub(workload.reclaimable(&set.name));
            SetRequest {
                name: set.name.clone(),
                count,
                min_count: set.min_count.unwrap_or(count),
                spec: PodSpec::clone(&set.template.spec),
                topology: set.topology_request.clone(),
                quota_per_pod: Amounts::new(),
            }
        });
        Self::new(QueueOrder::of(workload), workload.spec.queue_name.clone(), sets.collect(), kueue)
    }

    pub fn priority(&self) -> i32 {
        let Reverse(priority) = self.order.priority;
        priority
    }
}

impl SetRequest {
    /// The quota that `count` of its pods take. The resource `pods` is their number.
    pub fn amount_for(&self, resource: &str, count: u32) -> i64 {
        let per_pod = if resource == names::PODS { 1 } else { self.quota_per_pod.of(resource) };
        per_pod.saturating_mul(count.into())
    }
}

/// Unlike the API server, Kueue lets a LimitRange's default request win over the container's own limit.
fn fill_defaults(spec: &mut PodSpec, limits: &[&Limit], catalog: &Catalog) {
    let class = spec.runtime_class_name.as_ref().and_then(|name| catalog.named::<RuntimeClass>(name));
    if let Some(overhead) = class.and_then(|class| class.overhead.as_ref()).filter(|_| spec.overhead.is_empty()) {
        spec.overhead = overhead.pod_fixed.clone();
    }
    for container in spec.all_containers_mut() {
        let Resources { requests, limits: own_limits, .. } = &mut container.resources;
        for limit in limits.iter().filter(|limit| limit.subject == "Container") {
            own_limits.fill_from(&limit.default);
            requests.fill_from(&limit.default_request);
        }
        requests.fill_from(own_limits);
    }
}

fn broken_rule(spec: &PodSpec, limits: &[&Limit]) -> Option<String> {
    let out_of_bounds = |subject: &str, amounts: &ResourceList| {
        limits.iter().filter(|limit| limit.subject == subject).find_map(|limit| {
            let is_outside = |(name, amount): &(&Text, &Quantity)| {
                limit.max.get(name).is_some_and(|max| *amount > max)
                    || limit.min.get(name).is_some_and(|min| *amount < min)
            };
            let (name, amount) = amounts.iter().find(is_outside)?;
            Some(format!("{amount} {name} per {subject} is outside the bounds of the namespace's LimitRange"))
        })
    };
    let of_container = |Resources { requests, limits, .. }: &Resources| {
        let above_limit =
            requests.iter().find(|&(name, request)| limits.get(name).is_some_and(|limit| request > limit));
        let above_limit = above_limit.map(|(name, _)| {
            format!("its {name} request is above its limit, once a LimitRange's defaults are filled in")
        });
        above_limit.or_else(|| out_of_bounds("Container", requests)).or_else(|| out_of_bounds("Container", limits))
    };
    let in_container = spec.all_containers().find_map(|container| of_container(&container.resources));
    in_container.or_else(|| out_of_bounds("Pod", &spec.container_requests()))
}

/// The requests without those that the configuration excludes, and with its transformations applied.
fn transformed(requests: &Amounts, config: &KueueConfig) -> Amounts {
    let is_counted =
        |name: &Text| !config.excluded_resource_prefixes.iter().any(|prefix| name.starts_with(prefix.as_str()));
    let mut counted = Amounts::new();
    for (name, &amount) in requests.iter().filter(|(name, _)| is_counted(name)) {
        let rule = config.transformations.iter().find(|rule| rule.input == *name);
        let factor = rule.and_then(|rule| requests.get(&rule.multiply_by)).copied().unwrap_or(1);
        let input = Quantity::from_amount(name, amount.saturating_mul(factor));

        let outputs = rule.into_iter().flat_map(|rule| rule.outputs.iter()).map(|(output, each)| {
            (output, Quantity::from_millis((input.as_f64() * each.as_f64() * 1000.0).round() as i64).amount(output))
        });
        let retained = rule.is_none_or(|rule| rule.strategy != "Replace").then(|| (name, input.amount(name)));
        for (resource, amount) in outputs.chain(retained) {
            let total = counted.or_default(resource);
            *total = total.saturating_add(amount);
        }
    }
    counted
}

/// Counts the devices of the pod's claim templates under the resources that the configuration maps their classes to.
fn add_devices(set: &mut SetRequest, namespace: &Text, catalog: &Catalog, config: &KueueConfig) -> Result<(), String> {
    let names = set.spec.resource_claims.iter().filter_map(|claim| claim.resource_claim_template_name.as_ref());
    let templates = names.filter_map(|name| catalog.get::<ResourceClaimTemplate>(namespace, name));
    for ask in templates
        .flat_map(|template| &template.spec.spec.devices.requests)
        .filter_map(|request| request.exactly.as_ref())
    {
        let class = &ask.device_class_name;
        let resource = config
            .device_class_resources
            .get(class)
            .ok_or_else(|| format!("no deviceClassMappings entry has the DeviceClass {class}"))?;
        let total = set.quota_per_pod.or_default(resource);
        *total = total.saturating_add(ask.count.max(1));
    }
    Ok(())
}
