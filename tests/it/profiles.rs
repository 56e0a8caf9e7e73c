//! Tests of `--scheduler-config`, and of the GPU packing preset.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::proto::{ScoreRequest, ScoreResponse, WarningKind};
use crate::support::{
    GPU, Object, Server, TempFile, assert_error, assert_mentions, assert_only_missing_kind_warnings, assert_warns,
    landfall, message, node, pod,
};

fn configuration(fields: Value) -> Object {
    Object(json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"})).with(fields)
}

/// Builds a profile that gives NodeResourcesFit these arguments.
fn fit_profile(arguments: Value) -> Value {
    json!({"pluginConfig": [{"name": "NodeResourcesFit", "args": arguments}]})
}

/// Starts a server with this scheduler configuration and three nodes. `busy` has two GPUs free, `idle` has all eight,
/// and `tainted` has a NoSchedule taint.
async fn server(config: Value) -> Server {
    let config = TempFile::new(configuration(config).to_string());
    let running = pod("running").gpus(6).resource("cpu", "16").on("busy");
    let tainted = node("tainted").gpus(8).taint("team", "ml", "NoSchedule");
    let cluster = [node("busy").gpus(8), node("idle").gpus(8), tainted, running];
    Server::configured(&cluster, &["--scheduler-config", config.path()]).await
}

fn order(answer: &ScoreResponse) -> Vec<&str> {
    answer.nodes.iter().map(|node| &*node.name).collect()
}

#[tokio::test]
async fn the_scheduler_name_picks_the_profile() {
    let lenient =
        json!({"schedulerName": "lenient", "plugins": {"multiPoint": {"disabled": [{"name": "TaintToleration"}]}}});
    let server = server(json!({"profiles": [lenient, {"schedulerName": "default-scheduler"}]})).await;
    let scheduled_by = async |name| server.filter(pod("p").spec(json!({"schedulerName": name}))).await;

    assert_eq!(server.fits_on(pod("p")).await, ["busy", "idle"]);

    let known = scheduled_by("lenient").await;
    assert_eq!(known.nodes, ["busy", "idle", "tainted"]);
    assert_only_missing_kind_warnings(&known.warnings);

    let unknown = scheduled_by("volcano").await;
    assert_eq!(unknown.nodes, ["busy", "idle"]);
    assert_warns(&unknown.warnings, WarningKind::OtherScheduler, &["volcano", "default-scheduler"]);
}

#[tokio::test]
async fn scorers_can_be_turned_off_and_weighted() {
    let score = json!({"disabled": [{"name": "*"}], "enabled": [{"name": "TaintToleration", "weight": 7}]});
    let server = server(json!({"profiles": [{"plugins": {"score": score}}]})).await;
    let best = server.score(pod("p")).await.nodes.remove(0);
    assert_eq!((best.score, json!(best.plugins)), (700, json!({"TaintToleration": 700})));
}

#[tokio::test]
async fn a_plugin_that_landfall_lacks_is_a_warning_on_that_profiles_answers() {
    let gang = json!({"schedulerName": "gang", "plugins": {"multiPoint": {"enabled": [{"name": "Coscheduling"}]}}});
    let server = server(json!({"profiles": [{"schedulerName": "default-scheduler"}, gang]})).await;
    let answer = server.filter(pod("p").spec(json!({"schedulerName": "gang"}))).await;
    assert_eq!(answer.nodes, ["busy", "idle"]);
    assert_warns(&answer.warnings, WarningKind::NotModelled, &["Coscheduling"]);
    assert_only_missing_kind_warnings(&server.filter(pod("p")).await.warnings);
}

#[tokio::test]
async fn an_extender_is_a_warning_and_the_resources_that_it_takes_over_are_not_checked() {
    let managed = json!([{"name": "example.com/fpga", "ignoredByScheduler": true}]);
    let extender = json!({"urlPrefix": "http://fpga.invalid", "filterVerb": "filter", "managedResources": managed});
    let server = server(json!({"extenders": [extender]})).await;
    let answer = server.filter(pod("p").resource("example.com/fpga", "1")).await;
    assert_eq!(answer.nodes, ["busy", "idle"]);
    assert_warns(&answer.warnings, WarningKind::NotModelled, &["http://fpga.invalid"]);
}

#[tokio::test]
async fn gpu_packing_prefers_the_fullest_node_as_a_scheduler_configured_for_it_would() {
    let weights = [(GPU, 10), ("cpu", 1), ("memory", 1)].map(|(name, weight)| json!({"name": name, "weight": weight}));
    let mut packing = fit_profile(json!({"scoringStrategy": {"type": "MostAllocated", "resources": weights}}));
    packing["plugins"] = json!({"score": {"enabled": [{"name": "NodeResourcesFit", "weight": 5}],
                                          "disabled": [{"name": "NodeResourcesBalancedAllocation"}]}});
    let usual = server(json!({})).await;
    let configured = server(json!({"profiles": [packing]})).await;
    let job = pod("p").gpus(2).resource("cpu", "4");
    let request: ScoreRequest =
        message(json!({"workload": {"manifest": job.to_string()}, "ranking": "RANKING_GPU_PACKING"}));
    let packed = usual.placement().score(request).await.unwrap().into_inner();

    assert_eq!(order(&usual.score(&job).await), ["idle", "busy"]);
    assert_eq!(order(&packed), ["busy", "idle"]);
    assert_eq!(packed.nodes, configured.score(&job).await.nodes);
}

#[test]
fn a_bad_configuration_is_refused_with_its_file_place_and_cause() {
    let of_profile = |profile| configuration(json!({"profiles": [profile]})).to_string();
    let twins = json!({"profiles": [{"schedulerName": "twin"}, {"schedulerName": "twin"}]});
    let falling = json!({"shape": [{"utilization": 100, "score": 10}, {"utilization": 0, "score": 0}]});
    let curve = json!({"scoringStrategy": {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": falling}});
    let cases: [(String, &[&str]); _] = [
        (String::new(), &["KubeSchedulerConfiguration"]),
        ("profiles:\n  - a: b\n c: d\n".into(), &["YAML", "line 3"]),
        (pod("p").to_string(), &["KubeSchedulerConfiguration"]),
        (configuration(twins).to_string(), &["profiles", "twin"]),
        (of_profile(json!({"schedulername": "x"})), &["profiles[0]", "schedulername", "schedulerName"]),
        (of_profile(json!({"plugins": {"scoring": {}}})), &["profiles[0].plugins.scoring"]),
        (of_profile(fit_profile(json!({"strategy": {}}))), &["pluginConfig[0].args.strategy", "scoringStrategy"]),
        (
            of_profile(fit_profile(json!({"scoringStrategy": {"type": "Pack"}}))),
            &["scoringStrategy.type", "MostAllocated"],
        ),
        (of_profile(fit_profile(curve)), &["requestedToCapacityRatio.shape", "rising"]),
    ];

    for (text, phrases) in cases {
        let file = TempFile::new(&text);
        let outcome = landfall(&["status", "--demo", "--scheduler-config", file.path()]);
        assert_error(&outcome, &phrases.iter().copied().chain([file.path()]).collect_vec());
    }
}

#[test]
fn a_misspelt_field_of_a_configuration_is_never_dropped_in_silence() {
    let strategy = json!({"scoringStrategy": {"type": "MostAllocated", "resource": [{"name": GPU}]}});
    for (fields, misspelt) in [
        (json!({"profile": []}), "profile"),
        (json!({"profiles": [fit_profile(strategy)]}), "resource"),
        (json!({"profiles": [{"plugins": {"score": {"disable": [{"name": "*"}]}}}]}), "disable"),
    ] {
        let file = TempFile::new(configuration(fields).to_string());
        let outcome = landfall(&["score", "--demo", "-f", "examples/finetune.yaml", "--scheduler-config", file.path()]);
        assert_mentions(&outcome.stderr, &[misspelt]);
    }
}
