//! One kind: list it, watch it, and list it again when the watch cannot go on.

use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use landfall_core::manifest::{Decoder, Header};
use landfall_core::model::{Event, Kind, Text};
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep};

use super::api::{Api, ApiError, Change};
use crate::source::Backoff;
use crate::source::skipped::Decoded;

const PROBE_EVERY: Duration = Duration::from_secs(5);
/// How soon a granted permission or a newly served kind is noticed.
const RETRY_ABSENT_EVERY: Duration = Duration::from_secs(10);
/// An API server that is starting refuses everything for a moment. That must not empty the index or end the process.
const BELIEVE_REFUSAL_AFTER: Duration = Duration::from_secs(8);
const BELIEVE_FIRST_REFUSAL_AFTER: Duration = Duration::from_secs(2);

pub enum Report {
    Listed(Listing),
    Changed(Decoded),
    /// All that had happened to the kind by this time has been reported.
    Alive(Instant),
    Version(Text),
    Fatal(anyhow::Error),
}

#[derive(Default)]
pub struct Listing {
    pub objects: Vec<Decoded>,
    pub is_denied: bool,
}

/// An optional kind that cannot be read counts as empty.
fn absence(kind: Kind, error: ApiError) -> Result<Listing, ApiError> {
    match error {
        _ if matches!(kind, Kind::Node | Kind::Pod) => Err(error),
        ApiError::Forbidden { .. } => Ok(Listing { is_denied: true, ..Listing::default() }),
        ApiError::NotServed => Ok(Listing::default()),
        _ => Err(error),
    }
}

/// With the resource version from which to watch.
async fn objects(api: &Api, kind: Kind, decoder: &mut Decoder) -> Result<(Vec<Decoded>, Text), ApiError> {
    let mut objects = Vec::new();
    let version = api.list(kind, |json| objects.push(Decoded::new(decoder, kind, json))).await?;
    Ok((objects, version))
}

pub async fn list(api: &Api, kind: Kind) -> Result<Listing, ApiError> {
    match objects(api, kind, &mut Decoder::default()).await {
        Ok((objects, _)) => Ok(Listing { objects, is_denied: false }),
        Err(error) => absence(kind, error),
    }
}

struct Watcher {
    api: Api,
    kind: Kind,
    reports: Sender<(Kind, Report)>,
    decoder: Decoder,
    /// `None` when a list is due.
    version: Option<Text>,
    has_watched: bool,
    /// When the current run of refusals began.
    refused_since: Option<Instant>,
}

pub async fn watch(api: Api, kind: Kind, reports: Sender<(Kind, Report)>) {
    let (decoder, version, has_watched, refused_since) = Default::default();
    let mut watcher = Watcher { api, kind, reports, decoder, version, has_watched, refused_since };
    let mut backoff = Backoff::default();
    loop {
        let began = Instant::now();
        match watcher.step().await {
            Err(error) => watcher.recover(error).await,
            // A proxy that ends every watch at once must not set off a storm of them.
            Ok(()) if began.elapsed() < Duration::from_secs(1) => {}
            Ok(()) => {
                backoff = Backoff::default();
                continue;
            }
        }
        backoff.wait().await;
    }
}

impl Watcher {
    async fn report(&self, report: Report) {
        // Without a receiver, this task is about to be aborted.
        let _ = self.reports.send((self.kind, report)).await;
    }

    async fn report_listing(&self, listing: Listing) {
        self.report(Report::Listed(listing)).await;
        self.report(Report::Alive(Instant::now())).await;
    }

    async fn step(&mut self) -> Result<(), ApiError> {
        if let Some(version) = self.version.clone() {
            return self.follow(&version).await;
        }
        let (objects, version) = objects(&self.api, self.kind, &mut self.decoder).await?;
        // A kind that can be listed but not watched would be out of date at once.
        drop(self.api.watch(self.kind, &version).await?);
        self.report_listing(Listing { objects, is_denied: false }).await;
        (self.version, self.has_watched) = (Some(version.clone()), true);
        self.follow(&version).await
    }

    async fn recover(&mut self, error: ApiError) {
        let is_refusal = matches!(error, ApiError::Forbidden { .. } | ApiError::NotServed | ApiError::Unauthorized);
        self.refused_since = is_refusal.then(|| self.refused_since.unwrap_or_else(Instant::now));
        let patience = if self.has_watched { BELIEVE_REFUSAL_AFTER } else { BELIEVE_FIRST_REFUSAL_AFTER };
        let is_believed = self.refused_since.is_some_and(|since| since.elapsed() >= patience);
        self.version.take_if(|_| is_believed || matches!(error, ApiError::Expired));
        match absence(self.kind, error) {
            Ok(listing) if is_believed || !self.has_watched => {
                self.report_listing(listing).await;
                if is_believed {
                    sleep(RETRY_ABSENT_EVERY).await;
                }
            }
            Ok(_) => {}
            // Wrong from the start is a mistake to point out. Later, the answers go stale until it is put right.
            Err(error) if is_believed && !self.has_watched => self.report(Report::Fatal(error.into())).await,
            Err(error) => {
                tracing::warn!(kind = %self.kind, error = format!("{:#}", anyhow::Error::from(error)), "watch failed")
            }
        }
    }

    async fn follow(&mut self, version: &str) -> Result<(), ApiError> {
        let mut events = pin!(self.api.watch(self.kind, version).await?);
        self.refused_since = None;
        while let Some(event) = events.try_next().await? {
            let json = event.object.get();
            let header: Header = serde_json::from_str(json).unwrap_or_default();
            let change = match event.change {
                Change::Error => return Err(ApiError::Expired),
                Change::Bookmark => None,
                Change::Deleted => Some(Event::Delete(self.kind, header.key()).into()),
                Change::Added | Change::Modified => Some(Decoded::new(&mut self.decoder, self.kind, json)),
            };
            if let Some(change) = change {
                self.report(Report::Changed(change)).await;
            }
            self.version = Some(header.metadata.resource_version).filter(|version| !version.is_empty());
            self.report(Report::Alive(Instant::now())).await;
        }
        self.report(Report::Alive(Instant::now())).await;
        Ok(())
    }
}

/// An API server that has lost etcd still ends its watches on time, so something has to ask.
pub async fn probe(api: Api, reports: Sender<(Kind, Report)>) {
    let mut backoff = Backoff::default();
    loop {
        let asked = Instant::now();
        match api.probe().await {
            Ok(version) => {
                for report in [Report::Version(version), Report::Alive(asked)] {
                    let _ = reports.send((Kind::ClusterInfo, report)).await;
                }
                backoff = Backoff::default();
                sleep(PROBE_EVERY).await;
            }
            Err(error) => {
                tracing::warn!(%error, "the API server's probe failed");
                backoff.wait().await;
            }
        }
    }
}
