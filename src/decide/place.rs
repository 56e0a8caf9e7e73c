//! Whole jobs: all of their pods or none, on a fork in which each pod sees those placed before it.
//!
//! Placing unlike pods is bin packing, so an answer is sought in three steps. Counting proves most "no"s
//! ([`demand`]), filling node by node finds most "yes"es ([`greedy`]), and a bounded search settles the rest
//! ([`search`]) or says that it could not.

mod capacity;
mod demand;
mod domains;
mod gang;
mod greedy;
mod locality;
mod member;
mod plan;
#[cfg(test)]
mod properties;
mod room;
mod search;
mod setback;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use itertools::Itertools;

pub use self::{
    capacity::{Capacity, Tally, capacity},
    gang::Job,
    locality::Locality,
    plan::Assignment,
    setback::{Holding, Obstacle},
};
use self::{gang::Gang, plan::Plan, search::Solution};
use super::Verdict;
use crate::index::Snapshot;
use crate::manifest::Invalid;
use crate::model::{Text, Warning};

/// The most pods in one request.
pub const MAX_PODS: u32 = 100_000;

/// Tells long work that nobody waits for it any more.
#[derive(Clone, Default)]
pub struct Halt(Arc<AtomicBool>);

#[derive(Debug)]
pub struct Halted;

#[derive(Debug, thiserror::Error)]
pub enum Unanswered {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("the caller stopped waiting")]
    Halted,
}

impl From<Halted> for Unanswered {
    fn from(_: Halted) -> Self {
        Self::Halted
    }
}

impl Halt {
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<(), Halted> {
        if self.0.load(Ordering::Relaxed) { Err(Halted) } else { Ok(()) }
    }
}

pub struct Placement {
    pub verdict: Verdict,
    /// False for a "no" that says only that no placement was found.
    pub is_proven: bool,
    /// In an order in which the pods can be bound. Empty unless the job fits.
    pub assignments: Vec<Assignment>,
    pub sets: Vec<SetOutcome>,
    /// The domains that the job is in or, if it does not fit, those that come closest.
    pub domains: Vec<Holding>,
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
pub fn place(job: &Job<'_>, halt: &Halt, after: Option<&mut Snapshot>) -> Result<Placement, Unanswered> {
    job.prepare(halt, |gang| match most_that_fits(&gang)? {
        Solution::Found(mut plan) => {
            if let Some(after) = after {
                *after = plan.cluster(&gang)?.clone();
            }
            Ok(Placement {
                verdict: Verdict::Fits,
                is_proven: true,
                assignments: plan.assignments.iter().copied().collect(),
                sets: set_outcomes(&gang, &plan),
                domains: Holding::all_in(&gang, &plan),
                warnings: gang.warnings(),
            })
        }
        no => {
            let (mut plan, domains) = setback::best_effort(&gang, &gang.min_counts())?;
            let (verdict, mut sets) = (setback::verdict(&gang)?, set_outcomes(&gang, &plan));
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
pub fn verdict(job: &Job<'_>, halt: &Halt) -> Result<Verdict, Unanswered> {
    job.prepare(halt, |gang| match search::solve(&gang, &gang.min_counts())? {
        Solution::Found(_) => Ok(Verdict::Fits),
        _ => setback::verdict(&gang),
    })
}

/// Whether [`place`] would find a placement.
pub fn fits(job: &Job<'_>, halt: &Halt) -> Result<bool, Unanswered> {
    job.prepare(halt, |gang| Ok(matches!(search::solve(&gang, &gang.min_counts())?, Solution::Found(_))))
}

/// The minimum decides whether the job fits. An elastic one then gets as many more pods as can be found room for.
fn most_that_fits(gang: &Gang<'_>) -> Result<Solution, Halted> {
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
