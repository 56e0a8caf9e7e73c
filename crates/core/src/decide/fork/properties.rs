//! Property tests of [`Fork`]: random runs of its operations, on small clusters with claims, volumes and ports.

use std::sync::Arc;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Fork, Replacement, Reservation};
use crate::budget::Budget;
use crate::decide::{AdmittedPod, Candidates, Diagnosis, Pipeline, PodQuery, rank};
use crate::index::{Slot, Snapshot};
use crate::manifest::{Decoder, Workload};
use crate::model::{
    Event, Key, Kind, Node, PersistentVolume, PersistentVolumeClaim, PodInfo, ResourceClaim, Settings, Stored, names,
};

const RUNS: u64 = 60;
const OPERATIONS_PER_RUN: usize = 30;
const NODES: [&str; 3] = ["a", "b", "c"];
/// How many kinds of pod [`pod`] makes.
const POD_VARIANTS: usize = 7;

fn decode(kind: Kind, object: &Value) -> Event {
    Decoder::default().decode(kind, &object.to_string()).unwrap()
}

/// Each node has two devices and two local volumes.
fn empty_cluster() -> Snapshot {
    let mut cluster = Snapshot::default();
    let mut add = |kind, name: &str, mut object: Value| {
        object["metadata"]["name"] = name.into();
        cluster.apply(&decode(kind, &object));
    };
    let one_gpu = json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}});
    add(Kind::DeviceClass, "gpu", json!({}));
    add(Kind::ResourceClaimTemplate, "own", json!({"spec": {"spec": one_gpu}}));
    add(Kind::ResourceClaim, "shared", json!({"spec": one_gpu}));
    let local = json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    add(Kind::StorageClass, "local", local);

    for node in NODES {
        let status = json!({"allocatable": {"cpu": 8, "pods": 6}});
        add(Kind::Node, node, json!({"metadata": {"labels": {names::HOSTNAME: node}}, "status": status}));
        let pool = json!({"name": node, "resourceSliceCount": 1});
        let devices = json!([{"name": "first"}, {"name": "second"}]);
        add(
            Kind::ResourceSlice,
            node,
            json!({"spec": {"driver": "gpu", "nodeName": node, "pool": pool, "devices": devices}}),
        );
        for number in 0..2 {
            let on_node = json!({"matchExpressions": [{"key": names::HOSTNAME, "operator": "In", "values": [node]}]});
            let spec = json!({
                "storageClassName": "local",
                "capacity": {"storage": "1Gi"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
            });
            add(
                Kind::PersistentVolume,
                &format!("{node}{number}"),
                json!({"spec": spec, "status": {"phase": "Available"}}),
            );
        }
    }
    cluster
}

fn pod(name: &str, variant: usize) -> Arc<PodInfo> {
    let container = json!({"name": "main", "image": "app", "resources": {"requests": {"cpu": 2}}});
    let mut spec = json!({"containers": [container]});
    let mut controller = "ReplicaSet";
    match variant {
        0 => spec["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": "own"}]),
        1 => spec["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": "shared"}]),
        2 => {
            let claim = json!({"spec": {"storageClassName": "local"}});
            spec["volumes"] = json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": claim}}]);
        }
        3 => spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]),
        4 => {
            let term = json!({"topologyKey": names::HOSTNAME, "labelSelector": {"matchLabels": {"variant": "4"}}});
            spec["affinity"]["podAntiAffinity"] = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
        }
        5 => controller = "DaemonSet",
        _ => spec["containers"][0]["resources"]["requests"]["cpu"] = 7.into(),
    }
    let owner = json!({"kind": controller, "name": "owner", "controller": true});
    let metadata = json!({"name": name, "labels": {"variant": variant.to_string()}, "ownerReferences": [owner]});
    let Event::Apply(object) = decode(Kind::Pod, &json!({"metadata": metadata, "spec": spec})) else {
        panic!("the pod has not finished")
    };
    PodInfo::within(&object).unwrap().clone()
}

fn with_pipeline<R>(cluster: &Snapshot, pod: &Arc<PodInfo>, ask: impl FnOnce(&Pipeline<'_>) -> R) -> R {
    let workload = Workload::of_pod_info(pod);
    let settings = Settings::default();
    let candidates = Candidates::default();
    let budget = Budget::default();
    let set = &workload.pod_sets[0];
    let query =
        PodQuery { cluster, settings: &settings, workload: &workload, set, candidates: &candidates, budget: &budget };
    let admitted = AdmittedPod::new(query).unwrap();
    ask(&Pipeline::new(&admitted.cycle(), &admitted.candidates))
}

/// All that the rules say of each kind of pod, on each node by name.
fn answers(cluster: &Snapshot) -> Vec<String> {
    let answer = |pipeline: &Pipeline<'_>| {
        let feasible = pipeline.feasible();
        let diagnosis = Diagnosis::new(pipeline);
        let worth_waiting_for = diagnosis.worth_waiting_for();
        let ranking = rank(pipeline.cycle, &feasible, 1);
        let on_node = |node: Slot| {
            let score = feasible.contains(node).then(|| ranking.breakdown(node).total);
            let details = diagnosis.blockers(node).into_iter().map(|blocker| blocker.detail).collect_vec();
            format!("{} {score:?} {} {details:?}", cluster.nodes.name(node), worth_waiting_for.contains(node))
        };
        cluster.nodes.in_order(cluster.nodes.all()).map(on_node).join("\n")
    };
    (0..POD_VARIANTS).map(|variant| with_pipeline(cluster, &pod("probe", variant), answer)).collect()
}

/// Binds the pod to any feasible node, and says whether there was one.
fn bind_somewhere(fork: &mut Fork, pod: &Arc<PodInfo>, random: &mut Rng) -> bool {
    let choice = with_pipeline(fork.snapshot(), pod, |pipeline| {
        let node = random.choice(pipeline.feasible().ones().collect_vec())?;
        Some((node, Reservation::on(node, pipeline, &pod.key.name)))
    });
    let Some((node, reservation)) = choice else { return false };
    fork.bind(PodInfo::clone(pod), node, reservation);
    true
}

fn apply_random_operation(fork: &mut Fork, new_pod_name: &str, random: &mut Rng) {
    let cluster = fork.snapshot().clone();
    let any_pod = random.choice(cluster.catalog.all::<PodInfo>().map(|pod| &pod.key).sorted());
    let any_node = random.choice(cluster.nodes.all().ones().collect_vec());
    match (random.u32(..12), any_pod, any_node) {
        (0 | 1, Some(key), _) => drop(fork.evict(key)),
        (2 | 3, Some(key), _) => {
            let evicted = fork.evict(key).unwrap();
            if let Replacement::Pod(replacement) = fork.replacement_for(&evicted) {
                bind_somewhere(fork, &replacement, random);
            }
        }
        (4, _, Some(node)) => {
            let mut cordoned = Node::clone(cluster.nodes.get(node));
            cordoned.set_cordon(random.bool());
            fork.put_node(cordoned);
        }
        (5, _, Some(node)) => {
            fork.remove_node(node);
            if random.bool() {
                fork.put_node(Node::clone(cluster.nodes.get(node)));
            }
        }
        (6, ..) => fork.deallocate(random.choice(cluster.catalog.all::<ResourceClaim>().collect_vec()).unwrap()),
        _ => drop(bind_somewhere(fork, &pod(new_pod_name, random.usize(..POD_VARIANTS)), random)),
    }
}

/// No device or volume is held twice, or by a pod that is gone.
fn assert_holdings_are_consistent(cluster: &Snapshot, seed: u64) {
    let mut devices = Vec::new();
    for claim in cluster.catalog.all::<ResourceClaim>() {
        let consumers = &claim.status.reserved_for;
        assert_eq!(claim.status.allocation.is_some(), !consumers.is_empty(), "seed {seed}: {claim:?}");
        assert!(consumers.iter().all(|pod| cluster.pod(&Key::new("default", &pod.name)).is_some()), "seed {seed}");
        devices.extend(claim.status.allocation.iter().flat_map(|allocation| &allocation.devices.results));
    }
    assert!(devices.iter().all_unique(), "seed {seed}: {devices:?}");

    let pods_with_volumes = cluster.catalog.all::<PodInfo>().filter(|pod| !pod.spec().volumes.is_empty()).count();
    let bound_volumes = cluster.catalog.all::<PersistentVolume>().filter(|volume| volume.spec.claim_ref.is_some());
    assert_eq!(cluster.catalog.all::<PersistentVolumeClaim>().count(), pods_with_volumes, "seed {seed}");
    assert_eq!(bound_volumes.count(), pods_with_volumes, "seed {seed}");
}

#[test]
fn any_run_of_operations_equals_a_fresh_index_of_the_same_objects() {
    let original = empty_cluster();
    let original_answers = answers(&original);
    let mut most_claims = 0;
    for seed in 0..RUNS {
        let random = &mut Rng::with_seed(seed);
        let mut fork = Fork::of(&original);
        for step in 0..OPERATIONS_PER_RUN {
            apply_random_operation(&mut fork, &format!("pod-{step}"), random);
            assert_holdings_are_consistent(fork.snapshot(), seed);
            most_claims = most_claims.max(fork.snapshot().catalog.count(Kind::ResourceClaim));
        }

        let mut fresh = Snapshot::default();
        fresh.extend(fork.snapshot().objects().cloned().map(Event::Apply));
        assert_eq!(answers(fork.snapshot()), answers(&fresh), "seed {seed}");
    }
    assert!(most_claims > 3, "the runs hardly allocate devices");
    assert_eq!(answers(&original), original_answers, "a fork changed its original");
}

#[test]
fn evicting_a_pod_gives_back_all_that_binding_it_took() {
    let original = empty_cluster();
    let random = &mut Rng::with_seed(0);
    // Variant 2 is left out, since a local volume is not used again once its claim is deleted.
    for variant in (0..POD_VARIANTS).filter(|&variant| variant != 2) {
        let mut fork = Fork::of(&original);
        let pod = pod("visitor", variant);
        assert!(bind_somewhere(&mut fork, &pod, random));
        assert_ne!(answers(fork.snapshot()), answers(&original), "variant {variant}");
        fork.evict(&pod.key);
        assert!(fork.snapshot().objects().eq(original.objects()), "variant {variant}");
    }
}
