use std::sync::{Arc, LazyLock};

use super::amount_column::AmountColumn;
use super::usage_rows::{NodeRow, Usage, UsageRows};
use super::{NodeSet, Slot};
use crate::index::PercentDivisor;
use crate::model::{Map, NodeStatus, SharedPodSpec, Text, names};

/// One resource on every node, in the scheduler's units.
#[derive(Clone, Default)]
pub struct Resource {
    /// Kept only for extended resources, where what exceeds `allocatable` is unhealthy.
    pub capacity: AmountColumn,
    pub allocatable: AmountColumn,
    /// Negative on an overcommitted node.
    pub free: AmountColumn,
}

#[derive(Clone, Default)]
pub struct Resources {
    by_name: Arc<Map<Resource>>,
    usage_rows: UsageRows,
}

impl Resource {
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

    pub fn unhealthy(&self, slot: Slot) -> i64 {
        self.capacity.at(slot).saturating_sub(self.allocatable.at(slot)).max(0)
    }

    /// The members of `among` that have any of the resource, healthy or not.
    pub fn present_on(&self, among: &NodeSet) -> NodeSet {
        let (mut healthy, mut installed) = (among.clone(), among.clone());
        self.allocatable.retain_at_least(&mut healthy, 1);
        self.capacity.retain_at_least(&mut installed, 1);
        healthy.union_with(&installed);
        healthy
    }

    pub(super) fn load(&self, slot: Slot) -> Usage {
        let used = self.used(slot);
        Usage { allocatable: PercentDivisor::new(self.allocatable.at(slot)), used, scored: used }
    }

    fn offer(&mut self, slot: Slot, amount: i64) {
        self.allocatable.add(slot, amount);
        self.free.add(slot, amount);
    }
}

impl Resources {
    /// All zeros for a resource that no node has.
    pub fn get(&self, name: &str) -> &Resource {
        static NONE: LazyLock<Resource> = LazyLock::new(Resource::default);
        self.by_name.get(name).unwrap_or(&NONE)
    }

    pub fn site(&self, slot: Slot) -> NodeRow<'_> {
        self.usage_rows.site(slot)
    }

    pub fn sites(&self, nodes: &NodeSet) -> Vec<NodeRow<'_>> {
        self.usage_rows.sites(nodes)
    }

    /// The resources that some node offers.
    pub fn offered(&self) -> impl Iterator<Item = (&Text, &Resource)> {
        self.by_name.iter().filter(|(_, resource)| !resource.allocatable.is_empty())
    }

    /// As they would be with no pod on any node.
    pub fn vacated(&self) -> Self {
        let vacate = |it: &Resource| Resource { free: it.allocatable.clone(), ..it.clone() };
        Self {
            by_name: Arc::new(self.by_name.iter().map(|(name, it)| (name.clone(), vacate(it))).collect()),
            usage_rows: self.usage_rows.vacated(),
        }
    }

    /// `sign` is 1 to add what a node offers and -1 to take it away.
    pub(super) fn offer(&mut self, slot: Slot, status: &NodeStatus, sign: i64) {
        for (name, amount) in
            status.capacity.amounts().iter().filter(|&(name, &it)| names::is_extended(name) && it != 0)
        {
            self.change(name, sign < 0, |resource| resource.capacity.add(slot, amount.wrapping_mul(sign)));
        }
        let amounts = status.allocatable.amounts();
        for (name, amount) in amounts.iter() {
            self.change(name, sign < 0, |resource| resource.offer(slot, amount.wrapping_mul(sign)));
        }
        self.usage_rows.offer(slot, &amounts, sign);
    }

    /// `sign` is 1 when a pod arrives and -1 when it leaves.
    pub(super) fn occupy(&mut self, slot: Slot, pod: &SharedPodSpec, sign: i64) {
        for (name, amount) in pod.requests.iter() {
            self.change(name, sign < 0, |resource| resource.free.add(slot, amount.wrapping_mul(-sign)));
        }
        self.usage_rows.occupy(slot, pod, sign);
    }

    fn change(&mut self, name: &str, may_vanish: bool, change: impl FnOnce(&mut Resource)) {
        let by_name = Arc::make_mut(&mut self.by_name);
        let resource = by_name.or_default(name);
        change(resource);
        if may_vanish && [&resource.allocatable, &resource.free, &resource.capacity].iter().all(|it| it.is_empty()) {
            by_name.remove(name);
        }
    }
}
