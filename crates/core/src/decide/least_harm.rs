//! A ranking that keeps the cluster's free GPUs usable by the shapes of pod that it runs.
//!
//! A node's worth is how many of its free GPUs a pod could use, averaged over the pods that are running. The best node
//! for a pod is the one that loses least worth by taking it. This is fragmentation gradient descent (Weng et al., USENIX
//! ATC 2023), with the shapes taken from the index, and with a discount for GPUs that lack the CPU or memory to go round.

use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;

use super::Ranked;
use crate::index::{GpuShape, NodeSet, Slot};
use crate::model::shared_gpus::{MILLION, MemoryAsk};
use crate::model::{Text, WarningKind, names};
use crate::rules::Cycle;

/// Only this many of the commonest shapes of a resource count.
const MAX_SHAPES: usize = 128;
/// The worth that a GPU loses if the node's CPU or memory would run out before pods of a shape could use it. A pod of
/// another shape may still do so. In the replay, a half refuses more large pods, and none leaves more GPUs idle.
const DISCOUNT: f64 = 0.25;
const STEPS_PER_NODE: usize = 50;

/// What a node has free.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Room {
    cpu: i64,
    memory: i64,
    idle_cards: i64,
    /// The millionths that are free of each shared card.
    parts: Vec<i64>,
    card_memory: Option<i64>,
}

/// The running pods of one accelerator resource.
struct Demand<'a> {
    resource: &'a Text,
    /// Each with its share of all the running GPU pods.
    shapes: Vec<(&'a GpuShape, f64)>,
    /// Many nodes have the same room.
    known_worth: HashMap<Room, f64>,
}

/// The feasible nodes, best first. A score is minus the worth that is lost, in thousandths of a GPU.
///
/// Of nodes that lose the same, the one with fewest free GPUs, and then least free CPU, comes first.
pub fn rank_by_least_harm(cycle: &Cycle<'_>, feasible: &NodeSet) -> Vec<Ranked> {
    if !cycle.pod.spec.resource_claims.is_empty() {
        cycle.warning_log.warn(
            WarningKind::NotModelled,
            "the least-harm ranking counts extended resources, not devices from claims",
        );
    }
    let mut demands = Demand::all_of(cycle);
    let nodes = cycle.nodes().in_order(feasible).take_while(|_| cycle.budget.spend(STEPS_PER_NODE).is_ok());
    let judged = nodes.map(|node| {
        let mut lost = 0.0;
        let mut free_gpus = 0.0;
        for demand in &mut demands {
            let Some((before, after)) = rooms(cycle, demand.resource, node) else { continue };
            free_gpus += before.idle_cards as f64 + before.parts.iter().sum::<i64>() as f64 / MILLION as f64;
            lost += demand.worth(before, cycle) - demand.worth(after, cycle);
        }
        let free_cpu = cycle.cluster.resources.get(names::CPU).free.at(node);
        let score = -(lost * 1000.0).round() as i64;
        ((Reverse(score), (free_gpus * 1000.0) as i64, free_cpu), Ranked { node, total: score, parts: SmallVec::new() })
    });
    judged.sorted_by_key(|(order, _)| *order).map(|(_, ranked)| ranked).collect()
}

/// The node's room before and after it takes the pod. `None` if it has none of the resource.
fn rooms(cycle: &Cycle<'_>, resource: &str, node: Slot) -> Option<(Room, Room)> {
    let cluster = cycle.cluster;
    let free = |name: &str| cluster.resources.get(name).free.at(node);
    if cluster.resources.get(resource).allocatable.at(node) == 0 {
        return None;
    }
    let mut before = Room {
        cpu: free(names::CPU),
        memory: free(names::MEMORY),
        idle_cards: free(resource),
        parts: Vec::new(),
        card_memory: None,
    };
    let mut cards =
        (resource == names::NVIDIA_GPU).then(|| cluster.shared_gpus.on(cluster.nodes.get(node), free(resource)));
    if let Some(cards) = &cards {
        (before.idle_cards, before.parts) = cards.free_parts();
        before.card_memory = cards.card_memory();
    }

    let less = |room: i64, name: &str| room.saturating_sub(cycle.requests.of(name));
    let mut after =
        Room { cpu: less(before.cpu, names::CPU), memory: less(before.memory, names::MEMORY), ..before.clone() };
    match cards.as_mut().zip(cycle.sharing()) {
        Some((cards, sharing)) => {
            cards.take(&sharing).ok()?;
            (after.idle_cards, after.parts) = cards.free_parts();
        }
        None => after.idle_cards = less(before.idle_cards, resource),
    }
    Some((before, after))
}

impl<'a> Demand<'a> {
    fn all_of(cycle: &Cycle<'a>) -> Vec<Self> {
        let cluster = cycle.cluster;
        let running = || cluster.gpu_shapes.counts().filter(|(shape, _)| cluster.accelerators.is_gpu(&shape.resource));
        let total: f64 = running().map(|(_, count)| f64::from(count)).sum();
        let demand_for = |resource: &'a Text| {
            let commonest =
                running().filter(|(shape, _)| shape.resource == *resource).sorted_by_key(|&(_, count)| Reverse(count));
            let shapes = commonest.take(MAX_SHAPES).map(|(shape, count)| (shape, f64::from(count) / total));
            Self { resource, shapes: shapes.collect(), known_worth: HashMap::default() }
        };
        let offered = cluster.resources.offered().map(|(name, _)| name);
        offered.filter(|name| cluster.accelerators.is_gpu(name)).map(demand_for).collect()
    }

    fn worth(&mut self, room: Room, cycle: &Cycle<'_>) -> f64 {
        *self.known_worth.entry(room).or_insert_with_key(|room| match cycle.budget.spend(self.shapes.len()) {
            Ok(()) => self.shapes.iter().map(|(shape, weight)| weight * room.usable_by(shape)).sum(),
            Err(_) => 0.0,
        })
    }
}

impl Room {
    /// How many of the free GPUs pods of this shape could use.
    fn usable_by(&self, shape: &GpuShape) -> f64 {
        let part = match shape.share {
            None => MILLION,
            Some(MemoryAsk::Millionths(part)) => part,
            Some(MemoryAsk::Mebibytes(amount)) => amount.saturating_mul(MILLION) / self.card_memory.unwrap_or(1).max(1),
        };
        let parts_with_room = || self.parts.iter().filter(|&&free| free >= part);
        let cards_with_room = self.idle_cards + parts_with_room().count() as i64;
        if self.cpu < shape.cpu || self.memory < shape.memory || cards_with_room < shape.cards || part > MILLION {
            return 0.0;
        }

        let in_gpus = |millionths: i64| millionths as f64 / MILLION as f64;
        let with_room = self.idle_cards as f64 + in_gpus(parts_with_room().sum());
        let copies_by = |free: i64, each: i64| if each > 0 { free as f64 / each as f64 } else { f64::MAX };
        let copies = copies_by(self.cpu, shape.cpu).min(copies_by(self.memory, shape.memory));
        let reachable = with_room.min(copies * shape.cards as f64 * in_gpus(part));
        with_room - DISCOUNT * (with_room - reachable)
    }
}
