//! Threads for work that would hold up the small calls on a connection's thread. A few calls run at a time, and the
//! rest wait for their caller's turn. Work is cancelled once nobody waits for its answer.
//!
//! The memory of all work together is bounded in two steps. Work first runs with a budget of a few MiB, which nearly
//! all calls fit. Work that needs more starts again with the full budget, in a small pool that the whole process shares.

mod queue;

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use landfall_core::budget::{Budget, Cancellation, Exhausted, MAX_BYTES, MAX_STEPS};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tonic::Status;

use self::queue::FairQueue;
use super::layers::{CountGuard, deadline, panicked};
use super::telemetry::CallSpan;

/// There are more shared slots than `--threads`, so that a core is not idle while a slot changes hands.
const SHARED_SLOTS_PER_THREAD: usize = 2;
/// With this many, a caller's short call is not left waiting behind its own first long ones.
const MIN_SHARED_SLOTS: usize = 4;
/// This many callers can have long calls running before another caller has to wait for one to end.
const SPARE_SLOTS: usize = 16;
/// The bytes in the budget of a first attempt.
const ORDINARY_BYTES: usize = 4 << 20;
/// This many calls at a time may use up to [`MAX_BYTES`] each.
const LARGE_SLOTS: usize = 2;

/// The pool for work that needs more than [`ORDINARY_BYTES`]. It is the process's, since the memory is.
static LARGE_WORKERS: LazyLock<Workers> = LazyLock::new(|| Workers::with_slots(LARGE_SLOTS, 0));

/// A pool of threads and its queue. Clones share both.
#[derive(Clone)]
pub struct Workers(Arc<Shared>);

struct Shared {
    /// It has a thread for each slot of the queue.
    pool: ThreadPool,
    queue: FairQueue,
    /// How many of the running calls still have a caller waiting.
    awaited_calls: AtomicUsize,
}

/// What a pool is doing.
#[derive(Clone, Copy)]
pub struct WorkerLoad {
    pub waiting: usize,
    pub running: usize,
    /// How many of the running calls have been cancelled, and have yet to stop.
    pub abandoned: usize,
}

/// What came of running work once.
struct Attempt<T> {
    outcome: Result<T, Status>,
    /// The part of its budget that ran out, if any.
    exhausted: Option<Exhausted>,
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
        let shared_slots = (threads.get() * SHARED_SLOTS_PER_THREAD).max(MIN_SHARED_SLOTS);
        Self::with_slots(shared_slots, SPARE_SLOTS)
    }

    fn with_slots(shared_slots: usize, spare_slots: usize) -> Self {
        Self(Arc::new(Shared {
            pool: ThreadPool::new(shared_slots + spare_slots),
            queue: FairQueue::new(shared_slots, spare_slots),
            awaited_calls: AtomicUsize::new(0),
        }))
    }

    /// What the pool for work that needs much memory is doing.
    pub fn large_load() -> WorkerLoad {
        LARGE_WORKERS.load()
    }

    pub fn load(&self) -> WorkerLoad {
        let running = self.0.queue.slots_in_use();
        let abandoned = running.saturating_sub(self.0.awaited_calls.load(Relaxed));
        WorkerLoad { waiting: self.0.queue.waiting_calls(), running, abandoned }
    }

    /// Waits for the current caller's turn, and runs the work within the current call's deadline. The call is shed if
    /// the caller has too many waiting. Dropping the future cancels the work.
    ///
    /// The work is called a second time if it runs out of bytes, so it must have no effect but its result.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&Budget) -> Result<T, Status> + Send + Sync + 'static,
    ) -> Result<T, Status> {
        let work = Arc::new(work);
        let first = self.attempt(ORDINARY_BYTES, work.clone()).await?;
        if first.exhausted != Some(Exhausted::Bytes) {
            return first.outcome;
        }
        LARGE_WORKERS.attempt(MAX_BYTES, work).await?.outcome
    }

    async fn attempt<T: Send + 'static>(
        &self,
        bytes: usize,
        work: Arc<impl Fn(&Budget) -> Result<T, Status> + Send + Sync + 'static>,
    ) -> Result<Attempt<T>, Status> {
        let queue_span = CallSpan::start_child("queue");
        let slot = self.0.queue.acquire(deadline::current().map(Into::into)).await?;
        drop(queue_span);

        let cancellation = Cancellation::default();
        let _cancel_on_drop = CancelOnDrop(cancellation.clone());
        let mut budget = Budget::of(MAX_STEPS, bytes).with_cancellation(cancellation);
        if let Some(deadline) = deadline::current() {
            budget = budget.with_deadline(deadline);
        }

        let _awaited = CountGuard::increment(&self.0.awaited_calls);
        let work_span = CallSpan::start_child("work");
        let log_span = tracing::Span::current();
        let attempt = self.0.pool.spawn(move || {
            // These last for as long as the work does, which can be longer than its call.
            let _slot = slot;
            let _work_span = work_span;
            let _in_log_span = log_span.enter();

            let outcome = work(&budget);
            let exhausted = budget.exhausted();
            if let Some(reason) = exhausted {
                tracing::debug!(?reason, "work stopped early");
            }
            Attempt { outcome, exhausted }
        });
        attempt.await.map_err(|_| panicked())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;

    use tokio::sync::mpsc;
    use tonic::Code;

    use super::*;

    #[tokio::test]
    async fn dropping_a_call_cancels_its_work_which_is_counted_until_it_stops() {
        let workers = Workers::new(NonZero::<usize>::MIN);
        let (events, mut received) = mpsc::unbounded_channel();
        let resume = Arc::new(Barrier::new(2));
        let resumed = resume.clone();
        let mut call = Box::pin(workers.run(move |budget| {
            events.send(budget.check()).unwrap();
            resumed.wait();
            Ok(events.send(budget.check()))
        }));
        tokio::select! {
            _ = &mut call => panic!("the work ended by itself"),
            at_start = received.recv() => assert_eq!(at_start, Some(Ok(()))),
        }
        assert_eq!([workers.load().running, workers.load().abandoned], [1, 0]);

        drop(call);
        assert_eq!([workers.load().running, workers.load().abandoned], [1, 1]);
        resume.wait();
        assert_eq!(received.recv().await, Some(Err(Exhausted::Cancelled)));
    }

    #[tokio::test]
    async fn work_that_needs_much_memory_gets_it_but_only_a_few_calls_at_a_time() {
        static HOLDERS: AtomicUsize = AtomicUsize::new(0);
        let workers = Workers::new(NonZero::<usize>::MIN);
        let reserve = |bytes| {
            workers.run(move |budget| {
                budget.reserve_bytes(bytes).map_err(|_| Status::resource_exhausted(""))?;
                let _holding = CountGuard::increment(&HOLDERS);
                std::thread::sleep(std::time::Duration::from_millis(10));
                Ok(HOLDERS.load(Relaxed))
            })
        };
        let holders = futures::future::try_join_all([MAX_BYTES; 10].map(reserve)).await.unwrap();
        assert!(holders.iter().all(|count| *count <= LARGE_SLOTS), "{holders:?}");
        assert_eq!(reserve(MAX_BYTES + 1).await.unwrap_err().code(), Code::ResourceExhausted);
    }

    #[test]
    fn callers_on_many_runtimes_share_one_thread_for_each_slot() {
        let workers = Workers::new(NonZero::<usize>::MIN);
        let slots = MIN_SHARED_SLOTS + SPARE_SLOTS;
        let ask = |runtime: &Runtime| runtime.block_on(workers.run(|_| Ok(std::thread::current().id()))).unwrap();
        let runtimes: Vec<_> = (0..3 * slots).map(|_| Builder::new_current_thread().build().unwrap()).collect();
        let threads: HashSet<_> = runtimes.iter().map(ask).collect();
        assert!(threads.len() <= slots, "{threads:?}");
    }

    #[tokio::test]
    async fn a_panic_fails_its_call_and_frees_its_slot() {
        let workers = Workers::new(NonZero::<usize>::MIN);
        assert_eq!(workers.run::<()>(|_| panic!("as asked")).await.unwrap_err().code(), Code::Internal);
        assert_eq!(workers.load().running, 0);
    }
}
