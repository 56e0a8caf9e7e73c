//! How many nodes of which groups make a whole job fit. Every count is tried by placing the job on a fork.

use itertools::Itertools;

use super::assess::{Assessment, assess};
use super::groups::{self, Group};
use crate::cancellation::Cancellation;
use crate::decide::Unanswered;
use crate::decide::place::{self, Job, Locality, Placement};
use crate::decide::{AdmittedPod, Pipeline, PodQuery};
use crate::index::Snapshot;
use crate::model::{NodeGroup, Text, names};

/// Over all groups, in any one fork.
const MAX_NEW_NODES: u32 = 20_000;
/// Explain has no deadline to watch, so it plans for no more pods than this.
const MAX_PODS_EXPLAINED: u32 = 256;

pub struct ScaleUp {
    /// Empty if the job fits already, or if no plan was found.
    pub additions: Vec<(Text, u32)>,
    pub price: Option<f64>,
    /// On `cluster`.
    pub placement: Placement,
    pub cluster: Snapshot,
    pub assessments: Vec<Assessment>,
}

/// New nodes by group.
type Counts = Vec<u32>;

struct Planner<'a> {
    job: &'a Job<'a>,
    groups: &'a [Group],
    cancellation: &'a Cancellation,
}

pub fn plan(job: &Job<'_>, given: &[NodeGroup], cancellation: &Cancellation) -> Result<ScaleUp, Unanswered> {
    Job::check_size(job.pod_count())?;
    let groups = groups::resolve(job.query.cluster, given);
    let (assessments, planner) =
        (assess(job.query, job.sets, &groups)?, Planner { job, groups: &groups, cancellation });
    let useful = assessments.iter().map(|it| it.useful_nodes).collect_vec();
    let (counts, is_found) = planner.best(&useful)?;
    let cluster = planner.fork(&counts);
    let placement =
        place::place(&Job { query: PodQuery { cluster: &cluster, ..job.query }, ..*job }, cancellation, None)?;
    let additions = groups.iter().zip(&counts).filter(|&(_, &count)| is_found && count > 0);
    let additions = additions.map(|(group, count)| (group.name.clone(), *count)).collect_vec();
    Ok(ScaleUp {
        price: planner.price(&counts).filter(|_| !additions.is_empty()),
        additions,
        placement,
        cluster,
        assessments,
    })
}

/// For Explain: the smallest group that alone can make the question's pod set fit, how many nodes that takes, and how
/// many nodes the first pod then fits on.
pub fn simplest_addition(query: PodQuery<'_>) -> Option<(Text, u32, usize)> {
    let groups = groups::resolve(query.cluster, &query.settings.node_groups);
    if groups.is_empty() || query.set.count > MAX_PODS_EXPLAINED {
        return None;
    }
    let (sets, locality, cancellation) =
        (std::slice::from_ref(query.set), Locality::default(), Cancellation::default());
    let planner = Planner {
        job: &Job { query, sets, locality: &locality, position: 0 },
        groups: &groups,
        cancellation: &cancellation,
    };
    let assessments = assess(query, sets, &groups).ok()?;
    let at =
        planner.smallest_first().find(|&at| assessments[at].useful_nodes > 0 && assessments[at].blockers.is_empty())?;
    let counts = planner.grown(&[at], &assessments.iter().map(|it| it.useful_nodes).collect_vec()).ok()?.ok()?;
    let cluster = planner.fork(&counts);
    let admitted = AdmittedPod::new(PodQuery { cluster: &cluster, ..query }).ok()?;
    let opens = Pipeline::new(&admitted.cycle(), &admitted.candidates).feasible().count_ones(..);
    (opens > 0).then(|| (groups[at].name.clone(), counts[at], opens))
}

impl Planner<'_> {
    fn fork(&self, counts: &[u32]) -> Snapshot {
        let mut fork = self.job.query.cluster.clone();
        self.groups.iter().zip(counts).for_each(|(group, &count)| group.grow(&mut fork, count));
        fork
    }

    fn fits(&self, counts: &[u32]) -> Result<bool, Unanswered> {
        self.cancellation.check()?;
        place::fits(
            &Job { query: PodQuery { cluster: &self.fork(counts), ..self.job.query }, ..*self.job },
            self.cancellation,
        )
    }

    fn price(&self, counts: &[u32]) -> Option<f64> {
        self.groups
            .iter()
            .zip(counts)
            .filter(|&(_, &count)| count > 0)
            .map(|(it, &count)| Some(it.price? * f64::from(count)))
            .sum()
    }

    /// GPUs, nodes and cores.
    fn bulk(&self, counts: &[u32]) -> [i128; 3] {
        let total = |of: fn(&Group) -> i64| {
            self.groups.iter().zip(counts).map(|(it, &count)| i128::from(of(it)) * i128::from(count)).sum()
        };
        [total(|it| it.size().gpus()), total(|_| 1), total(|it| it.size().of(names::CPU))]
    }

    /// By the price of a node where all are known, then by its size.
    fn smallest_first(&self) -> impl DoubleEndedIterator<Item = usize> {
        let are_priced = self.groups.iter().all(|group| group.price.is_some());
        (0..self.groups.len()).sorted_by_cached_key(|&at| {
            // The bits of a number that is not negative sort as it does.
            let (price, size) =
                (self.groups[at].price.filter(|_| are_priced).map(f64::to_bits), self.groups[at].size());
            (price, size.gpus(), size.of(names::CPU))
        })
    }

    /// The best counts found and `true`; or else the most that was tried and `false`.
    fn best(&self, useful: &[u32]) -> Result<(Counts, bool), Unanswered> {
        let none = vec![0; self.groups.len()];
        if self.fits(&none)? {
            return Ok((none, true));
        }
        let helpful = self.smallest_first().filter(|&at| useful[at] > 0).collect_vec();
        let mixes = [helpful.clone(), helpful.iter().rev().copied().collect()];
        let orders = helpful.iter().map(|&at| vec![at]).chain(mixes).unique();
        let (plans, failures): (Vec<_>, Vec<_>) =
            orders.map(|order| self.grown(&order, useful)).process_results(|it| it.partition_result())?;
        let are_priced = plans.iter().all(|counts| self.price(counts).is_some());
        let best =
            plans.into_iter().min_by_key(|it| (self.price(it).filter(|_| are_priced).map(f64::to_bits), self.bulk(it)));
        Ok(best.map_or_else(|| (failures.into_iter().next_back().unwrap_or(none), false), |counts| (counts, true)))
    }

    /// Grows the groups in this order until the job fits, then takes back every node that it can do without.
    /// The inner error is the counts at which it gave up.
    fn grown(&self, order: &[usize], useful: &[u32]) -> Result<Result<Counts, Counts>, Unanswered> {
        let mut counts = vec![0; self.groups.len()];
        for (step, &at) in order.iter().enumerate() {
            let most = useful[at].min(MAX_NEW_NODES - counts.iter().sum::<u32>());
            while counts[at] < most {
                let too_few = counts[at];
                counts[at] = (2 * too_few).clamp(1, most);
                if self.fits(&counts)? {
                    self.trim(&mut counts, at, too_few + 1)?;
                    self.trim_all(&mut counts, &order[..=step])?;
                    return Ok(Ok(counts));
                }
            }
        }
        Ok(Err(counts))
    }

    /// Lowers one count, by bisection, to where one fewer does not fit or to `least`.
    fn trim(&self, counts: &mut Counts, at: usize, mut least: u32) -> Result<(), Unanswered> {
        let mut enough = counts[at];
        while least < enough {
            counts[at] = least.midpoint(enough);
            if self.fits(counts)? { enough = counts[at] } else { least = counts[at] + 1 }
        }
        counts[at] = enough;
        Ok(())
    }

    /// Under spread a node can hinder, so losing one group's may let another's go: repeats until nothing moves.
    fn trim_all(&self, counts: &mut Counts, order: &[usize]) -> Result<(), Unanswered> {
        let mut before = Counts::new();
        while order.len() > 1 && before != *counts {
            before.clone_from(counts);
            order.iter().try_for_each(|&at| self.trim(counts, at, 0))?;
        }
        Ok(())
    }
}
