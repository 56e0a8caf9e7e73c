//! Tests that a decision's cost grows no faster than its input, and that one which runs out of budget gives no answer.
//!
//! Cost is counted in a budget's steps and bytes, which do not depend on the speed of the machine.

#[allow(dead_code, reason = "the load test uses the rest")]
#[path = "../../../../loadtest/fleet.rs"]
mod fleet;
mod inputs;

use std::sync::LazyLock;

use landfall_core::budget::{Budget, Exhausted, MAX_BYTES, MAX_STEPS};
use landfall_core::decide::place::{self, JobQuery, TopologyRequest};
use landfall_core::decide::what_if::{ChangeError, ClusterChange, WhatIf};
use landfall_core::decide::{AdmittedPod, Candidates, Pipeline, PodQuery, Unanswered, explain, rank, scale};
use landfall_core::index::{Slot, Snapshot};
use landfall_core::manifest::{Decoder, Workload};
use landfall_core::model::{Binding, Event, Key, Kind, Node, Object, PodInfo, Settings, WarningKind};
use landfall_core::rules::Cause;
use serde_json::Value;

use self::fleet::{Fleet, NODES, PODS_PER_NODE, REPLICAS, node_name};
use self::inputs::COSTLY_PODS;

static SMALL_CLUSTER: LazyLock<Snapshot> = LazyLock::new(|| cluster(100));

/// The load test's fleet. An app's replicas are copies of one decoded pod, which is much quicker to build.
fn cluster(node_count: usize) -> Snapshot {
    let mut fleet = Fleet::new(node_count);
    let mut decoder = Decoder::default();
    let mut snapshot = Snapshot::default();
    for index in 0..node_count {
        snapshot.apply(&decoder.decode(Kind::Node, &fleet.node(index).to_string()).unwrap());
    }
    for app in 0..node_count * PODS_PER_NODE / REPLICAS {
        let event = decoder.decode(Kind::Pod, &fleet.running_pod("pod", app).to_string()).unwrap();
        let Event::Apply(Object::Pod(pod)) = event else { panic!("a running pod is kept") };
        for index in app * REPLICAS..(app + 1) * REPLICAS {
            let key = Key::new(&pod.key.namespace, &format!("pod-{index}"));
            let binding = Binding::Bound(node_name(index % node_count).into());
            snapshot.apply(&Event::apply(PodInfo { key, binding, ..PodInfo::clone(&pod) }));
        }
    }
    snapshot
}

/// A decision, reduced to whether it gives an answer.
type Decision = fn(PodQuery<'_>) -> Result<(), Unanswered>;

const DECISIONS: [(&str, Decision); 5] = [
    ("Score", score),
    ("Explain", |query| explain_nodes(query, &[]).map(drop)),
    ("Place", |query| as_job(query, |job| place::place(job).map(drop))),
    ("Capacity", |query| place::capacity(query, None).map(drop)),
    ("PlanScaleUp", |query| as_job(query, |job| scale::plan(job, &[]).map(drop))),
];

fn score(query: PodQuery<'_>) -> Result<(), Unanswered> {
    let admitted = AdmittedPod::new(query)?;
    let cycle = admitted.cycle();
    rank(&cycle, &Pipeline::new(&cycle, &admitted.candidates).feasible(), 20);
    Ok(query.budget.check()?)
}

fn explain_nodes(query: PodQuery<'_>, nodes: &[Slot]) -> Result<explain::Explanation, Unanswered> {
    Ok(explain::explain(query, &AdmittedPod::new(query)?, nodes)?)
}

fn as_job<R>(query: PodQuery<'_>, decide: impl FnOnce(&JobQuery<'_>) -> R) -> R {
    decide(&JobQuery { query, sets: &query.workload.pod_sets, topology: &TopologyRequest::default(), position: 0 })
}

fn ask<R>(cluster: &Snapshot, manifest: &Value, budget: &Budget, decide: impl FnOnce(PodQuery<'_>) -> R) -> R {
    let workload = Workload::parse(&manifest.to_string(), "", &Budget::default()).unwrap();
    decide(PodQuery {
        cluster,
        settings: &Settings::default(),
        workload: &workload,
        set: &workload.pod_sets[0],
        candidates: &Candidates::default(),
        budget,
    })
}

fn steps(manifest: &Value, decision: Decision) -> u64 {
    let budget = Budget::default();
    ask(&SMALL_CLUSTER, manifest, &budget, decision).unwrap();
    MAX_STEPS - budget.steps_left()
}

#[test]
fn four_times_the_input_costs_no_more_than_five_times_the_steps() {
    for (pod_name, pod) in COSTLY_PODS {
        for (decision_name, decision) in DECISIONS {
            let small = steps(&pod(40), decision);
            let large = steps(&pod(160), decision);
            assert!(large <= 5 * small, "{decision_name} of {pod_name}: {small} steps, then {large}");
        }
    }
}

#[test]
fn a_decision_that_runs_out_at_any_point_gives_no_answer() {
    for (pod_name, pod) in COSTLY_PODS {
        let manifest = pod(3);
        for (decision_name, decision) in DECISIONS {
            let needed = steps(&manifest, decision);
            for allowed in [0, needed / 8, needed / 2, needed - 1] {
                let outcome = ask(&SMALL_CLUSTER, &manifest, &Budget::of(allowed, MAX_BYTES), decision);
                let ran_out = matches!(outcome, Err(Unanswered::Exhausted(Exhausted::Steps)));
                assert!(ran_out, "{decision_name} of {pod_name}, with {allowed} of {needed} steps: {outcome:?}");
            }
        }
    }
}

#[test]
fn equal_terms_are_evaluated_once() {
    assert_eq!(steps(&inputs::equal_anti_affinity(1000), score), steps(&inputs::equal_anti_affinity(1), score));
}

#[test]
fn a_node_lists_fifty_blockers_of_one_kind_and_a_warning_says_so() {
    for (size, listed, is_warned) in [(50, 50, false), (51, 50, true), (10_000, 50, true)] {
        ask(&SMALL_CLUSTER, &inputs::node_selector(size), &Budget::default(), |query| {
            let admitted = AdmittedPod::new(query).unwrap();
            let explanation = explain::explain(query, &admitted, &[0]).unwrap();
            let blockers = explanation.reports[0].blockers.iter();
            assert_eq!(blockers.filter(|blocker| blocker.cause == Cause::NodeAffinity).count(), listed);
            assert_eq!(admitted.warnings().iter().any(|warning| warning.kind == WarningKind::SearchBounded), is_warned);
        });
    }
}

#[test]
fn an_explanation_that_would_quote_a_long_list_for_many_nodes_is_refused() {
    let (_, pod) = COSTLY_PODS.into_iter().find(|(name, _)| *name == "node affinity values").unwrap();
    let outcome = ask(&SMALL_CLUSTER, &pod(5000), &Budget::default(), |query| explain_nodes(query, &[0; 1000]));
    assert!(matches!(outcome, Err(Unanswered::Exhausted(Exhausted::Bytes))));
}

#[test]
fn a_small_budget_holds_an_ordinary_pod_on_the_largest_cluster_but_not_a_costly_one() {
    let cluster = cluster(NODES);
    for index in 0..20 {
        let ordinary = fleet::with_spread(fleet::gpu_pod(index, 1));
        ask(&cluster, &ordinary, &Budget::small(), score).unwrap();
        ask(&cluster, &fleet::unschedulable_pod(index), &Budget::small(), score).unwrap();
    }
    let outcome = ask(&cluster, &inputs::equal_anti_affinity(170), &Budget::small(), score);
    assert!(matches!(outcome, Err(Unanswered::Exhausted(Exhausted::Steps))));
}

#[test]
fn copying_nodes_costs_the_same_for_each_change() {
    let steps_for = |changes: usize| {
        let budget = Budget::default();
        let mut what_if = WhatIf::new(&SMALL_CLUSTER, &budget);
        for _ in 0..changes {
            what_if.apply(ClusterChange::CopyNode { node: node_name(0).into(), count: 10 }).unwrap();
        }
        assert_eq!(what_if.fork.snapshot().nodes.len(), SMALL_CLUSTER.nodes.len() + 10 * changes);
        MAX_STEPS - budget.steps_left()
    };
    assert_eq!(steps_for(100), 10 * steps_for(10));
}

#[test]
fn many_copies_of_a_node_with_many_labels_are_refused_before_any_is_made() {
    let node: Node = serde_json::from_value(inputs::node_with_labels("wide", 1000)).unwrap();
    let budget = Budget::default();
    let mut what_if = WhatIf::new(&SMALL_CLUSTER, &budget);
    what_if.apply(ClusterChange::AddNodes(vec![node])).unwrap();

    let outcome = what_if.apply(ClusterChange::CopyNode { node: "wide".into(), count: 9999 });
    assert!(matches!(outcome, Err(ChangeError::Exhausted(Exhausted::Bytes))));
    assert_eq!(what_if.fork.snapshot().nodes.len(), SMALL_CLUSTER.nodes.len() + 1);
}
