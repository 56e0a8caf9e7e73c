//! Whole jobs: all of their pods or none, on a fork in which each pod sees those placed before it.
//!
//! Placing unlike pods is bin packing, so an answer is sought in three steps. Counting proves most "no"s
//! ([`demand`]), filling node by node finds most "yes"es ([`greedy`]), and a bounded search settles the rest
//! ([`search`]) or says that it could not.

mod capacity;
mod demand;
mod domains;
mod failure;
mod gang;
mod greedy;
mod locality;
mod member;
mod plan;
#[cfg(test)]
mod properties;
mod room;
mod search;

use itertools::Itertools;

pub use self::{
    capacity::{Capacity, Tally, capacity},
    failure::{DomainUsage, Obstacle},
    gang::Job,
    locality::Locality,
    plan::Assignment,
};
use self::{gang::Gang, plan::Plan, search::Solution};
use super::Verdict;
use crate::cancellation::{Cancellation, Cancelled};
use crate::decide::Unanswered;
use crate::index::Snapshot;
use crate::model::{Text, Warning};

/// The most pods in one request.
pub const MAX_PODS: u32 = 100_000;

pub struct Placement {
    pub verdict: Verdict,
    /// False for a "no" that says only that no placement was found.
    pub is_proven: bool,
    /// In an order in which the pods can be bound. Empty unless the job fits.
    pub assignments: Vec<Assignment>,
    pub sets: Vec<SetOutcome>,
    /// The domains that the job is in or, if it does not fit, those that come closest.
    pub domains: Vec<DomainUsage>,
    pub warnings: Vec<Warning>,
}

pub struct SetOutcome {
    pub name: Text,
    pub count: u32,
    pub min_count: u32,
    pub placed: u32,
    pub obstacle: Option<Obstacle>,
}

/// Places the job. With `after`, a job that fits also puts there the cluster in which it runs.
pub fn place(
    job: &Job<'_>,
    cancellation: &Cancellation,
    after: Option<&mut Snapshot>,
) -> Result<Placement, Unanswered> {
    job.prepare(cancellation, |gang| match most_that_fits(&gang)? {
        Solution::Found(mut plan) => {
            if let Some(after) = after {
                *after = plan.cluster(&gang)?.clone();
            }
            Ok(Placement {
                verdict: Verdict::Fits,
                is_proven: true,
                assignments: plan.assignments.iter().copied().collect(),
                sets: set_outcomes(&gang, &plan),
                domains: DomainUsage::all_in(&gang, &plan),
                warnings: gang.warnings(),
            })
        }
        no => {
            let (mut plan, domains) = failure::best_effort(&gang, &gang.min_counts())?;
            let (verdict, mut sets) = (failure::verdict(&gang)?, set_outcomes(&gang, &plan));
            for (set, outcome) in sets.iter_mut().enumerate().filter(|(_, it)| it.placed < it.min_count) {
                outcome.obstacle = Some(Obstacle::to_next_pod(&gang, &mut plan, set)?);
                gang.members[set].note_cloud_tolerations();
            }
            let is_proven = matches!(no, Solution::Impossible) || verdict == Verdict::Never;
            Ok(Placement { verdict, is_proven, assignments: Vec::new(), sets, domains, warnings: gang.warnings() })
        }
    })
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

/// What [`place`] would say, without the work of saying where or why.
pub fn verdict(job: &Job<'_>, cancellation: &Cancellation) -> Result<Verdict, Unanswered> {
    job.prepare(cancellation, |gang| match search::solve(&gang, &gang.min_counts())? {
        Solution::Found(_) => Ok(Verdict::Fits),
        _ => failure::verdict(&gang),
    })
}

/// Whether [`place`] would find a placement.
pub fn fits(job: &Job<'_>, cancellation: &Cancellation) -> Result<bool, Unanswered> {
    job.prepare(cancellation, |gang| Ok(matches!(search::solve(&gang, &gang.min_counts())?, Solution::Found(_))))
}

/// The minimum decides whether the job fits. An elastic one then gets as many more pods as can be found room for.
fn most_that_fits(gang: &Gang<'_>) -> Result<Solution, Cancelled> {
    let (least, most) = (gang.min_counts(), gang.members.iter().map(|it| it.set.count).collect_vec());
    let mut best = match search::solve(gang, &least)? {
        Solution::Found(plan) if least != most => plan,
        settled => return Ok(settled),
    };
    if let Solution::Found(whole) = search::solve(gang, &most)? {
        return Ok(Solution::Found(whole));
    }
    // Growing the smallest placement would leave the job in the tightest domain, so start afresh at each size.
    let widest = least.iter().zip(&most).map(|(least, most)| most - least).max().unwrap_or(0);
    let (mut enough, mut too_many) = (0, widest);
    while too_many - enough > 1 {
        let extra = enough.midpoint(too_many);
        let counts = least.iter().zip(&most).map(|(least, &most)| most.min(least + extra)).collect_vec();
        match greedy::place(gang, &Plan::new(gang), &counts)? {
            Some(plan) => (*best, enough) = (plan, extra),
            None => too_many = extra,
        }
    }
    greedy::top_up(gang, &mut best, &most)?;
    Ok(Solution::Found(best))
}
