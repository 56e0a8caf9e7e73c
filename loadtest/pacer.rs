//! Says when each call is due.
//!
//! tokio's timer rounds up to a millisecond, which is several times what a call takes. So a thread that does nothing
//! but sleep keeps the time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

/// The shortest time between two ticks. Waking more often would cost more than the calls do, so at higher rates a few
/// calls leave together.
const SHORTEST_TICK: Duration = Duration::from_micros(200);
/// The delay before the first call is due, which lets the thread start.
const HEAD_START: Duration = Duration::from_millis(2);

/// A schedule of calls at even intervals.
pub struct Pacer {
    pub start: Instant,
    rate: f64,
    taken: u64,
    total: u64,
    ticks: Arc<Notify>,
}

impl Pacer {
    pub fn start(rate: f64, duration: Duration) -> Self {
        let start = Instant::now() + HEAD_START;
        let ticks = Arc::new(Notify::new());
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

    /// Takes the next call off the schedule if it is due by `now`, and returns its planned start.
    pub fn take_due(&mut self, now: Instant) -> Option<Instant> {
        let due = planned(self.start, self.rate, self.taken);
        if due > now || self.is_done() {
            return None;
        }
        self.taken += 1;
        Some(due)
    }

    /// Drops the calls that have not been taken yet.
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
