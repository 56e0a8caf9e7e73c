//! The cheapest set of movers whose leaving lets one pod onto one node.

use std::cmp::Reverse;
use std::rc::Rc;

use itertools::Itertools;

use super::mover::{Cost, Mover, Movers};
use crate::budget::Exhausted;
use crate::decide::{AdmittedPod, Fork, Pipeline};
use crate::index::{NodeSet, Slot, Snapshot};
use crate::model::{Amounts, names};

/// Every subset of this many of a node's GPU pods is tried. Any others are added largest first.
const MAX_COMBINED: usize = 8;
/// What evicting one pod on a fork costs, in a budget's steps.
const STEPS_PER_EVICTION: usize = 1000;

#[derive(Clone)]
pub enum Opening {
    Found(Vec<Rc<Mover>>),
    /// The pinned pods alone leave too little.
    Pinned,
    /// Something other than the node's resources is in the way, which moves elsewhere might lift.
    NotFound,
}

/// How much more of each resource the node would need to have free.
pub fn shortfall(requests: &Amounts, cluster: &Snapshot, node: Slot) -> Amounts {
    let wanted = requests.iter().map(|(name, &amount)| (name.as_str(), amount)).chain([(names::PODS, 1)]);
    let is_counted = |name: &str| cluster.resources.get(name).allocatable.at(node) > 0;
    let missing = |(name, amount): (_, i64)| (name, amount.saturating_sub(cluster.resources.get(name).free.at(node)));
    wanted
        .filter(|&(name, amount)| amount > 0 && is_counted(name))
        .map(missing)
        .filter(|&(_, amount)| amount > 0)
        .collect()
}

/// The nodes with the fewest GPUs that would have to leave each, least first and then by name.
pub fn nearest_first(requests: &Amounts, cluster: &Snapshot, nodes: &NodeSet) -> Vec<(i64, Slot)> {
    let requested_gpus = requests.iter().filter(|(name, _)| cluster.accelerators.is_gpu(name));
    let requested_gpus = requested_gpus.map(|(name, &amount)| (cluster.resources.get(name), amount)).collect_vec();
    let missing_on = |node| {
        let missing = requested_gpus.iter().map(|(gpus, amount)| amount.saturating_sub(gpus.free.at(node)).max(0));
        missing.fold(0, i64::saturating_add)
    };
    cluster.nodes.in_order(nodes).map(|node| (missing_on(node), node)).sorted_by_key(|&(missing, _)| missing).collect()
}

/// Finds the opening for the admitted pod in its own cluster, where it does not fit on the node.
pub fn find(admitted: &AdmittedPod<'_>, node: Slot, movers: &Movers<'_>) -> Result<Opening, Exhausted> {
    let cluster = &*admitted.cluster;
    let budget = admitted.cycle().budget;
    let on_node = cluster.pods_by_node.on(node);
    budget.spend(on_node.len() * STEPS_PER_EVICTION)?;
    let movable = on_node.iter().filter_map(|pod| movers.of(pod)).unique_by(|mover| mover.key().clone());
    let movable = movable.sorted_by_key(|mover| (Cost::of([mover]), mover.key().clone())).collect_vec();

    let fits_without = |leaving: &[Rc<Mover>]| {
        budget.spend(Cost::of(leaving).pods * STEPS_PER_EVICTION)?;
        let mut fork = Fork::of(cluster);
        for pod in leaving.iter().flat_map(|mover| &mover.pods) {
            fork.evict(&pod.key);
        }
        let cycle = admitted.cycle_for(fork.snapshot(), &admitted.pod);
        Ok::<_, Exhausted>(!Pipeline::new(&cycle, &cluster.nodes.set_of([node])).feasible().is_clear())
    };

    let shortfall = shortfall(&admitted.pod.spec.requests(), cluster, node);
    let Some(by_resources) = cheapest_cover(&shortfall, &movable, cluster, node) else { return Ok(Opening::Pinned) };
    if !by_resources.is_empty() && fits_without(&by_resources)? {
        return Ok(Opening::Found(by_resources));
    }

    // A port, a device or an affinity term is in the way. As in preemption, all leave, and the dearest come back first.
    let mut leaving = movable;
    if !fits_without(&leaving)? {
        return Ok(Opening::NotFound);
    }
    for position in (0..leaving.len()).rev() {
        let reprieved = leaving.remove(position);
        if !fits_without(&leaving)? {
            leaving.insert(position, reprieved);
        }
    }
    Ok(Opening::Found(leaving))
}

/// A mover with what it holds on the node of each resource that is short.
struct Holder<'a> {
    mover: &'a Rc<Mover>,
    held: Vec<i64>,
}

/// `movable` is in order of cost. `None` if even all of them free too little.
fn cheapest_cover(
    shortfall: &Amounts,
    movable: &[Rc<Mover>],
    cluster: &Snapshot,
    node: Slot,
) -> Option<Vec<Rc<Mover>>> {
    let missing = shortfall.iter().map(|(_, &amount)| amount).collect_vec();
    let holders = movable.iter().map(|mover| {
        let here = || mover.pods.iter().filter(|pod| cluster.slot_of(pod) == Some(node));
        let held_of = |name| here().map(|pod| pod.shared.requests.of(name)).fold(0, i64::saturating_add);
        Holder { mover, held: shortfall.keys().map(|name| held_of(name)).collect() }
    });
    let holders = holders.filter(|holder| holder.held.iter().any(|&amount| amount > 0)).collect_vec();
    let (mut with_gpus, mut fillers): (Vec<_>, Vec<_>) = holders.iter().partition(|holder| holder.mover.gpus > 0);
    fillers.sort_by_key(|holder| Reverse(&holder.held));
    fillers.extend(with_gpus.drain(MAX_COMBINED.min(with_gpus.len())..));

    let covers = with_gpus.into_iter().powerset().filter_map(|mut chosen| {
        let mut left = missing.clone();
        let take = |left: &mut [i64], holder: &Holder<'_>| {
            left.iter_mut().zip(&holder.held).for_each(|(missing, held)| *missing = missing.saturating_sub(*held));
        };
        chosen.iter().for_each(|holder| take(&mut left, holder));
        for &filler in &fillers {
            if left.iter().zip(&filler.held).any(|(&missing, &held)| missing > 0 && held > 0) {
                take(&mut left, filler);
                chosen.push(filler);
            }
        }
        left.iter().all(|&missing| missing <= 0).then_some(chosen)
    });
    let cheapest = covers.min_by_key(|cover| Cost::of(cover.iter().map(|holder| holder.mover)))?;
    Some(cheapest.into_iter().map(|holder| holder.mover.clone()).collect())
}
