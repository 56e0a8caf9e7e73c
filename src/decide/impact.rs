//! The operator's question: whom would these changes evict, and where would each go?

use std::cmp::Reverse;

use itertools::Itertools;

use super::explain::main_cause;
use super::message::Histogram;
use super::place::{Halt, Unanswered};
use super::what_if::{Eviction, Hypothesis};
use super::{Candidates, Pipeline, Question, Subject, Survey, rank};
use crate::index::Snapshot;
use crate::manifest::{Invalid, Workload};
use crate::model::*;
use crate::rules::Notes;

const MAX_EVICTIONS: usize = 10_000;

pub struct Displacement {
    pub eviction: Eviction,
    /// The node that a replacement would get, or else the main cause.
    pub landing: Result<Text, String>,
}

impl Displacement {
    pub fn is_replaced(&self) -> bool {
        self.eviction.pod.shape.template.controller.is_some()
    }
}

/// Places the evicted pods one after another, so that two do not count on the same room.
pub fn impact(
    hypothesis: Hypothesis,
    settings: &Settings,
    audience: &Audience,
    halt: &Halt,
) -> Result<(Vec<Displacement>, Vec<Warning>), Unanswered> {
    let Hypothesis { mut cluster, evictions, .. } = hypothesis;
    if evictions.len() > MAX_EVICTIONS {
        return Err(
            Invalid::new("what_if", format_args!("would evict more than the limit of {MAX_EVICTIONS} pods")).into()
        );
    }
    let in_order = evictions
        .into_iter()
        .sorted_by_key(|it| (it.after_seconds, Reverse(it.pod.shape.priority), it.pod.key.clone()));
    let (mut displacements, notes) = (Vec::new(), Notes::new(audience));
    for (_, together) in &in_order.unique_by(|it| it.pod.key.clone()).chunk_by(|it| it.after_seconds) {
        let together = together.collect_vec();
        cluster.extend(together.iter().map(|it| Event::Delete(Kind::Pod, it.pod.key.clone())));
        for eviction in together {
            halt.check()?;
            let waiting = Resident { seat: Seat::Waiting, start_time: None, ..Resident::clone(&eviction.pod) };
            let landing = land(&waiting, &eviction.node, &cluster, settings, &notes)?;
            let displacement = Displacement { eviction, landing };
            if let (Ok(node), true) = (&displacement.landing, displacement.is_replaced()) {
                cluster.apply(&Event::apply(Resident { seat: Seat::Bound(node.clone()), ..waiting }));
            }
            displacements.push(displacement);
        }
    }
    Ok((displacements, notes.warnings(&cluster.catalog)))
}

fn land(
    pod: &Resident,
    from: &str,
    cluster: &Snapshot,
    settings: &Settings,
    notes: &Notes,
) -> Result<Result<Text, String>, Invalid> {
    let (workload, candidates) = (Workload::of_resident(&pod.clone().into()), Candidates::default());
    let mut subject = Subject::new(Question {
        cluster,
        settings,
        workload: &workload,
        set: &workload.pod_sets[0],
        candidates: &candidates,
        audience: &notes.audience,
    })?;
    // It could land where its toleration runs out again, but that is no new home.
    let evicts_later = |taint: &Taint| {
        taint.is_tolerated_by(&pod.spec().tolerations) && taint.evicts_after(&pod.spec().tolerations).is_some()
    };
    cluster
        .nodes
        .taints()
        .filter(|(taint, _)| evicts_later(taint))
        .for_each(|(_, nodes)| nodes.remove_from(&mut subject.candidates));
    subject.candidates.difference_with(&cluster.nodes.set_of(cluster.nodes.slot(from)));
    let cycle = subject.cycle();
    let pipeline = Pipeline::new(&cycle, &subject.candidates);
    let is_visible = notes.audience.may_see(&pod.key);
    let landing = match rank(&cycle, &pipeline.feasible(), 1).best.first() {
        Some(best) => Ok(cluster.nodes.name(best.node).clone()),
        None if is_visible => Err(main_cause(&Survey::new(&pipeline))),
        None => Err(nameless_cause(&Survey::new(&pipeline))),
    };
    for warning in subject.warnings() {
        match is_visible || warning.kind == WarningKind::MissingKind {
            true => notes.add(warning),
            false => notes.warn(warning.kind, format!("this concerns a hidden pod of {}", pod.key.namespace)),
        }
    }
    Ok(landing)
}

/// The main cause can quote the pod's claims and selectors, and those are often named after it.
fn nameless_cause(survey: &Survey<'_>) -> String {
    let pipeline = survey.pipeline;
    match &pipeline.refusal {
        Some(refusal) => format!("The scheduler's {} plugin stops before it looks at any node.", refusal.plugin),
        None if pipeline.candidates.is_clear() => main_cause(survey),
        None => Histogram::of(&survey.reported(), pipeline.cycle).sentence(pipeline.candidates.count_ones(..)),
    }
}
