//! What the API server fills in as it decodes an object. Doing it twice changes nothing.

use crate::model::{LimitRange, Namespace, Node, PodSpec, ResourceList, is_pod_level_resource, names};

/// Rounds quantities, takes missing requests from limits, and on the host's network makes every port a host port.
pub fn pod(spec: &mut PodSpec) {
    let uses_host_network = spec.host_network;
    for container in spec.all_containers_mut() {
        let resources = &mut container.resources;
        round_up_to_millis(&mut resources.requests);
        round_up_to_millis(&mut resources.limits);
        resources.requests.fill_from(&resources.limits);

        for port in &mut container.ports {
            if uses_host_network && port.host_port == 0 {
                port.host_port = port.container_port;
            }
        }
    }

    round_up_to_millis(&mut spec.overhead);
    round_up_to_millis(&mut spec.resources.requests);
    round_up_to_millis(&mut spec.resources.limits);
    if !spec.resources.requests.is_empty() || !spec.resources.limits.is_empty() {
        pod_level_resources(spec);
    }
}

/// Completes `spec.resources`, for a pod that sets any of it.
fn pod_level_resources(spec: &mut PodSpec) {
    let container_requests = spec.container_requests();
    let container_limits = spec.container_limits();
    let pod_level = &mut spec.resources;

    // The containers' huge pages become the pod's limit, unless the pod says anything of them.
    for (name, limit) in container_limits.iter() {
        if names::is_hugepages(name) && !pod_level.requests.contains(name) {
            pod_level.limits.or_insert(name, *limit);
        }
    }
    if pod_level.limits.is_empty() {
        return;
    }

    // A missing request is the containers' total, or else the pod's limit. That of huge pages is always the limit.
    for (name, request) in container_requests.iter() {
        if is_pod_level_resource(name) && !names::is_hugepages(name) {
            pod_level.requests.or_insert(name, *request);
        }
    }
    for (name, limit) in pod_level.limits.iter() {
        if is_pod_level_resource(name) {
            pod_level.requests.or_insert(name, *limit);
        }
    }
}

fn round_up_to_millis(list: &mut ResourceList) {
    for quantity in list.values_mut() {
        *quantity = quantity.rounded_up_to_millis();
    }
}

/// A node that states only its capacity can allocate all of it.
pub fn node(node: &mut Node) {
    if node.status.allocatable.is_empty() {
        node.status.allocatable = node.status.capacity.clone();
    }
}

/// Every namespace has its name as a label too.
pub fn namespace(mut namespace: Namespace) -> Namespace {
    namespace.metadata.labels.insert(names::NAMESPACE_NAME, namespace.metadata.name.clone());
    namespace
}

/// A container's default limit falls back on the maximum, and its default request on that limit, then on the minimum.
pub fn limit_range(mut range: LimitRange) -> LimitRange {
    for limit in range.spec.limits.iter_mut().filter(|limit| limit.subject == "Container") {
        limit.default.fill_from(&limit.max);
        limit.default_request.fill_from(&limit.default);
        limit.default_request.fill_from(&limit.min);
    }
    range
}
