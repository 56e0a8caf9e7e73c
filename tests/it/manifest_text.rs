//! Tests that a manifest's text is read as kubectl reads it, and that a text which is no manifest is told why.
//!
//! The values that the YAML cases expect are those that `kubectl label --local -o json` 1.34 gives.

use landfall_core::manifest::text;
use serde_json::{Value, json};

use crate::proto::WarningKind;
use crate::support::{
    GPU, Outcome, Server, TempFile, assert_error, assert_mentions, assert_only_missing_kind_warnings, assert_warns,
    faulty_fields, landfall_reading, list, node, object, pod,
};

fn filter(manifest: impl AsRef<[u8]>) -> Outcome {
    let cluster = TempFile::new(list(&[node("a")]));
    landfall_reading(manifest, &["filter", "--cluster", cluster.path(), "-f", "-", "-o", "json"])
}

#[test]
fn yaml_gives_the_values_that_kubectl_gives() {
    for (yaml, expected) in [
        ("a: {b: 1, c: 2}\na: {b: 3}", json!({"a": {"b": 3}})),
        ("a: !!binary aGk=", json!({"a": "hi"})),
        ("a: &a {x: 1, z: 2}\nb: {<<: *a, x: 3}", json!({"a": {"x": 1, "z": 2}, "b": {"x": 3, "z": 2}})),
        ("a: &a {x: 1}\nb: {x: 3, <<: *a}", json!({"a": {"x": 1}, "b": {"x": 1}})),
        ("b: {<<: [{x: 1}, {x: 2, z: 2}], <<: {w: 0}}", json!({"b": {"x": 1, "z": 2, "w": 0}})),
        ("é: 12e3456\nb: [1e999, 1e3]", json!({"é": "12e3456", "b": ["1e999", 1000.0]})),
        ("1: !local x\nb: 010\nc: yes\nd: 2001-01-01", json!({"1": "x", "b": 8, "c": true, "d": "2001-01-01"})),
        ("a: 123456789012345678901234567890", json!({"a": 1.2345678901234568e29})),
    ] {
        assert_eq!(text::documents(yaml).expect(yaml), [expected], "{yaml}");
    }
    assert!(text::documents("a: .inf").is_err());
}

#[test]
fn written_documents_read_back_the_same() {
    let strings = ["yes", "n", "010", "1e3", "12e3456", "~", "", "0x1f", "1_000", "a: b", " x\n\ny ", "\u{202e}\u{9b}"];
    let original = [json!({"strings": strings, "on": 1, "1": null})];
    for as_json in [false, true] {
        assert_eq!(text::documents(&text::write(&original, as_json)).unwrap(), original);
    }
}

#[test]
fn aliases_are_bounded_by_what_they_expand_to_and_not_by_their_number() {
    let aliases = |anchored: &str, count: usize| format!("a: &a {anchored}\nb: [{}]", "*a, ".repeat(count));
    let many = text::documents(&aliases("x", 60_000)).unwrap();
    assert_eq!(many[0]["b"].as_array().unwrap().len(), 60_000);

    let long_text = text::documents(&aliases(&"x".repeat(100_000), 100)).unwrap_err();
    assert_mentions(&long_text.to_string(), &["aliases", "6 MiB", "line "]);
    let long_list = text::documents(&aliases(&format!("[{}]", "x,".repeat(1000)), 300)).unwrap_err();
    assert_mentions(&long_list.to_string(), &["aliases", "250000 values"]);
}

#[tokio::test]
async fn a_document_of_an_ignored_kind_cannot_fail_the_manifest() {
    let server = Server::on(&[node("a")]).await;
    let many = "kind: ConfigMap\n---\n".repeat(1100);
    for ignored in [
        "apiVersion: v1\nkind: ConfigMap\ndata: {a: b, a: c}",
        "apiVersion: v1\nkind: Secret\ndata: {key: !!binary /w==}",
        "apiVersion: v1\nkind: ConfigMap\ndata: {commit: 12e3456}",
        "apiVersion: glue.aws.upbound.io/v1beta1\nkind: Job\nspec: {forProvider: {}}",
        &many,
    ] {
        let answer = server.filter(format!("{ignored}\n---\n{}", pod("p"))).await;
        assert_eq!(answer.nodes, ["a"]);
        assert_only_missing_kind_warnings(&answer.warnings);
    }

    let template = json!({"template": pod("p").template()});
    let foreign = object("apps.kruise.io/v1beta1", "StatefulSet", "other").spec(template);
    let answer = server.filter(foreign).await;
    assert_eq!(answer.nodes, ["a"]);
    assert_warns(&answer.warnings, WarningKind::NotModelled, &["apps.kruise.io", "as they are written"]);
}

#[test]
fn the_items_of_a_typed_list_need_no_kind() {
    let mut item = pod("p").0;
    item.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
    let outcome = filter(json!({"apiVersion": "v1", "kind": "PodList", "items": [item]}).to_string());
    assert_eq!(outcome.json()["nodes"], json!(["a"]));
}

#[test]
fn what_is_not_a_manifest_is_told_the_cause_and_the_document() {
    let manifest = pod("p");
    let dump = format!("{manifest:#}\n==== START logs for container main of pod default/p ====\nhello\n");
    let cases: [(Vec<u8>, &[&str]); _] = [
        (b"\x1f\x8b\x08\x00\x00\x00".to_vec(), &["gzip", "unpack"]),
        (b"kind: Pod\n# caf\xe9\n".to_vec(), &["line 2", "UTF-8"]),
        (format!("```yaml\n{manifest}\n```").into(), &["Markdown"]),
        ("kind:\u{a0}Pod\nspec: {}".into(), &["no-break space"]),
        ("kind: pod".into(), &["no workload, only \"pod\"", "Pod, Deployment"]),
        (dump.into(), &["cluster-info dump"]),
        (format!("Pulled: registry/chart:1\nDigest: sha256:ab\n---\n{manifest}").into(), &["document 1", "Helm"]),
        (format!("{manifest}\n---\nreplicaCount: 2\n").into(), &["document 2", "kind", "replicaCount"]),
        (format!("{manifest}\n---\nThank you for installing\n").into(), &["document 2", "plain text"]),
        (format!("{manifest}\n---\nkind: List\nitems: [{{a: b}}]").into(), &["items[0] of document 2", "kind"]),
        (format!("{manifest}\n---\nkind: Pod\nspec: a: b").into(), &["YAML", "line 4"]),
    ];
    for (bytes, phrases) in cases {
        assert_error(&filter(bytes), phrases);
    }
}

#[tokio::test]
async fn an_empty_request_or_limit_is_named_where_it_matters() {
    let server = Server::on(&[node("a").gpus(1)]).await;
    let with_resources = |resources: Value| {
        let mut manifest = pod("p").0;
        manifest["spec"]["containers"][0]["resources"] = resources;
        manifest
    };

    let refusal = server.refusal(with_resources(json!({"requests": {"cpu": "500m"}, "limits": {"cpu": null}}))).await;
    assert_eq!(faulty_fields(&refusal), ["spec.containers[0].resources.limits[cpu]"]);
    assert_mentions(refusal.message(), &["empty", "500m"]);
    let refusal = server.refusal(with_resources(json!({"requests": {GPU: null}, "limits": {GPU: 1}}))).await;
    assert_mentions(refusal.message(), &["requests[nvidia.com/gpu]", "empty"]);

    // The node has 64 cores, so the pod fits only because its request is read as 0.
    let answer = server.filter(with_resources(json!({"requests": {"cpu": null}, "limits": {"cpu": 100}}))).await;
    assert_eq!(answer.nodes, ["a"]);
    assert_warns(&answer.warnings, WarningKind::NotDeterministic, &["requests[cpu]", "empty", "100"]);

    let answer = server.filter(with_resources(json!({"requests": {"cpu": null}, "limits": {"cpu": null}}))).await;
    assert_only_missing_kind_warnings(&answer.warnings);
}
