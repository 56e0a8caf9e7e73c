//! Groups the failing nodes by the rules that they fail, and orders the groups by how near they are to fitting.

use std::borrow::Cow;

use foldhash::HashMap;
use itertools::Itertools;
use smallvec::SmallVec;

use super::funnel::Funnel;
use crate::decide::Diagnosis;
use crate::index::Slot;
use crate::model::names;
use crate::rules::{Cause, Detail, DeviceCause, DeviceProblem, Rejection, supply_of};

/// Nodes that fail the same rules.
pub struct AlikeNodes {
    /// The one that is short of least.
    pub closest: Slot,
    /// The rest, by name.
    pub others: Vec<Slot>,
}

/// How far one node is from fitting.
#[derive(Clone, Copy, Default)]
struct Distance {
    /// Nodes that fail the same rules have the same number. Those that fail none have 0.
    group: usize,
    /// The sum of the [`effort`] for each rule that it fails.
    effort: u32,
    /// The sum, over the resources that it is short of, of the share of the request that is missing.
    missing_share: f64,
}

/// Roughly how much it would take to overcome a rejection.
fn effort(rejection: &Rejection<'_>) -> u32 {
    match &rejection.cause {
        Cause::Taint => match rejection.nodes.minimum().map(|node| rejection.details(node)).as_deref() {
            // The cordon that brings this taint is counted already.
            Some([Detail::Taint(taint)]) if taint.key == names::UNSCHEDULABLE => 0,
            Some([Detail::Taint(taint)]) if taint.is_system() => 20,
            _ => 2,
        },
        Cause::DevicesUnsettled | Cause::TemporaryTaint => 1,
        cause if cause.is_transient() => 3,
        Cause::NodeAffinity | Cause::PodAffinity | Cause::NoTopologyKey => 4,
        Cause::Cordoned => 5,
        Cause::Devices(DeviceCause { problem: DeviceProblem::Tainted, .. }) => 5,
        Cause::TooSmall(_) => 7,
        Cause::Devices(cause) if cause.problem != DeviceProblem::Absent => 7,
        _ => 10,
    }
}

/// The groups among the nodes that the funnel finds relevant, the nearest to fitting first.
pub fn groups(diagnosis: &Diagnosis<'_>, funnel: &Funnel) -> Vec<AlikeNodes> {
    let cycle = diagnosis.pipeline.cycle;
    let relevant = funnel.relevant();
    let mut distances = vec![Distance::default(); relevant.len()];
    let mut last_group = 0;
    let is_in_use = |key: &&str| !cycle.nodes().label_index(key).nodes.is_empty();
    let gpus = cycle.requests.keys().filter(|name| cycle.accelerators().is_gpu(name));
    let model_labels = gpus.flat_map(|name| cycle.accelerators().model_labels(name)).filter(is_in_use).collect_vec();

    // Each rejection splits every group in two: its nodes move to a new group, and the others stay.
    for rejection in &diagnosis.findings {
        if cycle.budget.spend(relevant.len()).is_err() {
            return Vec::new();
        }
        let effort = effort(rejection);
        let shortage = match &rejection.cause {
            Cause::Taken(name) | Cause::TooSmall(name) => {
                Some((Cow::Borrowed(cycle.cluster.resources.get(name)), cycle.requests.of(name)))
            }
            Cause::Devices(DeviceCause { resource: Some(name), problem, .. }) if *problem != DeviceProblem::Absent => {
                Some((supply_of(cycle, name, &rejection.nodes), cycle.requests.of(name)))
            }
            _ => None,
        };
        // Nodes of different models fail a selector alike, but each model calls for another fix.
        let keys = if rejection.cause == Cause::NodeAffinity { &model_labels[..] } else { &[] };
        let mut new_groups = HashMap::default();
        for node in rejection.nodes.intersection(relevant) {
            let distance = &mut distances[node];
            let values: SmallVec<[_; 4]> = keys.iter().map(|key| cycle.nodes().get(node).label(key)).collect();
            distance.group = *new_groups.entry((distance.group, values)).or_insert_with(|| {
                last_group += 1;
                last_group
            });
            distance.effort += effort;
            if let Some((resource, requested)) = &shortage {
                distance.missing_share += 1.0 - resource.free.at(node) as f64 / *requested as f64;
            }
        }
    }

    let failing = cycle.nodes().in_order(relevant).filter(|&node| distances[node].group != 0);
    let nodes_by_group = failing.into_group_map_by(|&node| distances[node].group);
    let groups = nodes_by_group.into_values().filter_map(|mut nodes| {
        let missing_shares = nodes.iter().map(|&node| distances[node].missing_share);
        let closest = missing_shares.position_min_by(f64::total_cmp)?;
        Some(AlikeNodes { closest: nodes.remove(closest), others: nodes })
    });
    let nearness = |group: &AlikeNodes| {
        let distance = distances[group.closest];
        let missing_millionths = (distance.missing_share * 1e6) as i64;
        (distance.effort, missing_millionths, cycle.nodes().name(group.closest))
    };
    groups.sorted_by_key(nearness).collect()
}
