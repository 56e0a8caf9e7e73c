//! Settles a job that neither counting nor filling does, by trying its pods on one node after another.

use std::hash::BuildHasher;

use foldhash::{HashSet, quality::FixedState};
use itertools::Itertools;

use super::demand::{Demand, demands, may_be_met};
use super::gang::Gang;
use super::member::Member;
use super::plan::Plan;
use super::{failure, greedy};
use crate::cancellation::Cancelled;
use crate::index::{LabelIndex, Relation, Resource, Slot, Snapshot};
use crate::model::Volume;

/// One search may prepare rules until the nodes that it has prepared them for add up to this: a fraction of a second.
const NODE_VISITS: usize = 10_000_000;
/// What preparing rules costs on no node at all, in the same unit.
const VISITS_PER_STEP: usize = 500;
/// Each pod placed by the search holds a fork.
const MAX_DEPTH: usize = 1024;

pub enum Solution {
    Found(Box<Plan>),
    Impossible,
    NotFound,
}

/// A partial placement, and the ways to add a pod to it that are yet to be tried.
struct Branch {
    plan: Plan,
    /// Of which pods are where, whatever the order in which they came.
    fingerprint: u64,
    moves: std::vec::IntoIter<(usize, Slot)>,
}

struct Search<'g, 'a> {
    gang: &'g Gang<'a>,
    goals: &'g [u32],
    /// Few pods first: the most numerous set is then left to arithmetic.
    order: Vec<usize>,
    branches: Vec<Branch>,
    /// Nothing that was left out could have led to a placement.
    is_exhaustive: bool,
}

pub fn solve(gang: &Gang<'_>, goals: &[u32]) -> Result<Solution, Cancelled> {
    let (mut plan, order) = (Plan::new(gang), (0..goals.len()).sorted_by_key(|&set| goals[set]).collect_vec());
    let demands = demands(gang, &mut plan, &order, goals)?;
    if !may_be_met(gang, &demands) {
        return Ok(Solution::Impossible);
    }
    if let Some(plan) = greedy::place(gang, &plan, goals)? {
        return Ok(Solution::Found(plan.into()));
    }
    // This is the attempt that a "no" reports, so it must not be one that succeeds.
    let (effort, _) = failure::best_effort(gang, goals)?;
    if effort.placed == goals {
        return Ok(Solution::Found(effort.into()));
    }
    let mut search = Search { gang, goals, order, branches: Vec::new(), is_exhaustive: true };
    search.branch_out(plan, 0, &demands)?;
    search.run()
}

impl<'a> Search<'_, 'a> {
    fn run(mut self) -> Result<Solution, Cancelled> {
        let (gang, mut seen) = (self.gang, HashSet::default());
        let last_step = gang.steps.get() + NODE_VISITS / (gang.nodes.len() + VISITS_PER_STEP);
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
            if gang.steps.get() > last_step || self.branches.len() > MAX_DEPTH {
                return Ok(Solution::NotFound);
            }
            if !plan.try_one(gang, set, node)? {
                continue;
            }
            seen.insert(fingerprint);
            self.is_exhaustive &= !plan.has_chosen;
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

    /// For a plan that filling has failed to finish, if only one set is left.
    fn branch_out(&mut self, mut plan: Plan, fingerprint: u64, demands: &[Demand<'a>]) -> Result<(), Cancelled> {
        let gang = self.gang;
        let own = demands.iter().filter(|demand| demand.sets.len() == 1).collect_vec();
        if let [last] = own[..]
            && plan.is_filled_optimally(gang, last.sets[0])?
        {
            return Ok(());
        }
        let members = own.iter().map(|demand| &gang.members[demand.sets[0]]).collect_vec();
        let any_order_does = members.iter().all(|it| {
            !it.minds_order()
                && it.is_scheduled_like(members[0])
                && it.spec().priority() == members[0].spec().priority()
        });
        let (likeness, mut moves) = (Likeness::new(gang, &members, &own, plan.cluster(gang)?), Vec::new());
        for demand in own.iter().take(if any_order_does { 1 } else { usize::MAX }) {
            let mut seen = HashSet::default();
            let (novel, repeats): (Vec<_>, Vec<_>) =
                gang.nodes.in_order(&demand.room.nodes).partition(|&node| seen.insert(likeness.of(node)));
            let nodes = novel.into_iter().chain(repeats.into_iter().filter(|_| !likeness.is_complete));
            moves.extend(nodes.map(|node| (demand.sets[0], node)));
        }
        self.branches.push(Branch { plan, fingerprint, moves: moves.into_iter() });
        Ok(())
    }
}

/// Tells which nodes are interchangeable for the pods that are left, so that only one of them is tried.
struct Likeness<'l> {
    demands: &'l [&'l Demand<'l>],
    resources: Vec<&'l Resource>,
    keys: Vec<&'l LabelIndex>,
    /// It covers all that the rules read. If not, it only suggests which nodes to try first.
    is_complete: bool,
}

impl<'l> Likeness<'l> {
    fn new(gang: &'l Gang<'_>, members: &[&Member<'_>], demands: &'l [&'l Demand<'l>], cluster: &'l Snapshot) -> Self {
        let requested = members.iter().flat_map(|it| it.pod_info.shared.requests.keys()).unique();
        let avoided = members.iter().flat_map(|it| &it.spec().affinity.pod_anti_affinity.required);
        let avoided = avoided.map(|term| &term.topology_key).unique().map(|key| gang.nodes.label_index(key));
        let has_claims = |it: &Member<'_>| {
            !it.spec().resource_claims.is_empty() || it.spec().volumes.iter().any(Volume::affects_placement)
        };
        Self {
            demands,
            resources: requested.map(|name| cluster.resources.get(name)).collect(),
            keys: avoided.chain(gang.groups.iter().flat_map(|it| it.required_levels()).copied()).collect(),
            is_complete: members.iter().all(|it| !it.minds_order() && !has_claims(it))
                && cluster.links.all(Relation::Nominee).next().is_none(),
        }
    }

    fn of(&self, node: Slot) -> Vec<i64> {
        let rooms = self.demands.iter().map(|demand| demand.room.on_node(node).into());
        // Domains of one node, such as host names, do not tell nodes apart.
        let domains = self.keys.iter().map(|key| match key.domain(node) {
            Some(domain) if key.members(domain).len() > 1 => domain as i64,
            domain => -i64::from(domain.is_some()),
        });
        rooms.chain(self.resources.iter().map(|it| it.free.at(node))).chain(domains).collect()
    }
}
