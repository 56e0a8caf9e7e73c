//! Holds a job to the rules of Kubernetes' own pod groups: a gang's `minCount`, and a group's topology.
//!
//! `minCount` counts pods of any set, while the search wants a goal for each set. So a mix of the sets is chosen first.

use indexmap::IndexMap;
use itertools::Itertools;

use super::gang::Gang;
use super::search::{self, Solution};
use super::{best_effort, topology};
use crate::budget::Exhausted;
use crate::decide::AdmittedPod;
use crate::decide::pod_group::GroupState;
use crate::index::NodeSet;
use crate::model::{Key, WarningKind};

/// Why the scheduler would not even try a group's pods.
#[derive(Clone)]
pub enum GroupFault {
    Missing { group: String },
    TooFewPods { group: String, min_count: u32, pods: u64 },
}

/// One pod group, and the job's part in it.
pub struct JobGroup {
    state: GroupState,
    sets: Vec<usize>,
    bound_count: u64,
    /// The Pending members that are not part of the job.
    pending_count: u64,
    /// The nodes to which members that are already bound confine the rest.
    domain: Option<NodeSet>,
}

/// How many pods some sets must place between them.
struct SharedMinimum {
    /// The set with the smallest pods is first.
    sets: Vec<usize>,
    pods: u64,
}

impl JobGroup {
    /// The groups that the job's admitted pods name. `admitted` has one for each pod set.
    pub fn all_of<'p>(admitted: impl Iterator<Item = &'p AdmittedPod<'p>>) -> Vec<Self> {
        let mut groups = IndexMap::<Key, Self>::new();
        let mut pending = IndexMap::<Key, Vec<Key>>::new();
        for (set, admitted) in admitted.enumerate().filter(|(_, admitted)| admitted.pod.spec.group_ref().is_some()) {
            let cycle = admitted.cycle();
            let Some(state) = GroupState::of(&cycle) else { continue };
            let group = groups.entry(state.key.clone()).or_insert_with(|| {
                let members = state.existing_members(&cycle);
                let domain = state.domain_of(&members.bound, &cycle);
                let pending_count = members.pending.len() as u64;
                pending.insert(state.key.clone(), members.pending);
                Self { state, sets: Vec::new(), bound_count: members.bound.len() as u64, pending_count, domain }
            });

            group.sets.push(set);
            if pending[&group.state.key].contains(&admitted.pod.metadata.key()) {
                group.pending_count = group.pending_count.saturating_sub(1);
            }
        }
        groups.into_values().collect()
    }

    /// Takes the nodes outside the domain of the group's bound members from the candidates of one of the job's sets.
    pub fn confine(&self, set: usize, candidates: &mut NodeSet) {
        if let Some(domain) = &self.domain
            && self.sets.contains(&set)
        {
            candidates.intersect_with(domain);
        }
    }

    fn shared_minimum(&self, gang: &Gang<'_>) -> Result<Option<SharedMinimum>, GroupFault> {
        let group = self.state.name.clone();
        if !self.state.exists {
            return Err(GroupFault::Missing { group });
        }
        let Some(min_count) = self.state.min_count else { return Ok(None) };

        let own_count = pod_count(gang, &self.sets);
        let pods = own_count + self.bound_count + self.pending_count;
        if pods < min_count.into() {
            return Err(GroupFault::TooFewPods { group, min_count, pods });
        }

        // A gang that has its minimum takes further pods one by one.
        let missing = u64::from(min_count).saturating_sub(self.bound_count).max(1);
        if missing > own_count {
            let others = missing - own_count;
            let message =
                format!("{group} starts only if {others} of its other Pending pods fit too; they are not placed");
            gang.members[self.sets[0]].warn(WarningKind::NotModelled, message);
        }
        let sets = self.sets.iter().copied().sorted_by_key(|&set| gang.members[set].size()).collect();
        Ok(Some(SharedMinimum { sets, pods: missing.min(own_count) }))
    }
}

impl SharedMinimum {
    /// Sets each set's minimum, taking no more of a set than it has `available`.
    fn distribute(&self, gang: &mut Gang<'_>, available: &[u32]) {
        let mut missing = self.pods;
        for &set in &self.sets {
            let share = missing.min(available[set].into());
            gang.members[set].set.min_count = Some(share as u32);
            missing -= share;
        }
    }

    fn has_several_mixes(&self, gang: &Gang<'_>) -> bool {
        self.sets.len() > 1 && self.pods < pod_count(gang, &self.sets)
    }

    fn is_met_by(&self, placed: &[u32]) -> bool {
        self.sets.iter().map(|&set| u64::from(placed[set])).sum::<u64>() >= self.pods
    }
}

fn pod_count(gang: &Gang<'_>, sets: &[usize]) -> u64 {
    sets.iter().map(|&set| u64::from(gang.members[set].set.count)).sum()
}

/// Gives the gang the topology and the minimums of its pod groups, or the fault that keeps a set from starting.
pub fn apply(groups: &[JobGroup], gang: &mut Gang<'_>) -> Result<(), Exhausted> {
    let mut minimums = Vec::new();
    for group in groups {
        gang.budget.check()?;
        if let Some(key) = &group.state.topology_key {
            topology::require_one_domain(gang, &group.sets, key);
        }
        match group.shared_minimum(gang) {
            Ok(minimum) => minimums.extend(minimum),
            Err(fault) => gang.group_faults.extend(group.sets.iter().map(|&set| (set, fault.clone()))),
        }
    }
    if minimums.is_empty() { Ok(()) } else { choose_mix(&minimums, gang) }
}

/// Tries the mix with the smallest pods, and then whatever mix results from placing as much of the job as fits.
fn choose_mix(minimums: &[SharedMinimum], gang: &mut Gang<'_>) -> Result<(), Exhausted> {
    let counts = gang.members.iter().map(|member| member.set.count).collect_vec();
    for minimum in minimums {
        minimum.distribute(gang, &counts);
    }
    if !gang.group_faults.is_empty() || !minimums.iter().any(|minimum| minimum.has_several_mixes(gang)) {
        return Ok(());
    }

    gang.has_untried_mixes = true;
    if matches!(search::solve(gang, &gang.min_counts())?, Solution::Found(_)) {
        return Ok(());
    }
    let (attempt, _) = best_effort::place(gang, &counts)?;
    for minimum in minimums.iter().filter(|minimum| minimum.is_met_by(&attempt.placed)) {
        minimum.distribute(gang, &attempt.placed);
    }
    Ok(())
}
