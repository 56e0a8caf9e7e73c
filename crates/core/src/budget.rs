//! What one call may cost: its time, its steps and its bytes.
//!
//! A [`Budget`] travels with a call through parsing and deciding. Once any part of it has run out it stays exhausted.
//! So code that cannot return an error, such as a scheduler plugin, may stop early with a meaningless result: whoever
//! gives the answer checks the budget last, and that result never reaches a caller.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// The steps that one call may take. A step is about one look at one node, pod or label value: some ten nanoseconds. So
/// this is a minute or more of work.
pub const MAX_STEPS: u64 = 10_000_000_000;
/// The memory that one call may take for what it expands: YAML aliases, pod sets and hypothetical nodes.
pub const MAX_BYTES: usize = 128 << 20;

/// About a millisecond of work.
const SMALL_STEPS: u64 = 100_000;
const SMALL_BYTES: usize = 1 << 20;

/// [`Budget::spend`] looks at the clock and the caller once in this many steps.
const STEPS_BETWEEN_CHECKS: u64 = 10_000;

/// The part of a budget that ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Exhausted {
    #[error("the caller stopped waiting")]
    Cancelled,
    #[error("the call's deadline has passed")]
    Deadline,
    #[error("the request needs more than the limit of {MAX_STEPS} steps of work")]
    Steps,
    #[error("the request expands to more than the limit of {} MiB", MAX_BYTES >> 20)]
    Bytes,
}

/// A flag that another thread raises when a call's caller leaves. Clones share the flag.
#[derive(Clone, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// What is left for one call. The default has all the steps and bytes, and no deadline.
pub struct Budget {
    cancellation: Option<Cancellation>,
    deadline: Option<Instant>,
    /// The steps that it began with.
    steps: u64,
    steps_left: Cell<u64>,
    /// The steps that have been spent since the clock was last read.
    unchecked_steps: Cell<u64>,
    bytes_left: Cell<usize>,
    exhausted: Cell<Option<Exhausted>>,
}

impl Default for Budget {
    fn default() -> Self {
        Self::of(MAX_STEPS, MAX_BYTES)
    }
}

impl Budget {
    pub fn of(steps: u64, bytes: usize) -> Self {
        Self {
            cancellation: None,
            deadline: None,
            steps,
            steps_left: Cell::new(steps),
            unchecked_steps: Cell::new(0),
            bytes_left: Cell::new(bytes),
            exhausted: Cell::new(None),
        }
    }

    /// Enough for an ordinary pod, and too little to hold up other calls on the same thread.
    pub fn small() -> Self {
        Self::of(SMALL_STEPS, SMALL_BYTES)
    }

    pub fn with_cancellation(self, cancellation: Cancellation) -> Self {
        Self { cancellation: Some(cancellation), ..self }
    }

    pub fn with_deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// One of `parts` equal shares of what is left, for another thread or for one item. [Settle](Self::settle) it afterwards.
    pub fn share(&self, parts: usize) -> Self {
        let share = Self::of(self.steps_left.get() / parts as u64, self.bytes_left.get() / parts);
        Self { cancellation: self.cancellation.clone(), deadline: self.deadline, ..share }
    }

    /// Pays for the steps that a share has spent. If the share ran out, so does this budget.
    pub fn settle(&self, share: &Self) -> Result<(), Exhausted> {
        match share.exhausted() {
            Some(part) if self.exhausted().is_none() => self.run_out(part),
            _ => self.spend(share.steps_spent()),
        }
    }

    pub fn steps_spent(&self) -> usize {
        (self.steps - self.steps_left()) as usize
    }

    pub fn steps_left(&self) -> u64 {
        self.steps_left.get()
    }

    /// The part that is known to have run out. Unlike [`Self::check`], this does not read the clock.
    pub fn exhausted(&self) -> Option<Exhausted> {
        self.exhausted.get()
    }

    /// Fails if any part of the budget has run out.
    pub fn check(&self) -> Result<(), Exhausted> {
        if let Some(exhausted) = self.exhausted.get() {
            return Err(exhausted);
        }
        self.unchecked_steps.set(0);
        if self.cancellation.as_ref().is_some_and(Cancellation::is_cancelled) {
            return self.run_out(Exhausted::Cancelled);
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return self.run_out(Exhausted::Deadline);
        }
        Ok(())
    }

    /// Pays for work before it is done. Pay for a long loop as it goes, since only a payment can end it.
    pub fn spend(&self, steps: usize) -> Result<(), Exhausted> {
        if let Some(exhausted) = self.exhausted.get() {
            return Err(exhausted);
        }
        let Some(left) = self.steps_left.get().checked_sub(steps as u64) else {
            return self.run_out(Exhausted::Steps);
        };
        self.steps_left.set(left);

        self.unchecked_steps.set(self.unchecked_steps.get() + steps as u64);
        if self.unchecked_steps.get() >= STEPS_BETWEEN_CHECKS { self.check() } else { Ok(()) }
    }

    /// Pays for memory, before it is allocated, that the call keeps to its end.
    pub fn reserve_bytes(&self, bytes: usize) -> Result<(), Exhausted> {
        self.check_bytes(bytes)?;
        self.bytes_left.set(self.bytes_left.get() - bytes);
        Ok(())
    }

    /// Fails unless there is room for memory that the call will free again, such as that of a trial fork.
    pub fn check_bytes(&self, bytes: usize) -> Result<(), Exhausted> {
        self.check()?;
        if bytes > self.bytes_left.get() {
            return self.run_out(Exhausted::Bytes);
        }
        Ok(())
    }

    #[cold]
    fn run_out(&self, part: Exhausted) -> Result<(), Exhausted> {
        self.exhausted.set(Some(part));
        Err(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_part_to_run_out_fails_everything_after_it() {
        let budget = Budget::of(10, 100);
        assert_eq!(budget.spend(10), Ok(()));
        assert_eq!(budget.check_bytes(100), Ok(()));
        assert_eq!(budget.reserve_bytes(60), Ok(()));
        assert_eq!(budget.reserve_bytes(60), Err(Exhausted::Bytes));
        assert_eq!(budget.spend(1), Err(Exhausted::Bytes));
        assert_eq!(budget.check(), Err(Exhausted::Bytes));
    }

    #[test]
    fn a_budget_ends_with_its_steps_its_deadline_or_its_caller() {
        assert_eq!(Budget::of(10, 0).spend(11), Err(Exhausted::Steps));
        assert_eq!(Budget::default().with_deadline(Instant::now()).check(), Err(Exhausted::Deadline));

        let cancellation = Cancellation::default();
        let budget = Budget::default().with_cancellation(cancellation.clone());
        assert_eq!(budget.check(), Ok(()));
        cancellation.cancel();
        assert_eq!(budget.check(), Err(Exhausted::Cancelled));
    }

    #[test]
    fn many_small_payments_notice_the_deadline() {
        let budget = Budget::default().with_deadline(Instant::now());
        let accepted = (0..2 * STEPS_BETWEEN_CHECKS).take_while(|_| budget.spend(1).is_ok()).count();
        assert!((accepted as u64) < STEPS_BETWEEN_CHECKS);
        assert_eq!(budget.exhausted(), Some(Exhausted::Deadline));
    }
}
