//! Threads for work that would hold up the small calls on a connection's thread. A few calls run at a time and the
//! rest queue. Work is cancelled once nobody waits for its answer.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use landfall_core::budget::{Budget, Cancellation};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tonic::Status;

use crate::server::layers::{CountGuard, panicked};
use crate::server::telemetry::Shed;

/// How many calls run at once for each of `--threads`. It is more than one, so that a short call is not left waiting
/// behind the first long ones.
const CALLS_PER_THREAD: usize = 4;
/// A burst may queue. Once calls wait longer than this the queue is a standing one, and would only grow until every call
/// in it missed its deadline.
const STANDING_QUEUE_WAIT: Duration = Duration::from_millis(100);
/// This many calls may queue however long they wait, so that a client with a fixed number in flight is not refused.
const MIN_QUEUE_TO_SHED: usize = 64;

/// A pool of threads and its queue. Clones share both.
#[derive(Clone)]
pub struct Workers {
    pool: Arc<ThreadPool>,
    /// A call holds a permit while it runs. There is one for each thread of the pool.
    slots: Arc<Semaphore>,
    /// When the queue starts to count as standing, unless a call gets a slot promptly before then.
    standing_from: Arc<watch::Sender<Instant>>,
    queued_calls: Arc<AtomicUsize>,
}

/// The blocking threads of one runtime, which all connections share. The serving threads' own runtimes would each start
/// as many or more, and every thread keeps a heap.
struct ThreadPool(Option<Runtime>);

impl ThreadPool {
    fn new(threads: usize) -> Self {
        let runtime = Builder::new_current_thread().max_blocking_threads(threads).thread_name("work").build();
        Self(Some(runtime.expect("a runtime without drivers asks nothing of the system")))
    }

    fn spawn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        self.0.as_ref().expect("it is taken only on drop").spawn_blocking(work)
    }
}

impl Drop for ThreadPool {
    /// A runtime's own drop waits for its threads, which async code may not do.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Cancels a call's work when its future is dropped, as happens when its deadline passes or its caller leaves.
struct CancelOnDrop(Cancellation);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Workers {
    pub fn new(threads: NonZero<usize>) -> Self {
        let slots = threads.get() * CALLS_PER_THREAD;
        Self {
            pool: Arc::new(ThreadPool::new(slots)),
            slots: Arc::new(Semaphore::new(slots)),
            standing_from: Arc::new(watch::Sender::new(Instant::now() + STANDING_QUEUE_WAIT)),
            queued_calls: Arc::default(),
        }
    }

    /// Refuses a new call while there is a standing queue.
    pub fn shed_if_overloaded(&self) -> Result<(), Status> {
        let is_long = self.queued_calls.load(Relaxed) >= MIN_QUEUE_TO_SHED;
        if is_long && Instant::now() > *self.standing_from.borrow() {
            return Err(Shed::Queue.refuse());
        }
        Ok(())
    }

    /// Waits for a free thread, and runs the work there. Dropping the future cancels the work.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Budget) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let arrived = Instant::now();
        let queued = CountGuard::increment(&self.queued_calls);
        let slot = self.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
        drop(queued);
        self.standing_from.send_replace(arrived + STANDING_QUEUE_WAIT);

        let cancellation = Cancellation::default();
        let _cancel_on_drop = CancelOnDrop(cancellation.clone());
        let outcome = self.pool.spawn(move || {
            let _slot = slot;
            work(&Budget::default().with_cancellation(cancellation))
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
    async fn work_is_cancelled_when_its_call_is_dropped() {
        let workers = Workers::new(NonZero::<usize>::MIN);
        let (began, has_begun) = oneshot::channel();
        let (ended, has_ended) = oneshot::channel();
        let call = workers.run(|budget| {
            began.send(()).unwrap();
            let was_cancelled = (0..60_000).any(|_| {
                std::thread::sleep(Duration::from_millis(1));
                budget.check().is_err()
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
        let workers = Workers { slots: Arc::new(Semaphore::new(1)), ..Workers::new(NonZero::<usize>::MIN) };
        let refusal = || workers.shed_if_overloaded().err().map(|status| status.code());
        let busy = workers.slots.acquire().await.unwrap();
        let mut queue: Vec<_> = (0..=MIN_QUEUE_TO_SHED).map(|_| workers.run(|_| Ok(())).boxed()).collect();
        assert!(queue.iter_mut().all(|call| call.now_or_never().is_none()));
        assert_eq!(refusal(), None);
        tokio::time::advance(2 * STANDING_QUEUE_WAIT).await;
        assert_eq!(refusal(), Some(Code::Unavailable));
        drop(busy);
        queue.remove(0).await.unwrap();
        assert_eq!(refusal(), Some(Code::Unavailable));
        queue.remove(0).await.unwrap();
        assert_eq!(refusal(), None);
    }

    #[test]
    fn callers_on_many_runtimes_share_one_thread_for_each_slot() {
        let workers = Workers::new(NonZero::<usize>::MIN);
        let ask = |runtime: &Runtime| runtime.block_on(workers.run(|_| Ok(std::thread::current().id()))).unwrap();
        let runtimes: Vec<_> =
            (0..3 * CALLS_PER_THREAD).map(|_| Builder::new_current_thread().build().unwrap()).collect();
        let threads: std::collections::HashSet<_> = runtimes.iter().map(ask).collect();
        assert!(threads.len() <= CALLS_PER_THREAD, "{threads:?}");
    }

    #[tokio::test]
    async fn a_panic_fails_its_call_and_frees_its_slot() {
        let workers = Workers::new(NonZero::<usize>::MIN);
        assert_eq!(workers.run::<()>(|_| panic!("as asked")).await.unwrap_err().code(), Code::Internal);
        assert_eq!(workers.slots.available_permits(), CALLS_PER_THREAD);
    }
}
