//! Everything that can be said about one pod's chances.

use itertools::Itertools;

use super::message::Histogram;
use super::{Blocker, Failure, Pipeline, Subject, Survey};
use crate::index::Slot;
use crate::model::Amounts;

const CLOSEST_NODES: usize = 5;

pub struct Explanation {
    pub feasible_count: usize,
    pub failure: Option<Failure>,
    pub requests: Amounts,
    pub reasons: Vec<(String, usize)>,
    pub reports: Vec<(Slot, Vec<Blocker>)>,
}

pub fn explain(subject: &Subject<'_>, asked: &[Slot]) -> Explanation {
    let cycle = subject.cycle();
    let pipeline = Pipeline::new(&cycle, &subject.candidates);
    let (feasible, survey) = (pipeline.feasible(), Survey::new(&pipeline));
    let reported = survey.reported();
    let distance = |&node: &Slot| survey.findings.iter().filter(|it| it.nodes.contains(node)).count();
    let closest =
        || cycle.nodes().in_order(&pipeline.candidates).sorted_by_cached_key(distance).take(CLOSEST_NODES).collect();
    let nodes: Vec<_> = if asked.is_empty() { closest() } else { asked.to_vec() };
    Explanation {
        feasible_count: feasible.count_ones(..),
        failure: feasible.is_clear().then(|| Failure::of(&survey, &reported)),
        requests: cycle.requests.clone(),
        reasons: Histogram::of(&reported, &cycle)
            .0
            .into_iter()
            .sorted_by_key(|(_, nodes)| std::cmp::Reverse(*nodes))
            .collect(),
        reports: nodes.into_iter().map(|node| (node, survey.blockers(node))).collect(),
    }
}
