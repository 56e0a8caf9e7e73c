//! Notices that a connection has gone idle, at the cost to each call of a reference count rather than a timer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::sleep;

/// How often a connection is checked within its timeout. An idle one is noticed up to one check late.
const CHECKS_PER_TIMEOUT: u32 = 10;

/// Whether a connection has calls. Clones share the state.
#[derive(Clone, Default)]
pub struct Activity(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// A flag that each call raises when it ends. Each open call holds a reference to it, and nothing else does.
    call_ended: Arc<AtomicBool>,
}

/// Keeps a connection from counting as idle until it is dropped.
pub struct OpenCall(Arc<AtomicBool>);

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Activity {
    pub fn open_call(&self) -> OpenCall {
        OpenCall(self.0.call_ended.clone())
    }

    /// How many calls and streams are open.
    pub fn open_calls(&self) -> usize {
        Arc::strong_count(&self.0.call_ended) - 1
    }

    /// Resolves once the connection has had no call or stream for `timeout`.
    pub async fn idle_for(&self, timeout: Duration) {
        let mut idle_checks = 0;
        while idle_checks < CHECKS_PER_TIMEOUT {
            sleep(timeout / CHECKS_PER_TIMEOUT).await;
            let has_open_call = self.open_calls() > 0;
            let had_call = self.0.call_ended.swap(false, Relaxed);
            idle_checks = if has_open_call || had_call { 0 } else { idle_checks + 1 };
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_timeout_counts_from_the_end_of_the_last_call() {
        let activity = Activity::default();
        let start = Instant::now();
        let calls = async {
            let long_call = activity.open_call();
            sleep(Duration::from_secs(255)).await;
            drop(long_call);
            sleep(Duration::from_secs(90)).await;
            drop(activity.open_call());
        };
        let idle_after = async {
            activity.idle_for(Duration::from_secs(100)).await;
            start.elapsed()
        };
        assert_eq!(tokio::join!(calls, idle_after).1, Duration::from_secs(450));
    }
}
