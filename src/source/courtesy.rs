//! A burst of deltas takes longer than a call does, and a call that shares the writer's core should not wait for it.

use std::time::{Duration, Instant};

/// Past this the core is not merely shared but full, and giving way any longer would let the index go stale.
const MAX_DELAY: Duration = Duration::from_millis(1);

/// For one burst of deltas.
pub struct Courtesy(Instant);

impl Courtesy {
    pub fn begin() -> Self {
        Self(Instant::now())
    }

    /// Returns at once if no other thread is waiting for the core.
    pub fn give_way(&self) {
        if self.0.elapsed() < MAX_DELAY {
            std::thread::yield_now();
        }
    }
}
