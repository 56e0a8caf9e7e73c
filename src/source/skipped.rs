//! Objects from a live source that cannot be decoded. One bad object must not cost the rest, so each is left out,
//! logged, and named in a warning until a good version of it comes.

use std::collections::BTreeMap;

use landfall_core::manifest::{Decoder, Header, Invalid};
use landfall_core::model::{ClusterInfo, Event, Key, Kind, Text};
use landfall_core::words::quote_safely;
use smol_str::format_smolstr;

use super::metrics::{self, Reading};

/// An event from a live source, with the problem if its object could not be decoded.
pub struct Decoded {
    /// For an object that cannot be decoded this is its deletion, since an older version of it would mislead.
    pub event: Event,
    problem: Option<Text>,
}

impl Decoded {
    /// Decodes an object that states its own version, if it has one.
    pub fn new(decoder: &mut Decoder, kind: Kind, json: &str) -> Self {
        decoder.decode(kind, json).map_or_else(|error| Self::undecodable(kind, json, &error), Self::from)
    }

    /// Decodes an object that was asked for at this version.
    pub fn at_version(decoder: &mut Decoder, kind: Kind, api_version: &str, json: &str) -> Self {
        decoder
            .decode_at(kind, api_version, json)
            .map_or_else(|error| Self::undecodable(kind, json, &error), Self::from)
    }

    fn undecodable(kind: Kind, json: &str, error: &Invalid) -> Self {
        let key = serde_json::from_str::<Header>(json).unwrap_or_default().key();
        let problem = format_smolstr!("{kind} {}: {error}", quote_safely(&key));

        tracing::warn!(%problem, "skipping an object");
        metrics::count_error(Reading::Kind(kind), "undecodable");
        Self { event: Event::Delete(kind, key), problem: Some(problem) }
    }
}

impl From<Event> for Decoded {
    fn from(event: Event) -> Self {
        Self { event, problem: None }
    }
}

/// The objects whose latest version could not be decoded, each with its problem.
#[derive(Clone, Default)]
pub struct Skipped(BTreeMap<(Kind, Key), Text>);

impl Skipped {
    /// Records whether the event's object is skipped from now on, and hands back the event.
    pub fn track(&mut self, decoded: Decoded) -> Event {
        if let Some(problem) = decoded.problem {
            self.0.insert(decoded.event.subject(), problem);
        } else if !self.is_empty() {
            self.0.remove(&decoded.event.subject());
        }
        decoded.event
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets the objects of a kind that is about to be listed again.
    pub fn forget(&mut self, kind: Kind) {
        self.0.retain(|(skipped_kind, _key), _problem| *skipped_kind != kind);
    }

    /// Adds these objects to those that `info` already counts.
    pub fn added_to(&self, mut info: ClusterInfo) -> ClusterInfo {
        for problem in self.0.values() {
            info.skip(problem.clone());
        }
        info
    }
}
