//! One subscriber. It reads the shared journal at its own pace, so a slow one costs the writer nothing.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use landfall_core::model::Event;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::proto::{Heartbeat, SubscribeResponse, subscribe_response::Body};
use crate::server::layers::panicked;
use crate::source::stream::{self, HEARTBEAT_EVERY};
use crate::store::{Position, Reader};

const MAX_SUBSCRIBERS: usize = 1000;
/// A subscriber that takes nothing for this long is cut off, which frees any old snapshot that it holds.
const STALL_LIMIT: Duration = Duration::from_secs(30);
const BUFFERED_MESSAGES: usize = 8;
const DELTAS_PER_READ: usize = 256;

pub type Messages = Pin<Box<dyn Stream<Item = Result<SubscribeResponse, Status>> + Send>>;

pub struct Subscribers(Arc<Semaphore>);

impl Default for Subscribers {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_SUBSCRIBERS)))
    }
}

impl Subscribers {
    pub fn count(&self) -> usize {
        MAX_SUBSCRIBERS - self.0.available_permits()
    }

    pub fn start(&self, reader: Reader, resume_after: Option<Position>) -> Result<Messages, Status> {
        let full =
            |_| Status::resource_exhausted(format!("the replica has its limit of {MAX_SUBSCRIBERS} subscribers"));
        let place = self.0.clone().try_acquire_owned().map_err(full)?;
        let (sender, receiver) = mpsc::channel(BUFFERED_MESSAGES);
        let ending = AbortOnDropHandle::new(tokio::spawn(async move {
            let (_place, subscriber) = (place, Subscriber { reader, sender });
            let Err(status) = subscriber.serve(resume_after).await;
            status
        }));
        let ending = async { Err(ending.await.unwrap_or_else(|_| panicked())) };
        Ok(ReceiverStream::new(receiver).map(Ok).chain(futures::stream::once(ending)).boxed())
    }
}

struct Subscriber {
    reader: Reader,
    sender: mpsc::Sender<SubscribeResponse>,
}

fn too_slow() -> Status {
    tracing::warn!("cutting off a subscriber that is too far behind");
    Status::resource_exhausted("the subscriber is too far behind; subscribe again")
}

impl Subscriber {
    async fn serve(&self, resume_after: Option<Position>) -> Result<std::convert::Infallible, Status> {
        let mut changes = self.reader.changes();
        let mut position = match resume_after {
            Some(position) if self.reader.deltas_after(position, 0).is_some() => position,
            _ => self.send_snapshot().await?,
        };
        // A subscriber that resumes with nothing to catch up on learns so at once.
        let mut is_heartbeat_due = resume_after == Some(position);
        loop {
            changes.mark_unchanged();
            let Some(deltas) = self.reader.deltas_after(position, DELTAS_PER_READ) else {
                let head = self.reader.wait_for(|_| true).await.position;
                if head.epoch == position.epoch && head.revision > position.revision {
                    return Err(too_slow());
                }
                // This replica has itself started over.
                position = self.send_snapshot().await?;
                continue;
            };
            for delta in &deltas {
                position = delta.position;
                for part in stream::parts(delta.events.iter().cloned()) {
                    self.send(position, self.reader.age().max(delta.published.elapsed()), Body::Delta(part)).await?;
                }
            }
            if deltas.is_empty() && is_heartbeat_due {
                self.send(position, self.reader.age(), Body::Heartbeat(Heartbeat {})).await?;
            }
            is_heartbeat_due = !deltas.is_empty() && deltas[0].published.elapsed() > HEARTBEAT_EVERY
                || deltas.is_empty() && timeout(HEARTBEAT_EVERY, changes.changed()).await.is_err();
        }
    }

    async fn send_snapshot(&self) -> Result<Position, Status> {
        let (age, taken) = (self.reader.age(), Instant::now());
        let revision = self.reader.wait_for(|_| true).await;
        let events: Box<dyn Iterator<Item = Event> + Send> =
            Box::new(revision.snapshot.objects().cloned().map(Event::Apply));
        for part in stream::parts(events) {
            self.send(revision.position, age + taken.elapsed(), Body::Snapshot(part)).await?;
            // Encoding a part takes a millisecond or two; let calls in between.
            tokio::task::yield_now().await;
        }
        Ok(revision.position)
    }

    async fn send(&self, position: Position, age: Duration, body: Body) -> Result<(), Status> {
        let sent = timeout(STALL_LIMIT, self.sender.send(stream::message(position, age, body))).await;
        sent.map_err(|_| too_slow())?.map_err(|_| Status::cancelled("the subscriber left"))
    }
}
