//! Everything that can be said about one pod's chances: a verdict, its cause, the evidence, and what to do.

mod closest;
mod contributions;
mod fixes;
mod funnel;
mod main_cause;
mod near_miss;
mod pitfalls;
mod winner;

use self::funnel::Funnel;
pub use self::{
    contributions::{Contribution, Contributor, RequestSource, ResourceRequest},
    fixes::{Fix, FixStep, PodTermKind},
    funnel::{FunnelRow, RankedResource, Stage},
    main_cause::{GpuShortage, InitReservation, MainCause, RequestOrigin, SelectorFault, SuitableNodes},
    near_miss::{TolerationFault, UnknownLabel},
    pitfalls::Pitfall,
    winner::{Landing, Lead, Standing},
};
use super::{AdmittedPod, Blocker, Diagnosis, FitError, Pipeline, PodQuery, Ranked, ReasonCounts, Verdict, rank};
use crate::budget::Exhausted;
use crate::index::Slot;

/// How many groups of alike nodes are reported for a pod that fits nowhere.
const REPORTED_GROUPS: usize = 4;
/// Two nodes are enough to tell why the winner wins.
const REPORTED_WINNERS: usize = 2;

pub struct Explanation {
    pub verdict: Verdict,
    pub summary: Summary,
    /// The best of the feasible nodes.
    pub winner: Option<Slot>,
    pub feasible_count: usize,
    /// How many more nodes may be feasible, for all that Landfall could tell.
    pub unsettled_count: usize,
    /// `None` if the pod fits, or may.
    pub fit_error: Option<FitError>,
    pub requests: Vec<ResourceRequest>,
    pub reasons: ReasonCounts,
    pub funnel: Vec<FunnelRow>,
    pub reports: Vec<NodeReport>,
    pub fixes: Vec<Fix>,
    pub pitfalls: Vec<Pitfall>,
}

impl Explanation {
    /// The node that the pod would get, by preempting or not.
    pub fn node(&self) -> Option<Slot> {
        self.winner.or_else(|| Some(self.fit_error.as_ref()?.preemption()?.node))
    }
}

/// The one thing to say first.
pub enum Summary {
    Lands(Landing),
    Fails(MainCause),
}

pub struct NodeReport {
    pub node: Slot,
    pub blockers: Vec<Blocker>,
    /// Set if the pod fits on the node.
    pub score: Option<Ranked>,
    pub standing: Standing,
    /// The other nodes that fail the same rules.
    pub alike: Vec<Slot>,
}

/// `admitted` is the pod of `query`. If no nodes are `asked` about, the most telling ones are reported.
pub fn explain(query: PodQuery<'_>, admitted: &AdmittedPod<'_>, asked: &[Slot]) -> Result<Explanation, Exhausted> {
    let cycle = admitted.cycle();
    let pipeline = Pipeline::new(&cycle, &admitted.candidates);
    let feasible = admitted.feasible(&pipeline);
    let diagnosis = Diagnosis::new(&pipeline);
    let ranking = rank(&cycle, &feasible, REPORTED_WINNERS);
    query.budget.check()?;

    let reported = diagnosis.reported();
    let funnel = Funnel::new(&diagnosis);
    let landing = Landing::of(&pipeline, &ranking);
    let fits = landing.is_some();
    let unsettled_count = pipeline.unsettled().count_ones(..);
    let is_unknown = !fits && unsettled_count > 0;
    let fit_error = (!fits && !is_unknown).then(|| FitError::of(&diagnosis, &reported));
    let closest = if fits { Vec::new() } else { closest::groups(&diagnosis, &funnel) };

    let reported_nodes: Vec<(Slot, &[Slot])> = if !asked.is_empty() {
        asked.iter().map(|&node| (node, &[][..])).collect()
    } else if fits {
        ranking.best.iter().map(|best| (best.node, &[][..])).collect()
    } else {
        closest.iter().take(REPORTED_GROUPS).map(|group| (group.closest, &group.others[..])).collect()
    };
    let mut reports = Vec::new();
    for (node, alike) in reported_nodes {
        query.budget.check()?;
        let blockers = diagnosis.blockers(node);
        let score = feasible.contains(node).then(|| ranking.breakdown(node));
        let standing = match &score {
            Some(score) => Standing::of_feasible(score, &pipeline, &ranking),
            None if blockers.is_empty() => Standing::of_passed_over(node, &pipeline),
            None => Standing::Blocked,
        };
        reports.push(NodeReport { node, blockers, score, standing, alike: alike.to_vec() });
    }

    let explanation = Explanation {
        verdict: if is_unknown { Verdict::Unknown } else { verdict(&diagnosis, fit_error.as_ref()) },
        summary: match landing {
            Some(landing) => Summary::Lands(landing),
            None => Summary::Fails(MainCause::in_funnel(&diagnosis, &funnel)),
        },
        winner: ranking.best.first().map(|best| best.node),
        feasible_count: feasible.count_ones(..),
        unsettled_count,
        fit_error,
        requests: contributions::of_requests(&cycle, &query.workload.written_spec(query.set)),
        reasons: ReasonCounts::of(&reported, &cycle),
        funnel: funnel.rows(),
        reports,
        fixes: if fits || is_unknown { Vec::new() } else { fixes::find(query, &diagnosis, &closest) },
        pitfalls: pitfalls::find(&cycle, &feasible),
    };
    query.budget.check()?;
    Ok(explanation)
}

/// The fixes of [`explain`] alone. `None` for a pod that fits.
pub(super) fn fixes_for(query: PodQuery<'_>) -> Option<Vec<Fix>> {
    let admitted = AdmittedPod::new(query).ok()?;
    let cycle = admitted.cycle();
    let pipeline = Pipeline::new(&cycle, &admitted.candidates);
    if !pipeline.feasible().is_clear() {
        return None;
    }
    let diagnosis = Diagnosis::new(&pipeline);
    Some(fixes::find(query, &diagnosis, &closest::groups(&diagnosis, &Funnel::new(&diagnosis))))
}

fn verdict(diagnosis: &Diagnosis<'_>, fit_error: Option<&FitError>) -> Verdict {
    match fit_error {
        None => Verdict::Fits,
        Some(fit_error) if fit_error.preemption().is_some() => Verdict::FitsByPreempting,
        Some(_) if diagnosis.worth_waiting_for().is_clear() => Verdict::Never,
        Some(_) => Verdict::NotNow,
    }
}
