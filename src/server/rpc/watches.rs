//! The Watch streams, which report each change in whether a job fits, or starts.
//!
//! After the cluster changes, a watch evaluates its job again on the newest snapshot, once `lanes` gives it a turn.

mod lanes;
mod watched;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use landfall_core::budget::Budget;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use self::lanes::{Lanes, Timed};
pub use self::watched::Watched;
use super::check_room_to_parse;
use crate::engine::Engine;
use crate::proto::Caveats;
use crate::server::callers::CallerId;
use crate::server::telemetry;
use crate::server::workers::{WorkerLoad, Workers};

const MAX_WATCHES: usize = 10_000;
/// A request is kept for as long as its watch, so a large one counts as several.
const BYTES_PER_WATCH: usize = 32 << 10;
/// After an evaluation, a watch pauses for this many times as long as it took, so that it does not fill its lane.
const OWN_PAUSE_FACTOR: u32 = 20;
/// A watch pauses for at least this long, so changes within this time are evaluated together.
const MIN_OWN_PAUSE: Duration = Duration::from_millis(100);
/// While nothing changes, a watch that refuses stale answers checks this often whether the snapshot has gone stale.
const STALENESS_CHECK_EVERY: Duration = Duration::from_secs(5);

pub type WatchStream<A> = BoxStream<'static, Result<A, Status>>;

/// What all open watches share.
#[derive(Clone)]
pub struct Watches {
    /// These run a watch's first evaluation, which is a call like any other.
    workers: Workers,
    /// Each watch holds one permit, or several if its request is large.
    slots: Arc<Semaphore>,
    lanes: Arc<Lanes>,
}

impl Watches {
    pub fn new(workers: Workers) -> Self {
        let slots = Arc::new(Semaphore::new(MAX_WATCHES));
        Self { workers, slots, lanes: Arc::default() }
    }

    pub fn count(&self) -> usize {
        MAX_WATCHES - self.slots.available_permits()
    }

    /// The evaluations of watches that are already open.
    pub fn load(&self) -> WorkerLoad {
        self.lanes.load()
    }

    /// Opens a stream that begins with the present verdict, and lasts until it is dropped or fails.
    pub async fn open<Q: Watched>(
        &self,
        engine: Arc<Engine>,
        mut request: Q,
    ) -> Result<WatchStream<Q::Answer>, Status> {
        let slot_count = 1 + request.encoded_len() / BYTES_PER_WATCH;
        let Ok(slots) = self.slots.clone().try_acquire_many_owned(slot_count as u32) else {
            return Err(Status::resource_exhausted(format!("the replica has its limit of {MAX_WATCHES} open watches")));
        };

        let evaluate = {
            let engine = engine.clone();
            let request = request.clone();
            move |budget: &Budget| {
                check_room_to_parse(&request, budget)?;
                Timed::run(|| {
                    Ok(request
                        .clone()
                        .answer_if_changed(&engine, None, budget)?
                        .expect("any verdict differs from none"))
                })
            }
        };
        let first = self.workers.run(evaluate).await?;

        // The revision that was asked for has been reached. Asking again would fail once the replica starts a new epoch.
        if let Some(freshness) = request.freshness() {
            freshness.at_least = None;
        }

        // The watch runs in a task of its own, so that a caller who reads slowly never keeps the turn.
        let watches = self.clone();
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(CallerId::current().scope(async move {
            let final_status = tokio::select! {
                Err(status) = watches.follow(&engine, request, first, &sender) => status,
                () = sender.closed() => return,
            };
            // The caller may have left by now.
            let _ = sender.send(Err(final_status)).await;
            drop(slots);
        }));
        Ok(ReceiverStream::new(receiver).boxed())
    }

    /// Sends the first answer, and then each answer whose verdict differs from the one before.
    async fn follow<Q: Watched>(
        &self,
        engine: &Arc<Engine>,
        mut request: Q,
        first: Timed<Q::Answer>,
        sender: &mpsc::Sender<Result<Q::Answer, Status>>,
    ) -> Result<Infallible, Status> {
        let caller_left = || Status::cancelled("the caller left");
        let mut sent_verdict = Q::verdict_of(&first.value);
        let mut evaluated = first.value.snapshot().cloned().unwrap_or_default();
        let mut last_duration = first.duration;
        let mut changes = engine.reader.changes();
        telemetry::count_warnings(&first.value);
        sender.send(Ok(first.value)).await.map_err(|_| caller_left())?;

        loop {
            // Waiting for room first means that a slow caller gets the newest verdict rather than a backlog.
            let outbox = sender.reserve().await.map_err(|_| caller_left())?;
            changes.mark_unchanged();
            let (_, newest) = engine.view(*request.freshness())?;
            if newest.epoch == evaluated.epoch && newest.revision == evaluated.revision {
                let _ = timeout(STALENESS_CHECK_EVERY, changes.changed()).await;
                continue;
            }

            let evaluate = {
                let engine = engine.clone();
                let request = request.clone();
                move |budget: &Budget| {
                    check_room_to_parse(&request, budget)?;
                    Ok(request.clone().answer_if_changed(&engine, Some(sent_verdict), budget)?)
                }
            };
            let Timed { value: answer, duration } = self.lanes.run(last_duration, evaluate).await?;
            last_duration = duration;
            evaluated = newest;
            if let Some(answer) = answer {
                sent_verdict = Q::verdict_of(&answer);
                telemetry::count_warnings(&answer);
                outbox.send(Ok(answer));
            }
            sleep(MIN_OWN_PAUSE.max(duration * OWN_PAUSE_FACTOR)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;
    use crate::proto::{PodShape, WatchRequest, Workload, workload::Source};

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
