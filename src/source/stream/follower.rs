//! Applies an upstream's stream to an index, and shows each snapshot and delta whole or not at all.
//!
//! One follower outlives its connections, and may hear from several upstreams in turn. It takes nothing from one that has
//! another cluster, or that is behind the index. Two epochs' revisions cannot be compared, so a new epoch is held back
//! until it is known to be at least as recent as what the replica has shown.

use std::time::Duration;

use landfall_core::index::Snapshot;
use landfall_core::manifest::Decoder;
use landfall_core::model::{ClusterInfo, Event, Key, Kind, Object, Text};
use landfall_core::words::quote_safely;
use tokio::time::Instant;

use crate::proto::change::Action;
use crate::proto::subscribe_response::Body;
use crate::proto::{Batch, Change, SubscribeRequest, SubscribeResponse};
use crate::source::builder::Builder;
use crate::source::skipped::{Decoded, Skipped};
use crate::store::{Position, STALE_AFTER, Writer};

/// Why a follower will take no more from this connection.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    /// The stream broke its contract, so only a new snapshot can be trusted.
    #[error("the stream is out of order: {0}")]
    OutOfOrder(&'static str),
    /// Replicas of two releases can share an epoch. The deltas of one do not fit the snapshot of the other.
    #[error("the upstream keeps other kinds or fields than the one that sent the snapshot")]
    OtherSchema,
    #[error(
        "the upstream has the cluster {}, but this replica follows {}: correct --upstream, or restart the replica to change clusters",
        quote_safely(offered),
        quote_safely(followed)
    )]
    OtherCluster { followed: Text, offered: Text },
    #[error(
        "the upstream is at revision {offered}, behind this replica's {reached}; one that has started over must use a new epoch"
    )]
    Behind { reached: u64, offered: u64 },
}

/// What every message says besides its body.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    position: Position,
    /// This is zero from an upstream that knows no schemas.
    schema: u32,
}

/// A snapshot or delta whose last part has yet to come.
enum Pending {
    /// It is indexed as it arrives, beside the snapshot in use.
    Snapshot(Builder, Skipped),
    Delta(Vec<Decoded>),
}

#[derive(Default)]
pub struct Follower {
    decoder: Decoder,
    /// The last snapshot or delta that was applied.
    applied: Option<Stamp>,
    /// Whether only a snapshot can follow that.
    needs_snapshot: bool,
    pending: Option<(Stamp, Pending)>,
    /// When the writer last got a snapshot or a delta. Readers have seen nothing that happened in the cluster since.
    last_shown: Option<Instant>,
    /// The cluster at `applied`, while that is of a new epoch and may be older than what readers have seen.
    held_back: Option<Snapshot>,
    /// The first cluster that an upstream named. It is empty until one does.
    cluster_id: Text,
    /// What the upstream says of itself, without the objects that this replica skips.
    upstream_info: ClusterInfo,
    skipped: Skipped,
    completed: u64,
}

impl Follower {
    /// Begins a new stream, and drops whatever the last one left half sent.
    pub fn subscribe(&mut self) -> SubscribeRequest {
        self.pending = None;
        SubscribeRequest { resume_after: self.resume_point().map(|stamp| stamp.position.into()) }
    }

    /// Takes one message. A delta or a heartbeat has its effect once the writer is told to publish.
    pub fn receive(&mut self, message: SubscribeResponse, writer: &mut Writer) -> Result<(), Rejection> {
        if let Err(rejection) = self.accept(message, writer) {
            self.needs_snapshot |= matches!(rejection, Rejection::OutOfOrder(_) | Rejection::OtherSchema);
            return Err(rejection);
        }

        if self.pending.is_none() {
            self.completed += 1;
        }
        Ok(())
    }

    /// How many snapshots, deltas and heartbeats have come in whole.
    pub fn completed(&self) -> u64 {
        self.completed
    }

    fn resume_point(&self) -> Option<Stamp> {
        if self.needs_snapshot { None } else { self.applied }
    }

    fn accept(&mut self, message: SubscribeResponse, writer: &mut Writer) -> Result<(), Rejection> {
        let position = message.position.ok_or(Rejection::OutOfOrder("a message has no position"))?;
        let stamp = Stamp { position: position.into(), schema: message.schema };
        let age = Duration::from_millis(message.age_ms);

        // A message without a body is of a type from a later release.
        let Some(body) = message.body else { return Ok(()) };

        let (batch, mut pending) = match (body, self.pending.take()) {
            (Body::Snapshot(batch), Some((begun, pending @ Pending::Snapshot(..)))) if begun == stamp => {
                (batch, pending)
            }
            (Body::Delta(batch), Some((begun, pending @ Pending::Delta(_)))) if begun == stamp => (batch, pending),
            (_, Some(_)) => return Err(Rejection::OutOfOrder("a snapshot or delta was left unfinished")),
            (Body::Snapshot(batch), None) => {
                self.check_is_not_behind(stamp.position)?;
                (batch, Pending::Snapshot(Builder::start(), Skipped::default()))
            }
            (Body::Delta(batch), None) => {
                self.check_continues(stamp, 1)?;
                (batch, Pending::Delta(Vec::new()))
            }
            (Body::Heartbeat(_), None) => {
                self.check_continues(stamp, 0)?;
                self.confirm(stamp.position, age, writer);
                return Ok(());
            }
        };

        let is_last_part = !batch.more;
        self.add_part(batch, &mut pending)?;
        if !is_last_part {
            self.pending = Some((stamp, pending));
            return Ok(());
        }

        match pending {
            Pending::Snapshot(builder, skipped) => {
                let snapshot = self.finish_snapshot(builder, skipped)?;
                let is_same_epoch = self.applied.is_some_and(|applied| applied.position.epoch == position.epoch);
                if is_same_epoch && self.held_back.is_none() {
                    self.show(snapshot, stamp.position, age, writer);
                } else {
                    self.held_back = Some(snapshot);
                }
            }
            Pending::Delta(changes) => self.apply_delta(changes, writer),
        }
        self.confirm(stamp.position, age, writer);
        self.applied = Some(stamp);
        self.needs_snapshot = false;
        Ok(())
    }

    /// Notes that the last position applied was current `age` ago, which may be recent enough to show what is held back.
    /// A stale one is shown too, since its answers say so.
    fn confirm(&mut self, position: Position, age: Duration, writer: &mut Writer) {
        let is_recent_enough = || self.last_shown.is_none_or(|shown| age <= shown.elapsed());
        if self.held_back.is_none() {
            writer.confirm_next_publication(age);
        } else if let Some(snapshot) = self.held_back.take_if(|_| is_recent_enough() || age > STALE_AFTER) {
            self.show(snapshot, position, age, writer);
        }
    }

    fn show(&mut self, snapshot: Snapshot, position: Position, age: Duration, writer: &mut Writer) {
        self.last_shown = Some(Instant::now());
        writer.confirm_next_publication(age);
        writer.reset(snapshot, position);
    }

    /// Checks that a message is so many revisions after the last one that was applied.
    fn check_continues(&self, stamp: Stamp, revisions_on: u64) -> Result<(), Rejection> {
        let gap = Rejection::OutOfOrder("revisions are missing");
        let Some(applied) = self.resume_point() else { return Err(gap) };

        let expected = Position { revision: applied.position.revision.wrapping_add(revisions_on), ..applied.position };
        if stamp.position != expected {
            return Err(gap);
        }
        if stamp.schema != applied.schema {
            return Err(Rejection::OtherSchema);
        }
        Ok(())
    }

    fn check_is_not_behind(&self, offered: Position) -> Result<(), Rejection> {
        match self.applied.map(|stamp| stamp.position) {
            Some(reached) if offered.epoch == reached.epoch && offered.revision < reached.revision => {
                Err(Rejection::Behind { reached: reached.revision, offered: offered.revision })
            }
            _ => Ok(()),
        }
    }

    /// An upstream that names no cluster, as one of the first schema does not, is taken on trust.
    fn check_is_same_cluster(&self, offered: &str) -> Result<(), Rejection> {
        if offered.is_empty() || self.cluster_id.is_empty() || self.cluster_id == offered {
            return Ok(());
        }
        Err(Rejection::OtherCluster { followed: self.cluster_id.clone(), offered: offered.into() })
    }

    fn remember_cluster(&mut self, cluster_id: &str) {
        if self.cluster_id.is_empty() {
            self.cluster_id = cluster_id.into();
        }
    }

    fn add_part(&mut self, batch: Batch, pending: &mut Pending) -> Result<(), Rejection> {
        let decoded: Vec<Decoded> =
            batch.changes.into_iter().filter_map(|change| decode(&mut self.decoder, change)).collect();

        // Landfall sends this first, so that the rest of another cluster's snapshot need not be fetched.
        for change in &decoded {
            if let Event::Apply(Object::ClusterInfo(info)) = &change.event {
                self.check_is_same_cluster(&info.cluster_id)?;
            }
        }

        match pending {
            Pending::Snapshot(builder, skipped) => {
                builder.add(decoded.into_iter().map(|change| skipped.track(change)).collect());
            }
            Pending::Delta(changes) => changes.extend(decoded),
        }
        Ok(())
    }

    fn finish_snapshot(&mut self, builder: Builder, skipped: Skipped) -> Result<Snapshot, Rejection> {
        let mut snapshot = builder.finish();
        self.check_is_same_cluster(snapshot.catalog.cluster_id())?;
        self.remember_cluster(snapshot.catalog.cluster_id());

        self.upstream_info = match snapshot.catalog.info() {
            Some(info) => ClusterInfo::clone(info),
            None => ClusterInfo::of_whole_objects(),
        };
        self.skipped = skipped;
        snapshot.apply(&self.own_info());
        Ok(snapshot)
    }

    fn apply_delta(&mut self, changes: Vec<Decoded>, writer: &mut Writer) {
        let mut events = Vec::with_capacity(changes.len());
        let mut info_may_differ = !self.skipped.is_empty();
        for change in changes {
            match self.skipped.track(change) {
                Event::Apply(Object::ClusterInfo(info)) => {
                    self.remember_cluster(&info.cluster_id);
                    self.upstream_info = ClusterInfo::clone(&info);
                    info_may_differ = true;
                }
                Event::Delete(Kind::ClusterInfo, _) => {
                    self.upstream_info = ClusterInfo::of_whole_objects();
                    info_may_differ = true;
                }
                event => events.push(event),
            }
        }

        if info_may_differ || !self.skipped.is_empty() {
            events.push(self.own_info());
        }
        if let Some(snapshot) = &mut self.held_back {
            snapshot.extend(events);
        } else {
            self.last_shown = Some(Instant::now());
            writer.follow(events);
        }
    }

    fn own_info(&self) -> Event {
        Event::apply(self.skipped.added_to(self.upstream_info.clone()))
    }
}

/// Returns `None` for a kind or an action from a later release.
fn decode(decoder: &mut Decoder, change: Change) -> Option<Decoded> {
    let kind = super::kind_of(&change)?;
    Some(match change.action? {
        Action::Apply(json) => Decoded::new(decoder, kind, &json),
        Action::Delete(name) => Event::Delete(kind, Key::new(&name.namespace, &name.name)).into(),
    })
}
