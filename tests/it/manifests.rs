//! Tests of manifests as people write them: in any format, with misspelt fields, broken, or hostile.

use serde_json::json;
use tonic::Code;

use crate::proto::WarningKind;
use crate::support::{
    GPU, Outcome, Server, TempFile, assert_error, assert_mentions, assert_only_missing_kind_warnings, assert_warns,
    documents, encodings, faulty_fields, gpu_class, gpu_request, landfall_reading, list, node, object, of_kind, pod,
    pod_claiming,
};

const YAML: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  containers:
    - name: main
      image: app:1
      resources:
        limits:
          nvidia.com/gpu: 8
";

/// Filters the manifest on a cluster of two nodes: `large` has eight GPUs, and `small` has four.
fn filter(manifest: impl AsRef<[u8]>) -> Outcome {
    let cluster = TempFile::new(list(&[node("large").gpus(8), node("small").gpus(4)]));
    landfall_reading(manifest, &["filter", "--cluster", cluster.path(), "-f", "-", "-o", "json"])
}

#[test]
fn every_form_of_a_manifest_gives_the_same_answer() {
    let train = pod("train").gpus(8);
    let other = object("v1", "ConfigMap", "settings");
    let merged = concat!(
        "    - &base {name: main, image: app, resources: {limits: {nvidia.com/gpu: 4}}}\n",
        "    - {<<: *base, name: twin}\n",
    );

    for (form, text) in [
        ("YAML", YAML.to_owned()),
        ("JSON", format!("{:#}", train.0)),
        ("a List", list(&[other.clone(), train.clone()])),
        ("JSON between dashes", documents(&[other.clone(), train.clone()])),
        ("concatenated JSON", format!("{other}\n{train}")),
        ("Helm's output", format!("---\n# Source: empty.yaml\n---\n# Source: pod.yaml\n{YAML}---\n")),
        ("anchors and merge keys", format!("{}{merged}", YAML.split_once("    - name").unwrap().0)),
        ("nulls", YAML.replace("spec:\n", "  labels:\nspec:\n  tolerations: null\n  affinity: ~\n")),
    ] {
        for (encoding, bytes) in encodings(&text) {
            let outcome = filter(bytes);
            assert_eq!(outcome.code, 0, "{form} as {encoding}: {}", outcome.stderr);
            assert_eq!(outcome.json()["nodes"], json!(["large"]), "{form} as {encoding}");
        }
    }
}

#[tokio::test]
async fn a_misspelt_or_misplaced_field_is_named_with_the_likely_one() {
    let server = Server::on(&[node("a")]).await;
    let spec = |patch| pod("p").spec(patch);
    let container = |patch| pod("p").container(patch);
    let no_such_field = "requiredDuringSchedulingRequiredDuringExecution";
    let job = json!({"nodeSelector": {}, "template": spec(json!({"restartPolicy": "Never"})).template()});

    for (misspelt, field, hint) in [
        (spec(json!({"nodeselector": {"a": "b"}})), "spec.nodeselector", "did you mean nodeSelector?"),
        (spec(json!({"node_selector": {"a": "b"}})), "spec.node_selector", "did you mean nodeSelector?"),
        (spec(json!({"tolerations": [{"key": "k", "efect": "NoSchedule"}]})), "spec.tolerations[0].efect", "effect?"),
        (container(json!({"tolerations": []})), "spec.containers[0].tolerations", "belongs in the pod's spec"),
        (container(json!({"limits": {GPU: 1}})), "spec.containers[0].limits", "belongs in a container's resources"),
        (container(json!({"resources": {"cpu": 1}})), "spec.containers[0].resources.cpu", "requests or limits"),
        (spec(json!({"nodeAffinity": {}})), "spec.nodeAffinity", "belongs in affinity"),
        (object("batch/v1", "Job", "j").spec(job), "spec.nodeSelector", "belongs in the pod's spec"),
        (
            spec(json!({"affinity": {"nodeAffinity": {no_such_field: {}}}})),
            &format!("spec.affinity.nodeAffinity.{no_such_field}"),
            "did you mean requiredDuringSchedulingIgnoredDuringExecution?",
        ),
    ] {
        let answer = server.filter(misspelt).await;
        assert_eq!(answer.nodes, ["a"], "{field} has no effect");
        let [warning] = of_kind(&answer.warnings, WarningKind::UnknownField)[..] else { panic!("{answer:#?}") };
        assert_eq!(warning.field, field);
        assert_mentions(&warning.message, &[field, hint]);
    }
}

#[tokio::test]
async fn real_fields_that_placement_does_not_read_draw_no_warning() {
    let container = json!({"command": ["train"], "env": [{"name": "A", "value": "b"}], "securityContext": {},
                           "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}]});
    let spec = json!({"serviceAccountName": "ml", "hostIPC": true, "volumes": [{"name": "shm", "emptyDir": {}}]});
    let server = Server::on(&[node("a")]).await;
    let answer = server.filter(pod("p").container(container).spec(spec)).await;
    assert_only_missing_kind_warnings(&answer.warnings);
}

#[test]
fn a_broken_manifest_is_refused_with_its_place_and_cause() {
    let cases: [(String, &[&str]); _] = [
        (String::new(), &["no workload"]),
        (YAML.replace("  name: train", "\tname: train"), &["tab", "line 4"]),
        (format!("{YAML}  containers: []\n"), &["spec.containers", "required"]),
        ("{\"kind\": \"Pod\",\n\"spec\": {".into(), &["JSON", "line 2"]),
        (YAML.replace("kind: Pod\n", ""), &["kind", "required"]),
        (YAML.replace("nvidia.com/gpu: 8", "memory: 16GB"), &["resources.limits.memory", "16GB", "16Gi"]),
        (YAML.replace("limits", "requests"), &["resources.limits[nvidia.com/gpu]", "required"]),
        (format!("{YAML}  nodeSelector: {{spot: yes}}\n"), &["spec.nodeSelector.spot", "quotes"]),
    ];

    for (text, phrases) in cases {
        assert_error(&filter(text), phrases);
    }

    assert_error(&filter(b"kind: \xff\xfe"), &["UTF-8"]);
}

#[tokio::test]
async fn oversized_and_deeply_nested_manifests_are_refused_and_the_server_carries_on() {
    let server = Server::on(&[node("a").gpus(8)]).await;
    let padded = |length: usize| format!("{}{}", pod("p"), " ".repeat(length - pod("p").to_string().len()));
    assert_mentions(server.refusal(padded((3 << 20) + 1)).await.message(), &["3 MiB"]);

    let too_many_tolerations = pod("p").spec(json!({"tolerations": vec![json!({"operator": "Exists"}); 1001]}));
    assert_eq!(faulty_fields(&server.refusal(too_many_tolerations).await), ["spec.tolerations"]);

    let doubling = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    let alias_bomb = format!("{YAML}a0: &a0 [x]\n{}", doubling.collect::<String>());
    for text in ["{\"a\":".repeat(10_000), "[".repeat(10_000), "- ".repeat(10_000), alias_bomb] {
        assert_eq!(server.refusal(text).await.code(), Code::InvalidArgument);
    }

    assert_eq!(server.fits_on(padded(3 << 20)).await, ["a"]);
}

#[tokio::test]
async fn a_refusal_stays_short_however_much_is_wrong() {
    let server = Server::on(&[node("a")]).await;
    let labels: serde_json::Value = (0..200).map(|index| (format!("{index}{}", "é".repeat(500)), "x")).collect();
    // gRPC clients drop trailers of more than 8 or 16 KiB, and the caller would see a transport error instead.
    let status = server.refusal(pod("p").spec(json!({"nodeSelector": labels}))).await;
    assert!(faulty_fields(&status)[0].starts_with("spec.nodeSelector"));
}

#[tokio::test]
async fn a_misspelt_field_of_a_claim_is_named_too() {
    let misspelt = json!({"request": gpu_request(8, json!([]))["requests"]});
    let answer = Server::on(&[node("a"), gpu_class()]).await.filter(documents(&pod_claiming(misspelt))).await;
    assert_warns(&answer.warnings, WarningKind::UnknownField, &["devices.request", "requests"]);
}

#[test]
fn among_several_documents_the_faulty_one_is_named() {
    assert_error(&filter(documents(&[pod("sound"), pod("faulty").resource("cpu", "lots")])), &["faulty", "lots"]);
}

#[test]
fn an_oversized_file_is_called_that_wherever_the_limit_falls() {
    for start in ["#", "##", "###"] {
        assert_error(&filter(format!("{start}{}", "€".repeat(1_100_000))), &["3 MiB"]);
    }
}
