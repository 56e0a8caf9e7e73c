//! Tests that startup taints and their like pass with time, in every answer.

use itertools::Itertools;
use serde_json::json;

use crate::proto::{FixStepKind, MainCauseKind, PlanScaleUpRequest, Verdict, WarningKind};
use crate::support::{Object, Server, assert_warns, job_of, message, node, pod};

const STARTUP: &str = "startup-taint.cluster-autoscaler.kubernetes.io/gpu-driver";

fn in_pool(name: &str) -> Object {
    node(name).label("eks.amazonaws.com/nodegroup", "a10g")
}

#[tokio::test]
async fn a_node_with_only_a_temporary_taint_is_worth_waiting_for_and_no_fix_tolerates_it() {
    let status = "status-taint.cluster-autoscaler.kubernetes.io/upgrade";
    let ignored = "ignore-taint.cluster-autoscaler.kubernetes.io/cni";
    for key in [STARTUP, status, ignored, "node.cilium.io/agent-not-ready"] {
        let server = Server::on(&[node("a").gpus(4).taint(key, "", "NoSchedule")]).await;
        let answer = server.explain(pod("p").gpus(4), &[]).await;

        assert_eq!((answer.verdict(), answer.main_cause()), (Verdict::NotNow, MainCauseKind::TemporaryTaint));
        assert!(answer.nodes[0].blockers[0].transient);
        let steps = answer.fixes.iter().flat_map(|fix| &fix.steps);
        assert_eq!(steps.map(|step| step.kind()).collect_vec(), [FixStepKind::AwaitTaint]);

        assert_eq!(server.place(job_of(2, &pod("p").gpus(2))).await.verdict(), Verdict::NotNow);
        assert_eq!(server.place(job_of(3, &pod("p").gpus(2))).await.verdict(), Verdict::Never);
    }
}

#[tokio::test]
async fn a_lasting_taint_beside_it_still_means_never() {
    let taints = [STARTUP, "team"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    let answer = Server::on(&[node("a").spec(json!({"taints": taints}))]).await.explain(pod("p"), &[]).await;
    assert_eq!((answer.verdict(), answer.main_cause()), (Verdict::Never, MainCauseKind::Tainted));
}

#[tokio::test]
async fn a_plan_counts_on_starting_nodes_and_leaves_the_taint_off_new_ones() {
    let added = async |cluster: &[Object]| {
        let manifest = job_of(3, &pod("p").gpus(4)).to_string();
        let request: PlanScaleUpRequest = message(json!({"workload": {"manifest": manifest}}));
        let plan = Server::on(cluster).await.placement().plan_scale_up(request).await.unwrap().into_inner();
        (plan.additions.iter().map(|addition| addition.nodes).sum::<u32>(), plan.warnings)
    };

    let (nodes, warnings) = added(&[in_pool("a").gpus(4).taint(STARTUP, "", "NoSchedule")]).await;
    assert_eq!(nodes, 2);
    assert_warns(&warnings, WarningKind::NotModelled, &["still starting"]);

    let without_gpus_yet = in_pool("a").taint(STARTUP, "", "NoSchedule");
    assert_eq!(added(&[without_gpus_yet, in_pool("b").gpus(4)]).await.0, 2);
}
