//! Kueue's flavor assigner: for each pod set and resource group, the flavor that it gets and at what cost.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;

use super::ledger::Ledger;
use super::topology::{self, PlacedSet};
use super::{FlavorFault, FlavorReason, Head, SetRequest, Shortage, preemption};
use crate::budget::Exhausted;
use crate::index::queues::FlavorResource;
use crate::model::kueue::{ResourceFlavor, ResourceGroup, VictimPolicy};
use crate::model::{Amounts, NodeTerm, RequirementRef, Text, names};

const STEPS_PER_FLAVOR: usize = 100;

/// What it takes to get some quota, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    NoFit,
    /// It would take preemption, and this pair alone has no victims that would do.
    NoCandidates,
    /// Some victim is in its own ClusterQueue.
    Preempt,
    /// All victims are in other ClusterQueues.
    Reclaim,
    Fit,
}

impl Mode {
    pub fn needs_preemption(self) -> bool {
        !matches!(self, Self::NoFit | Self::Fit)
    }
}

/// The flavor at which a scan begins, by the position of the pod set and of the resource group. The rest begin at 0.
pub type ScanStart = BTreeMap<(usize, usize), usize>;

pub struct Assignment {
    pub sets: Vec<SetAssignment>,
    /// The worst of its choices' modes.
    pub mode: Mode,
    pub domains: Vec<PlacedSet>,
    pub reasons: Vec<FlavorReason>,
    /// Where the next cycle's scans begin, for those that stopped before their last flavor.
    pub next_start: ScanStart,
}

pub struct SetAssignment {
    pub count: u32,
    pub choices: Vec<Choice>,
}

/// The flavor of one resource.
#[derive(Clone, Copy)]
pub struct Choice {
    pub pair: usize,
    pub amount: i64,
    pub mode: Mode,
    borrowing_level: u32,
}

impl Assignment {
    pub fn choices(&self) -> impl Iterator<Item = &Choice> {
        self.sets.iter().flat_map(|set| &set.choices)
    }

    /// How much it takes of each pair.
    pub fn usage(&self) -> Vec<(usize, i64)> {
        let by_pair = self.choices().map(|choice| (choice.pair, choice.amount)).sorted();
        by_pair
            .coalesce(
                |one, other| {
                    if one.0 == other.0 { Ok((one.0, one.1.saturating_add(other.1))) } else { Err((one, other)) }
                },
            )
            .collect()
    }

    pub fn borrowing_level(&self) -> u32 {
        self.choices().map(|choice| choice.borrowing_level).max().unwrap_or(0)
    }
}

/// One cycle's assignment, as it is being made.
struct Assigner<'h, 'a> {
    head: &'h Head<'a>,
    ledger: &'h Ledger<'a>,
    assignment: Assignment,
}

pub fn assign<'a>(
    head: &Head<'a>,
    ledger: &Ledger<'a>,
    start: &ScanStart,
    counts: &[u32],
) -> Result<Assignment, Exhausted> {
    let sets = counts.iter().map(|&count| SetAssignment { count, choices: Vec::new() }).collect();
    let assignment =
        Assignment { sets, mode: Mode::Fit, domains: Vec::new(), reasons: Vec::new(), next_start: ScanStart::new() };
    let mut assigner = Assigner { head, ledger, assignment };
    for group in groups_of(&head.request.sets) {
        if !assigner.assign_group(&group, start)? {
            return Ok(Assignment { mode: Mode::NoFit, ..assigner.assignment });
        }
    }
    assigner.assignment.mode = assigner.assignment.choices().map(|choice| choice.mode).min().unwrap_or(Mode::Fit);
    assigner.check_topology()?;
    Ok(assigner.assignment)
}

/// The positions of the pod sets that get their flavors and domains together. Most are alone.
pub fn groups_of(sets: &[SetRequest]) -> Vec<Vec<usize>> {
    let mut groups = Vec::<Vec<usize>>::new();
    for (position, set) in sets.iter().enumerate() {
        let name = &set.topology.pod_set_group_name;
        match groups.iter_mut().find(|group| !name.is_empty() && sets[group[0]].topology.pod_set_group_name == *name) {
            Some(group) => group.push(position),
            None => groups.push(vec![position]),
        }
    }
    groups
}

impl Assigner<'_, '_> {
    /// Returns false if some resource of these pod sets gets no flavor.
    fn assign_group(&mut self, sets: &[usize], start: &ScanStart) -> Result<bool, Exhausted> {
        let resource_groups = &self.head.queue.spec.resource_groups;
        let requests = self.requests_of(sets);
        let is_covered =
            |resource: &Text| resource_groups.iter().any(|group| group.covered_resources.contains(resource));
        let lets_through = self.head.kueue.config.is_some_and(|config| config.ignores_undeclared_resources);
        if let Some((resource, _)) =
            requests.iter().find(|&(resource, &amount)| amount != 0 && !is_covered(resource) && !lets_through)
        {
            self.assignment.reasons = vec![FlavorReason {
                set: sets[0],
                flavor: Text::default(),
                fault: FlavorFault::Uncovered(resource.clone()),
            }];
            return Ok(false);
        }

        let mut chosen = Vec::new();
        let mut next_start = ScanStart::new();
        for (position, group) in resource_groups.iter().enumerate() {
            let wanted =
                requests.iter().filter(|(resource, _)| group.covered_resources.contains(resource)).collect_vec();
            if wanted.is_empty() {
                continue;
            }
            let first = start.get(&(sets[0], position)).copied().unwrap_or(0);
            let Some((choices, next)) = self.scan(sets, group, first, &wanted)? else { return Ok(false) };
            chosen.extend(choices);
            next_start.extend((next < group.flavors.len()).then_some(((sets[0], position), next)));
        }

        self.assignment.next_start.extend(next_start);
        for &position in sets {
            let own = self.requests_of(&[position]);
            let share = |choice: &Choice| {
                Some(Choice { amount: *own.get(&self.head.tree.pairs[choice.pair].resource)?, ..*choice })
            };
            self.assignment.sets[position].choices = chosen.iter().filter_map(share).collect();
        }
        Ok(true)
    }

    fn requests_of(&self, sets: &[usize]) -> Amounts {
        let mut covered = self.head.queue.spec.resource_groups.iter().flat_map(|group| &group.covered_resources);
        let pods = covered.find(|resource| *resource == names::PODS);
        let mut total = Amounts::new();
        for &position in sets {
            let set = &self.head.request.sets[position];
            for resource in set.quota_per_pod.keys().chain(pods) {
                let sum = total.or_default(resource);
                *sum = sum.saturating_add(set.amount_for(resource, self.assignment.sets[position].count));
            }
        }
        total
    }

    /// Tries the group's flavors from `first` on. Returns the best one's choices, and the flavor after the last one tried.
    fn scan(
        &mut self,
        sets: &[usize],
        group: &ResourceGroup,
        first: usize,
        wanted: &[(&Text, &i64)],
    ) -> Result<Option<(Vec<Choice>, usize)>, Exhausted> {
        let fungibility = &self.head.queue.spec.flavor_fungibility;
        let earlier_reasons = self.assignment.reasons.len();
        let mut best: Option<(Choice, Vec<Choice>)> = None;
        let mut next = group.flavors.len();

        for (position, flavor) in group.flavors.iter().enumerate().skip(first) {
            self.head.kueue.budget.spend(STEPS_PER_FLAVOR * wanted.len())?;
            let Some(choices) = self.try_flavor(sets, group, &flavor.name, wanted)? else { continue };
            let Some(&worst) = choices.iter().min_by_key(|choice| self.preference(choice)) else { continue };

            let tries_next = match worst.mode {
                Mode::NoFit | Mode::NoCandidates => true,
                Mode::Preempt | Mode::Reclaim
                    if !matches!(fungibility.when_can_preempt.as_str(), "Preempt" | "MayStopSearch") =>
                {
                    true
                }
                _ => worst.borrowing_level > 0 && fungibility.when_can_borrow == "TryNextFlavor",
            };
            // A flavor at which the scan stops is taken, even over a better one before it.
            if !tries_next || best.as_ref().is_none_or(|(so_far, _)| self.preference(&worst) > self.preference(so_far))
            {
                best = Some((worst, choices));
            }
            if !tries_next {
                next = position + 1;
                break;
            }
        }
        if best.as_ref().is_some_and(|(worst, _)| worst.mode == Mode::Fit) {
            self.assignment.reasons.truncate(earlier_reasons);
        }
        Ok(best.map(|(_, choices)| (choices, next)))
    }

    /// A key that sorts the better choice later.
    fn preference(&self, choice: &Choice) -> impl Ord + use<> {
        let avoids_borrowing = self.head.queue.spec.flavor_fungibility.preference == "PreemptionOverBorrowing";
        let level = Reverse(choice.borrowing_level);
        (choice.mode > Mode::NoCandidates, avoids_borrowing.then_some(level), choice.mode, level)
    }

    /// `None` if the flavor does not suit the pods, or some resource of it cannot be had in any way.
    fn try_flavor(
        &mut self,
        sets: &[usize],
        group: &ResourceGroup,
        flavor: &Text,
        wanted: &[(&Text, &i64)],
    ) -> Result<Option<Vec<Choice>>, Exhausted> {
        let Some(record) = self.head.kueue.cluster.catalog.named::<ResourceFlavor>(flavor) else { return Ok(None) };
        let reason = |set: usize, fault| FlavorReason { set, flavor: flavor.clone(), fault };
        let mismatch_with =
            |&set: &usize| Some(reason(set, mismatch(self.head, &self.head.request.sets[set], record, group)?));
        if let Some(reason) = sets.iter().find_map(mismatch_with) {
            self.assignment.reasons.push(reason);
            return Ok(None);
        }

        let mut choices = Vec::new();
        for &(resource, &amount) in wanted {
            let named = FlavorResource { flavor: flavor.clone(), resource: resource.clone() };
            let Some(pair) = self.head.tree.pairs.get_index_of(&named) else { return Ok(None) };
            let of_earlier_sets =
                self.assignment.choices().filter(|choice| choice.pair == pair).map(|choice| choice.amount);
            let requested = of_earlier_sets.fold(amount, i64::saturating_add);

            let (mode, borrowing_level) = self.mode_for(pair, requested)?;
            if mode != Mode::Fit {
                let shortage = self.shortage(pair, requested);
                self.assignment.reasons.push(reason(sets[0], FlavorFault::Quota(shortage)));
            }
            choices.push(Choice { pair, amount, mode, borrowing_level });
        }
        Ok(choices.iter().all(|choice| choice.mode != Mode::NoFit).then_some(choices))
    }

    fn mode_for(&self, pair: usize, amount: i64) -> Result<(Mode, u32), Exhausted> {
        let Head { tree, node, queue, kueue, .. } = *self.head;
        let quota = tree.quota(node, pair);
        let level = self.ledger.borrowing_level(node, pair, amount);
        if amount > quota.potential {
            return Ok((Mode::NoFit, 0));
        }
        if amount <= self.ledger.available(node, pair) {
            return Ok((Mode::Fit, level));
        }

        let policies = &queue.spec.preemption;
        let fits_below_root = self.ledger.lowest_that_holds(node, &[(pair, amount)]).is_some_and(|holder| holder != 0);
        let preempts_to_borrow = policies.borrow_within_cohort.policy != VictimPolicy::Never
            || !kueue.fair_strategies().is_empty() && policies.reclaim_within_cohort != VictimPolicy::Never;
        if amount > quota.nominal && !fits_below_root && !preempts_to_borrow {
            return Ok((Mode::NoFit, level));
        }

        let victims = preemption::victims_for_pair(self.head, self.ledger, pair, amount)?;
        if victims.is_empty() {
            return Ok((Mode::NoCandidates, level));
        }
        let mode = if victims.iter().any(|&(queue, _)| queue == node) { Mode::Preempt } else { Mode::Reclaim };
        Ok((mode, self.ledger.without(&victims).borrowing_level(node, pair, amount)))
    }

    fn shortage(&self, pair: usize, requested: i64) -> Shortage {
        let Head { tree, node, .. } = *self.head;
        Shortage {
            resource: tree.pairs[pair].resource.clone(),
            requested,
            used: self.ledger.usage(node, pair),
            nominal: tree.quota(node, pair).nominal,
            available: self.ledger.available(node, pair),
            potential: tree.quota(node, pair).potential,
        }
    }

    /// A pod set that finds no domain has to preempt for all its resources, unless even that could not help.
    fn check_topology(&mut self) -> Result<(), Exhausted> {
        if self.assignment.mode == Mode::Fit {
            match topology::assign(self.head, self.ledger, &self.assignment)? {
                Ok(domains) => self.assignment.domains = domains,
                Err(reason) => {
                    self.assignment.mode = Mode::Preempt;
                    self.assignment.reasons.push(reason);
                }
            }
        }
        if self.assignment.mode == Mode::Fit {
            return Ok(());
        }
        match topology::assign(self.head, &Ledger::empty(self.head.tree), &self.assignment)? {
            Ok(domains) => {
                for placed in domains {
                    self.assignment.sets[placed.set].choices.iter_mut().for_each(|choice| choice.mode = Mode::Preempt);
                }
            }
            Err(reason) => {
                self.assignment.mode = Mode::NoFit;
                self.assignment.reasons.retain(|earlier| !matches!(earlier.fault, FlavorFault::Topology { .. }));
                self.assignment.reasons.push(reason);
            }
        }
        Ok(())
    }
}

/// Why the pod set cannot use the flavor, whatever its quota. No real node is looked at.
fn mismatch(head: &Head<'_>, set: &SetRequest, flavor: &ResourceFlavor, group: &ResourceGroup) -> Option<FlavorFault> {
    if let Some(fault) = topology::mismatch(head, set, flavor, group) {
        return Some(fault);
    }
    let is_tolerated = |taint: &&crate::model::Taint| {
        !taint.blocks_scheduling()
            || taint.is_tolerated_by(&set.spec.tolerations)
            || taint.is_tolerated_by(&flavor.spec.tolerations)
    };
    if let Some(taint) = flavor.spec.node_taints.iter().find(|taint| !is_tolerated(taint)) {
        return Some(FlavorFault::Taint(taint.clone()));
    }

    // Only the keys that the flavor has are compared.
    let labels = &flavor.spec.node_labels;
    let passes = |requirement: RequirementRef<'_>| !labels.contains(requirement.key) || requirement.matches(labels);
    let passes_term = |term: &NodeTerm| term.match_expressions.iter().all(|requirement| passes(requirement.to_ref()));
    let terms =
        set.spec.affinity.node_affinity.required.as_ref().map_or(&[][..], |required| &required.node_selector_terms);
    let is_selected = set.spec.node_selector.iter().map(RequirementRef::equals).all(passes)
        && (terms.is_empty() || terms.iter().any(passes_term));
    (!is_selected).then_some(FlavorFault::Labels)
}
