//! Turns the reports of the watchers and the probe into revisions of the index, and decides how old the index is.
//!
//! The index is as old as its least recently confirmed kind. An optional kind that the API server fails to give, while
//! it gives the rest, is marked unavailable instead: it then draws warnings, but holds up neither readiness nor freshness.

use std::collections::BTreeMap;
use std::time::Duration;

use landfall_core::index::Snapshot;
use landfall_core::model::{ClusterInfo, Event, Key, Kind, KindState, Object, Text};
use tokio::time::Instant;

use super::OPTIONAL_KIND_PATIENCE;
use super::api::ApiError;
use super::list::Listing;
use super::probe::{NewHistory, ServerFacts};
use crate::source::skipped::{Decoded, Skipped};
use crate::store::Writer;

/// How long an optional kind may keep failing. It is short, so that the kind is set aside before answers go stale.
const FAILURE_PATIENCE: Duration = Duration::from_secs(5);

pub enum Report {
    Kind(Kind, KindReport),
    /// The API server was in touch with etcd when it was `asked`, and had the history that the index follows.
    Probed {
        facts: ServerFacts,
        asked: Instant,
    },
    ProbeFailed,
    NewHistory(NewHistory),
}

pub enum KindReport {
    Listed(Listing),
    Changed(Decoded),
    /// All that had happened to the kind by this time has been reported.
    Confirmed(Instant),
    /// A request failed, and will be tried again.
    Failed,
    /// As `Failed`, but the API server has refused the credentials or a required kind for long enough to be believed.
    Refused(ApiError),
}

/// Why a mirror cannot go on.
pub enum Interruption {
    /// The source was set up wrongly.
    Fatal(ApiError),
    NewHistory(NewHistory),
}

/// What is known of one kind, besides its objects.
#[derive(Default)]
struct KindProgress {
    state: KindState,
    served_versions: Vec<Text>,
    /// When the kind was last known to be current. It is `None` until the first list.
    confirmed: Option<Instant>,
    /// The failures since then, if any.
    failures: Option<Failures>,
    /// Whether the index goes on without waiting for this kind.
    is_set_aside: bool,
}

/// When a run of failed requests began, and when it last went on.
#[derive(Clone, Copy)]
struct Failures {
    first: Instant,
    last: Instant,
}

impl KindProgress {
    fn note_failure(&mut self) {
        let now = Instant::now();
        let first = self.failures.map_or(now, |failures| failures.first);
        self.failures = Some(Failures { first, last: now });
    }

    fn confirm(&mut self, as_of: Instant) {
        self.confirmed = self.confirmed.max(Some(as_of));
        self.failures = None;
        self.is_set_aside = false;
    }

    /// Whether the kind has failed for too long of the time from `healthy_since` to `now`, in which probes succeeded.
    fn has_outlasted_patience(&self, healthy_since: Instant, now: Instant) -> bool {
        // A kind that failed only during an outage may just be slower than the probe to recover from it.
        let keeps_failing = self.failures.is_some_and(|failures| {
            failures.last > healthy_since && now >= failures.first.max(healthy_since) + FAILURE_PATIENCE
        });
        let never_answered = self.confirmed.is_none() && now >= healthy_since + OPTIONAL_KIND_PATIENCE;
        keeps_failing || never_answered
    }
}

/// The index's side of one history of an API server.
pub struct Mirror {
    facts: ServerFacts,
    kinds: BTreeMap<Kind, KindProgress>,
    skipped: Skipped,
    /// When the last successful probe was asked.
    probed: Option<Instant>,
    /// When the present run of successful probes began.
    healthy_since: Option<Instant>,
    /// Takes the events until every kind has been listed or set aside. Nobody sees it until then.
    first_snapshot: Option<Snapshot>,
}

impl Mirror {
    pub fn new() -> Self {
        Self {
            facts: ServerFacts::default(),
            kinds: Kind::watched().map(|kind| (kind, KindProgress::default())).collect(),
            skipped: Skipped::default(),
            probed: None,
            healthy_since: None,
            first_snapshot: Some(Snapshot::default()),
        }
    }

    /// The snapshot of a cluster that was listed once.
    pub fn snapshot_of(facts: ServerFacts, listings: impl Iterator<Item = (Kind, Listing)>) -> Snapshot {
        let mut mirror = Self { facts, ..Self::new() };
        let mut snapshot = Snapshot::default();
        for (kind, listing) in listings {
            snapshot.extend(mirror.take_listing(kind, listing));
        }

        snapshot.apply(&mirror.cluster_info());
        snapshot
    }

    /// Publishes the reports as one revision, or as more if there are lists among them.
    pub fn apply(&mut self, reports: impl Iterator<Item = Report>, writer: &mut Writer) -> Result<(), Interruption> {
        let mut events = Vec::new();
        for report in reports {
            match report {
                Report::Kind(kind, report) => self.apply_to_kind(kind, report, &mut events, writer)?,
                Report::Probed { facts, asked } => self.note_probe(facts, asked),
                Report::ProbeFailed => self.healthy_since = None,
                Report::NewHistory(cause) => return Err(Interruption::NewHistory(cause)),
            }
        }

        self.publish(events, writer);
        Ok(())
    }

    fn apply_to_kind(
        &mut self,
        kind: Kind,
        report: KindReport,
        events: &mut Vec<Event>,
        writer: &mut Writer,
    ) -> Result<(), Interruption> {
        match report {
            KindReport::Changed(change) => events.push(self.skipped.track(change)),
            KindReport::Confirmed(as_of) => self.progress(kind).confirm(as_of),
            KindReport::Listed(listing) => {
                // What vanished is found by comparing with the index, which must first have all that came before.
                self.publish(std::mem::take(events), writer);
                if self.first_snapshot.is_none() && !listing.objects.is_empty() {
                    writer.count_resync();
                }

                *events = self.take_listing(kind, listing);
                let vanished = self.vanished(kind, events, writer);
                events.extend(vanished.into_iter().map(|key| Event::Delete(kind, key)));
            }
            // Wrong from the start is a mistake to point out. Later, the answers go stale until it is put right.
            KindReport::Refused(error) if writer.reader().current().is_none() => {
                return Err(Interruption::Fatal(error));
            }
            KindReport::Refused(_) | KindReport::Failed => self.progress(kind).note_failure(),
        }
        Ok(())
    }

    fn progress(&mut self, kind: Kind) -> &mut KindProgress {
        self.kinds.entry(kind).or_default()
    }

    /// Records the kind's state, and returns an event for each object listed.
    fn take_listing(&mut self, kind: Kind, listing: Listing) -> Vec<Event> {
        let progress = self.progress(kind);
        progress.state = listing.state;
        progress.served_versions = listing.served_versions;
        progress.confirm(listing.as_of);

        self.skipped.forget(kind);
        listing.objects.into_iter().map(|object| self.skipped.track(object)).collect()
    }

    /// The objects of this kind that the index has, and a new list lacks.
    fn vanished(&self, kind: Kind, listed: &[Event], writer: &Writer) -> Vec<Key> {
        let published = writer.reader().current();
        let index = self.first_snapshot.as_ref().or(published.as_ref().map(|revision| &revision.snapshot));
        let Some(index) = index.filter(|index| index.catalog.count(kind) > 0) else { return Vec::new() };

        let listed_keys: foldhash::HashSet<Key> = listed.iter().map(Event::subject).map(|(_kind, key)| key).collect();
        index.catalog.objects(kind).map(Object::key).filter(|key| !listed_keys.contains(key)).collect()
    }

    fn note_probe(&mut self, facts: ServerFacts, asked: Instant) {
        self.facts = facts;
        self.probed = Some(asked);

        // Only time in which the probe succeeds counts, so that an outage of the whole API server sets no kind aside.
        let healthy_since = *self.healthy_since.get_or_insert(asked);
        for (kind, progress) in &mut self.kinds {
            let is_optional = !kind.info().is_required;
            if is_optional && !progress.is_set_aside && progress.has_outlasted_patience(healthy_since, asked) {
                tracing::warn!(%kind, "going on without a kind that the API server fails to give");
                progress.is_set_aside = true;
            }
        }
    }

    fn cluster_info(&self) -> Event {
        let mut info = ClusterInfo {
            kubernetes_version: self.facts.version.clone(),
            cluster_id: self.facts.cluster_id.clone(),
            ..ClusterInfo::of_whole_objects()
        };
        for (&kind, progress) in &self.kinds {
            let state = if progress.is_set_aside { KindState::Unavailable } else { progress.state };
            info.add_kind(kind, state, progress.served_versions.clone());
        }
        Event::apply(self.skipped.added_to(info))
    }

    /// When all of the index was last known to be current. It is `None` while the probe or a kind has yet to answer.
    fn confirmed(&self) -> Option<Instant> {
        let mut oldest = self.probed?;
        for progress in self.kinds.values().filter(|progress| !progress.is_set_aside) {
            oldest = oldest.min(progress.confirmed?);
        }
        Some(oldest)
    }

    fn publish(&mut self, mut events: Vec<Event>, writer: &mut Writer) {
        events.push(self.cluster_info());

        let confirmed = self.confirmed();
        if let Some(confirmed) = confirmed {
            writer.confirm_next_publication(confirmed.elapsed());
        }

        let Some(mut snapshot) = self.first_snapshot.take() else { return writer.apply(events) };
        snapshot.extend(events);
        if confirmed.is_some() {
            writer.start(snapshot);
        } else {
            self.first_snapshot = Some(snapshot);
        }
    }
}
