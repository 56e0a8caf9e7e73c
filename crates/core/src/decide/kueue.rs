//! Kueue's decision about one Workload, as release 0.19 makes it with its default feature gates.
//!
//! A cycle gives each pod set [`flavors`], looks for [`topology`] domains, and if quota is short looks for victims
//! ([`preemption`]). The [`ledger`] does the arithmetic of a cohort tree. Other queues' [`heads`] can take the quota first.

mod flavors;
mod heads;
mod ledger;
mod preemption;
mod refusal;
mod request;
mod topology;

use std::sync::Arc;

use itertools::Itertools;

use self::flavors::{Assignment, Mode, ScanStart};
use self::ledger::Ledger;
pub use self::refusal::{FlavorFault, FlavorReason, QueueFault, Shortage};
pub use self::request::{Request, SetRequest};
use self::topology::Layouts;
use crate::budget::{Budget, Exhausted};
use crate::index::Snapshot;
use crate::index::queues::{Holder, Tree};
use crate::model::kueue::{
    ClusterQueue, FairStrategy, KueueConfig, KueueWorkload, LocalQueue, PodSetAssignment, QuotaAdmission,
};
use crate::model::{Key, Labels, Meta, Quantity, Text};

/// Each cycle of a Workload starts at a later flavor, and a resource group has at most 64.
const MAX_CYCLES: usize = 64;

/// Kueue in one cluster.
#[derive(Clone, Copy)]
pub struct Kueue<'a> {
    pub cluster: &'a Snapshot,
    /// `None` for its defaults.
    pub config: Option<&'a KueueConfig>,
    pub budget: &'a Budget,
}

pub struct Decision {
    /// Empty if the LocalQueue or the ClusterQueue does not exist.
    pub cluster_queue: Text,
    pub result: Result<Grant, Refusal>,
}

/// The quota that a Workload gets, at once or after preempting.
pub struct Grant {
    pub sets: Vec<SetGrant>,
    pub is_borrowing: bool,
    pub victims: Vec<Arc<KueueWorkload>>,
    /// The admission checks that have to pass before it starts.
    pub checks: Vec<Text>,
}

#[derive(Clone)]
pub struct SetGrant {
    pub count: u32,
    /// The flavor of each resource.
    pub flavors: Labels,
    /// The label keys of the domains. Empty without a topology.
    pub levels: Vec<Text>,
    /// Each domain's label values, with its number of pods.
    pub domains: Vec<(Vec<Text>, u32)>,
}

pub struct Refusal {
    pub fault: QueueFault,
    /// Whether the queue would refuse it even if nothing else ran or waited.
    pub is_lasting: bool,
    /// How many Workloads wait ahead of it in its ClusterQueue, up to a thousand.
    pub ahead: usize,
}

/// One Workload at the head of its ClusterQueue.
struct Head<'a> {
    kueue: Kueue<'a>,
    tree: &'a Tree,
    /// Its ClusterQueue's position in the tree.
    node: usize,
    queue: &'a ClusterQueue,
    request: &'a Request,
    layouts: Layouts,
}

/// What one cycle would do for a head, if no other head came first.
struct Nomination<'a> {
    assignment: Assignment,
    victims: Vec<Victim<'a>>,
}

/// A holder of quota, with its ClusterQueue's position in the tree.
type Victim<'a> = (usize, &'a Holder);

impl<'a> Kueue<'a> {
    pub fn decide(self, request: &Request) -> Result<Decision, Exhausted> {
        let catalog = &self.cluster.catalog;
        let refused = |cluster_queue: &str, fault: QueueFault| {
            let refusal = Refusal { is_lasting: !fault.is_a_pause(), fault, ahead: 0 };
            Ok(Decision { cluster_queue: cluster_queue.into(), result: Err(refusal) })
        };
        let Some(local_queue) = catalog.get::<LocalQueue>(&request.order.key.namespace, &request.local_queue) else {
            return refused("", QueueFault::NoLocalQueue);
        };
        let name = &local_queue.spec.cluster_queue;
        if local_queue.is_stopped() {
            return refused(name, QueueFault::LocalQueueStopped);
        }
        let Some((tree, node)) = self.cluster.queues.forest(catalog).find(name) else {
            return refused(name, QueueFault::NoClusterQueue);
        };
        if let Some(why) = &tree.nodes[node].inactive {
            return refused(name, QueueFault::Inactive(why.clone()));
        }
        let result = Head::new(self, tree, node, request).decide()?;
        Ok(Decision { cluster_queue: name.clone(), result })
    }

    /// Empty unless fair sharing is on.
    pub fn fair_strategies(self) -> &'a [FairStrategy] {
        match self.config {
            Some(config) => &config.fair_strategies,
            None if self.cluster.queues.forest(&self.cluster.catalog).shows_fair_sharing => &FairStrategy::DEFAULTS,
            None => &[],
        }
    }
}

impl<'a> Head<'a> {
    fn new(kueue: Kueue<'a>, tree: &'a Tree, node: usize, request: &'a Request) -> Self {
        let queue = tree.nodes[node].queue.as_ref().expect("the node is a ClusterQueue");
        Self { kueue, tree, node, queue, request, layouts: Layouts::default() }
    }

    fn decide(&self) -> Result<Result<Grant, Refusal>, Exhausted> {
        let blocker = heads::blocker_of(self);
        let fault = match (blocker, self.fault_in_itself()) {
            (Some(head), _) => QueueFault::Behind(head),
            (None, Some(fault)) => fault,
            (None, None) => match self.run_cycles(&Ledger::now(self.tree, self.kueue)?, true)? {
                Ok(nomination) => return Ok(Ok(self.grant(nomination))),
                Err(fault) => fault,
            },
        };
        let is_lasting =
            self.fault_in_itself().is_some() || self.run_cycles(&Ledger::empty(self.tree), false)?.is_err();
        Ok(Err(Refusal { fault, is_lasting, ahead: heads::count_ahead_of(self) }))
    }

    /// What Kueue checks of a head before it looks at quota.
    fn fault_in_itself(&self) -> Option<QueueFault> {
        let labels = self.kueue.cluster.catalog.namespace_labels(&self.request.order.key.namespace);
        if !self.queue.spec.namespace_selector.as_ref().is_some_and(|selector| selector.matches(labels)) {
            return Some(QueueFault::NamespaceNotSelected);
        }
        self.request.invalid.clone().map(QueueFault::InvalidRequests)
    }

    /// A cycle that fails is followed by another, for as long as some scan of flavors has stopped before its end.
    /// The fault is that of the first cycle.
    fn run_cycles(
        &self,
        ledger: &Ledger<'a>,
        has_rivals: bool,
    ) -> Result<Result<Nomination<'a>, QueueFault>, Exhausted> {
        let mut start = ScanStart::default();
        let mut first_fault = None;
        for _ in 0..MAX_CYCLES {
            let nomination = self.nominate(ledger, &start)?;
            let fault = if !nomination.gets_quota() {
                QueueFault::NoQuota(nomination.assignment.reasons.clone())
            } else if has_rivals && let Some(rival) = heads::rival_that_starves(self, &nomination, ledger)? {
                QueueFault::Starved(rival)
            } else {
                return Ok(Ok(nomination));
            };
            first_fault.get_or_insert(fault);
            start = nomination.assignment.next_start;
            if start.is_empty() {
                break;
            }
        }
        Ok(Err(first_fault.expect("there has been a cycle")))
    }

    /// Preempting at full size comes before shrinking. If nothing works, this is the attempt at full size.
    fn nominate(&self, ledger: &Ledger<'a>, start: &ScanStart) -> Result<Nomination<'a>, Exhausted> {
        let sets = &self.request.sets;
        let spare: u64 = sets.iter().map(|set| u64::from(set.count - set.min_count)).sum();
        let reduced_by = |step: u64| {
            let cut =
                |set: &SetRequest| (u64::from(set.count - set.min_count) * step).checked_div(spare).unwrap_or(0) as u32;
            self.nominate_counts(ledger, start, &sets.iter().map(|set| set.count - cut(set)).collect_vec())
        };
        let mut best = reduced_by(0)?;
        if best.gets_quota() || spare == 0 {
            return Ok(best);
        }

        // A smaller count does not always do better, so this takes the very steps of Kueue's own bisection.
        let mut low = 0;
        let mut high = spare + 1;
        while low < high {
            let step = low.midpoint(high);
            let smaller = reduced_by(step)?;
            if smaller.gets_quota() {
                best = smaller;
                high = step;
            } else {
                low = step + 1;
            }
        }
        Ok(best)
    }

    fn nominate_counts(
        &self,
        ledger: &Ledger<'a>,
        start: &ScanStart,
        counts: &[u32],
    ) -> Result<Nomination<'a>, Exhausted> {
        let mut assignment = flavors::assign(self, ledger, start, counts)?;
        let mut victims = Vec::new();
        if assignment.mode.needs_preemption() {
            victims = preemption::victims_for(self, ledger, &assignment)?;
        }
        if !victims.is_empty() {
            assignment.domains = topology::assign(self, &ledger.without(&victims), &assignment)?.unwrap_or_default();
        }
        Ok(Nomination { assignment, victims })
    }

    fn grant(&self, Nomination { assignment, victims }: Nomination<'_>) -> Grant {
        let has_flavor = |flavor: &Text| {
            assignment
                .sets
                .iter()
                .any(|set| set.choices.iter().any(|choice| self.tree.pairs[choice.pair].flavor == *flavor))
        };
        let sets = assignment.sets.iter().enumerate().map(|(position, set)| {
            let pairs = set.choices.iter().map(|choice| &self.tree.pairs[choice.pair]);
            let placed = assignment.domains.iter().find(|placed| placed.set == position);
            SetGrant {
                count: set.count,
                flavors: pairs.map(|pair| (pair.resource.clone(), pair.flavor.clone())).collect(),
                levels: placed.map(|placed| placed.levels.clone()).unwrap_or_default(),
                domains: placed.map(|placed| placed.domains.clone()).unwrap_or_default(),
            }
        });
        Grant {
            sets: sets.collect(),
            is_borrowing: assignment.borrowing_level() > 0,
            victims: victims.into_iter().map(|(_, holder)| holder.workload.clone()).collect(),
            checks: self.queue.checks_for(has_flavor).unique().cloned().collect(),
        }
    }
}

impl Nomination<'_> {
    fn gets_quota(&self) -> bool {
        self.assignment.mode == Mode::Fit || !self.victims.is_empty()
    }
}

impl Grant {
    /// The Workload as it is once it holds this quota.
    pub fn to_workload(&self, request: &Request, cluster_queue: &Text) -> KueueWorkload {
        let assignments = self.sets.iter().zip(&request.sets).map(|(granted, set)| {
            let in_all = |resource: &Text| Quantity::from_amount(resource, set.amount_for(resource, granted.count));
            let mut assignment = PodSetAssignment {
                name: set.name.clone(),
                count: Some(granted.count),
                flavors: granted.flavors.clone(),
                resource_usage: granted.flavors.keys().map(|resource| (resource.clone(), in_all(resource))).collect(),
                topology_assignment: None,
            };
            if !granted.levels.is_empty() {
                assignment.set_domains(granted.levels.clone(), &granted.domains);
            }
            assignment
        });
        let Key { namespace, name } = &request.order.key;
        let admission =
            QuotaAdmission { cluster_queue: cluster_queue.clone(), pod_set_assignments: assignments.collect() };
        KueueWorkload::just_admitted(Meta::named(namespace, name), request.priority(), admission)
    }
}
