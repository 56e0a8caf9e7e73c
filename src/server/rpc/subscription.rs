//! The Subscribe streams, by which other replicas follow this one: a snapshot, then deltas, and heartbeats while
//! nothing changes. Each subscriber reads the shared journal at its own pace, so a slow one costs the writer nothing.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt};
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
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const BUFFERED_MESSAGES: usize = 8;
const DELTAS_PER_READ: usize = 256;

pub type Messages = BoxStream<'static, Result<SubscribeResponse, Status>>;

/// The open subscriptions. Each holds a permit of the semaphore.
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

    /// Opens a stream. It begins with a snapshot, unless the journal still has all the deltas after `resume_after`.
    pub fn start(&self, reader: Reader, resume_after: Option<Position>) -> Result<Messages, Status> {
        let Ok(permit) = self.0.clone().try_acquire_owned() else {
            let message = format!("the replica has its limit of {MAX_SUBSCRIBERS} subscribers");
            return Err(Status::resource_exhausted(message));
        };

        let (sender, receiver) = mpsc::channel(BUFFERED_MESSAGES);
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let _permit = permit;
            let subscriber = Subscriber { reader, sender };
            let Err(status) = subscriber.serve(resume_after).await;
            status
        }));

        // The stream owns the task, so the task ends when the subscriber leaves.
        let final_status = futures::stream::once(async { Err(task.await.unwrap_or_else(|_| panicked())) });
        Ok(ReceiverStream::new(receiver).map(Ok).chain(final_status).boxed())
    }
}

/// The sending side of one stream.
struct Subscriber {
    reader: Reader,
    sender: mpsc::Sender<SubscribeResponse>,
}

impl Subscriber {
    /// Sends messages until the subscriber leaves or falls too far behind.
    async fn serve(&self, resume_after: Option<Position>) -> Result<Infallible, Status> {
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
                position = self.restart_after_gap(position).await?;
                continue;
            };

            if deltas.is_empty() {
                if is_heartbeat_due {
                    self.send(position, self.reader.age(), Body::Heartbeat(Heartbeat {})).await?;
                }
                let next_change = timeout(HEARTBEAT_EVERY, changes.changed()).await;
                is_heartbeat_due = next_change.is_err();
                continue;
            }

            for delta in &deltas {
                position = delta.position;
                for part in stream::parts(delta.events.iter().cloned()) {
                    let age = self.reader.age().max(delta.published.elapsed());
                    self.send(position, age, Body::Delta(part)).await?;
                }
            }
            // Old deltas carried their own age, so a subscriber that has caught up needs to hear the present one.
            is_heartbeat_due = deltas[0].published.elapsed() > HEARTBEAT_EVERY;
        }
    }

    /// Handles a position from which the journal cannot continue. If this replica has itself started over, the
    /// subscriber gets a new snapshot. Otherwise the subscriber has fallen off the journal's end, and is cut off.
    async fn restart_after_gap(&self, position: Position) -> Result<Position, Status> {
        let newest = self.reader.wait_for(|_| true).await.position;
        if newest.epoch == position.epoch && newest.revision > position.revision {
            return Err(too_slow());
        }
        self.send_snapshot().await
    }

    /// Sends the newest snapshot, and returns its position.
    async fn send_snapshot(&self) -> Result<Position, Status> {
        let age_at_start = self.reader.age();
        let started = Instant::now();
        let revision = self.reader.wait_for(|_| true).await;

        // Without the box, the compiler cannot prove that this future is `Send`.
        let events: Box<dyn Iterator<Item = Event> + Send> =
            Box::new(revision.snapshot.objects().cloned().map(Event::Apply));
        for part in stream::parts(events) {
            self.send(revision.position, age_at_start + started.elapsed(), Body::Snapshot(part)).await?;
            // Encoding a part takes a millisecond or two; let calls in between.
            tokio::task::yield_now().await;
        }
        Ok(revision.position)
    }

    async fn send(&self, position: Position, age: Duration, body: Body) -> Result<(), Status> {
        let message = stream::message(position, age, self.reader.schema(), body);
        match timeout(STALL_TIMEOUT, self.sender.send(message)).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) => Err(Status::cancelled("the subscriber left")),
            Err(_) => Err(too_slow()),
        }
    }
}

fn too_slow() -> Status {
    tracing::warn!("cutting off a subscriber that is too far behind");
    Status::resource_exhausted("the subscriber is too far behind; subscribe again")
}
