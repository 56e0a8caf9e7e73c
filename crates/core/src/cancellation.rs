//! Stopping long work once nobody waits for its answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A flag that a call raises when its caller leaves, and that long work checks as it goes. Clones share the flag.
#[derive(Clone, Default)]
pub struct Cancellation(Arc<AtomicBool>);

/// The work stopped because its call was cancelled.
#[derive(Debug)]
pub struct Cancelled;

impl Cancellation {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<(), Cancelled> {
        if self.0.load(Ordering::Relaxed) { Err(Cancelled) } else { Ok(()) }
    }
}
