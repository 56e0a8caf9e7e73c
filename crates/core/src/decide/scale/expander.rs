//! Chooses among Cluster Autoscaler's options for a scale-up, by what it would cost to give every pending pod a node.
//!
//! The autoscaler grows one group in each loop, and takes up the pods that are left in the next. So an option is judged
//! by its own nodes plus the cheapest way to serve the rest with the other groups on offer.

mod bill;
mod look_ahead;
mod market;
mod pending_pod;

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;

pub use self::{bill::Bill, pending_pod::PendingPod};
use self::{bill::millionths, look_ahead::LookAhead, market::Market};
use crate::budget::{Budget, Exhausted};
use crate::index::Snapshot;
use crate::model::{Node, Settings};

/// One option: growing a node group by `node_count` would give `pods` a node, by the autoscaler's own simulation.
pub struct Expansion {
    pub template: Node,
    pub node_count: i64,
    /// Options that list the same pod share one `Arc`.
    pub pods: Vec<Arc<PendingPod>>,
    /// The price of one node.
    pub price: Option<f64>,
}

/// The last criterion that narrowed the choice, or why none did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Coverage,
    Price,
    IdleGpus,
    Preference,
    Waste,
    Tie,
    Unsure,
    OutOfTime,
}

impl Reason {
    pub const ALL: [Self; 8] = [
        Self::Coverage,
        Self::Price,
        Self::IdleGpus,
        Self::Preference,
        Self::Waste,
        Self::Tie,
        Self::Unsure,
        Self::OutOfTime,
    ];

    /// Its name in metrics and logs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Coverage => "coverage",
            Self::Price => "price",
            Self::IdleGpus => "idle_gpus",
            Self::Preference => "preference",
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

/// The ranking of one request. Options are named by their position in it.
pub struct Choice {
    /// The best options, which tie.
    pub best: Vec<usize>,
    pub reason: Reason,
    /// For each option, the whole scale-up that begins with it.
    pub bills: Vec<Bill>,
    /// The option that the autoscaler's `least-waste` expander would take.
    pub least_waste: usize,
}

impl Choice {
    /// How many fewer GPUs the best option leads to than that of `least-waste`. A lower price can make this negative.
    pub fn saved_gpus(&self) -> i64 {
        self.bills[self.least_waste].gpus - self.bills[self.best[0]].gpus
    }

    /// The same for the price, if every option has one.
    pub fn saved_price(&self) -> Option<f64> {
        Some(self.bills[self.least_waste].price? - self.bills[self.best[0]].price?)
    }
}

pub fn choose(
    cluster: &Snapshot,
    settings: &Settings,
    options: &[Expansion],
    budget: &Budget,
) -> Result<Choice, Undecided> {
    let market = Market::new(cluster, settings, options, budget)?;
    if market.groups.iter().all(|group| group.shapes.is_empty()) {
        return Err(Undecided::Unsure("no pod fits on any template beside its DaemonSet pods".into()));
    }

    let mut look_ahead = LookAhead::new(&market, budget);
    let bills: Vec<Bill> = (0..options.len()).map(|option| look_ahead.beginning_with(option)).try_collect()?;
    let mut shortlist = Shortlist { bills: &bills, options: (0..options.len()).collect(), reason: Reason::Tie };
    shortlist.keep_least(Reason::Coverage, |bill| (bill.unserved_gpu_pods, bill.unserved_pods));
    shortlist.keep_least(Reason::Price, |bill| bill.price.map(millionths));
    shortlist.keep_least(Reason::IdleGpus, |bill| bill.gpus);
    shortlist.keep_least(Reason::Preference, |bill| Reverse(bill.preference));
    shortlist.keep_least(Reason::Waste, |bill| millionths(bill.waste()));

    let Shortlist { options: best, reason, .. } = shortlist;
    let own_wastes = (0..options.len()).map(|option| millionths(market.offered_purchase(option).bill.waste()));
    Ok(Choice { best, reason, least_waste: own_wastes.position_min().unwrap_or(0), bills })
}

/// The options that are still in the running, and the last criterion that removed any.
struct Shortlist<'a> {
    bills: &'a [Bill],
    options: Vec<usize>,
    reason: Reason,
}

impl Shortlist<'_> {
    fn keep_least<K: Ord>(&mut self, criterion: Reason, key: impl Fn(&Bill) -> K) {
        let before = self.options.len();
        self.options = self.options.drain(..).min_set_by_key(|&option| key(&self.bills[option]));
        if self.options.len() < before {
            self.reason = criterion;
        }
    }
}
