//! DefaultPreemption: the node on which the scheduler would make room, and whom it would evict.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;

use super::Diagnosis;
use super::dry_run::NodeDryRun;
use super::message::Histogram;
use crate::index::{NodeSet, Slot, filtered};
use crate::model::{
    Catalog, Condition, Key, Kind, LabelSelector, Labels, PodDisruptionBudget, PodInfo, PreemptionPolicy, Text,
    WarningKind,
};
use crate::rules::{Cause, Cycle};

pub struct Plan {
    pub node: Slot,
    pub victims: Vec<Arc<PodInfo>>,
    pub budget_violations: usize,
}

/// A pod that has not started counts as starting now, which is after all that have.
fn started(pod: &PodInfo) -> Timestamp {
    pod.start_time.unwrap_or(Timestamp::MAX)
}

impl Plan {
    /// The scheduler takes the least.
    fn harm(&self) -> impl Ord + use<> {
        let priorities = self.victims.iter().map(|pod| i64::from(pod.shared.priority));
        let foremost = self.victims.iter().map(|pod| (pod.shared.priority, Reverse(started(pod)))).max();
        // The offset makes every victim add to the sum, even with a negative priority.
        let sum: i64 = priorities.map(|priority| priority - i64::from(i32::MIN)).sum();
        (self.budget_violations, foremost.map(|it| it.0), sum, self.victims.len(), foremost.map(|it| it.1))
    }
}

/// The error is the scheduler's text.
pub fn plan(diagnosis: &Diagnosis<'_>, reported: &BTreeMap<Cause, NodeSet>) -> Result<Plan, String> {
    let (cycle, all) = (diagnosis.pipeline.cycle, diagnosis.pipeline.candidates.count_ones(..));
    let mut hopeful = cycle.nodes().none();
    reported.values().for_each(|nodes| hopeful.union_with(nodes));
    reported
        .iter()
        .filter(|(cause, _)| !cause.invites_preemption())
        .for_each(|(_, nodes)| hopeful.difference_with(nodes));
    check_eligibility(cycle, &hopeful)?;
    let priority = cycle.pod.spec.priority();
    let with_prey =
        filtered(&hopeful, |node| cycle.cluster.pods_by_node.lowest_priority(node).is_some_and(|it| it < priority));
    let (hopeful, tried) = (hopeful.count_ones(..), with_prey.count_ones(..));
    let enough = (hopeful * cycle.profile.min_candidate_percentage / 100).max(cycle.profile.min_candidate_nodes);
    let (mut budgets, mut plans, mut causes) =
        (Budgets::new(cycle), Vec::<Plan>::new(), BTreeMap::<Cause, usize>::new());
    let mut has_harmless = false;
    for node in cycle.nodes().in_order(&with_prey) {
        if has_harmless && plans.len() >= enough {
            let message = format!(
                "the scheduler compares about {enough} nodes, chosen at random, for preemption; these were the first by name"
            );
            cycle.warning_log.warn(WarningKind::NotDeterministic, message);
            break;
        }
        match plan_on(node, diagnosis, &mut budgets) {
            Ok(plan) => {
                has_harmless |= plan.budget_violations == 0;
                plans.push(plan);
            }
            Err(remaining) => remaining.into_iter().unique().for_each(|cause| *causes.entry(cause).or_default() += 1),
        }
    }
    plans.into_iter().min_by_key(Plan::harm).ok_or_else(|| {
        let mut histogram = Histogram::default();
        histogram.add("Preemption is not helpful for scheduling", all - hopeful);
        histogram.add("No preemption victims found for incoming pod", hopeful - tried);
        causes.into_iter().for_each(|(cause, nodes)| histogram.add(cause, nodes));
        histogram.sentence(all)
    })
}

fn check_eligibility(cycle: &Cycle<'_>, hopeful: &NodeSet) -> Result<(), &'static str> {
    let pod = cycle.pod;
    if pod.spec.preemption_policy == Some(PreemptionPolicy::Never) {
        return Err("not eligible due to preemptionPolicy=Never.");
    }
    let is_leaving = |it: &Arc<PodInfo>| {
        let was_preempted = it.shared.template.status.conditions.iter().any(Condition::is_preemption);
        it.is_terminating && was_preempted && it.shared.priority < pod.spec.priority()
    };
    match cycle.nodes().slot(&pod.status.nominated_node_name) {
        Some(node) if hopeful.contains(node) && cycle.cluster.pods_by_node.on(node).iter().any(is_leaving) => {
            Err("not eligible due to a terminating pod on the nominated node.")
        }
        _ => Ok(()),
    }
}

/// Removes every pod of lower priority, then puts back those that it can. The error is what still fails without them.
fn plan_on<'a>(node: Slot, diagnosis: &Diagnosis<'a>, budgets: &mut Budgets<'a>) -> Result<Plan, Vec<Cause>> {
    let (cycle, mut dry_run) =
        (diagnosis.pipeline.cycle, NodeDryRun::new(diagnosis.pipeline, node, &diagnosis.findings));
    let pods_by_node = cycle.cluster.pods_by_node.on(node).iter();
    let mut lower = pods_by_node.filter(|pod| pod.shared.priority < cycle.pod.spec.priority()).collect_vec();
    lower.iter().for_each(|pod| dry_run.remove_pod(pod));
    if let causes @ [_, ..] = dry_run.causes() {
        return Err(causes.to_vec());
    }
    cycle.warning_log.consult(&[Kind::PodDisruptionBudget]);
    lower.sort_by_key(|pod| (Reverse(pod.shared.priority), started(pod), &pod.key));
    let mut spent = HashMap::default();
    let (protected, unprotected): (Vec<_>, Vec<_>) =
        lower.into_iter().partition(|pod| budgets.overspends(pod, &mut spent));
    let mut must_go = |pod: &&Arc<PodInfo>| {
        dry_run.add_pod(pod);
        let fails = !dry_run.causes().is_empty();
        if fails {
            dry_run.remove_pod(pod);
        }
        fails
    };
    let mut victims = protected.into_iter().filter(&mut must_go).cloned().collect_vec();
    let budget_violations = victims.len();
    victims.extend(unprotected.into_iter().filter(must_go).cloned());
    if victims.is_empty() { Err(Vec::new()) } else { Ok(Plan { node, victims, budget_violations }) }
}

/// Finds the disruption budgets of a pod, once for all pods that share their labels.
struct Budgets<'a> {
    catalog: &'a Catalog,
    by_labels: HashMap<(&'a Text, *const Labels), Vec<&'a PodDisruptionBudget>>,
}

impl<'a> Budgets<'a> {
    fn new(cycle: &Cycle<'a>) -> Self {
        Self { catalog: &cycle.cluster.catalog, by_labels: HashMap::default() }
    }

    /// Charges the pod's eviction to its budgets, and says whether that takes any of them below zero.
    fn overspends(&mut self, pod: &'a PodInfo, spent: &mut HashMap<Key, i32>) -> bool {
        let budgets = self.by_labels.entry((&pod.key.namespace, Arc::as_ptr(&pod.labels))).or_insert_with(|| {
            // Unlike the eviction API, the scheduler lets an empty selector match nothing.
            let selects = |it: &LabelSelector| !it.is_empty() && !pod.labels.is_empty() && it.matches(&pod.labels);
            let all = self.catalog.in_namespace::<PodDisruptionBudget>(&pod.key.namespace);
            all.filter(|budget| budget.spec.selector.as_ref().is_some_and(selects)).map(|budget| &**budget).collect()
        });
        let mut overspends = false;
        for budget in budgets.iter().filter(|budget| !budget.status.disrupted_pods.contains(&pod.key.name)) {
            let spent = spent.entry(budget.key()).or_default();
            *spent += 1;
            overspends |= *spent > budget.status.disruptions_allowed;
        }
        overspends
    }
}
