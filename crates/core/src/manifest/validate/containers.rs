//! Containers: their names, ports and resources.

use super::{Invalid, Path, label_key, unique_name};
use crate::model::{ContainerPort, PodSpec, Quantity, Resources, is_pod_level_resource, names};

pub fn all(spec: &PodSpec, at: Path<'_>, invalid: &mut Invalid) {
    invalid.require(!spec.containers.is_empty(), at.field("containers"), "is required");
    let (mut names, mut taken_ports) = (Vec::new(), Vec::new());
    for (is_init, field, list) in
        [(false, "containers", &spec.containers), (true, "initContainers", &spec.init_containers)]
    {
        for (at, container) in at.field(field).each(list) {
            unique_name(&container.name, &mut names, at, invalid);
            invalid.require(!container.image.is_empty(), at.field("image"), "is required");
            invalid.require(container.image.trim() == container.image, at.field("image"), "has space at an end");
            if is_init {
                // Init containers run one at a time, so each is checked alone.
                taken_ports.clear();
            }
            for (at, it) in at.field("ports").each(&container.ports) {
                port(it, spec.host_network && !is_init, &mut taken_ports, at, invalid);
            }
            let at = at.field("resources");
            resources(&container.resources, at, container_resource_name, invalid);
            for (at, claim) in at.field("claims").each(&container.resources.claims) {
                let is_declared = spec.resource_claims.iter().any(|declared| declared.name == claim.name);
                invalid.require(
                    is_declared,
                    at,
                    format_args!("{:?} is not among the pod's resourceClaims", claim.name),
                );
            }
        }
    }
    if spec.resources != Resources::default() {
        pod_level(spec, at, invalid);
    }
}

fn port<'a>(
    port: &'a ContainerPort,
    on_host: bool,
    taken: &mut Vec<&'a ContainerPort>,
    at: Path<'_>,
    invalid: &mut Invalid,
) {
    invalid.require((1..=65535).contains(&port.container_port), at.field("containerPort"), "must be from 1 to 65535");
    invalid.require((0..=65535).contains(&port.host_port), at.field("hostPort"), "must be from 1 to 65535");
    let matches = port.host_port == port.container_port;
    invalid.require(!on_host || matches, at.field("hostPort"), "must equal containerPort with hostNetwork");
    if port.host_port != 0 {
        let is_same = |it: &&ContainerPort| {
            (it.host_port, it.protocol, &it.host_ip) == (port.host_port, port.protocol, &port.host_ip)
        };
        invalid.require(!taken.iter().any(is_same), at.field("hostPort"), "is used twice");
        taken.push(port);
    }
}

fn resources(resources: &Resources, at: Path<'_>, check_name: fn(&str, Path<'_>, &mut Invalid), invalid: &mut Invalid) {
    let Resources { requests, limits, .. } = resources;
    // A request that merely repeats its limit has the same faults.
    let own_requests = requests.iter().filter(|(name, request)| limits.get(name) != Some(request));
    for (side, (name, quantity)) in
        limits.iter().map(|it| ("limits", it)).chain(own_requests.map(|it| ("requests", it)))
    {
        let side = at.field(side);
        check_name(name, side.entry(name), invalid);
        amount(name, *quantity, side.entry(name), invalid);
    }
    for (name, request) in requests.iter() {
        let can_overcommit = names::is_native(name) && !names::is_hugepages(name);
        let (field, message) = match limits.get(name) {
            None if !can_overcommit => ("limits", format!("is required, and must equal the request of {request}")),
            Some(limit) if !can_overcommit && limit != request => {
                ("requests", format!("{request} must equal the limit of {limit}"))
            }
            Some(limit) if request > limit => ("requests", format!("{request} must not exceed the limit of {limit}")),
            _ => continue,
        };
        invalid.add(at.field(field).entry(name), message);
    }
    let mut named = requests.keys().chain(limits.keys());
    if named.clone().any(|name| names::is_hugepages(name)) {
        invalid.require(
            named.any(|name| name == names::CPU || name == names::MEMORY),
            at,
            "huge pages need cpu or memory too",
        );
    }
}

fn amount(name: &str, quantity: Quantity, at: Path<'_>, invalid: &mut Invalid) {
    invalid.require(quantity >= Quantity::ZERO, at, "must not be negative");
    invalid.require(
        quantity.is_whole() || !names::is_extended(name),
        at,
        format_args!("{quantity} must be a whole number"),
    );
    if let Some(page) = name.strip_prefix("hugepages-") {
        let size = page.parse::<Quantity>().ok().filter(|size| *size > Quantity::ZERO && size.is_whole());
        let is_multiple = size.is_some_and(|size| quantity.units() % size.units() == 0);
        invalid.require(is_multiple, at, format_args!("{quantity} must be a multiple of the page size"));
    }
}

fn container_resource_name(name: &str, at: Path<'_>, invalid: &mut Invalid) {
    label_key(name, at, invalid);
    let is_allowed = match name.contains('/') {
        true => names::is_native(name) || names::is_extended(name),
        false => is_pod_level_resource(name) || name == names::EPHEMERAL_STORAGE,
    };
    invalid.require(is_allowed, at, "must be a standard resource, or have a vendor's prefix as nvidia.com/gpu does");
}

fn pod_level(spec: &PodSpec, at: Path<'_>, invalid: &mut Invalid) {
    let (own, field) = (&spec.resources, at.field("resources"));
    let check_name = |name: &str, at: Path<'_>, invalid: &mut Invalid| {
        invalid.require(is_pod_level_resource(name), at, "only cpu, memory and huge pages can be set for a whole pod");
    };
    resources(own, field, check_name, invalid);
    invalid.require(own.claims.is_empty(), field.field("claims"), "cannot be set for a whole pod");
    for (name, needed) in spec.container_requests().iter() {
        let is_enough = own.requests.get(name).is_none_or(|request| request >= needed);
        invalid.require(
            is_enough,
            field.field("requests").entry(name),
            format_args!("must cover the containers' {needed}"),
        );
    }
    for (at, container) in at.field("containers").each(&spec.containers) {
        for (name, limit) in container.resources.limits.iter() {
            let is_within = own.limits.get(name).is_none_or(|whole| limit <= whole);
            invalid.require(is_within, at.field("resources.limits").entry(name), "must not exceed the pod's limit");
        }
    }
}
