//! What a pod asks of a node. The scheduler adds up a pod's requests in four slightly different ways: for a new pod
//! and for a running one, and each of those for filtering and for scoring. `held_requests` has the running pod's.

use std::borrow::Cow;

use super::{Container, Map, PodSpec, Quantity, ResourceList, names};

/// An amount of each resource, in the scheduler's units: see [`Quantity::amount`].
pub type Amounts = Map<i64>;

/// What scoring assumes of a container that requests no CPU or no memory. The scheduler calls these non-zero requests.
pub(super) const SCORING_DEFAULTS: [(&str, Quantity); 2] =
    [(names::CPU, Quantity::from_millis(100)), (names::MEMORY, Quantity::from_units(200 << 20))];

impl Amounts {
    /// The amount of one resource, which is 0 if it is not listed.
    pub fn of(&self, resource: &str) -> i64 {
        self.get(resource).copied().unwrap_or(0)
    }
}

impl ResourceList {
    /// Adds each quantity of `other` to this list's.
    pub fn add(&mut self, other: &Self) {
        if self.is_empty() {
            self.clone_from(other);
            return;
        }
        for (name, quantity) in other.iter() {
            let sum = self.or_insert(name, Quantity::ZERO);
            *sum = *sum + *quantity;
        }
    }

    /// Makes each quantity the larger of this list's and `other`'s.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, quantity) in other.iter() {
            let larger = self.or_insert(name, *quantity);
            *larger = (*larger).max(*quantity);
        }
    }

    /// The resources that the scheduler keeps account of, in its units.
    pub fn amounts(&self) -> Amounts {
        let tracked = self.iter().filter(|(name, _)| names::is_tracked(name));
        tracked.map(|(name, quantity)| (name.clone(), quantity.amount(name))).collect()
    }
}

/// Whether the resource can be set for a whole pod, in `spec.resources`.
pub fn is_pod_level_resource(resource: &str) -> bool {
    matches!(resource, names::CPU | names::MEMORY) || names::is_hugepages(resource)
}

/// How long a container runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// An ordinary init container ends before the next container starts.
    Startup,
    /// Sidecars and app containers run until the pod ends.
    WholePod,
}

impl PodSpec {
    /// The most that the containers request at any moment of the pod's life.
    pub fn container_requests(&self) -> ResourceList {
        self.peak(|container, _| Cow::Borrowed(&container.resources.requests))
    }

    /// The most that the containers' limits add up to at any moment of the pod's life.
    pub fn container_limits(&self) -> ResourceList {
        self.peak(|container, _| Cow::Borrowed(&container.resources.limits))
    }

    /// Whether its QoS class is BestEffort: it asks for no CPU and no memory at all.
    pub fn is_best_effort(&self) -> bool {
        let resources = self.all_containers().map(|container| &container.resources).chain([&self.resources]);
        let lists = resources.flat_map(|resources| [&resources.requests, &resources.limits]);
        lists
            .flat_map(|list| [list.get(names::CPU), list.get(names::MEMORY)])
            .flatten()
            .all(|set| *set == Quantity::ZERO)
    }

    /// What the filter counts for a new pod.
    pub fn requests(&self) -> Amounts {
        self.with_pod_level_and_overhead(self.container_requests()).amounts()
    }

    /// What NodeResourcesFit scores for a new pod. The plugin does not see pod-level requests here.
    pub fn scored_requests(&self) -> Amounts {
        let mut total =
            self.peak(|container, _| with_defaults(Cow::Borrowed(&container.resources.requests), &SCORING_DEFAULTS));
        total.add(&self.overhead);
        total.amounts()
    }

    /// The largest sum of `resources_of` over the containers that run at one time, for each resource.
    pub(super) fn peak<'a>(
        &'a self,
        resources_of: impl Fn(&'a Container, Lifetime) -> Cow<'a, ResourceList>,
    ) -> ResourceList {
        let mut running = ResourceList::new();
        let mut startup_peak = ResourceList::new();
        for container in &self.init_containers {
            if container.is_sidecar() {
                running.add(&resources_of(container, Lifetime::WholePod));
            } else {
                // An init container runs beside the sidecars that are listed before it.
                let mut with_sidecars = running.clone();
                with_sidecars.add(&resources_of(container, Lifetime::Startup));
                startup_peak.raise_to(&with_sidecars);
            }
        }

        for container in &self.containers {
            running.add(&resources_of(container, Lifetime::WholePod));
        }
        running.raise_to(&startup_peak);
        running
    }

    /// Replaces the containers' total by the pod's own request where it has one, and adds the RuntimeClass's overhead.
    fn with_pod_level_and_overhead(&self, mut total: ResourceList) -> ResourceList {
        for (name, quantity) in self.resources.requests.iter() {
            if is_pod_level_resource(name) {
                total.insert(name, *quantity);
            }
        }
        total.add(&self.overhead);
        total
    }
}

pub(super) fn with_defaults<'a>(
    mut requests: Cow<'a, ResourceList>,
    defaults: &[(&str, Quantity)],
) -> Cow<'a, ResourceList> {
    for &(name, quantity) in defaults {
        if !requests.contains(name) {
            requests.to_mut().insert(name, quantity);
        }
    }
    requests
}
