//! Tests that the pods of a manifest are those that its operator would make.

use serde_json::{Value, json};

use crate::proto::Outcome;
use crate::support::{GPU, Object, Server, TempFile, assert_error, assert_mentions, landfall, list, node, object, pod};

fn two_gpu_nodes() -> [Object; 2] {
    ["a", "b"].map(|name| node(name).gpus(8))
}

fn gpu_template(gpus: u32) -> Value {
    pod("p").gpus(gpus).template()
}

#[tokio::test]
async fn each_kind_counts_its_pods_and_their_gpus() {
    let server = Server::on(&two_gpu_nodes()).await;
    let limits = json!({"limits": {GPU: 8}});
    let step = json!({"name": "main", "container": {"image": "app:1", "resources": limits}});
    let spark =
        json!({"image": "spark:4", "driver": {}, "executor": {"instances": 3, "gpu": {"name": GPU, "quantity": 8}}});
    let predictor = json!({"minReplicas": 3, "containers": [{"name": "model", "image": "app:1", "resources": limits}]});
    let workers = json!({"Worker": {"replicas": 3, "template": gpu_template(8)}});

    for (api_version, kind, spec, counts) in [
        ("kubeflow.org/v1", "TFJob", json!({"tfReplicaSpecs": workers}), (Outcome::Never, 3, 2)),
        ("kubeflow.org/v1", "Notebook", json!({"template": gpu_template(8)}), (Outcome::Starts, 1, 1)),
        ("serving.kserve.io/v1beta1", "InferenceService", json!({"predictor": predictor}), (Outcome::Never, 3, 2)),
        ("sparkoperator.k8s.io/v1beta2", "SparkApplication", spark, (Outcome::Never, 4, 3)),
        (
            "argoproj.io/v1alpha1",
            "Workflow",
            json!({"entrypoint": "main", "templates": [step]}),
            (Outcome::Starts, 1, 1),
        ),
        ("apps/v1", "DaemonSet", json!({"template": gpu_template(8)}), (Outcome::Starts, 2, 2)),
        ("example.com/v1", "Unknown", json!({"replicas": 3, "template": gpu_template(8)}), (Outcome::Never, 3, 2)),
    ] {
        assert_eq!(server.forecast(object(api_version, kind, "job").spec(spec)).await.counts(), counts, "{kind}");
    }
}

#[tokio::test]
async fn the_port_that_an_operator_adds_keeps_host_network_pods_apart() {
    let worker = pod("p").container(json!({"name": "pytorch"})).gpus(1).spec(json!({"hostNetwork": true}));
    let roles = json!({"Worker": {"replicas": 3, "template": worker.template()}});
    let job = object("kubeflow.org/v1", "PyTorchJob", "job").spec(json!({"pytorchReplicaSpecs": roles}));
    assert_eq!(Server::on(&two_gpu_nodes()).await.forecast(job).await.counts(), (Outcome::Never, 3, 2));
}

#[tokio::test]
async fn pods_that_come_from_an_absent_object_name_it() {
    let workflow =
        object("argoproj.io/v1alpha1", "Workflow", "run").spec(json!({"workflowTemplateRef": {"name": "steps"}}));
    let refusal = Server::on(&two_gpu_nodes()).await.refusal(workflow).await;
    assert_mentions(refusal.message(), &["WorkflowTemplate", "steps"]);
}

#[tokio::test]
async fn a_file_of_rows_adds_a_kind() {
    let rows =
        "version: 1\nkinds:\n- {group: example.com, kind: Sweep, podSets: [{template: spec.trial, count: spec.width}]}";
    let rows = TempFile::new(rows);
    let server = Server::configured(&two_gpu_nodes(), &["--workload-kinds", rows.path()]).await;
    let sweep = object("example.com/v1", "Sweep", "job").spec(json!({"width": 4, "trial": gpu_template(4)}));
    assert_eq!(server.forecast(sweep).await.counts(), (Outcome::Starts, 4, 4));

    let without_template = TempFile::new("kinds: [{kind: Sweep, podSets: [{count: spec.width}]}]");
    let outcome = landfall(&["status", "--demo", "--workload-kinds", without_template.path()]);
    assert_error(&outcome, &["kinds[0].podSets[0]", "template"]);
}

#[test]
fn a_running_workload_of_an_operator_does_not_compete_with_itself() {
    let model = json!({"modelFormat": {"name": "huggingface"}, "resources": {"limits": {GPU: 8}}});
    let service =
        object("serving.kserve.io/v1beta1", "InferenceService", "chat").spec(json!({"predictor": {"model": model}}));
    let roles = json!({"tfReplicaSpecs": {"Worker": {"template": gpu_template(8)}}});
    let job = object("kubeflow.org/v1", "TFJob", "train").spec(roles);
    let serving = pod("chat-predictor-0").gpus(8).label("serving.kserve.io/inferenceservice", "chat").on("a");
    let training = pod("train-worker-0").gpus(8).owned_by(&job).on("b");
    let workloads = [service, job].map(|workload| workload.namespace("default"));
    let cluster = TempFile::new(list(&[&two_gpu_nodes()[..], &workloads, &[serving, training]].concat()));

    let exit_code =
        |arguments: &[&str]| landfall(&[&["forecast", "--cluster", cluster.path()], arguments].concat()).code;
    for (workload, name) in workloads.into_iter().zip(["isvc/chat", "tfjob/train"]) {
        let [again, another] =
            [workload.clone(), workload.named("another")].map(|manifest| TempFile::new(manifest.to_string()));
        assert_eq!(
            [exit_code(&[name]), exit_code(&["-f", again.path()]), exit_code(&["-f", another.path()])],
            [0, 0, 1],
            "{name}"
        );
    }
}
