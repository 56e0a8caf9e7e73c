//! Tests of each pitfall that Explain points out, with a pod that falls into it and the nearest pod that does not.

use serde_json::{Value, json};

use crate::proto::PitfallKind;
use crate::support::{GPU, Object, Server, assert_mentions, node, pod};

/// Checks that the pitfall is raised for `falls`, with `phrase` in its message, and is not raised for `avoids`.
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
    let raised = async |pod| {
        let pitfalls = server.explain(pod, &[]).await.pitfalls;
        pitfalls.into_iter().find(|pitfall| pitfall.kind() == kind)
    };

    assert_mentions(&raised(falls).await.expect("it was not raised").message, &[phrase]);
    assert_eq!(raised(avoids).await, None);
}

fn tolerating(toleration: Value) -> Object {
    pod("p").spec(json!({"tolerations": [toleration]}))
}

/// Builds a pod that tolerates the taint of the node `ml`.
fn for_ml() -> Object {
    tolerating(json!({"key": "dedicated", "value": "ml"}))
}

fn selecting(pod: Object, key: &str, value: &str) -> Object {
    pod.spec(json!({"nodeSelector": {key: value}}))
}

#[tokio::test]
async fn a_toleration_does_not_attract() {
    check(PitfallKind::TolerationDoesNotAttract, for_ml(), selecting(for_ml(), "pool", "ml"), "can land on cpu").await;
}

#[tokio::test]
async fn affinity_without_the_toleration() {
    let falls = selecting(pod("p"), "pool", "ml");
    let avoids = selecting(for_ml(), "pool", "ml");
    check(PitfallKind::AffinityWithoutToleration, falls, avoids, "dedicated=ml:NoSchedule").await;
}

#[tokio::test]
async fn a_taint_used_as_a_label() {
    let falls = selecting(for_ml(), "dedicated", "ml");
    let avoids = selecting(for_ml(), "missing", "ml");
    check(PitfallKind::TaintUsedAsLabel, falls, avoids, "is a taint").await;
}

#[tokio::test]
async fn a_label_used_as_a_taint() {
    check(PitfallKind::LabelUsedAsTaint, tolerating(json!({"key": "pool", "value": "ml"})), for_ml(), "pool").await;
}

#[tokio::test]
async fn a_toleration_with_the_wrong_value_or_effect() {
    let wrong_value = tolerating(json!({"key": "dedicated", "value": "ai"}));
    check(PitfallKind::TolerationMismatch, wrong_value, for_ml(), "value \"ai\"").await;

    let wrong_effect = tolerating(json!({"key": "dedicated", "value": "ml", "effect": "NoExecute"}));
    let unrelated = tolerating(json!({"key": "other", "value": "ml"}));
    check(PitfallKind::TolerationMismatch, wrong_effect, unrelated, "effect NoExecute").await;
}

#[tokio::test]
async fn a_label_that_no_node_has() {
    let known = || selecting(pod("p"), "pool", "general");
    check(PitfallKind::UnknownLabel, selecting(pod("p"), "pool", "genral"), known(), "did you mean general?").await;
    check(PitfallKind::UnknownLabel, selecting(pod("p"), "pools", "general"), known(), "did you mean pool?").await;
}

#[tokio::test]
async fn exclusions_split_over_terms() {
    let [not_ssd, not_hdd] = ["ssd", "hdd"].map(|disk| json!({"key": "disk", "operator": "NotIn", "values": [disk]}));
    let requiring = |terms: Value| {
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        pod("p").spec(json!({"affinity": {"nodeAffinity": required}}))
    };
    let split = requiring(json!([{"matchExpressions": [not_ssd]}, {"matchExpressions": [not_hdd]}]));
    check(
        PitfallKind::NotInAcrossTerms,
        split,
        requiring(json!([{"matchExpressions": [not_ssd, not_hdd]}])),
        "one term",
    )
    .await;
}

#[tokio::test]
async fn a_preference_that_no_node_meets() {
    let preferring = |disk| {
        let term = json!({"matchExpressions": [{"key": "disk", "operator": "In", "values": [disk]}]});
        let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]});
        pod("p").spec(json!({"affinity": {"nodeAffinity": preferred}}))
    };
    check(PitfallKind::UnmetPreference, preferring("nvme"), preferring("ssd"), "disk=nvme").await;
}

#[tokio::test]
async fn a_wildcard_beats_a_cordon() {
    let wildcard = |effect| tolerating(json!({"operator": "Exists", "effect": effect}));
    check(PitfallKind::WildcardBeatsCordon, wildcard("NoSchedule"), wildcard("NoExecute"), "cordoned").await;
}

#[tokio::test]
async fn landing_and_being_evicted() {
    let falls = tolerating(json!({"key": "maintenance", "effect": "NoExecute", "tolerationSeconds": 60}));
    let avoids = tolerating(json!({"key": "maintenance", "effect": "NoExecute", "tolerationSeconds": null}));
    check(PitfallKind::EvictedAfterLanding, falls, avoids, "repair and be evicted 60 s later").await;
}

#[tokio::test]
async fn a_cpu_pod_on_a_gpu_node() {
    let tolerant = || tolerating(json!({"key": GPU, "operator": "Exists"}));
    check(PitfallKind::CpuPodOnGpuNode, tolerant(), tolerant().gpus(1), "such as gpu").await;
}

#[tokio::test]
async fn memory_in_thousandths_of_a_byte() {
    for (falls, avoids) in [("400m", "400Mi"), ("2000m", "0.3Gi")] {
        let meant = format!("{}i?", falls.to_uppercase());
        check(PitfallKind::Millibytes, pod("p").resource("memory", falls), pod("p").resource("memory", avoids), &meant)
            .await;
    }
}

#[tokio::test]
async fn a_node_name() {
    let pinned = selecting(pod("p"), "kubernetes.io/hostname", "cpu");
    check(PitfallKind::NodeName, pod("p").spec(json!({"nodeName": "cpu"})), pinned, "skips the scheduler").await;
}

#[tokio::test]
async fn anti_affinity_where_spread_would_do() {
    let avoiding = |app| pod("p").label("app", "web").requiring("podAntiAffinity", app, "disk");
    check(PitfallKind::AntiAffinityForSpread, avoiding("web"), avoiding("other"), "at most 2").await;
}
