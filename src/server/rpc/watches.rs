//! Open watches. Each looks only at the newest snapshot, and they take turns, so that all together use a bounded share
//! of one core however fast the cluster changes: under load a verdict comes later, and nothing queues up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
use landfall_core::cancellation::Cancellation;
use prost::Message;
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::workers::Workers;
use crate::engine::Engine;
use crate::proto::{PlaceRequest, PlaceResponse, WatchRequest};

const MAX_WATCHES: usize = 10_000;
/// A request is kept for as long as its watch, so a large one counts as several.
const BYTES_PER_WATCH: usize = 32 << 10;
/// After a look, watches as a whole rest for this many times as long as it took.
const REST_FOR_ALL: u32 = 3;
/// And the one that looked for this many, so that a costly watch does not crowd out the others.
const REST_FOR_ONE: u32 = 20;
/// Changes within this time are taken together.
const LEAST_REST: Duration = Duration::from_millis(100);
/// Rests are saved up to this, since timers cannot measure out microseconds.
const REST_OWED_AT_MOST: Duration = Duration::from_millis(10);
const STALENESS_CHECK_EVERY: Duration = Duration::from_secs(5);

pub type Verdicts = BoxStream<'static, Result<PlaceResponse, Status>>;

#[derive(Clone)]
pub struct Watches {
    workers: Workers,
    places: Arc<Semaphore>,
    /// When the rest that is owed ends. The lock is fair, and whoever holds it has the turn.
    rested_at: Arc<Mutex<Instant>>,
}

impl Watches {
    pub fn new(workers: Workers) -> Self {
        Self { workers, places: Arc::new(Semaphore::new(MAX_WATCHES)), rested_at: Arc::new(Mutex::new(Instant::now())) }
    }

    pub fn count(&self) -> usize {
        MAX_WATCHES - self.places.available_permits()
    }

    /// The stream lasts until it is dropped or fails.
    pub async fn open(&self, engine: Arc<Engine>, request: WatchRequest) -> Result<Verdicts, Status> {
        let full = |_| Status::resource_exhausted(format!("the replica has its limit of {MAX_WATCHES} open watches"));
        let weight = 1 + request.encoded_len() / BYTES_PER_WATCH;
        let place = self.places.clone().try_acquire_many_owned(weight as u32).map_err(full)?;
        let WatchRequest { workload, topology, candidates, freshness, what_if } = request;
        let mut request = PlaceRequest { workload, topology, candidates, freshness, what_if };
        let (asker, asked) = (engine.clone(), request.clone());
        let first = self.workers.admit()?.run(move |cancellation| Ok(asker.place(asked, cancellation)?)).await?;
        // It has been reached, and a watch outlives the replica's starting over in a new epoch.
        request.freshness.iter_mut().for_each(|freshness| freshness.at_least = None);
        let (watches, (sender, receiver)) = (self.clone(), mpsc::channel(1));
        // In a task of its own, so that a caller who reads slowly never keeps the turn.
        tokio::spawn(async move {
            let ending = tokio::select! {
                Err(status) = watches.follow(&engine, request, first, &sender) => status,
                () = sender.closed() => return,
            };
            // The caller may have left by now.
            let _ = sender.send(Err(ending)).await;
            drop(place);
        });
        Ok(ReceiverStream::new(receiver).boxed())
    }

    async fn follow(
        &self,
        engine: &Arc<Engine>,
        request: PlaceRequest,
        first: PlaceResponse,
        sender: &mpsc::Sender<Result<PlaceResponse, Status>>,
    ) -> Result<Infallible, Status> {
        let left = || Status::cancelled("the caller left");
        let (mut known, mut seen, mut changes) =
            (first.verdict(), first.snapshot.unwrap_or_default(), engine.reader.changes());
        sender.send(Ok(first)).await.map_err(|_| left())?;
        loop {
            // Waiting for room first means that a slow caller gets the newest verdict rather than a backlog.
            let outbox = sender.reserve().await.map_err(|_| left())?;
            changes.mark_unchanged();
            let (_, now) = engine.view(request.freshness)?;
            if (now.epoch, now.revision) == (seen.epoch, seen.revision) {
                let _ = timeout(STALENESS_CHECK_EVERY, changes.changed()).await;
                continue;
            }
            let (asker, asked) = (engine.clone(), request.clone());
            let (answer, took) =
                self.in_turn(move |cancellation| Ok(asker.place_if_changed(asked, Some(known), cancellation)?)).await?;
            seen = now;
            if let Some(answer) = answer {
                known = answer.verdict();
                outbox.send(Ok(answer));
            }
            sleep(LEAST_REST.max(took * REST_FOR_ONE)).await;
        }
    }

    /// Also says how long the work took.
    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Cancellation) -> Result<T, Status> + Send + 'static,
    ) -> Result<(T, Duration), Status> {
        let mut rested_at = self.rested_at.lock().await;
        if *rested_at > Instant::now() + REST_OWED_AT_MOST {
            sleep_until(*rested_at).await;
        }
        let timed = |cancellation: &Cancellation| {
            let start = std::time::Instant::now();
            Ok((work(cancellation)?, start.elapsed()))
        };
        let (outcome, took) = self.workers.run(timed).await?;
        *rested_at = (*rested_at + took).max(Instant::now()) + took * REST_FOR_ALL;
        Ok((outcome, took))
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
            places: Arc::new(Semaphore::new(2)),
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
        let (first, _second) = (open("a").await.unwrap(), open("b").await.unwrap());
        assert_eq!(refusal("c").await, Some(Code::ResourceExhausted));
        drop(first);
        drop(timeout(Duration::from_secs(60), watches.places.acquire()).await.unwrap());
        assert_eq!(refusal("c").await, None);
    }
}
