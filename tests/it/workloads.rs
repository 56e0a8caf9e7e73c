//! Tests that a manifest is judged as the first pod that its controller would create, with the objects beside it.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::{FilterRequest, PodSetInfo, WarningKind};
use crate::support::{
    GPU, NOWHERE, Object, Server, ZONE, assert_mentions, assert_only_missing_kind_warnings, assert_warns, bound_volume,
    documents, faulty_fields, gpu_class, gpu_request, message, node, object, pod, pod_claiming, slice, volume_claim,
    zonal_class,
};

const REPLICATED: [&str; 3] = ["Deployment", "ReplicaSet", "StatefulSet"];

/// Builds a controller of this kind that runs three copies of the pod at once, labelled `app=train`.
fn controller(kind: &str, pod: Object) -> Object {
    let pod = pod.label("app", "train");
    let template = pod.clone().spec(json!({"restartPolicy": "Never"})).template();
    let job = json!({"parallelism": 3, "template": template});
    match kind {
        "Job" => object("batch/v1", kind, "train").spec(job),
        "CronJob" => {
            object("batch/v1", kind, "train").spec(json!({"schedule": "@daily", "jobTemplate": {"spec": job}}))
        }
        _ => object("apps/v1", kind, "train")
            .spec(json!({"replicas": 3, "selector": {"matchLabels": {"app": "train"}}, "template": pod.template()})),
    }
}

/// Starts a server with the nodes `east` and `west`, each in the zone of its name, and these other objects.
async fn two_zones(others: &[Object]) -> Server {
    Server::on(&[&["east", "west"].map(|zone| node(zone).label(ZONE, zone)), others].concat()).await
}

#[tokio::test]
async fn each_kind_is_judged_by_its_template_and_faults_are_placed_within_it() {
    let server = Server::on(&[node("large").gpus(8), node("small").gpus(4)]).await;
    for kind in REPLICATED.into_iter().chain(["Job", "CronJob"]) {
        let answer = server.filter(controller(kind, pod("p").gpus(8))).await;
        assert_eq!(answer.nodes, ["large"], "{kind}");
        assert_eq!(answer.pod_set, Some(message(json!({"name": "train", "count": 3}))), "{kind}");
        assert_only_missing_kind_warnings(&answer.warnings);

        let status = server.refusal(controller(kind, pod("p").spec(json!({"nodeSelector": {"spot": true}})))).await;
        let template = if kind == "CronJob" { "spec.jobTemplate.spec.template" } else { "spec.template" };
        assert_eq!(faulty_fields(&status), [format!("{template}.spec.nodeSelector.spot")]);
    }
}

#[tokio::test]
async fn a_job_runs_no_more_pods_at_once_than_it_has_completions() {
    let answer = two_zones(&[]).await.filter(controller("Job", pod("p")).spec(json!({"completions": 2}))).await;
    assert_eq!(answer.pod_set.unwrap().count, 2);
}

#[tokio::test]
async fn a_selector_that_misses_its_own_template_is_refused() {
    let server = two_zones(&[]).await;
    for kind in REPLICATED {
        let mismatched = controller(kind, pod("p")).spec(json!({"selector": {"matchLabels": {"app": "other"}}}));
        assert_eq!(faulty_fields(&server.refusal(mismatched).await), ["spec.selector"]);
    }
}

#[tokio::test]
async fn the_pod_has_the_labels_that_its_controller_adds() {
    for (kind, labels) in [
        ("Job", json!({"job-name": "train", "batch.kubernetes.io/job-name": "train"})),
        ("StatefulSet", json!({"statefulset.kubernetes.io/pod-name": "train-0", "apps.kubernetes.io/pod-index": "0"})),
    ] {
        let term = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": ZONE});
        let repelling = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let server = two_zones(&[pod("guard").spec(json!({"affinity": repelling})).on("east")]).await;
        assert_eq!(server.fits_on(controller(kind, pod("p"))).await, ["west"], "{kind}");
        assert_eq!(server.fits_on(controller("ReplicaSet", pod("p"))).await, ["east", "west"]);
    }
}

#[tokio::test]
async fn default_spreading_follows_the_owner_or_a_service() {
    let sibling = pod("sibling").label("app", "train").label("pod-template-hash", "5d4f8");
    let server = two_zones(&[sibling.on("east")]).await;
    let spread = async |text: String| server.scores_by("PodTopologySpread", text).await;
    let alone = |kind| controller(kind, pod("p")).to_string();
    // Raw scores: round(2 ln 4 + 6) = 9 beside the sibling, and 6 away from it. 100 * 6 / 9 is 66, at weight 2.
    let away_from_the_sibling = [132, 200];

    assert_eq!(spread(alone("ReplicaSet")).await, away_from_the_sibling);
    assert_eq!(spread(alone("StatefulSet")).await, away_from_the_sibling);
    assert_eq!(spread(alone("Deployment")).await, [200, 200], "a new revision has no siblings yet");
    assert_eq!(spread(alone("Job")).await, [0; 0], "the scheduler does not spread a Job");

    let service = object("v1", "Service", "train").spec(json!({"selector": {"app": "train"}}));
    assert_eq!(spread(documents(&[controller("Job", pod("p")), service])).await, away_from_the_sibling);
}

#[tokio::test]
async fn an_ephemeral_volume_gets_its_claim_and_the_default_class() {
    let is_default = json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}});
    let server = two_zones(&[zonal_class("fast", "east"), zonal_class("usual", "west").with(is_default)]).await;
    for (class, zone) in [(json!("fast"), "east"), (Value::Null, "west")] {
        let claim = volume_claim("", "").spec(json!({"storageClassName": class}));
        let volume = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim.0["spec"]}}});
        assert_eq!(server.fits_on(controller("Job", pod("p").spec(json!({"volumes": [volume]})))).await, [zone]);
    }
}

#[tokio::test]
async fn a_stateful_set_reuses_the_claim_of_its_first_ordinal_or_else_makes_one() {
    let [claim, volume] = bound_volume("data-train-0", "west");
    let server = two_zones(&[zonal_class("fast", "east"), claim, volume]).await;
    let set =
        controller("StatefulSet", pod("p")).spec(json!({"volumeClaimTemplates": [volume_claim("data", "fast").0]}));
    assert_eq!(server.fits_on(&set).await, ["west"]);
    assert_eq!(server.fits_on(set.spec(json!({"ordinals": {"start": 5}}))).await, ["east"]);
}

#[tokio::test]
async fn a_claim_and_class_in_the_manifest_count_for_that_request_alone() {
    let server = two_zones(&[]).await;
    let reader = pod("p").mounting("corpus");
    let together = documents(&[reader.clone(), volume_claim("corpus", "fast"), zonal_class("fast", "west")]);
    assert_eq!(server.fits_on(together).await, ["west"]);
    assert_mentions(
        &server.explain(reader, &[]).await.scheduler_message,
        &[r#"persistentvolumeclaim "corpus" not found"#],
    );
}

#[tokio::test]
async fn applying_a_bound_claim_again_leaves_it_bound() {
    let server = two_zones(&bound_volume("corpus", "east")).await;
    assert_eq!(server.fits_on(documents(&[pod("p").mounting("corpus"), volume_claim("corpus", "")])).await, ["east"]);
}

#[tokio::test]
async fn a_device_class_and_template_in_the_manifest_count_as_created() {
    let server = two_zones(&[slice("west", [json!({})])]).await;
    let [claimant, template] = pod_claiming(gpu_request(1, json!([])));
    assert_eq!(server.fits_on(documents(&[claimant.clone(), template.clone()])).await, NOWHERE);
    assert_eq!(server.fits_on(documents(&[controller("Job", claimant), template, gpu_class()])).await, ["west"]);
}

#[tokio::test]
async fn a_priority_class_in_the_manifest_lets_the_pod_preempt_even_past_a_budget() {
    let budget = object("policy/v1", "PodDisruptionBudget", "web").namespace("default");
    let budget = budget.spec(json!({"selector": {"matchLabels": {"app": "web"}}}));
    let server = Server::on(&[node("a").gpus(8), pod("web").label("app", "web").gpus(8).on("a"), budget]).await;
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 1000}));
    let urgent = documents(&[class, pod("p").gpus(1).spec(json!({"priorityClassName": "high"}))]);
    let victim = json!({"namespace": "default", "name": "web"});
    let plan = message(json!({"node": "a", "victims": ["default/web"], "victimRefs": [victim], "budgetViolations": 1}));
    assert_eq!(server.explain(urgent, &["a"]).await.preemption, Some(plan));
}

#[tokio::test]
async fn a_limit_range_and_runtime_class_in_the_manifest_shape_the_request() {
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "2"}}]});
    let class = json!({"handler": "kata", "overhead": {"podFixed": {"cpu": "250m"}},
                       "scheduling": {"nodeSelector": {ZONE: "west"}}});
    let text = documents(&[
        pod("p").spec(json!({"runtimeClassName": "kata"})),
        object("v1", "LimitRange", "defaults").spec(limits),
        object("node.k8s.io/v1", "RuntimeClass", "kata").with(class),
        object("v1", "ConfigMap", "ignored"),
    ]);
    let explained = two_zones(&[]).await.explain(text, &["west"]).await;

    assert_eq!(
        explained.requests.iter().map(|request| (&*request.resource, request.amount)).collect_vec(),
        [("cpu", 2250)]
    );
    assert_eq!((explained.feasible_count, explained.nodes[0].blockers.len()), (1, 0));
}

#[tokio::test]
async fn the_requests_namespace_is_for_objects_that_name_none() {
    let server = two_zones(&[pod("cache").namespace("ml").label("app", "cache").on("east")]).await;
    let job = controller("Job", pod("p").requiring("podAffinity", "cache", ZONE));
    let request: FilterRequest = message(json!({"workload": {"manifest": job.to_string(), "namespace": "ml"}}));
    assert_eq!(server.placement().filter(request).await.unwrap().into_inner().nodes, ["east"]);
    assert_eq!(server.fits_on(&job).await, NOWHERE);
    assert_eq!(server.fits_on(job.namespace("ml")).await, ["east"]);
}

#[tokio::test]
async fn extended_resource_toleration_is_a_setting_and_helps_only_pods_that_ask_for_the_resource() {
    let cluster = [node("gpu").gpus(8).taint(GPU, "present", "NoSchedule")];
    let upstream = Server::on(&cluster).await.explain(pod("p").gpus(1), &["gpu"]).await;
    assert_eq!(upstream.feasible_count, 0);
    assert_warns(&upstream.warnings, WarningKind::ExtendedResourceToleration, &["--extended-resource-toleration"]);
    let managed = Server::configured(&cluster, &["--extended-resource-toleration"]).await;
    assert_eq!(managed.fits_on(pod("p").gpus(1)).await, ["gpu"]);
    assert_eq!(managed.fits_on(pod("p")).await, NOWHERE);
}

#[tokio::test]
async fn of_several_workloads_the_one_with_most_gpus_is_judged_unless_another_is_named() {
    let server = Server::on(&[node("cpu"), node("gpu").gpus(8)]).await;
    let text = documents(&[pod("launcher"), pod("evaluator").gpus(4), controller("Job", pod("p").gpus(2))]);

    for (asked, nodes, set) in [
        ("", vec!["gpu"], json!({"name": "train", "count": 3, "others": ["launcher", "evaluator"]})),
        ("launcher", vec!["cpu", "gpu"], json!({"name": "launcher", "count": 1, "others": ["evaluator", "train"]})),
    ] {
        let request: FilterRequest = message(json!({"workload": {"manifest": text, "podSet": asked}}));
        let answer = server.placement().filter(request).await.unwrap().into_inner();
        assert_eq!(answer.nodes, nodes);
        assert_eq!(answer.pod_set, Some(message::<PodSetInfo>(set)));
    }
}

#[tokio::test]
async fn a_manifest_without_a_workload_says_what_it_found() {
    let status = two_zones(&[]).await.refusal(object("v1", "ConfigMap", "settings")).await;
    assert_mentions(status.message(), &["no workload", "Deployment", "ConfigMap"]);
}

#[tokio::test]
async fn a_document_with_pods_that_landfall_cannot_read_is_a_warning() {
    let unknown = object("example.com/v1", "Trainer", "large").spec(json!({"template": pod("p").gpus(80).template()}));
    let answer = two_zones(&[]).await.filter(documents(&[pod("small"), unknown])).await;
    assert_warns(&answer.warnings, WarningKind::NotModelled, &["Trainer"]);
}

#[tokio::test]
async fn the_manifest_of_a_running_pod_is_not_blocked_by_that_pod() {
    let running = pod("p").gpus(5).on("a").with(json!({"metadata": {"uid": "1"}}));
    assert_eq!(Server::on(&[node("a").gpus(8), running.clone()]).await.fits_on(running).await, ["a"]);
}
