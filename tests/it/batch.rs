//! Tests of ScoreBatch.

use itertools::Itertools;
use tonic::Code;

use crate::proto::score_result::Result::{Error, Response};
use crate::proto::{Freshness, Ranking, ScoreBatchRequest, ScoreRequest};
use crate::support::{Server, manifest, node, pod};

#[tokio::test]
async fn each_request_gets_scores_own_answer_or_error_in_order() {
    let server = Server::on(&[node("two").gpus(2), node("eight").gpus(8)]).await;
    let request = |index: u32| {
        // Some runs of requests have an error among them, and others have none.
        let text = if index % 40 == 20 {
            "kind: Pod".into()
        } else {
            pod(&format!("pod-{index}")).gpus(index % 10).to_string()
        };
        let ranking = [Ranking::Unspecified, Ranking::GpuPacking, Ranking::LeastHarm][index as usize % 3];
        ScoreRequest { workload: manifest(text), limit: index % 2, ranking: ranking.into(), ..Default::default() }
    };
    let batch = ScoreBatchRequest { requests: (0..100).map(request).collect(), freshness: None };
    let results = server.placement().score_batch(batch).await.unwrap().into_inner().results;

    for (index, result) in (0..100).zip_eq(results) {
        match (server.placement().score(request(index)).await, result.result.unwrap()) {
            (Ok(alone), Response(batched)) => assert_eq!(alone.into_inner(), batched),
            (Err(alone), Error(batched)) => {
                assert_eq!((alone.code().into(), alone.message()), (batched.code, &*batched.message))
            }
            differing => panic!("{differing:?}"),
        }
    }

    let too_many = ScoreBatchRequest { requests: vec![request(0); 1001], freshness: None };
    assert_eq!(server.placement().score_batch(too_many).await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn a_request_may_not_have_a_freshness_of_its_own() {
    let server = Server::on(&[node("a")]).await;
    let plain = ScoreRequest { workload: manifest(pod("p").to_string()), ..Default::default() };
    let fresh = ScoreRequest { freshness: Some(Freshness::default()), ..plain.clone() };
    let batch = ScoreBatchRequest { requests: vec![plain, fresh], freshness: None };
    let results = server.placement().score_batch(batch).await.unwrap().into_inner().results;

    let outcomes = results.into_iter().map(|result| result.result.unwrap()).collect_vec();
    let [Response(_), Error(error)] = &outcomes[..] else { panic!("{outcomes:?}") };
    assert!(error.message.contains("freshness"), "{}", error.message);
}
