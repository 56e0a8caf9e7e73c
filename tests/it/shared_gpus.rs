//! Tests of cards that HAMi and KAI share among pods.

use serde_json::json;

use crate::proto::Outcome;
use crate::support::{Object, Server, job_of, node, pod};

fn hami_pod(name: &str, mebibytes: u32) -> Object {
    pod(name).gpus(1).resource("nvidia.com/gpumem", &mebibytes.to_string())
}

fn kai_pod(name: &str, fraction: &str) -> Object {
    pod(name).annotated("gpu-fraction", fraction).spec(json!({"schedulerName": "kai-scheduler"}))
}

#[tokio::test]
async fn hami_fits_memory_on_one_card_and_not_across_two() {
    let card = |id| json!({"id": id, "count": 10, "devmem": 16000, "devcore": 100, "type": "T4", "health": true});
    let register = json!([card("GPU-0"), card("GPU-1")]).to_string();
    let holding = |card: &str| {
        let allocated = format!("{card},NVIDIA,10000,0:;");
        hami_pod(&card.to_lowercase(), 10000).annotated("hami.io/vgpu-devices-allocated", &allocated).on("a")
    };
    let shared_node = node("a").gpus(20).annotated("hami.io/node-nvidia-register", &register);
    let server = Server::on(&[shared_node, holding("GPU-0"), holding("GPU-1")]).await;

    assert_eq!(server.forecast(hami_pod("small", 6000)).await.outcome(), Outcome::Starts);
    assert_eq!(server.forecast(hami_pod("medium", 8000)).await.outcome(), Outcome::Waits);
    assert_eq!(server.forecast(hami_pod("large", 17000)).await.outcome(), Outcome::Never);
    assert_eq!(server.forecast(job_of(3, &hami_pod("small", 6000))).await.counts(), (Outcome::Waits, 3, 2));
}

#[tokio::test]
async fn kai_fits_a_fraction_beside_those_on_a_card() {
    let running = kai_pod("running", "0.6").label("runai-gpu-group", "card-0").on("a");
    let reservation = pod("reservation").gpus(1).on("a");
    let server = Server::on(&[node("a").gpus(1), running, reservation]).await;

    assert_eq!(server.filter(kai_pod("new", "0.4")).await.feasible_count, 1);
    assert_eq!(server.filter(kai_pod("new", "0.5")).await.feasible_count, 0);
}
