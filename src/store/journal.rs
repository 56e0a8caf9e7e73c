use std::collections::VecDeque;
use std::sync::Arc;

use landfall_core::model::Event;
use tokio::time::Instant;

/// How many events a subscriber can be behind and still catch up: over a second at the highest sustained rate.
pub const RETAINED_EVENTS: usize = 65_536;

/// A point in one history of a cluster. Revisions of different epochs cannot be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub epoch: u64,
    pub revision: u64,
}

/// The events that lead from one revision to the next.
pub struct Delta {
    pub position: Position,
    pub events: Vec<Event>,
    pub published: Instant,
}

/// The most recent deltas, in one place for all subscribers.
#[derive(Default)]
pub struct Journal {
    deltas: VecDeque<Arc<Delta>>,
    weight: usize,
    head: Position,
}

fn weight(delta: &Delta) -> usize {
    delta.events.len() + 1
}

impl Journal {
    pub fn starting_at(head: Position) -> Self {
        Self { head, ..Self::default() }
    }

    /// Always keeps the newest delta, however large.
    pub fn push(&mut self, delta: Delta) {
        (self.head, self.weight) = (delta.position, self.weight + weight(&delta));
        while self.weight > RETAINED_EVENTS
            && let Some(oldest) = self.deltas.pop_front()
        {
            self.weight -= weight(&oldest);
        }
        self.deltas.push_back(Arc::new(delta));
    }

    /// The first deltas after `position`; `None` if the journal does not reach back to it.
    pub fn after(&self, position: Position, limit: usize) -> Option<Vec<Arc<Delta>>> {
        let behind = self.head.revision.checked_sub(position.revision).filter(|_| position.epoch == self.head.epoch)?;
        let start = self.deltas.len().checked_sub(usize::try_from(behind).ok()?)?;
        Some(self.deltas.range(start..).take(limit).cloned().collect())
    }
}
