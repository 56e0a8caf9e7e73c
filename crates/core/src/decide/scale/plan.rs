//! How many nodes of which groups make a whole job fit. Every count is tried by placing the job on a fork.
//!
//! A `group` here is a position among the resolved groups, and `counts` says by group how many nodes are added.

use std::cmp::Reverse;

use itertools::Itertools;

use super::assess::{Assessment, assess};
use super::groups::{self, Provisioner, ResolvedGroup, fork_with_new_nodes};
use super::karpenter;
use crate::budget::Exhausted;
use crate::decide::place::{self, JobQuery, Placement, TopologyRequest};
use crate::decide::{AdmittedPod, Fork, Pipeline, PodQuery, Unanswered};
use crate::index::Snapshot;
use crate::model::{Kind, NodeGroup, Text, Warning, WarningKind, names};

/// The most nodes that one fork adds, over all groups.
const MAX_NEW_NODES: u32 = 20_000;
/// Explain is meant to take milliseconds, so it plans for no more pods than this.
const MAX_PODS_EXPLAINED: u32 = 256;

pub struct ScaleUp {
    /// Each group that must grow, and by how many nodes. Empty if the job fits already, or if no plan was found.
    pub additions: Vec<(Text, u32)>,
    /// The price of the additions, if each of their groups has one.
    pub price: Option<f64>,
    /// The job on `cluster`, which proves the plan or shows how far the largest attempt got.
    pub placement: Placement,
    pub cluster: Snapshot,
    pub assessments: Vec<Assessment>,
    /// The nodes that the plan counts on, and that are still starting.
    pub starting_nodes: Vec<Text>,
}

/// New nodes of one group that make a pod set fit.
pub struct Addition {
    pub group: Text,
    pub count: u32,
    /// How many nodes the set's first pod then fits on.
    pub opens: usize,
    /// The cluster with the new nodes.
    pub cluster: Snapshot,
}

/// Where growing some groups ended.
struct Attempt {
    counts: Vec<u32>,
    /// If not, `counts` is the most that was tried.
    fits: bool,
}

struct Planner<'a> {
    job: &'a JobQuery<'a>,
    groups: &'a [ResolvedGroup],
    assessments: &'a [Assessment],
}

pub fn plan(job: &JobQuery<'_>, given: &[NodeGroup]) -> Result<ScaleUp, Unanswered> {
    JobQuery::check_size(job.pod_count())?;
    plan_with(job, groups::resolve(job.query, given)?)
}

/// As [`plan`], with only the groups that something would grow by itself. `None` if no node can come that way.
pub fn plan_by_provisioners(job: &JobQuery<'_>) -> Result<Option<ScaleUp>, Unanswered> {
    let PodQuery { cluster, settings, .. } = job.query;
    let has_provisioner = !settings.node_groups.is_empty()
        || [Kind::NodePool, Kind::NodeClaim, Kind::AutoscalerStatus]
            .into_iter()
            .any(|kind| cluster.catalog.count(kind) > 0);
    if !has_provisioner && cluster.temporarily_tainted().is_clear() {
        return Ok(None);
    }
    let mut groups = groups::resolve(job.query, &settings.node_groups)?;
    groups.retain(|group| group.provisioner != Provisioner::None);
    plan_with(job, groups).map(Some)
}

fn plan_with(job: &JobQuery<'_>, groups: Vec<ResolvedGroup>) -> Result<ScaleUp, Unanswered> {
    // An autoscaler counts on the nodes that are still starting, and adds none in their place.
    let nodes = &job.query.cluster.nodes;
    let mut starting_nodes =
        job.query.cluster.temporarily_tainted().ones().map(|node| nodes.name(node).clone()).collect_vec();
    let mut once_started = Fork::of(job.query.cluster);
    once_started.lift_temporary_taints();
    starting_nodes.extend(karpenter::land_claims_in_flight(&mut once_started));
    let job = &job.in_cluster(once_started.snapshot());

    let assessments = assess(job.query, job.sets, &groups)?;
    let planner = Planner { job, groups: &groups, assessments: &assessments };
    let Attempt { counts, fits } = planner.best()?;

    let cluster = planner.cluster_with(&counts)?;
    let mut placement = place::place(&job.in_cluster(&cluster))?;
    let used = cluster.nodes.set_of(placement.assignments.iter().map(|assignment| assignment.node));
    let is_used = |name: &Text| cluster.nodes.slot(name).is_some_and(|node| used.contains(node));
    let starting_nodes = starting_nodes.into_iter().filter(is_used).sorted().dedup().collect_vec();
    if let Some(name) = starting_nodes.first() {
        let message = format!("the plan counts on nodes that are still starting, such as {name}");
        placement.warnings.push(Warning::new(WarningKind::NotModelled, message));
    }
    let mut additions = Vec::new();
    if fits {
        additions.extend(planner.growing(&counts).map(|(group, count)| (group.name.clone(), count)));
    }
    let price = if additions.is_empty() { None } else { planner.price(&counts) };
    Ok(ScaleUp { additions, price, placement, cluster, assessments, starting_nodes })
}

/// For Explain: the group of the smallest nodes that alone can make the query's pod set fit.
pub fn simplest_addition(query: PodQuery<'_>) -> Option<Addition> {
    if query.set.count > MAX_PODS_EXPLAINED {
        return None;
    }
    let groups = groups::resolve(query, &query.settings.node_groups).ok().filter(|groups| !groups.is_empty())?;
    let job =
        JobQuery { query, sets: std::slice::from_ref(query.set), topology: &TopologyRequest::default(), position: 0 };
    let assessments = assess(query, job.sets, &groups).ok()?;
    let planner = Planner { job: &job, groups: &groups, assessments: &assessments };

    let takes_the_pod = |&group: &usize| assessments[group].useful_nodes > 0 && assessments[group].blockers.is_empty();
    let group = planner.smallest_first().find(takes_the_pod)?;
    let Attempt { counts, .. } = planner.grow(&[group]).ok().filter(|attempt| attempt.fits)?;

    let cluster = planner.cluster_with(&counts).ok()?;
    let admitted = AdmittedPod::new(PodQuery { cluster: &cluster, ..query }).ok()?;
    let opens = Pipeline::new(&admitted.cycle(), &admitted.candidates).feasible().count_ones(..);
    (opens > 0).then(|| Addition {
        group: groups[group].name.clone(),
        count: counts[group],
        opens,
        cluster: cluster.clone(),
    })
}

impl Planner<'_> {
    fn cluster_with(&self, counts: &[u32]) -> Result<Snapshot, Exhausted> {
        fork_with_new_nodes(self.job.query.cluster, self.groups, counts, self.job.query.budget)
    }

    fn fits(&self, counts: &[u32]) -> Result<bool, Unanswered> {
        place::fits(&self.job.in_cluster(&self.cluster_with(counts)?))
    }

    /// The groups that get any node, with how many.
    fn growing(&self, counts: &[u32]) -> impl Iterator<Item = (&ResolvedGroup, u32)> {
        self.groups.iter().zip(counts.iter().copied()).filter(|&(_, count)| count > 0)
    }

    fn price(&self, counts: &[u32]) -> Option<f64> {
        self.growing(counts).map(|(group, count)| Some(group.price? * f64::from(count))).sum()
    }

    /// The GPUs, nodes and millicores that are added. Plans without a price are compared by these, in this order.
    fn size(&self, counts: &[u32]) -> [i128; 3] {
        let total = |per_node: &dyn Fn(&ResolvedGroup) -> i64| {
            self.growing(counts).map(|(group, count)| i128::from(per_node(group)) * i128::from(count)).sum()
        };
        [total(&|group| self.gpus_of(group)), total(&|_| 1), total(&|group| group.node_size().of(names::CPU))]
    }

    /// How many GPUs one new node of the group has.
    fn gpus_of(&self, group: &ResolvedGroup) -> i64 {
        self.job.query.cluster.accelerators.count(&group.node_size())
    }

    /// The groups by their weight, then by the price of a node where all have one, then by its size.
    fn smallest_first(&self) -> impl Iterator<Item = usize> {
        let are_all_priced = self.groups.iter().all(|group| group.price.is_some());
        (0..self.groups.len()).sorted_by_cached_key(move |&index| {
            let group = &self.groups[index];
            let size = (self.gpus_of(group), group.node_size().of(names::CPU));
            (Reverse(group.weight()), price_order(group.price, are_all_priced), size)
        })
    }

    /// Compares each group alone, and all of them mixed: smallest first, and largest first.
    fn best(&self) -> Result<Attempt, Unanswered> {
        let no_nodes = vec![0; self.groups.len()];
        if self.fits(&no_nodes)? {
            return Ok(Attempt { counts: no_nodes, fits: true });
        }
        let helpful = self.smallest_first().filter(|&group| self.assessments[group].useful_nodes > 0).collect_vec();
        let alone = helpful.iter().map(|&group| vec![group]);
        let mixed = [helpful.clone(), helpful.iter().rev().copied().collect()];
        let attempts: Vec<_> = alone.chain(mixed).unique().map(|order| self.grow(&order)).try_collect()?;

        let (plans, mut failures): (Vec<_>, Vec<_>) = attempts.into_iter().partition(|attempt| attempt.fits);
        let are_all_priced = plans.iter().all(|plan| self.price(&plan.counts).is_some());
        let cheapest = plans.into_iter().min_by_key(|plan| {
            let weight = self.growing(&plan.counts).map(|(group, _)| group.weight()).max();
            (Reverse(weight), price_order(self.price(&plan.counts), are_all_priced), self.size(&plan.counts))
        });
        Ok(cheapest.or(failures.pop()).unwrap_or(Attempt { counts: no_nodes, fits: false }))
    }

    /// Doubles each group in this order until the job fits, then takes back every node that it can do without.
    fn grow(&self, order: &[usize]) -> Result<Attempt, Unanswered> {
        let mut counts = vec![0; self.groups.len()];
        for (position, &group) in order.iter().enumerate() {
            let most = self.assessments[group].useful_nodes.min(MAX_NEW_NODES - counts.iter().sum::<u32>());
            while counts[group] < most {
                let too_few = counts[group];
                counts[group] = (2 * too_few).clamp(1, most);
                if self.fits(&counts)? {
                    self.trim(&mut counts, group, too_few + 1)?;
                    self.trim_all(&mut counts, &order[..=position])?;
                    return Ok(Attempt { counts, fits: true });
                }
            }
        }
        Ok(Attempt { counts, fits: false })
    }

    /// Lowers one group's count, by bisection, to where one fewer does not fit or to `least`.
    fn trim(&self, counts: &mut [u32], group: usize, mut least: u32) -> Result<(), Unanswered> {
        let mut enough = counts[group];
        while least < enough {
            counts[group] = least.midpoint(enough);
            if self.fits(counts)? {
                enough = counts[group];
            } else {
                least = counts[group] + 1;
            }
        }
        counts[group] = enough;
        Ok(())
    }

    /// Under topology spread a node can hinder, so losing one group's may let another's go. This repeats until none does.
    fn trim_all(&self, counts: &mut [u32], groups: &[usize]) -> Result<(), Unanswered> {
        let mut before = Vec::new();
        while groups.len() > 1 && before != counts {
            before = counts.to_vec();
            for &group in groups {
                self.trim(counts, group, 0)?;
            }
        }
        Ok(())
    }
}

/// A key that sorts as the price does, or that ties if prices are not to be compared.
fn price_order(price: Option<f64>, are_all_priced: bool) -> Option<u64> {
    // The bits of a number that is not negative sort as it does.
    if are_all_priced { price.map(f64::to_bits) } else { None }
}
