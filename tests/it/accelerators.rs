//! Tests of the table of accelerators, through the answers that depend on it.

use itertools::Itertools;
use serde_json::json;

use crate::proto::{GpuShortage, GpuUnit, PitfallKind, WarningKind};
use crate::support::{Server, assert_error, assert_mentions, assert_warns, documents, job_of, landfall, node, pod};

const PRODUCT: &str = "nvidia.com/gpu.product";

#[tokio::test]
async fn status_counts_each_vendor_by_its_own_model_label_and_each_card_once() {
    let cluster = [
        node("tpu").resource("google.com/tpu", "4").label("cloud.google.com/gke-tpu-accelerator", "v5"),
        node("trn").resource("aws.amazon.com/neuron", "16").resource("aws.amazon.com/neuroncore", "32"),
        pod("cores").resource("aws.amazon.com/neuroncore", "3").on("trn"),
        node("amd").resource("amd.com/cpx_nps4", "64").label("amd.com/gpu.product-name", "MI300X"),
        node("sliced").gpus(8).resource("koordinator.sh/gpu", "800").label(PRODUCT, "L4-SHARED"),
        node("own").resource("example.com/npu", "2").label("example.com/model", "N1"),
    ];
    let server = Server::configured(&cluster, &["--accelerators", "example.com/npu=card:example.com/model"]).await;
    let gpus = server.status().await.gpus;

    let rows = gpus.iter().map(|row| (&*row.model, &*row.resource, row.unit(), row.free, row.total)).collect_vec();
    let expected = [
        ("", "aws.amazon.com/neuron", GpuUnit::Card, 14, 16),
        ("L4-SHARED", "nvidia.com/gpu", GpuUnit::TimeSlice, 8, 8),
        ("MI300X", "amd.com/cpx_nps4", GpuUnit::Partition, 64, 64),
        ("N1", "example.com/npu", GpuUnit::Card, 2, 2),
        ("v5", "google.com/tpu", GpuUnit::Card, 4, 4),
    ];
    assert_eq!(rows, expected);
}

#[tokio::test]
async fn explain_judges_the_set_that_asks_for_any_accelerator() {
    let server = Server::configured(&[node("cpu")], &["--accelerators", "example.com/npu-*"]).await;
    for resource in ["habana.ai/gaudi", "google.com/tpu", "amd.com/cpx_nps4", "example.com/npu-large"] {
        let answer = server.explain(documents(&[pod("head"), pod("worker").resource(resource, "4")]), &[]).await;
        assert_eq!(answer.gpu_shortage(), GpuShortage::Absent, "{resource}");
    }
}

#[tokio::test]
async fn slices_in_place_of_whole_gpus_are_pointed_out_unless_one_was_chosen() {
    let cluster = [
        node("mig").gpus(7).label(PRODUCT, "A100-MIG-1g.10gb"),
        node("shared").gpus(8).label("nvidia.com/gpu.replicas", "8"),
        node("whole").gpus(8).label(PRODUCT, "H100").label("nvidia.com/gpu.replicas", "1"),
    ];
    let server = Server::on(&cluster).await;
    let said = async |gpus, selector| {
        let pitfalls = server.explain(pod("p").gpus(gpus).spec(json!({"nodeSelector": selector})), &[]).await.pitfalls;
        pitfalls.into_iter().find(|pitfall| pitfall.kind() == PitfallKind::GpuSlices).map(|pitfall| pitfall.message)
    };

    assert_mentions(&said(8, json!({})).await.unwrap(), &["on shared", "perhaps all of one card"]);
    assert_mentions(&said(1, json!({})).await.unwrap(), &["on mig", "partitioned card", "1 more node"]);
    assert_eq!(said(1, json!({PRODUCT: "A100-MIG-1g.10gb"})).await, None);
    assert_eq!(said(8, json!({PRODUCT: "H100"})).await, None);

    let placed = server.place(job_of(2, &pod("p").gpus(8))).await;
    assert_warns(&placed.warnings, WarningKind::FractionalGpu, &["on shared", "time slices"]);
}

#[test]
fn a_mistake_in_the_flag_is_named() {
    for (value, phrase) in [("npu", "not the name"), ("a.b/npu=whole", "not a unit"), ("a.b/npu=card:x y", "label")] {
        assert_error(&landfall(&["status", "--demo", "--accelerators", value]), &[phrase]);
    }
}
