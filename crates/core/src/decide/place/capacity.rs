//! How many more copies of one pod fit, and how many GPUs that would leave idle.

use itertools::Itertools;

use super::demand::demands;
use super::domains::{Split, split};
use super::gang::{Gang, JobQuery};
use super::plan::Plan;
use super::room::Room;
use super::topology::TopologyGroup;
use super::{MAX_PODS, TopologyRequest};
use crate::budget::Exhausted;
use crate::decide::inventory::{Card, cards_on};
use crate::decide::{Diagnosis, PodQuery, Unanswered};
use crate::index::{NodeSet, Resource, Slot, Snapshot};
use crate::manifest::PodSet;
use crate::model::{Plugin, Text, Warning, WarningKind};
use crate::rules::{Cycle, device_copies};

/// The gang that is counted has a single pod set, at this position.
const ONLY_SET: usize = 0;

pub struct Capacity {
    pub total: CapacityCount,
    /// No arrangement holds more.
    pub is_exact: bool,
    /// By the value of the label that was asked for, in order, and last the nodes without that label.
    pub groups: Vec<(Option<Text>, CapacityCount)>,
    pub warnings: Vec<Warning>,
}

/// The figures for some nodes together.
#[derive(Clone, Copy, Default)]
pub struct CapacityCount {
    pub pods: u64,
    /// The nodes that take at least one.
    pub nodes: u64,
    pub free_gpus: u64,
    /// The GPUs that are still free once the pods are placed.
    pub unusable_gpus: u64,
    /// The part of those that is on nodes that the pod could use if other pods left.
    pub stranded_gpus: u64,
}

/// With `group_by`, the figures are also given for each value of that node label.
pub fn capacity(query: PodQuery<'_>, group_by: Option<&str>) -> Result<Capacity, Unanswered> {
    let sets = [PodSet { count: MAX_PODS, ..query.set.clone() }];
    let job = JobQuery { query, sets: &sets, topology: &TopologyRequest::default(), position: 0 };
    // The copies are independent, so Kueue's topology annotations do not tie them together.
    let groups = vec![TopologyGroup { sets: vec![ONLY_SET], ..TopologyGroup::default() }];
    job.with_gang(|gang| count(&Gang { groups, ..gang }, group_by))
}

fn count(gang: &Gang<'_>, group_by: Option<&str>) -> Result<Capacity, Exhausted> {
    let filled = FilledCluster::new(gang)?;
    let member = &gang.members[ONLY_SET];
    let candidates = &member.admitted.candidates;
    if filled.pods_by_slot.iter().all(|&pods| pods == 0) {
        member.warn_if_only_a_resource_taint_blocks();
    }

    let mut groups = Vec::new();
    if let Some(key) = group_by {
        let label = gang.nodes.label_index(key);
        if label.nodes.is_empty() {
            member.warn(WarningKind::UnknownName, format!("no node has the label {key}"));
        }
        let Split { domains, unlabelled } = split(&candidates.ones().collect_vec(), label);
        for nodes in domains.into_iter().chain([unlabelled]) {
            if let Some(&first) = nodes.first() {
                groups.push((label.value_on(first).cloned(), filled.count_on(nodes.into_iter())));
            }
        }
    }
    Ok(Capacity {
        total: filled.count_on(candidates.ones()),
        is_exact: filled.is_exact && !gang.has_unsettled_nodes(),
        groups,
        warnings: gang.warnings(),
    })
}

/// The cluster with as many copies of the pod as were found room for.
struct FilledCluster<'a> {
    pods_by_slot: Vec<u32>,
    /// No arrangement holds more.
    is_exact: bool,
    before: &'a Snapshot,
    /// This is `None` unless the pods take DRA devices.
    taken_cards: Option<TakenCards>,
    /// Each GPU resource that the pod requests, with how many.
    gpu_requests: Vec<(&'a Resource, i64)>,
    /// The nodes that the pod could use if other pods left.
    suitable: NodeSet,
}

/// How to tell which GPUs the pods have taken through DRA.
enum TakenCards {
    /// For each slot, how many free cards one pod takes.
    PerPod(Vec<u32>),
    /// The cluster with the pods in it.
    AsIn(Box<Snapshot>),
}

impl<'a> FilledCluster<'a> {
    fn new(gang: &Gang<'a>) -> Result<Self, Exhausted> {
        let member = &gang.members[ONLY_SET];
        let requests = member.pod_info.shared.requests.iter();
        let gpus = requests.filter(|&(name, &count)| gang.cluster.accelerators.is_gpu(name) && count > 0);
        let mut filled = Self {
            pods_by_slot: vec![0; gang.nodes.all().len()],
            is_exact: true,
            before: gang.cluster,
            taken_cards: None,
            gpu_requests: gpus.map(|(name, &count)| (gang.cluster.resources.get(name), count)).collect(),
            suitable: NodeSet::new(),
        };

        let mut plan = Plan::new(gang);
        let mut takes_claims = false;
        let mut takes_devices = false;
        let room = plan.with_next_pod(gang, ONLY_SET, gang.nodes.all(), |pipeline| {
            filled.suitable = Diagnosis::new(pipeline).worth_waiting_for();
            takes_claims = member.takes_claims(pipeline);
            takes_devices = pipeline.has_filter(Plugin::DynamicResources);
            Room::now(pipeline, member)
        })?;

        let are_independent =
            !takes_claims && member.separating_rule_count() == 0 && member.self_affinity_keys.is_empty();
        if are_independent {
            for node in room.nodes.ones() {
                filled.pods_by_slot[node] = room.on_node(node);
            }
            return Ok(filled);
        }

        filled.place_copies(gang, &mut plan)?;
        if takes_devices {
            let used_nodes = gang.nodes.set_of(plan.assignments.iter().map(|assignment| assignment.node));
            filled.taken_cards = Some(match cards_per_pod(&member.admitted.cycle(), &used_nodes) {
                Some(by_slot) => TakenCards::PerPod(by_slot),
                None => TakenCards::AsIn(Box::new(plan.cluster(gang)?.clone())),
            });
        }
        Ok(filled)
    }

    /// For copies that bear on each other, so that no node's count can be worked out alone.
    fn place_copies(&mut self, gang: &Gang<'_>, plan: &mut Plan) -> Result<(), Exhausted> {
        let most_room = demands(gang, plan, &[ONLY_SET], &[MAX_PODS])?.remove(0).room;
        let is_filled_optimally = plan.is_filled_optimally(gang, ONLY_SET)?;
        plan.fill(gang, ONLY_SET, gang.nodes.all(), MAX_PODS)?;
        for assignment in &plan.assignments {
            self.pods_by_slot[assignment.node] += assignment.count;
        }

        let count = plan.placed[ONLY_SET];
        if count == MAX_PODS {
            gang.members[ONLY_SET].warn(WarningKind::SearchBounded, format!("counting stopped at {MAX_PODS} pods"));
        }
        let reaches_upper_bound = u64::from(count) == most_room.total(most_room.nodes.ones());
        self.is_exact = count == 0 || reaches_upper_bound || is_filled_optimally && count < MAX_PODS;
        Ok(())
    }

    fn count_on(&self, nodes: impl Iterator<Item = Slot>) -> CapacityCount {
        let mut count = CapacityCount::default();
        for node in nodes {
            let pods = u64::from(self.pods_by_slot[node]);
            let mut free_before = 0;
            let mut free_after = 0;
            for &(resource, per_pod) in &self.gpu_requests {
                let free = resource.free.at(node).clamp(0, u32::MAX.into()) as u64;
                free_before += free;
                free_after += free.saturating_sub((per_pod as u64).saturating_mul(pods));
            }
            // Where a device plugin serves the pod, the node's slices may list the same cards again.
            let has_plugin = self.gpu_requests.iter().any(|(resource, _)| resource.allocatable.at(node) > 0);
            if let Some(taken_cards) = &self.taken_cards
                && !has_plugin
            {
                let cards = free_cards(self.before, node);
                free_before += cards;
                free_after += match taken_cards {
                    TakenCards::PerPod(by_slot) => cards.saturating_sub(pods * u64::from(by_slot[node])),
                    TakenCards::AsIn(after) => free_cards(after, node),
                };
            }

            count.pods += pods;
            count.nodes += u64::from(pods > 0);
            count.free_gpus += free_before;
            count.unusable_gpus += free_after;
            if self.suitable.contains(node) {
                count.stranded_gpus += free_after;
            }
        }
        count
    }
}

/// For each slot of `nodes`, how many free cards each copy of the pod takes there, if that is known without binding it.
fn cards_per_pod(cycle: &Cycle<'_>, nodes: &NodeSet) -> Option<Vec<u32>> {
    let mut by_slot = vec![0; nodes.len()];
    for (copies, with_those_copies) in device_copies(cycle, nodes)? {
        for node in with_those_copies.ones() {
            by_slot[node] = copies.cards_each?;
        }
    }
    Some(by_slot)
}

fn free_cards(cluster: &Snapshot, node: Slot) -> u64 {
    cards_on(cluster, node).filter(Card::is_free).count() as u64
}
