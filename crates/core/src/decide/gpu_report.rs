//! Where a cluster's GPUs are: used, free, or stranded where no pod can have them.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::inventory::{GpuCount, GpuType, gpu_inventory};
use crate::index::{NodeSet, Slot, Snapshot};
use crate::model::{FitStrategy, GpuUnit, PodInfo, Settings, Taint, names};

/// With less than this free, a node is taken to have no room for a GPU pod.
const LEAST_MILLICORES: i64 = 1000;
const LEAST_MEMORY: i64 = 1 << 30;

/// Why GPUs that no pod uses are not to be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stranding {
    Unhealthy,
    Cordoned,
    Tainted,
    NoCpu,
    NoMemory,
    NoPodSlot,
}

/// The GPUs of one type, on one node or on all.
#[derive(Clone, Default)]
pub struct GpuUse {
    pub used: i64,
    pub free: i64,
    pub stranded: BTreeMap<Stranding, i64>,
}

pub struct GpuTypeReport {
    pub gpu_type: GpuType,
    pub in_all: GpuUse,
    /// In order of name.
    pub by_node: Vec<(Slot, GpuUse)>,
    /// How many more nodes could be wholly free if the pods were packed. 0 unless the scheduler's spreading is the cause
    /// that none is.
    pub nodes_lost_to_spreading: i64,
}

impl GpuUse {
    pub fn total(&self) -> i64 {
        self.stranded.values().fold(self.used.saturating_add(self.free), |sum, &count| sum.saturating_add(count))
    }

    fn strand(&mut self, reason: Stranding, count: i64) {
        if count > 0 {
            let stranded = self.stranded.entry(reason).or_default();
            *stranded = stranded.saturating_add(count);
        }
    }
}

pub fn gpu_report(cluster: &Snapshot, settings: &Settings) -> Vec<GpuTypeReport> {
    let closed = closed_by_taints(cluster);
    let does_spread = settings.fallback_profile().fit_strategy == FitStrategy::LeastAllocated;
    let report = |(gpu_type, counts): (GpuType, BTreeMap<Slot, GpuCount>)| {
        let in_order = counts.into_iter().sorted_by_key(|&(node, _)| cluster.nodes.ordinals()[node]);
        let by_node = in_order.map(|(node, count)| (node, use_on(node, count, cluster, &closed))).collect_vec();
        let mut in_all = GpuUse::default();
        for (_, on_node) in &by_node {
            in_all.used = in_all.used.saturating_add(on_node.used);
            in_all.free = in_all.free.saturating_add(on_node.free);
            on_node.stranded.iter().for_each(|(&reason, &count)| in_all.strand(reason, count));
        }
        let is_spread = does_spread && gpu_type.unit == GpuUnit::Card;
        let nodes_lost_to_spreading = if is_spread { whole_nodes_lost(&by_node) } else { 0 };
        GpuTypeReport { gpu_type, in_all, by_node, nodes_lost_to_spreading }
    };
    gpu_inventory(cluster).into_iter().map(report).collect()
}

fn use_on(node: Slot, count: GpuCount, cluster: &Snapshot, closed: &NodeSet) -> GpuUse {
    let is_short_of = |name, least| {
        let resource = cluster.resources.get(name);
        resource.allocatable.at(node) > 0 && resource.free.at(node) < least
    };
    let reasons = [
        (Stranding::Cordoned, cluster.nodes.get(node).spec.unschedulable),
        (Stranding::Tainted, closed.contains(node)),
        (Stranding::NoCpu, is_short_of(names::CPU, LEAST_MILLICORES)),
        (Stranding::NoMemory, is_short_of(names::MEMORY, LEAST_MEMORY)),
        (Stranding::NoPodSlot, is_short_of(names::PODS, 1)),
    ];
    let mut on_node = GpuUse { used: count.used, ..GpuUse::default() };
    on_node.strand(Stranding::Unhealthy, count.unhealthy);
    match reasons.into_iter().find(|&(_, applies)| applies) {
        Some((reason, _)) => on_node.strand(reason, count.free),
        None => on_node.free = count.free,
    }
    on_node
}

/// The nodes with a taint that GPU pods are not meant to tolerate: one of Kubernetes' own, or one that is not named for
/// GPUs and under which no GPU pod that tolerates it runs.
fn closed_by_taints(cluster: &Snapshot) -> NodeSet {
    let is_for_gpus = |taint: &Taint| {
        let mentions_gpus = |text: &str| text.to_ascii_lowercase().contains("gpu");
        cluster.accelerators.unit(&taint.key).is_some() || mentions_gpus(&taint.key) || mentions_gpus(&taint.value)
    };
    let mut closed = cluster.nodes.none();
    for (taint, tainted) in cluster.nodes.taints().filter(|(taint, _)| taint.blocks_scheduling()) {
        let tainted = tainted.within(cluster.nodes.all());
        let is_welcome = |pod: &PodInfo| {
            !pod.belongs_to_node() && taint.is_tolerated_by(&pod.spec().tolerations) && cluster.gpus_held_by(pod) > 0
        };
        let is_in_use = || tainted.ones().flat_map(|node| cluster.pods_by_node.on(node)).any(|pod| is_welcome(pod));
        if taint.is_system() || cluster.is_temporary(taint) || !is_for_gpus(taint) && !is_in_use() {
            closed.union_with(&tainted);
        }
    }
    closed
}

/// How many of the largest nodes the free GPUs of those nodes would fill, if none of them is wholly free.
fn whole_nodes_lost(by_node: &[(Slot, GpuUse)]) -> i64 {
    let largest = by_node.iter().map(|(_, on_node)| on_node.total()).max().unwrap_or(0);
    let free_on_largest =
        by_node.iter().filter(|(_, on_node)| on_node.total() == largest).map(|(_, on_node)| on_node.free);
    if free_on_largest.clone().any(|free| free == largest) {
        0
    } else {
        free_on_largest.fold(0, i64::saturating_add) / largest.max(1)
    }
}
