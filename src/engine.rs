//! The handler of each RPC, with no transport: the gRPC services and the command line call the same ones.
//!
//! A handler takes one snapshot, turns the wire's request into the model ([`requests`]), calls a decision of
//! `landfall-core`, and turns its typed answer into the wire's response ([`responses`]), words included ([`sentences`]).

mod batch;
mod error;
mod expander;
mod filtered;
mod forecast;
mod gpus;
mod jobs;
mod pending;
mod pods;
mod repack;
mod requests;
mod responses;
mod scale_up;
mod score;
mod sentences;
mod status;
mod visibility;

use std::sync::Arc;
use std::time::Duration;

use landfall_core::index::Snapshot;
use landfall_core::model::Settings;

use self::expander::Choices;
use self::responses::Encoder;
pub use self::{error::CallError, requests::may_name_pods, visibility::PodVisibility};
use crate::proto::{self, Freshness, SnapshotInfo};
use crate::store::{Position, Reader, Revision, STALE_AFTER, Writer};

/// How long a request waits for the revision that it asks for.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(1);

/// Answers from a store's current snapshot. It is cheap to clone, as it is for each caller who may not see every name.
#[derive(Clone)]
pub struct Engine {
    pub(crate) reader: Reader,
    pub(crate) settings: Arc<Settings>,
    /// Where the cluster comes from, in words.
    pub(crate) source: Arc<str>,
    pub(crate) expander_choices: Arc<Choices>,
    pub(crate) visibility: PodVisibility,
}

impl Engine {
    pub fn new(reader: Reader, settings: Settings, source: String) -> Self {
        let settings = Arc::new(settings);
        reader.configure(settings.clone());
        Self {
            reader,
            settings,
            source: source.into(),
            expander_choices: Arc::default(),
            visibility: PodVisibility::default(),
        }
    }

    /// An engine that answers from one snapshot that never changes.
    pub fn fixed(snapshot: Snapshot, settings: Settings, source: String) -> Self {
        let mut writer = Writer::default();
        writer.confirm_forever();
        writer.start(snapshot);
        Self::new(writer.reader().clone(), settings, source)
    }

    /// Waits a little for the revision that a request asks for. If it does not come, [`Self::view`] refuses the request.
    pub(crate) async fn catch_up(&self, freshness: Option<Freshness>) {
        if let Some(wanted) = freshness.and_then(|freshness| freshness.at_least) {
            let is_settled = |revision: &Revision| has_reached(revision.position, wanted).unwrap_or(true);
            let _ = tokio::time::timeout(CATCH_UP_LIMIT, self.reader.wait_for(is_settled)).await;
        }
    }

    /// The one snapshot that a request sees, and what its answer says of that snapshot.
    pub(crate) fn view(&self, freshness: Option<Freshness>) -> Result<(Arc<Revision>, SnapshotInfo), CallError> {
        let revision =
            self.reader.current().ok_or_else(|| CallError::unavailable("the first snapshot is not in yet"))?;
        let Freshness { refuse_stale, at_least } = freshness.unwrap_or_default();
        let position = revision.position;
        let age = self.reader.age();
        let stale = age > STALE_AFTER;

        if stale && refuse_stale {
            let message = format!("the snapshot is stale: its source was last heard from {} s ago", age.as_secs());
            return Err(CallError::unavailable(message));
        }
        if let Some(wanted) = at_least
            && !has_reached(position, wanted)?
        {
            let message = format!("the replica is at revision {}, not yet {}", position.revision, wanted.revision);
            return Err(CallError::unavailable(message));
        }
        let snapshot_info = SnapshotInfo {
            epoch: position.epoch,
            revision: position.revision,
            stale,
            age_ms: age.as_millis() as u64,
            cluster_id: revision.snapshot.catalog.cluster_id().to_owned(),
        };
        Ok((revision, snapshot_info))
    }

    /// `cluster` is the one that the answer was decided on, which may be a fork.
    fn encoder<'a>(&'a self, cluster: &'a Snapshot) -> Encoder<'a> {
        Encoder { cluster, visibility: &self.visibility }
    }
}

/// Fails if the two are of different histories. An epoch of 0 stands for any.
fn has_reached(position: Position, wanted: proto::Position) -> Result<bool, CallError> {
    if wanted.epoch != 0 && wanted.epoch != position.epoch {
        let message = format!("the replica is in epoch {}, not {}", position.epoch, wanted.epoch);
        return Err(CallError::failed_precondition(message));
    }
    Ok(position.revision >= wanted.revision)
}
