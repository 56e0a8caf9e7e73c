//! Tests that the beta versions of `resource.k8s.io` are read from a cluster file and from a manifest.

use serde_json::{Value, json};

use crate::proto::WarningKind;
use crate::support::{
    GPU_DRIVER, Object, Server, assert_only_missing_kind_warnings, assert_warns, cel, documents, gpu_class, node,
    object, pod, slice,
};

const V1BETA1: &str = "resource.k8s.io/v1beta1";
const V1BETA2: &str = "resource.k8s.io/v1beta2";

fn at(api_version: &str, object: Object) -> Object {
    object.with(json!({"apiVersion": api_version}))
}

fn gpu(model: &str) -> Value {
    json!({"attributes": {"model": {"string": model}}})
}

fn h100s(count: u32) -> Value {
    let selectors = cel(&format!("device.attributes['{GPU_DRIVER}'].model == 'H100'"));
    json!({"deviceClassName": "gpu", "count": count, "selectors": selectors})
}

/// A pod, and a template of this version for its claim, which has one request.
fn claiming(api_version: &str, request: Value) -> String {
    let request = Object(request).with(json!({"name": "gpu"})).0;
    let template =
        object(api_version, "ResourceClaimTemplate", "gpu").spec(json!({"spec": {"devices": {"requests": [request]}}}));
    let pod = pod("train").spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}));
    documents(&[template, pod])
}

#[tokio::test]
async fn each_version_gives_the_same_answer() {
    let basic = |model| json!({"basic": gpu(model)});
    let request = Object(h100s(2)).with(json!({"name": "gpu"})).0;
    let server = Server::on(&[
        node("a"),
        node("b"),
        node("c"),
        at(V1BETA1, gpu_class()),
        at(V1BETA1, slice("a", [basic("H100"), basic("H100")])),
        at(V1BETA1, slice("b", [basic("H100"), basic("A100")])),
        at(V1BETA2, slice("c", [gpu("H100"), gpu("H100")])),
        object(V1BETA1, "ResourceClaim", "stored").spec(json!({"devices": {"requests": [request]}})),
    ])
    .await;

    for text in [
        claiming(V1BETA1, h100s(2)),
        claiming(
            V1BETA1,
            json!({"deviceClassName": "", "firstAvailable": [Object(h100s(2)).with(json!({"name": "a"})).0]}),
        ),
        claiming(V1BETA2, json!({"exactly": h100s(2)})),
        pod("train").spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "stored"}]})).to_string(),
    ] {
        let answer = server.filter(&text).await;
        assert_eq!(answer.nodes, ["a", "c"], "{text}");
        assert_only_missing_kind_warnings(&answer.warnings);
    }

    let misplaced = claiming(V1BETA1, json!({"deviceClassName": "gpu", "exactly": h100s(2)}));
    let answer = server.filter(misplaced).await;
    assert_eq!(answer.feasible_count, 3);
    assert_warns(&answer.warnings, WarningKind::UnknownField, &["exactly"]);
}
