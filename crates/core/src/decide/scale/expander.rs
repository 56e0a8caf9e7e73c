//! Choosing among Cluster Autoscaler's options, with an eye on the GPUs that its own expanders ignore.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;

use super::daemons::Daemons;
use crate::cancellation::{Cancellation, Cancelled};
use crate::index::Snapshot;
use crate::model::{Amounts, Node, NodePreference, Pod, names};

/// What ranking needs of a pod. Options often share their pods.
pub struct PendingPod {
    requests: Amounts,
    preferences: Vec<NodePreference>,
    claims_devices: bool,
}

impl From<Pod> for PendingPod {
    fn from(Pod { spec, .. }: Pod) -> Self {
        Self {
            requests: spec.requests(),
            claims_devices: !spec.resource_claims.is_empty(),
            preferences: spec.affinity.node_affinity.preferred,
        }
    }
}

/// Growing one group by `node_count` would give `pods` a node, by the autoscaler's own simulation.
pub struct Expansion {
    pub template: Node,
    pub node_count: i64,
    pub pods: Vec<Arc<PendingPod>>,
    pub price: Option<f64>,
}

/// The last criterion that narrowed the choice, or why none did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Coverage,
    IdleGpus,
    Preference,
    Price,
    Waste,
    Tie,
    Unsure,
    OutOfTime,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Coverage => "coverage",
            Self::IdleGpus => "idle_gpus",
            Self::Preference => "preference",
            Self::Price => "price",
            Self::Waste => "waste",
            Self::Tie => "tie",
            Self::Unsure => "unsure",
            Self::OutOfTime => "out_of_time",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Undecided {
    #[error("{0}")]
    Unsure(String),
    #[error("out of time")]
    OutOfTime,
}

impl From<Cancelled> for Undecided {
    fn from(_: Cancelled) -> Self {
        Self::OutOfTime
    }
}

struct Merit {
    option: usize,
    /// GPU pods, then all pods.
    coverage: (usize, usize),
    idle_gpus: i64,
    preference: i64,
    price: Option<f64>,
    waste: f64,
}

/// The positions of the best options, which tie. Not empty unless `options` is.
pub fn choose(
    cluster: &Snapshot,
    options: &[Expansion],
    cancellation: &Cancellation,
) -> Result<(Vec<usize>, Reason), Undecided> {
    if options.iter().flat_map(|option| &option.pods).any(|pod| pod.claims_devices) {
        return Err(Undecided::Unsure("a pod claims devices, and the autoscaler does not send a template's".into()));
    }
    let daemons = Daemons::of(cluster);
    let merits =
        options.iter().enumerate().map(|(at, option)| cancellation.check().map(|()| Merit::of(at, option, &daemons)));
    let mut contest = Contest { left: merits.try_collect()?, reason: Reason::Tie };
    if contest.left.iter().all(|merit| merit.coverage.1 == 0) {
        return Err(Undecided::Unsure("no pod fits on any template beside its DaemonSet pods".into()));
    }
    contest.keep_least(Reason::Coverage, |it| Reverse(it.coverage));
    contest.keep_least(Reason::IdleGpus, |it| it.idle_gpus);
    contest.keep_least(Reason::Preference, |it| Reverse(it.preference));
    if contest.left.iter().all(|merit| merit.price.is_some()) {
        contest.keep_least(Reason::Price, |it| it.price.map(millionths));
    }
    contest.keep_least(Reason::Waste, |it| millionths(it.waste));
    Ok((contest.left.iter().map(|merit| merit.option).collect(), contest.reason))
}

/// So that what differs only by rounding ties.
fn millionths(number: f64) -> i128 {
    (number * 1e6).round() as i128
}

struct Contest {
    left: Vec<Merit>,
    reason: Reason,
}

impl Contest {
    fn keep_least<K: Ord>(&mut self, reason: Reason, key: impl Fn(&Merit) -> K) {
        let before = self.left.len();
        self.left = self.left.drain(..).min_set_by_key(key);
        if self.left.len() < before {
            self.reason = reason;
        }
    }
}

impl Merit {
    fn of(option: usize, Expansion { template, node_count, pods, price }: &Expansion, daemons: &Daemons) -> Self {
        let alone = daemons.on_new(template.clone());
        let room: Amounts = alone.resources.offered().map(|(name, it)| (name.clone(), it.free.at(0))).collect();
        // The autoscaler has checked every rule, but perhaps against other DaemonSets than those that will run.
        let fits = |pod: &&Arc<PendingPod>| {
            pod.requests.iter().all(|(name, &amount)| amount <= room.of(name) || !room.contains(name))
        };
        let covered = pods.iter().filter(fits).collect_vec();
        let spare = |of: &dyn Fn(&Amounts) -> i64| {
            covered
                .iter()
                .fold(of(&room).saturating_mul(*node_count), |spare, pod| spare.saturating_sub(of(&pod.requests)))
                .max(0)
        };
        let wasted_share = |name| {
            let all = alone.resources.get(name).allocatable.at(0).saturating_mul(*node_count).max(1);
            spare(&|amounts| amounts.of(name)) as f64 / all as f64
        };
        let met = covered
            .iter()
            .flat_map(|pod| &pod.preferences)
            .filter(|it| !alone.nodes.matching_term(&it.preference).is_clear());
        Self {
            option,
            coverage: (covered.iter().filter(|pod| pod.requests.gpus() > 0).count(), covered.len()),
            idle_gpus: spare(&Amounts::gpus),
            preference: met.map(|it| i64::from(it.weight)).sum(),
            price: price.map(|price| price * *node_count as f64),
            waste: wasted_share(names::CPU) + wasted_share(names::MEMORY),
        }
    }
}
