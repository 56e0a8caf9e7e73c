//! Decides which call gets a worker thread next, so that no caller can starve another.
//!
//! Running work cannot be set aside, so there are two kinds of slot:
//!
//! - **Shared slots** are about as many as the cores can keep busy. Only a caller's oldest waiting call stands in line
//!   for one, so callers take turns however many calls each has sent.
//! - **Spare slots** are for when the shared ones are taken. A caller may hold only one. So a call starts at once
//!   beside other callers' long ones, and the operating system shares the cores among them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::Instant;
use tonic::Status;

use crate::server::callers::{CallerGuard, CallerTable};
use crate::server::layers::CountGuard;
use crate::server::telemetry::Shed;

/// A burst may queue. Once calls wait longer than this the queue is a standing one, and would only grow until every call
/// in it missed its deadline.
const STANDING_QUEUE_WAIT: Duration = Duration::from_millis(100);
/// This many calls may queue however long they wait, so that a client with a fixed number in flight is not refused.
/// Callers share the number equally.
const MIN_QUEUE_TO_SHED: usize = 64;

/// The slots of one pool, and the calls that wait for them. tokio's semaphores and locks serve in order of arrival.
pub struct FairQueue {
    slot_count: usize,
    shared_slots: Arc<Semaphore>,
    spare_slots: Arc<Semaphore>,
    callers: CallerTable<CallerQueue>,
    waiting_calls: AtomicUsize,
}

/// One caller's part of the queue.
struct CallerQueue {
    /// The caller's oldest waiting call holds this lock, and its other calls wait for the lock.
    front: Mutex<()>,
    /// When the call that came to the front last had arrived.
    front_arrived: watch::Sender<Instant>,
    /// This has one permit, which goes with a spare slot.
    right_to_spare_slot: Arc<Semaphore>,
    waiting_calls: AtomicUsize,
}

impl Default for CallerQueue {
    fn default() -> Self {
        Self {
            front: Mutex::new(()),
            front_arrived: watch::Sender::new(Instant::now()),
            right_to_spare_slot: Arc::new(Semaphore::new(1)),
            waiting_calls: AtomicUsize::new(0),
        }
    }
}

/// The right to run on a worker thread, until it is dropped.
pub struct Slot {
    _permit: OwnedSemaphorePermit,
    _right_to_spare_slot: Option<OwnedSemaphorePermit>,
    /// A caller that has left stays in the table, and so gets no second spare slot, until its work has stopped.
    _caller: CallerGuard<CallerQueue>,
}

impl FairQueue {
    pub fn new(shared_slot_count: usize, spare_slot_count: usize) -> Self {
        Self {
            slot_count: shared_slot_count + spare_slot_count,
            shared_slots: Arc::new(Semaphore::new(shared_slot_count)),
            spare_slots: Arc::new(Semaphore::new(spare_slot_count)),
            callers: CallerTable::default(),
            waiting_calls: AtomicUsize::new(0),
        }
    }

    pub fn waiting_calls(&self) -> usize {
        self.waiting_calls.load(Relaxed)
    }

    pub fn slots_in_use(&self) -> usize {
        let free_slots = self.shared_slots.available_permits() + self.spare_slots.available_permits();
        self.slot_count - free_slots
    }

    /// Waits for the current caller's turn. It fails at once if the caller has its share of a standing queue.
    ///
    /// With hundreds of callers, one call from each is a long queue too. So a call also gives up its turn in a long
    /// queue if half of its time has gone, to one that is likelier to end before its `deadline`.
    pub async fn acquire(&self, deadline: Option<Instant>) -> Result<Slot, Status> {
        let arrived = Instant::now();
        let caller = self.callers.enter();
        if self.should_shed(&caller, arrived) {
            return Err(Shed::Queue.refuse());
        }

        let (permit, right_to_spare_slot) = {
            let _waiting = CountGuard::increment(&self.waiting_calls);
            let _waiting_for_caller = CountGuard::increment(&caller.waiting_calls);
            let _front = caller.front.lock().await;
            caller.front_arrived.send_replace(arrived);

            let spare_slot = async {
                let right = take_permit(&caller.right_to_spare_slot).await;
                (take_permit(&self.spare_slots).await, Some(right))
            };
            tokio::select! {
                biased;
                permit = take_permit(&self.shared_slots) => (permit, None),
                permits = spare_slot => permits,
            }
        };

        let has_waited_half = |deadline: Instant| arrived.elapsed() > (deadline - arrived) / 2;
        if self.waiting_calls() >= MIN_QUEUE_TO_SHED && deadline.is_some_and(has_waited_half) {
            return Err(Shed::Queue.refuse());
        }
        Ok(Slot { _permit: permit, _right_to_spare_slot: right_to_spare_slot, _caller: caller })
    }

    /// A caller that has no call waiting is never shed.
    fn should_shed(&self, caller: &CallerQueue, now: Instant) -> bool {
        if self.waiting_calls() < MIN_QUEUE_TO_SHED {
            return false;
        }
        let fair_share = MIN_QUEUE_TO_SHED.div_ceil(self.callers.caller_count());
        let is_standing = now > *caller.front_arrived.borrow() + STANDING_QUEUE_WAIT;
        is_standing && caller.waiting_calls.load(Relaxed) >= fair_share
    }
}

async fn take_permit(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_owned().await.expect("the semaphore is never closed")
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::BoxFuture;
    use tonic::Code;

    use super::*;
    use crate::server::callers::CallerId;

    const SPARE_SLOTS: usize = 3;
    const TIMEOUT: Duration = Duration::from_secs(1);

    type Call<'a> = BoxFuture<'a, Result<Slot, Status>>;

    fn call<'a>(queue: &'a FairQueue, user: &str) -> Call<'a> {
        let deadline = Instant::now() + TIMEOUT;
        // Without `unconstrained`, tokio would make a call yield when the test has polled many.
        tokio::task::unconstrained(CallerId::User(user.into()).scope(queue.acquire(Some(deadline)))).boxed()
    }

    #[track_caller]
    fn running(queue: &FairQueue, user: &str) -> Slot {
        call(queue, user).now_or_never().expect("the call has to wait").unwrap()
    }

    #[track_caller]
    fn waiting<'a>(queue: &'a FairQueue, user: &str) -> Call<'a> {
        let mut call = call(queue, user);
        assert!((&mut call).now_or_never().is_none(), "the call does not wait");
        call
    }

    #[tokio::test]
    async fn each_caller_gets_one_spare_slot_until_there_are_none() {
        let queue = FairQueue::new(1, SPARE_SLOTS);
        let mut slots = vec![running(&queue, "first")];
        for number in 0..SPARE_SLOTS {
            let user = format!("user {number}");
            slots.push(running(&queue, &user));
            drop(waiting(&queue, &user));
        }
        assert_eq!(queue.slots_in_use(), 1 + SPARE_SLOTS);

        let late = waiting(&queue, "late");
        slots.clear();
        drop(late.await.unwrap());
        assert_eq!([queue.slots_in_use(), queue.waiting_calls(), queue.callers.caller_count()], [0, 0, 0]);
    }

    #[tokio::test]
    async fn callers_take_turns_at_a_shared_slot_however_many_calls_each_has_sent() {
        let queue = FairQueue::new(1, SPARE_SLOTS);
        let mut shared_slot = running(&queue, "ann");
        let _spare_slots = [running(&queue, "ann"), running(&queue, "bob")];
        let mut calls = Vec::from(["ann", "ann", "ann", "ann", "bob", "bob"].map(|user| (user, waiting(&queue, user))));

        let mut order = Vec::new();
        while !calls.is_empty() {
            drop(shared_slot);
            let mut started = None;
            for (index, (_, call)) in calls.iter_mut().enumerate() {
                if let Some(slot) = call.now_or_never() {
                    started = Some((index, slot.unwrap()));
                }
            }
            let (index, slot) = started.unwrap();
            order.push(calls.remove(index).0);
            shared_slot = slot;
        }
        assert_eq!(order, ["ann", "bob", "ann", "bob", "ann", "ann"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_queues_but_a_standing_queue_sheds_the_caller_that_fills_it() {
        let queue = FairQueue::new(1, SPARE_SLOTS);
        let _slots = [running(&queue, "ann"), running(&queue, "ann"), running(&queue, "bob")];
        let mut burst: Vec<_> = (0..2 * MIN_QUEUE_TO_SHED).map(|_| waiting(&queue, "ann")).collect();
        let other = waiting(&queue, "bob");

        tokio::time::advance(2 * STANDING_QUEUE_WAIT).await;
        assert_eq!(call(&queue, "ann").await.err().map(|status| status.code()), Some(Code::Unavailable));
        drop([other, waiting(&queue, "bob")]);

        burst.truncate(MIN_QUEUE_TO_SHED - 1);
        drop(waiting(&queue, "ann"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_has_waited_half_its_time_gives_up_its_turn_while_the_queue_is_long() {
        let queue = FairQueue::new(1, 0);
        let slot = running(&queue, "first");
        let calls: Vec<_> = (0..MIN_QUEUE_TO_SHED + 2).map(|number| waiting(&queue, &number.to_string())).collect();
        tokio::time::advance(TIMEOUT * 2 / 3).await;
        drop(slot);

        let mut shed = Vec::new();
        for (number, call) in calls.into_iter().enumerate() {
            shed.extend(call.await.err().map(|_| number));
        }
        assert_eq!(shed, [0, 1]);
    }
}
