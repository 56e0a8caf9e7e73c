use std::collections::BTreeMap;

use landfall_core::manifest::{Decoder, Header};
use landfall_core::model::{ClusterInfo, Event, Key, Kind, Text};
use landfall_core::words::quote_safely;
use smol_str::format_smolstr;

/// An event from a live source, where one bad object must not cost the rest.
pub struct Decoded {
    /// For an object that cannot be decoded, its deletion: an older version of it would mislead.
    pub event: Event,
    problem: Option<Text>,
}

impl Decoded {
    pub fn new(decoder: &mut Decoder, kind: Kind, json: &str) -> Self {
        decoder.decode(kind, json).map(Self::from).unwrap_or_else(|error| {
            let key = serde_json::from_str::<Header>(json).unwrap_or_default().key();
            let problem = format_smolstr!("{kind} {}: {error}", quote_safely(&key));
            tracing::warn!(%problem, "skipping an object");
            Self { event: Event::Delete(kind, key), problem: Some(problem) }
        })
    }
}

impl From<Event> for Decoded {
    fn from(event: Event) -> Self {
        Self { event, problem: None }
    }
}

/// The objects whose latest version could not be decoded.
#[derive(Clone, Default)]
pub struct Skipped(BTreeMap<(Kind, Key), Text>);

impl Skipped {
    pub fn note(&mut self, Decoded { event, problem }: Decoded) -> Event {
        match problem {
            Some(problem) => drop(self.0.insert(event.subject(), problem)),
            None if self.0.is_empty() => {}
            None => drop(self.0.remove(&event.subject())),
        }
        event
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn forget(&mut self, kind: Kind) {
        self.0.retain(|(of, _), _| *of != kind);
    }

    pub fn added_to(&self, mut info: ClusterInfo) -> ClusterInfo {
        self.0.values().for_each(|problem| info.skip(problem.clone()));
        info
    }
}
