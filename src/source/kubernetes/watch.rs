//! One kind: list it, watch it, and list it again when the watch cannot go on.

use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep};

use super::api::{Api, ApiError, Change};
use crate::manifest::{Decoder, Header};
use crate::model::{Event, Kind, Text};
use crate::source::Backoff;
use crate::source::skipped::Decoded;

const PROBE_EVERY: Duration = Duration::from_secs(5);
/// How soon a granted permission or a newly served kind is noticed.
const RETRY_ABSENT_EVERY: Duration = Duration::from_secs(10);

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

/// Also returns the resource version from which to watch, if the kind can be read.
pub async fn list(api: &Api, kind: Kind, decoder: &mut Decoder) -> Result<(Listing, Option<Text>), ApiError> {
    let mut objects = Vec::new();
    match api.list(kind, |json| objects.push(Decoded::new(decoder, kind, json))).await {
        Ok(version) => Ok((Listing { objects, is_denied: false }, Some(version))),
        Err(error) => Ok((absence(kind, error)?, None)),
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
    may_not_watch: bool,
}

pub async fn watch(api: Api, kind: Kind, reports: Sender<(Kind, Report)>) {
    let mut watcher = Watcher {
        api,
        kind,
        reports,
        decoder: Decoder::default(),
        version: None,
        has_watched: false,
        may_not_watch: false,
    };
    let mut backoff = Backoff::default();
    loop {
        let began = Instant::now();
        match watcher.step().await {
            // Wrong from the start is a mistake to point out. Later, the answers go stale until it is put right.
            Err(error @ (ApiError::Forbidden { .. } | ApiError::Unauthorized)) if !watcher.has_watched => {
                return watcher.report(Report::Fatal(error.into())).await;
            }
            Err(error) => tracing::warn!(%kind, error = format!("{:#}", anyhow::Error::from(error)), "watch failed"),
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
        if self.may_not_watch {
            // Listing would succeed, and the kind would come and go with every attempt.
            self.may_not_watch = matches!(self.api.watch(self.kind, "0").await, Err(ApiError::Forbidden { .. }));
        }
        if self.version.is_none() {
            let denied = (Listing { is_denied: true, ..Listing::default() }, None);
            let (listing, version) =
                if self.may_not_watch { denied } else { list(&self.api, self.kind, &mut self.decoder).await? };
            self.report_listing(listing).await;
            self.version = version;
        }
        let Some(version) = self.version.clone() else {
            sleep(RETRY_ABSENT_EVERY).await;
            return Ok(());
        };
        match self.follow(&version).await {
            Err(error @ (ApiError::Expired | ApiError::Forbidden { .. } | ApiError::NotServed)) => {
                self.version = None;
                self.may_not_watch = absence(self.kind, error)?.is_denied;
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn follow(&mut self, version: &str) -> Result<(), ApiError> {
        let mut events = pin!(self.api.watch(self.kind, version).await?);
        self.has_watched = true;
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
