//! Follows other replicas over gRPC: stays with one for as long as it works, and then moves to the next.

use std::convert::Infallible;
use std::time::Duration;

use futures::FutureExt;
use landfall_core::index::Snapshot;
use landfall_core::words::quote_safely;
use tokio::time::{Instant, timeout};
use tonic::{Code, Status, Streaming};

use super::backoff::Backoff;
use super::metrics::{self, Reading};
use super::stream::{Follower, Rejection};
use crate::client::{self, Remote};
use crate::proto::SubscribeResponse;
use crate::proto::cluster_service_client::ClusterServiceClient;
use crate::store::{Reader, STALE_AFTER, Writer};

/// This is three missed heartbeats.
const SILENCE_LIMIT: Duration = Duration::from_secs(7);
/// This leaves room for upstreams other than Landfall, which may send larger parts.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// How many messages that have already arrived are published together. A follower that falls behind thus speeds up.
const MAX_PUBLISHED_TOGETHER: usize = 4096;

/// Why a subscription is over.
#[derive(Debug, thiserror::Error)]
enum Disconnect {
    #[error(transparent)]
    Unreachable(anyhow::Error),
    #[error("no answer")]
    NoAnswer,
    #[error("{:?}: {}", .0.code(), quote_safely(client::describe(.0)))]
    Failed(Status),
    #[error("the upstream fell silent")]
    Silent,
    #[error("the upstream ended the stream")]
    Ended,
    #[error("the upstream is stale")]
    Stale,
    #[error(transparent)]
    Rejected(#[from] Rejection),
}

impl Disconnect {
    /// The `reason` label in metrics.
    fn reason(&self) -> &'static str {
        match self {
            Self::Unreachable(_) | Self::Ended => "connection",
            Self::NoAnswer | Self::Silent => "timeout",
            Self::Failed(status) => match status.code() {
                Code::Unauthenticated => "unauthorized",
                Code::PermissionDenied => "forbidden",
                _ => "server_error",
            },
            Self::Stale => "stale",
            Self::Rejected(Rejection::OutOfOrder(_)) => "out_of_order",
            Self::Rejected(Rejection::OtherSchema) => "other_schema",
            Self::Rejected(Rejection::OtherCluster { .. }) => "other_cluster",
            Self::Rejected(Rejection::Behind { .. }) => "behind",
        }
    }
}

struct Subscription(Streaming<SubscribeResponse>);

impl Subscription {
    async fn open(upstream: &Remote, follower: &mut Follower) -> Result<Self, Disconnect> {
        let opening = async {
            let connection = upstream.connect(SILENCE_LIMIT).await.map_err(Disconnect::Unreachable)?;
            let mut client = ClusterServiceClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES);
            let response = client.subscribe(follower.subscribe()).await.map_err(Disconnect::Failed)?;
            Ok(Self(response.into_inner()))
        };
        timeout(SILENCE_LIMIT, opening).await.map_err(|_| Disconnect::NoAnswer)?
    }

    async fn next(&mut self) -> Result<SubscribeResponse, Disconnect> {
        let received = timeout(SILENCE_LIMIT, self.0.message()).await.map_err(|_| Disconnect::Silent)?;
        received.map_err(Disconnect::Failed)?.ok_or(Disconnect::Ended)
    }
}

/// Takes one snapshot from the upstream.
pub async fn read_once(upstream: &Remote) -> anyhow::Result<Snapshot> {
    let mut follower = Follower::default();
    let mut writer = Writer::default();

    let mut subscription = Subscription::open(upstream, &mut follower).await?;
    loop {
        follower.receive(subscription.next().await?, &mut writer)?;
        if let Some(revision) = writer.reader().current() {
            return Ok(revision.snapshot.clone());
        }
    }
}

/// Follows for ever, unless a file of credentials is unusable from the start.
pub async fn follow(upstreams: &[Remote], writer: &mut Writer) -> anyhow::Result<()> {
    upstreams.iter().try_for_each(Remote::check_files)?;

    let mut session = Session { follower: Follower::default(), writer, has_other_upstreams: upstreams.len() > 1 };
    let mut backoff = Backoff::default();
    let mut index = 0;
    loop {
        let upstream = &upstreams[index];
        let began = Instant::now();
        let completed_before = session.follower.completed();
        let Err(disconnect) = session.follow(upstream).await;

        // An upstream renews a connection by ending it with UNAVAILABLE. Moving to another could cost a whole snapshot.
        let was_working = session.follower.completed() > completed_before;
        if was_working && matches!(&disconnect, Disconnect::Failed(status) if status.code() == Code::Unavailable) {
            tracing::info!(upstream = %upstream.url, "the upstream ended the stream");
            metrics::count_reconnect("renewal");
        } else {
            report_loss(upstream, disconnect);
            index = (index + 1) % upstreams.len();
        }

        if began.elapsed() > SILENCE_LIMIT {
            backoff = Backoff::default();
        }
        backoff.wait().await;
    }
}

fn report_loss(upstream: &Remote, disconnect: Disconnect) {
    metrics::count_error(Reading::Upstream, disconnect.reason());
    metrics::count_reconnect(disconnect.reason());

    let is_other_cluster = matches!(disconnect, Disconnect::Rejected(Rejection::OtherCluster { .. }));
    let error = format!("{:#}", anyhow::Error::from(disconnect));
    if is_other_cluster {
        tracing::error!(upstream = %upstream.url, error, "refusing an upstream of another cluster");
    } else {
        tracing::warn!(upstream = %upstream.url, error, "lost the upstream");
    }
}

/// What lasts from one subscription to the next.
struct Session<'a> {
    follower: Follower,
    writer: &'a mut Writer,
    has_other_upstreams: bool,
}

impl Session<'_> {
    async fn follow(&mut self, upstream: &Remote) -> Result<Infallible, Disconnect> {
        let mut subscription = Subscription::open(upstream, &mut self.follower).await?;
        tracing::info!(upstream = %upstream.url, "following");

        loop {
            let first = subscription.next().await?;
            let outcome = self.receive_burst(first, &mut subscription);

            // What came in whole before a failure is still good.
            self.writer.publish();
            outcome?;
        }
    }

    /// Takes this message, and those that have already arrived behind it.
    fn receive_burst(&mut self, first: SubscribeResponse, subscription: &mut Subscription) -> Result<(), Disconnect> {
        let queued = std::iter::from_fn(|| subscription.next().now_or_never());

        for message in std::iter::once(Ok(first)).chain(queued).take(MAX_PUBLISHED_TOGETHER) {
            let message = message?;

            if self.has_other_upstreams && is_worth_leaving(&message, self.writer.reader()) {
                return Err(Disconnect::Stale);
            }
            self.follower.receive(message, self.writer)?;
        }
        Ok(())
    }
}

/// Another upstream may be fresh. If none is, a stale one is still of use when it is much newer than the index.
fn is_worth_leaving(message: &SubscribeResponse, index: &Reader) -> bool {
    let upstream_age = Duration::from_millis(message.age_ms);
    upstream_age > STALE_AFTER && index.current().is_some() && upstream_age + SILENCE_LIMIT > index.age()
}
