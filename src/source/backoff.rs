//! Pauses between attempts to reconnect. Jitter keeps a fleet of replicas from coming back all at once.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const FIRST_DELAY: Duration = Duration::from_millis(50);
/// Jitter can double this.
const MAX_DELAY: Duration = Duration::from_secs(2);

/// A run of growing pauses. A new value starts again from the shortest.
pub struct Backoff(ExponentialBackoff);

impl Default for Backoff {
    fn default() -> Self {
        let delays = ExponentialBuilder::new().with_min_delay(FIRST_DELAY).with_max_delay(MAX_DELAY);
        Self(delays.with_jitter().without_max_times().build())
    }
}

impl Backoff {
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or(MAX_DELAY)).await;
    }
}
