//! Places one pod set after another, each in the tightest topology domain that holds it, and never moves a pod.

use itertools::Itertools;

use super::demand::{demands, usable_nodes};
use super::domains::by_path;
use super::gang::Gang;
use super::plan::Plan;
use super::topology::TopologyGroup;
use crate::budget::Exhausted;
use crate::index::{NodeSet, intersection};

/// How many orders of sets, or of groups, are tried.
const MAX_ORDERS: usize = 4;

/// `start` with each set brought up to its goal. `None` means only that this way found no room.
pub fn place(gang: &Gang<'_>, start: &Plan, goals: &[u32]) -> Result<Option<Plan>, Exhausted> {
    let unfinished = gang.groups.iter().filter(|group| group.sets.iter().any(|&set| start.placed[set] < goals[set]));
    // Groups with a topology go first. Of the others the most numerous goes last, since the last batch is never bound.
    let order =
        unfinished.sorted_by_key(|group| if group.levels.is_empty() { Some(goals[group.sets[0]]) } else { None });
    in_some_order(start, order.collect(), |plan, group| place_group(gang, plan, group, goals))
}

/// Adds whatever still fits, up to the goals.
pub fn top_up(gang: &Gang<'_>, plan: &mut Plan, goals: &[u32]) -> Result<(), Exhausted> {
    for group in &gang.groups {
        let has_its_domain = group.required_depth == 0 || plan.nodes_of(group).next().is_some();
        if has_its_domain {
            fill_group(gang, plan, group, &plan.allowed_nodes(gang, group), goals)?;
        }
    }
    Ok(())
}

/// Places every item on a copy of `start`. One that fails is tried first next time or, if it was first, last.
fn in_some_order<T: Copy>(
    start: &Plan,
    mut items: Vec<T>,
    mut place_item: impl FnMut(&mut Plan, T) -> Result<bool, Exhausted>,
) -> Result<Option<Plan>, Exhausted> {
    for _ in 0..items.len().clamp(1, MAX_ORDERS) {
        let mut plan = start.clone();
        let mut placed = 0;
        while placed < items.len() && place_item(&mut plan, items[placed])? {
            placed += 1;
        }
        if placed == items.len() {
            return Ok(Some(plan));
        }
        if placed == 0 {
            items.rotate_left(1);
        } else {
            items[..=placed].rotate_right(1);
        }
    }
    Ok(None)
}

/// Places all of the group, as low in its topology as it can, or returns false and places none.
pub fn place_group(
    gang: &Gang<'_>,
    plan: &mut Plan,
    group: &TopologyGroup<'_>,
    goals: &[u32],
) -> Result<bool, Exhausted> {
    let demands = if group.preferred_depth == 0 { Vec::new() } else { demands(gang, plan, &group.sets, goals)? };
    let Some(of_largest_pods) = demands.first() else {
        return place_group_on(gang, plan, group, gang.nodes.all(), goals);
    };
    for depth in (group.required_depth..=group.preferred_depth).rev() {
        gang.budget.spend(gang.nodes.len() * (depth + demands.len()))?;
        let mut domains = by_path(usable_nodes(gang, &demands).ones().collect(), &group.levels[..depth]);
        domains.retain(|nodes| demands.iter().all(|demand| demand.is_met_on(nodes)));
        domains.sort_by_cached_key(|nodes| of_largest_pods.room.total(nodes.iter().copied()));
        for nodes in domains {
            if place_group_on(gang, plan, group, &gang.nodes.set_of(nodes), goals)? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn place_group_on(
    gang: &Gang<'_>,
    plan: &mut Plan,
    group: &TopologyGroup<'_>,
    nodes: &NodeSet,
    goals: &[u32],
) -> Result<bool, Exhausted> {
    let place_set = |plan: &mut Plan, set: usize| {
        fill_set(gang, plan, set, nodes, goals[set])?;
        Ok(plan.placed[set] >= goals[set])
    };
    let Some(filled) = in_some_order(plan, group.sets.clone(), place_set)? else { return Ok(false) };
    *plan = filled;
    Ok(true)
}

/// Places as much of the group on `nodes` as it can.
pub fn fill_group(
    gang: &Gang<'_>,
    plan: &mut Plan,
    group: &TopologyGroup<'_>,
    nodes: &NodeSet,
    goals: &[u32],
) -> Result<(), Exhausted> {
    for &set in &group.sets {
        fill_set(gang, plan, set, nodes, goals[set])?;
    }
    Ok(())
}

/// Fills the domains that the set's group is in already before any others.
fn fill_set(gang: &Gang<'_>, plan: &mut Plan, set: usize, nodes: &NodeSet, goal: u32) -> Result<(), Exhausted> {
    let group = gang.group_of(set);
    for depth in (group.required_depth + 1..=group.preferred_depth).rev() {
        let mut near = gang.nodes.none();
        for node in plan.nodes_of(group) {
            if !near.contains(node) {
                group.add_domain_of(node, depth, gang.nodes, &mut near);
            }
        }
        if !near.is_clear() {
            plan.fill(gang, set, &intersection(&near, nodes), goal)?;
        }
    }
    plan.fill(gang, set, nodes, goal)
}
