//! Publishes revisions of the index. There is one writer and any number of readers, and a decision takes no lock.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use landfall_core::index::Snapshot;
use landfall_core::model::{Event, Schema, Settings};
use tokio::sync::watch;
use tokio::time::Instant;

use super::journal::Journal;
use super::{Delta, Position};

/// Sources confirm more than twice as often as this, so one late confirmation does not make an answer stale.
pub const STALE_AFTER: Duration = Duration::from_secs(20);
/// The confirmation time of a source that cannot change.
const FOREVER: i64 = i64::MAX;
/// Epochs stay below this, so that a JSON reader with only floating-point numbers keeps them exact.
const EPOCH_LIMIT: u64 = 1 << 53;

/// The index at one position.
#[derive(Clone)]
pub struct Revision {
    pub position: Position,
    pub snapshot: Snapshot,
}

struct Shared {
    current: ArcSwapOption<Revision>,
    /// The writer and subscribers lock this. A decision never does.
    journal: Mutex<Journal>,
    /// Every revision is published under these settings, and while this lock is held. A decision never takes it.
    settings: Mutex<Arc<Settings>>,
    started: Instant,
    /// When the snapshot was last known to be current, in milliseconds after `started`.
    confirmed: AtomicI64,
    changes: watch::Sender<()>,
    resyncs: AtomicU64,
}

/// Changes the index. It is not `Clone`, since each index has exactly one.
pub struct Writer {
    reader: Reader,
    /// The latest of the revisions that are made but not yet published.
    draft: Option<Revision>,
    /// The confirmation time that holds from the next publication on.
    next_confirmed: Option<i64>,
    /// Replaced revisions that a reader still had. Whoever lets go last does the freeing, and that should not be a call.
    retired: Vec<Arc<Revision>>,
}

/// Loads the index. A clone reads the same one.
#[derive(Clone)]
pub struct Reader(Arc<Shared>);

impl Default for Writer {
    fn default() -> Self {
        let shared = Shared {
            current: ArcSwapOption::empty(),
            journal: Mutex::default(),
            settings: Mutex::default(),
            started: Instant::now(),
            confirmed: AtomicI64::new(0),
            changes: watch::Sender::new(()),
            resyncs: AtomicU64::new(0),
        };
        Self { reader: Reader(Arc::new(shared)), draft: None, next_confirmed: None, retired: Vec::new() }
    }
}

impl Writer {
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    fn shared(&self) -> &Shared {
        &self.reader.0
    }

    /// Publishes a snapshot as the first revision of a new epoch.
    pub fn start(&mut self, snapshot: Snapshot) {
        self.reset(snapshot, Position { epoch: fastrand::u64(1..EPOCH_LIMIT), revision: 1 });
    }

    /// Publishes a snapshot in place of everything, at a position in an upstream's history.
    pub fn reset(&mut self, snapshot: Snapshot, position: Position) {
        if self.reader.current().is_some() {
            self.count_resync();
        }

        let outdated = std::mem::replace(&mut *self.reader.journal(), Journal::starting_at(position));
        self.draft = Some(Revision { position, snapshot });
        self.publish();

        // Freeing it takes a while, so that is done outside the lock and after readers have the new snapshot.
        drop(outdated);
    }

    /// Publishes the events as one revision, unless they change nothing.
    pub fn apply(&mut self, mut events: Vec<Event>) {
        let had_draft = self.draft.is_some();
        let mut revision = self.take_draft();

        events.retain(|event| revision.snapshot.apply(event));
        if !events.is_empty() {
            self.record(revision, events);
        } else if had_draft {
            self.draft = Some(revision);
        }
        self.publish();
    }

    /// Makes the next revision whatever the events change, to stay in step with an upstream's numbering.
    ///
    /// Readers see it after [`Self::publish`]. Revisions that are published together copy what they share only once.
    pub fn follow(&mut self, mut events: Vec<Event>) {
        let mut revision = self.take_draft();
        events.retain(|event| revision.snapshot.apply(event));
        self.record(revision, events);
    }

    /// Returns the newest revision, published or not, to be changed.
    fn take_draft(&mut self) -> Revision {
        self.draft.take().unwrap_or_else(|| {
            let published = self.reader.current().expect("a source publishes a snapshot before any delta");
            Revision::clone(&published)
        })
    }

    /// Gives a revision that these events have changed the next number, and makes it the draft.
    fn record(&mut self, mut revision: Revision, mut events: Vec<Event>) {
        revision.position.revision = revision.position.revision.wrapping_add(1);
        events.shrink_to_fit();

        self.reader.journal().push(Delta { position: revision.position, events, published: Instant::now() });
        self.draft = Some(revision);
    }

    /// Shows readers the draft, if there is one.
    pub fn publish(&mut self) {
        let draft = self.draft.take();
        let has_draft = draft.is_some();
        if let Some(mut revision) = draft {
            let settings = self.reader.settings();
            revision.snapshot.configure(&settings);
            revision.snapshot.weigh_toleration_evidence();
            self.retired.extend(self.reader.0.current.swap(Some(Arc::new(revision))));
        }
        if let Some(confirmed) = self.next_confirmed.take() {
            self.shared().confirmed.store(confirmed, Ordering::Relaxed);
        }

        if has_draft {
            self.shared().changes.send_replace(());
        }
        self.retired.retain(|revision| Arc::strong_count(revision) > 1);
    }

    /// Notes that what is published was known to be current `age` ago.
    pub fn confirm(&mut self, age: Duration) {
        self.next_confirmed = None;
        self.shared().confirmed.store(self.time_before_now(age), Ordering::Relaxed);
    }

    /// Notes that what is published next was known to be current `age` ago.
    ///
    /// Until then the published revision is not made to look newer than it is. It may be made to look older.
    pub fn confirm_next_publication(&mut self, age: Duration) {
        let confirmed = self.time_before_now(age);
        let is_older = confirmed < self.shared().confirmed.load(Ordering::Relaxed);

        if is_older || self.shared().current.load().is_none() {
            self.confirm(age);
        } else {
            self.next_confirmed = Some(confirmed);
        }
    }

    /// Notes that the source cannot change, so that it is never stale.
    pub fn confirm_forever(&mut self) {
        self.shared().confirmed.store(FOREVER, Ordering::Relaxed);
    }

    /// Notes that what is published is known to be wrong. Its age says so, since that also reaches every follower.
    pub fn mark_stale(&mut self) {
        self.confirm(self.reader.age().max(STALE_AFTER + Duration::from_secs(1)));
    }

    /// Notes that the source could not go on from where it was, and has been read again.
    pub fn count_resync(&mut self) {
        self.shared().resyncs.fetch_add(1, Ordering::Relaxed);
    }

    fn time_before_now(&self, age: Duration) -> i64 {
        millis(self.shared().started.elapsed()) - millis(age)
    }
}

/// The cap keeps the difference of two of these from overflowing.
fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(i64::MAX as u128 / 2) as i64
}

impl Reader {
    /// Returns `None` until a whole snapshot is in.
    pub fn current(&self) -> Option<Arc<Revision>> {
        self.0.current.load_full()
    }

    /// How long ago the current revision was last known to be the cluster's state.
    pub fn age(&self) -> Duration {
        let age = millis(self.0.started.elapsed()).saturating_sub(self.0.confirmed.load(Ordering::Relaxed));
        Duration::from_millis(age.try_into().unwrap_or(0))
    }

    /// Which kinds and fields the current revision has.
    pub fn schema(&self) -> Schema {
        self.0.current.load().as_ref().map_or(Schema::CURRENT, |revision| revision.snapshot.catalog.schema())
    }

    pub fn resyncs(&self) -> u64 {
        self.0.resyncs.load(Ordering::Relaxed)
    }

    /// Returns a receiver that wakes after each publication.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    /// Returns the first revision that is `wanted`, now or later.
    pub async fn wait_for(&self, wanted: impl Fn(&Revision) -> bool) -> Arc<Revision> {
        let mut changes = self.changes();
        loop {
            if let Some(revision) = self.current().filter(|revision| wanted(revision)) {
                return revision;
            }
            changes.changed().await.expect("this reader keeps the sender alive");
        }
    }

    /// Returns up to `limit` deltas that follow `position`, or `None` if only a snapshot can bring it up to date.
    pub fn deltas_after(&self, position: Position, limit: usize) -> Option<Vec<Arc<Delta>>> {
        self.journal().after(position, limit)
    }

    /// Lets the operator's flags overrule what the objects show, in the current revision and in all later ones.
    pub fn configure(&self, settings: Arc<Settings>) {
        let mut in_force = self.settings();
        *in_force = settings;
        if let Some(current) = self.current() {
            let mut revision = Revision::clone(&current);
            revision.snapshot.configure(&in_force);
            self.0.current.store(Some(Arc::new(revision)));
        }
    }

    fn settings(&self) -> MutexGuard<'_, Arc<Settings>> {
        self.0.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn journal(&self) -> MutexGuard<'_, Journal> {
        self.0.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
