//! Tests of the pod sets that each operator's kind of job becomes: JobSet, Kubeflow, Ray, LeaderWorkerSet and Volcano.

use serde_json::{Value, json};

use crate::proto::{PlaceResponse, WarningKind};
use crate::support::{GPU, Object, Server, assert_mentions, assert_warns, documents, faulty_fields, node, object, pod};

fn template(gpus: u32) -> Value {
    pod("any").container(json!({"name": "node"})).gpus(gpus).template()
}

/// Builds a replica spec, as Kubeflow's and Volcano's jobs have for each role.
fn role(replicas: u32, gpus: u32) -> Value {
    json!({"replicas": replicas, "template": template(gpus)})
}

/// Builds an entry of a JobSet's `replicatedJobs`.
fn replicated(name: &str, replicas: u32, parallelism: u32, gpus: u32) -> Value {
    let job = json!({"spec": {"parallelism": parallelism, "template": template(gpus)}});
    json!({"name": name, "replicas": replicas, "template": job})
}

fn pytorch(spec: Value) -> Object {
    let roles = json!({"pytorchReplicaSpecs": {"Master": role(1, 1), "Worker": role(4, 1)}});
    object("kubeflow.org/v1", "PyTorchJob", "job").spec(roles).spec(spec)
}

fn ray_spec() -> Value {
    let group = json!({"groupName": "gpu", "replicas": 3, "minReplicas": 1, "numOfHosts": 2, "template": template(1)});
    let suspended = json!({"groupName": "idle", "replicas": 3, "suspend": true, "template": template(1)});
    json!({"headGroupSpec": {"template": template(0)}, "workerGroupSpecs": [group, suspended]})
}

fn ray_job(mode: &str) -> Object {
    object("ray.io/v1", "RayJob", "job").spec(json!({"rayClusterSpec": ray_spec(), "submissionMode": mode}))
}

fn leader_worker_set(templates: Value) -> Object {
    let templates = Object(json!({"size": 4, "workerTemplate": template(1)})).with(templates).0;
    object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "job")
        .spec(json!({"replicas": 2, "leaderWorkerTemplate": templates}))
}

fn volcano(minimum: Option<u32>) -> Object {
    let task =
        |name, replicas, least: u32| Object(role(replicas, 1)).with(json!({"name": name, "minAvailable": least})).0;
    let tasks = [task("ps", 1, 1), task("worker", 6, 2)];
    object("batch.volcano.sh/v1alpha1", "Job", "job").spec(json!({"minAvailable": minimum, "tasks": tasks}))
}

/// Builds a TrainJob, and the ClusterTrainingRuntime that it refers to.
fn train_job(spec: Value, policy: Value, jobs: Value) -> [Object; 2] {
    let version = "trainer.kubeflow.org/v1alpha1";
    let runtime = json!({"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}});
    [
        object(version, "TrainJob", "job").spec(json!({"runtimeRef": {"name": "torch"}})).spec(spec),
        object(version, "ClusterTrainingRuntime", "torch").spec(runtime),
    ]
}

/// Describes each pod set by its name and count, as in "master 1, worker 2-4". A range starts at the set's minimum.
fn pod_sets(answer: &PlaceResponse) -> String {
    let mut described = Vec::new();
    for set in &answer.pod_sets {
        if set.min_count == set.count {
            described.push(format!("{} {}", set.name, set.count));
        } else {
            described.push(format!("{} {}-{}", set.name, set.min_count, set.count));
        }
    }

    described.join(", ")
}

#[tokio::test]
async fn each_kind_becomes_named_sets_with_counts_and_minimums() {
    let server = Server::on(&[node("a").gpus(64)]).await;
    let too_small = Server::on(&[node("a")]).await;
    let job_set = object("jobset.x-k8s.io/v1alpha2", "JobSet", "job")
        .spec(json!({"replicatedJobs": [replicated("driver", 1, 1, 0), replicated("workers", 2, 3, 1)]}));
    let mpi = object("kubeflow.org/v2beta1", "MPIJob", "job")
        .spec(json!({"slotsPerWorker": 8, "mpiReplicaSpecs": {"Launcher": role(1, 0), "Worker": role(2, 8)}}));
    let ray = object("ray.io/v1", "RayCluster", "job").spec(ray_spec());
    let torch = |spec| documents(&train_job(spec, json!({"numNodes": 2}), json!([replicated("node", 1, 1, 1)])));
    let launcher_as_node = json!({"numNodes": 4, "mpi": {"runLauncherAsNode": true}});
    let over_mpi =
        train_job(json!({}), launcher_as_node, json!([replicated("launcher", 1, 1, 0), replicated("node", 1, 1, 1)]));

    for (text, expected, judged) in [
        (documents(&[object("v1", "ConfigMap", "settings"), job_set]), "driver 1, workers 6", "workers"),
        (pytorch(json!({})).to_string(), "master 1, worker 4", "worker"),
        (pytorch(json!({"elasticPolicy": {"minReplicas": 2}})).to_string(), "master 1, worker 2-4", "worker"),
        (
            pytorch(json!({"runPolicy": {"schedulingPolicy": {"minAvailable": 4}}})).to_string(),
            "master 1, worker 3-4",
            "worker",
        ),
        (mpi.to_string(), "launcher 1, worker 2", "worker"),
        (
            mpi.spec(json!({"mpiReplicaSpecs": {"Worker": {"replicas": null}}})).to_string(),
            "launcher 1, worker 0",
            "worker",
        ),
        (torch(json!({})), "node 2", "node"),
        (torch(json!({"trainer": {"numNodes": 5}})), "node 5", "node"),
        (documents(&over_mpi), "launcher 1, node 3", "node"),
        (ray.to_string(), "head 1, gpu 6", "gpu"),
        (ray.spec(json!({"enableInTreeAutoscaling": true})).to_string(), "head 1, gpu 2-6", "gpu"),
        (ray_job("").to_string(), "head 1, gpu 6, submitter 1", "gpu"),
        (ray_job("HTTPMode").to_string(), "head 1, gpu 6", "gpu"),
        (leader_worker_set(json!({})).to_string(), "worker 8", "worker"),
        (leader_worker_set(json!({"leaderTemplate": template(8)})).to_string(), "leader 2, worker 6", "leader"),
        (volcano(None).to_string(), "ps 1, worker 2-6", "worker"),
        (volcano(Some(5)).to_string(), "ps 1, worker 4-6", "worker"),
    ] {
        let answer = server.place(&text).await;
        assert_eq!((answer.fits, &*pod_sets(&answer)), (true, expected), "{text}");
        let explanation = too_small.explain(&text, &[]).await;
        assert_eq!((&*explanation.pod_set.unwrap().name, explanation.feasible_count), (judged, 0), "{text}");
    }
}

#[tokio::test]
async fn a_train_job_needs_its_runtime_and_overrides_it() {
    let server =
        Server::on(&[node("a").gpus(8), node("b").gpus(8).label("pool", "train"), node("c").label("pool", "train")])
            .await;
    let patch = json!({"spec": {"nodeSelector": {"pool": "train"}}});
    let jobs = json!([{"name": "node", "template": {"spec": {"template": patch}}}]);
    let runtime_patch = json!({"template": {"spec": {"replicatedJobs": jobs}}});

    for patches in [
        json!({"runtimePatches": [{"manager": "me", "trainingRuntimeSpec": runtime_patch}]}),
        json!({"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": patch["spec"]}]}),
    ] {
        let trainer = json!({"trainer": {"resourcesPerNode": {"requests": {GPU: 8}, "limits": {GPU: 8}}}});
        let [job, runtime] = train_job(trainer, json!({}), json!([replicated("node", 1, 1, 0)]));
        assert_mentions(
            server.refusal(&job).await.message(),
            &["spec.runtimeRef", "kubectl get clustertrainingruntime torch"],
        );
        assert_eq!(server.fits_on(documents(&[job.spec(patches), runtime])).await, ["b"]);
    }
}

#[tokio::test]
async fn pods_get_the_containers_and_labels_that_their_operator_adds() {
    let server =
        Server::on(&[node("a").gpus(8).resource("cpu", "900m"), node("b").gpus(8).resource("cpu", "900m")]).await;
    let scaling = json!({"rayClusterSpec": {"enableInTreeAutoscaling": true}});
    assert!(server.place(ray_job("SidecarMode")).await.fits);
    assert_eq!(server.place(ray_job("SidecarMode").spec(scaling)).await.progress(), "head 0/1, gpu 2/6");

    let apart = |key: &str, value: &str| {
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {key: value}}});
        let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        pytorch(json!({"pytorchReplicaSpecs": {"Worker": {"template": {"spec": {"affinity": affinity}}}}}))
    };

    assert_eq!(
        server.place(apart("training.kubeflow.org/replica-type", "worker")).await.progress(),
        "master 1/1, worker 2/4"
    );

    let answer = server.place(apart("training.kubeflow.org/replica-index", "0")).await;
    assert_warns(&answer.warnings, WarningKind::NotModelled, &["replica-index may differ"]);
}

#[tokio::test]
async fn each_group_of_a_leader_worker_set_gets_a_domain() {
    let server = Server::on(&[("a", 5), ("b", 5)].map(|(name, gpus)| node(name).gpus(gpus).label("rack", name))).await;
    let annotations =
        json!({"kueue.x-k8s.io/podset-required-topology": "rack", "kueue.x-k8s.io/podset-group-name": "group"});
    let annotated = Object(template(1)).with(json!({"metadata": {"annotations": annotations}})).0;
    let answer =
        server.place(leader_worker_set(json!({"leaderTemplate": annotated, "workerTemplate": annotated}))).await;

    assert_eq!(
        (&*answer.layout(), &*answer.progress()),
        ("a:4 b:4", "leader-0 1/1, worker-0 3/3, leader-1 1/1, worker-1 3/3")
    );
}

#[tokio::test]
async fn faults_are_refused_by_path_and_what_is_not_modelled_is_said() {
    let server = Server::on(&[node("a").gpus(8)]).await;
    let worker = |patch| pytorch(json!({"pytorchReplicaSpecs": {"Worker": patch}}));

    for (job, field) in [
        (worker(json!({"replicas": -1})), "spec.pytorchReplicaSpecs.Worker.replicas"),
        (worker(json!({"template": null})), "spec.pytorchReplicaSpecs.Worker.template"),
        (pytorch(json!({"pytorchReplicaSpecs": {"Wroker": role(1, 1)}})), "spec.pytorchReplicaSpecs"),
        (object("jobset.x-k8s.io/v1alpha2", "JobSet", "job"), "spec.replicatedJobs"),
        (volcano(Some(8)), "spec.minAvailable"),
        (volcano(None).spec(json!({"tasks": [{"replicas": "2"}]})), "spec.tasks[0].replicas"),
    ] {
        assert_eq!(faulty_fields(&server.refusal(job).await), [field]);
    }

    let answer = server.place(volcano(None).spec(json!({"networkTopology": {"mode": "hard"}}))).await;
    assert_warns(&answer.warnings, WarningKind::NotModelled, &["spec.networkTopology"]);
    assert_warns(&answer.warnings, WarningKind::OtherScheduler, &["volcano"]);
}
