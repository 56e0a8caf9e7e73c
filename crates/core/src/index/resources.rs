//! How much of each resource every node has, and how much of it is free.

use std::sync::{Arc, LazyLock};

use super::amount_column::AmountColumn;
use super::usage_rows::{NodeRow, Usage, UsageRows};
use super::{Direction, NodeSet, Slot};
use crate::model::{Map, NodeStatus, SharedPodSpec, Text, names};

/// One resource on every node, in the scheduler's units: millicores for CPU, and whole units for the rest.
#[derive(Clone, Default)]
pub struct Resource {
    /// Capacity is kept only for extended resources. Whatever exceeds `allocatable` is an unhealthy device.
    pub capacity: AmountColumn,
    pub allocatable: AmountColumn,
    /// The allocatable amount less the pods' requests. It is negative on an overcommitted node.
    pub free: AmountColumn,
}

/// Every resource that some node has or some bound pod requests.
#[derive(Clone, Default)]
pub struct Resources {
    by_name: Arc<Map<Resource>>,
    /// A second copy of CPU and memory, laid out for scoring.
    usage_rows: UsageRows,
}

impl Resource {
    /// The sum of the requests of the node's pods.
    pub fn used(&self, slot: Slot) -> i64 {
        self.allocatable.at(slot).wrapping_sub(self.free.at(slot))
    }

    /// Keeps in `nodes` those with `amount` free, which must be positive.
    pub fn retain_with_room(&self, nodes: &mut NodeSet, amount: i64) {
        self.free.retain_at_least(nodes, amount);
    }

    /// Keeps in `nodes` those that would have room for `amount` if they were empty.
    pub fn retain_large_enough(&self, nodes: &mut NodeSet, amount: i64) {
        self.allocatable.retain_at_least(nodes, amount);
    }

    /// How many of the node's devices are installed but not allocatable.
    pub fn unhealthy(&self, slot: Slot) -> i64 {
        self.capacity.at(slot).saturating_sub(self.allocatable.at(slot)).max(0)
    }

    /// The members of `among` that have any of the resource, healthy or not.
    pub fn present_on(&self, among: &NodeSet) -> NodeSet {
        let mut healthy = among.clone();
        self.allocatable.retain_at_least(&mut healthy, 1);
        let mut installed = among.clone();
        self.capacity.retain_at_least(&mut installed, 1);
        healthy.union_with(&installed);
        healthy
    }

    /// Gives one node these amounts, in a private copy that counts something other than the node's status.
    pub fn set(&mut self, slot: Slot, allocatable: i64, free: i64) {
        for (column, amount) in
            [(&mut self.capacity, allocatable), (&mut self.allocatable, allocatable), (&mut self.free, free)]
        {
            column.add(slot, amount.wrapping_sub(column.at(slot)));
        }
    }

    pub(super) fn usage(&self, slot: Slot) -> Usage {
        let used = self.used(slot);
        Usage { allocatable: self.allocatable.at(slot), used, scored: used }
    }

    fn add_allocatable(&mut self, slot: Slot, amount: i64) {
        self.allocatable.add(slot, amount);
        self.free.add(slot, amount);
    }

    /// Whether no node has the resource and no pod requests it.
    fn is_empty(&self) -> bool {
        self.allocatable.is_empty() && self.free.is_empty() && self.capacity.is_empty()
    }
}

impl Resources {
    /// Looks up a resource. One that no node has is zero everywhere.
    pub fn get(&self, name: &str) -> &Resource {
        static NONE: LazyLock<Resource> = LazyLock::new(Resource::default);
        self.by_name.get(name).unwrap_or(&NONE)
    }

    /// Replaces an extended resource, in a private copy.
    pub fn replace(&mut self, name: &str, resource: Resource) {
        Arc::make_mut(&mut self.by_name).insert(name, resource);
    }

    /// The node's CPU and memory, for scoring.
    pub fn row(&self, slot: Slot) -> NodeRow<'_> {
        self.usage_rows.row(slot)
    }

    /// The CPU and memory of each of `nodes`, for scoring.
    pub fn rows(&self, nodes: &NodeSet) -> Vec<NodeRow<'_>> {
        self.usage_rows.rows(nodes)
    }

    /// The resources that some node offers.
    pub fn offered(&self) -> impl Iterator<Item = (&Text, &Resource)> {
        self.by_name.iter().filter(|(_, resource)| !resource.allocatable.is_empty())
    }

    /// Adds or removes a node's capacity and allocatable amounts.
    pub(super) fn change_node(&mut self, slot: Slot, status: &NodeStatus, direction: Direction) {
        for (name, &amount) in status.capacity.amounts().iter() {
            if names::is_extended(name) && amount != 0 {
                self.update(name, direction, |resource| resource.capacity.add(slot, direction.signed(amount)));
            }
        }

        let allocatable = status.allocatable.amounts();
        for (name, &amount) in allocatable.iter() {
            self.update(name, direction, |resource| resource.add_allocatable(slot, direction.signed(amount)));
        }
        self.usage_rows.change_node(slot, &allocatable, direction);
    }

    /// Adds a pod's requests to what the node has in use, or removes them.
    pub(super) fn change_pod(&mut self, slot: Slot, pod: &SharedPodSpec, direction: Direction) {
        for (name, &amount) in pod.requests.iter() {
            let freed = direction.opposite().signed(amount);
            self.update(name, direction, |resource| resource.free.add(slot, freed));
        }
        self.usage_rows.change_pod(slot, pod, direction);
    }

    /// Applies `change` to one resource, and forgets the resource if a removal leaves nothing of it.
    fn update(&mut self, name: &str, direction: Direction, change: impl FnOnce(&mut Resource)) {
        let by_name = Arc::make_mut(&mut self.by_name);
        let resource = by_name.or_default(name);
        change(resource);
        if direction == Direction::Remove && resource.is_empty() {
            by_name.remove(name);
        }
    }
}
