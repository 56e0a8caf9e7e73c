//! A `ClusterService` that sends replicas the fleet, and then deltas.
//!
//! A message is made only when its subscriber can take it, so none pile up.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tonic::transport::{Server, server::TcpIncoming};
use tonic::{Request, Response, Status};

use crate::churn::Churn;
use crate::cloud;
use crate::proto::cluster_service_server::{ClusterService, ClusterServiceServer};
use crate::proto::{
    Batch, Change, Heartbeat, Position, StatusRequest, StatusResponse, SubscribeRequest, SubscribeResponse,
    change::Action, subscribe_response::Body,
};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);
/// The objects in each part of the snapshot. They come to about 256 KiB, like Landfall's own parts.
const OBJECTS_PER_PART: usize = 750;

/// A handle to the service, which runs until the handle is dropped.
pub struct Upstream {
    pub address: SocketAddr,
    pace: watch::Sender<Pace>,
}

/// How fast the upstream sends changes.
#[derive(Clone, Copy)]
pub struct Pace {
    /// The changes a second. With infinity, the upstream sends as many as the subscriber takes.
    pub rate: f64,
    /// The number of changes in each revision.
    pub batch: usize,
}

impl Pace {
    pub const QUIET: Self = Self::singly(0.0);

    /// Returns the pace at which each change is a revision of its own.
    pub const fn singly(rate: f64) -> Self {
        Self { rate, batch: 1 }
    }
}

impl Upstream {
    /// Starts the service on a thread of its own, so that it does not make the generator late.
    pub fn start(nodes: usize) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (pace, pace_receiver) = watch::channel(Pace::QUIET);
        let address = listener.local_addr()?;
        listener.set_nonblocking(true)?;
        let service = Service { nodes, churn: Churn::new(nodes).into(), pace: pace_receiver };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::spawn(move || runtime.block_on(service.serve(listener)).expect("the upstream failed"));
        Ok(Self { address, pace })
    }

    pub fn set_pace(&self, pace: Pace) {
        self.pace.send_replace(pace);
    }
}

struct Service {
    nodes: usize,
    churn: Arc<Churn>,
    pace: watch::Receiver<Pace>,
}

impl Service {
    async fn serve(self, listener: TcpListener) -> anyhow::Result<()> {
        let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));
        let mut pace = self.pace.clone();
        tokio::select! {
            outcome = Server::builder().serve_with_incoming(ClusterServiceServer::new(self), incoming) => Ok(outcome?),
            _dropped = pace.wait_for(|_| false) => Ok(()),
        }
    }
}

#[tonic::async_trait]
impl ClusterService for Service {
    type SubscribeStream = BoxStream<'static, Result<SubscribeResponse, Status>>;

    /// Each subscriber has a history of its own, so an answer's epoch tells which replica gave it.
    async fn subscribe(&self, _: Request<SubscribeRequest>) -> Result<Response<Self::SubscribeStream>, Status> {
        let position = Position { epoch: fastrand::u64(1..1 << 53), revision: 1 };
        let snapshot = stream::iter(snapshot(self.nodes)).map(move |part| message(position, Body::Snapshot(part)));
        let feed = Feed { churn: self.churn.clone(), pace: self.pace.clone(), position, changes: 0, due: None };
        let deltas = stream::unfold(feed, |mut feed| async { Some((feed.next().await?, feed)) });
        Ok(Response::new(snapshot.chain(deltas).map(Ok).boxed()))
    }

    async fn status(&self, _: Request<StatusRequest>) -> Result<Response<StatusResponse>, Status> {
        Err(Status::unimplemented("an upstream needs only Subscribe"))
    }
}

fn message(position: Position, body: Body) -> SubscribeResponse {
    SubscribeResponse { position: Some(position), age_ms: 0, schema: 0, body: Some(body) }
}

/// Generates the parts of the cluster's snapshot.
fn snapshot(nodes: usize) -> impl Iterator<Item = Batch> {
    let mut changes = cloud::objects(nodes).map(|object| apply(&object)).peekable();
    std::iter::from_fn(move || {
        changes.peek()?;
        let part = changes.by_ref().take(OBJECTS_PER_PART).collect();
        Some(Batch { changes: part, more: changes.peek().is_some() })
    })
}

fn apply(object: &Value) -> Change {
    let text = |field: &str| object[field].as_str().expect("a generated object has an apiVersion and a kind");
    let group = text("apiVersion").rsplit_once('/').map_or("", |(group, _version)| group);
    Change { group: group.into(), kind: text("kind").into(), action: Some(Action::Apply(object.to_string())) }
}

/// One subscriber's messages after the snapshot.
struct Feed {
    churn: Arc<Churn>,
    pace: watch::Receiver<Pace>,
    position: Position,
    /// The number of changes sent so far.
    changes: usize,
    /// When the next delta is planned, once there has been one at this pace.
    due: Option<Instant>,
}

impl Feed {
    /// Waits for the next delta or heartbeat, and returns `None` once the [`Upstream`] has been dropped.
    async fn next(&mut self) -> Option<SubscribeResponse> {
        loop {
            let Pace { rate, batch } = *self.pace.borrow();
            let now = Instant::now();
            let due = self.due.unwrap_or(now);
            // Even a timer that is already due can wait for the next millisecond.
            let is_due = async {
                if due > now {
                    sleep_until(due).await
                }
            };
            tokio::select! {
                biased;
                changed = self.pace.changed() => {
                    changed.ok()?;
                    self.due = None;
                }
                () = is_due, if rate > 0.0 => {
                    self.due = Some(due + Duration::from_secs_f64(batch as f64 / rate));
                    return Some(self.delta(batch));
                }
                () = sleep(HEARTBEAT_EVERY) => return Some(message(self.position, Body::Heartbeat(Heartbeat {}))),
            }
        }
    }

    fn delta(&mut self, size: usize) -> SubscribeResponse {
        let changes = (self.changes..self.changes + size).map(|index| self.churn.change(index)).collect();
        self.changes += size;
        self.position.revision += 1;
        message(self.position, Body::Delta(Batch { changes, more: false }))
    }
}
