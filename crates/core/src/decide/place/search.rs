//! Settles a job that neither counting nor filling does, by a depth-first search that tries its pods node by node.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use itertools::Itertools;

use super::demand::{Demand, demands, may_be_met};
use super::gang::Gang;
use super::member::Member;
use super::plan::Plan;
use super::{best_effort, greedy};
use crate::budget::Exhausted;
use crate::index::{LabelIndex, Relation, Resource, Slot, Snapshot};
use crate::model::Volume;

/// One search may run scheduling cycles until the nodes in all of them add up to this: a fraction of a second.
const MAX_NODE_VISITS: usize = 10_000_000;
/// What a cycle costs on no node at all, in the same unit.
const VISITS_PER_CYCLE: usize = 500;
/// Each pod that the search places holds a fork, so this bounds its memory.
const MAX_DEPTH: usize = 1024;

pub enum Solution {
    Found(Box<Plan>),
    /// No placement exists.
    Impossible,
    /// The search gave up, so a placement may exist.
    NotFound,
}

/// A partial placement, and the ways to add a pod to it that are yet to be tried.
struct Branch {
    plan: Plan,
    /// A hash of which pods are where, whatever the order in which they came.
    fingerprint: u64,
    /// Each is a set, and a node for its next pod.
    moves: std::vec::IntoIter<(usize, Slot)>,
}

struct Search<'g, 'a> {
    gang: &'g Gang<'a>,
    goals: &'g [u32],
    /// The sets with few pods come first, so that the most numerous is left to arithmetic.
    order: Vec<usize>,
    /// The path from the empty plan to the current one.
    branches: Vec<Branch>,
    /// Nothing that was left out could have led to a placement.
    is_exhaustive: bool,
}

/// Looks for a plan that brings each set to its goal.
pub fn solve(gang: &Gang<'_>, goals: &[u32]) -> Result<Solution, Exhausted> {
    let mut plan = Plan::new(gang);
    let order = (0..goals.len()).sorted_by_key(|&set| goals[set]).collect_vec();
    let demands = demands(gang, &mut plan, &order, goals)?;
    if !may_be_met(gang, &demands) {
        return Ok(Solution::Impossible);
    }
    if let Some(plan) = greedy::place(gang, &plan, goals)? {
        return Ok(Solution::Found(plan.into()));
    }
    // This is the attempt that a "no" reports, so it must not be one that succeeds.
    let (effort, _) = best_effort::place(gang, goals)?;
    if effort.placed == goals {
        return Ok(Solution::Found(effort.into()));
    }

    let mut search = Search { gang, goals, order, branches: Vec::new(), is_exhaustive: true };
    search.branch_out(plan, 0, &demands)?;
    search.run()
}

impl<'a> Search<'_, 'a> {
    fn run(mut self) -> Result<Solution, Exhausted> {
        let gang = self.gang;
        let last_cycle = gang.cycles.get() + MAX_NODE_VISITS / (gang.nodes.len() + VISITS_PER_CYCLE);
        let mut seen = HashSet::default();
        while let Some(branch) = self.branches.last_mut() {
            let Some((set, node)) = branch.moves.next() else {
                self.branches.pop();
                continue;
            };
            let fingerprint = branch.fingerprint.wrapping_add(FixedState::default().hash_one((set, node)));
            if seen.contains(&fingerprint) {
                continue;
            }
            let mut plan = branch.plan.clone();
            if gang.cycles.get() > last_cycle || self.branches.len() > MAX_DEPTH {
                return Ok(Solution::NotFound);
            }

            if !plan.try_one(gang, set, node)? {
                continue;
            }
            seen.insert(fingerprint);
            // Other volumes or devices are never tried, and might have done better.
            if plan.has_reserved {
                self.is_exhaustive = false;
            }

            let demands = demands(gang, &mut plan, &self.order, self.goals)?;
            if !may_be_met(gang, &demands) {
                continue;
            }
            if demands.len() <= 1
                && let Some(plan) = greedy::place(gang, &plan, self.goals)?
            {
                return Ok(Solution::Found(plan.into()));
            }
            self.branch_out(plan, fingerprint, &demands)?;
        }
        Ok(if self.is_exhaustive { Solution::Impossible } else { Solution::NotFound })
    }

    /// Adds a branch with every move that is worth trying from `plan`. If one set is left, filling has failed for it.
    fn branch_out(&mut self, mut plan: Plan, fingerprint: u64, demands: &[Demand<'a>]) -> Result<(), Exhausted> {
        let gang = self.gang;
        let of_single_sets = demands.iter().filter(|demand| demand.sets.len() == 1).collect_vec();
        if let [only] = of_single_sets[..]
            && plan.is_filled_optimally(gang, only.sets[0])?
        {
            return Ok(());
        }

        let members = of_single_sets.iter().map(|demand| &gang.members[demand.sets[0]]).collect_vec();
        let any_order_does = members.iter().all(|member| {
            !member.depends_on_order()
                && member.is_scheduled_like(members[0])
                && member.spec().priority() == members[0].spec().priority()
        });
        let sets_to_try = if any_order_does { 1 } else { members.len() };

        let symmetry = Symmetry::new(gang, &members, &of_single_sets, plan.cluster(gang)?);
        let mut moves = Vec::new();
        for demand in of_single_sets.iter().take(sets_to_try) {
            gang.budget.spend(demand.room.nodes.count_ones(..) * (members.len() + symmetry.topology_keys.len()))?;
            let mut seen = HashSet::default();
            let (mut nodes, repeats): (Vec<_>, Vec<_>) =
                gang.nodes.in_order(&demand.room.nodes).partition(|&node| seen.insert(symmetry.signature(node)));
            if !symmetry.is_complete {
                nodes.extend(repeats);
            }
            moves.extend(nodes.into_iter().map(|node| (demand.sets[0], node)));
        }
        self.branches.push(Branch { plan, fingerprint, moves: moves.into_iter() });
        Ok(())
    }
}

/// Tells which nodes are interchangeable for the pods that are left, so that only one of them is tried.
struct Symmetry<'s> {
    demands: &'s [&'s Demand<'s>],
    resources: Vec<&'s Resource>,
    topology_keys: Vec<&'s LabelIndex>,
    /// The signature covers all that the rules read. If not, it only suggests which nodes to try first.
    is_complete: bool,
}

impl<'s> Symmetry<'s> {
    fn new(gang: &'s Gang<'_>, members: &[&Member<'_>], demands: &'s [&'s Demand<'s>], cluster: &'s Snapshot) -> Self {
        let requested = members.iter().flat_map(|member| member.pod_info.shared.requests.keys()).unique();
        let anti_affinity = members.iter().flat_map(|member| &member.spec().affinity.pod_anti_affinity.required);
        let avoided_keys = anti_affinity.map(|term| &term.topology_key).unique().map(|key| gang.nodes.label_index(key));
        let required_keys = gang.groups.iter().flat_map(|group| group.required_levels()).copied();

        let has_claims = |member: &Member<'_>| {
            !member.spec().resource_claims.is_empty() || member.spec().volumes.iter().any(Volume::affects_placement)
        };
        let has_nominated_pods = cluster.links.all(Relation::NominatedPod).next().is_some();
        Self {
            demands,
            resources: requested.map(|name| cluster.resources.get(name)).collect(),
            topology_keys: avoided_keys.chain(required_keys).collect(),
            is_complete: !has_nominated_pods
                && members.iter().all(|member| !member.depends_on_order() && !has_claims(member)),
        }
    }

    /// Nodes with equal signatures have the same room for each set, the same free resources and the same domains.
    fn signature(&self, node: Slot) -> Vec<i64> {
        const UNLABELLED: i64 = 0;
        /// Domains of one node, such as host names, do not tell nodes apart.
        const ALONE_IN_DOMAIN: i64 = -1;

        let rooms = self.demands.iter().map(|demand| demand.room.on_node(node).into());
        let free = self.resources.iter().map(|resource| resource.free.at(node));
        let domains = self.topology_keys.iter().map(|key| match key.domain(node) {
            None => UNLABELLED,
            Some(domain) if key.members(domain).len() == 1 => ALONE_IN_DOMAIN,
            Some(domain) => domain as i64,
        });
        rooms.chain(free).chain(domains).collect()
    }
}
