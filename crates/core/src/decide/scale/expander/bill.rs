//! What some new nodes cost, and what they give.

use std::cmp::Reverse;
use std::fmt;

/// The totals of one or more rounds of a scale-up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bill {
    pub nodes: i64,
    /// `None` unless every group on offer has a price.
    pub price: Option<f64>,
    /// The accelerators of the new nodes, whether or not a pod uses them.
    pub gpus: i64,
    pub used_gpus: i64,
    /// The weights of the preferred node affinity terms that the nodes meet, over all their pods.
    pub preference: i64,
    pub cpu: Share,
    pub memory: Share,
    /// The pods for which no group on offer has room in the end.
    pub unserved_pods: u32,
    pub unserved_gpu_pods: u32,
}

/// How much of a resource is bought, and how much of that is requested.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub bought: f64,
    pub used: f64,
}

impl Share {
    fn plus(self, other: Self) -> Self {
        Self { bought: self.bought + other.bought, used: self.used + other.used }
    }

    fn unused(self) -> f64 {
        (self.bought - self.used).max(0.0) / self.bought.max(1.0)
    }
}

impl Bill {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            nodes: self.nodes.saturating_add(other.nodes),
            price: self.price.into_iter().chain(other.price).reduce(|sum, price| sum + price),
            gpus: self.gpus.saturating_add(other.gpus),
            used_gpus: self.used_gpus.saturating_add(other.used_gpus),
            preference: self.preference.saturating_add(other.preference),
            cpu: self.cpu.plus(other.cpu),
            memory: self.memory.plus(other.memory),
            unserved_pods: self.unserved_pods + other.unserved_pods,
            unserved_gpu_pods: self.unserved_gpu_pods + other.unserved_gpu_pods,
        }
    }

    pub(super) fn idle_gpus(&self) -> i64 {
        self.gpus.saturating_sub(self.used_gpus).max(0)
    }

    /// The share of the nodes' CPU that stays unused, plus that of their memory, as `least-waste` counts it.
    pub(super) fn waste(&self) -> f64 {
        self.cpu.unused() + self.memory.unused()
    }

    /// Of two bills for the same pods, the one with the lower key is better.
    pub(super) fn order(&self) -> impl Ord + use<> {
        let unserved = (self.unserved_gpu_pods, self.unserved_pods);
        (unserved, self.price.map(millionths), self.gpus, Reverse(self.preference), millionths(self.waste()))
    }
}

/// The figures as the log gives them.
impl fmt::Display for Bill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nodes={} gpus={} idle_gpus={}", self.nodes, self.gpus, self.idle_gpus())?;
        if let Some(price) = self.price {
            write!(f, " price={price:.2}")?;
        }
        write!(f, " preference={} waste={:.2} unserved_pods={}", self.preference, self.waste(), self.unserved_pods)
    }
}

/// Rounds, so that numbers that differ only by floating-point error tie.
pub(super) fn millionths(number: f64) -> i128 {
    (number * 1e6).round() as i128
}
