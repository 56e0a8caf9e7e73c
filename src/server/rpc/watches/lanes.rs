//! Decides when each watch may evaluate its job again.
//!
//! Watches are sorted into lanes by how long their last evaluation took, so a quick one never waits for a slow one. A
//! lane runs one evaluation at a time, callers taking turns, and pauses after each. So a lane uses a bounded share of
//! one core however fast the cluster changes. Under load a verdict comes later, and nothing queues up.

use std::num::NonZero;
use std::time::Duration;

use landfall_core::budget::Budget;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::Status;

use crate::server::callers::CallerTable;
use crate::server::workers::{WorkerLoad, Workers};

/// The longest evaluation that each lane takes.
const TIME_LIMITS: [Duration; 3] = [Duration::from_millis(50), Duration::from_secs(1), Duration::MAX];
/// After an evaluation, its lane pauses for this many times as long as it took.
const PAUSE_FACTOR: u32 = 3;
/// Pauses are put off until they add up to this, since timers cannot measure out microseconds.
const MIN_PAUSE: Duration = Duration::from_millis(10);

pub struct Lanes {
    /// These are not the workers of any call, so an evaluation that has its turn starts at once.
    workers: Workers,
    lanes: [Lane; TIME_LIMITS.len()],
}

struct Lane {
    time_limit: Duration,
    /// A watch takes its caller's lock first, so each caller has only one watch in line for the turn.
    callers: CallerTable<Mutex<()>>,
    /// When the lane's pause ends. The lock is fair, and whoever holds it has the turn.
    paused_until: Mutex<Instant>,
}

/// The result of some work, and how long the work took.
pub struct Timed<T> {
    pub value: T,
    pub duration: Duration,
}

impl<T> Timed<T> {
    pub fn run(work: impl FnOnce() -> Result<T, Status>) -> Result<Self, Status> {
        let start = std::time::Instant::now();
        let value = work()?;
        Ok(Self { value, duration: start.elapsed() })
    }
}

impl Default for Lanes {
    fn default() -> Self {
        let lane =
            |time_limit| Lane { time_limit, callers: CallerTable::default(), paused_until: Mutex::new(Instant::now()) };
        Self { workers: Workers::new(NonZero::<usize>::MIN), lanes: TIME_LIMITS.map(lane) }
    }
}

impl Lanes {
    pub fn load(&self) -> WorkerLoad {
        self.workers.load()
    }

    /// Runs the work in the lane that suits its `expected` duration. Work that outlasts a lane's limit is cancelled, and
    /// starts again in the next lane.
    pub async fn run<T: Send + 'static>(
        &self,
        expected: Duration,
        work: impl Fn(&Budget) -> Result<T, Status> + Clone + Send + Sync + 'static,
    ) -> Result<Timed<T>, Status> {
        for lane in self.lanes.iter().filter(|lane| lane.time_limit >= expected) {
            let work = work.clone();
            let running = self.workers.run(move |budget| Timed::run(|| work(budget)));
            if let Some(outcome) = lane.run_in_turn(running).await {
                return outcome;
            }
        }
        unreachable!("the last lane has no time limit")
    }
}

impl Lane {
    /// Returns `None` if the work outlasts the lane's limit.
    async fn run_in_turn<T>(
        &self,
        work: impl Future<Output = Result<Timed<T>, Status>>,
    ) -> Option<Result<Timed<T>, Status>> {
        let caller = self.callers.enter();
        let _callers_turn = caller.lock().await;
        let mut paused_until = self.paused_until.lock().await;
        if *paused_until > Instant::now() + MIN_PAUSE {
            sleep_until(*paused_until).await;
        }

        let start = Instant::now();
        let outcome = timeout(self.time_limit, work).await.ok();
        let duration = match &outcome {
            Some(Ok(timed)) => timed.duration,
            _ => start.elapsed(),
        };

        // Time spent working does not count towards a pause that was put off.
        let pause_starts = (*paused_until + duration).max(Instant::now());
        *paused_until = pause_starts + duration * PAUSE_FACTOR;
        outcome
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::sync::mpsc;

    use super::*;
    use crate::server::callers::CallerId;

    #[tokio::test]
    async fn work_that_turns_out_slow_moves_to_the_last_lane_and_holds_up_no_quick_work() {
        let lanes = Lanes::default();
        let (started, mut starts) = mpsc::unbounded_channel();
        let endless = lanes.run(Duration::ZERO, move |budget| {
            started.send(()).unwrap();
            while budget.check().is_ok() {
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        });
        let quick = async {
            for _ in TIME_LIMITS {
                starts.recv().await;
            }
            lanes.run(Duration::ZERO, |_| Ok(7)).await.unwrap().value
        };
        tokio::select! {
            _ = endless => panic!("the last lane gave up"),
            value = quick => assert_eq!(value, 7),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn callers_take_turns_however_many_watches_each_has() {
        let lane = &Lanes::default().lanes[0];
        let order = &std::cell::RefCell::new(Vec::new());
        let evaluate = |user: &'static str| {
            CallerId::User(user.into()).scope(lane.run_in_turn(async move {
                tokio::time::sleep(Duration::from_millis(1)).await;
                order.borrow_mut().push(user);
                Timed::run(|| Ok(()))
            }))
        };
        join_all(["ann", "ann", "ann", "ann", "bob", "bob"].map(evaluate)).await;
        assert_eq!(*order.borrow(), ["ann", "bob", "ann", "bob", "ann", "ann"]);
    }
}
