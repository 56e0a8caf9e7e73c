//! Tests of what changes with the Kubernetes release.
//!
//! The cases `tests/cases/version-*` have what real schedulers said. These tests are for what could not be recorded,
//! such as all of 1.37. What they expect is read from Kubernetes' source.

use serde_json::json;

use crate::proto::blocker::Detail;
use crate::proto::{FilterRequest, MissingDriver, UndeclaredFeature, WarningKind};
use crate::support::{
    CSI_DRIVER, Object, Server, ZONE, assert_error, assert_mentions, assert_only_missing_kind_warnings, assert_warns,
    faulty_fields, landfall, manifest, message, node, object, pod, volume_claim, zonal_class,
};

async fn running(version: &str, cluster: &[Object]) -> Server {
    Server::configured(cluster, &["--kubernetes-version", version]).await
}

#[tokio::test]
async fn the_version_is_the_flags_else_the_sources_else_the_newest_kubelets_else_the_recorded_one() {
    let kubelet = |name, version| node(name).with(json!({"status": {"nodeInfo": {"kubeletVersion": version}}}));
    let kubelets = [kubelet("a", "v1.35.9"), kubelet("b", "v1.35.10-eks-113cf36"), kubelet("c", "v1.34.1+k3s1")];
    let source = Object(json!({"apiVersion": "landfall/v1", "kind": "ClusterInfo", "kubernetesVersion": "v1.36.2"}));
    let with_source = [&kubelets[..], &[source]].concat();

    for (server, version) in [
        (running("1.34.1", &with_source).await, "v1.34.1"),
        (Server::on(&with_source).await, "v1.36.2"),
        (Server::on(&kubelets).await, "v1.35.10"),
        (Server::on(&[node("a")]).await, "v1.34.3"),
    ] {
        let status = server.status().await;
        assert_eq!((&*status.kubernetes_version, status.warnings), (version, vec![]));
    }

    assert_error(&landfall(&["status", "--demo", "--kubernetes-version", "latest"]), &["latest", "1.34"]);
}

#[tokio::test]
async fn a_release_outside_the_modelled_range_is_answered_as_the_nearest_with_a_warning() {
    let cluster = [node("a"), node("b")];
    let job = pod("p").resource("cpu", "32");

    for (version, nearest) in [("1.29.4", "1.31"), ("1.40.0", "1.37")] {
        let server = running(version, &cluster).await;
        let answer = server.score(&job).await;
        let of_nearest = running(nearest, &cluster).await.score(&job).await;
        assert_eq!(answer.nodes, of_nearest.nodes);
        assert_only_missing_kind_warnings(&of_nearest.warnings);
        assert_warns(&answer.warnings, WarningKind::KubernetesVersion, &[version, nearest]);
        assert_warns(&server.status().await.warnings, WarningKind::KubernetesVersion, &[version]);
    }
}

fn with_priority(pod: Object, priority: i32) -> Object {
    pod.spec(json!({"priority": priority}))
}

fn high_class() -> Object {
    object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 100}))
}

fn urgent(cores: &str) -> Object {
    pod("p").resource("cpu", cores).spec(json!({"priorityClassName": "high"}))
}

#[tokio::test]
async fn from_1_37_the_message_drops_the_part_on_claims_and_reports_a_preemption() {
    let server = running("1.37", &[node("a"), high_class(), pod("running").resource("cpu", "64").on("a")]).await;
    let opening = "0/1 nodes are available: 1 Insufficient cpu. preemption:";

    let said = server.explain(pod("p").resource("cpu", "1"), &[]).await.scheduler_message;
    assert_eq!(said, format!("{opening} 0/1 nodes are available: 1 No preemption victims found for incoming pod."));
    let said = server.explain(urgent("1"), &[]).await.scheduler_message;
    assert_eq!(said, format!("{opening} found a potential placement for pod on node a, preempting 1 victims"));
}

#[tokio::test]
async fn from_1_37_a_victim_that_violates_one_budget_is_not_charged_to_the_next() {
    let budget = |name, label: &str, allowed| {
        let spec = json!({"selector": {"matchLabels": {label: "yes"}}});
        let budget = object("policy/v1", "PodDisruptionBudget", name).namespace("default").spec(spec);
        budget.with(json!({"status": {"disruptionsAllowed": allowed}}))
    };
    let victim = |name, priority| with_priority(pod(name), priority).resource("cpu", "32").label("any", "yes").on("a");
    let cluster = [
        node("a"),
        high_class(),
        budget("first", "strict", 0),
        budget("second", "any", 1),
        victim("under-both", 2).label("strict", "yes"),
        victim("under-second", 1),
    ];

    for (version, violations) in [("1.36", 2), ("1.37", 1)] {
        let preemption = running(version, &cluster).await.explain(urgent("64"), &[]).await.preemption.unwrap();
        assert_eq!(preemption.budget_violations, violations);
    }
}

/// How many cores the pod holds on a node of 64.
async fn cores_held(version: &str, running_pod: &Object) -> i64 {
    let server = running(version, &[node("a"), running_pod.clone().on("a")]).await;
    match &server.blockers(pod("p").resource("cpu", "64"), "a").await[0].detail {
        Some(Detail::Shortfall(shortfall)) => shortfall.used / 1000,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn from_1_37_a_resizing_pod_holds_the_largest_of_its_totals() {
    let cores = |count: u32| json!({"cpu": count.to_string()});
    let container = |name, count| json!({"name": name, "image": "app:1", "resources": {"requests": cores(count)}});
    let status = |name, count| json!({"name": name, "allocatedResources": cores(count), "resources": {"requests": cores(count)}});
    let two_containers = pod("running").spec(json!({"containers": [container("one", 1), container("other", 4)]}));
    let with_status = |pod: &Object, status| pod.clone().with(json!({"status": status}));

    let trading_cores =
        with_status(&two_containers, json!({"containerStatuses": [status("one", 4), status("other", 1)]}));
    let sized_as_a_whole =
        with_status(&two_containers, json!({"allocatedResources": cores(6), "resources": {"requests": cores(7)}}));
    let infeasible = with_status(
        &two_containers,
        json!({
            "containerStatuses": [status("one", 1)],
            "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}],
        }),
    );
    let with_large_init = with_status(
        &two_containers.clone().spec(json!({"initContainers": [container("setup", 2)]})),
        json!({"initContainerStatuses": [status("setup", 9)]}),
    );
    let only_memory_in_spec = sized_as_a_whole.clone().spec(json!({"resources": {"requests": {"memory": "1Gi"}}}));

    for (running_pod, before, after) in [
        (trading_cores, 8, 5),
        (sized_as_a_whole, 5, 7),
        (infeasible, 5, 1),
        (with_large_init, 5, 9),
        (only_memory_in_spec, 5, 7),
    ] {
        assert_eq!((cores_held("1.36", &running_pod).await, cores_held("1.37", &running_pod).await), (before, after));
    }
}

#[tokio::test]
async fn from_1_37_pod_level_defaults_see_those_of_a_limit_range() {
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]});
    let cluster = [node("a"), object("v1", "LimitRange", "defaults").namespace("default").spec(limits)];
    let limited = pod("p").spec(json!({"resources": {"limits": {"cpu": "8"}}}));

    for (version, millicores) in [("1.36", 8000), ("1.37", 2000)] {
        assert_eq!(running(version, &cluster).await.explain(&limited, &[]).await.requests[0].amount, millicores);
    }
}

#[tokio::test]
async fn from_1_37_an_image_volume_raises_the_bound_of_image_locality() {
    let images = json!({"status": {"images": [{"names": ["weights:1"], "sizeBytes": 2000u64 << 20}]}});
    let cluster = [node("a").with(images), node("b")];
    let serving = pod("p").spec(json!({"volumes": [{"name": "model", "image": {"reference": "weights:1"}}]}));

    // Half the nodes have the image, so it counts as 1000 MiB. That is the bound for one image.
    for (version, scores) in [("1.36", [100, 0]), ("1.37", [49, 0])] {
        assert_eq!(running(version, &cluster).await.scores_by("ImageLocality", &serving).await, scores);
    }
}

#[tokio::test]
async fn a_missing_csi_driver_is_named_and_a_new_node_is_taken_to_get_it() {
    let driver =
        object("storage.k8s.io/v1", "CSIDriver", CSI_DRIVER).spec(json!({"preventPodSchedulingIfMissing": true}));
    let cluster = [node("a").label(ZONE, "x"), driver, zonal_class("disk", "x"), volume_claim("data", "disk")];
    let server = running("1.37", &cluster).await;
    let mounting = pod("p").mounting("data");

    let blockers = server.blockers(&mounting, "a").await;
    assert_eq!(blockers[0].detail, Some(Detail::MissingDriver(MissingDriver { driver: CSI_DRIVER.into() })));
    assert!(!blockers[0].transient);

    let what_if = message(json!({"changes": [{"copyNode": {"node": "a", "count": 1}}]}));
    let request = FilterRequest { workload: manifest(mounting), what_if, ..Default::default() };
    assert_eq!(server.placement().filter(request).await.unwrap().into_inner().nodes, ["a-copy-1"]);
}

#[tokio::test]
async fn gt_and_lt_tolerations_compare_plain_integers_behind_their_gate() {
    let tainted = |name, value| node(name).taint("sla", value, "NoSchedule");
    let cluster = [tainted("high", "990"), tainted("low", "80"), tainted("padded", "0990"), tainted("same", "900")];
    let tolerating =
        |operator, value| pod("p").spec(json!({"tolerations": [{"key": "sla", "operator": operator, "value": value}]}));

    let flags = ["--kubernetes-version", "1.35", "--feature-gates", "TaintTolerationComparisonOperators=true"];
    let server = Server::configured(&cluster, &flags).await;
    assert_eq!(server.fits_on(tolerating("Gt", "900")).await, ["high"]);
    assert_eq!(server.fits_on(tolerating("Lt", "900")).await, ["low"]);
    assert_eq!(server.fits_on(tolerating("Gt", "-1")).await, ["high", "low", "same"]);
    for value in ["", "+1", "01", "-0", "1.5", "9223372036854775808"] {
        assert_eq!(faulty_fields(&server.refusal(tolerating("Gt", value)).await), ["spec.tolerations[0].value"]);
    }

    let refusal = running("1.37", &cluster).await.refusal(tolerating("Gt", "900")).await;
    assert_mentions(refusal.message(), &["TaintTolerationComparisonOperators"]);
}

#[tokio::test]
async fn the_alpha_fields_of_a_pod_need_their_declared_features() {
    let in_user_namespace = pod("p").spec(json!({"hostNetwork": true, "hostUsers": false}));
    let mounts = json!([{"name": "scratch", "mountPath": "/scratch", "bindMountOptions": ["noexec"]}]);
    let with_options = pod("p").container(json!({"volumeMounts": mounts}));

    for (feature, needing) in
        [("UserNamespacesHostNetworkSupport", in_user_namespace), ("VolumeBindMountOptions", with_options)]
    {
        let cluster = [node("a"), node("b").with(json!({"status": {"declaredFeatures": [feature]}}))];
        let gates = format!("{feature}=true");
        let server = Server::configured(&cluster, &["--kubernetes-version", "1.37", "--feature-gates", &gates]).await;
        assert_eq!(server.fits_on(&needing).await, ["b"]);

        let undeclared = Detail::UndeclaredFeature(UndeclaredFeature { feature: feature.into() });
        assert_eq!(server.blockers(&needing, "a").await[0].detail, Some(undeclared));
    }
}

#[tokio::test]
async fn from_1_35_a_pod_that_only_waits_for_its_volume_holds_its_node_whatever_its_priority() {
    let nominated = |name: &str, conditions| {
        let status = json!({"status": {"nominatedNodeName": name, "conditions": conditions}});
        with_priority(pod(name), -1).resource("cpu", "64").mounting("data").with(status)
    };
    let failed = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
    let cluster = [node("chosen"), node("preempted"), nominated("chosen", json!([])), nominated("preempted", failed)];

    let small = pod("p").resource("cpu", "1");
    assert_eq!(running("1.34", &cluster).await.fits_on(&small).await, ["chosen", "preempted"]);
    assert_eq!(running("1.35", &cluster).await.fits_on(&small).await, ["preempted"]);
}
