//! Everything that can be said about one pod's chances: a verdict, its cause, the evidence, and what to do.

mod closest;
mod contributions;
mod fixes;
mod funnel;
mod near_miss;
mod pitfalls;
mod summary;
mod winner;

use itertools::Itertools;

pub use self::{
    contributions::{Contribution, Role, Source},
    fixes::{Fix, Step},
    pitfalls::{Pitfall, PitfallKind},
    summary::GpuShortage,
};
use self::{funnel::Funnel, summary::Summary};
use super::message::Histogram;
use super::{AdmittedPod, Blocker, Diagnosis, FitError, Pipeline, PodQuery, Ranked, rank};
use crate::index::{NodeSet, Slot};
use crate::model::Text;

const REPORTED_GROUPS: usize = 4;
/// Enough to tell why the winner wins.
const REPORTED_WINNERS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Fits,
    FitsByPreempting,
    NotNow,
    Never,
}

pub struct Explanation {
    pub verdict: Verdict,
    pub summary: String,
    pub gpu_shortage: Option<GpuShortage>,
    pub feasible_count: usize,
    /// `None` if the pod fits.
    pub failure: Option<FitError>,
    pub requests: Vec<(Text, i64, Vec<Contribution>)>,
    pub reasons: Vec<(String, usize)>,
    pub funnel: Vec<(String, usize)>,
    pub reports: Vec<NodeReport>,
    pub fixes: Vec<Fix>,
    pub pitfalls: Vec<Pitfall>,
}

pub struct NodeReport {
    pub node: Slot,
    pub blockers: Vec<Blocker>,
    pub score: Option<Ranked>,
    pub remark: String,
    pub alike: Vec<Slot>,
}

/// `admitted` is that of `query`. With no nodes `asked` about, the most telling ones are reported.
pub fn explain(query: PodQuery<'_>, admitted: &AdmittedPod<'_>, asked: &[Slot]) -> Explanation {
    let cycle = admitted.cycle();
    let pipeline = Pipeline::new(&cycle, &admitted.candidates);
    let (feasible, diagnosis) = (admitted.feasible(&pipeline), Diagnosis::new(&pipeline));
    let (reported, funnel, ranking) =
        (diagnosis.reported(), Funnel::new(&diagnosis), rank(&cycle, &feasible, REPORTED_WINNERS));
    let failure = feasible.is_clear().then(|| FitError::of(&diagnosis, &reported));
    let groups = if failure.is_some() { closest::groups(&diagnosis, &funnel) } else { Vec::new() };
    let report = |node: Slot, alike: &[Slot]| {
        let (blockers, score) = (diagnosis.blockers(node), feasible.contains(node).then(|| ranking.breakdown(node)));
        let remark = match &score {
            Some(_) if pipeline.skips_scheduler() => "its kubelet would admit the pod".into(),
            Some(score) => winner::standing(score, &ranking, cycle.nodes()),
            None if blockers.is_empty() => why_passed_over(&pipeline, node),
            None => String::new(),
        };
        NodeReport { node, blockers, score, remark, alike: alike.to_vec() }
    };
    let reports = match (asked, &failure) {
        ([], Some(_)) => {
            groups.iter().take(REPORTED_GROUPS).map(|group| report(group.closest, &group.others)).collect()
        }
        ([], None) => ranking.best.iter().map(|best| report(best.node, &[])).collect(),
        _ => asked.iter().map(|&node| report(node, &[])).collect(),
    };
    let Summary { text, gpu_shortage } = match &failure {
        Some(_) => summary::of_failure(&diagnosis, &funnel),
        None => winner::summary(&pipeline, &ranking).into(),
    };
    Explanation {
        verdict: verdict(&diagnosis, failure.as_ref()),
        summary: text,
        gpu_shortage,
        feasible_count: feasible.count_ones(..),
        requests: contributions::of_requests(&cycle, &query.workload.written_spec(query.set)),
        reasons: Histogram::of(&reported, &cycle)
            .0
            .into_iter()
            .sorted_by_key(|(_, nodes)| std::cmp::Reverse(*nodes))
            .collect(),
        funnel: funnel.counts(),
        reports,
        fixes: if failure.is_some() { fixes::find(query, &diagnosis, &groups) } else { Vec::new() },
        pitfalls: pitfalls::find(&cycle, &feasible),
        failure,
    }
}

/// One sentence on a pod that fits nowhere.
pub fn main_cause(diagnosis: &Diagnosis<'_>) -> String {
    summary::of_failure(diagnosis, &Funnel::new(diagnosis)).text
}

fn verdict(diagnosis: &Diagnosis<'_>, failure: Option<&FitError>) -> Verdict {
    match failure {
        None => Verdict::Fits,
        Some(FitError { preemption: Some(_), .. }) => Verdict::FitsByPreempting,
        Some(_) if diagnosis.worth_waiting_for().is_clear() => Verdict::Never,
        Some(_) => Verdict::NotNow,
    }
}

impl Diagnosis<'_> {
    /// The candidates that fail for nothing that would outlast their pods.
    pub fn worth_waiting_for(&self) -> NodeSet {
        let mut nodes = self.pipeline.candidates.clone();
        self.findings.iter().filter(|it| !it.cause.is_transient()).for_each(|it| nodes.difference_with(&it.nodes));
        if self.pipeline.refusal.as_ref().is_some_and(|refusal| !refusal.is_transient) {
            nodes.clear();
        }
        nodes
    }
}

/// For a node that has no blocker, and still is not feasible.
fn why_passed_over(pipeline: &Pipeline<'_>, node: Slot) -> String {
    match &pipeline.refusal {
        _ if !pipeline.candidates.contains(node) => "not among the candidates".into(),
        Some(refusal) => refusal.message.clone(),
        None => format!("the pod has preempted for {}, and goes there", pipeline.cycle.pod.status.nominated_node_name),
    }
}
