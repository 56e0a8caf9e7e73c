//! Tests that requests which are costly, and yet within the API server's limits, cannot take a replica from its other
//! callers. The core crate's tests of the same name count what each of them costs.

#[allow(dead_code, reason = "the load test uses the rest")]
#[path = "../../../loadtest/fleet.rs"]
mod fleet;
#[path = "../../../crates/core/tests/costly_requests/inputs.rs"]
mod inputs;

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use self::fleet::{Fleet, PODS_PER_NODE, REPLICAS, node_name};
use self::inputs::COSTLY_PODS;
use crate::proto::placement_service_client::PlacementServiceClient;
use crate::proto::{ExplainRequest, FilterRequest, PlaceQueueRequest, PlaceRequest, QueuedJob};
use crate::support::{Object, Server, assert_mentions, job_of, manifest, message, pod};

const NODES: usize = 100;
const NODES_WITH_DEVICES: usize = 30;

async fn server() -> Server {
    let mut fleet = Fleet::new(NODES);
    let of_kind = |kind, object| Object(object).with(json!({"apiVersion": "v1", "kind": kind}));
    let mut objects: Vec<_> = (0..NODES).map(|index| of_kind("Node", fleet.node(index))).collect();
    for index in 0..NODES * PODS_PER_NODE {
        objects.push(of_kind("Pod", fleet.running_pod(&format!("pod-{index}"), index / REPLICAS)));
    }
    objects.extend((0..NODES_WITH_DEVICES).map(|index| Object(inputs::device_slice(&node_name(index)))));
    Server::configured(&objects, &["--threads", "2"]).await
}

/// One request of any method.
#[derive(Clone)]
enum Call {
    Filter(FilterRequest),
    Explain(ExplainRequest),
    Place(PlaceRequest),
    PlaceQueue(PlaceQueueRequest),
}

impl Call {
    fn filter(workload: &Value) -> Self {
        Self::Filter(FilterRequest { workload: manifest(workload), ..Default::default() })
    }

    fn explain(workload: &Value) -> Self {
        Self::Explain(ExplainRequest { workload: manifest(workload), ..Default::default() })
    }

    fn place(workload: &Value) -> Self {
        Self::Place(PlaceRequest { workload: manifest(workload), ..Default::default() })
    }

    fn what_if(changes: Vec<Value>) -> Self {
        let what_if = Some(message(json!({"changes": changes})));
        Self::Filter(FilterRequest { workload: manifest(inputs::pod(json!({}))), what_if, ..Default::default() })
    }

    async fn send(self, client: &mut PlacementServiceClient<Channel>, timeout: Duration) -> Result<(), Status> {
        fn within<T>(timeout: Duration, message: T) -> Request<T> {
            let mut request = Request::new(message);
            request.set_timeout(timeout);
            request
        }
        match self {
            Self::Filter(request) => client.filter(within(timeout, request)).await.map(drop),
            Self::Explain(request) => client.explain(within(timeout, request)).await.map(drop),
            Self::Place(request) => client.place(within(timeout, request)).await.map(drop),
            Self::PlaceQueue(request) => client.place_queue(within(timeout, request)).await.map(drop),
        }
    }
}

fn answered_calls() -> Vec<Call> {
    let mut calls = vec![
        Call::explain(&inputs::equal_anti_affinity(10)),
        Call::explain(&inputs::node_selector(10_000)),
        Call::filter(&inputs::equal_anti_affinity(170)),
        Call::filter(&inputs::costly_patterns(8)),
        Call::what_if(vec![json!({"copyNode": {"node": node_name(0), "count": 10}}); 1000]),
        // One of its pods fits, so Explain goes on to look for what else could hold the job.
        Call::explain(&job_of(i32::MAX as u32, &pod("p")).0),
    ];
    calls.extend(COSTLY_PODS.map(|(_, pod)| Call::explain(&pod(100))));
    // These are short enough to start on the connection's thread, and some then need more than its small budget.
    calls.extend(COSTLY_PODS.map(|(_, pod)| Call::filter(&pod(60))));
    calls
}

/// Each call, with the status that it gets and the limit that its message names.
fn refused_calls() -> Vec<(Call, Code, &'static str)> {
    let add_wide_node = json!({"addNodes": inputs::node_with_labels("wide", 1000).to_string()});
    let copy_it = json!({"copyNode": {"node": "wide", "count": 9999}});
    let job = QueuedJob { workload: manifest(inputs::leader_worker_set(2000)), ..Default::default() };
    let queue = PlaceQueueRequest { jobs: vec![job; 10], ..Default::default() };
    vec![
        (Call::what_if(vec![add_wide_node, copy_it]), Code::ResourceExhausted, "128 MiB"),
        (Call::place(&inputs::leader_worker_set(2000)), Code::InvalidArgument, "32 MiB"),
        (Call::place(&inputs::leader_worker_set(15_000)), Code::InvalidArgument, "32 MiB"),
        (Call::place(&inputs::leader_worker_set(140_000)), Code::InvalidArgument, "32 MiB"),
        (Call::PlaceQueue(queue), Code::InvalidArgument, "32 MiB"),
    ]
}

/// A client with a connection of its own, which makes it another caller.
async fn new_caller(server: &Server) -> PlacementServiceClient<Channel> {
    PlacementServiceClient::connect(format!("http://{}", server.address)).await.unwrap()
}

#[tokio::test]
async fn a_costly_request_is_answered_or_is_refused_with_the_limit_named() {
    let server = server().await;
    let mut client = server.placement();
    let patience = Duration::from_secs(60);
    for (index, call) in answered_calls().into_iter().enumerate() {
        call.send(&mut client, patience).await.unwrap_or_else(|status| panic!("call {index}: {status}"));
    }
    for (call, code, limit) in refused_calls() {
        let status = call.send(&mut client, patience).await.unwrap_err();
        assert_eq!(status.code(), code, "{status}");
        assert_mentions(status.message(), &["limit", limit]);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_replica_serves_a_fifth_caller_in_under_a_gibibyte_while_four_send_costly_requests() {
    let server = server().await;
    let mut calls = answered_calls();
    calls.extend(refused_calls().into_iter().map(|(call, ..)| call));

    // Each caller starts at another place in the list, and goes once round it. Some calls may pass their deadline.
    let mut callers = Vec::new();
    for _ in 0..4 {
        let mut client = new_caller(&server).await;
        let own_calls = calls.clone();
        callers.push(tokio::spawn(async move {
            for call in own_calls {
                if let Err(status) = call.send(&mut client, Duration::from_secs(2)).await {
                    assert!(!matches!(status.code(), Code::Internal | Code::Unknown), "{status}");
                }
            }
        }));
        let quarter = calls.len() / 4;
        calls.rotate_left(quarter);
    }

    let mut fifth_caller = new_caller(&server).await;
    let mut latencies = Vec::new();
    while latencies.is_empty() || !callers.iter().all(|caller| caller.is_finished()) {
        assert!(server.is_serving().await);
        let start = Instant::now();
        let ordinary = Call::explain(&fleet::unschedulable_pod(latencies.len()));
        ordinary.send(&mut fifth_caller, Duration::from_secs(30)).await.unwrap();
        latencies.push(start.elapsed());
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    futures::future::try_join_all(callers).await.unwrap();

    latencies.sort();
    let peak_mib = server.peak_memory() >> 20;
    println!(
        "{peak_mib} MiB at the peak; Explain took {:?} at the median and {:?} at most",
        latencies[latencies.len() / 2],
        latencies.last()
    );
    assert!(peak_mib < 1024, "{peak_mib} MiB");
}
