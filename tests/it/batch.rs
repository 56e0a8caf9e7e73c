//! Tests of ScoreBatch.

use itertools::Itertools;
use tonic::Code;

use crate::proto::score_result::Result::{Error, Response};
use crate::proto::{ScoreBatchRequest, ScoreRequest};
use crate::support::{Server, manifest, node, pod};

#[tokio::test]
async fn each_request_gets_scores_own_answer_or_error_in_order() {
    let server = Server::on(&[node("two").gpus(2), node("eight").gpus(8)]).await;
    let request = |index: u32| {
        let text = if index % 10 == 9 {
            "kind: Pod".into()
        } else {
            pod(&format!("pod-{index}")).gpus(index % 10).to_string()
        };
        ScoreRequest { workload: manifest(text), ..Default::default() }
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
