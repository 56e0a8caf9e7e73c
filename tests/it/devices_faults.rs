//! Tests of devices that cannot be used though nobody has them: tainted ones, those of faulty pools, and those that
//! never became ready.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::{BlockerCause, Fix, FixStepKind, GpuShortage, Verdict, WarningKind, blocker, faulty_pool};
use crate::support::{
    GPU_DRIVER, NOWHERE, Object, Server, allocated_claim, assert_mentions, assert_warns, claiming, faulty_fields,
    gpu_request, job_of, node, partitionable_cards, pod, pod_claiming, request_with, slice, taint_rule, whole_cards,
};

fn one_gpu() -> Value {
    gpu_request(1, json!([]))
}

fn tainted_node() -> [Object; 3] {
    let taints = json!([{"key": "xid", "value": "79", "effect": "NoSchedule"}, {"key": "note", "effect": "Future"}]);
    [node("a-plain"), node("b"), slice("b", [json!({"taints": taints})])]
}

fn first_step_kinds(fixes: &[Fix]) -> Vec<FixStepKind> {
    fixes.iter().map(|fix| fix.steps[0].kind()).collect()
}

#[tokio::test]
async fn explain_names_a_device_taint_and_gives_a_manifest_that_tolerates_it() {
    let server = Server::with_devices("1.36.3", &tainted_node()).await;
    let answer = server.explain(claiming(one_gpu()), &[]).await;
    assert_eq!(answer.verdict(), Verdict::Never);
    assert_mentions(&answer.summary, &["on b,", "xid=79:NoSchedule on gpu-0"]);
    assert_eq!(answer.nodes[0].blockers[0].cause(), BlockerCause::DevicesTainted);

    assert_eq!(first_step_kinds(&answer.fixes), [FixStepKind::TolerateDeviceTaint, FixStepKind::RemoveDeviceTaint]);
    assert_eq!(server.fits_on(&answer.fixes[0].manifest).await, ["b"]);
    assert_eq!(server.status().await.gpus[0].free, 0);
}

#[tokio::test]
async fn a_template_in_the_cluster_has_to_be_created_again_to_tolerate_a_taint() {
    let [pod, template] = pod_claiming(one_gpu());
    let server =
        Server::with_devices("1.36.3", &[&tainted_node()[..], &[template.namespace("default")]].concat()).await;

    let step = server.explain(pod, &[]).await.fixes.remove(0).steps.remove(0);
    assert_eq!((step.kind(), step.changes_cluster), (FixStepKind::TolerateDeviceTaint, true));
    assert_mentions(&step.description, &["ResourceClaimTemplate wanted", "creating it again"]);
}

#[tokio::test]
async fn a_taint_rule_covers_the_devices_that_match_every_part_of_its_selector() {
    let nodes = [node("a"), whole_cards("a", 1), node("b"), whole_cards("b", 2)];
    for (version, selector, feasible) in [
        ("1.37.1", json!({"pool": "a"}), "b"),
        ("1.37.1", json!({"driver": GPU_DRIVER, "device": "gpu-0"}), "b"),
        ("1.37.1", json!({"driver": "other.example.com", "pool": "a"}), "a b"),
        ("1.37.1", json!({}), ""),
        ("1.37.1", json!(null), "a b"),
        ("1.37.0", json!(null), ""),
    ] {
        let server =
            Server::with_devices(version, &[&nodes[..], &[taint_rule("drain", selector.clone())]].concat()).await;
        assert_eq!(server.fits_on(claiming(one_gpu())).await.join(" "), feasible, "{version} {selector}");
    }
}

#[tokio::test]
async fn an_extended_resource_tolerates_nothing_so_the_fix_deletes_the_rule() {
    let server =
        Server::with_devices("1.37.1", &[node("a"), whole_cards("a", 1), taint_rule("repairs", json!({}))]).await;
    let tolerant = pod("train").gpus(1).spec(json!({"tolerations": [{"operator": "Exists"}]}));

    let answer = server.explain(tolerant, &[]).await;
    assert_eq!(answer.gpu_shortage(), GpuShortage::Unhealthy);
    assert_mentions(&answer.summary, &["DeviceTaintRule repairs"]);
    assert_eq!(first_step_kinds(&answer.fixes), [FixStepKind::RemoveDeviceTaint]);
}

#[tokio::test]
async fn explain_names_a_faulty_pool() {
    let of_two = |slice: Object| slice.spec(json!({"pool": {"resourceSliceCount": 2}}));
    let renamed = |slice: Object| slice.with(json!({"metadata": {"name": "second"}}));
    let [partitions, counters] = partitionable_cards("a", 1);
    let without_right =
        counters.spec(json!({"sharedCounters": [{"name": "gpu-0", "counters": {"left": {"value": "1"}}}]}));
    let half = of_two(whole_cards("a", 1));

    for (slices, fault, reason) in [
        (vec![half.clone()], faulty_pool::Fault::Incomplete, "cannot allocate all claims"),
        (vec![half.clone(), renamed(half)], faulty_pool::Fault::DuplicateDevice, "invalid resource pools"),
        (vec![partitions, without_right], faulty_pool::Fault::MissingCounter, "invalid resource pools"),
    ] {
        let server = Server::with_devices("1.36.3", &[&[node("a")], &slices[..]].concat()).await;
        let answer = server.explain(claiming(one_gpu()), &[]).await;
        assert_mentions(&answer.scheduler_message, &[reason]);
        assert_mentions(&answer.summary, &["the pool a of"]);
        let Some(blocker::Detail::Devices(shortfall)) = &answer.nodes[0].blockers[0].detail else {
            panic!("{answer:?}")
        };
        assert_eq!(shortfall.pool.as_ref().unwrap().fault(), fault);

        let all = claiming(request_with(json!({"allocationMode": "All", "count": null})));
        assert_warns(&server.filter(all).await.warnings, WarningKind::SchedulerError, &["asks for all devices"]);
    }
}

#[tokio::test]
async fn an_allocated_claim_is_unavailable_once_its_device_fails_or_takes_too_long() {
    let user = pod("train").spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "attached"}]}));
    for (true_condition, allocated_at, obstacle) in [
        ("Attached", "2020-01-01T00:00:00Z", None),
        ("Other", "2999-01-01T00:00:00Z", None),
        ("Other", "2020-01-01T00:00:00Z", Some("waited too long for Attached")),
        ("Broken", "2999-01-01T00:00:00Z", Some("reports Broken")),
    ] {
        let conditions = json!([{"type": true_condition, "status": "True"}]);
        let mut claim = allocated_claim("attached", "a").with(json!({"status": {
            "allocation": {"allocationTimestamp": allocated_at},
            "devices": [{"driver": GPU_DRIVER, "pool": "a", "device": "gpu-0", "conditions": conditions}],
        }}));
        let waits = json!({"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]});
        json_patch::merge(&mut claim.0["status"]["allocation"]["devices"]["results"][0], &waits);

        let server = Server::with_devices("1.36.3", &[node("a"), whole_cards("a", 1), claim]).await;
        let messages = server.blockers(&user, "a").await.into_iter().map(|blocker| blocker.message).collect_vec();
        assert_eq!(messages.len(), usize::from(obstacle.is_some()), "{true_condition} {allocated_at}");
        assert_mentions(&messages.concat(), obstacle.as_slice());
    }
}

#[tokio::test]
async fn a_device_that_binds_to_its_node_keeps_the_users_of_a_shared_claim_there() {
    for (binds_to_node, fits) in [(false, true), (true, false)] {
        let everywhere =
            slice("fabric", [json!({"bindsToNode": binds_to_node})]).spec(json!({"nodeName": null, "allNodes": true}));
        let claim = allocated_claim("shared", "a").with(json!({"status": null}));
        let server = Server::with_devices("1.36.3", &[node("a"), node("b"), everywhere, claim]).await;

        let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "shared"}]});
        let job = job_of(2, &pod("train").host_port(80).spec(claims));
        assert_eq!(server.place(job).await.fits, fits);
    }
}

#[tokio::test]
async fn a_toleration_or_an_amount_that_the_api_server_would_refuse_is_an_error() {
    let server = Server::with_devices("1.36.3", &[node("a")]).await;
    for (fields, field) in [
        (json!({"tolerations": [{"operator": "Exists", "value": "79"}]}), "tolerations[0].value"),
        (json!({"tolerations": [{"key": "xid", "effect": "PreferNoSchedule"}]}), "tolerations[0].effect"),
        (json!({"capacity": {"requests": {"memory": "-1"}}}), "capacity.requests"),
    ] {
        assert_mentions(&faulty_fields(&server.refusal(claiming(request_with(fields))).await).concat(), &[field]);
    }
    assert_eq!(server.fits_on(claiming(one_gpu())).await, NOWHERE);
}
