//! Validation of containers' names, images, ports and resources, and of a pod's own resources.

use foldhash::HashSet;

use super::{check_label_key, check_unique_name};
use crate::manifest::Invalid;
use crate::manifest::invalid::Path;
use crate::model::{
    Container, ContainerPort, PodSpec, Protocol, Quantity, Resources, Text, is_pod_level_resource, names,
};

/// The host ports that are in use, by number, protocol and address.
type HostPorts<'a> = HashSet<(i32, Protocol, &'a Text)>;
/// Checks that a resource can be named where it is: in a container, or for a whole pod.
type NameCheck = fn(&str, Path<'_>, &mut Invalid);

pub fn check(spec: &PodSpec, spec_path: Path<'_>, invalid: &mut Invalid) {
    invalid.require(!spec.containers.is_empty(), spec_path.field("containers"), "is required");
    let pod_claims: HashSet<&Text> = spec.resource_claims.iter().map(|claim| &claim.name).collect();
    let mut names = HashSet::default();

    let mut host_ports = HostPorts::default();
    for (path, container) in spec_path.field("containers").each(&spec.containers) {
        check_name_and_image(container, &mut names, path, invalid);
        for (path, port) in path.field("ports").each(&container.ports) {
            check_port_numbers(port, path, invalid);
            if spec.host_network && port.host_port != port.container_port {
                invalid.add(path.field("hostPort"), "must equal containerPort with hostNetwork");
            }
            check_host_port_is_free(port, &mut host_ports, path, invalid);
        }
        check_container_resources(&container.resources, &pod_claims, path.field("resources"), invalid);
    }

    for (path, container) in spec_path.field("initContainers").each(&spec.init_containers) {
        check_name_and_image(container, &mut names, path, invalid);
        // Init containers run one at a time, so the ports of each are checked alone.
        let mut host_ports = HostPorts::default();
        for (path, port) in path.field("ports").each(&container.ports) {
            check_port_numbers(port, path, invalid);
            check_host_port_is_free(port, &mut host_ports, path, invalid);
        }
        check_container_resources(&container.resources, &pod_claims, path.field("resources"), invalid);
    }

    if spec.resources != Resources::default() {
        check_pod_level_resources(spec, spec_path, invalid);
    }
}

fn check_name_and_image<'a>(
    container: &'a Container,
    names: &mut HashSet<&'a str>,
    path: Path<'_>,
    invalid: &mut Invalid,
) {
    check_unique_name(&container.name, names, path, invalid);
    invalid.require(!container.image.is_empty(), path.field("image"), "is required");
    invalid.require(container.image.trim() == container.image, path.field("image"), "has space at an end");
}

fn check_port_numbers(port: &ContainerPort, path: Path<'_>, invalid: &mut Invalid) {
    invalid.require((1..=65535).contains(&port.container_port), path.field("containerPort"), "must be from 1 to 65535");
    // A host port of 0 is one that was left out.
    invalid.require((0..=65535).contains(&port.host_port), path.field("hostPort"), "must be from 1 to 65535");
}

fn check_host_port_is_free<'a>(
    port: &'a ContainerPort,
    in_use: &mut HostPorts<'a>,
    path: Path<'_>,
    invalid: &mut Invalid,
) {
    if port.host_port != 0 && !in_use.insert((port.host_port, port.protocol, &port.host_ip)) {
        invalid.add(path.field("hostPort"), "is used twice");
    }
}

fn check_container_resources(
    resources: &Resources,
    pod_claims: &HashSet<&Text>,
    path: Path<'_>,
    invalid: &mut Invalid,
) {
    check_resources(resources, check_container_resource_name, path, invalid);
    for (path, claim) in path.field("claims").each(&resources.claims) {
        if !pod_claims.contains(&claim.name) {
            invalid.add(path, format_args!("{:?} is not among the pod's resourceClaims", claim.name));
        }
    }
}

fn check_resources(resources: &Resources, check_name: NameCheck, path: Path<'_>, invalid: &mut Invalid) {
    let Resources { requests, limits, .. } = resources;
    let limits_path = path.field("limits");
    let requests_path = path.field("requests");

    for (name, limit) in limits.iter() {
        check_name(name, limits_path.entry(name), invalid);
        check_quantity(name, *limit, limits_path.entry(name), invalid);
    }
    // A request that merely repeats its limit has the same faults, and they are reported once.
    for (name, request) in requests.iter().filter(|(name, request)| limits.get(name) != Some(request)) {
        check_name(name, requests_path.entry(name), invalid);
        check_quantity(name, *request, requests_path.entry(name), invalid);
    }

    for (name, request) in requests.iter() {
        let can_overcommit = names::is_native(name) && !names::is_hugepages(name);
        match limits.get(name) {
            None if !can_overcommit => {
                let message = format_args!("is required, and must equal the request of {request}");
                invalid.add(limits_path.entry(name), message);
            }
            Some(limit) if !can_overcommit && limit != request => {
                invalid.add(requests_path.entry(name), format_args!("{request} must equal the limit of {limit}"));
            }
            Some(limit) if request > limit => {
                invalid.add(requests_path.entry(name), format_args!("{request} must not exceed the limit of {limit}"));
            }
            _ => {}
        }
    }

    let resource_names = || requests.keys().chain(limits.keys());
    if resource_names().any(|name| names::is_hugepages(name)) {
        let has_cpu_or_memory = resource_names().any(|name| name == names::CPU || name == names::MEMORY);
        invalid.require(has_cpu_or_memory, path, "huge pages need cpu or memory too");
    }
}

fn check_quantity(resource: &str, quantity: Quantity, path: Path<'_>, invalid: &mut Invalid) {
    invalid.require(quantity >= Quantity::ZERO, path, "must not be negative");
    if !quantity.is_whole() && names::is_extended(resource) {
        invalid.add(path, format_args!("{quantity} must be a whole number"));
    }
    if let Some(page_size) = resource.strip_prefix("hugepages-") {
        let page_size = page_size.parse::<Quantity>().ok().filter(|size| *size > Quantity::ZERO && size.is_whole());
        let is_multiple = page_size.is_some_and(|size| quantity.units() % size.units() == 0);
        invalid.require(is_multiple, path, format_args!("{quantity} must be a multiple of the page size"));
    }
}

fn check_container_resource_name(name: &str, path: Path<'_>, invalid: &mut Invalid) {
    check_label_key(name, path, invalid);
    let is_allowed = if name.contains('/') {
        names::is_native(name) || names::is_extended(name)
    } else {
        is_pod_level_resource(name) || name == names::EPHEMERAL_STORAGE
    };
    invalid.require(is_allowed, path, "must be a standard resource, or have a vendor's prefix as nvidia.com/gpu does");
}

fn check_pod_level_resource_name(name: &str, path: Path<'_>, invalid: &mut Invalid) {
    invalid.require(is_pod_level_resource(name), path, "only cpu, memory and huge pages can be set for a whole pod");
}

/// Checks `spec.resources`, and that the containers stay within it.
fn check_pod_level_resources(spec: &PodSpec, spec_path: Path<'_>, invalid: &mut Invalid) {
    let pod_level = &spec.resources;
    let path = spec_path.field("resources");
    check_resources(pod_level, check_pod_level_resource_name, path, invalid);
    invalid.require(pod_level.claims.is_empty(), path.field("claims"), "cannot be set for a whole pod");

    for (name, needed) in spec.container_requests().iter() {
        if pod_level.requests.get(name).is_some_and(|request| request < needed) {
            invalid.add(path.field("requests").entry(name), format_args!("must cover the containers' {needed}"));
        }
    }
    for (path, container) in spec_path.field("containers").each(&spec.containers) {
        for (name, limit) in container.resources.limits.iter() {
            if pod_level.limits.get(name).is_some_and(|pod_limit| limit > pod_limit) {
                invalid.add(path.field("resources.limits").entry(name), "must not exceed the pod's limit");
            }
        }
    }
}
