//! What the API server fills in as it decodes an object. Doing it twice changes nothing.

use crate::model::{LimitRange, Namespace, Node, PodSpec, ResourceList, is_pod_level_resource, names};

pub fn pod(spec: &mut PodSpec) {
    let on_host = spec.host_network;
    for container in spec.all_containers_mut() {
        let resources = &mut container.resources;
        round(&mut resources.requests);
        round(&mut resources.limits);
        resources.requests.fill_from(&resources.limits);
        for port in container.ports.iter_mut().filter(|port| on_host && port.host_port == 0) {
            port.host_port = port.container_port;
        }
    }
    for list in [&mut spec.overhead, &mut spec.resources.requests, &mut spec.resources.limits] {
        round(list);
    }
    if !spec.resources.requests.is_empty() || !spec.resources.limits.is_empty() {
        pod_level(spec);
    }
}

fn pod_level(spec: &mut PodSpec) {
    let requests = spec.container_requests();
    let limits = spec.container_limits();
    let own = &mut spec.resources;
    for (name, limit) in limits.iter().filter(|(name, _)| names::is_hugepages(name) && !own.requests.contains(name)) {
        own.limits.or_insert(name, *limit);
    }
    if own.limits.is_empty() {
        return;
    }
    let from_containers = requests.iter().filter(|(name, _)| !names::is_hugepages(name));
    for (name, quantity) in from_containers.chain(own.limits.iter()).filter(|(name, _)| is_pod_level_resource(name)) {
        own.requests.or_insert(name, *quantity);
    }
}

fn round(list: &mut ResourceList) {
    list.values_mut().for_each(|quantity| *quantity = quantity.rounded_up_to_millis());
}

pub fn node(node: &mut Node) {
    if node.status.allocatable.is_empty() {
        node.status.allocatable = node.status.capacity.clone();
    }
}

pub fn namespace(mut namespace: Namespace) -> Namespace {
    namespace.metadata.labels.insert(names::NAMESPACE_NAME, namespace.metadata.name.clone());
    namespace
}

pub fn limit_range(mut range: LimitRange) -> LimitRange {
    for limit in range.spec.limits.iter_mut().filter(|limit| limit.subject == "Container") {
        limit.default.fill_from(&limit.max);
        limit.default_request.fill_from(&limit.default);
        limit.default_request.fill_from(&limit.min);
    }
    range
}
