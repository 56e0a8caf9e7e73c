//! As much of a job as fits, for a job that may not fit whole. A "no" reports this attempt.

use std::cmp::Reverse;

use itertools::Itertools;

use super::demand::{demands, usable_nodes};
use super::domain_usage::DomainUsage;
use super::domains::by_path;
use super::gang::Gang;
use super::greedy;
use super::plan::Plan;
use super::topology::TopologyGroup;
use crate::budget::Exhausted;
use crate::index::{NodeSet, Slot};

/// How many domains are tried, and reported, for a group that no domain holds whole.
const LISTED_DOMAINS: usize = 5;

/// Places the largest pods first. It also returns the best domains for each group that none holds whole.
pub fn place(gang: &Gang<'_>, goals: &[u32]) -> Result<(Plan, Vec<DomainUsage>), Exhausted> {
    let mut plan = Plan::new(gang);
    let mut best_domains = Vec::new();
    for group in &gang.groups {
        if group.required_depth == 0 {
            greedy::fill_group(gang, &mut plan, group, gang.nodes.all(), goals)?;
        } else if !greedy::place_group(gang, &mut plan, group, goals)? {
            best_domains.extend(fill_best_domain(gang, &mut plan, group, goals)?);
        }
    }

    // A set may have affinity to one that was placed after it, so it gets another try for as long as any pod is added.
    let mut before = vec![0; goals.len()];
    while gang.members.len() > 1 && before != plan.placed {
        before.clone_from(&plan.placed);
        greedy::top_up(gang, &mut plan, goals)?;
    }
    Ok((plan, best_domains))
}

/// Tries the roomiest domains and keeps the one that holds most. Returns what each held, best first.
fn fill_best_domain(
    gang: &Gang<'_>,
    plan: &mut Plan,
    group: &TopologyGroup<'_>,
    goals: &[u32],
) -> Result<Vec<DomainUsage>, Exhausted> {
    let mut attempts = Vec::new();
    for nodes in roomiest_domains(gang, plan, group, goals)? {
        let mut attempt = plan.clone();
        greedy::fill_group(gang, &mut attempt, group, &nodes, goals)?;
        let node = nodes.minimum().expect("a domain has a node");
        let usage = DomainUsage::new(group, group.required_depth, node, |set| attempt.placed[set]);
        attempts.push((usage, attempt));
    }
    attempts.sort_by_cached_key(|(usage, _)| Reverse(usage.pods.clone()));

    let (usages, plans): (Vec<_>, Vec<_>) = attempts.into_iter().unzip();
    if let Some(best) = plans.into_iter().next() {
        *plan = best;
    }
    Ok(usages)
}

fn roomiest_domains(
    gang: &Gang<'_>,
    plan: &mut Plan,
    group: &TopologyGroup<'_>,
    goals: &[u32],
) -> Result<Vec<NodeSet>, Exhausted> {
    let demands = demands(gang, plan, &group.sets, goals)?;
    let pods_held = |nodes: &[Slot]| {
        demands.iter().map(|demand| demand.room.total(nodes.iter().copied()).min(demand.pods)).collect_vec()
    };
    let mut domains = by_path(usable_nodes(gang, &demands).ones().collect(), group.required_levels());
    domains.sort_by_cached_key(|nodes| Reverse(pods_held(nodes)));
    Ok(domains.into_iter().take(LISTED_DOMAINS).map(|nodes| gang.nodes.set_of(nodes)).collect())
}
