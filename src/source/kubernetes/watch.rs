//! Follows one kind: lists it, watches it, and lists it again only when the watch has expired.

use std::pin::pin;
use std::time::Duration;

use futures::{Stream, TryStreamExt};
use landfall_core::manifest::{Decoder, Header};
use landfall_core::model::{Event, Kind, KindState};
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep};

use super::api::{Api, ApiError, Resource, Transport, WatchEvent};
use super::list::{self, Cursor, Listing};
use super::mirror::{KindReport, Report};
use super::probe::{Change, LatestChange};
use crate::source::backoff::Backoff;
use crate::source::metrics::{self, Reading};
use crate::source::skipped::Decoded;

/// The end of each watch confirms that the kind is current, so this is about how old a quiet cluster gets.
const WATCH_LENGTH: Duration = Duration::from_secs(8);
/// The watch after a list or a failure is short, so that an old snapshot is confirmed soon.
const CATCH_UP_WATCH_LENGTH: Duration = Duration::from_secs(2);
/// A proxy that ends every watch sooner than this must not set off a storm of them.
const MIN_WATCH_LENGTH: Duration = Duration::from_secs(1);

/// How soon a granted permission or a newly installed CRD is noticed.
const RETRY_ABSENT_EVERY: Duration = Duration::from_secs(10);
/// An API server that is starting refuses everything for a moment. That must not empty the index.
const BELIEVE_REFUSAL_AFTER: Duration = Duration::from_secs(8);
/// Nor must it end the process, though a kind that was never listed has less to lose.
const BELIEVE_FIRST_REFUSAL_AFTER: Duration = Duration::from_secs(2);

pub struct Watcher<T> {
    api: Api<T>,
    kind: Kind,
    latest_change: LatestChange,
    reports: Sender<Report>,
    decoder: Decoder,
    backoff: Backoff,
    /// Where the next watch starts. It is `None` when a list is due.
    cursor: Option<Cursor>,
    /// Whether the last watch ran to its end.
    is_caught_up: bool,
    /// Whether the index holds a list of this kind.
    is_listed: bool,
    /// The refusal that every request has met lately, if any.
    refusal: Option<Refusal>,
}

struct Refusal {
    reason: &'static str,
    since: Instant,
}

impl<T: Transport> Watcher<T> {
    pub fn new(api: Api<T>, kind: Kind, latest_change: LatestChange, reports: Sender<Report>) -> Self {
        Self {
            api,
            kind,
            latest_change,
            reports,
            decoder: Decoder::default(),
            backoff: Backoff::default(),
            cursor: None,
            is_caught_up: false,
            is_listed: false,
            refusal: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            let outcome = match self.cursor.clone() {
                Some(cursor) => self.resume(cursor).await,
                None => self.list().await,
            };
            if let Err(error) = outcome {
                self.recover(error).await;
            }
        }
    }

    async fn list(&mut self) -> Result<(), ApiError> {
        let listing = list::list_kind(&self.api, self.kind, &mut self.decoder).await?;
        let Some(cursor) = listing.cursor.clone() else {
            self.report_absence(listing).await;
            return Ok(());
        };

        // A kind that can be listed but not watched would be out of date at once.
        let events = match self.api.watch(cursor.resource, &cursor.resource_version, CATCH_UP_WATCH_LENGTH).await {
            Err(error) if error.is_refusal() => return Err(error),
            opened => opened,
        };

        self.report(KindReport::Listed(listing)).await;
        self.is_listed = true;
        self.cursor = Some(cursor.clone());
        self.follow(cursor.resource, events?).await
    }

    async fn resume(&mut self, cursor: Cursor) -> Result<(), ApiError> {
        let length = if self.is_caught_up { WATCH_LENGTH } else { CATCH_UP_WATCH_LENGTH };
        let events = self.api.watch(cursor.resource, &cursor.resource_version, length).await?;
        self.follow(cursor.resource, events).await
    }

    /// Reports the events of one watch. A change does not confirm the kind, since it may be part of a backlog.
    async fn follow(
        &mut self,
        resource: Resource,
        events: impl Stream<Item = Result<WatchEvent, ApiError>>,
    ) -> Result<(), ApiError> {
        let opened = Instant::now();
        self.refusal = None;

        let mut events = pin!(events);
        while let Some(event) = events.try_next().await? {
            let report = self.advance(resource, &event);
            self.report(report).await;
        }

        // The API server stopped sending when the watch's time was up, however long the rest took to read.
        self.report(KindReport::Confirmed(Instant::now().min(opened + WATCH_LENGTH))).await;
        self.is_caught_up = true;

        if opened.elapsed() < MIN_WATCH_LENGTH {
            self.backoff.wait().await;
        } else {
            self.backoff = Backoff::default();
        }
        Ok(())
    }

    /// Moves the cursor past an event, and returns what there is to say of it.
    fn advance(&mut self, resource: Resource, event: &WatchEvent) -> KindReport {
        let header: Header = serde_json::from_str(event.json()).unwrap_or_default();
        let resource_version = &header.metadata.resource_version;
        if !resource_version.is_empty() {
            self.cursor = Some(Cursor { resource, resource_version: resource_version.clone() });
        }

        let decoded = match event {
            WatchEvent::Bookmark(_) => return KindReport::Confirmed(Instant::now()),
            WatchEvent::Deleted(_) => Event::Delete(self.kind, header.key()).into(),
            WatchEvent::Applied(_) => {
                Decoded::at_version(&mut self.decoder, self.kind, resource.api_version, event.json())
            }
        };

        if let Ok(resource_version) = resource_version.parse() {
            let is_deletion = matches!(event, WatchEvent::Deleted(_));
            self.latest_change.offer(Change { resource, key: header.key(), resource_version, is_deletion });
        }
        KindReport::Changed(decoded)
    }

    /// Reports that an optional kind cannot be read, and waits until it is time to look again.
    async fn report_absence(&mut self, listing: Listing) {
        let is_believed = self.note_refusal("absent");
        match listing.state {
            KindState::Forbidden => metrics::count_error(Reading::Kind(self.kind), "forbidden"),
            KindState::Unavailable => metrics::count_error(Reading::Kind(self.kind), "not_found"),
            _ => {}
        }

        if is_believed || !self.is_listed {
            self.report(KindReport::Listed(listing)).await;
            self.is_listed = false;
        }

        if is_believed {
            sleep(RETRY_ABSENT_EVERY).await;
        } else {
            self.backoff.wait().await;
        }
    }

    async fn recover(&mut self, error: ApiError) {
        self.is_caught_up = false;
        if self.cursor.is_some() {
            metrics::count_reconnect(error.reason());
        }

        match error {
            ApiError::Expired => self.cursor = None,
            ApiError::Forbidden { .. } | ApiError::NotFound { .. } if !self.kind.info().is_required => {
                return self.recover_from_refused_watch(&error).await;
            }
            _ => self.report_failure(error).await,
        }
        self.backoff.wait().await;
    }

    /// An optional kind's watch is refused when its permission is revoked, or its CRD or version is removed.
    async fn recover_from_refused_watch(&mut self, error: &ApiError) {
        if self.cursor.is_none() {
            // The list that came just before was allowed.
            return self.report_absence(list::absent_after(error)).await;
        }

        metrics::count_error(Reading::Kind(self.kind), error.reason());
        if self.note_refusal("absent") {
            // A list finds out which of those it is.
            self.cursor = None;
        } else {
            self.backoff.wait().await;
        }
    }

    async fn report_failure(&mut self, error: ApiError) {
        tracing::warn!(kind = %self.kind, error = error.with_causes(), "watch failed");
        metrics::count_error(Reading::Kind(self.kind), error.reason());

        if !error.is_refusal() {
            self.refusal = None;
            self.report(KindReport::Failed).await;
        } else if self.note_refusal(error.reason()) {
            self.report(KindReport::Refused(error)).await;
        } else {
            self.report(KindReport::Failed).await;
        }
    }

    /// Returns whether the refusal has lasted long enough to be believed. One for another reason starts the clock again.
    fn note_refusal(&mut self, reason: &'static str) -> bool {
        self.refusal.take_if(|refusal| refusal.reason != reason);
        let refusal = self.refusal.get_or_insert_with(|| Refusal { reason, since: Instant::now() });

        let patience = if self.is_listed { BELIEVE_REFUSAL_AFTER } else { BELIEVE_FIRST_REFUSAL_AFTER };
        refusal.since.elapsed() >= patience
    }

    async fn report(&self, report: KindReport) {
        // Without a receiver, this task is about to be aborted.
        let _ = self.reports.send(Report::Kind(self.kind, report)).await;
    }
}
