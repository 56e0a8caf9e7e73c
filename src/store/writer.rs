//! Publication: one writer, any number of readers, and no lock between a writer and a decision.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use landfall_core::index::Snapshot;
use landfall_core::model::Event;
use tokio::sync::watch;
use tokio::time::Instant;

use super::journal::Journal;
use super::{Delta, Position};

/// Sources confirm more than twice as often as this, so one late confirmation does not make an answer stale.
pub const STALE_AFTER: Duration = Duration::from_secs(20);
/// Stands for the confirmation time of a source that cannot change.
const FOREVER: i64 = i64::MAX;

#[derive(Clone)]
pub struct Revision {
    pub position: Position,
    pub snapshot: Snapshot,
}

struct Shared {
    current: ArcSwapOption<Revision>,
    /// Locked by the writer and by subscribers, never by a decision.
    journal: Mutex<Journal>,
    started: Instant,
    /// Milliseconds after `started` at which the snapshot was last known to be current.
    confirmed: AtomicI64,
    changes: watch::Sender<()>,
    resyncs: AtomicU64,
}

/// Not `Clone`: each index has exactly one.
pub struct Writer {
    reader: Reader,
    /// The latest of the revisions that are made but not yet published.
    draft: Option<Revision>,
    /// Replaced revisions that a reader still had. Whoever lets go last does the freeing, and that should not be a call.
    retired: Vec<Arc<Revision>>,
}

#[derive(Clone)]
pub struct Reader(Arc<Shared>);

impl Default for Writer {
    fn default() -> Self {
        let (current, journal, confirmed, changes, resyncs) = Default::default();
        let shared = Shared { current, journal, started: Instant::now(), confirmed, changes, resyncs };
        Self { reader: Reader(Arc::new(shared)), draft: None, retired: Vec::new() }
    }
}

impl Writer {
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    fn shared(&self) -> &Shared {
        &self.reader.0
    }

    /// Begins a new history.
    pub fn start(&mut self, snapshot: Snapshot) {
        // Below 2^53, so that a JSON reader with only floating-point numbers keeps it exact.
        self.reset(snapshot, Position { epoch: fastrand::u64(1..1 << 53), revision: 1 });
    }

    /// Replaces everything with a snapshot from another's history.
    pub fn reset(&mut self, snapshot: Snapshot, position: Position) {
        if self.reader.current().is_some() {
            self.count_resync();
        }
        let outdated = std::mem::replace(&mut *self.reader.journal(), Journal::starting_at(position));
        self.draft = Some(Revision { position, snapshot });
        self.publish();
        drop(outdated);
    }

    /// Publishes the events as one revision, unless they change nothing.
    pub fn apply(&mut self, events: Vec<Event>) {
        self.advance(events, false);
        self.publish();
    }

    /// Makes the next revision whatever the events change, to stay in step with an upstream's numbering. Readers see it
    /// after [`Self::publish`]: revisions that are published together copy what they share only once.
    pub fn follow(&mut self, events: Vec<Event>) {
        self.advance(events, true);
    }

    fn advance(&mut self, mut events: Vec<Event>, even_if_unchanged: bool) {
        let had_draft = self.draft.is_some();
        let Revision { mut position, mut snapshot } = self.draft.take().unwrap_or_else(|| {
            Revision::clone(&self.reader.current().expect("a source publishes a snapshot before any delta"))
        });
        events.retain(|event| snapshot.apply(event));
        let is_new = even_if_unchanged || !events.is_empty();
        if is_new {
            position.revision = position.revision.wrapping_add(1);
            events.shrink_to_fit();
            self.reader.journal().push(Delta { position, events, published: Instant::now() });
        }
        self.draft = (is_new || had_draft).then_some(Revision { position, snapshot });
    }

    pub fn publish(&mut self) {
        if let Some(revision) = self.draft.take() {
            self.retired.extend(self.reader.0.current.swap(Some(Arc::new(revision))));
            self.shared().changes.send_replace(());
        }
        self.retired.retain(|revision| Arc::strong_count(revision) > 1);
    }

    /// Notes that the source was known to be current `age` ago.
    pub fn confirm(&mut self, age: Duration) {
        self.shared().confirmed.store(millis(self.shared().started.elapsed()) - millis(age), Ordering::Relaxed);
    }

    /// Notes that the source could not go on from where it was, and has been read again.
    pub fn count_resync(&mut self) {
        self.shared().resyncs.fetch_add(1, Ordering::Relaxed);
    }

    pub fn confirm_forever(&mut self) {
        self.shared().confirmed.store(FOREVER, Ordering::Relaxed);
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(i64::MAX as u128 / 2) as i64
}

impl Reader {
    /// `None` until a whole snapshot is in.
    pub fn current(&self) -> Option<Arc<Revision>> {
        self.0.current.load_full()
    }

    pub fn age(&self) -> Duration {
        let age = millis(self.0.started.elapsed()).saturating_sub(self.0.confirmed.load(Ordering::Relaxed));
        Duration::from_millis(age.try_into().unwrap_or(0))
    }

    pub fn resyncs(&self) -> u64 {
        self.0.resyncs.load(Ordering::Relaxed)
    }

    /// Wakes after each publication.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    /// The first revision that is `wanted`, now or later.
    pub async fn wait_for(&self, wanted: impl Fn(&Revision) -> bool) -> Arc<Revision> {
        let mut changes = self.changes();
        loop {
            if let Some(revision) = self.current().filter(|revision| wanted(revision)) {
                return revision;
            }
            changes.changed().await.expect("this reader keeps the sender alive");
        }
    }

    /// Up to `limit` deltas that follow `position`; `None` if only a snapshot can bring it up to date.
    pub fn deltas_after(&self, position: Position, limit: usize) -> Option<Vec<Arc<Delta>>> {
        self.journal().after(position, limit)
    }

    fn journal(&self) -> MutexGuard<'_, Journal> {
        self.0.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
