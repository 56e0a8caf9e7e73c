//! A gRPC call whose headers are sent at once and whose request is held back, for tests of limits and draining.

use bytes::Bytes;
use prost::Message;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tonic::{Code, Status};

use super::{Object, Server, manifest};
use crate::proto::FilterRequest;

/// A Filter call that stays in flight for as long as a test likes, because its request is held back.
pub struct SlowCall(JoinHandle<Code>);

impl SlowCall {
    /// Sends the call's headers. The request follows when the test uses the returned sender.
    pub async fn begin(server: &Server, pod: Object) -> (Self, oneshot::Sender<()>) {
        Self::with_timeout(server, pod, "60S").await
    }

    /// Does the same as [`Self::begin`] with a deadline, written as in the `grpc-timeout` header: "50m" is 50 ms.
    pub async fn with_timeout(server: &Server, pod: Object, timeout: &str) -> (Self, oneshot::Sender<()>) {
        let head = http::Request::post(format!("http://{}/landfall.v1.PlacementService/Filter", server.address));
        let head = head.header("content-type", "application/grpc").header("grpc-timeout", timeout).body(()).unwrap();
        let (response, mut body) = server.http2().await.send_request(head, false).unwrap();

        let message = FilterRequest { workload: manifest(pod), ..Default::default() }.encode_to_vec();
        let framed = Bytes::from([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat());
        let (finish, finished) = oneshot::channel();
        tokio::spawn(async move { finished.await.map(|()| body.send_data(framed, true)) });

        let code = async {
            let (head, mut body) = response.await.unwrap().into_parts();
            while body.data().await.is_some_and(|data| data.is_ok()) {}
            let trailers = body.trailers().await.ok().flatten();
            Status::from_header_map(&trailers.unwrap_or(head.headers)).unwrap().code()
        };
        (Self(tokio::spawn(code)), finish)
    }

    /// Waits for the call to end, and returns its status code.
    pub async fn code(self) -> Code {
        self.0.await.unwrap()
    }
}
