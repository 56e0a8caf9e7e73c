//! The fewest moves of running pods that let a job start.
//!
//! A plan is carried out in four steps: cordon the job's nodes, evict the pods in order, uncordon, and submit the job.
//! [`clearing`] chooses the job's nodes and what must leave them. [`rehearsal`] then plays the evictions with the
//! scheduler's own scoring, and [`search`] tries other nodes, orders and chains, cheapest first, until one holds.

mod clearing;
mod mover;
mod opening;
mod rehearsal;
mod search;

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;

use self::mover::Movers;
pub use self::mover::Pin;
use self::search::Search;
use super::place::{self, JobQuery};
use super::{AdmittedPod, Pipeline, PodQuery, Unanswered, Verdict};
use crate::index::{NodeSet, Slot, Snapshot};
use crate::manifest::{Invalid, PodSet};
use crate::model::{Amounts, Key, Kind, PodInfo, Text, Warning, names};
use crate::rules::WarningLog;

/// The most pods in a job that is planned for, and in one plan's moves.
pub const MAX_PODS: u32 = 1000;
const MAX_NEAREST_NODES: usize = 5;

/// Which pods may move, beyond the rules that always hold.
pub struct RepackOptions {
    pub max_moves: usize,
    /// Empty for any.
    pub namespaces: Vec<Text>,
    pub max_priority: Option<i32>,
    /// The search gives up after this many scheduling cycles, so that no answer depends on a clock.
    pub max_cycles: usize,
}

impl Default for RepackOptions {
    fn default() -> Self {
        Self { max_moves: MAX_PODS as usize, namespaces: Vec::new(), max_priority: None, max_cycles: 12_000 }
    }
}

pub struct Repack {
    pub outcome: RepackOutcome,
    pub warnings: Vec<Warning>,
}

pub enum RepackOutcome {
    /// With no moves if the job fits already.
    Plan(Box<RepackPlan>),
    NoPlan(NoPlan),
}

pub struct RepackPlan {
    /// The job's nodes, which are closed so that no replacement lands there.
    pub cordon: Vec<Slot>,
    pub moves: Vec<Move>,
    /// False if the scheduler can break ties in more ways than were tried.
    pub holds_for_all_ties: bool,
    /// The cluster after the moves, without the job.
    pub cluster: Snapshot,
}

#[derive(Clone, PartialEq)]
pub struct Move {
    pub pod: Key,
    pub gpus: i64,
    pub from: Text,
    /// The first by name of the nodes that the scheduler scores highest for the replacement.
    pub to: Text,
    pub tied_nodes: usize,
    /// Set on each member of a gang but the first. They are evicted together.
    pub is_with_previous: bool,
}

pub struct NoPlan {
    pub reason: NoPlanReason,
    pub nearest: Vec<PinnedNode>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum NoPlanReason {
    /// The job would not fit even on empty nodes.
    NeverFits,
    /// Moving pods frees no GPU.
    TooFewGpus { free: i64, needed: i64 },
    /// Too few nodes can be cleared, whatever becomes of their pods.
    Pinned,
    /// A plan may exist.
    SearchRanOut,
}

/// A node that would suit the job, with the pods that hold what it lacks.
pub struct PinnedNode {
    pub node: Slot,
    pub missing_gpus: i64,
    /// `None` for a pod that could move.
    pub pods: Vec<(Arc<PodInfo>, Option<Pin>)>,
}

/// One of the job's pod sets, as the scheduler would see it.
struct Need {
    set: PodSet,
    requests: Amounts,
    /// The nodes that would take one of its pods if every other pod left.
    suitable: NodeSet,
}

pub fn plan(job: &JobQuery<'_>, options: &RepackOptions) -> Result<Repack, Unanswered> {
    if job.pod_count() > MAX_PODS.into() {
        let message = format_args!("has {} pods, and the limit for a repack is {MAX_PODS}", job.pod_count());
        return Err(Invalid::new("workload", message).into());
    }
    let cluster = job.query.cluster;
    let placement = place::place(job)?;
    let warning_log = WarningLog::default();
    placement.warnings.into_iter().for_each(|warning| warning_log.add(warning));

    let outcome = match placement.verdict {
        Verdict::Fits => {
            let unchanged = RepackPlan {
                cordon: Vec::new(),
                moves: Vec::new(),
                holds_for_all_ties: true,
                cluster: cluster.clone(),
            };
            RepackOutcome::Plan(Box::new(unchanged))
        }
        Verdict::Never => RepackOutcome::NoPlan(NoPlan { reason: NoPlanReason::NeverFits, nearest: Vec::new() }),
        _ => {
            warning_log.consult(&[Kind::PodDisruptionBudget]);
            plan_moves(job, options, &warning_log)?
        }
    };
    job.query.budget.check()?;
    Ok(Repack { outcome, warnings: warning_log.warnings(&cluster.catalog) })
}

fn plan_moves(
    job: &JobQuery<'_>,
    options: &RepackOptions,
    warning_log: &WarningLog,
) -> Result<RepackOutcome, Unanswered> {
    let cluster = job.query.cluster;
    let needs: Vec<Need> = job.sets.iter().map(|set| Need::of(PodQuery { set, ..job.query })).try_collect()?;
    let needs = needs.into_iter().sorted_by_key(|need| Reverse(need.size(cluster))).collect_vec();
    if let Some(reason) = shortage_of_gpus(&needs, cluster) {
        return Ok(RepackOutcome::NoPlan(NoPlan { reason, nearest: Vec::new() }));
    }

    let movers = Movers::new(cluster, options, warning_log);
    let mut search = Search::new(job, &needs, &movers, options.max_cycles, warning_log);
    Ok(match search.run()? {
        Ok(plan) => RepackOutcome::Plan(Box::new(plan)),
        Err(reason) => RepackOutcome::NoPlan(NoPlan { reason, nearest: nearest_nodes(&needs[0], cluster, &movers) }),
    })
}

impl Need {
    fn of(query: PodQuery<'_>) -> Result<Self, Invalid> {
        let admitted = AdmittedPod::new(query)?;
        let mut without_claims = admitted.pod.clone();
        // Vacating a cluster does not free its devices.
        without_claims.spec.resource_claims.clear();
        without_claims.spec.affinity.pod_affinity = Default::default();
        let vacated = admitted.cluster.vacated();
        let suitable = Pipeline::new(&admitted.cycle_for(&vacated, &without_claims), &admitted.candidates).feasible();
        Ok(Self { set: query.set.clone(), requests: admitted.pod.spec.requests(), suitable })
    }

    fn size(&self, cluster: &Snapshot) -> (i64, usize, i64) {
        let claims = self.set.pod.spec.resource_claims.len();
        (cluster.accelerators.count(&self.requests), claims, self.requests.of(names::CPU))
    }
}

fn shortage_of_gpus(needs: &[Need], cluster: &Snapshot) -> Option<NoPlanReason> {
    // Where DRA serves a resource too, the device plugins' count proves nothing.
    let mut gpus = cluster
        .resources
        .offered()
        .filter(|(name, _)| cluster.accelerators.is_gpu(name) && !cluster.has_device_class_for(name));
    gpus.find_map(|(name, resource)| {
        let of_set = |need: &Need| need.requests.of(name).saturating_mul(need.set.required_count().into());
        let needed = needs.iter().map(of_set).fold(0, i64::saturating_add);
        let free = cluster.nodes.all().ones().map(|node| resource.free.at(node).max(0)).fold(0, i64::saturating_add);
        (free < needed).then_some(NoPlanReason::TooFewGpus { free, needed })
    })
}

/// The suitable nodes that lack least, and that some pod keeps from being cleared.
fn nearest_nodes(need: &Need, cluster: &Snapshot, movers: &Movers<'_>) -> Vec<PinnedNode> {
    let pinned_node = |node: Slot| {
        let shortfall = opening::shortfall(&need.requests, cluster, node);
        let is_in_the_way = |pod: &&Arc<PodInfo>| {
            !pod.belongs_to_node() && shortfall.keys().any(|name| pod.shared.requests.of(name) > 0)
        };
        let pods = cluster.pods_by_node.on(node).iter().filter(is_in_the_way).sorted_by_key(|pod| &pod.key);
        let pods = pods.map(|pod| (pod.clone(), movers.obstacle(pod))).collect_vec();
        let missing_gpus = cluster.accelerators.count(&shortfall);
        pods.iter().any(|(_, pin)| pin.is_some()).then_some(PinnedNode { node, missing_gpus, pods })
    };
    let nearest_first = opening::nearest_first(&need.requests, cluster, &need.suitable);
    nearest_first.into_iter().filter_map(|(_, node)| pinned_node(node)).take(MAX_NEAREST_NODES).collect()
}
