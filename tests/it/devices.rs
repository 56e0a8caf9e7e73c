//! Tests of Dynamic Resource Allocation at its edges. What Landfall cannot decide gets a warning, and never a "no".

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::{FilterResponse, WarningKind};
use crate::support::{
    GPU_DRIVER, Object, Server, assert_no_doubts, assert_warns, cel, documents, gpu_class, gpu_request, node,
    pod_claiming, slice,
};

/// Filters a pod that claims `wanted`, on a cluster in which node `a` has these devices and node `b` has none.
async fn claim(devices: impl IntoIterator<Item = Value>, wanted: Value) -> FilterResponse {
    let server = Server::on(&[node("a"), node("b"), gpu_class(), slice("a", devices)]).await;
    server.filter(documents(&pod_claiming(wanted))).await
}

/// Claims one H100 by a CEL expression, in which `ATTRIBUTES` stands for the device's attributes.
async fn select(expression: &str) -> FilterResponse {
    let attributes = json!({"model": {"string": "H100"}, "driverVersion": {"version": "550.54.15"}});
    let device = json!({"attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}});
    let expression = expression.replace("ATTRIBUTES", &format!("device.attributes['{GPU_DRIVER}']"));
    claim([device], gpu_request(1, cel(&expression))).await
}

#[tokio::test]
async fn selectors_compare_quantities_and_versions_by_value() {
    let memory = format!("device.capacity['{GPU_DRIVER}'].memory");
    for (expression, count) in [
        (format!("{memory}.compareTo(quantity('81920Mi')) == 0"), 1),
        (format!("{memory}.isLessThan(quantity('80G'))"), 0),
        ("ATTRIBUTES.driverVersion.isGreaterThan(semver('550.9.0'))".into(), 1),
        ("cel.bind(gpu, ATTRIBUTES, gpu.model.startsWith('A'))".into(), 0),
    ] {
        let answer = select(&expression).await;
        assert_eq!(answer.feasible_count, count, "{expression}");
        assert_no_doubts(&answer.warnings);
    }
}

#[tokio::test]
async fn an_expression_that_landfall_cannot_evaluate_is_assumed_to_match() {
    let hundred = format!("{:?}", (0..100).collect_vec());
    let costly = format!("{hundred}.exists(a, {hundred}.exists(b, {hundred}.exists(c, {hundred}.exists(d, d < 0))))");
    let deep = format!("{}false{}", "(".repeat(2000), ")".repeat(2000));

    for expression in ["url('https://example.com').getHost() == 'other'", "!isIP('127.0.0.1')", &costly, &deep] {
        let answer = select(expression).await;
        assert_eq!(answer.nodes, ["a"], "{expression}");
        assert_warns(&answer.warnings, WarningKind::NotModelled, &["assumed to match"]);
    }
}

#[tokio::test]
async fn an_expression_that_would_fail_in_the_scheduler_too_says_so() {
    assert_warns(&select("ATTRIBUTES.modle == 'H100'").await.warnings, WarningKind::SchedulerError, &["modle"]);
}

#[tokio::test]
async fn a_search_that_hits_its_bound_is_assumed_to_fit() {
    // Twelve requests of eight options each cannot share eleven devices, but only trying all 8^12 choices shows it.
    let options = (0..8).map(|index| json!({"name": format!("o{index}"), "deviceClassName": "gpu"})).collect_vec();
    let requests = (0..12).map(|index| json!({"name": format!("r{index}"), "firstAvailable": options})).collect_vec();
    let answer = claim(vec![json!({}); 11], json!({"requests": requests})).await;
    assert_eq!(answer.nodes, ["a"]);
    assert_warns(&answer.warnings, WarningKind::SearchBounded, &["assumed to fit"]);
}

#[tokio::test]
async fn a_claim_with_too_many_subsets_to_try_is_still_settled_exactly() {
    let on_switches = |size| (0..62).map(move |index| json!({"attributes": {"switch": {"int": index / size}}}));
    let same_switch = json!({"constraints": [{"matchAttribute": format!("{GPU_DRIVER}/switch")}]});
    let wanted = Object(gpu_request(32, json!([]))).with(same_switch).0;

    for (switch_size, count) in [(31, 0), (32, 1)] {
        let answer = claim(on_switches(switch_size), wanted.clone()).await;
        assert_eq!(answer.feasible_count, count);
        assert_no_doubts(&answer.warnings);
    }
}

#[tokio::test]
async fn features_that_are_not_modelled_are_ignored_with_a_warning() {
    let one = gpu_request(1, json!([]));
    let distinct = json!({"constraints": [{"distinctAttribute": format!("{GPU_DRIVER}/switch")}]});

    for (device, wanted, feature) in [
        (json!({"taints": [{"key": "ecc", "effect": "NoSchedule"}]}), one.clone(), "taints"),
        (json!({}), Object(one).with(distinct).0, "distinctAttribute"),
    ] {
        let answer = claim([device], wanted).await;
        assert_eq!(answer.nodes, ["a"]);
        assert_warns(&answer.warnings, WarningKind::NotModelled, &[feature]);
    }
}
