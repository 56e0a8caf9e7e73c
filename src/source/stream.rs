//! The messages of `ClusterService/Subscribe`, without the transport. This file writes them, and [`Follower`] applies them.

mod follower;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;

use std::time::Duration;

use landfall_core::model::{Event, Kind, Schema};
use prost::Message;

pub use self::follower::{Follower, Rejection};
use crate::proto::change::Action;
use crate::proto::subscribe_response::Body;
use crate::proto::{self, Batch, Change, ObjectName, SubscribeResponse};
use crate::store::Position;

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

pub fn message(position: Position, age: Duration, schema: Schema, body: Body) -> SubscribeResponse {
    SubscribeResponse {
        position: Some(position.into()),
        age_ms: age.as_millis() as u64,
        schema: schema.0,
        body: Some(body),
    }
}

/// Encodes events in parts of bounded size. There is always at least one.
pub fn parts(events: impl Iterator<Item = Event>) -> impl Iterator<Item = Batch> {
    let mut remaining = events.map(|event| to_change(&event)).peekable();
    let mut is_finished = false;

    std::iter::from_fn(move || {
        if is_finished {
            return None;
        }

        let mut changes = Vec::new();
        let mut bytes = 0;
        while let Some(change) = remaining.next_if(|_| bytes < PART_BYTES) {
            bytes += change.encoded_len();
            changes.push(change);
        }

        is_finished = remaining.peek().is_none();
        Some(Batch { changes, more: !is_finished })
    })
}

fn to_change(event: &Event) -> Change {
    let (kind, action) = match event {
        Event::Apply(object) => {
            let json = serde_json::to_string(object).expect("an object's keys are strings");
            (object.kind(), Action::Apply(json))
        }
        Event::Delete(kind, key) => {
            let name = ObjectName { namespace: key.namespace.to_string(), name: key.name.to_string() };
            (*kind, Action::Delete(name))
        }
    };

    // A follower of the first schema ignores the group. The unique name keeps it from taking this kind for one of its own.
    Change { group: kind.group().to_owned(), kind: kind.unique_name().into(), action: Some(action) }
}

/// The kind of a change, if this release reads it.
fn kind_of(change: &Change) -> Option<Kind> {
    // The first schema sends no groups, and means its own kinds by their bare names.
    if change.group.is_empty()
        && let Some(kind) = Kind::in_first_schema(&change.kind)
    {
        return Some(kind);
    }

    let without_group = change.kind.strip_suffix(&change.group).and_then(|rest| rest.strip_suffix('.'));
    Kind::in_group(&change.group, without_group.unwrap_or(&change.kind))
}
