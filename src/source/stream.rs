//! Both ends of `ClusterService/Subscribe`, without the transport.

#[cfg(test)]
mod properties;

use std::time::Duration;

use landfall_core::manifest::Decoder;
use landfall_core::model::{ClusterInfo, Event, Key, Kind, Object};

use super::builder::Builder;
use super::skipped::{Decoded, Skipped};
use crate::proto::{self, change::Action, subscribe_response::Body};
use crate::store::{Position, Writer};

pub const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);
/// A part ends with the object that takes it past this, well below gRPC's usual limit of 4 MiB.
const PART_BYTES: usize = 256 << 10;

impl From<Position> for proto::Position {
    fn from(Position { epoch, revision }: Position) -> Self {
        Self { epoch, revision }
    }
}

impl From<proto::Position> for Position {
    fn from(proto::Position { epoch, revision }: proto::Position) -> Self {
        Self { epoch, revision }
    }
}

fn to_change(event: &Event) -> proto::Change {
    let (kind, action) = match event {
        Event::Apply(object) => {
            (object.kind(), Action::Apply(serde_json::to_string(object).expect("an object's keys are strings")))
        }
        Event::Delete(kind, key) => (
            *kind,
            Action::Delete(proto::ObjectName { namespace: key.namespace.to_string(), name: key.name.to_string() }),
        ),
    };
    proto::Change { kind: kind.info().name.into(), action: Some(action) }
}

/// Encodes events in parts of bounded size. There is always at least one.
pub fn parts(events: impl Iterator<Item = Event>) -> impl Iterator<Item = proto::Batch> {
    let (mut changes, mut more) = (events.map(|event| to_change(&event)).peekable(), true);
    std::iter::from_fn(move || {
        let (mut part, mut bytes) = (more.then(Vec::new)?, 0);
        while let Some(change) = changes.next_if(|_| bytes < PART_BYTES) {
            bytes += prost::Message::encoded_len(&change);
            part.push(change);
        }
        more = changes.peek().is_some();
        Some(proto::Batch { changes: part, more })
    })
}

pub fn message(position: Position, age: Duration, body: Body) -> proto::SubscribeResponse {
    proto::SubscribeResponse { position: Some(position.into()), age_ms: age.as_millis() as u64, body: Some(body) }
}

/// The stream broke its contract, so only a new snapshot can be trusted.
#[derive(Debug, thiserror::Error)]
#[error("the stream is out of order: {0}")]
pub struct OutOfOrder(&'static str);

/// Applies a stream to an index, showing each snapshot and delta whole or not at all.
#[derive(Default)]
pub struct Follower {
    decoder: Decoder,
    /// Where the index is, unless the stream has been out of order since.
    position: Option<Position>,
    pending: Option<(Position, Pending)>,
    upstream_info: ClusterInfo,
    skipped: Skipped,
    completed: u64,
}

enum Pending {
    /// Built as it arrives, beside the one in use.
    Snapshot(Builder, Skipped),
    Delta(Vec<Decoded>),
}

impl Follower {
    /// Begins a new stream, dropping whatever the last one left half sent.
    pub fn subscribe(&mut self) -> proto::SubscribeRequest {
        self.pending = None;
        proto::SubscribeRequest { resume_after: self.position.map(Into::into) }
    }

    /// A delta is seen once the writer is told to publish.
    pub fn receive(&mut self, message: proto::SubscribeResponse, writer: &mut Writer) -> Result<(), OutOfOrder> {
        self.accept(message, writer).inspect_err(|_| self.position = None)?;
        self.completed += u64::from(self.pending.is_none());
        Ok(())
    }

    /// How many snapshots, deltas and heartbeats have come in whole.
    pub fn completed(&self) -> u64 {
        self.completed
    }

    fn accept(&mut self, message: proto::SubscribeResponse, writer: &mut Writer) -> Result<(), OutOfOrder> {
        let (Some(position), age) = (message.position.map(Position::from), Duration::from_millis(message.age_ms))
        else {
            return Err(OutOfOrder("a message has no position"));
        };
        let next = self.position.map(|it| Position { revision: it.revision.wrapping_add(1), ..it });
        let (batch, mut pending) = match (message.body, self.pending.take()) {
            // A kind of message from a later release.
            (None, pending) => {
                self.pending = pending;
                return Ok(());
            }
            (Some(Body::Snapshot(batch)), Some((at, it @ Pending::Snapshot(..)))) if at == position => (batch, it),
            (Some(Body::Delta(batch)), Some((at, it @ Pending::Delta(_)))) if at == position => (batch, it),
            (_, Some(_)) => return Err(OutOfOrder("a snapshot or delta was left unfinished")),
            (Some(Body::Snapshot(batch)), None) => (batch, Pending::Snapshot(Builder::start(), Skipped::default())),
            (Some(Body::Delta(batch)), None) if Some(position) == next => (batch, Pending::Delta(Vec::new())),
            (Some(Body::Heartbeat(_)), None) if Some(position) == self.position => {
                writer.confirm(age);
                return Ok(());
            }
            _ => return Err(OutOfOrder("revisions are missing")),
        };
        let decoded = batch.changes.into_iter().filter_map(|change| decode(&mut self.decoder, change));
        match &mut pending {
            Pending::Snapshot(builder, skipped) => builder.add(decoded.map(|it| skipped.note(it)).collect()),
            Pending::Delta(changes) => changes.extend(decoded),
        }
        if batch.more {
            self.pending = Some((position, pending));
        } else {
            writer.confirm(age);
            self.publish(position, pending, writer);
        }
        Ok(())
    }

    fn publish(&mut self, position: Position, pending: Pending, writer: &mut Writer) {
        self.position = Some(position);
        match pending {
            Pending::Snapshot(builder, skipped) => {
                let mut snapshot = builder.finish();
                self.upstream_info = snapshot
                    .catalog
                    .info()
                    .map(|info| ClusterInfo::clone(info))
                    .unwrap_or_else(ClusterInfo::of_whole_objects);
                self.skipped = skipped;
                snapshot.apply(&self.info());
                writer.reset(snapshot, position);
            }
            Pending::Delta(changes) => {
                let (mut events, mut info_may_differ) = (Vec::with_capacity(changes.len()), !self.skipped.is_empty());
                for change in changes {
                    match self.skipped.note(change) {
                        Event::Apply(Object::ClusterInfo(info)) => self.upstream_info = ClusterInfo::clone(&info),
                        Event::Delete(Kind::ClusterInfo, _) => self.upstream_info = ClusterInfo::of_whole_objects(),
                        event => {
                            events.push(event);
                            continue;
                        }
                    }
                    info_may_differ = true;
                }
                events.extend((info_may_differ || !self.skipped.is_empty()).then(|| self.info()));
                writer.follow(events);
            }
        }
    }

    fn info(&self) -> Event {
        Event::apply(self.skipped.added_to(self.upstream_info.clone()))
    }
}

fn decode(decoder: &mut Decoder, change: proto::Change) -> Option<Decoded> {
    let kind = Kind::of_object("", &change.kind)?;
    Some(match change.action? {
        Action::Apply(json) => Decoded::new(decoder, kind, &json),
        Action::Delete(it) => Event::Delete(kind, Key::new(&it.namespace, &it.name)).into(),
    })
}
