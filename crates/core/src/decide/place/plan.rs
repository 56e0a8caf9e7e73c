//! A job part of the way to being placed: a fork, and the pods put on it so far.

use std::borrow::Cow;

use super::domains::pack;
use super::gang::Gang;
use super::locality::Group;
use super::room::Room;
use crate::cancellation::Cancelled;
use crate::decide::Pipeline;
use crate::index::{NodeSet, Slot, Snapshot, intersection};
use crate::manifest::Admission;
use crate::model::{Binding, Event, Key, Object, PodInfo, PodInterners};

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
    /// By set.
    pub placed: Vec<u32>,
    /// Some pod took volumes or devices, where it might have taken others.
    pub has_chosen: bool,
    fork: Snapshot,
    /// Pods that the fork is yet to be told of, each batch with its first pod's index. Most jobs end before it is.
    unseated: Vec<(Assignment, u32)>,
}

impl Plan {
    pub fn new(gang: &Gang<'_>) -> Self {
        let (assignments, has_chosen, unseated) = Default::default();
        Self { assignments, placed: vec![0; gang.members.len()], has_chosen, fork: gang.cluster.clone(), unseated }
    }

    /// With every pod placed so far.
    pub fn cluster(&mut self, gang: &Gang<'_>) -> Result<&Snapshot, Cancelled> {
        for (Assignment { set, node, count }, first) in std::mem::take(&mut self.unseated) {
            let (member, binding) = (&gang.members[set], Binding::Bound(gang.nodes.name(node).clone()));
            gang.cancellation.check()?;
            for index in first..first + count {
                let pod_info = match member.starting_at(index) {
                    Cow::Borrowed(_) => member.pod_info.clone(),
                    Cow::Owned(set) => PodInfo::new(set.pod, &mut PodInterners::default()),
                };
                let key = Key { name: member.name(index), ..pod_info.key };
                self.fork.apply(&Event::apply(PodInfo { key, binding: binding.clone(), ..pod_info }));
            }
        }
        Ok(&self.fork)
    }

    /// Prepares the rules for the set's next pod, on those of `nodes` that are candidates.
    pub fn judge<R>(
        &mut self,
        gang: &Gang<'_>,
        set: usize,
        nodes: &NodeSet,
        ask: impl FnOnce(&Pipeline<'_>) -> R,
    ) -> Result<R, Cancelled> {
        gang.step()?;
        self.cluster(gang)?;
        let member = &gang.members[set];
        let next = member.starting_at(self.placed[set]);
        for claim in next.own_claims(&next.pod) {
            self.fork.extend(Admission::create(&self.fork.catalog, claim).map(Event::Apply));
        }
        let cycle = member.cycle(&self.fork, &next.pod);
        Ok(ask(&Pipeline::new(&cycle, &intersection(nodes, &member.admitted.candidates))))
    }

    /// Places the set's next pod on the node, with its volumes and devices, if the rules allow it.
    pub fn try_one(&mut self, gang: &Gang<'_>, set: usize, node: Slot) -> Result<bool, Cancelled> {
        let name = gang.members[set].name(self.placed[set]);
        let taken = self.judge(gang, set, &gang.nodes.set_of([node]), |pipeline| {
            let reserve = || pipeline.filters.iter().flat_map(|(_, rule)| rule.reserve(node, &name)).collect();
            pipeline.feasible().contains(node).then(reserve)
        })?;
        let Some::<Vec<Object>>(taken) = taken else { return Ok(false) };
        self.has_chosen |= !taken.is_empty();
        self.fork.extend(taken.into_iter().map(Event::Apply));
        self.assign(Assignment { set, node, count: 1 });
        Ok(true)
    }

    fn assign(&mut self, new: Assignment) {
        self.unseated.push((new, self.placed[new.set]));
        self.placed[new.set] += new.count;
        match self.assignments.back_mut() {
            Some(last) if (last.set, last.node) == (new.set, new.node) => last.count += new.count,
            _ => self.assignments.push_back(new),
        }
    }

    /// Adds pods of the set on `nodes` until it has `goal` or the next does not fit. Rules are prepared once for each
    /// batch, and pods that neither spread nor take claims need only one.
    pub fn fill(&mut self, gang: &Gang<'_>, set: usize, nodes: &NodeSet, goal: u32) -> Result<(), Cancelled> {
        let (member, group) = (&gang.members[set], gang.group_of(set));
        let levels = if group.levels.is_empty() { &member.self_affinity_keys } else { &group.levels };
        while self.placed[set] < goal {
            let (room, takes_claims) =
                self.judge(gang, set, nodes, |it| (Room::now(it, member), member.takes_claims(it)))?;
            let (wanted, is_founder) =
                (goal - self.placed[set], self.placed[set] == 0 && !member.self_affinity_keys.is_empty());
            let order = pack(gang.nodes.in_order(&room.nodes).collect(), levels, &room, wanted.into());
            let batch = room.batch(member, order, if is_founder { 1 } else { wanted });
            let before = self.placed[set];
            if takes_claims {
                self.try_each(gang, set, batch)?;
            } else {
                batch.into_iter().for_each(|(node, count)| self.assign(Assignment { set, node, count }));
            }
            let may_fit_more =
                takes_claims || is_founder || !member.spread.is_empty() || !member.maybe_exclusive_keys.is_empty();
            if !may_fit_more || self.placed[set] == before {
                break;
            }
        }
        Ok(())
    }

    /// Whether [`Self::fill`] places as many of the set as can be. With one inter-pod rule at most, every order of
    /// filling ends with the same number.
    pub fn is_filled_optimally(&mut self, gang: &Gang<'_>, set: usize) -> Result<bool, Cancelled> {
        let member = &gang.members[set];
        let has_founder = !member.self_affinity_keys.is_empty() && self.placed[set] == 0;
        let rules = member.exclusive.len() + member.spread.len() + member.maybe_exclusive_keys.len();
        let is_plain = |it: &Pipeline<'_>| !member.takes_claims(it) && (rules == 0 || it.nominees.is_empty());
        Ok(!has_founder && rules <= 1 && self.judge(gang, set, gang.nodes.all(), is_plain)?)
    }

    /// Stops at a node that takes none, since then the batch is out of date.
    fn try_each(&mut self, gang: &Gang<'_>, set: usize, batch: Vec<(Slot, u32)>) -> Result<(), Cancelled> {
        for (node, count) in batch {
            let before = self.placed[set];
            while self.placed[set] < before + count && self.try_one(gang, set, node)? {}
            if self.placed[set] == before {
                break;
            }
        }
        Ok(())
    }

    /// The nodes that hold pods of the group.
    pub fn nodes_of<'p>(&'p self, group: &'p Group<'_>) -> impl Iterator<Item = Slot> + 'p {
        self.assignments.iter().filter(|it| group.sets.contains(&it.set)).map(|it| it.node)
    }

    /// Where the group's next pod may go: its first pod settles the required domain.
    pub fn confines(&self, gang: &Gang<'_>, group: &Group<'_>) -> NodeSet {
        let levels = group.required_levels();
        match levels.first().and_then(|_| self.nodes_of(group).next()) {
            None => levels.iter().fold(gang.nodes.all().clone(), |nodes, level| level.nodes.within(&nodes)),
            Some(node) => {
                let mut domain = gang.nodes.none();
                group.add_domain_of(node, group.required_depth, gang.nodes, &mut domain);
                domain
            }
        }
    }
}
