//! Tests of reading cluster files, as kubectl and the API server write them.

use serde_json::{Value, json};

use crate::support::{
    Object, Outcome, TempFile, assert_error, documents, encodings, landfall, landfall_reading, list, node, object, pod,
};

/// Asks where a pod with eight GPUs fits in the cluster that this file describes.
fn filter(cluster: impl AsRef<[u8]>) -> Outcome {
    let job = TempFile::new(pod("p").gpus(8).to_string());
    landfall_reading(cluster, &["filter", "--cluster", "-", "-f", job.path(), "-o", "json"])
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

/// Builds a list in the API server's own form, whose items have no kind.
fn typed_list(objects: &[Object]) -> Value {
    let untyped = |object: &Object| object.clone().with(json!({"apiVersion": null, "kind": null})).0;
    let kind = format!("{}List", objects[0].0["kind"].as_str().unwrap());
    json!({"kind": kind, "apiVersion": "v1", "items": objects.iter().map(untyped).collect::<Value>()})
}

/// Sorts the keys as some tools do, which moves a list's kind after its items.
fn with_sorted_keys(mut list: Value) -> Value {
    list.sort_all_objects();
    list
}

#[test]
fn every_form_of_a_cluster_file_gives_the_same_answer() {
    // The pod comes before its node.
    let all = [pod("running").gpus(1).on("busy"), node("busy").gpus(8), node("idle").gpus(8)];
    let typed = [typed_list(&all[..1]), typed_list(&all[1..])];
    let kind_last = typed.clone().map(with_sorted_keys);
    let in_yaml = all.each_ref().map(|object| yaml(&object.0));

    for (form, text) in [
        ("a JSON List", list(&all)),
        ("a YAML List", yaml(&list(&all).parse().unwrap())),
        ("typed JSON lists", typed.map(|list| format!("{list:#}\n")).concat()),
        ("typed JSON lists with the kind last", kind_last.each_ref().map(|list| list.to_string()).concat()),
        ("typed YAML lists with the kind last", kind_last.map(|list| yaml(&list)).join("---\n")),
        ("JSON lines", all.each_ref().map(Object::to_string).join("\n")),
        ("a JSON array", json!(all.each_ref().map(|object| &object.0)).to_string()),
        ("comments and empty documents", format!("# Production\n---\n{}---\n", in_yaml.join("---\n# None\n---\n"))),
    ] {
        for (encoding, bytes) in encodings(&text) {
            let outcome = filter(bytes);
            assert_eq!(outcome.code, 0, "{form} as {encoding}: {}", outcome.stderr);
            let answer = outcome.json();
            assert_eq!((&answer["nodes"], &answer["candidateCount"]), (&json!(["idle"]), &json!(2)), "{form}");
        }
    }
}

#[test]
fn what_does_not_hold_a_node_is_passed_over() {
    let holder = |name| pod(name).gpus(8).on("a");
    let bulk = json!({"metadata": {"managedFields": [{"fieldsV1": {"f:spec": {}}}], "annotations": {"note": "né"}}});
    let outcome = filter(list(&[
        node("a").gpus(8).with(bulk),
        object("v1", "ConfigMap", "settings"),
        object("longhorn.io/v1beta2", "Node", "storage").spec(json!({"taints": 3})),
        holder("succeeded").with(json!({"status": {"phase": "Succeeded"}})),
        holder("failed").with(json!({"status": {"phase": "Failed"}})),
        holder("orphan").on("deleted-node"),
        pod("pending").gpus(8),
    ]));

    assert_eq!((&outcome.json()["nodes"], &outcome.json()["candidateCount"]), (&json!(["a"]), &json!(1)));
}

#[test]
fn an_empty_typed_list_vouches_that_the_cluster_has_none() {
    let empty = |kind| json!({"apiVersion": "v1", "kind": kind, "items": []});
    assert_ne!(filter(node("a").to_string()).json()["warnings"], json!([]));
    let complete = format!("{}{}{}", node("a"), empty("PodList"), empty("LimitRangeList"));
    assert_eq!(filter(complete).json()["warnings"], json!([]));
}

#[test]
fn a_broken_file_is_refused_with_its_place_and_cause() {
    let whole = list(&[node("a"), node("b")]);
    let after_a_node = |object| list(&[node("a"), object]);
    let bad_pod = pod("web").namespace("shop").spec(json!({"containers": "main"})).on("a");
    let cases: [(String, &[&str]); _] = [
        (String::new(), &["no Kubernetes objects", "kubectl get"]),
        (whole[..whole.len() - 40].into(), &["JSON", "EOF", "line 2"]),
        ("kind: Node\nmetadata:\n\tname: a\n".into(), &["YAML", "tab", "line 3"]),
        ("NAME   STATUS\ngpu-1  Ready\n".into(), &["-o json"]),
        (after_a_node(node("b").resource("cpu", "lots")), &["object 2", "Node b", ".cpu", "lots"]),
        (after_a_node(bad_pod), &["object 2", "Pod shop/web", "spec.containers"]),
        (after_a_node(node("")), &["object 2", "metadata.name"]),
        (after_a_node(node("b").with(json!({"kind": null}))), &["object 2", "kind"]),
        (after_a_node(Object(whole.parse().unwrap())), &["a list inside a list"]),
        ("{\"items\":".repeat(10_000), &["JSON", "line 1"]),
        (format!("items: {}", "[".repeat(10_000)), &["YAML", "line 1"]),
    ];

    for (text, phrases) in cases {
        assert_error(&filter(text), phrases);
    }
}

#[test]
fn a_server_with_a_broken_file_exits_rather_than_serve_part_of_it() {
    let file = TempFile::new(list(&[node("a"), node("b").resource("cpu", "lots")]));
    assert_error(&landfall(&["serve", "--listen", "127.0.0.1:0", "--cluster", file.path()]), &[file.path(), "Node b"]);
}

#[test]
fn a_kind_in_the_wrong_case_is_not_dropped_in_silence() {
    assert_error(&filter(list(&[node("a"), node("b").with(json!({"kind": "node"}))])), &["object 2", "Node"]);
}

#[test]
fn a_kubeconfig_is_not_taken_for_an_empty_cluster() {
    assert_error(&filter("apiVersion: v1\nkind: Config\nclusters: []\n"), &["--kubeconfig"]);
}

#[test]
fn json_objects_may_have_dashes_between_them_as_in_a_manifest() {
    assert_eq!(filter(documents(&[node("a"), node("b").gpus(8)])).json()["nodes"], json!(["b"]));
}

#[test]
fn a_repeated_key_has_its_last_value() {
    let repeated = node("a").gpus(8).to_string().replace(r#""name":"a""#, r#""name":"a","name":"b""#);
    assert_eq!(filter(repeated).json()["nodes"], json!(["b"]));
}
