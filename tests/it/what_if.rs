//! Tests of what-if changes to the cluster, and of the pods that Impact says a change would evict.

use itertools::Itertools;
use serde_json::{Value, json};
use tonic::Status;

use crate::proto::{FilterRequest, ImpactRequest};
use crate::support::{
    NOWHERE, Object, Server, assert_error, assert_mentions, faulty_fields, landfall, message, node, pod,
};

fn owned(pod: Object, kind: &str) -> Object {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": "owner", "controller": true});
    pod.with(json!({"metadata": {"ownerReferences": [owner]}}))
}

/// Returns the nodes on which the pod would fit after the changes.
async fn fits_if(server: &Server, pod: &Object, changes: Value) -> Result<Vec<String>, Status> {
    let request: FilterRequest =
        message(json!({"workload": {"manifest": pod.to_string()}, "whatIf": {"changes": changes}}));
    Ok(server.placement().filter(request).await?.into_inner().nodes)
}

/// Describes each eviction that the changes cause, as "POD SECONDS NODE". The node is where a replacement would go,
/// and is left out if there is none.
async fn impact(cluster: &[Object], changes: Value) -> Vec<String> {
    let request: ImpactRequest = message(json!({"whatIf": {"changes": changes}}));
    let answer = Server::on(cluster).await.placement().impact(request).await.unwrap().into_inner();

    let mut described = Vec::new();
    for eviction in &answer.evictions {
        assert_ne!(eviction.lands_on.is_empty(), eviction.obstacle.is_empty(), "{eviction:?}");
        let line = format!("{} {} {}", eviction.pod, eviction.after_seconds, eviction.lands_on);
        described.push(line.trim().to_owned());
    }

    described
}

#[tokio::test]
async fn each_change_shows_in_its_request_and_in_no_other() {
    let gpu_node = |name| node(name).gpus(8).label("pool", "train");
    let server = Server::on(&[
        gpu_node("free"),
        gpu_node("full"),
        pod("busy").gpus(8).on("full"),
        gpu_node("tainted").taint("team", "ml", "NoSchedule"),
        gpu_node("cordoned").spec(json!({"unschedulable": true})).taint(
            "node.kubernetes.io/unschedulable",
            "",
            "NoSchedule",
        ),
        node("unlabelled").gpus(8),
    ])
    .await;
    let job = pod("p").gpus(8).spec(json!({"nodeSelector": {"pool": "train"}}));

    for (change, nodes) in [
        (json!({"addNodes": gpu_node("new").to_string()}), "free new"),
        (json!({"copyNode": {"node": "full", "count": 2}}), "free full-copy-1 full-copy-2"),
        (json!({"removeNode": "free"}), ""),
        (json!({"taint": {"node": "free", "edit": "gpu=true:NoSchedule"}}), ""),
        (json!({"taint": {"node": "tainted", "edit": "team=ml:NoSchedule-"}}), "free tainted"),
        (json!({"taint": {"node": "tainted", "edit": "team-"}}), "free tainted"),
        (json!({"label": {"node": "unlabelled", "edit": "pool=train"}}), "free unlabelled"),
        (json!({"label": {"node": "free", "edit": "pool-"}}), ""),
        (json!({"cordon": "free"}), ""),
        (json!({"drain": "free"}), ""),
        (json!({"uncordon": "cordoned"}), "cordoned free"),
        (json!({"removePod": "default/busy"}), "free full"),
    ] {
        assert_eq!(fits_if(&server, &job, json!([change])).await.unwrap().join(" "), nodes, "{change}");
        assert_eq!(server.fits_on(&job).await, ["free"]);
    }
}

#[tokio::test]
async fn a_change_that_makes_no_sense_is_refused_by_its_place() {
    let server = Server::on(&[node("a")]).await;
    for (change, phrase) in [
        (json!({"cordon": "b"}), "no node b"),
        (json!({"removePod": "default/p"}), "no pod default/p"),
        (json!({"taint": {"node": "a", "edit": "gpu=true"}}), "KEY[=VALUE]:EFFECT"),
        (json!({"taint": {"node": "a", "edit": "gpu-"}}), "no such taint"),
        (json!({"label": {"node": "a", "edit": "a b=c"}}), "KEY=VALUE"),
        (json!({"addNodes": node("a").to_string()}), "already a node a"),
        (json!({"copyNode": {"node": "a", "count": u32::MAX}}), "at most 10000"),
        (json!({}), "is empty"),
    ] {
        let status = fits_if(&server, &pod("p"), json!([{"cordon": "a"}, change])).await.unwrap_err();
        assert_eq!(faulty_fields(&status), ["what_if.changes[1]"]);
        assert_mentions(status.message(), &[phrase]);
    }
}

#[tokio::test]
async fn a_no_execute_taint_evicts_by_each_pods_toleration() {
    let staying = |name, seconds: Value| {
        let toleration =
            json!({"key": "repair", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
        pod(name).on("a").spec(json!({"tolerations": [toleration]}))
    };
    let cluster =
        [node("a"), node("b"), staying("patient", json!(60)), staying("rooted", Value::Null), pod("plain").on("a")];
    let taint = |edit| json!([{"taint": {"node": "a", "edit": edit}}]);

    assert_eq!(impact(&cluster, taint("repair:NoExecute")).await, ["default/plain 0 b", "default/patient 60 b"]);
    assert_eq!(impact(&cluster, taint("repair:NoSchedule")).await, NOWHERE);
}

#[tokio::test]
async fn a_label_change_evicts_nobody() {
    let cluster = [node("a").label("pool", "x"), pod("picky").on("a").spec(json!({"nodeSelector": {"pool": "x"}}))];
    assert_eq!(impact(&cluster, json!([{"label": {"node": "a", "edit": "pool-"}}])).await, NOWHERE);
}

#[tokio::test]
async fn drained_pods_do_not_count_on_the_same_room_and_daemons_stay() {
    let trainer = |name| owned(pod(name).gpus(4).on("a"), "ReplicaSet");
    let urgent = trainer("urgent").spec(json!({"priority": 10}));
    let cluster =
        [node("a").gpus(8), node("b").gpus(4), trainer("idle"), urgent, owned(pod("agent").on("a"), "DaemonSet")];
    for change in ["drain", "removeNode"] {
        assert_eq!(impact(&cluster, json!([{change: "a"}])).await, ["default/urgent 0 b", "default/idle 0"]);
    }
}

#[test]
fn the_command_line_takes_kubectls_syntax() {
    let code = |flags: &str| landfall(&flags.split(' ').chain(["--demo"]).collect_vec()).code;
    assert_eq!(code("filter -f examples/pretrain.yaml"), 1);
    assert_eq!(code("filter -f examples/pretrain.yaml --uncordon h100-4"), 0);
    assert_eq!(code("score -f examples/pretrain.yaml --copy-node h100-1=2"), 0);
    assert_eq!(code("explain -f examples/pretrain.yaml --uncordon h100-4 --taint h100-4 gpu=true:NoSchedule"), 1);
    assert_eq!(code("impact --drain h100-1 --taint h100-1 nvidia.com/gpu-"), 0);
    assert_eq!(code("impact --drain h100-3 --cordon a100-2"), 1);
    assert_error(&landfall(&["impact", "--demo"]), &["--drain"]);
}
