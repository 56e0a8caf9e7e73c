//! Tests of Explain's verdict, the main cause that it names, and the evidence that it gives.

use itertools::Itertools;
use serde_json::json;

use crate::proto::{
    ExplainResponse, GpuShortage, Verdict,
    contribution::{Role, Source},
};
use crate::support::{GPU, Object, Server, assert_mentions, node, object, pod};

async fn explain(cluster: &[Object], workload: Object) -> ExplainResponse {
    Server::on(cluster).await.explain(workload, &[]).await
}

#[tokio::test]
async fn the_four_verdicts() {
    let server = Server::on(&[node("a").gpus(8), pod("busy").gpus(6).on("a")]).await;
    let urgent = pod("p").gpus(4).spec(json!({"priorityClassName": "system-node-critical"}));

    for (workload, verdict) in [
        (pod("p").gpus(2), Verdict::Fits),
        (urgent, Verdict::FitsByPreempting),
        (pod("p").gpus(4), Verdict::NotNow),
        (pod("p").gpus(9), Verdict::Never),
    ] {
        assert_eq!(server.explain(workload, &[]).await.verdict(), verdict);
    }
}

#[tokio::test]
async fn waiting_does_not_help_a_node_that_is_both_full_and_tainted() {
    let cluster = [node("a").gpus(8).taint("team", "ml", "NoSchedule"), pod("busy").gpus(8).on("a")];
    assert_eq!(explain(&cluster, pod("p").gpus(1)).await.verdict(), Verdict::Never);
}

#[tokio::test]
async fn gpus_can_be_absent_unhealthy_taken_or_fragmented() {
    let with_healthy_gpus = |healthy: u32| node("a").gpus(8).with(json!({"status": {"allocatable": {GPU: healthy}}}));
    let busy = |node: &str, gpus| pod(&format!("on-{node}")).gpus(gpus).on(node);

    for (cluster, shortage, phrase) in [
        (vec![node("a")], GpuShortage::Absent, "No node offers nvidia.com/gpu"),
        (vec![with_healthy_gpus(3)], GpuShortage::Unhealthy, "5 of its 8 are unhealthy"),
        (vec![with_healthy_gpus(0)], GpuShortage::Unhealthy, "8 of its 8 are unhealthy"),
        (vec![with_healthy_gpus(6), busy("a", 4)], GpuShortage::Unhealthy, "2 of its 8 are unhealthy"),
        (vec![node("a").gpus(8), busy("a", 7)], GpuShortage::Taken, "1 free"),
        (vec![node("a").gpus(8), node("b").gpus(8), busy("a", 5), busy("b", 6)], GpuShortage::Fragmented, "5 free"),
    ] {
        let answer = explain(&cluster, pod("p").gpus(4)).await;
        assert_eq!(answer.gpu_shortage(), shortage, "{}", answer.summary);
        assert_mentions(&answer.summary, &[phrase]);
    }
}

#[tokio::test]
async fn a_gpu_job_is_not_told_about_cpu_pools_and_alike_nodes_are_grouped() {
    let cpus = (0..20).map(|index| node(&format!("cpu-{index}")).taint("pool", "web", "NoSchedule"));
    let busy_node = |(name, used)| [node(name).gpus(8), pod(name).gpus(used).on(name)];
    let gpus = [("a", 7), ("b", 5), ("c", 6)].into_iter().flat_map(busy_node);
    let answer = explain(&cpus.chain(gpus).collect_vec(), pod("p").gpus(4)).await;

    assert_eq!(answer.funnel.iter().map(|stage| stage.remaining).collect_vec(), [23, 3, 0]);

    let [closest] = &answer.nodes[..] else { panic!("{:#?}", answer.nodes) };
    assert_eq!((closest.name.as_str(), closest.alike_count, closest.alike.join(" ")), ("b", 2, "a c".into()));
    assert!(!json!([answer.summary, answer.fixes]).to_string().contains("pool"));
}

#[tokio::test]
async fn a_request_is_traced_to_its_sources() {
    let range = object("v1", "LimitRange", "defaults")
        .spec(json!({"limits": [{"type": "Container", "defaultRequest": {"memory": "1Gi"}}]}));
    let workload = pod("p").container(json!({"resources": {"requests": {"cpu": 1}}})).spec(json!({"initContainers": [
        {"name": "proxy", "image": "proxy:1", "restartPolicy": "Always",
         "resources": {"limits": {"cpu": 2, "memory": "1Mi"}}},
        {"name": "fetch", "image": "fetch:1", "resources": {"requests": {"cpu": 8, "memory": "1Mi"}}},
    ]}));
    let answer = explain(&[node("a"), range], workload).await;
    let parts = |index: usize| {
        let contributions = &answer.requests[index].contributions;
        contributions.iter().map(|part| (part.role(), part.source(), part.quantity.as_str())).collect_vec()
    };

    assert_eq!(parts(0), [(Role::InitContainer, Source::Request, "8"), (Role::Sidecar, Source::Limit, "2")]);
    assert_eq!(parts(1), [(Role::Container, Source::LimitRange, "1Gi"), (Role::Sidecar, Source::Limit, "1Mi")]);
}

#[tokio::test]
async fn a_pod_that_fits_is_told_why_the_winner_wins_and_why_not_another_node() {
    let server = Server::on(&[
        node("a"),
        node("b").taint("spot", "", "PreferNoSchedule"),
        node("c").taint("x", "", "NoSchedule"),
    ])
    .await;
    let answer = server.explain(pod("p"), &["b", "c"]).await;

    assert_mentions(&answer.summary, &["land on a", "beats b", "TaintToleration +300"]);
    assert_mentions(&answer.nodes[0].remark, &["a wins", "PreferNoSchedule"]);
    assert_eq!(
        answer.nodes.iter().map(|node| (node.score.is_some(), node.blockers.len())).collect_vec(),
        [(true, 0), (false, 1)]
    );
}
