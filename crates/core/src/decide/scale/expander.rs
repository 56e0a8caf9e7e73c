//! Chooses among Cluster Autoscaler's options for a scale-up, with an eye on the GPUs that its own expanders ignore.

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;

use super::daemons::DaemonPods;
use crate::budget::{Budget, Exhausted};
use crate::index::{Slot, Snapshot};
use crate::model::{Accelerators, Amounts, Node, NodePreference, Pod, Settings, names};

/// The slot of the new node, in the cluster that [`DaemonPods::on_new`] makes for it.
const NEW_NODE: Slot = 0;
/// What looking up one resource or label on the new node costs, in a budget's steps.
const STEPS_PER_LOOKUP: usize = 10;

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

/// One option: growing a node group by `node_count` would give `pods` a node, by the autoscaler's own simulation.
pub struct Expansion {
    pub template: Node,
    pub node_count: i64,
    pub pods: Vec<Arc<PendingPod>>,
    /// The price of one node.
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
    /// Its name in metrics and logs.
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

/// Why the choice is left to the autoscaler's next expander.
#[derive(Debug, thiserror::Error)]
pub enum Undecided {
    #[error("{0}")]
    Unsure(String),
    #[error("out of time")]
    OutOfTime,
}

impl From<Exhausted> for Undecided {
    fn from(_: Exhausted) -> Self {
        Self::OutOfTime
    }
}

/// What one option is compared by.
struct Figures {
    /// The option's position in the request.
    option: usize,
    covered_gpu_pods: usize,
    covered_pods: usize,
    idle_gpus: i64,
    /// The weights of the preferred node affinity terms that the template meets, over all covered pods.
    preference: i64,
    total_price: Option<f64>,
    /// The share of the new nodes' CPU that stays unused, plus that of their memory.
    waste: f64,
}

/// The positions of the best options, which tie. The list is not empty unless `options` is.
pub fn choose(
    cluster: &Snapshot,
    settings: &Settings,
    options: &[Expansion],
    budget: &Budget,
) -> Result<(Vec<usize>, Reason), Undecided> {
    if options.iter().flat_map(|option| &option.pods).any(|pod| pod.claims_devices) {
        return Err(Undecided::Unsure("a pod claims devices, and the autoscaler does not send a template's".into()));
    }
    let daemons = DaemonPods::of(cluster, settings, budget);
    let mut shortlist = Shortlist { options: Vec::new(), reason: Reason::Tie };
    for (index, option) in options.iter().enumerate() {
        let new_node = daemons.on_new(option.template.clone(), budget);
        budget.check()?;
        shortlist.options.push(Figures::of(index, option, &new_node, &cluster.accelerators, budget));
    }
    budget.check()?;
    if shortlist.options.iter().all(|figures| figures.covered_pods == 0) {
        return Err(Undecided::Unsure("no pod fits on any template beside its DaemonSet pods".into()));
    }

    shortlist.keep_least(Reason::Coverage, |figures| Reverse((figures.covered_gpu_pods, figures.covered_pods)));
    shortlist.keep_least(Reason::IdleGpus, |figures| figures.idle_gpus);
    shortlist.keep_least(Reason::Preference, |figures| Reverse(figures.preference));
    if shortlist.options.iter().all(|figures| figures.total_price.is_some()) {
        shortlist.keep_least(Reason::Price, |figures| figures.total_price.map(millionths));
    }
    shortlist.keep_least(Reason::Waste, |figures| millionths(figures.waste));
    Ok((shortlist.options.iter().map(|figures| figures.option).collect(), shortlist.reason))
}

/// Rounds, so that numbers that differ only by floating-point error tie.
fn millionths(number: f64) -> i128 {
    (number * 1e6).round() as i128
}

/// The options that are still in the running, and the last criterion that removed any.
struct Shortlist {
    options: Vec<Figures>,
    reason: Reason,
}

impl Shortlist {
    fn keep_least<K: Ord>(&mut self, criterion: Reason, key: impl Fn(&Figures) -> K) {
        let before = self.options.len();
        self.options = self.options.drain(..).min_set_by_key(key);
        if self.options.len() < before {
            self.reason = criterion;
        }
    }
}

impl Figures {
    /// `new_node` is a cluster of one node from the option's template, with its DaemonSet pods.
    fn of(
        option: usize,
        expansion: &Expansion,
        new_node: &Snapshot,
        accelerators: &Accelerators,
        budget: &Budget,
    ) -> Self {
        let node_count = expansion.node_count;
        let offered = new_node.resources.offered();
        let room: Amounts = offered.map(|(name, resource)| (name.clone(), resource.free.at(NEW_NODE))).collect();
        // The autoscaler has checked every rule, but perhaps against other DaemonSets than those that will run.
        let fits = |pod: &&Arc<PendingPod>| {
            pod.requests.iter().all(|(name, &amount)| amount <= room.of(name) || !room.contains(name))
        };
        let pods = expansion.pods.iter().take_while(|pod| budget.spend(pod.requests.len() * STEPS_PER_LOOKUP).is_ok());
        let covered = pods.filter(fits).collect_vec();

        let unused = |amount_of: &dyn Fn(&Amounts) -> i64| {
            let bought = amount_of(&room).saturating_mul(node_count);
            covered.iter().map(|pod| amount_of(&pod.requests)).fold(bought, i64::saturating_sub).max(0)
        };
        let unused_share = |name| {
            let allocatable = new_node.resources.get(name).allocatable.at(NEW_NODE).saturating_mul(node_count);
            unused(&|amounts| amounts.of(name)) as f64 / allocatable.max(1) as f64
        };
        let preferences = covered.iter().flat_map(|pod| &pod.preferences);
        let preferences = preferences
            .take_while(|weighted| budget.spend((1 + weighted.preference.size()) * STEPS_PER_LOOKUP).is_ok());
        let met = preferences.filter(|weighted| !new_node.nodes.matching_term(&weighted.preference).is_clear());
        Self {
            option,
            covered_gpu_pods: covered.iter().filter(|pod| accelerators.are_requested(&pod.requests)).count(),
            covered_pods: covered.len(),
            idle_gpus: unused(&|amounts| accelerators.count(amounts)),
            preference: met.map(|weighted| i64::from(weighted.weight)).sum(),
            total_price: expansion.price.map(|price| price * node_count as f64),
            waste: unused_share(names::CPU) + unused_share(names::MEMORY),
        }
    }
}
