//! Tests of the RPCs that place whole jobs: Place, PlaceQueue and Capacity.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::{
    Blocker, GpuUse, PlaceQueueRequest, PlaceRequest, PlaceResponse, QueuedJob, TopologyDomain, Verdict, WarningKind,
    blocker::Detail,
};
use crate::support::{
    GPU_DRIVER, Object, Server, ZONE, allocated_claim, assert_mentions, assert_warns, bound_volume, documents,
    faulty_fields, gpu_class, gpu_request, job_of, landfall_reading, manifest, message, node, object, pod,
    pod_claiming, slice, volume_claim, zonal_class,
};

const HOST: &str = "kubernetes.io/hostname";

fn gpu_nodes<const N: usize>(names: [&str; N]) -> Vec<Object> {
    names.map(|name| node(name).gpus(8)).into()
}

fn workers(count: u32, gpus: u32) -> Object {
    job_of(count, &pod("worker").gpus(gpus))
}

/// Returns the first blocker of the first pod set that does not fit.
fn blocker_of(answer: &PlaceResponse) -> &Blocker {
    &answer.pod_sets.iter().find_map(|set| set.obstacle.as_ref()).unwrap().blockers[0]
}

#[tokio::test]
async fn a_job_fits_whole_or_says_how_far_it_gets_and_whether_waiting_helps() {
    let server = Server::on(&[gpu_nodes(["a", "b", "c"]), vec![pod("old").gpus(3).on("c")]].concat()).await;
    let answer = server.place(workers(5, 4)).await;
    assert_eq!((answer.fits, answer.verdict(), &*answer.layout()), (true, Verdict::Fits, "a:2 b:2 c:1"));
    assert_eq!(server.place(workers(1, 4)).await.layout(), "c:1", "whole nodes are kept free");

    for (count, verdict) in [(6, Verdict::NotNow), (7, Verdict::Never)] {
        let answer = server.place(workers(count, 4)).await;
        assert_eq!((answer.fits, answer.verdict(), answer.proven, &*answer.layout()), (false, verdict, true, ""));
        assert_eq!(answer.progress(), format!("worker 5/{count}"));
        assert_eq!(blocker_of(&answer).reason, "Insufficient nvidia.com/gpu");
    }
}

#[tokio::test]
async fn a_launcher_goes_where_it_costs_the_workers_least() {
    // Every node is full once it has its workers. The launcher displaces one of them on `z`, and two anywhere else.
    let mut nodes = (0..300).map(|index| node(&format!("n{index}")).resource("cpu", "8")).collect_vec();
    nodes.push(node("z").resource("cpu", "10"));
    let server = Server::on(&nodes).await;
    let launcher = job_of(1, &pod("launcher").resource("cpu", "5"));
    let job = |count| documents(&[launcher.clone(), job_of(count, &pod("worker").resource("cpu", "4"))]);
    let answer = server.place(job(601)).await;

    assert_eq!(answer.assignments.iter().find(|assignment| assignment.pod_set == "launcher").unwrap().node, "z");

    let answer = server.place(job(602)).await;
    assert_eq!((answer.verdict(), answer.proven), (Verdict::Never, true));
}

#[tokio::test]
async fn pods_of_the_job_see_each_other() {
    let zoned = |name, zone| node(name).label(ZONE, zone);
    let server = Server::on(&[zoned("a", "east"), zoned("b", "east"), zoned("c", "west").resource("pods", "2")]).await;
    let member = pod("worker").label("app", "train");
    let spread = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule",
                        "labelSelector": {"matchLabels": {"app": "train"}}});

    for (pod, capacity, plugin) in [
        (member.clone().host_port(80), 3, "NodePorts"),
        (member.clone().requiring("podAntiAffinity", "train", ZONE), 2, "InterPodAffinity"),
        (member.clone().spec(json!({"topologySpreadConstraints": [spread]})), 5, "PodTopologySpread"),
        (member.clone().requiring("podAffinity", "train", ZONE), 220, "NodeResourcesFit"),
    ] {
        assert_eq!(server.capacity(&pod, "").await.count, capacity, "{pod}");
        assert!(server.place(job_of(capacity, &pod)).await.fits, "{pod}");
        let answer = server.place(job_of(capacity + 1, &pod)).await;
        assert_eq!((answer.verdict(), &*blocker_of(&answer).plugin), (Verdict::Never, plugin), "{pod}");
    }

    let answer = server.place(job_of(4, &member.requiring("podAntiAffinity", "train", HOST))).await;
    let Some(Detail::PodAntiAffinity(conflict)) = &blocker_of(&answer).detail else { panic!("{answer:?}") };
    assert_eq!(conflict.pod, "default/worker[0]");
}

#[tokio::test]
async fn pods_take_their_devices() {
    let devices = |count| (0..count).map(|index| json!({"attributes": {"numa": {"int": index / 3}}}));
    let cluster = [node("a"), node("b"), gpu_class(), slice("a", devices(6)), slice("b", devices(3))];
    let server = Server::on(&[&cluster[..], &[allocated_claim("held", "b")]].concat()).await;
    let constraints = json!({"constraints": [{"matchAttribute": format!("{GPU_DRIVER}/numa")}]});
    let pair = Object(gpu_request(2, json!([])));

    for (wanted, capacity, layout) in [(pair.clone(), 4, "a:3 b:1"), (pair.with(constraints), 3, "a:2 b:1")] {
        let [pod, template] = pod_claiming(wanted.0);
        let job = |count| documents(&[job_of(count, &pod), template.clone()]);
        assert_eq!(server.place(job(capacity)).await.layout(), layout);
        let refusal = server.place(job(capacity + 1)).await;
        // The free devices are enough for four pods. A refusal short of that is not proven, since the pods might
        // have done better with other devices.
        assert_eq!((&*blocker_of(&refusal).plugin, refusal.proven), ("DynamicResources", capacity == 4));
        let answer = server.capacity(job(1), "").await;
        assert_eq!((answer.count, answer.gpus.unwrap().unusable), (capacity, 8 - 2 * capacity));
    }

    let claim =
        object("resource.k8s.io/v1", "ResourceClaim", "one").spec(json!({"devices": gpu_request(2, json!([]))}));
    let sharer = pod("sharer")
        .resource("cpu", "32")
        .spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "one"}]}));

    assert_eq!(server.place(documents(&[job_of(3, &sharer), claim])).await.progress(), "sharer 2/3");
}

#[tokio::test]
async fn pods_take_their_volumes() {
    let class = object("storage.k8s.io/v1", "StorageClass", "local")
        .with(json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}));
    let disk = |name, node| {
        let on_node = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]});
        object("v1", "PersistentVolume", name).with(json!({"status": {"phase": "Available"}})).spec(json!({
            "storageClassName": "local", "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
        }))
    };
    let cluster =
        [node("a"), node("b"), node("c").label(ZONE, "west"), class, disk("a1", "a"), disk("a2", "a"), disk("b1", "b")];
    let server = Server::on(&[&cluster[..], &bound_volume("data-db-1", "west")].concat()).await;
    let stateful = |replicas: u32| {
        object("apps/v1", "StatefulSet", "db").spec(json!({
            "replicas": replicas, "selector": {"matchLabels": {"app": "db"}},
            "template": pod("db").label("app", "db").template(),
            "volumeClaimTemplates": [volume_claim("data", "local").0],
        }))
    };

    assert_eq!(server.place(stateful(4)).await.layout(), "a:2 b:1 c:1", "the second pod's volume exists, on c");
    assert_eq!(blocker_of(&server.place(stateful(5)).await).plugin, "VolumeBinding");

    let claim_template = json!({"spec": volume_claim("x", "local").0["spec"]});
    let scratch = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": claim_template}});
    assert_eq!(server.capacity(pod("job").spec(json!({"volumes": [scratch]})), "").await.count, 3);

    for (mode, capacity) in [("ReadWriteOnce", 4), ("ReadWriteOncePod", 1)] {
        let claim = volume_claim("shared", "fast").spec(json!({"accessModes": [mode]}));
        let class = zonal_class("fast", "").with(json!({"allowedTopologies": null}));
        let objects = [pod("job").resource("cpu", "16").mounting("shared"), claim, class];
        assert_eq!(server.capacity(documents(&objects), "").await.count, capacity, "{mode}");
    }
}

/// Starts a server with two blocks of racks. In block `x`, rack `r1` has three nodes and `r2` has two. Block `y` has
/// an `r1` of its own with two nodes, and an `r3` with one.
async fn racks() -> Server {
    let names = ["x-r1-a", "x-r1-b", "x-r1-c", "x-r2-a", "x-r2-b", "y-r1-a", "y-r1-b", "y-r3-a"];
    let nodes = names.map(|name| node(name).gpus(8).label("block", &name[..1]).label("rack", &name[2..4]));
    Server::on(&[&nodes[..], &[node("cpu")]].concat()).await
}

/// Says how many pods each topology domain holds, as in "x/r1:3 x/r2:1".
fn domains(answer: &PlaceResponse) -> String {
    let describe = |domain: &TopologyDomain| {
        let path = domain.path.iter().map(|level| &level.value).join("/");
        let pods: u32 = domain.pods.values().sum();
        format!("{path}:{pods}")
    };
    answer.domains.iter().map(describe).join(" ")
}

#[tokio::test]
async fn the_tightest_domain_is_chosen_or_else_the_fewest() {
    let server = racks().await;
    let levels = |constraint: Value| Object(json!({"levels": ["block", "rack"]})).with(constraint).0;

    for (count, constraint, fits, expected) in [
        (1, json!({"required": "rack"}), true, "y/r3:1"),
        (3, json!({"required": "rack"}), true, "x/r1:3"),
        (4, json!({"required": "rack"}), false, "x/r1:3 x/r2:2 y/r1:2 y/r3:1"),
        (3, json!({"required": "block"}), true, "y:3"),
        (4, json!({"preferred": "rack"}), true, "x/r1:3 x/r2:1"),
        (6, json!({"preferred": "rack"}), true, "x/r1:3 x/r2:2 y/r3:1"),
        (6, json!({"preferred": "rack", "required": "block"}), false, "x:5 y:3"),
    ] {
        let answer = server.place_within(workers(count, 8), levels(constraint.clone())).await;
        assert_eq!(
            (answer.fits, answer.proven, &*domains(&answer)),
            (fits, true, expected),
            "{count} with {constraint}"
        );
    }

    let launcher = job_of(1, &pod("launcher").spec(json!({"nodeSelector": {HOST: "cpu"}})));
    let job = documents(&[launcher, workers(3, 8)]);
    assert!(!server.place_within(&job, json!({"required": "rack"})).await.fits);
    assert!(server.place_within(&job, json!({"required": "rack", "podSets": ["worker"]})).await.fits);
    assert!(server.place_within(&job, json!({"preferred": "rack"})).await.fits);
}

#[tokio::test]
async fn kueue_annotations_give_each_pod_set_or_group_its_domain() {
    let server = racks().await;
    let job = |masters: u32, workers: u32, group: Option<&str>| {
        let annotations =
            json!({"kueue.x-k8s.io/podset-required-topology": "rack", "kueue.x-k8s.io/podset-group-name": group});
        let template = json!({"metadata": {"annotations": annotations}, "spec": pod("any").gpus(8).0["spec"]});
        let role = |replicas| json!({"replicas": replicas, "template": template});
        object("kubeflow.org/v1", "PyTorchJob", "job")
            .spec(json!({"pytorchReplicaSpecs": {"Master": role(masters), "Worker": role(workers)}}))
    };
    let levels = json!({"levels": [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]});
    let topology = object("kueue.x-k8s.io/v1beta2", "Topology", "default").spec(levels);
    let place = async |job| server.place(documents(&[job, topology.clone()])).await;

    assert_eq!(domains(&place(job(1, 2, None)).await), "x/r2:2 y/r3:1");
    assert_eq!(domains(&place(job(1, 2, Some("both"))).await), "x/r1:3");
    assert!(!place(job(1, 3, Some("both"))).await.fits);
    assert_eq!(domains(&server.place(job(0, 5, None)).await), "r1:5", "without levels, the label is the path");
}

#[tokio::test]
async fn an_elastic_job_gets_as_many_as_fit_in_the_roomiest_domain() {
    let server = racks().await;
    let elastic = |minimum: &str| {
        workers(6, 8).with(json!({"metadata": {"annotations": {"kueue.x-k8s.io/job-min-parallelism": minimum}}}))
    };
    let answer = server.place_within(elastic("2"), json!({"required": "block"})).await;
    assert_eq!((answer.fits, answer.pod_sets[0].min_count, &*domains(&answer)), (true, 2, "x:5"));
    assert!(!server.place_within(elastic("6"), json!({"required": "block"})).await.fits);
}

#[tokio::test]
async fn capacity_is_broken_down_with_the_gpus_that_it_leaves() {
    let cluster = [
        node("whole").gpus(8).label("pool", "a"),
        node("short-of-cpu").gpus(8).resource("cpu", "8").label("pool", "a"),
        node("tainted").gpus(8).taint("team", "other", "NoSchedule").label("pool", "b"),
        node("used").gpus(8),
        pod("old").gpus(6).on("used"),
    ];
    let answer = Server::on(&cluster).await.capacity(pod("job").gpus(3).resource("cpu", "8"), "pool").await;
    let gpus = |free, unusable, stranded| Some(GpuUse { free, unusable, stranded });

    assert_eq!((answer.count, answer.exact, answer.node_count, answer.gpus), (3, true, 2, gpus(26, 17, 9)));

    let groups = answer.groups.iter().map(|group| (group.value.as_deref(), group.count, group.gpus)).collect_vec();
    assert_eq!(groups, [(Some("a"), 3, gpus(16, 7, 7)), (Some("b"), 0, gpus(8, 8, 0)), (None, 0, gpus(2, 2, 2))]);
}

#[tokio::test]
async fn each_job_of_a_queue_sees_those_that_start_before_it() {
    let server = Server::on(&gpu_nodes(["a", "b", "c"])).await;
    let jobs = [1, 1, 2, 1, 1].map(|count| QueuedJob { workload: manifest(workers(count, 8)), ..Default::default() });

    for (strict_order, starts, fits) in [(false, "yy-y-", "yy-y-"), (true, "yy---", "yy-yy")] {
        let request = PlaceQueueRequest { jobs: jobs.to_vec(), strict_order, ..Default::default() };
        let outcomes = server.placement().place_queue(request).await.unwrap().into_inner().jobs;

        let mark = |is_so| if is_so { 'y' } else { '-' };
        let started: String = outcomes.iter().map(|outcome| mark(outcome.starts)).collect();
        let fitted: String = outcomes.iter().map(|outcome| mark(outcome.placement.as_ref().unwrap().fits)).collect();
        assert_eq!((&*started, &*fitted), (starts, fits));
        assert_eq!(outcomes[2].placement.as_ref().unwrap().verdict(), Verdict::NotNow);
    }
}

#[tokio::test]
async fn a_request_can_narrow_the_nodes_or_the_sets_and_suppose_changes() {
    let server = Server::on(&gpu_nodes(["a", "b"])).await;
    let job = documents(&[job_of(1, &pod("master").gpus(8)), workers(2, 8)]);

    for (fields, layout) in [
        (json!({}), ""),
        (json!({"workload": {"podSet": "worker"}}), "a:1 b:1"),
        (json!({"workload": {"podSet": "master"}, "candidates": {"names": ["b"]}}), "b:1"),
        (json!({"whatIf": {"changes": [{"addNodes": node("new").gpus(8).to_string()}]}}), "a:1 b:1 new:1"),
    ] {
        let request: PlaceRequest = message(Object(json!({"workload": {"manifest": job}})).with(fields).0);
        assert_eq!(server.placement().place(request).await.unwrap().into_inner().layout(), layout);
    }
}

#[tokio::test]
async fn what_is_too_large_or_makes_no_sense_is_refused() {
    let server = Server::on(&gpu_nodes(["a"])).await;
    assert_eq!(server.place(workers(100_000, 1)).await.progress(), "worker 8/100000");

    for (count, topology, field) in [
        (100_001, json!({}), "workload"),
        (1, json!({"levels": ["block"], "required": "rack"}), "topology"),
        (1, json!({"levels": ["block", "rack"], "required": "rack", "preferred": "block"}), "topology.preferred"),
        (1, json!({"required": "rack", "podSets": ["other"]}), "topology.pod_sets"),
    ] {
        let request = PlaceRequest {
            workload: manifest(workers(count, 1)),
            topology: Some(message(topology)),
            ..Default::default()
        };
        assert_eq!(faulty_fields(&server.placement().place(request).await.unwrap_err()), [field]);
    }

    for (second, phrase) in [(workers(60_000, 1).to_string(), "has 120000 pods"), ("kind: Job".into(), "jobs[1]: ")] {
        let jobs = [workers(60_000, 1).to_string(), second]
            .map(|text| QueuedJob { workload: manifest(text), ..Default::default() });
        let request = PlaceQueueRequest { jobs: jobs.into(), ..Default::default() };
        assert_mentions(server.placement().place_queue(request).await.unwrap_err().message(), &[phrase]);
    }

    let answer = server.place_within(workers(1, 1), json!({"required": "rakc"})).await;
    assert_warns(&answer.warnings, WarningKind::UnknownName, &["rakc"]);
}

#[test]
fn the_commands_show_the_answer_and_exit_by_it() {
    let example = std::fs::read_to_string("examples/distributed.yaml").unwrap();
    for (command, replicas, code, phrases) in [
        ("place", 3, 0, &["FITS: 4 pods on 1 node.", "1 master, 3 worker"][..]),
        ("place", 9, 1, &["NOT NOW: room for 8 of 10 pods", "zone=zone-a  7 worker", "Pod 8 of worker"]),
        ("wait", 99, 1, &["NEVER"]),
        ("capacity", 3, 0, &["Room for 13 more pods of worker", "1 stranded"]),
    ] {
        let manifest = example.replace("replicas: 3", &format!("replicas: {replicas}"));
        let outcome = landfall_reading(manifest, &[command, "--demo", "-f", "-"]);
        assert_eq!(outcome.code, code, "{outcome:?}");
        assert_mentions(&outcome.stdout, phrases);
    }
}
