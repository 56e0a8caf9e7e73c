//! Tests that a request has the same outcome however a client cuts it into HTTP/2 frames.

use prost::Message;
use tonic::{Code, Status};

use crate::proto::{FilterRequest, FilterResponse};
use crate::support::{Server, manifest, node, pod};

/// Puts gRPC's five-byte prefix before a message: the compression flag, and then the length.
fn prefixed(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

/// Sends a Filter call as exactly these DATA frames, and returns the nodes of the answer or the code of the error.
async fn filter_in_frames(server: &Server, frames: &[&[u8]]) -> Result<Vec<String>, Code> {
    let head = http::Request::post(format!("http://{}/landfall.v1.PlacementService/Filter", server.address));
    let (reply, mut stream) = server.http2().await.send_request(head.body(()).unwrap(), false).unwrap();

    for frame in frames {
        stream.send_data(frame.to_vec().into(), false).unwrap();
    }

    stream.send_data(Default::default(), true).unwrap();

    let (head, mut body) = reply.await.unwrap().into_parts();
    assert_eq!(head.headers["content-type"], "application/grpc");

    if let Some(refusal) = Status::from_header_map(&head.headers) {
        return Err(refusal.code());
    }
    let answer = body.data().await.unwrap().unwrap();
    assert_eq!(answer, prefixed(0, &answer[5..]));
    assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "0");
    Ok(FilterResponse::decode(&answer[5..]).unwrap().nodes)
}

#[tokio::test]
async fn a_request_has_one_outcome_whole_or_in_pieces() {
    let server = Server::on(&[node("a")]).await;
    let request = FilterRequest { workload: manifest(pod("p")), ..Default::default() }.encode_to_vec();
    let valid = prefixed(0, &request);

    for (what, bytes, outcome) in [
        ("valid", valid.clone(), Ok(vec!["a".to_owned()])),
        ("no workload", prefixed(0, &[]), Err(Code::InvalidArgument)),
        ("not protobuf", prefixed(0, &[0xff; 9]), Err(Code::Internal)),
        ("compressed", prefixed(1, &request), Err(Code::Internal)),
        ("cut short", valid[..valid.len() - 1].to_vec(), Err(Code::Internal)),
    ] {
        assert_eq!(filter_in_frames(&server, &[&bytes]).await, outcome, "{what}, whole");
        assert_eq!(filter_in_frames(&server, &[&bytes[..3], &bytes[3..]]).await, outcome, "{what}, in pieces");
    }

    assert_eq!(filter_in_frames(&server, &[]).await, Err(Code::Internal));
}
