//! Indexes a snapshot on a thread of its own while the rest of it is decoded, since the two take about as long.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use landfall_core::index::Snapshot;
use landfall_core::model::Event;

const QUEUED_PARTS: usize = 16;

/// A snapshot under construction. Dropping it ends the thread.
pub struct Builder {
    parts: SyncSender<Vec<Event>>,
    thread: JoinHandle<Snapshot>,
}

impl Builder {
    pub fn start() -> Self {
        let (parts, received) = sync_channel::<Vec<Event>>(QUEUED_PARTS);
        let thread = thread::spawn(move || {
            let mut snapshot = Snapshot::default();
            snapshot.extend(received.into_iter().flatten());
            snapshot
        });
        Self { parts, thread }
    }

    pub fn add(&self, events: Vec<Event>) {
        // The thread stops early only by panicking, which `finish` passes on.
        let _ = self.parts.send(events);
    }

    /// Waits until every event has been indexed.
    pub fn finish(self) -> Snapshot {
        drop(self.parts);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
