//! Where each part of a pod's effective request comes from: which container, and which field or default.

use serde_json::Value;

use crate::model::{Container, PodSpec, Quantity, Text};
use crate::rules::Cycle;

/// The pod's effective request for one resource.
pub struct ResourceRequest {
    pub resource: Text,
    pub amount: i64,
    /// These add up to the amount.
    pub contributions: Vec<Contribution>,
}

pub struct Contribution {
    pub contributor: Contributor,
    /// Empty unless the contributor is a container.
    pub container: Text,
    pub quantity: Quantity,
    pub source: RequestSource,
}

#[derive(Clone, Copy)]
pub enum Contributor {
    Container,
    Sidecar,
    InitContainer,
    /// The pod-level `spec.resources`.
    Pod,
    /// The RuntimeClass's overhead.
    Overhead,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RequestSource {
    Request,
    /// There is no request, so the limit is used.
    Limit,
    /// There is neither, so a LimitRange's default is used.
    LimitRange,
}

/// A container, and where it is in the pod's spec.
#[derive(Clone, Copy)]
pub struct ListedContainer<'a> {
    /// `containers` or `initContainers`.
    pub list: &'static str,
    pub index: usize,
    pub container: &'a Container,
}

impl ListedContainer<'_> {
    pub fn is_init(&self) -> bool {
        self.list == "initContainers"
    }

    pub fn request(&self, resource: &str) -> Option<Quantity> {
        self.container.resources.requests.get(resource).copied()
    }
}

/// `written` is the pod's spec before defaulting and admission.
pub fn of_requests(cycle: &Cycle<'_>, written: &Value) -> Vec<ResourceRequest> {
    let request = |(resource, amount): (&Text, &i64)| ResourceRequest {
        resource: resource.clone(),
        amount: *amount,
        contributions: of_resource(&cycle.pod.spec, written, resource),
    };
    cycle.requests.iter().map(request).collect()
}

/// The containers that are running when the pod needs most of the resource.
///
/// That is either one init container with the sidecars that started before it, or the app containers with all sidecars.
pub fn running_at_peak<'a>(spec: &'a PodSpec, resource: &str) -> Vec<ListedContainer<'a>> {
    let listed = |list, containers: &'a [Container]| {
        containers.iter().enumerate().map(move |(index, container)| ListedContainer { list, index, container })
    };
    let request = |listed: &ListedContainer<'_>| listed.request(resource).unwrap_or_default();

    let mut sidecars = Vec::new();
    let mut sidecars_total = Quantity::ZERO;
    // The init container that needs most so far, its total, and how many sidecars run beside it.
    let mut peak_init = None;
    for init in listed("initContainers", &spec.init_containers) {
        let total = sidecars_total + request(&init);
        if init.container.is_sidecar() {
            sidecars.push(init);
            sidecars_total = total;
        } else if peak_init.is_none_or(|(_, peak, _)| total >= peak) {
            peak_init = Some((init, total, sidecars.len()));
        }
    }

    let apps = listed("containers", &spec.containers);
    let running_total = apps.clone().fold(sidecars_total, |total, app| total + request(&app));
    match peak_init {
        Some((init, total, sidecar_count)) if total > running_total => {
            [init].into_iter().chain(sidecars.into_iter().take(sidecar_count)).collect()
        }
        _ => apps.chain(sidecars).collect(),
    }
}

fn of_resource(spec: &PodSpec, written: &Value, resource: &str) -> Vec<Contribution> {
    let mut contributions = match of_whole_pod(spec, written, resource) {
        Some(whole_pod) => vec![whole_pod],
        None => {
            let containers = running_at_peak(spec, resource).into_iter();
            containers.filter_map(|listed| of_container(listed, written, resource)).collect()
        }
    };
    if let Some(&quantity) = spec.overhead.get(resource) {
        let source = RequestSource::Request;
        contributions.push(Contribution { contributor: Contributor::Overhead, container: "".into(), quantity, source });
    }
    contributions
}

/// A pod-level request that was not written is the containers' sum if they have one, and otherwise the pod's limit.
fn of_whole_pod(spec: &PodSpec, written: &Value, resource: &str) -> Option<Contribution> {
    let quantity = *spec.resources.requests.get(resource)?;
    let is_written = source(written, resource) == RequestSource::Request;
    if !is_written && spec.container_requests().get(resource) == Some(&quantity) {
        return None;
    }
    let source = if is_written { RequestSource::Request } else { RequestSource::Limit };
    Some(Contribution { contributor: Contributor::Pod, container: "".into(), quantity, source })
}

fn of_container(listed: ListedContainer<'_>, written: &Value, resource: &str) -> Option<Contribution> {
    let contributor = if !listed.is_init() {
        Contributor::Container
    } else if listed.container.is_sidecar() {
        Contributor::Sidecar
    } else {
        Contributor::InitContainer
    };
    Some(Contribution {
        contributor,
        container: listed.container.name.clone(),
        quantity: listed.request(resource)?,
        source: source(&written[listed.list][listed.index], resource),
    })
}

/// `written` is a container or a pod spec, as its author wrote it.
fn source(written: &Value, resource: &str) -> RequestSource {
    let resources = &written["resources"];
    if !resources["requests"][resource].is_null() {
        RequestSource::Request
    } else if !resources["limits"][resource].is_null() {
        RequestSource::Limit
    } else {
        RequestSource::LimitRange
    }
}
