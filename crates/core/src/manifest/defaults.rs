//! What the API server fills in as it decodes an object. Doing it twice changes nothing.

use crate::model::{LimitRange, Namespace, Node, PodSpec, ResourceList, is_pod_level_resource, names};

/// All the defaults of a pod that is in the cluster already.
pub fn pod(spec: &mut PodSpec) {
    pod_template(spec);
    pod_level_requests_for_limits(spec);
}

/// Rounds quantities, takes missing requests from limits, and on the host's network makes every port a host port.
///
/// This leaves `spec.resources` incomplete. Admission completes it, since when and how depends on a feature gate.
pub fn pod_template(spec: &mut PodSpec) {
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

        // This is no default of Kubernetes'. Pods differ in their other mounts, which no rule reads.
        container.volume_mounts.retain(|mount| !mount.bind_mount_options.is_empty());
        container.volume_mounts.shrink_to_fit();
    }

    round_up_to_millis(&mut spec.overhead);
    round_up_to_millis(&mut spec.resources.requests);
    round_up_to_millis(&mut spec.resources.limits);
}

/// Completes the requests of `spec.resources`, if it has any limit.
pub fn pod_level_requests_for_limits(spec: &mut PodSpec) {
    if spec.has_pod_level_resources() {
        pod_level_huge_pages(spec);
    }
    if !spec.resources.limits.is_empty() {
        pod_level_requests(spec);
    }
}

/// Completes both sides of `spec.resources`, if it has either, as the gate PodLevelResourcesFixDefaulting does.
pub fn pod_level_requests_and_limits(spec: &mut PodSpec) {
    if !spec.has_pod_level_resources() {
        return;
    }
    pod_level_huge_pages(spec);
    pod_level_requests(spec);

    // A missing limit is set only if every container has one: to their total, or to the request if that is larger.
    for (name, total) in spec.container_limits().iter() {
        if is_pod_level_resource(name)
            && let Some(&request) = spec.resources.requests.get(name)
            && spec.all_containers().all(|container| container.resources.limits.contains(name))
        {
            spec.resources.limits.or_insert(name, request.max(*total));
        }
    }
}

/// The containers' huge pages become the pod's limit, unless the pod says anything of them.
fn pod_level_huge_pages(spec: &mut PodSpec) {
    for (name, limit) in spec.container_limits().iter() {
        if names::is_hugepages(name) && !spec.resources.requests.contains(name) {
            spec.resources.limits.or_insert(name, *limit);
        }
    }
}

/// A missing request is the containers' total, or else the pod's limit. That of huge pages is always the limit.
fn pod_level_requests(spec: &mut PodSpec) {
    let container_requests = spec.container_requests();
    let pod_level = &mut spec.resources;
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
