//! Work that would hold up the small calls on its thread. It runs aside, a few calls at a time, for as long as someone
//! waits.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use landfall_core::cancellation::Cancellation;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tonic::Status;

use crate::server::layers::{CountGuard, panicked};
use crate::server::telemetry::Shed;

/// More than one, so that a short job is not left waiting behind the first long ones.
const CALLS_PER_THREAD: usize = 4;
/// A burst may queue. Once turns come later than this the queue is a standing one, and would only grow until every call
/// in it missed its deadline.
const STANDING_WAIT: Duration = Duration::from_millis(100);
/// This many may queue however slow they are, so that a client with a fixed pool of callers is not refused.
const PATIENT_CALLS: usize = 64;

#[derive(Clone)]
pub struct Workers {
    pool: Arc<Pool>,
    turns: Arc<Semaphore>,
    /// When a queue starts to count as standing, unless a call gets its turn promptly before then.
    behind_from: Arc<watch::Sender<Instant>>,
    waiting: Arc<AtomicUsize>,
}

/// A thread for each turn. Each serving thread's own runtime would start that many or more, and each keeps a heap.
struct Pool(Option<Runtime>);

impl Pool {
    fn new(threads: usize) -> Self {
        let runtime = Builder::new_current_thread().max_blocking_threads(threads).thread_name("work").build();
        Self(Some(runtime.expect("a runtime without drivers asks nothing of the system")))
    }

    fn spawn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        self.0.as_ref().expect("it is taken only on drop").spawn_blocking(work)
    }
}

impl Drop for Pool {
    /// A runtime's own drop waits for its threads, which async code may not do.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// A call's future is dropped when its deadline passes or its caller leaves.
struct CancelOnDrop(Cancellation);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Workers {
    pub fn new(threads: NonZero<usize>) -> Self {
        let turns = threads.get() * CALLS_PER_THREAD;
        Self {
            pool: Arc::new(Pool::new(turns)),
            turns: Arc::new(Semaphore::new(turns)),
            behind_from: Arc::new(watch::Sender::new(Instant::now() + STANDING_WAIT)),
            waiting: Arc::default(),
        }
    }

    /// Refuses a new call while there is a standing queue.
    pub fn admit(&self) -> Result<&Self, Status> {
        let is_full = self.waiting.load(Relaxed) >= PATIENT_CALLS && Instant::now() > *self.behind_from.borrow();
        if is_full { Err(Shed::Queue.refuse()) } else { Ok(self) }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Cancellation) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let (arrived, place) = (Instant::now(), CountGuard::take(&self.waiting));
        let turn = self.turns.clone().acquire_owned().await.expect("the semaphore is never closed");
        drop(place);
        self.behind_from.send_replace(arrived + STANDING_WAIT);
        let cancellation = Cancellation::default();
        let _waiting = CancelOnDrop(cancellation.clone());
        let outcome = self.pool.spawn(move || {
            let _turn = turn;
            work(&cancellation)
        });
        outcome.await.map_err(|_| panicked())?
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::sync::oneshot;
    use tonic::Code;

    use super::*;

    #[tokio::test]
    async fn work_is_halted_when_its_call_is_dropped() {
        let workers = Workers::new(NonZero::<usize>::MIN);
        let ((began, has_begun), (ended, has_ended)) = (oneshot::channel(), oneshot::channel());
        let call = workers.run(|cancellation| {
            began.send(()).unwrap();
            let was_cancelled = (0..60_000).any(|_| {
                std::thread::sleep(Duration::from_millis(1));
                cancellation.check().is_err()
            });
            Ok(ended.send(was_cancelled))
        });
        tokio::select! {
            _ = call => panic!("the work ended by itself"),
            _ = has_begun => {}
        }
        assert!(has_ended.await.unwrap());
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_queues_but_a_standing_queue_refuses_until_it_is_short() {
        let workers = Workers { turns: Arc::new(Semaphore::new(1)), ..Workers::new(NonZero::<usize>::MIN) };
        let refusal = || workers.admit().err().map(|status| status.code());
        let busy = workers.turns.acquire().await.unwrap();
        let mut queue: Vec<_> = (0..=PATIENT_CALLS).map(|_| workers.run(|_| Ok(())).boxed()).collect();
        assert!(queue.iter_mut().all(|call| call.now_or_never().is_none()));
        assert_eq!(refusal(), None);
        tokio::time::advance(2 * STANDING_WAIT).await;
        assert_eq!(refusal(), Some(Code::Unavailable));
        drop(busy);
        queue.remove(0).await.unwrap();
        assert_eq!(refusal(), Some(Code::Unavailable));
        queue.remove(0).await.unwrap();
        assert_eq!(refusal(), None);
    }

    #[test]
    fn callers_on_many_runtimes_share_one_thread_for_each_turn() {
        let workers = Workers::new(NonZero::<usize>::MIN);
        let ask = |runtime: &Runtime| runtime.block_on(workers.run(|_| Ok(std::thread::current().id()))).unwrap();
        let runtimes: Vec<_> =
            (0..3 * CALLS_PER_THREAD).map(|_| Builder::new_current_thread().build().unwrap()).collect();
        let threads: std::collections::HashSet<_> = runtimes.iter().map(ask).collect();
        assert!(threads.len() <= CALLS_PER_THREAD, "{threads:?}");
    }

    #[tokio::test]
    async fn a_panic_fails_its_call_and_frees_its_turn() {
        let workers = Workers::new(NonZero::<usize>::MIN);
        assert_eq!(workers.run::<()>(|_| panic!("as asked")).await.unwrap_err().code(), Code::Internal);
        assert_eq!(workers.turns.available_permits(), CALLS_PER_THREAD);
    }
}
