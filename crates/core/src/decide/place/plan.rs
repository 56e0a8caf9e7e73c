//! A job part of the way to being placed: the pods that have a node so far, and a fork that holds them.

use super::batch::{Batch, BatchRequest, ClaimCheck};
use super::gang::Gang;
use super::topology::TopologyGroup;
use crate::budget::Exhausted;
use crate::decide::{Fork, Pipeline, Reservation, rank_by_least_harm};
use crate::index::{NodeSet, Slot, Snapshot, intersection};

/// The steps that binding one pod on a fork costs, and then each of its labels, terms, ports and volumes.
const STEPS_PER_BINDING: usize = 500;
const STEPS_PER_ENTRY: usize = 50;
/// The least that a fork keeps for each such entry of each pod.
const BYTES_PER_ENTRY: usize = 16;

/// Some pods of one set, on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// A position among the job's sets.
    pub set: usize,
    pub node: Slot,
    pub count: u32,
}

#[derive(Clone)]
pub struct Plan {
    pub assignments: imbl::Vector<Assignment>,
    /// How many pods of each set have a node.
    pub placed: Vec<u32>,
    /// Some pod took volumes or devices, where it might have taken others.
    pub has_reserved: bool,
    fork: Fork,
    /// The memory that the bound pods' entries take on the fork.
    bound_bytes: usize,
    /// Pods that are not yet bound on the fork. Most jobs end before they are.
    unbound: Vec<UnboundPods>,
}

#[derive(Clone, Copy)]
struct UnboundPods {
    assignment: Assignment,
    first_index: u32,
    take_devices: bool,
}

impl Plan {
    pub fn new(gang: &Gang<'_>) -> Self {
        Self {
            assignments: imbl::Vector::new(),
            placed: vec![0; gang.members.len()],
            has_reserved: false,
            fork: Fork::of(gang.cluster),
            bound_bytes: 0,
            unbound: Vec::new(),
        }
    }

    /// The cluster with every pod that is placed so far.
    pub fn cluster(&mut self, gang: &Gang<'_>) -> Result<&Snapshot, Exhausted> {
        for UnboundPods { assignment, first_index, take_devices } in std::mem::take(&mut self.unbound) {
            let Assignment { set, node, count } = assignment;
            let member = &gang.members[set];
            for index in first_index..first_index + count {
                self.pay_for_binding(gang, set)?;
                let pod = member.pod(index);
                let reservation = if take_devices {
                    let cycle = member.admitted.cycle_for(self.fork.snapshot(), &member.set.pod);
                    Reservation::of_devices(node, &cycle, &pod.key.name)
                } else {
                    Reservation::default()
                };
                self.fork.bind(pod, node, reservation);
            }
        }
        Ok(self.fork.snapshot())
    }

    fn pay_for_binding(&mut self, gang: &Gang<'_>, set: usize) -> Result<(), Exhausted> {
        let entries = gang.members[set].indexed_entries();
        self.bound_bytes += entries * BYTES_PER_ENTRY;
        gang.budget.spend(STEPS_PER_BINDING + entries * STEPS_PER_ENTRY)?;
        gang.budget.check_bytes(self.bound_bytes)
    }

    /// Runs a scheduling cycle for the set's next pod, on those of `nodes` that are candidates, and gives it to `ask`.
    pub fn with_next_pod<R>(
        &mut self,
        gang: &Gang<'_>,
        set: usize,
        nodes: &NodeSet,
        ask: impl FnOnce(&Pipeline<'_>) -> R,
    ) -> Result<R, Exhausted> {
        gang.begin_cycle()?;
        self.cluster(gang)?;
        let member = &gang.members[set];
        let next = member.starting_at(self.placed[set]);
        for claim in next.own_claims(&next.pod) {
            self.fork.create(claim);
        }
        let cycle = member.admitted.cycle_for(self.fork.snapshot(), &next.pod);
        let answer = ask(&Pipeline::new(&cycle, &intersection(nodes, &member.admitted.candidates)));
        gang.budget.check()?;
        Ok(answer)
    }

    /// Places the set's next pod on the node, with its volumes and devices, and says whether the rules allowed it.
    pub fn try_one(&mut self, gang: &Gang<'_>, set: usize, node: Slot) -> Result<bool, Exhausted> {
        let pod = gang.members[set].pod(self.placed[set]);
        let reservation = self.with_next_pod(gang, set, &gang.nodes.set_of([node]), |pipeline| {
            pipeline.feasible().contains(node).then(|| Reservation::on(node, pipeline, &pod.key.name))
        })?;
        let Some(reservation) = reservation else { return Ok(false) };
        self.pay_for_binding(gang, set)?;
        self.has_reserved |= !reservation.is_empty();
        self.fork.bind(pod, node, reservation);
        self.record(Assignment { set, node, count: 1 });
        Ok(true)
    }

    /// Places pods that are known to fit, without binding them on the fork yet.
    fn assign(&mut self, assignment: Assignment, take_devices: bool) {
        self.has_reserved |= take_devices;
        self.unbound.push(UnboundPods { assignment, first_index: self.placed[assignment.set], take_devices });
        self.record(assignment);
    }

    fn record(&mut self, new: Assignment) {
        self.placed[new.set] += new.count;
        match self.assignments.back_mut() {
            Some(last) if last.set == new.set && last.node == new.node => last.count += new.count,
            _ => self.assignments.push_back(new),
        }
    }

    /// Adds pods of the set on `nodes` until it has `goal` or the next does not fit.
    ///
    /// Each batch of pods costs one scheduling cycle, and most sets need only one batch.
    pub fn fill(&mut self, gang: &Gang<'_>, set: usize, nodes: &NodeSet, goal: u32) -> Result<(), Exhausted> {
        let member = &gang.members[set];
        let group = gang.group_of(set);
        let levels = if group.levels.is_empty() { &member.self_affinity_keys } else { &group.levels };
        if gang.goes_by_least_harm && levels.is_empty() {
            return self.fill_by_least_harm(gang, set, nodes, goal);
        }
        while self.placed[set] < goal {
            let before = self.placed[set];
            let request = BatchRequest {
                member,
                levels,
                wanted: goal - before,
                leads_the_others: self.next_pod_leads(gang, set),
            };
            let batch = self.with_next_pod(gang, set, nodes, |pipeline| Batch::new(pipeline, request))?;
            if batch.claims == ClaimCheck::Pending {
                self.try_each(gang, set, batch.pods)?;
            } else {
                for (node, count) in batch.pods {
                    self.assign(Assignment { set, node, count }, batch.claims == ClaimCheck::Counted);
                }
            }
            if !batch.may_be_followed || self.placed[set] == before {
                break;
            }
        }
        Ok(())
    }

    fn fill_by_least_harm(&mut self, gang: &Gang<'_>, set: usize, nodes: &NodeSet, goal: u32) -> Result<(), Exhausted> {
        let best_node =
            |pipeline: &Pipeline<'_>| Some(rank_by_least_harm(pipeline.cycle, &pipeline.feasible()).first()?.node);
        while self.placed[set] < goal
            && let Some(node) = self.with_next_pod(gang, set, nodes, best_node)?
            && self.try_one(gang, set, node)?
        {}
        Ok(())
    }

    fn next_pod_leads(&self, gang: &Gang<'_>, set: usize) -> bool {
        self.placed[set] == 0 && !gang.members[set].self_affinity_keys.is_empty()
    }

    /// Whether [`Self::fill`] places as many of the set as can be.
    ///
    /// With one inter-pod rule at most, every order of filling ends with the same number.
    pub fn is_filled_optimally(&mut self, gang: &Gang<'_>, set: usize) -> Result<bool, Exhausted> {
        let member = &gang.members[set];
        let rules = member.separating_rule_count();
        if self.next_pod_leads(gang, set) || rules > 1 {
            return Ok(false);
        }
        self.with_next_pod(gang, set, gang.nodes.all(), |pipeline| {
            !member.takes_claims(pipeline) && (rules == 0 || pipeline.nominated_pods.is_empty())
        })
    }

    /// Places a batch pod by pod. It stops at a node that takes none, since then the batch is out of date.
    fn try_each(&mut self, gang: &Gang<'_>, set: usize, batch: Vec<(Slot, u32)>) -> Result<(), Exhausted> {
        for (node, count) in batch {
            let before = self.placed[set];
            for _ in 0..count {
                if !self.try_one(gang, set, node)? {
                    break;
                }
            }
            if self.placed[set] == before {
                break;
            }
        }
        Ok(())
    }

    /// The nodes that hold pods of the group.
    pub fn nodes_of<'p>(&'p self, group: &'p TopologyGroup<'_>) -> impl Iterator<Item = Slot> + 'p {
        let of_group = self.assignments.iter().filter(|assignment| group.sets.contains(&assignment.set));
        of_group.map(|assignment| assignment.node)
    }

    /// The nodes that the required topology leaves for the group's next pod. Its first pod settles the domain.
    pub fn allowed_nodes(&self, gang: &Gang<'_>, group: &TopologyGroup<'_>) -> NodeSet {
        let levels = group.required_levels();
        if !levels.is_empty()
            && let Some(first_node) = self.nodes_of(group).next()
        {
            let mut domain = gang.nodes.none();
            group.add_domain_of(first_node, group.required_depth, gang.nodes, &mut domain);
            return domain;
        }
        levels.iter().fold(gang.nodes.all().clone(), |labelled, level| level.nodes.within(&labelled))
    }
}
