//! Whole jobs: all of their pods or none, on a fork in which each pod sees those placed before it.
//!
//! Placing unlike pods is bin packing, so an answer is sought in three steps. Counting proves most "no"s
//! ([`demand`]), filling node by node finds most "yes"es ([`greedy`]), and a bounded search settles the rest
//! ([`search`]) or says that it could not.
//!
//! Throughout, a `set` is the position of a pod set in the job, and `goals` says by set how many pods to place.

mod batch;
mod best_effort;
mod capacity;
mod demand;
#[cfg(test)]
mod device_properties;
mod domain_usage;
mod domains;
mod gang;
mod greedy;
mod member;
mod obstacle;
mod plan;
mod pod_groups;
#[cfg(test)]
mod properties;
mod room;
mod search;
mod topology;
mod waiting;

use itertools::Itertools;

pub use self::{
    capacity::{Capacity, CapacityCount, capacity},
    domain_usage::DomainUsage,
    gang::JobQuery,
    obstacle::{Obstacle, ObstacleCause},
    plan::Assignment,
    pod_groups::GroupFault,
    topology::TopologyRequest,
};
use self::{gang::Gang, plan::Plan, search::Solution};
use super::{GpuSlices, ReasonCounts, Unanswered, Verdict};
use crate::budget::Exhausted;
use crate::index::Snapshot;
use crate::model::{Text, Warning, WarningKind};

/// The most pods in one request.
pub const MAX_PODS: u32 = 100_000;

/// The answer for a whole job.
pub struct Placement {
    pub verdict: Verdict,
    /// False for a "no" that says only that no placement was found.
    pub is_proven: bool,
    /// In an order in which the pods can be bound. Empty unless the job fits.
    pub assignments: Vec<Assignment>,
    pub sets: Vec<SetOutcome>,
    /// The topology domains that the job is in or, if it does not fit, those that come closest.
    pub domains: Vec<DomainUsage>,
    pub warnings: Vec<Warning>,
}

/// How far one pod set gets.
pub struct SetOutcome {
    pub name: Text,
    pub count: u32,
    pub min_count: u32,
    pub placed: u32,
    /// Set if fewer than the minimum are placed.
    pub obstacle: Option<Obstacle>,
}

pub fn place(job: &JobQuery<'_>) -> Result<Placement, Unanswered> {
    job.with_gang(|gang| match most_that_fits(&gang)? {
        Solution::Found(plan) => Ok(success(&gang, &plan)),
        no_plan => failure(&gang, &no_plan),
    })
}

/// As [`place`], with each pod that has no topology going to the node where it does [least harm](super::rank_by_least_harm).
pub fn place_by_least_harm(job: &JobQuery<'_>) -> Result<Placement, Unanswered> {
    let spared = job.with_gang(|gang| {
        let gang = Gang { goes_by_least_harm: true, ..gang };
        let counts = gang.members.iter().map(|member| member.set.count).collect_vec();
        let plan = if gang.group_faults.is_empty() { greedy::place(&gang, &Plan::new(&gang), &counts)? } else { None };
        Ok(plan.map(|plan| success(&gang, &plan)))
    })?;
    // A ranking never turns a yes into a no.
    spared.map_or_else(|| place(job), Ok)
}

/// As [`place`]. For a job that fits, this also gives the cluster in which its pods are running.
pub fn place_and_start(job: &JobQuery<'_>) -> Result<(Placement, Option<Snapshot>), Unanswered> {
    job.with_gang(|gang| match most_that_fits(&gang)? {
        Solution::Found(mut plan) => Ok((success(&gang, &plan), Some(plan.cluster(&gang)?.clone()))),
        no_plan => Ok((failure(&gang, &no_plan)?, None)),
    })
}

/// What [`place`] would say, without the work of saying where or why.
pub fn verdict(job: &JobQuery<'_>) -> Result<Verdict, Unanswered> {
    job.with_gang(|gang| match least_that_fits(&gang)? {
        Solution::Found(_) => Ok(Verdict::Fits),
        _ => waiting::verdict(&gang),
    })
}

/// Whether [`place`] would find a placement.
pub fn fits(job: &JobQuery<'_>) -> Result<bool, Unanswered> {
    job.with_gang(|gang| Ok(matches!(least_that_fits(&gang)?, Solution::Found(_))))
}

fn success(gang: &Gang<'_>, plan: &Plan) -> Placement {
    warn_of_slices(gang, plan);
    Placement {
        verdict: Verdict::Fits,
        is_proven: true,
        assignments: plan.assignments.iter().copied().collect(),
        sets: set_outcomes(gang, plan),
        domains: DomainUsage::all_in(gang, plan),
        warnings: gang.warnings(),
    }
}

/// Warns of each set that asks for whole GPUs, and of which the plan puts a pod on slices.
fn warn_of_slices(gang: &Gang<'_>, plan: &Plan) {
    let nodes_by_set = plan.assignments.iter().map(|assignment| (assignment.set, assignment.node)).into_group_map();
    for (set, nodes) in nodes_by_set {
        let member = &gang.members[set];
        if let Some(slices) = GpuSlices::among(&gang.nodes.set_of(nodes), &member.admitted.cycle()) {
            member.warn(WarningKind::FractionalGpu, format!("{} would not get whole GPUs: {slices}", member.set.name));
        }
    }
}

fn failure(gang: &Gang<'_>, solution: &Solution) -> Result<Placement, Exhausted> {
    let mut goals = gang.min_counts();
    for (set, _) in &gang.group_faults {
        goals[*set] = 0;
    }
    let (mut plan, domains) = best_effort::place(gang, &goals)?;
    let verdict = waiting::verdict(gang)?;
    let mut sets = set_outcomes(gang, &plan);
    for (set, outcome) in sets.iter_mut().enumerate() {
        if let Some((_, fault)) = gang.group_faults.iter().find(|(faulty, _)| *faulty == set) {
            let cause = ObstacleCause::PodGroup(fault.clone());
            outcome.obstacle = Some(Obstacle { cause, reasons: ReasonCounts::default(), closest: None });
        } else if outcome.placed < outcome.min_count {
            outcome.obstacle = Some(Obstacle::to_next_pod(gang, &mut plan, set)?);
            gang.members[set].warn_if_only_a_resource_taint_blocks();
        }
    }
    let is_proven = match verdict {
        Verdict::Never => true,
        Verdict::Unknown => false,
        _ => matches!(solution, Solution::Impossible),
    };
    Ok(Placement { verdict, is_proven, assignments: Vec::new(), sets, domains, warnings: gang.warnings() })
}

fn set_outcomes(gang: &Gang<'_>, plan: &Plan) -> Vec<SetOutcome> {
    let outcomes = gang.members.iter().zip(&plan.placed).map(|(member, &placed)| SetOutcome {
        name: member.set.name.clone(),
        count: member.set.count,
        min_count: member.min_count(),
        placed,
        obstacle: None,
    });
    outcomes.collect()
}

/// Looks for a placement of the job's minimum.
fn least_that_fits(gang: &Gang<'_>) -> Result<Solution, Exhausted> {
    if !gang.group_faults.is_empty() {
        return Ok(Solution::Impossible);
    }
    Ok(match search::solve(gang, &gang.min_counts())? {
        Solution::Impossible if gang.has_untried_mixes => Solution::NotFound,
        solution => solution,
    })
}

/// The minimum decides whether the job fits. An elastic one then gets as many more pods as can be found room for.
fn most_that_fits(gang: &Gang<'_>) -> Result<Solution, Exhausted> {
    let least = gang.min_counts();
    let most = gang.members.iter().map(|member| member.set.count).collect_vec();
    let mut best = match least_that_fits(gang)? {
        Solution::Found(plan) if least != most => plan,
        settled => return Ok(settled),
    };
    if let Solution::Found(whole_job) = search::solve(gang, &most)? {
        return Ok(Solution::Found(whole_job));
    }

    // Bisects the number of extra pods in each set. Growing the smallest placement would leave the job in the tightest
    // domain, so each size starts afresh.
    let mut extra_that_fits = 0;
    let mut extra_that_fails = least.iter().zip(&most).map(|(least, most)| most - least).max().unwrap_or(0);
    while extra_that_fails - extra_that_fits > 1 {
        let extra = extra_that_fits.midpoint(extra_that_fails);
        let goals = least.iter().zip(&most).map(|(least, &most)| most.min(least + extra)).collect_vec();
        if let Some(plan) = greedy::place(gang, &Plan::new(gang), &goals)? {
            *best = plan;
            extra_that_fits = extra;
        } else {
            extra_that_fails = extra;
        }
    }
    greedy::top_up(gang, &mut best, &most)?;
    Ok(Solution::Found(best))
}
