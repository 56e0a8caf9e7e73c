//! What a pod asks of a node. The scheduler adds this up in four slightly different ways.

use std::borrow::Cow;

use super::{Container, Map, PodSpec, PodStatus, Quantity, ResourceList, names};

/// Per resource, in the scheduler's units: see [`Quantity::amount`].
pub type Amounts = Map<i64>;

/// What scoring assumes of a container that names no CPU or no memory.
const ASSUMED: [(&str, Quantity); 2] =
    [(names::CPU, Quantity::from_millis(100)), (names::MEMORY, Quantity::from_units(200 << 20))];

impl Amounts {
    pub fn of(&self, resource: &str) -> i64 {
        self.get(resource).copied().unwrap_or(0)
    }

    pub fn gpus(&self) -> i64 {
        self.iter().filter(|(name, _)| names::is_gpu(name)).fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }
}

impl ResourceList {
    pub fn add(&mut self, other: &Self) {
        if self.is_empty() {
            return self.clone_from(other);
        }
        for (name, quantity) in other.iter() {
            let sum = self.or_insert(name, Quantity::ZERO);
            *sum = *sum + *quantity;
        }
    }

    pub fn raise_to(&mut self, other: &Self) {
        for (name, quantity) in other.iter() {
            let most = self.or_insert(name, *quantity);
            *most = (*most).max(*quantity);
        }
    }

    pub fn amounts(&self) -> Amounts {
        let tracked = self.iter().filter(|(name, _)| names::is_tracked(name));
        tracked.map(|(name, quantity)| (name.clone(), quantity.amount(name))).collect()
    }
}

pub fn is_pod_level_resource(resource: &str) -> bool {
    matches!(resource, names::CPU | names::MEMORY) || names::is_hugepages(resource)
}

impl PodSpec {
    /// The most that the containers hold at any moment of the pod's life, by the measure of `of`.
    /// Its second argument says whether the container runs to the end.
    pub fn peak<'a>(&'a self, of: impl Fn(&'a Container, bool) -> Cow<'a, ResourceList>) -> ResourceList {
        let (mut running, mut starting) = (ResourceList::new(), ResourceList::new());
        for container in &self.init_containers {
            if container.is_sidecar() {
                running.add(&of(container, true));
            } else {
                let mut moment = running.clone();
                moment.add(&of(container, false));
                starting.raise_to(&moment);
            }
        }
        for container in &self.containers {
            running.add(&of(container, true));
        }
        running.raise_to(&starting);
        running
    }

    pub fn container_requests(&self) -> ResourceList {
        self.peak(|container, _| Cow::Borrowed(&container.resources.requests))
    }

    /// What the filter counts for an incoming pod.
    pub fn requests(&self) -> Amounts {
        self.whole_pod(self.container_requests()).amounts()
    }

    /// What NodeResourcesFit scores for an incoming pod. It does not see pod-level requests.
    pub fn scored_requests(&self) -> Amounts {
        let mut total = self.peak(|container, _| assume(Cow::Borrowed(&container.resources.requests), &ASSUMED));
        total.add(&self.overhead);
        total.amounts()
    }

    /// What a pod holds on its node, and the same as NodeResourcesFit scores it.
    pub fn requests_when_running(&self, status: &PodStatus) -> (Amounts, Amounts) {
        let held = self.whole_pod(self.peak(|container, lasting| resized(container, lasting, status)));
        let has_pod_level = self.resources.requests.keys().any(|name| is_pod_level_resource(name));
        let assumed: Vec<_> = ASSUMED.into_iter().filter(|(name, _)| !(has_pod_level && held.contains(name))).collect();
        let scored =
            self.whole_pod(self.peak(|container, lasting| assume(resized(container, lasting, status), &assumed)));
        (held.amounts(), scored.amounts())
    }

    fn whole_pod(&self, mut total: ResourceList) -> ResourceList {
        for (name, quantity) in self.resources.requests.iter().filter(|(name, _)| is_pod_level_resource(name)) {
            total.insert(name, *quantity);
        }
        total.add(&self.overhead);
        total
    }
}

fn assume<'a>(mut requests: Cow<'a, ResourceList>, assumed: &[(&str, Quantity)]) -> Cow<'a, ResourceList> {
    for &(name, quantity) in assumed {
        if !requests.contains(name) {
            requests.to_mut().insert(name, quantity);
        }
    }
    requests
}

/// While a resize is under way, a container holds the larger of its old and new sizes.
fn resized<'a>(container: &'a Container, lasting: bool, status: &PodStatus) -> Cow<'a, ResourceList> {
    let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
    let found = statuses.find(|status| lasting && status.name == container.name);
    let Some((actual, allocated)) = found.and_then(|it| Some((it.resources.as_ref()?, &it.allocated_resources))) else {
        return Cow::Borrowed(&container.resources.requests);
    };
    let mut most = actual.requests.clone();
    most.raise_to(allocated);
    if !status.is_resize_infeasible() {
        most.raise_to(&container.resources.requests);
    }
    Cow::Owned(most)
}
