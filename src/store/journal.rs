//! The most recent deltas, kept once for all subscribers, so that each can read at its own pace, or resume after it
//! was disconnected.

use std::collections::VecDeque;
use std::sync::Arc;

use landfall_core::model::Event;
use tokio::time::Instant;

/// How many events a subscriber can be behind and still catch up: over a second's worth at 50,000 a second.
const RETAINED_EVENTS: usize = 65_536;

/// A point in a watcher's history of a cluster. It is Landfall's own, and no resourceVersion.
///
/// Each start from a whole new snapshot begins an epoch, and each delta adds one to the revision. Revisions of different
/// epochs cannot be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub epoch: u64,
    pub revision: u64,
}

/// The events that lead from one revision to the next.
pub struct Delta {
    /// The revision that they lead to.
    pub position: Position,
    pub events: Vec<Event>,
    pub published: Instant,
}

impl Delta {
    /// What it counts for against [`RETAINED_EVENTS`]. An empty delta takes room too.
    fn weight(&self) -> usize {
        self.events.len() + 1
    }
}

#[derive(Default)]
pub struct Journal {
    deltas: VecDeque<Arc<Delta>>,
    total_weight: usize,
    newest: Position,
}

impl Journal {
    pub fn starting_at(position: Position) -> Self {
        Self { newest: position, ..Self::default() }
    }

    /// Adds a delta, and drops the oldest to make room. The newest is always kept, however large.
    pub fn push(&mut self, delta: Delta) {
        self.newest = delta.position;
        self.total_weight += delta.weight();

        while self.total_weight > RETAINED_EVENTS
            && let Some(oldest) = self.deltas.pop_front()
        {
            self.total_weight -= oldest.weight();
        }
        self.deltas.push_back(Arc::new(delta));
    }

    /// Returns the first deltas after `position`, or `None` if the journal does not have that position.
    pub fn after(&self, position: Position, limit: usize) -> Option<Vec<Arc<Delta>>> {
        if position.epoch != self.newest.epoch {
            return None;
        }

        let behind = self.newest.revision.checked_sub(position.revision)?;
        let start = self.deltas.len().checked_sub(usize::try_from(behind).ok()?)?;
        Some(self.deltas.range(start..).take(limit).cloned().collect())
    }
}
