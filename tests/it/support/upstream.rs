//! An upstream on loopback that sends exactly what a test tells it to.

use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use tokio::{sync::mpsc, time::timeout};
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use super::{Object, eventually};
use crate::proto::cluster_service_server::{ClusterService, ClusterServiceServer};
use crate::proto::{
    Batch, Change, ObjectName, Position, StatusRequest, StatusResponse, SubscribeRequest, SubscribeResponse,
    change::Action, subscribe_response::Body,
};

/// The epoch of every position that a scripted upstream sends.
pub const EPOCH: u64 = 7;

/// A `ClusterService` server that hands each subscription to the test.
pub struct Upstream {
    pub url: String,
    subscriptions: mpsc::UnboundedReceiver<Feed>,
}

/// The sending end of one subscription. Dropping it ends the stream.
pub struct Feed {
    /// The position from which the follower asked to resume.
    pub resume_after: Option<Position>,
    sender: mpsc::UnboundedSender<SubscribeResponse>,
}

struct Service(mpsc::UnboundedSender<Feed>);

#[tonic::async_trait]
impl ClusterService for Service {
    type SubscribeStream = BoxStream<'static, Result<SubscribeResponse, Status>>;

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Result<Response<Self::SubscribeStream>, Status> {
        let (sender, messages) = mpsc::unbounded_channel();
        let feed = Feed { resume_after: request.into_inner().resume_after, sender };
        self.0.send(feed).map_err(|_| Status::unavailable("the upstream is gone"))?;

        // A follower hangs up on silence, which a busy machine could cause. So silence is filled with messages that
        // have no body, which a follower ignores.
        let messages = futures::stream::unfold(messages, |mut messages| async {
            let message = match timeout(Duration::from_secs(2), messages.recv()).await {
                Ok(received) => received?,
                Err(_elapsed) => SubscribeResponse { position: at(0), age_ms: 0, schema: 0, body: None },
            };
            Some((message, messages))
        });
        Ok(Response::new(messages.map(Ok).boxed()))
    }

    async fn status(&self, _: Request<StatusRequest>) -> Result<Response<StatusResponse>, Status> {
        Err(Status::unimplemented("an upstream needs only Subscribe"))
    }
}

impl Upstream {
    pub fn start() -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
        let url = format!("http://{}", incoming.local_addr().unwrap());
        let (sender, subscriptions) = mpsc::unbounded_channel();
        let service = ClusterServiceServer::new(Service(sender));
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
        Self { url, subscriptions }
    }

    pub async fn next_subscription(&mut self) -> Feed {
        eventually("the follower subscribes", async || self.subscriptions.try_recv().ok()).await
    }
}

impl Feed {
    pub fn send(&self, revision: u64, body: Body) {
        self.send_aged(revision, 0, body);
    }

    pub fn send_aged(&self, revision: u64, age_ms: u64, body: Body) {
        self.send_message(SubscribeResponse { position: at(revision), age_ms, schema: 0, body: Some(body) });
    }

    pub fn send_message(&self, message: SubscribeResponse) {
        self.sender.send(message).expect("the follower has hung up");
    }
}

/// Returns the position of a revision in [`EPOCH`].
pub fn at(revision: u64) -> Option<Position> {
    Some(Position { epoch: EPOCH, revision })
}

pub fn apply(object: Object) -> Change {
    Change {
        group: String::new(),
        kind: object.0["kind"].as_str().unwrap().into(),
        action: Some(Action::Apply(object.to_string())),
    }
}

pub fn delete(kind: &str, namespace: &str, name: &str) -> Change {
    let name = ObjectName { namespace: namespace.into(), name: name.into() };
    Change { group: String::new(), kind: kind.into(), action: Some(Action::Delete(name)) }
}

/// Builds a whole batch, or the last part of one.
pub fn ending(changes: impl IntoIterator<Item = Change>) -> Batch {
    Batch { changes: changes.into_iter().collect(), more: false }
}

/// Builds a part of a batch, with more to follow.
pub fn unfinished(changes: impl IntoIterator<Item = Change>) -> Batch {
    Batch { more: true, ..ending(changes) }
}

/// Reads a subscription to its end, and returns the error that ended it.
pub async fn final_status(stream: &mut tonic::Streaming<SubscribeResponse>) -> Status {
    let failure = async || match stream.message().await {
        Ok(Some(_)) => None,
        Ok(None) => panic!("the stream ended without a status"),
        Err(status) => Some(status),
    };
    eventually("the stream fails", failure).await
}
