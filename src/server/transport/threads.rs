//! A runtime on each thread, and each connection on one of them.
//!
//! A work-stealing runtime wakes a second thread for most calls, and that costs more than answering one.

use std::num::NonZero;
use std::sync::Arc;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

/// The threads end when this is dropped.
pub struct Threads {
    /// Each task holds a clone, so the reference count is the thread's load.
    runtimes: Vec<Arc<Handle>>,
    _stop: DropGuard,
}

impl Threads {
    pub fn start(count: NonZero<usize>) -> std::io::Result<Self> {
        let stop = CancellationToken::new();
        let mut threads = Self { runtimes: Vec::new(), _stop: stop.clone().drop_guard() };
        for _ in 0..count.get() {
            let (runtime, stop) = (Builder::new_current_thread().enable_all().build()?, stop.clone());
            threads.runtimes.push(Arc::new(runtime.handle().clone()));
            std::thread::Builder::new().name("serve".into()).spawn(move || runtime.block_on(stop.cancelled()))?;
        }
        Ok(threads)
    }

    /// Runs `task`, and whatever it spawns, on the thread that has the fewest.
    pub fn spawn(&self, task: impl Future + Send + 'static) {
        let idlest = self.runtimes.iter().min_by_key(|it| Arc::strong_count(it)).expect("there is at least one thread");
        let load = idlest.clone();
        idlest.spawn(async move {
            task.await;
            drop(load);
        });
    }
}
