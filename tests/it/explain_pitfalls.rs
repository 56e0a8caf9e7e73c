//! Each pitfall, with a pod that falls into it and the nearest pod that does not.

use serde_json::{Value, json};

use crate::proto::PitfallKind::{self, *};
use crate::support::*;

async fn check(kind: PitfallKind, falls: Object, avoids: Object, phrase: &str) {
    let cluster = [
        node("cpu").label("disk", "ssd").label("pool", "general"),
        node("slow").label("disk", "hdd"),
        node("gpu").gpus(8).taint(GPU, "present", "NoSchedule"),
        node("ml").label("pool", "ml").taint("dedicated", "ml", "NoSchedule"),
        node("repair").taint("maintenance", "", "NoExecute"),
        node("cordoned").spec(json!({"unschedulable": true})),
    ];
    let server = Server::on(&cluster).await;
    let raised = async |pod| server.explain(pod, &[]).await.pitfalls.into_iter().find(|it| it.kind() == kind);
    assert_mentions(&raised(falls).await.expect("it was not raised").message, &[phrase]);
    assert_eq!(raised(avoids).await, None);
}

fn tolerating(toleration: Value) -> Object {
    pod("p").spec(json!({"tolerations": [toleration]}))
}

fn for_ml() -> Object {
    tolerating(json!({"key": "dedicated", "value": "ml"}))
}

fn selecting(pod: Object, key: &str, value: &str) -> Object {
    pod.spec(json!({"nodeSelector": {key: value}}))
}

#[tokio::test]
async fn a_toleration_does_not_attract() {
    check(TolerationDoesNotAttract, for_ml(), selecting(for_ml(), "pool", "ml"), "can land on cpu").await;
}

#[tokio::test]
async fn affinity_without_the_toleration() {
    let [falls, avoids] = [pod("p"), for_ml()].map(|pod| selecting(pod, "pool", "ml"));
    check(AffinityWithoutToleration, falls, avoids, "dedicated=ml:NoSchedule").await;
}

#[tokio::test]
async fn a_taint_used_as_a_label() {
    check(TaintUsedAsLabel, selecting(for_ml(), "dedicated", "ml"), selecting(for_ml(), "missing", "ml"), "is a taint")
        .await;
}

#[tokio::test]
async fn a_label_used_as_a_taint() {
    check(LabelUsedAsTaint, tolerating(json!({"key": "pool", "value": "ml"})), for_ml(), "pool").await;
}

#[tokio::test]
async fn a_toleration_with_the_wrong_value_or_effect() {
    check(TolerationMismatch, tolerating(json!({"key": "dedicated", "value": "ai"})), for_ml(), "value \"ai\"").await;
    let wrong_effect = tolerating(json!({"key": "dedicated", "value": "ml", "effect": "NoExecute"}));
    check(TolerationMismatch, wrong_effect, tolerating(json!({"key": "other", "value": "ml"})), "effect NoExecute")
        .await;
}

#[tokio::test]
async fn a_label_that_no_node_has() {
    let known = || selecting(pod("p"), "pool", "general");
    check(UnknownLabel, selecting(pod("p"), "pool", "genral"), known(), "did you mean general?").await;
    check(UnknownLabel, selecting(pod("p"), "pools", "general"), known(), "did you mean pool?").await;
}

#[tokio::test]
async fn exclusions_split_over_terms() {
    let [not_ssd, not_hdd] = ["ssd", "hdd"].map(|disk| json!({"key": "disk", "operator": "NotIn", "values": [disk]}));
    let requiring = |terms: Value| {
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        pod("p").spec(json!({"affinity": {"nodeAffinity": required}}))
    };
    let split = requiring(json!([{"matchExpressions": [not_ssd]}, {"matchExpressions": [not_hdd]}]));
    check(NotInAcrossTerms, split, requiring(json!([{"matchExpressions": [not_ssd, not_hdd]}])), "one term").await;
}

#[tokio::test]
async fn a_preference_that_no_node_meets() {
    let [falls, avoids] = ["nvme", "ssd"].map(|disk| {
        let preference = json!({"weight": 1, "preference": {"matchExpressions": [{"key": "disk", "operator": "In", "values": [disk]}]}});
        pod("p").spec(json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}}))
    });
    check(UnmetPreference, falls, avoids, "disk=nvme").await;
}

#[tokio::test]
async fn a_wildcard_beats_a_cordon() {
    let [falls, avoids] =
        ["NoSchedule", "NoExecute"].map(|effect| tolerating(json!({"operator": "Exists", "effect": effect})));
    check(WildcardBeatsCordon, falls, avoids, "cordoned").await;
}

#[tokio::test]
async fn landing_and_being_evicted() {
    let [falls, avoids] = [json!(60), Value::Null]
        .map(|seconds| tolerating(json!({"key": "maintenance", "effect": "NoExecute", "tolerationSeconds": seconds})));
    check(EvictedAfterLanding, falls, avoids, "repair and be evicted 60 s later").await;
}

#[tokio::test]
async fn a_cpu_pod_on_a_gpu_node() {
    let welcome = || tolerating(json!({"key": GPU, "operator": "Exists"}));
    check(CpuPodOnGpuNode, welcome(), welcome().gpus(1), "such as gpu").await;
}

#[tokio::test]
async fn memory_in_thousandths_of_a_byte() {
    for (falls, avoids) in [("400m", "400Mi"), ("2000m", "0.3Gi")] {
        let meant = format!("{}i?", falls.to_uppercase());
        check(Millibytes, pod("p").resource("memory", falls), pod("p").resource("memory", avoids), &meant).await;
    }
}

#[tokio::test]
async fn a_node_name() {
    let pinned = selecting(pod("p"), "kubernetes.io/hostname", "cpu");
    check(NodeName, pod("p").spec(json!({"nodeName": "cpu"})), pinned, "skips the scheduler").await;
}

#[tokio::test]
async fn anti_affinity_where_spread_would_do() {
    let [falls, avoids] =
        ["web", "other"].map(|app| pod("p").label("app", "web").requiring("podAntiAffinity", app, "disk"));
    check(AntiAffinityForSpread, falls, avoids, "at most 2").await;
}
