//! Keeps the index equal to a cluster's API server, which is only ever read.
//!
//! ```text
//! one watcher for each kind ─┐
//!                            ├─ reports ─ mirror ─ the store's Writer
//! the probe ─────────────────┘
//! ```
//!
//! All of them reach the API server through [`api::Transport`], so that tests can put a scripted one in its place.

mod api;
mod connection;
mod exec_plugin;
mod kubeconfig;
mod list;
mod mirror;
mod probe;
mod proxy;
#[cfg(test)]
mod tests;
mod watch;

use std::convert::Infallible;
use std::time::Duration;

use futures::future::try_join_all;
use landfall_core::index::Snapshot;
use landfall_core::manifest::Decoder;
use landfall_core::model::{Kind, KindState};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::api::{Api, ApiError, Transport};
pub use self::connection::Connection;
pub use self::kubeconfig::{config, find_config};
use self::list::Listing;
use self::mirror::{Interruption, Mirror};
use self::probe::{LatestChange, Probe};
use self::watch::Watcher;
use super::metrics;
use crate::store::Writer;

/// Reports that arrive together are published as one revision, up to this many.
const MAX_BATCH: usize = 1024;
/// How long an optional kind may go unanswered before the others are used without it.
const OPTIONAL_KIND_PATIENCE: Duration = Duration::from_secs(10);

/// Lists every kind once.
pub async fn read_once(transport: impl Transport) -> anyhow::Result<Snapshot> {
    let api = Api::new(transport);
    let facts = probe::read_facts(&api).await?;
    let listings = try_join_all(Kind::watched().map(|kind| list_once(&api, kind))).await?;

    Ok(Mirror::snapshot_of(facts, Kind::watched().zip(listings)))
}

/// There is no later attempt, so an optional kind that fails is reported as unavailable at once.
async fn list_once(api: &Api<impl Transport>, kind: Kind) -> Result<Listing, ApiError> {
    let mut decoder = Decoder::default();
    if kind.info().is_required {
        return list::list_kind(api, kind, &mut decoder).await;
    }

    match list::list_kind(&api.with_page_timeout(OPTIONAL_KIND_PATIENCE), kind, &mut decoder).await {
        Err(ApiError::Unauthorized) => Err(ApiError::Unauthorized),
        Err(_) => Ok(Listing::absent(KindState::Unavailable)),
        Ok(listing) => Ok(listing),
    }
}

/// Lists and watches every kind for ever. It can fail only before the first snapshot is published.
pub async fn follow(transport: impl Transport, writer: &mut Writer) -> anyhow::Result<Infallible> {
    let api = Api::new(transport);
    loop {
        match follow_one_history(&api, writer).await {
            Interruption::Fatal(error) => return Err(error.into()),
            Interruption::NewHistory(cause) => {
                tracing::error!(%cause, "answers are stale until the cluster has been listed again");
                metrics::count_reconnect(cause.reason());
                writer.mark_stale();
            }
        }
    }
}

/// Builds a snapshot from nothing, publishes it in a new epoch, and keeps it current.
async fn follow_one_history(api: &Api<impl Transport>, writer: &mut Writer) -> Interruption {
    let (sender, mut receiver) = mpsc::channel(MAX_BATCH);
    let latest_change = LatestChange::default();

    // The tasks end when this set is dropped.
    let mut tasks = JoinSet::new();
    tasks.spawn(Probe::new(api.clone(), latest_change.clone(), sender.clone()).run());
    for kind in Kind::watched() {
        tasks.spawn(Watcher::new(api.clone(), kind, latest_change.clone(), sender.clone()).run());
    }

    let mut mirror = Mirror::new();
    let mut reports = Vec::new();
    loop {
        receiver.recv_many(&mut reports, MAX_BATCH).await;
        if let Err(interruption) = mirror.apply(reports.drain(..), writer) {
            return interruption;
        }
    }
}
