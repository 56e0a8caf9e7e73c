//! Tests of Pending, which lists what waits by cause.

use itertools::Itertools;
use serde_json::json;

use crate::proto::{Gate, PendingRequest, PendingResponse};
use crate::support::{Server, admitted_workload, flavor, node, object, pod, queue, waiting_workload};

async fn pending(server: &Server, namespace: &str) -> PendingResponse {
    let request = PendingRequest { namespace: namespace.into(), ..Default::default() };
    server.placement().pending(request).await.unwrap().into_inner()
}

#[tokio::test]
async fn pods_and_workloads_are_grouped_by_cause_with_the_most_gpus_first() {
    let owner = object("batch/v1", "Job", "train");
    let mut cluster = vec![
        node("a").gpus(8).label("model", "h100"),
        pod("running").gpus(6).on("a"),
        pod("typo").gpus(1).namespace("other").spec(json!({"nodeSelector": {"model": "H100"}})),
        flavor("h100"),
        admitted_workload("first", "team", "h100", 6),
        waiting_workload("second", "team", 3),
    ];
    cluster.extend(queue("team", &[("h100", 8)], json!({})));
    cluster.extend((0..3).map(|index| pod(&format!("train-{index}")).gpus(4).owned_by(&owner)));
    let server = Server::on(&cluster).await;

    let answer = pending(&server, "").await;
    let groups =
        answer.groups.iter().map(|group| (&*group.owners[0].name, group.gate(), group.pods, group.gpus, group.lasting));
    let expected = [
        ("train", Gate::Scheduler, 3, 12, false),
        ("second", Gate::Queue, 3, 3, false),
        ("typo", Gate::Scheduler, 1, 1, true),
    ];
    assert_eq!(groups.collect_vec(), expected);
    assert!(answer.groups[2].fix.is_some());
    assert_eq!((&*answer.queues[0].quotas[0].used, answer.queues[0].pending_workloads), ("6", 1));

    let of_other = pending(&server, "other").await;
    assert_eq!((of_other.pods, of_other.queues.len()), (1, 0));
}
