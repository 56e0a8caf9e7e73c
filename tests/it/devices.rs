//! Tests of Dynamic Resource Allocation at its edges. What Landfall cannot decide gets a warning, and is unknown.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::{FilterResponse, WarningKind};
use crate::support::{
    GPU_DRIVER, Object, Server, assert_only_missing_kind_warnings, assert_warns, cel, documents, gpu_class,
    gpu_request, node, pod_claiming, slice,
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
        ("int(ATTRIBUTES.model.find('[0-9]+')) >= 100 && !isIP(ATTRIBUTES.model)".into(), 1),
        ("cel.bind(gpu, ATTRIBUTES, gpu.model.startsWith('A'))".into(), 0),
    ] {
        let answer = select(&expression).await;
        assert_eq!(answer.feasible_count, count, "{expression}");
        assert_only_missing_kind_warnings(&answer.warnings);
    }
}

#[tokio::test]
async fn an_expression_that_landfall_cannot_evaluate_is_unknown() {
    let hundred = format!("{:?}", (0..100).collect_vec());
    let costly = format!("{hundred}.exists(a, {hundred}.exists(b, {hundred}.exists(c, {hundred}.exists(d, d < 0))))");
    let deep = format!("{}false{}", "(".repeat(2000), ")".repeat(2000));

    for expression in ["laterFunction(1)", "timestamp(0).getHours('Asia/Tokyo') == 0", &costly, &deep] {
        let answer = select(expression).await;
        assert_eq!((answer.feasible_count, answer.unknown_count), (0, 1), "{expression}");
        assert_warns(&answer.warnings, WarningKind::NotModelled, &["cannot evaluate"]);
    }
}

#[tokio::test]
async fn an_expression_that_would_fail_in_the_scheduler_too_says_so() {
    assert_warns(&select("ATTRIBUTES.modle == 'H100'").await.warnings, WarningKind::SchedulerError, &["modle"]);
}

#[tokio::test]
async fn a_claim_with_too_many_subsets_to_try_is_still_settled_exactly() {
    let on_switches = |size| (0..62).map(move |index| json!({"attributes": {"switch": {"int": index / size}}}));
    let same_switch = json!({"constraints": [{"matchAttribute": format!("{GPU_DRIVER}/switch")}]});
    let wanted = Object(gpu_request(32, json!([]))).with(same_switch).0;

    for (switch_size, count) in [(31, 0), (32, 1)] {
        let answer = claim(on_switches(switch_size), wanted.clone()).await;
        assert_eq!(answer.feasible_count, count);
        assert_only_missing_kind_warnings(&answer.warnings);
    }
}
