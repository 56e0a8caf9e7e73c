//! The main cause when the suitable nodes lack a resource: it is absent, too small, unhealthy, taken or fragmented.

use super::{InitReservation, LastStage, MainCause, NODES_SAMPLED, RequestOrigin};
use crate::decide::explain::near_miss;
use crate::index::Slot;
use crate::model::{PodInfo, PodSpec, Quantity, Text, names};
use crate::rules::supply_of;

impl LastStage<'_> {
    pub(super) fn not_offered(&self, name: &Text) -> MainCause {
        let resources = &self.cycle.cluster.resources;
        let accelerators = self.cycle.accelerators();
        let offered = resources.offered().map(|(other, _)| other).filter(|other| *other != name);
        let (gpus, others): (Vec<_>, Vec<_>) = offered.partition(|other| accelerators.is_gpu(other));
        MainCause::NotOffered {
            resource: name.clone(),
            is_on_other_nodes: !resources.get(name).allocatable.is_empty(),
            nearest: near_miss::nearest_resource(name, others.iter().chain(&gpus).copied(), accelerators).cloned(),
            other_gpus: if accelerators.is_gpu(name) { gpus.into_iter().cloned().collect() } else { Vec::new() },
        }
    }

    pub(super) fn too_small(&self, name: &Text) -> MainCause {
        let resource = supply_of(self.cycle, name, self.suitable);
        let allocatable = |node| resource.allocatable.at(node);
        self.unhealthy(name, allocatable).unwrap_or_else(|| MainCause::TooSmall {
            resource: name.clone(),
            requested: self.cycle.requests.of(name),
            origin: self.request_origin(name),
            largest: self.most_on_a_suitable_node(allocatable),
        })
    }

    pub(super) fn not_free(&self, name: &Text) -> MainCause {
        let resource = name.clone();
        let requested = self.cycle.requests.of(name);
        let origin = self.request_origin(name);

        let now = supply_of(self.cycle, name, self.suitable);
        let vacated = self.cycle.cluster.vacated();
        let once_vacated = vacated.resources.get(name);
        let most_left = self.most_on_a_suitable_node(|node| {
            let is_served_by_class = once_vacated.allocatable.at(node) <= 0;
            if is_served_by_class { now.allocatable.at(node) } else { once_vacated.free.at(node) }
        });
        if most_left < requested {
            return MainCause::HeldByDaemonSets { resource, requested, origin, most_left };
        }

        let free_on = |node| now.free.at(node).max(0);
        let most_free = self.most_on_a_suitable_node(free_on);
        if !names::is_extended(name) {
            return MainCause::NoRoom { resource, requested, origin, most_free, reserved: self.init_reservation(name) };
        }

        let free = self.suitable.ones().map(free_on).fold(0, i64::saturating_add);
        let nodes = self.suitable_nodes();
        if free >= requested {
            return MainCause::Fragmented { resource, requested, free, most_free, nodes };
        }
        self.unhealthy(name, free_on).unwrap_or(MainCause::Taken { resource, requested, free, nodes })
    }

    fn most_on_a_suitable_node(&self, amount_on: impl Fn(Slot) -> i64) -> i64 {
        self.suitable.ones().map(amount_on).fold(0, i64::max)
    }

    /// Finds a node on which the request would be met if its unhealthy devices were added to `amount_on`.
    fn unhealthy(&self, name: &Text, amount_on: impl Fn(Slot) -> i64) -> Option<MainCause> {
        let nodes = self.cycle.nodes();
        let resource = self.cycle.cluster.resources.get(name);
        let requested = self.cycle.requests.of(name);
        let would_do_if_repaired = |&node: &Slot| {
            let unhealthy = resource.unhealthy(node);
            unhealthy > 0 && amount_on(node).saturating_add(unhealthy) >= requested
        };
        let node = self.suitable.ones().filter(would_do_if_repaired).min_by_key(|&node| nodes.name(node))?;
        Some(MainCause::Unhealthy {
            resource: name.clone(),
            requested,
            node: nodes.name(node).clone(),
            unhealthy: resource.unhealthy(node),
            capacity: resource.capacity.at(node),
        })
    }

    fn request_origin(&self, name: &Text) -> RequestOrigin {
        let spec = &self.cycle.pod.spec;
        if spec.resources.requests.contains(name) {
            RequestOrigin::Pod
        } else if peak_request(spec, name) > lasting_request(spec, name) {
            RequestOrigin::InitContainer
        } else {
            RequestOrigin::Containers
        }
    }

    fn init_reservation(&self, name: &Text) -> Option<InitReservation> {
        let cluster = self.cycle.cluster;
        let requested = self.cycle.requests.of(name);
        cluster.nodes.in_order(self.suitable).take(NODES_SAMPLED).find_map(|node| {
            let lacking = requested.saturating_sub(cluster.resources.get(name).free.at(node));
            let reserves_all_that_is_lacking = |pod: &PodInfo| {
                let spec = pod.spec();
                !spec.init_containers.is_empty()
                    && (peak_request(spec, name) - lasting_request(spec, name)).amount(name) >= lacking
            };
            let pod = cluster.pods_by_node.first_on(node, reserves_all_that_is_lacking)?;
            let amount = peak_request(pod.spec(), name).amount(name);
            Some(InitReservation { node: cluster.nodes.name(node).clone(), pod: pod.key.clone(), amount })
        })
    }
}

/// The most that the pod's containers request at any one time, init containers included.
fn peak_request(spec: &PodSpec, resource: &str) -> Quantity {
    spec.container_requests().get(resource).copied().unwrap_or_default()
}

/// What the pod's long-running containers request together.
fn lasting_request(spec: &PodSpec, resource: &str) -> Quantity {
    let requests = spec.lasting_containers().filter_map(|container| container.resources.requests.get(resource));
    requests.fold(Quantity::ZERO, |sum, request| sum + *request)
}
