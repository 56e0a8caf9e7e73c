//! Kueue's state, kept up to date so that a decision walks no Workloads: what each ClusterQueue uses, who holds that,
//! and who waits in each LocalQueue.

mod forest;

use std::cmp::Reverse;
use std::sync::Arc;

use imbl::OrdMap;
use jiff::Timestamp;
use once_cell::race::OnceBox;

pub use self::forest::{Forest, Inactive, Quota, Tree, TreeNode};
use super::Direction;
use crate::model::kueue::{KueueWorkload, PodSetAssignment, QuotaAdmission};
use crate::model::{Amounts, Binding, Catalog, Key, Object, PodInfo, Text, names};

/// What quota is kept by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlavorResource {
    pub flavor: Text,
    pub resource: Text,
}

/// The narrowest kind of topology domain.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Leaf {
    /// By its host name. Flavors that overlap share it.
    Node(Text),
    Pool {
        flavor: Text,
        values: Vec<Text>,
    },
}

/// A Workload that holds quota, with what it holds.
pub struct Holder {
    pub workload: Arc<KueueWorkload>,
    pub quota: Vec<(FlavorResource, i64)>,
    pub room: Vec<(Leaf, Amounts)>,
}

/// The order in which Kueue picks victims within one ClusterQueue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct VictimOrder {
    /// One that is being evicted already goes first.
    pub is_running: bool,
    pub priority: i32,
    newest_first: Reverse<Timestamp>,
    uid: Text,
    key: Key,
}

/// The order in which a queue offers its Workloads.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueOrder {
    pub priority: Reverse<i32>,
    pub queued_at: Timestamp,
    pub uid: Text,
    pub key: Key,
}

/// What one ClusterQueue's Workloads hold.
#[derive(Clone, Default)]
pub struct QueueUse {
    pub usage: Vec<(FlavorResource, i64)>,
    pub holders: OrdMap<VictimOrder, Arc<Holder>>,
}

#[derive(Clone, Default)]
pub struct QueueIndex {
    by_cluster_queue: OrdMap<Text, Arc<QueueUse>>,
    /// By LocalQueue.
    pending: OrdMap<Key, OrdMap<QueueOrder, Arc<KueueWorkload>>>,
    /// The room that topology assignments take.
    assigned_room: OrdMap<Leaf, Amounts>,
    /// By node's name, the requests of the bound pods that such an assignment counts already.
    assigned_pods: OrdMap<Text, Amounts>,
    /// Queues change seldom, and then many at once. So this is made on first use after a change.
    forest: Arc<OnceBox<Forest>>,
}

impl QueueIndex {
    /// `catalog` is that of the same snapshot.
    pub fn forest(&self, catalog: &Catalog) -> &Forest {
        self.forest.get_or_init(|| Box::new(Forest::of(catalog)))
    }

    pub fn use_of(&self, cluster_queue: &Text) -> Option<&QueueUse> {
        self.by_cluster_queue.get(cluster_queue).map(Arc::as_ref)
    }

    /// In the queue's order.
    pub fn pending_in(&self, local_queue: &Key) -> impl Iterator<Item = (&QueueOrder, &Arc<KueueWorkload>)> + use<'_> {
        self.pending.get(local_queue).into_iter().flatten()
    }

    pub fn all_pending(&self) -> impl Iterator<Item = &Arc<KueueWorkload>> {
        self.pending.values().flat_map(OrdMap::values)
    }

    pub fn pending_count(&self, local_queue: &Key) -> usize {
        self.pending.get(local_queue).map_or(0, OrdMap::len)
    }

    pub fn assigned_room(&self, leaf: &Leaf) -> Option<&Amounts> {
        self.assigned_room.get(leaf)
    }

    pub fn assigned_pods(&self, node: &Text) -> Option<&Amounts> {
        self.assigned_pods.get(node)
    }

    pub(super) fn change(&mut self, object: &Object, direction: Direction) {
        match object {
            Object::Pod(pod) => self.change_pod(pod, direction),
            Object::KueueWorkload(workload) => match workload.reservation() {
                Some(admission) => self.change_holder(workload, admission, direction),
                None if workload.is_pending() => self.change_pending(workload, direction),
                None => {}
            },
            Object::ClusterQueue(_)
            | Object::Cohort(_)
            | Object::LocalQueue(_)
            | Object::ResourceFlavor(_)
            | Object::Topology(_)
            | Object::AdmissionCheck(_) => self.forest = Arc::default(),
            _ => {}
        }
    }

    fn change_pod(&mut self, pod: &PodInfo, direction: Direction) {
        let mut annotations = pod.shared.template.annotations.iter();
        if let Binding::Bound(node) = &pod.binding
            && annotations.any(|(key, _)| key.starts_with(names::KUEUE_POD_SET) && key.ends_with("-topology"))
        {
            change_total(&mut self.assigned_pods, node, &pod.shared.requests, direction);
        }
    }

    fn change_pending(&mut self, workload: &Arc<KueueWorkload>, direction: Direction) {
        let local_queue = Key::new(&workload.metadata.namespace, &workload.spec.queue_name);
        let queue = self.pending.entry(local_queue.clone()).or_default();
        match direction {
            Direction::Add => queue.insert(QueueOrder::of(workload), workload.clone()),
            Direction::Remove => queue.remove(&QueueOrder::of(workload)),
        };
        if queue.is_empty() {
            self.pending.remove(&local_queue);
        }
    }

    fn change_holder(&mut self, workload: &Arc<KueueWorkload>, admission: &QuotaAdmission, direction: Direction) {
        let holder = Holder::new(workload, admission);
        for (leaf, amounts) in &holder.room {
            change_total(&mut self.assigned_room, leaf, amounts, direction);
        }

        let queue = Arc::make_mut(self.by_cluster_queue.entry(admission.cluster_queue.clone()).or_default());
        for (pair, amount) in &holder.quota {
            let position = queue.usage.binary_search_by(|(listed, _)| listed.cmp(pair)).unwrap_or_else(|position| {
                queue.usage.insert(position, (pair.clone(), 0));
                position
            });
            queue.usage[position].1 = changed(queue.usage[position].1, *amount, direction);
        }
        match direction {
            Direction::Add => queue.holders.insert(VictimOrder::of(workload), Arc::new(holder)),
            Direction::Remove => queue.holders.remove(&VictimOrder::of(workload)),
        };
        if queue.holders.is_empty() {
            self.by_cluster_queue.remove(&admission.cluster_queue);
        }
    }
}

/// This wraps, so that taking away undoes adding whatever the amounts.
fn changed(total: i64, amount: i64, direction: Direction) -> i64 {
    match direction {
        Direction::Add => total.wrapping_add(amount),
        Direction::Remove => total.wrapping_sub(amount),
    }
}

/// Adds the amounts to a total or takes them away, and drops a total that has no pods left.
fn change_total<K: Ord + Clone>(totals: &mut OrdMap<K, Amounts>, key: &K, amounts: &Amounts, direction: Direction) {
    let total = totals.entry(key.clone()).or_default();
    for (resource, &amount) in amounts.iter() {
        let sum = total.or_default(resource);
        *sum = changed(*sum, amount, direction);
    }
    if total.of(names::PODS) == 0 {
        totals.remove(key);
    }
}

impl Holder {
    fn new(workload: &Arc<KueueWorkload>, admission: &QuotaAdmission) -> Self {
        let mut holder = Self { workload: workload.clone(), quota: Vec::new(), room: Vec::new() };
        for assignment in &admission.pod_set_assignments {
            let set = workload.spec.pod_sets.iter().find(|set| set.name == assignment.name);
            let asked = set.map(|set| set.count.unwrap_or(1));
            let admitted = assignment.count.or(asked).unwrap_or(1).max(1);
            let unfinished = asked
                .map_or(admitted, |asked| asked.saturating_sub(workload.reclaimable(&assignment.name)))
                .min(admitted);

            let mut per_pod = set.map(|set| set.template.spec.requests()).unwrap_or_default();
            for (resource, quantity) in assignment.resource_usage.iter() {
                let total = quantity.amount(resource);
                per_pod.insert(resource, total / i64::from(admitted));
                let amount = if unfinished < admitted { per_pod.of(resource) * i64::from(unfinished) } else { total };
                let flavor = assignment.flavors.get(resource).cloned();
                holder
                    .quota
                    .extend(flavor.map(|flavor| (FlavorResource { flavor, resource: resource.clone() }, amount)));
            }
            per_pod.insert(names::PODS, 1);
            holder.room.extend(room_of(assignment, &per_pod));
        }
        holder
    }
}

fn room_of(assignment: &PodSetAssignment, per_pod: &Amounts) -> Vec<(Leaf, Amounts)> {
    let Some(topology) = &assignment.topology_assignment else { return Vec::new() };
    let ends_in_nodes = topology.levels.last().is_some_and(|level| level == names::HOSTNAME);
    let flavors = assignment.flavors.iter().map(|(_, flavor)| flavor);

    let mut room = Vec::new();
    for (values, count) in topology.each_domain().filter(|&(_, count)| count > 0) {
        let amounts: Amounts =
            per_pod.iter().map(|(resource, amount)| (resource.clone(), amount.saturating_mul(count.into()))).collect();
        match values.last().filter(|_| ends_in_nodes) {
            Some(host_name) => room.push((Leaf::Node(host_name.clone()), amounts)),
            // Only one of the flavors has a topology, and the others' entries are never read.
            None => room.extend(
                itertools::Itertools::unique(flavors.clone())
                    .map(|flavor| (Leaf::Pool { flavor: flavor.clone(), values: values.clone() }, amounts.clone())),
            ),
        }
    }
    room
}

impl VictimOrder {
    fn of(workload: &KueueWorkload) -> Self {
        Self {
            is_running: !workload.has_condition("Evicted"),
            priority: workload.spec.priority,
            newest_first: Reverse(workload.reserved_at().unwrap_or(Timestamp::MAX)),
            uid: workload.metadata.uid.clone(),
            key: workload.key(),
        }
    }
}

impl QueueOrder {
    pub fn of(workload: &KueueWorkload) -> Self {
        Self {
            priority: Reverse(workload.spec.priority),
            queued_at: workload.queued_at(),
            uid: workload.metadata.uid.clone(),
            key: workload.key(),
        }
    }
}
