//! Where each part of a pod's effective request comes from.

use serde_json::Value;

use crate::model::{Container, PodSpec, Quantity, Text};
use crate::rules::Cycle;

#[derive(Clone, Copy)]
pub enum Role {
    Container,
    Sidecar,
    InitContainer,
    Pod,
    Overhead,
}

#[derive(Clone, Copy)]
pub enum Source {
    Request,
    Limit,
    LimitRange,
}

#[derive(Clone)]
pub struct Contribution {
    pub role: Role,
    pub container: Text,
    pub quantity: Quantity,
    pub source: Source,
}

/// `written` is the pod's spec before defaulting and admission.
pub fn of_requests(cycle: &Cycle<'_>, written: &Value) -> Vec<(Text, i64, Vec<Contribution>)> {
    cycle
        .requests
        .iter()
        .map(|(name, amount)| (name.clone(), *amount, of_resource(&cycle.pod.spec, written, name)))
        .collect()
}

fn source(written: &Value, resource: &str) -> Source {
    match (&written["resources"]["requests"][resource], &written["resources"]["limits"][resource]) {
        (Value::Null, Value::Null) => Source::LimitRange,
        (Value::Null, _) => Source::Limit,
        _ => Source::Request,
    }
}

/// The containers that run at the pod's hungriest moment, each with its list's name and its place there.
pub fn at_peak<'a>(spec: &'a PodSpec, resource: &str) -> Vec<(&'static str, usize, &'a Container)> {
    let listed =
        |field, list: &'a [Container]| list.iter().enumerate().map(move |(at, container)| (field, at, container));
    let sidecars_before =
        |end| listed("initContainers", &spec.init_containers[..end]).filter(|(.., it)| it.is_sidecar());
    let starting = listed("initContainers", &spec.init_containers).filter(|(.., it)| !it.is_sidecar());
    let starting = starting.map(|init| [init].into_iter().chain(sidecars_before(init.1)).collect::<Vec<_>>());
    let running = listed("containers", &spec.containers).chain(sidecars_before(spec.init_containers.len())).collect();
    let total = |moment: &Vec<(_, _, &Container)>| {
        moment
            .iter()
            .filter_map(|(.., it)| it.resources.requests.get(resource))
            .fold(Quantity::ZERO, |sum, it| sum + *it)
    };
    // Of equal moments the last wins, which is the running pod.
    starting.chain([running]).max_by_key(total).unwrap_or_default()
}

fn of_resource(spec: &PodSpec, written: &Value, resource: &str) -> Vec<Contribution> {
    let of_pod = |role, source, quantity: Option<&Quantity>| {
        Some(Contribution { role, container: Text::default(), quantity: *quantity?, source })
    };
    let of_container = |(field, at, container): (&str, usize, &Container)| {
        let role = match field {
            "containers" => Role::Container,
            _ if container.is_sidecar() => Role::Sidecar,
            _ => Role::InitContainer,
        };
        let (quantity, source) = (*container.resources.requests.get(resource)?, source(&written[field][at], resource));
        Some(Contribution { role, container: container.name.clone(), quantity, source })
    };
    // A pod-level request that was not written is the containers' sum if they have one, and otherwise the pod's limit.
    let is_written = matches!(source(written, resource), Source::Request);
    let is_sum = !is_written && spec.container_requests().get(resource) == spec.resources.requests.get(resource);
    let whole = of_pod(
        Role::Pod,
        if is_written { Source::Request } else { Source::Limit },
        spec.resources.requests.get(resource),
    );
    let mut parts = match whole.filter(|_| !is_sum) {
        Some(whole) => vec![whole],
        None => at_peak(spec, resource).into_iter().filter_map(of_container).collect(),
    };
    parts.extend(of_pod(Role::Overhead, Source::Request, spec.overhead.get(resource)));
    parts
}
