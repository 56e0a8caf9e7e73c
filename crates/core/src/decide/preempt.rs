//! The DefaultPreemption plugin: the node on which the scheduler would make room, and the pods that it would evict.
//!
//! The victims are chosen as the scheduler chooses them, by taking pods out of each filter's prepared state. That frees
//! less than [`super::Fork::evict`] does: the scheduler does not preempt for devices. A fork carries the choice out.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;

use super::dry_run::NodeDryRun;
use super::{Diagnosis, Reason, ReasonCounts};
use crate::index::{NodeSet, Slot, filtered};
use crate::model::{
    Behaviour, Catalog, Condition, Features, Key, Kind, LabelSelector, Labels, PodDisruptionBudget, PodInfo,
    PreemptionPolicy, Text, WarningKind,
};
use crate::rules::{Cause, Cycle};

/// The steps that taking one pod off a node and putting it back costs.
const STEPS_PER_POD: usize = 20;

#[derive(Clone)]
pub struct Preemption {
    pub node: Slot,
    pub victims: Vec<Arc<PodInfo>>,
    /// How many of the victims a PodDisruptionBudget protects.
    pub budget_violations: usize,
}

/// Why the scheduler would not preempt.
pub enum NoPreemption {
    /// The pod's `preemptionPolicy` is `Never`.
    PolicyIsNever,
    /// The pod has preempted already, and a victim is still terminating.
    VictimIsTerminating,
    /// Evicting pods would help on no node.
    NoNode(ReasonCounts),
}

/// What the scheduler compares candidate nodes by, in this order. It takes the least.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Harm {
    budget_violations: usize,
    highest_priority: Option<i32>,
    priority_sum: i64,
    victim_count: usize,
    /// The earliest start among the victims of the highest priority. A later one is the lesser harm.
    earliest_start: Option<Reverse<Timestamp>>,
}

impl Preemption {
    pub(super) fn harm(&self) -> Harm {
        let most_important = self.victims.iter().map(|pod| (pod.shared.priority, Reverse(start_time(pod)))).max();
        let (highest_priority, earliest_start) = most_important.unzip();
        // The offset makes every victim add to the sum, even one of negative priority.
        let offset_priorities = self.victims.iter().map(|pod| i64::from(pod.shared.priority) - i64::from(i32::MIN));
        Harm {
            budget_violations: self.budget_violations,
            highest_priority,
            priority_sum: offset_priorities.sum(),
            victim_count: self.victims.len(),
            earliest_start,
        }
    }
}

/// A pod that has not started counts as starting now, which is after all that have.
fn start_time(pod: &PodInfo) -> Timestamp {
    pod.start_time.unwrap_or(Timestamp::MAX)
}

/// `reported` is what [`Diagnosis::reported`] gives.
pub fn plan(diagnosis: &Diagnosis<'_>, reported: &BTreeMap<Cause, NodeSet>) -> Result<Preemption, NoPreemption> {
    let least_harmful = candidates(diagnosis, reported)?.into_iter().min_by_key(Preemption::harm);
    Ok(least_harmful.expect("there is a candidate unless there is an error"))
}

/// The ways to make room that the scheduler compares: at least one, and at most one for each node.
pub fn candidates(
    diagnosis: &Diagnosis<'_>,
    reported: &BTreeMap<Cause, NodeSet>,
) -> Result<Vec<Preemption>, NoPreemption> {
    let cycle = diagnosis.pipeline.cycle;
    let resolvable = resolvable_nodes(cycle, reported);
    check_eligibility(cycle, &resolvable)?;

    let pods_by_node = &cycle.cluster.pods_by_node;
    let priority = cycle.pod.spec.priority();
    let with_victims =
        filtered(&resolvable, |node| pods_by_node.lowest_priority(node).is_some_and(|lowest| lowest < priority));
    let resolvable_count = resolvable.count_ones(..);
    let mut reasons = ReasonCounts::default();
    reasons.add(Reason::PreemptionNotHelpful, diagnosis.pipeline.candidates.count_ones(..) - resolvable_count);
    reasons.add(Reason::NoPreemptionVictims, resolvable_count - with_victims.count_ones(..));

    let profile = cycle.profile;
    let enough = (resolvable_count * profile.min_candidate_percentage / 100).max(profile.min_candidate_nodes);
    let mut budgets =
        DisruptionBudgets { catalog: &cycle.cluster.catalog, features: cycle.features, by_labels: HashMap::default() };
    let mut candidates = Vec::new();
    let mut has_one_within_budgets = false;
    for node in cycle.nodes().in_order(&with_victims) {
        if has_one_within_budgets && candidates.len() >= enough {
            let message = format!(
                "the scheduler compares about {enough} nodes, chosen at random, for preemption; these were the first \
                 by name"
            );
            cycle.warning_log.warn(WarningKind::NotDeterministic, message);
            break;
        }
        if cycle.budget.spend(pods_by_node.on(node).len() * STEPS_PER_POD).is_err() {
            break;
        }
        match select_victims(node, diagnosis, &mut budgets) {
            Ok(candidate) => {
                has_one_within_budgets |= candidate.budget_violations == 0;
                candidates.push(candidate);
            }
            Err(causes) => {
                causes.into_iter().unique().for_each(|cause| reasons.add(Reason::of_cause(cause, cycle.features), 1))
            }
        }
    }
    if candidates.is_empty() { Err(NoPreemption::NoNode(reasons)) } else { Ok(candidates) }
}

/// The nodes that fail only for causes that evicting pods might remove.
fn resolvable_nodes(cycle: &Cycle<'_>, reported: &BTreeMap<Cause, NodeSet>) -> NodeSet {
    let mut resolvable = cycle.nodes().none();
    for nodes in reported.values() {
        resolvable.union_with(nodes);
    }
    for (cause, nodes) in reported {
        if !cause.invites_preemption(cycle.features) {
            resolvable.difference_with(nodes);
        }
    }
    resolvable
}

fn check_eligibility(cycle: &Cycle<'_>, resolvable: &NodeSet) -> Result<(), NoPreemption> {
    let pod = cycle.pod;
    if pod.spec.preemption_policy == Some(PreemptionPolicy::Never) {
        return Err(NoPreemption::PolicyIsNever);
    }
    let is_terminating_victim = |other: &Arc<PodInfo>| {
        let was_preempted = other.shared.template.status.conditions.iter().any(Condition::is_preemption);
        other.is_terminating && was_preempted && other.shared.priority < pod.spec.priority()
    };
    if let Some(node) = cycle.nodes().slot(&pod.status.nominated_node_name)
        && resolvable.contains(node)
        && cycle.cluster.pods_by_node.on(node).iter().any(is_terminating_victim)
    {
        return Err(NoPreemption::VictimIsTerminating);
    }
    Ok(())
}

/// Removes every pod of lower priority, then puts back those that it can. The error is what still fails without them.
fn select_victims<'a>(
    node: Slot,
    diagnosis: &Diagnosis<'a>,
    budgets: &mut DisruptionBudgets<'a>,
) -> Result<Preemption, Vec<Cause>> {
    let cycle = diagnosis.pipeline.cycle;
    let mut dry_run = NodeDryRun::new(diagnosis.pipeline, node, &diagnosis.findings);
    let on_node = cycle.cluster.pods_by_node.on(node).iter();
    let mut lower = on_node.filter(|pod| pod.shared.priority < cycle.pod.spec.priority()).collect_vec();
    for pod in &lower {
        dry_run.remove_pod(pod);
    }
    let remaining = dry_run.causes();
    if !remaining.is_empty() {
        return Err(remaining.to_vec());
    }

    // The most important pods are put back first, and before all others those that a budget protects.
    cycle.warning_log.consult(&[Kind::PodDisruptionBudget]);
    lower.sort_by_key(|pod| (Reverse(pod.shared.priority), start_time(pod), &pod.key));
    let mut charged = HashMap::default();
    let (protected, unprotected): (Vec<_>, Vec<_>) =
        lower.into_iter().partition(|pod| budgets.is_violated_by(pod, &mut charged));
    let mut must_go = |pod: &&Arc<PodInfo>| {
        dry_run.add_pod(pod);
        let is_in_the_way = !dry_run.causes().is_empty();
        if is_in_the_way {
            dry_run.remove_pod(pod);
        }
        is_in_the_way
    };
    let mut victims = protected.into_iter().filter(&mut must_go).cloned().collect_vec();
    let budget_violations = victims.len();
    victims.extend(unprotected.into_iter().filter(must_go).cloned());

    if victims.is_empty() {
        return Err(Vec::new());
    }
    Ok(Preemption { node, victims, budget_violations })
}

/// Finds the PodDisruptionBudgets of a pod, once for all the pods that share their labels.
struct DisruptionBudgets<'a> {
    catalog: &'a Catalog,
    features: Features,
    by_labels: HashMap<(&'a Text, *const Labels), Vec<&'a PodDisruptionBudget>>,
}

impl<'a> DisruptionBudgets<'a> {
    /// Charges the pod's eviction to its budgets, and says whether that is more than any of them allows.
    fn is_violated_by(&mut self, pod: &'a PodInfo, charged: &mut HashMap<Key, i32>) -> bool {
        let budgets = self.by_labels.entry((&pod.key.namespace, Arc::as_ptr(&pod.labels))).or_insert_with(|| {
            // Unlike the Eviction API, the scheduler lets an empty selector match nothing.
            let selects_pod = |selector: &LabelSelector| {
                !selector.is_empty() && !pod.labels.is_empty() && selector.matches(&pod.labels)
            };
            let in_namespace = self.catalog.in_namespace::<PodDisruptionBudget>(&pod.key.namespace);
            in_namespace
                .filter(|budget| budget.spec.selector.as_ref().is_some_and(selects_pod))
                .map(Arc::as_ref)
                .collect()
        });
        let mut is_violated = false;
        for budget in budgets.iter().filter(|budget| !budget.status.disrupted_pods.contains(&pod.key.name)) {
            let disruptions = charged.entry(budget.metadata.key()).or_default();
            *disruptions += 1;
            is_violated |= *disruptions > budget.status.disruptions_allowed;
            if is_violated && self.features.has(Behaviour::PreemptionStopsAtViolatedBudget) {
                break;
            }
        }
        is_violated
    }
}
