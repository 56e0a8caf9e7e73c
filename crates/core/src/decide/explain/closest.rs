//! Failing nodes in groups that fail the same rules, the nearest to fitting first.

use foldhash::HashMap;
use itertools::Itertools;

use super::funnel::Funnel;
use crate::decide::Diagnosis;
use crate::index::Slot;
use crate::model::names;
use crate::rules::{Cause, Detail, Rejection};

pub struct Group {
    /// The member that is short of least.
    pub closest: Slot,
    /// By name.
    pub others: Vec<Slot>,
}

/// Roughly how much it would take to overcome a finding.
fn effort(finding: &Rejection<'_>) -> u32 {
    match &finding.cause {
        Cause::Taint => match finding.nodes.minimum().map(|node| finding.details(node)).as_deref() {
            // The cordon is counted already.
            Some([Detail::Taint(taint)]) if taint.key == names::UNSCHEDULABLE => 0,
            Some([Detail::Taint(taint)]) if taint.is_system() => 20,
            _ => 2,
        },
        cause if cause.is_transient() => 3,
        Cause::NodeAffinity | Cause::PodAffinity | Cause::NoTopologyKey => 4,
        Cause::Cordoned => 5,
        Cause::TooSmall(_) => 7,
        _ => 10,
    }
}

pub fn groups(diagnosis: &Diagnosis<'_>, funnel: &Funnel) -> Vec<Group> {
    let (cycle, relevant) = (diagnosis.pipeline.cycle, funnel.relevant());
    // Each node gets a class, which every finding splits; its distance; and the shares of requests that it lacks.
    let mut standing = vec![(0, 0, 0.0); relevant.len()];
    let mut classes = 0;
    for finding in &diagnosis.findings {
        let (effort, mut split) = (effort(finding), HashMap::default());
        let short_of = match &finding.cause {
            Cause::Taken(name) | Cause::TooSmall(name) => {
                Some((cycle.cluster.resources.get(name), cycle.requests.of(name)))
            }
            _ => None,
        };
        for node in finding.nodes.intersection(relevant) {
            let (class, distance, lacking) = &mut standing[node];
            *class = *split.entry(*class).or_insert_with(|| {
                classes += 1;
                classes
            });
            *distance += effort;
            *lacking += short_of.map_or(0.0, |(resource, amount)| 1.0 - resource.free.at(node) as f64 / amount as f64);
        }
    }
    let mut members = vec![Vec::new(); classes + 1];
    cycle.nodes().in_order(relevant).for_each(|node| members[standing[node].0].push(node));
    let groups = members.into_iter().skip(1).filter_map(|mut others: Vec<Slot>| {
        let closest = others.iter().position_min_by(|&&a, &&b| standing[a].2.total_cmp(&standing[b].2))?;
        Some(Group { closest: others.remove(closest), others })
    });
    let order = |group: &Group| {
        (standing[group.closest].1, (standing[group.closest].2 * 1e6) as i64, cycle.nodes().name(group.closest))
    };
    groups.sorted_by_key(order).collect()
}
