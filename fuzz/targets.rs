//! The functions that the fuzzer calls. Any input may be refused, but none may panic, overflow, hang, cost more
//! than [`cost`] allows, or break an assertion here.

use std::sync::LazyLock;

use landfall::bench::proto::{
    CapacityRequest, ExplainRequest, ForecastRequest, GpusRequest, PendingRequest, PlaceRequest, PlanRepackRequest,
    PlanScaleUpRequest, ScoreRequest, Workload, grpcplugin::BestOptionsRequest, workload,
};
use landfall::bench::{Choice, Engine, Follower, Quantity, Settings, Writer, file};
use landfall_core::manifest::{KindTable, kueue_config, node_groups, read_profiles};
use prost::Message;
use serde_json::Value;

use crate::cost;

static DEMO: LazyLock<Engine> = LazyLock::new(|| {
    let cluster = file::read(include_bytes!("../examples/cluster.yaml").as_slice()).expect("the demo is valid");
    Engine::fixed(cluster, Settings::default(), String::new())
});

/// Parses a resource quantity, and checks that printing it and parsing it again gives the same one.
pub fn quantity(input: &[u8]) {
    if let Ok(quantity) = String::from_utf8_lossy(input).parse::<Quantity>() {
        assert_eq!(quantity.to_string().parse(), Ok(quantity));
        assert!(quantity.rounded_up_to_millis().amount("cpu").unsigned_abs() >= quantity.units().unsigned_abs());
    }
}

/// Asks about a manifest on the demo cluster.
pub fn manifest(input: &[u8]) {
    ask(&DEMO, &String::from_utf8_lossy(input), input.len());
}

/// Reads the input as each of the files that configure a replica.
pub fn settings(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let _ = read_profiles(&text);
    let _ = kueue_config::read(&text);
    let _ = KindTable::parse(&text);
    let _ = node_groups::entries(&text).and_then(|entries| node_groups::read(&entries, "nodeGroups"));
}

/// Sends the expander a request, and checks that it chooses only among the request's options.
pub fn protobuf(input: &[u8]) {
    if let Ok(request) = BestOptionsRequest::decode(input)
        && let Ok(Choice { best, .. }) = cost::about_one_pod(input.len(), |budget| DEMO.best_options(&request, budget))
    {
        assert!(best.iter().all(|&index| index < request.options.len()));
    }
}

/// Feeds a follower a stream, saves and reopens the resulting snapshot, and asks about a pod on it.
///
/// The input is `{"messages": [...], "pod": {...}}`, with each object inline where the stream has its text.
pub fn stream(input: &[u8]) {
    let input_bytes = input.len();
    let Ok(mut input) = serde_json::from_slice::<Value>(input) else { return };
    quote_objects(&mut input);
    let mut follower = Follower::default();
    let mut writer = Writer::default();
    let messages = input["messages"].as_array().into_iter().flatten();

    for message in messages.filter_map(|message| serde_json::from_value(message.clone()).ok()) {
        if follower.receive(message, &mut writer).is_err() {
            follower.subscribe();
        }
        writer.publish();
    }

    let Some(revision) = writer.reader().current() else { return };
    let mut saved = Vec::new();
    file::write(&revision.snapshot, &mut saved).expect("memory can be written to");
    let reopened = file::read(saved.as_slice()).expect("a snapshot file opens");
    assert_eq!(reopened.objects().count(), revision.snapshot.objects().count());

    let engine = Engine::fixed(revision.snapshot.clone(), Settings::default(), String::new());
    engine.status().expect("there is a snapshot");
    cost::about_a_job(input_bytes, |budget| engine.gpus(GpusRequest::default(), budget));
    cost::about_a_job(input_bytes, |budget| engine.pending(PendingRequest::default(), budget));
    ask(&engine, &input["pod"].to_string(), input_bytes);
}

/// Turns each object under an `apply` key into its JSON text, which is how the stream carries it.
fn quote_objects(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(quote_objects),
        Value::Object(fields) => match fields.get_mut("apply") {
            Some(object) => *object = object.to_string().into(),
            None => fields.values_mut().for_each(quote_objects),
        },
        _ => {}
    }
}

/// Asks each question about the manifest, and checks that Score and Explain agree.
fn ask(engine: &Engine, manifest: &str, input_bytes: usize) {
    let workload = Some(Workload { source: Some(workload::Source::Manifest(manifest.into())), ..Default::default() });

    // Forecast takes manifests that admission refuses, so it comes first.
    let request = ForecastRequest { workload: workload.clone(), ..Default::default() };
    cost::about_a_job(input_bytes, |budget| engine.forecast(request.clone(), budget));

    let request = ScoreRequest { workload: workload.clone(), ..Default::default() };
    let Ok(scored) = cost::about_one_pod(input_bytes, |budget| engine.score(request.clone(), budget)) else { return };

    let request = ExplainRequest { workload: workload.clone(), ..Default::default() };
    let explained = cost::about_one_pod(input_bytes, |budget| engine.explain(request.clone(), budget));
    assert_eq!(explained.expect("what Score takes, Explain takes").feasible_count, scored.feasible_count);

    let request = PlaceRequest { workload: workload.clone(), ..Default::default() };
    cost::about_a_job(input_bytes, |budget| engine.place(request.clone(), budget));

    let request = CapacityRequest { workload: workload.clone(), ..Default::default() };
    cost::about_a_job(input_bytes, |budget| engine.capacity(request.clone(), budget));

    let request = PlanScaleUpRequest { workload: workload.clone(), ..Default::default() };
    cost::about_a_job(input_bytes, |budget| engine.plan_scale_up(request.clone(), budget));

    let request = PlanRepackRequest { workload, ..Default::default() };
    cost::about_a_job(input_bytes, |budget| engine.plan_repack(request.clone(), budget));
}
