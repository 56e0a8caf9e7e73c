//! The Watch streams, which report each change in whether a job fits.
//!
//! After the cluster changes, a watch evaluates its job again on the newest snapshot. Watches take turns and pause
//! between evaluations, so that all together use a bounded share of one core however fast the cluster changes. Under
//! load a verdict comes later, and nothing queues up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use landfall_core::budget::Budget;
use prost::Message;
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::engine::Engine;
use crate::proto::{PlaceRequest, PlaceResponse, WatchRequest};
use crate::server::workers::Workers;

const MAX_WATCHES: usize = 10_000;
/// A request is kept for as long as its watch, so a large one counts as several.
const BYTES_PER_WATCH: usize = 32 << 10;
/// After an evaluation, all watches pause for this many times as long as it took.
const SHARED_PAUSE_FACTOR: u32 = 3;
/// The watch that was evaluated pauses for this many times as long, so that a costly one does not crowd out the others.
const OWN_PAUSE_FACTOR: u32 = 20;
/// A watch pauses for at least this long, so changes within this time are evaluated together.
const MIN_OWN_PAUSE: Duration = Duration::from_millis(100);
/// Shared pauses are put off until they add up to this, since timers cannot measure out microseconds.
const MIN_SHARED_PAUSE: Duration = Duration::from_millis(10);
/// While nothing changes, a watch that refuses stale answers checks this often whether the snapshot has gone stale.
const STALENESS_CHECK_EVERY: Duration = Duration::from_secs(5);

pub type WatchStream = BoxStream<'static, Result<PlaceResponse, Status>>;

/// What all open watches share.
#[derive(Clone)]
pub struct Watches {
    workers: Workers,
    /// Each watch holds one permit, or several if its request is large.
    slots: Arc<Semaphore>,
    /// When the shared pause ends. The lock is fair, and whoever holds it has the turn.
    paused_until: Arc<Mutex<Instant>>,
}

impl Watches {
    pub fn new(workers: Workers) -> Self {
        let slots = Arc::new(Semaphore::new(MAX_WATCHES));
        Self { workers, slots, paused_until: Arc::new(Mutex::new(Instant::now())) }
    }

    pub fn count(&self) -> usize {
        MAX_WATCHES - self.slots.available_permits()
    }

    /// Opens a stream that begins with the present verdict, and lasts until it is dropped or fails.
    pub async fn open(&self, engine: Arc<Engine>, request: WatchRequest) -> Result<WatchStream, Status> {
        let slot_count = 1 + request.encoded_len() / BYTES_PER_WATCH;
        let Ok(slots) = self.slots.clone().try_acquire_many_owned(slot_count as u32) else {
            return Err(Status::resource_exhausted(format!("the replica has its limit of {MAX_WATCHES} open watches")));
        };

        let WatchRequest { workload, topology, candidates, freshness, what_if } = request;
        let mut request = PlaceRequest { workload, topology, candidates, freshness, what_if };
        let evaluate = {
            let engine = engine.clone();
            let request = request.clone();
            move |budget: &Budget| Ok(engine.place(request, budget)?)
        };
        self.workers.shed_if_overloaded()?;
        let first = self.workers.run(evaluate).await?;

        // The revision that was asked for has been reached. Asking again would fail once the replica starts a new epoch.
        if let Some(freshness) = &mut request.freshness {
            freshness.at_least = None;
        }

        // The watch runs in a task of its own, so that a caller who reads slowly never keeps the turn.
        let watches = self.clone();
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let final_status = tokio::select! {
                Err(status) = watches.follow(&engine, request, first, &sender) => status,
                () = sender.closed() => return,
            };
            // The caller may have left by now.
            let _ = sender.send(Err(final_status)).await;
            drop(slots);
        });
        Ok(ReceiverStream::new(receiver).boxed())
    }

    /// Sends the first answer, and then each answer whose verdict differs from the one before.
    async fn follow(
        &self,
        engine: &Arc<Engine>,
        request: PlaceRequest,
        first: PlaceResponse,
        sender: &mpsc::Sender<Result<PlaceResponse, Status>>,
    ) -> Result<Infallible, Status> {
        let caller_left = || Status::cancelled("the caller left");
        let mut sent_verdict = first.verdict();
        let mut evaluated = first.snapshot.unwrap_or_default();
        let mut changes = engine.reader.changes();
        sender.send(Ok(first)).await.map_err(|_| caller_left())?;

        loop {
            // Waiting for room first means that a slow caller gets the newest verdict rather than a backlog.
            let outbox = sender.reserve().await.map_err(|_| caller_left())?;
            changes.mark_unchanged();
            let (_, newest) = engine.view(request.freshness)?;
            if newest.epoch == evaluated.epoch && newest.revision == evaluated.revision {
                let _ = timeout(STALENESS_CHECK_EVERY, changes.changed()).await;
                continue;
            }

            let evaluate = {
                let engine = engine.clone();
                let request = request.clone();
                move |budget: &Budget| Ok(engine.place_if_changed(request, Some(sent_verdict), budget)?)
            };
            let (answer, duration) = self.run_in_turn(evaluate).await?;
            evaluated = newest;
            if let Some(answer) = answer {
                sent_verdict = answer.verdict();
                outbox.send(Ok(answer));
            }
            sleep(MIN_OWN_PAUSE.max(duration * OWN_PAUSE_FACTOR)).await;
        }
    }

    /// Runs the work once the watches ahead have had their turns, and also returns how long it took.
    async fn run_in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Budget) -> Result<T, Status> + Send + 'static,
    ) -> Result<(T, Duration), Status> {
        let mut paused_until = self.paused_until.lock().await;
        if *paused_until > Instant::now() + MIN_SHARED_PAUSE {
            sleep_until(*paused_until).await;
        }

        let timed_work = |budget: &Budget| {
            let start = std::time::Instant::now();
            Ok((work(budget)?, start.elapsed()))
        };
        let (outcome, duration) = self.workers.run(timed_work).await?;

        // Time spent working does not count towards a pause that was put off.
        let pause_starts = (*paused_until + duration).max(Instant::now());
        *paused_until = pause_starts + duration * SHARED_PAUSE_FACTOR;
        Ok((outcome, duration))
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;
    use crate::proto::{PodShape, Workload, workload::Source};

    #[tokio::test]
    async fn watches_are_bounded_and_one_is_freed_when_its_caller_leaves() {
        let engine = Arc::new(Engine::fixed(Default::default(), Default::default(), String::new()));
        let watches = Watches {
            slots: Arc::new(Semaphore::new(2)),
            ..Watches::new(Workers::new(std::num::NonZero::<usize>::MIN))
        };
        let open = async |namespace: &str| {
            let source = Some(Source::Shape(PodShape::default()));
            let workload = Some(Workload { source, namespace: namespace.into(), ..Workload::default() });
            watches.open(engine.clone(), WatchRequest { workload, ..WatchRequest::default() }).await
        };
        let refusal = async |namespace: &str| open(namespace).await.err().map(|status| status.code());
        assert_eq!(refusal("Not A Name").await, Some(Code::InvalidArgument));
        assert_eq!(refusal(&"x".repeat(2 * BYTES_PER_WATCH)).await, Some(Code::ResourceExhausted));
        let first = open("a").await.unwrap();
        let _second = open("b").await.unwrap();
        assert_eq!(refusal("c").await, Some(Code::ResourceExhausted));
        drop(first);
        drop(timeout(Duration::from_secs(60), watches.slots.acquire()).await.unwrap());
        assert_eq!(refusal("c").await, None);
    }
}
