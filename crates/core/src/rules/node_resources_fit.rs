//! The NodeResourcesFit plugin: rejects nodes that lack a resource that the pod requests. `score` has its scoring
//! strategies.

mod score;

use smallvec::SmallVec;

pub use self::score::{interpolate, is_scored, score};
use super::{Cause, Cycle, Detail, Filter, FilterState, Prepared, Rejection, dynamic_resources};
use crate::index::{Direction, LANES, NodeSet, Nodes, Resource, Slot, difference, lanes};
use crate::model::shared_gpus::HAMI_RESOURCES;
use crate::model::{PodInfo, Profile, Text, names};

struct NodeResourcesFit<'a> {
    nodes: &'a Nodes,
    /// Scalar resources such as GPUs come first. They rule out the most nodes, which the later scans then skip.
    requests: Vec<ResourceRequest<'a>>,
}

/// The pod's request for one resource.
struct ResourceRequest<'a> {
    name: Text,
    /// The amount is always positive.
    amount: i64,
    /// The amounts of this resource on every node.
    resource: &'a Resource,
    /// Whether a DeviceClass backs this extended resource. If so, DynamicResources judges the nodes that have none.
    may_come_from_devices: bool,
}

pub fn prepare<'a>(cycle: &Cycle<'a>) -> Prepared<'a> {
    let mut requests = Vec::new();
    for (name, &amount) in cycle.requests.iter() {
        let is_hamis = || {
            cycle.cluster.shared_gpus.has_hami()
                && HAMI_RESOURCES.contains(&name.as_str())
                && cycle.pod.spec.is_for_hami()
        };
        if amount > 0 && !is_ignored(cycle.profile, name) && !is_hamis() {
            requests.push(ResourceRequest::new(name.clone(), amount, cycle));
        }
    }
    // Every pod also takes one of the node's allocatable pods.
    requests.push(ResourceRequest::new(Text::new_static(names::PODS), 1, cycle));

    requests.sort_by_key(|request| !names::is_scalar(&request.name));
    Some(Box::new(NodeResourcesFit { nodes: cycle.nodes(), requests }))
}

/// Whether the profile tells the filter to ignore the resource. Only extended resources can be ignored.
fn is_ignored(profile: &Profile, resource: &Text) -> bool {
    let is_in_group = |group: &Text| resource.split('/').next() == Some(group);
    let is_listed =
        profile.ignored_resources.contains(resource) || profile.ignored_resource_groups.iter().any(is_in_group);
    is_listed && names::is_extended(resource)
}

impl<'a> ResourceRequest<'a> {
    fn new(name: Text, amount: i64, cycle: &Cycle<'a>) -> Self {
        let resource = cycle.cluster.resources.get(&name);
        let may_come_from_devices = dynamic_resources::class_behind(cycle, &name).is_some();
        Self { name, amount, resource, may_come_from_devices }
    }

    /// The members of `among` that have too little of the resource free.
    fn failing_nodes(&self, among: &NodeSet) -> NodeSet {
        let mut with_room = among.clone();
        self.resource.retain_with_room(&mut with_room, self.amount);

        let mut failing = difference(among, &with_room);
        if self.may_come_from_devices {
            self.resource.retain_large_enough(&mut failing, 1);
        }
        failing
    }

    /// The cause on a node that would have enough if it were empty.
    fn taken(&self) -> Cause {
        if self.name == names::PODS { Cause::TooManyPods } else { Cause::Taken(self.name.clone()) }
    }

    /// The cause on a node whose whole allocatable amount is too little.
    fn too_small(&self) -> Cause {
        if self.name == names::PODS { Cause::TooManyPods } else { Cause::TooSmall(self.name.clone()) }
    }

    fn shortfall(&self, node: Slot, nodes: &Nodes) -> Detail {
        let capacity = nodes.get(node).status.capacity.get(&self.name);
        Detail::Shortfall {
            resource: self.name.clone(),
            requested: self.amount,
            used: self.resource.used(node),
            allocatable: self.resource.allocatable.at(node),
            capacity: capacity.map_or(0, |capacity| capacity.amount(&self.name)),
        }
    }
}

impl Filter for NodeResourcesFit<'_> {
    fn rejections(&self, among: &NodeSet) -> Vec<Rejection<'_>> {
        let mut rejections = Vec::with_capacity(2 * self.requests.len());
        for request in &self.requests {
            let failing = request.failing_nodes(among);
            let mut large_enough = failing.clone();
            request.resource.retain_large_enough(&mut large_enough, request.amount);

            let explain = move |node| request.shortfall(node, self.nodes);
            rejections.push(Rejection::new(request.too_small(), difference(&failing, &large_enough), explain));
            rejections.push(Rejection::new(request.taken(), large_enough, explain));
        }
        rejections
    }

    fn retain(&self, nodes: &mut NodeSet) {
        for request in &self.requests {
            if request.may_come_from_devices {
                nodes.difference_with(&request.failing_nodes(nodes));
            } else {
                request.resource.retain_with_room(nodes, request.amount);
            }
        }
    }

    fn state_on(&self, node: Slot) -> Option<Box<dyn FilterState + '_>> {
        let mut free = SmallVec::new();
        for request in &self.requests {
            let is_left_to_devices = request.may_come_from_devices && request.resource.allocatable.at(node) <= 0;
            if !is_left_to_devices {
                free.push((request, request.resource.free.at(node)));
            }
        }
        Some(Box::new(FitState { node, free }))
    }

    fn limit_copies(&self, nodes: &NodeSet, room: &mut [u32]) {
        for &ResourceRequest { amount, resource, may_come_from_devices, .. } in &self.requests {
            // Each word of the node set lines up with one chunk of the resource's columns.
            for (word, &bits) in nodes.as_slice().iter().enumerate() {
                let free = resource.free.values(word);
                let allocatable = resource.allocatable.values(word);
                for lane in lanes(bits) {
                    if may_come_from_devices && allocatable[lane] <= 0 {
                        continue;
                    }
                    // Division is slow, so multiply first to see whether this resource lowers the number at all.
                    let copies = &mut room[word * LANES + lane];
                    if free[lane] < amount.saturating_mul((*copies).into()) {
                        *copies = (free[lane].max(0) / amount) as u32;
                    }
                }
            }
        }
    }
}

struct FitState<'a> {
    node: Slot,
    /// Each request, with the amount of its resource that is now free on the node.
    free: SmallVec<[(&'a ResourceRequest<'a>, i64); 4]>,
}

impl FilterState for FitState<'_> {
    fn shift(&mut self, pod: &PodInfo, direction: Direction) {
        for (request, free) in &mut self.free {
            *free = free.wrapping_sub(direction.signed(pod.shared.requests.of(&request.name)));
        }
    }

    fn causes(&self, causes: &mut Vec<Cause>) {
        for &(request, free) in &self.free {
            if request.amount > free {
                let is_large_enough = request.amount <= request.resource.allocatable.at(self.node);
                causes.push(if is_large_enough { request.taken() } else { request.too_small() });
            }
        }
    }
}
