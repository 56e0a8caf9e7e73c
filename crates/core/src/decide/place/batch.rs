//! The next pods of one set, and their nodes, worked out from a single scheduling cycle.

use std::collections::VecDeque;

use fixedbitset::FixedBitSet;
use indexmap::IndexMap;

use super::domains::pack;
use super::member::Member;
use super::room::Room;
use crate::budget::Budget;
use crate::decide::Pipeline;
use crate::index::{LabelIndex, NodeSet, Slot};
use crate::model::Plugin;
use crate::rules::{self, Cause, SpreadTally};

/// Pods that can be bound in this order, with no second look at the rules between pods.
pub struct Batch {
    /// Each node, with how many pods go there next.
    pub pods: Vec<(Slot, u32)>,
    pub claims: ClaimCheck,
    /// Whether another cycle, with these pods bound, may find room for more.
    pub may_be_followed: bool,
}

/// What is known of the volumes and devices that a batch's pods take.
#[derive(Clone, Copy, PartialEq)]
pub enum ClaimCheck {
    /// They take none.
    Needless,
    /// They take devices, and each pod is known to get its own.
    Counted,
    /// Only the rules can tell, for one pod after another.
    Pending,
}

/// What a batch is to hold.
#[derive(Clone, Copy)]
pub struct BatchRequest<'r, 'a> {
    pub member: &'r Member<'a>,
    /// The pods are packed into the fewest domains of these topology keys.
    pub levels: &'r [&'a LabelIndex],
    /// How many pods of the set are still to be placed.
    pub wanted: u32,
    /// The next pod goes alone, since it decides where the others may go.
    pub leads_the_others: bool,
}

impl Batch {
    pub fn new(pipeline: &Pipeline<'_>, request: BatchRequest<'_, '_>) -> Self {
        let BatchRequest { member, levels, wanted, leads_the_others } = request;
        let size = if leads_the_others { 1 } else { wanted };
        let tally = if size > 1 && !member.spread_keys.is_empty() { SpreadTally::new(pipeline.cycle) } else { None };

        // Pods in one domain can make room in another, so with spread a node that is too skewed now still counts.
        let mut room = match tally {
            Some(_) => Room::at_best(pipeline, member, |cause| *cause == Cause::Skew),
            None => Room::now(pipeline, member),
        };
        let claims = check_claims(pipeline, member, &mut room);
        let order = pack(pipeline.cycle.nodes().in_order(&room.nodes).collect(), levels, &room, wanted.into());

        let may_be_followed =
            leads_the_others || claims == ClaimCheck::Pending || !member.maybe_exclusive_keys.is_empty();
        let exclusive = ExclusiveDomains::new(member, &room);
        let Some(tally) = tally else {
            return Self { pods: node_by_node(order, &room, exclusive, size), claims, may_be_followed };
        };

        let rounds = Rounds::new(pipeline, tally, room.clone(), exclusive);
        let may_be_followed = may_be_followed || !rounds.nominated.is_clear();
        let queues = queues_by_domain(order, rounds.tally.widest_key(), &room, request);
        Self { pods: rounds.run(queues, size), claims, may_be_followed }
    }
}

/// Lowers the room to what the nodes' devices serve, if that can be counted.
fn check_claims(pipeline: &Pipeline<'_>, member: &Member<'_>, room: &mut Room<'_>) -> ClaimCheck {
    if member.takes_volumes(pipeline) {
        return ClaimCheck::Pending;
    }
    if !pipeline.has_filter(Plugin::DynamicResources) {
        return ClaimCheck::Needless;
    }
    let Some(by_copies) = rules::device_copies(pipeline.cycle, &room.nodes) else { return ClaimCheck::Pending };
    for (copies, nodes) in by_copies {
        room.limit(&nodes, copies.count);
    }
    ClaimCheck::Counted
}

/// The domains that hold a pod of the batch, of each topology key of which a domain may hold only one.
struct ExclusiveDomains<'a>(Vec<(&'a LabelIndex, FixedBitSet)>);

impl<'a> ExclusiveDomains<'a> {
    fn new(member: &Member<'a>, room: &Room<'a>) -> Self {
        let keys = room.exclusive_keys.iter().chain(&member.maybe_exclusive_keys);
        Self(keys.map(|&key| (key, FixedBitSet::with_capacity(key.domain_bound()))).collect())
    }

    fn excludes(&self, node: Slot) -> bool {
        self.0.iter().any(|(key, used)| key.domain(node).is_some_and(|domain| used.contains(domain)))
    }

    fn add_pod(&mut self, node: Slot) {
        for (key, used) in &mut self.0 {
            used.extend(key.domain(node));
        }
    }
}

/// Fills each node in turn.
fn node_by_node(
    order: Vec<Slot>,
    room: &Room<'_>,
    mut exclusive: ExclusiveDomains<'_>,
    mut wanted: u32,
) -> Vec<(Slot, u32)> {
    let mut pods = Vec::new();
    for node in order {
        if wanted == 0 {
            break;
        }
        if exclusive.excludes(node) {
            continue;
        }
        exclusive.add_pod(node);
        let count = if exclusive.excludes(node) { 1 } else { room.on_node(node).min(wanted) };
        wanted -= count;
        pods.push((node, count));
    }
    pods
}

/// The nodes of each domain of `key`, in the order that packs the domain's share of the pods.
fn queues_by_domain(
    order: Vec<Slot>,
    key: &LabelIndex,
    room: &Room<'_>,
    request: BatchRequest<'_, '_>,
) -> Vec<VecDeque<Slot>> {
    let mut by_domain = IndexMap::<_, Vec<Slot>, foldhash::fast::RandomState>::default();
    for node in order {
        by_domain.entry(key.domain(node)).or_default().push(node);
    }
    let share = u64::from(request.wanted).div_ceil(by_domain.len().max(1) as u64);
    let packed = |nodes: Vec<Slot>| if nodes.len() == 1 { nodes } else { pack(nodes, request.levels, room, share) };
    by_domain.into_values().map(|nodes| packed(nodes).into()).collect()
}

/// Places pods that must spread. In each round, each domain of the widest topology key takes one pod if it may.
struct Rounds<'a> {
    tally: SpreadTally<'a>,
    room: Room<'a>,
    exclusive: ExclusiveDomains<'a>,
    /// The nodes with nominated pods. Those count toward the skew on their own node only, which the tally leaves out. So
    /// such a node takes only a batch's first pod, for which the cycle has found the `feasible` nodes.
    nominated: NodeSet,
    feasible: NodeSet,
    pods: Vec<(Slot, u32)>,
    budget: &'a Budget,
}

impl<'a> Rounds<'a> {
    fn new(pipeline: &Pipeline<'a>, tally: SpreadTally<'a>, room: Room<'a>, exclusive: ExclusiveDomains<'a>) -> Self {
        let with_nominated_pods = pipeline.nominated_pods.keys().copied().filter(|&node| room.nodes.contains(node));
        let nominated = pipeline.cycle.nodes().set_of(with_nominated_pods);
        let feasible = if nominated.is_clear() { NodeSet::new() } else { pipeline.feasible() };
        Self { tally, room, exclusive, nominated, feasible, pods: Vec::new(), budget: pipeline.cycle.budget }
    }

    fn run(mut self, mut queues: Vec<VecDeque<Slot>>, wanted: u32) -> Vec<(Slot, u32)> {
        loop {
            let before = self.pods.len();
            for queue in &mut queues {
                if self.pods.len() == wanted as usize {
                    return self.pods;
                }
                if let Some(node) = self.next_node(queue) {
                    self.add_pod(node);
                }
            }
            if self.pods.len() == before {
                return self.pods;
            }
            queues.retain(|queue| !queue.is_empty());
        }
    }

    /// The first node of the queue that may take a pod. Full nodes leave the queue, and skewed ones go to its back.
    fn next_node(&self, queue: &mut VecDeque<Slot>) -> Option<Slot> {
        for _ in 0..queue.len() {
            self.budget.spend(self.tally.constraint_count() + self.exclusive.0.len()).ok()?;
            let node = *queue.front()?;
            if !self.tally.allows_widest_domain_of(node) {
                return None;
            } else if self.is_closed(node) {
                queue.pop_front();
            } else if self.tally.allows(node) {
                return Some(node);
            } else {
                queue.rotate_left(1);
            }
        }
        None
    }

    /// Whether the node takes no more pods of this batch.
    fn is_closed(&self, node: Slot) -> bool {
        let is_known_to_fit = self.pods.is_empty() && self.feasible.contains(node);
        self.room.on_node(node) == 0
            || self.exclusive.excludes(node)
            || self.nominated.contains(node) && !is_known_to_fit
    }

    fn add_pod(&mut self, node: Slot) {
        self.tally.add_copy(node);
        self.exclusive.add_pod(node);
        self.room.add_pod(node);
        self.pods.push((node, 1));
    }
}
