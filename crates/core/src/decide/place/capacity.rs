//! How many more of one pod fit, and how many GPUs that would leave idle.

use itertools::Itertools;

use super::demand::demands;
use super::domains::split;
use super::gang::{Gang, Job};
use super::locality::Group;
use super::plan::Plan;
use super::room::Room;
use super::{Locality, MAX_PODS};
use crate::cancellation::{Cancellation, Cancelled};
use crate::decide::Unanswered;
use crate::decide::{Diagnosis, PodQuery};
use crate::index::{NodeSet, Resource, Slot, Snapshot};
use crate::manifest::PodSet;
use crate::model::{Plugin, Text, Warning, WarningKind, names};

pub struct Capacity {
    pub total: Tally,
    /// No arrangement holds more.
    pub is_exact: bool,
    /// In order of value, and last the nodes without the label.
    pub groups: Vec<(Option<Text>, Tally)>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub pods: u64,
    /// Those that take at least one.
    pub nodes: u64,
    pub free_gpus: u64,
    /// Still free once the pods are placed.
    pub unusable_gpus: u64,
    /// The part of those on nodes that the pod could use if other pods left.
    pub stranded_gpus: u64,
}

/// What each node would take, and what the pod asks of it.
struct Fill<'a> {
    before: &'a Snapshot,
    /// The cluster with the pods in it, if they take devices.
    after: Option<Snapshot>,
    pods: Vec<u32>,
    gpus: Vec<(&'a Resource, i64)>,
    suitable: NodeSet,
}

pub fn capacity(
    query: PodQuery<'_>,
    group_by: Option<&str>,
    cancellation: &Cancellation,
) -> Result<Capacity, Unanswered> {
    let sets = [PodSet { count: MAX_PODS, ..query.set.clone() }];
    let job = Job { query, sets: &sets, locality: &Locality::default(), position: 0 };
    let groups = vec![Group { sets: vec![0], ..Group::default() }];
    job.prepare(cancellation, |gang| count(&Gang { groups, ..gang }, group_by))
}

fn count(gang: &Gang<'_>, group_by: Option<&str>) -> Result<Capacity, Cancelled> {
    let ((fill, is_exact), member, mut groups) = (Fill::new(gang)?, &gang.members[0], Vec::new());
    let candidates = &member.admitted.candidates;
    if fill.pods.iter().all(|&pods| pods == 0) {
        member.note_cloud_tolerations();
    }
    if let Some(key) = group_by {
        let level = gang.nodes.label_index(key);
        if level.nodes.is_empty() {
            member.warning_log.warn(WarningKind::UnknownName, format!("no node has the label {key}"));
        }
        let (domains, unlabelled) = split(&candidates.ones().collect_vec(), level);
        let all = domains.into_iter().chain([unlabelled]).filter(|nodes| !nodes.is_empty());
        groups.extend(all.map(|nodes| (level.value_on(nodes[0]).cloned(), fill.tally(nodes.into_iter()))));
    }
    Ok(Capacity { total: fill.tally(candidates.ones()), is_exact, groups, warnings: gang.warnings() })
}

impl<'a> Fill<'a> {
    /// Also says whether the count is the most possible.
    fn new(gang: &Gang<'a>) -> Result<(Self, bool), Cancelled> {
        let cluster = gang.cluster;
        let (member, all, mut plan) = (&gang.members[0], gang.nodes.all(), Plan::new(gang));
        let (room, suitable, takes_claims, takes_devices) = plan.judge(gang, 0, all, |it| {
            let takes_devices = it.filters.iter().any(|(plugin, _)| *plugin == Plugin::DynamicResources);
            (Room::now(it, member), Diagnosis::new(it).worth_waiting_for(), member.takes_claims(it), takes_devices)
        })?;
        let gpus = member.pod_info.shared.requests.iter().filter(|&(name, &count)| names::is_gpu(name) && count > 0);
        let gpus = gpus.map(|(name, &count)| (cluster.resources.get(name), count)).collect();
        let mut fill = Self { before: cluster, after: None, pods: vec![0; all.len()], gpus, suitable };
        let rules = member.exclusive.len()
            + member.spread.len()
            + member.maybe_exclusive_keys.len()
            + member.self_affinity_keys.len();
        if !takes_claims && rules == 0 {
            room.nodes.ones().for_each(|node| fill.pods[node] = room.on_node(node));
            return Ok((fill, true));
        }
        let bound = demands(gang, &mut plan, &[0], &[MAX_PODS])?.remove(0).room;
        let is_optimal = plan.is_filled_optimally(gang, 0)?;
        plan.fill(gang, 0, all, MAX_PODS)?;
        plan.assignments.iter().for_each(|it| fill.pods[it.node] += it.count);
        fill.after = takes_devices.then(|| plan.cluster(gang).cloned()).transpose()?;
        let count = plan.placed[0];
        if count == MAX_PODS {
            member.warning_log.warn(WarningKind::SearchBounded, format!("counting stopped at {MAX_PODS} pods"));
        }
        Ok((fill, count == 0 || is_optimal && count < MAX_PODS || u64::from(count) == bound.total(bound.nodes.ones())))
    }

    fn tally(&self, nodes: impl Iterator<Item = Slot>) -> Tally {
        let mut tally = Tally::default();
        for node in nodes {
            let (pods, mut free, mut left) = (self.pods[node], 0u64, 0u64);
            for (resource, each) in &self.gpus {
                let units = resource.free.at(node).clamp(0, u32::MAX.into()) as u64;
                (free, left) = (free + units, left + units.saturating_sub((*each as u64).saturating_mul(pods.into())));
            }
            if let Some(after) = &self.after {
                (free, left) = (free + free_devices(self.before, node), left + free_devices(after, node));
            }
            tally.pods += u64::from(pods);
            tally.nodes += u64::from(pods > 0);
            tally.free_gpus += free;
            tally.unusable_gpus += left;
            tally.stranded_gpus += if self.suitable.contains(node) { left } else { 0 };
        }
        tally
    }
}

fn free_devices(cluster: &Snapshot, node: Slot) -> u64 {
    let offers = cluster.devices.local(node).iter().filter(|offer| offer.facts.slice.offers_gpus());
    offers.map(|offer| offer.facts.devices().len() as u64 - u64::from(offer.taken.count_ones())).sum()
}
