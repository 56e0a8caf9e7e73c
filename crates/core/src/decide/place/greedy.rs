//! Placing one set after another, in the tightest domain that holds them.

use itertools::Itertools;

use super::demand::{demands, reach};
use super::domains::by_path;
use super::gang::Gang;
use super::locality::Group;
use super::plan::Plan;
use crate::cancellation::Cancelled;
use crate::index::{NodeSet, intersection};

const MAX_ORDERS: usize = 4;

/// `start` with each set brought up to its goal, if that is easy.
pub fn place(gang: &Gang<'_>, start: &Plan, goals: &[u32]) -> Result<Option<Plan>, Cancelled> {
    let unfinished = gang.groups.iter().filter(|group| group.sets.iter().any(|&set| start.placed[set] < goals[set]));
    // The most numerous pods go last if they can, since the last batch is never written to the fork.
    let order = unfinished.sorted_by_key(|group| group.levels.is_empty().then(|| goals[group.sets[0]]));
    in_some_order(start, order.collect(), |plan, group| place_group(gang, plan, group, goals))
}

/// Adds whatever still fits, up to the goals.
pub fn top_up(gang: &Gang<'_>, plan: &mut Plan, goals: &[u32]) -> Result<(), Cancelled> {
    for group in &gang.groups {
        if group.required_depth == 0 || plan.nodes_of(group).next().is_some() {
            fill_group(gang, plan, group, &plan.confines(gang, group), goals)?;
        }
    }
    Ok(())
}

/// Takes every step from `start`. One that fails is tried first next time or, if it was first, last.
fn in_some_order<T: Copy>(
    start: &Plan,
    mut steps: Vec<T>,
    mut take: impl FnMut(&mut Plan, T) -> Result<bool, Cancelled>,
) -> Result<Option<Plan>, Cancelled> {
    'orders: for _ in 0..steps.len().clamp(1, MAX_ORDERS) {
        let mut plan = start.clone();
        for at in 0..steps.len() {
            if !take(&mut plan, steps[at])? {
                if at == 0 {
                    steps.rotate_left(1)
                } else {
                    steps[..=at].rotate_right(1)
                }
                continue 'orders;
            }
        }
        return Ok(Some(plan));
    }
    Ok(None)
}

/// Places all of the group or, returning false, none.
pub fn place_group(gang: &Gang<'_>, plan: &mut Plan, group: &Group<'_>, goals: &[u32]) -> Result<bool, Cancelled> {
    let demands = if group.preferred_depth == 0 { Vec::new() } else { demands(gang, plan, &group.sets, goals)? };
    let mut place_on = |nodes: &NodeSet| {
        let fill = |plan: &mut Plan, set| {
            fill_set(gang, plan, set, nodes, goals[set]).map(|()| plan.placed[set] >= goals[set])
        };
        Ok(in_some_order(plan, group.sets.clone(), fill)?.map(|filled| *plan = filled).is_some())
    };
    let Some(bulkiest) = demands.first() else { return place_on(gang.nodes.all()) };
    for depth in (group.required_depth..=group.preferred_depth).rev() {
        let mut domains = by_path(reach(gang, &demands).ones().collect(), &group.levels[..depth]);
        domains.retain(|nodes| demands.iter().all(|demand| demand.is_met_on(nodes)));
        domains.sort_by_cached_key(|nodes| bulkiest.room.total(nodes.iter().copied()));
        for nodes in domains {
            if place_on(&gang.nodes.set_of(nodes))? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Places as much of the group on `nodes` as it can.
pub fn fill_group(
    gang: &Gang<'_>,
    plan: &mut Plan,
    group: &Group<'_>,
    nodes: &NodeSet,
    goals: &[u32],
) -> Result<(), Cancelled> {
    group.sets.iter().try_for_each(|&set| fill_set(gang, plan, set, nodes, goals[set]))
}

/// Prefers the domains that the set's group is in already.
fn fill_set(gang: &Gang<'_>, plan: &mut Plan, set: usize, nodes: &NodeSet, goal: u32) -> Result<(), Cancelled> {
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
