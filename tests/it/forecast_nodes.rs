//! Tests Forecast at the node and at the provisioner: pods that are bound and do not run, and nodes that would come.

use serde_json::{Value, json};

use crate::proto::hold::Cause;
use crate::proto::new_nodes::Certainty;
use crate::proto::{FixStepKind, Outcome, PlanScaleUpRequest, WorkloadForecast};
use crate::support::{
    GPU, Object, Server, assert_mentions, bound_volume, job_of, manifest, node, object, pod, volume_claim, zonal_class,
};

const ZONE: &str = "topology.kubernetes.io/zone";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

fn assert_stuck_on_node(answer: &WorkloadForecast, outcome: Outcome, phrase: &str) {
    assert_eq!(answer.held_by(), (outcome, Cause::OnNode));
    assert!(answer.running_pods < answer.started_pods);
    assert_mentions(&answer.holds[0].summary, &[phrase]);
}

#[tokio::test]
async fn a_volume_that_is_attached_elsewhere_holds_the_pod_unless_it_needs_no_attaching() {
    let [claim, volume] = bound_volume("weights", "z");
    let csi = json!({"csi": {"driver": "disk.example.com", "volumeHandle": "v"}, "accessModes": ["ReadWriteOnce"]});
    let cluster = [
        node("cpu").label(ZONE, "z"),
        node("gpu").gpus(1).label(ZONE, "z"),
        volume.spec(csi),
        claim,
        pod("uploader").mounting("weights").on("cpu"),
    ];
    let reader = pod("reader").gpus(1).mounting("weights");
    assert_stuck_on_node(&Server::on(&cluster).await.forecast(&reader).await, Outcome::Waits, "default/uploader");

    let driver = object("storage.k8s.io/v1", "CSIDriver", "disk.example.com").spec(json!({"attachRequired": false}));
    assert_eq!(
        Server::on(&[&cluster[..], &[driver]].concat()).await.forecast(&reader).await.outcome(),
        Outcome::Starts
    );
}

#[tokio::test]
async fn a_late_binding_claim_never_binds_under_node_name() {
    let server =
        Server::on(&[node("a").label(ZONE, "z"), zonal_class("late", "z"), volume_claim("data", "late")]).await;
    let answer = server.forecast(pod("p").mounting("data").spec(json!({"nodeName": "a"}))).await;
    assert_stuck_on_node(&answer, Outcome::Never, "WaitForFirstConsumer");
    assert_eq!(answer.fix_kinds(), [[FixStepKind::RemoveNodeName]]);
}

#[tokio::test]
async fn a_kubelet_refuses_pods_under_pressure_and_for_another_os() {
    let under = |condition: &str| {
        node("a")
            .label("kubernetes.io/os", "linux")
            .with(json!({"status": {"conditions": [{"type": condition, "status": "True"}]}}))
    };
    let disk = Server::on(&[under("DiskPressure")]).await;
    assert_stuck_on_node(&disk.forecast(pod("p").resource("cpu", "1")).await, Outcome::Waits, "DiskPressure");
    assert!(disk.fits_on(pod("p").spec(json!({"nodeName": "a"}))).await.is_empty());
    let critical = pod("p").spec(json!({"priorityClassName": "system-node-critical"}));
    assert_eq!(disk.forecast(critical).await.outcome(), Outcome::Starts);

    let memory = Server::on(&[under("MemoryPressure")]).await;
    assert_stuck_on_node(&memory.forecast(pod("p")).await, Outcome::Waits, "MemoryPressure");
    assert_eq!(memory.forecast(pod("p").resource("cpu", "1")).await.outcome(), Outcome::Starts);
    let for_windows = pod("p").resource("cpu", "1").spec(json!({"os": {"name": "windows"}}));
    assert_stuck_on_node(&memory.forecast(for_windows).await, Outcome::Never, "windows");
}

#[tokio::test]
async fn mps_gives_a_container_one_share() {
    let server = Server::on(&[node("a").gpus(20).label("nvidia.com/gpu.sharing-strategy", "mps")]).await;
    assert_eq!(server.forecast(job_of(2, &pod("p").gpus(1))).await.outcome(), Outcome::Starts);
    assert_stuck_on_node(&server.forecast(pod("p").gpus(2)).await, Outcome::Never, "MPS");
}

#[tokio::test]
async fn gpus_have_to_be_free_within_the_numa_nodes_that_the_policy_allows() {
    let zone = json!({"resources": [{"name": GPU, "allocatable": "4", "available": "3"}]});
    let with_policy = async |policy: &str| {
        let attributes = json!([{"name": "topologyManagerPolicy", "value": policy}]);
        let topology = object("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", "a")
            .with(json!({"attributes": attributes, "zones": [zone, zone]}));
        Server::on(&[node("a").gpus(8), pod("busy").gpus(2).on("a"), topology]).await
    };
    let single = with_policy("single-numa-node").await;
    assert_stuck_on_node(&single.forecast(pod("p").gpus(4)).await, Outcome::Waits, "NUMA");
    assert_stuck_on_node(&single.forecast(pod("p").gpus(5)).await, Outcome::Never, "NUMA");
    assert_eq!(single.forecast(job_of(3, &pod("p").gpus(2))).await.running_pods, 2);

    let restricted = with_policy("restricted").await;
    assert_eq!(restricted.forecast(pod("p").gpus(4)).await.outcome(), Outcome::Waits);
    assert_eq!(restricted.forecast(pod("p").gpus(5)).await.outcome(), Outcome::Starts);
    assert_eq!(with_policy("best-effort").await.forecast(pod("p").gpus(4)).await.outcome(), Outcome::Starts);
}

#[tokio::test]
async fn a_pod_that_is_stuck_terminating_is_named_before_any_healthy_one() {
    let stuck = pod("zombie").gpus(4).on("a").with(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    let answer =
        Server::on(&[node("a").gpus(8), pod("healthy").gpus(4).on("a"), stuck]).await.forecast(pod("p").gpus(4)).await;
    assert_eq!(answer.holds[0].pods[0].name, "zombie");
    assert_mentions(&answer.fixes[0].steps[0].description, &["Terminating", "zombie"]);
}

fn pool(name: &str, requirements: Value) -> Object {
    object("karpenter.sh/v1", "NodePool", name).spec(json!({"template": {"spec": {"requirements": requirements}}}))
}

/// A full node of the pool `hopper`, which allows only its instance type.
fn full_hopper(pool_spec: Value) -> Vec<Object> {
    let live = node("h")
        .gpus(8)
        .label("karpenter.sh/nodepool", "hopper")
        .label(INSTANCE_TYPE, "p5")
        .label("nvidia.com/gpu.product", "H100");
    let only_p5 = json!([{"key": INSTANCE_TYPE, "operator": "In", "values": ["p5"]}]);
    vec![live, pod("busy").gpus(8).on("h"), pool("hopper", only_p5).spec(pool_spec)]
}

fn certainty(answer: &WorkloadForecast) -> (Outcome, Certainty) {
    (answer.outcome(), answer.new_nodes.as_ref().map_or(Certainty::Unspecified, |nodes| nodes.certainty()))
}

#[tokio::test]
async fn karpenter_adds_nodes_within_its_limits_and_only_for_labels_that_the_pool_declares() {
    let server = Server::on(&full_hopper(json!({"limits": {GPU: 20}}))).await;
    let likely = server.forecast(pod("p").gpus(8)).await;
    assert_eq!(certainty(&likely), (Outcome::StartsAfterScaleUp, Certainty::Likely));
    assert_eq!(likely.new_nodes.unwrap().additions[0].nodes, 1);

    // There is room for 12 GPUs, but not for a second machine of 8.
    assert_eq!(certainty(&server.forecast(job_of(3, &pod("p").gpus(4))).await).1, Certainty::ProvenNo);
    assert_eq!(certainty(&server.forecast(pod("p").gpus(9)).await), (Outcome::Never, Certainty::ProvenNo));

    let by_product = pod("p").gpus(1).spec(json!({"nodeSelector": {"nvidia.com/gpu.product": "H100"}}));
    let undeclared = server.forecast(&by_product).await;
    assert_eq!(certainty(&undeclared), (Outcome::Waits, Certainty::ProvenNo));
    assert_mentions(&undeclared.new_nodes.unwrap().summary, &["does not declare nvidia.com/gpu.product"]);
    let request = PlanScaleUpRequest { workload: manifest(by_product), ..Default::default() };
    assert!(!server.placement().plan_scale_up(request).await.unwrap().into_inner().fits);
}

#[tokio::test]
async fn a_pool_without_nodes_is_possible_unless_its_taints_or_requirements_rule_the_pod_out() {
    let large = json!([{"key": "karpenter.k8s.aws/instance-gpu-count", "operator": "Gte", "values": ["4"]}]);
    let taints = json!({"template": {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}});
    let server = Server::on(&[node("cpu"), pool("blackwell", large).spec(taints)]).await;
    let tolerant = pod("p").gpus(4).spec(json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]}));
    let selecting =
        |count: &str| tolerant.clone().spec(json!({"nodeSelector": {"karpenter.k8s.aws/instance-gpu-count": count}}));

    assert_eq!(certainty(&server.forecast(selecting("4")).await), (Outcome::StartsAfterScaleUp, Certainty::Possible));
    assert_eq!(certainty(&server.forecast(selecting("2")).await), (Outcome::Never, Certainty::ProvenNo));
    assert_eq!(certainty(&server.forecast(pod("p").gpus(4)).await), (Outcome::Never, Certainty::ProvenNo));
}

#[tokio::test]
async fn a_claim_in_flight_and_a_node_with_a_startup_taint_are_on_their_way() {
    let size = json!({"cpu": "64", "pods": "110", GPU: "8"});
    let claim = object("karpenter.sh/v1", "NodeClaim", "hopper-x")
        .label("karpenter.sh/nodepool", "hopper")
        .with(json!({"status": {"capacity": size, "allocatable": size}}));
    let server = Server::on(&[full_hopper(json!({"limits": {GPU: 16}})), vec![claim]].concat()).await;
    assert_eq!(certainty(&server.forecast(pod("p").gpus(8)).await), (Outcome::StartsAfterScaleUp, Certainty::OnItsWay));
    assert_eq!(certainty(&server.forecast(job_of(2, &pod("p").gpus(8))).await).1, Certainty::ProvenNo);

    let startup =
        json!({"template": {"spec": {"startupTaints": [{"key": "example.com/driver", "effect": "NoSchedule"}]}}});
    let starting = node("new").gpus(8).taint("example.com/driver", "", "NoSchedule");
    let server = Server::on(&[full_hopper(startup), vec![starting]].concat()).await;
    assert_eq!(certainty(&server.forecast(pod("p").gpus(8)).await), (Outcome::StartsAfterScaleUp, Certainty::OnItsWay));
}

#[tokio::test]
async fn cluster_autoscalers_status_says_whether_a_group_grows() {
    let with_status = async |group: Option<(u32, u32, &str)>| {
        let mut cluster =
            vec![node("a").gpus(8).label("eks.amazonaws.com/nodegroup", "a100"), pod("busy").gpus(8).on("a")];
        cluster.extend(group.map(|(target, max, state)| {
            let status = format!("nodeGroups:\n- name: eks-a100-9c2\n  health: {{cloudProviderTarget: {target}, maxSize: {max}}}\n  scaleUp: {{status: {state}}}\n");
            object("v1", "ConfigMap", "cluster-autoscaler-status").namespace("kube-system").with(json!({"data": {"status": status}}))
        }));
        certainty(&Server::on(&cluster).await.forecast(pod("p").gpus(8)).await)
    };
    assert_eq!(with_status(None).await, (Outcome::Waits, Certainty::Unspecified));
    assert_eq!(with_status(Some((1, 4, "NoActivity"))).await, (Outcome::StartsAfterScaleUp, Certainty::Likely));
    assert_eq!(with_status(Some((2, 2, "InProgress"))).await, (Outcome::StartsAfterScaleUp, Certainty::OnItsWay));
    assert_eq!(with_status(Some((1, 1, "NoActivity"))).await, (Outcome::Waits, Certainty::ProvenNo));
    assert_eq!(with_status(Some((1, 4, "Backoff"))).await, (Outcome::Waits, Certainty::ProvenNo));
}
