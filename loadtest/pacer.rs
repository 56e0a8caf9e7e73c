//! When each call is due. tokio's timer rounds up to a millisecond, several times what a call takes, so a thread
//! that does nothing but sleep keeps the time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

/// Waking more often would cost more than the calls do. At higher rates, a few calls leave together.
const SHORTEST_TICK: Duration = Duration::from_micros(200);
/// Lets the thread start before the first call is due.
const HEAD_START: Duration = Duration::from_millis(2);

pub struct Pacer {
    pub start: Instant,
    rate: f64,
    taken: u64,
    total: u64,
    ticks: Arc<Notify>,
}

impl Pacer {
    pub fn start(rate: f64, duration: Duration) -> Self {
        let (start, ticks) = (Instant::now() + HEAD_START, Arc::new(Notify::new()));
        let calls_per_tick = (rate * SHORTEST_TICK.as_secs_f64()).ceil() as usize;
        let listener = Arc::downgrade(&ticks);
        std::thread::spawn(move || {
            for call in (0..).step_by(calls_per_tick) {
                std::thread::sleep(planned(start, rate, call).saturating_duration_since(Instant::now()));
                let Some(ticks) = listener.upgrade() else { return };
                ticks.notify_one();
            }
        });
        Self { start, rate, taken: 0, total: (rate * duration.as_secs_f64()).ceil() as u64, ticks }
    }

    pub async fn tick(&self) {
        self.ticks.notified().await;
    }

    /// The planned start of the next call, if that is not after `now`.
    pub fn take_due(&mut self, now: Instant) -> Option<Instant> {
        let due = Some(planned(self.start, self.rate, self.taken)).filter(|&at| at <= now && !self.is_done())?;
        self.taken += 1;
        Some(due)
    }

    pub fn stop(&mut self) {
        self.total = self.taken;
    }

    pub fn is_done(&self) -> bool {
        self.taken == self.total
    }
}

fn planned(start: Instant, rate: f64, call: u64) -> Instant {
    start + Duration::from_secs_f64(call as f64 / rate)
}
