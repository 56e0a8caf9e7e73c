//! Following other replicas, with failover.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures::FutureExt;
use landfall_core::index::Snapshot;
use landfall_core::words::quote_safely;
use tokio::time::{Instant, timeout};
use tonic::{Code, Status, Streaming};

use super::Backoff;
use super::courtesy::Courtesy;
use super::stream::Follower;
use crate::client::{self, Remote};
use crate::proto::{SubscribeResponse, cluster_service_client::ClusterServiceClient};
use crate::store::{STALE_AFTER, Writer};

/// Three missed heartbeats.
const SILENCE_LIMIT: Duration = Duration::from_secs(7);
/// Leaves room for upstreams other than Landfall, which may send larger parts.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// Of the messages that have already arrived. A follower that falls behind thus speeds up.
const PUBLISHED_TOGETHER: usize = 4096;

struct Subscription(Streaming<SubscribeResponse>);

impl Subscription {
    async fn open(upstream: &Remote, follower: &mut Follower) -> anyhow::Result<Self> {
        let opening = async {
            let mut client = ClusterServiceClient::new(upstream.connect(SILENCE_LIMIT).await?)
                .max_decoding_message_size(MAX_MESSAGE_BYTES);
            anyhow::Ok(Self(client.subscribe(follower.subscribe()).await.map_err(Refusal)?.into_inner()))
        };
        timeout(SILENCE_LIMIT, opening).await.context("no answer")?
    }

    async fn next(&mut self) -> anyhow::Result<SubscribeResponse> {
        let message = timeout(SILENCE_LIMIT, self.0.message()).await.context("the upstream fell silent")?;
        message.map_err(Refusal)?.context("the upstream ended the stream")
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{:?}: {}", .0.code(), quote_safely(client::describe(.0)))]
struct Refusal(Status);

pub async fn read_once(upstream: &Remote) -> anyhow::Result<Snapshot> {
    let (mut follower, mut writer) = (Follower::default(), Writer::default());
    let mut subscription = Subscription::open(upstream, &mut follower).await?;
    loop {
        follower.receive(subscription.next().await?, &mut writer)?;
        if let Some(revision) = writer.reader().current() {
            return Ok(revision.snapshot.clone());
        }
    }
}

/// Stays with an upstream for as long as it works, then moves to the next.
pub async fn follow(upstreams: &[Remote], writer: &mut Writer) -> anyhow::Result<()> {
    upstreams.iter().try_for_each(Remote::check_files)?;
    let (mut follower, mut backoff) = (Follower::default(), Backoff::default());
    let mut at = 0;
    loop {
        let (upstream, began, before) = (&upstreams[at], Instant::now(), follower.completed());
        let Err(error) = follow_one(upstream, upstreams.len() > 1, &mut follower, writer).await;
        // This is how an upstream renews a connection. Another one could cost a whole snapshot.
        let is_renewal = error.downcast_ref().is_some_and(|it: &Refusal| it.0.code() == Code::Unavailable);
        if is_renewal && follower.completed() > before {
            tracing::info!(upstream = %upstream.url, "the upstream ended the stream");
        } else {
            tracing::warn!(upstream = %upstream.url, error = format!("{error:#}"), "lost the upstream");
            at = (at + 1) % upstreams.len();
        }
        if began.elapsed() > SILENCE_LIMIT {
            backoff = Backoff::default();
        }
        backoff.wait().await;
    }
}

async fn follow_one(
    upstream: &Remote,
    has_others: bool,
    follower: &mut Follower,
    writer: &mut Writer,
) -> anyhow::Result<std::convert::Infallible> {
    let mut subscription = Subscription::open(upstream, follower).await?;
    tracing::info!(upstream = %upstream.url, "following");
    loop {
        let (first, courtesy) = (subscription.next().await?, Courtesy::begin());
        let queued = std::iter::from_fn(|| subscription.next().now_or_never());
        let outcome = std::iter::once(Ok(first)).chain(queued).take(PUBLISHED_TOGETHER).try_for_each(|message| {
            let message = message?;
            courtesy.give_way();
            // Another upstream may be fresh. If none is, there is no gain in trading old data for older.
            let (age, reader) = (Duration::from_millis(message.age_ms), writer.reader());
            let has_better = || reader.current().is_some() && age + SILENCE_LIMIT > reader.age();
            ensure!(!(has_others && age > STALE_AFTER && has_better()), "the upstream is stale");
            Ok(follower.receive(message, writer)?)
        });
        writer.publish();
        outcome?;
    }
}
