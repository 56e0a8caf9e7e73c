//! What a running pod holds on its node.
//!
//! That is what its spec requests, except during an in-place resize. Then the spec has the desired size, and the status
//! has the size that the kubelet has allocated and the one that is actually in force. The pod holds the largest of the
//! three, and releases differ in how they find it.

use std::borrow::Cow;

use super::requests::{Lifetime, SCORING_DEFAULTS, with_defaults};
use super::{
    Amounts, Behaviour, Container, ContainerStatus, Features, Gate, PodSpec, PodStatus, Quantity, ResourceList,
    is_pod_level_resource,
};

static NOTHING: ResourceList = ResourceList::new();

/// What a running pod holds, in the scheduler's two ways of counting.
pub struct HeldRequests {
    /// As the filter counts it.
    pub filtered: Amounts,
    /// As NodeResourcesFit scores it, with a little assumed for a container that requests no CPU or no memory.
    pub scored: Amounts,
}

/// The requests that are assumed of a container that lacks them.
type Defaults<'a> = &'a [(&'a str, Quantity)];

struct RunningPod<'a> {
    spec: &'a PodSpec,
    status: &'a PodStatus,
    features: Features,
    /// Whether the kubelet has refused the desired size, which then does not count.
    is_infeasible: bool,
}

impl HeldRequests {
    pub fn of(spec: &PodSpec, status: &PodStatus, features: Features) -> Self {
        let pod = RunningPod { spec, status, features, is_infeasible: status.is_resize_infeasible() };
        let filtered = pod.total(&[]);
        if !features.has(Behaviour::SidecarsAddToScoredRequests) {
            return Self { filtered: filtered.amounts(), scored: pod.scored_with_sidecars_apart().amounts() };
        }

        // A pod with pod-level requests gets a default only for a resource that it does not request at all.
        let needs_default = |name: &str| !pod.has_pod_level_requests() || !filtered.contains(name);
        let defaults: Vec<_> = SCORING_DEFAULTS.into_iter().filter(|(name, _)| needs_default(name)).collect();
        Self { filtered: filtered.amounts(), scored: pod.total(&defaults).amounts() }
    }
}

impl Features {
    /// Whether every running pod holds the same requests and host ports under both.
    pub fn counts_pods_as(self, other: Self) -> bool {
        let gates =
            [Gate::InPlacePodVerticalScaling, Gate::PodLevelResources, Gate::InPlacePodLevelResourcesVerticalScaling];
        let behaviours =
            [Behaviour::SidecarsAddToScoredRequests, Behaviour::SidecarPortsCount, Behaviour::ResizesCompareTotals];
        gates.into_iter().all(|gate| self.is_on(gate) == other.is_on(gate))
            && behaviours.into_iter().all(|behaviour| self.has(behaviour) == other.has(behaviour))
    }
}

impl<'a> RunningPod<'a> {
    fn total(&self, defaults: Defaults<'_>) -> ResourceList {
        let mut total = if !self.features.is_on(Gate::InPlacePodVerticalScaling) || !self.status.has_sizes() {
            self.sum(defaults, |container| &container.resources.requests)
        } else if self.features.has(Behaviour::ResizesCompareTotals) {
            self.largest_of_sums(defaults)
        } else {
            self.spec.peak(|container, lifetime| with_defaults(self.largest_size(container, lifetime), defaults))
        };

        if self.has_pod_level_requests() {
            for (name, quantity) in self.pod_level_requests().iter() {
                if is_pod_level_resource(name) {
                    total.insert(name, *quantity);
                }
            }
        }
        total.add(&self.spec.overhead);
        total
    }

    /// The larger of the app containers' total and of the peak while init containers start, sidecars among them. A
    /// default goes to each app container, but only once to all that run at a moment of the start.
    fn scored_with_sidecars_apart(&self) -> ResourceList {
        let mut total = ResourceList::new();
        for container in &self.spec.containers {
            let size = if self.features.is_on(Gate::InPlacePodVerticalScaling) {
                self.largest_size(container, Lifetime::WholePod)
            } else {
                Cow::Borrowed(&container.resources.requests)
            };
            total.add(&with_defaults(size, &SCORING_DEFAULTS));
        }

        let mut sidecars = ResourceList::new();
        for container in &self.spec.init_containers {
            let mut running = sidecars.clone();
            running.add(&container.resources.requests);
            total.raise_to(&with_defaults(Cow::Borrowed(&running), &SCORING_DEFAULTS));
            if container.is_sidecar() {
                sidecars = running;
            }
        }
        total.add(&self.spec.overhead);
        total
    }

    fn sum(&self, defaults: Defaults<'_>, size_of: impl Fn(&'a Container) -> &'a ResourceList) -> ResourceList {
        self.spec.peak(|container, _| with_defaults(Cow::Borrowed(size_of(container)), defaults))
    }

    fn status_of(&self, container: &Container) -> Option<&'a ContainerStatus> {
        let mut statuses = self.status.container_statuses.iter().chain(&self.status.init_container_statuses);
        statuses.find(|status| status.name == container.name)
    }

    /// The largest of one container's three sizes. The status of an ordinary init container is not read.
    fn largest_size(&self, container: &'a Container, lifetime: Lifetime) -> Cow<'a, ResourceList> {
        let desired = &container.resources.requests;
        if lifetime == Lifetime::WholePod
            && let Some(status) = self.status_of(container)
            && let Some(actual) = &status.resources
        {
            return Cow::Owned(self.largest(desired, &status.allocated_resources, &actual.requests));
        }
        Cow::Borrowed(desired)
    }

    /// The largest of the containers' three totals. The pod's own status has two of them ready, if it is complete.
    fn largest_of_sums(&self, defaults: Defaults<'_>) -> ResourceList {
        let desired = self.sum(defaults, |container| &container.resources.requests);
        if let Some(actual) = self.actual_pod_size()
            && !actual.is_empty()
            && !self.status.allocated_resources.is_empty()
        {
            return self.largest(&desired, &self.status.allocated_resources, actual);
        }

        let allocated = self.sum(defaults, |container| self.allocated_size(container));
        let actual = self.sum(defaults, |container| self.actual_size(container));
        self.largest(&desired, &allocated, &actual)
    }

    fn allocated_size(&self, container: &'a Container) -> &'a ResourceList {
        match self.status_of(container) {
            Some(status) if !status.allocated_resources.is_empty() => &status.allocated_resources,
            _ if self.is_infeasible => &NOTHING,
            _ => &container.resources.requests,
        }
    }

    fn actual_size(&self, container: &'a Container) -> &'a ResourceList {
        match self.status_of(container).and_then(|status| status.resources.as_ref()) {
            Some(actual) if !actual.requests.is_empty() => &actual.requests,
            _ => self.allocated_size(container),
        }
    }

    fn has_pod_level_requests(&self) -> bool {
        self.features.is_on(Gate::PodLevelResources)
            && self.spec.resources.requests.keys().any(|name| is_pod_level_resource(name))
    }

    /// The requests that are in force for the whole pod, if its status has them and the scheduler reads them.
    fn actual_pod_size(&self) -> Option<&'a ResourceList> {
        let is_read = self.features.is_on(Gate::InPlacePodVerticalScaling)
            && self.features.is_on(Gate::InPlacePodLevelResourcesVerticalScaling);
        if is_read { self.status.resources.as_ref().map(|actual| &actual.requests) } else { None }
    }

    fn pod_level_requests(&self) -> Cow<'a, ResourceList> {
        let desired = &self.spec.resources.requests;
        let Some(actual) = self.actual_pod_size() else { return Cow::Borrowed(desired) };
        let largest = self.largest(desired, &self.status.allocated_resources, actual);
        if self.features.has(Behaviour::ResizesCompareTotals) {
            return Cow::Owned(largest);
        }

        // Only the resources that the spec names count.
        let named = desired.keys().map(|name| (name.clone(), largest.get(name).copied().unwrap_or_default()));
        Cow::Owned(named.collect())
    }

    fn largest(&self, desired: &ResourceList, allocated: &ResourceList, actual: &ResourceList) -> ResourceList {
        let mut largest = actual.clone();
        largest.raise_to(allocated);
        if !self.is_infeasible {
            largest.raise_to(desired);
        }
        largest
    }
}

impl PodStatus {
    /// Whether it says anything of the pod's size.
    pub(super) fn has_sizes(&self) -> bool {
        !self.container_statuses.is_empty()
            || !self.init_container_statuses.is_empty()
            || self.resources.is_some()
            || self.is_resize_infeasible()
    }

    /// Drops the sizes if the spec's are the largest in every way of counting, as they are unless a pod shrinks.
    pub(super) fn drop_settled_sizes(&mut self, spec: &PodSpec) {
        let exceeds_spec = |status: &ContainerStatus| {
            let Some(container) = spec.all_containers().find(|container| container.name == status.name) else {
                return false;
            };
            let desired = &container.resources.requests;
            exceeds(&status.allocated_resources, desired)
                || status.resources.as_ref().is_some_and(|actual| exceeds(&actual.requests, desired))
        };
        let mut statuses = self.container_statuses.iter().chain(&self.init_container_statuses);
        if self.is_resize_infeasible() || statuses.any(exceeds_spec) {
            return;
        }
        self.container_statuses = Vec::new();
        self.init_container_statuses = Vec::new();

        // Beside pod-level requests even a smaller size can count, since it replaces the containers' total.
        let can_count = self.resources.as_ref().is_some_and(|actual| {
            let desired = spec.container_requests();
            spec.has_pod_level_resources()
                || exceeds(&actual.requests, &desired)
                || exceeds(&self.allocated_resources, &desired)
        });
        if !can_count {
            self.resources = None;
            self.allocated_resources = ResourceList::new();
        }
    }
}

/// Whether `size` has more of any resource than `desired`, or has one that `desired` lacks.
fn exceeds(size: &ResourceList, desired: &ResourceList) -> bool {
    size.iter().any(|(name, quantity)| desired.get(name).is_none_or(|wanted| quantity > wanted))
}
