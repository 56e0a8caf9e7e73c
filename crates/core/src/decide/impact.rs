//! The operator's question: whom would these changes evict, and where would each go?

use std::cmp::Reverse;

use itertools::Itertools;

use super::explain::main_cause;
use super::message::Histogram;
use super::what_if::{Eviction, WhatIf};
use super::{AdmittedPod, Candidates, Diagnosis, Pipeline, PodQuery, rank};
use crate::cancellation::Cancellation;
use crate::decide::Unanswered;
use crate::index::Snapshot;
use crate::manifest::{Invalid, Workload};
use crate::model::{Binding, Event, Kind, PodInfo, Settings, Taint, Text, Warning, WarningKind};
use crate::rules::WarningLog;
use crate::visibility::PodVisibility;

const MAX_EVICTIONS: usize = 10_000;

pub struct Displacement {
    pub eviction: Eviction,
    /// The node that a replacement would get, or else the main cause.
    pub landing: Result<Text, String>,
}

impl Displacement {
    pub fn is_replaced(&self) -> bool {
        self.eviction.pod.shared.template.controller.is_some()
    }
}

/// Places the evicted pods one after another, so that two do not count on the same room.
pub fn impact(
    what_if: WhatIf,
    settings: &Settings,
    visibility: &PodVisibility,
    cancellation: &Cancellation,
) -> Result<(Vec<Displacement>, Vec<Warning>), Unanswered> {
    let WhatIf { mut cluster, evictions, .. } = what_if;
    if evictions.len() > MAX_EVICTIONS {
        return Err(
            Invalid::new("what_if", format_args!("would evict more than the limit of {MAX_EVICTIONS} pods")).into()
        );
    }
    let in_order = evictions
        .into_iter()
        .sorted_by_key(|it| (it.after_seconds, Reverse(it.pod.shared.priority), it.pod.key.clone()));
    let (mut displacements, warning_log) = (Vec::new(), WarningLog::new(visibility));
    for (_, together) in &in_order.unique_by(|it| it.pod.key.clone()).chunk_by(|it| it.after_seconds) {
        let together = together.collect_vec();
        cluster.extend(together.iter().map(|it| Event::Delete(Kind::Pod, it.pod.key.clone())));
        for eviction in together {
            cancellation.check()?;
            let waiting = PodInfo { binding: Binding::Pending, start_time: None, ..PodInfo::clone(&eviction.pod) };
            let landing = land(&waiting, &eviction.node, &cluster, settings, &warning_log)?;
            let displacement = Displacement { eviction, landing };
            if let (Ok(node), true) = (&displacement.landing, displacement.is_replaced()) {
                cluster.apply(&Event::apply(PodInfo { binding: Binding::Bound(node.clone()), ..waiting }));
            }
            displacements.push(displacement);
        }
    }
    Ok((displacements, warning_log.warnings(&cluster.catalog)))
}

fn land(
    pod: &PodInfo,
    from: &str,
    cluster: &Snapshot,
    settings: &Settings,
    warning_log: &WarningLog,
) -> Result<Result<Text, String>, Invalid> {
    let (workload, candidates) = (Workload::of_pod_info(&pod.clone().into()), Candidates::default());
    let mut admitted = AdmittedPod::new(PodQuery {
        cluster,
        settings,
        workload: &workload,
        set: &workload.pod_sets[0],
        candidates: &candidates,
        visibility: &warning_log.visibility,
    })?;
    // It could land where its toleration runs out again, but that is no new home.
    let evicts_later = |taint: &Taint| {
        taint.is_tolerated_by(&pod.spec().tolerations) && taint.evicts_after(&pod.spec().tolerations).is_some()
    };
    cluster
        .nodes
        .taints()
        .filter(|(taint, _)| evicts_later(taint))
        .for_each(|(_, nodes)| nodes.remove_from(&mut admitted.candidates));
    admitted.candidates.difference_with(&cluster.nodes.set_of(cluster.nodes.slot(from)));
    let cycle = admitted.cycle();
    let pipeline = Pipeline::new(&cycle, &admitted.candidates);
    let is_visible = warning_log.visibility.may_see(&pod.key);
    let landing = match rank(&cycle, &pipeline.feasible(), 1).best.first() {
        Some(best) => Ok(cluster.nodes.name(best.node).clone()),
        None if is_visible => Err(main_cause(&Diagnosis::new(&pipeline))),
        None => Err(nameless_cause(&Diagnosis::new(&pipeline))),
    };
    for warning in admitted.warnings() {
        match is_visible || warning.kind == WarningKind::MissingKind {
            true => warning_log.add(warning),
            false => warning_log.warn(warning.kind, format!("this concerns a hidden pod of {}", pod.key.namespace)),
        }
    }
    Ok(landing)
}

/// The main cause can quote the pod's claims and selectors, and those are often named after it.
fn nameless_cause(diagnosis: &Diagnosis<'_>) -> String {
    let pipeline = diagnosis.pipeline;
    match &pipeline.refusal {
        Some(refusal) => format!("The scheduler's {} plugin stops before it looks at any node.", refusal.plugin),
        None if pipeline.candidates.is_clear() => main_cause(diagnosis),
        None => Histogram::of(&diagnosis.reported(), pipeline.cycle).sentence(pipeline.candidates.count_ones(..)),
    }
}
