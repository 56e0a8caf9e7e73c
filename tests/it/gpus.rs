//! Tests of Gpus, and of the ranking that keeps GPUs usable.

use itertools::Itertools;
use serde_json::json;

use crate::proto::stranded_gpus::Reason;
use crate::proto::{GpusRequest, GpusResponse, PlaceRequest, Ranking, ScoreRequest};
use crate::support::{GPU, Server, TempFile, job_of, manifest, node, pod};

async fn gpus(server: &Server) -> GpusResponse {
    server.placement().gpus(GpusRequest::default()).await.unwrap().into_inner()
}

#[tokio::test]
async fn unused_gpus_are_free_or_stranded_for_a_reason() {
    let cluster = [
        node("open").gpus(8).taint(GPU, "present", "NoSchedule"),
        pod("three").gpus(3).on("open"),
        node("cordoned").gpus(8).spec(json!({"unschedulable": true})),
        node("tainted").gpus(4).taint("repair", "true", "NoSchedule"),
        node("busy").gpus(2),
        pod("cores").resource("cpu", "64").on("busy"),
        node("ill").gpus(2).with(json!({"status": {"allocatable": {GPU: 1}}})),
    ];
    let model = gpus(&Server::on(&cluster).await).await.models.into_iter().exactly_one().unwrap();
    let counts = model.gpus.unwrap();
    assert_eq!((counts.total, counts.used, counts.free, counts.stranded), (24, 3, 6, 15));
    let reasons = counts.stranded_by.iter().map(|stranded| (stranded.reason(), stranded.count)).collect_vec();
    assert_eq!(reasons, [(Reason::Unhealthy, 1), (Reason::Cordoned, 8), (Reason::Tainted, 4), (Reason::NoCpu, 2)]);
    assert_eq!((model.nodes_with_free.into_values().collect_vec(), model.largest_pod), (vec![2, 1, 1, 0], 5));
}

#[tokio::test]
async fn the_profile_that_is_offered_against_spreading_packs() {
    let cluster = [
        node("a").gpus(8),
        node("b").gpus(8),
        pod("one").gpus(1).on("a"),
        pod("four").gpus(4).resource("cpu", "8").on("b"),
    ];
    let spread = gpus(&Server::on(&cluster).await).await;
    assert_eq!(spread.models[0].nodes_lost_to_spreading, 1);

    let profile = TempFile::new(&spread.packing_profile);
    let packing = Server::configured(&cluster, &["--scheduler-config", profile.path()]).await;
    assert_eq!(gpus(&packing).await.packing_profile, "");
    let request = ScoreRequest { workload: manifest(pod("new").gpus(1)), ..Default::default() };
    assert_eq!(packing.placement().score(request).await.unwrap().into_inner().nodes[0].name, "b");
}

#[tokio::test]
async fn least_harm_keeps_room_for_the_shapes_that_run() {
    // Pods of four GPUs are common here, so the hole of four is spared though it is the tighter.
    let cluster = [
        node("five-free").gpus(9),
        node("four-free").gpus(8),
        pod("a").gpus(4).on("five-free"),
        pod("b").gpus(4).on("four-free"),
    ];
    let server = Server::on(&cluster).await;
    let small = pod("small").gpus(1);

    let request = ScoreRequest { workload: manifest(&small), ranking: Ranking::LeastHarm.into(), ..Default::default() };
    let ranked = server.placement().score(request).await.unwrap().into_inner().nodes;
    assert_eq!(
        ranked.iter().map(|node| (&*node.name, node.score)).collect_vec(),
        [("five-free", -1000), ("four-free", -4000)]
    );

    for (least_harm, expected) in [(false, "four-free"), (true, "five-free")] {
        let request = PlaceRequest { workload: manifest(job_of(1, &small)), least_harm, ..Default::default() };
        assert_eq!(server.placement().place(request).await.unwrap().into_inner().assignments[0].node, expected);
    }
}
