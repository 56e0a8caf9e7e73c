//! Lowers a connection's limit on HTTP/2 streams while its thread is behind, and raises it again afterwards.
//!
//! Refusing a small call costs a fifth of answering it, so shedding alone cannot keep an overloaded replica useful. A
//! call that its client holds back costs nothing. No fixed limit would do: one that is low enough for hundreds of
//! connections would starve a single one.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

/// The limit of a connection whose thread keeps up. HTTP/2 refuses streams only past this one.
pub const MAX_STREAMS: u32 = 1024;
/// The fewest calls that a connection may always have open.
const MIN_CALLS: usize = 4;
/// A call that waits longer than this for its thread shows that the thread is behind.
const LONGEST_USUAL_WAIT: Duration = Duration::from_millis(20);
const ADJUST_EVERY: Duration = Duration::from_millis(100);

/// One connection's limit. Clones share it.
#[derive(Clone)]
pub struct StreamLimit(Arc<Shared>);

struct Shared {
    allowed_calls: AtomicUsize,
    /// Each Watch and Subscribe holds a reference to this. They last for long, so they do not count as calls.
    lasting_streams: Arc<()>,
    /// Since the last adjustment, the most calls that were open when one arrived that then waited too long.
    open_when_late: AtomicUsize,
    first_late_call: Notify,
}

/// Keeps a stream from counting against the calls that are allowed, until it is dropped.
pub struct LastingStream {
    _counted: Arc<()>,
}

impl Default for StreamLimit {
    fn default() -> Self {
        Self(Arc::new(Shared {
            allowed_calls: AtomicUsize::new(MAX_STREAMS as usize),
            lasting_streams: Arc::default(),
            open_when_late: AtomicUsize::new(0),
            first_late_call: Notify::new(),
        }))
    }
}

impl StreamLimit {
    /// The value for SETTINGS_MAX_CONCURRENT_STREAMS.
    pub fn current(&self) -> u32 {
        let streams = self.0.allowed_calls.load(Relaxed) + self.lasting_streams();
        streams.min(MAX_STREAMS as usize) as u32
    }

    pub fn open_lasting_stream(&self) -> LastingStream {
        LastingStream { _counted: self.0.lasting_streams.clone() }
    }

    fn lasting_streams(&self) -> usize {
        Arc::strong_count(&self.0.lasting_streams) - 1
    }

    /// Notes how long a call has waited for its thread, and how many streams were open when it arrived.
    pub fn record_wait(&self, waited: Duration, open_streams: usize) {
        if waited <= LONGEST_USUAL_WAIT {
            return;
        }
        let open_calls = open_streams.saturating_sub(self.lasting_streams()).max(1);
        if self.0.open_when_late.fetch_max(open_calls, Relaxed) == 0 {
            self.0.first_late_call.notify_one();
        }
    }

    /// Halves the calls that are allowed for as long as some are late, and otherwise raises them by a quarter.
    pub async fn adjust(&self) -> Infallible {
        let mut allowed = MAX_STREAMS as usize;
        loop {
            if allowed >= MAX_STREAMS as usize {
                self.0.first_late_call.notified().await;
            } else {
                sleep(ADJUST_EVERY).await;
            }
            allowed = match self.0.open_when_late.swap(0, Relaxed) {
                0 => (allowed + allowed / 4).min(MAX_STREAMS as usize),
                open_calls => (open_calls.min(allowed) / 2).max(MIN_CALLS),
            };
            self.0.allowed_calls.store(allowed, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn late_calls_lower_the_limit_to_no_less_than_the_watches_need_and_it_recovers() {
        let limit = StreamLimit::default();
        let adjusted = limit.clone();
        tokio::spawn(async move { adjusted.adjust().await });
        let _watches: Vec<_> = (0..100).map(|_| limit.open_lasting_stream()).collect();

        limit.record_wait(LONGEST_USUAL_WAIT, 500);
        sleep(ADJUST_EVERY / 2).await;
        assert_eq!(limit.current(), MAX_STREAMS);

        limit.record_wait(2 * LONGEST_USUAL_WAIT, 500);
        sleep(ADJUST_EVERY / 2).await;
        assert_eq!(limit.current(), 100 + 200);

        for _ in 0..10 {
            limit.record_wait(2 * LONGEST_USUAL_WAIT, 500);
            sleep(ADJUST_EVERY).await;
        }
        assert_eq!(limit.current(), 100 + MIN_CALLS as u32);

        sleep(30 * ADJUST_EVERY).await;
        assert_eq!(limit.current(), MAX_STREAMS);
    }
}
