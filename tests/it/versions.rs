//! Tests of what changes with the Kubernetes release.
//!
//! Only 1.34.3 has recorded verdicts. What is expected of other releases is read from the scheduler's source.

use serde_json::json;

use crate::proto::WarningKind;
use crate::support::{
    GPU, Object, Server, assert_error, assert_mentions, assert_warns, documents, gpu_class, gpu_request, landfall,
    node, pod, pod_claiming, slice,
};

async fn running(version: &str, cluster: &[Object]) -> Server {
    Server::configured(cluster, &["--kubernetes-version", version]).await
}

#[tokio::test]
async fn the_version_is_the_flags_else_the_sources_else_the_newest_kubelets_else_the_recorded_one() {
    let kubelet = |name, version| node(name).with(json!({"status": {"nodeInfo": {"kubeletVersion": version}}}));
    let kubelets = [kubelet("a", "v1.35.9"), kubelet("b", "v1.35.10-eks-113cf36"), kubelet("c", "v1.34.1+k3s1")];
    let source = Object(json!({"apiVersion": "landfall/v1", "kind": "ClusterInfo", "kubernetesVersion": "v1.36.2"}));
    let with_source = [&kubelets[..], &[source]].concat();

    for (server, version) in [
        (running("1.34.1", &with_source).await, "v1.34.1"),
        (Server::on(&with_source).await, "v1.36.2"),
        (Server::on(&kubelets).await, "v1.35.10"),
        (Server::on(&[node("a")]).await, "v1.34.3"),
    ] {
        let status = server.status().await;
        assert_eq!((&*status.kubernetes_version, status.warnings), (version, vec![]));
    }

    assert_error(&landfall(&["status", "--demo", "--kubernetes-version", "latest"]), &["latest", "1.34"]);
}

#[tokio::test]
async fn a_release_outside_the_modelled_range_is_answered_as_the_nearest_with_a_warning() {
    let cluster = [node("a"), node("b")];
    let job = pod("p").resource("cpu", "32");

    for (version, nearest) in [("1.31.4", "1.34"), ("1.40.0", "1.36")] {
        let server = running(version, &cluster).await;
        let answer = server.score(&job).await;
        assert_eq!(answer.nodes, running(nearest, &cluster).await.score(&job).await.nodes);
        assert_warns(&answer.warnings, WarningKind::KubernetesVersion, &[version, nearest]);
        assert_warns(&server.status().await.warnings, WarningKind::KubernetesVersion, &[version]);
    }
}

#[tokio::test]
async fn up_to_1_34_1_the_message_names_the_taint() {
    let cluster = [node("a").taint("team", "ml", "NoSchedule"), node("b").taint("drain", "", "NoExecute")];
    for (version, reasons) in [
        ("1.34.1", "1 node(s) had untolerated taint {drain: }, 1 node(s) had untolerated taint {team: ml}"),
        ("1.34.2", "2 node(s) had untolerated taint(s)"),
        ("1.34", "2 node(s) had untolerated taint(s)"),
    ] {
        let said = running(version, &cluster).await.explain(pod("p"), &["a"]).await.scheduler_message;
        assert_mentions(&said, &[&format!("0/2 nodes are available: {reasons}. ")]);
    }
}

#[tokio::test]
async fn from_1_35_a_node_scores_higher_for_an_earlier_device_option() {
    let cluster = [node("a"), node("b"), gpu_class(), slice("a", vec![json!({}); 2]), slice("b", [json!({})])];
    let option = |name, count| json!({"name": name, "deviceClassName": "gpu", "count": count});
    let request = json!({"name": "gpus", "firstAvailable": [option("two", 2), option("one", 1)]});
    let text = documents(&pod_claiming(json!({"requests": [request]})));

    // The raw scores are 8 and 7. They are normalised to 100, and the plugin's weight is 2.
    for (version, scores) in [("1.34", vec![]), ("1.35", vec![200, 174])] {
        assert_eq!(running(version, &cluster).await.scores_by("DynamicResources", &text).await, scores);
    }
}

#[tokio::test]
async fn from_1_35_incomplete_and_invalid_device_pools_are_passed_over() {
    let incomplete = slice("a", [json!({})]).spec(json!({"pool": {"resourceSliceCount": 2}}));
    let invalid = slice("a", []).spec(json!({"devices": [{"name": "twin"}, {"name": "twin"}]}));
    let text = documents(&pod_claiming(gpu_request(1, json!([]))));
    let explain = async |version, pool: &Object| {
        running(version, &[node("a"), gpu_class(), pool.clone()]).await.explain(&text, &["a"]).await
    };

    assert_eq!(explain("1.34", &incomplete).await.feasible_count, 1);
    assert_eq!(explain("1.35", &incomplete).await.feasible_count, 0);
    assert_warns(&explain("1.34", &invalid).await.warnings, WarningKind::SchedulerError, &["twice"]);
    assert_mentions(&explain("1.35", &invalid).await.scheduler_message, &["invalid resource pools were encountered"]);
}

#[tokio::test]
async fn from_1_36_balance_scores_the_change_that_the_pod_makes() {
    let cluster = [node("a"), node("b"), pod("running").resource("memory", "128Gi").on("b")];
    // Half the cores take `a` from 100 to 75, and `b` from 75 to 100. From 1.36 that is 50 + (50 + change) / 2.
    for (version, scores) in [("1.35", [75, 100]), ("1.36", [62, 87])] {
        let server = running(version, &cluster).await;
        assert_eq!(server.scores_by("NodeResourcesBalancedAllocation", pod("p").resource("cpu", "32")).await, scores);
    }
}

#[tokio::test]
async fn from_1_36_an_image_volume_counts_for_locality() {
    let images = json!({"status": {"images": [{"names": ["weights:1"], "sizeBytes": 4u64 << 30}]}});
    let cluster = [node("a").with(images), node("b")];
    let serving = pod("p").spec(json!({"volumes": [{"name": "model", "image": {"reference": "weights:1"}}]}));
    for (version, scores) in [("1.35", [0, 0]), ("1.36", [100, 0])] {
        assert_eq!(running(version, &cluster).await.scores_by("ImageLocality", &serving).await, scores);
    }
}

#[tokio::test]
async fn from_1_36_devices_can_stand_in_for_an_extended_resource() {
    let class = gpu_class().spec(json!({"extendedResourceName": GPU}));
    let two = slice("dra", vec![json!({}); 2]);
    let one = slice("dra-small", [json!({})]);
    let cluster = [node("dra"), node("dra-small"), node("plugin").gpus(2), class, two, one];
    assert_eq!(running("1.35", &cluster).await.fits_on(pod("p").gpus(2)).await, ["plugin"]);
    assert_eq!(running("1.36", &cluster).await.fits_on(pod("p").gpus(2)).await, ["dra", "plugin"]);
}

#[tokio::test]
async fn a_feature_of_1_36_that_is_not_modelled_is_a_warning() {
    let declared = pod("p").spec(json!({"hostNetwork": true, "hostUsers": false}));
    let answer = running("1.36", &[node("a")]).await.filter(declared).await;
    assert_warns(&answer.warnings, WarningKind::NotModelled, &["hostUsers"]);
}
