//! Why Kueue does not admit a Workload.

use crate::index::queues::Inactive;
use crate::model::{Key, Taint, Text};

#[derive(Clone)]
pub enum QueueFault {
    /// Kueue manages every job of the namespace, and this one names no queue.
    NoQueueName,
    NoPriorityClass(Text),
    NoLocalQueue,
    LocalQueueStopped,
    NoClusterQueue,
    Inactive(Inactive),
    NamespaceNotSelected,
    /// Its requests break a rule, in these words.
    InvalidRequests(String),
    /// Its Workload exists, and `spec.active` is false.
    Deactivated,
    /// This Workload is at the head of the StrictFIFO queue, and waits itself.
    Behind(Key),
    /// This Workload is at the head of another queue of the cohort, and holds the quota back while it waits.
    Starved(Key),
    NoQuota(Vec<FlavorReason>),
    /// It has its quota, and waits for these admission checks.
    AwaitsChecks(Vec<Text>),
}

impl QueueFault {
    /// Whether someone has stopped the queue, and may start it again.
    pub(super) fn is_a_pause(&self) -> bool {
        matches!(self, Self::LocalQueueStopped | Self::Inactive(Inactive::Stopped))
    }
}

/// Why a pod set does not get one flavor.
#[derive(Clone)]
pub struct FlavorReason {
    /// A position among the Workload's pod sets.
    pub set: usize,
    /// Empty if no flavor has the resource at all.
    pub flavor: Text,
    pub fault: FlavorFault,
}

#[derive(Clone)]
pub enum FlavorFault {
    /// The ClusterQueue has no quota for this resource.
    Uncovered(Text),
    Taint(Taint),
    /// Its node labels rule out what the pod selects.
    Labels,
    /// The pod set asks for a topology, and the flavor has none with such a level.
    LacksTopology,
    /// The flavor is only for pod sets that ask for a topology.
    NeedsTopology,
    Quota(Shortage),
    /// No domain holds the pod set. `most` is how many of its pods the best one does.
    Topology {
        level: Text,
        most: u32,
        wanted: u32,
    },
}

/// Amounts of one resource of one flavor, for one ClusterQueue.
#[derive(Clone)]
pub struct Shortage {
    pub resource: Text,
    pub requested: i64,
    pub used: i64,
    pub nominal: i64,
    /// What it can get now, borrowing included.
    pub available: i64,
    /// What it could get if nothing else ran.
    pub potential: i64,
}

impl Shortage {
    /// The part of what is available that is not its own.
    pub fn borrowable(&self) -> i64 {
        self.available.saturating_sub(self.nominal.saturating_sub(self.used).max(0)).max(0)
    }
}
