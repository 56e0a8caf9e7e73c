//! The threads that serve connections. Each has a runtime of its own, and a connection stays on one of them.
//!
//! A work-stealing runtime wakes a second thread for most calls, and that costs more than answering one.

use std::num::NonZero;
use std::sync::Arc;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

/// The threads end when this is dropped.
pub struct ServingThreads {
    /// Each task holds a clone, so the reference count is the thread's load.
    runtimes: Vec<Arc<Handle>>,
    _stop: DropGuard,
}

impl ServingThreads {
    pub fn start(count: NonZero<usize>) -> std::io::Result<Self> {
        let stop = CancellationToken::new();
        let mut threads = Self { runtimes: Vec::new(), _stop: stop.clone().drop_guard() };
        for _ in 0..count.get() {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let stop = stop.clone();
            threads.runtimes.push(Arc::new(runtime.handle().clone()));
            std::thread::Builder::new().name("serve".into()).spawn(move || runtime.block_on(stop.cancelled()))?;
        }
        Ok(threads)
    }

    /// Runs `task`, and whatever it spawns, on the thread that has the fewest tasks.
    pub fn spawn(&self, task: impl Future + Send + 'static) {
        let least_loaded = self
            .runtimes
            .iter()
            .min_by_key(|runtime| Arc::strong_count(runtime))
            .expect("there is at least one thread");
        let load = least_loaded.clone();
        least_loaded.spawn(async move {
            task.await;
            drop(load);
        });
    }
}
